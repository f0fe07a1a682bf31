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

-- A parked run is never due by itself: its wake-ups bring it here. It gets the turn if no other run has it, and
-- otherwise asks again in a moment.
CREATE FUNCTION recurring._ask_for_turn(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A run first asks after as long as its job usually takes, up to a limit. That puts the quickest first.
    asks_at CONSTANT timestamptz := (
        SELECT a.finished_at FROM recurring._attempts a
        WHERE a.run_id = run.run_id AND a.owner = run.owner AND a.attempt = run.attempt
    ) + least(interval '2 seconds', (
        SELECT h.finished_at - h.started_at FROM recurring._history h
        WHERE h.job = run.job AND h.owner = run.owner AND h.state = 'succeeded' ORDER BY h.finished_at DESC LIMIT 1));
BEGIN
    -- A run that has not used its turn within five seconds may be paused or have no agent, and holds up no other.
    IF (CASE WHEN asks_at NOT BETWEEN at AND at + interval '2 seconds'
                  AND pg_try_advisory_xact_lock(recurring._lock_key('crashes', run.owner)) THEN (
        SELECT true FROM recurring._runs r
        WHERE r.has_turn AND r.owner = run.owner AND (r.stage = 'running' OR r.due_at > at - interval '5 seconds')
        LIMIT 1) IS NULL END)
    THEN
        UPDATE recurring._runs r SET parked = false, has_turn = true, due_at = at
        WHERE r.run_id = run.run_id AND r.owner = run.owner;
        INSERT INTO recurring._wakeups (owner, job, run_id) VALUES (run.owner, run.job, run.run_id);
    ELSE
        INSERT INTO recurring._wakeups (owner, run_id, wake_at)
        VALUES (run.owner, run.run_id, at + interval '250 milliseconds');
    END IF;
END $$;
