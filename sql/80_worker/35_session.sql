-- Undoing what a job leaves in its session.

-- What the caller has there and keeps. Of the last four kinds it keeps all or nothing.
CREATE TYPE recurring._session AS (
    setting_names  text[],
    setting_values text[],
    statements     text[],
    cursors        boolean,
    channels       boolean,
    temporaries    boolean,
    locks          boolean
);

CREATE FUNCTION recurring._bare_session() RETURNS recurring._session
LANGUAGE sql IMMUTABLE
RETURN ROW('{}', '{}', '{}', false, false, false, false)::recurring._session;

CREATE FUNCTION recurring._present_session() RETURNS recurring._session
LANGUAGE sql
BEGIN ATOMIC
    SELECT coalesce(array_agg(s.name), '{}'), coalesce(array_agg(current_setting(s.name)), '{}'),
           ARRAY(SELECT p.name FROM pg_prepared_statements p),
           EXISTS (SELECT FROM pg_cursors c WHERE c.is_holdable),
           EXISTS (SELECT FROM pg_listening_channels()),
           EXISTS (SELECT FROM pg_depend d
                   WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = pg_my_temp_schema()),
           EXISTS (SELECT FROM pg_locks l WHERE l.locktype = 'advisory' AND l.pid = pg_backend_pid())
    FROM pg_settings s WHERE s.source = 'session' AND s.name !~ '^transaction_';
END;

-- The parts of DISCARD ALL, which cannot run in a transaction. DISCARD PLANS would slow every job down, and
-- DEALLOCATE ALL would take the statements of the driver, and of a pooler's other clients, with it.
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
