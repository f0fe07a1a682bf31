-- Which dates a cron schedule or a window allows. A month at a time, as a mask in which bit 0 is the first day.

-- Five weeks that start on a Sunday, turned so that they start on the weekday of "first".
CREATE FUNCTION recurring._weeks_from(weeks bigint, first date) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    turn integer := (first - date '0001-01-07') % 7;
    kept bigint := recurring._every_week(127 >> turn);
BEGIN
    RETURN ((weeks >> turn) & kept) | ((weeks << (7 - turn)) & ~kept);
END $$;

CREATE FUNCTION recurring._is_holiday(day date, holidays date[]) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(holidays[width_bucket(day, holidays)] = day, false);

-- The first date after a holiday that is not one. In a run of consecutive dates, date minus position is constant.
CREATE FUNCTION recurring._after_holidays(holiday date, holidays date[]) RETURNS date
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    start integer := width_bucket(holiday, holidays);
    low integer := start;
    high integer := cardinality(holidays);
    middle integer;
BEGIN
    WHILE low < high LOOP
        middle := (low + high + 1) / 2;
        IF holidays[middle] = holiday + (middle - start) THEN
            low := middle;
        ELSE
            high := middle - 1;
        END IF;
    END LOOP;
    RETURN holidays[low] + 1;
END $$;

CREATE FUNCTION recurring._is_business_day(day date, holidays date[]) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_part('isodow', day) <= 5 AND NOT recurring._is_holiday(day, holidays);

-- The bit of a month's first business day (direction 1) or of its last (-1); 0 if it has none.
CREATE FUNCTION recurring._business_day(first date, length integer, direction integer, holidays date[]) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    place integer := CASE direction WHEN 1 THEN 0 ELSE length - 1 END;
BEGIN
    WHILE place BETWEEN 0 AND length - 1 LOOP
        IF recurring._is_business_day(first + place, holidays) THEN
            RETURN 1::bigint << place;
        END IF;
        place := place + direction;
    END LOOP;
    RETURN 0;
END $$;

-- The bits of the business days nearest to some days of a month. The search stays inside the month, and of two that
-- are equally near it takes the earlier. A day that the month lacks gives none.
CREATE FUNCTION recurring._nearest_business_days(days integer, first date, length integer, holidays date[])
RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    day integer;
    place integer;
    mask bigint := 0;
BEGIN
    FOREACH day IN ARRAY recurring._bit_values(days & ((1::bigint << length) - 1), 0) LOOP
        FOR attempt IN 0..2 * length LOOP
            place := day + CASE attempt % 2 WHEN 0 THEN attempt / 2 ELSE -(attempt + 1) / 2 END;
            IF place BETWEEN 0 AND length - 1 AND recurring._is_business_day(first + place, holidays) THEN
                mask := mask | (1::bigint << place);
                EXIT;
            END IF;
        END LOOP;
    END LOOP;
    RETURN mask;
END $$;

-- The days that "d%m+k" terms name, in the 31 from "first".
CREATE FUNCTION recurring._cycle_days(cycles integer[], first date) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    term integer;
    place integer;
    mask bigint := 0;
BEGIN
    FOREACH term IN ARRAY cycles LOOP
        place := recurring._modulo(term % 10000 - (first - date '2018-12-31'), term / 10000)::integer;
        WHILE place < 31 LOOP
            mask := mask | (1::bigint << place);
            place := place + term / 10000;
        END LOOP;
    END LOOP;
    RETURN mask;
END $$;

-- The first allowed date from "day" on. The search may give up, with NULL, once it is past "last".
CREATE FUNCTION recurring._next_date(t recurring._timing, day date, last date, holidays date[]) RETURNS date
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    all_days CONSTANT bigint := (1::bigint << 31) - 1;
    first date;
    month integer;
    length integer;
    by_day bigint;
    by_weekday bigint;
BEGIN
    IF num_nonnulls(t.days, t.months, t.last_weekdays, t.cycles) = 0 AND t.weekdays >> 7 = t.weekdays % (1 << 28) THEN
        by_weekday := t.weekdays >> ((day - date '0001-01-07') % 7);  -- every week is the same
        RETURN day + recurring._lowest_bit(by_weekday);
    END IF;

    first := day + 1 - date_part('day', day::timestamp)::integer;
    WHILE first <= last LOOP
        IF t.months IS NOT NULL THEN
            month := date_part('month', first::timestamp)::integer - 1;
            month := recurring._lowest_bit((t.months | (t.months << 12)) >> month);
            first := (first + make_interval(months => month))::date;
        END IF;
        length := (first + interval '1 month')::date - first;

        by_day := coalesce((t.days & all_days) | (((t.days >> 31) & all_days) >> (31 - length)), all_days);
        IF t.days >> 62 <> 0 OR t.nearest_days IS NOT NULL THEN
            by_day := by_day
                | CASE WHEN t.nearest_days IS NOT NULL
                    THEN recurring._nearest_business_days(t.nearest_days, first, length, holidays) ELSE 0 END
                | CASE WHEN t.days < 0 THEN recurring._business_day(first, length, 1, holidays) ELSE 0 END
                | CASE WHEN (t.days >> 62) & 1 = 1 THEN recurring._business_day(first, length, -1, holidays) ELSE 0 END;
        END IF;

        IF t.weekdays IS NOT NULL AND (t.either OR by_day & ((1::bigint << length) - 1) <> 0) THEN
            by_weekday := recurring._weeks_from(t.weekdays, first);
            IF t.last_weekdays IS NOT NULL THEN
                by_weekday := by_weekday | (recurring._weeks_from(t.last_weekdays, first + length) >> (35 - length));
            END IF;
            IF t.cycles IS NOT NULL THEN
                by_weekday := by_weekday | recurring._cycle_days(t.cycles, first);
            END IF;
            by_day := CASE WHEN t.either THEN by_day | by_weekday ELSE by_day & by_weekday END;
        END IF;

        by_day := by_day & ((1::bigint << length) - (1::bigint << greatest(day - first, 0)));
        IF by_day <> 0 THEN
            RETURN first + recurring._lowest_bit(by_day);
        END IF;
        first := first + length;
    END LOOP;
    RETURN NULL;
END $$;

-- Whether any date is allowed. 28 years hold every shape of year; only week cycles can take longer.
CREATE FUNCTION recurring._has_dates(t recurring._timing) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN recurring._next_date(
    t, date '2020-01-01', CASE WHEN (t).cycles IS NULL THEN date '2047-12-31' ELSE date '9999-12-31' END, NULL
) IS NOT NULL;
