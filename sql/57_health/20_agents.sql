-- Work that no agent takes, and agents that have gone quiet or cannot apply their jobs.

-- An agent that has been gone for no longer than this may be restarting. Its absence is then only a warning.
CREATE FUNCTION recurring._restart_time() RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN interval '1 minute';

-- The severity with which some kind of work lacks an agent. NULL if it has one.
CREATE FUNCTION recurring._lack_of_agent(who name, queue text, lane text, handler text, at timestamptz) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN recurring._served(who, queue, lane, handler, at) THEN NULL
                WHEN recurring._served(who, queue, lane, handler, at - recurring._restart_time()) THEN 'warning'
                ELSE 'error' END;
END $$;

-- Jobs and ready runs that lack an agent with one of some severities. Jobs are looked at by route, which stands for one
-- queue and one handler, so a million jobs that are served alike cost one index probe.
CREATE FUNCTION recurring._unserved(who name, at timestamptz, only_job text, severities text[])
RETURNS TABLE (job text, queue text, handler text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE route(key, queue, lane, handler) AS (
        SELECT '' COLLATE "C", '' COLLATE "C", '' COLLATE "C", '' COLLATE "C"
        UNION ALL
        SELECT d.* FROM route r, LATERAL (
            SELECT d.route, d.queue, d.lane, d.handler FROM recurring._definitions d
            WHERE d.in_force AND d.owner = who AND d.route > r.key ORDER BY d.route LIMIT 1) d
    )
    SELECT d.name, r.queue, r.handler
    FROM route r, LATERAL (
        SELECT d.name FROM recurring._definitions d
        WHERE d.in_force AND d.owner = who AND d.route = r.key AND (only_job IS NULL OR d.name = only_job)
          AND (SELECT NOT j.paused AND j.run_count < j.max_runs AND (j.passive OR j.next_run_at IS NOT NULL)
               FROM recurring._jobs j WHERE j.job_id = d.job_id AND j.owner = who)
        OFFSET 0) d
    WHERE r.lane <> '' AND recurring._lack_of_agent(who, r.queue, r.lane, r.handler, at) = ANY (severities)
    UNION ALL
    SELECT r.job, l.queue, nullif(l.handler, '')
    FROM recurring._ready_lines(who, ARRAY(SELECT * FROM recurring._ready_queues(who)), false) l, LATERAL (
        SELECT r.job FROM recurring._runs r
        WHERE r.owner = who AND r.queue = l.queue AND r.lane = l.lane AND r.handler = l.handler
        ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT 10000) r
    WHERE recurring._lack_of_agent(who, l.queue, l.lane, l.handler, at) = ANY (severities)
      AND (only_job IS NULL OR r.job = only_job);
END;

CREATE FUNCTION recurring._find_unserved(who name, at timestamptz, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT recurring._has_agent(who, at) THEN
        RETURN;  -- no_agent says it once for all
    END IF;
    RETURN QUERY
    SELECT 'unserved', severity, u.job,
           format('No live agent takes %s in the queue %s.',
                  coalesce('the handler ' || nullif(recurring._shown(u.handler), 'NULL'), 'this SQL'),
                  recurring._shown(u.queue)),
           recurring._agent_hint(who, u.queue, u.handler), NULL::bigint, NULL::bigint,
           CASE WHEN u.job IS NULL THEN ROW(u.queue, u.handler)::text END, u.total, u.queue, NULL
    FROM unnest('{error,warning}'::text[]) severity, LATERAL (
        SELECT u.*, count(*) OVER () AS total
        FROM (SELECT DISTINCT *
              FROM (SELECT * FROM recurring._unserved(who, at, only_job, ARRAY[severity]) LIMIT max_read) u) u
        ORDER BY u.job NULLS FIRST, u.queue, u.handler LIMIT max_count) u;
END $$;

CREATE FUNCTION recurring._has_agent(who name, at timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM recurring._agents a WHERE a.owner = who AND a.alive_until > at);

-- An owner needs an agent for an active job, for a run that waits, and to recover a run whose lease has ended.
CREATE FUNCTION recurring._find_no_agent(who name, at timestamptz) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF recurring._has_agent(who, at) THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM recurring._unserved(who, at, NULL, '{error,warning}'))
          OR EXISTS (SELECT FROM recurring._wakeups w
                     WHERE w.owner = who
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = w.run_id AND r.owner = who))
          OR EXISTS (SELECT FROM recurring._leases l
                     WHERE l.owner = who AND l.expires_at > '-infinity' AND l.expires_at < at
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = l.run_id AND r.owner = who))
    THEN
        RETURN NEXT recurring._owner_finding('no_agent',
            CASE WHEN recurring._has_agent(who, at - recurring._restart_time()) THEN 'warning' ELSE 'error' END,
            format('%I has work to do and no live agent.', who), recurring._agent_hint(who));
    END IF;
END $$;

-- Agents that stopped checking in without signing off. One that was killed never comes back under its name, so it is
-- reported for ten minutes. A crash loop keeps the warning up.
CREATE FUNCTION recurring._find_late_agents(who name, at timestamptz) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'late_agent', 'warning', NULL,
           format('The agent %s has not checked in since %s.', recurring._shown(a.agent),
                  recurring._instant_text(date_trunc('second', a.seen_at)))
           || CASE WHEN a.late > 1 THEN format(' In all, %s agents went quiet in the last ten minutes.', a.late)
                   ELSE '' END,
           'Read its log: it was killed, hangs, or cannot reach the database. Its runs are recovered when their '
           'leases end.', NULL::bigint, NULL::bigint, NULL, 1::bigint, NULL, a.agent
    FROM (SELECT a.agent, a.seen_at, count(*) OVER () AS late FROM recurring._agents a
          WHERE a.owner = who AND a.seen_at > at - interval '10 minutes' AND recurring._agent_state(a, at) = 'late'
          ORDER BY a.seen_at DESC, a.agent LIMIT 1) a;
END $$;

-- Live agents whose jobs were refused. A takeover that has failed counts only while it is still due.
CREATE FUNCTION recurring._find_not_applied(who name, at timestamptz, max_count bigint) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'not_applied', 'error', NULL,
           format('The agent %s cannot apply its jobs: %s', recurring._shown(e.agent), min(e.error)),
           'Correct its files, or whatever stands in their way, and reload it. The earlier jobs run meanwhile.',
           NULL::bigint, NULL::bigint, e.agent, count(*) OVER (), NULL, e.agent
    FROM recurring._apply_errors e
    WHERE e.owner = who
      AND (SELECT recurring._agent_state(a, at) = 'alive' FROM recurring._agents a
           WHERE a.owner = who AND a.agent = e.agent)
      AND (NOT e.taking_over OR EXISTS (
          SELECT FROM recurring._offers o, recurring._versions v
          WHERE o.owner = who AND o.agent = e.agent AND v.source = o.source AND v.owner = who AND v.version = o.version
            AND NOT v.in_force AND v.version = recurring._leading_version(who, v.source, NULL, at)))
    GROUP BY e.agent ORDER BY e.agent LIMIT max_count;
END $$;
