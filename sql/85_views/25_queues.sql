CREATE VIEW recurring.queues WITH (security_invoker) AS
SELECT q.name, max(q.max_running) AS max_running, bool_or(q.paused) AS paused,
       count(*) FILTER (WHERE q.stage = 'running') AS running, count(*) FILTER (WHERE q.stage = 'ready') AS ready,
       q.owner
FROM (SELECT q.owner, q.name, q.max_running, q.paused, NULL AS stage FROM recurring._queues q
      WHERE q.paused OR q.max_running IS NOT NULL
      UNION ALL
      SELECT r.owner, r.queue, NULL, false, 'ready' FROM recurring._runs r WHERE r.lane IS NOT NULL
      UNION ALL
      SELECT r.owner, r.queue, NULL, false, 'running' FROM recurring._runs r WHERE r.running_id IS NOT NULL) q
GROUP BY q.owner, q.name;
COMMENT ON VIEW recurring.queues IS 'The queues that have a limit, are paused, or hold ready or running runs.';
