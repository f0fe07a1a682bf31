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
DECLARE
    standing CONSTANT record := recurring._join_state(target, instant);
BEGIN
    RETURN standing.state IN ('stuck', 'repeat') AND NOT EXISTS (
        SELECT FROM unnest(standing.missing) leader, LATERAL (
            SELECT FROM recurring._history h
            WHERE h.unresolved AND h.owner = target.owner AND h.job COLLATE "POSIX" = leader
              AND h.scheduled_for = instant LIMIT 1) failure);
END $$;

-- Prunes the arrivals of joins that are gone or have given up, but for what a join's own keep_history covers.
CREATE FUNCTION recurring._prune_arrivals(who name, cutoff timestamptz, batch integer, present timestamptz)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    removed integer;
BEGIN
    DELETE FROM recurring._arrivals g WHERE g.ctid = ANY (ARRAY(
        SELECT a.ctid
        FROM (SELECT a.ctid, a.job_id, a.scheduled_for, a.arrived_at FROM recurring._arrivals a
              WHERE a.owner = who AND a.arrived_at > '-infinity' AND a.arrived_at <= cutoff LIMIT batch) a
        -- The second subquery tells a join that is locked from one that is gone.
        WHERE coalesce(
            (SELECT (a.arrived_at > present - j.keep_history) IS NOT TRUE
                    AND recurring._has_given_up(j, a.scheduled_for)
             FROM recurring._jobs j WHERE j.job_id = a.job_id AND j.owner = who FOR NO KEY UPDATE SKIP LOCKED),
            (SELECT false FROM recurring._jobs j WHERE j.job_id = a.job_id AND j.owner = who), true)));
    GET DIAGNOSTICS removed = ROW_COUNT;
    RETURN removed = batch;
END $$;
