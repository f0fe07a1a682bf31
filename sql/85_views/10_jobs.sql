-- The functions in these views are STABLE, so a column that is not selected costs nothing.

CREATE FUNCTION recurring._description(rule recurring._rule, leaders text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN (rule.timing).kind IS NOT NULL THEN recurring._describe(rule.timing)
        WHEN cardinality(leaders) = 1 THEN 'After ' || leaders[1]
        WHEN leaders IS NOT NULL THEN 'After all of ' || array_to_string(leaders, ', ')
        WHEN rule.anchor IS NULL THEN recurring.describe('@manual')
        ELSE format('Once, at %s, %s',
                    to_char(recurring._run_local(rule.anchor, rule.zone), 'YYYY-MM-DD HH24:MI:SS'), rule.zone)
        END || coalesce(', except on the dates of the calendar ' || rule.calendar, '');
END $$;

-- The run that is under way, else the last one that finished.
CREATE FUNCTION recurring._last_run(who name, job_name text, of_job bigint, OUT ran_at timestamptz, OUT state text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT r.started_at, CASE WHEN r.stage = 'running' THEN 'running' ELSE 'retrying' END INTO ran_at, state
    FROM (SELECT * FROM recurring._runs_at(who, job_name, '{running,retrying,ready}') LIMIT 1) r
    WHERE r.attempt > 0 AND r.job_id = of_job;
    IF NOT FOUND THEN
        SELECT coalesce(h.started_at, h.finished_at), h.state INTO ran_at, state
        FROM (SELECT h.* FROM recurring._history h WHERE h.job = job_name AND h.owner = who
              ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1) h
        WHERE h.job_id = of_job;
    END IF;
END $$;

CREATE FUNCTION recurring._follower_names(who name, leader text) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT j.name FROM recurring._jobs j
        WHERE j.job_id = ANY (ARRAY(SELECT id FROM recurring._followers(who, leader) id)) AND j.owner = who
        ORDER BY j.name);
END $$;

CREATE VIEW recurring.jobs WITH (security_invoker) AS
SELECT j.job_id, j.name, d.schedule, d.sql, d.handler, d.args, (d.rule).zone AS time_zone, d.start_at, d.end_at,
       d.max_runs, d.missed, d.grace, d.overlap, d.queue, d.priority, d.max_attempts, d.retry_delay, d.timeout,
       d.reruns AS rerun_lost, d.in_transaction AS transactional, d.jitter, j.calendar AS except_calendar, j.after,
       j.on_failure, j.paused, d.comment, j.owner, j.source,
       CASE WHEN j.run_count >= j.max_runs OR j.next_run_at IS NULL AND NOT j.passive THEN 'finished'
            WHEN j.paused THEN 'paused'
            ELSE 'active' END AS state,
       recurring._description(d.rule, recurring._leaders(j)) COLLATE "C" AS description,
       CASE WHEN j.run_count < j.max_runs THEN j.next_run_at END AS next_run_at,
       j.run_count,
       (recurring._last_run(j.owner, j.name, j.job_id)).ran_at AS last_run_at,
       (recurring._last_run(j.owner, j.name, j.job_id)).state AS last_state,
       d.start_within, j.after_all, d.pause_on_failure, j.keep_history, j.paused_until, j.paused_by_run,
       recurring._follower_names(j.owner, j.name) AS followers, d.succeed_within,
       j.name IS NOT DISTINCT FROM (SELECT o.on_problem FROM recurring._owners o WHERE o.owner = j.owner)
           AS reports_problems
FROM recurring._jobs j
LEFT JOIN recurring._definitions d ON d.definition_id = j.definition_id AND d.owner = j.owner;
COMMENT ON VIEW recurring.jobs IS
    'The jobs, with the arguments of schedule, their state and their next run. UPDATE changes single settings, and '
    'DELETE unschedules.';

CREATE VIEW recurring.calendars WITH (security_invoker) AS
SELECT c.name, c.owner, c.dates FROM recurring._calendars c;
COMMENT ON VIEW recurring.calendars IS 'Named sets of dates, for except_calendar.';
