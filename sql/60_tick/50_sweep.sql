-- A sweep is one batch of each kind of upkeep. Ticks make one a minute, or more while there is a backlog.
CREATE FUNCTION recurring._sweep(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 1000;
    sweep recurring._sweeps;
    cutoff timestamptz := recurring._kept_since(who, at);
    pass record;
    more boolean := false;
BEGIN
    IF NOT pg_try_advisory_xact_lock(recurring._lock_key('sweep', who)) THEN
        RETURN;
    END IF;
    INSERT INTO recurring._sweeps (owner) VALUES (who) ON CONFLICT DO NOTHING;
    SELECT * INTO sweep FROM recurring._sweeps s WHERE s.owner = who;

    IF cutoff IS NOT NULL THEN
        more := recurring._prune_one_offs(who, cutoff, batch);
        pass := recurring._prune_runs(who, sweep.passed_at, sweep.passed_run_id, cutoff, 9223372036854775807, batch);
        more := recurring._prune_records(who, cutoff, batch, at) OR more OR pass.more;
        sweep.passed_at := pass.passed_at;
        sweep.passed_run_id := pass.passed_run_id;
        -- Once a day pruning starts from the beginning again, since runs that it kept may no longer be needed.
        IF NOT pass.more AND at NOT BETWEEN sweep.pass_started_at AND sweep.pass_started_at + interval '24 hours' THEN
            more := more OR sweep.passed_at > '-infinity';
            sweep.pass_started_at := at;
            sweep.passed_at := '-infinity'::timestamptz;
        END IF;
    END IF;
    more := recurring._clamp_times(who, sweep.swept_at > at, batch, at) OR more;
    sweep.reviewed_job_id := recurring._repair_cursors(who, sweep.reviewed_job_id, at);

    DELETE FROM recurring._agents a WHERE a.owner = who AND a.alive_until < at - interval '24 hours';
    DELETE FROM recurring._cancel_requests c
    WHERE c.owner = who AND (SELECT true FROM recurring._runs r WHERE r.run_id = c.run_id AND r.owner = who) IS NULL;
    UPDATE recurring._sweeps s
    SET swept_at = at, reviewed_job_id = sweep.reviewed_job_id, pass_started_at = sweep.pass_started_at,
        passed_at = sweep.passed_at, passed_run_id = sweep.passed_run_id,
        next_sweep_at = at + CASE WHEN more THEN interval '0'
                                  WHEN sweep.reviewed_job_id > 0 THEN interval '5 seconds'
                                  ELSE interval '1 minute' END
    WHERE s.owner = who;
END $$;
