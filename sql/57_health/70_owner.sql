-- All the checks for one owner.

-- The jobs of an owner whose role was dropped or renamed, and one more row if enqueued runs are stranded with them.
CREATE FUNCTION recurring._find_orphaned(who name, only_job text, max_count bigint) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    detail CONSTANT text := recurring._orphan_detail(who);
    hint CONSTANT text := recurring._orphan_hint(who);
BEGIN
    RETURN QUERY
    SELECT 'orphaned', 'error', o.job,
           concat(CASE WHEN o.job IS NULL THEN 'An enqueued run cannot go on. ' END, detail),
           hint, o.run_id, NULL::bigint, NULL, count(*) OVER (), NULL, NULL
    FROM (SELECT d.name AS job, NULL::bigint AS run_id FROM recurring._definitions d WHERE d.in_force AND d.owner = who
          UNION ALL
          (SELECT NULL, r.run_id FROM recurring._runs r WHERE r.owner = who AND r.job IS NULL LIMIT 1)) o
    WHERE only_job IS NULL OR o.job = only_job
    ORDER BY o.job NULLS FIRST LIMIT max_count;
END $$;

-- Runs the checks for the wanted problems. With only_job, it also gives those of the owner that hold every job up.
CREATE FUNCTION recurring._findings(
    who name, at timestamptz, wanted text[], only_job text, max_count bigint, max_read bigint
) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings recurring._owners;
    working boolean;
BEGIN
    IF recurring._orphaned(who) THEN
        RETURN QUERY SELECT * FROM recurring._find_orphaned(who, only_job, max_count) WHERE 'orphaned' = ANY (wanted);
        RETURN;
    END IF;
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who;
    working := settings.paused IS NOT TRUE OR (settings.paused_until <= at) IS TRUE;

    RETURN QUERY
    SELECT * FROM recurring._find_no_agent(who, at) WHERE 'no_agent' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._owner_finding('paused_all', 'warning',
        format('Everything of %I is paused%s.', who, recurring._until_text(settings.paused_until)),
        format('SELECT recurring.resume_all(%L);', who))
    WHERE 'paused_all' = ANY (wanted) AND NOT working
    UNION ALL
    SELECT * FROM recurring._find_tick_errors(who, only_job, max_count) WHERE 'tick_error' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_not_applied(who, at, max_count) WHERE 'not_applied' = ANY (wanted) AND only_job IS NULL
    UNION ALL
    SELECT * FROM recurring._find_unserved(who, at, only_job, max_count, max_read) WHERE 'unserved' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_paused_by_failure(who, only_job, max_count) WHERE 'paused_by_failure' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_failed(who, only_job, max_count, max_read) WHERE 'failed' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_replaced(who, only_job, max_count, max_read) WHERE 'replaced' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_stuck_joins(who, at, only_job, max_count, max_read)
    WHERE 'stuck_join' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_missed(who, at, only_job, max_count, max_read)
    WHERE 'missed' = ANY (wanted) AND working
    UNION ALL
    SELECT * FROM recurring._find_overdue_jobs(who, at, only_job, max_count, max_read)
    WHERE 'overdue' = ANY (wanted) AND working
    UNION ALL
    SELECT * FROM recurring._find_overdue_runs(who, at, only_job, max_count) WHERE 'overdue' = ANY (wanted) AND working
    UNION ALL
    SELECT * FROM recurring._find_no_success(who, at, only_job, max_count, max_read) WHERE 'no_success' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_blocked(who, at, only_job, max_count) WHERE 'blocked' = ANY (wanted) AND working
    UNION ALL
    SELECT * FROM recurring._find_paused_queues(who, max_count) WHERE 'paused_queue' = ANY (wanted) AND only_job IS NULL
    UNION ALL
    SELECT * FROM recurring._find_late_agents(who, at) WHERE 'late_agent' = ANY (wanted) AND only_job IS NULL
    UNION ALL
    SELECT * FROM recurring._find_stale(who, at, only_job, max_count) WHERE 'clock' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._owner_finding('clock', 'warning', format('The test clock is on for %I.', who),
        format('Outside tests, SELECT recurring.configure(''test_clock'', ''off'', %L);', who))
    WHERE 'clock' = ANY (wanted) AND settings.test_clock AND only_job IS NULL
    UNION ALL
    SELECT * FROM recurring._find_large_history(who, 1024 * 1024 * 1024) f
    WHERE 'large_history' = ANY (wanted) AND (only_job IS NULL OR f.job = only_job);
END $$;

-- An owner's findings, the worst first. Where a check found more than it listed, one more row stands for the rest.
-- In what this returns, "total" is the number of findings that the row stands for.
CREATE FUNCTION recurring._owner_health(
    who name, at timestamptz, wanted text[], only_job text, max_count bigint, max_read bigint DEFAULT NULL
) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH found AS (SELECT * FROM recurring._findings(who, at, wanted, only_job, max_count, max_read) WITH ORDINALITY)
    SELECT f.problem, f.severity, f.job, f.detail, f.hint, f.run_id, f.run_count, f.subject, f.total, f.queue, f.agent
    FROM (SELECT f.problem, f.severity, f.job, f.detail, f.hint, f.run_id, f.run_count, f.subject, 1::bigint AS total,
                 f.queue, f.agent, f.ordinality
          FROM found f
          UNION ALL
          SELECT f.problem, f.severity, NULL,
                 format('And %s more like these.', recurring._count_text(max(f.total) - max_count)),
                 format('To list them all, SELECT * FROM recurring.problems(%L, max_jobs => NULL);', f.problem),
                 NULL, NULL, 'the rest', max(f.total) - max_count, NULL, NULL, NULL
          FROM found f WHERE f.total > max_count GROUP BY f.problem, f.severity) f
    ORDER BY f.severity, array_position(recurring._problem_names(), f.problem), f.ordinality;
END $$;
