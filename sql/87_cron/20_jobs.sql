-- The view cron.job, and what INSERT, UPDATE and DELETE on it do. Errors have pg_cron's words and codes.

-- As under pg_cron, a role sees only its own rows, even the installer. Otherwise a migration's "unless a job of this
-- name exists" would find another role's. Superusers and readers see all.
CREATE FUNCTION recurring._cron_shows_all() RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
    OR NOT has_table_privilege('recurring._jobs'::regclass, 'INSERT');

-- Whether a version of a job belongs in the schema "cron". Jobs that were made in other ways stay out, because scripts
-- for pg_cron often begin by removing all that cron.job shows. So does one that has since lost its SQL or schedule.
CREATE FUNCTION recurring._is_in_cron(d recurring._definitions) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (d).in_cron IS TRUE AND (d).sql IS NOT NULL AND (d).schedule IS NOT NULL;

-- A job without a name is stored as pg_cron-<jobid>. The last two columns are not in cron.job: a write to that view
-- fills them with the settings of install_cron.
CREATE VIEW recurring._cron_jobs WITH (security_invoker) AS
SELECT j.job_id AS jobid, d.schedule, d.sql AS command, 'localhost'::text AS nodename,
       current_setting('port')::integer AS nodeport, current_database()::text COLLATE "default" AS database,
       j.owner::text COLLATE "default" AS username, NOT j.paused AS active,
       CASE WHEN j.name !~ '^pg_cron-[0-9]+$' THEN j.name END COLLATE "default" AS jobname,
       NULL::text AS time_zone, NULL::boolean AS both_days
FROM recurring._jobs j, LATERAL (
    SELECT d.schedule, d.sql FROM recurring._definitions d
    WHERE d.definition_id = j.definition_id AND d.owner = j.owner AND recurring._is_in_cron(d) OFFSET 0) d
WHERE j.owner IS NOT DISTINCT FROM current_user OR (SELECT recurring._cron_shows_all());

-- Refuses a row whose job would run anywhere but here, or as a role that the caller may not choose.
CREATE FUNCTION recurring._check_cron_place(node text, port integer, database text, username text, refusal text)
RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF username <> current_user AND NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        RAISE internal_error USING MESSAGE = refusal, HINT = 'Call it as that role, for example after SET ROLE.';
    ELSIF username <> current_user AND NOT EXISTS (SELECT FROM pg_roles WHERE rolname::text = username) THEN
        RAISE internal_error USING MESSAGE = format('role "%s" does not exist', username);
    ELSIF database <> current_database() AND NOT EXISTS (SELECT FROM pg_database WHERE datname::text = database) THEN
        RAISE invalid_catalog_name USING MESSAGE = format('database "%s" does not exist', database);
    ELSIF database <> current_database() THEN
        PERFORM recurring._refuse('database', database, 'a job runs in the database that holds it',
            'Run "pg-recurring install --cron" in that database, and call cron.schedule there. '
            '"pg-recurring agent --all-databases" serves them all.', '0A000');
    ELSIF node !~ '^(|localhost|127[.]0[.]0[.]1|::1|[/@].*)$' OR port <> current_setting('port')::integer THEN
        PERFORM recurring._refuse('nodename and nodeport', concat_ws(':', node, port),
            'a job runs on the server that holds it', 'Install pg_recurring there, and schedule the job there.',
            '0A000');
    END IF;
END $$;

