-- The view cron.job_run_details, and DELETE on it.

-- The server process of a running attempt's SQL, which holds the attempt's advisory lock.
CREATE FUNCTION recurring._attempt_pid(token uuid) RETURNS integer
LANGUAGE sql STABLE STRICT
RETURN (SELECT min(l.pid) FROM pg_locks l
        WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1
          AND l.classid::bigint << 32 | l.objid::bigint = recurring._attempt_key(token));

-- The runs of the jobs of cron.job, from their first start on. One that waits for another attempt is "starting".
-- A DELETE joins this view to itself by runid. With a WHERE inside the union, no index could serve that join.
CREATE VIEW recurring._cron_runs WITH (security_invoker) AS
SELECT r.job_id AS jobid, r.run_id AS runid, recurring._attempt_pid(r.token) AS job_pid,
       current_database()::text COLLATE "default" AS database, r.owner::text COLLATE "default" AS username,
       d.sql AS command, r.status, r.message AS return_message, r.started_at AS start_time, r.finished_at AS end_time
FROM (
    SELECT r.job_id, r.run_id, r.token, r.owner, r.definition_id,
           CASE WHEN r.stage = 'running' THEN 'running' ELSE 'starting' END AS status, NULL::text AS message,
           r.started_at, NULL::timestamptz AS finished_at, r.attempt > 0 AS is_shown
    FROM recurring._runs r
    UNION ALL
    SELECT h.job_id, h.run_id, NULL::uuid, h.owner, h.definition_id,
           CASE WHEN h.state = 'succeeded' THEN 'succeeded' ELSE 'failed' END,
           CASE h.state WHEN 'succeeded' THEN h.output WHEN 'failed' THEN 'ERROR:  ' || h.error ELSE 'job canceled' END,
           h.started_at, h.finished_at, (h.attempt > 0 OR h.state = 'failed') AND NOT h.deleted_in_cron
    FROM recurring._history h
) r, LATERAL (
    SELECT d.sql FROM recurring._definitions d
    WHERE d.definition_id = r.definition_id AND d.owner = r.owner AND recurring._is_in_cron(d) OFFSET 0) d
WHERE r.is_shown AND (r.owner IS NOT DISTINCT FROM current_user OR (SELECT recurring._cron_shows_all()));

-- DELETE takes a finished run out of the view at once, and leaves the rest to the end of the statement. To prune the
-- runs one by one would update their job's prune mark for each, at a cost that grows with the square of their number.
CREATE FUNCTION recurring._delete_cron_run() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(recurring._lock_key('sweep', recurring._act_for(OLD.username::name)));
    UPDATE recurring._history h SET deleted_in_cron = true
    WHERE h.run_id = OLD.runid AND h.owner = OLD.username::name AND NOT h.deleted_in_cron;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    RETURN OLD;
END $$;
CREATE TRIGGER delete_run INSTEAD OF DELETE ON recurring._cron_runs
FOR EACH ROW EXECUTE FUNCTION recurring._delete_cron_run();

-- Prunes the deleted runs, but for those that pruning always keeps: a clean-up job must not clear an alarm of health.
CREATE FUNCTION recurring._prune_cron_runs() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present CONSTANT timestamptz := recurring._now();
    who name;
BEGIN
    FOREACH who IN ARRAY
        CASE WHEN recurring._cron_shows_all() THEN recurring._visible_owners() ELSE ARRAY[current_user] END
    LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(recurring._lock_key('sweep', who));
        PERFORM recurring._delete_runs(who, ARRAY(
            SELECT h.run_id FROM recurring._history h
            WHERE h.deleted_in_cron AND h.owner COLLATE "POSIX" = who
              AND NOT (SELECT * FROM recurring._is_kept(
                  who, h.run_id, h.job_id, h.job, h.unresolved, h.finished_at, present))));
    END LOOP;
    RETURN NULL;
END $$;
CREATE TRIGGER prune_runs AFTER DELETE ON recurring._cron_runs
FOR EACH STATEMENT EXECUTE FUNCTION recurring._prune_cron_runs();
