CREATE FUNCTION recurring.tick(agent text DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch CONSTANT integer := 10000;
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    since CONSTANT timestamptz := (recurring._partial_scan('tick', who, at)).since;
    first_at CONSTANT timestamptz := coalesce(since, '-infinity');
    read_before bigint := recurring._entries_read();
    agenda record := recurring._agenda(who, since, at);
    job_rows tid[];
    steps recurring._step[];
    this_tick bigint;
    lost integer := 0;
    enqueued integer := 0;
BEGIN
    -- A scan marks the dead entries that no snapshot needs, so only a second long one shows an old snapshot.
    IF since IS NULL AND recurring._scan_was_long(read_before) THEN
        read_before := recurring._entries_read();
        agenda := recurring._agenda(who, NULL, at);
        PERFORM recurring._allow_partial_scans('tick', who, at) WHERE recurring._scan_was_long(read_before);
    END IF;

    IF agenda.lease_at <= at THEN
        lost := recurring._recover(who, at);
    END IF;
    IF agenda.resume_at <= at THEN
        PERFORM recurring._end_timed_pauses(who, at);
        agenda.paused := recurring._all_paused_until(who) IS NOT NULL;
    END IF;
    IF agenda.owed_at <= at THEN
        PERFORM recurring._settle_owed_runs(who, at);
    END IF;
    IF least(agenda.wakeup_at, agenda.resume_at, agenda.owed_at) <= at OR lost > 0 THEN
        PERFORM recurring._process_wakeups(who, at, since);
    END IF;

    IF NOT agenda.paused AND least(agenda.job_at, agenda.wakeup_at, agenda.lease_at, agenda.resume_at) <= at THEN
        -- The jobs are locked in one statement and planned in the next. Only a snapshot that is taken after the lock
        -- shows everything that the lock's last holder did.
        job_rows := ARRAY(
            SELECT j.ctid FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at BETWEEN first_at AND at
              AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
            ORDER BY j.due_at LIMIT batch FOR NO KEY UPDATE SKIP LOCKED);
    END IF;
    IF cardinality(job_rows) > 0 THEN
        steps := ARRAY(
            SELECT s FROM recurring._plan(who, job_rows, 'tick', at, batch / cardinality(job_rows)) s
            ORDER BY s.job_id);
        this_tick := nextval('recurring._tick_ids');
        enqueued := recurring._apply_plan(who, steps, 'missed', this_tick, agent, at);
    END IF;
    IF enqueued > 0 OR lost > 0 OR this_tick IS NOT NULL
       AND EXISTS (SELECT FROM unnest(steps) s WHERE (s.advance).last_at IS NOT NULL) THEN
        INSERT INTO recurring._ticks (tick_id, owner, ticked_at, agent, enqueued)
        VALUES (coalesce(this_tick, nextval('recurring._tick_ids')), who, at, tick.agent, enqueued);
        PERFORM recurring._wake_agents();
    END IF;

    IF agenda.purging THEN
        PERFORM recurring._finish_purges(who);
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
