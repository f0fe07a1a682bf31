-- One field of a cron schedule as a mask. The field has "size" values, from "low" on.

-- Bits 0, step, 2 * step and so on up to span, as the sum of a geometric series. Both are 60 at most.
CREATE FUNCTION recurring._stepped_bits(span integer, step integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ((((1::bigint << (span - span % step)) - 1) / ((1::bigint << step) - 1)) << step) + 1;

-- Any one item of a list: "22-4/3", "-7-L", "5/20", "0~29", "LW".
CREATE FUNCTION recurring._cron_item(schedule text, item text, unit text, low integer, size integer, name text)
RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    bounds text := split_part(item, '/', 1);
    tilde integer := nullif(strpos(bounds, '~'), 0);
    cut integer := coalesce(tilde, nullif(strpos(substr(bounds, 2), '-'), 0) + 1);
    step integer;
    first integer := low;
    last integer := low + size - 1;
    span integer;  -- from first to last, through the wrap
    shift integer;
    bits bigint;
BEGIN
    IF item IN ('lw', 'fw') AND unit = 'day' THEN
        RETURN 1::bigint << CASE item WHEN 'lw' THEN 62 ELSE 63 END;
    ELSIF bounds <> item THEN
        step := least(coalesce(recurring._natural(substr(item, length(bounds) + 2)), 0), 60);
        IF step = 0 THEN
            PERFORM recurring._refuse_item(schedule, unit, item, 'needs a whole step of 1 or more after the /');
        END IF;
    END IF;

    IF bounds NOT IN ('*', '') AND NOT (bounds = '?' AND unit IN ('day', 'weekday')) THEN
        IF cut IS DISTINCT FROM 1 THEN
            first := recurring._cron_value(schedule, item, coalesce(left(bounds, cut - 1), bounds), unit);
        END IF;
        IF cut < length(bounds) OR (cut IS NOT NULL AND tilde IS NULL) THEN
            last := recurring._cron_value(schedule, item, substr(bounds, cut + 1), unit);
        ELSIF cut IS NULL AND step IS NULL THEN
            last := first;
        ELSE
            first := CASE WHEN first > last THEN low ELSE first END;
            last := CASE
                WHEN first < 0 THEN -1
                WHEN unit = 'day' AND step IS NULL AND first <= 28 THEN 28  -- "~" picks a day that every month has
                WHEN unit = 'weekday' AND first > 0 THEN 7
                ELSE last
            END;
        END IF;
        IF first < 0 AND last > 0 THEN
            PERFORM recurring._refuse_item(schedule, unit, item, 'runs from the month''s end to its start');
        END IF;
    END IF;
    span := CASE
        WHEN first > 0 AND last < 0 THEN 31 - first
        WHEN last >= first THEN last - first
        ELSE last - first + size
    END;

    IF tilde IS NULL THEN
        bits := recurring._stepped_bits(span, coalesce(step, 1));
    ELSE
        shift := recurring._pick(name, unit, least(step, span + 1));
        bits := recurring._stepped_bits(span - shift, coalesce(step, 60)) << shift;
    END IF;
    -- Turn the bits so that they start at "first".
    shift := CASE WHEN first < 0 THEN first + size ELSE (first - low) % size END;
    bits := ((bits << shift) | (bits >> (size - shift))) & ((1::bigint << size) - 1);
    RETURN CASE WHEN first < 0 THEN bits << 31 ELSE bits END;
END $$;

-- Bit 0 of the result stands for "low". The day field has more bits: see _timing.days.
-- "5", "*/15" and "1-5" are read here in few, small expressions: each transaction prepares anew those that it uses.
CREATE FUNCTION recurring._cron_field(schedule text, field text, unit text, low integer, size integer, name text)
RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    known jsonb := recurring._cron_words() -> unit;
    item text;
    first integer := (known -> field)::integer - low;
    last integer;
    step integer;
    mask bigint;
BEGIN
    IF first BETWEEN 0 AND size - 1 THEN
        RETURN 1::bigint << first;
    END IF;
    mask := 0;
    FOREACH item IN ARRAY recurring._list_items(field) LOOP
        IF starts_with(item, '*/') THEN
            step := (known -> substr(item, 3))::integer;
            IF step > 0 AND ascii(substr(item, 3)) <= ascii('9') THEN
                mask := mask | recurring._stepped_bits(size - 1, step);
                CONTINUE;
            END IF;
        ELSE
            first := (known -> split_part(item, '-', 1))::integer - low;
            last := (known -> substr(item, strpos(item, '-') + 1))::integer - low;
            IF first BETWEEN 0 AND last AND last < size THEN
                mask := mask | ((2::bigint << last) - (1::bigint << first));
                CONTINUE;
            END IF;
        END IF;
        IF item <> '' THEN
            mask := mask | recurring._cron_item(schedule, item, unit, low, size, name);
        END IF;
    END LOOP;
    IF mask = 0 THEN
        PERFORM recurring._refuse_item(schedule, unit, field, 'has no value');
    END IF;
    RETURN mask;
END $$;
