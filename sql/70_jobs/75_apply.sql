-- Schedules as code: a "source" is a named set of jobs, such as those of one file, that is applied as a whole.
-- Applying and checking work through the same list of tasks. The first stops at an error, and the second collects them.

CREATE FUNCTION recurring.apply_sources(sources jsonb, dry_run boolean DEFAULT false)
RETURNS TABLE (source text, name text, action text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    phase text;
    todo record;
    changed boolean := false;
    field text;
    hint text;
BEGIN
    PERFORM recurring._lock_sources(who, sources);
    FOREACH phase IN ARRAY '{define,remove,check}'::text[] LOOP
        -- The checks lock jobs, so an apply that changed nothing leaves them out.
        EXIT WHEN phase = 'check' AND NOT changed;
        FOR todo IN SELECT * FROM recurring._apply_tasks(who, sources, phase, at) LOOP
            source := todo.of_source;
            name := todo.job_name;
            action := recurring._apply_one(who, source, name, todo.arguments, todo.task, at);
            CONTINUE WHEN action IS NULL;
            changed := changed OR action NOT IN ('unchanged', 'kept');
            RETURN NEXT;
        END LOOP;
    END LOOP;
    PERFORM recurring._note_applied(who, s.key, s.value, at) FROM jsonb_each(sources) s WHERE s.key <> '';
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
COMMENT ON FUNCTION recurring.apply_sources IS
    'As apply, for {"source": {jobs}} as one change: jobs may move between the sources, and name each other. '
    '"" stands for no source.';

CREATE FUNCTION recurring._one_source(source text, jobs jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._check_name('source', source) WHERE source IS NOT NULL;
    RETURN jsonb_build_object(coalesce(source, ''), jobs);
END $$;

CREATE FUNCTION recurring.apply(source text, jobs jsonb, dry_run boolean DEFAULT false)
RETURNS TABLE (name text, action text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT a.name, a.action FROM recurring.apply_sources(recurring._one_source(apply.source, jobs), dry_run) a;
END;
COMMENT ON FUNCTION recurring.apply IS
    'Makes the caller''s jobs of a source equal to {"name": {arguments of schedule}}, all or nothing. '
    'Says of each job whether it was created, updated, unchanged, removed, moved or kept. With a NULL source it works '
    'as schedule does, and removes nothing.';

CREATE FUNCTION recurring.check_sources(sources jsonb)
RETURNS TABLE (source text, name text, field text, message text, hint text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    phase text;
    todo record;
BEGIN
    PERFORM recurring._lock_sources(who, sources);
    FOREACH phase IN ARRAY '{define,remove,check}'::text[] LOOP
        FOR todo IN SELECT * FROM recurring._apply_tasks(who, sources, phase, at) LOOP
            source := todo.of_source;
            name := todo.job_name;
            BEGIN
                PERFORM recurring._apply_one(who, source, name, todo.arguments, todo.task, at);
            EXCEPTION WHEN invalid_parameter_value OR undefined_object OR dependent_objects_still_exist
                           OR object_not_in_prerequisite_state THEN
                GET STACKED DIAGNOSTICS field = COLUMN_NAME, message = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
                -- A job that is missing only because of an error of its own is no fault of those that name it.
                IF SQLSTATE <> '42704' OR todo.task <> 'links' OR EXISTS (
                    SELECT FROM jsonb_array_elements_text('[]' || (todo.arguments -> field)) named
                    WHERE NOT EXISTS (SELECT FROM jsonb_each(sources) s WHERE s.value ? named)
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
COMMENT ON FUNCTION recurring.check_sources IS 'As check_jobs, for what apply_sources takes.';

CREATE FUNCTION recurring.check_jobs(source text, jobs jsonb)
RETURNS TABLE (name text, field text, message text, hint text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT c.name, c.field, c.message, c.hint
    FROM recurring.check_sources(recurring._one_source(check_jobs.source, jobs)) c;
END;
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
