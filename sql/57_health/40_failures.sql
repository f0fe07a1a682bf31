-- Runs that have failed, and jobs that cannot go on until someone acts.

-- The first line of a finished run's error.
CREATE FUNCTION recurring._error_line(who name, failed_run bigint) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT recurring._head(split_part(h.error, E'\n', 1), 200) FROM recurring._history h
        WHERE h.run_id = failed_run AND h.owner = who);

-- The open failures: one row for each job, and for runs with no job one for each handler and one for all SQL.
CREATE FUNCTION recurring._open_failures(who name, only_job text, max_read bigint)
RETURNS TABLE (job text, handler text, last_run bigint, run_count bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH failure AS (
        SELECT h.job, h.job_id, array_agg(h.run_id) AS run_ids,
               CASE WHEN h.job IS NULL THEN (SELECT d.handler FROM recurring._definitions d
                                             WHERE d.definition_id = h.definition_id AND d.owner = who) END AS handler
        FROM recurring._history h WHERE h.unresolved AND h.owner = who AND (only_job IS NULL OR h.job = only_job)
        GROUP BY h.job, h.job_id, 4 LIMIT max_read
    )
    SELECT f.job, f.handler, open.last_run, open.run_count
    FROM failure f LEFT JOIN LATERAL (
        SELECT j.job_id, CASE WHEN d.missed <> 'all' THEN recurring._last_decided_run(who, f.job) END AS run_id
        FROM recurring._jobs j,
             LATERAL (SELECT d.missed FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE j.job_id = f.job_id AND j.owner = who OFFSET 0) l ON true,
         -- Unless every occurrence matters, a later result supersedes a failure, which is then about to be resolved.
         LATERAL (SELECT max(id) AS last_run, count(*) AS run_count FROM unnest(f.run_ids) id
                  WHERE l.run_id IS NULL OR id = l.run_id OR recurring._done_in_part(who, id)) open
    WHERE (f.job IS NULL OR l.job_id IS NOT NULL) AND open.run_count > 0;
END;

CREATE FUNCTION recurring._find_failed(who name, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'failed', 'error', f.job,
           concat(CASE WHEN f.run_count = 1 THEN format('Run %s', f.last_run)
                       ELSE format('%s runs have failed. The last, run %s', recurring._count_text(f.run_count),
                                   f.last_run) END,
                  CASE WHEN f.job IS NOT NULL THEN ', for ' || recurring._instant_text(h.scheduled_for)
                       WHEN f.handler IS NOT NULL THEN ', enqueued for the handler ' || recurring._shown(f.handler)
                       ELSE ', enqueued as SQL' END,
                  ', failed: ', recurring._error_line(who, f.last_run)),
           CASE WHEN f.run_count = 1
                THEN format('Mend the cause, then SELECT recurring.retry(%1$s); or dismiss it with '
                            'recurring.cancel(%1$s).', f.last_run)
                ELSE format('Mend the cause, then SELECT recurring.retry(run_id) FROM recurring.runs WHERE unresolved '
                            'AND owner = %L AND %s; or dismiss them with recurring.cancel(run_id).', who,
                            coalesce('job = ' || quote_literal(f.job),
                                     'job IS NULL AND handler = ' || quote_literal(f.handler),
                                     'job IS NULL AND handler IS NULL'))
           END,
           f.last_run, f.run_count, f.handler, f.total
    FROM (SELECT f.*, count(*) OVER () AS total FROM recurring._open_failures(who, only_job, max_read) f
          ORDER BY f.job NULLS FIRST, f.handler LIMIT max_count) f,
         LATERAL (SELECT h.scheduled_for FROM recurring._history h
                  WHERE h.run_id = f.last_run AND h.owner = who OFFSET 0) h;
END $$;

-- Under overlap => 'replace', a job that outlasts its period never fails and never succeeds. It always has an
-- unfinished run, which makes it a suspect. Runs that were asked for by hand are meant to replace each other.
CREATE FUNCTION recurring._find_replaced(who name, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    in_a_row CONSTANT integer := 3;
BEGIN
    RETURN QUERY
    SELECT 'replaced', 'error', r.job,
           format('Each of its last %s runs was cancelled before it finished, so its work is not done.', in_a_row),
           'Make it quicker, schedule it less often, or give it overlap => ''skip'' or ''wait''.',
           h.last_run, NULL::bigint, NULL, count(*) OVER ()
    FROM (SELECT DISTINCT r.job, r.job_id
          FROM (SELECT r.job, r.job_id, r.definition_id FROM recurring._runs r
                WHERE r.owner = who AND r.job IS NOT NULL AND r.is_backfill = false
                  AND (only_job IS NULL OR r.job = only_job)
                LIMIT max_read) r
          WHERE (SELECT d.overlap = 'replace' FROM recurring._definitions d
                 WHERE d.definition_id = r.definition_id AND d.owner = who)) r,
         LATERAL (
             SELECT max(h.run_id) AS last_run
             FROM (SELECT * FROM (SELECT h.run_id, h.job_id, h.state, h.origin, h.attempt FROM recurring._history h
                                  WHERE h.job = r.job AND h.owner = who
                                  ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 100) h
                   WHERE h.attempt > 0 LIMIT in_a_row) h
             HAVING count(*) FILTER (WHERE h.state = 'cancelled' AND h.origin <> 'manual' AND h.job_id = r.job_id)
                    = in_a_row) h
    ORDER BY r.job LIMIT max_count;
END $$;

-- This outlasts the failure itself: the job stays paused after its run was retried or dismissed.
CREATE FUNCTION recurring._find_paused_by_failure(who name, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'paused_by_failure', 'error', j.name,
           format('It was paused when run %s failed, and stays so until it is resumed.', j.paused_by_run),
           format('Mend the cause, then SELECT %s. That retries the run first, unless it was dismissed.',
                  recurring._call_text('resume', who, j.name)),
           j.paused_by_run, NULL::bigint, NULL, j.total
    FROM (SELECT j.name, j.paused_by_run, count(*) OVER () AS total FROM recurring._jobs j
          WHERE j.paused_by_run IS NOT NULL AND j.owner = who AND (only_job IS NULL OR j.name = only_job)
          ORDER BY j.name LIMIT max_count) j;
END $$;

CREATE FUNCTION recurring._find_stuck_joins(who name, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'stuck_join', 'error', s.job,
           format('Its run for %s waits for %s, which has no run to come for that time.',
                  recurring._instant_text(s.scheduled_for), recurring._shown(s.missing[1]))
           || CASE WHEN s.stuck > 1 THEN format(' In all, %s of its runs wait so.', recurring._count_text(s.stuck))
                   ELSE '' END,
           format('Retry that job''s run, or SELECT %s. The view recurring.joins lists all that wait.',
                  recurring._call_text('backfill', who, s.missing[1],
                                       format('%1$L, %1$L', recurring._instant_text(s.scheduled_for)))),
           NULL::bigint, s.stuck, NULL, s.total
    FROM (SELECT s.*, count(*) OVER () AS total
          FROM (SELECT DISTINCT ON (s.job) s.job, s.scheduled_for, s.missing,
                       count(*) OVER (PARTITION BY s.job) AS stuck
                FROM recurring._stuck_joins(who) s WHERE only_job IS NULL OR s.job = only_job
                ORDER BY s.job, s.scheduled_for DESC) s
          ORDER BY s.job LIMIT max_count) s;
END $$;

CREATE FUNCTION recurring._find_tick_errors(who name, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'tick_error', 'error', j.name, 'Its schedule cannot be evaluated: ' || j.tick_error,
           'Change its schedule or time_zone, or mend the server''s time zone data. Ticks try again every minute.',
           NULL::bigint, NULL::bigint, NULL, count(*) OVER ()
    FROM recurring._jobs j
    WHERE j.tick_error IS NOT NULL AND j.owner = who AND (only_job IS NULL OR j.name = only_job)
    ORDER BY j.name LIMIT max_count;
END $$;
