-- JSON windows. python/pg_recurring/schemas/window.schema.json describes the same format for editors.

CREATE FUNCTION recurring._refuse_window(schedule text, problem text) RETURNS void
LANGUAGE sql STABLE PARALLEL SAFE
RETURN recurring._refuse('schedule', schedule, problem,
    'A window looks like {"mon": [6, 7], "day": [28], "dow": [1, 5], "time": ["00:30", "12:00"]} '
    'or {"repeat": {"from": "08:00", "till": "18:00", "every": "PT15M"}}.');

-- A string or a number as text; NULL for anything else. A list is never spelled out: 1e99999 has 100,000 digits.
CREATE FUNCTION recurring._json_text(value jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE jsonb_typeof(value)
    WHEN 'string' THEN value #>> '{}'
    WHEN 'number' THEN trim_scale(value::numeric)::text
END;

-- A JSON value as an error shows it.
CREATE FUNCTION recurring._shown_json(value jsonb) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE jsonb_typeof(value)
    WHEN 'array' THEN '[...]'
    WHEN 'object' THEN '{...}'
    WHEN 'string' THEN recurring._shown(value #>> '{}')
    ELSE left(value::text, 40)
END;

-- Checks that a value is an object with only the known keys, and drops the members that are null.
CREATE FUNCTION recurring._window_object(schedule text, value jsonb, known text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    key text;
BEGIN
    IF jsonb_typeof(value) <> 'object' THEN
        PERFORM recurring._refuse_window(schedule, format('%s must be an object with the keys %s',
            recurring._shown_json(value), array_to_string(known, ', ')));
    ELSIF value - known <> '{}' THEN
        SELECT min(keys.key) INTO key FROM jsonb_object_keys(value - known) AS keys (key);
        PERFORM recurring._refuse_window(schedule, format('unknown key %s; the keys are %s',
            recurring._shown(key), array_to_string(known, ', ')));
    END IF;
    RETURN jsonb_strip_nulls(value);
END $$;

-- The list under a key, or NULL if it is absent or empty.
CREATE FUNCTION recurring._window_list(schedule text, document jsonb, key text) RETURNS jsonb
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF jsonb_typeof(document -> key) <> 'array' THEN
        PERFORM recurring._refuse_window(schedule,
            format('"%s" must be a list, such as [%s]', key, recurring._shown_json(document -> key)));
    END IF;
    RETURN nullif(document -> key, '[]');
END $$;

-- "mon", "day" or "dow" as a mask in which bit 0 stands for 1; NULL means any. pg_jobs also reads "5" as 5.
CREATE FUNCTION recurring._window_numbers(schedule text, document jsonb, key text, high integer) RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    list jsonb := recurring._window_list(schedule, document, key);
    spelled text;
    number integer;
    mask bigint;
BEGIN
    FOR place IN 0..coalesce(jsonb_array_length(list), 0) - 1 LOOP
        spelled := recurring._json_text(list -> place);
        number := recurring._natural(spelled);
        IF (number BETWEEN 1 AND high) IS NOT TRUE THEN
            PERFORM recurring._refuse_window(schedule, format('%s in "%s" is not a whole number from %s',
                recurring._shown_json(list -> place), key,
                CASE key WHEN 'dow' THEN '1 (Monday) to 7 (Sunday)' ELSE '1 to ' || high END));
        END IF;
        mask := coalesce(mask, 0) | (1::bigint << (number - 1));
    END LOOP;
    RETURN mask;
END $$;

-- A time of day in seconds; NULL if absent.
CREATE FUNCTION recurring._window_time(schedule text, value jsonb, key text) RETURNS integer
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    spelled text := recurring._json_text(value);
BEGIN
    IF spelled ~ '^([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?$' THEN
        RETURN date_part('epoch', spelled::time)::integer;
    ELSIF key = 'till' AND spelled IN ('24:00', '24:00:00') THEN
        RETURN 86399;  -- as in pg_jobs, the day's end belongs to the next day
    END IF;
    PERFORM recurring._refuse_window(schedule,
        format('%s in "%s" is not a time from "00:00" to "23:59:59"', recurring._shown_json(value), key));
    RETURN NULL;
END $$;

CREATE FUNCTION recurring._with_repeat(t recurring._timing, schedule text, repeat jsonb) RETURNS recurring._timing
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    spelled text := array_to_string(recurring._words(recurring._json_text(repeat -> 'every')), ' ');
    parts numeric[] := recurring._duration(spelled);
    every numeric := parts[2] * 86400 + parts[3];
BEGIN
    IF NOT repeat ? 'every' THEN
        PERFORM recurring._refuse_window(schedule, '"repeat" needs "every"');
    ELSIF (parts[1] = 0 AND every >= 1 AND every % 1 = 0) IS NOT TRUE THEN
        PERFORM recurring._refuse_window(schedule, format(
            '%s in "every" is not a whole number of seconds, at least one, written as "PT15M" or "15 minutes"',
            recurring._shown_json(repeat -> 'every')));
    END IF;
    t.every_seconds := least(every, 86400)::bigint;  -- a window is shorter than a day, so any longer step fires once
    t.opens := coalesce(recurring._window_time(schedule, repeat -> 'from', 'from'), 0);
    t.closes := coalesce(recurring._window_time(schedule, repeat -> 'till', 'till'), 86399);
    IF t.closes < t.opens THEN
        t.closes := t.closes + 86400;
    END IF;
    RETURN t;
END $$;

CREATE FUNCTION recurring._window_json(schedule text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    detail text;
BEGIN
    RETURN lower(schedule)::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR statement_too_complex OR feature_not_supported THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    PERFORM recurring._refuse_window(schedule,
        'it is not valid JSON: ' || left(rtrim(coalesce(nullif(detail, ''), SQLERRM), '.'), 200));
    RETURN NULL;
END $$;

CREATE FUNCTION recurring._parse_window(schedule text, time_zone text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t recurring._timing;
    document jsonb := recurring._window_object(schedule, recurring._window_json(schedule), '{mon,day,dow,time,repeat}');
    times jsonb := recurring._window_list(schedule, document, 'time');
    week bigint := recurring._window_numbers(schedule, document, 'dow', 7);
    key text;
BEGIN
    t.kind := 'window';
    t.months := recurring._window_numbers(schedule, document, 'mon', 12)::integer;
    t.days := recurring._window_numbers(schedule, document, 'day', 31);
    t.weekdays := recurring._every_week(((week << 1) | (week >> 6)) & 127);
    IF times IS NOT NULL THEN
        t.times := ARRAY(
            SELECT DISTINCT recurring._window_time(schedule, value, 'time')
            FROM jsonb_array_elements(times) ORDER BY 1);
    END IF;
    IF nullif(document -> 'repeat', '{}') IS NOT NULL THEN
        t := recurring._with_repeat(
            t, schedule, recurring._window_object(schedule, document -> 'repeat', '{from,till,every}'));
    ELSIF times IS NULL THEN
        PERFORM recurring._refuse_window(schedule, 'it has neither "time" nor "repeat", so it never fires');
    END IF;
    -- jsonb keeps only the last of two equal keys, which would drop times in silence.
    FOREACH key IN ARRAY '{mon,day,dow,time,repeat,from,till,every}'::text[] LOOP
        IF split_part(lower(schedule), '"' || key || '"', 3) <> '' THEN
            PERFORM recurring._refuse_window(schedule, format('the key "%s" is given twice', key));
        END IF;
    END LOOP;
    t.fixed := times IS NOT NULL OR t.every_seconds > 3600;
    t.zone := recurring._zone(time_zone);
    IF t.days IS NOT NULL AND NOT recurring._has_dates(t) THEN
        PERFORM recurring._refuse_window(schedule, 'no month in "mon" has a day in "day", so it never fires');
    END IF;
    RETURN t;
END $$;
