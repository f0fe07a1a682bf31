-- One field of a cron schedule, in lower case, as a mask. "unit" names the field; it has "size" values from "low" on.

CREATE FUNCTION recurring._refuse_item(schedule text, unit text, item text, problem text) RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    allowed text := CASE unit
        WHEN 'hour' THEN '0 to 23'
        WHEN 'day' THEN '1 to 31, -31 to -1, L, LW or FW'
        WHEN 'month' THEN '1 to 12 or jan to dec'
        WHEN 'weekday' THEN '0 to 7 or sun to sat'
        ELSE '0 to 59'
    END;
BEGIN
    PERFORM recurring._refuse('schedule', schedule,
        format('%s in the %s field %s; the field takes %s', recurring._shown(item), unit, problem, allowed),
        CASE
            WHEN unit = 'weekday' AND item ~ '^(19|2[0-9])[0-9][0-9]([-,/]|$)' THEN
                'There is no year field. Limit the years with start_at and end_at.'
            WHEN unit = 'weekday' AND item ~ '^/[a-z.]' THEN
                'Leave out the command: pass it as sql, or name a handler.'
            WHEN item ~ '^h($|[(/])' THEN 'Write ~ for a value that is chosen from the job''s name, as in "~ 3 * * *".'
            WHEN item ~ '^[0-9]+:[0-9]+$' THEN 'The minute comes first, then the hour: "30 12 * * *" is 12:30.'
            WHEN unit = 'day' AND item ~ '^l-[0-9]' THEN 'Count from the month''s end with -1, -2 and so on.'
            WHEN unit = 'day' AND item ~ '^[0-9]+w$' THEN 'Only FW and LW, the first and last business day, are known.'
            WHEN item ~ '[#%]' THEN 'In the weekday field, mon#2 is the second Monday of the month, mon#L the last, '
                'and mon%2 and mon%2+1 are every other Monday.'
            WHEN item ~ '[^ -~]' THEN 'It holds a character that is not plain ASCII. Type it again.'
            ELSE 'The fields are [second] minute hour day month weekday. Each is *, a value, a range such as 1-5, '
                'a step such as */15, or a list of these.'
        END);
END $$;

-- The value of a name, or of a day that is counted from the month's end. NULL if it is neither.
CREATE FUNCTION recurring._cron_word(word text, unit text) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE unit
    WHEN 'weekday' THEN (array_position(
        '{sun,sunday,mon,monday,tue,tuesday,wed,wednesday,thu,thursday,fri,friday,sat,saturday}'::text[], word) - 1) / 2
    WHEN 'month' THEN (array_position(
        '{jan,january,feb,february,mar,march,apr,april,may,may,jun,june,jul,july,aug,august,sep,september,'
        'oct,october,nov,november,dec,december}'::text[], word) + 1) / 2
    WHEN 'day' THEN CASE
        WHEN word IN ('l', 'last', '$') THEN -1
        WHEN starts_with(word, '-') THEN -recurring._natural(substr(word, 2))
    END
END;

-- One value, checked. Hour 24 and weekday 7 lie one past their fields, and wrap to the start.
CREATE FUNCTION recurring._cron_value(schedule text, item text, word text, unit text, low integer, size integer)
RETURNS integer
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    value integer := coalesce(recurring._natural(word), recurring._cron_word(word, unit));
BEGIN
    IF abs(value) BETWEEN low AND low + size - 1 OR (value = size AND unit IN ('hour', 'weekday')) THEN
        RETURN value;
    END IF;
    PERFORM recurring._refuse_item(schedule, unit, item, CASE
        WHEN value IS NOT NULL OR word ~ '^-[0-9]+$' THEN 'is out of range'
        WHEN word = '' THEN 'is an unfinished range'
        ELSE 'is not understood'
    END);
    RETURN NULL;
END $$;

-- Which of "choices" a job's name picks for "~". Stored jobs rely on this never changing.
CREATE FUNCTION recurring._pick(name text, unit text, choices integer) RETURNS integer
LANGUAGE sql STABLE PARALLEL SAFE
RETURN ('x' || encode(sha256(convert_to(unit || ' ' || coalesce(name, ''), 'UTF8')), 'hex'))::bit(48)::bigint % choices;

