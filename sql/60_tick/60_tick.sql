-- When each kind of a tick's work next falls due. An idle tick costs only this one query.
CREATE FUNCTION recurring._agenda(
    who name, OUT lease_at timestamptz, OUT wakeup_at timestamptz, OUT job_at timestamptz, OUT paused boolean,
    OUT resume_at timestamptz, OUT swept_at timestamptz, OUT sweep_at timestamptz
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
           (SELECT j.paused_until FROM recurring._jobs j WHERE j.owner = who AND j.paused_until IS NOT NULL
            ORDER BY j.paused_until LIMIT 1),
           s.swept_at, coalesce(s.next_sweep_at, '-infinity')
    INTO lease_at, wakeup_at, job_at, paused, resume_at, swept_at, sweep_at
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
    IF agenda.resume_at <= at THEN
        PERFORM recurring._end_timed_pauses(who, at);
    END IF;
    IF least(agenda.wakeup_at, agenda.resume_at) <= at OR lost > 0 THEN
        PERFORM recurring._process_wakeups(who, at);
    END IF;

    IF NOT agenda.paused AND least(agenda.job_at, agenda.wakeup_at, agenda.lease_at, agenda.resume_at) <= at THEN
        -- The jobs are locked in one statement and planned in the next. Only a snapshot that is taken after the lock
        -- shows everything that the lock's last holder did.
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

    -- A sweep would delay the runs that were just enqueued, so it is left to a later tick unless it is a minute late.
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
                              agenda.resume_at, agenda.sweep_at, CASE WHEN NOT agenda.paused THEN agenda.job_at END);
BEGIN
    RETURN greatest(wake, at) - at;
END $$;
COMMENT ON FUNCTION recurring.next_wake IS
    'How long until tick next has something to do for the current role. '
    'Runs that are ready to be claimed do not count.';
