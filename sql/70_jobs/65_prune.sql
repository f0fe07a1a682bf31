-- Pruning on request. Ticks do the same by keep_history, in small batches: see 55_upkeep.

-- The newest finished run beyond the first keep_rows, of some jobs or of all. NULL if there are no more than those.
CREATE FUNCTION recurring._first_run_beyond(
    who name, job_names text[], keep_rows integer, OUT finished_at timestamptz, OUT run_id bigint
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF job_names IS NULL THEN
        SELECT h.finished_at, h.run_id INTO finished_at, run_id FROM recurring._history h
        WHERE h.owner = who AND h.finished_at > '-infinity'
        ORDER BY h.finished_at DESC, h.run_id DESC OFFSET keep_rows LIMIT 1;
    ELSE
        SELECT h.finished_at, h.run_id INTO finished_at, run_id
        FROM (SELECT DISTINCT unnest(job_names)) n(name), LATERAL (
            SELECT h.finished_at, h.run_id FROM recurring._history h WHERE h.job = n.name AND h.owner = who
            ORDER BY h.finished_at DESC, h.run_id DESC LIMIT keep_rows + 1::bigint) h
        ORDER BY h.finished_at DESC, h.run_id DESC OFFSET keep_rows LIMIT 1;
    END IF;
END $$;

-- Prunes all of an owner's history up to a cutoff, but for the keys. Returns the number of runs.
CREATE FUNCTION recurring._prune_all(
    who name, cutoff timestamptz, cutoff_run_id bigint, batch integer, present timestamptz
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    runs record;
    skips record;
    total bigint;
BEGIN
    WHILE recurring._prune_one_offs(who, cutoff, batch) LOOP END LOOP;
    runs := recurring._prune_runs(who, '-infinity', 0, cutoff, cutoff_run_id, batch, present);
    total := runs.removed;
    WHILE runs.more LOOP
        runs := recurring._prune_runs(who, runs.passed_at, runs.passed_run_id, cutoff, cutoff_run_id, batch, present);
        total := total + runs.removed;
    END LOOP;
    skips := recurring._prune_skips(who, '-infinity', cutoff, batch, present);
    WHILE skips.more LOOP
        skips := recurring._prune_skips(who, skips.passed_at, cutoff, batch, present);
    END LOOP;
    WHILE recurring._prune_records(who, cutoff, batch, present) LOOP END LOOP;
    RETURN total;
END $$;

-- The same for one job's runs and skips.
CREATE FUNCTION recurring._prune_all_of(
    who name, job_name text, cutoff timestamptz, cutoff_run_id bigint, batch integer
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    pruned record;
    total bigint := 0;
BEGIN
    LOOP
        pruned := recurring._prune_job(who, job_name, cutoff, cutoff_run_id, batch);
        total := total + pruned.runs;
        EXIT WHEN pruned.runs < batch AND pruned.skips < batch;
    END LOOP;
    RETURN total;
END $$;

CREATE FUNCTION recurring.prune(
    older_than interval DEFAULT NULL, keep_rows integer DEFAULT NULL, owner name DEFAULT current_user,
    jobs text[] DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch CONSTANT integer := 10000;
    who CONSTANT name := prune.owner;
    at CONSTANT timestamptz := recurring._enter(who);
    -- A jump of the clock makes every job due, so one that prunes must be as careful as a tick.
    present CONSTANT timestamptz := CASE WHEN starts_with(current_setting('application_name'), 'pg_recurring run ')
                                         THEN recurring._retention_clock(who, at) ELSE at END;
    by_settings CONSTANT boolean := older_than IS NULL AND keep_rows IS NULL;
    age_cutoff CONSTANT timestamptz := CASE
        WHEN by_settings THEN recurring._kept_since(who, present)
        WHEN older_than IS NOT NULL THEN present - recurring._duration('older_than', older_than, true) END;
    cutoff timestamptz := age_cutoff;
    cutoff_run_id bigint := 9223372036854775807;
    bound record;
    total bigint := 0;
BEGIN
    IF keep_rows IS NOT NULL THEN
        PERFORM recurring._check_at_least('keep_rows', keep_rows, 0);
        bound := recurring._first_run_beyond(who, jobs, keep_rows);
        IF (bound.finished_at > age_cutoff) IS NOT TRUE THEN
            cutoff := bound.finished_at;
            cutoff_run_id := bound.run_id;
        END IF;
    END IF;
    PERFORM pg_advisory_xact_lock(recurring._lock_key('sweep', who));
    INSERT INTO recurring._sweeps (owner) VALUES (who) ON CONFLICT DO NOTHING;
    PERFORM recurring._finish_purges(who);

    IF jobs IS NULL THEN
        total := CASE WHEN cutoff IS NULL THEN 0
                      ELSE recurring._prune_all(who, cutoff, cutoff_run_id, batch, present) END;
        WHILE recurring._prune_arrivals(who, age_cutoff, batch, present) LOOP END LOOP;
        WHILE recurring._prune_requests(who, age_cutoff, batch, present) LOOP END LOOP;
    END IF;
    RETURN total + (
        SELECT coalesce(sum(recurring._prune_all_of(
            who, n.name, coalesce(CASE WHEN by_settings THEN present - j.keep_history END, cutoff), cutoff_run_id,
            batch)), 0)
        FROM (SELECT unnest(jobs)
              UNION
              SELECT j.name FROM recurring._jobs j
              WHERE jobs IS NULL AND by_settings AND j.keep_history IS NOT NULL AND j.owner = who) n(name)
        LEFT JOIN recurring._jobs j ON j.name = n.name AND j.owner = who);
END $$;
COMMENT ON FUNCTION recurring.prune IS
    'Removes history older than an interval (default: keep_history), or all but the newest keep_rows runs; given both, '
    'only what both allow. With "jobs" it looks only at those. Each job keeps its last run and its unresolved '
    'failures, and keys go by age alone. Returns the number of runs removed.';
