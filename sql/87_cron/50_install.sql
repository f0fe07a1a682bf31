-- Creating the schema "cron". Its objects are ordinary ones, also beside the extension, so a dump has them
-- with all that users have built on them. They are open to PUBLIC and have their caller's rights: the privileges on
-- "recurring" decide who can use them.
--
-- Rules hand each write to a view over to the private view behind it, so a trigger on the public one does not fire. It
-- would run with the rights of whoever writes, and migrations for pg_cron often grant ALL here, which includes TRIGGER.
-- COPY skips rules, and nothing on a view can stop that.

CREATE FUNCTION recurring._has_cron() RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM pg_namespace n JOIN pg_class v ON v.relnamespace = n.oid JOIN pg_rewrite r ON r.ev_class = v.oid
    WHERE n.nspname = 'cron' AND v.relname = 'job' AND r.rulename = 'recurring_insert'
      AND has_schema_privilege(n.nspowner, 'recurring', 'USAGE WITH GRANT OPTION'));

-- Whoever owns the schema can act as every role that uses it. So only a new one will do, or an empty one of the
-- installer's own.
CREATE FUNCTION recurring._create_cron_schema() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    existing CONSTANT oid := to_regnamespace('cron');
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
        RAISE duplicate_schema USING MESSAGE = 'pg_cron is installed in this database, and has the schema "cron"',
            HINT = 'Save its jobs with "pg-recurring import pg_cron", and then run DROP EXTENSION pg_cron.';
    ELSIF existing IS NULL THEN
        CREATE SCHEMA cron;
    ELSIF (SELECT pg_get_userbyid(nspowner) <> current_user FROM pg_namespace WHERE oid = existing) OR EXISTS (
        SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = existing AND deptype = 'n'
    ) THEN
        RAISE duplicate_schema USING MESSAGE = 'schema "cron" exists, and is another role''s or not empty',
            HINT = 'Rename or drop the schema.';
    END IF;
    COMMENT ON SCHEMA cron IS 'pg_cron''s functions and views, served by pg_recurring.';

    CREATE VIEW cron.job WITH (security_invoker) AS
    SELECT jobid, schedule, command, nodename, nodeport, database, username, active, jobname FROM recurring._cron_jobs;
    -- _configure_cron adds the rules of cron.job.

    CREATE VIEW cron.job_run_details WITH (security_invoker) AS TABLE recurring._cron_runs;
    CREATE RULE recurring_delete AS ON DELETE TO cron.job_run_details DO INSTEAD
        DELETE FROM recurring._cron_runs r WHERE r.runid = OLD.runid AND r.username = OLD.username RETURNING r.*;
    -- The private view refuses these two.
    CREATE RULE recurring_insert AS ON INSERT TO cron.job_run_details DO INSTEAD
        INSERT INTO recurring._cron_runs VALUES (NEW.*);
    CREATE RULE recurring_update AS ON UPDATE TO cron.job_run_details DO INSTEAD
        UPDATE recurring._cron_runs SET status = NEW.status;

    CREATE FUNCTION cron.schedule(schedule text, command text) RETURNS bigint STRICT
    RETURN recurring._cron_schedule(false, NULL, schedule, command, NULL, NULL, NULL);
    CREATE FUNCTION cron.schedule(job_name text, schedule text, command text) RETURNS bigint
    RETURN recurring._cron_schedule(true, job_name, schedule, command, NULL, NULL, NULL);
    CREATE FUNCTION cron.schedule_in_database(
        job_name text, schedule text, command text, database text, username text DEFAULT NULL,
        active boolean DEFAULT true
    ) RETURNS bigint
    RETURN recurring._cron_schedule(true, job_name, schedule, command, database, username, active);
    CREATE FUNCTION cron.unschedule(job_id bigint) RETURNS boolean STRICT
    RETURN recurring._cron_unschedule(job_id, NULL);
    CREATE FUNCTION cron.unschedule(job_name text) RETURNS boolean STRICT
    RETURN recurring._cron_unschedule(NULL, job_name);
    CREATE FUNCTION cron.alter_job(
        job_id bigint, schedule text DEFAULT NULL, command text DEFAULT NULL, database text DEFAULT NULL,
        username text DEFAULT NULL, active boolean DEFAULT NULL
    ) RETURNS void
    RETURN recurring._cron_alter_job(job_id, schedule, command, database, username, active);

    PERFORM recurring._seal('cron');
    GRANT USAGE ON SCHEMA cron TO PUBLIC;
    GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA cron TO PUBLIC;
    GRANT SELECT, INSERT, UPDATE, DELETE ON cron.job TO PUBLIC;
    GRANT SELECT, DELETE ON cron.job_run_details TO PUBLIC;
