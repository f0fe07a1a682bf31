-- Joins: jobs with after_all, which get one run for an instant once all their leaders have succeeded for it.
--
-- Two leaders that commit at the same moment cannot see each other, so neither can decide whether it is the last. Each
-- only inserts an arrival and a wake-up. The next tick or claim counts the arrivals under the join's lock, and deletes
-- them in the transaction that adds the run.

-- Looks at a batch of the instants for which a locked join has new arrivals, and adds the runs that are due.
CREATE FUNCTION recurring._advance_joins(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := recurring._instants_per_tick(target);
    instants CONSTANT timestamptz[] := ARRAY(
        SELECT a.scheduled_for FROM recurring._arrivals a
        WHERE a.job_id = target.job_id AND a.owner = target.owner AND NOT a.checked LIMIT batch);
    found_one record;
BEGIN
    -- The states and the rows come from one snapshot. An arrival that commits later keeps its own wake-up.
    FOR found_one IN
        SELECT i.instant, recurring._join_outcome(target, i.instant) AS state, a.places, a.is_backfill
        FROM (SELECT DISTINCT unnest(instants) AS instant ORDER BY 1) i, LATERAL (
            SELECT array_agg(a.ctid) AS places, bool_or(a.is_backfill) AS is_backfill FROM recurring._arrivals a
            WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity'
              AND a.scheduled_for = i.instant) a
    LOOP
        IF found_one.state IS NULL THEN
            UPDATE recurring._arrivals a SET checked = true
            WHERE a.ctid = ANY (found_one.places) AND a.checked IS NOT TRUE;
            CONTINUE;
        END IF;
        DELETE FROM recurring._arrivals a WHERE a.ctid = ANY (found_one.places);
        IF found_one.state = 'complete' AND recurring._leaders(target) IS NOT NULL
           AND recurring._follows_at(target, found_one.instant) THEN
            PERFORM recurring._add_run(target, 'after', found_one.instant, at, backfilled => found_one.is_backfill);
        END IF;
    END LOOP;
    IF cardinality(instants) = batch THEN
        INSERT INTO recurring._wakeups (owner, job) VALUES (target.owner, target.name);
    END IF;
END $$;

-- After a locked join's leaders have changed: drops the arrivals of those that it no longer has, and has the rest
-- counted again by the next _advance_joins.
CREATE FUNCTION recurring._recount_arrivals(target recurring._jobs, leaders text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._arrivals a
    WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity'
      AND (a.leader = ANY (leaders)) IS NOT TRUE;
    UPDATE recurring._arrivals a SET checked = false
    WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity';
END $$;

-- A leader whose transaction is older than a change of its followers goes by the old links. It can complete a join
-- without leaving an arrival, or leave one for a job that is no longer a join. No wake-up follows that up, so each
-- sweep looks at the owner's newest hundred arrivals.
CREATE FUNCTION recurring._advance_overlooked_joins(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    overlooked record;
BEGIN
    FOR overlooked IN
        SELECT j.job, a.instants
        FROM (SELECT a.job_id, array_agg(a.scheduled_for) AS instants
              FROM (SELECT DISTINCT a.job_id, a.scheduled_for
                    FROM (SELECT a.job_id, a.scheduled_for FROM recurring._arrivals a
                          WHERE a.owner = who AND a.arrived_at > '-infinity' ORDER BY a.arrived_at DESC LIMIT 100) a
                    OFFSET 0) a
              WHERE (SELECT recurring._join_outcome(j, a.scheduled_for) = 'complete' FROM recurring._jobs j
                     WHERE j.job_id = a.job_id AND j.owner = who)
              GROUP BY a.job_id) a,
             LATERAL (SELECT j AS job FROM recurring._jobs j WHERE j.job_id = a.job_id AND j.owner = who
                      FOR NO KEY UPDATE SKIP LOCKED) j
    LOOP
        UPDATE recurring._arrivals a SET checked = false
        WHERE a.job_id = (overlooked.job).job_id AND a.owner = who AND a.scheduled_for > '-infinity'
          AND a.scheduled_for = ANY (overlooked.instants);
        PERFORM recurring._advance_joins(overlooked.job, at);
    END LOOP;
END $$;
