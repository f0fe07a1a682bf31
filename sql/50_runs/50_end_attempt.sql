-- Attempts that end without success.

CREATE FUNCTION recurring._refuse_token(stale_run bigint, stale_token uuid) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._refuse('token', stale_token::text, format('it does not hold run %s', stale_run),
        'The attempt has ended, or its lease ran out. Stop the work; recurring.attempts shows what was recorded.',
        '55000');
END $$;

-- Puts a running run back to wait, with the counts and the due time that it carries.
CREATE FUNCTION recurring._requeue(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r
    SET stage = recurring._waiting_stage(run.attempt), running_id = NULL, token = NULL,
        exclusive = false, expires_at = NULL, due_at = run.due_at, attempt = run.attempt, started_at = run.started_at,
        agent = run.agent, failures = run.failures, losses = run.losses, conflicts = run.conflicts,
        crashes = run.crashes, parked = run.parked, has_turn = false
    WHERE r.run_id = run.run_id AND r.owner = run.owner;
    INSERT INTO recurring._wakeups (owner, job, run_id, token) VALUES (run.owner, run.job, run.run_id, run.token);
    IF run.due_at > at THEN
        PERFORM recurring._wake_when_due(run);
    END IF;
    PERFORM recurring._wake_agents(run.due_at, at);
END $$;

-- The definition that a run's next attempt would use. All NULL if its job is gone.
CREATE FUNCTION recurring._present_definition(run recurring._runs) RETURNS recurring._definitions
LANGUAGE plpgsql STABLE AS $$
DECLARE
    present recurring._definitions;
BEGIN
    SELECT * INTO present FROM recurring._definitions d
    WHERE d.owner = run.owner AND d.definition_id = CASE WHEN run.job IS NULL THEN run.definition_id ELSE
        (SELECT j.definition_id FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner) END;
    RETURN present;
END $$;

-- Fails a locked run for good, and does what its job asks for then. A run that was never tried pauses nothing.
CREATE FUNCTION recurring._fail_run(
    run recurring._runs, present recurring._definitions, why text, printed text, at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._finish(
        run.owner, run.run_id, run.token, 'failed', recurring._tail(printed), recurring._tail(why), at);
    IF present.pause_on_failure AND run.attempt > 0 THEN
        PERFORM recurring._pause_after_failure(run, at);
    END IF;
    IF present.on_failure IS NOT NULL AND NOT run.no_followups THEN
        PERFORM recurring._report_failure(run, present.on_failure, at);
    END IF;
END $$;

CREATE FUNCTION recurring._too_late(start_within interval) RETURNS text
LANGUAGE sql STABLE
RETURN format('start_within allows no attempt later than %s after its scheduled time',
              recurring._duration_text(start_within));

-- Whether an attempt is transactional: as its job or run says, else as its worker declared for the handler.
CREATE FUNCTION recurring._in_transaction(given boolean, of_handler boolean, derived boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN derived OR given IS NULL AND of_handler IS TRUE;

-- Records how a locked run's attempt ended, and either fails the run or has it tried again. The cause is 'error',
-- 'retry' (an error that asks for another attempt), 'final' (one that rules it out), 'conflict' (a serialization failure
-- or a deadlock), 'postponed' or 'lost'.
CREATE FUNCTION recurring._end_attempt(
    run recurring._runs, cause text, why text, printed text, at timestamptz, retry_after interval DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    free_losses CONSTANT integer := 4;
    free_conflicts CONSTANT integer := 5;
    cancelled CONSTANT boolean := recurring._cancel_requested(run.owner, run.run_id);
    present CONSTANT recurring._definitions := recurring._present_definition(run);
    output CONSTANT text := coalesce(printed, recurring._live_output(run.owner, run.token));
    error text := CASE WHEN cancelled THEN coalesce(recurring._cancel_reason(run.owner, run.run_id), why) ELSE why END;
    used record;  -- of the definition that the attempt ran with
    ending text;
    again boolean;
    reruns boolean;
BEGIN
    SELECT coalesce(d.timeout, run.handler_timeout) AS timeout,
           recurring._in_transaction(d.transactional, run.handler_transactional, d.in_transaction) AS in_transaction
    INTO used FROM recurring._definitions d WHERE d.definition_id = run.definition_id AND d.owner = run.owner;
    reruns := coalesce(present.rerun_lost, present.reruns OR present.definition_id IS NOT NULL
                       AND used.in_transaction AND run.handler_transactional IS TRUE);
    ending := CASE WHEN cause = 'lost' THEN 'lost'
                   WHEN cancelled THEN 'cancelled'
                   WHEN at >= run.started_at + used.timeout THEN 'timed_out'
                   WHEN cause = 'postponed' THEN 'postponed'
                   ELSE 'failed' END;
    INSERT INTO recurring._attempts (
        run_id, owner, attempt, agent, started_at, finished_at, outcome, transactional, output, error)
    VALUES (run.run_id, run.owner, run.attempt, run.agent, run.started_at, at, ending, used.in_transaction,
            recurring._tail(output), recurring._tail(error));

    run.losses := run.losses + (ending = 'lost')::integer;
    run.crashes := run.crashes + (ending = 'lost' AND recurring._crashed_since(run.started_at))::integer;
    IF ending = 'lost' AND (run.losses <= free_losses OR NOT reruns) THEN
        again := reruns;
    ELSIF ending = 'postponed' THEN
        again := true;
        run.due_at := at + retry_after;
    ELSIF ending = 'failed' AND cause = 'conflict' AND used.in_transaction AND run.conflicts < free_conflicts THEN
        run.conflicts := run.conflicts + 1;
        again := present.definition_id IS NOT NULL;
    ELSE
        run.failures := run.failures + 1;
        again := run.failures < present.max_attempts AND cause <> 'final';
        run.due_at := at + coalesce(
            retry_after, present.retry_delay, make_interval(secs => 5 + least(run.failures, 200) ^ 4));
        IF cause = 'retry' AND run.failures >= present.max_attempts AND NOT cancelled THEN
            error := concat_ws(E'\n', error, format(
                'Not tried again: max_attempts is %s, and no attempt is left. Raise it, or postpone the run instead.',
                present.max_attempts));
        END IF;
    END IF;
    IF again AND present.start_within IS NOT NULL AND greatest(run.due_at, at)
       > recurring._window_end(run.owner, run.job, run.origin, run.scheduled_for, present.start_within) THEN
        again := false;
        error := concat_ws(E'\n', error, format('Not tried again: %s.', recurring._too_late(present.start_within)));
    END IF;

    IF cancelled THEN
        PERFORM recurring._finish(
            run.owner, run.run_id, run.token, 'cancelled', recurring._tail(output), recurring._tail(error), at);
    ELSIF again AND ending = 'lost' AND run.crashes > 1 THEN
        run.parked := true;
        run.due_at := 'infinity'::timestamptz;
        PERFORM recurring._requeue(run, at);
    ELSIF again THEN
        PERFORM recurring._requeue(run, at);
    ELSE
        PERFORM recurring._fail_run(run, present, CASE WHEN ending = 'lost' AND NOT used.in_transaction
            THEN 'lost, so it may have been done in part: ' || error ELSE error END, output, at);
    END IF;
END $$;
