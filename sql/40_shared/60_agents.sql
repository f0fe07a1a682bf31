-- Whether an agent is still there.

-- 'alive' while it checks in on time, 'stopped' once it has unregistered, and 'late' if it did neither.
-- work() cannot tell whether it will be called again, so it is never late.
CREATE FUNCTION recurring._agent_state(a recurring._agents, at timestamptz) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN a.stopped THEN 'stopped'
            WHEN a.alive_until > at THEN 'alive'
            WHEN a.lanes = '{inline}' THEN 'stopped'
            ELSE 'late' END;

-- The last check-in of an agent that is late. NULL for any other agent, and for one that never registered.
CREATE FUNCTION recurring._late_since(who name, agent_name text, at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN (SELECT a.seen_at FROM recurring._agents a
        WHERE a.owner = who AND a.agent = agent_name AND recurring._agent_state(a, at) = 'late');
