-- Tells the agents that there is work, now or at some time. NOTIFY takes a cluster-wide lock at commit, so it is left
-- out if a poll is sure to come first.
CREATE FUNCTION recurring._wake_agents(due timestamptz DEFAULT '-infinity', at timestamptz DEFAULT '-infinity')
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF due <= at + interval '1 minute' THEN
        NOTIFY pg_recurring;
    END IF;
END $$;
