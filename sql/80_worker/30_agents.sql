CREATE FUNCTION recurring._register(
    agent_name text, on_host text, process integer, for_queues text[], for_handlers text[], for_lanes text[],
    alive_for interval
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    PERFORM recurring._check_name('agent', agent_name);
    INSERT INTO recurring._agents AS a (
        agent, owner, host, pid, queues, handlers, lanes, started_at, seen_at, alive_until)
    VALUES (agent_name, current_user, on_host, process, for_queues, for_handlers, for_lanes, at, at,
            at + recurring._duration('alive_for', alive_for, false))
    ON CONFLICT (owner, agent) DO UPDATE
    SET host = excluded.host, pid = excluded.pid, queues = excluded.queues, handlers = excluded.handlers,
        lanes = excluded.lanes, seen_at = at, alive_until = excluded.alive_until, stopped = false,
        started_at = CASE WHEN a.pid IS DISTINCT FROM excluded.pid THEN at ELSE a.started_at END;
END $$;

CREATE FUNCTION recurring.register(
    agent text, host text DEFAULT NULL, pid integer DEFAULT NULL, queues text[] DEFAULT NULL,
    handlers text[] DEFAULT NULL, take_sql boolean DEFAULT true, alive_for interval DEFAULT '2 minutes'
) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
RETURN recurring._register(agent, host, pid, queues, handlers, recurring._lanes(handlers, take_sql), alive_for);
COMMENT ON FUNCTION recurring.register IS
    'Lists a worker in recurring.agents, with what it claims, and counts it as alive for a while. '
    'It is late unless it calls this again in time, or unregisters.';

CREATE FUNCTION recurring.unregister(agent text, back_within interval DEFAULT '0') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    UPDATE recurring._agents a
    SET seen_at = at, alive_until = at + recurring._duration('back_within', back_within, true), stopped = true
    WHERE a.owner = current_user AND a.agent = unregister.agent;
END $$;
COMMENT ON FUNCTION recurring.unregister IS
    'Marks a worker as stopped. For one that a timer starts again, its work counts as served for back_within.';
