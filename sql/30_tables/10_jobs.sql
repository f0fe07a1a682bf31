-- Rules for every table:
--   * No foreign keys: pg_restore -j ignores those between an extension's tables.
--   * A role can write its own rows directly, so every unique key and every join includes the owner.
--   * An index must be of no use to queries that it is not meant for. These tables swing between empty and full, and on
--     an empty one all indexes cost the same, even one that matches on the owner alone. So most are partial, also where
--     the condition is always true, and in keys the owner has a collation that no query compares it in.
--   * No index is on an expression: under row-level security a query could not seek in it.
--   * Each has a replica identity: without one, a database that publishes all its tables refuses UPDATE and DELETE.

-- All that decides when a job fires. It stands apart from the definition so that it can be passed around without
-- fetching a megabyte of SQL or arguments.
CREATE TYPE recurring._rule AS (
    timing   recurring._timing,  -- NULL for one-off, manual and "after" jobs
    zone     text,
    anchor   timestamptz,        -- where an interval counts from; the instant of a one-off job
    end_at   timestamptz,
    calendar text,
    missed   text,
    grace    interval,
    shift    interval            -- this job's share of its jitter
);

CREATE SEQUENCE recurring._job_ids;
CREATE SEQUENCE recurring._change_ids;

-- One row for each version of a job, and for each run that has no job. Runs point here and copy nothing large.
CREATE TABLE recurring._definitions (
    definition_id   bigint NOT NULL,  -- from _change_ids: a version is also the record of its change
    owner           name NOT NULL,
    job_id          bigint,
    name            text COLLATE "C",
    previous_id     bigint,
    in_force        boolean NOT NULL,
    changed_at      timestamptz NOT NULL,
    changed_by      name NOT NULL,

    -- The options, as they were given. _options lists them.
    schedule        text,
    sql             text,
    handler         text COLLATE "C",
    args            jsonb,
    time_zone       text,
    start_at        timestamptz,
    end_at          timestamptz,
    max_runs        integer,
    missed          text,
    grace           interval,
    overlap         text,
    queue           text COLLATE "C" NOT NULL,
    priority        integer NOT NULL,
    max_attempts    integer NOT NULL,
    retry_delay     interval,
    timeout         interval,
    rerun_lost      boolean,
    transactional   boolean,
    jitter          interval,
    except_calendar text,
    after           text,
    on_failure      text,
    comment         text,
    key             text COLLATE "C",

    -- Derived from the options when the row is stored.
    rule            recurring._rule,
    rule_hash       integer,  -- a tick sorts by this, to evaluate each distinct rule once
    in_transaction  boolean NOT NULL,
    shape           text,     -- of a single statement, see _shape; NULL for several
    lane            text COLLATE "C" NOT NULL,  -- who can run it: 'handler', 'sql' (an agent) or 'inline' (work() too)
    route           text COLLATE "C",           -- lane, queue and handler as one key

    -- More options. New columns go last, where an upgrade puts them.
    start_within     interval,
    after_all        text[] COLLATE "C",  -- sorted, without repeats
    pause_on_failure boolean,
    keep_history     interval,
    reruns           boolean NOT NULL,    -- derived: the rerun_lost that is in force
    succeed_within   interval,
    in_cron          boolean              -- no option: the job was created through cron.job, or imported from pg_cron
);
CREATE UNIQUE INDEX _definitions_key ON recurring._definitions (definition_id, owner COLLATE "POSIX");
ALTER TABLE recurring._definitions REPLICA IDENTITY USING INDEX _definitions_key;
CREATE INDEX _definitions_by_name ON recurring._definitions (name, owner) WHERE name IS NOT NULL;
CREATE INDEX _definitions_by_route ON recurring._definitions (owner, route) WHERE in_force;

