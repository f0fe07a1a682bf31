-- Erasing what is left of a removed job. The caller holds the owner's "sweep" lock.

-- The runs, finished or not, whose args match a JSON path and that report on other jobs: through on_failure, with the
-- failed run as their args, or through on_problem, with lists of problems.
CREATE FUNCTION recurring._reports_matching(who name, condition jsonpath, variables jsonb) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT r.run_id
        FROM (SELECT h.run_id, h.args FROM recurring._history h WHERE h.no_followups AND h.owner COLLATE "POSIX" = who
              UNION ALL
              SELECT r.run_id, r.args FROM recurring._runs r WHERE r.no_followups AND r.owner = who) r
        WHERE jsonb_path_match(r.args, condition, variables));
END $$;

-- The problems in a list of _reports that are not about a job.
CREATE FUNCTION recurring._without_job(problems jsonb, job_name text) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN problems - ARRAY(SELECT p.key FROM jsonb_each(problems) p WHERE p.value ->> 'job' = job_name);

-- Erases runs. An unfinished one has to stay until it has stopped, so it is cancelled and left to _finish_purges.
CREATE FUNCTION recurring._erase_runs(who name, run_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unfinished CONSTANT recurring._runs[] := ARRAY(
        SELECT r FROM recurring._runs r WHERE r.run_id = ANY (run_ids) AND r.owner = who);
BEGIN
    DELETE FROM recurring._history h WHERE h.run_id = ANY (run_ids) AND h.owner = who;
    DELETE FROM recurring._attempts a WHERE a.run_id = ANY (run_ids) AND a.owner = who;
    IF cardinality(unfinished) > 0 THEN
        PERFORM recurring._request_cancel(r, NULL) FROM unnest(unfinished) r;
        INSERT INTO recurring._sweeps AS s (owner, runs_to_purge)
        VALUES (who, ARRAY(SELECT r.run_id FROM unnest(unfinished) r))
        ON CONFLICT (owner) DO UPDATE SET runs_to_purge = s.runs_to_purge || excluded.runs_to_purge;
    END IF;
END $$;

-- Erases everything under a name that no job has, with the runs that report on it. Returns whether there was anything.
CREATE FUNCTION recurring._purge(who name, job_name text, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    reports CONSTANT bigint[] := recurring._reports_matching(
        who, '$.job == $name || $.appeared.job == $name || $.cleared.job == $name',
        jsonb_build_object('name', job_name));
    in_use CONSTANT bigint[] := ARRAY(
        SELECT r.definition_id FROM recurring._runs r WHERE r.job = job_name AND r.owner = who);
BEGIN
    IF job_name IS NULL OR cardinality(reports) = 0
       AND NOT EXISTS (SELECT FROM recurring._definitions d WHERE d.name = job_name AND d.owner = who) THEN
        RETURN false;
    END IF;
    UPDATE recurring._reports r
    SET reported = recurring._without_job(r.reported, job_name),
        unconfirmed = recurring._without_job(r.unconfirmed, job_name)
    WHERE r.owner = who;

    PERFORM recurring._erase_runs(who, reports || ARRAY(
        SELECT h.run_id FROM recurring._history h WHERE h.job = job_name AND h.owner = who
        UNION ALL
        SELECT r.run_id FROM recurring._runs r WHERE r.job = job_name AND r.owner = who));
    DELETE FROM recurring._skips s WHERE s.job = job_name AND s.owner = who;
    DELETE FROM recurring._changes c WHERE c.job = job_name AND c.owner = who;
    DELETE FROM recurring._prune_marks m WHERE m.job = job_name AND m.owner = who;
    -- Without a name, the definition of a running attempt is no longer part of "changes".
    UPDATE recurring._definitions d SET name = NULL WHERE d.definition_id = ANY (in_use) AND d.owner = who;
    DELETE FROM recurring._definitions d WHERE d.name = job_name AND d.owner = who;
    INSERT INTO recurring._changes (owner, job, action, changed_at) VALUES (who, job_name, 'purged', at);
    RETURN true;
END $$;

-- Erases the purged runs that have ended since. Each tick calls this for as long as there are any.
CREATE FUNCTION recurring._finish_purges(who name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    pending bigint[];
    ended bigint[];
    definition_ids bigint[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(recurring._lock_key('sweep', who)) THEN
        RETURN;
    END IF;
    pending := (SELECT s.runs_to_purge FROM recurring._sweeps s WHERE s.owner = who);
    SELECT array_agg(h.run_id), array_agg(h.definition_id) INTO ended, definition_ids
    FROM (SELECT h.run_id, h.definition_id FROM recurring._history h
          WHERE h.run_id = ANY (pending) AND h.owner = who FOR UPDATE SKIP LOCKED) h;
    IF ended IS NULL THEN
        RETURN;
    END IF;
    UPDATE recurring._sweeps s
    SET runs_to_purge = nullif(ARRAY(SELECT unnest(pending) EXCEPT SELECT unnest(ended)), '{}')
    WHERE s.owner = who;
    -- A run that failed before the purge had committed has been reported since.
    PERFORM recurring._erase_runs(
        who, ended || recurring._reports_matching(who, '$.run_id == $ids[*]', jsonb_build_object('ids', ended)));
    DELETE FROM recurring._definitions d
    WHERE d.owner = who AND d.name IS NULL AND d.definition_id = ANY (ARRAY(
        SELECT unnest(definition_ids)
        EXCEPT SELECT r.definition_id FROM recurring._runs r WHERE r.run_id = ANY (pending) AND r.owner = who));
END $$;
