-- Applies the steps of locked jobs: one statement moves their cursors, inserts their runs and records their skips.
-- Returns the number of runs enqueued. by_tick is NULL when the caller is not a tick.
CREATE FUNCTION recurring._apply_plan(
    who name, steps recurring._step[], skip_reason text, by_tick bigint, by_agent text, at timestamptz
) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    -- Above READ COMMITTED, the snapshot may show a run that has ended and whose wake-up has been processed. A job
    -- marked as blocked by that run would never be unblocked.
    may_block CONSTANT boolean := current_setting('transaction_isolation') = 'read committed';
    places jsonb;
    enqueued integer;
BEGIN
    -- A newer occurrence replaces a run that has not started, and takes its place in the queue. If it went to the back
    -- instead, the same jobs would lose their turn again and again while the agents are overloaded.
    SELECT jsonb_object_agg(s.job_id, recurring._withdraw(who, s.job, '-infinity', 'infinity', skip_reason, at))
    INTO places
    FROM unnest(steps) s
    WHERE s.has_runs AND (cardinality((s.advance).runs) > 0 OR (s.advance).skip_first IS NOT NULL)
      AND (SELECT d.missed FROM recurring._definitions d WHERE d.definition_id = s.definition_id AND d.owner = who)
          <> 'all';

    WITH step AS (
        SELECT s.job_id, s.definition_id, s.job, s.overlap_first, s.overlap_last, s.shift, s.has_runs, s.blocked,
               s.late, s.stale, s.error, (s.advance).*,
               -- Joining by row address leaves the planner no bad choice. _withdraw may have moved the row.
               CASE WHEN s.has_runs
                    THEN (SELECT j.ctid FROM recurring._jobs j WHERE j.job_id = s.job_id AND j.owner = who)
                    ELSE s.job_row END AS job_row
        FROM unnest(steps) s
    ), unusual AS (
        SELECT * FROM step s
        WHERE s.has_runs OR by_tick IS NULL OR coalesce(s.overlap_first, s.skip_first, s.stale) IS NOT NULL
    ), moved AS (
        UPDATE recurring._jobs j
        SET next_run_at = CASE WHEN s.error IS NULL THEN s.following ELSE j.next_run_at END,
            due_at = CASE WHEN s.error IS NULL THEN s.following + s.shift ELSE at + interval '1 minute' END,
            since = coalesce(s.last_at, j.since), since_offset = coalesce(s.last_offset, j.since_offset),
            last_at = coalesce(s.last_at, j.last_at), run_count = j.run_count + coalesce(cardinality(s.runs), 0),
            blocked = (may_block AND s.blocked AND s.following + s.shift <= at) IS TRUE,
            ran_ahead = CASE WHEN s.last_at >= j.ran_ahead[cardinality(j.ran_ahead)] THEN NULL ELSE j.ran_ahead END,
            tick_error = s.error
        FROM step s
        WHERE j.ctid = s.job_row
    ), added AS (
        -- A run with no other before it is ready at once. The rest wait until _process_wakeups promotes them.
        INSERT INTO recurring._runs AS r (
            owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, tick_id,
            stage, ready_at, queue, lane, priority, handler, rerun_lost, exclusive, expires_at, merged)
        SELECT who, s.job_id, s.job, s.definition_id, 'schedule', instant,
               least(instant + s.shift, (places ->> s.job_id::text)::timestamptz), at,
               coalesce(by_agent, current_user), by_tick, CASE WHEN o.ready THEN 'ready' ELSE 'waiting' END, at,
               o.queue, CASE WHEN o.ready THEN o.lane END, o.priority, o.handler, o.rerun_lost,
               o.ready AND o.exclusive, CASE WHEN o.ready THEN o.expires_at END, o.merged
        FROM (SELECT s.job_id, s.job, s.definition_id, s.shift, s.has_runs, s.runs[1] AS first,
                     unnest(s.runs) AS instant
              FROM step s) s,
             LATERAL (SELECT w.*, by_tick IS NOT NULL AND (NOT w.exclusive OR NOT s.has_runs AND instant = s.first)
                             AS ready
                      FROM recurring._when_ready(who, s.definition_id, 'schedule', 0, instant) w) o
        RETURNING r.run_id, r.job, r.due_at, r.expires_at
    ), timers AS (
        INSERT INTO recurring._wakeups (owner, job, run_id, wake_at, ordinal)
        SELECT who, a.job, a.run_id, coalesce(a.expires_at + interval '1 microsecond', a.due_at), a.run_id
        FROM added a WHERE a.expires_at IS NOT NULL OR a.due_at > at
    ), wakeups AS (
        INSERT INTO recurring._wakeups (owner, job)
        SELECT who, s.job FROM unusual s WHERE s.has_runs AND s.blocked IS NOT TRUE OR by_tick IS NULL
    ), skipped AS (
        INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
        SELECT who, s.job_id, s.job, s.overlap_first, s.overlap_last, 'overlap', at
        FROM unusual s WHERE s.overlap_first IS NOT NULL
        UNION ALL
        SELECT who, s.job_id, s.job, s.skip_first, s.skip_last, CASE WHEN s.late THEN 'late' ELSE skip_reason END, at
        FROM unusual s WHERE s.skip_first IS NOT NULL
    ), repaired AS (
        INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, new_value)
        SELECT who, s.job_id, s.job, 'mended', at, recurring._next_run_json(s.stale),
               recurring._next_run_json(coalesce(s.overlap_first, s.skip_first, s.runs[1], s.following))
        FROM unusual s WHERE s.stale IS NOT NULL
    )
    SELECT count(*) INTO enqueued FROM added;
    RETURN enqueued;
END $$;
