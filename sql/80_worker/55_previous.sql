-- The occurrence before a run's own, which is where the period that it covers begins.

-- The last occurrence strictly before an instant, or NULL. The calendar only searches forward, so this looks at ever
-- longer periods that end there.
CREATE FUNCTION recurring._last_before(rule recurring._rule, instant timestamptz, holidays date[]) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    period interval := interval '2 seconds';
    since timestamptz := instant;
    previous timestamptz;
BEGIN
    WHILE previous IS NULL AND since > recurring._calendar_start() AND (rule.timing).kind IS NOT NULL LOOP
        since := greatest(instant - period, recurring._calendar_start());
        previous := recurring._latest(rule.timing, since, instant - interval '1 microsecond', rule.anchor, holidays);
        period := least(period * 32, interval '24000000 hours');
        instant := since;
    END LOOP;
    RETURN previous;
END $$;

-- The rule of the newest version of a job that names an instant, since its schedule may have changed after that
-- instant fell due. If none does, as for a manual run, it is the present rule.
CREATE FUNCTION recurring._rule_for(job recurring._jobs, instant timestamptz, holidays date[]) RETURNS recurring._rule
LANGUAGE plpgsql STABLE AS $$
DECLARE
    present CONSTANT recurring._rule := (recurring._definition(job)).rule;
BEGIN
    IF recurring._is_occurrence(present, instant, holidays) THEN
        RETURN present;
    END IF;
    RETURN coalesce(
        (SELECT d.rule
         FROM (SELECT d.definition_id, d.rule FROM recurring._definitions d
               WHERE d.name = job.name AND d.owner = job.owner AND d.job_id = job.job_id OFFSET 0) d
         WHERE recurring._is_occurrence(d.rule, instant, holidays) ORDER BY d.definition_id DESC LIMIT 1),
        present);
END $$;

-- For a follower it is that of the first job of its pipeline, and with several first jobs the earliest.
CREATE FUNCTION recurring._previous_occurrence(who name, job_name text, instant timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT min(recurring._last_before(recurring._rule_for(j, instant, holidays), instant, holidays))
        FROM recurring._jobs j, recurring._holidays(who, j.calendar) holidays
        WHERE j.name = ANY (job_name || ARRAY(SELECT recurring._upstream(who, job_name)))
          AND j.owner = who AND NOT j.passive);
END $$;

-- A run, finished or not. All NULL if the caller sees none.
CREATE FUNCTION recurring._find_run(
    wanted bigint, OUT owner name, OUT job text, OUT job_id bigint, OUT definition_id bigint,
    OUT scheduled_for timestamptz
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT * INTO owner, job, job_id, definition_id, scheduled_for
    FROM ((SELECT r.owner, r.job, r.job_id, r.definition_id, r.scheduled_for FROM recurring._runs r
           WHERE r.running_id = wanted ORDER BY r.owner <> current_user)
          UNION ALL
          SELECT r.owner, r.job, r.job_id, r.definition_id, r.scheduled_for FROM recurring._runs r
          WHERE r.run_id = wanted
          UNION ALL
          SELECT h.owner, h.job, h.job_id, h.definition_id, h.scheduled_for FROM recurring._history h
          WHERE h.run_id = wanted) r
    LIMIT 1;
END $$;

-- Looks a run up. A setting keeps the answer until the transaction ends, because a WHERE clause may ask for each row.
CREATE FUNCTION recurring._find_previous(wanted bigint) RETURNS timestamptz
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run record;
    previous timestamptz;
BEGIN
    -- Rolling this block back gives up the locks on our tables, which a long job must not keep.
    BEGIN
        run := recurring._find_run(wanted);
        IF EXISTS (SELECT FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner) THEN
            previous := recurring._previous_occurrence(run.owner, run.job, run.scheduled_for);
        ELSE  -- The job has been removed, or the run has none.
            SELECT recurring._last_before(d.rule, run.scheduled_for, recurring._holidays(d.owner, d.except_calendar))
            INTO previous FROM recurring._definitions d
            WHERE d.definition_id = run.definition_id AND d.owner = run.owner;
        END IF;
        RAISE SQLSTATE 'RC000';
    EXCEPTION WHEN SQLSTATE 'RC000' THEN
        NULL;
    END;
    PERFORM set_config('recurring.run_previous', concat(wanted, ' ', recurring._instant_text(previous)), true);
    RETURN previous;
END $$;

CREATE FUNCTION recurring.previous_scheduled_for(run_id bigint DEFAULT recurring.run_id()) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN split_part(current_setting('recurring.run_previous', true), ' ', 1) = run_id::text
            THEN nullif(split_part(current_setting('recurring.run_previous'), ' ', 2), '')::timestamptz
            ELSE recurring._find_previous(run_id) END;
COMMENT ON FUNCTION recurring.previous_scheduled_for IS
    'The schedule''s occurrence before a run''s scheduled_for; in a pipeline, the first job''s. NULL if there is none. '
    'Inside a job it needs no argument.';
