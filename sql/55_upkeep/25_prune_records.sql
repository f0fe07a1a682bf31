-- Pruning what is neither a run nor a skip. Each function removes at most a batch, and returns whether there may be
-- more. The caller holds the owner's "sweep" lock.

-- Removes finished one-off jobs that have no unresolved failure. One without a start_at stays: declared again, it would
-- run again.
CREATE FUNCTION recurring._prune_one_offs(who name, cutoff timestamptz, batch integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    removed integer;
    latest timestamptz;
BEGIN
    WITH gone AS (
        DELETE FROM recurring._jobs g
        WHERE g.owner = who AND g.job_id = ANY (ARRAY(
            SELECT j.job_id FROM recurring._jobs j
            WHERE j.disposable AND j.next_run_at IS NULL AND j.owner = who AND j.since <= cutoff
              AND (SELECT d.changed_at FROM recurring._definitions d
                   WHERE d.definition_id = j.definition_id AND d.owner = who) <= cutoff
              AND (SELECT h.finished_at > cutoff OR h.unresolved FROM recurring._history h
                   WHERE h.job = j.name AND h.owner = who
                   ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1) IS NOT TRUE
              AND (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1) IS NULL
              AND recurring._named_by(who, j.name) IS NULL
            LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING g.job_id, g.name, g.definition_id, g.since
    ), retired AS (
        UPDATE recurring._definitions d SET in_force = false
        WHERE d.definition_id = ANY (ARRAY(SELECT g.definition_id FROM gone g)) AND d.owner = who
    ), recorded AS (
        INSERT INTO recurring._changes (owner, job_id, job, action, changed_at)
        SELECT who, g.job_id, g.name, 'removed', cutoff FROM gone g
    )
    SELECT count(*), max(g.since) INTO removed, latest FROM gone g;
    IF removed > 0 THEN
        UPDATE recurring._sweeps s SET pruned_one_off = greatest(s.pruned_one_off, latest) WHERE s.owner = who;
    END IF;
    RETURN removed = batch;
END $$;

-- Prunes ticks, and all that is left of removed jobs that have no run.
CREATE FUNCTION recurring._prune_records(who name, cutoff timestamptz, batch integer, present timestamptz)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    more boolean;
BEGIN
    WITH ticks AS (
        DELETE FROM recurring._ticks g WHERE g.ctid = ANY (ARRAY(
            SELECT t.ctid FROM recurring._ticks t WHERE t.owner = who AND t.ticked_at <= cutoff
            ORDER BY t.ticked_at LIMIT batch))
        RETURNING 1
    ), gone AS (
        SELECT c.job, c.job_id FROM recurring._changes c
        WHERE c.action = 'removed' AND c.owner = who AND c.changed_at > '-infinity' AND c.changed_at <= cutoff
          AND ((c.remains).job_id IS NULL OR c.changed_at < present - interval '24 hours')
          AND coalesce(
              (SELECT true FROM recurring._jobs j WHERE j.job_id = c.job_id AND j.owner = who),
              (SELECT true FROM recurring._runs r
               WHERE r.job = c.job AND r.owner = who AND r.job_id = c.job_id LIMIT 1),
              (SELECT true FROM recurring._history h
               WHERE h.job = c.job AND h.owner = who AND h.job_id = c.job_id LIMIT 1)) IS NULL
        LIMIT batch FOR UPDATE SKIP LOCKED
    ), definitions AS (
        DELETE FROM recurring._definitions d USING gone g WHERE d.name = g.job AND d.owner = who AND d.job_id = g.job_id
    ), changes AS (
        DELETE FROM recurring._changes c USING gone g WHERE c.job = g.job AND c.owner = who AND c.job_id = g.job_id
    ), marks AS (
        DELETE FROM recurring._prune_marks m
        WHERE m.owner = who AND m.job = ANY (ARRAY(
            SELECT g.job FROM gone g
            WHERE (SELECT true FROM recurring._definitions d
                   WHERE d.name = g.job AND d.owner = who AND d.job_id > g.job_id LIMIT 1) IS NULL))
    )
    SELECT batch IN ((SELECT count(*) FROM ticks), (SELECT count(*) FROM gone)) INTO more;
    RETURN more;
END $$;

-- Whether a join has no more use for an arrival. One that waits has, however old the arrival is. So has one that is
-- stuck behind an unresolved failure, because a retry must let it go on.
CREATE FUNCTION recurring._has_given_up(target recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (recurring._join_state(target, instant)).state IN ('stuck', 'by_hand', 'repeat') AND NOT EXISTS (
        SELECT FROM recurring._upstream(target.owner, target.name) step,
                    recurring._runs_ended_as(target.owner, step, 'failed', instant, instant) h
        WHERE h.unresolved);
END $$;

-- Prunes the arrivals of joins that are gone or have given up, but for what a join's own keep_history covers.
CREATE FUNCTION recurring._prune_arrivals(who name, cutoff timestamptz, batch integer, present timestamptz)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    old record;
    target recurring._jobs;
    cut_short boolean := false;
BEGIN
    FOR old IN
        SELECT a.job_id, a.scheduled_for, max(a.arrived_at) AS arrived_at, array_agg(a.ctid) AS places,
               row_number() OVER (PARTITION BY a.job_id ORDER BY a.scheduled_for) AS number,
               sum(count(*)) OVER () AS looked_at
        FROM (SELECT a.ctid, a.job_id, a.scheduled_for, a.arrived_at FROM recurring._arrivals a
              WHERE a.owner = who AND a.arrived_at > '-infinity' AND a.arrived_at <= cutoff LIMIT batch) a
        GROUP BY a.job_id, a.scheduled_for
    LOOP
        SELECT * INTO target FROM recurring._jobs j WHERE j.job_id = old.job_id AND j.owner = who
        FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            CONTINUE WHEN old.number > recurring._instants_per_tick(target)
                OR old.arrived_at > present - target.keep_history
                OR NOT recurring._has_given_up(target, old.scheduled_for);
        ELSE  -- The join is locked, or gone.
            CONTINUE WHEN EXISTS (SELECT FROM recurring._jobs j WHERE j.job_id = old.job_id AND j.owner = who);
        END IF;
        DELETE FROM recurring._arrivals a WHERE a.ctid = ANY (old.places);
        cut_short := cut_short OR old.looked_at = batch OR old.number = recurring._instants_per_tick(target);
    END LOOP;
    RETURN cut_short;
END $$;
