-- Runs that were lost in several crashes of the server.
--
-- A job whose backend is killed, as for memory, restarts the server and takes every other running job with it. Rerun
-- together, they would all be lost again until they all fail. So after a second crash they take turns, the quickest
-- first, and only the culprit goes on losing attempts.

-- Crash recovery resets the server's statistics, and an orderly restart keeps them.
CREATE FUNCTION recurring._crashed_since(instant timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN (pg_stat_get_bgwriter_stat_reset_time() > instant) IS TRUE
    AND (current_setting('recurring.now', true) <> '') IS NOT TRUE;

-- Such a run is parked: its due_at is an hour away, and its wake-ups bring it to _take_turn_after_crashes. The hour
-- passes only if the run that has the turn never starts.
CREATE FUNCTION recurring._parked_until(at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN at + interval '1 hour';

-- Since when a run has been parked, or NULL if it is not.
CREATE FUNCTION recurring._parked_since(run recurring._runs, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT a.finished_at FROM recurring._attempts a
            WHERE run.crashes > 1 AND NOT run.isolated AND run.due_at > at AND run.stage = 'retrying'
              AND a.run_id = run.run_id AND a.owner = run.owner AND a.attempt = run.attempt AND a.outcome = 'lost');
END $$;

-- Lets a locked, parked run go if no other has the turn. Otherwise it looks again in a moment.
CREATE FUNCTION recurring._take_turn_after_crashes(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A run asks for the turn after as long as its job usually takes, up to a limit. That puts the quickest first.
    asks_at CONSTANT timestamptz := recurring._parked_since(run, at) + least(interval '2 seconds', (
        SELECT h.finished_at - h.started_at FROM recurring._history h
        WHERE h.job = run.job AND h.owner = run.owner AND h.state = 'succeeded' ORDER BY h.finished_at DESC LIMIT 1));
    other_stage text;
BEGIN
    IF asks_at <= at AND pg_try_advisory_xact_lock(recurring._lock_key('crashes', run.owner)) THEN
        other_stage := (SELECT r.stage FROM recurring._runs r WHERE r.isolated AND r.owner = run.owner LIMIT 1);
        IF other_stage IS NULL THEN
            PERFORM recurring._drop_timer(run);
            UPDATE recurring._runs r SET isolated = true, due_at = at
            WHERE r.run_id = run.run_id AND r.owner = run.owner;
            INSERT INTO recurring._wakeups (owner, job, run_id) VALUES (run.owner, run.job, run.run_id);
            RETURN;
        ELSIF other_stage = 'running' AND run.due_at < at + interval '1 minute' THEN
            UPDATE recurring._runs r SET due_at = recurring._parked_until(at)
            WHERE r.run_id = run.run_id AND r.owner = run.owner;
        END IF;
    END IF;
    INSERT INTO recurring._wakeups (owner, run_id, wake_at)
    VALUES (run.owner, run.run_id, greatest(asks_at, at + interval '250 milliseconds'));
END $$;
