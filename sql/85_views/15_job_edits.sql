-- UPDATE and DELETE on recurring.jobs.

-- A row trigger cannot tell "SET rerun_lost" to the value in force from leaving it alone. The difference matters if the
-- same statement changes what that value is derived from, so these triggers note it. They fire in the order of their
-- names, and the second only if the statement sets the column.
CREATE FUNCTION recurring._note_rerun_lost() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.set_config('recurring.sets_rerun_lost', TG_ARGV[0], true);
    RETURN NULL;
END $$;
CREATE TRIGGER note_any_update BEFORE UPDATE ON recurring.jobs
FOR EACH STATEMENT EXECUTE FUNCTION recurring._note_rerun_lost('off');
CREATE TRIGGER note_rerun_lost BEFORE UPDATE OF rerun_lost ON recurring.jobs
FOR EACH STATEMENT EXECUTE FUNCTION recurring._note_rerun_lost('on');

-- Applies only the columns that the statement changed, to the job as it is now: two updates of different settings at
-- once both hold.
CREATE FUNCTION recurring._update_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fixed CONSTANT text[] := '{job_id, name, owner, state, description, next_run_at, run_count, last_run_at, last_state,
                               paused_until, paused_by_run, followers, reports_problems}'::text[];
    at CONSTANT timestamptz := recurring._enter(OLD.owner);
    edits jsonb := recurring._differing(to_jsonb(NEW) - 'args', to_jsonb(OLD));
    refused text := (SELECT min(field) FROM unnest(fixed) field WHERE edits ? field);
    job recurring._jobs;
    d recurring._definitions;
BEGIN
    IF refused = 'paused_until' THEN
        PERFORM recurring._refuse(refused, edits ->> refused, 'this column cannot be changed',
            'Call recurring.pause with "until", or recurring.resume.');
    ELSIF refused IS NOT NULL THEN
        PERFORM recurring._refuse(refused, edits ->> refused, 'this column cannot be changed',
            'Change the arguments of schedule, or source. To rename a job, schedule a new one and unschedule this.');
    ELSIF NEW.paused IS NULL THEN
        PERFORM recurring._refuse('paused', NULL, 'it must be true or false', 'Give true or false.');
    END IF;
    PERFORM recurring._lock_calendar(OLD.owner, NEW.except_calendar);
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = OLD.job_id AND j.owner = OLD.owner FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    -- The definition holds the options as they were given, so what was derived from them is derived again.
    d := jsonb_populate_record(recurring._definition(job), edits);
    IF NEW.args IS DISTINCT FROM OLD.args THEN
        d.args := NEW.args;
    END IF;
    IF current_setting('recurring.sets_rerun_lost', true) = 'on' THEN
        d.rerun_lost := NEW.rerun_lost;
    END IF;
    -- A zone that stood in the old schedule's text stays, unless the new text names one.
    IF edits ? 'schedule' AND d.time_zone IS NULL AND NOT edits ? 'time_zone' AND OLD.time_zone <> 'UTC'
       AND recurring.schedule_zone(d.schedule) IS NULL THEN
        d.time_zone := OLD.time_zone;
    END IF;
    PERFORM recurring._define(recurring._prepare_job(d), NULL, NULL, at);
    IF edits ? 'paused' THEN
        PERFORM recurring._notice_if_declared(job) WHERE job.pause_declared;
        PERFORM recurring._set_paused(recurring._lock_job(d.owner, d.name), NEW.paused, at);
    END IF;
    IF edits ?| '{after,after_all,on_failure}' THEN
        PERFORM recurring._check_links(d.owner, d.name);
    END IF;
    IF edits ?| '{schedule,time_zone,after,after_all}' THEN
        PERFORM recurring._warn_of_joins_after(d.owner, d.name);
    END IF;
    IF edits ? 'source' THEN
        PERFORM recurring._check_name('source', NEW.source) WHERE NEW.source IS NOT NULL;
        PERFORM recurring._set_source(job, NEW.source, at);
    END IF;
    SELECT * INTO NEW FROM recurring.jobs j WHERE j.job_id = job.job_id AND j.owner = job.owner;
    RETURN NEW;
END $$;
CREATE TRIGGER update_job INSTEAD OF UPDATE ON recurring.jobs FOR EACH ROW EXECUTE FUNCTION recurring._update_job();

CREATE FUNCTION recurring._first_removals() RETURNS jsonb
LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('recurring.removed', true), ''), '{}')::jsonb;

-- One statement may remove a whole chain, in any order, so links are checked when it ends. A setting holds the time
-- of each owner's first removal until then.
CREATE FUNCTION recurring._remove_job_in_statement(who name, removed_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(who);
BEGIN
    IF NOT recurring._remove_job(who, removed_id, false, at) THEN
        RETURN false;
    END IF;
    PERFORM set_config('recurring.removed', (jsonb_build_object(who, at) || recurring._first_removals())::text, true);
    RETURN true;
END $$;

CREATE FUNCTION recurring._delete_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN recurring._remove_job_in_statement(OLD.owner, OLD.job_id) THEN OLD END;
END $$;
CREATE TRIGGER delete_job INSTEAD OF DELETE ON recurring.jobs FOR EACH ROW EXECUTE FUNCTION recurring._delete_job();

CREATE FUNCTION recurring._check_deleted_jobs() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._check_not_named(f.key::name, removed)
    FROM jsonb_each_text(recurring._first_removals()) f,
         recurring._removed_but_named(f.key::name, f.value::timestamptz) removed;
    PERFORM set_config('recurring.removed', '', true);
    RETURN NULL;
END $$;
CREATE TRIGGER check_deleted_jobs AFTER DELETE ON recurring.jobs
FOR EACH STATEMENT EXECUTE FUNCTION recurring._check_deleted_jobs();
