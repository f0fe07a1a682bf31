CREATE FUNCTION recurring._last_attempt(who name, of_run bigint, number integer) RETURNS recurring._attempts
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ended recurring._attempts;
BEGIN
    SELECT * INTO ended FROM recurring._attempts a WHERE a.run_id = of_run AND a.owner = who AND a.attempt = number;
    RETURN ended;
END $$;

CREATE FUNCTION recurring._waiting_for(run recurring._runs) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._now();
    job recurring._jobs;
    d record;
    ahead bigint;
BEGIN
    IF run.stage = 'running' THEN
        RETURN nullif(concat_ws('; and for ',
            'its agent, which is late: last seen at '
                || recurring._instant_text(recurring._late_since(run.owner, run.agent, at)),
            CASE WHEN recurring._cancel_requested(run.owner, run.run_id)
                 THEN 'its agent to stop it: a cancel is pending' END), '');
    ELSIF recurring._all_paused_until(run.owner) > at THEN
        RETURN 'resume_all: everything is paused' || recurring._until_text(recurring._all_paused_until(run.owner));
    END IF;
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner;
    IF job.paused AND run.origin <> 'manual' THEN
        RETURN 'resume: the job is paused';
    ELSIF run.parked THEN
        RETURN 'its turn among the runs that were lost in crashes of the server';
    ELSIF run.behind_run IS NOT NULL AND run.due_at <= at THEN
        RETURN format('an earlier run with its key: %s', run.behind_run);
    END IF;

    SELECT o.queue, o.lane, o.handler, o.overlap INTO d FROM recurring._definitions o
    WHERE o.definition_id = CASE WHEN job.job_id IS NULL THEN run.definition_id ELSE job.definition_id END
      AND o.owner = run.owner;
    IF run.stage <> 'ready' AND run.due_at > at THEN
        RETURN concat_ws('; and for ',
            CASE WHEN run.attempt = 0 THEN 'its time'
                 WHEN (recurring._last_attempt(run.owner, run.run_id, run.attempt)).outcome = 'postponed'
                 THEN 'the time that it was postponed to' ELSE 'its retry delay' END,
            (SELECT recurring._queue_holds(q.owner, q.name) FROM recurring._queues q
             WHERE q.owner = run.owner AND q.name = d.queue AND q.paused));
    ELSIF run.stage <> 'ready' AND d.overlap <> 'allow' THEN
        ahead := coalesce(
            (SELECT r.run_id FROM recurring._runs_at(run.owner, run.job, '{running,ready}') r LIMIT 1),
            (recurring._first_in_line(job, 'retrying')).run_id, (recurring._first_in_line(job, 'waiting')).run_id);
    END IF;
    RETURN coalesce(
        CASE WHEN ahead <> run.run_id THEN format('an earlier run of the job: %s', ahead) END,
        recurring._queue_holds(run.owner, d.queue),
        CASE WHEN recurring._served(run.owner, d.queue, d.lane, d.handler, at) THEN 'an agent with room'
             ELSE 'an agent: no live one takes its queue or handler' END);
END $$;

CREATE VIEW recurring.runs WITH (security_invoker) AS
SELECT r.run_id, r.job_id, r.job, r.owner, r.scheduled_for, r.origin, r.state, r.waiting_for, r.attempt,
       r.next_attempt_at, r.tick_id, r.enqueued_by, r.retry_of, d.sql, d.handler, coalesce(r.args, d.args) AS args,
       d.queue, d.priority, d.key, r.agent, r.enqueued_at, r.ready_at, r.started_at, r.finished_at,
       r.finished_at - r.started_at AS duration, r.output, r.error, r.result, r.retried_as, r.dismissed,
       r.unresolved
FROM (
    SELECT r.run_id, r.job_id, r.job, r.owner, r.scheduled_for, r.origin,
           CASE WHEN r.stage = 'running' THEN 'running' WHEN r.attempt = 0 THEN 'queued' ELSE 'retrying' END AS state,
           recurring._waiting_for(r) AS waiting_for, r.attempt,
           CASE WHEN r.stage <> 'running' AND NOT r.parked THEN r.due_at END AS next_attempt_at, r.tick_id,
           r.enqueued_by, r.retry_of,
           r.definition_id, CASE WHEN r.lane IS NULL AND r.token IS NULL THEN r.job_id END AS waiting_job_id,
           r.args, r.agent, r.enqueued_at, CASE WHEN r.stage = 'ready' THEN r.ready_at END AS ready_at, r.started_at,
           NULL::timestamptz AS finished_at,
           CASE WHEN r.stage = 'running' THEN recurring._live_output(r.owner, r.token) COLLATE "default"
                WHEN r.attempt > 0 THEN (recurring._last_attempt(r.owner, r.run_id, r.attempt)).output END AS output,
           CASE WHEN r.attempt > 0 THEN (recurring._last_attempt(r.owner, r.run_id, r.attempt)).error END AS error,
           NULL::jsonb AS result, NULL::bigint AS retried_as, false AS dismissed, false AS unresolved
    FROM recurring._runs r
    UNION ALL
    SELECT h.run_id, h.job_id, h.job, h.owner, h.scheduled_for, h.origin, h.state, NULL::text, h.attempt,
           NULL::timestamptz, h.tick_id, h.enqueued_by, h.retry_of, h.definition_id, NULL::bigint, h.args, h.agent,
           h.enqueued_at, NULL::timestamptz, h.started_at, h.finished_at, h.output, h.error, h.result, h.retried_as,
           h.dismissed, h.unresolved
    FROM recurring._history h
) r
-- A waiting run will use its job's present action. Under row-level security, coalesce would rule out the index.
LEFT JOIN recurring._jobs j ON j.job_id = r.waiting_job_id AND j.owner = r.owner
LEFT JOIN recurring._definitions d
    ON d.definition_id = CASE WHEN j.job_id IS NULL THEN r.definition_id ELSE j.definition_id END AND d.owner = r.owner;
COMMENT ON VIEW recurring.runs IS 'Every run, unfinished or kept as history, with its last attempt.';

CREATE VIEW recurring.attempts WITH (security_invoker) AS
SELECT a.run_id, a.attempt, a.agent, a.started_at, a.finished_at, a.outcome, a.transactional, a.output, a.error, a.owner
FROM recurring._attempts a
UNION ALL
SELECT r.run_id, r.attempt, r.agent, r.started_at, r.finished_at, r.outcome,
       recurring._in_transaction(d.transactional, r.handler_transactional, d.in_transaction), r.output, NULL, r.owner
FROM (
    SELECT r.run_id, r.attempt, r.agent, r.started_at, NULL::timestamptz AS finished_at, NULL AS outcome,
           recurring._live_output(r.owner, r.token) COLLATE "default" AS output, r.owner, r.definition_id,
           r.handler_transactional
    FROM recurring._runs r WHERE r.stage = 'running'
    UNION ALL
    SELECT h.run_id, h.attempt, h.agent, h.started_at, h.finished_at, h.state, h.output, h.owner, h.definition_id,
           h.handler_transactional
    FROM recurring._history h WHERE h.state = 'succeeded'
) r
LEFT JOIN recurring._definitions d ON d.definition_id = r.definition_id AND d.owner = r.owner;
COMMENT ON VIEW recurring.attempts IS 'Every try at a run. The outcome of one that is under way is NULL.';
