-- Which dates and times an anchored RRULE allows, on a clock that never changes.

CREATE FUNCTION recurring._midnight(day date) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (day - date 'epoch') * 86400::bigint;

CREATE FUNCTION recurring._date_of(wall bigint) RETURNS date
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date 'epoch' + floor(wall::float8 / 86400)::integer;

-- From 0 for Sunday.
CREATE FUNCTION recurring._weekday(day date) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (day - date '0001-01-07') % 7;

-- How many days of its month, or of its year, come before a date and after it.
CREATE FUNCTION recurring._days_before(day date, in_year boolean) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_part(CASE WHEN in_year THEN 'doy' ELSE 'day' END, day::timestamp)::integer - 1;

CREATE FUNCTION recurring._days_after(day date, in_year boolean) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN in_year THEN date_trunc('year', day::timestamp) + interval '1 year'
    ELSE date_trunc('month', day::timestamp) + interval '1 month' END::date - day - 1;

-- The fourth day of a date's week. A week belongs to the year that holds that day.
CREATE FUNCTION recurring._midweek(day date, week_start integer) RETURNS date
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN day - (recurring._weekday(day) + 7 - week_start) % 7 + 3;

-- Whether BYWEEKNO names the week that has this fourth day.
CREATE FUNCTION recurring._is_named_week(weeks integer[], midweek date) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN recurring._days_before(midweek, true) / 7 + 1 = ANY (weeks)
    OR -recurring._days_after(midweek, true) / 7 - 1 = ANY (weeks);

-- The number of the week, month or year in which a date lies. NULL if the rule's frequency is daily or shorter.
-- With BYWEEKNO a year is made of whole weeks, so it may begin in December or end in January.
CREATE FUNCTION recurring._rrule_period(r recurring._rrule, day date) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE (r).frequency
    WHEN 'weekly' THEN (day - date '0001-01-07' - (r).week_start) / 7
    WHEN 'monthly' THEN (date_part('year', day::timestamp) * 12 + date_part('month', day::timestamp))::integer - 1
    WHEN 'yearly' THEN date_part('year',
        CASE WHEN (r).weeks IS NULL THEN day ELSE recurring._midweek(day, (r).week_start) END::timestamp)::integer
END;

-- The period from which INTERVAL counts. A start outside the weeks of BYWEEKNO counts for its calendar year: a rule for
-- week 20 that starts on 1 January means that year, even if the day lies in the last week of the year before.
CREATE FUNCTION recurring._rrule_first_period(r recurring._rrule) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    day date := recurring._date_of(r.start);
BEGIN
    IF NOT recurring._is_named_week(r.weeks, recurring._midweek(day, r.week_start)) THEN
        RETURN date_part('year', day::timestamp)::integer;
    END IF;
    RETURN recurring._rrule_period(r, day);
END $$;

CREATE FUNCTION recurring._rrule_period_start(r recurring._rrule, period integer) RETURNS date
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE (r).frequency
    WHEN 'weekly' THEN date '0001-01-07' + (r).week_start + period * 7
    WHEN 'monthly' THEN make_date(period / 12, period % 12 + 1, 1)
    WHEN 'yearly' THEN CASE WHEN (r).weeks IS NULL THEN make_date(period, 1, 1)
        ELSE recurring._midweek(make_date(period, 1, 4), (r).week_start) - 3 END
END;

-- False if only the cycle decides, as in FREQ=DAILY;INTERVAL=3.
CREATE FUNCTION recurring._restricts_dates(r recurring._rrule) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN num_nonnulls((r).months, (r).weeks, (r).year_days, (r).month_days, (r).weekdays) > 0;

