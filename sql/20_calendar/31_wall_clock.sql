CREATE FUNCTION recurring._first_in_hour(minutes bigint, seconds bigint) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN recurring._lowest_bit(minutes) * 60 + recurring._lowest_bit(seconds);

-- The first wall-clock time from "wall" on that a cron schedule, a window or an RRULE names, on a clock that never
-- changes. A window must have either times or a repeat here, not both.
CREATE FUNCTION recurring._next_wall(t recurring._timing, wall bigint, holidays date[]) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    second integer := recurring._modulo(wall, 86400)::integer;
    today date := date 'epoch' + ((wall - second) / 86400)::integer;
    day date;
    bits bigint;
    due bigint;  -- the next time of day that is still to come today
BEGIN
    IF t.hours IS NOT NULL THEN
        -- This minute, or else this hour, or else a later hour.
        IF (t.hours >> (second / 3600)) & 1 = 1 THEN
            bits := ((t.minutes >> (second / 60 % 60)) & 1) * (t.seconds >> (second % 60));
            IF bits <> 0 THEN
                due := second + recurring._lowest_bit(bits);
            ELSE
                bits := t.minutes >> (second / 60 % 60 + 1);
                IF bits <> 0 THEN
                    due := (second / 60 + 1 + recurring._lowest_bit(bits)) * 60 + recurring._lowest_bit(t.seconds);
                END IF;
            END IF;
        END IF;
        IF due IS NULL THEN
            bits := t.hours >> (second / 3600 + 1);
            IF bits <> 0 THEN
                due := (second / 3600 + 1 + recurring._lowest_bit(bits)) * 3600
                    + recurring._first_in_hour(t.minutes, t.seconds);
            END IF;
        END IF;
    ELSIF t.times IS NOT NULL THEN
        due := t.times[width_bucket(second - 1, t.times) + 1];
    ELSIF t.kind = 'rrule' THEN
        RETURN recurring._next_rrule_wall(t.rrule, wall);
    ELSE
        -- Yesterday's window may still be open.
        due := second + recurring._modulo(t.opens - 86400 - second, t.every_seconds);
        IF due + 86400 <= t.closes AND recurring._next_date(t, today - 1, today - 1, holidays) = today - 1 THEN
            RETURN wall - second + due;
        END IF;
        due := second + recurring._modulo(t.opens - second, t.every_seconds);
        IF second <= t.opens THEN
            due := t.opens;
        ELSIF due > t.closes THEN
            due := NULL;
        END IF;
    END IF;

    day := today + (due IS NULL)::integer;
    IF num_nonnulls(t.weekdays, t.days, t.months) > 0 THEN
        day := recurring._next_date(t, day, date '10000-01-01', holidays);
    END IF;
    IF day = today THEN
        RETURN wall - second + due;
    END IF;
    RETURN (day - date 'epoch') * 86400::bigint + coalesce(
        t.times[1], t.opens, recurring._lowest_bit(t.hours) * 3600 + recurring._first_in_hour(t.minutes, t.seconds));
END $$;

-- The next occurrence of fixed times: each happens when the wall clock first reaches it.
CREATE FUNCTION recurring._next_fixed(t recurring._timing, after bigint, rules text, holidays date[]) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    due bigint := recurring._first_pass(
        recurring._next_wall(t, after + recurring._offset(after, rules) + 1, holidays), rules);
BEGIN
    IF due <= after THEN
        -- The clocks went back, and this is the second pass: go on from the latest time that they have shown.
        RETURN recurring._next_fixed(t, recurring._clock_change(due, after, rules) - 1, rules, holidays);
    END IF;
    RETURN due;
END $$;

-- The next occurrence of other times: they happen whenever the wall clock shows them.
CREATE FUNCTION recurring._next_floating(t recurring._timing, after bigint, rules text, holidays date[]) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    start bigint := after + 1;
    ahead bigint;
    wall bigint;
    due bigint;
BEGIN
    -- Only a schedule that names nothing but skipped times uses up the rounds. The calendar repeats in 400 years.
    FOR _round IN 1..400 LOOP
        ahead := recurring._offset(start, rules);
        wall := recurring._next_wall(t, start + ahead, holidays);
        due := least(wall - ahead, start + 86400);
        IF recurring._offset(due, rules) <> ahead THEN
            start := recurring._clock_change(start, due, rules);
        ELSIF due = wall - ahead THEN
            RETURN due;
        ELSE
            -- More than a day away, where no change of the clocks can bring an earlier time back.
            start := recurring._first_pass(wall, rules);
            IF wall IS NULL OR start + recurring._offset(start, rules) = wall THEN
                RETURN start;
            END IF;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;
