CREATE SEQUENCE recurring._run_ids;

-- Unfinished runs. A finished one moves to _history. 50_runs/00_states.sql explains the stages.
CREATE TABLE recurring._runs (
    run_id        bigint NOT NULL DEFAULT nextval('recurring._run_ids'),
    running_id    bigint,                -- run_id again, while it is running
    job_id        bigint,
    definition_id bigint NOT NULL,
    scheduled_for timestamptz NOT NULL,
    due_at        timestamptz NOT NULL,  -- it starts no sooner; of equal priorities, the earliest goes first
    enqueued_at   timestamptz NOT NULL,
    tick_id       bigint,
    retry_of      bigint,
    ready_at      timestamptz,
    expires_at    timestamptz,           -- while ready: it may not start later than this
    started_at    timestamptz,
    attempt       integer NOT NULL DEFAULT 0,
    failures      integer NOT NULL DEFAULT 0,
    losses        integer NOT NULL DEFAULT 0,
    conflicts     integer NOT NULL DEFAULT 0,  -- serialization failures and deadlocks
    priority      integer,
    rerun_lost    boolean,
    is_backfill   boolean NOT NULL DEFAULT false,  -- it goes after the scheduled runs
    no_followups  boolean NOT NULL DEFAULT false,  -- it reports a failure, and sets off no other run
    exclusive     boolean NOT NULL DEFAULT false,  -- the one run of its job that may be ready or running
    token         uuid,
    owner         name NOT NULL,
    job           text COLLATE "C",
    origin        text NOT NULL,
    stage         text COLLATE "C" NOT NULL DEFAULT 'waiting',
    queue         text COLLATE "C",
    lane          text COLLATE "C",      -- set only while ready: this is what puts a run in the claim index
    handler       text COLLATE "C",      -- while ready or running; '' for SQL
    enqueued_by   text NOT NULL,
    agent         text,
    args          jsonb,                 -- in place of the definition's
    merged        boolean NOT NULL DEFAULT true,   -- while ready: it is in _runs_to_claim_merged too
    parked        boolean NOT NULL DEFAULT false,  -- it waits for its turn after crashes: see 55_crashes
    has_turn      boolean NOT NULL DEFAULT false,  -- it was parked, and has that turn now
    crashes       integer NOT NULL DEFAULT 0,      -- those of its losses in which the server crashed
    behind_run    bigint,                -- it waits for the run whose key it took: see 15_keys
    behind_token  uuid,                  -- that run's attempt, whose end wakes this one
    traceparent   text,                  -- the trace that enqueued it
    handler_transactional boolean,       -- what the last attempt's worker declared for the handler: see claim
    handler_timeout       interval,

    CONSTRAINT a_known_stage CHECK (stage = ANY ('{ready,running}')
        OR stage = CASE WHEN attempt = 0 THEN 'waiting' ELSE 'retrying' END),
    CONSTRAINT a_known_origin CHECK (
        origin = ANY ('{schedule,manual,backfill,enqueue,retry,after,on_failure,on_problem}')),
    CONSTRAINT only_a_running_run_has_a_token CHECK ((stage = 'running') = (token IS NOT NULL)),
    CONSTRAINT only_a_ready_run_can_be_claimed CHECK ((stage = 'ready') = (lane IS NOT NULL))
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE UNIQUE INDEX _runs_key ON recurring._runs (run_id, owner COLLATE "POSIX");
ALTER TABLE recurring._runs REPLICA IDENTITY USING INDEX _runs_key;
-- The two indexes that claims read: see 50_runs/35_pick.sql.
CREATE INDEX _runs_to_claim ON recurring._runs (owner, queue, lane, handler, priority, is_backfill, due_at, run_id)
    WHERE lane IS NOT NULL;
CREATE INDEX _runs_to_claim_merged ON recurring._runs (owner, lane, handler, priority, is_backfill, due_at, run_id)
    WHERE merged AND lane IS NOT NULL;
CREATE INDEX _runs_by_job ON recurring._runs (job, owner, stage, is_backfill, due_at, run_id) WHERE job IS NOT NULL;
-- The few runs that _runs_by_job cannot find by their occurrence, because jitter or a retry has moved them.
CREATE INDEX _runs_moved ON recurring._runs (job COLLATE "POSIX", owner, scheduled_for)
    WHERE job IS NOT NULL AND due_at <> scheduled_for;
-- How a job's own transaction finds its run. It must not read _runs_key: other jobs insert their followers' runs into
-- that index, and serializable jobs would then abort each other.
CREATE INDEX _runs_running ON recurring._runs (running_id) WHERE running_id IS NOT NULL;
CREATE INDEX _runs_with_turn ON recurring._runs (owner) WHERE has_turn;
CREATE INDEX _runs_behind ON recurring._runs (behind_token) WHERE behind_token IS NOT NULL;
-- A last guard against overlap. By name, not by id: a job that is unscheduled and scheduled again still waits for the
-- old job's last run.
CREATE UNIQUE INDEX _runs_one_at_a_time ON recurring._runs (job, owner) WHERE exclusive AND token IS NOT NULL;

-- Leases and cancel requests stand apart from their runs. Were the run's row updated while its job is at work, a job
-- above READ COMMITTED could never complete.
CREATE TABLE recurring._leases (
    token      uuid NOT NULL,
    run_id     bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    inline     boolean NOT NULL,  -- held by work(), which cannot renew it: it lasts as long as that backend is at work
    owner      name NOT NULL,
    output     text               -- what the attempt has printed so far
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE UNIQUE INDEX _leases_key ON recurring._leases (token, owner COLLATE "POSIX");
ALTER TABLE recurring._leases REPLICA IDENTITY USING INDEX _leases_key;
CREATE INDEX _leases_by_expiry ON recurring._leases (owner, expires_at) WHERE expires_at > '-infinity';

CREATE TABLE recurring._cancel_requests (
    run_id bigint NOT NULL,
    owner  name NOT NULL,
    reason text  -- for the run's error; NULL if a caller asked
);
-- Not unique, so that a second request never waits for the transaction of the first.
CREATE INDEX _cancel_requests_by_run ON recurring._cancel_requests (run_id, owner);
ALTER TABLE recurring._cancel_requests REPLICA IDENTITY FULL;

-- A failure that is to pause its job, while another transaction holds that job. Claims pass over the job's runs.
CREATE TABLE recurring._pause_requests (
    run_id bigint NOT NULL,
    job_id bigint NOT NULL,
    owner  name NOT NULL,
    job    text COLLATE "C" NOT NULL,

    PRIMARY KEY (owner, run_id)
);

-- "Look at this job or run again, from wake_at on." Inserting here conflicts with nobody, so a transaction at any
-- isolation level can do so, and leave the rest to _process_wakeups. A wake-up too many is harmless.
-- One that names nothing is for the agents: a queue's rate allows another start.
CREATE TABLE recurring._wakeups (
    wake_at timestamptz NOT NULL DEFAULT '-infinity',
    run_id  bigint,
    token   uuid,  -- a lease that has ended
    owner   name NOT NULL,
    job     text COLLATE "C",
    -- Orders those with the same wake_at: the millisecond in which it was left, or for a run's timer that run's id.
    ordinal bigint NOT NULL DEFAULT date_part('epoch', clock_timestamp()) * 1000
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX _wakeups_by_time ON recurring._wakeups (owner, wake_at, ordinal);
ALTER TABLE recurring._wakeups REPLICA IDENTITY FULL;

-- The queues that set_queue was called for. A row stays, because claims find that queue's runs through it.
CREATE TABLE recurring._queues (
    owner       name NOT NULL,
    name        text COLLATE "C" NOT NULL,
    max_running integer,
    paused      boolean NOT NULL DEFAULT false,
    max_rate    integer,
    per         interval,  -- set whenever max_rate is
    paused_by_source text COLLATE "C",  -- while paused: the source that did it, unless an operator has since

    PRIMARY KEY (owner, name)
);

-- The recent starts of each queue that has a rate. Its one row is replaced by one with a higher version, and not
-- updated, so that a claim finds it with one probe however many dead ones an old snapshot keeps.
CREATE TABLE recurring._queue_starts (
    version  bigint NOT NULL,
    owner    name NOT NULL,
    queue    text COLLATE "C" NOT NULL,
    instants timestamptz[] NOT NULL,
    starts   integer[] NOT NULL,  -- how many at each of the instants

    PRIMARY KEY (owner, queue, version)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);

-- The keys given to enqueue. They stand apart from the history, so that trimming that frees no key.
CREATE TABLE recurring._keys (
    run_id    bigint NOT NULL,
    aged_from timestamptz NOT NULL,  -- the key is kept for keep_history from this time
    owner     name NOT NULL,
    key       text COLLATE "C" NOT NULL,
    handler   text COLLATE "C"       -- of that run; '' for SQL. NULL if 0.2.0 had pruned the run
);
CREATE UNIQUE INDEX _keys_key ON recurring._keys (key, owner COLLATE "POSIX");
ALTER TABLE recurring._keys REPLICA IDENTITY USING INDEX _keys_key;
CREATE INDEX _keys_to_prune ON recurring._keys (owner, aged_from) WHERE aged_from > '-infinity';

-- Always empty. An insert puts off a NOTIFY until the transaction ends: see _wake_agents.
CREATE TABLE recurring._notifications (owner name NOT NULL);
ALTER TABLE recurring._notifications REPLICA IDENTITY FULL;
