-- Fixing an RRULE to its start.

-- The length of a frequency's period, in seconds. A month's and a year's are the longest that they can be.
CREATE FUNCTION recurring._frequency_seconds(frequency text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE frequency
    WHEN 'secondly' THEN 1 WHEN 'minutely' THEN 60 WHEN 'hourly' THEN 3600 WHEN 'daily' THEN 86400
    WHEN 'weekly' THEN 7 * 86400 WHEN 'monthly' THEN 31 * 86400 WHEN 'yearly' THEN 366 * 86400
END;

-- What a rule leaves open is taken from its start: FREQ=MONTHLY fires on the start's day of the month, at its time.
CREATE FUNCTION recurring._with_start(INOUT r recurring._rrule, start bigint)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    day date := recurring._date_of(start);
    second integer := (start - recurring._midnight(day))::integer;
    period bigint := recurring._frequency_seconds(r.frequency);
BEGIN
    r.start := start;
    IF num_nonnulls(r.year_days, r.month_days, r.weekdays) = 0 THEN
        IF r.frequency = 'weekly' OR r.weeks IS NOT NULL THEN
            r.weekdays := ARRAY[recurring._weekday(day)];
        ELSIF r.frequency IN ('monthly', 'yearly') THEN
            r.month_days := ARRAY[recurring._days_before(day, false) + 1];
        END IF;
        IF r.frequency = 'yearly' AND r.weeks IS NULL THEN
            r.months := coalesce(r.months, ARRAY[date_part('month', day::timestamp)::integer]);
        END IF;
    END IF;
    r.hours := coalesce(r.hours, CASE WHEN period > 3600 THEN ARRAY[second / 3600] END);
    r.minutes := coalesce(r.minutes, CASE WHEN period > 60 THEN ARRAY[second / 60 % 60] END);
    r.seconds := coalesce(r.seconds, CASE WHEN period > 1 THEN ARRAY[second % 60] END);
END $$;

-- Works out the cycle. The rule steps from its start in whole units: days, hours, minutes or seconds. BYHOUR, BYMINUTE
-- and BYSECOND either name times inside a unit, or else say which steps count. The cycle is the time after which the
-- steps and those choices fall together again.
CREATE FUNCTION recurring._with_cycle(INOUT r recurring._rrule)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    unit bigint := least(recurring._frequency_seconds(r.frequency), 86400);
    step bigint := CASE WHEN r.frequency IN ('weekly', 'monthly', 'yearly') THEN unit ELSE unit * r.every END;
    first bigint := recurring._modulo(r.start - recurring._modulo(r.start, unit), step);
    inside integer[] := ARRAY(
        SELECT h * 3600 + m * 60 + s
        FROM unnest(CASE WHEN unit > 3600 THEN r.hours ELSE '{0}' END) AS h,
            unnest(CASE WHEN unit > 60 THEN r.minutes ELSE '{0}' END) AS m,
            unnest(CASE WHEN unit > 1 THEN r.seconds ELSE '{0}' END) AS s
        WHERE s < 60  -- the RFC allows a leap second, which PostgreSQL's clock never shows
        ORDER BY 1);
BEGIN
    IF r.positions IS NOT NULL AND NOT recurring._picks_dates(r) THEN
        inside := ARRAY(
            SELECT second FROM unnest(inside) WITH ORDINALITY AS listed (second, nth)
            WHERE nth = ANY (r.positions) OR nth - cardinality(inside) - 1 = ANY (r.positions));
    END IF;
    r.cycle := lcm(step, CASE
        WHEN r.hours IS NOT NULL THEN 86400 WHEN r.minutes IS NOT NULL THEN 3600 WHEN r.seconds IS NOT NULL THEN 60
        ELSE 1
    END);
    r.times := ARRAY(
        SELECT due FROM generate_series(first, r.cycle - 1, step) AS opens, unnest(inside) AS second,
            LATERAL (SELECT opens + second) AS sums (due)
        WHERE (due / 3600 % 24 = ANY (r.hours) AND due / 60 % 60 = ANY (r.minutes) AND due % 60 = ANY (r.seconds))
            IS NOT FALSE
        ORDER BY 1);
END $$;

-- Anchors an RRULE at a wall-clock time. Refuses one that never fires from there; "schedule" is for that error.
CREATE FUNCTION recurring._rrule_from(INOUT t recurring._timing, start bigint, schedule text)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    r recurring._rrule := recurring._with_cycle(recurring._with_start(t.rrule, start));
    endless recurring._rrule := r;
    last bigint;
BEGIN
    endless.until_time := NULL;
    endless.until_instant := NULL;
    IF cardinality(r.times) = 0 OR recurring._search_rrule(endless, start) IS NULL THEN
        PERFORM recurring._refuse('schedule', schedule, 'it never fires, or not within 100 years',
            'Check that its BY parts can all hold at once, and that INTERVAL can reach them from the start.');
    END IF;
    t.rrule := r;
    IF r.count IS NOT NULL THEN
        last := recurring._last_counted(t);
        IF last IS NULL THEN
            PERFORM recurring._refuse('schedule', schedule, 'its COUNT lasts for more than 400 years',
                'Leave COUNT out for a rule that has no end.');
        ELSIF t.fixed THEN
            r.until_time := last + recurring._offset(last, recurring._zone_rules(t.zone));
        ELSE
            r.until_instant := last;  -- it may be the first of two that the clock shows alike
        END IF;
        t.rrule := r;
    END IF;
END $$;

-- Whether a timing counts from start_at or from the job's creation: an interval, or an RRULE without DTSTART.
CREATE FUNCTION recurring._needs_anchor(t recurring._timing) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce((t).kind = 'interval' OR (t).kind = 'rrule' AND ((t).rrule).start IS NULL, false);

-- Anchors an RRULE without DTSTART at an instant, or at the next whole second.
CREATE FUNCTION recurring._rrule_from_instant(t recurring._timing, anchor timestamptz) RETURNS recurring._timing
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    instant bigint;
BEGIN
    IF anchor NOT BETWEEN recurring._calendar_start() AND recurring._calendar_end() THEN
        PERFORM recurring._refuse('start_at', timezone('UTC', anchor)::text, 'an RRULE cannot be counted from there',
            'Give a start_at in the years 1000 to 9999, or a DTSTART.');
    END IF;
    instant := ceil(extract(epoch FROM anchor))::bigint;
    RETURN recurring._rrule_from(t, instant + recurring._offset(instant, recurring._zone_rules(t.zone)),
        format('FREQ=%s;...', upper((t.rrule).frequency COLLATE "C")));
END $$;

-- A timing that is ready to be asked for occurrences. Only an RRULE without DTSTART is changed.
CREATE FUNCTION recurring._anchored(t recurring._timing, anchor timestamptz) RETURNS recurring._timing
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN (t).kind = 'rrule' AND ((t).rrule).start IS NULL THEN recurring._rrule_from_instant(t, anchor)
    ELSE t END;
