-- Reading a job's arguments from JSON and from text, the same on every connection.

CREATE FUNCTION recurring._read_duration(field text, value text) RETURNS interval
LANGUAGE plpgsql STABLE SET IntervalStyle = 'postgres' AS $$
BEGIN
    -- PostgreSQL would take "90" for seconds, "1:30" for an hour and a half, and "1h30" for an hour and 30 seconds.
    IF value ~ '^ *0+ *$|[[:alpha:]] *$|:[0-9]+:[0-9.]+ *$' THEN
        BEGIN
            RETURN value::interval;
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
    END IF;
    PERFORM recurring._refuse(field, value, 'it is not a duration with a unit',
        'Write it like ''90 seconds'', ''2 hours'' or ''PT15M''.');
    RETURN NULL;
END $$;

CREATE FUNCTION recurring._read_instant(field text, value text, zone text) RETURNS timestamptz
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    parts text[] := regexp_match(value, '^ *([0-9]{4}-[0-9]{1,2}-[0-9]{1,2})'
        || '(?:[T ]+([0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.][0-9]+)?)?) *(Z|UTC|[+-][0-9]{1,2}(?::?[0-9]{2})?)?)? *$',
            'i');
BEGIN
    IF parts IS NOT NULL THEN
        BEGIN
            RETURN CASE WHEN parts[3] IS NULL
                THEN recurring._instant(concat_ws(' ', parts[1], parts[2])::timestamp, zone)
                        ELSE concat_ws(' ', parts[1], parts[2], parts[3])::timestamptz END;
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
    END IF;
    PERFORM recurring._refuse(field, value, 'it is not a date and time',
        'Write it like 2027-01-31, 2027-01-31 09:00 or 2027-01-31T09:00:00+01:00.');
    RETURN NULL;
END $$;

CREATE FUNCTION recurring.instant(value text, time_zone text DEFAULT NULL) RETURNS timestamptz
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN recurring._read_instant('time', value, recurring._zone(time_zone));
COMMENT ON FUNCTION recurring.instant IS
    'Reads an ISO 8601 date or time. With no offset it is in the zone given, else UTC; a time that repeats means its '
    'first pass, and one that is skipped the end of the gap.';

CREATE FUNCTION recurring._json_text(given jsonb, field text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF jsonb_typeof(given -> field) IN ('array', 'object') THEN
        PERFORM recurring._refuse(field, given ->> field, 'it must be a single value', 'Give it as text.');
    END IF;
    RETURN given ->> field;
END $$;

CREATE FUNCTION recurring._json_integer(given jsonb, field text) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF given ->> field !~ '^-?[0-9]{1,10}$' OR (given ->> field)::numeric NOT BETWEEN -2147483648 AND 2147483647 THEN
        PERFORM recurring._refuse(field, given ->> field, 'it must be a whole number', 'Give a number such as 3.');
    END IF;
    RETURN (given ->> field)::integer;
END $$;

CREATE FUNCTION recurring._json_boolean(given jsonb, field text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF lower(given ->> field) NOT IN ('true', 'false') THEN
        PERFORM recurring._refuse(field, given ->> field, 'it must be true or false', 'Give true or false.');
    END IF;
    RETURN (given ->> field)::boolean;
END $$;

-- A prepared definition from {"argument": value}. A null stands for the default, except as args.
CREATE FUNCTION recurring._from_json(who name, job_name text, arguments jsonb) RETURNS recurring._definitions
LANGUAGE plpgsql STABLE AS $$
DECLARE
    known CONSTANT text[] := '{schedule, sql, handler, args, time_zone, start_at, end_at, max_runs, missed, grace,
        overlap, queue, priority, max_attempts, retry_delay, timeout, rerun_lost, transactional, jitter,
        except_calendar, after, on_failure, paused, comment}'::text[];
    given jsonb;
    d recurring._definitions;
    unknown text;
    zone text;
BEGIN
    IF jsonb_typeof(arguments) <> 'object' THEN
        PERFORM recurring._refuse('jobs', arguments::text, 'a job must be an object',
            'Write {"name": {"schedule": "0 3 * * *", "sql": "VACUUM"}}.');
    ELSIF arguments - known <> '{}' THEN
        unknown := (SELECT min(key) FROM jsonb_object_keys(arguments - known) key);
        PERFORM recurring._refuse(unknown, arguments ->> unknown, 'there is no such argument',
            format('A job takes %s.', array_to_string(known, ', ')));
    END IF;
    given := recurring._defaults() || jsonb_strip_nulls(arguments - '{args,schedule}'::text[]);

    d.owner := who;
    d.name := job_name;
    d.schedule := arguments ->> 'schedule';
    d.args := arguments -> 'args';
    d.sql := recurring._json_text(given, 'sql');
    d.handler := recurring._json_text(given, 'handler');
    d.time_zone := recurring._json_text(given, 'time_zone');
    d.missed := recurring._json_text(given, 'missed');
    d.overlap := recurring._json_text(given, 'overlap');
    d.queue := recurring._json_text(given, 'queue');
    d.except_calendar := recurring._json_text(given, 'except_calendar');
    d.after := recurring._json_text(given, 'after');
    d.on_failure := recurring._json_text(given, 'on_failure');
    d.comment := recurring._json_text(given, 'comment');
    d.max_runs := recurring._json_integer(given, 'max_runs');
    d.priority := recurring._json_integer(given, 'priority');
    d.max_attempts := recurring._json_integer(given, 'max_attempts');
    d.rerun_lost := recurring._json_boolean(given, 'rerun_lost');
    d.transactional := recurring._json_boolean(given, 'transactional');
    d.grace := recurring._read_duration('grace', given ->> 'grace');
    d.retry_delay := CASE WHEN given ? 'retry_delay'
        THEN recurring._read_duration('retry_delay', given ->> 'retry_delay') END;
    d.timeout := CASE WHEN given ? 'timeout' THEN recurring._read_duration('timeout', given ->> 'timeout') END;
    d.jitter := CASE WHEN given ? 'jitter' THEN recurring._read_duration('jitter', given ->> 'jitter') END;
    IF given ?| '{start_at,end_at}' THEN
        zone := ((recurring._prepare_job(d)).rule).zone;
        d.start_at := recurring._read_instant('start_at', given ->> 'start_at', zone);
        d.end_at := recurring._read_instant('end_at', given ->> 'end_at', zone);
    END IF;
    RETURN recurring._prepare_job(d);
END $$;
