"""A description of everything in the schema "recurring", for comparing installations."""

_OBJECTS = """
    WITH relations AS (SELECT * FROM pg_class WHERE relnamespace = 'recurring'::regnamespace)
    SELECT 'schema', nspname::text, pg_get_userbyid(nspowner) || ' ' || obj_description(oid, 'pg_namespace')
    FROM pg_namespace WHERE nspname = 'recurring'
    UNION ALL
    SELECT 'function', oid::regprocedure::text, concat_ws(' ', pg_get_userbyid(proowner), pg_get_functiondef(oid),
        obj_description(oid, 'pg_proc'))
    FROM pg_proc WHERE pronamespace = 'recurring'::regnamespace AND prokind <> 'a'
    UNION ALL
    SELECT 'relation', relname, concat_ws(' ', pg_get_userbyid(relowner), relkind, relpersistence, relrowsecurity,
        relforcerowsecurity, ARRAY(SELECT unnest(reloptions) ORDER BY 1), pg_get_viewdef(oid), pg_get_indexdef(oid),
        relreplident, (SELECT indisreplident FROM pg_index WHERE indexrelid = oid), obj_description(oid, 'pg_class'))
    FROM relations
    UNION ALL
    SELECT 'column', relname || '.' || attname, concat_ws(' ', rank() OVER (PARTITION BY r.oid ORDER BY attnum),
        format_type(atttypid, atttypmod), attnotnull, attidentity, attgenerated, attstorage, attcollation::regcollation,
        pg_get_expr(adbin, adrelid), col_description(r.oid, attnum))
    FROM relations r
    JOIN pg_attribute ON attrelid = r.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE relkind <> 'i'  -- An index keeps the names that its columns had when it was made.
    UNION ALL
    SELECT 'type', typname, concat_ws(' ', typtype, typbasetype::regtype, obj_description(oid, 'pg_type'),
        ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))
    FROM pg_type t WHERE typnamespace = 'recurring'::regnamespace
    UNION ALL
    SELECT 'constraint', conrelid::regclass || ' ' || conname, pg_get_constraintdef(oid)
    FROM pg_constraint WHERE connamespace = 'recurring'::regnamespace
    UNION ALL
    SELECT 'trigger', relname || ' ' || tgname, concat(pg_get_triggerdef(t.oid), tgenabled)
    FROM relations r JOIN pg_trigger t ON tgrelid = r.oid AND NOT tgisinternal
    UNION ALL
    SELECT 'policy', tablename || ' ' || policyname, p::text FROM pg_policies p WHERE schemaname = 'recurring'
    UNION ALL
    SELECT 'sequence', sequencename, concat_ws(' ', data_type, start_value, increment_by, max_value, cache_size, cycle)
    FROM pg_sequences WHERE schemaname = 'recurring'
"""
_GRANTS = """
    SELECT name, grantee::regrole::text, privilege_type
    FROM (
        SELECT nspname::text, nspacl, nspowner, 'n' FROM pg_namespace WHERE nspname = 'recurring'
        UNION ALL
        SELECT relname, relacl, relowner, 'r' FROM pg_class WHERE relnamespace = 'recurring'::regnamespace
        UNION ALL
        SELECT oid::regprocedure::text, proacl, proowner, 'f'
        FROM pg_proc WHERE pronamespace = 'recurring'::regnamespace
    ) AS objects (name, acl, owner, kind), aclexplode(coalesce(acl, acldefault(kind::"char", owner)))
    WHERE grantee <> owner
"""
_MEMBERS = """
    SELECT pg_describe_object(classid, objid, 0) FROM pg_depend JOIN pg_extension e ON refobjid = e.oid
    WHERE refclassid = e.tableoid AND extname = 'pg_recurring' AND deptype = 'e'
"""
_DUMPED = "SELECT unnest(extconfig)::regclass::text FROM pg_extension WHERE extname = 'pg_recurring'"


def objects(conn):
    return {(kind, name): definition for kind, name, definition in conn.execute(_OBJECTS)}


def grants(conn, role=None):
    """Each (object, role, privilege), leaving out owners. PUBLIC is "-"."""
    return {grant for grant in conn.execute(_GRANTS) if role in (None, grant[1])}


def dumped(conn):
    return {name for (name,) in conn.execute(_DUMPED)}


def members(conn):
    return {name for (name,) in conn.execute(_MEMBERS)}