-- The small part of a job that ticks update. Its cursor, next_run_at, moves over an occurrence only in the transaction
-- that enqueues or skips it. That keeps an occurrence from running twice, with no help from the history.
-- The lock on this row guards the cursor and the order of the job's runs.
CREATE TABLE recurring._jobs (
    job_id        bigint NOT NULL,
    definition_id bigint NOT NULL,
    next_run_at   timestamptz,           -- the first occurrence after "since"
    due_at        timestamptz,           -- when a tick should look: next_run_at plus jitter
    since         timestamptz NOT NULL,  -- everything up to this instant has been dealt with
    last_at       timestamptz,           -- the last occurrence that was enqueued or skipped
    run_count     bigint NOT NULL,
    max_runs      bigint NOT NULL,       -- the largest bigint when there is no limit
    since_offset  integer NOT NULL,      -- the zone's offset at "since" when it was stored, see _expected_next
    plain_for     integer NOT NULL,      -- until this many seconds after due_at, only next_run_at can be due
    paused        boolean NOT NULL,
    blocked       boolean NOT NULL,      -- due, but waiting for an unfinished run, whose wake-up will clear this
    disposable    boolean NOT NULL,      -- a one-off job with a start_at, which pruning removes in the end
    passive       boolean NOT NULL,      -- manual, or a follower: it has no cursor, and never finishes
    owner         name NOT NULL,
    name          text COLLATE "C" NOT NULL,
    source        text COLLATE "C",
    after         text COLLATE "C",
    on_failure    text COLLATE "C",
    calendar      text COLLATE "C",
    ran_ahead     timestamptz[],         -- sorted; occurrences that ran early, under a wrong clock or an older calendar
    tick_error    text,                  -- why the last tick could not evaluate the schedule
    after_all     text[] COLLATE "C",
    keep_history  interval,
    paused_until  timestamptz,           -- while paused: when a tick resumes it
    paused_by_run bigint,                -- while paused: the failed run, if pause_on_failure did it
    pause_declared boolean,              -- while paused: true if its source did it, and no operator has since
    succeed_by    timestamptz            -- when succeed_within runs out, as of the last wake-up
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on);
CREATE UNIQUE INDEX _jobs_key ON recurring._jobs (job_id, owner COLLATE "POSIX");
ALTER TABLE recurring._jobs REPLICA IDENTITY USING INDEX _jobs_key;
CREATE UNIQUE INDEX _jobs_by_name ON recurring._jobs (name, owner) WHERE name IS NOT NULL;
CREATE INDEX _jobs_due ON recurring._jobs (owner, due_at) WHERE NOT paused AND NOT blocked AND run_count < max_runs;
CREATE INDEX _jobs_by_source ON recurring._jobs (source, owner) WHERE source IS NOT NULL;
CREATE INDEX _jobs_joining ON recurring._jobs (owner) WHERE after_all IS NOT NULL;
CREATE INDEX _jobs_with_own_retention ON recurring._jobs (owner, job_id) WHERE keep_history IS NOT NULL;
CREATE INDEX _jobs_to_resume ON recurring._jobs (owner, paused_until) WHERE paused_until IS NOT NULL;
CREATE INDEX _jobs_to_succeed ON recurring._jobs (owner, succeed_by) WHERE succeed_by IS NOT NULL;
CREATE INDEX _jobs_by_on_failure ON recurring._jobs (on_failure, owner) WHERE on_failure IS NOT NULL;
CREATE INDEX _jobs_by_calendar ON recurring._jobs (calendar, owner) WHERE calendar IS NOT NULL;
CREATE INDEX _jobs_in_error ON recurring._jobs (owner) WHERE tick_error IS NOT NULL OR paused_by_run IS NOT NULL;
CREATE INDEX _jobs_disposable ON recurring._jobs (owner, since) WHERE disposable AND next_run_at IS NULL;

CREATE TABLE recurring._calendars (
    owner name NOT NULL,
    name  text COLLATE "C" NOT NULL,
    dates date[] NOT NULL,  -- sorted, without repeats

    PRIMARY KEY (name, owner)
);