-- Stores a new job under the id in its definition. Returns false if the name is taken.
CREATE FUNCTION recurring._add_cron_job(d recurring._definitions, active boolean, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    d := recurring._prepare_job(d);
    IF recurring._create_job(d, NOT active, NULL, at) IS NULL THEN
        RETURN false;
    ELSIF current_setting('recurring.noticed', true) IS DISTINCT FROM 'on' THEN
        PERFORM recurring._notice_if_unserved(d, at);
    END IF;
    RETURN true;
END $$;

-- Changes a job's schedule or command, unless that is NULL, and keeps its other options. Returns its id, or NULL if
-- there is no such job.
CREATE FUNCTION recurring._edit_cron_job(who name, job_name text, schedule text, command text, at timestamptz)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
    d recurring._definitions;
    query record;
BEGIN
    PERFORM recurring._lock_calendar(who, j.calendar) FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who;
    SELECT * INTO job FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    d := recurring._definition(job);
    IF NOT recurring._is_in_cron(d) THEN
        PERFORM recurring._refuse('job_name', job_name, 'a job that is not in cron.job has this name',
            'Use another name, or remove that job with recurring.unschedule.', '23505');
    END IF;
    d.schedule := coalesce(schedule, d.schedule);
    d.time_zone := (d.rule).zone;  -- it may have stood in the old schedule
    IF command <> d.sql THEN
        query := recurring._as_one_query(command);
        -- A "transactional" that the old command did not call for is the user's.
        d.transactional := coalesce(
            nullif(d.transactional, (recurring._as_one_query(d.sql)).transactional), query.transactional);
        d.sql := query.sql;
    END IF;
    RETURN (recurring._define(recurring._prepare_job(d), NULL, NULL, at)).job_id;
END $$;

-- Does what cron.schedule does: for a name that is taken, it changes that job's schedule and command, and no more.
CREATE FUNCTION recurring._insert_cron_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    d recurring._definitions := jsonb_populate_record(NULL::recurring._definitions, recurring._defaults());
    timing record;
    at timestamptz;
BEGIN
    IF NEW.schedule IS NULL OR NEW.command IS NULL THEN
        RAISE internal_error USING
            MESSAGE = CASE WHEN NEW.schedule IS NULL THEN 'schedule' ELSE 'command' END || ' can not be NULL';
    ELSIF NEW.jobid IS NOT NULL THEN
        PERFORM recurring._refuse('jobid', NEW.jobid::text, 'it cannot be chosen', 'Leave the column out.');
    END IF;
    timing := recurring._cron_timing(NEW.schedule, NEW.both_days);
    PERFORM recurring._check_cron_place(NEW.nodename, NEW.nodeport, NEW.database, NEW.username,
        'must be superuser to create a job for another role');
    d.owner := coalesce(NEW.username, current_user);
    at := recurring._enter(d.owner);
    d.schedule := timing.schedule;
    d.start_at := date_trunc('second', at) + make_interval(secs => timing.seconds);  -- or it would run at once
    SELECT * INTO d.sql, d.transactional FROM recurring._as_one_query(NEW.command);
    d.time_zone := NEW.time_zone;
    d.missed := 'skip';
    d.in_cron := true;
    LOOP
        -- pg_cron too uses up an id for a name that is taken, so a series of migrations gets the same ids.
        d.job_id := nextval('recurring._job_ids');
        d.name := coalesce(NEW.jobname, 'pg_cron-' || d.job_id);
        EXIT WHEN recurring._add_cron_job(d, NEW.active IS NOT FALSE, at);
        CONTINUE WHEN NEW.jobname IS NULL;
        d.job_id := recurring._edit_cron_job(d.owner, d.name, d.schedule, NEW.command, at);
        EXIT WHEN d.job_id IS NOT NULL;
    END LOOP;
    SELECT * INTO NEW FROM recurring._cron_jobs j WHERE j.jobid = d.job_id AND j.username = d.owner::text;
    RETURN NEW;
END $$;
CREATE TRIGGER insert_job INSTEAD OF INSERT ON recurring._cron_jobs
FOR EACH ROW EXECUTE FUNCTION recurring._insert_cron_job();

-- Gives a locked job another owner or name. It keeps its id and its options; its history stays where it was.
CREATE FUNCTION recurring._move_cron_job(job recurring._jobs, new_owner name, new_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(new_owner);
    d recurring._definitions := recurring._definition(job);
BEGIN
    IF job.source IS NOT NULL OR job.run_count > 0 AND d.max_runs IS NOT NULL THEN
        PERFORM recurring._refuse('jobid', job.job_id::text, 'a job with a source or max_runs keeps its name and owner',
            'Schedule a new job, and unschedule this one.', '0A000');
    END IF;
    PERFORM recurring._unschedule(job.owner, job.name, job.job_id, false);
    d.owner := new_owner;
    d.name := coalesce(new_name, 'pg_cron-' || job.job_id);
    IF NOT recurring._add_cron_job(d, NOT job.paused, at) THEN
        PERFORM recurring._refuse('jobname', d.name, format('%I has a job of that name', new_owner),
            'Unschedule one of the two.', '23505');
    END IF;
    PERFORM recurring._check_links(d.owner, d.name);
END $$;

CREATE FUNCTION recurring._update_cron_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := OLD.username::name;
    at CONSTANT timestamptz := recurring._enter(who);
    job_name CONSTANT text := (SELECT j.name FROM recurring._jobs j WHERE j.job_id = OLD.jobid AND j.owner = who);
    new_schedule text;
BEGIN
    IF num_nulls(NEW.schedule, NEW.command, NEW.nodename, NEW.nodeport, NEW.database, NEW.username, NEW.active) > 0 THEN
        RAISE not_null_violation USING MESSAGE = 'of the columns of cron.job, only jobname can be NULL';
    ELSIF NEW.jobid IS DISTINCT FROM OLD.jobid THEN
        PERFORM recurring._refuse('jobid', NEW.jobid::text, 'this column cannot be changed', 'Leave it as it is.');
    END IF;
    PERFORM recurring._check_cron_place(NEW.nodename, NEW.nodeport, NEW.database, nullif(NEW.username, OLD.username),
        'must be superuser to alter username');
    IF NEW.schedule <> OLD.schedule THEN
        new_schedule := (recurring._cron_timing(NEW.schedule, NEW.both_days)).schedule;
    END IF;
    -- Only what the statement changed, so that another transaction's change to another column holds.
    IF recurring._edit_cron_job(who, job_name, new_schedule, nullif(NEW.command, OLD.command), at) IS NULL THEN
        RETURN NULL;
    ELSIF NEW.active <> OLD.active THEN
        PERFORM recurring._set_paused(recurring._lock_job(who, job_name), NOT NEW.active, at);
    END IF;
    IF (NEW.username, NEW.jobname) IS DISTINCT FROM (OLD.username, OLD.jobname) THEN
        PERFORM recurring._move_cron_job(recurring._lock_job(who, job_name), NEW.username::name, NEW.jobname);
    END IF;
    SELECT * INTO NEW FROM recurring._cron_jobs j WHERE j.jobid = OLD.jobid AND j.username = NEW.username;
    RETURN NEW;
END $$;
CREATE TRIGGER update_job INSTEAD OF UPDATE ON recurring._cron_jobs
FOR EACH ROW EXECUTE FUNCTION recurring._update_cron_job();

CREATE FUNCTION recurring._delete_cron_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN recurring._remove_job_in_statement(OLD.username::name, OLD.jobid) THEN OLD END;
END $$;
CREATE TRIGGER delete_job INSTEAD OF DELETE ON recurring._cron_jobs
FOR EACH ROW EXECUTE FUNCTION recurring._delete_cron_job();
CREATE TRIGGER check_deleted_jobs AFTER DELETE ON recurring._cron_jobs
FOR EACH STATEMENT EXECUTE FUNCTION recurring._check_deleted_jobs();
