-- A grantee of an access control list, as GRANT and REVOKE name it.
CREATE FUNCTION recurring._grantee(role oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END;

-- Takes back whatever ALTER DEFAULT PRIVILEGES, or an adopted schema, gave away. Functions stay executable: they have
-- their caller's rights, and a role that may read everything needs them to read the views.
CREATE FUNCTION recurring._seal(sealed regnamespace) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stray record;
BEGIN
    FOR stray IN
        SELECT DISTINCT target, recurring._grantee(grantee) AS role
        FROM (
            SELECT 'SCHEMA ' || sealed::text, nspowner, nspacl FROM pg_namespace WHERE oid = sealed
            UNION ALL
            SELECT oid::regclass::text, relowner, relacl FROM pg_class WHERE relnamespace = sealed
        ) AS objects (target, owner, acl), aclexplode(acl)
        WHERE grantee <> owner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', stray.target, stray.role);
    END LOOP;
END $$;
