-- The next occurrence of an interval: anchor + k * interval, for any whole k. Callers that start at the anchor say so
-- through "after"; a backfill may reach back before it.
CREATE FUNCTION recurring._next_step(t recurring._timing, after timestamptz, anchor timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    elapsed bigint;
    origin timestamp;
    k integer;
    due timestamptz;
BEGIN
    IF anchor NOT BETWEEN recurring._calendar_start() AND recurring._calendar_end() THEN
        PERFORM recurring._refuse('start_at', timezone('UTC', anchor)::text, 'an interval cannot be counted from there',
            'Give a start_at in the years 1000 to 9999.');
    END IF;
    IF t.every_seconds IS NOT NULL THEN
        elapsed := floor(extract(epoch FROM after - anchor))::bigint;
        RETURN anchor + make_interval(secs => elapsed - recurring._modulo(elapsed, t.every_seconds) + t.every_seconds);
    END IF;

    -- The mean length of a month is never a whole step out, so this k is not past the answer.
    origin := recurring._local(anchor, t.zone);
    k := floor(date_part('epoch', recurring._local(after, t.zone) - origin)
        / (t.every_months * 30.436875::float8 + t.every_days) / 86400)::integer;
    LOOP
        -- The anchor itself counts even if it lies in the second pass of a repeated hour.
        due := CASE k WHEN 0 THEN anchor ELSE
            recurring._instant(origin + make_interval(months => k * t.every_months, days => k * t.every_days), t.zone)
        END;
        EXIT WHEN due > after;
        k := k + 1;
    END LOOP;
    RETURN due;
END $$;
