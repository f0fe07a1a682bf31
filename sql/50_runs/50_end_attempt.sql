-- Attempts that end without success.

CREATE FUNCTION recurring._refuse_token(stale_run bigint, stale_token uuid) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._refuse('token', stale_token::text, format('it does not hold run %s', stale_run),
        'The attempt has ended, or its lease ran out. Stop the work; recurring.attempts shows what was recorded.',
        '55000');
END $$;

CREATE FUNCTION recurring._lock_attempt(claimed_run bigint, claimed_token uuid) RETURNS recurring._runs
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    SELECT * INTO run FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_token(claimed_run, claimed_token);
    END IF;
    RETURN run;
END $$;

-- Puts a running run back to wait, with the counts and the due time that it carries.
CREATE FUNCTION recurring._requeue(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r
    SET stage = recurring._waiting_stage(run.attempt), running_id = NULL, token = NULL,
        exclusive = false, expires_at = NULL, due_at = run.due_at, attempt = run.attempt, started_at = run.started_at,
        agent = run.agent, failures = run.failures, losses = run.losses, conflicts = run.conflicts
    WHERE r.run_id = run.run_id AND r.owner = run.owner;
    INSERT INTO recurring._wakeups (owner, job, run_id, token) VALUES (run.owner, run.job, run.run_id, run.token);
    IF run.due_at > at THEN
        PERFORM recurring._wake_when_due(run);
    END IF;
    PERFORM recurring._wake_agents(run.due_at, at);
END $$;

-- Records how a locked run's attempt ended, and either fails the run or has it tried again.
-- The cause is 'error', 'conflict' (a serialization failure or a deadlock) or 'lost'.
CREATE FUNCTION recurring._end_attempt(run recurring._runs, cause text, why text, printed text, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    max_losses CONSTANT integer := 5;
    max_conflicts CONSTANT integer := 5;
    cancelled boolean := recurring._cancel_requested(run.owner, run.run_id);
    used record;     -- of the definition that the attempt ran with
    present record;  -- of the job's present definition; all NULL if the job is gone
    ending text;
    again boolean;
BEGIN
    SELECT d.timeout, d.in_transaction INTO used FROM recurring._definitions d
    WHERE d.definition_id = run.definition_id AND d.owner = run.owner;
    SELECT d.max_attempts, d.retry_delay, d.rerun_lost, d.on_failure INTO present FROM recurring._definitions d
    WHERE d.owner = run.owner AND d.definition_id = CASE WHEN run.job IS NULL THEN run.definition_id ELSE
        (SELECT j.definition_id FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner) END;

    ending := CASE WHEN cause = 'lost' THEN 'lost'
                   WHEN cancelled THEN 'cancelled'
                   WHEN at >= run.started_at + used.timeout THEN 'timed_out'
                   ELSE 'failed' END;
    INSERT INTO recurring._attempts (
        run_id, owner, attempt, agent, started_at, finished_at, outcome, transactional, output, error)
    VALUES (run.run_id, run.owner, run.attempt, run.agent, run.started_at, at, ending, used.in_transaction,
            recurring._tail(printed), recurring._tail(why));

    IF ending = 'lost' THEN
        run.losses := run.losses + 1;
        again := present.rerun_lost AND run.losses < max_losses;
    ELSIF ending = 'failed' AND cause = 'conflict' AND used.in_transaction AND run.conflicts < max_conflicts THEN
        run.conflicts := run.conflicts + 1;
        again := present.max_attempts IS NOT NULL;
    ELSE
        run.failures := run.failures + 1;
        again := run.failures < present.max_attempts;
        run.due_at := at + coalesce(present.retry_delay, make_interval(secs => 5 + least(run.failures, 200) ^ 4));
    END IF;

    IF again AND NOT cancelled THEN
        PERFORM recurring._requeue(run, at);
        RETURN;
    END IF;
    PERFORM recurring._finish(run.owner, run.run_id, run.token,
        CASE WHEN cancelled THEN 'cancelled' ELSE 'failed' END, recurring._tail(printed), recurring._tail(why), at);
    IF present.on_failure IS NOT NULL AND NOT cancelled AND NOT run.no_followups THEN
        PERFORM recurring._report_failure(run, present.on_failure, at);
    END IF;
END $$;
