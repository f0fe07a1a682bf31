-- The tables swing between empty and full faster than their statistics follow, and a plan made for an empty table is
-- ruinous for a full one. Every query here has an index that fits, so each way in pins its plans to index scans and
-- nested loops. The private functions inherit this. execute and work() have none of it, or jobs would inherit it.
DO $$
DECLARE
    entry regprocedure;
BEGIN
    FOREACH entry IN ARRAY '{"recurring.unschedule(text, name)", recurring.unschedule(bigint)}'::regprocedure[]
    || ARRAY(
        SELECT ('recurring.' || name)::regproc::regprocedure FROM unnest('{
            schedule, pause, resume, run_now, backfill, enqueue, cancel, retry, apply, check_jobs, set_calendar,
            drop_calendar, prune, pending, tick, next_wake, claim, heartbeat, _complete, fail, release, add_output,
            _begin_sql, _inline_round, _fail_inline, _current_run, _update_job, _delete_job, _check_deleted_jobs,
            _last_run, _waiting_for, _last_attempt, _difference, _health}'::text[]) name)
    LOOP
        EXECUTE format(
            'ALTER FUNCTION %s SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
             SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan', entry);
    END LOOP;
END $$;
