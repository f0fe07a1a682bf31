CREATE VIEW recurring.queues WITH (security_invoker) AS
SELECT q.name, max(q.max_running) AS max_running, bool_or(q.paused) AS paused,
       count(*) FILTER (WHERE q.stage = 'running') AS running, count(*) FILTER (WHERE q.stage = 'ready') AS ready,
       q.owner, max(q.max_rate) AS max_rate, max(q.per) AS per, max(q.limits) AS limits,
       (SELECT count(*) FROM recurring.agents a
        WHERE a.owner = q.owner AND a.alive AND (a.queues IS NULL OR q.name = ANY (a.queues))) AS agents
FROM (SELECT q.owner, q.name, NULL AS stage, q.paused, q.max_running, q.max_rate, q.per, recurring._limits(q) AS limits
      FROM recurring._queues q WHERE recurring._is_restricted(q)
      UNION ALL
      SELECT r.owner, r.queue, 'ready', false, NULL, NULL, NULL, NULL FROM recurring._runs r WHERE r.lane IS NOT NULL
      UNION ALL
      SELECT r.owner, r.queue, 'running', false, NULL, NULL, NULL, NULL FROM recurring._runs r
      WHERE r.running_id IS NOT NULL) q
GROUP BY q.owner, q.name;
COMMENT ON VIEW recurring.queues IS
    'The queues that have a limit, are paused, or hold ready or running runs, with the live agents that take each.';
