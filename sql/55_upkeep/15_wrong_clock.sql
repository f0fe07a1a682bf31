-- Keeping a wrong server clock from doing lasting harm. Sweeps come about once a minute, so the time between two of
-- them shows when the clock has jumped.

-- A clock that is set by more than this, either way, is no longer steady.
CREATE FUNCTION recurring._longest_step() RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN interval '72 hours';

-- The longest that the clock must go on after a step before it is believed.
CREATE FUNCTION recurring._probation() RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN interval '96 hours';

-- When an owner's clock was last seen: at the last sweep, or before the first one at its earliest job or attempt.
CREATE FUNCTION recurring._clock_last_seen(who name, swept_at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF isfinite(swept_at) THEN
        RETURN swept_at;
    END IF;
    RETURN least(
        (SELECT d.changed_at FROM recurring._definitions d WHERE d.in_force AND d.owner = who LIMIT 1),
        (SELECT h.finished_at FROM recurring._history h
         WHERE h.owner = who AND h.finished_at > '-infinity' AND h.attempt > 0 ORDER BY h.finished_at LIMIT 1));
END $$;

-- The steps forward that are still on probation at an instant. A step of more than an hour may be a fault or an outage,
-- and only time tells: it is believed once the clock has gone on for as long again, or for _probation. A step back
-- takes it back. One later step serves at most three quarters of that time: two jumps in a row prove nothing, but an
-- agent that is started once a week gets its history pruned in the end.
CREATE FUNCTION recurring._doubted_steps(who name, sweep recurring._sweeps, at timestamptz) RETURNS tstzrange[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    latest CONSTANT tstzrange := tstzrange(least(recurring._clock_last_seen(who, sweep.swept_at), at), at);
BEGIN
    RETURN ARRAY(
        WITH steps AS (
            SELECT step, length, least(length, recurring._probation()) AS probation
            FROM unnest(sweep.doubted_steps || latest) whole,
                 LATERAL (SELECT whole * tstzrange(NULL, at)) s(step),
                 LATERAL (SELECT upper(step) - lower(step)) l(length)
            WHERE length > interval '1 hour')
        SELECT s.step FROM steps s, LATERAL (
            SELECT coalesce(sum(greatest(later.length - s.probation * 0.75, '0')), '0') AS not_served
            FROM steps later WHERE later.step > s.step) n
        WHERE at - upper(s.step) - n.not_served < s.probation
        ORDER BY s.step);
END $$;

-- The time by which history ages: the clock, less its doubted steps.
CREATE FUNCTION recurring._retention_clock(who name, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN at - (
        SELECT make_interval(secs => coalesce(sum(extract(epoch FROM upper(step) - lower(step))), 0))
        FROM unnest(recurring._doubted_steps(who, (SELECT s FROM recurring._sweeps s WHERE s.owner = who), at)) step);
END $$;

-- Notes in a sweep's state how the clock has moved since the last one. A step back normally means that the clock was
-- ahead, and repairs start at once. After a long step back from a time that was believed, it is more likely wrong now,
-- as after a boot with no battery. Repairs would then rewrite good records, so they wait for a day.
CREATE FUNCTION recurring._observe_clock(INOUT sweep recurring._sweeps, at timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step CONSTANT interval := CASE WHEN isfinite(sweep.swept_at) THEN at - sweep.swept_at END;
BEGIN
    sweep.doubted_steps := recurring._doubted_steps(sweep.owner, sweep, at);
    IF step < -recurring._longest_step() AND sweep.steady_since <= sweep.swept_at - recurring._probation() THEN
        sweep.repair_at := at + interval '24 hours';
    ELSIF step < interval '-5 minutes' THEN
        sweep.repair_at := at;
    END IF;
    IF step IS NULL OR step NOT BETWEEN -recurring._longest_step() AND recurring._longest_step() THEN
        sweep.steady_since := at;
    END IF;
    sweep.swept_at := at;
END $$;

-- Brings finished runs and agents that are dated in the future back to the present. Otherwise they would count as a
-- job's last run, or as alive, until that date. Returns whether there may be more.
CREATE FUNCTION recurring._clamp_history(who name, batch integer, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    future CONSTANT timestamptz := at + interval '5 minutes';
    clamped integer;
BEGIN
    UPDATE recurring._agents c
    SET seen_at = at, started_at = least(c.started_at, at),
        alive_until = least(c.alive_until, at + interval '2 minutes')
    WHERE c.ctid = ANY (ARRAY(
        SELECT a.ctid FROM recurring._agents a WHERE a.owner = who AND a.seen_at > future FOR UPDATE SKIP LOCKED));
    UPDATE recurring._history c
    SET finished_at = at, started_at = c.started_at - (c.finished_at - at), enqueued_at = least(c.enqueued_at, at)
    WHERE c.owner = who AND c.run_id = ANY (ARRAY(
        SELECT h.run_id FROM recurring._history h
        WHERE h.owner = who AND h.finished_at > '-infinity' AND h.finished_at > future
        LIMIT batch FOR NO KEY UPDATE SKIP LOCKED));
    GET DIAGNOSTICS clamped = ROW_COUNT;
    RETURN clamped = batch;
END $$;

-- The same for all other times. This reads whole tables, so it is done only after the clock has gone back. Returns
-- whether some were locked, and are left for the next sweep.
CREATE FUNCTION recurring._clamp_records(who name, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    future CONSTANT timestamptz := at + interval '5 minutes';
    dated text[];
    passed_over boolean;
    some_left boolean := false;
BEGIN
    PERFORM recurring._rewind_standalone_runs(who, future, at);
    -- Left there by a call of prune, this would have new one-off jobs skipped.
    UPDATE recurring._sweeps s SET pruned_one_off = at WHERE s.owner = who AND s.pruned_one_off > at;
    -- And this would have backfills refused. The nearer ones are needed: see _has_pruned_ahead.
    UPDATE recurring._prune_marks m SET pruned_until = at
    WHERE m.owner = who AND m.pruned_until > at + recurring._longest_step();
    UPDATE recurring._leases c SET expires_at = at + interval '2 minutes'
    WHERE c.ctid = ANY (ARRAY(
        SELECT l.ctid FROM recurring._leases l
        WHERE l.owner = who AND l.expires_at > future
          AND (SELECT r.started_at > future FROM recurring._runs r WHERE r.run_id = l.run_id AND r.owner = who)
        FOR UPDATE SKIP LOCKED));
    DELETE FROM recurring._wakeups c
    WHERE c.ctid = ANY (ARRAY(
        SELECT e.ctid FROM recurring._wakeups e
        WHERE e.owner = who AND e.wake_at > future AND e.run_id IS NOT NULL
          AND (SELECT true FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who) IS NULL
        FOR UPDATE SKIP LOCKED));

    FOREACH dated SLICE 1 IN ARRAY '{{_ticks, ticked_at}, {_skips, recorded_at}, {_changes, changed_at},
        {_definitions, changed_at}, {_attempts, started_at}, {_attempts, finished_at}, {_arrivals, arrived_at},
        {_keys, aged_from}}'::text[]
    LOOP
        EXECUTE format(
            'WITH found AS (SELECT ctid AS place FROM recurring.%1$I WHERE owner = $1 AND %2$I > $2),
                  clamped AS (
                      UPDATE recurring.%1$I SET %2$I = $3 WHERE ctid = ANY (ARRAY(
                          SELECT ctid FROM recurring.%1$I WHERE ctid = ANY (ARRAY(TABLE found)) FOR UPDATE SKIP LOCKED))
                      RETURNING 1)
             SELECT (SELECT count(*) FROM found) > (SELECT count(*) FROM clamped)', dated[1], dated[2])
        INTO passed_over USING who, future, at;
        some_left := some_left OR passed_over;
    END LOOP;
    RETURN some_left;
END $$;
