-- A little background work: once a minute, or sooner while there is more of it.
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
        -- Runs that an earlier pass kept may be free to go by now.
        IF NOT pass.more AND at NOT BETWEEN sweep.pass_started_at AND sweep.pass_started_at + interval '24 hours' THEN
            more := more OR sweep.passed_at > '-infinity';
            sweep.pass_started_at := at;
            sweep.passed_at := '-infinity'::timestamptz;
        END IF;
    END IF;
    more := recurring._clamp_times(who, sweep.swept_at > at, batch, at) OR more;
    sweep.reviewed_job_id := recurring._review(who, sweep.reviewed_job_id, at);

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

-- When each kind of work for a tick falls due.
CREATE FUNCTION recurring._agenda(
    who name, OUT lease_at timestamptz, OUT wakeup_at timestamptz, OUT job_at timestamptz, OUT paused boolean,
    OUT swept_at timestamptz, OUT sweep_at timestamptz
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT (SELECT l.expires_at FROM recurring._leases l WHERE l.owner = who AND l.expires_at > '-infinity'
            ORDER BY l.expires_at LIMIT 1),
           (SELECT e.wake_at FROM recurring._wakeups e WHERE e.owner = who ORDER BY e.wake_at LIMIT 1),
           (SELECT j.due_at FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at IS NOT NULL AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
            ORDER BY j.due_at LIMIT 1),
           (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) IS TRUE,
           s.swept_at, coalesce(s.next_sweep_at, '-infinity')
    INTO lease_at, wakeup_at, job_at, paused, swept_at, sweep_at
    FROM (SELECT) one LEFT JOIN recurring._sweeps s ON s.owner = who;
END $$;

CREATE FUNCTION recurring.tick(agent text DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch CONSTANT integer := 10000;
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    agenda record := recurring._agenda(who);
    job_ids bigint[];
    steps recurring._step[];
    this_tick bigint;
    lost integer := 0;
    enqueued integer := 0;
BEGIN
    IF agenda.lease_at <= at THEN
        lost := recurring._recover(who, at);
    END IF;
    IF agenda.wakeup_at <= at OR lost > 0 THEN
        PERFORM recurring._process_wakeups(who, at);
    END IF;

    IF NOT agenda.paused AND least(agenda.job_at, agenda.wakeup_at, agenda.lease_at) <= at THEN
        -- Locked in one statement and planned in the next, whose snapshot shows all that earlier holders did.
        job_ids := ARRAY(
            SELECT j.job_id FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at <= at AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
            ORDER BY j.due_at LIMIT batch FOR NO KEY UPDATE SKIP LOCKED);
    END IF;
    IF cardinality(job_ids) > 0 THEN
        steps := ARRAY(
            SELECT s FROM recurring._plan(who, job_ids, 'tick', at, batch / cardinality(job_ids)) s ORDER BY s.job_id);
        this_tick := nextval('recurring._tick_ids');
        enqueued := recurring._apply_plan(who, steps, 'missed', this_tick, agent, at);
    END IF;
    IF enqueued > 0 OR lost > 0 OR this_tick IS NOT NULL
       AND EXISTS (SELECT FROM unnest(steps) s WHERE (s.advance).last_at IS NOT NULL) THEN
        INSERT INTO recurring._ticks (tick_id, owner, ticked_at, agent, enqueued)
        VALUES (coalesce(this_tick, nextval('recurring._tick_ids')), who, at, tick.agent, enqueued);
        PERFORM recurring._wake_agents();
    END IF;

    -- Runs that were just enqueued wait for this commit, so the sweep leaves it to a later tick unless it is long due.
    IF agenda.swept_at > at + interval '1 minute'
       OR agenda.sweep_at <= at - interval '1 minute' OR agenda.sweep_at <= at AND enqueued = 0 THEN
        PERFORM recurring._sweep(who, at);
    END IF;
    RETURN enqueued;
END $$;
COMMENT ON FUNCTION recurring.tick IS
    'For the current role: recovers expired leases, enqueues what is pending and prunes a little. The work is bounded. '
    'Returns the number of runs enqueued.';

CREATE FUNCTION recurring.next_wake(longest interval DEFAULT '1 minute') RETURNS interval
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    agenda record := recurring._agenda(current_user);
    at CONSTANT timestamptz := recurring._now();
    wake timestamptz := least(at + recurring._duration('longest', longest, true), agenda.lease_at, agenda.wakeup_at,
                              agenda.sweep_at, CASE WHEN NOT agenda.paused THEN agenda.job_at END);
BEGIN
    RETURN greatest(wake, at) - at;
END $$;
COMMENT ON FUNCTION recurring.next_wake IS
    'How long until tick next has something to do for the current role. '
    'Runs that are ready to be claimed do not count.';
