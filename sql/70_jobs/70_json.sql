-- Reading a job's options from JSON and from text, in a way that no setting of the connection changes.

CREATE FUNCTION recurring.duration(value text, field text DEFAULT 'duration') RETURNS interval
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET IntervalStyle = 'postgres' AS $$
BEGIN
    -- PostgreSQL would take "90" for seconds, "1:30" for an hour and a half, and "1h30" for an hour and 30 seconds.
    IF value ~ '^ *0+ *$|[[:alpha:]] *$|:[0-9]+:[0-9.]+ *$' THEN
        BEGIN
            RETURN value::interval;
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
    END IF;
    PERFORM recurring._refuse(coalesce(field, 'duration'), value, 'it is not a duration with a unit',
        concat_ws(' ', recurring._not_ascii_hint(value), 'Write it like ''90 seconds'', ''2 hours'' or ''PT15M''.'));
    RETURN NULL;
END $$;
COMMENT ON FUNCTION recurring.duration IS
    'Reads a duration as apply does: it must have a unit. "field" is what an error calls the value.';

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
    PERFORM recurring._refuse(field, value, 'it is not a date and time', concat_ws(' ',
        recurring._not_ascii_hint(value), 'Write it like 2027-01-31, 2027-01-31 09:00 or 2027-01-31T09:00:00+01:00.'));
    RETURN NULL;
END $$;

CREATE FUNCTION recurring.instant(value text, time_zone text DEFAULT NULL) RETURNS timestamptz
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN recurring._read_instant('time', value, recurring._zone(time_zone));
COMMENT ON FUNCTION recurring.instant IS
    'Reads an ISO 8601 date or time. With no offset it is in the zone given, else UTC; a time that repeats means its '
    'first pass, and one that is skipped the end of the gap.';

-- Checks a value from JSON against its option's kind, and returns it in the form that jsonb_populate_record reads.
-- An instant is only passed on, because it cannot be read before the job's zone is known.
CREATE FUNCTION recurring._read_option(field text, kind text, value jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    spelled CONSTANT text := value #>> '{}';
BEGIN
    IF kind = 'duration' THEN
        RETURN to_jsonb(recurring.duration(spelled, field));
    ELSIF kind = 'text' AND jsonb_typeof(value) IN ('array', 'object') THEN
        PERFORM recurring._refuse(field, spelled, 'it must be a single value', 'Give it as text.');
    ELSIF kind = 'names'
          AND (jsonb_typeof(value) <> 'array' OR value @? 'strict $[*] ? (@.type() == "array" || @.type() == "object")')
    THEN
        PERFORM recurring._refuse(field, spelled, 'it must be a list of names', 'Write it like ["load", "clean"].');
    ELSIF kind = 'boolean' AND lower(spelled) NOT IN ('true', 'false') THEN
        PERFORM recurring._refuse(field, spelled, 'it must be true or false', 'Give true or false.');
    ELSIF kind = 'integer'
          AND (spelled !~ '^-?[0-9]{1,10}$' OR spelled::numeric NOT BETWEEN -2147483648 AND 2147483647) THEN
        PERFORM recurring._refuse(field, spelled, 'it must be a whole number', 'Give a number such as 3.');
    END IF;
    RETURN value;
END $$;

-- Refuses anything but an object with the keys that apply knows.
CREATE FUNCTION recurring._check_option_names(arguments jsonb) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    known CONSTANT text[] := recurring._option_names() || '{paused,default_time_zone}'::text[];
    unknown text;
BEGIN
    IF jsonb_typeof(arguments) <> 'object' THEN
        PERFORM recurring._refuse('jobs', arguments::text, 'a job must be an object',
            'Write {"name": {"schedule": "0 3 * * *", "sql": "VACUUM"}}.');
    ELSIF arguments - known <> '{}' THEN
        unknown := (SELECT min(key) FROM jsonb_object_keys(arguments - known) key);
        PERFORM recurring._refuse(unknown, arguments ->> unknown, 'there is no such argument',
            format('A job takes %s.', array_to_string(known, ', ')));
    END IF;
END $$;

-- A prepared definition from {"option": value}. A null stands for the default, except as args, where it is a value.
CREATE FUNCTION recurring._from_json(who name, job_name text, arguments jsonb) RETURNS recurring._definitions
LANGUAGE plpgsql STABLE AS $$
DECLARE
    d recurring._definitions;
    given jsonb;
    instants jsonb;
    zone text;
BEGIN
    PERFORM recurring._check_option_names(arguments);
    SELECT jsonb_object_agg(o.name, coalesce(recurring._read_option(o.name, o.kind, value), o.default_value))
               FILTER (WHERE o.kind <> 'instant'),
           jsonb_object_agg(o.name, value) FILTER (WHERE o.kind = 'instant')
    INTO given, instants
    FROM recurring._options() o, nullif(arguments -> o.name, 'null') value
    WHERE value IS NOT NULL OR o.default_value IS NOT NULL;

    d := jsonb_populate_record(d, given);
    d.owner := who;
    d.name := job_name;
    d.args := arguments -> 'args';
    IF d.time_zone IS NULL AND arguments ? 'default_time_zone' AND recurring.schedule_zone(d.schedule) IS NULL THEN
        d.time_zone := arguments ->> 'default_time_zone';
    END IF;
    IF instants IS NOT NULL THEN
        zone := ((recurring._prepare_job(d)).rule).zone;
        d := jsonb_populate_record(d, (SELECT jsonb_object_agg(i.key, recurring._read_instant(i.key, i.value, zone))
                                       FROM jsonb_each_text(instants) i));
    END IF;
    RETURN recurring._prepare_job(d);
END $$;
