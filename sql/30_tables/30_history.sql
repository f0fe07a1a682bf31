CREATE SEQUENCE recurring._tick_ids;

-- Finished runs. A successful attempt is folded into its run.
CREATE TABLE recurring._history (
    run_id        bigint NOT NULL,
    job_id        bigint,
    definition_id bigint NOT NULL,
    scheduled_for timestamptz NOT NULL,
    enqueued_at   timestamptz NOT NULL,
    started_at    timestamptz,
    finished_at   timestamptz,  -- always set; were it NOT NULL, PostgreSQL 17 would drop the indexes' condition
    tick_id       bigint,
    retry_of      bigint,
    retried_as    bigint,
    attempt       integer NOT NULL,
    is_backfill   boolean NOT NULL,
    no_followups  boolean NOT NULL,
    unresolved    boolean NOT NULL,  -- a failure that health reports
    token         uuid,
    owner         name NOT NULL,
    job           text COLLATE "C",
    origin        text NOT NULL,
    state         text NOT NULL,
    enqueued_by   text NOT NULL,
    agent         text,
    args          jsonb,
    output        text,
    error         text,
    result        jsonb,
    dismissed     boolean NOT NULL DEFAULT false,
    deleted_in_cron boolean NOT NULL DEFAULT false,  -- deleted from cron.job_run_details, but still needed
    failed_handler text COLLATE "C",  -- of a failed run that has no job, for health to group by; '' for SQL
    handler_transactional boolean,    -- as in _runs

    CONSTRAINT a_known_state CHECK (state = ANY ('{succeeded,failed,cancelled}'))
);
CREATE UNIQUE INDEX _history_key ON recurring._history (run_id, owner COLLATE "POSIX");
ALTER TABLE recurring._history REPLICA IDENTITY USING INDEX _history_key;
CREATE INDEX _history_by_job ON recurring._history (job, owner, finished_at, run_id) WHERE job IS NOT NULL;
CREATE INDEX _history_by_occurrence ON recurring._history (job COLLATE "POSIX", owner, state, scheduled_for)
    WHERE job IS NOT NULL AND scheduled_for > '-infinity';
CREATE INDEX _history_by_time ON recurring._history (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX _history_to_prune ON recurring._history (owner, finished_at, run_id) WHERE finished_at > '-infinity';
-- Always empty. It lets "runs WHERE finished_at IS NULL" pass over the history.
CREATE INDEX _history_unfinished ON recurring._history (run_id) WHERE finished_at IS NULL;
CREATE INDEX _history_unresolved ON recurring._history (owner, job COLLATE "POSIX", failed_handler, run_id)
    WHERE unresolved;
CREATE INDEX _history_reports ON recurring._history (owner COLLATE "POSIX") WHERE no_followups;  -- for a purge
CREATE INDEX _history_deleted_in_cron ON recurring._history (owner COLLATE "POSIX") WHERE deleted_in_cron;

-- Attempts that did not succeed.
CREATE TABLE recurring._attempts (
    run_id        bigint NOT NULL,
    started_at    timestamptz NOT NULL,
    finished_at   timestamptz NOT NULL,
    attempt       integer NOT NULL,
    transactional boolean NOT NULL,
    owner         name NOT NULL,
    agent         text,
    outcome       text NOT NULL,
    output        text,
    error         text,

    CONSTRAINT a_known_outcome CHECK (outcome = ANY ('{failed,timed_out,lost,cancelled,postponed}'))
);
CREATE UNIQUE INDEX _attempts_key ON recurring._attempts (run_id, owner COLLATE "POSIX", attempt);
ALTER TABLE recurring._attempts REPLICA IDENTITY USING INDEX _attempts_key;

CREATE TABLE recurring._skips (
    job_id           bigint NOT NULL,
    first_occurrence timestamptz NOT NULL,
    last_occurrence  timestamptz NOT NULL,
    recorded_at      timestamptz NOT NULL,
    owner            name NOT NULL,
    job              text COLLATE "C" NOT NULL,
    reason           text NOT NULL,
    unresolved       boolean NOT NULL DEFAULT true,  -- until the job is seen to have run since
    tick_id          bigint,                         -- of a run that was taken back: the tick that made it

    CONSTRAINT a_range_runs_forward CHECK (first_occurrence <= last_occurrence)
);
CREATE INDEX _skips_by_job ON recurring._skips (job, owner, last_occurrence) WHERE job IS NOT NULL;
CREATE INDEX _skips_to_prune ON recurring._skips (owner, recorded_at) WHERE recorded_at > '-infinity';
CREATE INDEX _skips_unresolved ON recurring._skips (owner, job COLLATE "POSIX")
    WHERE unresolved AND reason IN ('missed', 'late');
ALTER TABLE recurring._skips REPLICA IDENTITY FULL;

CREATE TABLE recurring._ticks (
    tick_id     bigint NOT NULL,
    ticked_at   timestamptz NOT NULL,
    enqueued    integer NOT NULL,
    owner       name NOT NULL,
    agent       text,
    pruned_runs integer NOT NULL DEFAULT 0  -- those of its runs, or their skips, that went by their job's own keep_history
);
CREATE UNIQUE INDEX _ticks_key ON recurring._ticks (tick_id, owner COLLATE "POSIX");
ALTER TABLE recurring._ticks REPLICA IDENTITY USING INDEX _ticks_key;
CREATE INDEX _ticks_to_prune ON recurring._ticks (owner, ticked_at);

-- Changes other than a new version of a definition.
CREATE TABLE recurring._changes (
    change_id  bigint NOT NULL DEFAULT nextval('recurring._change_ids'),
    job_id     bigint,
    changed_at timestamptz NOT NULL,
    changed_by name NOT NULL DEFAULT current_user,
    owner      name NOT NULL,
    job        text COLLATE "C",
    action     text NOT NULL,
    old_value  jsonb,
    new_value  jsonb,
    -- Of a job that apply removed, in case it brings it back: its row, and the runs that were cancelled or resolved.
    remains     recurring._jobs,
    closed_runs bigint[],
    -- Lets a caller that keeps no state, such as the dashboard, find out whether it has carried out a request already.
    request_id  text DEFAULT nullif(current_setting('recurring.request_id', true), '')
);
CREATE UNIQUE INDEX _changes_key ON recurring._changes (change_id, owner COLLATE "POSIX");
ALTER TABLE recurring._changes REPLICA IDENTITY USING INDEX _changes_key;
CREATE INDEX _changes_by_job ON recurring._changes (job, owner) WHERE job IS NOT NULL;
CREATE INDEX _changes_to_prune ON recurring._changes (owner, changed_at)
    WHERE action = 'removed' AND changed_at > '-infinity';
CREATE INDEX _changes_about_runs ON recurring._changes (owner, changed_at)
    WHERE action IN ('run_now', 'retried', 'dismissed', 'purged');
