-- Asking a timing. "anchor" matters to intervals only: an RRULE must have been through _anchored already.
-- "holidays" is NULL, or sorted and without repeats.

-- The first occurrence strictly after an instant, or NULL.
CREATE FUNCTION recurring._next(t recurring._timing, after timestamptz, anchor timestamptz, holidays date[])
RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    due timestamptz;
    day date;
BEGIN
    IF t.times IS NOT NULL AND t.opens IS NOT NULL THEN
        RETURN recurring._next_of_either(t, after, holidays);
    ELSIF after < recurring._calendar_start() THEN
        after := recurring._calendar_start() - interval '1 microsecond';
    END IF;
    WHILE after < recurring._calendar_end() AND t.kind IS NOT NULL LOOP
        IF t.kind IN ('interval', 'rrule') THEN
            due := CASE t.kind WHEN 'interval' THEN recurring._next_step(t, after, coalesce(anchor, after))
                ELSE to_timestamp(recurring._next_rrule(t, recurring._second(after))) END;
        ELSIF t.zone = 'UTC' THEN
            due := to_timestamp(recurring._next_wall(t, recurring._second(after) + 1, holidays));
        ELSIF t.fixed THEN
            due := to_timestamp(
                recurring._next_fixed(t, recurring._second(after), recurring._zone_rules(t.zone), holidays));
        ELSE
            due := to_timestamp(
                recurring._next_floating(t, recurring._second(after), recurring._zone_rules(t.zone), holidays));
        END IF;
        IF due > recurring._calendar_end() THEN
            RETURN NULL;
        ELSIF holidays IS NULL THEN
            RETURN due;
        END IF;

        day := recurring._local(due, t.zone)::date;
        IF NOT recurring._is_holiday(day, holidays) THEN
            RETURN due;
        END IF;
        anchor := coalesce(anchor, after);
        after := greatest(
            due, recurring._instant(recurring._after_holidays(day, holidays), t.zone) - interval '1 microsecond');
    END LOOP;
    RETURN NULL;
END $$;

-- A window with times and a repeat is two schedules, each with its own rule for clock changes.
CREATE FUNCTION recurring._next_of_either(t recurring._timing, after timestamptz, holidays date[]) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    listed recurring._timing := t;
BEGIN
    listed.opens := NULL;
    t.times := NULL;
    t.fixed := t.every_seconds > 3600;
    RETURN least(recurring._next(listed, after, NULL, holidays), recurring._next(t, after, NULL, holidays));
END $$;

-- The newest occurrence in a closed range, or NULL. Each round halves the range that is left.
CREATE FUNCTION recurring._latest(
    t recurring._timing, since timestamptz, until timestamptz, anchor timestamptz, holidays date[]
) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    newest timestamptz;
    due timestamptz := recurring._next(t, since - interval '1 microsecond', anchor, holidays);
    high timestamptz := least(until, recurring._calendar_end());  -- nothing lies in (high, until]
    middle timestamptz;
BEGIN
    WHILE due <= until LOOP
        -- The usual range holds one occurrence, which costs two calls and no bisection.
        IF newest IS NULL THEN
            newest := due;
        ELSE
            newest := due;
            middle := to_timestamp((date_part('epoch', newest) + date_part('epoch', high)) / 2);
            due := recurring._next(t, middle, anchor, holidays);
            IF due <= until THEN
                newest := greatest(newest, due);
            ELSE
                high := middle;
            END IF;
        END IF;
        due := recurring._next(t, newest, anchor, holidays);
    END LOOP;
    RETURN newest;
END $$;

-- A number of seconds that two occurrences always lie apart.
CREATE FUNCTION recurring._least_gap(t recurring._timing) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF t.kind = 'window' THEN
        RETURN (SELECT CASE WHEN bool_and(s % 60 = 0) THEN 60 ELSE 1 END
                FROM unnest(t.times::bigint[] || ARRAY[t.opens, t.every_seconds]) s);
    END IF;
    RETURN CASE
        WHEN t.kind = 'cron' AND t.seconds IS DISTINCT FROM 1 THEN 1
        WHEN t.kind = 'rrule' AND (t.rrule).seconds IS DISTINCT FROM '{0}' THEN 1
        ELSE least(t.every_seconds, 60)
    END;
END $$;
