-- Pruning history. Each function removes at most "batch" rows and returns whether there may be more.

-- History from before this instant is not kept. NULL: it is kept for ever.
CREATE FUNCTION recurring._kept_since(who name, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings recurring._owners;
BEGIN
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who;
    RETURN CASE WHEN settings.keep_forever THEN NULL
                ELSE at - coalesce(settings.keep_history, interval '2160 hours') END;  -- 90 days
END $$;

-- Removes finished one-off jobs. One without a start_at stays: declared again, it would run again.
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
              AND (SELECT h.finished_at > cutoff FROM recurring._history h WHERE h.job = j.name AND h.owner = who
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

-- Prunes the next finished runs between a position and a cutoff, and returns the new position. Each job's last run and
-- its unresolved failures are kept, and going on from a position avoids reading those again in every batch.
CREATE FUNCTION recurring._prune_runs(
    who name, INOUT passed_at timestamptz, INOUT passed_run_id bigint, cutoff timestamptz, cutoff_run_id bigint,
    batch integer, OUT removed integer, OUT more boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    seen record;
    pruned record;
BEGIN
    SELECT array_agg(h.run_id) FILTER (WHERE h.needed IS NOT TRUE) AS run_ids, count(*) AS looked_at,
           max(h.finished_at) AS last_at, (array_agg(h.run_id ORDER BY h.finished_at DESC, h.run_id DESC))[1] AS last_id
    INTO seen
    FROM (SELECT h.run_id, h.finished_at,
                 (SELECT h.unresolved OR h.run_id = (
                      SELECT l.run_id FROM recurring._history l WHERE l.job = h.job AND l.owner = who
                      ORDER BY l.finished_at DESC, l.run_id DESC LIMIT 1)
                  FROM recurring._jobs j WHERE j.job_id = h.job_id AND j.owner = who) AS needed
          FROM recurring._history h
          WHERE h.owner = who AND h.finished_at > '-infinity' AND h.finished_at BETWEEN passed_at AND cutoff
            AND (h.finished_at, h.run_id) > (passed_at, passed_run_id)
            AND (h.finished_at, h.run_id) <= (cutoff, cutoff_run_id)
          ORDER BY h.finished_at, h.run_id LIMIT batch) h;
    passed_at := coalesce(seen.last_at, passed_at);
    passed_run_id := coalesce(seen.last_id, passed_run_id);
    more := seen.looked_at = batch;

    WITH gone AS (
        DELETE FROM recurring._history g
        WHERE g.ctid = ANY (ARRAY(
            SELECT h.ctid FROM recurring._history h WHERE h.run_id = ANY (seen.run_ids) AND h.owner = who
            FOR UPDATE SKIP LOCKED))
        RETURNING g.run_id, g.job, g.definition_id, g.scheduled_for, g.finished_at
    ), attempts AS (
        DELETE FROM recurring._attempts a WHERE a.run_id = ANY (ARRAY(SELECT g.run_id FROM gone g)) AND a.owner = who
    ), actions AS (
        DELETE FROM recurring._definitions d
        WHERE d.definition_id = ANY (ARRAY(SELECT g.definition_id FROM gone g WHERE g.job IS NULL)) AND d.owner = who
    )
    SELECT count(*) AS runs, max(g.finished_at) FILTER (WHERE g.job IS NOT NULL) AS finished,
           max(g.scheduled_for) FILTER (WHERE g.job IS NOT NULL) AS scheduled
    INTO pruned FROM gone g;
    removed := pruned.runs;
    IF pruned.finished IS NOT NULL THEN
        UPDATE recurring._sweeps s
        SET pruned_finished = greatest(s.pruned_finished, pruned.finished),
            pruned_scheduled = greatest(s.pruned_scheduled, pruned.scheduled)
        WHERE s.owner = who;
    END IF;
END $$;

-- Prunes skips and ticks, and the definitions and changes of jobs that were removed and have no run left.
CREATE FUNCTION recurring._prune_records(who name, cutoff timestamptz, batch integer, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    more boolean;
BEGIN
    WITH skips AS (
        DELETE FROM recurring._skips g WHERE g.ctid = ANY (ARRAY(
            SELECT s.ctid FROM recurring._skips s
            WHERE s.owner = who AND s.recorded_at > '-infinity' AND s.recorded_at <= cutoff
            LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), ticks AS (
        DELETE FROM recurring._ticks g WHERE g.ctid = ANY (ARRAY(
            SELECT t.ctid FROM recurring._ticks t WHERE t.owner = who AND t.ticked_at <= cutoff
            ORDER BY t.ticked_at LIMIT batch))
        RETURNING 1
    ), gone AS (
        SELECT c.job, c.job_id FROM recurring._changes c
        WHERE c.action = 'removed' AND c.owner = who AND c.changed_at > '-infinity' AND c.changed_at <= cutoff
          AND ((c.remains).job_id IS NULL OR c.changed_at < at - interval '24 hours')
          AND coalesce(
              (SELECT true FROM recurring._jobs j WHERE j.job_id = c.job_id AND j.owner = who),
              (SELECT true FROM recurring._runs r
                  WHERE r.job = c.job AND r.owner = who AND r.job_id = c.job_id LIMIT 1),
              (SELECT true FROM recurring._history h WHERE h.job = c.job AND h.owner = who AND h.job_id = c.job_id
               LIMIT 1)) IS NULL
        LIMIT batch FOR UPDATE SKIP LOCKED
    ), definitions AS (
        DELETE FROM recurring._definitions d USING gone g WHERE d.name = g.job AND d.owner = who AND d.job_id = g.job_id
    ), changes AS (
        DELETE FROM recurring._changes c USING gone g WHERE c.job = g.job AND c.owner = who AND c.job_id = g.job_id
    )
    SELECT batch IN ((SELECT count(*) FROM skips), (SELECT count(*) FROM ticks), (SELECT count(*) FROM gone)) INTO more;
    RETURN more;
END $$;

CREATE FUNCTION recurring.prune(
    older_than interval DEFAULT NULL, keep_rows integer DEFAULT NULL, owner name DEFAULT current_user
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch CONSTANT integer := 10000;
    who CONSTANT name := prune.owner;
    at CONSTANT timestamptz := recurring._enter(who);
    cutoff timestamptz;
    cutoff_run_id bigint := 9223372036854775807;
    bound record;
    pass record;
    total bigint := 0;
BEGIN
    cutoff := CASE WHEN older_than IS NOT NULL THEN at - recurring._duration('older_than', older_than, true)
                   WHEN keep_rows IS NOT NULL THEN at
                   ELSE recurring._kept_since(who, at) END;
    IF keep_rows IS NOT NULL THEN
        PERFORM recurring._check_at_least('keep_rows', keep_rows, 0);
        SELECT h.finished_at, h.run_id INTO bound FROM recurring._history h
        WHERE h.owner = who AND h.finished_at > '-infinity'
        ORDER BY h.finished_at DESC, h.run_id DESC OFFSET keep_rows LIMIT 1;
        IF (bound.finished_at > cutoff) IS NOT TRUE THEN
            cutoff := bound.finished_at;
            cutoff_run_id := bound.run_id;
        END IF;
    END IF;
    IF cutoff IS NULL THEN
        RETURN 0;
    END IF;

    PERFORM pg_advisory_xact_lock(recurring._lock_key('sweep', who));
    INSERT INTO recurring._sweeps (owner) VALUES (who) ON CONFLICT DO NOTHING;
    WHILE recurring._prune_one_offs(who, cutoff, batch) LOOP END LOOP;
    pass := recurring._prune_runs(who, '-infinity', 0, cutoff, cutoff_run_id, batch);
    LOOP
        total := total + pass.removed;
        EXIT WHEN NOT pass.more;
        pass := recurring._prune_runs(who, pass.passed_at, pass.passed_run_id, cutoff, cutoff_run_id, batch);
    END LOOP;
    WHILE recurring._prune_records(who, cutoff, batch, at) LOOP END LOOP;
    RETURN total;
END $$;
COMMENT ON FUNCTION recurring.prune IS
    'Removes history older than an interval (default: keep_history), or all but the newest keep_rows runs; given both, '
    'only what both allow. Each job keeps its last run and its unresolved failures. '
    'Returns the number of runs removed.';
