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

-- The same as _series, but a day at a time if a day has many occurrences.
CREATE FUNCTION recurring._long_series(
    t recurring._timing, after timestamptz, until timestamptz, max_count integer, anchor timestamptz, holidays date[]
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    times integer[] := recurring._times_of_day(t);
    dense boolean := coalesce(cardinality(times) >= 8, t.every_seconds <= 10800 AND t.times IS NULL, false);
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
        rest := (recurring._rest_of_day(t, times, second))[:max_count];
        RETURN QUERY SELECT after + make_interval(secs => due - second)
        FROM unnest(rest) AS due WHERE after + make_interval(secs => due - second) <= until;
        max_count := max_count - cardinality(rest);
        after := after + make_interval(secs => coalesce(rest[cardinality(rest)] - second, 0));
    END LOOP;
END $$;
