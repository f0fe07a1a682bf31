-- "at 07:00 and 19:00". A long list is cut short, since a description is one line of a table.
CREATE FUNCTION recurring._describe_times(times integer[]) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    items text[] := '{}'::text[];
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

-- The seconds between a cron schedule's times of day, or NULL if they are not evenly spaced.
CREATE FUNCTION recurring._even_step(hours integer[], minutes integer[], seconds integer[]) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    by_second integer := recurring._stride(seconds);
    by_minute integer := recurring._stride(minutes) * 60;
    by_hour integer := recurring._stride(hours) * 3600;
    step integer := coalesce(by_second, by_minute, by_hour);
BEGIN
    RETURN CASE WHEN (cardinality(seconds) = 1 OR by_second = step)
        AND (cardinality(minutes) = 1 OR by_minute = step * cardinality(seconds))
        AND (cardinality(hours) = 1 OR by_hour = step * cardinality(seconds) * cardinality(minutes))
    THEN step END;
END $$;

CREATE FUNCTION recurring._describe_cron_times(t recurring._timing) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    hours integer[] := recurring._bit_values(t.hours, 0);
    minutes integer[] := recurring._bit_values(t.minutes, 0);
    seconds integer[] := recurring._bit_values(t.seconds, 0);
    per_minute integer := cardinality(seconds);
    per_hour integer := cardinality(minutes) * per_minute;
    first integer := hours[1] * 3600 + minutes[1] * 60 + seconds[1];
    step integer := recurring._even_step(hours, minutes, seconds);
    times integer[] := '{}'::integer[];
BEGIN
    IF cardinality(hours) * per_hour <= 4 OR (per_hour = 1 AND step IS NULL) THEN
        FOR place IN 0..cardinality(hours) * per_hour - 1 LOOP
            times := times || (hours[place / per_hour + 1] * 3600
                + minutes[place % per_hour / per_minute + 1] * 60 + seconds[place % per_minute + 1]);
        END LOOP;
        RETURN recurring._describe_times(times);
    ELSIF step IS NOT NULL AND (first = 0 OR cardinality(hours) < 24) THEN
        RETURN recurring._describe_repeat(first, first + step * (cardinality(hours) * per_hour - 1), step);
    END IF;

    -- Evenly spaced within the hour, or else field by field.
    step := recurring._even_step('{0}', minutes, seconds);
    IF first % 3600 = 0 AND step * per_hour = 3600 THEN
        RETURN recurring._every(recurring._describe_seconds(step)) || ' during ' || recurring._numbered(hours, 'hour');
    END IF;
    RETURN 'at ' || concat_ws(' of ',
        CASE WHEN per_minute = 60 THEN 'every second'
            WHEN t.seconds <> 1 THEN recurring._numbered(seconds, 'second') END,
        CASE WHEN cardinality(minutes) = 60 THEN 'every minute' ELSE recurring._numbered(minutes, 'minute') END,
        CASE WHEN cardinality(hours) < 24 THEN recurring._numbered(hours, 'hour')
            WHEN cardinality(minutes) < 60 THEN 'every hour' END);
END $$;
