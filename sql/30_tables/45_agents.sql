-- The agents and other workers that have checked in. A run does not depend on its agent's row: a lease holds it.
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
    alive_until timestamptz NOT NULL,  -- its work counts as served until then, also if it has stopped
    stopped     boolean NOT NULL DEFAULT false,  -- it has unregistered
    since_0_3_0 boolean,  -- always NULL; a dump's version is told by this table's last column: see _refuse_old_dump

    PRIMARY KEY (owner, agent)
) WITH (fillfactor = 50);