-- The dates from "first" to "last" that the rule allows, in order. generate_series stands in the select list, where it
-- makes one row at a time, so a caller with LIMIT 1 pays only for the days up to the answer.
CREATE FUNCTION recurring._rrule_dates(r recurring._rrule, first date, last date) RETURNS SETOF date
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT day
    FROM (SELECT first + generate_series(0, last - first),
                 (SELECT recurring._rrule_first_period(r)),
                 (r).frequency = 'yearly' AND (r).months IS NULL  -- then 2MO is the second Monday of the year
         ) AS dates (day, first_period, in_year),
        LATERAL (SELECT recurring._weekday(day)) AS w (weekday),
        LATERAL (SELECT recurring._midweek(day, (r).week_start)) AS m (midweek)
    -- CASE keeps the tests in this order, the cheapest first. A part that is absent gives NULL, and rules nothing out.
    WHERE CASE
        WHEN (r).months IS NOT NULL AND date_part('month', day::timestamp)::integer <> ALL ((r).months) THEN false
        WHEN (r).every > 1 AND (recurring._rrule_period(r, day) - first_period) % (r).every <> 0 THEN false
        WHEN (r).weekdays IS NOT NULL AND weekday <> ALL ((r).weekdays) AND (
            (r).frequency NOT IN ('monthly', 'yearly')
            OR weekday + 7 * (recurring._days_before(day, in_year) / 7 + 1) <> ALL ((r).weekdays)
                AND weekday - 7 * (recurring._days_after(day, in_year) / 7 + 1) <> ALL ((r).weekdays)) THEN false
        WHEN (r).month_days IS NOT NULL AND recurring._days_before(day, false) + 1 <> ALL ((r).month_days)
            AND -recurring._days_after(day, false) - 1 <> ALL ((r).month_days) THEN false
        WHEN (r).year_days IS NOT NULL AND recurring._days_before(day, true) + 1 <> ALL ((r).year_days)
            AND -recurring._days_after(day, true) - 1 <> ALL ((r).year_days) THEN false
        WHEN (r).weeks IS NOT NULL AND NOT recurring._is_named_week((r).weeks, midweek) THEN false
        ELSE true
    END;
END;

-- Whether BYSETPOS chooses among the dates of a period. At shorter frequencies it is already part of the cycle.
CREATE FUNCTION recurring._picks_dates(r recurring._rrule) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (r).positions IS NOT NULL AND (r).frequency IN ('weekly', 'monthly', 'yearly');

-- The times that BYSETPOS picks in the periods that reach from "first" to "last", in no order and perhaps twice.
-- A period's set is each of its dates at each of the cycle's times, so a position is found by division.
CREATE FUNCTION recurring._rrule_picks(r recurring._rrule, first date, last date) RETURNS SETOF bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    times bigint[] := r.times;
    per_day integer := cardinality(times);
BEGIN
    first := recurring._rrule_period_start(r, recurring._rrule_period(r, first));
    last := recurring._rrule_period_start(r, recurring._rrule_period(r, last) + 1) - 1;
    RETURN QUERY
        SELECT recurring._midnight(days[place / per_day + 1]) + times[place % per_day + 1]
        FROM (SELECT array_agg(day ORDER BY day) FROM recurring._rrule_dates(r, first, last) AS day
              GROUP BY recurring._rrule_period(r, day)) AS periods (days),
            unnest(r.positions) AS nth,
            LATERAL (SELECT CASE WHEN nth > 0 THEN nth - 1 ELSE cardinality(days) * per_day + nth END) AS p (place)
        WHERE abs(nth) <= cardinality(days) * per_day;
END $$;

-- The cycle's times are numbered in order, from 0 for the first in 1970. This gives the first from "wall" on.
CREATE FUNCTION recurring._cycle_number(cycle bigint, times bigint[], wall bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (wall - (wall % cycle + cycle) % cycle) / cycle * cardinality(times)
    + width_bucket((wall % cycle + cycle) % cycle - 1, times);

-- The time that has a number.
CREATE FUNCTION recurring._cycle_time(cycle bigint, times bigint[], number bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    place integer := recurring._modulo(number, cardinality(times))::integer;
BEGIN
    RETURN (number - place) / cardinality(times) * cycle + times[place + 1];
END $$;
