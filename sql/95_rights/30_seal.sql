-- Takes back whatever ALTER DEFAULT PRIVILEGES, or an adopted schema, gave away. Functions stay executable: they have
-- their caller's rights, and a role that may read everything needs them to read the views.
DO $$  -- only when installing
DECLARE
    stray record;
BEGIN
    FOR stray IN
        SELECT DISTINCT target, recurring._grantee(grantee) AS role
        FROM (
            SELECT 'SCHEMA recurring', nspowner, nspacl FROM pg_namespace WHERE nspname = 'recurring'
            UNION ALL
            SELECT oid::regclass::text, relowner, relacl FROM pg_class WHERE relnamespace = 'recurring'::regnamespace
        ) AS objects (target, owner, acl), aclexplode(acl)
        WHERE grantee <> owner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', stray.target, stray.role);
    END LOOP;
END $$;
