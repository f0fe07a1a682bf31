-- Pruning runs and skips. Those of all an owner's jobs go in one pass by age; a job with a shorter keep_history of its
-- own also gets a pass by name. The caller holds the owner's "sweep" lock. "present" is the time by which they age.

-- By the owner's setting, history from before this instant is not kept. NULL: it is kept for ever.
CREATE FUNCTION recurring._kept_since(who name, present timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings recurring._owners;
BEGIN
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who;
    RETURN CASE WHEN settings.keep_forever THEN NULL
                ELSE present - coalesce(settings.keep_history, interval '2160 hours') END;  -- 90 days
END $$;

-- The keep_history that a job had when it was removed. It still holds for the history that the job has left.
CREATE FUNCTION recurring._last_retention(who name, job_name text, removed_id bigint) RETURNS interval
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT d.keep_history
            FROM (SELECT d.definition_id, d.keep_history FROM recurring._definitions d
                  WHERE d.name = job_name AND d.owner = who AND d.job_id = removed_id OFFSET 0) d
            ORDER BY d.definition_id DESC LIMIT 1);
END $$;

CREATE FUNCTION recurring._newest_run(who name, job_name text) RETURNS SETOF bigint
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT h.run_id FROM recurring._history h WHERE h.job = job_name AND h.owner = who
    ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1;
END;

