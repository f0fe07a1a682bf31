-- Schedules as code: a "source" is a named set of jobs, such as those of one file, that is applied as a whole.
-- apply and check_jobs work through the same list of tasks. The first stops at an error, and the second collects them.

-- Creates, restores or changes one job, and says what it did: 'created', 'updated' or 'unchanged'.
CREATE FUNCTION recurring._apply_job(who name, source text, job_name text, arguments jsonb, at timestamptz) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := recurring._from_json(who, job_name, arguments);
    paused boolean := (recurring._read_option('paused', 'boolean', arguments -> 'paused') #>> '{}')::boolean;
    restored boolean := NOT EXISTS (SELECT FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who)
                        AND recurring._restore_job(who, job_name, source, at);
    action text := (recurring._define(d, paused, source, at)).action;
BEGIN
    IF restored THEN
        PERFORM recurring._lock_calendar(who, d.except_calendar);
        RETURN 'created';
    END IF;
    RETURN action;
END $$;

-- Carries out one task on one job. 'define' and 'remove' change it, and return the action. The others check that:
--   'links'    the jobs that it names exist
--   'cycle'    it does not follow itself, however indirectly
--   'unnamed'  no other job names this removed one
CREATE FUNCTION recurring._apply_one(
    who name, source text, job_name text, arguments jsonb, task text, at timestamptz
) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    CASE task
    WHEN 'define' THEN
        RETURN recurring._apply_job(who, source, job_name, arguments, at);
    WHEN 'remove' THEN
        PERFORM recurring._remove_job(who, j.job_id, true, at) FROM recurring._jobs j
        WHERE j.name = job_name AND j.owner = who;
        RETURN 'removed';
    WHEN 'links', 'cycle' THEN
        PERFORM recurring._check_links(who, job_name, walk => task = 'cycle');
    WHEN 'unnamed' THEN
        PERFORM recurring._check_not_named(who, job_name);
    END CASE;
    RETURN NULL;
END $$;

-- The tasks of a phase, 'change' or 'check'. All changes come first, so that jobs may name each other in any order.
CREATE FUNCTION recurring._apply_tasks(who name, from_source text, jobs jsonb, phase text, at timestamptz)
RETURNS TABLE (job_name text, arguments jsonb, task text)
LANGUAGE plpgsql AS $$
BEGIN
    IF phase = 'check' THEN
        RETURN QUERY
        SELECT e.key, e.value, 'links' FROM jsonb_each(jobs) e WHERE e.value ?| '{after,after_all,on_failure}';
        IF FOUND THEN
            RETURN QUERY
            SELECT u, jobs -> u, 'cycle' FROM recurring._followers_in_cycles(who) u WHERE jobs ? u ORDER BY u;
        END IF;
        RETURN QUERY SELECT r, NULL::jsonb, 'unnamed' FROM recurring._removed_but_named(who, at) r;
        RETURN;
    END IF;

    PERFORM recurring._check_name('source', from_source) WHERE from_source IS NOT NULL;
    IF jsonb_typeof(jobs) IS DISTINCT FROM 'object' THEN
        PERFORM recurring._refuse('jobs', jobs::text, 'it must be an object',
            'Write {"name": {"schedule": "0 3 * * *", "sql": "VACUUM"}}, or {} for no jobs.');
    END IF;
    -- Agents that start together apply the same file one after another.
    PERFORM pg_advisory_xact_lock(recurring._lock_key(concat('apply ', from_source), who));
    RETURN QUERY SELECT e.key, e.value, 'define' FROM jsonb_each(jobs) e ORDER BY e.key COLLATE "C";
    RETURN QUERY
    SELECT j.name COLLATE "default", NULL::jsonb, 'remove' FROM recurring._jobs j
    WHERE j.source = from_source AND j.owner IS NOT DISTINCT FROM who AND NOT jobs ? j.name ORDER BY j.name;
END $$;

CREATE FUNCTION recurring.apply(source text, jobs jsonb, dry_run boolean DEFAULT false)
RETURNS TABLE (name text, action text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    todo record;
    changed boolean := false;
    field text;
    hint text;
BEGIN
    FOR todo IN SELECT * FROM recurring._apply_tasks(who, source, jobs, 'change', at) LOOP
        name := todo.job_name;
        action := recurring._apply_one(who, source, name, todo.arguments, todo.task, at);
        changed := changed OR action <> 'unchanged';
        RETURN NEXT;
    END LOOP;
    -- The checks lock jobs, so an apply that changed nothing leaves them out.
    FOR todo IN SELECT * FROM recurring._apply_tasks(who, source, jobs, 'check', at) WHERE changed LOOP
        name := todo.job_name;
        PERFORM recurring._apply_one(who, source, name, todo.arguments, todo.task, at);
    END LOOP;
    PERFORM recurring._overrule_agents(who, source, jobs, at);
    IF dry_run THEN
        RAISE SQLSTATE 'RE000';
    END IF;
EXCEPTION
    WHEN SQLSTATE 'RE000' THEN
        RETURN;  -- the changes are undone, and the rows stay
    WHEN invalid_parameter_value OR undefined_object OR dependent_objects_still_exist
         OR object_not_in_prerequisite_state THEN
        IF name IS NULL THEN
            RAISE;
        END IF;
        GET STACKED DIAGNOSTICS field = COLUMN_NAME, hint = PG_EXCEPTION_HINT;
        RAISE EXCEPTION 'job %: %', recurring._shown(name), SQLERRM
            USING ERRCODE = SQLSTATE, HINT = hint, COLUMN = field, TABLE = name;
END $$;
COMMENT ON FUNCTION recurring.apply IS
    'Makes the caller''s jobs of a source equal to {"name": {arguments of schedule}}, all or nothing. '
    'Says of each job whether it was created, updated, unchanged or removed. With a NULL source it works as schedule '
    'does, and removes nothing.';

CREATE FUNCTION recurring.check_jobs(source text, jobs jsonb)
RETURNS TABLE (name text, field text, message text, hint text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    phase text;
    todo record;
BEGIN
    FOREACH phase IN ARRAY '{change,check}'::text[] LOOP
        FOR todo IN SELECT * FROM recurring._apply_tasks(who, source, jobs, phase, at) LOOP
            BEGIN
                PERFORM recurring._apply_one(who, source, todo.job_name, todo.arguments, todo.task, at);
            EXCEPTION WHEN invalid_parameter_value OR undefined_object OR dependent_objects_still_exist
                           OR object_not_in_prerequisite_state THEN
                GET STACKED DIAGNOSTICS field = COLUMN_NAME, message = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
                name := todo.job_name;
                -- A job that is missing only because of an error of its own is no fault of those that name it.
                IF SQLSTATE <> '42704' OR todo.task <> 'links' OR EXISTS (
                    SELECT FROM jsonb_array_elements_text('[]' || (todo.arguments -> field)) named
                    WHERE NOT jobs ? named
                      AND NOT EXISTS (SELECT FROM recurring._jobs j WHERE j.name = named AND j.owner = who))
                THEN
                    RETURN NEXT;
                END IF;
            END;
        END LOOP;
    END LOOP;
    RAISE SQLSTATE 'RE000';
EXCEPTION WHEN SQLSTATE 'RE000' THEN
    RETURN;
END $$;
COMMENT ON FUNCTION recurring.check_jobs IS
    'The first error of each job that apply would refuse, with the argument at fault. Changes nothing.';

CREATE FUNCTION recurring.export(source text DEFAULT NULL) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN (
    SELECT coalesce(jsonb_object_agg(j.name,
        recurring._differing(recurring._arguments(recurring._definition(j)), recurring._defaults())
        || CASE WHEN recurring._declaration_switches(j, false) THEN jsonb '{"paused": true}' ELSE '{}' END), '{}')
    FROM recurring._jobs j
    WHERE j.owner = current_user AND (export.source IS NULL OR j.source = export.source));
COMMENT ON FUNCTION recurring.export IS
    'The caller''s jobs of one source, or all of them, in the form that apply takes, without the defaults.';
