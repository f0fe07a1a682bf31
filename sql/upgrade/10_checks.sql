-- The upgrade from the last release. The build joins the files of this folder, and fills in the last one.
--
-- Tables stay in place with their rows and grants, and are changed by hand-written steps. Everything else is made
-- again from the current sources:
--
--   1. Check and lock (this file).
--   2. Clear the old code away. Views, and functions that something depends on, become stubs and keep their identity.
--   3. Run the steps, sql/upgrade/VERSION/*.sql.
--   4. Run the sources, passing over the tables, indexes, sequences and types that are there already.
--   5. Run the steps that need the new code, sql/upgrade/VERSION/after/*.sql.
--   6. Give the new objects their grants.
--
-- It is all one transaction. The functions named _upgrade_* last only until its end.

-- New objects belong to whoever makes them, and the upgrade runs code that the owner can replace.
DO $$
DECLARE
    owner constant name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'recurring');
BEGIN
    IF owner <> current_user THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('only its owner, %s, can upgrade pg_recurring', to_json(owner)),
            HINT = format('Give pg-recurring the option --role, or in SQL first run: SET ROLE %I', owner);
    ELSIF NOT current_setting('standard_conforming_strings')::boolean THEN
        RAISE feature_not_supported USING
            MESSAGE = 'the script of pg_recurring would be misread with standard_conforming_strings off',
            HINT = 'Run "SET standard_conforming_strings = on" first.';
    ELSIF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE feature_not_supported USING
            MESSAGE = 'above READ COMMITTED, the upgrade of pg_recurring would miss the newest rows',
            HINT = 'Start the transaction with "BEGIN ISOLATION LEVEL READ COMMITTED".';
    END IF;
END $$;

-- The names that a script's CREATE statements make, each as often as it occurs.
CREATE FUNCTION recurring._upgrade_names(script text) RETURNS name[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT (regexp_matches(script, 'CREATE [A-Z ]+ (?:recurring[.])?"?([a-z_][a-z0-9_]*)', 'g'))[1]::name);

CREATE FUNCTION recurring._upgrade_refuse(obstacles text, detail text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF obstacles IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot upgrade pg_recurring because of %s', obstacles), DETAIL = detail,
            HINT = 'Nothing was changed. Drop or rename what is named, upgrade, and then create it again.';
    END IF;
END $$;

CREATE FUNCTION recurring._upgrade_check_names(released name[], sources text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    created constant name[] := recurring._upgrade_names(sources);
BEGIN
    -- A user may keep objects in the schema, under names that neither version has.
    PERFORM recurring._upgrade_refuse(string_agg(described, ', ' ORDER BY described),
        'The schema "recurring" needs that name for an object of pg_recurring''s.')
    FROM (
        SELECT pg_describe_object(tableoid, oid, 0) FROM pg_class
        WHERE relnamespace = 'recurring'::regnamespace AND relname = ANY (created) AND relname <> ALL (released)
        UNION ALL
        SELECT unnest(array_agg(pg_describe_object(tableoid, oid, 0))) FROM pg_proc
        WHERE pronamespace = 'recurring'::regnamespace AND proname = ANY (created || released)
        GROUP BY proname HAVING count(*) > cardinality(array_positions(released, proname))
    ) AS clashes (described);
END $$;

-- Takes every lock or none. To wait for one while holding others would deadlock with a job that is about to finish,
-- and to wait for long would hold up the heartbeats that queue behind the request.
CREATE FUNCTION recurring._upgrade_lock(released name[], patience interval) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    relations constant oid[] := ARRAY(
        SELECT oid FROM pg_class
        WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'v') AND relname = ANY (released)
        ORDER BY relkind DESC, relname);
    give_up_at constant timestamptz := clock_timestamp() + patience;
BEGIN
    LOOP
        BEGIN
            EXECUTE format('LOCK %s', array_to_string(relations::regclass[], ', '));
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            EXIT WHEN clock_timestamp() >= give_up_at;
        END;
        PERFORM pg_sleep(0.2);
    END LOOP;
    RAISE lock_not_available USING
        MESSAGE = 'cannot upgrade pg_recurring while other transactions use its tables',
        DETAIL = (
            SELECT concat('They belong to the server processes ', string_agg(DISTINCT pid::text, ', '), '.')
            FROM pg_locks
            WHERE relation = ANY (relations) AND granted AND pid <> pg_backend_pid()
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database())),
        HINT = 'Nothing was changed. Let long SQL jobs and dumps finish, or stop the agents, and try again.';
END $$;
