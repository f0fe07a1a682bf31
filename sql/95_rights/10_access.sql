-- Letting roles in and out. Every function has its caller's rights, so a role needs the tables themselves; row-level
-- security then keeps it to its own rows. TRUNCATE would get past that, and is never granted.

CREATE FUNCTION recurring._privileges(read_only boolean) RETURNS TABLE (privileges text[], target text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    VALUES ('{USAGE}'::text[], 'SCHEMA recurring'), ('{EXECUTE}', 'ALL ROUTINES IN SCHEMA recurring')
    UNION ALL
    SELECT
        CASE
            WHEN read_only THEN '{SELECT}'
            WHEN relname = 'jobs' THEN '{SELECT, UPDATE, DELETE}'
            WHEN relkind = 'v' OR relname = '_refused_dumps' THEN '{SELECT}'
            WHEN relkind = 'S' THEN '{SELECT, USAGE}'
            ELSE '{SELECT, INSERT, UPDATE, DELETE}'
        END::text[],
        format('recurring.%I', relname)
    FROM pg_class
    WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'p', 'S', 'v')
      AND (read_only OR relname NOT IN ('_installers', '_every_row'));
END;

CREATE FUNCTION recurring._grant(role name, read_only boolean, may_grant boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    allowed record;
BEGIN
    FOR allowed IN SELECT * FROM recurring._privileges(read_only) LOOP
        EXECUTE format('GRANT %s ON %s TO %I %s', array_to_string(allowed.privileges, ', '), allowed.target, role,
            CASE WHEN may_grant THEN 'WITH GRANT OPTION' END);
    END LOOP;
END $$;

-- The roles that were let in, and how. One that can both write and read every row counts as a writer.
CREATE FUNCTION recurring._admitted() RETURNS TABLE (grantee name, as_reader boolean)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT pg_get_userbyid(acl.grantee), bool_and(relname = '_every_row')
    FROM pg_class, aclexplode(relacl) AS acl
    WHERE relnamespace = 'recurring'::regnamespace AND acl.grantee NOT IN (0, relowner)
      AND (acl.privilege_type = 'INSERT' OR relname = '_every_row')
    GROUP BY acl.grantee;
END;

-- GRANT and REVOKE only warn when their caller lacks the right, and two at once fail instead of waiting.
CREATE FUNCTION recurring._begin_access_change(role name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_schema_privilege('recurring', 'USAGE WITH GRANT OPTION') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not change who has access to pg_recurring', recurring._shown(current_user)),
            HINT = 'Call it as the role that installed pg_recurring.';
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        PERFORM recurring._refuse('role', role, 'there is no such role',
            'Give the exact name of a role or a group. PUBLIC cannot be let in.',
            CASE WHEN role IS NULL THEN '22023' ELSE '42704' END);
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('pg_recurring access', 0));
END $$;

CREATE FUNCTION recurring.revoke_access(role name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner constant name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'recurring');
    others name[];
    are_readers boolean[];
    objects text;
BEGIN
    PERFORM recurring._begin_access_change(role);
    IF role = owner THEN
        PERFORM recurring._refuse('role', role, 'it owns the installation', 'To stop its jobs, use pause_all().');
    END IF;
    SELECT array_agg(grantee), array_agg(as_reader) INTO others, are_readers
    FROM recurring._admitted() WHERE grantee <> role;
    FOR objects IN SELECT target FROM recurring._privileges(read_only => true) LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %I CASCADE', objects, role);
    END LOOP;
    -- The rest matters only after a restore by another role, when both that role and the installer make grants.
    IF role IN (SELECT grantee FROM recurring._admitted()) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s was let in by another role', recurring._shown(role)),
            HINT = 'Call it as the role that let it in, or the one that restored the database.';
    END IF;
    IF pg_has_role(owner, 'USAGE') THEN
        DELETE FROM recurring._installers WHERE installer = role;
    END IF;
    PERFORM recurring._grant(other, is_reader)
    FROM (SELECT * FROM unnest(others, are_readers) EXCEPT SELECT * FROM recurring._admitted())
        AS lost_with_it (other, is_reader);
END $$;
COMMENT ON FUNCTION recurring.revoke_access IS
    'Shuts a role out. Its jobs and history stay, and no longer run. For the installer.';

CREATE FUNCTION recurring.grant_access(role name, read_only boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._begin_access_change(role);
    IF read_only IS NULL THEN
        PERFORM recurring._refuse('read_only', NULL, 'it must be true or false', 'Leave it out for false.');
    ELSIF read_only AND pg_has_role(role, (SELECT nspowner FROM pg_namespace WHERE nspname = 'recurring'), 'USAGE') THEN
        PERFORM recurring._refuse('role', role, 'it has the rights of the installation''s owner',
            'Make a role of its own for reading.');
    ELSIF (role, NOT read_only) IN (SELECT * FROM recurring._admitted()) THEN
        PERFORM recurring.revoke_access(role);
    END IF;
    PERFORM recurring._grant(role, read_only);
    IF NOT read_only AND recurring._orphaned(role) THEN
        PERFORM recurring._free_name(role);
    END IF;
END $$;
COMMENT ON FUNCTION recurring.grant_access IS
    'Lets a role, and the roles that inherit from it, keep jobs of their own; or, with read_only, see every owner''s '
    'and change nothing. For the installer.';
