-- Rules that hold for every object in the schema. Each query lists the objects that break one.
BEGIN;
SELECT plan(12);

CREATE TEMP VIEW relations AS SELECT * FROM pg_class WHERE relnamespace = 'recurring'::regnamespace;
CREATE TEMP VIEW functions AS
SELECT oid::regprocedure AS signature, * FROM pg_proc WHERE pronamespace = 'recurring'::regnamespace;

SELECT is_empty($$
    SELECT type, identity
    FROM pg_depend, pg_identify_object(classid, objid, 0)
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'recurring'::regnamespace
        AND schema = 'recurring' AND NOT starts_with(identity, 'recurring._')
        AND NOT EXISTS (SELECT FROM pg_description d WHERE (d.classoid, d.objoid, d.objsubid) = (classid, objid, 0))
$$, 'each public object has a comment');

SELECT is_empty($$
    SELECT relname, privilege_type FROM relations, aclexplode(relacl) WHERE grantee = 0
    UNION ALL
    SELECT nspname, privilege_type FROM pg_namespace, aclexplode(nspacl) WHERE nspname = 'recurring' AND grantee = 0
$$, 'PUBLIC has no right on the schema, a table, a view or a sequence');

SELECT is_empty('SELECT signature FROM functions WHERE prosecdef', 'no function has its owner''s rights');

-- A procedure that commits cannot have a SET clause, and execute must leave a job its own path.
SELECT is_empty($$
    SELECT signature FROM functions
    WHERE NOT starts_with(proname, '_') AND prosqlbody IS NULL
        AND proname NOT IN ('execute', 'execute_each', 'end_sql', 'work')
        AND NOT coalesce('search_path=pg_catalog, pg_temp' = ANY (proconfig), false)
$$, 'no public function looks names up in its caller''s search_path');

-- PARALLEL SAFE marks the functions that read no table.
SELECT is_empty($$
    SELECT proname FROM functions
    WHERE NOT starts_with(proname, '_') AND proparallel <> 's'
        AND NOT coalesce('enable_seqscan=off' = ANY (proconfig), false)
    EXCEPT SELECT unnest('{execute, execute_each, end_sql, work}'::name[])  -- a job would inherit the settings
    EXCEPT SELECT unnest('{complete, run_id, args, scheduled_for, scheduled_local, previous_scheduled_for,
                           last_succeeded_for}'::name[])
           -- Those only call a pinned function.
    EXCEPT SELECT unnest('{upcoming, export, grant_access, revoke_access, reassign}'::name[])  -- they read whole tables
    EXCEPT SELECT unnest('{next_occurrence, occurrences, describe, schedule_zone, instant}'::name[])  -- they read none
$$, 'each public function has pinned plans, or is known not to need them');

SELECT is_empty($$
    SELECT relname FROM relations WHERE relkind IN ('r', 'p') AND NOT relrowsecurity
$$, 'each table has row-level security');

SELECT is_empty($$
    SELECT relname FROM relations
    WHERE relkind = 'v' AND NOT EXISTS (
        SELECT FROM pg_options_to_table(reloptions) WHERE option_name = 'security_invoker' AND option_value::boolean)
$$, 'each view has its reader''s rights');

SELECT is_empty($$
    SELECT relname FROM relations WHERE relkind IN ('r', 'p') AND NOT starts_with(relname, '_')
$$, 'tables are private');

SELECT is_empty($$SELECT relname FROM relations WHERE relpersistence <> 'p'$$, 'all state is logged');

SELECT is_empty($$
    SELECT relname FROM relations r JOIN pg_extension ON extname = 'pg_recurring'
    WHERE relkind IN ('r', 'S') AND NOT coalesce(r.oid = ANY (extconfig), false)
$$, 'each table and sequence is dumped');

SELECT is_empty($$
    SELECT conname FROM pg_constraint WHERE connamespace = 'recurring'::regnamespace AND contype = 'f'
$$, 'there are no foreign keys, which a parallel restore of an extension would trip over');

SELECT is_empty($$
    SELECT relname, attname FROM relations r JOIN pg_attribute ON attrelid = r.oid
    WHERE relkind IN ('r', 'p') AND atttypid = 'regrole'::regtype
$$, 'roles are stored by name, so that a restore survives a missing one');

SELECT * FROM finish();
ROLLBACK;
