-- Rows appear on first use and the defaults are in code: rows from the install script would collide with a dump's.
CREATE TABLE recurring._owners (
    owner        name PRIMARY KEY,
    paused       boolean NOT NULL DEFAULT false,
    test_clock   boolean NOT NULL DEFAULT false,
    keep_forever boolean NOT NULL DEFAULT false,
    keep_history interval,
    on_problem   text COLLATE "C",  -- the job that is told when problems appear in health, or clear
    paused_until timestamptz        -- while paused: when a tick ends that
);

-- How far the background work of ticks has come, and what pruning has removed.
CREATE TABLE recurring._sweeps (
    owner            name PRIMARY KEY,
    swept_at         timestamptz NOT NULL DEFAULT '-infinity',
    next_sweep_at    timestamptz NOT NULL DEFAULT '-infinity',
    reviewed_job_id  bigint NOT NULL DEFAULT 0,                 -- where the repair of cursors goes on
    pass_started_at  timestamptz NOT NULL DEFAULT '-infinity',  -- of pruning's pass through the history
    passed_at        timestamptz NOT NULL DEFAULT '-infinity',  -- where that pass goes on
    passed_run_id    bigint NOT NULL DEFAULT 0,
    pruned_one_off   timestamptz,                               -- the latest start_at of a pruned one-off job
    skips_passed_at  timestamptz NOT NULL DEFAULT '-infinity',
    pruned_job_id    bigint NOT NULL DEFAULT 0,                 -- where pruning by jobs' own keep_history goes on
    doubted_steps    tstzrange[],                               -- see 55_upkeep/15_wrong_clock.sql
    steady_since     timestamptz NOT NULL DEFAULT '-infinity',  -- the clock's last long step, either way
    repair_at        timestamptz,                               -- after a step back: when to repair what it left
    runs_to_purge    bigint[]                                   -- those of purged jobs that had not ended yet
);

-- The latest scheduled_for among a job's pruned runs. Up to there, backfill cannot know what has already run.
CREATE TABLE recurring._prune_marks (
    pruned_until timestamptz NOT NULL,
    owner        name NOT NULL,
    job          text COLLATE "C" NOT NULL,
    -- The scheduled_for and the finished_at of the latest success among them.
    succeeded_for timestamptz,
    succeeded_at  timestamptz,

    PRIMARY KEY (job, owner)
);
