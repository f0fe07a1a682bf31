-- Rows name their owner, because a role has another id on another cluster. But a name can pass to another role, by a
-- rename or by DROP ROLE and CREATE ROLE. So the first write for an owner also records which role had the name.
--
-- An owner whose name no longer belongs to that role is *orphaned*. Its jobs do not run until reassign() moves them,
-- and a later role of that name cannot see them.

-- It is not immutable, but a generated column takes nothing less.
CREATE FUNCTION recurring._role_id(role name) RETURNS oid
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN to_regrole(quote_ident(role))::oid;

CREATE TABLE recurring._roles (
    name    name NOT NULL,
    -- Two first writes at once make two equal entries, so neither waits for the other's transaction.
    entry   uuid NOT NULL DEFAULT gen_random_uuid(),
    -- Dumps and logical replication leave a generated column out, so a copy looks the name up in its own cluster.
    role_id oid GENERATED ALWAYS AS (recurring._role_id(name)) STORED,

    PRIMARY KEY (name, entry)
);

-- Row-level security relies on the next three, so they must not look anything up in the caller's search_path.

CREATE FUNCTION recurring._orphaned(who name) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present_id constant oid := to_regrole(quote_ident(who));
BEGIN
    RETURN present_id IS NULL
        OR EXISTS (SELECT FROM recurring._roles r WHERE r.name = who AND r.role_id IS DISTINCT FROM present_id);
END $$;

-- The caller's name, or NULL if that stands for an earlier role's rows. It is declared IMMUTABLE so that it is called
-- when a query is planned, and costs nothing when the query runs. PostgreSQL plans such a query anew for each role.
CREATE FUNCTION recurring._own_name() RETURNS name
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN NOT recurring._orphaned(current_user) THEN current_user END;
END $$;

-- The owners whose role's privileges the caller inherits, whatever that role is called now. 'MEMBER' would also let in
-- a NOINHERIT member.
CREATE FUNCTION recurring._inherited_owners() RETURNS name[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT DISTINCT r.name FROM recurring._roles r WHERE pg_has_role(r.role_id, 'USAGE'));
END $$;
