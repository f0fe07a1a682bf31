-- "at 07:00 and 19:00". A long list is cut short, since a description is one line of a table.
CREATE FUNCTION recurring._describe_times(times integer[]) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    items text[] := '{}';
BEGIN
    FOR place IN 1..least(cardinality(times), 24) LOOP
        items := items || recurring._clock_text(times[place]);
    END LOOP;
    IF cardinality(times) > 24 THEN
        items := items || recurring._counted(cardinality(times) - 24, 'later time');
    END IF;
    RETURN 'at ' || recurring._joined(items);
END $$;

-- "every 15 minutes from 08:00 to 18:00".
CREATE FUNCTION recurring._describe_repeat(opens integer, closes integer, every bigint) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    last bigint := closes - (closes - opens) % every;
    step text := recurring._every(recurring._describe_seconds(every));
BEGIN
    IF last = opens THEN
        RETURN 'at ' || recurring._clock_text(opens);
    ELSIF opens = 0 AND last + every = 86400 THEN
        RETURN step;
    END IF;
    RETURN format('%s from %s to %s%s', step, recurring._clock_text(opens), recurring._clock_text(last),
        CASE WHEN last >= 86400 THEN ' the next day' END);
END $$;

-- The seconds of a minute or the minutes of an hour: "every 15 minutes", "at minutes 5 and 20 to 25".
CREATE FUNCTION recurring._describe_sixty(numbers integer[], unit text) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    stride integer := recurring._stride(numbers);
    amount integer := cardinality(numbers);
BEGIN
    IF numbers[1] = 0 AND stride * amount = 60 THEN
        RETURN recurring._every(recurring._counted(stride, unit));
    ELSIF stride > 1 AND amount > 4 THEN
        RETURN format('every %s %ss from %2$s %s to %s', stride, unit, numbers[1], numbers[amount]);
    END IF;
    RETURN format('at %s%s %s', unit, CASE WHEN amount > 1 THEN 's' END, recurring._ranges(numbers));
END $$;

CREATE FUNCTION recurring._describe_cron_times(t recurring._timing) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    hours integer[] := recurring._bit_values(t.hours, 0);
    minutes integer[] := recurring._bit_values(t.minutes, 0);
    seconds integer[] := recurring._bit_values(t.seconds, 0);
    per_hour integer := cardinality(minutes) * cardinality(seconds);
    first integer := hours[1] * 3600 + minutes[1] * 60 + seconds[1];
    last integer := hours[cardinality(hours)] * 3600 + minutes[cardinality(minutes)] * 60 + seconds[cardinality(seconds)];
    times integer[] := '{}';
    phrase text;
BEGIN
    IF cardinality(hours) * per_hour <= 4 OR (per_hour = 1 AND recurring._stride(hours) IS NULL) THEN
        FOR place IN 0..cardinality(hours) * per_hour - 1 LOOP
            times := times || (hours[place / per_hour + 1] * 3600
                + minutes[place % per_hour / cardinality(seconds) + 1] * 60 + seconds[place % cardinality(seconds) + 1]);
        END LOOP;
        RETURN recurring._describe_times(times);
    ELSIF per_hour = 1 AND (cardinality(hours) < 24 OR first = 0) THEN
        RETURN recurring._describe_repeat(first, last, recurring._stride(hours) * 3600);
    END IF;

    phrase := recurring._describe_sixty(minutes, 'minute');
    IF t.seconds <> 1 AND phrase <> 'every minute' THEN
        phrase := recurring._describe_sixty(seconds, 'second') || ' of ' || CASE
            WHEN phrase LIKE 'at %' THEN substr(phrase, 4)
            ELSE CASE cardinality(minutes) WHEN 1 THEN 'minute ' ELSE 'minutes ' END || recurring._ranges(minutes)
        END;
    ELSIF t.seconds <> 1 THEN
        phrase := recurring._describe_sixty(seconds, 'second');
        phrase := phrase || CASE WHEN phrase ~ 'second [0-9]|seconds [0-9]' THEN ' of every minute' ELSE '' END;
    END IF;

    IF cardinality(hours) = 24 THEN
        RETURN phrase || CASE WHEN phrase ~ 'minutes? [0-9]' THEN ' of every hour' ELSE '' END;
    ELSIF cardinality(hours) = 1 OR recurring._stride(hours) = 1 THEN
        RETURN format('%s%s from %s to %s', phrase, CASE WHEN phrase ~ 'minutes? [0-9]' THEN ' of every hour' END,
            recurring._clock_text(first), recurring._clock_text(last));
    END IF;
    RETURN phrase || ' during hours ' || recurring._ranges(hours);
END $$;
