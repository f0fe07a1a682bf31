-- Rows appear on first use and the defaults are in code: rows from the install script would collide with a dump's.
CREATE TABLE recurring._owners (
    owner        name PRIMARY KEY,
    paused       boolean NOT NULL DEFAULT false,
    test_clock   boolean NOT NULL DEFAULT false,
    keep_forever boolean NOT NULL DEFAULT false,
    keep_history interval,
    on_problem   text COLLATE "C"  -- the job that is told when problems appear in health, or clear
);

-- How far the background work of ticks has come, and what pruning has removed.
CREATE TABLE recurring._sweeps (
    owner            name PRIMARY KEY,
    swept_at         timestamptz NOT NULL DEFAULT '-infinity',
    next_sweep_at    timestamptz NOT NULL DEFAULT '-infinity',
    reviewed_job_id  bigint NOT NULL DEFAULT 0,
    pass_started_at  timestamptz NOT NULL DEFAULT '-infinity',  -- of pruning's pass through the history
    passed_at        timestamptz NOT NULL DEFAULT '-infinity',
    passed_run_id    bigint NOT NULL DEFAULT 0,
    pruned_finished  timestamptz,  -- the latest finished_at of a job's run that was pruned
    pruned_scheduled timestamptz,  -- the latest scheduled_for of one
    pruned_one_off   timestamptz   -- the latest start_at of a pruned one-off job
);
