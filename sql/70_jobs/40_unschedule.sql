-- Removes a job, and returns whether there was one. The caller checks that no other job names it. With may_return, the
-- record of the removal holds what _restore_job needs to undo it.
CREATE FUNCTION recurring._remove_job(who name, removed_id bigint, may_return boolean, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
    cancelled bigint[];
    failures bigint[];
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = removed_id AND j.owner = who FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM recurring._notice_if_declared(job) WHERE NOT may_return;
    -- Cancelling comes first. _catch_up would delete the waiting runs, and they could then not be restored.
    cancelled := recurring._cancel_waiting(who, job.name, job.job_id, at);
    PERFORM recurring._catch_up(job, 'drop', 'removed', at);
    failures := recurring._resolve_failures(who, job.name, NULL);
    IF job.passive THEN
        PERFORM recurring._relink(job, recurring._leaders(job), NULL);
        -- A join that may return keeps its arrivals, or pruning removes them.
        PERFORM recurring._recount_arrivals(job, CASE WHEN may_return THEN job.after_all END);
        -- The runs that it is owed are forgotten at the next look, unless it has returned by then.
        UPDATE recurring._owed_runs o SET check_at = at + interval '24 hours'
        WHERE o.job_id = job.job_id AND o.owner = who;
    END IF;
    DELETE FROM recurring._jobs j WHERE j.job_id = job.job_id AND j.owner = who;
    UPDATE recurring._definitions d SET in_force = false WHERE d.definition_id = job.definition_id AND d.owner = who;
    INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, remains, closed_runs)
    VALUES (who, job.job_id, job.name, 'removed', at, recurring._arguments(recurring._definition(job)),
            CASE WHEN may_return THEN job END, CASE WHEN may_return THEN cancelled || failures END);
    RETURN true;
END $$;

CREATE FUNCTION recurring._unschedule(who name, job_name text, removed_id bigint, purge boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(who);
    removed boolean;
BEGIN
    IF purge THEN
        PERFORM pg_advisory_xact_lock(recurring._lock_key('sweep', who));
    END IF;
    removed := recurring._remove_job(who, removed_id, false, at);
    IF removed THEN
        PERFORM recurring._check_not_named(who, job_name);
    END IF;
    -- Another transaction may have just scheduled a new job of that name.
    IF purge AND NOT EXISTS (SELECT FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who) THEN
        RETURN recurring._purge(who, job_name, at);
    END IF;
    RETURN removed;
END $$;

CREATE FUNCTION recurring.unschedule(name text, owner name DEFAULT current_user, purge boolean DEFAULT false)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN recurring._unschedule(owner, name,
        (SELECT j.job_id FROM recurring._jobs j WHERE j.name = unschedule.name AND j.owner = unschedule.owner), purge);
END $$;
COMMENT ON FUNCTION recurring.unschedule(text, name, boolean) IS
    'Removes a job and cancels its waiting runs. A running attempt is its last, and history stays. With purge, that '
    'attempt is cancelled and all history under the name is erased. Returns false if there was nothing to remove.';

CREATE FUNCTION recurring.unschedule(job_id bigint, purge boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job record;
BEGIN
    SELECT j.owner, j.name INTO job FROM recurring._jobs j WHERE j.job_id = unschedule.job_id
    ORDER BY j.owner <> current_user LIMIT 1;
    IF NOT FOUND AND purge THEN
        SELECT c.owner, c.job AS name INTO job FROM recurring._changes c
        WHERE c.action = 'removed' AND c.changed_at > '-infinity' AND c.job_id = unschedule.job_id
        ORDER BY c.owner <> current_user LIMIT 1;
    END IF;
    RETURN recurring._unschedule(coalesce(job.owner, current_user), job.name, job_id, purge);
END $$;
COMMENT ON FUNCTION recurring.unschedule(bigint, boolean) IS 'Removes the job with this id. See unschedule(name).';
