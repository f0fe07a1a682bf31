-- "on day 1 and the last day of the month".
CREATE FUNCTION recurring._describe_days(days bigint, nearest_days integer) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    from_start integer[] := recurring._bit_values(days & x'7fffffff'::bigint, 1);
    from_end integer[] := recurring._bit_values((days >> 31) & x'7fffffff'::bigint, -31);
    amount integer := cardinality(from_end);
    places text[] := '{}'::text[];
    number integer;
BEGIN
    IF cardinality(from_start) = 31 OR amount = 31 THEN
        RETURN NULL;
    END IF;
    FOREACH number IN ARRAY from_end LOOP
        places := places || CASE number WHEN -1 THEN 'last' ELSE recurring._ordinal(-number) || ' last' END;
    END LOOP;
    RETURN 'on ' || recurring._joined(array_remove(ARRAY[
        CASE WHEN days < 0 THEN 'the first business day' END,
        recurring._numbered(from_start, 'day'),
        'the business day nearest to ' || recurring._numbered(recurring._bit_values(nearest_days, 1), 'day'),
        CASE
            WHEN amount > 1 AND from_end[1] = -amount THEN format('the last %s days', amount)
            ELSE 'the ' || recurring._joined(places) || ' day'
        END,
        CASE WHEN (days >> 62) & 1 = 1 THEN 'the last business day' END
    ], NULL)) || ' of the month';
END $$;

-- "Monday to Friday", "on the second Tuesday of the month"; NULL for any weekday.
CREATE FUNCTION recurring._describe_weekdays(t recurring._timing) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    names text[] := recurring._weekday_names();
    nth text[] := '{first,second,third,fourth,fifth}'::text[];
    week bigint := t.weekdays & (t.weekdays >> 7) & (t.weekdays >> 14) & (t.weekdays >> 21) & (t.weekdays >> 28) & 127;
    weekly text := recurring._ranges(recurring._bit_values((week >> 1) | ((week & 1) << 6), 1), names);
    monthly text[] := '{}'::text[];
    cycles text[] := '{}'::text[];
    place integer;
BEGIN
    IF t.weekdays IS NULL OR week = 127 THEN
        RETURN NULL;
    END IF;
    FOREACH place IN ARRAY recurring._bit_values(t.weekdays & ~recurring._every_week(week), 0) LOOP
        monthly := monthly || format('the %s %s', nth[place / 7 + 1], names[(place + 6) % 7 + 1]);
    END LOOP;
    FOREACH place IN ARRAY recurring._bit_values(t.last_weekdays, 0) LOOP
        monthly := monthly
            || format('the %slast %s', nullif(nth[5 - place / 7], 'first') || ' ', names[(place + 6) % 7 + 1]);
    END LOOP;
    FOREACH place IN ARRAY coalesce(t.cycles, '{}') LOOP
        cycles := cycles || format('%s %s (counted from %s)', names[place % 10000 % 7 + 1],
            recurring._every(recurring._counted(place / 70000, 'week')),
            to_char((date '2018-12-31' + place % 10000)::timestamp, 'YYYY-MM-DD'));
    END LOOP;
    IF weekly ~ '^[A-Za-z]+ to [A-Za-z]+$' AND monthly || cycles = '{}' THEN
        RETURN weekly;
    END IF;
    RETURN 'on ' || array_to_string(
        ARRAY[weekly, recurring._joined(monthly) || ' of the month'] || cycles, ', and on ');
END $$;

-- NULL for every day.
CREATE FUNCTION recurring._describe_dates(t recurring._timing) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    days text := recurring._describe_days(t.days, coalesce(t.nearest_days, 0));
    weekdays text := CASE WHEN t.weekdays IS NOT NULL THEN recurring._describe_weekdays(t) END;
    dates text := CASE WHEN t.either THEN days || ', or ' || weekdays
        ELSE coalesce(days || ', but only ' || weekdays, days, weekdays) END;
    months text;
BEGIN
    IF coalesce(t.months, 4095) = 4095 THEN
        RETURN dates;
    END IF;
    months := recurring._ranges(recurring._bit_values(t.months, 1), recurring._month_names());
    IF dates LIKE '% of the month' AND (days IS NULL OR weekdays IS NULL) AND strpos(dates, ' and ') = 0 THEN
        RETURN left(dates, -length('the month')) || months;
    END IF;
    RETURN coalesce(dates || ',', 'every day') || ' in ' || months;
END $$;
