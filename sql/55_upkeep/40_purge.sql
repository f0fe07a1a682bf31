-- Erasing what is left of a removed job. The caller holds the owner's "sweep" lock.

-- Whether a run of another job tells of this one: through on_failure, with the failed run as its args, or through
-- on_problem, with lists of problems.
CREATE FUNCTION recurring._tells_of(run_args jsonb, job_name text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN run_args ->> 'job' = job_name
    OR jsonb_path_exists(run_args, '$.*[*] ? (@.job == $name)', jsonb_build_object('name', job_name));

-- The problems in a list of _reports that are not about a job.
CREATE FUNCTION recurring._without_job(problems jsonb, job_name text) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN problems - ARRAY(SELECT p.key FROM jsonb_each(problems) p WHERE p.value ->> 'job' = job_name);

CREATE FUNCTION recurring._erase_runs(who name, run_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._history h WHERE h.run_id = ANY (run_ids) AND h.owner = who;
    DELETE FROM recurring._attempts a WHERE a.run_id = ANY (run_ids) AND a.owner = who;
END $$;

-- Erases everything under a name that no job has, with the runs that tell of it. Returns whether there was anything.
-- An unfinished run has to stay until it has stopped, so it is cancelled and left to _finish_purges.
CREATE FUNCTION recurring._purge(who name, job_name text, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    names CONSTANT text[] := ARRAY(
        SELECT unnest(ARRAY[d.name, d.on_failure]) FROM recurring._definitions d
        WHERE d.name = job_name AND d.owner = who
        UNION SELECT o.on_problem FROM recurring._owners o WHERE o.owner = who);
    unfinished CONSTANT recurring._runs[] := ARRAY(
        SELECT r FROM recurring._runs r
        WHERE r.job = ANY (names) AND r.owner = who
          AND (r.job = job_name OR r.no_followups AND recurring._tells_of(r.args, job_name)));
BEGIN
    IF (job_name = ANY (names)) IS NOT TRUE THEN
        RETURN false;
    END IF;
    PERFORM recurring._erase_runs(who, ARRAY(
        SELECT h.run_id FROM recurring._history h
        WHERE h.job = ANY (names) AND h.owner = who
          AND (h.job = job_name OR h.no_followups AND recurring._tells_of(h.args, job_name))
        UNION ALL SELECT r.run_id FROM unnest(unfinished) r));
    DELETE FROM recurring._skips s WHERE s.job = job_name AND s.owner = who;
    DELETE FROM recurring._changes c WHERE c.job = job_name AND c.owner = who;
    DELETE FROM recurring._prune_marks m WHERE m.job = job_name AND m.owner = who;
    UPDATE recurring._reports r
    SET reported = recurring._without_job(r.reported, job_name), earlier = recurring._without_job(r.earlier, job_name)
    WHERE r.owner = who;
    -- Without a name, the definition of a running attempt is no longer part of "changes".
    UPDATE recurring._definitions d SET name = NULL
    WHERE d.definition_id = ANY (ARRAY(SELECT r.definition_id FROM unnest(unfinished) r WHERE r.job = job_name))
      AND d.owner = who;
    DELETE FROM recurring._definitions d WHERE d.name = job_name AND d.owner = who;
    INSERT INTO recurring._changes (owner, job, action, changed_at) VALUES (who, job_name, 'purged', at);

    IF cardinality(unfinished) > 0 THEN
        INSERT INTO recurring._cancel_requests (run_id, owner) SELECT r.run_id, who FROM unnest(unfinished) r;
        INSERT INTO recurring._wakeups (owner, job, run_id) SELECT who, r.job, r.run_id FROM unnest(unfinished) r;
        INSERT INTO recurring._sweeps AS s (owner, runs_to_purge)
        VALUES (who, ARRAY(SELECT r.run_id FROM unnest(unfinished) r))
        ON CONFLICT (owner) DO UPDATE SET runs_to_purge = s.runs_to_purge || excluded.runs_to_purge;
        PERFORM recurring._wake_agents();
    END IF;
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
    PERFORM recurring._erase_runs(who, ended);
    DELETE FROM recurring._definitions d
    WHERE d.owner = who AND d.name IS NULL AND d.definition_id = ANY (ARRAY(
        SELECT unnest(definition_ids)
        EXCEPT SELECT r.definition_id FROM recurring._runs r WHERE r.run_id = ANY (pending) AND r.owner = who));
    UPDATE recurring._sweeps s
    SET runs_to_purge = nullif(ARRAY(SELECT unnest(pending) EXCEPT SELECT unnest(ended)), '{}')
    WHERE s.owner = who;
END $$;
