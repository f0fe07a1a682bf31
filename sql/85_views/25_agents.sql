CREATE VIEW recurring.agents WITH (security_invoker) AS
SELECT a.agent, a.owner, a.host, a.pid, a.queues, a.handlers, a.started_at, a.seen_at,
       recurring._alive(a.alive_until) AS alive
FROM recurring._agents a;
COMMENT ON VIEW recurring.agents IS 'The workers seen in the last day. NULL for queues or handlers means any.';
