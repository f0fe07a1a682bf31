-- Runs that have failed, and jobs that cannot go on until someone acts.

-- The first line of a finished run's error.
CREATE FUNCTION recurring._error_line(who name, failed_run bigint) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT recurring._head(split_part(recurring._without_quoted_sql(h.error), E'\n', 1), 200)
        FROM recurring._history h WHERE h.run_id = failed_run AND h.owner = who);

-- The open failures of jobs, one row for each. The walk takes one probe for a job, however many failures it has.
CREATE FUNCTION recurring._failures_of_jobs(who name, only_job text, max_read bigint)
RETURNS TABLE (job text, last_run bigint, run_count bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE failing(job) AS (
        SELECT coalesce(only_job, '') COLLATE "POSIX"
        UNION ALL
        SELECT h.job FROM failing f, LATERAL (
            SELECT h.job COLLATE "POSIX" AS job FROM recurring._history h
            WHERE h.unresolved AND h.owner = who AND h.job COLLATE "POSIX" > f.job ORDER BY 1 LIMIT 1) h
        WHERE only_job IS NULL
    )
    SELECT j.name, open.last_run, open.run_count
    FROM (SELECT f.job COLLATE "C" AS job FROM failing f LIMIT max_read) f, LATERAL (
        SELECT j.name, j.job_id,
               CASE WHEN d.missed <> 'all' THEN recurring._last_decided_run(who, j.name) END AS decided_run
        FROM recurring._jobs j,
             LATERAL (SELECT d.missed FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE j.name = f.job AND j.owner = who OFFSET 0) j, LATERAL (
        SELECT max(h.run_id) AS last_run, count(*) AS run_count
        FROM (SELECT h.run_id, h.job_id FROM recurring._history h
              WHERE h.unresolved AND h.owner = who AND h.job COLLATE "POSIX" = j.name COLLATE "POSIX"
              ORDER BY h.failed_handler DESC, h.run_id DESC LIMIT max_read) h
        -- Unless every occurrence matters, a later result supersedes a failure, which is then about to be resolved.
        WHERE h.job_id = j.job_id
          AND (j.decided_run IS NULL OR h.run_id = j.decided_run OR recurring._done_in_part(who, h.run_id))) open
    WHERE open.run_count > 0;
END;

-- Those of runs with no job, from the index alone: one row for each handler, and one with NULL for all SQL.
CREATE FUNCTION recurring._failures_of_enqueued_runs(who name, max_read bigint)
RETURNS TABLE (handler text, last_run bigint, run_count bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE failing(handler) AS (
        SELECT '' COLLATE "C"
        UNION ALL
        SELECT h.failed_handler FROM failing f, LATERAL (
            SELECT h.failed_handler FROM recurring._history h
            WHERE h.unresolved AND h.owner = who AND h.job IS NULL AND h.failed_handler > f.handler
            ORDER BY h.job COLLATE "POSIX", h.failed_handler LIMIT 1) h
    )
    SELECT nullif(f.handler, ''), open.last_run, open.run_count
    FROM (TABLE failing LIMIT max_read) f, LATERAL (
        SELECT max(h.run_id) AS last_run, count(*) AS run_count
        FROM (SELECT h.run_id FROM recurring._history h
              WHERE h.unresolved AND h.owner = who AND h.job IS NULL AND h.failed_handler = f.handler
              ORDER BY h.job COLLATE "POSIX" DESC, h.run_id DESC LIMIT max_read) h) open
    WHERE open.run_count > 0;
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
           format('Mend the cause, then SELECT recurring.retry%1$s; or, to dismiss %2$s, SELECT recurring.cancel%1$s;',
                  CASE WHEN f.run_count = 1 THEN format('(%s)', f.last_run)
                       ELSE format('(run_id) FROM recurring.runs WHERE unresolved AND owner = %L AND %s', who,
                                   coalesce('job = ' || quote_literal(f.job),
                                            'job IS NULL AND handler = ' || quote_literal(f.handler),
                                            'job IS NULL AND handler IS NULL')) END,
                  CASE WHEN f.run_count = 1 THEN 'it' ELSE 'them' END),
           f.last_run, f.run_count, f.handler, f.total, NULL, NULL
    FROM (SELECT f.*, count(*) OVER () AS total
          FROM (SELECT f.job, NULL AS handler, f.last_run, f.run_count
                FROM recurring._failures_of_jobs(who, only_job, max_read) f
                UNION ALL
                SELECT NULL, f.* FROM recurring._failures_of_enqueued_runs(who, max_read) f WHERE only_job IS NULL) f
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
           'Make it quicker, schedule it less often, or let each run finish: '
           || recurring._update_text(who, r.job, 'overlap = ''wait'''),
           h.last_run, NULL::bigint, NULL, count(*) OVER (), NULL, NULL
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
           'Resuming retries the run first, unless it was dismissed. Mend the cause, then '
           || recurring._call_text('resume', who, j.name),
           j.paused_by_run, NULL::bigint, NULL, j.total, NULL, NULL
    FROM (SELECT j.name, j.paused_by_run, count(*) OVER () AS total FROM recurring._jobs j
          WHERE j.paused_by_run IS NOT NULL AND j.owner = who AND (only_job IS NULL OR j.name = only_job)
          ORDER BY j.name LIMIT max_count) j;
END $$;

CREATE FUNCTION recurring._find_tick_errors(who name, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'tick_error', 'error', j.name, 'Its schedule cannot be evaluated: ' || j.tick_error,
           'Change its schedule or time_zone, or mend the server''s time zone data. Ticks try again every minute.',
           NULL::bigint, NULL::bigint, NULL, count(*) OVER (), NULL, NULL
    FROM recurring._jobs j
    WHERE j.tick_error IS NOT NULL AND j.owner = who AND (only_job IS NULL OR j.name = only_job)
    ORDER BY j.name LIMIT max_count;
END $$;
