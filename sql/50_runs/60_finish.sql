-- How runs leave _runs, and what their end sets off.

-- Moves the run that holds a token to the history, or with no token one that is not running. Returns whether there was
-- one. It updates no row and inserts into no index that a job's own transaction reads, so serializable jobs do not
-- abort each other here.
CREATE FUNCTION recurring._finish(
    who name, ended_run bigint, claimed_token uuid, end_state text, end_output text, end_error text, at timestamptz,
    began timestamptz DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
    followed boolean;
BEGIN
    IF claimed_token IS NULL THEN
        DELETE FROM recurring._runs r WHERE r.run_id = ended_run AND r.owner = who AND r.token IS NULL
        RETURNING * INTO run;
    ELSE
        DELETE FROM recurring._runs r WHERE r.running_id = ended_run AND r.owner = who AND r.token = claimed_token
        RETURNING * INTO run;
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO recurring._history (
        run_id, job_id, definition_id, scheduled_for, enqueued_at, started_at, finished_at, tick_id, retry_of, attempt,
        is_backfill, no_followups, unresolved, token, owner, job, origin, state, enqueued_by, agent, args, output, error)
    VALUES (run.run_id, run.job_id, run.definition_id, run.scheduled_for, run.enqueued_at,
            coalesce(began, run.started_at), at, run.tick_id, run.retry_of, run.attempt, run.is_backfill, run.no_followups,
            end_state = 'failed' AND run.job IS NOT NULL, claimed_token, who, run.job, run.origin, end_state,
            run.enqueued_by, run.agent, run.args, end_output, end_error);
    INSERT INTO recurring._wakeups (owner, job, token) VALUES (who, run.job, claimed_token)
    RETURNING (SELECT true FROM recurring._jobs j WHERE j.after = run.job AND j.owner IS NOT DISTINCT FROM who LIMIT 1)
    INTO followed;
    IF followed AND end_state = 'succeeded' AND NOT run.no_followups THEN
        PERFORM recurring._start_followers(who, run.job, run.scheduled_for, run.is_backfill, at);
    END IF;
    RETURN true;
END $$;

-- Adds a run to a job's line, without a lock: _process_wakeups decides when it may start.
CREATE FUNCTION recurring._add_run(
    target recurring._jobs, run_origin text, run_for timestamptz, at timestamptz, run_args jsonb DEFAULT NULL,
    backfilled boolean DEFAULT false, without_followups boolean DEFAULT false, retried bigint DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    added bigint;
BEGIN
    INSERT INTO recurring._runs AS r (
        owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, args, is_backfill, no_followups,
        retry_of)
    VALUES (target.owner, target.job_id, target.name, target.definition_id, run_origin, run_for, least(run_for, at), at,
            current_user, run_args, backfilled, without_followups, retried)
    RETURNING r.run_id INTO added;
    INSERT INTO recurring._wakeups (owner, job, run_id) VALUES (target.owner, target.name, added);
    NOTIFY pg_recurring;
    RETURN added;
END $$;

-- Whether start_at, end_at and except_calendar let an "after" job run for an instant.
CREATE FUNCTION recurring._follows_at(follower recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM recurring._definitions d
        WHERE d.definition_id = follower.definition_id AND d.owner = follower.owner
          AND instant BETWEEN coalesce(d.start_at, '-infinity') AND coalesce(d.end_at, 'infinity')
          AND recurring._run_local(instant, (d.rule).zone)::date
              <> ALL (coalesce(recurring._holidays(d.owner, d.except_calendar), '{}')));
END $$;

CREATE FUNCTION recurring._start_followers(who name, leader text, run_for timestamptz, is_backfill boolean, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._add_run(j, 'after', run_for, at, backfilled => is_backfill)
    FROM recurring._jobs j
    WHERE j.after = leader AND j.owner IS NOT DISTINCT FROM who AND recurring._follows_at(j, run_for);
END $$;

-- The settings fix how the failed run's times are written in JSON.
CREATE FUNCTION recurring._report_failure(failed recurring._runs, reporter text, at timestamptz) RETURNS void
LANGUAGE plpgsql SET TimeZone = 'UTC' SET IntervalStyle = 'iso_8601' AS $$
BEGIN
    PERFORM recurring._add_run(
        j, 'on_failure', failed.scheduled_for, at, without_followups => true,
        run_args => (SELECT to_jsonb(r) FROM recurring.runs r WHERE r.run_id = failed.run_id AND r.owner = j.owner))
    FROM recurring._jobs j
    WHERE j.name = reporter AND j.owner = failed.owner;
END $$;

-- Takes back scheduled runs that have not started and records their occurrences as skipped, unless the reason is NULL.
-- Returns the earliest place in line among them. The caller holds the job's lock. A run that is being claimed stays.
CREATE FUNCTION recurring._withdraw(
    who name, job_name text, since timestamptz, until timestamptz, skip_reason text, at timestamptz
) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    place timestamptz;
BEGIN
    WITH gone AS (
        DELETE FROM recurring._runs r
        WHERE r.owner = who AND r.run_id = ANY (ARRAY(
            SELECT w.run_id FROM recurring._runs w
            WHERE w.owner = who AND w.attempt = 0 AND w.run_id = ANY (ARRAY(
                SELECT q.run_id FROM recurring._runs_at(who, job_name, '{waiting,ready}', '{false}') q
                WHERE q.origin = 'schedule' AND q.scheduled_for BETWEEN since AND until))
            FOR UPDATE SKIP LOCKED))
        RETURNING r.job_id, r.scheduled_for, r.due_at
    ), skipped AS (
        INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
        SELECT who, g.job_id, job_name, g.scheduled_for, g.scheduled_for, skip_reason, at
        FROM gone g WHERE skip_reason IS NOT NULL
    ), uncounted AS (
        UPDATE recurring._jobs j SET run_count = j.run_count - (SELECT count(*) FROM gone)
        WHERE j.name = job_name AND j.owner = who AND EXISTS (SELECT FROM gone)
    )
    SELECT min(g.due_at) INTO place FROM gone g;
    RETURN place;
END $$;

-- Cancels the waiting runs of a job that is gone. Returns the ids of all its unfinished runs.
CREATE FUNCTION recurring._cancel_waiting(who name, job_name text, gone_id bigint, at timestamptz) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    run_ids bigint[] := ARRAY(
        SELECT r.run_id FROM recurring._runs r WHERE r.job = job_name AND r.owner = who AND r.job_id = gone_id);
BEGIN
    PERFORM recurring._finish(who, id, NULL, 'cancelled', NULL, 'the job was unscheduled', at) FROM unnest(run_ids) id;
    RETURN run_ids;
END $$;
