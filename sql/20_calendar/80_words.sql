-- Pieces of English for descriptions.

-- The common distance between sorted numbers, or NULL if they have none.
CREATE FUNCTION recurring._stride(numbers integer[]) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    FOR place IN 3..cardinality(numbers) LOOP
        IF numbers[place] - numbers[place - 1] <> numbers[2] - numbers[1] THEN
            RETURN NULL;
        END IF;
    END LOOP;
    RETURN numbers[2] - numbers[1];
END $$;

-- "a", "a and b", "a, b and c"; NULL for none.
CREATE FUNCTION recurring._joined(items text[], conjunction text DEFAULT 'and') RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN cardinality(items) > 1
    THEN array_to_string(trim_array(items, 1), ', ') || ' ' || conjunction || ' ' || items[cardinality(items)]
    ELSE items[1]
END;

-- "1, 3 and 5 to 9". With names a range may wrap: "Friday to Monday".
CREATE FUNCTION recurring._ranges(numbers integer[], names text[] DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    items text[] := '{}'::text[];
    first integer := 1;
    last integer;
BEGIN
    IF cardinality(numbers) < cardinality(names)
        AND (numbers[2] = 2 OR numbers[cardinality(numbers) - 1] = cardinality(names) - 1)
    THEN
        WHILE numbers[1] + cardinality(names) = numbers[cardinality(numbers)] + 1 LOOP
            numbers := numbers[2:] || (numbers[1] + cardinality(names));
        END LOOP;
        names := names || names;
    END IF;
    WHILE first <= cardinality(numbers) LOOP
        last := first;
        WHILE numbers[last + 1] = numbers[last] + 1 LOOP
            last := last + 1;
        END LOOP;
        IF last = first + 1 THEN
            last := first;
        END IF;
        items := items || concat_ws(' to ', coalesce(names[numbers[first]], numbers[first]::text),
            CASE WHEN last > first THEN coalesce(names[numbers[last]], numbers[last]::text) END);
        first := last + 1;
    END LOOP;
    RETURN recurring._joined(items);
END $$;

-- "1 day", "2 days"; NULL for none.
CREATE FUNCTION recurring._counted(amount bigint, unit text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN nullif(amount, 0)::text || ' ' || unit || CASE amount WHEN 1 THEN '' ELSE 's' END;

-- "1st", "2nd", "11th".
CREATE FUNCTION recurring._ordinal(number integer) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN to_char(number, 'FM999th');

-- "day 1", "hours 1, 3 and 5 to 9", "every 2nd day from 1 to 31"; NULL for none.
CREATE FUNCTION recurring._numbered(numbers integer[], unit text) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF cardinality(numbers) > 4 AND recurring._stride(numbers) > 1 THEN
        RETURN format('every %s %s from %s to %s',
            recurring._ordinal(recurring._stride(numbers)), unit, numbers[1], numbers[cardinality(numbers)]);
    END IF;
    RETURN unit || CASE cardinality(numbers) WHEN 1 THEN ' ' ELSE 's ' END || recurring._ranges(numbers);
END $$;

-- "07:00" or "07:00:30". Times past midnight wrap.
CREATE FUNCTION recurring._clock_text(second bigint) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN left((time '00:00' + second * interval '1 second')::text, CASE second % 60 WHEN 0 THEN 5 ELSE 8 END);

-- "90 seconds", "15 minutes", "2 hours 30 minutes".
CREATE FUNCTION recurring._describe_seconds(seconds bigint) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
    WHEN seconds < 120 AND seconds <> 60 THEN recurring._counted(seconds, 'second')
    WHEN seconds < 7200 AND seconds <> 3600 AND seconds % 60 = 0 THEN recurring._counted(seconds / 60, 'minute')
    ELSE concat_ws(' ', recurring._counted(seconds / 3600, 'hour'), recurring._counted(seconds / 60 % 60, 'minute'),
        recurring._counted(seconds % 60, 'second'))
END;

-- "every 2 hours", but "every hour".
CREATE FUNCTION recurring._every(duration text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'every ' || CASE
    WHEN duration LIKE '1 %' AND duration NOT LIKE '1 % %' THEN substr(duration, 3)
    ELSE duration
END;
