-- The versions of each source that were applied or offered. 70_jobs/80_versions decides which one is in force.
CREATE TABLE recurring._versions (
    owner         name NOT NULL,
    source        text COLLATE "C" NOT NULL,
    version       integer NOT NULL,  -- 1, 2, 3, in the order in which they were first seen
    precedence    integer NOT NULL,  -- the same order, except that an explicit apply moves a version to the top
    in_force      boolean NOT NULL,
    jobs_hash     bigint NOT NULL,
    rest_hash     bigint,            -- of its calendars and queues; NULL if only an explicit apply has shown it
    pauses        jsonb NOT NULL,    -- what it declares as "paused": {"jobs": {"name": true}, "queues": {...}}
    first_seen_at timestamptz NOT NULL,
    applied       boolean NOT NULL DEFAULT false,
    job_names     text[],            -- NULL unless an agent has offered it

    PRIMARY KEY (source, owner, version)
);

-- Which version of a source each agent has.
CREATE TABLE recurring._offers (
    owner     name NOT NULL,
    source    text COLLATE "C" NOT NULL,
    agent     text NOT NULL,
    version   integer NOT NULL,
    overruled boolean NOT NULL,  -- an explicit apply came later, so the agent counts for the version in force

    PRIMARY KEY (source, owner, agent)
);

-- Why an agent could not apply its files: after a reload, or when it was to take over from a newer version.
CREATE TABLE recurring._apply_errors (
    taking_over boolean NOT NULL,
    owner       name NOT NULL,
    agent       text NOT NULL,
    error       text
);
CREATE INDEX _apply_errors_by_agent ON recurring._apply_errors (owner, agent);
ALTER TABLE recurring._apply_errors REPLICA IDENTITY FULL;
