-- The parts of running a job's SQL that touch no run: its session, and its statements.
--
-- A function that runs a job's SQL, or resets the session after it, has no SET clause, because the job would inherit
-- it. Such functions work under the job's search_path, so they qualify every name. A job may also SET ROLE to one that
-- cannot see our schema, so they name nothing of ours between its first statement and the return to the caller's role.

-- What a session must hold again after each job. All else is removed.
CREATE TYPE recurring._session AS (
    setting_names  text[],
    setting_values text[],
    statements     text[],
    cursors        text[],
    channels       text[],
    temporaries    oid[],
    locks          text[]   -- see _advisory_locks
);

-- The session's temporary tables, functions and so on.
CREATE FUNCTION recurring._temporaries() RETURNS TABLE (catalog oid, object oid)
LANGUAGE sql
BEGIN ATOMIC
    SELECT d.classid, d.objid FROM pg_depend d
    WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = pg_my_temp_schema();
END;

-- The session's advisory locks, each as the end of the call that takes it, such as "lock_shared(1, 2)".
CREATE FUNCTION recurring._advisory_locks() RETURNS text[]
LANGUAGE sql
RETURN ARRAY(
    SELECT format('lock%s(%s)', CASE l.mode WHEN 'ShareLock' THEN '_shared' END,
                  CASE l.objsubid WHEN 1 THEN (l.classid::bigint << 32 | l.objid::bigint)::text
                                  ELSE concat(l.classid::integer, ', ', l.objid::integer) END)
    FROM pg_locks l WHERE l.locktype = 'advisory' AND l.pid = pg_backend_pid());

-- A session with nothing in it, but for the test clock if that is set.
CREATE FUNCTION recurring._bare_session(clock text DEFAULT nullif(current_setting('recurring.now', true), ''))
RETURNS recurring._session
LANGUAGE sql STABLE
RETURN ROW(CASE WHEN clock IS NULL THEN '{}'::text[] ELSE '{recurring.now}' END, array_remove(ARRAY[clock], NULL),
           '{}', '{}', '{}', '{}', '{}')::recurring._session;

-- The session as it is. PostgreSQL does not list custom settings such as app.tenant, so the caller names them.
CREATE FUNCTION recurring._present_session(custom_settings text[]) RETURNS recurring._session
LANGUAGE sql
BEGIN ATOMIC
    SELECT coalesce(array_agg(s.name), '{}'), coalesce(array_agg(current_setting(s.name)), '{}'),
           ARRAY(SELECT p.name FROM pg_prepared_statements p WHERE p.from_sql),
           ARRAY(SELECT c.name FROM pg_cursors c WHERE c.is_holdable), ARRAY(SELECT pg_listening_channels()),
           ARRAY(SELECT t.object FROM recurring._temporaries() t), recurring._advisory_locks()
    FROM (SELECT s.name FROM pg_settings s WHERE s.source = 'session' AND s.name !~ '^transaction_(?!timeout)'
          UNION
          SELECT c.name FROM unnest(custom_settings || '{recurring.now}') c(name)
          WHERE current_setting(c.name, true) <> '' AND NOT EXISTS (SELECT FROM pg_settings s WHERE s.name = c.name)) s;
END;

-- Releases every advisory lock of the session but these. They are held for the transaction meanwhile, so that nobody
-- else can get one.
CREATE FUNCTION recurring._keep_only_locks(locks text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lock pg_catalog.text;
BEGIN
    FOREACH lock IN ARRAY locks LOOP
        EXECUTE 'SELECT pg_catalog.pg_advisory_xact_' || lock;
    END LOOP;
    PERFORM pg_catalog.pg_advisory_unlock_all();
    FOREACH lock IN ARRAY locks LOOP
        EXECUTE 'SELECT pg_catalog.pg_advisory_' || lock;
    END LOOP;
END $$;

-- DISCARD ALL cannot run in a transaction, so this does its parts. It leaves out DISCARD PLANS, which would slow every
-- job down, and keeps the statements that a driver or a pooler has prepared.
CREATE FUNCTION recurring._reset_session(keep recurring._session) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    command pg_catalog.text;
BEGIN
    RESET ALL;
    DISCARD SEQUENCES;
    UNLISTEN *;
    IF keep.cursors = '{}' THEN
        EXECUTE 'CLOSE ALL';
    END IF;
    FOREACH command IN ARRAY ARRAY(
        SELECT pg_catalog.format('DEALLOCATE %I', p.name) FROM pg_catalog.pg_prepared_statement() p
        WHERE p.from_sql AND p.name <> ALL (keep.statements)
        UNION ALL
        SELECT pg_catalog.format('CLOSE %I', c.name) FROM pg_catalog.pg_cursor() c
        WHERE keep.cursors <> '{}' AND c.name <> ALL (keep.cursors) AND c.name <> ''
        UNION ALL
        SELECT pg_catalog.format('LISTEN %I', pg_catalog.unnest(keep.channels)))
    LOOP
        EXECUTE command;
    END LOOP;

    IF keep.temporaries = '{}' THEN
        DISCARD TEMP;
    ELSE
        -- One at a time, since each may take others with it.
        SET LOCAL client_min_messages = warning;
        LOOP
            SELECT pg_catalog.format('DROP %s %s CASCADE', pg_catalog.replace(o.type, 'composite ', ''), o.identity)
            INTO command FROM recurring._temporaries() t, pg_catalog.pg_identify_object(t.catalog, t.object, 0) o
            WHERE t.object <> ALL (keep.temporaries) ORDER BY t.object LIMIT 1;
            EXIT WHEN NOT FOUND;
            EXECUTE command;
        END LOOP;
    END IF;

    IF keep.locks = '{}' THEN
        PERFORM pg_catalog.pg_advisory_unlock_all();
    -- The one more is the attempt's own. Unless the job has taken others, the caller's keep their count.
    ELSIF pg_catalog.cardinality(recurring._advisory_locks()) > pg_catalog.cardinality(keep.locks) + 1 THEN
        PERFORM recurring._keep_only_locks(keep.locks);
    END IF;
    IF keep.setting_names <> '{}' THEN
        PERFORM pg_catalog.set_config(s.name, s.value, false)
        FROM unnest(keep.setting_names, keep.setting_values) s(name, value);
    END IF;
END $$;

-- Settings for our own statements around a job, for the rest of the transaction. The plans are pinned as in 90_plans,
-- and the role's lock_timeout does not fail a job that only waits for upkeep of our tables. The planner inlines this.
CREATE FUNCTION recurring._use_our_settings() RETURNS text
LANGUAGE sql
RETURN set_config('enable_seqscan', 'off', true) || set_config('enable_bitmapscan', 'off', true)
    || set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('lock_timeout', '0', true);

-- Makes and frees a value of a megabyte, after which glibc keeps that much free memory. Otherwise it returns the memory
-- of each job's index scans to the kernel and faults it in again, which makes a burst a sixth slower.
CREATE FUNCTION recurring._keep_free_memory() RETURNS text
LANGUAGE sql
RETURN left(repeat(repeat(current_user, 100), 10000 / length(current_user)), 0);

-- Once for each backend that runs jobs. The setting marks it for run_id(): RESET ALL leaves it empty, but not NULL.
CREATE FUNCTION recurring._prepare_backend() RETURNS text
LANGUAGE sql
RETURN CASE WHEN current_setting('recurring.worker', true) IS NULL
            THEN recurring._keep_free_memory() || set_config('recurring.worker', '', true) END;
