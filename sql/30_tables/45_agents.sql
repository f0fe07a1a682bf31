-- The agents and other workers that have checked in. Only monitoring reads this: runs are held by leases.
CREATE TABLE recurring._agents (
    agent       text NOT NULL,
    owner       name NOT NULL,
    host        text,
    pid         integer,
    queues      text[],
    handlers    text[],
    lanes       text[] NOT NULL,
    started_at  timestamptz NOT NULL,
    seen_at     timestamptz NOT NULL,
    alive_until timestamptz NOT NULL,

    PRIMARY KEY (owner, agent)
) WITH (fillfactor = 50);
