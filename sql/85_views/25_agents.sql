CREATE VIEW recurring.agents WITH (security_invoker) AS
SELECT a.agent, a.owner, a.host, a.pid, a.queues, a.handlers, a.started_at, a.seen_at, state = 'alive' AS alive, state
FROM recurring._agents a, recurring._agent_state(a, recurring._now()) state;
COMMENT ON VIEW recurring.agents IS
    'The workers seen in the last day: alive, late or stopped. NULL for queues or handlers means any.';

CREATE VIEW recurring.versions WITH (security_invoker) AS
SELECT v.source, v.version, v.in_force,
       CASE WHEN v.in_force OR live.agents IS NULL THEN false
            ELSE v.version = recurring._leading_version(v.owner, v.source, NULL, recurring._now()) END AS due,
       coalesce(live.agents, '{}') AS agents, v.first_seen_at, v.owner
FROM recurring._versions v, LATERAL (
    SELECT array_agg(o.agent ORDER BY o.agent) AS agents FROM recurring._offers o, recurring.agents a
    WHERE o.source = v.source AND o.owner = v.owner AND o.version = v.version
      AND a.owner = o.owner AND a.agent = o.agent AND a.alive) live;
COMMENT ON VIEW recurring.versions IS
    'The versions of each source, with the live agents that have each. One that is due is about to be put in force.';
