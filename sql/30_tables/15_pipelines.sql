-- A row for each name in a job's "after" or "after_all", so that a success finds its followers with one index probe.
-- It is written under the follower's lock.
CREATE TABLE recurring._links (
    owner    name NOT NULL,
    leader   text COLLATE "C" NOT NULL,
    job_id   bigint NOT NULL  -- the follower's
);
CREATE UNIQUE INDEX _links_key ON recurring._links (leader, owner, job_id);
ALTER TABLE recurring._links REPLICA IDENTITY USING INDEX _links_key;

-- "This leader has succeeded for this instant", kept for a job with after_all until it gets its run for that instant.
-- There is no unique key, so a leader's transaction conflicts with nobody. See 50_runs/25_joins.sql.
CREATE TABLE recurring._arrivals (
    job_id        bigint NOT NULL,
    scheduled_for timestamptz NOT NULL,
    arrived_at    timestamptz NOT NULL,
    is_backfill   boolean NOT NULL,
    checked       boolean NOT NULL DEFAULT false,  -- _advance_joins has seen it, and other leaders were missing
    owner         name NOT NULL,
    leader        text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX _arrivals_by_job ON recurring._arrivals (job_id, owner, scheduled_for) WHERE scheduled_for > '-infinity';
CREATE INDEX _arrivals_to_check ON recurring._arrivals (job_id, owner) WHERE NOT checked;
CREATE INDEX _arrivals_to_prune ON recurring._arrivals (owner, arrived_at) WHERE arrived_at > '-infinity';
ALTER TABLE recurring._arrivals REPLICA IDENTITY FULL;

-- An occurrence that was on its way to a step when the pipeline changed. See 50_runs/27_owed_runs.sql.
CREATE TABLE recurring._owed_runs (
    job_id         bigint NOT NULL,
    scheduled_for  timestamptz NOT NULL,
    check_at       timestamptz NOT NULL,  -- when a tick looks at it next
    is_backfill    boolean NOT NULL,
    owner          name NOT NULL,
    former_leaders text[] COLLATE "C",

    PRIMARY KEY (job_id, owner, scheduled_for)
);
CREATE INDEX _owed_runs_to_check ON recurring._owed_runs (owner, check_at, scheduled_for) WHERE check_at > '-infinity';
