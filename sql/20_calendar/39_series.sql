-- The times of each day that a timing allows, in seconds, sorted. NULL if its days are not all alike.
CREATE FUNCTION recurring._times_of_day(t recurring._timing) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF t.kind IN ('interval', 'rrule') OR t.closes >= 86400 THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY(
        SELECT h * 3600 + m * 60 + s
        FROM unnest(recurring._bit_values(t.hours, 0)) AS h, unnest(recurring._bit_values(t.minutes, 0)) AS m,
            unnest(recurring._bit_values(t.seconds, 0)) AS s
        UNION SELECT unnest(t.times)
        UNION SELECT generate_series(t.opens, t.closes, t.every_seconds::integer)
        ORDER BY 1);
END $$;

-- The occurrences in (after, until], oldest first.
CREATE FUNCTION recurring._series(
    t recurring._timing, after timestamptz, until timestamptz, max_count integer, anchor timestamptz, holidays date[]
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 10 AS $$
DECLARE
    listed integer := 0;
BEGIN
    anchor := coalesce(anchor, after);
    WHILE listed < max_count LOOP
        after := recurring._next(t, after, anchor, holidays);
        EXIT WHEN (after <= until) IS NOT TRUE;
        RETURN NEXT after;
        listed := listed + 1;
        -- By now single steps have cost what the list of a day's times can cost at most.
        IF listed = 5000 THEN
            RETURN QUERY SELECT * FROM recurring._long_series(t, after, until, max_count - listed, anchor, holidays);
            RETURN;
        END IF;
    END LOOP;
END $$;

-- The times of day that follow an occurrence until midnight, if the clocks do not change. "times" is _times_of_day.
CREATE FUNCTION recurring._rest_of_day(t recurring._timing, times integer[], second integer) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF times IS NOT NULL THEN
        RETURN times[width_bucket(second, times) + 1:];
    END IF;
    RETURN ARRAY(SELECT generate_series(
        second + t.every_seconds::integer, CASE WHEN second < t.opens THEN t.closes - 86400 ELSE 86399 END,
        t.every_seconds::integer));
END $$;

-- The same for an RRULE, whose days need not be alike. "ahead" is the zone's offset on that day.
CREATE FUNCTION recurring._rest_of_rrule_day(r recurring._rrule, wall bigint, ahead bigint) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    midnight bigint := wall - recurring._modulo(wall, 86400);
    last bigint := least(midnight + 86399, r.until_time, r.until_instant + ahead);
BEGIN
    RETURN ARRAY(
        SELECT (due - midnight)::integer
        FROM generate_series(wall - recurring._modulo(wall, r.cycle), last, r.cycle) AS opens,
            unnest(r.times) AS second, LATERAL (SELECT opens + second) AS sums (due)
        WHERE due > wall AND due <= last
            AND NOT recurring._is_listed(due, r.except_times)
            AND NOT recurring._is_listed(due - ahead, r.except_instants)
        ORDER BY 1);
END $$;

-- The same as _series, but a day at a time if a day has many occurrences.
CREATE FUNCTION recurring._long_series(
    t recurring._timing, after timestamptz, until timestamptz, max_count integer, anchor timestamptz, holidays date[]
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    times integer[] := recurring._times_of_day(t);
    dense boolean := CASE t.kind
        WHEN 'rrule' THEN (t.rrule).cycle / cardinality((t.rrule).times) <= 10800
            AND NOT recurring._picks_dates(t.rrule)
        ELSE coalesce(cardinality(times) >= 8, t.every_seconds <= 10800 AND t.times IS NULL, false)
    END;
    rules text := recurring._zone_rules(t.zone);
    instant bigint;
    ahead bigint;
    second integer;
    rest integer[];
BEGIN
    until := least(until, recurring._calendar_end());
    WHILE max_count > 0 LOOP
        after := recurring._next(t, after, anchor, holidays);
        EXIT WHEN (after <= until) IS NOT TRUE;
        RETURN NEXT after;
        max_count := max_count - 1;
        CONTINUE WHEN NOT dense;

        instant := recurring._second(after);
        ahead := recurring._offset(instant, rules);
        CONTINUE WHEN recurring._offset(instant - 86400, rules) <> ahead
            OR recurring._offset(instant + 86400, rules) <> ahead;
        second := recurring._modulo(instant + ahead, 86400)::integer;
        rest := (CASE t.kind WHEN 'rrule' THEN recurring._rest_of_rrule_day(t.rrule, instant + ahead, ahead)
            ELSE recurring._rest_of_day(t, times, second) END)[:max_count];
        RETURN QUERY SELECT after + make_interval(secs => due - second)
        FROM unnest(rest) AS due WHERE after + make_interval(secs => due - second) <= until;
        max_count := max_count - cardinality(rest);
        after := after + make_interval(secs => coalesce(rest[cardinality(rest)] - second, 0));
    END LOOP;
END $$;
