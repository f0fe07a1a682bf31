-- The times of each day that a timing allows, in seconds, sorted. NULL if its days are not all alike.
CREATE FUNCTION recurring._times_of_day(t recurring._timing) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF t.kind = 'interval' OR t.closes >= 86400 THEN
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

-- The same from an occurrence on, in bulk: elapsed steps all at once, times of day a day at a time.
CREATE FUNCTION recurring._long_series(
    t recurring._timing, after timestamptz, until timestamptz, max_count integer, anchor timestamptz, holidays date[]
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    times integer[] := recurring._times_of_day(t);
    rules text := recurring._zone_rules(t.zone);
    second bigint;
    ahead bigint;
    midnight bigint;
    first integer;
    last integer;
BEGIN
    until := least(until, recurring._calendar_end());
    IF t.kind = 'interval' AND NOT t.fixed AND holidays IS NULL THEN
        RETURN QUERY SELECT after + make_interval(secs => k * t.every_seconds)
        FROM generate_series(1, least(max_count, div(extract(epoch FROM until - after), t.every_seconds)::bigint)) AS k;
        RETURN;
    END IF;
    WHILE max_count > 0 LOOP
        after := recurring._next(t, after, anchor, holidays);
        EXIT WHEN (after <= until) IS NOT TRUE;
        RETURN NEXT after;
        max_count := max_count - 1;
        CONTINUE WHEN coalesce(cardinality(times), 0) < 8;

        -- The rest of this day, unless the clocks change within a day of here.
        second := recurring._second(after);
        ahead := recurring._offset(second, rules);
        CONTINUE WHEN recurring._offset(second - 86400, rules) <> ahead
            OR recurring._offset(second + 86400, rules) <> ahead;
        midnight := second - recurring._modulo(second + ahead, 86400);
        first := width_bucket((second - midnight)::integer, times) + 1;
        last := least(width_bucket(least(recurring._second(until) - midnight, 86400)::integer, times),
            first - 1 + least(max_count, 86400));
        RETURN QUERY SELECT to_timestamp(midnight + due) FROM unnest(times[first:last]) AS due;
        max_count := max_count - (last - first + 1);
        after := to_timestamp(midnight + times[last]);
    END LOOP;
END $$;
