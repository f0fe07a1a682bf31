-- Scans beside an old snapshot.
--
-- While a snapshot is open, as during pg_dump, the index entries of finished runs cannot be removed, and each scan
-- from the head of an index reads them all again. Once ticks or claims meet thousands of those, they scan from the
-- head only every one to ten seconds. In between they start where that full scan found work. Whatever is put behind
-- that place waits for the next full scan. So does a lease that runs out: those of finished runs lie all around it.
--
-- The place is kept in a setting of the session. Losing it costs only a full scan.

CREATE TYPE recurring._scan_start AS (
    scope text,         -- whose scan this is, and of what
    until timestamptz,  -- the next full scan
    since timestamptz,  -- where scans by time start
    lines jsonb,        -- where a claim's scans start
    used  boolean       -- a partial scan has been made, so something may have been passed over
);

-- How many entries this connection has read from the indexes that grow.
CREATE FUNCTION recurring._entries_read() RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_stat_get_xact_tuples_returned('recurring._wakeups_by_time'::regclass)
         + pg_stat_get_xact_tuples_returned('recurring._leases_by_expiry'::regclass)
         + pg_stat_get_xact_tuples_returned('recurring._jobs_due'::regclass)
         + pg_stat_get_xact_tuples_returned('recurring._runs_to_claim'::regclass)
         + pg_stat_get_xact_tuples_returned('recurring._runs_to_claim_merged'::regclass);
END $$;

-- Whether a scan has met so many dead entries that partial scans pay. Under the test clock there are none of those.
CREATE FUNCTION recurring._scan_was_long(read_before bigint) RETURNS boolean
LANGUAGE sql
RETURN recurring._entries_read() - read_before > 5000 AND (current_setting('recurring.now', true) <> '') IS NOT TRUE;

CREATE FUNCTION recurring._stored_scan(scanner text) RETURNS recurring._scan_start
LANGUAGE sql STABLE
RETURN jsonb_populate_record(
    NULL::recurring._scan_start, nullif(current_setting('recurring.scan_' || scanner, true), '')::jsonb);

-- Lets the next scans of a scanner, 'tick' or 'claim', be partial. Full scans get at most a tenth of the time.
CREATE FUNCTION recurring._allow_partial_scans(scanner text, scope text, at timestamptz, lines jsonb DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    period CONSTANT interval := least(greatest((clock_timestamp() - at) * 10, '1 second'), '10 seconds');
BEGIN
    -- The margin is for transactions that have left a wake-up and are about to commit.
    PERFORM set_config('recurring.scan_' || scanner, to_jsonb(
        ROW(scope, at + period, at - interval '100 milliseconds', lines, false)::recurring._scan_start)::text, false);
END $$;

-- Where this scan may start. All NULL if it must be a full one.
CREATE FUNCTION recurring._partial_scan(scanner text, scope text, at timestamptz) RETURNS recurring._scan_start
LANGUAGE plpgsql AS $$
DECLARE
    start recurring._scan_start;
BEGIN
    IF current_setting('recurring.scan_' || scanner, true) <> '' THEN
        start := recurring._stored_scan(scanner);
        IF start.scope <> scope OR at NOT BETWEEN start.since AND start.until THEN
            PERFORM set_config('recurring.scan_' || scanner, '', false);
            RETURN NULL;
        ELSIF NOT start.used THEN
            start.used := true;
            PERFORM set_config('recurring.scan_' || scanner, to_jsonb(start)::text, false);
        END IF;
    END IF;
    RETURN start;
END $$;

-- When the next full scan is due, if a partial one may have passed something over.
CREATE FUNCTION recurring._full_scan_due(at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT min(s.until) FROM unnest('{tick,claim}'::text[]) scanner, recurring._stored_scan(scanner) s
            WHERE s.used AND s.until > at);
END $$;

-- The two ranges of _wakeups_by_time that hold what is due: the wake-ups for now, and the timers. With "since", only
-- what was left or has fallen due since then.
CREATE FUNCTION recurring._wakeup_ranges(since timestamptz, until timestamptz)
RETURNS TABLE (first_at timestamptz, last_at timestamptz, first_ordinal bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    VALUES (timestamptz '-infinity', timestamptz '-infinity', coalesce(date_part('epoch', since) * 1000, 0)::bigint),
           (coalesce(since, '0001-01-01 00:00Z'), until, 0);
END;

-- The time of the first wake-up in those ranges.
CREATE FUNCTION recurring._first_wakeup(who name, since timestamptz, until timestamptz) RETURNS SETOF timestamptz
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT w.wake_at FROM recurring._wakeup_ranges(since, until) r, LATERAL (
        SELECT w.wake_at FROM recurring._wakeups w
        WHERE w.owner = who AND w.wake_at BETWEEN r.first_at AND r.last_at AND w.ordinal >= r.first_ordinal
        ORDER BY w.wake_at LIMIT 1) w
    LIMIT 1;
END;
