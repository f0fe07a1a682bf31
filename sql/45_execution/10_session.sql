-- The parts of running a job's SQL that touch no run: its session, and its statements.
--
-- A function that runs a job's SQL, or resets the session after it, has no SET clause, because the job would inherit
-- it. Such functions work under the job's search_path, so they qualify every name. A job may also SET ROLE to one that
-- cannot see our schema, so they name nothing of ours between its first statement and the return to the caller's role.

-- What a session must hold again after each job. Of the last four kinds, it keeps either all or nothing.
CREATE TYPE recurring._session AS (
    setting_names  text[],
    setting_values text[],
    statements     text[],
    cursors        boolean,
    channels       boolean,
    temporaries    boolean,
    locks          boolean
);

-- A session with nothing in it, but for the test clock if that is set.
CREATE FUNCTION recurring._bare_session(clock text DEFAULT nullif(current_setting('recurring.now', true), ''))
RETURNS recurring._session
LANGUAGE sql STABLE
RETURN ROW(CASE WHEN clock IS NULL THEN '{}'::text[] ELSE '{recurring.now}' END, array_remove(ARRAY[clock], NULL),
           '{}', false, false, false, false)::recurring._session;

-- The session as it is. PostgreSQL does not list custom settings such as app.tenant, so the caller names them.
CREATE FUNCTION recurring._present_session(custom_settings text[]) RETURNS recurring._session
LANGUAGE sql
BEGIN ATOMIC
    SELECT coalesce(array_agg(s.name), '{}'), coalesce(array_agg(current_setting(s.name)), '{}'),
           ARRAY(SELECT p.name FROM pg_prepared_statements p WHERE p.from_sql),
           EXISTS (SELECT FROM pg_cursors c WHERE c.is_holdable),
           EXISTS (SELECT FROM pg_listening_channels()),
           EXISTS (SELECT FROM pg_depend d
                   WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = pg_my_temp_schema()),
           EXISTS (SELECT FROM pg_locks l WHERE l.locktype = 'advisory' AND l.pid = pg_backend_pid())
    FROM (SELECT s.name FROM pg_settings s WHERE s.source = 'session' AND s.name !~ '^transaction_(?!timeout)'
          UNION
          SELECT c.name FROM unnest(custom_settings || '{recurring.now}') c(name)
          WHERE current_setting(c.name, true) <> '' AND NOT EXISTS (SELECT FROM pg_settings s WHERE s.name = c.name)) s;
END;

-- DISCARD ALL cannot run in a transaction, so this does its parts. It leaves out DISCARD PLANS, which would slow every
-- job down, and keeps the statements that a driver or a pooler has prepared.
CREATE FUNCTION recurring._reset_session(keep recurring._session) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    prepared pg_catalog.text;
BEGIN
    RESET ALL;
    DISCARD SEQUENCES;
    IF keep.setting_names <> '{}' THEN
        PERFORM pg_catalog.set_config(s.name, s.value, false)
        FROM unnest(keep.setting_names, keep.setting_values) s(name, value);
    END IF;
    IF NOT keep.cursors THEN
        EXECUTE 'CLOSE ALL';
    END IF;
    IF NOT keep.channels THEN
        UNLISTEN *;
    END IF;
    IF NOT keep.temporaries THEN
        DISCARD TEMP;
    END IF;
    IF NOT keep.locks THEN
        PERFORM pg_catalog.pg_advisory_unlock_all();
    END IF;
    LOOP
        SELECT p.name INTO prepared FROM pg_catalog.pg_prepared_statement() p
        WHERE p.from_sql AND p.name <> ALL (keep.statements);
        EXIT WHEN NOT FOUND;
        EXECUTE pg_catalog.format('DEALLOCATE %I', prepared);
    END LOOP;
END $$;

-- Settings for our own statements around a job, for the rest of the transaction. The plans are pinned as in 90_plans,
-- and the role's lock_timeout does not fail a job that only waits for upkeep of our tables. The planner inlines this.
CREATE FUNCTION recurring._use_our_settings() RETURNS text
LANGUAGE sql
RETURN set_config('enable_seqscan', 'off', true) || set_config('enable_bitmapscan', 'off', true)
    || set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('lock_timeout', '0', true);

-- Marks this backend as one that runs jobs, for run_id(). RESET ALL leaves a custom setting empty, but not NULL.
--
-- The first time, it also makes and frees a large value. glibc then keeps that much free memory. Otherwise it returns
-- the memory of each job's index scans to the kernel and faults it in again, which costs a fifth of a small job.
CREATE FUNCTION recurring._mark_worker_session() RETURNS text
LANGUAGE sql
RETURN CASE WHEN current_setting('recurring.worker', true) IS NULL
            THEN set_config('recurring.worker', left(repeat(repeat(current_user, 100), 10000 / length(current_user)), 0),
                            true) END;
