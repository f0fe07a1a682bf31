-- The occurrences of a stored job. The calendar folder knows only schedules; a job's rule adds one-off jobs, end_at
-- and the "missed" policy. "holidays" is always the dates of the job's except_calendar, or NULL.

CREATE FUNCTION recurring._holidays(who name, calendar text) RETURNS date[]
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN (SELECT c.dates FROM recurring._calendars c WHERE c.name = calendar AND c.owner = who);
END $$;

CREATE FUNCTION recurring._is_one_off(rule recurring._rule) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN ((rule).timing).kind IS NULL AND (rule).anchor IS NOT NULL;

CREATE FUNCTION recurring._utc_offset(at timestamptz, zone text) RETURNS integer
LANGUAGE sql STABLE
RETURN CASE WHEN zone = 'UTC' THEN 0
            ELSE date_part('epoch', recurring._local(at, zone) - (at AT TIME ZONE 'UTC'))::integer END;

-- The first occurrence strictly after an instant.
CREATE FUNCTION recurring._first_after(rule recurring._rule, after timestamptz, holidays date[]) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    following timestamptz;
BEGIN
    IF (rule.timing).kind IS NOT NULL THEN
        following := recurring._next(rule.timing, after, rule.anchor, holidays);
    ELSIF rule.anchor > after AND (holidays IS NULL OR recurring._local(rule.anchor, rule.zone)::date <> ALL (holidays))
    THEN
        following := rule.anchor;
    END IF;
    RETURN CASE WHEN following > rule.end_at THEN NULL ELSE following END;
END $$;

CREATE FUNCTION recurring._is_occurrence(rule recurring._rule, instant timestamptz, holidays date[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN recurring._first_after(rule, instant - interval '1 microsecond', holidays) IS NOT DISTINCT FROM instant;

-- Up to max_count occurrences in a closed range. "first" must itself be an occurrence.
CREATE FUNCTION recurring._starting_with(
    rule recurring._rule, first timestamptz, until timestamptz, max_count integer, holidays date[]
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF first IS NULL OR first > until OR max_count < 1 THEN
        RETURN '{}'::timestamptz[];
    ELSIF max_count = 1 OR (rule.timing).kind IS NULL THEN
        RETURN ARRAY[first];
    END IF;
    RETURN first || ARRAY(
        SELECT recurring._series(rule.timing, first, least(until, rule.end_at), max_count - 1, rule.anchor, holidays));
END $$;

-- What becomes of the occurrences that are due, and where that leaves the job's cursor.
CREATE TYPE recurring._advance AS (
    runs        timestamptz[],  -- those that get a run
    skip_first  timestamptz,    -- the closed range of those that are skipped
    skip_last   timestamptz,
    last_at     timestamptz,    -- the newest of either kind
    last_offset integer,        -- the zone's offset from UTC at last_at, in seconds
    following   timestamptz     -- the new cursor: the first occurrence after last_at
);

-- Applies a policy to the occurrences from "first" to "horizon". The policy is a value of "missed", or 'none' to skip
-- them all. Only 'all' lists the occurrences, at most max_count of them; the others search for the newest.
CREATE FUNCTION recurring._advance_over(
    rule recurring._rule, policy text, first timestamptz, horizon timestamptz, at timestamptz, max_count integer,
    holidays date[]
) RETURNS recurring._advance
LANGUAGE plpgsql STABLE AS $$
DECLARE
    result recurring._advance;
BEGIN
    result.last_at := first;
    result.runs := ARRAY[first];
    result.following := recurring._first_after(rule, first, holidays);
    IF result.following <= horizon THEN
        IF policy = 'all' THEN
            result.runs := recurring._starting_with(rule, first, horizon, max_count, holidays);
            result.last_at := result.runs[cardinality(result.runs)];
        ELSE
            result.last_at := recurring._latest(rule.timing, first, least(horizon, rule.end_at), rule.anchor, holidays);
            result.runs := ARRAY[result.last_at];
            result.skip_first := first;
            result.skip_last := recurring._latest(
                rule.timing, first, result.last_at - interval '1 microsecond', rule.anchor, holidays);
        END IF;
        result.following := recurring._first_after(rule, result.last_at, holidays);
    END IF;
    IF policy = 'none' OR policy = 'skip' AND at > result.last_at + rule.shift + rule.grace THEN
        result.runs := '{}'::timestamptz[];
        result.skip_first := first;
        result.skip_last := result.last_at;
    END IF;
    result.last_offset := recurring._utc_offset(result.last_at, rule.zone);
    RETURN result;
END $$;

-- Where a job's cursor should be under the server's present time zone data. An update of that data can move the
-- wall-clock time of the last run to a later instant. The search then starts there, so that a job of 07:00 does not run
-- again an hour after it ran. Occurrences in ran_ahead are passed over.
CREATE FUNCTION recurring._expected_next(job recurring._jobs, rule recurring._rule, holidays date[]) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    expected timestamptz := job.since;
    ran timestamptz;
BEGIN
    IF (rule.timing).fixed AND recurring._utc_offset(job.since, rule.zone) <> job.since_offset THEN
        expected := greatest(expected, recurring._instant(
            (job.since AT TIME ZONE 'UTC') + make_interval(secs => job.since_offset), rule.zone));
    END IF;
    expected := recurring._first_after(rule, expected, holidays);
    FOREACH ran IN ARRAY coalesce(job.ran_ahead, '{}') LOOP
        EXIT WHEN ran > expected;
        expected := CASE WHEN ran = expected THEN recurring._first_after(rule, ran, holidays) ELSE expected END;
    END LOOP;
    RETURN expected;
END $$;

-- A run's wall-clock time. NULL in a zone that the server no longer knows, which must not stop other jobs.
CREATE FUNCTION recurring._run_local(instant timestamptz, zone text) RETURNS timestamp
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF zone IS NULL OR zone = 'UTC' THEN
        RETURN instant AT TIME ZONE 'UTC';
    END IF;
    BEGIN
        RETURN recurring._local(instant, zone);
    EXCEPTION WHEN data_exception THEN
        RETURN NULL;
    END;
END $$;

-- Whether a job by default runs what fell due during a pause.
CREATE FUNCTION recurring._catches_up(rule recurring._rule) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (rule).missed = 'all' OR recurring._is_one_off(rule);

-- Where a job's cursor will be once its paused_until has come.
CREATE FUNCTION recurring._cursor_after_pause(job recurring._jobs, rule recurring._rule) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF recurring._catches_up(rule) OR (job.due_at < job.paused_until) IS NOT TRUE THEN
        RETURN job.next_run_at;
    END IF;
    RETURN recurring._first_after(rule, job.paused_until - rule.shift - interval '1 microsecond',
                                  recurring._holidays(job.owner, rule.calendar));
EXCEPTION WHEN data_exception THEN
    RETURN NULL;  -- the server no longer knows the job's zone
END $$;