END $$;

-- The two settings are kept as constants in the rules of cron.job. Each defaults to the server's setting for pg_cron,
-- unless its pg_cron is too old to have heeded that.
CREATE FUNCTION recurring._configure_cron(time_zone text, both_days boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    columns CONSTANT text := 'jobid, schedule, command, nodename, nodeport, database, username, active, jobname';
    event text;
    action text;
BEGIN
    IF time_zone IS NULL THEN
        time_zone := recurring._pg_cron_setting('cron.timezone');
        IF time_zone ~ '^[-+]' THEN
            PERFORM recurring._refuse('cron.timezone', time_zone, 'in a setting, an offset counts westwards',
                'Give recurring.install_cron an IANA name as time_zone.');
        END IF;
    END IF;
    time_zone := recurring._zone(time_zone);
    BEGIN
        both_days := coalesce(both_days, recurring._pg_cron_setting('cron.match_dom_and_dow')::boolean, false);
    EXCEPTION WHEN insufficient_privilege THEN
        both_days := false;
        RAISE NOTICE 'this role may not read cron.match_dom_and_dow, which is taken to be off'
            USING HINT = 'If it is on, call recurring.install_cron again with match_dom_and_dow => true.';
    END;
    FOR event, action IN VALUES
        ('insert', 'INSERT INTO recurring._cron_jobs AS j VALUES (NEW.*, %2$L, %3$L)'),
        ('update', 'UPDATE recurring._cron_jobs j SET (%1$s, time_zone, both_days) = ROW(NEW.*, %2$L, %3$L)
                    WHERE j.jobid = OLD.jobid AND j.username = OLD.username'),
        ('delete', 'DELETE FROM recurring._cron_jobs j WHERE j.jobid = OLD.jobid AND j.username = OLD.username')
    LOOP
        EXECUTE format('CREATE OR REPLACE RULE recurring_%1$s AS ON %1$s TO cron.job DO INSTEAD %s RETURNING j.%s',
            event, format(action, columns, time_zone, both_days), replace(columns, ', ', ', j.'));
    END LOOP;
END $$;

CREATE FUNCTION recurring._pg_cron_setting(wanted text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT nullif(current_setting(wanted, true), '') FROM pg_settings s WHERE starts_with(s.name, 'cron.')
            HAVING bool_or(s.name = wanted) IS NOT FALSE);
EXCEPTION WHEN insufficient_privilege THEN
    RAISE insufficient_privilege USING MESSAGE = format('this role may not read %s', wanted),
        HINT = 'Install without --cron, and name pg_cron''s zone: SELECT recurring.install_cron(time_zone => ''UTC'').';
END $$;

CREATE FUNCTION recurring.install_cron(time_zone text DEFAULT NULL, match_dom_and_dow boolean DEFAULT NULL)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    installer CONSTANT name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'recurring');
    is_new boolean;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('pg_recurring install', 0));
    is_new := NOT recurring._has_cron();
    IF NOT is_new AND time_zone IS NULL AND match_dom_and_dow IS NULL THEN
        RETURN false;
    ELSIF installer <> current_user THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('only the owner of pg_recurring, %s, can set up the schema "cron"', to_json(installer)),
            HINT = format('First run: SET ROLE %I', installer);
    ELSIF is_new THEN
        PERFORM recurring._create_cron_schema();
    END IF;
    PERFORM recurring._configure_cron(time_zone, match_dom_and_dow);
    RETURN is_new;
END $$;
COMMENT ON FUNCTION recurring.install_cron IS
    'Adds the schema "cron", with pg_cron''s functions and views, and returns false if it was there already. The '
    'arguments stand for cron.timezone and cron.match_dom_and_dow. For the installer.';
