-- COUNT, turned into the instant of the last occurrence. That is done once, when the rule is anchored.

-- How many wall-clock times the rule names in [low, high), up to "wanted". If it names that many, also the last.
CREATE FUNCTION recurring._rrule_tally(
    r recurring._rrule, low bigint, high bigint, wanted bigint, OUT counted bigint, OUT last bigint
)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    cycle bigint := r.cycle;
    times bigint[] := r.times;
    first_day date := recurring._date_of(low);
    last_day date := recurring._date_of(high);
    number bigint;
    amount bigint;
BEGIN
    IF recurring._picks_dates(r) THEN
        SELECT count(*), CASE WHEN count(*) = wanted THEN max(due) END INTO counted, last
        FROM (SELECT DISTINCT due FROM recurring._rrule_picks(r, first_day, last_day) AS due
              WHERE due >= low AND due < high ORDER BY due LIMIT wanted) AS picks;
        RETURN;
    END IF;
    counted := 0;
    FOR number, amount IN
        SELECT recurring._cycle_number(cycle, times, opens),
            recurring._cycle_number(cycle, times, closes) - recurring._cycle_number(cycle, times, opens)
        FROM (SELECT low, high WHERE NOT recurring._restricts_dates(r)
              UNION ALL
              SELECT greatest(low, recurring._midnight(day)), least(high, recurring._midnight(day + 1))
              FROM recurring._rrule_dates(r, first_day, last_day) AS day WHERE recurring._restricts_dates(r)
              ORDER BY 1) AS stretches (opens, closes)
    LOOP
        IF counted + amount >= wanted THEN
            last := recurring._cycle_time(cycle, times, number + wanted - counted - 1);
            counted := wanted;
            RETURN;
        END IF;
        counted := counted + amount;
    END LOOP;
END $$;

-- The next instant at which the clocks change, or the one a year from now if that comes first.
CREATE FUNCTION recurring._steady_until(instant bigint, rules text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    two_days CONSTANT integer := 2 * 86400;
    ahead bigint := recurring._offset(instant, rules);
    year_on bigint := instant + 183 * two_days;
BEGIN
    RETURN coalesce((
        SELECT recurring._clock_change(probe - two_days, probe, rules)
        FROM generate_series(instant + two_days, year_on, two_days) AS probe
        WHERE recurring._offset(probe, rules) <> ahead LIMIT 1), year_on);
END $$;

-- The instant of the rule's last occurrence, or NULL if that is more than 400 years after its start.
-- COUNT counts what really occurs, so a skipped hour adds nothing and a repeated one may add twice. Each round takes
-- one occurrence the usual way, then counts in bulk the others up to the next change of the clocks.
CREATE FUNCTION recurring._last_counted(t recurring._timing) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    r recurring._rrule := t.rrule;
    rules text := recurring._zone_rules(t.zone);
    after bigint := recurring._first_pass(r.start, rules) - 1;
    wanted bigint := r.count;
    due bigint;
    ahead bigint;
    tally record;
BEGIN
    -- An occurrence that EXDATE takes out still counts.
    r.except_instants := NULL;
    r.except_times := NULL;
    r.except_days := NULL;
    t.rrule := r;
    WHILE wanted > 0 LOOP
        due := recurring._next_rrule(t, after);
        EXIT WHEN due IS NULL;  -- the rule or the calendar ends first
        IF due > r.start + 146097 * 86400::bigint THEN
            RETURN NULL;
        END IF;
        after := due;
        wanted := wanted - 1;
        EXIT WHEN wanted = 0;

        ahead := recurring._offset(due, rules);
        after := recurring._steady_until(due, rules) - 1;
        tally := recurring._rrule_tally(r, due + 1 + ahead, after + 1 + ahead, wanted);
        after := coalesce(tally.last - ahead, after);
        wanted := wanted - tally.counted;
    END LOOP;
    RETURN after;
END $$;