-- Deletes finished runs with their attempts, and notes for backfill how far each job's history is gone. Returns the
-- tick_id of each, which may be NULL.
CREATE FUNCTION recurring._delete_runs(who name, run_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    tick_ids bigint[];
BEGIN
    WITH gone AS (
        DELETE FROM recurring._history g
        WHERE g.ctid = ANY (ARRAY(
            SELECT h.ctid FROM recurring._history h WHERE h.run_id = ANY (run_ids) AND h.owner = who
            FOR UPDATE SKIP LOCKED))
        RETURNING g.run_id, g.job, g.definition_id, g.tick_id, g.state, g.finished_at,
                  least(g.scheduled_for, g.finished_at) AS ran_for  -- a wrong clock can leave a run of a later date
    ), attempts AS (
        DELETE FROM recurring._attempts a WHERE a.run_id = ANY (ARRAY(SELECT g.run_id FROM gone g)) AND a.owner = who
    ), definitions AS (
        DELETE FROM recurring._definitions d
        WHERE d.definition_id = ANY (ARRAY(SELECT g.definition_id FROM gone g WHERE g.job IS NULL)) AND d.owner = who
    ), marks AS (
        INSERT INTO recurring._prune_marks AS m (owner, job, pruned_until, succeeded_for, succeeded_at)
        SELECT who, g.job, max(g.ran_for), max(g.ran_for) FILTER (WHERE g.state = 'succeeded'),
               max(g.finished_at) FILTER (WHERE g.state = 'succeeded')
        FROM gone g WHERE g.job IS NOT NULL GROUP BY g.job
        ON CONFLICT (job, owner) DO UPDATE
        SET pruned_until = greatest(m.pruned_until, excluded.pruned_until),
            succeeded_for = greatest(m.succeeded_for, excluded.succeeded_for),
            succeeded_at = greatest(m.succeeded_at, excluded.succeeded_at)
    )
    SELECT coalesce(array_agg(g.tick_id), '{}') INTO tick_ids FROM gone g;
    RETURN tick_ids;
END $$;

-- Whether pruning keeps a finished run, however old: each job's last run, an unresolved failure, or one that its job's
-- own keep_history covers. It returns a set of one row so that the planner inlines it.
CREATE FUNCTION recurring._is_kept(
    who name, of_run bigint, of_job bigint, job_name text, is_unresolved boolean, ended_at timestamptz,
    present timestamptz
) RETURNS SETOF boolean
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE WHEN job_name IS NULL THEN is_unresolved ELSE coalesce(
        (SELECT is_unresolved OR (ended_at > present - j.keep_history) IS TRUE
                OR of_run = (SELECT * FROM recurring._newest_run(who, job_name))
         FROM recurring._jobs j WHERE j.job_id = of_job AND j.owner = who),
        ended_at > present - recurring._last_retention(who, job_name, of_job), false) END;
END;

-- Prunes the next finished runs between a position and a cutoff, and returns the new position. Going on from a position
-- avoids reading the runs that are kept again in every batch.
CREATE FUNCTION recurring._prune_runs(
    who name, INOUT passed_at timestamptz, INOUT passed_run_id bigint, cutoff timestamptz, cutoff_run_id bigint,
    batch integer, present timestamptz, OUT removed integer, OUT more boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    seen record;
BEGIN
    SELECT array_agg(h.run_id) FILTER (WHERE NOT h.needed) AS run_ids, count(*) AS looked_at,
           max(h.finished_at) AS last_at, (array_agg(h.run_id ORDER BY h.finished_at DESC, h.run_id DESC))[1] AS last_id
    INTO seen
    FROM (SELECT h.run_id, h.finished_at, (SELECT * FROM recurring._is_kept(
                     who, h.run_id, h.job_id, h.job, h.unresolved, h.finished_at, present)) AS needed
          FROM recurring._history h
          WHERE h.owner = who AND h.finished_at > '-infinity' AND h.finished_at BETWEEN passed_at AND cutoff
            AND (h.finished_at, h.run_id) > (passed_at, passed_run_id)
            AND (h.finished_at, h.run_id) <= (cutoff, cutoff_run_id)
          ORDER BY h.finished_at, h.run_id LIMIT batch) h;
    passed_at := coalesce(seen.last_at, passed_at);
    passed_run_id := coalesce(seen.last_id, passed_run_id);
    more := seen.looked_at = batch;
    removed := cardinality(recurring._delete_runs(who, seen.run_ids));
END $$;

-- The same for skips. It keeps those that health still reports, and what a job's own keep_history covers.
CREATE FUNCTION recurring._prune_skips(
    who name, INOUT passed_at timestamptz, cutoff timestamptz, batch integer, present timestamptz, OUT more boolean
)
LANGUAGE plpgsql AS $$
BEGIN
    WITH seen AS MATERIALIZED (
        SELECT s.ctid AS place, s.recorded_at, coalesce(
                   (SELECT s.unresolved AND s.reason IN ('missed', 'late')
                           OR (s.recorded_at > present - j.keep_history) IS TRUE
                    FROM recurring._jobs j WHERE j.job_id = s.job_id AND j.owner = who),
                   s.recorded_at > present - recurring._last_retention(who, s.job, s.job_id)) AS needed
        FROM recurring._skips s
        WHERE s.owner = who AND s.recorded_at > '-infinity' AND s.recorded_at > passed_at AND s.recorded_at <= cutoff
        ORDER BY s.recorded_at FETCH FIRST (batch) ROWS WITH TIES
    ), gone AS (
        DELETE FROM recurring._skips g WHERE g.ctid = ANY (ARRAY(
            SELECT s.ctid FROM recurring._skips s
            WHERE s.ctid = ANY (ARRAY(SELECT e.place FROM seen e WHERE e.needed IS NOT TRUE)) FOR UPDATE SKIP LOCKED))
    )
    SELECT coalesce(max(e.recorded_at), passed_at), count(*) >= batch INTO passed_at, more FROM seen e;
END $$;

-- Prunes a batch of one job's runs and skips up to a cutoff, and the ticks that made nothing else. It keeps what
-- _prune_runs and _prune_skips keep for health and as the last run.
CREATE FUNCTION recurring._prune_job(
    who name, job_name text, cutoff timestamptz, cutoff_run_id bigint, batch integer,
    OUT runs integer, OUT skips integer
)
LANGUAGE plpgsql AS $$
DECLARE
    tick_ids CONSTANT bigint[] := recurring._delete_runs(who, ARRAY(
        SELECT h.run_id FROM recurring._history h
        WHERE h.job = job_name AND h.owner = who AND h.finished_at <= cutoff AND NOT h.unresolved
          AND (h.finished_at, h.run_id) <= (cutoff, cutoff_run_id)
          AND h.run_id <> (SELECT * FROM recurring._newest_run(who, job_name))
        ORDER BY h.finished_at, h.run_id LIMIT batch));
    tick_times timestamptz[];
BEGIN
    WITH gone AS (
        DELETE FROM recurring._skips g WHERE g.ctid = ANY (ARRAY(
            SELECT s.ctid FROM recurring._skips s
            WHERE s.job = job_name AND s.owner = who AND s.last_occurrence <= cutoff
              AND (s.recorded_at <= cutoff) IS TRUE AND NOT (s.unresolved AND s.reason IN ('missed', 'late'))
            LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING g.recorded_at, g.tick_id
    ), made AS (
        SELECT tick_ids || ARRAY(SELECT g.tick_id FROM gone g) AS by_ticks
    ), counted AS (
        UPDATE recurring._ticks t
        SET pruned_runs = t.pruned_runs + cardinality(array_positions((TABLE made), t.tick_id))
        WHERE t.tick_id = ANY ((TABLE made)::bigint[]) AND t.owner COLLATE "POSIX" = who
        RETURNING t.ticked_at
    )
    SELECT ARRAY(SELECT g.recorded_at FROM gone g UNION TABLE counted), (SELECT count(*) FROM gone)
    INTO tick_times, skips;
    runs := cardinality(tick_ids);

    -- A tick's skips are recorded with its time.
    DELETE FROM recurring._ticks t
    WHERE t.owner = who AND t.ticked_at = ANY (tick_times) AND t.pruned_runs >= t.enqueued
      AND (SELECT true FROM recurring._skips s
           WHERE s.owner = who AND s.recorded_at > '-infinity' AND s.recorded_at = t.ticked_at LIMIT 1) IS NULL;
END $$;

-- Prunes the next jobs that have a keep_history of their own, about a batch of rows in all. Returns the id to go on
-- after, which is 0 after the last job.
CREATE FUNCTION recurring._prune_by_own_retention(
    who name, INOUT after_id bigint, batch integer, present timestamptz, OUT removed integer, OUT more boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    max_jobs CONSTANT integer := 500;
    due record;
    pruned record;
    budget integer := batch;
    looked_at integer := 0;
BEGIN
    removed := 0;
    more := false;
    FOR due IN
        SELECT j.job_id, j.name, cutoff, coalesce(
                   (SELECT true FROM recurring._history h
                    WHERE h.job = j.name AND h.owner = who AND h.finished_at <= cutoff
                    ORDER BY h.finished_at, h.run_id LIMIT 1),
                   (SELECT true FROM recurring._skips s
                    WHERE s.job = j.name AND s.owner = who AND s.last_occurrence <= cutoff LIMIT 1)) AS has_old_rows
        FROM recurring._jobs j, LATERAL (SELECT present - j.keep_history) c(cutoff)
        WHERE j.keep_history IS NOT NULL AND j.owner = who AND j.job_id > after_id ORDER BY j.job_id LIMIT max_jobs
    LOOP
        IF due.has_old_rows THEN
            pruned := recurring._prune_job(who, due.name, due.cutoff, 9223372036854775807, budget);
            removed := removed + pruned.runs;
            budget := budget - pruned.runs - pruned.skips;
            more := budget <= 0;
            IF more THEN
                RETURN;
            END IF;
        END IF;
        after_id := due.job_id;
        looked_at := looked_at + 1;
    END LOOP;
    after_id := CASE WHEN looked_at = max_jobs THEN after_id ELSE 0 END;
END $$;