-- The items of a list. A long one is mostly repeats, and dropping them first keeps 64 KiB quick.
CREATE FUNCTION recurring._distinct_items(field text) RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT DISTINCT item COLLATE "C" FROM string_to_table(field, ',') AS item ORDER BY 1);

-- Bit 0 of the result stands for "low". The day field has more bits: see _timing.days.
CREATE FUNCTION recurring._cron_field(schedule text, field text, unit text, low integer, size integer, name text)
RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    item text;
    bounds text;    -- the item without its step
    cut integer;
    step integer;
    first integer;
    last integer;
    span integer;   -- from first to last, through the wrap
    bits bigint;
    mask bigint := 0;
BEGIN
    FOREACH item IN ARRAY
        CASE WHEN octet_length(field) < 200 THEN string_to_array(field, ',') ELSE recurring._distinct_items(field) END
    LOOP
        first := recurring._natural(item);
        IF first BETWEEN low AND low + size - 1 THEN
            mask := mask | (1::bigint << (first - low));
            CONTINUE;
        ELSIF item = '' THEN
            CONTINUE;
        ELSIF item IN ('lw', 'fw') AND unit = 'day' THEN
            mask := mask | (1::bigint << CASE item WHEN 'lw' THEN 62 ELSE 63 END);
            CONTINUE;
        END IF;

        cut := strpos(item, '/');
        IF cut = 0 THEN
            bounds := item;
            step := NULL;
        ELSE
            bounds := left(item, cut - 1);
            step := least(coalesce(recurring._natural(substr(item, cut + 1)), 0), 60);
            IF step = 0 THEN
                PERFORM recurring._refuse_item(schedule, unit, item, 'needs a whole step of 1 or more after the /');
            END IF;
        END IF;

        IF bounds IN ('*', '') OR (bounds = '?' AND unit IN ('day', 'weekday')) THEN
            first := low;
            span := size - 1;
        ELSE
            cut := coalesce(nullif(strpos(bounds, '~'), 0), nullif(strpos(substr(bounds, 2), '-'), 0) + 1);
            first := CASE WHEN cut = 1 THEN low ELSE
                recurring._cron_value(schedule, item, coalesce(left(bounds, cut - 1), bounds), unit, low, size)
            END;
            IF cut < length(bounds) OR substr(bounds, cut) = '-' THEN
                last := recurring._cron_value(schedule, item, substr(bounds, cut + 1), unit, low, size);
            ELSIF cut IS NULL AND step IS NULL THEN
                last := first;
            ELSE
                first := CASE WHEN first = low + size THEN low ELSE first END;
                last := CASE
                    WHEN first < 0 THEN -1
                    WHEN unit = 'day' AND step IS NULL AND first <= 28 THEN 28  -- "~" picks a day that every month has
                    WHEN unit = 'weekday' AND first > 0 THEN 7
                    ELSE low + size - 1
                END;
            END IF;
            IF first < 0 AND last > 0 THEN
                PERFORM recurring._refuse_item(schedule, unit, item, 'runs from the month''s end to its start');
            END IF;
            span := CASE
                WHEN first > 0 AND last < 0 THEN 31 - first
                WHEN last >= first THEN last - first
                ELSE last - first + size
            END;
        END IF;

        -- Bits 0, step, 2 * step ... up to span, as the sum of a geometric series. "~" moves them up first.
        cut := CASE WHEN strpos(bounds, '~') = 0 THEN 0 ELSE recurring._pick(name, unit, least(step, span + 1)) END;
        step := coalesce(step, CASE WHEN strpos(bounds, '~') = 0 THEN 1 ELSE 60 END);
        span := (span - cut) / step * step;
        bits := (((1::bigint << span) - 1) / ((1::bigint << step) - 1) + (1::bigint << span)) << cut;

        -- Turn them so that they start at "first".
        cut := CASE WHEN first < 0 THEN first + size ELSE (first - low) % size END;
        bits := ((bits << cut) | (bits >> (size - cut))) & ((1::bigint << size) - 1);
        mask := mask | CASE WHEN first < 0 THEN bits << 31 ELSE bits END;
    END LOOP;
    IF mask = 0 THEN
        PERFORM recurring._refuse_item(schedule, unit, field, 'has no value');
    END IF;
    RETURN mask;
END $$;
