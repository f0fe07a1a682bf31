-- The next occurrence of an anchored RRULE.
--
-- Functions that query _rrule_dates force a generic plan. PostgreSQL would otherwise plan the query anew for each call,
-- which costs far more than running it.

CREATE FUNCTION recurring._is_listed(value bigint, sorted bigint[]) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(sorted[width_bucket(value, sorted)] = value, false);

-- The first time from "wall" on that the rule allows on the dates from "first" to "last", or NULL.
CREATE FUNCTION recurring._rrule_first_time(r recurring._rrule, wall bigint, first date, last date) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    cycle bigint := r.cycle;
    times bigint[] := r.times;
BEGIN
    IF recurring._picks_dates(r) THEN
        RETURN (SELECT min(due) FROM recurring._rrule_picks(r, first, last) AS due WHERE due >= wall);
    END IF;
    -- OFFSET 0 keeps the cycle's test from being tried on dates that the cheaper tests rule out.
    RETURN recurring._cycle_time(cycle, times, (
        SELECT number
        FROM (SELECT day, recurring._cycle_number(cycle, times, greatest(wall, recurring._midnight(day)))
              FROM recurring._rrule_dates(r, first, last) AS day OFFSET 0) AS firsts (day, number)
        WHERE number < recurring._cycle_number(cycle, times, recurring._midnight(day + 1))
        LIMIT 1));
END $$;

-- The first wall-clock time from "wall" on that the rule names. The search gives up, with NULL, once it is past the
-- rule's end or has read 100 years. Years that INTERVAL leaves out are jumped over, and do not count.
CREATE FUNCTION recurring._search_rrule(r recurring._rrule, wall bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    first_period integer;
    period integer;
    first date;
    last date;
    span integer := 6;  -- most rules have their answer within a week, so the search starts small
    due bigint;
BEGIN
    wall := greatest(wall, r.start);
    -- After the first few, a round is a year. Without INTERVAL 41 years are enough: every kind of year comes by then.
    FOR _round IN 1..CASE r.every WHEN 1 THEN 44 ELSE 103 END LOOP
        wall := recurring._cycle_time(r.cycle, r.times, recurring._cycle_number(r.cycle, r.times, wall));
        EXIT WHEN wall >= recurring._midnight(date '10000-01-02');
        IF NOT recurring._restricts_dates(r) THEN
            RETURN wall;
        END IF;
        first_period := recurring._rrule_first_period(r);
        period := recurring._rrule_period(r, recurring._date_of(wall));
        period := period + recurring._modulo(first_period - period, r.every)::integer;
        first := greatest(recurring._date_of(wall), recurring._rrule_period_start(r, period));
        EXIT WHEN first > recurring._date_of(least(r.until_time, r.until_instant + 86400))
            OR first > date '10000-01-01';

        -- Whole periods, so that BYSETPOS does not look at one twice.
        last := coalesce(
            recurring._rrule_period_start(r, recurring._rrule_period(r, first + span) + 1) - 1, first + span);
        due := recurring._rrule_first_time(r, wall, first, last);
        IF due IS NOT NULL THEN
            RETURN due;
        END IF;
        wall := recurring._midnight(last + 1);
        span := least(span * 8, 364);
    END LOOP;
    RETURN NULL;
END $$;

-- The same, without the times that EXDATE or a local UNTIL rules out.
CREATE FUNCTION recurring._next_rrule_wall(r recurring._rrule, wall bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    wall := recurring._search_rrule(r, wall);
    WHILE recurring._is_listed(wall, r.except_times)
        OR recurring._is_listed(recurring._midnight(recurring._date_of(wall)), r.except_days)
    LOOP
        wall := recurring._search_rrule(r, CASE WHEN recurring._is_listed(wall, r.except_times) THEN wall + 1
            ELSE recurring._midnight(recurring._date_of(wall) + 1) END);
    END LOOP;
    RETURN CASE WHEN wall > r.until_time THEN NULL ELSE wall END;
END $$;

-- The first instant after "after" that the rule names, with the usual rules for clock changes. NULL if there is none.
CREATE FUNCTION recurring._next_rrule(t recurring._timing, after bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    rules text := recurring._zone_rules(t.zone);
    r recurring._rrule := t.rrule;
    until bigint := r.until_instant;
    except_first bigint[];
    wall bigint;
BEGIN
    -- Times that are not fixed come twice when the clocks go back. A local EXDATE or UNTIL means the first pass.
    IF NOT t.fixed THEN
        until := least(until, recurring._first_pass(r.until_time + 1, rules) - 1);
        except_first := r.except_times;
        r.except_times := NULL;
        t.rrule := r;
    END IF;
    LOOP
        after := CASE WHEN t.fixed THEN recurring._next_fixed(t, after, rules, NULL)
            ELSE recurring._next_floating(t, after, rules, NULL) END;
        wall := CASE WHEN except_first IS NOT NULL THEN after + recurring._offset(after, rules) END;
        EXIT WHEN NOT (recurring._is_listed(after, r.except_instants)
            OR recurring._is_listed(wall, except_first) AND after = recurring._first_pass(wall, rules));
    END LOOP;
    RETURN CASE WHEN after > until THEN NULL ELSE after END;
END $$;
