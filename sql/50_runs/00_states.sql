-- A run's states, and every move between them. Nothing outside this folder writes _runs, except the tick's bulk insert
-- in _apply_plan. The constraints on _runs and _history hold each state to its columns.
--
--   Stage      runs.state          Means
--   waiting    queued              It waits for its time, for an earlier run of its job, or for a resume.
--   retrying   retrying            The same, after at least one attempt.
--   ready      queued or retrying  It may start now, and claims can find it.
--   running    running             An attempt holds its token and a lease.
--   finished   succeeded, failed   It has left _runs for _history.
--              or cancelled
--
--   From               To                  By                                          In
--   (new)              waiting             _add_run and others                         10_create
--   (new)              ready or waiting    a tick                                      60_tick/20_apply_plan
--   waiting, retrying  ready               _make_ready                                 30_promote
--   ready              waiting, retrying   _demote_runs, after a pause or a change     30_promote
--   ready              waiting             _promote_next, for a backfill that yields   30_promote
--   ready              waiting, retrying   _replace_standalone_run                     10_create
--   ready              waiting, retrying   the repair after a wrong clock              75_rewind
--   ready              running             _start                                      40_start
--   running            retrying, waiting   _requeue                                    50_end_attempt
--   any                finished            _finish                                     60_finish
--   running            finished            _complete_all                               62_complete_all
--   running            finished            a batch of SQL jobs                         65_batch
--   waiting, ready     a skipped range     _withdraw                                   70_withdraw
--   cancelled          waiting, retrying   _revive_runs                                10_create
--
-- 30_promote answers "when may this run start?". Whatever could change the answer leaves a wake-up: see 80_wakeups.

-- The stage in which a run waits.
CREATE FUNCTION recurring._waiting_stage(attempts integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN attempts = 0 THEN 'waiting' ELSE 'retrying' END;
