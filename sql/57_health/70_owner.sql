-- Runs every check for one owner.
CREATE FUNCTION recurring._findings(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings recurring._owners;
BEGIN
    IF to_regrole(quote_ident(who)) IS NULL THEN
        RETURN QUERY
        SELECT 'orphaned', 'error', d.name COLLATE "default", format('Its owner, %I, is no longer a role.', who),
               format('Create the role again, or DELETE FROM recurring.jobs WHERE owner = %L.', who)
        FROM recurring._definitions d WHERE d.in_force AND d.owner = who LIMIT max_count;
        RETURN;
    END IF;

    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who;
    IF settings.test_clock THEN
        RETURN NEXT ROW('clock', 'warning', NULL, format('The test clock is on for %I.', who),
                        format('Outside tests, SELECT recurring.configure(''test_clock'', ''off'', %L).', who)
                   )::recurring._finding;
    END IF;
    IF settings.paused THEN
        RETURN NEXT ROW('paused_all', 'warning', NULL, format('Everything of %I is paused.', who),
                        format('SELECT recurring.resume_all(%L).', who))::recurring._finding;
    ELSE
        RETURN QUERY SELECT * FROM recurring._find_overdue(who, at, max_count);
        RETURN QUERY SELECT * FROM recurring._find_blocked(who, at, max_count);
    END IF;

    IF EXISTS (SELECT FROM recurring._agents a WHERE a.owner = who AND a.alive_until > at) THEN
        RETURN QUERY SELECT * FROM recurring._find_unserved(who, at, max_count);
    ELSIF EXISTS (SELECT FROM recurring._find_unserved(who, at, 1))
          OR EXISTS (SELECT FROM recurring._wakeups e
                     WHERE e.owner = who
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who))
          OR EXISTS (SELECT FROM recurring._leases l
                     WHERE l.owner = who AND l.expires_at > '-infinity' AND l.expires_at < at
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = l.run_id AND r.owner = who))
    THEN
        RETURN NEXT ROW('no_agent', 'error', NULL, format('%I has work to do and no live agent.', who),
                        format('Start "pg-recurring agent" as the role %I.', who))::recurring._finding;
    END IF;
    RETURN QUERY SELECT * FROM recurring._find_failed(who, max_count);
    RETURN QUERY SELECT * FROM recurring._find_stale(who, at, max_count);
END $$;
