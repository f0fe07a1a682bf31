-- Letting roles in and out. Every function has its caller's rights, so a role needs the tables themselves; row-level
-- security then keeps it to its own rows. TRUNCATE would get past that, and is never granted.

CREATE FUNCTION recurring._privileges() RETURNS TABLE (privileges text[], target text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    VALUES ('{USAGE}'::text[], 'SCHEMA recurring'), ('{EXECUTE}', 'ALL ROUTINES IN SCHEMA recurring')
    UNION ALL
    SELECT
        CASE
            WHEN relname = 'jobs' THEN '{SELECT, UPDATE, DELETE}'
            WHEN relkind = 'v' OR relname = '_refused_dumps' THEN '{SELECT}'
            WHEN relkind = 'S' THEN '{SELECT, USAGE}'
            ELSE '{SELECT, INSERT, UPDATE, DELETE}'
        END::text[],
        format('recurring.%I', relname)
    FROM pg_class
    WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'p', 'S', 'v') AND relname <> '_installers';
END;

-- A grantee of an access control list, as GRANT and REVOKE name it.
CREATE FUNCTION recurring._grantee(role oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END;

CREATE FUNCTION recurring._grant(role name, may_grant boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    allowed record;
BEGIN
    FOR allowed IN SELECT * FROM recurring._privileges() LOOP
        EXECUTE format('GRANT %s ON %s TO %I %s',
            array_to_string(allowed.privileges, ', '), allowed.target, role,
            CASE WHEN may_grant THEN 'WITH GRANT OPTION' END);
    END LOOP;
END $$;

-- The roles that were let in. They can write, unlike one that was only given a view to read.
CREATE FUNCTION recurring._admitted() RETURNS name[]
LANGUAGE sql STABLE
RETURN ARRAY(
    SELECT DISTINCT pg_get_userbyid(acl.grantee)
    FROM pg_class, aclexplode(relacl) AS acl
    WHERE relnamespace = 'recurring'::regnamespace
        AND acl.privilege_type = 'INSERT' AND acl.grantee NOT IN (0, relowner));

-- GRANT and REVOKE only warn when their caller lacks the right, and two at once fail instead of waiting.
CREATE FUNCTION recurring._begin_access_change(role name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_schema_privilege('recurring', 'USAGE WITH GRANT OPTION') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not change who has access to pg_recurring', recurring._shown(current_user)),
            HINT = 'Connect as the role that installed it.';
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        PERFORM recurring._refuse('role', role, 'there is no such role',
            'Give the exact name of a role or a group. PUBLIC cannot be let in.',
            CASE WHEN role IS NULL THEN '22023' ELSE '42704' END);
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('pg_recurring access', 0));
END $$;

CREATE FUNCTION recurring.grant_access(role name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._begin_access_change(role);
    PERFORM recurring._grant(role, may_grant => false);
END $$;
COMMENT ON FUNCTION recurring.grant_access IS
    'Lets a role, and the roles that inherit from it, keep jobs of their own. For the installer.';

CREATE FUNCTION recurring.revoke_access(role name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner constant name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'recurring');
    others name[];
    objects text;
BEGIN
    PERFORM recurring._begin_access_change(role);
    IF role = owner THEN
        PERFORM recurring._refuse('role', role, 'it owns the installation', 'To stop its jobs, use pause_all().');
    END IF;
    others := array_remove(recurring._admitted(), role);
    FOR objects IN SELECT target FROM recurring._privileges() LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %I CASCADE', objects, role);
    END LOOP;
    -- The rest matters only after a restore by another role, when both that role and the installer make grants.
    IF role = ANY (recurring._admitted()) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s was let in by another role', recurring._shown(role)),
            HINT = 'Connect as the role that let it in, or the one that restored the database.';
    END IF;
    IF pg_has_role(owner, 'USAGE') THEN
        DELETE FROM recurring._installers WHERE installer = role;
    END IF;
    PERFORM recurring._grant(other, may_grant => false)
    FROM (SELECT unnest(others) EXCEPT SELECT unnest(recurring._admitted())) AS lost_with_it (other);
END $$;
COMMENT ON FUNCTION recurring.revoke_access IS
    'Shuts a role out. Its jobs and history stay, and no longer run. For the installer.';
