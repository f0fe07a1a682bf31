-- A sweep is one batch of each kind of upkeep. Ticks make one a minute, or more while there is a backlog. Like the rest
-- of a tick it waits for no lock: what another transaction has locked is left for a later sweep.

-- Prunes a batch of each kind, and moves the positions in a sweep's state on. If there may be more, the next sweep is
-- due at once.
CREATE FUNCTION recurring._sweep_history(INOUT sweep recurring._sweeps, batch integer, at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    who CONSTANT name := sweep.owner;
    present CONSTANT timestamptz := recurring._retention_clock(who, at);
    cutoff CONSTANT timestamptz := recurring._kept_since(who, present);
    jobs record;
    runs record;
    skips record;
    more boolean;
BEGIN
    jobs := recurring._prune_by_own_retention(who, sweep.pruned_job_id, batch, present);
    sweep.pruned_job_id := jobs.after_id;
    sweep.next_sweep_at := CASE WHEN jobs.more THEN at END;
    IF cutoff IS NULL THEN
        RETURN;
    END IF;

    more := recurring._prune_one_offs(who, cutoff, batch) OR jobs.more;
    runs := recurring._prune_runs(
        who, sweep.passed_at, sweep.passed_run_id, cutoff, 9223372036854775807, batch, present);
    skips := recurring._prune_skips(who, sweep.skips_passed_at, cutoff, batch, present);
    more := recurring._prune_records(who, cutoff, batch, present) OR more;
    more := recurring._prune_arrivals(who, cutoff, batch, present) OR more;
    more := recurring._prune_requests(who, cutoff, batch, present) OR more OR runs.more OR skips.more;
    sweep.passed_at := runs.passed_at;
    sweep.passed_run_id := runs.passed_run_id;
    sweep.skips_passed_at := skips.passed_at;
    -- Once a day pruning starts from the beginning again, since what it kept may no longer be needed.
    IF NOT runs.more AND NOT skips.more
       AND at NOT BETWEEN sweep.pass_started_at AND sweep.pass_started_at + interval '24 hours' THEN
        more := more OR isfinite(sweep.passed_at) OR isfinite(sweep.skips_passed_at);
        sweep.pass_started_at := at;
        sweep.passed_at := '-infinity'::timestamptz;
        sweep.skips_passed_at := '-infinity'::timestamptz;
    END IF;
    sweep.next_sweep_at := CASE WHEN more THEN at END;
END $$;

CREATE FUNCTION recurring._sweep(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 1000;
    sweep recurring._sweeps;
    more boolean;
BEGIN
    IF NOT pg_try_advisory_xact_lock(recurring._lock_key('sweep', who)) THEN
        RETURN;
    END IF;
    INSERT INTO recurring._sweeps (owner) VALUES (who) ON CONFLICT DO NOTHING;
    SELECT * INTO sweep FROM recurring._sweeps s WHERE s.owner = who;
    sweep := recurring._sweep_history(recurring._observe_clock(sweep, at), batch, at);
    more := sweep.next_sweep_at IS NOT NULL;

    IF (sweep.repair_at > at) IS NOT TRUE THEN
        more := recurring._clamp_history(who, batch, at) OR more;
        sweep.reviewed_job_id := recurring._repair_cursors(who, sweep.reviewed_job_id, at);
    END IF;
    IF sweep.repair_at <= at THEN
        sweep.repair_at := CASE WHEN NOT recurring._reinstate_pauses(who, at) THEN at
                                WHEN recurring._clamp_records(who, at) THEN at END;
    END IF;

    DELETE FROM recurring._agents g WHERE g.ctid = ANY (ARRAY(
        SELECT a.ctid FROM recurring._agents a WHERE a.owner = who AND a.alive_until < at - interval '24 hours'
        FOR UPDATE SKIP LOCKED));
    DELETE FROM recurring._cancel_requests g WHERE g.ctid = ANY (ARRAY(
        SELECT c.ctid FROM recurring._cancel_requests c
        WHERE c.owner = who AND (SELECT true FROM recurring._runs r WHERE r.run_id = c.run_id AND r.owner = who) IS NULL
        FOR UPDATE SKIP LOCKED));

    PERFORM recurring._advance_overlooked_joins(who, at);
    more := recurring._resolve_skips(who, batch) OR more;
    PERFORM recurring._report_problems(who, at);

    UPDATE recurring._sweeps s
    SET swept_at = at, reviewed_job_id = sweep.reviewed_job_id, pruned_job_id = sweep.pruned_job_id,
        pass_started_at = sweep.pass_started_at, passed_at = sweep.passed_at, passed_run_id = sweep.passed_run_id,
        skips_passed_at = sweep.skips_passed_at, doubted_steps = sweep.doubted_steps,
        steady_since = sweep.steady_since, repair_at = sweep.repair_at,
        next_sweep_at = at + CASE WHEN more THEN interval '0'
                                  WHEN sweep.reviewed_job_id > 0 OR sweep.pruned_job_id > 0 THEN interval '5 seconds'
                                  ELSE interval '1 minute' END
    WHERE s.owner = who;
END $$;
