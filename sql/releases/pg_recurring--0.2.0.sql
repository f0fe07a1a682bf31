-- Whoever owns the schema can replace anything in it, and so act as every role that uses it. Hence only a new schema
-- will do, or an empty one of the installer's own.
DO $$  -- only when installing
DECLARE
    existing constant oid := to_regnamespace('recurring');
    owner constant name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE oid = existing);
BEGIN
    IF current_setting('server_version_num')::integer < 150000 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('pg_recurring needs PostgreSQL 15 or newer, not %s', current_setting('server_version')),
            HINT = 'Upgrade the server.';
    ELSIF NOT current_setting('standard_conforming_strings')::boolean THEN
        RAISE feature_not_supported USING
            MESSAGE = 'the script of pg_recurring would be misread with standard_conforming_strings off',
            HINT = 'Run "SET standard_conforming_strings = on" first.';
    ELSIF existing IS NULL THEN
        CREATE SCHEMA recurring;
    ELSIF owner <> current_user THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('schema "recurring" belongs to another role, %s', to_json(owner)),
            HINT = 'Install as that role, or rename or drop the schema.';
    ELSIF EXISTS (
        SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = existing AND deptype = 'n'
    ) THEN
        RAISE duplicate_schema USING
            MESSAGE = 'schema "recurring" exists and is not empty',
            HINT = 'If pg_recurring is there already, run "pg-recurring upgrade". Otherwise rename the schema.';
    ELSIF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_recurring') THEN
        ALTER EXTENSION pg_recurring ADD SCHEMA recurring;
    END IF;
END $$;
COMMENT ON SCHEMA recurring IS 'Recurring jobs. Names that start with an underscore are private.';
-- Refuses a bad value. The field also goes into the error's COLUMN, so that a client can point at a line of a file.
CREATE FUNCTION recurring._refuse(field text, value text, problem text, hint text, code text DEFAULT '22023')
RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RAISE EXCEPTION USING
        ERRCODE = code,
        MESSAGE = format('invalid %s %s: %s', field, recurring._shown(value), problem),
        HINT = hint,
        COLUMN = field;
END $$;

-- The start of a text. A SQL_ASCII database counts bytes, and must not leave half a UTF-8 character.
CREATE FUNCTION recurring._head(value text, size integer) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN length(value) <= size OR value IS NULL THEN value
            WHEN getdatabaseencoding() = 'SQL_ASCII'
                THEN regexp_replace(left(value, size - 3), E'[\\xc0-\\xff][\\x80-\\xbf]*$', '') || '...'
            ELSE left(value, size - 3) || '...' END;

-- A user's value as an error shows it: quoted, on one line, and short.
CREATE FUNCTION recurring._shown(value text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(to_json(recurring._head(value, 120))::text, 'NULL');
-- The one clock. "SET recurring.now" replaces it for a connection.
CREATE FUNCTION recurring._now() RETURNS timestamptz
LANGUAGE sql VOLATILE PARALLEL SAFE
RETURN coalesce(nullif(current_setting('recurring.now', true), '')::timestamptz, clock_timestamp());
-- Checks of single values. Each raises an error that names the field, or does nothing.

CREATE FUNCTION recurring._check_name(field text, value text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF value IS NULL OR length(value) NOT BETWEEN 1 AND 500 THEN
        PERFORM recurring._refuse(field, value, 'it must have 1 to 500 characters', 'Give a short name.');
    END IF;
END $$;

-- A queue and a handler share one index entry, which must fit in a third of a page.
CREATE FUNCTION recurring._check_label(field text, value text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF value IS NULL OR octet_length(value) NOT BETWEEN 1 AND 1000 THEN
        PERFORM recurring._refuse(field, value, 'it must have 1 to 1,000 bytes', 'Give a short name.');
    END IF;
END $$;

CREATE FUNCTION recurring._check_at_least(field text, value bigint, lowest integer) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF value IS NULL OR value < lowest THEN
        PERFORM recurring._refuse(field, value::text, format('it must be %s or more', lowest),
            'Give such a number, or leave it out.');
    END IF;
END $$;

CREATE FUNCTION recurring._check_instant(field text, value timestamptz) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF value IS NULL OR value NOT BETWEEN '1000-01-02 00:00Z' AND '9999-12-30 00:00Z' THEN
        PERFORM recurring._refuse(field, value::text, 'it must be a time between the years 1000 and 9999',
            'Give a time such as ''2027-01-31 09:00+01''.');
    END IF;
END $$;

CREATE FUNCTION recurring._check_args(args jsonb) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF octet_length(args::text) > 1048576 THEN
        PERFORM recurring._refuse('args', args::text, 'it is longer than 1 MiB',
            'Keep the data in a table, and pass its key.');
    END IF;
END $$;

-- Returns the duration as elapsed time: adding days or months to an instant would depend on the connection's zone.
CREATE FUNCTION recurring._duration(field text, value interval, zero_allowed boolean) RETURNS interval
LANGUAGE plpgsql STABLE AS $$
DECLARE
    seconds CONSTANT double precision := date_part('epoch', value);
BEGIN
    IF seconds > 0 AND seconds <= 3155760000 OR seconds = 0 AND zero_allowed THEN
        RETURN make_interval(secs => seconds);
    END IF;
    PERFORM recurring._refuse(field, value::text,
        format('it must be %s, and at most 100 years', CASE WHEN zero_allowed THEN '0 or more' ELSE 'more than 0' END),
        'Give an interval such as ''30 seconds'' or ''2 hours''.');
    RETURN NULL;
END $$;

-- A duration in its largest whole unit, whatever the connection's IntervalStyle.
CREATE FUNCTION recurring._duration_text(value interval) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    seconds numeric := extract(epoch FROM value);
BEGIN
    RETURN (SELECT format('%s %s%s', trim_scale(seconds / u.size), u.unit, CASE WHEN seconds <> u.size THEN 's' END)
            FROM (VALUES (86400, 'day'), (3600, 'hour'), (60, 'minute'), (1, 'second')) u(size, unit)
            WHERE seconds > 0 AND seconds % u.size = 0 OR u.size = 1
            ORDER BY u.size DESC LIMIT 1);
END $$;

CREATE FUNCTION recurring._instant_text(value timestamptz) RETURNS text
LANGUAGE sql STABLE
RETURN (to_jsonb(value AT TIME ZONE 'UTC') #>> '{}') || 'Z';

-- The last 64 KiB, cut between characters.
CREATE FUNCTION recurring._tail(value text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    kept text := right(value, 65536);
BEGIN
    WHILE octet_length(kept) > 65536 LOOP
        kept := substr(kept, 1 + (octet_length(kept) - 65536 + 3) / 4);
    END LOOP;
    RETURN CASE WHEN getdatabaseencoding() = 'SQL_ASCII' THEN regexp_replace(kept, E'^[\\x80-\\xbf]+', '')
        ELSE kept END;
END $$;
-- A recurrence rule of RFC 5545. It is read in two steps:
--
--   1. _parse_rrule stores the parts as they were written.
--   2. _anchored fixes the rule to its start, which is DTSTART, start_at or the job's creation. It fills in the parts
--      that default to the start's date and time, works out the cycle, and turns COUNT into an end.
--
-- After that, an occurrence is a time of the cycle that falls on one of the rule's dates. Neither test counts from the
-- start, so a rule that began decades ago is as cheap as a new one. Times are whole seconds since 1970, on the wall
-- clock unless they are called instants. Every list is sorted, and NULL if the part is absent.
CREATE TYPE recurring._rrule AS (
    frequency text,            -- FREQ, in lower case
    every integer,             -- INTERVAL
    count integer,
    week_start integer,        -- WKST, from 0 for Sunday

    -- The BY parts. A negative number counts from the end.
    months integer[],
    weeks integer[],
    year_days integer[],
    month_days integer[],
    weekdays integer[],        -- 7 * n + weekday: MO is 1, 2MO is 15 and -1MO is -6
    hours integer[],
    minutes integer[],
    seconds integer[],
    positions integer[],       -- BYSETPOS

    -- What was given in local time stays on the wall clock, so that it still holds if the zone's rules are changed.
    start bigint,
    until_time bigint,         -- UNTIL, or the last occurrence that COUNT allows
    until_instant bigint,
    except_days bigint[],      -- EXDATE; a whole day is kept as its midnight
    except_times bigint[],
    except_instants bigint[],

    -- The times t for which t mod cycle is in the list. "Every 5 hours" is a cycle of 5 hours with one time; with
    -- BYHOUR it is a cycle of 5 days. A weekly, monthly or yearly rule has a cycle of one day.
    cycle bigint,
    times bigint[]
);
-- A parsed schedule. It is stored with each job and compared through its text form, so it holds nothing whose output
-- depends on a setting, and a part that does not apply or restricts nothing is NULL, which takes no room.
CREATE TYPE recurring._timing AS (
    kind text,             -- 'cron', 'window', 'interval' or 'rrule'
    zone text,             -- an IANA name, or an offset such as '+05:30'
    fixed boolean,         -- some of its times keep the wall clock when the clocks change

    -- Cron's times of day. Bit n stands for the value n.
    hours integer,
    minutes bigint,
    seconds bigint,

    -- The dates of cron and of windows.
    months integer,        -- bit 0 is January
    days bigint,           -- bits 0-30: days 1 to 31; bits 31-61: days -31 to -1; bit 62: LW; bit 63: FW
    weekdays bigint,       -- five groups of seven bits, Sunday first: the month's first week to its fifth
    last_weekdays bigint,  -- the same for the 35 days that end the month
    cycles integer[],      -- "d%m+k" as 7m * 10000 + the days from 2018-12-31 to its first date
    either boolean,        -- a date needs its day or its weekday, not both

    -- A window's times, in seconds from the midnight before it opens.
    times integer[],       -- sorted
    opens integer,
    closes integer,        -- 86400 or more if it runs overnight

    -- The step of a window or of an interval. An interval has either seconds, or months and days.
    every_seconds bigint,
    every_days integer,
    every_months integer,

    nearest_days integer,  -- cron's 15W; bit 0 is day 1
    rrule recurring._rrule
);

-- The small SQL functions of this folder are inlined into their callers.

-- The position of a mask's lowest bit.
CREATE FUNCTION recurring._lowest_bit(mask bigint) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN bit_count((~mask & (mask - 1))::bit(64));

-- The positions of a mask's bits, counted from "low".
CREATE FUNCTION recurring._bit_values(mask bigint, low integer) RETURNS integer[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    numbers integer[] := '{}'::integer[];
BEGIN
    WHILE mask > 0 LOOP
        numbers := numbers || (low + recurring._lowest_bit(mask));
        mask := mask & (mask - 1);
    END LOOP;
    RETURN numbers;
END $$;

-- Seven bits, copied into each of five weeks.
CREATE FUNCTION recurring._every_week(week bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN week * x'10204081'::bigint;

-- The remainder that is never negative.
CREATE FUNCTION recurring._modulo(dividend bigint, divisor bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (dividend % divisor + divisor) % divisor;

-- The number that a run of digits spells, at most 999999999. NULL for any other text.
CREATE FUNCTION recurring._natural(digits text) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN digits = '' OR ltrim(digits, '0123456789') <> '' THEN NULL
    WHEN octet_length(digits) < 10 THEN digits::integer
    ELSE least(digits::numeric, 999999999)::integer
END;

-- Text split at white space.
CREATE FUNCTION recurring._words(spelled text) RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN array_remove(string_to_array(translate(spelled, E'\t\n\r\f\013', '     '), ' '), '');

-- Schedules cover the years with four digits, which every client can read.
CREATE FUNCTION recurring._calendar_start() RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN timestamptz '1000-01-01 00:00:00+00';

CREATE FUNCTION recurring._calendar_end() RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN timestamptz '9999-12-31 23:59:59.999999+00';

CREATE FUNCTION recurring._month_names() RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '{January,February,March,April,May,June,July,August,September,October,November,December}'::text[];

CREATE FUNCTION recurring._weekday_names() RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '{Monday,Tuesday,Wednesday,Thursday,Friday,Saturday,Sunday}'::text[];
-- Checks a time zone, and gives the form that is stored and shown.
CREATE FUNCTION recurring._zone(time_zone text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF time_zone IS NULL OR time_zone = 'UTC' COLLATE "C" THEN
        RETURN 'UTC';
    END IF;
    RETURN coalesce(recurring._known_zone(time_zone COLLATE "C"), recurring._refuse_zone('time_zone', time_zone));
END $$;

-- The stored form of a zone, or NULL if there is no such zone.
-- pg_timezone_names reads every zone file on each call, so the test is to use the name. Catching the failure takes a
-- subtransaction, which is why nothing that parses a schedule is PARALLEL SAFE.
CREATE FUNCTION recurring._known_zone(typed text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Nearly every name looks like "Europe/Berlin", and can stay as it is.
    IF split_part(typed, '/', 1) IN ('Europe', 'America', 'Asia', 'Australia', 'Africa', 'Pacific', 'Atlantic')
        AND typed = initcap(typed) AND ascii(right(typed, 1)) > ascii(' ')
    THEN
        RETURN CASE WHEN timezone(':' || typed, timestamptz 'epoch') IS NOT NULL THEN typed END;
    END IF;
    RETURN recurring._respelled_zone(btrim(typed, E' \t\r\n'));
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN NULL;
END $$;

-- Offsets become "+HH:MM". A name gets the letter case of its file, which setting TimeZone reports; the SET clause
-- puts the connection's own zone back.
CREATE FUNCTION recurring._respelled_zone(typed text) RETURNS text
LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
DECLARE
    parts text[];
BEGIN
    IF left(typed, 1) IN ('+', '-') THEN
        parts := regexp_match(typed, '^(.)(0[0-9]|1[0-5]|[0-9](?=:)):?((?<=:)[0-5][0-9]|(?<!:)(?:[0-5][0-9])?)$');
        RETURN parts[1] || lpad(parts[2], 2, '0') || ':' || lpad(parts[3], 2, '0');
    END IF;
    -- "localtime" and "posixrules" differ from server to server; "right/" counts leap seconds.
    IF typed !~ '^[A-Za-z][-+/_A-Za-z0-9]*$' OR octet_length(typed) >= 64
        OR lower(split_part(typed, '/', 1)) IN ('localtime', 'posixrules', 'posix', 'right')
    THEN
        RETURN NULL;
    END IF;
    RETURN ltrim(set_config('TimeZone', ':' || typed, true), ':');
END $$;

-- Refuses an unknown zone. It returns text only so that it can stand in a COALESCE.
CREATE FUNCTION recurring._refuse_zone(field text, typed text, schedule text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    zone text COLLATE "C" := lower(btrim(typed) COLLATE "C");
    hint text := 'Use an IANA name such as Europe/Berlin, or an offset such as +05:30.';
BEGIN
    IF schedule IS NOT NULL THEN
        hint := hint || ' If this is a crontab line, leave out the command.';
    END IF;
    IF zone ~ '^[-+]' THEN
        hint := 'Write an offset as +05:30 or -0800, east positive, from -15:59 to +15:59.';
    ELSIF zone ~ '^(utc|gmt) ?[-+]' THEN
        hint := 'Tools disagree on the sign of such a name. Write the offset alone, east positive, such as +03:00.';
    ELSIF zone IN ('localtime', 'posixrules') THEN
        hint := 'That name means something else on each server. ' || hint;
    ELSIF typed COLLATE "C" ~ '^[A-Z]{1,3}T$' THEN
        hint := 'An abbreviation does not say when the clocks change. ' || hint;
    ELSIF length(zone) < 64 THEN
        hint := coalesce('Did you mean ' || recurring._similar_zone(zone) || '?', hint);
    END IF;
    PERFORM recurring._refuse(field, coalesce(schedule, typed),
        CASE WHEN schedule IS NULL THEN 'unknown time zone' ELSE 'unknown time zone ' || recurring._shown(typed) END,
        hint);
    RETURN NULL;
END $$;

-- The zone whose name, or whose city, shares most pairs of letters with a misspelt one.
CREATE FUNCTION recurring._similar_zone(typed text) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH pairs AS (
        SELECT DISTINCT substr('/' || replace(typed, ' ', '_') || '/', place, 2) AS pair
        FROM generate_series(1, length(typed) + 1) AS place
    )
    SELECT zone.name
    FROM pg_timezone_names AS zone,
        LATERAL (VALUES (lower(zone.name COLLATE "C")), (lower(split_part(zone.name, '/', -1) COLLATE "C")))
            AS spelling (letters),
        LATERAL (
            SELECT 2.0 * count(*) / (length(typed) + length(letters) + 2)
            FROM pairs WHERE strpos('/' || letters || '/', pair) > 0
        ) AS likeness (score)
    WHERE score >= 0.6 AND zone.name !~ '^(posix|right|localtime)'
    ORDER BY score DESC, zone.name
    LIMIT 1;
END;
-- Between instants and the wall clock. Both are often counted here in whole seconds since 1970, because adding an
-- interval with days to a timestamptz would bring in the connection's TimeZone.
-- All of it relies on one fact: a zone's clocks change by a day at most, and never twice within two days.

-- The second in which an instant lies. date_part would round the last microseconds of it up.
CREATE FUNCTION recurring._second(instant timestamptz) RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE
RETURN floor(extract(epoch FROM instant));

-- What AT TIME ZONE needs. The colon means the zone file, where a bare "CET" would be a fixed abbreviation; offsets
-- are read as POSIX does, west positive.
CREATE FUNCTION recurring._zone_rules(zone text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN ascii(zone) >= ascii('A') THEN ':' || zone ELSE 'UTC' || translate(zone, '+-', '-+') END;

CREATE FUNCTION recurring._local(instant timestamptz, zone text) RETURNS timestamp
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN timezone(recurring._zone_rules(zone), instant);

-- The seconds by which the wall clock is ahead of UTC at an instant.
CREATE FUNCTION recurring._offset(instant bigint, rules text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_part('epoch', timezone(rules, to_timestamp(instant)))::bigint - instant;

-- The instant in (low, high] at which the clocks change. The offsets at the two ends must differ.
CREATE FUNCTION recurring._clock_change(low bigint, high bigint, rules text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    old_offset bigint := recurring._offset(low, rules);
    middle bigint;
BEGIN
    WHILE high - low > 1 LOOP
        middle := (low + high) >> 1;
        IF recurring._offset(middle, rules) = old_offset THEN
            low := middle;
        ELSE
            high := middle;
        END IF;
    END LOOP;
    RETURN high;
END $$;

-- The first instant at which the wall clock shows that time or a later one.
CREATE FUNCTION recurring._first_pass(wall bigint, rules text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    old_offset bigint := recurring._offset(wall - 86400, rules);
    new_offset bigint := recurring._offset(wall - old_offset, rules);
BEGIN
    IF new_offset = old_offset OR recurring._offset(wall - new_offset, rules) = new_offset THEN
        RETURN wall - new_offset;
    END IF;
    RETURN recurring._clock_change(wall - new_offset, wall - old_offset, rules);
END $$;

-- A wall-clock time as an instant: the first pass of a time that repeats, the end of the gap for one that is skipped.
CREATE FUNCTION recurring._instant(wall timestamp, zone text) RETURNS timestamptz
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    rules text := recurring._zone_rules(zone);
    whole timestamp := date_trunc('second', wall);
    instant timestamptz;
BEGIN
    IF NOT isfinite(wall) THEN
        RETURN timezone(':UTC', wall);
    END IF;
    instant := to_timestamp(recurring._first_pass(date_part('epoch', whole)::bigint, rules));
    IF wall > whole AND timezone(rules, instant) = whole THEN
        RETURN timezone(':UTC', timezone(':UTC', instant) + (wall - whole));
    END IF;
    RETURN instant;
END $$;
-- Which dates a cron schedule or a window allows. A month at a time, as a mask in which bit 0 is the first day.

-- Five weeks that start on a Sunday, turned so that they start on the weekday of "first".
CREATE FUNCTION recurring._weeks_from(weeks bigint, first date) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    turn integer := (first - date '0001-01-07') % 7;
    kept bigint := recurring._every_week(127 >> turn);
BEGIN
    RETURN ((weeks >> turn) & kept) | ((weeks << (7 - turn)) & ~kept);
END $$;

CREATE FUNCTION recurring._is_holiday(day date, holidays date[]) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(holidays[width_bucket(day, holidays)] = day, false);

-- The first date after a holiday that is not one. In a run of consecutive dates, date minus position is constant.
CREATE FUNCTION recurring._after_holidays(holiday date, holidays date[]) RETURNS date
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    start integer := width_bucket(holiday, holidays);
    low integer := start;
    high integer := cardinality(holidays);
    middle integer;
BEGIN
    WHILE low < high LOOP
        middle := (low + high + 1) / 2;
        IF holidays[middle] = holiday + (middle - start) THEN
            low := middle;
        ELSE
            high := middle - 1;
        END IF;
    END LOOP;
    RETURN holidays[low] + 1;
END $$;

CREATE FUNCTION recurring._is_business_day(day date, holidays date[]) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_part('isodow', day) <= 5 AND NOT recurring._is_holiday(day, holidays);

-- The bit of a month's first business day (direction 1) or of its last (-1); 0 if it has none.
CREATE FUNCTION recurring._business_day(first date, length integer, direction integer, holidays date[]) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    place integer := CASE direction WHEN 1 THEN 0 ELSE length - 1 END;
BEGIN
    WHILE place BETWEEN 0 AND length - 1 LOOP
        IF recurring._is_business_day(first + place, holidays) THEN
            RETURN 1::bigint << place;
        END IF;
        place := place + direction;
    END LOOP;
    RETURN 0;
END $$;

-- The bits of the business days nearest to some days of a month. The search stays inside the month, and of two that
-- are equally near it takes the earlier. A day that the month lacks gives none.
CREATE FUNCTION recurring._nearest_business_days(days integer, first date, length integer, holidays date[])
RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    day integer;
    place integer;
    mask bigint := 0;
BEGIN
    FOREACH day IN ARRAY recurring._bit_values(days & ((1::bigint << length) - 1), 0) LOOP
        FOR attempt IN 0..2 * length LOOP
            place := day + CASE attempt % 2 WHEN 0 THEN attempt / 2 ELSE -(attempt + 1) / 2 END;
            IF place BETWEEN 0 AND length - 1 AND recurring._is_business_day(first + place, holidays) THEN
                mask := mask | (1::bigint << place);
                EXIT;
            END IF;
        END LOOP;
    END LOOP;
    RETURN mask;
END $$;

-- The days that "d%m+k" terms name, in the 31 from "first".
CREATE FUNCTION recurring._cycle_days(cycles integer[], first date) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    term integer;
    place integer;
    mask bigint := 0;
BEGIN
    FOREACH term IN ARRAY cycles LOOP
        place := recurring._modulo(term % 10000 - (first - date '2018-12-31'), term / 10000)::integer;
        WHILE place < 31 LOOP
            mask := mask | (1::bigint << place);
            place := place + term / 10000;
        END LOOP;
    END LOOP;
    RETURN mask;
END $$;

-- The first allowed date from "day" on. The search may give up, with NULL, once it is past "last".
CREATE FUNCTION recurring._next_date(t recurring._timing, day date, last date, holidays date[]) RETURNS date
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    all_days CONSTANT bigint := (1::bigint << 31) - 1;
    first date;
    month integer;
    length integer;
    by_day bigint;
    by_weekday bigint;
BEGIN
    IF num_nonnulls(t.days, t.months, t.last_weekdays, t.cycles) = 0 AND t.weekdays >> 7 = t.weekdays % (1 << 28) THEN
        by_weekday := t.weekdays >> ((day - date '0001-01-07') % 7);  -- every week is the same
        RETURN day + recurring._lowest_bit(by_weekday);
    END IF;

    first := day + 1 - date_part('day', day::timestamp)::integer;
    WHILE first <= last LOOP
        IF t.months IS NOT NULL THEN
            month := date_part('month', first::timestamp)::integer - 1;
            month := recurring._lowest_bit((t.months | (t.months << 12)) >> month);
            first := (first + make_interval(months => month))::date;
        END IF;
        length := (first + interval '1 month')::date - first;

        by_day := coalesce((t.days & all_days) | (((t.days >> 31) & all_days) >> (31 - length)), all_days);
        IF t.days >> 62 <> 0 OR t.nearest_days IS NOT NULL THEN
            by_day := by_day
                | CASE WHEN t.nearest_days IS NOT NULL
                    THEN recurring._nearest_business_days(t.nearest_days, first, length, holidays) ELSE 0 END
                | CASE WHEN t.days < 0 THEN recurring._business_day(first, length, 1, holidays) ELSE 0 END
                | CASE WHEN (t.days >> 62) & 1 = 1 THEN recurring._business_day(first, length, -1, holidays) ELSE 0 END;
        END IF;

        IF t.weekdays IS NOT NULL AND (t.either OR by_day & ((1::bigint << length) - 1) <> 0) THEN
            by_weekday := recurring._weeks_from(t.weekdays, first);
            IF t.last_weekdays IS NOT NULL THEN
                by_weekday := by_weekday | (recurring._weeks_from(t.last_weekdays, first + length) >> (35 - length));
            END IF;
            IF t.cycles IS NOT NULL THEN
                by_weekday := by_weekday | recurring._cycle_days(t.cycles, first);
            END IF;
            by_day := CASE WHEN t.either THEN by_day | by_weekday ELSE by_day & by_weekday END;
        END IF;

        by_day := by_day & ((1::bigint << length) - (1::bigint << greatest(day - first, 0)));
        IF by_day <> 0 THEN
            RETURN first + recurring._lowest_bit(by_day);
        END IF;
        first := first + length;
    END LOOP;
    RETURN NULL;
END $$;

-- Whether any date is allowed. 28 years hold every shape of year; only week cycles can take longer.
CREATE FUNCTION recurring._has_dates(t recurring._timing) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN recurring._next_date(
    t, date '2020-01-01', CASE WHEN (t).cycles IS NULL THEN date '2047-12-31' ELSE date '9999-12-31' END, NULL
) IS NOT NULL;
CREATE FUNCTION recurring._first_in_hour(minutes bigint, seconds bigint) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN recurring._lowest_bit(minutes) * 60 + recurring._lowest_bit(seconds);

-- The first wall-clock time from "wall" on that a cron schedule, a window or an RRULE names, on a clock that never
-- changes. A window must have either times or a repeat here, not both.
CREATE FUNCTION recurring._next_wall(t recurring._timing, wall bigint, holidays date[]) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    second integer := recurring._modulo(wall, 86400)::integer;
    today date := date 'epoch' + ((wall - second) / 86400)::integer;
    day date;
    bits bigint;
    due bigint;  -- the next time of day that is still to come today
BEGIN
    IF t.hours IS NOT NULL THEN
        -- This minute, or else this hour, or else a later hour.
        IF (t.hours >> (second / 3600)) & 1 = 1 THEN
            bits := ((t.minutes >> (second / 60 % 60)) & 1) * (t.seconds >> (second % 60));
            IF bits <> 0 THEN
                due := second + recurring._lowest_bit(bits);
            ELSE
                bits := t.minutes >> (second / 60 % 60 + 1);
                IF bits <> 0 THEN
                    due := (second / 60 + 1 + recurring._lowest_bit(bits)) * 60 + recurring._lowest_bit(t.seconds);
                END IF;
            END IF;
        END IF;
        IF due IS NULL THEN
            bits := t.hours >> (second / 3600 + 1);
            IF bits <> 0 THEN
                due := (second / 3600 + 1 + recurring._lowest_bit(bits)) * 3600
                    + recurring._first_in_hour(t.minutes, t.seconds);
            END IF;
        END IF;
    ELSIF t.times IS NOT NULL THEN
        due := t.times[width_bucket(second - 1, t.times) + 1];
    ELSIF t.kind = 'rrule' THEN
        RETURN recurring._next_rrule_wall(t.rrule, wall);
    ELSE
        -- Yesterday's window may still be open.
        due := second + recurring._modulo(t.opens - 86400 - second, t.every_seconds);
        IF due + 86400 <= t.closes AND recurring._next_date(t, today - 1, today - 1, holidays) = today - 1 THEN
            RETURN wall - second + due;
        END IF;
        due := second + recurring._modulo(t.opens - second, t.every_seconds);
        IF second <= t.opens THEN
            due := t.opens;
        ELSIF due > t.closes THEN
            due := NULL;
        END IF;
    END IF;

    day := today + (due IS NULL)::integer;
    IF num_nonnulls(t.weekdays, t.days, t.months) > 0 THEN
        day := recurring._next_date(t, day, date '10000-01-01', holidays);
    END IF;
    IF day = today THEN
        RETURN wall - second + due;
    END IF;
    RETURN (day - date 'epoch') * 86400::bigint + coalesce(
        t.times[1], t.opens, recurring._lowest_bit(t.hours) * 3600 + recurring._first_in_hour(t.minutes, t.seconds));
END $$;

-- The next occurrence of fixed times: each happens when the wall clock first reaches it.
CREATE FUNCTION recurring._next_fixed(t recurring._timing, after bigint, rules text, holidays date[]) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    due bigint := recurring._first_pass(
        recurring._next_wall(t, after + recurring._offset(after, rules) + 1, holidays), rules);
BEGIN
    IF due <= after THEN
        -- The clocks went back, and this is the second pass: go on from the latest time that they have shown.
        RETURN recurring._next_fixed(t, recurring._clock_change(due, after, rules) - 1, rules, holidays);
    END IF;
    RETURN due;
END $$;

-- The next occurrence of other times: they happen whenever the wall clock shows them.
CREATE FUNCTION recurring._next_floating(t recurring._timing, after bigint, rules text, holidays date[]) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    start bigint := after + 1;
    ahead bigint;
    wall bigint;
    due bigint;
BEGIN
    -- Only a schedule that names nothing but skipped times uses up the rounds. The calendar repeats in 400 years.
    FOR _round IN 1..400 LOOP
        ahead := recurring._offset(start, rules);
        wall := recurring._next_wall(t, start + ahead, holidays);
        due := least(wall - ahead, start + 86400);
        IF recurring._offset(due, rules) <> ahead THEN
            start := recurring._clock_change(start, due, rules);
        ELSIF due = wall - ahead THEN
            RETURN due;
        ELSE
            -- More than a day away, where no change of the clocks can bring an earlier time back.
            start := recurring._first_pass(wall, rules);
            IF wall IS NULL OR start + recurring._offset(start, rules) = wall THEN
                RETURN start;
            END IF;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;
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
-- Asking a timing. "anchor" matters to intervals only: an RRULE must have been through _anchored already.
-- "holidays" is NULL, or sorted and without repeats.

-- The first occurrence strictly after an instant, or NULL.
CREATE FUNCTION recurring._next(t recurring._timing, after timestamptz, anchor timestamptz, holidays date[])
RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    due timestamptz;
    day date;
BEGIN
    IF t.times IS NOT NULL AND t.opens IS NOT NULL THEN
        RETURN recurring._next_of_either(t, after, holidays);
    ELSIF after < recurring._calendar_start() THEN
        after := recurring._calendar_start() - interval '1 microsecond';
    END IF;
    WHILE after < recurring._calendar_end() AND t.kind IS NOT NULL LOOP
        IF t.kind IN ('interval', 'rrule') THEN
            due := CASE t.kind WHEN 'interval' THEN recurring._next_step(t, after, coalesce(anchor, after))
                ELSE to_timestamp(recurring._next_rrule(t, recurring._second(after))) END;
        ELSIF t.zone = 'UTC' THEN
            due := to_timestamp(recurring._next_wall(t, recurring._second(after) + 1, holidays));
        ELSIF t.fixed THEN
            due := to_timestamp(
                recurring._next_fixed(t, recurring._second(after), recurring._zone_rules(t.zone), holidays));
        ELSE
            due := to_timestamp(
                recurring._next_floating(t, recurring._second(after), recurring._zone_rules(t.zone), holidays));
        END IF;
        IF due > recurring._calendar_end() THEN
            RETURN NULL;
        ELSIF holidays IS NULL THEN
            RETURN due;
        END IF;

        day := recurring._local(due, t.zone)::date;
        IF NOT recurring._is_holiday(day, holidays) THEN
            RETURN due;
        END IF;
        anchor := coalesce(anchor, after);
        after := greatest(
            due, recurring._instant(recurring._after_holidays(day, holidays), t.zone) - interval '1 microsecond');
    END LOOP;
    RETURN NULL;
END $$;

-- A window with times and a repeat is two schedules, each with its own rule for clock changes.
CREATE FUNCTION recurring._next_of_either(t recurring._timing, after timestamptz, holidays date[]) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    listed recurring._timing := t;
BEGIN
    listed.opens := NULL;
    t.times := NULL;
    t.fixed := t.every_seconds > 3600;
    RETURN least(recurring._next(listed, after, NULL, holidays), recurring._next(t, after, NULL, holidays));
END $$;

-- The newest occurrence in a closed range, or NULL. Each round halves the range that is left.
CREATE FUNCTION recurring._latest(
    t recurring._timing, since timestamptz, until timestamptz, anchor timestamptz, holidays date[]
) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    newest timestamptz;
    due timestamptz := recurring._next(t, since - interval '1 microsecond', anchor, holidays);
    high timestamptz := least(until, recurring._calendar_end());  -- nothing lies in (high, until]
    middle timestamptz;
BEGIN
    WHILE due <= until LOOP
        -- The usual range holds one occurrence, which costs two calls and no bisection.
        IF newest IS NULL THEN
            newest := due;
        ELSE
            newest := due;
            middle := to_timestamp((date_part('epoch', newest) + date_part('epoch', high)) / 2);
            due := recurring._next(t, middle, anchor, holidays);
            IF due <= until THEN
                newest := greatest(newest, due);
            ELSE
                high := middle;
            END IF;
        END IF;
        due := recurring._next(t, newest, anchor, holidays);
    END LOOP;
    RETURN newest;
END $$;

-- A number of seconds that two occurrences always lie apart.
CREATE FUNCTION recurring._least_gap(t recurring._timing) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF t.kind = 'window' THEN
        RETURN (SELECT CASE WHEN bool_and(s % 60 = 0) THEN 60 ELSE 1 END
                FROM unnest(t.times::bigint[] || ARRAY[t.opens, t.every_seconds]) s);
    END IF;
    RETURN CASE
        WHEN t.kind = 'cron' AND t.seconds IS DISTINCT FROM 1 THEN 1
        WHEN t.kind = 'rrule' AND (t.rrule).seconds IS DISTINCT FROM '{0}' THEN 1
        ELSE least(t.every_seconds, 60)
    END;
END $$;
-- Which dates and times an anchored RRULE allows, on a clock that never changes.

CREATE FUNCTION recurring._midnight(day date) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (day - date 'epoch') * 86400::bigint;

CREATE FUNCTION recurring._date_of(wall bigint) RETURNS date
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date 'epoch' + floor(wall::float8 / 86400)::integer;

-- From 0 for Sunday.
CREATE FUNCTION recurring._weekday(day date) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (day - date '0001-01-07') % 7;

-- How many days of its month, or of its year, come before a date and after it.
CREATE FUNCTION recurring._days_before(day date, in_year boolean) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_part(CASE WHEN in_year THEN 'doy' ELSE 'day' END, day::timestamp)::integer - 1;

CREATE FUNCTION recurring._days_after(day date, in_year boolean) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN in_year THEN date_trunc('year', day::timestamp) + interval '1 year'
    ELSE date_trunc('month', day::timestamp) + interval '1 month' END::date - day - 1;

-- The number of the week, month or year in which a date lies. NULL if the rule's frequency is daily or shorter.
CREATE FUNCTION recurring._rrule_period(r recurring._rrule, day date) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE (r).frequency
    WHEN 'weekly' THEN (day - date '0001-01-07' - (r).week_start) / 7
    WHEN 'monthly' THEN (date_part('year', day::timestamp) * 12 + date_part('month', day::timestamp))::integer - 1
    WHEN 'yearly' THEN date_part('year', day::timestamp)::integer
END;

CREATE FUNCTION recurring._rrule_period_start(r recurring._rrule, period integer) RETURNS date
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE (r).frequency
    WHEN 'weekly' THEN date '0001-01-07' + (r).week_start + period * 7
    WHEN 'monthly' THEN make_date(period / 12, period % 12 + 1, 1)
    WHEN 'yearly' THEN make_date(period, 1, 1)
END;

-- False if only the cycle decides, as in FREQ=DAILY;INTERVAL=3.
CREATE FUNCTION recurring._restricts_dates(r recurring._rrule) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN num_nonnulls((r).months, (r).weeks, (r).year_days, (r).month_days, (r).weekdays) > 0;

-- The dates from "first" to "last" that the rule allows, in order. generate_series stands in the select list, where it
-- makes one row at a time, so a caller with LIMIT 1 pays only for the days up to the answer.
CREATE FUNCTION recurring._rrule_dates(r recurring._rrule, first date, last date) RETURNS SETOF date
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT day
    FROM (SELECT first + generate_series(0, last - first),
                 recurring._rrule_period(r, recurring._date_of((r).start)),
                 (r).frequency = 'yearly' AND (r).months IS NULL  -- then 2MO is the second Monday of the year
         ) AS dates (day, first_period, in_year),
        LATERAL (SELECT recurring._weekday(day)) AS w (weekday),
        -- A week belongs to the year that holds its fourth day.
        LATERAL (SELECT day - (weekday + 7 - (r).week_start) % 7 + 3) AS m (midweek)
    -- CASE keeps the tests in this order, the cheapest first. A part that is absent gives NULL, and rules nothing out.
    WHERE CASE
        WHEN (r).months IS NOT NULL AND date_part('month', day::timestamp)::integer <> ALL ((r).months) THEN false
        WHEN (r).every > 1 AND (recurring._rrule_period(r, day) - first_period) % (r).every <> 0 THEN false
        WHEN (r).weekdays IS NOT NULL AND weekday <> ALL ((r).weekdays) AND (
            (r).frequency NOT IN ('monthly', 'yearly')
            OR weekday + 7 * (recurring._days_before(day, in_year) / 7 + 1) <> ALL ((r).weekdays)
                AND weekday - 7 * (recurring._days_after(day, in_year) / 7 + 1) <> ALL ((r).weekdays)) THEN false
        WHEN (r).month_days IS NOT NULL AND recurring._days_before(day, false) + 1 <> ALL ((r).month_days)
            AND -recurring._days_after(day, false) - 1 <> ALL ((r).month_days) THEN false
        WHEN (r).year_days IS NOT NULL AND recurring._days_before(day, true) + 1 <> ALL ((r).year_days)
            AND -recurring._days_after(day, true) - 1 <> ALL ((r).year_days) THEN false
        WHEN (r).weeks IS NOT NULL AND recurring._days_before(midweek, true) / 7 + 1 <> ALL ((r).weeks)
            AND -recurring._days_after(midweek, true) / 7 - 1 <> ALL ((r).weeks) THEN false
        ELSE true
    END;
END;

-- Whether BYSETPOS chooses among the dates of a period. At shorter frequencies it is already part of the cycle.
CREATE FUNCTION recurring._picks_dates(r recurring._rrule) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (r).positions IS NOT NULL AND (r).frequency IN ('weekly', 'monthly', 'yearly');

-- The times that BYSETPOS picks in the periods that reach from "first" to "last", in no order and perhaps twice.
-- A period's set is each of its dates at each of the cycle's times, so a position is found by division.
CREATE FUNCTION recurring._rrule_picks(r recurring._rrule, first date, last date) RETURNS SETOF bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    times bigint[] := r.times;
    per_day integer := cardinality(times);
BEGIN
    first := recurring._rrule_period_start(r, recurring._rrule_period(r, first));
    last := recurring._rrule_period_start(r, recurring._rrule_period(r, last) + 1) - 1;
    RETURN QUERY
        SELECT recurring._midnight(days[place / per_day + 1]) + times[place % per_day + 1]
        FROM (SELECT array_agg(day ORDER BY day) FROM recurring._rrule_dates(r, first, last) AS day
              GROUP BY recurring._rrule_period(r, day)) AS periods (days),
            unnest(r.positions) AS nth,
            LATERAL (SELECT CASE WHEN nth > 0 THEN nth - 1 ELSE cardinality(days) * per_day + nth END) AS p (place)
        WHERE abs(nth) <= cardinality(days) * per_day;
END $$;

-- The cycle's times are numbered in order, from 0 for the first in 1970. This gives the first from "wall" on.
CREATE FUNCTION recurring._cycle_number(cycle bigint, times bigint[], wall bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (wall - (wall % cycle + cycle) % cycle) / cycle * cardinality(times)
    + width_bucket((wall % cycle + cycle) % cycle - 1, times);

-- The time that has a number.
CREATE FUNCTION recurring._cycle_time(cycle bigint, times bigint[], number bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    place integer := recurring._modulo(number, cardinality(times))::integer;
BEGIN
    RETURN (number - place) / cardinality(times) * cycle + times[place + 1];
END $$;
-- The next occurrence of an anchored RRULE.
--
-- Functions that query _rrule_dates force a generic plan. PostgreSQL would otherwise plan the query anew for each call,
-- which costs far more than running it.

CREATE FUNCTION recurring._is_listed(value bigint, sorted bigint[]) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(sorted[width_bucket(value, sorted)] = value, false);

-- The first time from "wall" on that the rule allows on the dates from "first" to "last", or NULL.
CREATE FUNCTION recurring._rrule_first_time(r recurring._rrule, wall bigint, first date, last date) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    cycle bigint := r.cycle;
    times bigint[] := r.times;
BEGIN
    IF recurring._picks_dates(r) THEN
        RETURN (SELECT min(due) FROM recurring._rrule_picks(r, first, last) AS due WHERE due >= wall);
    END IF;
    -- OFFSET 0 keeps the cycle's test from being tried on dates that the cheaper tests rule out.
    RETURN recurring._cycle_time(cycle, times, (
        SELECT number
        FROM (SELECT day, recurring._cycle_number(cycle, times, greatest(wall, recurring._midnight(day)))
              FROM recurring._rrule_dates(r, first, last) AS day OFFSET 0) AS firsts (day, number)
        WHERE number < recurring._cycle_number(cycle, times, recurring._midnight(day + 1))
        LIMIT 1));
END $$;

-- The first wall-clock time from "wall" on that the rule names. The search gives up, with NULL, once it is past the
-- rule's end or has read 100 years. Years that INTERVAL leaves out are jumped over, and do not count.
CREATE FUNCTION recurring._search_rrule(r recurring._rrule, wall bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    first_period integer;
    period integer;
    first date;
    last date;
    span integer := 6;  -- most rules have their answer within a week, so the search starts small
    due bigint;
BEGIN
    wall := greatest(wall, r.start);
    -- After the first few, a round is a year. Without INTERVAL 41 years are enough: every kind of year comes by then.
    FOR _round IN 1..CASE r.every WHEN 1 THEN 44 ELSE 103 END LOOP
        wall := recurring._cycle_time(r.cycle, r.times, recurring._cycle_number(r.cycle, r.times, wall));
        EXIT WHEN wall >= recurring._midnight(date '10000-01-02');
        IF NOT recurring._restricts_dates(r) THEN
            RETURN wall;
        END IF;
        first_period := recurring._rrule_period(r, recurring._date_of(r.start));
        period := recurring._rrule_period(r, recurring._date_of(wall));
        period := period + recurring._modulo(first_period - period, r.every)::integer;
        first := greatest(recurring._date_of(wall), recurring._rrule_period_start(r, period));
        EXIT WHEN first > recurring._date_of(least(r.until_time, r.until_instant + 86400))
            OR first > date '10000-01-01';

        -- Whole periods, so that BYSETPOS does not look at one twice.
        last := coalesce(
            recurring._rrule_period_start(r, recurring._rrule_period(r, first + span) + 1) - 1, first + span);
        due := recurring._rrule_first_time(r, wall, first, last);
        IF due IS NOT NULL THEN
            RETURN due;
        END IF;
        wall := recurring._midnight(last + 1);
        span := least(span * 8, 364);
    END LOOP;
    RETURN NULL;
END $$;

-- The same, without the times that EXDATE or a local UNTIL rules out.
CREATE FUNCTION recurring._next_rrule_wall(r recurring._rrule, wall bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    wall := recurring._search_rrule(r, wall);
    WHILE recurring._is_listed(wall, r.except_times)
        OR recurring._is_listed(recurring._midnight(recurring._date_of(wall)), r.except_days)
    LOOP
        wall := recurring._search_rrule(r, CASE WHEN recurring._is_listed(wall, r.except_times) THEN wall + 1
            ELSE recurring._midnight(recurring._date_of(wall) + 1) END);
    END LOOP;
    RETURN CASE WHEN wall > r.until_time THEN NULL ELSE wall END;
END $$;

-- The first instant after "after" that the rule names, with the usual rules for clock changes. NULL if there is none.
CREATE FUNCTION recurring._next_rrule(t recurring._timing, after bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    LOOP
        after := CASE WHEN t.fixed THEN recurring._next_fixed(t, after, recurring._zone_rules(t.zone), NULL)
            ELSE recurring._next_floating(t, after, recurring._zone_rules(t.zone), NULL) END;
        EXIT WHEN NOT recurring._is_listed(after, (t.rrule).except_instants);
    END LOOP;
    RETURN CASE WHEN after > (t.rrule).until_instant THEN NULL ELSE after END;
END $$;
-- COUNT, turned into the instant of the last occurrence. That is done once, when the rule is anchored.

-- How many wall-clock times the rule names in [low, high), up to "wanted". If it names that many, also the last.
CREATE FUNCTION recurring._rrule_tally(
    r recurring._rrule, low bigint, high bigint, wanted bigint, OUT counted bigint, OUT last bigint
)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    cycle bigint := r.cycle;
    times bigint[] := r.times;
    first_day date := recurring._date_of(low);
    last_day date := recurring._date_of(high);
    number bigint;
    amount bigint;
BEGIN
    IF recurring._picks_dates(r) THEN
        SELECT count(*), CASE WHEN count(*) = wanted THEN max(due) END INTO counted, last
        FROM (SELECT DISTINCT due FROM recurring._rrule_picks(r, first_day, last_day) AS due
              WHERE due >= low AND due < high ORDER BY due LIMIT wanted) AS picks;
        RETURN;
    END IF;
    counted := 0;
    FOR number, amount IN
        SELECT recurring._cycle_number(cycle, times, opens),
            recurring._cycle_number(cycle, times, closes) - recurring._cycle_number(cycle, times, opens)
        FROM (SELECT low, high WHERE NOT recurring._restricts_dates(r)
              UNION ALL
              SELECT greatest(low, recurring._midnight(day)), least(high, recurring._midnight(day + 1))
              FROM recurring._rrule_dates(r, first_day, last_day) AS day WHERE recurring._restricts_dates(r)
              ORDER BY 1) AS stretches (opens, closes)
    LOOP
        IF counted + amount >= wanted THEN
            last := recurring._cycle_time(cycle, times, number + wanted - counted - 1);
            counted := wanted;
            RETURN;
        END IF;
        counted := counted + amount;
    END LOOP;
END $$;

-- The next instant at which the clocks change, or the one a year from now if that comes first.
CREATE FUNCTION recurring._steady_until(instant bigint, rules text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    two_days CONSTANT integer := 2 * 86400;
    ahead bigint := recurring._offset(instant, rules);
    year_on bigint := instant + 183 * two_days;
BEGIN
    RETURN coalesce((
        SELECT recurring._clock_change(probe - two_days, probe, rules)
        FROM generate_series(instant + two_days, year_on, two_days) AS probe
        WHERE recurring._offset(probe, rules) <> ahead LIMIT 1), year_on);
END $$;

-- The instant of the rule's last occurrence, or NULL if that is more than 400 years after its start.
-- COUNT counts what really occurs, so a skipped hour adds nothing and a repeated one may add twice. Each round takes
-- one occurrence the usual way, then counts in bulk the others up to the next change of the clocks.
CREATE FUNCTION recurring._last_counted(t recurring._timing) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    r recurring._rrule := t.rrule;
    rules text := recurring._zone_rules(t.zone);
    after bigint := recurring._first_pass(r.start, rules) - 1;
    wanted bigint := r.count;
    due bigint;
    ahead bigint;
    tally record;
BEGIN
    -- An occurrence that EXDATE takes out still counts.
    r.except_instants := NULL;
    r.except_times := NULL;
    r.except_days := NULL;
    t.rrule := r;
    WHILE wanted > 0 LOOP
        due := recurring._next_rrule(t, after);
        EXIT WHEN due IS NULL;  -- the rule or the calendar ends first
        IF due > r.start + 146097 * 86400::bigint THEN
            RETURN NULL;
        END IF;
        after := due;
        wanted := wanted - 1;
        EXIT WHEN wanted = 0;

        ahead := recurring._offset(due, rules);
        after := recurring._steady_until(due, rules) - 1;
        tally := recurring._rrule_tally(r, due + 1 + ahead, after + 1 + ahead, wanted);
        after := coalesce(tally.last - ahead, after);
        wanted := wanted - tally.counted;
    END LOOP;
    RETURN after;
END $$;
-- Fixing an RRULE to its start.

-- The length of a frequency's period, in seconds. A month's and a year's are the longest that they can be.
CREATE FUNCTION recurring._frequency_seconds(frequency text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE frequency
    WHEN 'secondly' THEN 1 WHEN 'minutely' THEN 60 WHEN 'hourly' THEN 3600 WHEN 'daily' THEN 86400
    WHEN 'weekly' THEN 7 * 86400 WHEN 'monthly' THEN 31 * 86400 WHEN 'yearly' THEN 366 * 86400
END;

-- What a rule leaves open is taken from its start: FREQ=MONTHLY fires on the start's day of the month, at its time.
CREATE FUNCTION recurring._with_start(INOUT r recurring._rrule, start bigint)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    day date := recurring._date_of(start);
    second integer := (start - recurring._midnight(day))::integer;
    period bigint := recurring._frequency_seconds(r.frequency);
BEGIN
    r.start := start;
    IF num_nonnulls(r.weeks, r.year_days, r.month_days, r.weekdays) = 0 THEN
        r.weekdays := CASE WHEN r.frequency = 'weekly' THEN ARRAY[recurring._weekday(day)] END;
        r.month_days := CASE WHEN period > 7 * 86400 THEN ARRAY[recurring._days_before(day, false) + 1] END;
        IF r.frequency = 'yearly' THEN
            r.months := coalesce(r.months, ARRAY[date_part('month', day::timestamp)::integer]);
        END IF;
    END IF;
    r.hours := coalesce(r.hours, CASE WHEN period > 3600 THEN ARRAY[second / 3600] END);
    r.minutes := coalesce(r.minutes, CASE WHEN period > 60 THEN ARRAY[second / 60 % 60] END);
    r.seconds := coalesce(r.seconds, CASE WHEN period > 1 THEN ARRAY[second % 60] END);
END $$;

-- Works out the cycle. The rule steps from its start in whole units: days, hours, minutes or seconds. BYHOUR, BYMINUTE
-- and BYSECOND either name times inside a unit, or else say which steps count. The cycle is the time after which the
-- steps and those choices fall together again.
CREATE FUNCTION recurring._with_cycle(INOUT r recurring._rrule)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    unit bigint := least(recurring._frequency_seconds(r.frequency), 86400);
    step bigint := CASE WHEN r.frequency IN ('weekly', 'monthly', 'yearly') THEN unit ELSE unit * r.every END;
    first bigint := recurring._modulo(r.start - recurring._modulo(r.start, unit), step);
    inside integer[] := ARRAY(
        SELECT h * 3600 + m * 60 + s
        FROM unnest(CASE WHEN unit > 3600 THEN r.hours ELSE '{0}' END) AS h,
            unnest(CASE WHEN unit > 60 THEN r.minutes ELSE '{0}' END) AS m,
            unnest(CASE WHEN unit > 1 THEN r.seconds ELSE '{0}' END) AS s
        WHERE s < 60  -- the RFC allows a leap second, which PostgreSQL's clock never shows
        ORDER BY 1);
BEGIN
    IF r.positions IS NOT NULL AND NOT recurring._picks_dates(r) THEN
        inside := ARRAY(
            SELECT second FROM unnest(inside) WITH ORDINALITY AS listed (second, nth)
            WHERE nth = ANY (r.positions) OR nth - cardinality(inside) - 1 = ANY (r.positions));
    END IF;
    r.cycle := lcm(step, CASE
        WHEN r.hours IS NOT NULL THEN 86400 WHEN r.minutes IS NOT NULL THEN 3600 WHEN r.seconds IS NOT NULL THEN 60
        ELSE 1
    END);
    r.times := ARRAY(
        SELECT due FROM generate_series(first, r.cycle - 1, step) AS opens, unnest(inside) AS second,
            LATERAL (SELECT opens + second) AS sums (due)
        WHERE (due / 3600 % 24 = ANY (r.hours) AND due / 60 % 60 = ANY (r.minutes) AND due % 60 = ANY (r.seconds))
            IS NOT FALSE
        ORDER BY 1);
END $$;

-- Anchors an RRULE at a wall-clock time. Refuses one that never fires from there; "schedule" is for that error.
CREATE FUNCTION recurring._rrule_from(INOUT t recurring._timing, start bigint, schedule text)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    r recurring._rrule := recurring._with_cycle(recurring._with_start(t.rrule, start));
    endless recurring._rrule := r;
    last bigint;
BEGIN
    endless.until_time := NULL;
    endless.until_instant := NULL;
    IF cardinality(r.times) = 0 OR recurring._search_rrule(endless, start) IS NULL THEN
        PERFORM recurring._refuse('schedule', schedule, 'it never fires, or not within 100 years',
            'Check that its BY parts can all hold at once, and that INTERVAL can reach them from the start.');
    END IF;
    t.rrule := r;
    IF r.count IS NOT NULL THEN
        last := recurring._last_counted(t);
        IF last IS NULL THEN
            PERFORM recurring._refuse('schedule', schedule, 'its COUNT lasts for more than 400 years',
                'Leave COUNT out for a rule that has no end.');
        ELSIF t.fixed THEN
            r.until_time := last + recurring._offset(last, recurring._zone_rules(t.zone));
        ELSE
            r.until_instant := last;  -- it may be the first of two that the clock shows alike
        END IF;
        t.rrule := r;
    END IF;
END $$;

-- Whether a timing counts from start_at or from the job's creation: an interval, or an RRULE without DTSTART.
CREATE FUNCTION recurring._needs_anchor(t recurring._timing) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce((t).kind = 'interval' OR (t).kind = 'rrule' AND ((t).rrule).start IS NULL, false);

-- Anchors an RRULE without DTSTART at an instant, or at the next whole second.
CREATE FUNCTION recurring._rrule_from_instant(t recurring._timing, anchor timestamptz) RETURNS recurring._timing
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    instant bigint;
BEGIN
    IF anchor NOT BETWEEN recurring._calendar_start() AND recurring._calendar_end() THEN
        PERFORM recurring._refuse('start_at', timezone('UTC', anchor)::text, 'an RRULE cannot be counted from there',
            'Give a start_at in the years 1000 to 9999, or a DTSTART.');
    END IF;
    instant := ceil(extract(epoch FROM anchor))::bigint;
    RETURN recurring._rrule_from(t, instant + recurring._offset(instant, recurring._zone_rules(t.zone)),
        format('FREQ=%s;...', upper((t.rrule).frequency COLLATE "C")));
END $$;

-- A timing that is ready to be asked for occurrences. Only an RRULE without DTSTART is changed.
CREATE FUNCTION recurring._anchored(t recurring._timing, anchor timestamptz) RETURNS recurring._timing
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN (t).kind = 'rrule' AND ((t).rrule).start IS NULL THEN recurring._rrule_from_instant(t, anchor)
    ELSE t END;
-- The times of each day that a timing allows, in seconds, sorted. NULL if its days are not all alike.
CREATE FUNCTION recurring._times_of_day(t recurring._timing) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF t.kind IN ('interval', 'rrule') OR t.closes >= 86400 THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY(
        SELECT h * 3600 + m * 60 + s
        FROM unnest(recurring._bit_values(t.hours, 0)) AS h, unnest(recurring._bit_values(t.minutes, 0)) AS m,
            unnest(recurring._bit_values(t.seconds, 0)) AS s
        UNION SELECT unnest(t.times)
        UNION SELECT generate_series(t.opens, t.closes, t.every_seconds::integer)
        ORDER BY 1);
END $$;

-- The occurrences in (after, until], oldest first.
CREATE FUNCTION recurring._series(
    t recurring._timing, after timestamptz, until timestamptz, max_count integer, anchor timestamptz, holidays date[]
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 10 AS $$
DECLARE
    listed integer := 0;
BEGIN
    anchor := coalesce(anchor, after);
    WHILE listed < max_count LOOP
        after := recurring._next(t, after, anchor, holidays);
        EXIT WHEN (after <= until) IS NOT TRUE;
        RETURN NEXT after;
        listed := listed + 1;
        -- By now single steps have cost what the list of a day's times can cost at most.
        IF listed = 5000 THEN
            RETURN QUERY SELECT * FROM recurring._long_series(t, after, until, max_count - listed, anchor, holidays);
            RETURN;
        END IF;
    END LOOP;
END $$;

-- The times of day that follow an occurrence until midnight, if the clocks do not change. "times" is _times_of_day.
CREATE FUNCTION recurring._rest_of_day(t recurring._timing, times integer[], second integer) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF times IS NOT NULL THEN
        RETURN times[width_bucket(second, times) + 1:];
    END IF;
    RETURN ARRAY(SELECT generate_series(
        second + t.every_seconds::integer, CASE WHEN second < t.opens THEN t.closes - 86400 ELSE 86399 END,
        t.every_seconds::integer));
END $$;

-- The same for an RRULE, whose days need not be alike. "ahead" is the zone's offset on that day.
CREATE FUNCTION recurring._rest_of_rrule_day(r recurring._rrule, wall bigint, ahead bigint) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    midnight bigint := wall - recurring._modulo(wall, 86400);
    last bigint := least(midnight + 86399, r.until_time, r.until_instant + ahead);
BEGIN
    RETURN ARRAY(
        SELECT (due - midnight)::integer
        FROM generate_series(wall - recurring._modulo(wall, r.cycle), last, r.cycle) AS opens,
            unnest(r.times) AS second, LATERAL (SELECT opens + second) AS sums (due)
        WHERE due > wall AND due <= last
            AND NOT recurring._is_listed(due, r.except_times)
            AND NOT recurring._is_listed(due - ahead, r.except_instants)
        ORDER BY 1);
END $$;

-- The same as _series, but a day at a time if a day has many occurrences.
CREATE FUNCTION recurring._long_series(
    t recurring._timing, after timestamptz, until timestamptz, max_count integer, anchor timestamptz, holidays date[]
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    times integer[] := recurring._times_of_day(t);
    dense boolean := CASE t.kind
        WHEN 'rrule' THEN (t.rrule).cycle / cardinality((t.rrule).times) <= 10800
            AND NOT recurring._picks_dates(t.rrule)
        ELSE coalesce(cardinality(times) >= 8, t.every_seconds <= 10800 AND t.times IS NULL, false)
    END;
    rules text := recurring._zone_rules(t.zone);
    instant bigint;
    ahead bigint;
    second integer;
    rest integer[];
BEGIN
    until := least(until, recurring._calendar_end());
    WHILE max_count > 0 LOOP
        after := recurring._next(t, after, anchor, holidays);
        EXIT WHEN (after <= until) IS NOT TRUE;
        RETURN NEXT after;
        max_count := max_count - 1;
        CONTINUE WHEN NOT dense;

        instant := recurring._second(after);
        ahead := recurring._offset(instant, rules);
        CONTINUE WHEN recurring._offset(instant - 86400, rules) <> ahead
            OR recurring._offset(instant + 86400, rules) <> ahead;
        second := recurring._modulo(instant + ahead, 86400)::integer;
        rest := (CASE t.kind WHEN 'rrule' THEN recurring._rest_of_rrule_day(t.rrule, instant + ahead, ahead)
            ELSE recurring._rest_of_day(t, times, second) END)[:max_count];
        RETURN QUERY SELECT after + make_interval(secs => due - second)
        FROM unnest(rest) AS due WHERE after + make_interval(secs => due - second) <= until;
        max_count := max_count - cardinality(rest);
        after := after + make_interval(secs => coalesce(rest[cardinality(rest)] - second, 0));
    END LOOP;
END $$;
-- The words inside cron's fields, in lower case. "unit" names the field.

CREATE FUNCTION recurring._refuse_item(schedule text, unit text, item text, problem text) RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    allowed text := CASE unit
        WHEN 'hour' THEN '0 to 23'
        WHEN 'day' THEN '1 to 31, -31 to -1, L, LW, FW or 1W to 31W'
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
            WHEN item ~ '^["'']' THEN 'Leave out the quotation marks.'
            WHEN item ~ '^(cron_)?tz=' THEN 'Put the zone at the end, as in "0 3 * * * Asia/Tokyo".'
            WHEN item ~ '^h($|[(/])' THEN 'Write ~ for a value that is chosen from the job''s name, as in "~ 3 * * *".'
            WHEN item ~ '^[0-9]+:[0-9]+$' THEN 'The minute comes first, then the hour: "30 12 * * *" is 12:30.'
            WHEN unit = 'day' AND item ~ '^l-[0-9]' THEN 'Count from the month''s end with -1, -2 and so on.'
            WHEN unit = 'day' AND item ~ '[0-9]w' THEN 'W follows a single day: 15W is the business day nearest to it.'
            WHEN item ~ '[#%]' THEN 'In the weekday field, mon#2 is the second Monday of the month, mon#L the last, '
                'and mon%2 and mon%2+1 are every other Monday.'
            WHEN unit = 'weekday' AND item = 'l' THEN 'Write 5L for the last Friday of the month, or sat for Saturday.'
            WHEN item ~ '[^ -~]' THEN 'It holds a character that is not plain ASCII. Type it again.'
            ELSE 'The fields are [second] minute hour day month weekday. Each is *, a value, a range such as 1-5, '
                'a step such as */15, or a list of these.'
        END);
END $$;

-- Every word that a field takes, and its value: {"hour": {"7": 7, "07": 7, ...}, "weekday": {"mon": 1, ...}, ...}.
-- Hour 24 and weekday 7 lie one past their fields, and wrap to the start. The planner folds a call into a constant, so
-- the table is built once for each connection.
CREATE FUNCTION recurring._cron_words() RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT jsonb_object_agg(unit, (
        SELECT jsonb_object_agg(lower(word COLLATE "C"), value)
        FROM generate_series(low, high) AS value,
            unnest(ARRAY[value::text, CASE WHEN value BETWEEN 0 AND 9 THEN '0' || value::text END,
                names[value - low + 1], left(names[value - low + 1], 3)]
                || CASE value WHEN -1 THEN '{l,last,$}'::text[] END) AS word
        WHERE word IS NOT NULL AND (unit, value) <> ('day', 0)
    ))
    FROM (VALUES
        ('second', 0, 59, NULL), ('minute', 0, 59, NULL), ('hour', 0, 24, NULL), ('day', -31, 31, NULL),
        ('month', 1, 12, recurring._month_names()),
        ('weekday', 0, 7, 'Sunday'::text || (recurring._weekday_names())[:6])
    ) AS fields (unit, low, high, names);
END;

-- The value of a word in an item, or an error.
CREATE FUNCTION recurring._cron_value(schedule text, item text, word text, unit text) RETURNS integer
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    value integer := (recurring._cron_words() -> unit -> word)::integer;
BEGIN
    IF value IS NOT NULL THEN
        RETURN value;
    ELSIF word ~ '^-?0[0-9]+$' THEN
        RETURN recurring._cron_value(schedule, item, regexp_replace(word, '^(-?)0+([0-9])', E'\\1\\2'), unit);
    END IF;
    PERFORM recurring._refuse_item(schedule, unit, item, CASE
        WHEN word ~ '^-?[0-9]+$' THEN 'is out of range'
        WHEN word = '' THEN 'is an unfinished range'
        ELSE 'is not understood'
    END);
    RETURN NULL;
END $$;

-- Which of "choices" a job's name picks for "~". Stored jobs rely on this never changing.
CREATE FUNCTION recurring._pick(name text, unit text, choices integer) RETURNS integer
LANGUAGE sql STABLE PARALLEL SAFE
RETURN ('x' || encode(sha256(convert_to(unit || ' ' || coalesce(name, ''), 'UTF8')), 'hex'))::bit(48)::bigint % choices;

CREATE FUNCTION recurring._distinct_items(field text) RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT DISTINCT item COLLATE "C" FROM string_to_table(field, ',') AS item ORDER BY 1);

-- The items of a list. A long one is mostly repeats, and dropping them first keeps 64 KiB quick.
CREATE FUNCTION recurring._list_items(field text) RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN octet_length(field) < 200 THEN string_to_array(field, ',') ELSE recurring._distinct_items(field) END;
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
-- Fills in a weekday field that has "1#2", "5L" or "1%2+1" among its items.
CREATE FUNCTION recurring._with_weekday_terms(t recurring._timing, schedule text, field text, name text)
RETURNS recurring._timing
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    item text;
    plain text[] := '{}'::text[];
    weekday integer;
    suffix text;
    nth integer;
    weeks integer;
    shift integer;
    term integer;
BEGIN
    t.weekdays := 0;
    FOREACH item IN ARRAY recurring._list_items(field) LOOP
        suffix := substr(item, least(nullif(strpos(item, '#'), 0), nullif(strpos(item, '%'), 0),
            CASE WHEN item LIKE '_%l' THEN length(item) END));
        IF suffix IS NULL THEN
            plain := array_append(plain, nullif(item, ''));
            CONTINUE;
        ELSIF suffix = item THEN
            PERFORM recurring._refuse_item(schedule, 'weekday', item, 'must start with one weekday');
        END IF;
        weekday := recurring._cron_value(schedule, item, left(item, -length(suffix)), 'weekday') % 7;

        IF starts_with(suffix, '%') THEN
            weeks := recurring._natural(substr(split_part(suffix, '+', 1), 2));
            shift := CASE WHEN strpos(suffix, '+') = 0 THEN 0
                ELSE recurring._natural(substr(suffix, strpos(suffix, '+') + 1)) END;
            IF (weeks BETWEEN 1 AND 999 AND shift < 999999999) IS NOT TRUE THEN
                PERFORM recurring._refuse_item(schedule, 'weekday', item,
                    'needs 1 to 999 weeks after the %, then nothing or + and a number');
            END IF;
            term := 7 * weeks * 10000 + shift % weeks * 7 + (weekday + 6) % 7;
            t.cycles := array_remove(t.cycles, term) || term;
            IF cardinality(t.cycles) > 100 THEN
                PERFORM recurring._refuse('schedule', schedule, 'the weekday field has more than 100 terms with %',
                    'Split it into several jobs, or leave dates out with except_calendar.');
            END IF;
        ELSIF suffix IN ('l', '#l', '#last') OR suffix ~ '^#-0?[1-5]$' THEN
            nth := coalesce(recurring._natural(substr(suffix, 3)), 1);
            t.last_weekdays := coalesce(t.last_weekdays, 0) | (1::bigint << ((5 - nth) * 7 + weekday));
        ELSE
            nth := recurring._natural(substr(suffix, 2));
            IF (nth BETWEEN 1 AND 5) IS NOT TRUE THEN
                PERFORM recurring._refuse_item(schedule, 'weekday', item, 'needs 1 to 5, -5 to -1 or L after the #');
            END IF;
            t.weekdays := t.weekdays | (1::bigint << ((nth - 1) * 7 + weekday));
        END IF;
    END LOOP;
    IF array_to_string(plain, ',') <> '' THEN
        t.weekdays := t.weekdays | recurring._every_week(
            recurring._cron_field(schedule, array_to_string(plain, ','), 'weekday', 0, 7, name));
    END IF;
    RETURN t;
END $$;
-- Whether the sixth word of a cron schedule is a weekday field, rather than a zone or the start of a command.
CREATE FUNCTION recurring._is_weekday_field(word text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN word ~ '^([0-9*?,]|~($|[^/])|~?[/#%][0-9]|-[0-9]?$|l$|(sun|mon|tue|wed|thu|fri|sat)([a-z]*day)?l?($|[^a-z_.]))';

-- The zone of a cron schedule that has words left after its fields.
CREATE FUNCTION recurring._trailing_zone(schedule text, rest text[], time_zone text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    zone text := recurring._known_zone(rest[1]);
BEGIN
    IF zone IS NULL AND rest[1] ~ '^([*?]|[0-9]{4})([-,/][-,/0-9]*)?$' THEN
        PERFORM recurring._refuse('schedule', schedule, recurring._shown(rest[1]) || ' stands where a year field would',
            'There is no year field: leave it out, and limit the years with start_at and end_at. '
            'Quartz counts weekdays from 1 for Sunday; here Sunday is 0 or 7.');
    ELSIF cardinality(rest) > 1 AND recurring._known_zone(array_to_string(rest, '_')) IS NOT NULL THEN
        RETURN recurring._refuse_zone('schedule', array_to_string(rest, ' '), schedule);  -- "America/New York"
    ELSIF cardinality(rest) > 1 OR (zone IS NULL AND rest[1] !~ '^([-+][0-9:]+|[A-Za-z][-+/_A-Za-z0-9]*)$') THEN
        PERFORM recurring._refuse('schedule', schedule,
            'unexpected text ' || recurring._shown(array_to_string(rest[1 + (zone IS NOT NULL)::integer:], ' ')),
            'Only a time zone may follow the fields. If this is a crontab line, leave out the user and the command: '
            'pass SQL as sql, or name a handler.');
    ELSIF zone IS NULL THEN
        RETURN recurring._refuse_zone('schedule', rest[1], schedule);
    ELSIF time_zone IS NOT NULL AND lower(recurring._zone(time_zone)) <> lower(zone) THEN
        PERFORM recurring._refuse('time_zone', time_zone, 'the schedule ends in another zone, ' || zone,
            'Give the zone once: in the schedule, or as time_zone.');
    END IF;
    RETURN zone;
END $$;

-- Fills in the day, month and weekday fields.
CREATE FUNCTION recurring._with_cron_dates(
    t recurring._timing, schedule text, day text, month text, weekday text, name text
) RETURNS recurring._timing
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF day <> '*' THEN
        IF strpos(day, 'w') > 0 AND day NOT IN ('lw', 'fw') THEN
            t := recurring._with_nearest_days(t, schedule, recurring._without_and(day), name);
        ELSE
            t.days := recurring._cron_field(schedule, recurring._without_and(day), 'day', 1, 31, name);
        END IF;
    END IF;
    IF month <> '*' THEN
        t.months := recurring._cron_field(schedule, month, 'month', 1, 12, name)::integer;
    END IF;
    IF weekday <> '*' THEN
        IF strpos(weekday, '#') + strpos(weekday, '%') + strpos(weekday, 'l') > 0 THEN
            t := recurring._with_weekday_terms(t, schedule, recurring._without_and(weekday), name);
        ELSE
            t.weekdays := recurring._every_week(
                recurring._cron_field(schedule, recurring._without_and(weekday), 'weekday', 0, 7, name));
        END IF;
        IF t.days IS NULL THEN
            IF t.cycles IS NULL THEN
                RETURN t;
            END IF;
        ELSIF day !~ '^,*[*?]|&$' AND weekday !~ '^,*[*?]|&$' THEN
            t.either := true;
        END IF;
    ELSIF t.months IS NULL OR t.days & x'0fffffff'::bigint <> 0 THEN
        RETURN t;  -- some month has every day, and every month has days 1 to 28
    END IF;
    IF NOT recurring._has_dates(t) THEN
        PERFORM recurring._refuse('schedule', schedule, 'no date has that day, month and weekday, so it never fires',
            'Check the day against the month. L is the last day of any month.');
    END IF;
    RETURN t;
END $$;

-- "words" is the schedule split at white space: five or more.
CREATE FUNCTION recurring._parse_cron(schedule text, words text[], time_zone text, name text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t recurring._timing;
BEGIN
    t.kind := 'cron';
    t.seconds := 1;
    IF cardinality(words) > 5 THEN
        IF recurring._is_weekday_field(lower(words[6])) THEN
            t.seconds := recurring._cron_field(schedule, lower(words[1]), 'second', 0, 60, name);
            words := words[2:];
        END IF;
        IF cardinality(words) > 5 THEN
            t.zone := recurring._trailing_zone(schedule, words[6:], time_zone);
        END IF;
    END IF;

    t.minutes := CASE words[1] WHEN '0' THEN 1 WHEN '*' THEN (1::bigint << 60) - 1
        ELSE recurring._cron_field(schedule, lower(words[1]), 'minute', 0, 60, name) END;
    IF words[2] = '*' THEN
        t.hours := (1 << 24) - 1;
        t.fixed := false;
    ELSE
        t.hours := recurring._cron_field(schedule, lower(words[2]), 'hour', 0, 24, name)::integer;
        t.fixed := NOT (starts_with(ltrim(words[1], ','), '*') OR starts_with(ltrim(words[2], ','), '*'));
    END IF;
    IF words[3] <> '*' OR words[4] <> '*' OR words[5] <> '*' THEN
        t := recurring._with_cron_dates(t, schedule, lower(words[3]), lower(words[4]), lower(words[5]), name);
    END IF;
    t.zone := coalesce(t.zone, recurring._zone(time_zone));
    RETURN t;
END $$;

-- A day or weekday field without the & that asks for both to match.
CREATE FUNCTION recurring._without_and(field text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN field LIKE '_%&' THEN left(field, -1) ELSE field END;

-- The five fields that a word such as @daily stands for.
CREATE FUNCTION recurring._macro_fields(schedule text, macro text) RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    fields text[] := CASE
        WHEN macro = '@hourly' THEN '{0,*,*,*,*}'::text[]
        WHEN macro IN ('@daily', '@midnight') THEN '{0,0,*,*,*}'
        WHEN macro = '@noon' THEN '{0,12,*,*,*}'
        WHEN macro = '@weekly' THEN '{0,0,*,*,0}'
        WHEN macro = '@monthly' THEN '{0,0,1,*,*}'
        WHEN macro IN ('@yearly', '@annually') THEN '{0,0,1,1,*}'
    END;
BEGIN
    IF macro IN ('@reboot', '@restart') THEN
        PERFORM recurring._refuse('schedule', schedule, 'a job belongs to the database, and no one machine starts it',
            'Use the schedule ''@manual'', and call recurring.run_now when your program starts.');
    ELSIF fields IS NULL THEN
        PERFORM recurring._refuse('schedule', schedule, 'unknown word ' || recurring._shown(macro),
            'Use @yearly, @annually, @monthly, @weekly, @daily, @midnight, @noon, @hourly, @every 90s, '
            'or @manual by itself.');
    END IF;
    RETURN fields;
END $$;
-- Fills in a day field that has "15W" among its items.
CREATE FUNCTION recurring._with_nearest_days(t recurring._timing, schedule text, field text, name text)
RETURNS recurring._timing
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    item text;
    day integer;
BEGIN
    t.days := 0;
    FOREACH item IN ARRAY array_remove(recurring._list_items(field), '') LOOP
        day := CASE WHEN item LIKE '%w' THEN recurring._natural(left(item, -1)) END;
        IF day IS NULL THEN
            t.days := t.days | recurring._cron_field(schedule, item, 'day', 1, 31, name);
        ELSIF day BETWEEN 1 AND 31 THEN
            t.nearest_days := coalesce(t.nearest_days, 0) | (1 << (day - 1));
        ELSE
            PERFORM recurring._refuse_item(schedule, 'day', item, 'is out of range');
        END IF;
    END LOOP;
    RETURN t;
END $$;
-- "90 seconds", "1h30m" or "PT90M", in lower case, as {months, days, seconds}. NULL if it is no such text.
CREATE FUNCTION recurring._duration(spelled text) RETURNS numeric[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    words text[] := string_to_array(spelled, ' ');
    unit integer;  -- 1 for years to 7 for seconds
    amounts numeric[] := array_fill(NULL::numeric, '{7}');
BEGIN
    IF cardinality(words) <> 2 OR recurring._natural(words[1]) IS NULL THEN
        IF spelled ~ '^p([0-9.]+[ymwd])*(t([0-9.]+[hms])+)?$' THEN
            spelled := replace(substr(split_part(spelled, 't', 1), 2), 'm', 'mo') || split_part(spelled, 't', 2);
        END IF;
        IF spelled !~ '^[0-9]+([.][0-9]+)? ?[a-z]+(,? ?(and )?[0-9]+([.][0-9]+)? ?[a-z]+){0,6}$' THEN
            RETURN NULL;
        END IF;
        spelled := regexp_replace(replace(replace(spelled, ' and ', ' '), ',', ''), '[a-z]+', E' \\& ', 'g');
        words := array_remove(string_to_array(spelled, ' '), '');
    END IF;

    FOR place IN 1..cardinality(words) BY 2 LOOP
        unit := CASE
            WHEN words[place + 1] IN ('seconds', 'second', 'secs', 'sec', 's') THEN 7
            WHEN words[place + 1] IN ('minutes', 'minute', 'mins', 'min', 'm') THEN 6
            WHEN words[place + 1] IN ('hours', 'hour', 'hrs', 'hr', 'h') THEN 5
            WHEN words[place + 1] IN ('days', 'day', 'd') THEN 4
            WHEN words[place + 1] IN ('weeks', 'week', 'w') THEN 3
            WHEN words[place + 1] IN ('months', 'month', 'mons', 'mon', 'mo') THEN 2
            WHEN words[place + 1] IN ('years', 'year', 'yrs', 'yr', 'y') THEN 1
        END;
        IF unit IS NULL OR amounts[unit] IS NOT NULL OR length(words[place]) > 30 THEN
            RETURN NULL;
        END IF;
        amounts[unit] := words[place]::numeric;
    END LOOP;
    RETURN ARRAY[
        coalesce(amounts[1] * 12, 0) + coalesce(amounts[2], 0),
        coalesce(amounts[3] * 7, 0) + coalesce(amounts[4], 0),
        coalesce(amounts[5] * 3600, 0) + coalesce(amounts[6] * 60, 0) + coalesce(amounts[7], 0)];
END $$;

-- NULL if the words are not an interval at all.
CREATE FUNCTION recurring._parse_interval(schedule text, words text[], time_zone text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t recurring._timing;
    spelled text := lower(array_to_string(words, ' '));
    parts numeric[];
BEGIN
    IF starts_with(spelled, 'every ') OR starts_with(spelled, '@every ') THEN
        spelled := substr(spelled, strpos(spelled, ' ') + 1);
        IF spelled IN ('second', 'minute', 'hour', 'day', 'week', 'month', 'year') THEN
            spelled := '1 ' || spelled;
        END IF;
    END IF;
    parts := recurring._duration(spelled);
    IF parts IS NULL THEN
        RETURN NULL;
    ELSIF parts[1] % 1 + parts[2] % 1 + parts[3] % 1 > 0 OR parts = '{0,0,0}' THEN
        PERFORM recurring._refuse('schedule', schedule,
            'an interval is a whole number of seconds, days or months, at least one',
            'Write it in a smaller unit, such as "36 hours". The shortest is "1 second".');
    ELSIF parts[1] > 12000 OR parts[2] > 366000 OR parts[3] > 366000 * 86400::bigint THEN
        PERFORM recurring._refuse('schedule', schedule, 'an interval is 1000 years at most',
            'For a job that runs once, leave out the schedule and give start_at.');
    ELSIF parts[3] > 0 AND parts[1] + parts[2] > 0 THEN
        PERFORM recurring._refuse('schedule', schedule, 'a mix of calendar and clock units is ambiguous',
            format('Days and longer units keep the time of day; hours and shorter ones are elapsed time. '
                'Write "%s" for the one, or "%s" for the other.',
                CASE WHEN parts[1] > 0 THEN parts[1] || ' months' WHEN parts[2] = 1 THEN '1 day'
                    ELSE parts[2] || ' days' END,
                recurring._describe_seconds(((parts[1] * 30 + parts[2]) * 86400 + parts[3])::bigint)));
    END IF;

    t.kind := 'interval';
    t.zone := recurring._zone(time_zone);
    t.fixed := parts[3] = 0;
    IF t.fixed THEN
        t.every_months := parts[1]::integer;
        t.every_days := parts[2]::integer;
    ELSE
        t.every_seconds := parts[3]::bigint;
    END IF;
    RETURN t;
END $$;
-- JSON windows. python/pg_recurring/schemas/window.schema.json describes the same format for editors.

CREATE FUNCTION recurring._refuse_window(schedule text, problem text) RETURNS void
LANGUAGE sql STABLE PARALLEL SAFE
RETURN recurring._refuse('schedule', schedule, problem,
    'A window looks like {"mon": [6, 7], "day": [28], "dow": [1, 5], "time": ["00:30", "12:00"]} '
    'or {"repeat": {"from": "08:00", "till": "18:00", "every": "PT15M"}}.');

-- A string or a number as text; NULL for anything else. A list is never spelled out: 1e99999 has 100,000 digits.
CREATE FUNCTION recurring._json_text(value jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE jsonb_typeof(value)
    WHEN 'string' THEN value #>> '{}'
    WHEN 'number' THEN trim_scale(value::numeric)::text
END;

-- A JSON value as an error shows it.
CREATE FUNCTION recurring._shown_json(value jsonb) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE jsonb_typeof(value)
    WHEN 'array' THEN '[...]'
    WHEN 'object' THEN '{...}'
    WHEN 'string' THEN recurring._shown(value #>> '{}')
    ELSE left(value::text, 40)
END;

-- Checks that a value is an object with only the known keys, and drops the members that are null.
CREATE FUNCTION recurring._window_object(schedule text, value jsonb, known text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    key text;
BEGIN
    IF jsonb_typeof(value) <> 'object' THEN
        PERFORM recurring._refuse_window(schedule, format('%s must be an object with the keys %s',
            recurring._shown_json(value), array_to_string(known, ', ')));
    ELSIF value - known <> '{}' THEN
        SELECT min(keys.key) INTO key FROM jsonb_object_keys(value - known) AS keys (key);
        PERFORM recurring._refuse_window(schedule, format('unknown key %s; the keys are %s',
            recurring._shown(key), array_to_string(known, ', ')));
    END IF;
    RETURN jsonb_strip_nulls(value);
END $$;

-- The list under a key, or NULL if it is absent or empty.
CREATE FUNCTION recurring._window_list(schedule text, document jsonb, key text) RETURNS jsonb
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF jsonb_typeof(document -> key) <> 'array' THEN
        PERFORM recurring._refuse_window(schedule,
            format('"%s" must be a list, such as [%s]', key, recurring._shown_json(document -> key)));
    END IF;
    RETURN nullif(document -> key, '[]');
END $$;

-- "mon", "day" or "dow" as a mask in which bit 0 stands for 1; NULL means any. pg_jobs also reads "5" as 5.
CREATE FUNCTION recurring._window_numbers(schedule text, document jsonb, key text, high integer) RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    list jsonb := recurring._window_list(schedule, document, key);
    spelled text;
    number integer;
    mask bigint;
BEGIN
    FOR place IN 0..coalesce(jsonb_array_length(list), 0) - 1 LOOP
        spelled := recurring._json_text(list -> place);
        number := recurring._natural(spelled);
        IF (number BETWEEN 1 AND high) IS NOT TRUE THEN
            PERFORM recurring._refuse_window(schedule, format('%s in "%s" is not a whole number from %s',
                recurring._shown_json(list -> place), key,
                CASE key WHEN 'dow' THEN '1 (Monday) to 7 (Sunday)' ELSE '1 to ' || high END));
        END IF;
        mask := coalesce(mask, 0) | (1::bigint << (number - 1));
    END LOOP;
    RETURN mask;
END $$;

-- A time of day in seconds; NULL if absent.
CREATE FUNCTION recurring._window_time(schedule text, value jsonb, key text) RETURNS integer
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    spelled text := recurring._json_text(value);
BEGIN
    IF spelled ~ '^([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?$' THEN
        RETURN date_part('epoch', spelled::time)::integer;
    ELSIF key = 'till' AND spelled IN ('24:00', '24:00:00') THEN
        RETURN 86399;  -- as in pg_jobs, the day's end belongs to the next day
    END IF;
    PERFORM recurring._refuse_window(schedule,
        format('%s in "%s" is not a time from "00:00" to "23:59:59"', recurring._shown_json(value), key));
    RETURN NULL;
END $$;

CREATE FUNCTION recurring._with_repeat(t recurring._timing, schedule text, repeat jsonb) RETURNS recurring._timing
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    spelled text := array_to_string(recurring._words(recurring._json_text(repeat -> 'every')), ' ');
    parts numeric[] := recurring._duration(spelled);
    every numeric := parts[2] * 86400 + parts[3];
BEGIN
    IF NOT repeat ? 'every' THEN
        PERFORM recurring._refuse_window(schedule, '"repeat" needs "every"');
    ELSIF (parts[1] = 0 AND every >= 1 AND every % 1 = 0) IS NOT TRUE THEN
        PERFORM recurring._refuse_window(schedule, format(
            '%s in "every" is not a whole number of seconds, at least one, written as "PT15M" or "15 minutes"',
            recurring._shown_json(repeat -> 'every')));
    END IF;
    t.every_seconds := least(every, 86400)::bigint;  -- a window is shorter than a day, so any longer step fires once
    t.opens := coalesce(recurring._window_time(schedule, repeat -> 'from', 'from'), 0);
    t.closes := coalesce(recurring._window_time(schedule, repeat -> 'till', 'till'), 86399);
    IF t.closes < t.opens THEN
        t.closes := t.closes + 86400;
    END IF;
    RETURN t;
END $$;

CREATE FUNCTION recurring._window_json(schedule text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    detail text;
BEGIN
    RETURN lower(schedule)::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR statement_too_complex OR feature_not_supported THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    PERFORM recurring._refuse_window(schedule,
        'it is not valid JSON: ' || left(rtrim(coalesce(nullif(detail, ''), SQLERRM), '.'), 200));
    RETURN NULL;
END $$;

CREATE FUNCTION recurring._parse_window(schedule text, time_zone text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t recurring._timing;
    document jsonb := recurring._window_object(schedule, recurring._window_json(schedule), '{mon,day,dow,time,repeat}');
    times jsonb := recurring._window_list(schedule, document, 'time');
    week bigint := recurring._window_numbers(schedule, document, 'dow', 7);
    key text;
BEGIN
    t.kind := 'window';
    t.months := recurring._window_numbers(schedule, document, 'mon', 12)::integer;
    t.days := recurring._window_numbers(schedule, document, 'day', 31);
    t.weekdays := recurring._every_week(((week << 1) | (week >> 6)) & 127);
    IF times IS NOT NULL THEN
        t.times := ARRAY(
            SELECT DISTINCT recurring._window_time(schedule, value, 'time')
            FROM jsonb_array_elements(times) ORDER BY 1);
    END IF;
    IF nullif(document -> 'repeat', '{}') IS NOT NULL THEN
        t := recurring._with_repeat(
            t, schedule, recurring._window_object(schedule, document -> 'repeat', '{from,till,every}'));
    ELSIF times IS NULL THEN
        PERFORM recurring._refuse_window(schedule, 'it has neither "time" nor "repeat", so it never fires');
    END IF;
    -- jsonb keeps only the last of two equal keys, which would drop times in silence.
    FOREACH key IN ARRAY '{mon,day,dow,time,repeat,from,till,every}'::text[] LOOP
        IF split_part(lower(schedule), '"' || key || '"', 3) <> '' THEN
            PERFORM recurring._refuse_window(schedule, format('the key "%s" is given twice', key));
        END IF;
    END LOOP;
    t.fixed := times IS NOT NULL OR t.every_seconds > 3600;
    t.zone := recurring._zone(time_zone);
    IF t.days IS NOT NULL AND NOT recurring._has_dates(t) THEN
        PERFORM recurring._refuse_window(schedule, 'no month in "mon" has a day in "day", so it never fires');
    END IF;
    RETURN t;
END $$;
-- The parts of an RRULE line, such as FREQ=WEEKLY;BYDAY=MO,TH, in upper case. "schedule" is the whole text, for errors.

CREATE FUNCTION recurring._rrule_weekday_codes() RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '{SU,MO,TU,WE,TH,FR,SA}'::text[];

-- A list of numbers from "low" to "high". A part that counts from both ends has no 0.
CREATE FUNCTION recurring._rrule_numbers(schedule text, part text, list text, low integer, high integer)
RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    item text;
    number integer;
    numbers integer[];
BEGIN
    FOREACH item IN ARRAY recurring._list_items(list) LOOP
        number := CASE WHEN item ~ '^[-+]?[0-9]{1,9}$' THEN item::integer END;
        IF (number BETWEEN low AND high AND (number <> 0 OR low = 0)) IS NOT TRUE THEN
            PERFORM recurring._refuse('schedule', schedule,
                format('%s in %s is not a whole number from %s', recurring._shown(item), part,
                    CASE WHEN low < 0 THEN format('1 to %s or %s to -1', high, low) ELSE low || ' to ' || high END),
                'A list has commas between its values, and no ranges: BYHOUR=9,10,11.');
        END IF;
        numbers := numbers || number;
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT unnest(numbers) ORDER BY 1);
END $$;

-- BYDAY, in the form of _rrule.weekdays.
CREATE FUNCTION recurring._rrule_weekdays(schedule text, list text) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    item text;
    weekday integer;
    terms integer[];
BEGIN
    FOREACH item IN ARRAY recurring._list_items(list) LOOP
        weekday := array_position(recurring._rrule_weekday_codes(), right(item, 2)) - 1;
        IF weekday IS NULL OR left(item, -2) !~ '^([-+]?(0?[1-9]|[1-4][0-9]|5[0-3]))?$' THEN
            PERFORM recurring._refuse('schedule', schedule, recurring._shown(item) || ' in BYDAY is not a weekday',
                'Write MO, TU, WE, TH, FR, SA or SU. 2MO is the second Monday, and -1FR the last Friday.');
        END IF;
        terms := terms || (7 * coalesce(nullif(left(item, -2), '')::integer, 0) + weekday);
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT unnest(terms) ORDER BY 1);
END $$;

-- Adds one part to a rule.
CREATE FUNCTION recurring._with_rrule_part(INOUT r recurring._rrule, schedule text, part text, value text)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF part IN ('INTERVAL', 'COUNT') AND (recurring._natural(value) BETWEEN 1 AND 999999998) IS NOT TRUE THEN
        PERFORM recurring._refuse('schedule', schedule, format('%s is not a whole number from 1 to 999999998', part),
            format('Leave %s out, or give it one number, as in %1$s=2.', part));
    END IF;
    CASE part
        WHEN 'FREQ' THEN r.frequency := lower(value);
        WHEN 'INTERVAL' THEN r.every := value::integer;
        WHEN 'COUNT' THEN r.count := value::integer;
        WHEN 'UNTIL' THEN
            IF value LIKE '%Z' THEN
                r.until_instant := recurring._ical_wall(schedule, value);
            ELSE
                -- A date without a time includes the whole of that day.
                r.until_time := recurring._ical_wall(schedule, value) + CASE length(value) WHEN 8 THEN 86399 ELSE 0 END;
            END IF;
        WHEN 'WKST' THEN r.week_start := array_position(recurring._rrule_weekday_codes(), value) - 1;
        WHEN 'BYDAY' THEN r.weekdays := recurring._rrule_weekdays(schedule, value);
        WHEN 'BYMONTH' THEN r.months := recurring._rrule_numbers(schedule, part, value, 1, 12);
        WHEN 'BYWEEKNO' THEN r.weeks := recurring._rrule_numbers(schedule, part, value, -53, 53);
        WHEN 'BYYEARDAY' THEN r.year_days := recurring._rrule_numbers(schedule, part, value, -366, 366);
        WHEN 'BYMONTHDAY' THEN r.month_days := recurring._rrule_numbers(schedule, part, value, -31, 31);
        WHEN 'BYHOUR' THEN r.hours := recurring._rrule_numbers(schedule, part, value, 0, 23);
        WHEN 'BYMINUTE' THEN r.minutes := recurring._rrule_numbers(schedule, part, value, 0, 59);
        WHEN 'BYSECOND' THEN r.seconds := recurring._rrule_numbers(schedule, part, value, 0, 60);
        WHEN 'BYSETPOS' THEN r.positions := recurring._rrule_numbers(schedule, part, value, -366, 366);
        ELSE PERFORM recurring._refuse('schedule', schedule, 'unknown rule part ' || recurring._shown(part), CASE
            WHEN part IN ('DTSTART', 'TZID', 'EXDATE') THEN 'DTSTART and EXDATE go on lines of their own, as in '
                'DTSTART;TZID=Europe/Berlin:20270104T090000.'
            ELSE 'The parts are FREQ, INTERVAL, COUNT, UNTIL, WKST, BYSECOND, BYMINUTE, BYHOUR, BYDAY, BYMONTHDAY, '
                'BYYEARDAY, BYWEEKNO, BYMONTH and BYSETPOS.'
        END);
    END CASE;
END $$;

-- Refuses the combinations that RFC 5545 forbids, and that libraries therefore read in different ways.
CREATE FUNCTION recurring._check_rrule(r recurring._rrule, schedule text) RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    nth_weekday boolean := NOT r.weekdays <@ '{0,1,2,3,4,5,6}'::integer[];
    fault text[] := CASE
        WHEN recurring._frequency_seconds(r.frequency) IS NULL THEN ARRAY['it needs a known FREQ',
            'FREQ is YEARLY, MONTHLY, WEEKLY, DAILY, HOURLY, MINUTELY or SECONDLY.']
        WHEN r.week_start IS NULL THEN ARRAY['WKST is not a weekday', 'Write MO, TU, WE, TH, FR, SA or SU.']
        WHEN recurring._frequency_seconds(r.frequency) * r.every > 366000 * 86400::bigint THEN
            ARRAY['INTERVAL is more than 1000 years', 'For a rule that fires once, write COUNT=1.']
        WHEN r.count IS NOT NULL AND coalesce(r.until_time, r.until_instant) IS NOT NULL THEN
            ARRAY['it has both COUNT and UNTIL', 'Keep one of them. A job''s end_at or max_runs can be the other.']
        WHEN r.weeks IS NOT NULL AND r.frequency <> 'yearly' THEN
            ARRAY['BYWEEKNO needs FREQ=YEARLY', 'Write FREQ=YEARLY, and name the days of those weeks with BYDAY.']
        WHEN r.year_days IS NOT NULL AND r.frequency IN ('daily', 'weekly', 'monthly') THEN
            ARRAY['BYYEARDAY does not go with that FREQ', 'Write FREQ=YEARLY.']
        WHEN r.month_days IS NOT NULL AND r.frequency = 'weekly' THEN
            ARRAY['BYMONTHDAY does not go with FREQ=WEEKLY', 'Write FREQ=MONTHLY.']
        WHEN nth_weekday AND (r.frequency NOT IN ('monthly', 'yearly') OR r.weeks IS NOT NULL) THEN
            ARRAY['a numbered weekday needs FREQ=MONTHLY, or FREQ=YEARLY without BYWEEKNO',
                'For every second Monday, write FREQ=WEEKLY;INTERVAL=2;BYDAY=MO.']
        WHEN r.positions IS NOT NULL AND NOT recurring._restricts_dates(r)
            AND num_nonnulls(r.hours, r.minutes, r.seconds) = 0 THEN
            ARRAY['BYSETPOS needs another BY part to choose from',
                'The last business day of the month is FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1.']
    END;
BEGIN
    IF fault IS NOT NULL THEN
        PERFORM recurring._refuse('schedule', schedule, fault[1], fault[2]);
    END IF;
END $$;

CREATE FUNCTION recurring._parse_rrule_parts(schedule text, line text) RETURNS recurring._rrule
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    r recurring._rrule;
    item text;
    part text;
    value text;
    seen text[] := '{}'::text[];
BEGIN
    r.every := 1;
    r.week_start := 1;
    FOREACH item IN ARRAY array_remove(string_to_array(line, ';'), '') LOOP
        part := split_part(item, '=', 1);
        value := substr(item, length(part) + 2);
        IF value = '' OR part = ANY (seen) THEN
            PERFORM recurring._refuse('schedule', schedule,
                recurring._shown(part) || CASE value WHEN '' THEN ' has no value' ELSE ' is given twice' END,
                'Write each part once, with semicolons between them: FREQ=WEEKLY;BYDAY=MO,TH.');
        END IF;
        r := recurring._with_rrule_part(r, schedule, part, value);
        seen := seen || part;
    END LOOP;
    PERFORM recurring._check_rrule(r, schedule);
    RETURN r;
END $$;
-- An RRULE schedule: the rule, and the DTSTART and EXDATE lines that iCalendar puts around it.

CREATE FUNCTION recurring._is_rrule(schedule text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN schedule COLLATE "C" ~* '(^|[[:space:];:])FREQ *=|^[[:space:]]*(DTSTART|RRULE|EXDATE|BEGIN)[:;]';

-- The wall-clock time that 20270104T090000 spells. A date alone is its midnight, and a Z at the end is not looked at.
CREATE FUNCTION recurring._ical_wall(schedule text, value text) RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    f integer[] := regexp_match(value,
        '^([1-9][0-9]{3})(0[1-9]|1[0-2])([0-3][0-9])(?:T([01][0-9]|2[0-3])([0-5][0-9])([0-5][0-9])Z?)?$')::integer[];
    day date := make_date(f[1], f[2], 1) + (f[3] - 1);
BEGIN
    IF (date_part('month', day::timestamp) = f[2]) IS NOT TRUE THEN
        PERFORM recurring._refuse('schedule', schedule, recurring._shown(value) || ' is not a date or a time',
            'Write 20270104 for a date, 20270104T090000 for a local time, or 20270104T090000Z for one in UTC.');
    END IF;
    RETURN recurring._midnight(day) + coalesce(f[4] * 3600 + f[5] * 60 + f[6], 0);
END $$;

-- The lines of the text, each with its name, the zone that it names, and its value in upper case.
-- iCalendar folds a long line by starting the next with a space. A known name starts a line after any white space, so
-- that the text may be indented, or be typed on one line.
CREATE FUNCTION recurring._ical_lines(schedule text) RETURNS TABLE (name text, zone text, value text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    unfolded text COLLATE "C" := schedule;
    line text COLLATE "C";
    pieces text[] COLLATE "C";
    typed text COLLATE "C";
BEGIN
    IF strpos(unfolded, E'\\') > 0 THEN
        PERFORM recurring._refuse('schedule', schedule, 'it holds a backslash',
            'Put a real line break, or a space, between the lines.');
    END IF;
    unfolded := regexp_replace(unfolded, '[[:space:]]((DTSTART|DTEND|DURATION|RRULE|RDATE|EXDATE|EXRULE)[:;])',
        E'\n\\1', 'gi');
    unfolded := regexp_replace(unfolded, '([0-9Z])[[:space:]]+FREQ=', E'\\1\nFREQ=', 'gi');
    unfolded := regexp_replace(translate(unfolded, E'\r', E'\n'), E'\n+[ \t]+(?![ \t\n])', '', 'g');
    FOREACH line IN ARRAY string_to_array(unfolded, E'\n') LOOP
        line := btrim(line, E' \t');
        CONTINUE WHEN line = '';
        -- A rule may come without its name. A parameter in quotation marks may hold a colon.
        pieces := regexp_match(CASE WHEN line ~* '^[A-Z]+ *=' THEN 'RRULE:' || line ELSE line END,
            '^([-A-Za-z]+)((?:;(?:[^":]|"[^"]*")*)?):(.*)$');
        name := upper(pieces[1]);
        IF (name IN ('DTSTART', 'DTEND', 'DURATION', 'RRULE', 'EXDATE')) IS NOT TRUE THEN
            PERFORM recurring._refuse('schedule', schedule, format('the line %s is not read', recurring._shown(line)),
                CASE name
                    WHEN 'RDATE' THEN 'For an extra occurrence, enqueue a run for that time.'
                    WHEN 'EXRULE' THEN 'Leave dates out with EXDATE, or with the job''s except_calendar.'
                    ELSE 'Give one RRULE line, and perhaps DTSTART and EXDATE lines, such as '
                        'DTSTART;TZID=Europe/Berlin:20270104T090000.'
                END);
        END IF;
        -- The length of an event says nothing about when it starts.
        CONTINUE WHEN name IN ('DTEND', 'DURATION');
        typed := btrim((regexp_match(pieces[2], ';TZID=("[^"]*"|[^;]*)', 'i'))[1], '"');
        zone := CASE WHEN typed IS NOT NULL
            THEN coalesce(recurring._known_zone(typed), recurring._refuse_zone('schedule', typed)) END;
        value := upper(translate(pieces[3], E' \t', ''));
        IF name = 'DTSTART' AND value LIKE '%Z' THEN
            IF zone NOT IN ('UTC', 'Etc/UTC') THEN
                PERFORM recurring._refuse('schedule', schedule, 'DTSTART has a TZID, but its Z says UTC',
                    'Leave out the Z, and give the time that the clocks show in that zone.');
            END IF;
            zone := coalesce(zone, 'UTC');
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- iCalendar reads a time that the clocks skip with the offset from before the gap, so its 02:30 is the instant 03:30.
-- This gives the skipped wall-clock time that an instant stands for in that way, or NULL.
CREATE FUNCTION recurring._ical_skipped_wall(instant bigint, rules text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    old_offset bigint := recurring._offset(instant - 86400, rules);
    gap bigint := recurring._offset(instant, rules) - old_offset;
BEGIN
    RETURN CASE WHEN gap > 0 AND recurring._offset(instant - gap, rules) = old_offset THEN instant + old_offset END;
END $$;

-- Adds the values of the EXDATE lines. Each line has its list, and its zone or NULL. "zone" is the rule's own.
CREATE FUNCTION recurring._with_exceptions(
    INOUT r recurring._rrule, schedule text, lists text[], zones text[], zone text
)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    SELECT array_agg(DISTINCT wall ORDER BY wall) FILTER (WHERE length(item) = 8),
        array_agg(DISTINCT own_wall ORDER BY own_wall) FILTER (WHERE length(item) > 8 AND own_wall IS NOT NULL),
        array_agg(DISTINCT instant ORDER BY instant) FILTER (WHERE length(item) > 8 AND given <> zone)
    INTO r.except_days, r.except_times, r.except_instants
    FROM unnest(lists, zones) AS lines (list, tzid), unnest(array_remove(string_to_array(list, ','), '')) AS item,
        recurring._ical_wall(schedule, item) AS wall,
        coalesce(CASE WHEN item LIKE '%Z' THEN 'UTC' END, tzid, zone) AS given,
        recurring._first_pass(wall, recurring._zone_rules(given)) AS instant,
        LATERAL (SELECT CASE given WHEN zone THEN wall
            ELSE recurring._ical_skipped_wall(instant, recurring._zone_rules(zone)) END) AS own (own_wall);
END $$;

CREATE FUNCTION recurring._parse_rrule(schedule text, time_zone text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t recurring._timing;
    r recurring._rrule;
    given record;
    start bigint;
BEGIN
    SELECT array_agg(value) FILTER (WHERE name = 'RRULE') AS rules,
        array_agg(value) FILTER (WHERE name = 'DTSTART') AS starts,
        min(zone) FILTER (WHERE name = 'DTSTART') AS zone,
        array_agg(value) FILTER (WHERE name = 'EXDATE') AS exceptions,
        array_agg(zone) FILTER (WHERE name = 'EXDATE') AS exception_zones
    INTO given FROM recurring._ical_lines(schedule);
    IF cardinality(given.rules) IS DISTINCT FROM 1 OR cardinality(given.starts) > 1 THEN
        PERFORM recurring._refuse('schedule', schedule, 'it needs one RRULE line, and one DTSTART at most',
            'Make a job of each rule. For a job that runs once, leave out the schedule and give start_at.');
    ELSIF time_zone IS NOT NULL AND lower(recurring._zone(time_zone)) <> lower(given.zone) THEN
        PERFORM recurring._refuse('time_zone', time_zone, 'the schedule''s DTSTART is in another zone, ' || given.zone,
            'Give the zone once. For time_zone to decide, write DTSTART in local time, with no TZID and no Z.');
    END IF;

    t.kind := 'rrule';
    t.zone := coalesce(given.zone, recurring._zone(time_zone));
    r := recurring._parse_rrule_parts(schedule, given.rules[1] COLLATE "C");
    t.fixed := r.hours IS NOT NULL OR recurring._frequency_seconds(r.frequency) * r.every > 3600;
    IF given.exceptions IS NOT NULL THEN
        r := recurring._with_exceptions(r, schedule, given.exceptions, given.exception_zones, t.zone);
    END IF;
    t.rrule := r;

    IF given.starts IS NULL THEN
        PERFORM recurring._check_some_start_fires(t, schedule);
        RETURN t;
    END IF;
    start := recurring._ical_wall(schedule, given.starts[1]);
    IF r.until_time < start OR r.until_instant < recurring._first_pass(start, recurring._zone_rules(t.zone)) THEN
        PERFORM recurring._refuse('schedule', schedule, 'UNTIL is before DTSTART, so it never fires',
            'Check both dates. A time that ends in Z is in UTC.');
    END IF;
    RETURN recurring._rrule_from(t, start, schedule);
END $$;

-- Refuses a rule that no start could make fire, such as one for the 30th of February, before its start is known.
CREATE FUNCTION recurring._check_some_start_fires(t recurring._timing, schedule text) RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    r recurring._rrule := t.rrule;
BEGIN
    r.every := 1;
    r.count := NULL;
    t.rrule := r;
    PERFORM recurring._rrule_from(t, 0, schedule);
END $$;
-- Reads any schedule. "name" is the job's, for "~".
-- Everything below works in the "C" collation: a Turkish one would turn FRI into another word.
CREATE FUNCTION recurring._parse(schedule text, time_zone text, name text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    words text[] COLLATE "C";
    t recurring._timing;
BEGIN
    IF octet_length(schedule) > 65536 THEN
        PERFORM recurring._refuse('schedule', left(schedule, 200), 'it is longer than 64 KiB',
            'Use ranges and steps, or split it into several jobs.');
    END IF;
    words := recurring._words(schedule COLLATE "C");

    IF starts_with(words[1], '{') THEN
        RETURN recurring._parse_window(schedule COLLATE "C", time_zone);
    ELSIF ascii(words[1]) = ascii('@') AND lower(words[1]) <> '@every' THEN
        words := recurring._macro_fields(schedule COLLATE "C", lower(words[1])) || words[2:];
        IF cardinality(words) > 5 THEN
            time_zone := recurring._trailing_zone(schedule COLLATE "C", words[6:], time_zone);
            words := words[:5];
        END IF;
    -- A cron schedule starts with two fields that have no names.
    ELSIF (cardinality(words) >= 5 AND ascii(words[1]) < ascii('@') AND ascii(words[2]) < ascii('@')) IS NOT TRUE THEN
        t := recurring._parse_interval(schedule COLLATE "C", words, time_zone);
        IF t.kind IS NOT NULL THEN
            RETURN t;
        ELSIF recurring._is_rrule(schedule) THEN
            RETURN recurring._parse_rrule(schedule COLLATE "C", time_zone);
        ELSIF (cardinality(words) >= 5 AND words[1] !~* '^(@?every$|[["''])' AND words[2] !~* '^[a-z]{4}')
            IS NOT TRUE
        THEN
            PERFORM recurring._refuse_form(schedule COLLATE "C", lower(array_to_string(words, ' ')));
        END IF;
    END IF;
    RETURN recurring._parse_cron(schedule COLLATE "C", words, time_zone, name);
END $$;

-- Refuses a text that has none of the four forms, with a guess at what was meant.
CREATE FUNCTION recurring._refuse_form(schedule text, spelled text) RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    clock text[] := regexp_match(left(spelled, 20), '^([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?$');
    problem text := 'it is not cron, an interval, an RRULE or a JSON window';
    hint text := 'Write cron such as "0 3 * * *", an interval such as "5 minutes", '
        'an RRULE such as FREQ=WEEKLY;BYDAY=MO, or a window such as {"dow": [1], "time": ["03:00"]}.';
BEGIN
    IF coalesce(spelled, '') = '' THEN
        problem := 'it is empty';
    ELSIF clock IS NOT NULL THEN
        problem := 'it could be a time of day or an interval';
        hint := format('Write "%s * * *" for every day at %s, or "%s" for an interval.',
            concat_ws(' ', nullif(clock[3]::integer, 0), clock[2]::integer, clock[1]::integer), spelled,
            recurring._describe_seconds(greatest(date_part('epoch', spelled::time)::bigint, 1)));
    ELSIF spelled ~ '^[0-9]{1,9}$' THEN
        problem := 'a number without a unit is ambiguous';
        hint := format('Write "%1$s seconds" or "%1$s minutes" for an interval, '
            'or "%2$s * * * *" for minute %2$s of every hour.', spelled, spelled::integer % 60);
    ELSIF spelled IN ('yearly', 'annually', 'monthly', 'weekly', 'daily', 'midnight', 'noon', 'hourly', 'manual') THEN
        hint := format('Did you mean @%s?', spelled);
    ELSIF spelled ~ '[^ -~]' THEN
        hint := 'It holds a character that is not plain ASCII, perhaps a no-break space. Type it again.';
    ELSIF spelled ~ '^["'']' THEN
        hint := 'Leave out the quotation marks.';
    ELSIF spelled ~ '^[[] ?[{]' THEN
        hint := 'A window is one JSON object. Make a job of each in the list.';
    ELSIF spelled ~ '^[0-9]{4}-[0-9][0-9]-[0-9][0-9]' THEN
        hint := 'For a job that runs once, leave out the schedule and give start_at.';
    ELSIF spelled ~ '^[-*?/,~0-9 ]+$|^[^a-z]*[*]' THEN
        problem := format('cron has 5 or 6 fields, and this has %s', cardinality(string_to_array(spelled, ' ')));
        hint := 'The fields are [second] minute hour day month weekday, with spaces between them: "0 3 * * *".';
    ELSIF spelled ~ '^(@?every )?[-+.0-9]+ ?[a-z]' THEN
        problem := 'it is not an interval';
        hint := 'An interval is a positive number and a unit: seconds, minutes, hours, days, weeks, months or years. '
            'Give its zone as time_zone, and its first run as start_at.';
    ELSIF spelled ~ '^every ' THEN
        hint := 'Sentences are not read. ' || hint;
    END IF;
    PERFORM recurring._refuse('schedule', schedule, problem, hint);
END $$;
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
-- "on day 1 and the last day of the month".
CREATE FUNCTION recurring._describe_days(days bigint, nearest_days integer) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    from_start integer[] := recurring._bit_values(days & x'7fffffff'::bigint, 1);
    from_end integer[] := recurring._bit_values((days >> 31) & x'7fffffff'::bigint, -31);
    amount integer := cardinality(from_end);
    places text[] := '{}'::text[];
    number integer;
BEGIN
    IF cardinality(from_start) = 31 OR amount = 31 THEN
        RETURN NULL;
    END IF;
    FOREACH number IN ARRAY from_end LOOP
        places := places || CASE number WHEN -1 THEN 'last' ELSE recurring._ordinal(-number) || ' last' END;
    END LOOP;
    RETURN 'on ' || recurring._joined(array_remove(ARRAY[
        CASE WHEN days < 0 THEN 'the first business day' END,
        recurring._numbered(from_start, 'day'),
        'the business day nearest to ' || recurring._numbered(recurring._bit_values(nearest_days, 1), 'day'),
        CASE
            WHEN amount > 1 AND from_end[1] = -amount THEN format('the last %s days', amount)
            ELSE 'the ' || recurring._joined(places) || ' day'
        END,
        CASE WHEN (days >> 62) & 1 = 1 THEN 'the last business day' END
    ], NULL)) || ' of the month';
END $$;

-- "Monday to Friday", "on the second Tuesday of the month"; NULL for any weekday.
CREATE FUNCTION recurring._describe_weekdays(t recurring._timing) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    names text[] := recurring._weekday_names();
    nth text[] := '{first,second,third,fourth,fifth}'::text[];
    week bigint := t.weekdays & (t.weekdays >> 7) & (t.weekdays >> 14) & (t.weekdays >> 21) & (t.weekdays >> 28) & 127;
    weekly text := recurring._ranges(recurring._bit_values((week >> 1) | ((week & 1) << 6), 1), names);
    monthly text[] := '{}'::text[];
    cycles text[] := '{}'::text[];
    place integer;
BEGIN
    IF t.weekdays IS NULL OR week = 127 THEN
        RETURN NULL;
    END IF;
    FOREACH place IN ARRAY recurring._bit_values(t.weekdays & ~recurring._every_week(week), 0) LOOP
        monthly := monthly || format('the %s %s', nth[place / 7 + 1], names[(place + 6) % 7 + 1]);
    END LOOP;
    FOREACH place IN ARRAY recurring._bit_values(t.last_weekdays, 0) LOOP
        monthly := monthly
            || format('the %slast %s', nullif(nth[5 - place / 7], 'first') || ' ', names[(place + 6) % 7 + 1]);
    END LOOP;
    FOREACH place IN ARRAY coalesce(t.cycles, '{}') LOOP
        cycles := cycles || format('%s %s (counted from %s)', names[place % 10000 % 7 + 1],
            recurring._every(recurring._counted(place / 70000, 'week')),
            to_char((date '2018-12-31' + place % 10000)::timestamp, 'YYYY-MM-DD'));
    END LOOP;
    IF weekly ~ '^[A-Za-z]+ to [A-Za-z]+$' AND monthly || cycles = '{}' THEN
        RETURN weekly;
    END IF;
    RETURN 'on ' || array_to_string(
        ARRAY[weekly, recurring._joined(monthly) || ' of the month'] || cycles, ', and on ');
END $$;

-- NULL for every day.
CREATE FUNCTION recurring._describe_dates(t recurring._timing) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    days text := recurring._describe_days(t.days, coalesce(t.nearest_days, 0));
    weekdays text := CASE WHEN t.weekdays IS NOT NULL THEN recurring._describe_weekdays(t) END;
    dates text := CASE WHEN t.either THEN days || ', or ' || weekdays
        ELSE coalesce(days || ', but only ' || weekdays, days, weekdays) END;
    months text;
BEGIN
    IF coalesce(t.months, 4095) = 4095 THEN
        RETURN dates;
    END IF;
    months := recurring._ranges(recurring._bit_values(t.months, 1), recurring._month_names());
    IF dates LIKE '% of the month' AND (days IS NULL OR weekdays IS NULL) AND strpos(dates, ' and ') = 0 THEN
        RETURN left(dates, -length('the month')) || months;
    END IF;
    RETURN coalesce(dates || ',', 'every day') || ' in ' || months;
END $$;
-- An RRULE in English. It borrows cron's words for the times and dates that both can name.

-- "the 1st, 2nd and last".
CREATE FUNCTION recurring._describe_places(places integer[]) RETURNS text
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN 'the ' || recurring._joined(ARRAY(
    SELECT CASE WHEN place > 0 THEN recurring._ordinal(place) WHEN place = -1 THEN 'last'
        ELSE recurring._ordinal(-place) || ' last' END
    FROM unnest(places) AS place ORDER BY place < 0, place));

-- The mask with a bit for each number. Bit 0 stands for "low".
CREATE FUNCTION recurring._mask(numbers integer[], low integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT bit_or(1::bigint << (number - low)) FROM unnest(numbers) AS number);

CREATE FUNCTION recurring._describe_rrule_times(r recurring._rrule) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    t recurring._timing;
    seconds integer[] := array_remove(r.seconds, 60);
BEGIN
    IF r.hours IS NOT NULL AND r.minutes IS NOT NULL AND recurring._frequency_seconds(r.frequency) >= 86400 THEN
        t.hours := recurring._mask(r.hours, 0)::integer;
        t.minutes := recurring._mask(r.minutes, 0);
        t.seconds := coalesce(recurring._mask(seconds, 0), 1);
        RETURN recurring._describe_cron_times(t);
    END IF;
    RETURN nullif(concat_ws(' ',
        'at ' || nullif(concat_ws(' of ',
            CASE WHEN seconds <> '{0}' OR r.frequency = 'secondly' THEN recurring._numbered(seconds, 'second') END,
            recurring._numbered(r.minutes, 'minute')), ''),
        'during ' || recurring._numbered(r.hours, 'hour')), '');
END $$;

CREATE FUNCTION recurring._describe_rrule_dates(r recurring._rrule) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    t recurring._timing;
    -- Cron has no words for the nth weekday of a year, nor for a sixth of a month.
    in_year boolean := r.frequency = 'yearly' AND r.months IS NULL AND NOT r.weekdays <@ '{0,1,2,3,4,5,6}'::integer[];
    of_year text;
BEGIN
    t.months := recurring._mask(r.months, 1)::integer;
    t.days := (SELECT bit_or(1::bigint << CASE WHEN day > 0 THEN day - 1 ELSE 62 + day END)
               FROM unnest(r.month_days) AS day);
    SELECT
        CASE WHEN NOT in_year THEN bit_or(CASE WHEN nth = 0 THEN recurring._every_week(1 << weekday)
            WHEN nth BETWEEN 1 AND 5 THEN 1::bigint << (term - 7) ELSE 0 END) END,
        bit_or(1::bigint << (term + 35)) FILTER (WHERE nth BETWEEN -5 AND -1 AND NOT in_year),
        recurring._joined(array_agg(
            CASE nth WHEN 0 THEN 'every' ELSE recurring._describe_places(ARRAY[nth]) END
                || ' ' || (recurring._weekday_names())[(weekday + 6) % 7 + 1] ORDER BY term < 0, term
        ) FILTER (WHERE in_year))
    INTO t.weekdays, t.last_weekdays, of_year
    FROM unnest(r.weekdays) AS term, LATERAL (SELECT recurring._modulo(term, 7)::integer) AS w (weekday),
        LATERAL (SELECT (term - weekday) / 7) AS n (nth);
    RETURN nullif(concat_ws(', ',
        'on ' || of_year || ' of the year',
        'on ' || recurring._describe_places(r.year_days) || ' day of the year',
        regexp_replace(recurring._describe_dates(t), '^every day ', ''),
        'in ' || recurring._describe_places(r.weeks) || ' week of the year'), '');
END $$;

-- "2027-01-04", or "2027-01-04 09:00" for a rule that can fire several times a day.
CREATE FUNCTION recurring._describe_bound(r recurring._rrule, wall bigint) RETURNS text
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN to_char(recurring._date_of(wall)::timestamp, 'YYYY-MM-DD') || CASE
    WHEN recurring._frequency_seconds((r).frequency) < 86400 OR cardinality((r).times) > 1
        THEN ' ' || recurring._clock_text(recurring._modulo(wall, 86400))
    ELSE ''
END;

-- "every 2 weeks, at 09:00, on Monday and Thursday, from 2027-01-04, 10 times".
CREATE FUNCTION recurring._describe_rrule(r recurring._rrule, zone text) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    unit text := CASE r.frequency WHEN 'daily' THEN 'day' ELSE left(r.frequency, -2) END;
    exceptions integer := cardinality(r.except_days || r.except_times || r.except_instants);
    until bigint := coalesce(
        r.until_time, r.until_instant + recurring._offset(r.until_instant, recurring._zone_rules(zone)));
BEGIN
    RETURN concat_ws(', ',
        recurring._every(recurring._counted(r.every, unit)),
        recurring._describe_rrule_times(r),
        recurring._describe_rrule_dates(r),
        'only ' || recurring._describe_places(r.positions) || ' of these in the ' || unit,
        CASE WHEN r.week_start <> 1 AND (r.weeks IS NOT NULL OR unit = 'week' AND (r.every > 1 OR r.positions <> '{}'))
            THEN 'with weeks that start on ' || (recurring._weekday_names())[(r.week_start + 6) % 7 + 1] END,
        coalesce('from ' || recurring._describe_bound(r, r.start), 'counted from the job''s start'),
        CASE WHEN r.count = 1 THEN 'once' WHEN r.count > 1 THEN recurring._counted(r.count, 'time')
            ELSE 'until ' || recurring._describe_bound(r, until) END,
        'with ' || recurring._counted(exceptions, 'exception'));
END $$;
-- A timing in English: "At 07:00, Monday to Friday, Europe/Berlin". It says what the masks hold, not what was typed.
CREATE FUNCTION recurring._describe(t recurring._timing) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    times text;
    dates text;
    zone text := CASE WHEN ascii(t.zone) < ascii('A') THEN 'UTC' ELSE '' END || t.zone;
BEGIN
    IF t.kind = 'interval' THEN
        times := recurring._every(CASE WHEN NOT t.fixed THEN recurring._describe_seconds(t.every_seconds) ELSE
            concat_ws(' ', CASE t.every_months % 12 WHEN 0 THEN recurring._counted(t.every_months / 12, 'year')
                    ELSE recurring._counted(t.every_months, 'month') END,
                CASE t.every_days % 7 WHEN 0 THEN recurring._counted(t.every_days / 7, 'week')
                    ELSE recurring._counted(t.every_days, 'day') END)
        END);
        zone := CASE WHEN t.fixed THEN zone END;
    ELSIF t.kind = 'rrule' THEN
        times := recurring._describe_rrule(t.rrule, t.zone);
    ELSE
        times := CASE t.kind WHEN 'cron' THEN recurring._describe_cron_times(t) ELSE concat_ws(', and ',
            recurring._describe_times(t.times), recurring._describe_repeat(t.opens, t.closes, t.every_seconds))
        END;
        dates := coalesce(recurring._describe_dates(t), CASE WHEN times ~ '^at [0-9]' THEN 'every day' END);
        -- "Every 5 minutes, UTC" would say nothing more.
        IF zone = 'UTC' AND dates IS NULL AND times !~ ':|hours|hour [0-9f]' THEN
            zone := NULL;
        END IF;
    END IF;
    RETURN concat_ws(', ', upper(left(times, 1) COLLATE "C") || substr(times, 2), dates, zone);
END $$;
-- The public face of the calendar. NULL and '@manual' are schedules too: they name no instant.

CREATE FUNCTION recurring._names_no_instant(schedule text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN schedule IS NULL OR (
    strpos(schedule COLLATE "C", '@') > 0 AND lower(btrim(schedule, E' \t\n\r') COLLATE "C") = '@manual');

CREATE FUNCTION recurring.next_occurrence(
    schedule text, after timestamptz DEFAULT recurring._now(), time_zone text DEFAULT NULL,
    start_at timestamptz DEFAULT NULL, name text DEFAULT NULL
) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    timing recurring._timing;
BEGIN
    IF recurring._names_no_instant(schedule) THEN
        RETURN NULL;
    END IF;
    after := coalesce(after, recurring._now());
    timing := recurring._parse(schedule, time_zone, name);
    RETURN recurring._next(recurring._anchored(timing, coalesce(start_at, after)),
        greatest(after, start_at - interval '1 microsecond'), coalesce(start_at, after), NULL);
END $$;
COMMENT ON FUNCTION recurring.next_occurrence IS
    'The first instant that a schedule names, strictly after "after" and not before start_at. NULL if there is none.';

CREATE FUNCTION recurring.occurrences(
    schedule text, after timestamptz DEFAULT recurring._now(), max_count integer DEFAULT 10,
    time_zone text DEFAULT NULL, start_at timestamptz DEFAULT NULL, name text DEFAULT NULL
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    timing recurring._timing;
BEGIN
    IF (max_count BETWEEN 0 AND 1000000) IS NOT TRUE THEN
        PERFORM recurring._refuse('max_count', max_count::text, 'it must be from 0 to 1000000',
            'For more, ask again with the last instant as "after".');
    ELSIF recurring._names_no_instant(schedule) THEN
        RETURN;
    END IF;
    after := coalesce(after, recurring._now());
    timing := recurring._parse(schedule, time_zone, name);
    RETURN QUERY SELECT * FROM recurring._series(recurring._anchored(timing, coalesce(start_at, after)),
        greatest(after, start_at - interval '1 microsecond'), 'infinity', max_count, coalesce(start_at, after), NULL);
END $$;
COMMENT ON FUNCTION recurring.occurrences IS
    'The instants that a schedule names, oldest first, strictly after "after" and not before start_at.';

CREATE FUNCTION recurring.describe(schedule text, time_zone text DEFAULT NULL, name text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF recurring._names_no_instant(schedule) THEN
        RETURN CASE WHEN schedule IS NOT NULL THEN 'Only when asked' END;
    END IF;
    RETURN recurring._describe(recurring._parse(schedule, time_zone, name)) || CASE
        WHEN name IS NULL AND strpos(schedule COLLATE "C", '~') > 0 THEN ' (an example: ~ depends on the job''s name)'
        ELSE ''
    END;
END $$;
COMMENT ON FUNCTION recurring.describe IS 'A schedule in English.';

CREATE FUNCTION recurring.schedule_zone(schedule text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    zone text;
BEGIN
    IF recurring._names_no_instant(schedule) THEN
        RETURN NULL;
    ELSIF octet_length(schedule) <= 65536 AND recurring._is_rrule(schedule) THEN
        -- Whether the rest of the rule is valid can depend on the zone that it is then given.
        RETURN (SELECT min(l.zone) FROM recurring._ical_lines(schedule COLLATE "C") l WHERE l.name = 'DTSTART');
    END IF;
    zone := (recurring._parse(schedule, NULL, NULL)).zone;
    -- UTC is also what a schedule gets that names no zone.
    RETURN CASE WHEN zone <> 'UTC' OR schedule COLLATE "C" ~* 'utc[[:space:]]*$' THEN zone END;
END $$;
COMMENT ON FUNCTION recurring.schedule_zone IS 'The time zone that a schedule itself names, or NULL if it names none.';
-- A lexer for jobs' SQL, with the server's rules under standard_conforming_strings. It walks bytes, because taking the
-- nth character of a text costs n steps; in every server encoding the bytes below 128 stand only for ASCII.
-- Positions count from 0. Each _end_of function takes the position of a token's first byte and returns the one after
-- its last, or NULL if it is never closed.

CREATE FUNCTION recurring._slice(bytes bytea, start integer, stop integer) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN convert_from(substr(bytes, start + 1, stop - start), getdatabaseencoding());

-- A letter, an underscore, or part of a character beyond ASCII.
CREATE FUNCTION recurring._is_letter(byte integer) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (byte | 32) BETWEEN ascii('a') AND ascii('z') OR byte = ascii('_') OR byte > 127;

CREATE FUNCTION recurring._is_alphanumeric(byte integer) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN recurring._is_letter(byte) OR byte BETWEEN ascii('0') AND ascii('9');

CREATE FUNCTION recurring._end_of_comment(bytes bytea, start integer) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    here integer := start;
    depth integer := 0;
    pair bytea;
BEGIN
    WHILE here < length(bytes) LOOP
        pair := substr(bytes, here + 1, 2);
        IF pair IN ('/*', '*/') THEN
            depth := depth + CASE pair WHEN '/*' THEN 1 ELSE -1 END;
            here := here + 2;
            IF depth = 0 THEN
                RETURN here;
            END IF;
        ELSE
            here := here + 1;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- A string or a quoted name, in which a doubled quote stands for itself.
CREATE FUNCTION recurring._end_of_quotes(bytes bytea, start integer, backslashes boolean) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    quote constant integer := get_byte(bytes, start);
    here integer := start + 1;
BEGIN
    WHILE here < length(bytes) LOOP
        IF get_byte(bytes, here) <> quote THEN
            here := here + CASE WHEN backslashes AND get_byte(bytes, here) = ascii(E'\\') THEN 2 ELSE 1 END;
        ELSIF substr(bytes, here + 2, 1) = substr(bytes, start + 1, 1) THEN
            here := here + 2;
        ELSE
            RETURN here + 1;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- A dollar-quoted string, or a dollar sign that opens none, as that of a parameter.
CREATE FUNCTION recurring._end_of_dollars(bytes bytea, start integer) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    here integer := start + 1;
    delimiter bytea;
    dollar integer;
BEGIN
    WHILE here < length(bytes) AND recurring._is_alphanumeric(get_byte(bytes, here)) LOOP
        here := here + 1;
    END LOOP;
    IF substr(bytes, here + 1, 1) <> '$' OR get_byte(bytes, start + 1) BETWEEN ascii('0') AND ascii('9') THEN
        RETURN start + 1;
    END IF;
    delimiter := substr(bytes, start + 1, here + 1 - start);
    -- Only text between neighbouring dollar signs is compared, so that a long tag cannot make this quadratic.
    FOR stop IN here + 1 .. length(bytes) - 1 LOOP
        CONTINUE WHEN get_byte(bytes, stop) <> ascii('$');
        IF substr(bytes, dollar + 1, stop + 1 - dollar) = delimiter THEN
            RETURN stop + 1;
        END IF;
        dollar := stop;
    END LOOP;
    RETURN NULL;
END $$;

-- The tokens, without white space and comments. A word is in lower case, any string is ' and any quoted name is ".
-- Whatever is never closed is one last token, ?, so that the server gets to see it and to complain.
CREATE FUNCTION recurring._tokens(bytes bytea) RETURNS TABLE (token text, start integer, stop integer)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    size constant integer := length(bytes);
    byte integer;
    backslashes boolean := false;  -- E'...' goes on in the same style if another string follows it
BEGIN
    stop := 0;
    WHILE stop < size LOOP
        start := stop;
        stop := start + 1;
        byte := get_byte(bytes, start);
        CONTINUE WHEN byte = 32 OR byte BETWEEN 9 AND 13;
        IF (byte | 32) = ascii('e') AND substr(bytes, start + 2, 1) = '''' THEN
            token := '''';
            backslashes := true;
            stop := recurring._end_of_quotes(bytes, start + 1, true);
        ELSIF recurring._is_letter(byte) THEN
            WHILE stop < size
                AND (recurring._is_alphanumeric(get_byte(bytes, stop)) OR get_byte(bytes, stop) = ascii('$'))
            LOOP
                stop := stop + 1;
            END LOOP;
            token := lower(recurring._slice(bytes, start, stop) COLLATE "C");
        ELSIF byte BETWEEN ascii('0') AND ascii('9') THEN
            WHILE stop < size
                AND (get_byte(bytes, stop) = ascii('.') OR recurring._is_alphanumeric(get_byte(bytes, stop)))
            LOOP
                stop := stop + 1;
            END LOOP;
            token := '0';
        ELSIF byte IN (ascii(''''), ascii('"')) THEN
            token := chr(byte);
            stop := recurring._end_of_quotes(bytes, start, backslashes AND token = '''');
        ELSIF byte = ascii('$') THEN
            stop := recurring._end_of_dollars(bytes, start);
            token := CASE stop WHEN start + 1 THEN '$' ELSE '''' END;
        ELSIF substr(bytes, start + 1, 2) = '--' THEN
            WHILE stop < size AND get_byte(bytes, stop) NOT IN (10, 13) LOOP
                stop := stop + 1;
            END LOOP;
            CONTINUE;
        ELSIF substr(bytes, start + 1, 2) = '/*' THEN
            stop := recurring._end_of_comment(bytes, start);
            CONTINUE WHEN stop IS NOT NULL;
        ELSE
            token := chr(byte);
        END IF;
        IF stop IS NULL THEN
            token := '?';
            stop := size;
        END IF;
        backslashes := backslashes AND token = '''';
        RETURN NEXT;
    END LOOP;
END $$;
CREATE FUNCTION recurring._trimmed(sql text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN btrim(sql, E' \t\n\r\f');

-- Each statement, with its comments, and two forms of it for patterns to match: its tokens, each followed by a space,
-- and its outline, in which "()" stands for each outermost pair of parentheses.
CREATE FUNCTION recurring._split(sql text) RETURNS TABLE (statement text, words text, outline text)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    bytes constant bytea := convert_to(sql, getdatabaseencoding());
    token text;
    here integer;
    start integer := 0;
    tokens text[];
    outermost text[];
    seen integer := 0;
    depth integer := 0;
    body integer;  -- inside BEGIN ATOMIC: how many tokens lead up to the body
BEGIN
    FOR token, here IN
        SELECT t.token, t.start FROM recurring._tokens(bytes) t UNION ALL VALUES (NULL, length(bytes))
    LOOP
        IF token IS NULL OR token = ';' AND depth = 0 AND body IS NULL THEN
            IF seen > 0 THEN
                statement := recurring._trimmed(recurring._slice(bytes, start, here));
                words := array_to_string(tokens, ' ') || ' ';
                outline := array_to_string(outermost, ' ') || ' ';
                RETURN NEXT;
                tokens := '{}';
                outermost := '{}';
                seen := 0;
            END IF;
            start := here + 1;
            CONTINUE;
        END IF;
        -- These words after AS, and any word after a dot, are only names.
        IF token IN ('into', 'returning') AND tokens[seen] = 'as' OR tokens[seen] = '.' AND token NOT IN ('(', ')') THEN
            token := '"';
        END IF;
        IF depth = 0 THEN
            outermost := outermost || CASE token WHEN '(' THEN '()' ELSE token END;
        END IF;
        IF token = '(' THEN
            depth := depth + 1;
        ELSIF token = ')' THEN
            depth := greatest(depth - 1, 0);
        ELSIF token = 'atomic' AND tokens[seen] = 'begin' AND depth = 0 AND tokens[1] = 'create'
            AND tokens[CASE tokens[2] WHEN 'or' THEN 4 ELSE 2 END] IN ('function', 'procedure')
        THEN
            body := coalesce(body, seen + 1);
        ELSIF token = 'end' AND (tokens[seen] = ';' OR seen = body) THEN
            body := NULL;  -- The END of a CASE never follows a semicolon.
        END IF;
        seen := seen + 1;
        tokens[seen] := token;
    END LOOP;
END $$;

-- Whether the text is plainly one query, with a semicolon at most at its very end. Nearly every job is, and then the
-- lexer is not needed.
CREATE FUNCTION recurring._is_one_query(sql text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN lower(left(recurring._trimmed(sql), 7) COLLATE "C") IN (
        'select ', 'insert ', 'update ', 'delete ', E'select\n', E'insert\n', E'update\n', E'delete\n')
    AND (strpos(sql COLLATE "C", ';') = 0
        OR strpos(left(recurring._trimmed(sql), -1) COLLATE "C", ';') = 0 AND strpos(sql COLLATE "C", '--') = 0);

-- The statements, without their semicolons. Those that are empty or only comments are left out.
CREATE FUNCTION recurring._statements(sql text) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF recurring._is_one_query(sql) THEN
        RETURN ARRAY[recurring._trimmed(rtrim(recurring._trimmed(sql), ';'))];
    END IF;
    RETURN ARRAY(SELECT statement FROM recurring._split(sql));
END $$;

-- A statement of plain words, with one space in place of whatever stands between them.
CREATE FUNCTION recurring._without_comments(statement text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (SELECT string_agg(recurring._slice(bytes, t.start, t.stop), ' ' ORDER BY t.start)
        FROM convert_to(statement, getdatabaseencoding()) bytes, recurring._tokens(bytes) t);
-- The text that a string literal stands for, as far as a lexer can tell the difference.
CREATE FUNCTION recurring._unquoted(literal text) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    delimiter_length constant integer := strpos(substr(literal, 2), '$') + 1;
BEGIN
    RETURN CASE left(literal, 1)
        WHEN '$' THEN left(substr(literal, delimiter_length + 1), -delimiter_length)
        WHEN '''' THEN replace(left(substr(literal, 2), -1), '''''', '''')
        ELSE (
            SELECT string_agg(
                regexp_replace(regexp_replace(regexp_replace(piece,
                    E'\\\\[nr]', E'\n', 'g'), E'\\\\[tf]', ' ', 'g'), E'[\\\\'']('')', E'\\1', 'g'),
                E'\\')
            FROM string_to_table(left(substr(literal, 3), -1), E'\\\\') AS piece)
    END;
END $$;

-- Whether the code of a DO statement ends its transaction.
CREATE FUNCTION recurring._block_commits(statement text, outline text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    bytes constant bytea := convert_to(statement, getdatabaseencoding());
    code text;
BEGIN
    IF statement COLLATE "C" !~* 'commit|rollback' THEN
        RETURN false;
    END IF;
    -- The name of the language may be a string too; it is too short to matter.
    SELECT string_agg(recurring._unquoted(recurring._slice(bytes, t.start, t.stop)), '') INTO code
    FROM recurring._tokens(bytes) t
    WHERE t.token = '''';
    IF outline ~ ' language pl(python|perl|tcl)' THEN
        RETURN code ~ E'(plpy\\.|spi_|(^|[\n;{])\\s*)(commit|rollback)\\M';
    END IF;
    RETURN coalesce((
        SELECT string_agg(t.token, ' ') ~ '(;| then| else|loop|begin) (commit|rollback)( and( no)? chain)? ;'
        FROM recurring._tokens(convert_to(regexp_replace(code, '^plpgsql', ''), getdatabaseencoding())) t), false);
END $$;

-- Whether a statement is transaction control, may commit, or is refused inside a transaction block.
CREATE FUNCTION recurring._needs_own_transaction(statement text, words text, outline text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN CASE split_part(outline, ' ', 1)
        WHEN 'do' THEN recurring._block_commits(statement, outline)
        WHEN 'prepare' THEN outline LIKE 'prepare transaction '' %'
        WHEN 'discard' THEN outline = 'discard all '
        WHEN 'cluster' THEN outline ~ '^cluster (verbose |[(][)] )?$'
        WHEN 'reindex' THEN outline ~ '^reindex ([(][)] )?(schema|database|system) '
            OR words ~ ' concurrently (?!false |off )'
        WHEN 'create' THEN outline ~ '^create (database|tablespace|subscription|(unique )?index concurrently) '
        WHEN 'drop' THEN outline ~ '^drop (database|tablespace|subscription|index concurrently) '
        WHEN 'alter' THEN outline ~ '^alter (system |database [^ ]+ (set |with )?tablespace )'
            OR outline ~ '^alter table .* detach partition .* concurrently $'
            OR outline ~ '^alter subscription [^ ]+ (refresh|set|add|drop) publication '
            OR words ~ '^alter subscription [^ ]+ set [(].* (failover|two_phase) '
        ELSE split_part(outline, ' ', 1)
            IN ('begin', 'start', 'commit', 'end', 'rollback', 'abort', 'savepoint', 'release', 'call', 'vacuum')
    END;
END $$;

-- Whether an ANALYZE statement names just one table, and holds the name of no partitioned one. Any other commits table
-- by table.
CREATE FUNCTION recurring._analyzes_one_table(statement text, outline text) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN outline ~ '^[^ ]+ (verbose |[(][)] )?(only )?(?!verbose )[^ (]+ ([.] " )*([(][)] )?$' AND NOT EXISTS (
    SELECT FROM pg_class c
    WHERE c.relkind = 'p' AND (c.relname = ANY (regexp_split_to_array(lower(statement), '[^[:alnum:]_$]+'))
                               OR strpos(statement, '"' || replace(c.relname, '"', '""') || '"') > 0));

-- Whether the SQL runs inside one transaction.
--
-- A job of nothing but REINDEX, CLUSTER and ANALYZE, with settings for them, runs outside. On a partitioned table the
-- first two are refused inside, and ANALYZE would keep every lock to the end. Beside other work, or after SET LOCAL,
-- they leave the job atomic.
CREATE FUNCTION recurring._transactional(sql text) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF recurring._is_one_query(sql) THEN
        RETURN true;
    END IF;
    RETURN (
        SELECT NOT coalesce(
            bool_or(recurring._needs_own_transaction(statement, words, outline))
            OR bool_and(is_upkeep OR outline ~ '^(reset |set (?!local |transaction |constraints ))') AND (
                count(*) FILTER (WHERE is_upkeep) > 1
                OR bool_or(CASE WHEN verb LIKE 'analy%' THEN NOT recurring._analyzes_one_table(statement, outline)
                                ELSE is_upkeep END)),
            false)
        FROM recurring._split(sql), split_part(outline, ' ', 1) AS verb,
             LATERAL (SELECT verb IN ('reindex', 'cluster', 'analyze', 'analyse')) AS kind (is_upkeep));
END $$;

-- Whether a statement would begin or end the transaction that a transactional job runs in.
CREATE FUNCTION recurring._controls_transaction(outline text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN outline ~ '^(begin |start |commit |end |abort |rollback (?!(work |transaction )?to )|prepare transaction '')';
-- How PL/pgSQL must run one statement:
--   'rows'   It returns rows, so it is opened as a cursor.
--   'into'   It is SELECT ... INTO a table, which EXECUTE refuses.
--   'plain'  It is anything else.
CREATE FUNCTION recurring._shape(statement text) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    lowered constant text COLLATE "C" := lower(ltrim(statement, E' \t\n\r') COLLATE "C");
    words text;
    main text;
BEGIN
    IF left(lowered, 7) = 'select ' AND strpos(lowered, 'into') = 0 THEN
        RETURN 'rows';
    ELSIF left(lowered, 6) IN ('insert', 'update', 'delete') AND strpos(lowered, 'returning') = 0 THEN
        RETURN 'plain';
    END IF;
    -- A WITH query may be called "update", so the main statement is found by passing over each of them.
    SELECT s.words, regexp_replace(s.outline,
        '^with (?:recursive )?(?:(?:, )?[^ ]+ (?:[(][)] )?as (?:not )?(?:materialized )?[(][)] '
        '(?:search [^ ]+ first by [^ ]+ (?:, [^ ]+ )*set [^ ]+ )?'
        '(?:cycle [^ ]+ (?:, [^ ]+ )*set [^ ]+ (?:to (?:[^ ]+ ){1,4}default (?:[^ ]+ ){1,4})?using [^ ]+ )?)+', '')
    INTO words, main
    FROM recurring._split(statement) s;
    RETURN CASE
        WHEN main ~ '^(insert|update|delete|merge) ' AND strpos(main, ' returning ') > 0 THEN 'rows'
        WHEN main !~ '^(select|values|table|[(][)]) ' THEN 'plain'
        WHEN strpos(main, ' into ') > 0
            OR strpos(replace(replace(words, ' insert into ', ' '), ' merge into ', ' '), ' into ') > 0 THEN 'into'
        WHEN main IS NOT NULL THEN 'rows'
        ELSE 'plain'
    END;
END $$;
-- Inside a procedure, statement_timestamp() is the start of the whole call.
CREATE FUNCTION recurring._reads_statement_time(sql text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN strpos(lower(sql COLLATE "C"), 'statement_timestamp') > 0;

-- Whether only a client can give a statement its meaning. Inside a function the statement's timer is running already,
-- the transaction has begun, and there is nowhere to copy to.
CREATE FUNCTION recurring._needs_client(statement text, outline text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN outline ~ '^(re)?set (local |session )?(statement_timeout|transaction_(timeout|isolation|deferrable)) '
    OR outline ~ '^set (local |session )?transaction (.* )?(isolation|deferrable|snapshot) '
    OR outline ~ '^copy .* (to|from) (stdout|stdin) '
    OR recurring._reads_statement_time(statement)
    OR outline ~ '^(savepoint|release|rollback) '
    OR outline ~ '^(select|set) ' AND statement COLLATE "C" ~* '(set_config *[(] *''|")(statement|transaction)_timeout';

-- All that a definition keeps about its SQL.
--   shape           That of the only statement, or NULL if an agent sends the SQL statement by statement. Only INSERT,
--                   UPDATE and DELETE stay 'plain': any 'other' may try to commit, or make the transaction read-only.
--   in_transaction  Whether it commits with its success record. "transactional" is the user's word on that, if any.
--   needs_agent     work() cannot run it as psql would, and leaves it alone.
CREATE FUNCTION recurring._read_sql(
    sql text, transactional boolean, OUT shape text, OUT in_transaction boolean, OUT needs_agent boolean
)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    statements bigint;
BEGIN
    IF recurring._is_one_query(sql) AND NOT recurring._reads_statement_time(sql) THEN
        shape := recurring._shape(sql);
        in_transaction := transactional IS NOT FALSE;
        needs_agent := NOT in_transaction;
        RETURN;
    END IF;
    SELECT count(*), bool_or(recurring._needs_client(s.statement, s.outline)) INTO statements, needs_agent
    FROM recurring._split(sql) s;
    IF statements = 0 THEN
        PERFORM recurring._refuse('sql', sql, 'it holds no statement', 'Give the SQL to run.');
    END IF;
    shape := CASE WHEN statements = 1 AND NOT needs_agent THEN replace(recurring._shape(sql), 'plain', 'other') END;
    in_transaction := coalesce(transactional, recurring._transactional(sql));
    needs_agent := needs_agent OR NOT in_transaction;
END $$;
-- Rules for every table:
--   * No foreign keys: pg_restore -j ignores those between an extension's tables.
--   * A role can write its own rows directly, so every unique key and every join includes the owner.
--   * An index must be of no use to queries that it is not meant for. These tables swing between empty and full, and on
--     an empty one all indexes cost the same, even one that matches on the owner alone. So most are partial, also where
--     the condition is always true, and in keys the owner has a collation that no query compares it in.
--   * No index is on an expression: under row-level security a query could not seek in it.
--   * Each has a replica identity: without one, a database that publishes all its tables refuses UPDATE and DELETE.

-- All that decides when a job fires. It stands apart from the definition so that it can be passed around without
-- fetching a megabyte of SQL or arguments.
CREATE TYPE recurring._rule AS (
    timing   recurring._timing,  -- NULL for one-off, manual and "after" jobs
    zone     text,
    anchor   timestamptz,        -- where an interval counts from; the instant of a one-off job
    end_at   timestamptz,
    calendar text,
    missed   text,
    grace    interval,
    shift    interval            -- this job's share of its jitter
);

CREATE SEQUENCE recurring._job_ids;
CREATE SEQUENCE recurring._change_ids;

-- One row for each version of a job, and for each run that has no job. Runs point here and copy nothing large.
CREATE TABLE recurring._definitions (
    definition_id   bigint NOT NULL,  -- from _change_ids: a version is also the record of its change
    owner           name NOT NULL,
    job_id          bigint,
    name            text COLLATE "C",
    previous_id     bigint,
    in_force        boolean NOT NULL,
    changed_at      timestamptz NOT NULL,
    changed_by      name NOT NULL,

    -- The options, as they were given. _options lists them.
    schedule        text,
    sql             text,
    handler         text COLLATE "C",
    args            jsonb,
    time_zone       text,
    start_at        timestamptz,
    end_at          timestamptz,
    max_runs        integer,
    missed          text,
    grace           interval,
    overlap         text,
    queue           text COLLATE "C" NOT NULL,
    priority        integer NOT NULL,
    max_attempts    integer NOT NULL,
    retry_delay     interval,
    timeout         interval,
    rerun_lost      boolean,
    transactional   boolean,
    jitter          interval,
    except_calendar text,
    after           text,
    on_failure      text,
    comment         text,
    key             text COLLATE "C",

    -- Derived from the options when the row is stored.
    rule            recurring._rule,
    rule_hash       integer,  -- a tick sorts by this, to evaluate each distinct rule once
    in_transaction  boolean NOT NULL,
    shape           text,     -- of a single statement, see _shape; NULL for several
    lane            text COLLATE "C" NOT NULL,  -- who can run it: 'handler', 'sql' (an agent) or 'inline' (work() too)
    route           text COLLATE "C",           -- lane, queue and handler as one key

    -- More options. New columns go last, where an upgrade puts them.
    start_within     interval,
    after_all        text[] COLLATE "C",  -- sorted, without repeats
    pause_on_failure boolean,
    keep_history     interval,
    reruns           boolean NOT NULL     -- derived: the rerun_lost that is in force
);
CREATE UNIQUE INDEX _definitions_key ON recurring._definitions (definition_id, owner COLLATE "POSIX");
ALTER TABLE recurring._definitions REPLICA IDENTITY USING INDEX _definitions_key;
CREATE INDEX _definitions_by_name ON recurring._definitions (name, owner) WHERE name IS NOT NULL;
CREATE INDEX _definitions_by_route ON recurring._definitions (owner, route) WHERE in_force;

-- The small part of a job that ticks update. Its cursor, next_run_at, moves over an occurrence only in the transaction
-- that enqueues or skips it. That keeps an occurrence from running twice, with no help from the history.
-- The lock on this row guards the cursor and the order of the job's runs.
CREATE TABLE recurring._jobs (
    job_id        bigint NOT NULL,
    definition_id bigint NOT NULL,
    next_run_at   timestamptz,           -- the first occurrence after "since"
    due_at        timestamptz,           -- when a tick should look: next_run_at plus jitter
    since         timestamptz NOT NULL,  -- everything up to this instant has been dealt with
    last_at       timestamptz,           -- the last occurrence that was enqueued or skipped
    run_count     bigint NOT NULL,
    max_runs      bigint NOT NULL,       -- the largest bigint when there is no limit
    since_offset  integer NOT NULL,      -- the zone's offset at "since" when it was stored, see _expected_next
    plain_for     integer NOT NULL,      -- until this many seconds after due_at, only next_run_at can be due
    paused        boolean NOT NULL,
    blocked       boolean NOT NULL,      -- due, but waiting for an unfinished run, whose wake-up will clear this
    disposable    boolean NOT NULL,      -- a one-off job with a start_at, which pruning removes in the end
    passive       boolean NOT NULL,      -- manual, or a follower: it has no cursor, and never finishes
    owner         name NOT NULL,
    name          text COLLATE "C" NOT NULL,
    source        text COLLATE "C",
    after         text COLLATE "C",
    on_failure    text COLLATE "C",
    calendar      text COLLATE "C",
    ran_ahead     timestamptz[],         -- sorted; occurrences that ran early, under a wrong clock or an older calendar
    tick_error    text,                  -- why the last tick could not evaluate the schedule
    after_all     text[] COLLATE "C",
    keep_history  interval,
    paused_until  timestamptz,           -- while paused: when a tick resumes it
    paused_by_run bigint                 -- while paused: the failed run, if pause_on_failure did it
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on);
CREATE UNIQUE INDEX _jobs_key ON recurring._jobs (job_id, owner COLLATE "POSIX");
ALTER TABLE recurring._jobs REPLICA IDENTITY USING INDEX _jobs_key;
CREATE UNIQUE INDEX _jobs_by_name ON recurring._jobs (name, owner) WHERE name IS NOT NULL;
CREATE INDEX _jobs_due ON recurring._jobs (owner, due_at) WHERE NOT paused AND NOT blocked AND run_count < max_runs;
CREATE INDEX _jobs_by_source ON recurring._jobs (source, owner) WHERE source IS NOT NULL;
CREATE INDEX _jobs_joining ON recurring._jobs (owner) WHERE after_all IS NOT NULL;
CREATE INDEX _jobs_with_own_retention ON recurring._jobs (owner, job_id) WHERE keep_history IS NOT NULL;
CREATE INDEX _jobs_to_resume ON recurring._jobs (owner, paused_until) WHERE paused_until IS NOT NULL;
CREATE INDEX _jobs_by_on_failure ON recurring._jobs (on_failure, owner) WHERE on_failure IS NOT NULL;
CREATE INDEX _jobs_by_calendar ON recurring._jobs (calendar, owner) WHERE calendar IS NOT NULL;
CREATE INDEX _jobs_in_error ON recurring._jobs (owner) WHERE tick_error IS NOT NULL OR paused_by_run IS NOT NULL;
CREATE INDEX _jobs_disposable ON recurring._jobs (owner, since) WHERE disposable AND next_run_at IS NULL;

CREATE TABLE recurring._calendars (
    owner name NOT NULL,
    name  text COLLATE "C" NOT NULL,
    dates date[] NOT NULL,  -- sorted, without repeats

    PRIMARY KEY (name, owner)
);
-- A row for each name in a job's "after" or "after_all", so that a success finds its followers with one index probe.
-- It is written under the follower's lock.
CREATE TABLE recurring._links (
    owner    name NOT NULL,
    leader   text COLLATE "C" NOT NULL,
    job_id   bigint NOT NULL  -- the follower's
);
CREATE UNIQUE INDEX _links_key ON recurring._links (leader, owner, job_id);
ALTER TABLE recurring._links REPLICA IDENTITY USING INDEX _links_key;

-- "This leader has succeeded for this instant", kept for a job with after_all until it gets its run for that instant.
-- There is no unique key, so a leader's transaction conflicts with nobody. See 50_runs/25_joins.sql.
CREATE TABLE recurring._arrivals (
    job_id        bigint NOT NULL,
    scheduled_for timestamptz NOT NULL,
    arrived_at    timestamptz NOT NULL,
    is_backfill   boolean NOT NULL,
    checked       boolean NOT NULL DEFAULT false,  -- _advance_joins has seen it, and other leaders were missing
    owner         name NOT NULL,
    leader        text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX _arrivals_by_job ON recurring._arrivals (job_id, owner, scheduled_for) WHERE scheduled_for > '-infinity';
CREATE INDEX _arrivals_to_check ON recurring._arrivals (job_id, owner) WHERE NOT checked;
CREATE INDEX _arrivals_to_prune ON recurring._arrivals (owner, arrived_at) WHERE arrived_at > '-infinity';
ALTER TABLE recurring._arrivals REPLICA IDENTITY FULL;
CREATE SEQUENCE recurring._run_ids;

-- Unfinished runs. A finished one moves to _history. 50_runs/00_states.sql explains the stages.
CREATE TABLE recurring._runs (
    run_id        bigint NOT NULL DEFAULT nextval('recurring._run_ids'),
    running_id    bigint,                -- run_id again, while it is running
    job_id        bigint,
    definition_id bigint NOT NULL,
    scheduled_for timestamptz NOT NULL,
    due_at        timestamptz NOT NULL,  -- it starts no sooner; of equal priorities, the earliest goes first
    enqueued_at   timestamptz NOT NULL,
    tick_id       bigint,
    retry_of      bigint,
    ready_at      timestamptz,
    expires_at    timestamptz,           -- while ready: it may not start later than this
    started_at    timestamptz,
    attempt       integer NOT NULL DEFAULT 0,
    failures      integer NOT NULL DEFAULT 0,
    losses        integer NOT NULL DEFAULT 0,
    conflicts     integer NOT NULL DEFAULT 0,  -- serialization failures and deadlocks
    priority      integer,
    rerun_lost    boolean,
    is_backfill   boolean NOT NULL DEFAULT false,  -- it goes after the scheduled runs
    no_followups  boolean NOT NULL DEFAULT false,  -- it reports a failure, and sets off no other run
    exclusive     boolean NOT NULL DEFAULT false,  -- the one run of its job that may be ready or running
    token         uuid,
    owner         name NOT NULL,
    job           text COLLATE "C",
    origin        text NOT NULL,
    stage         text COLLATE "C" NOT NULL DEFAULT 'waiting',
    queue         text COLLATE "C",
    lane          text COLLATE "C",      -- set only while ready: this is what puts a run in the claim index
    handler       text COLLATE "C",      -- while ready or running; '' for SQL
    enqueued_by   text NOT NULL,
    agent         text,
    args          jsonb,                 -- in place of the definition's
    merged        boolean NOT NULL DEFAULT true,   -- while ready: it is in _runs_to_claim_merged too
    parked        boolean NOT NULL DEFAULT false,  -- it waits for its turn after crashes: see 55_crashes
    has_turn      boolean NOT NULL DEFAULT false,  -- it was parked, and has that turn now
    crashes       integer NOT NULL DEFAULT 0,      -- those of its losses in which the server crashed

    CONSTRAINT a_known_stage CHECK (stage = ANY ('{ready,running}')
        OR stage = CASE WHEN attempt = 0 THEN 'waiting' ELSE 'retrying' END),
    CONSTRAINT a_known_origin CHECK (
        origin = ANY ('{schedule,manual,backfill,enqueue,retry,after,on_failure,on_problem}')),
    CONSTRAINT only_a_running_run_has_a_token CHECK ((stage = 'running') = (token IS NOT NULL)),
    CONSTRAINT only_a_ready_run_can_be_claimed CHECK ((stage = 'ready') = (lane IS NOT NULL))
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE UNIQUE INDEX _runs_key ON recurring._runs (run_id, owner COLLATE "POSIX");
ALTER TABLE recurring._runs REPLICA IDENTITY USING INDEX _runs_key;
-- The two indexes that claims read: see 50_runs/35_pick.sql.
CREATE INDEX _runs_to_claim ON recurring._runs (owner, queue, lane, handler, priority, is_backfill, due_at, run_id)
    WHERE lane IS NOT NULL;
CREATE INDEX _runs_to_claim_merged ON recurring._runs (owner, lane, handler, priority, is_backfill, due_at, run_id)
    WHERE merged AND lane IS NOT NULL;
CREATE INDEX _runs_by_job ON recurring._runs (job, owner, stage, is_backfill, due_at, run_id) WHERE job IS NOT NULL;
-- How a job's own transaction finds its run. It must not read _runs_key: other jobs insert their followers' runs into
-- that index, and serializable jobs would then abort each other.
CREATE INDEX _runs_running ON recurring._runs (running_id) WHERE running_id IS NOT NULL;
CREATE INDEX _runs_with_turn ON recurring._runs (owner) WHERE has_turn;
-- A last guard against overlap. By name, not by id: a job that is unscheduled and scheduled again still waits for the
-- old job's last run.
CREATE UNIQUE INDEX _runs_one_at_a_time ON recurring._runs (job, owner) WHERE exclusive AND token IS NOT NULL;

-- Leases and cancel requests stand apart from their runs. Were the run's row updated while its job is at work, a job
-- above READ COMMITTED could never complete.
CREATE TABLE recurring._leases (
    token      uuid NOT NULL,
    run_id     bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    inline     boolean NOT NULL,  -- held by work(), which cannot renew it: it lasts as long as that backend is at work
    owner      name NOT NULL,
    output     text               -- what the attempt has printed so far
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE UNIQUE INDEX _leases_key ON recurring._leases (token, owner COLLATE "POSIX");
ALTER TABLE recurring._leases REPLICA IDENTITY USING INDEX _leases_key;
CREATE INDEX _leases_by_expiry ON recurring._leases (owner, expires_at) WHERE expires_at > '-infinity';

CREATE TABLE recurring._cancel_requests (
    run_id bigint NOT NULL,
    owner  name NOT NULL,
    reason text  -- for the run's error; NULL if a caller asked
);
-- Not unique, so that a second request never waits for the transaction of the first.
CREATE INDEX _cancel_requests_by_run ON recurring._cancel_requests (run_id, owner);
ALTER TABLE recurring._cancel_requests REPLICA IDENTITY FULL;

-- A failure that is to pause its job, while another transaction holds that job. Claims pass over the job's runs.
CREATE TABLE recurring._pause_requests (
    run_id bigint NOT NULL,
    job_id bigint NOT NULL,
    owner  name NOT NULL,
    job    text COLLATE "C" NOT NULL,

    PRIMARY KEY (owner, run_id)
);

-- "Look at this job or run again, from wake_at on." Inserting here conflicts with nobody, so a transaction at any
-- isolation level can do so, and leave the rest to _process_wakeups. A wake-up too many is harmless.
CREATE TABLE recurring._wakeups (
    wake_at timestamptz NOT NULL DEFAULT '-infinity',
    run_id  bigint,
    token   uuid,  -- a lease that has ended
    owner   name NOT NULL,
    job     text COLLATE "C",
    -- Orders those with the same wake_at: the millisecond in which it was left, or for a run's timer that run's id.
    ordinal bigint NOT NULL DEFAULT date_part('epoch', clock_timestamp()) * 1000
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX _wakeups_by_time ON recurring._wakeups (owner, wake_at, ordinal);
ALTER TABLE recurring._wakeups REPLICA IDENTITY FULL;

-- The queues that set_queue was called for. A row stays, because claims find that queue's runs through it.
CREATE TABLE recurring._queues (
    owner       name NOT NULL,
    name        text COLLATE "C" NOT NULL,
    max_running integer,
    paused      boolean NOT NULL DEFAULT false,

    PRIMARY KEY (owner, name)
);

-- The keys given to enqueue. They stand apart from the history, so that trimming that frees no key.
CREATE TABLE recurring._keys (
    run_id    bigint NOT NULL,
    aged_from timestamptz NOT NULL,  -- the key is kept for keep_history from this time
    owner     name NOT NULL,
    key       text COLLATE "C" NOT NULL
);
CREATE UNIQUE INDEX _keys_key ON recurring._keys (key, owner COLLATE "POSIX");
ALTER TABLE recurring._keys REPLICA IDENTITY USING INDEX _keys_key;
CREATE INDEX _keys_to_prune ON recurring._keys (owner, aged_from) WHERE aged_from > '-infinity';

-- Always empty. An insert puts off a NOTIFY until the transaction ends: see _wake_agents.
CREATE TABLE recurring._notifications (owner name NOT NULL);
ALTER TABLE recurring._notifications REPLICA IDENTITY FULL;
CREATE SEQUENCE recurring._tick_ids;

-- Finished runs. A successful attempt is folded into its run.
CREATE TABLE recurring._history (
    run_id        bigint NOT NULL,
    job_id        bigint,
    definition_id bigint NOT NULL,
    scheduled_for timestamptz NOT NULL,
    enqueued_at   timestamptz NOT NULL,
    started_at    timestamptz,
    finished_at   timestamptz,  -- always set; were it NOT NULL, PostgreSQL 17 would drop the indexes' condition
    tick_id       bigint,
    retry_of      bigint,
    retried_as    bigint,
    attempt       integer NOT NULL,
    is_backfill   boolean NOT NULL,
    no_followups  boolean NOT NULL,
    unresolved    boolean NOT NULL,  -- a failure that health reports
    token         uuid,
    owner         name NOT NULL,
    job           text COLLATE "C",
    origin        text NOT NULL,
    state         text NOT NULL,
    enqueued_by   text NOT NULL,
    agent         text,
    args          jsonb,
    output        text,
    error         text,
    result        jsonb,
    dismissed     boolean NOT NULL DEFAULT false,

    CONSTRAINT a_known_state CHECK (state = ANY ('{succeeded,failed,cancelled}'))
);
CREATE UNIQUE INDEX _history_key ON recurring._history (run_id, owner COLLATE "POSIX");
ALTER TABLE recurring._history REPLICA IDENTITY USING INDEX _history_key;
CREATE INDEX _history_by_job ON recurring._history (job, owner, finished_at, run_id) WHERE job IS NOT NULL;
CREATE INDEX _history_by_time ON recurring._history (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX _history_to_prune ON recurring._history (owner, finished_at, run_id) WHERE finished_at > '-infinity';
-- Always empty. It lets "runs WHERE finished_at IS NULL" pass over the history.
CREATE INDEX _history_unfinished ON recurring._history (run_id) WHERE finished_at IS NULL;
CREATE INDEX _history_unresolved ON recurring._history (owner, job COLLATE "POSIX") WHERE unresolved;
CREATE INDEX _history_reports ON recurring._history (owner COLLATE "POSIX") WHERE no_followups;  -- for a purge

-- Attempts that did not succeed.
CREATE TABLE recurring._attempts (
    run_id        bigint NOT NULL,
    started_at    timestamptz NOT NULL,
    finished_at   timestamptz NOT NULL,
    attempt       integer NOT NULL,
    transactional boolean NOT NULL,
    owner         name NOT NULL,
    agent         text,
    outcome       text NOT NULL,
    output        text,
    error         text,

    CONSTRAINT a_known_outcome CHECK (outcome = ANY ('{failed,timed_out,lost,cancelled}'))
);
CREATE UNIQUE INDEX _attempts_key ON recurring._attempts (run_id, owner COLLATE "POSIX", attempt);
ALTER TABLE recurring._attempts REPLICA IDENTITY USING INDEX _attempts_key;

CREATE TABLE recurring._skips (
    job_id           bigint NOT NULL,
    first_occurrence timestamptz NOT NULL,
    last_occurrence  timestamptz NOT NULL,
    recorded_at      timestamptz NOT NULL,
    owner            name NOT NULL,
    job              text COLLATE "C" NOT NULL,
    reason           text NOT NULL,
    unresolved       boolean NOT NULL DEFAULT true,  -- until the job is seen to have run since
    tick_id          bigint,                         -- of a run that was taken back: the tick that made it

    CONSTRAINT a_range_runs_forward CHECK (first_occurrence <= last_occurrence)
);
CREATE INDEX _skips_by_job ON recurring._skips (job, owner, last_occurrence) WHERE job IS NOT NULL;
CREATE INDEX _skips_to_prune ON recurring._skips (owner, recorded_at) WHERE recorded_at > '-infinity';
CREATE INDEX _skips_unresolved ON recurring._skips (owner, job COLLATE "POSIX")
    WHERE unresolved AND reason IN ('missed', 'late');
ALTER TABLE recurring._skips REPLICA IDENTITY FULL;

CREATE TABLE recurring._ticks (
    tick_id     bigint NOT NULL,
    ticked_at   timestamptz NOT NULL,
    enqueued    integer NOT NULL,
    owner       name NOT NULL,
    agent       text,
    pruned_runs integer NOT NULL DEFAULT 0  -- those of its runs, or their skips, that went by their job's own keep_history
);
CREATE UNIQUE INDEX _ticks_key ON recurring._ticks (tick_id, owner COLLATE "POSIX");
ALTER TABLE recurring._ticks REPLICA IDENTITY USING INDEX _ticks_key;
CREATE INDEX _ticks_to_prune ON recurring._ticks (owner, ticked_at);

-- Changes other than a new version of a definition.
CREATE TABLE recurring._changes (
    change_id  bigint NOT NULL DEFAULT nextval('recurring._change_ids'),
    job_id     bigint,
    changed_at timestamptz NOT NULL,
    changed_by name NOT NULL DEFAULT current_user,
    owner      name NOT NULL,
    job        text COLLATE "C",
    action     text NOT NULL,
    old_value  jsonb,
    new_value  jsonb,
    -- Of a job that apply removed, in case it brings it back: its row, and the runs that were cancelled or resolved.
    remains     recurring._jobs,
    closed_runs bigint[]
);
CREATE UNIQUE INDEX _changes_key ON recurring._changes (change_id, owner COLLATE "POSIX");
ALTER TABLE recurring._changes REPLICA IDENTITY USING INDEX _changes_key;
CREATE INDEX _changes_by_job ON recurring._changes (job, owner) WHERE job IS NOT NULL;
CREATE INDEX _changes_to_prune ON recurring._changes (owner, changed_at)
    WHERE action = 'removed' AND changed_at > '-infinity';
CREATE INDEX _changes_about_runs ON recurring._changes (owner, changed_at)
    WHERE action IN ('run_now', 'retried', 'dismissed', 'purged');
-- Rows appear on first use and the defaults are in code: rows from the install script would collide with a dump's.
CREATE TABLE recurring._owners (
    owner        name PRIMARY KEY,
    paused       boolean NOT NULL DEFAULT false,
    test_clock   boolean NOT NULL DEFAULT false,
    keep_forever boolean NOT NULL DEFAULT false,
    keep_history interval,
    on_problem   text COLLATE "C"  -- the job that is told when problems appear in health, or clear
);

-- How far the background work of ticks has come, and what pruning has removed.
CREATE TABLE recurring._sweeps (
    owner            name PRIMARY KEY,
    swept_at         timestamptz NOT NULL DEFAULT '-infinity',
    next_sweep_at    timestamptz NOT NULL DEFAULT '-infinity',
    reviewed_job_id  bigint NOT NULL DEFAULT 0,                 -- where the repair of cursors goes on
    pass_started_at  timestamptz NOT NULL DEFAULT '-infinity',  -- of pruning's pass through the history
    passed_at        timestamptz NOT NULL DEFAULT '-infinity',  -- where that pass goes on
    passed_run_id    bigint NOT NULL DEFAULT 0,
    pruned_one_off   timestamptz,                               -- the latest start_at of a pruned one-off job
    skips_passed_at  timestamptz NOT NULL DEFAULT '-infinity',
    pruned_job_id    bigint NOT NULL DEFAULT 0,                 -- where pruning by jobs' own keep_history goes on
    doubted_steps    tstzrange[],                               -- see 55_upkeep/15_wrong_clock.sql
    steady_since     timestamptz NOT NULL DEFAULT '-infinity',  -- the clock's last long step, either way
    repair_at        timestamptz,                               -- after a step back: when to repair what it left
    runs_to_purge    bigint[]                                   -- those of purged jobs that had not ended yet
);

-- The latest scheduled_for among a job's pruned runs. Up to there, backfill cannot know what has already run.
CREATE TABLE recurring._prune_marks (
    pruned_until timestamptz NOT NULL,
    owner        name NOT NULL,
    job          text COLLATE "C" NOT NULL,

    PRIMARY KEY (job, owner)
);
-- The agents and other workers that have checked in. A run does not depend on its agent's row: a lease holds it.
CREATE TABLE recurring._agents (
    agent       text NOT NULL,
    owner       name NOT NULL,
    host        text,
    pid         integer,
    queues      text[],
    handlers    text[],
    lanes       text[] NOT NULL,
    started_at  timestamptz NOT NULL,
    seen_at     timestamptz NOT NULL,
    alive_until timestamptz NOT NULL,  -- its work counts as served until then, also if it has stopped
    stopped     boolean NOT NULL DEFAULT false,  -- it has unregistered

    PRIMARY KEY (owner, agent)
) WITH (fillfactor = 50);
-- What the on_problem job of each owner was last told. Both lists are JSON objects, with one entry for each problem.
CREATE TABLE recurring._reports (
    owner      name PRIMARY KEY,
    checked_at timestamptz NOT NULL,
    run_id     bigint,                       -- the run that carried the last report
    reported   jsonb NOT NULL DEFAULT '{}',  -- the problems that were open at that report
    earlier    jsonb NOT NULL DEFAULT '{}'   -- and at the one before, in case that run fails to deliver it
);
-- The versions of each source that agents have offered. 70_jobs/80_versions decides which one is in force.
CREATE TABLE recurring._versions (
    owner         name NOT NULL,
    source        text COLLATE "C" NOT NULL,
    version       integer NOT NULL,  -- 1, 2, 3, in the order in which they were first seen
    precedence    integer NOT NULL,  -- the same order, except that an explicit apply moves a version to the top
    in_force      boolean NOT NULL,
    jobs_hash     bigint NOT NULL,
    rest_hash     bigint,            -- of its calendars and queues; NULL if only an explicit apply has shown it
    pauses        jsonb NOT NULL,    -- what it declares as "paused": {"jobs": {"name": true}, "queues": {...}}
    first_seen_at timestamptz NOT NULL,

    PRIMARY KEY (source, owner, version)
);

-- Which version of a source each agent has.
CREATE TABLE recurring._offers (
    owner     name NOT NULL,
    source    text COLLATE "C" NOT NULL,
    agent     text NOT NULL,
    version   integer NOT NULL,
    overruled boolean NOT NULL,  -- an explicit apply came later, so the agent counts for the version in force

    PRIMARY KEY (source, owner, agent)
);
-- Rows name their owner, because a role has another id on another cluster. But a name can pass to another role, by a
-- rename or by DROP ROLE and CREATE ROLE. So the first write for an owner also records which role had the name.
--
-- An owner whose name no longer belongs to that role is *orphaned*. Its jobs do not run until reassign() moves them,
-- and a later role of that name cannot see them.

-- It is not immutable, but a generated column takes nothing less.
CREATE FUNCTION recurring._role_id(role name) RETURNS oid
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN to_regrole(quote_ident(role))::oid;

CREATE TABLE recurring._roles (
    name    name NOT NULL,
    -- Two first writes at once make two equal entries, so neither waits for the other's transaction.
    entry   uuid NOT NULL DEFAULT gen_random_uuid(),
    -- Dumps and logical replication leave a generated column out, so a copy looks the name up in its own cluster.
    role_id oid GENERATED ALWAYS AS (recurring._role_id(name)) STORED,

    PRIMARY KEY (name, entry)
);

-- Row-level security relies on the next three, so they must not look anything up in the caller's search_path.

CREATE FUNCTION recurring._orphaned(who name) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present_id constant oid := to_regrole(quote_ident(who));
BEGIN
    RETURN present_id IS NULL
        OR EXISTS (SELECT FROM recurring._roles r WHERE r.name = who AND r.role_id IS DISTINCT FROM present_id);
END $$;

-- The caller's name, or NULL if that stands for an earlier role's rows. It is declared IMMUTABLE so that it is called
-- when a query is planned, and costs nothing when the query runs. PostgreSQL plans such a query anew for each role.
CREATE FUNCTION recurring._own_name() RETURNS name
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN NOT recurring._orphaned(current_user) THEN current_user END;
END $$;

-- The owners whose role's privileges the caller inherits, whatever that role is called now. 'MEMBER' would also let in
-- a NOINHERIT member.
CREATE FUNCTION recurring._inherited_owners() RETURNS name[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT DISTINCT r.name FROM recurring._roles r WHERE pg_has_role(r.role_id, 'USAGE'));
END $$;
-- Tables about the installation itself. sql/95_rights explains how they are used.

-- The role that installed pg_recurring, and those that installed the databases that this one was restored from.
CREATE TABLE recurring._installers (
    installer name PRIMARY KEY,
    version   text  -- of the installation that the row was written in; NULL in a dump of 0.1.0
);
INSERT INTO recurring._installers SELECT current_user, '0.2.0' WHERE NOT EXISTS (TABLE recurring._installers);

-- Counts the times that another version's dump was refused. A sequence keeps its value when the statement fails.
CREATE SEQUENCE recurring._refused_dumps;
-- A role reads and writes the rows of the roles whose privileges it inherits. A reader also reads all other rows.

-- A reader is a role that may SELECT from this view. As a privilege, that is inherited, dumped and kept through a
-- rename, and the members of pg_read_all_data have it.
CREATE VIEW recurring._every_row WITH (security_invoker) AS SELECT true AS readable;

-- The tables whose rows belong to roles.
CREATE FUNCTION recurring._owned_tables() RETURNS SETOF regclass
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT t.oid::regclass FROM pg_class t JOIN pg_attribute a ON a.attrelid = t.oid
    WHERE t.relnamespace = 'recurring'::regnamespace AND t.relkind = 'r' AND starts_with(t.relname, '_')
      AND a.attname = 'owner' AND a.atttypid = 'name'::regtype
    ORDER BY t.relname;
END;

DO $$
DECLARE
    secured regclass;
BEGIN
    FOR secured IN SELECT recurring._owned_tables() LOOP
        -- The comparisons usually settle it. A plan can outlive a rename, hence both. The subquery runs at most once
        -- for a statement, and CASE keeps the planner from choosing an index for any of this.
        EXECUTE format('CREATE POLICY own_rows ON %s USING (
            CASE WHEN owner = recurring._own_name() AND owner = current_user THEN true
                 ELSE owner = ANY ((SELECT recurring._inherited_owners())::name[]) END)', secured);
    END LOOP;
    FOR secured IN SELECT recurring._owned_tables() UNION ALL VALUES ('recurring._installers'::regclass) LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', secured);
        EXECUTE format('CREATE POLICY every_row ON %s FOR SELECT
            USING (has_table_privilege(''recurring._every_row''::regclass, ''SELECT''))', secured);
    END LOOP;
END $$;

-- A role can claim a name that is free, and give up its own. It cannot take one from an earlier role.
ALTER TABLE recurring._roles ENABLE ROW LEVEL SECURITY;
CREATE POLICY every_row ON recurring._roles FOR SELECT USING (true);
CREATE POLICY free_names ON recurring._roles FOR INSERT
WITH CHECK (pg_has_role(role_id, 'USAGE') AND NOT recurring._orphaned(name));
CREATE POLICY own_rows ON recurring._roles FOR DELETE USING (pg_has_role(role_id, 'USAGE'));
-- A dump of the extension names no version, so a server loads it into whichever it has. Into another version some
-- tables load and others do not. Such a restore fails with the remedy, and from then on version() does too. Every
-- program calls that first, so none works on what was loaded.

CREATE FUNCTION recurring._restore_steps(version text) RETURNS text
LANGUAGE sql STABLE
RETURN format('In a new database run "CREATE EXTENSION pg_recurring VERSION %L", restore the dump there, and then '
              'run "pg-recurring upgrade".', version);

CREATE FUNCTION recurring._refuse_dump(version text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM nextval('recurring._refused_dumps');
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('a dump of pg_recurring %s cannot be restored into version 0.2.0', version),
        HINT = recurring._restore_steps(version);
END $$;

-- The row of _installers names the dump's version, but comes late. A restore that stops at the first error would
-- never get there, so 0.1.0 is also known by the command that loads its first table, _agents. Later versions have
-- more columns there.
CREATE FUNCTION recurring._refuse_old_dump() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._refuse_dump('0.1.0');
    RETURN NULL;
END $$;

CREATE TRIGGER refuse_old_dump BEFORE INSERT ON recurring._agents FOR EACH STATEMENT
WHEN (starts_with(current_query(), 'COPY recurring._agents (agent, owner, host, pid, queues, handlers, lanes, '
                                   'started_at, seen_at, alive_until) FROM'))
EXECUTE FUNCTION recurring._refuse_old_dump();

-- Returns its argument, unless a restore has left the tables half loaded.
CREATE FUNCTION recurring._if_whole(version text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    used name[];
BEGIN
    IF NOT (has_table_privilege('recurring._definitions', 'SELECT')
            AND has_sequence_privilege('recurring._change_ids', 'SELECT')) THEN
        RETURN version;
    END IF;
    used := ARRAY(SELECT sequencename FROM pg_sequences WHERE schemaname = 'recurring' AND last_value IS NOT NULL);
    -- The grants in an older dump do not cover that sequence.
    IF '_refused_dumps' = ANY (used) OR NOT has_sequence_privilege('recurring._refused_dumps', 'SELECT') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the tables of pg_recurring are half loaded, from a dump of another version',
            HINT = recurring._restore_steps('0.1.0') || ' Give the version that the dump was made from.';
    -- A restore sets the sequences after it has loaded every table.
    ELSIF '_change_ids' <> ALL (used) AND (EXISTS (TABLE recurring._definitions) OR EXISTS (TABLE recurring._changes))
       OR '_run_ids' <> ALL (used) AND EXISTS (TABLE recurring._attempts)
       OR '_tick_ids' <> ALL (used) AND EXISTS (TABLE recurring._ticks) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the tables of pg_recurring are half loaded: a restore has not finished',
            HINT = 'If it has failed, and the dump is of an older version: ' || recurring._restore_steps('0.1.0');
    END IF;
    RETURN version;
END $$;

-- "pg-recurring install" reads the version from this function's definition, so that it runs none of the owner's code.
CREATE FUNCTION recurring.version() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN recurring._if_whole('0.2.0');
COMMENT ON FUNCTION recurring.version IS
    'The installed version of pg_recurring. It raises an error if a restore has left the tables half loaded.';
-- What to tell people about an orphaned owner: see sql/30_tables/47_roles.sql.

-- The present name of the role that an owner's rows belong to. NULL if it was dropped.
CREATE FUNCTION recurring._present_name(who name) RETURNS name
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT p.rolname FROM recurring._roles r JOIN pg_roles p ON p.oid = r.role_id WHERE r.name = who LIMIT 1);
END $$;

CREATE FUNCTION recurring._orphan_detail(who name) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN recurring._present_name(who) IS NOT NULL
        THEN format('Its owner, %I, was renamed to %I.', who, recurring._present_name(who))
    WHEN to_regrole(quote_ident(who)) IS NULL THEN format('Its owner, %I, is no longer a role.', who)
    ELSE format('Its owner was an earlier role named %I.', who) END;

CREATE FUNCTION recurring._orphan_hint(who name) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN recurring._present_name(who) IS NOT NULL
        THEN format('SELECT recurring.reassign(%L, %L).', who, recurring._present_name(who))
    WHEN to_regrole(quote_ident(who)) IS NULL
        THEN format('As the installer, SELECT recurring.reassign(%1$L, ''new_owner''), or '
                    'DELETE FROM recurring.jobs WHERE owner = %1$L.', who)
    ELSE format('As the installer, SELECT recurring.reassign(%1$L, %1$L) to give its jobs to the present role, or '
                'recurring.grant_access(%1$L) to set them aside.', who) END;

-- Whether an owner has anything that a person would miss.
CREATE FUNCTION recurring._has_work(who name) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM recurring._definitions d WHERE d.owner = who)
        OR EXISTS (SELECT FROM recurring._calendars c WHERE c.owner = who)
        OR EXISTS (SELECT FROM recurring._keys k WHERE k.owner = who)
        OR EXISTS (SELECT FROM recurring._queues q WHERE q.owner = who)
        OR EXISTS (SELECT FROM recurring._owners o WHERE o.owner = who);
END $$;
-- Who is calling, for whom they may act, and what time it is for them.

-- An advisory lock key for one purpose and one owner in this database.
CREATE FUNCTION recurring._lock_key(purpose text, who name) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended('pg_recurring ' || purpose || ' ' || who::text, 0);

-- Whether the caller reads every owner's rows: the installer, a superuser or a reader.
CREATE FUNCTION recurring._sees_all() RETURNS boolean
LANGUAGE sql STABLE
RETURN NOT row_security_active('recurring._jobs'::regclass)
    OR has_table_privilege('recurring._every_row'::regclass, 'SELECT');

-- The owners whose rows the caller sees. Naming them lets a query use the indexes that start with the owner.
CREATE FUNCTION recurring._visible_owners() RETURNS name[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF recurring._sees_all() THEN
        RETURN ARRAY(SELECT r.name FROM recurring._roles r UNION SELECT current_user);
    END IF;
    RETURN ARRAY(SELECT unnest(recurring._inherited_owners())
                 UNION SELECT current_user WHERE NOT recurring._orphaned(current_user));
END $$;

-- Refuses an owner that the caller may not write for or, by default, not even read. What a role left behind when it
-- lost its name is for whoever can still see it.
CREATE FUNCTION recurring._check_owner(who name, to_write boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF to_regrole(quote_ident(who)) IS NULL THEN
        IF NOT recurring._has_work(who) THEN
            PERFORM recurring._refuse('owner', who, 'there is no such role', 'Leave it out for the current role.',
                '42704');
        END IF;
    ELSIF NOT pg_has_role(who, 'USAGE') AND (to_write OR NOT recurring._sees_all()) THEN
        PERFORM recurring._refuse('owner', who, format('%I does not inherit its privileges', current_user),
            'Act as that role, or as one that inherits from it. In UPDATE or DELETE, add "AND owner = current_user".',
            '42501');
    END IF;
END $$;

-- Records which role has a name, at the first write for it.
CREATE FUNCTION recurring._record_role(who name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    former name;
BEGIN
    IF recurring._orphaned(who) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('an earlier role named %s has used pg_recurring', recurring._shown(who)),
            HINT = format('As the installer, SELECT recurring.grant_access(%L) to free the name.', who);
    END IF;
    -- Starting afresh under the new name would define its jobs a second time, and forget its keys.
    SELECT r.name INTO former FROM recurring._roles r
    WHERE r.role_id = to_regrole(quote_ident(who)) AND r.name <> who AND recurring._has_work(r.name);
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('role %s was renamed to %s, and its jobs are still under the old name',
                             recurring._shown(former), recurring._shown(who)),
            HINT = recurring._orphan_hint(former);
    END IF;
    IF NOT current_setting('transaction_read_only')::boolean THEN
        INSERT INTO recurring._roles (name) VALUES (who);
    END IF;
END $$;

-- Checks that the caller may write for an owner, and returns the owner. Until the transaction ends, reassign() waits.
CREATE FUNCTION recurring._act_for(who name) RETURNS name
LANGUAGE plpgsql AS $$
DECLARE
    present_id oid;
BEGIN
    IF who IS DISTINCT FROM current_user THEN
        PERFORM recurring._check_owner(who, to_write => true);
    END IF;
    -- The rest is needed once in a transaction. The setting lasts exactly as long as the lock. A role that forges it
    -- gains nothing, because row-level security does not read it.
    IF current_setting('recurring.acting_for', true) = who THEN
        RETURN who;
    END IF;
    present_id := to_regrole(quote_ident(who));
    -- Trying first saves a statement, since PL/pgSQL evaluates a condition without the executor.
    IF NOT pg_try_advisory_xact_lock_shared(recurring._lock_key('owner', who)) THEN
        PERFORM pg_advisory_xact_lock_shared(recurring._lock_key('owner', who));
    END IF;
    IF present_id IS NOT NULL
       AND NOT EXISTS (SELECT FROM recurring._roles r WHERE r.name = who AND r.role_id = present_id) THEN
        PERFORM recurring._record_role(who);
    END IF;
    RETURN set_config('recurring.acting_for', who, true)::name;
END $$;

-- The time for an owner. A function that is given an attempt's token needs only this: the claim has checked the rest.
CREATE FUNCTION recurring._time_for(who name) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('recurring.now', true) <> '' THEN
        IF NOT EXISTS (SELECT FROM recurring._owners o WHERE o.owner = who AND o.test_clock) THEN
            PERFORM recurring._refuse('recurring.now', current_setting('recurring.now'), 'the test clock is off',
                'RESET recurring.now, or in a test database call recurring.configure(''test_clock'', ''on'').',
                '55000');
        END IF;
        PERFORM recurring._check_instant('recurring.now', recurring._now());
    END IF;
    RETURN recurring._now();
END $$;

-- Every other function that writes starts here.
CREATE FUNCTION recurring._enter(who name) RETURNS timestamptz
LANGUAGE sql
RETURN recurring._time_for(recurring._act_for(who));

-- Whether a live agent takes such work.
CREATE FUNCTION recurring._served(who name, in_queue text, in_lane text, by_handler text, at timestamptz)
RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM recurring._agents a
        WHERE a.owner = who AND a.alive_until > at AND in_lane = ANY (a.lanes)
          AND (a.queues IS NULL OR in_queue = ANY (a.queues))
          AND (in_lane <> 'handler' OR a.handlers IS NULL OR by_handler = ANY (a.handlers)));
END $$;

-- How to start an agent for an owner's work. Nobody can log in as some roles, so a member has to act as them.
CREATE FUNCTION recurring._agent_hint(who name, queue text DEFAULT NULL, handler text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hint text := format('Start "pg-recurring agent" as the role %I', who);
BEGIN
    IF EXISTS (SELECT FROM pg_roles r WHERE r.rolname = who AND NOT r.rolcanlogin) THEN
        hint := format('Start "pg-recurring agent --role %s" as a member of that role',
            CASE WHEN who ~ '^\w+$' THEN who::text ELSE format('''%s''', replace(who, '''', '''"''"''')) END);
    END IF;
    RETURN concat(hint, ', serving the queue ' || nullif(recurring._shown(queue), 'NULL'),
                  ', with the handler ' || nullif(recurring._shown(handler), 'NULL') || ' in its file', '.');
END $$;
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
-- A job's present definition, and the record of what was done to the job.

CREATE FUNCTION recurring._definition(job recurring._jobs) RETURNS recurring._definitions
LANGUAGE plpgsql STABLE AS $$
DECLARE
    present recurring._definitions;
BEGIN
    SELECT * INTO present FROM recurring._definitions d
    WHERE d.definition_id = job.definition_id AND d.owner = job.owner;
    RETURN present;
END $$;

CREATE FUNCTION recurring._record_change(
    job recurring._jobs, what text, at timestamptz, was jsonb DEFAULT NULL, now_is jsonb DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, new_value)
    VALUES (job.owner, job.job_id, job.name, what, at, was, now_is);
END $$;

CREATE FUNCTION recurring._next_run_json(next_run_at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('next_run_at', recurring._instant_text(next_run_at));

CREATE FUNCTION recurring._pause_json(paused boolean, paused_until timestamptz) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_strip_nulls(jsonb_build_object('paused', paused, 'paused_until', recurring._instant_text(paused_until)));
-- Small questions about one job or run, each answered from an index.

-- A job's runs at some stages. Given "stage IN (...)", PostgreSQL 15 and 16 may read all of its runs instead.
CREATE FUNCTION recurring._runs_at(
    who name, job_name text, stages text[], backfills boolean[] DEFAULT '{false,true}',
    due_by timestamptz DEFAULT 'infinity'
) RETURNS SETOF recurring._runs
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.* FROM unnest(stages) at_stage, unnest(backfills) backfilled, LATERAL (
        SELECT * FROM recurring._runs r
        WHERE r.job = job_name AND r.owner = who AND r.stage = at_stage AND r.is_backfill = backfilled AND r.due_at <= due_by
        OFFSET 0) r;
END;

CREATE FUNCTION recurring._cancel_requested(who name, asked_of bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM recurring._cancel_requests c WHERE c.run_id = asked_of AND c.owner = who);
END $$;

-- The job's last run that came to a result. NULL if that was a backfill, which says nothing about the present.
CREATE FUNCTION recurring._last_decided_run(who name, job_name text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN NOT h.is_backfill THEN h.run_id END FROM recurring._history h
            WHERE h.job = job_name AND h.owner = who AND h.state <> 'cancelled'
            ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1);
END $$;

-- A job's run for an instant that is unfinished, or has succeeded since some time.
CREATE FUNCTION recurring._run_for(who name, job_name text, instant timestamptz, since timestamptz) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT r.run_id FROM recurring._runs r
         WHERE r.job = job_name AND r.owner = who AND r.scheduled_for = instant AND r.origin <> 'manual' LIMIT 1),
        (SELECT h.run_id FROM recurring._history h
         WHERE h.job = job_name AND h.owner = who AND h.finished_at >= since AND h.scheduled_for = instant
           AND h.state = 'succeeded' AND h.origin <> 'manual' LIMIT 1));
END $$;

-- For each job before this one in its pipeline, its last successful run for an instant.
CREATE FUNCTION recurring._upstream_runs(who name, job_name text, instant timestamptz)
RETURNS TABLE (job text, origin text, result jsonb)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE step(name) AS (
        SELECT job_name COLLATE "C"
        UNION
        SELECT leader COLLATE "C" FROM step s, LATERAL (
            SELECT unnest(recurring._leaders(j)) AS leader FROM recurring._jobs j
            WHERE j.name = s.name AND j.owner = who OFFSET 0) l
    )
    SELECT s.name COLLATE "default", h.origin, h.result FROM step s, LATERAL (
        SELECT h.origin, h.result FROM recurring._history h
        WHERE h.job = s.name AND h.owner = who AND h.finished_at >= instant AND h.scheduled_for = instant
          AND h.state = 'succeeded'
        ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1) h
    WHERE s.name <> job_name;
END $$;

CREATE FUNCTION recurring._cancel_reason(who name, asked_of bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT c.reason FROM recurring._cancel_requests c WHERE c.run_id = asked_of AND c.owner = who LIMIT 1);
END $$;

-- Whether set_queue has been called for a queue.
CREATE FUNCTION recurring._is_configured(who name, queue text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM recurring._queues q WHERE q.owner = who AND q.name = queue);
END $$;

-- What a running attempt has printed so far.
CREATE FUNCTION recurring._live_output(who name, of_token uuid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT l.output FROM recurring._leases l WHERE l.token = of_token AND l.owner = who);
END $$;
-- Whether a run's last attempt was lost outside a transaction, so that it may have left its work half done. A later
-- success of its job does not mend that, so such a failure stays open until someone retries or dismisses it.
CREATE FUNCTION recurring._done_in_part(who name, failed_run bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT a.outcome = 'lost' AND NOT a.transactional FROM recurring._attempts a
            WHERE a.run_id = failed_run AND a.owner = who ORDER BY a.attempt DESC LIMIT 1) IS TRUE;
END $$;
-- Finding and locking jobs and calendars by name. The lock order is calendar, job, run.

CREATE FUNCTION recurring._refuse_job(field text, job_name text, who name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._refuse(field, job_name, format('%I has no such job', who),
        'recurring.jobs lists the jobs and their owners. For another role''s job, give owner.', '42704');
END $$;

-- Locks a job against ticks and other changes.
CREATE FUNCTION recurring._lock_job(who name, job_name text) RETURNS recurring._jobs
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_job('name', job_name, who);
    END IF;
    RETURN job;
END $$;

-- Locks a job against removal only. Ticks go on.
CREATE FUNCTION recurring._lock_against_removal(who name, job_name text, field text) RETURNS recurring._jobs
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_job(field, job_name, who);
    END IF;
    RETURN job;
END $$;

-- A calendar's dates. The lock makes set_calendar wait until it can see the job that the caller is storing.
CREATE FUNCTION recurring._lock_calendar(who name, calendar text) RETURNS date[]
LANGUAGE plpgsql STRICT AS $$
DECLARE
    holidays date[];
BEGIN
    SELECT c.dates INTO holidays FROM recurring._calendars c WHERE c.name = calendar AND c.owner = who FOR SHARE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse('except_calendar', calendar, format('%I has no such calendar', who),
            'Create it with recurring.set_calendar. recurring.calendars lists them.', '42704');
    END IF;
    RETURN holidays;
END $$;
-- Links between jobs. A job with "after" or "after_all" is called a follower, and the jobs that it names there are its
-- leaders. A follower with "after_all" is a join. A job may also name another in "on_failure".

CREATE FUNCTION recurring._leaders(job recurring._jobs) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN (job).after IS NULL THEN (job).after_all ELSE ARRAY[(job).after] END;

-- The ids of a job's followers. Every success asks this, and it is inlined as one index probe.
CREATE FUNCTION recurring._followers(who name, leader text) RETURNS SETOF bigint
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT l.job_id FROM recurring._links l WHERE l.leader = _followers.leader AND l.owner = who;
END;

-- Brings _links up to date with a locked job's new leaders. NULL stands for none.
CREATE FUNCTION recurring._relink(job recurring._jobs, old_leaders text[], new_leaders text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._links l WHERE l.leader = ANY (old_leaders) AND l.owner = job.owner AND l.job_id = job.job_id;
    INSERT INTO recurring._links (owner, leader, job_id) SELECT job.owner, unnest(new_leaders), job.job_id;
END $$;

-- Something that names a job, and so keeps it from being removed, in the words of an error. NULL if nothing does.
CREATE FUNCTION recurring._named_by(who name, job_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT (SELECT 'the job ' || recurring._shown(j.name) FROM recurring._jobs j
                 WHERE j.job_id = follower_id AND j.owner = who)
         FROM recurring._followers(who, job_name) follower_id LIMIT 1),
        (SELECT 'the job ' || recurring._shown(j.name) FROM recurring._jobs j
         WHERE j.on_failure = job_name AND j.owner IS NOT DISTINCT FROM who LIMIT 1),
        (SELECT 'the setting on_problem' FROM recurring._owners o WHERE o.owner = who AND o.on_problem = job_name));
END $$;

CREATE FUNCTION recurring._check_not_named(who name, removed text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other text := recurring._named_by(who, removed);
BEGIN
    IF other IS NOT NULL THEN
        PERFORM recurring._refuse('name', removed, other || ' still names it',
            'First unschedule each job that names it, or change the after, after_all, on_failure or on_problem.',
            '2BP01');
    END IF;
END $$;

-- Jobs that were removed from some time on, and that are still named.
CREATE FUNCTION recurring._removed_but_named(who name, since timestamptz) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT c.job COLLATE "default" FROM recurring._changes c
    WHERE c.action = 'removed' AND c.owner = who AND c.changed_at > '-infinity' AND c.changed_at >= since
      AND recurring._named_by(who, c.job) IS NOT NULL
      AND (SELECT true FROM recurring._jobs j WHERE j.name = c.job AND j.owner = who) IS NULL;
END $$;

-- The followers that are in a cycle or behind one. They are what a topological sort leaves over (Kahn's algorithm),
-- which reads each link once however long the chains are.
CREATE FUNCTION recurring._followers_in_cycles(who name) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
    job_ids bigint[];     -- of all followers, in order
    names text[];
    unsorted integer[];   -- for each, how many of its leaders have not been sorted yet
    sorted text[];
    done integer := 0;
    n integer;
BEGIN
    PERFORM pg_advisory_xact_lock(recurring._lock_key('links', who));
    WITH link AS MATERIALIZED (
        SELECT l.leader, l.job_id,
               (SELECT j.name FROM recurring._jobs j WHERE j.job_id = l.job_id AND j.owner = who) AS follower
        FROM recurring._links l WHERE l.leader > '' AND l.owner = who)
    SELECT array_agg(f.job_id ORDER BY f.job_id), array_agg(f.follower ORDER BY f.job_id),
           array_agg(f.leaders ORDER BY f.job_id),
           ARRAY(SELECT l.leader FROM link l EXCEPT SELECT l.follower FROM link l)
    INTO job_ids, names, unsorted, sorted
    FROM (SELECT l.job_id, l.follower, count(*) AS leaders FROM link l GROUP BY l.job_id, l.follower) f;

    WHILE done < cardinality(sorted) LOOP
        done := done + 1;
        FOREACH n IN ARRAY ARRAY(SELECT width_bucket(id, job_ids) FROM recurring._followers(who, sorted[done]) id) LOOP
            unsorted[n] := unsorted[n] - 1;
            IF unsorted[n] = 0 THEN
                sorted := sorted || names[n];
            END IF;
        END LOOP;
    END LOOP;
    RETURN QUERY SELECT f.name COLLATE "default" FROM unnest(names, unsorted) f(name, leaders) WHERE f.leaders > 0;
END $$;

-- A job's leaders, locked against change.
CREATE FUNCTION recurring._lock_leaders_of(who name, job_name text) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT recurring._leaders(j) FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who FOR SHARE);
END $$;

-- Checks that the jobs named by a stored job exist, and keeps them from being removed until this transaction ends.
-- With "walk", it also goes up through the leaders to look for a cycle.
CREATE FUNCTION recurring._check_links(who name, job_name text, walk boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job CONSTANT recurring._jobs := (SELECT j FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who);
    field CONSTANT text := CASE WHEN job.after IS NULL THEN 'after_all' ELSE 'after' END;
    leaders CONSTANT text[] := recurring._leaders(job);
BEGIN
    IF job.on_failure IS NOT NULL THEN
        PERFORM recurring._lock_against_removal(who, job.on_failure, 'on_failure');
    END IF;
    IF leaders IS NULL THEN
        RETURN;
    END IF;
    PERFORM recurring._lock_against_removal(who, leader, field) FROM unnest(leaders) leader;
    -- A new job that nothing follows closes no cycle. An older one may be gaining a follower in another transaction.
    IF NOT walk OR NOT EXISTS (SELECT FROM recurring._followers(who, job_name))
                   AND (recurring._definition(job)).previous_id IS NULL THEN
        RETURN;
    END IF;

    -- Two transactions could each add half of a cycle; the locks make one wait for the other, or fail.
    PERFORM pg_advisory_xact_lock_shared(recurring._lock_key('links', who));
    IF job_name IN (
        WITH RECURSIVE upstream(name) AS (
            SELECT unnest(leaders) COLLATE "C"
            UNION
            SELECT unnest(recurring._lock_leaders_of(who, u.name)) FROM upstream u)
        SELECT u.name FROM upstream u)
    THEN
        PERFORM recurring._refuse(field, coalesce(job.after, leaders::text),
            format('it makes a cycle back to %s', recurring._shown(job_name)),
            'The first job of a chain needs a schedule, or ''@manual''.');
    END IF;
END $$;
-- How a backend shows which attempt it works for.

-- The key of the advisory lock that is held while an attempt's SQL runs.
CREATE FUNCTION recurring._attempt_key(token uuid) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN uuid_hash_extended(token, 0);

-- The application_name of a connection that works for an attempt. PgBouncer carries it from one server to the next.
CREATE FUNCTION recurring._attempt_name(run_id bigint, attempt integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'pg_recurring run ' || run_id::text || '/' || attempt::text;
-- Tells the agents that there is work, now or at some time. NOTIFY takes a cluster-wide lock at commit, so it is left
-- out if a poll is sure to come first.
--
-- A transaction that has notified cannot be prepared for two-phase commit. On a server that allows those, a deferred
-- trigger decides when the transaction ends. Agents find a prepared transaction's work at their next poll.
CREATE FUNCTION recurring._wake_agents(due timestamptz DEFAULT '-infinity', at timestamptz DEFAULT '-infinity')
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    added tid;
BEGIN
    IF (due <= at + interval '1 minute') IS NOT TRUE THEN
        RETURN;
    ELSIF current_setting('max_prepared_transactions') = '0' THEN
        NOTIFY pg_recurring;
    ELSIF current_setting('recurring.will_notify', true) IS DISTINCT FROM 'on' THEN
        PERFORM set_config('recurring.will_notify', 'on', true);
        SET CONSTRAINTS recurring.notify_agents DEFERRED;
        INSERT INTO recurring._notifications (owner) VALUES (current_user) RETURNING ctid INTO added;
        DELETE FROM recurring._notifications n WHERE n.ctid = added;
    END IF;
END $$;

CREATE FUNCTION recurring._notify_unless_preparing() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A later SET CONSTRAINTS fires this early, when it is not yet known how the transaction will end.
    IF (current_query() ~* '\mprepare\s+transaction\M|^\s*set\s+constraints\M') IS NOT TRUE THEN
        NOTIFY pg_recurring;
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER notify_agents AFTER INSERT ON recurring._notifications DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION recurring._notify_unless_preparing();
-- Whether an agent is still there.

-- 'alive' while it checks in on time, 'stopped' once it has unregistered, and 'late' if it did neither.
-- work() cannot tell whether it will be called again, so it is never late.
CREATE FUNCTION recurring._agent_state(a recurring._agents, at timestamptz) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN a.stopped THEN 'stopped'
            WHEN a.alive_until > at THEN 'alive'
            WHEN a.lanes = '{inline}' THEN 'stopped'
            ELSE 'late' END;

-- The last check-in of an agent that is late. NULL for any other agent, and for one that never registered.
CREATE FUNCTION recurring._late_since(who name, agent_name text, at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN (SELECT a.seen_at FROM recurring._agents a
        WHERE a.owner = who AND a.agent = agent_name AND recurring._agent_state(a, at) = 'late');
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
-- The parts of running a job's SQL that touch no run: its session, and its statements.
--
-- A function that runs a job's SQL, or resets the session after it, has no SET clause, because the job would inherit
-- it. Such functions work under the job's search_path, so they qualify every name. A job may also SET ROLE to one that
-- cannot see our schema, so they name nothing of ours between its first statement and the return to the caller's role.

-- What a session must hold again after each job. All else is removed.
CREATE TYPE recurring._session AS (
    setting_names  text[],
    setting_values text[],
    statements     text[],
    cursors        text[],
    channels       text[],
    temporaries    oid[],
    locks          text[]   -- see _advisory_locks
);

-- The session's temporary tables, functions and so on.
CREATE FUNCTION recurring._temporaries() RETURNS TABLE (catalog oid, object oid)
LANGUAGE sql
BEGIN ATOMIC
    SELECT d.classid, d.objid FROM pg_depend d
    WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = pg_my_temp_schema();
END;

-- The session's advisory locks, each as the end of the call that takes it, such as "lock_shared(1, 2)".
CREATE FUNCTION recurring._advisory_locks() RETURNS text[]
LANGUAGE sql
RETURN ARRAY(
    SELECT format('lock%s(%s)', CASE l.mode WHEN 'ShareLock' THEN '_shared' END,
                  CASE l.objsubid WHEN 1 THEN (l.classid::bigint << 32 | l.objid::bigint)::text
                                  ELSE concat(l.classid::integer, ', ', l.objid::integer) END)
    FROM pg_locks l WHERE l.locktype = 'advisory' AND l.pid = pg_backend_pid());

-- A session with nothing in it, but for the test clock if that is set.
CREATE FUNCTION recurring._bare_session(clock text DEFAULT nullif(current_setting('recurring.now', true), ''))
RETURNS recurring._session
LANGUAGE sql STABLE
RETURN ROW(CASE WHEN clock IS NULL THEN '{}'::text[] ELSE '{recurring.now}' END, array_remove(ARRAY[clock], NULL),
           '{}', '{}', '{}', '{}', '{}')::recurring._session;

-- The session as it is. PostgreSQL does not list custom settings such as app.tenant, so the caller names them.
CREATE FUNCTION recurring._present_session(custom_settings text[]) RETURNS recurring._session
LANGUAGE sql
BEGIN ATOMIC
    SELECT coalesce(array_agg(s.name), '{}'), coalesce(array_agg(current_setting(s.name)), '{}'),
           ARRAY(SELECT p.name FROM pg_prepared_statements p WHERE p.from_sql),
           ARRAY(SELECT c.name FROM pg_cursors c WHERE c.is_holdable), ARRAY(SELECT pg_listening_channels()),
           ARRAY(SELECT t.object FROM recurring._temporaries() t), recurring._advisory_locks()
    FROM (SELECT s.name FROM pg_settings s WHERE s.source = 'session' AND s.name !~ '^transaction_(?!timeout)'
          UNION
          SELECT c.name FROM unnest(custom_settings || '{recurring.now}') c(name)
          WHERE current_setting(c.name, true) <> '' AND NOT EXISTS (SELECT FROM pg_settings s WHERE s.name = c.name)) s;
END;

-- Releases every advisory lock of the session but these. They are held for the transaction meanwhile, so that nobody
-- else can get one.
CREATE FUNCTION recurring._keep_only_locks(locks text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lock pg_catalog.text;
BEGIN
    FOREACH lock IN ARRAY locks LOOP
        EXECUTE 'SELECT pg_catalog.pg_advisory_xact_' || lock;
    END LOOP;
    PERFORM pg_catalog.pg_advisory_unlock_all();
    FOREACH lock IN ARRAY locks LOOP
        EXECUTE 'SELECT pg_catalog.pg_advisory_' || lock;
    END LOOP;
END $$;

-- DISCARD ALL cannot run in a transaction, so this does its parts. It leaves out DISCARD PLANS, which would slow every
-- job down, and keeps the statements that a driver or a pooler has prepared.
CREATE FUNCTION recurring._reset_session(keep recurring._session) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    command pg_catalog.text;
BEGIN
    RESET ALL;
    DISCARD SEQUENCES;
    UNLISTEN *;
    IF keep.cursors = '{}' THEN
        EXECUTE 'CLOSE ALL';
    END IF;
    FOREACH command IN ARRAY ARRAY(
        SELECT pg_catalog.format('DEALLOCATE %I', p.name) FROM pg_catalog.pg_prepared_statement() p
        WHERE p.from_sql AND p.name <> ALL (keep.statements)
        UNION ALL
        SELECT pg_catalog.format('CLOSE %I', c.name) FROM pg_catalog.pg_cursor() c
        WHERE keep.cursors <> '{}' AND c.name <> ALL (keep.cursors) AND c.name <> ''
        UNION ALL
        SELECT pg_catalog.format('LISTEN %I', pg_catalog.unnest(keep.channels)))
    LOOP
        EXECUTE command;
    END LOOP;

    IF keep.temporaries = '{}' THEN
        DISCARD TEMP;
    ELSE
        -- One at a time, since each may take others with it.
        SET LOCAL client_min_messages = warning;
        LOOP
            SELECT pg_catalog.format('DROP %s %s CASCADE', pg_catalog.replace(o.type, 'composite ', ''), o.identity)
            INTO command FROM recurring._temporaries() t, pg_catalog.pg_identify_object(t.catalog, t.object, 0) o
            WHERE t.object <> ALL (keep.temporaries) ORDER BY t.object LIMIT 1;
            EXIT WHEN NOT FOUND;
            EXECUTE command;
        END LOOP;
    END IF;

    IF keep.locks = '{}' THEN
        PERFORM pg_catalog.pg_advisory_unlock_all();
    -- The one more is the attempt's own. Unless the job has taken others, the caller's keep their count.
    ELSIF pg_catalog.cardinality(recurring._advisory_locks()) > pg_catalog.cardinality(keep.locks) + 1 THEN
        PERFORM recurring._keep_only_locks(keep.locks);
    END IF;
    IF keep.setting_names <> '{}' THEN
        PERFORM pg_catalog.set_config(s.name, s.value, false)
        FROM unnest(keep.setting_names, keep.setting_values) s(name, value);
    END IF;
END $$;

-- Settings for our own statements around a job, for the rest of the transaction. The plans are pinned as in 90_plans,
-- and the role's lock_timeout does not fail a job that only waits for upkeep of our tables. The planner inlines this.
CREATE FUNCTION recurring._use_our_settings() RETURNS text
LANGUAGE sql
RETURN set_config('enable_seqscan', 'off', true) || set_config('enable_bitmapscan', 'off', true)
    || set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('lock_timeout', '0', true);

-- Makes and frees a value of a megabyte, after which glibc keeps that much free memory. Otherwise it returns the memory
-- of each job's index scans to the kernel and faults it in again, which makes a burst a sixth slower.
CREATE FUNCTION recurring._keep_free_memory() RETURNS text
LANGUAGE sql
RETURN left(repeat(repeat(current_user, 100), 10000 / length(current_user)), 0);

-- Once for each backend that runs jobs. The setting marks it for run_id(): RESET ALL leaves it empty, but not NULL.
CREATE FUNCTION recurring._prepare_backend() RETURNS text
LANGUAGE sql
RETURN CASE WHEN current_setting('recurring.worker', true) IS NULL
            THEN recurring._keep_free_memory() || set_config('recurring.worker', '', true) END;
-- A job's statements, each with its shape: see _shape.
CREATE FUNCTION recurring._shaped_statements(job_sql text) RETURNS TABLE (statement text, shape text)
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT s.statement, recurring._shape(s.statement) FROM unnest(recurring._statements(job_sql)) s(statement);
END;

-- Runs a job's SQL, which has that shape or else several statements, and returns its output: the row counts.
CREATE FUNCTION recurring._run_sql(job_sql text, job_shape text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    ignored CONSTANT pg_catalog.text := 'a change of statement_timeout holds only under an agent';
    steps pg_catalog.text[] := ARRAY[ARRAY[job_sql, job_shape]];
    step pg_catalog.text[];
    time_limit pg_catalog.text := pg_catalog.current_setting('statement_timeout');
    result pg_catalog.refcursor;
    row_count bigint;
    output pg_catalog.text[];
BEGIN
    IF job_shape IS NULL THEN
        steps := ARRAY(SELECT ARRAY[s.statement, s.shape] FROM recurring._shaped_statements(job_sql) s);
    END IF;
    -- A loop over the query would leave a cursor for the job to close, and a subscript would walk the array each time.
    FOREACH step SLICE 1 IN ARRAY steps LOOP
        IF pg_catalog.current_setting('statement_timeout') <> time_limit THEN
            time_limit := pg_catalog.current_setting('statement_timeout');
            output := pg_catalog.array_append(output, 'WARNING: ' || ignored);
            RAISE WARNING '%', ignored;
        END IF;
        IF step[2] = 'rows' THEN
            -- EXECUTE would gather all the rows in memory.
            result := NULL;
            OPEN result NO SCROLL FOR EXECUTE step[1];
            MOVE FORWARD ALL FROM result;
            GET DIAGNOSTICS row_count = ROW_COUNT;
            CLOSE result;
        ELSIF step[2] = 'into' THEN
            -- EXECUTE refuses SELECT INTO as the last statement, and gives no count for an earlier one.
            EXECUTE step[1] || E'\n; SELECT';
            CONTINUE;
        ELSE
            EXECUTE step[1];
            GET DIAGNOSTICS row_count = ROW_COUNT;
        END IF;
        output := pg_catalog.array_append(output, row_count || CASE row_count WHEN 1 THEN ' row' ELSE ' rows' END);
    END LOOP;
    RETURN pg_catalog.right(pg_catalog.array_to_string(output, E'\n'), 65536);
-- Leaving this block also ends READ ONLY, if the job has set it, so that its success can be recorded.
EXCEPTION WHEN invalid_transaction_termination OR active_sql_transaction OR feature_not_supported THEN
    IF SQLSTATE = '0A000' AND SQLERRM NOT LIKE '%EXECUTE%' THEN
        RAISE;
    END IF;
    RETURN recurring._refuse_commit(SQLSTATE, SQLERRM);
END $$;

CREATE FUNCTION recurring._refuse_commit(code text, problem text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = code, MESSAGE = problem,
        DETAIL = 'This job runs in one transaction with its success record. Nothing was committed.',
        HINT = 'Take the transaction control out, or give the job transactional => false.';
END $$;
-- A run's states, and every move between them. Nothing outside this folder writes _runs, except the tick's bulk insert
-- in _apply_plan. The constraints on _runs and _history hold each state to its columns.
--
--   Stage      runs.state          Means
--   waiting    queued              It waits for its time, for an earlier run of its job, or for a resume.
--   retrying   retrying            The same, after at least one attempt.
--   ready      queued or retrying  It may start now, and claims can find it.
--   running    running             An attempt holds its token and a lease.
--   finished   succeeded, failed   It has left _runs for _history.
--              or cancelled
--
--   From               To                  By                                          In
--   (new)              waiting             _add_run and others                         10_create
--   (new)              ready or waiting    a tick                                      60_tick/20_apply_plan
--   waiting, retrying  ready               _make_ready                                 30_promote
--   ready              waiting, retrying   _demote_runs, after a pause or a change     30_promote
--   ready              waiting             _promote_next, for a backfill that yields   30_promote
--   ready              waiting, retrying   _replace_standalone_run                     10_create
--   ready              waiting, retrying   the repair after a wrong clock              75_rewind
--   ready              running             _start                                      40_start
--   running            retrying, waiting   _requeue                                    50_end_attempt
--   any                finished            _finish                                     60_finish
--   running            finished            _complete_all                               62_complete_all
--   running            finished            a batch of SQL jobs                         65_batch
--   waiting, ready     a skipped range     _withdraw                                   70_withdraw
--   cancelled          waiting, retrying   _revive_runs                                10_create
--
-- 30_promote answers "when may this run start?". Whatever could change the answer leaves a wake-up: see 80_wakeups.

-- The stage in which a run waits.
CREATE FUNCTION recurring._waiting_stage(attempts integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN attempts = 0 THEN 'waiting' ELSE 'retrying' END;
-- New runs, other than those of a tick.

-- Adds a waiting run to a job, without locking the job: _process_wakeups decides when it may start.
CREATE FUNCTION recurring._add_run(
    target recurring._jobs, run_origin text, run_for timestamptz, at timestamptz, run_args jsonb DEFAULT NULL,
    backfilled boolean DEFAULT false, without_followups boolean DEFAULT false, retried bigint DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    added bigint;
BEGIN
    INSERT INTO recurring._runs AS r (
        owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, args, is_backfill, no_followups,
        retry_of)
    VALUES (target.owner, target.job_id, target.name, target.definition_id, run_origin, run_for, least(run_for, at), at,
            current_user, run_args, backfilled, without_followups, retried)
    RETURNING r.run_id INTO added;
    INSERT INTO recurring._wakeups (owner, job, run_id) VALUES (target.owner, target.name, added);
    PERFORM recurring._wake_agents();
    RETURN added;
END $$;

-- Makes a run that has no job ready, or sets its timer.
CREATE FUNCTION recurring._place_standalone_run(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF run.due_at <= at THEN
        PERFORM recurring._make_ready(run.owner, ARRAY[run.run_id], NULL, at);
    ELSE
        PERFORM recurring._wake_when_due(run), recurring._wake_agents(run.due_at, at);
    END IF;
END $$;

-- Stores a run that has no job, with its own prepared definition.
CREATE FUNCTION recurring._add_standalone_run(
    prepared recurring._definitions, new_id bigint, run_for timestamptz, retried bigint, at timestamptz
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    INSERT INTO recurring._runs (
        run_id, owner, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, retry_of)
    VALUES (new_id, prepared.owner, recurring._store_action(prepared, at),
            CASE WHEN retried IS NULL THEN 'enqueue' ELSE 'retry' END, run_for,
            CASE WHEN retried IS NULL THEN run_for ELSE at END, at, current_user, retried)
    RETURNING * INTO run;
    PERFORM recurring._place_standalone_run(run, at);
    RETURN new_id;
END $$;

-- Stores the definition of a run that has no job, and returns its id.
CREATE FUNCTION recurring._store_action(prepared recurring._definitions, at timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := prepared;
BEGIN
    d.definition_id := nextval('recurring._change_ids');
    d.in_force := false;
    d.changed_at := at;
    d.changed_by := current_user;
    INSERT INTO recurring._definitions VALUES (d.*);
    RETURN d.definition_id;
END $$;

-- Gives a run that has no job another time and action, unless it is running or has finished. Returns whether it did.
CREATE FUNCTION recurring._replace_standalone_run(
    prepared recurring._definitions, replaced bigint, run_for timestamptz, at timestamptz
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs := recurring._lock_waiting_run(prepared.owner, replaced);
    stored bigint;
BEGIN
    IF run.run_id IS NULL THEN
        RETURN false;
    END IF;
    PERFORM recurring._drop_timer(run);
    DELETE FROM recurring._definitions d WHERE d.definition_id = run.definition_id AND d.owner = run.owner;
    stored := recurring._store_action(prepared, at);
    UPDATE recurring._runs r
    SET definition_id = stored, scheduled_for = run_for, due_at = run_for, lane = NULL, expires_at = NULL,
        stage = recurring._waiting_stage(r.attempt),
        failures = 0, losses = 0, conflicts = 0, crashes = 0, parked = false, has_turn = false
    WHERE r.run_id = replaced AND r.owner = run.owner
    RETURNING * INTO run;
    PERFORM recurring._place_standalone_run(run, at);
    RETURN true;
END $$;

-- Adds a new run for a locked run that failed or was cancelled, and returns its id.
CREATE FUNCTION recurring._add_retry(ended recurring._history, at timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions;
    added bigint;
BEGIN
    IF ended.job IS NULL THEN
        SELECT * INTO d FROM recurring._definitions o
        WHERE o.definition_id = ended.definition_id AND o.owner = ended.owner;
        added := nextval('recurring._run_ids');
        -- The key goes over to the retry, unless another run has taken it.
        DELETE FROM recurring._keys k WHERE k.key = d.key AND k.owner = d.owner AND k.run_id = ended.run_id;
        IF (CASE WHEN d.key IS NOT NULL THEN recurring._take_key(d.owner, d.key, added, at) END) IS NOT NULL THEN
            d.key := NULL;
        END IF;
        PERFORM recurring._add_standalone_run(d, added, ended.scheduled_for, ended.run_id, at);
    ELSE
        -- A backfill may have taken its place already.
        added := coalesce(
            CASE WHEN NOT ended.unresolved AND ended.origin <> 'manual' AND NOT ended.no_followups
                 THEN recurring._run_for(ended.owner, ended.job, ended.scheduled_for, ended.finished_at) END,
            recurring._add_run(recurring._lock_against_removal(ended.owner, ended.job, 'job'), 'retry',
                               ended.scheduled_for, at, ended.args, without_followups => ended.no_followups,
                               retried => ended.run_id));
    END IF;
    UPDATE recurring._history h SET retried_as = added, unresolved = false
    WHERE h.run_id = ended.run_id AND h.owner = ended.owner;
    RETURN added;
END $$;

-- Adds a locked job's runs for past instants, oldest first.
CREATE FUNCTION recurring._add_backfill_runs(target recurring._jobs, instants timestamptz[], at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._runs (
        owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, is_backfill)
    SELECT target.owner, target.job_id, target.name, target.definition_id, 'backfill', instant, instant, at,
           current_user, true
    FROM (SELECT unnest(instants) AS instant ORDER BY 1) o;
    INSERT INTO recurring._wakeups (owner, job) VALUES (target.owner, target.name);
    PERFORM recurring._wake_agents();
END $$;

-- Brings back those of these runs that were cancelled while they waited. The caller leaves a wake-up for their job.
CREATE FUNCTION recurring._revive_runs(who name, run_ids bigint[], at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH revived AS (
        DELETE FROM recurring._history h
        WHERE h.run_id = ANY (run_ids) AND h.owner = who AND h.state = 'cancelled' AND h.token IS NULL
        RETURNING h.*
    )
    INSERT INTO recurring._runs (
        run_id, owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, tick_id,
        retry_of, started_at, agent, attempt, is_backfill, no_followups, args, stage, failures)
    SELECT h.run_id, who, h.job_id, h.job, h.definition_id, h.origin, h.scheduled_for, least(h.scheduled_for, at),
           h.enqueued_at, h.enqueued_by, h.tick_id, h.retry_of, h.started_at, h.agent, h.attempt, h.is_backfill,
           h.no_followups, h.args, recurring._waiting_stage(h.attempt),
           (SELECT count(*) FROM recurring._attempts a
            WHERE a.run_id = h.run_id AND a.owner = who AND a.outcome <> 'lost')
    FROM revived h;
END $$;
-- The keys of runs that have no job. A key is free if it has no row, or its run is cancelled or being cancelled.

-- Takes a key for a new run. Returns NULL if it was free, else the run that has it.
CREATE FUNCTION recurring._take_key(who name, wanted text, new_id bigint, since timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    holder bigint;
BEGIN
    LOOP
        INSERT INTO recurring._keys (key, owner, run_id, aged_from) VALUES (wanted, who, new_id, since)
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT k.run_id INTO holder FROM recurring._keys k WHERE k.key = wanted AND k.owner = who;
        IF FOUND AND NOT coalesce(
            (SELECT h.state = 'cancelled' FROM recurring._history h WHERE h.run_id = holder AND h.owner = who),
            recurring._cancel_requested(who, holder))
        THEN
            RETURN holder;
        END IF;
        DELETE FROM recurring._keys k WHERE k.key = wanted AND k.owner = who AND k.run_id = holder;
    END LOOP;
    RETURN NULL;
END $$;

-- Frees the key of a run that has been cancelled. If the key is locked, another run is taking it.
CREATE FUNCTION recurring._free_key(run recurring._runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._keys f WHERE f.ctid = (
        SELECT k.ctid FROM recurring._keys k
        WHERE k.owner = run.owner AND k.run_id = run.run_id AND k.key = (
            SELECT d.key FROM recurring._definitions d
            WHERE d.definition_id = run.definition_id AND d.owner = run.owner)
        FOR UPDATE SKIP LOCKED);
END $$;
-- The runs that another run's end sets off: "after", "after_all" and "on_failure".

-- Whether start_at, end_at and except_calendar let a follower run for an instant.
CREATE FUNCTION recurring._follows_at(follower recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM recurring._definitions d
        WHERE d.definition_id = follower.definition_id AND d.owner = follower.owner
          AND instant BETWEEN coalesce(d.start_at, '-infinity') AND coalesce(d.end_at, 'infinity')
          AND recurring._run_local(instant, (d.rule).zone)::date
              <> ALL (coalesce(recurring._holidays(d.owner, d.except_calendar), '{}')));
END $$;

-- Passes a leader's success on to one follower. A plain follower gets its run, and a join an arrival: see 25_joins.
CREATE FUNCTION recurring._follow(
    follower recurring._jobs, leader text, run_for timestamptz, backfilled boolean, at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT recurring._follows_at(follower, run_for) THEN
        RETURN;
    ELSIF follower.after_all IS NULL THEN
        PERFORM recurring._add_run(follower, 'after', run_for, at, backfilled => backfilled);
        RETURN;
    END IF;
    INSERT INTO recurring._arrivals (owner, job_id, scheduled_for, leader, is_backfill, arrived_at)
    VALUES (follower.owner, follower.job_id, run_for, leader, backfilled, at);
    INSERT INTO recurring._wakeups (owner, job) VALUES (follower.owner, follower.name);
    PERFORM recurring._wake_agents();
END $$;

CREATE FUNCTION recurring._start_followers(
    who name, leader text, run_for timestamptz, is_backfill boolean, at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._follow(j, leader, run_for, is_backfill, at)
    FROM recurring._jobs j
    WHERE j.job_id = ANY (ARRAY(SELECT id FROM recurring._followers(who, leader) id)) AND j.owner = who;
END $$;

-- For a backfill: up to max_count instants in a closed range for which all of a follower's leaders have succeeded.
-- Those with a new arrival are left out, because the next tick is about to give them their run.
CREATE FUNCTION recurring._follower_occurrences(
    follower recurring._jobs, since timestamptz, until timestamptz, max_count integer
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    leaders CONSTANT text[] := recurring._leaders(follower);
BEGIN
    RETURN ARRAY(
        SELECT h.scheduled_for FROM recurring._history h
        WHERE h.job = ANY (leaders) AND h.owner = follower.owner AND h.state = 'succeeded' AND NOT h.no_followups
          AND h.scheduled_for BETWEEN since AND until
        GROUP BY h.scheduled_for
        HAVING count(DISTINCT h.job) = cardinality(leaders) AND recurring._follows_at(follower, h.scheduled_for)
        EXCEPT
        SELECT a.scheduled_for FROM recurring._arrivals a
        WHERE a.job_id = follower.job_id AND a.owner = follower.owner AND NOT a.checked
        LIMIT max_count);
END $$;

-- The settings fix how the failed run's times are written in JSON.
CREATE FUNCTION recurring._report_failure(failed recurring._runs, reporter text, at timestamptz) RETURNS void
LANGUAGE plpgsql SET TimeZone = 'UTC' SET IntervalStyle = 'iso_8601' AS $$
BEGIN
    PERFORM recurring._add_run(
        j, 'on_failure', failed.scheduled_for, at, without_followups => true,
        run_args => (SELECT to_jsonb(r) FROM recurring.runs r WHERE r.run_id = failed.run_id AND r.owner = j.owner))
    FROM recurring._jobs j
    WHERE j.name = reporter AND j.owner = failed.owner;
END $$;
-- Joins: jobs with after_all, which get one run for an instant once all their leaders have succeeded for it.
--
-- Two leaders that commit at the same moment cannot see each other, so neither can decide whether it is the last. Each
-- only inserts an arrival and a wake-up. The next tick or claim counts the arrivals under the join's lock, and deletes
-- them in the transaction that adds the run.

-- Whether a job has an unfinished run for an instant. Such a run is nearly always due at that very instant, which the
-- first probe finds without reading the job's backlog.
CREATE FUNCTION recurring._has_unfinished_run(who name, job_name text, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM unnest('{running,ready,waiting}'::text[]) at_stage, unnest('{false,true}'::boolean[]) backfilled,
             LATERAL (SELECT FROM recurring._runs r
                      WHERE r.job = job_name AND r.owner = who AND r.stage = at_stage AND r.is_backfill = backfilled
                        AND r.due_at = instant AND r.scheduled_for = instant AND NOT r.no_followups OFFSET 0) r)
        OR EXISTS (
        SELECT FROM recurring._runs r
        WHERE r.job = job_name AND r.owner = who AND r.scheduled_for = instant AND NOT r.no_followups);
END $$;

-- The leaders of a follower that have no arrival for an instant. Without after_all, that is always its one leader.
CREATE FUNCTION recurring._missing_leaders(follower recurring._jobs, instant timestamptz) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(recurring._leaders(follower))
        EXCEPT
        SELECT a.leader FROM recurring._arrivals a
        WHERE a.job_id = follower.job_id AND a.owner = follower.owner AND a.scheduled_for > '-infinity'
          AND a.scheduled_for = instant
        ORDER BY 1);
END $$;

-- Whether a job's schedule names an instant that its cursor has not reached yet.
CREATE FUNCTION recurring._is_still_to_come(job recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (job.next_run_at <= instant AND job.run_count < job.max_runs AND recurring._is_occurrence(
        (recurring._definition(job)).rule, instant, recurring._holidays(job.owner, job.calendar))) IS TRUE;
EXCEPTION WHEN data_exception THEN
    RETURN false;  -- the server no longer knows the job's zone
END $$;

-- Whether a job may yet succeed for an instant with nobody's help: it has an unfinished run, its schedule will give it
-- one, or it is a follower and the same holds for each leader that it waits for.
CREATE FUNCTION recurring._is_on_its_way(who name, job_name text, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (
        -- A NULL stands for a dead end.
        WITH RECURSIVE needed(name) AS (
            SELECT job_name COLLATE "C"
            UNION
            SELECT unnest((
                SELECT CASE WHEN recurring._has_unfinished_run(who, j.name, instant) THEN '{}'
                            WHEN recurring._leaders(j) IS NULL AND recurring._is_still_to_come(j, instant) THEN '{}'
                            WHEN recurring._leaders(j) IS NOT NULL AND recurring._follows_at(j, instant)
                                THEN recurring._missing_leaders(j, instant)
                            ELSE '{NULL}' END
                FROM recurring._jobs j WHERE j.name = n.name AND j.owner = who))
            FROM needed n)
        SELECT FROM needed n WHERE n.name IS NULL);
END $$;

-- The state of a job's last finished run for an instant. NULL if the history has none.
CREATE FUNCTION recurring._last_state_for(who name, job_name text, instant timestamptz) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT h.state FROM recurring._history h
            WHERE h.job = job_name AND h.owner = who AND h.finished_at >= instant AND h.scheduled_for = instant
              AND NOT h.no_followups
            ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1);
END $$;

-- The latest scheduled_for among a job's pruned runs, or NULL.
CREATE FUNCTION recurring._pruned_until(who name, job_name text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT m.pruned_until FROM recurring._prune_marks m WHERE m.job = job_name AND m.owner = who);
END $$;

-- Where a join stands for an instant:
--   'complete'  all its leaders have succeeded, so it is due a run
--   'waiting'   the missing ones are on their way
--   'stuck'     a missing one is not
--   'repeat'    it has had its run, or that may have been pruned, and only some of its leaders have been run again
-- A leader with no arrival still counts if it has succeeded, as it may have before the join was created.
CREATE FUNCTION recurring._join_state(target recurring._jobs, instant timestamptz, OUT state text, OUT missing text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    without_arrival CONSTANT text[] := recurring._missing_leaders(target, instant);
    leader text;
    stuck boolean := false;
BEGIN
    missing := '{}'::text[];
    FOREACH leader IN ARRAY without_arrival LOOP
        IF recurring._is_on_its_way(target.owner, leader, instant) THEN
            missing := missing || leader;
        -- If the leader's run is not on record, a run of the join shows that it succeeded and has been pruned.
        ELSIF NOT coalesce(recurring._last_state_for(target.owner, leader, instant) = 'succeeded',
                           recurring._run_for(target.owner, target.name, instant, instant) IS NOT NULL) THEN
            missing := missing || leader;
            stuck := true;
        END IF;
    END LOOP;
    state := CASE WHEN stuck THEN 'stuck'
                  WHEN cardinality(missing) > 0 THEN 'waiting'
                  WHEN cardinality(without_arrival) = 0 THEN 'complete'
                  WHEN recurring._run_for(target.owner, target.name, instant, instant) IS NOT NULL
                       OR instant <= recurring._pruned_until(target.owner, target.name) THEN 'repeat'
                  ELSE 'complete' END;
END $$;

-- Looks at a batch of the instants for which a locked join has new arrivals, and adds the runs that are due.
CREATE FUNCTION recurring._advance_joins(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 1000;
    instants CONSTANT timestamptz[] := ARRAY(
        SELECT a.scheduled_for FROM recurring._arrivals a
        WHERE a.job_id = target.job_id AND a.owner = target.owner AND NOT a.checked LIMIT batch);
    found_one record;
BEGIN
    -- The states and the rows come from one snapshot. An arrival that commits later keeps its own wake-up.
    FOR found_one IN
        SELECT i.instant, (recurring._join_state(target, i.instant)).state, a.places, a.is_backfill
        FROM (SELECT DISTINCT unnest(instants) AS instant ORDER BY 1) i, LATERAL (
            SELECT array_agg(a.ctid) AS places, bool_or(a.is_backfill) AS is_backfill FROM recurring._arrivals a
            WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity'
              AND a.scheduled_for = i.instant) a
    LOOP
        IF found_one.state IN ('waiting', 'stuck') THEN
            UPDATE recurring._arrivals a SET checked = true WHERE a.ctid = ANY (found_one.places);
            CONTINUE;
        END IF;
        DELETE FROM recurring._arrivals a WHERE a.ctid = ANY (found_one.places);
        IF found_one.state = 'complete' AND recurring._follows_at(target, found_one.instant) THEN
            PERFORM recurring._add_run(target, 'after', found_one.instant, at, backfilled => found_one.is_backfill);
        END IF;
    END LOOP;
    IF cardinality(instants) = batch THEN
        INSERT INTO recurring._wakeups (owner, job) VALUES (target.owner, target.name);
    END IF;
END $$;

-- After a locked join's leaders have changed: drops the arrivals of those that it no longer has, and has the rest
-- counted again by the next _advance_joins.
CREATE FUNCTION recurring._recount_arrivals(target recurring._jobs, leaders text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._arrivals a
    WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity'
      AND (a.leader = ANY (leaders)) IS NOT TRUE;
    UPDATE recurring._arrivals a SET checked = false
    WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity';
END $$;

-- A leader whose transaction is older than a change of its followers goes by the old links. It can complete a join
-- without leaving an arrival, or leave one for a job that is no longer a join. No wake-up follows that up, so each
-- sweep looks at the owner's newest hundred arrivals.
CREATE FUNCTION recurring._advance_overlooked_joins(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    target recurring._jobs;
BEGIN
    FOR target IN
        SELECT * FROM recurring._jobs t
        WHERE t.owner = who AND t.job_id = ANY (ARRAY(
            SELECT a.job_id
            FROM (SELECT a.job_id, a.scheduled_for FROM recurring._arrivals a
                  WHERE a.owner = who AND a.arrived_at > '-infinity' ORDER BY a.arrived_at DESC LIMIT 100) a
            WHERE (SELECT (recurring._join_state(j, a.scheduled_for)).state = 'complete' FROM recurring._jobs j
                   WHERE j.job_id = a.job_id AND j.owner = who)))
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM recurring._recount_arrivals(target, recurring._leaders(target));
        PERFORM recurring._advance_joins(target, at);
    END LOOP;
END $$;

-- For health: the instants at which an owner's joins are stuck, of each join's newest hundred arrivals. Like a failure,
-- one is reported until its job next succeeds.
CREATE FUNCTION recurring._stuck_joins(who name) RETURNS TABLE (job text, scheduled_for timestamptz, missing text[])
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT (j.job).name COLLATE "default", a.scheduled_for, s.missing COLLATE "default"
    FROM (SELECT j AS job FROM recurring._jobs j WHERE j.after_all IS NOT NULL AND j.owner = who OFFSET 0) j,
         LATERAL (SELECT a.scheduled_for
                  FROM (SELECT a.scheduled_for, a.arrived_at FROM recurring._arrivals a
                        WHERE a.job_id = (j.job).job_id AND a.owner = who AND a.scheduled_for > '-infinity'
                        ORDER BY a.scheduled_for DESC LIMIT 100) a
                  GROUP BY a.scheduled_for
                  HAVING (SELECT true FROM recurring._history h
                          WHERE h.job = (j.job).name AND h.owner = who AND h.finished_at > max(a.arrived_at)
                            AND h.state = 'succeeded' LIMIT 1) IS NULL) a,
         recurring._join_state(j.job, a.scheduled_for) s
    WHERE s.state = 'stuck';
END $$;
-- When a run may start. It becomes ready once all of these hold:
--   * its due_at has come;
--   * its job is not paused, unless the run is a manual one;
--   * unless the job allows overlap, no other run of it is ready or running, and this one is first in line: a retry
--     comes first, then the earliest due, and backfills last. Under overlap => 'replace' the newest first cancels the
--     others. With overlap, a long line becomes ready a thousand at a time;
--   * it is not parked after crashes of the server: see 55_crashes.
-- A job's runs become ready only under that job's lock: here, or in the tick that makes them.
--
-- A ready run then starts when a worker claims it (35_pick), which needs all of these:
--   * pause_all is off, and its queue is neither paused nor full;
--   * its deadline has not passed: see _when_ready. If it has, the run is skipped or fails.
-- SQL that was claimed ahead is checked once more for a cancel or a pause, just before it begins: see 65_batch.

-- Sets a timer for a run that is not due yet. The wake-up that is being processed may have been its only one.
CREATE FUNCTION recurring._wake_when_due(run recurring._runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._wakeups (owner, job, run_id, wake_at, ordinal)
    SELECT run.owner, run.job, run.run_id, run.due_at, run.run_id WHERE isfinite(run.due_at);
END $$;

-- Removes the timers of a run that no longer waits for its due_at, which may be years away.
CREATE FUNCTION recurring._drop_timer(run recurring._runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._wakeups t WHERE t.ctid = ANY (ARRAY(
        SELECT w.ctid FROM recurring._wakeups w
        WHERE w.owner = run.owner AND w.wake_at = run.due_at AND w.ordinal = run.run_id AND w.run_id = run.run_id
        FOR UPDATE SKIP LOCKED));
END $$;

-- The last instant at which start_within lets a run start. NULL for a run that someone asked for by hand, and for the
-- later steps of its pipeline.
CREATE FUNCTION recurring._window_end(
    who name, job_name text, run_origin text, run_for timestamptz, start_within interval
) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    by_hand CONSTANT text[] := '{manual,retry,backfill}'::text[];
BEGIN
    IF run_origin = ANY (by_hand) THEN
        RETURN NULL;
    ELSIF run_origin = 'after' THEN
        IF EXISTS (SELECT FROM recurring._upstream_runs(who, job_name, run_for) u WHERE u.origin = ANY (by_hand)) THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN run_for + start_within;
END $$;

-- The columns that a run gets from a definition when it becomes ready. The tick uses this too. The deadline,
-- expires_at, is the end of the grace under missed => 'skip', or that of start_within.
CREATE FUNCTION recurring._when_ready(
    who name, of_definition bigint, run_origin text, attempts integer, run_for timestamptz
) RETURNS TABLE (
    queue text, lane text, priority integer, handler text, rerun_lost boolean, exclusive boolean,
    expires_at timestamptz, merged boolean
)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT d.queue, d.lane, d.priority, coalesce(d.handler, ''), d.reruns, d.name IS NOT NULL AND d.overlap <> 'allow',
           least(CASE WHEN d.missed = 'skip' AND run_origin = 'schedule' AND attempts = 0
                      THEN run_for + (d.rule).shift + d.grace END,
                 CASE WHEN d.start_within IS NOT NULL
                      THEN recurring._window_end(who, d.name, run_origin, run_for, d.start_within) END),
           CASE WHEN d.queue = 'default' THEN false ELSE NOT recurring._is_configured(who, d.queue) END
    FROM recurring._definitions d WHERE d.definition_id = of_definition AND d.owner = who OFFSET 0;
END;

-- Makes waiting runs ready: a job's with its present definition, or with NULL each with its own. A run that another
-- transaction has locked is passed over: that transaction also holds its job, or the run's wake-up is still there.
CREATE FUNCTION recurring._make_ready(who name, run_ids bigint[], present_id bigint, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH ready AS (
        UPDATE recurring._runs r
        SET stage = 'ready', ready_at = at, definition_id = coalesce(present_id, r.definition_id),
            (queue, lane, priority, handler, rerun_lost, exclusive, expires_at, merged) = (
                SELECT * FROM recurring._when_ready(
                    who, CASE WHEN present_id IS NULL THEN r.definition_id ELSE present_id END, r.origin, r.attempt,
                    r.scheduled_for))
        WHERE r.owner = who AND r.run_id = ANY (ARRAY(
            SELECT w.run_id FROM recurring._runs w
            WHERE w.run_id = ANY (run_ids) AND w.owner = who AND w.lane IS NULL AND w.token IS NULL
            FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING r.run_id, r.job, r.expires_at
    )
    INSERT INTO recurring._wakeups (owner, job, run_id, wake_at)
    SELECT who, r.job, r.run_id, r.expires_at + interval '1 microsecond' FROM ready r WHERE r.expires_at IS NOT NULL;
    PERFORM recurring._wake_agents();
END $$;

-- Locks a job's ready runs without waiting, and returns whether it got them all.
CREATE FUNCTION recurring._lock_ready_runs(who name, job_name text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM recurring._runs_at(who, job_name, '{ready}') r
        WHERE (SELECT true FROM recurring._runs l WHERE l.run_id = r.run_id AND l.owner = who
               FOR NO KEY UPDATE SKIP LOCKED) IS NULL);
END $$;

-- Takes a job's ready runs out of the claim index, so that _promote_runs decides anew which may start.
CREATE FUNCTION recurring._demote_runs(who name, job_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r
    SET stage = recurring._waiting_stage(r.attempt), lane = NULL, exclusive = false, expires_at = NULL
    WHERE r.job = job_name AND r.owner = who AND r.stage = 'ready';
    INSERT INTO recurring._wakeups (owner, job) VALUES (who, job_name);
END $$;

-- Whether a run blocks its job's next occurrences: the time at which that run was enqueued, or NULL if there is none.
-- A run that has started blocks them. One that has not started blocks them only under missed => 'all'; otherwise a
-- newer occurrence replaces it. For a backfill the time is infinity, so that overlap => 'skip' drops nothing for it.
CREATE FUNCTION recurring._blocked_since(who name, job_name text, missed text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT CASE WHEN r.is_backfill THEN 'infinity' ELSE r.enqueued_at END
         FROM recurring._runs_at(who, job_name, '{running,retrying,ready}') r WHERE r.attempt > 0 LIMIT 1),
        (SELECT r.enqueued_at FROM recurring._runs_at(who, job_name, '{ready,waiting}', '{false}') r
         WHERE missed = 'all' AND r.origin = 'schedule' LIMIT 1));
END $$;

-- The first of a job's runs at one stage. Of a paused job, only manual runs count.
CREATE FUNCTION recurring._first_in_line(target recurring._jobs, at_stage text) RETURNS recurring._runs
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- Compared with <=, this bounds the index scan, and spares a paused job the walk through its backfills.
    with_backfills CONSTANT boolean := NOT target.paused;
    first recurring._runs;
BEGIN
    SELECT * INTO first FROM recurring._runs r
    WHERE r.job = target.name AND r.owner = target.owner AND r.stage = at_stage AND r.job_id = target.job_id
      AND r.is_backfill <= with_backfills
      AND (NOT target.paused OR r.origin = 'manual')
    ORDER BY r.is_backfill, r.due_at, r.run_id LIMIT 1;
    RETURN first;
END $$;

-- Promotes the first in line of a job that allows no overlap. A backfill that is ready but has not started yields its
-- place to a scheduled run.
CREATE FUNCTION recurring._promote_next(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ahead record;
    first recurring._runs;
BEGIN
    SELECT r.run_id, r.is_backfill AND r.attempt = 0 AS yields INTO ahead
    FROM recurring._runs_at(target.owner, target.name, '{running,ready}') r LIMIT 1;
    IF FOUND AND NOT ahead.yields THEN
        RETURN;
    END IF;

    first := recurring._first_in_line(target, 'retrying');
    IF first.run_id IS NULL THEN
        first := recurring._first_in_line(target, 'waiting');
    END IF;
    IF first.due_at > at THEN
        PERFORM recurring._wake_when_due(first);
        RETURN;
    END IF;
    -- A backfill also waits for an occurrence that is due, or it would keep the job busy until it ends.
    IF first.run_id IS NULL OR first.is_backfill AND first.attempt = 0
       AND (ahead.yields OR target.due_at <= at AND target.run_count < target.max_runs) THEN
        RETURN;
    END IF;

    IF ahead.yields THEN
        UPDATE recurring._runs r SET stage = 'waiting', lane = NULL, exclusive = false
        WHERE r.owner = target.owner AND r.run_id = (
            SELECT a.run_id FROM recurring._runs a WHERE a.run_id = ahead.run_id AND a.owner = target.owner
              AND a.attempt = 0 FOR NO KEY UPDATE SKIP LOCKED);
        IF NOT FOUND THEN
            RETURN;  -- claimed just now
        END IF;
    END IF;
    PERFORM recurring._make_ready(target.owner, ARRAY[first.run_id], target.definition_id, at);
END $$;

-- Promotes the due runs of a job that allows overlap. A long backfill goes in a thousand at a time, and is topped up
-- by the wake-ups of its runs as they end.
CREATE FUNCTION recurring._promote_all(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    due CONSTANT bigint[] := ARRAY(
        SELECT r.run_id
        FROM (SELECT backfills FROM unnest('{false,true}'::boolean[]) backfills
              WHERE NOT (backfills AND target.paused) AND (
                  SELECT true FROM recurring._runs_at(target.owner, target.name, '{ready}', ARRAY[backfills])
                  OFFSET 99 LIMIT 1) IS NULL OFFSET 0) b,
             unnest('{waiting,retrying}'::text[]) at_stage,
             LATERAL (SELECT r.run_id FROM recurring._runs r
                      WHERE r.job = target.name AND r.owner = target.owner AND r.stage = at_stage
                        AND r.is_backfill = b.backfills AND r.due_at <= at AND r.job_id = target.job_id
                        AND (NOT target.paused OR r.origin = 'manual')
                      ORDER BY r.due_at, r.run_id LIMIT 1000) r);
BEGIN
    IF cardinality(due) > 0 THEN
        PERFORM recurring._make_ready(target.owner, due, target.definition_id, at);
    END IF;
    PERFORM recurring._wake_when_due(first)
    FROM unnest('{waiting,retrying}'::text[]) at_stage, recurring._first_in_line(target, at_stage) first
    WHERE first.due_at > at;
END $$;

-- Under overlap => 'replace', the newest run that is due cancels the job's older ones. It starts once they are gone.
-- The retry of an older instant waits its turn. Backfills neither replace nor are replaced.
CREATE FUNCTION recurring._cancel_replaced(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    newest recurring._runs;
    why text;
    older recurring._runs;
BEGIN
    SELECT * INTO newest FROM recurring._runs_at(target.owner, target.name, '{waiting}', '{false}', at) r
    WHERE r.job_id = target.job_id AND (NOT target.paused OR r.origin = 'manual')
    ORDER BY r.scheduled_for DESC, r.run_id DESC LIMIT 1;
    why := format('replaced by run %s', newest.run_id);
    FOR older IN
        SELECT * FROM recurring._runs_at(target.owner, target.name, '{waiting,retrying,ready,running}', '{false}') r
        WHERE r.run_id < newest.run_id AND r.scheduled_for <= newest.scheduled_for
    LOOP
        PERFORM FROM recurring._runs r
        WHERE r.run_id = older.run_id AND r.owner = older.owner AND r.token IS NULL FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            PERFORM recurring._finish(older.owner, older.run_id, NULL, 'cancelled', NULL, why, at);
        ELSE
            PERFORM recurring._request_cancel(older, why);
        END IF;
    END LOOP;
END $$;

-- Unblocks a locked job, and promotes those of its runs that may start. The cost does not grow with their number.
CREATE FUNCTION recurring._promote_runs(target recurring._jobs, overlap text, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- The row is written even if it is not blocked. A transaction with an older snapshot that changes the job then gets
    -- a serialization failure, where it would have overlooked these runs.
    UPDATE recurring._jobs j SET blocked = false WHERE j.job_id = target.job_id AND j.owner = target.owner;
    IF overlap = 'allow' THEN
        PERFORM recurring._promote_all(target, at);
        RETURN;
    ELSIF overlap = 'replace' THEN
        PERFORM recurring._cancel_replaced(target, at);
    END IF;
    PERFORM recurring._promote_next(target, at);
END $$;
-- Choosing the ready runs that a claim starts.
--
-- A line is the ready runs that the same workers can take: those of one queue, lane and handler, in the order of
-- priority and due time. A claim finds the head of each line with one index probe, and merges the lines that it can
-- take. So it never reads another queue's backlog, or that of a handler that its worker lacks.
--
-- A worker for any queue would need a probe for each queue. So runs are also in a second index that leaves the queue
-- out, and make "merged" lines there. The default queue stays out of it, which spares most runs an index entry, and so
-- do the queues that set_queue may have limited.

CREATE TYPE recurring._line AS (
    queue       text COLLATE "C",  -- NULL for a merged line
    lane        text COLLATE "C",
    handler     text COLLATE "C",
    priority    integer,           -- these four are the place of its head
    is_backfill boolean,
    due_at      timestamptz,
    run_id      bigint
);

-- A run that a claim has locked. Its first four fields sort as the lines do.
CREATE TYPE recurring._picked AS (
    priority     integer,
    is_backfill  boolean,
    due_at       timestamptz,
    run_id       bigint,
    prefetchable boolean  -- a first attempt of transactional SQL with no deadline, which is rerun if lost
);

CREATE FUNCTION recurring._lanes(handlers text[], take_sql boolean) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN take_sql IS NOT FALSE THEN '{inline,sql}'::text[] ELSE '{}' END
    || CASE WHEN cardinality(handlers) = 0 THEN '{}'::text[] ELSE '{handler}' END;

-- The queues that hold ready runs, with one index probe for each.
CREATE FUNCTION recurring._ready_queues(who name) RETURNS SETOF text
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE found(queue) AS (
        SELECT '' COLLATE "C"
        UNION ALL
        SELECT (SELECT r.queue FROM recurring._runs r WHERE r.lane IS NOT NULL AND r.owner = who AND r.queue > f.queue
                ORDER BY r.queue LIMIT 1)
        FROM found f WHERE f.queue IS NOT NULL)
    SELECT f.queue FROM found f WHERE f.queue <> '';
END;

-- The lines of some queues, and on request the merged ones.
CREATE FUNCTION recurring._ready_lines(who name, queues text[], with_merged boolean) RETURNS SETOF recurring._line
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE own(queue, lane, handler, priority, is_backfill, due_at, run_id) AS (
        SELECT q COLLATE "C", '' COLLATE "C", '' COLLATE "C", 0, false, NULL::timestamptz, NULL::bigint
        FROM unnest(queues) q
        UNION ALL
        SELECT r.* FROM own l, LATERAL (
            SELECT r.queue, r.lane, r.handler, r.priority, r.is_backfill, r.due_at, r.run_id FROM recurring._runs r
            WHERE r.owner = who AND r.queue = l.queue AND r.lane IS NOT NULL
              AND (r.lane, r.handler) > (l.lane, l.handler)
            ORDER BY r.lane, r.handler, r.priority, r.is_backfill, r.due_at, r.run_id LIMIT 1) r
    ), merged(queue, lane, handler, priority, is_backfill, due_at, run_id) AS (
        SELECT NULL::text COLLATE "C", '' COLLATE "C", '' COLLATE "C", 0, false, NULL::timestamptz, NULL::bigint
        WHERE with_merged
        UNION ALL
        SELECT l.queue, r.* FROM merged l, LATERAL (
            SELECT r.lane, r.handler, r.priority, r.is_backfill, r.due_at, r.run_id FROM recurring._runs r
            WHERE r.owner = who AND r.merged AND r.lane IS NOT NULL AND (r.lane, r.handler) > (l.lane, l.handler)
            ORDER BY r.lane, r.handler, r.priority, r.is_backfill, r.due_at, r.run_id LIMIT 1) r
    )
    SELECT l.* FROM (TABLE own UNION ALL TABLE merged) l WHERE l.run_id IS NOT NULL;
END;

-- The first runs of a line, not locked. "unmerged" are the queues that have lines of their own. One of their runs
-- is in a merged line too if it became ready while set_queue was at work.
CREATE FUNCTION recurring._front_of(who name, line recurring._line, size bigint, unmerged text[], at timestamptz)
RETURNS TABLE (place tid, priority integer, is_backfill boolean, due_at timestamptz, run_id bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    (SELECT r.ctid, r.priority, r.is_backfill, r.due_at, r.run_id FROM recurring._runs r
     WHERE r.owner = who AND r.queue = (line).queue AND r.lane = (line).lane AND r.handler = (line).handler
       AND (r.priority, r.is_backfill, r.due_at, r.run_id)
           >= ((line).priority, (line).is_backfill, (line).due_at, (line).run_id)
       AND (r.expires_at < at) IS NOT TRUE
     ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT size)
    UNION ALL
    (SELECT r.ctid, r.priority, r.is_backfill, r.due_at, r.run_id FROM recurring._runs r
     WHERE (line).queue IS NULL AND r.owner = who AND r.merged AND r.lane = (line).lane AND r.handler = (line).handler
       AND (r.priority, r.is_backfill, r.due_at, r.run_id)
           >= ((line).priority, (line).is_backfill, (line).due_at, (line).run_id)
       AND (r.expires_at < at) IS NOT TRUE AND r.queue <> ALL (unmerged)
     ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT size);
END;

-- Processes the wake-ups that are due, and finds the lines of some queues; NULL means all.
CREATE FUNCTION recurring._find_lines(who name, queues text[], unmerged text[], at timestamptz)
RETURNS recurring._line[]
LANGUAGE plpgsql AS $$
DECLARE
    scope CONSTANT text := who || coalesce(queues::text, '');
    partial CONSTANT recurring._scan_start := recurring._partial_scan('claim', scope, at);
    read_before bigint;
    lines recurring._line[];
BEGIN
    IF EXISTS (SELECT FROM recurring._first_wakeup(who, partial.since, at)) THEN
        -- Priority counts only among ready runs, so all that have come due go in first, within a bound.
        FOR _round IN 1 .. 20 LOOP
            EXIT WHEN NOT recurring._process_wakeups(who, at, partial.since);
        END LOOP;
    END IF;
    IF partial.lines IS NOT NULL THEN
        RETURN ARRAY(SELECT jsonb_populate_recordset(NULL::recurring._line, partial.lines));
    END IF;

    -- A scan marks the dead entries that no snapshot needs, so only a second long one shows an old snapshot.
    FOR _pass IN 1 .. 2 LOOP
        read_before := recurring._entries_read();
        lines := ARRAY(SELECT l FROM recurring._ready_lines(who, coalesce(queues, unmerged), queues IS NULL) l);
        IF cardinality(lines) = 0 OR NOT recurring._scan_was_long(read_before) THEN
            RETURN lines;
        END IF;
    END LOOP;
    PERFORM recurring._allow_partial_scans('claim', scope, at, to_jsonb(lines));
    RETURN lines;
END $$;

-- Locks the best runs of some lines, and returns them in order. Only the runs that it takes get locked. If other
-- transactions hold those in front, it looks further.
CREATE FUNCTION recurring._lock_best(who name, lines recurring._line[], wanted bigint, unmerged text[], at timestamptz)
RETURNS recurring._picked[]
LANGUAGE plpgsql AS $$
DECLARE
    depth bigint := wanted;
    seen bigint;
    picked recurring._picked[];
BEGIN
    LOOP
        WITH candidate AS MATERIALIZED (
            SELECT r.place FROM unnest(lines) l, recurring._front_of(who, l, depth, unmerged, at) r
            ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT depth)
        SELECT (SELECT count(*) FROM candidate), ARRAY(
            SELECT r.run FROM candidate c, LATERAL (
                SELECT ROW(r.priority, r.is_backfill, r.due_at, r.run_id,
                           r.lane = 'inline' AND r.rerun_lost AND r.attempt = 0 AND r.expires_at IS NULL
                       )::recurring._picked AS run
                FROM recurring._runs r
                WHERE r.ctid = c.place AND r.stage = 'ready'
                  -- The call may have waited for a table's lock since it read the clock.
                  AND (r.expires_at IS NULL OR r.expires_at >= recurring._now())
                  AND (r.job = ANY (ARRAY(SELECT p.job FROM recurring._pause_requests p WHERE p.owner = who)))
                      IS NOT TRUE
                FOR NO KEY UPDATE SKIP LOCKED) r
            LIMIT wanted)
        INTO seen, picked;
        EXIT WHEN seen < depth OR cardinality(picked) = wanted;
        depth := depth * 4;
    END LOOP;
    RETURN picked;
END $$;
-- Limits on how many runs of a queue may be running. They are exact, because a claim counts a queue's running runs
-- only while it holds the lock on that queue's row.

-- The running runs of each queue that has any.
CREATE FUNCTION recurring._running_by_queue(who name) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(c.queue, c.running), '{}')
            FROM (SELECT r.queue, count(*) AS running FROM recurring._runs r
                  WHERE r.running_id IS NOT NULL AND r.owner IS NOT DISTINCT FROM who GROUP BY r.queue) c);
END $$;

-- How many more of a queue's runs may start. NULL means any number.
CREATE FUNCTION recurring._room(queue recurring._queues, running jsonb) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN (queue).paused THEN 0
            ELSE (queue).max_running - coalesce((running ->> (queue).name)::bigint, 0) END;

-- Why a queue starts nothing, in the words of runs.waiting_for. NULL if it has room.
CREATE FUNCTION recurring._queue_holds(who name, queue text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN q.paused THEN format('the queue %s: it is paused', q.name)
                        WHEN recurring._room(q, recurring._running_by_queue(who)) <= 0
                        THEN format('room in the queue %s: at most %s may run at once', q.name, q.max_running) END
            FROM recurring._queues q WHERE q.owner = who AND q.name = queue);
END $$;

-- As _lock_best, where some queues are paused or have a limit.
CREATE FUNCTION recurring._lock_best_within_limits(
    who name, lines recurring._line[], wanted bigint, unmerged text[], restricted text[], at timestamptz
) RETURNS recurring._picked[]
LANGUAGE plpgsql AS $$
DECLARE
    picked recurring._picked[] := '{}'::recurring._picked[];
    before_lock jsonb;
    running jsonb;
    limited record;
    queue recurring._queues;
    locked integer := 0;
BEGIN
    FOR limited IN
        SELECT l.queue, array_agg(l) AS lines FROM unnest(lines) l WHERE l.queue = ANY (restricted) GROUP BY l.queue
        ORDER BY min(ARRAY[l.priority, l.is_backfill::integer, date_part('epoch', l.due_at)])
    LOOP
        IF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
            PERFORM recurring._refuse('transaction_isolation', current_setting('transaction_isolation'),
                'an older snapshot cannot count the running runs of a queue with a limit', 'Claim at READ COMMITTED.',
                '55000');
        END IF;
        -- The first count only spares full queues the lock. The one under the lock is the one that holds.
        before_lock := coalesce(before_lock, recurring._running_by_queue(who));
        SELECT * INTO queue FROM recurring._queues q
        WHERE q.owner = who AND q.name = limited.queue AND recurring._room(q, before_lock) > 0
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        running := recurring._running_by_queue(who);
        picked := picked || recurring._lock_best(
            who, limited.lines, least(greatest(recurring._room(queue, running), 0), wanted), unmerged, at);
        -- The best runs are all in the queues with the best heads, so no more queues are needed than runs.
        locked := locked + 1;
        EXIT WHEN locked >= wanted AND cardinality(picked) >= wanted;
    END LOOP;
    IF cardinality(picked) > 0 THEN
        -- Another claim may pass over these queues meanwhile, and must look again.
        PERFORM recurring._wake_agents();
    END IF;

    -- From the other queues, lock only as many as belong among the best.
    lines := ARRAY(SELECT l FROM unnest(lines) l WHERE (l.queue = ANY (restricted)) IS NOT TRUE);
    picked := picked || recurring._lock_best(who, lines, (
        SELECT count(r.place) FROM (
            SELECT r.* FROM unnest(lines) l, recurring._front_of(who, l, wanted, unmerged, at) r
            UNION ALL
            SELECT NULL, p.priority, p.is_backfill, p.due_at, p.run_id FROM unnest(picked) p
            ORDER BY priority, is_backfill, due_at, run_id LIMIT wanted) r), unmerged, at);
    RETURN ARRAY(SELECT p FROM unnest(picked) p ORDER BY p LIMIT wanted);
END $$;

-- Takes a newly configured queue's runs out of the merged lines, so that claims need not read past them.
CREATE FUNCTION recurring._unmerge_queue(who name, in_queue text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs u SET merged = false WHERE u.ctid = ANY (ARRAY(
        SELECT r.ctid FROM recurring._runs r
        WHERE r.owner = who AND r.queue = in_queue AND r.lane IS NOT NULL AND r.merged IS NOT FALSE
        FOR NO KEY UPDATE SKIP LOCKED));
END $$;
-- Starting attempts: a claim picks runs, and starts them in the same transaction.

-- Locks the best ready runs, and returns their ids in order. Up to "spare" more follow, for as long as the next in
-- line can be prefetched.
CREATE FUNCTION recurring._pick_runs(
    who name, max_count integer, spare integer, queues text[], lanes text[], handlers text[], at timestamptz
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    wanted CONSTANT bigint := max_count::bigint + spare;
    paused boolean;
    unmerged text[];
    restricted text[];
    lines recurring._line[];
    picked recurring._picked[];
    run_ids bigint[];
    prefetchable boolean[];
BEGIN
    SELECT (SELECT o.paused FROM recurring._owners o WHERE o.owner = who),
           array_agg(q.name) FILTER (WHERE q.name <> 'default') || text 'default',
           array_agg(q.name) FILTER (WHERE q.paused OR q.max_running IS NOT NULL)
    INTO paused, unmerged, restricted FROM recurring._queues q WHERE q.owner = who;
    IF paused THEN
        RETURN '{}'::bigint[];
    END IF;
    lines := recurring._find_lines(who, queues, unmerged, at);
    IF cardinality(lines) = 0 THEN
        RETURN '{}'::bigint[];
    END IF;
    lines := ARRAY(
        SELECT DISTINCT l FROM unnest(lines) l
        WHERE l.lane = ANY (lanes) AND (l.handler = '' OR handlers IS NULL OR l.handler = ANY (handlers)));
    picked := CASE WHEN restricted IS NULL THEN recurring._lock_best(who, lines, wanted, unmerged, at)
                   ELSE recurring._lock_best_within_limits(who, lines, wanted, unmerged, restricted, at) END;

    SELECT array_agg(p.run_id), array_agg(p.prefetchable) INTO run_ids, prefetchable FROM unnest(picked) p;
    IF cardinality(run_ids) > max_count THEN
        RETURN run_ids[:coalesce(array_position(prefetchable, false, max_count + 1) - 1, cardinality(run_ids))];
    END IF;
    RETURN coalesce(run_ids, '{}');
END $$;

-- Starts attempts on runs that _pick_runs has locked, and returns their tokens in the same order.
CREATE FUNCTION recurring._start(
    who name, run_ids bigint[], by_agent text, lease interval, is_inline boolean, at timestamptz
) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    tokens uuid[];
BEGIN
    WITH started AS (
        UPDATE recurring._runs r
        SET stage = 'running', running_id = r.run_id, lane = NULL, token = gen_random_uuid(), attempt = r.attempt + 1,
            agent = by_agent, started_at = at
        WHERE r.run_id = ANY (run_ids) AND r.owner = who
        RETURNING r.run_id, r.token, r.priority, r.is_backfill, r.due_at
    ), leased AS (
        INSERT INTO recurring._leases (token, run_id, expires_at, inline, owner)
        SELECT s.token, s.run_id, at + lease, is_inline, who FROM started s
    )
    SELECT array_agg(s.token ORDER BY s.priority, s.is_backfill, s.due_at, s.run_id) INTO tokens FROM started s;
    RETURN tokens;
END $$;
-- Attempts that end without success.

CREATE FUNCTION recurring._refuse_token(stale_run bigint, stale_token uuid) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._refuse('token', stale_token::text, format('it does not hold run %s', stale_run),
        'The attempt has ended, or its lease ran out. Stop the work; recurring.attempts shows what was recorded.',
        '55000');
END $$;

-- Puts a running run back to wait, with the counts and the due time that it carries.
CREATE FUNCTION recurring._requeue(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r
    SET stage = recurring._waiting_stage(run.attempt), running_id = NULL, token = NULL,
        exclusive = false, expires_at = NULL, due_at = run.due_at, attempt = run.attempt, started_at = run.started_at,
        agent = run.agent, failures = run.failures, losses = run.losses, conflicts = run.conflicts,
        crashes = run.crashes, parked = run.parked, has_turn = false
    WHERE r.run_id = run.run_id AND r.owner = run.owner;
    INSERT INTO recurring._wakeups (owner, job, run_id, token) VALUES (run.owner, run.job, run.run_id, run.token);
    IF run.due_at > at THEN
        PERFORM recurring._wake_when_due(run);
    END IF;
    PERFORM recurring._wake_agents(run.due_at, at);
END $$;

-- The definition that a run's next attempt would use. All NULL if its job is gone.
CREATE FUNCTION recurring._present_definition(run recurring._runs) RETURNS recurring._definitions
LANGUAGE plpgsql STABLE AS $$
DECLARE
    present recurring._definitions;
BEGIN
    SELECT * INTO present FROM recurring._definitions d
    WHERE d.owner = run.owner AND d.definition_id = CASE WHEN run.job IS NULL THEN run.definition_id ELSE
        (SELECT j.definition_id FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner) END;
    RETURN present;
END $$;

-- Fails a locked run for good, and does what its job asks for then. A run that was never tried pauses nothing.
CREATE FUNCTION recurring._fail_run(
    run recurring._runs, present recurring._definitions, why text, printed text, at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._finish(
        run.owner, run.run_id, run.token, 'failed', recurring._tail(printed), recurring._tail(why), at);
    IF present.pause_on_failure AND run.attempt > 0 THEN
        PERFORM recurring._pause_after_failure(run, at);
    END IF;
    IF present.on_failure IS NOT NULL AND NOT run.no_followups THEN
        PERFORM recurring._report_failure(run, present.on_failure, at);
    END IF;
END $$;

CREATE FUNCTION recurring._too_late(start_within interval) RETURNS text
LANGUAGE sql STABLE
RETURN format('start_within allows no attempt later than %s after its scheduled time',
              recurring._duration_text(start_within));

-- Records how a locked run's attempt ended, and either fails the run or has it tried again. The cause is 'error',
-- 'final' (an error after which the run must not be retried), 'conflict' (a serialization failure or a deadlock) or
-- 'lost'.
CREATE FUNCTION recurring._end_attempt(
    run recurring._runs, cause text, why text, printed text, at timestamptz, retry_after interval DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    free_losses CONSTANT integer := 4;
    free_conflicts CONSTANT integer := 5;
    cancelled CONSTANT boolean := recurring._cancel_requested(run.owner, run.run_id);
    present CONSTANT recurring._definitions := recurring._present_definition(run);
    output CONSTANT text := coalesce(printed, recurring._live_output(run.owner, run.token));
    error text := CASE WHEN cancelled THEN coalesce(recurring._cancel_reason(run.owner, run.run_id), why) ELSE why END;
    used record;  -- of the definition that the attempt ran with
    ending text;
    again boolean;
BEGIN
    SELECT d.timeout, d.in_transaction INTO used FROM recurring._definitions d
    WHERE d.definition_id = run.definition_id AND d.owner = run.owner;
    ending := CASE WHEN cause = 'lost' THEN 'lost'
                   WHEN cancelled THEN 'cancelled'
                   WHEN at >= run.started_at + used.timeout THEN 'timed_out'
                   ELSE 'failed' END;
    INSERT INTO recurring._attempts (
        run_id, owner, attempt, agent, started_at, finished_at, outcome, transactional, output, error)
    VALUES (run.run_id, run.owner, run.attempt, run.agent, run.started_at, at, ending, used.in_transaction,
            recurring._tail(output), recurring._tail(error));

    run.losses := run.losses + (ending = 'lost')::integer;
    run.crashes := run.crashes + (ending = 'lost' AND recurring._crashed_since(run.started_at))::integer;
    IF ending = 'lost' AND (run.losses <= free_losses OR NOT present.reruns) THEN
        again := present.reruns;
    ELSIF ending = 'failed' AND cause = 'conflict' AND used.in_transaction AND run.conflicts < free_conflicts THEN
        run.conflicts := run.conflicts + 1;
        again := present.definition_id IS NOT NULL;
    ELSE
        run.failures := run.failures + 1;
        again := run.failures < present.max_attempts AND cause <> 'final';
        run.due_at := at + coalesce(
            retry_after, present.retry_delay, make_interval(secs => 5 + least(run.failures, 200) ^ 4));
    END IF;
    IF again AND present.start_within IS NOT NULL AND greatest(run.due_at, at)
       > recurring._window_end(run.owner, run.job, run.origin, run.scheduled_for, present.start_within) THEN
        again := false;
        error := concat_ws(E'\n', error, format('Not tried again: %s.', recurring._too_late(present.start_within)));
    END IF;

    IF cancelled THEN
        PERFORM recurring._finish(
            run.owner, run.run_id, run.token, 'cancelled', recurring._tail(output), recurring._tail(error), at);
    ELSIF again AND ending = 'lost' AND run.crashes > 1 THEN
        run.parked := true;
        run.due_at := 'infinity'::timestamptz;
        PERFORM recurring._requeue(run, at);
    ELSIF again THEN
        PERFORM recurring._requeue(run, at);
    ELSE
        PERFORM recurring._fail_run(run, present, CASE WHEN ending = 'lost' AND NOT used.in_transaction
            THEN 'lost, so it may have been done in part: ' || error ELSE error END, output, at);
    END IF;
END $$;
-- Runs that were lost in several crashes of the server.
--
-- A job whose backend is killed, as for memory, restarts the server and takes every other running job with it. Rerun
-- together, they would all be lost again until they all fail. So after a second crash they take turns, the quickest
-- first, and only the culprit goes on losing attempts.

-- Crash recovery resets the server's statistics, and an orderly restart keeps them.
CREATE FUNCTION recurring._crashed_since(instant timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN (pg_stat_get_bgwriter_stat_reset_time() > instant) IS TRUE
    AND (current_setting('recurring.now', true) <> '') IS NOT TRUE;

-- A parked run is never due by itself: its wake-ups bring it here. It gets the turn if no other run has it, and
-- otherwise asks again in a moment.
CREATE FUNCTION recurring._ask_for_turn(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A run first asks after as long as its job usually takes, up to a limit. That puts the quickest first.
    asks_at CONSTANT timestamptz := (
        SELECT a.finished_at FROM recurring._attempts a
        WHERE a.run_id = run.run_id AND a.owner = run.owner AND a.attempt = run.attempt
    ) + least(interval '2 seconds', (
        SELECT h.finished_at - h.started_at FROM recurring._history h
        WHERE h.job = run.job AND h.owner = run.owner AND h.state = 'succeeded' ORDER BY h.finished_at DESC LIMIT 1));
BEGIN
    -- A run that has not used its turn within five seconds may be paused or have no agent, and holds up no other.
    IF (CASE WHEN asks_at NOT BETWEEN at AND at + interval '2 seconds'
                  AND pg_try_advisory_xact_lock(recurring._lock_key('crashes', run.owner)) THEN (
        SELECT true FROM recurring._runs r
        WHERE r.has_turn AND r.owner = run.owner AND (r.stage = 'running' OR r.due_at > at - interval '5 seconds')
        LIMIT 1) IS NULL END)
    THEN
        UPDATE recurring._runs r SET parked = false, has_turn = true, due_at = at
        WHERE r.run_id = run.run_id AND r.owner = run.owner;
        INSERT INTO recurring._wakeups (owner, job, run_id) VALUES (run.owner, run.job, run.run_id);
    ELSE
        INSERT INTO recurring._wakeups (owner, run_id, wake_at)
        VALUES (run.owner, run.run_id, at + interval '250 milliseconds');
    END IF;
END $$;
-- pause_on_failure: a run that fails for good pauses its job, and resuming the job retries that run first.

-- Pauses a job for a failed run. It waits for no lock, and returns false if that kept it from finishing.
CREATE FUNCTION recurring._try_to_pause(who name, of_job bigint, failed_run bigint, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = of_job AND j.owner = who FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN (SELECT true FROM recurring._jobs j WHERE j.job_id = of_job AND j.owner = who) IS NULL;
    ELSIF NOT recurring._lock_ready_runs(who, job.name) THEN
        RETURN false;
    ELSIF job.paused_by_run IS NULL THEN
        -- A pause that would have ended by itself now waits for someone to look.
        UPDATE recurring._jobs j SET paused = true, paused_until = NULL, paused_by_run = failed_run, blocked = false
        WHERE j.job_id = of_job AND j.owner = who;
        PERFORM recurring._demote_runs(who, job.name), recurring._record_change(
            job, 'paused', at, jsonb_build_object('paused', job.paused),
            jsonb_build_object('paused', true, 'failed_run', failed_run));
    END IF;
    RETURN true;
END $$;

-- Pauses a failed run's job now, or leaves a request for the run's wake-up. A transaction with an older snapshot always
-- leaves one, since writing the job's row could make it fail.
CREATE FUNCTION recurring._pause_after_failure(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        IF recurring._try_to_pause(run.owner, run.job_id, run.run_id, at) THEN
            RETURN;
        END IF;
    END IF;
    INSERT INTO recurring._pause_requests (owner, job_id, job, run_id)
    VALUES (run.owner, run.job_id, run.job, run.run_id);
END $$;

-- Carries out the requests for some locked jobs. For one that has to stay it sets a timer.
CREATE FUNCTION recurring._process_pause_requests(who name, names text[], at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    request recurring._pause_requests;
BEGIN
    FOR request IN
        SELECT * FROM recurring._pause_requests p WHERE p.owner = who AND p.job = ANY (names)
        ORDER BY p.run_id FOR UPDATE SKIP LOCKED
    LOOP
        IF recurring._try_to_pause(who, request.job_id, request.run_id, at) THEN
            DELETE FROM recurring._pause_requests p WHERE p.owner = who AND p.run_id = request.run_id;
        ELSE
            INSERT INTO recurring._wakeups (owner, job, wake_at) VALUES (who, request.job, at + interval '1 second');
        END IF;
    END LOOP;
END $$;

-- Puts the run that has paused a locked job first in its line again, unless someone has dismissed it. A retry or a
-- backfill that stands for it already is used.
CREATE FUNCTION recurring._retry_pausing_run(job recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ended recurring._history;
    again bigint;
BEGIN
    SELECT * INTO ended FROM recurring._history h
    WHERE h.run_id = job.paused_by_run AND h.owner = job.owner AND NOT h.dismissed FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        again := coalesce(ended.retried_as, recurring._add_retry(ended, at));
        UPDATE recurring._runs r SET is_backfill = false
        WHERE r.run_id = again AND r.owner = job.owner AND r.is_backfill AND r.token IS NULL;
    END IF;
END $$;
-- Finishing: a run leaves _runs for _history.

-- Moves the run that holds a token to the history, or with no token one that is not running. Returns whether there was
-- one. It updates no row and inserts into no index that a job's own transaction reads, so serializable jobs do not
-- abort each other here.
CREATE FUNCTION recurring._finish(
    who name, ended_run bigint, claimed_token uuid, end_state text, end_output text, end_error text, at timestamptz,
    began timestamptz DEFAULT NULL, end_result jsonb DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
    followed boolean;
BEGIN
    IF claimed_token IS NULL THEN
        DELETE FROM recurring._runs r WHERE r.run_id = ended_run AND r.owner = who AND r.token IS NULL
        RETURNING * INTO run;
    ELSE
        DELETE FROM recurring._runs r WHERE r.running_id = ended_run AND r.owner = who AND r.token = claimed_token
        RETURNING * INTO run;
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO recurring._history (
        run_id, job_id, definition_id, scheduled_for, enqueued_at, started_at, finished_at, tick_id, retry_of, attempt,
        is_backfill, no_followups, unresolved, token, owner, job, origin, state, enqueued_by, agent, args, output,
        error, result)
    VALUES (run.run_id, run.job_id, run.definition_id, run.scheduled_for, run.enqueued_at,
            coalesce(began, run.started_at), at, run.tick_id, run.retry_of, run.attempt, run.is_backfill,
            run.no_followups, end_state = 'failed', claimed_token, who, run.job, run.origin, end_state,
            run.enqueued_by, run.agent, run.args, end_output, end_error, end_result);
    IF end_state = 'cancelled' AND run.job IS NULL THEN
        PERFORM recurring._free_key(run);
    END IF;
    IF claimed_token IS NULL THEN
        PERFORM recurring._drop_timer(run);
        IF run.job IS NULL THEN
            RETURN true;
        END IF;
    END IF;
    INSERT INTO recurring._wakeups (owner, job, token) VALUES (who, run.job, claimed_token)
    RETURNING (SELECT true FROM recurring._followers(who, run.job) LIMIT 1) INTO followed;
    IF followed AND end_state = 'succeeded' AND NOT run.no_followups THEN
        PERFORM recurring._start_followers(who, run.job, run.scheduled_for, run.is_backfill, at);
    END IF;
    RETURN true;
END $$;

-- "began" replaces the time of the claim, which may have come ahead of the work.
CREATE FUNCTION recurring._complete(
    claimed_run bigint, claimed_token uuid, output text, began timestamptz, result jsonb DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF octet_length(result::text) > 1048576 THEN
        PERFORM recurring._refuse('result', result::text, 'it is longer than 1 MiB',
            'Keep the data in a table, and return its key.');
    ELSIF claimed_token IS NULL OR NOT recurring._finish(current_user, claimed_run, claimed_token, 'succeeded',
        CASE WHEN octet_length(output) > 65536 THEN recurring._tail(output) ELSE output END, NULL,
        recurring._time_for(current_user), began, result)
    THEN
        PERFORM recurring._refuse_token(claimed_run, claimed_token);
    END IF;
END $$;
-- Recording many successes with one statement. Setting a statement up costs more than the rows of a run do.

-- _complete for each of [{"run_id", "token", "output", "result"}]. It records all of them, or else none and returns
-- false. The caller then takes them one by one, and so learns which was stale, locked or not valid.
CREATE FUNCTION recurring._complete_all(successes jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    who CONSTANT name := current_user;
    at timestamptz;
    ended integer;
    leaders recurring._runs[];
BEGIN
    at := recurring._time_for(who);
    WITH success AS (
        SELECT s.run_id, s.token, s.result::jsonb AS result,
               CASE WHEN octet_length(s.output) > 65536 THEN recurring._tail(s.output) ELSE s.output END AS output
        FROM jsonb_to_recordset(successes) s(run_id bigint, token uuid, output text, result text)
    ), run AS (
        DELETE FROM recurring._runs r USING success s
        -- A plan that was made for an empty table would not seek by the join's condition.
        WHERE r.running_id = ANY (ARRAY(SELECT run_id FROM success)) AND r.owner = who
          AND r.running_id = s.run_id AND r.token = s.token
          AND (octet_length(s.result::text) > 1048576) IS NOT TRUE
        RETURNING r.*, r AS whole, s.output, s.result
    ), recorded AS (
        INSERT INTO recurring._history (
            run_id, job_id, definition_id, scheduled_for, enqueued_at, started_at, finished_at, tick_id, retry_of,
            attempt, is_backfill, no_followups, unresolved, token, owner, job, origin, state, enqueued_by, agent, args,
            output, result)
        SELECT r.run_id, r.job_id, r.definition_id, r.scheduled_for, r.enqueued_at, r.started_at, at, r.tick_id,
               r.retry_of, r.attempt, r.is_backfill, r.no_followups, false, r.token, who, r.job, r.origin, 'succeeded',
               r.enqueued_by, r.agent, r.args, r.output, r.result
        FROM run r
    ), woken AS (
        INSERT INTO recurring._wakeups (owner, job, token) SELECT who, r.job, r.token FROM run r
    )
    SELECT count(*), array_agg(r.whole) FILTER (
               WHERE NOT r.no_followups AND (SELECT true FROM recurring._followers(who, r.job) LIMIT 1))
    INTO ended, leaders FROM run r;
    IF ended < jsonb_array_length(successes) THEN
        RAISE no_data_found;
    ELSIF leaders IS NOT NULL THEN
        PERFORM recurring._start_followers(who, r.job, r.scheduled_for, r.is_backfill, at) FROM unnest(leaders) r;
    END IF;
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END $$;
-- Running quick SQL jobs one after another, each in a transaction of its own. The agent and work() both do so here.

-- What an attempt is to run, and whether it may begin: since its claim it may have been cancelled or paused, or have
-- passed its deadline. There is no row if the token is stale. The planner inlines this.
CREATE FUNCTION recurring._sql_to_run(who name, claimed_run bigint, claimed_token uuid)
RETURNS TABLE (sql text, shape text, in_transaction boolean, attempt integer, may_begin boolean)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT d.sql, d.shape, d.in_transaction, r.attempt,
           NOT (EXISTS (SELECT FROM recurring._cancel_requests c WHERE c.run_id = claimed_run AND c.owner = who)
                OR EXISTS (SELECT FROM recurring._owners o WHERE o.owner = who AND o.paused)
                OR (SELECT q.paused FROM recurring._queues q WHERE q.name = r.queue AND q.owner = who) IS TRUE
                OR (SELECT j.paused FROM recurring._jobs j WHERE j.job_id = r.job_id AND j.owner = who) IS TRUE
                   AND r.origin <> 'manual'
                OR r.expires_at IS NOT NULL AND r.expires_at < recurring._now())
    FROM recurring._runs r,
         LATERAL (SELECT d.sql, d.shape, d.in_transaction FROM recurring._definitions d
                  WHERE d.definition_id = r.definition_id AND d.owner = who OFFSET 0) d
    WHERE r.running_id = claimed_run AND r.owner = who AND r.token = claimed_token;
END;

-- Runs attempts in turn until one fails, one may not begin, or "start_for" has passed. "begun" counts them, and
-- "refused" says that the next may not begin. A job's error is raised, unless the batch is that of work().
--
-- The loop is flat on purpose. PL/pgSQL sets up each function and each expression anew in every transaction, and a
-- call of a function of ours costs about as much as a small job.
CREATE PROCEDURE recurring._run_batch(
    run_ids bigint[], tokens uuid[], keep recurring._session, for_work boolean, start_for interval,
    INOUT next_size integer,
    OUT begun integer, OUT refused boolean, OUT error_code text, OUT error text, OUT failed_after interval
)
LANGUAGE plpgsql AS $$
-- @plpgsql_check_options: extra_warnings = false
DECLARE
    who CONSTANT pg_catalog.name := current_user;
    login CONSTANT pg_catalog.name := session_user;
    role_setting CONSTANT pg_catalog.text := pg_catalog.current_setting('role');
    keeps_nothing CONSTANT boolean :=
        keep = recurring._bare_session(NULL) AND NOT EXISTS (SELECT FROM pg_catalog.pg_prepared_statement());
    -- statement_timeout counts for the whole call, and the last job must have nearly all of it.
    time_allowed CONSTANT interval := least(
        start_for, nullif(pg_catalog.current_setting('statement_timeout'), '0')::interval / 100);
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + time_allowed;
    job_sql pg_catalog.text;
    job_shape pg_catalog.text;
    job_attempt integer;
    got_lock boolean;
    began timestamptz;
    row_count bigint;
    job_output pg_catalog.text;
    durability pg_catalog.text;
    run record;
    done pg_catalog.text := recurring._prepare_backend();  -- An assignment is much cheaper than PERFORM.
    detail pg_catalog.text;
    hint pg_catalog.text;
BEGIN
    begun := 0;
    refused := false;
    FOR i IN 1 .. coalesce(pg_catalog.cardinality(run_ids), 0) LOOP
        IF i > 1 AND NOT for_work THEN
            RAISE INFO '%', tokens[i];
        END IF;

        -- Take the attempt's lock, and then look at its run. Rolling this block back gives up the locks on our tables,
        -- which would otherwise hold up VACUUM FULL, and every tick behind it, for as long as the job runs. RC000 is a
        -- code of our own, and variables keep their values.
        got_lock := pg_catalog.pg_try_advisory_xact_lock(recurring._attempt_key(tokens[i]));
        BEGIN
            done := recurring._use_our_settings();
            SELECT s.sql, s.shape, s.attempt, NOT (got_lock AND s.may_begin AND s.in_transaction AND s.sql IS NOT NULL)
            INTO job_sql, job_shape, job_attempt, refused
            FROM recurring._sql_to_run(who, run_ids[i], tokens[i]) s;
            RAISE SQLSTATE 'RC000';
        EXCEPTION WHEN SQLSTATE 'RC000' THEN
            NULL;
        END;
        EXIT WHEN refused IS NOT FALSE;
        begun := i;

        BEGIN
            done := pg_catalog.set_config('application_name', recurring._attempt_name(run_ids[i], job_attempt), true);
            began := recurring._now();
            IF job_shape = 'plain' THEN
                EXECUTE job_sql;
                GET DIAGNOSTICS row_count = ROW_COUNT;
                job_output := CASE WHEN row_count = 1 THEN '1 row' ELSE row_count || ' rows' END;
            ELSE
                job_output := recurring._run_sql(job_sql, job_shape);
            END IF;
            -- Deferred checks belong to the job: they run with its settings, and before its success is recorded.
            SET CONSTRAINTS ALL IMMEDIATE;

            -- Leave nothing in the session, but commit as durably as the job asked.
            durability := pg_catalog.current_setting('synchronous_commit');
            -- The first branch is _reset_session for the usual case.
            IF keeps_nothing AND current_user = who AND session_user = login THEN
                RESET ALL;
                DISCARD SEQUENCES;
                EXECUTE 'CLOSE ALL';
                DISCARD TEMP;
                DEALLOCATE ALL;
                UNLISTEN *;
                done := pg_catalog.pg_advisory_unlock_all();
            ELSE
                PERFORM CASE WHEN session_user <> login
                             THEN pg_catalog.set_config('session_authorization', login, false) END,
                        pg_catalog.set_config('role', role_setting, false);
                PERFORM recurring._reset_session(keep);
            END IF;
            done := pg_catalog.set_config('synchronous_commit', durability, true) || recurring._use_our_settings();

            -- This is _finish for a success with no followers.
            DELETE FROM recurring._runs r
            WHERE r.running_id = run_ids[i] AND r.owner = who AND r.token = tokens[i]
              AND (SELECT true FROM recurring._followers(who, r.job) LIMIT 1) IS NULL
            RETURNING r.job_id, r.job, r.definition_id, r.origin, r.scheduled_for, r.enqueued_at, r.enqueued_by,
                      r.tick_id, r.retry_of, r.is_backfill, r.no_followups, r.agent, r.args
            INTO run;
            IF FOUND THEN
                INSERT INTO recurring._history (
                    run_id, token, owner, attempt, started_at, finished_at, state, output, unresolved,
                    job_id, job, definition_id, origin, scheduled_for, enqueued_at, enqueued_by,
                    tick_id, retry_of, is_backfill, no_followups, agent, args)
                VALUES (
                    run_ids[i], tokens[i], who, job_attempt, began, recurring._now(), 'succeeded', job_output, false,
                    run.job_id, run.job, run.definition_id, run.origin, run.scheduled_for, run.enqueued_at,
                    run.enqueued_by, run.tick_id, run.retry_of, run.is_backfill, run.no_followups, run.agent, run.args);
                INSERT INTO recurring._wakeups (owner, job, token) VALUES (who, run.job, tokens[i]);
            ELSE
                PERFORM recurring._complete(run_ids[i], tokens[i], job_output, began);
            END IF;
        EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
            -- A rollback undoes neither session locks nor prepared statements.
            PERFORM recurring._reset_session(keep);
            IF NOT for_work THEN
                RAISE;
            END IF;
            GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
            error_code := SQLSTATE;
            error := pg_catalog.concat_ws(
                E'\n', SQLERRM, 'DETAIL: ' || nullif(detail, ''), 'HINT: ' || nullif(hint, ''));
            failed_after := recurring._now() - began;
            EXIT;
        END;
        COMMIT;
        EXIT WHEN pg_catalog.clock_timestamp() > stop_at;
    END LOOP;
    refused := refused IS NOT FALSE;
    next_size := recurring._batch_size(
        next_size, begun, pg_catalog.clock_timestamp() - (stop_at - time_allowed), time_allowed);
END $$;

-- How many attempts to put into the next batch: as many as fit into three quarters of its time, at the pace of the last
-- one. The size grows fourfold at most, since a few quick jobs say little about the next hundred.
CREATE FUNCTION recurring._batch_size(last_size integer, begun integer, took interval, time_allowed interval)
RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN greatest(1, least(256, 4.0 * greatest(last_size, 1),
    floor(0.75 * begun * extract(epoch FROM time_allowed) / greatest(extract(epoch FROM took), 0.000001))));
-- Taking runs back: as skipped occurrences, or by cancelling them.

-- Takes back scheduled runs that have not started and records their occurrences as skipped, unless the reason is NULL.
-- Returns the earliest place in line among them. The caller holds the job's lock. A run that is being claimed stays.
CREATE FUNCTION recurring._withdraw(
    who name, job_name text, since timestamptz, until timestamptz, skip_reason text, at timestamptz
) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    place timestamptz;
BEGIN
    WITH gone AS (
        DELETE FROM recurring._runs r
        WHERE r.owner = who AND r.run_id = ANY (ARRAY(
            SELECT w.run_id FROM recurring._runs w
            WHERE w.owner = who AND w.attempt = 0 AND w.run_id = ANY (ARRAY(
                SELECT q.run_id FROM recurring._runs_at(who, job_name, '{waiting,ready}', '{false}') q
                WHERE q.origin = 'schedule' AND q.scheduled_for BETWEEN since AND until))
            FOR UPDATE SKIP LOCKED))
        RETURNING r.job_id, r.scheduled_for, r.due_at, r.tick_id
    ), skipped AS (
        INSERT INTO recurring._skips (
            owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at, tick_id)
        SELECT who, g.job_id, job_name, g.scheduled_for, g.scheduled_for, skip_reason, at, g.tick_id
        FROM gone g WHERE skip_reason IS NOT NULL
    ), uncounted AS (
        UPDATE recurring._jobs j SET run_count = j.run_count - (SELECT count(*) FROM gone)
        WHERE j.name = job_name AND j.owner = who AND EXISTS (SELECT FROM gone)
    )
    SELECT min(g.due_at) INTO place FROM gone g;
    RETURN place;
END $$;

-- Cancels the waiting runs of a job that is gone. Returns the ids of all its unfinished runs.
CREATE FUNCTION recurring._cancel_waiting(who name, job_name text, gone_id bigint, at timestamptz) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    run_ids bigint[] := ARRAY(
        SELECT r.run_id FROM recurring._runs r WHERE r.job = job_name AND r.owner = who AND r.job_id = gone_id);
BEGIN
    PERFORM recurring._finish(who, id, NULL, 'cancelled', NULL, 'the job was unscheduled', at) FROM unnest(run_ids) id;
    RETURN run_ids;
END $$;

-- Locks a run that is not running. All NULL if it is running or has finished. A running run is not locked, because the
-- caller's transaction may stay open, and its worker must be able to record its end.
CREATE FUNCTION recurring._lock_waiting_run(who name, wanted bigint) RETURNS recurring._runs
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    -- Holding the job's lock makes ticks pass over the job, where they would wait for this transaction.
    PERFORM FROM recurring._jobs j
    WHERE j.owner = who AND j.job_id = (
        SELECT r.job_id FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who AND r.token IS NULL)
    FOR NO KEY UPDATE;
    SELECT * INTO run FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who AND r.token IS NULL FOR UPDATE;
    RETURN run;
END $$;

-- Asks for a run to be cancelled, without locking it. Its worker hears of that with the next heartbeat. If the run is
-- not running by then, the wake-up cancels it.
CREATE FUNCTION recurring._request_cancel(run recurring._runs, why text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT recurring._cancel_requested(run.owner, run.run_id) THEN
        INSERT INTO recurring._cancel_requests (run_id, owner, reason) VALUES (run.run_id, run.owner, why);
        INSERT INTO recurring._wakeups (owner, job, run_id) VALUES (run.owner, run.job, run.run_id);
        PERFORM recurring._wake_agents();
    END IF;
END $$;

-- Takes back a locked run whose deadline has passed. An occurrence that never started is skipped; any other run fails.
CREATE FUNCTION recurring._expire(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    present CONSTANT recurring._definitions := recurring._present_definition(run);
    previous record;
BEGIN
    IF run.origin = 'schedule' AND run.attempt = 0 THEN
        PERFORM recurring._withdraw(run.owner, run.job, run.scheduled_for, run.scheduled_for,
            CASE WHEN run.expires_at = run.scheduled_for + present.start_within THEN 'late' ELSE 'missed' END, at);
        RETURN;
    END IF;
    SELECT a.error, a.output INTO previous FROM recurring._attempts a
    WHERE a.run_id = run.run_id AND a.owner = run.owner AND a.attempt = run.attempt;
    PERFORM recurring._fail_run(run, present,
        concat_ws(E'\n', recurring._too_late(present.start_within), 'The last attempt: ' || previous.error),
        previous.output, at);
END $$;
-- Runs that a clock that was ahead has put off into the future, or let go too soon. A locked run is passed over.

-- The caller holds the job's lock, and leaves a wake-up for it.
CREATE FUNCTION recurring._rewind_job_runs(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs u SET due_at = least(u.due_at, at), parked = false WHERE u.ctid = ANY (ARRAY(
        SELECT r.ctid FROM recurring._runs r
        WHERE r.job = target.name AND r.owner = target.owner AND r.stage IN ('waiting', 'retrying')
          AND greatest(r.enqueued_at, r.started_at) > at
        FOR NO KEY UPDATE SKIP LOCKED));
END $$;

-- Of the runs with no job, a retry is due now, and a first attempt waits again for the time that was asked for.
CREATE FUNCTION recurring._rewind_standalone_runs(who name, future timestamptz, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    FOR run IN
        SELECT * FROM recurring._runs r
        WHERE r.owner = who AND r.job IS NULL
          AND (r.stage = 'retrying' AND r.started_at > future OR r.stage = 'ready' AND r.ready_at > future)
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM recurring._drop_timer(run);
        UPDATE recurring._runs r
        SET stage = recurring._waiting_stage(r.attempt), lane = NULL, expires_at = NULL, parked = false,
            due_at = CASE WHEN r.attempt = 0 AND r.origin = 'enqueue' AND r.scheduled_for <> r.enqueued_at
                          THEN r.due_at ELSE at END
        WHERE r.run_id = run.run_id AND r.owner = who RETURNING * INTO run;
        PERFORM recurring._place_standalone_run(run, at);
    END LOOP;
END $$;
-- Processing wake-ups. Ticks and claims both do so, which is why nothing has to scan for runs or jobs that may go on.

-- Looks at one locked run that is not running: it may have been cancelled, be too late, or have lost its job. Returns
-- whether it is a run with no job that can become ready.
CREATE FUNCTION recurring._wake_run(run recurring._runs, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF recurring._cancel_requested(run.owner, run.run_id) THEN
        PERFORM recurring._finish(
            run.owner, run.run_id, NULL, 'cancelled', NULL, recurring._cancel_reason(run.owner, run.run_id), at);
    ELSIF run.job IS NOT NULL
          AND (SELECT true FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner) IS NULL THEN
        PERFORM recurring._cancel_waiting(run.owner, run.job, run.job_id, at);
    ELSIF run.expires_at < at THEN
        PERFORM recurring._expire(run, at);
    ELSIF run.parked THEN
        PERFORM recurring._ask_for_turn(run, at);
    ELSIF run.job IS NULL AND run.due_at > at THEN
        PERFORM recurring._drop_timer(run), recurring._wake_when_due(run);
    ELSE
        RETURN run.job IS NULL;
    END IF;
    RETURN false;
END $$;

-- Closes a job's open failures, and returns them. Given a run, it leaves that one open, and those done in part.
CREATE FUNCTION recurring._resolve_failures(who name, job_name text, except_run bigint) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    run_ids bigint[] := ARRAY(
        SELECT f.run_id FROM recurring._history f
        WHERE f.unresolved AND f.owner = who AND f.job COLLATE "POSIX" = job_name
          AND f.run_id IS DISTINCT FROM except_run
          AND (except_run IS NULL OR NOT recurring._done_in_part(who, f.run_id))
        FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    UPDATE recurring._history h SET unresolved = false WHERE h.run_id = ANY (run_ids) AND h.owner = who;
    RETURN run_ids;
END $$;

-- Processes a batch of the wake-ups that are due, and returns whether there may be more. For "since", see
-- _wakeup_ranges.
--
-- It waits for no lock: a wake-up whose job or run is locked stays for the next call. Without the job's lock, a tick
-- could mark the job as blocked just after the wake-up that would have unblocked it.
CREATE FUNCTION recurring._process_wakeups(who name, at timestamptz, since timestamptz DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 1000;
    more boolean;
    made_room boolean;
    names text[];
    waiting_jobs jsonb;  -- its keys are those of the names whose job is blocked, or is a join
    run_ids bigint[];
    touched record;
BEGIN
    WITH taken AS MATERIALIZED (
        SELECT e.* FROM recurring._wakeup_ranges(since, at) range, LATERAL (
            SELECT e.ctid AS place, e.job, e.run_id, e.token, j.is_waiting
            FROM recurring._wakeups e LEFT JOIN LATERAL (
                SELECT j.blocked OR j.after_all IS NOT NULL AS is_waiting FROM recurring._jobs j
                WHERE j.name = e.job AND j.owner = who FOR NO KEY UPDATE SKIP LOCKED) j ON true
            WHERE e.owner = who AND e.wake_at BETWEEN range.first_at AND range.last_at
              AND e.ordinal >= range.first_ordinal
              -- A second look, without a lock, tells "locked by another" from "gone".
              AND CASE WHEN j.is_waiting IS NULL AND e.job IS NOT NULL
                            AND (SELECT true FROM recurring._jobs o WHERE o.name = e.job AND o.owner = who) THEN false
                  ELSE e.run_id IS NULL OR coalesce(
                      (SELECT true FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who
                       FOR NO KEY UPDATE SKIP LOCKED),
                      (SELECT false FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who), true)
                  END
            ORDER BY e.wake_at LIMIT batch FOR UPDATE OF e SKIP LOCKED) e
        LIMIT batch
    ), deleted AS (
        DELETE FROM recurring._wakeups w WHERE w.ctid = ANY (ARRAY(SELECT t.place FROM taken t))
    ), freed AS (
        DELETE FROM recurring._leases f
        WHERE f.ctid = ANY (ARRAY(
            SELECT l.ctid FROM recurring._leases l
            WHERE l.token = ANY (ARRAY(SELECT t.token FROM taken t)) AND l.owner = who FOR UPDATE SKIP LOCKED))
    )
    SELECT array_agg(t.job) FILTER (WHERE t.job IS NOT NULL), array_agg(t.run_id) FILTER (WHERE t.run_id IS NOT NULL),
           jsonb_object_agg(t.job, true) FILTER (WHERE t.is_waiting),
           count(*) = batch OR count(t.run_id) > 0,  -- a run's end may leave new wake-ups
           count(t.token) > 0
           AND EXISTS (SELECT FROM recurring._queues q WHERE q.owner = who AND q.max_running IS NOT NULL)
    INTO names, run_ids, waiting_jobs, more, made_room FROM taken t;

    IF made_room THEN
        -- The worker whose attempt has ended may not be one that can take the queue's next run.
        PERFORM recurring._wake_agents();
    END IF;
    IF run_ids IS NOT NULL THEN
        run_ids := ARRAY(
            SELECT r.run_id
            FROM (SELECT r.run_id, r AS run FROM recurring._runs r
                  WHERE r.run_id = ANY (run_ids) AND r.owner = who AND r.token IS NULL ORDER BY r.run_id OFFSET 0) r
            WHERE recurring._wake_run(r.run, at));
        PERFORM recurring._make_ready(who, run_ids, NULL, at) WHERE cardinality(run_ids) > 0;
    END IF;
    IF names IS NULL THEN
        RETURN more;
    END IF;
    PERFORM recurring._process_pause_requests(who, names, at);

    -- After an ordinary run there is nothing to do, and this query finds that out for all the jobs at once.
    FOR touched IN
        SELECT j.job, t.failing, d.overlap, d.missed
        FROM (SELECT n.name,
                     (SELECT true FROM recurring._history h
                      WHERE h.unresolved AND h.owner = who AND h.job COLLATE "POSIX" = n.name LIMIT 1) AS failing
              FROM (SELECT DISTINCT unnest(names) ORDER BY 1) n(name) OFFSET 0) t,
             LATERAL (SELECT j AS job, j.definition_id FROM recurring._jobs j WHERE j.name = t.name AND j.owner = who
                      OFFSET 0) j,
             LATERAL (SELECT d.overlap, d.missed FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE t.failing OR waiting_jobs ? t.name OR (
            -- By stage, which passes over the ready and running runs that an old snapshot keeps.
            SELECT true FROM recurring._runs r WHERE r.job = t.name AND r.owner = who AND r.stage = 'waiting'
            UNION ALL
            SELECT true FROM recurring._runs r WHERE r.job = t.name AND r.owner = who AND r.stage = 'retrying'
            LIMIT 1)
    LOOP
        IF touched.failing AND touched.missed <> 'all' THEN
            PERFORM recurring._resolve_failures(who, (touched.job).name, last_run)
            FROM recurring._last_decided_run(who, (touched.job).name) last_run WHERE last_run IS NOT NULL;
        END IF;
        IF (touched.job).after_all IS NOT NULL THEN
            PERFORM recurring._advance_joins(touched.job, at);
        END IF;
        PERFORM recurring._promote_runs(touched.job, touched.overlap, at);
    END LOOP;
    RETURN more;
END $$;
-- Gives an owner's unfinished runs to another. Each keeps its stage.
CREATE FUNCTION recurring._reassign_runs(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r SET owner = new_owner WHERE r.owner = old_owner;
END $$;
-- For test suites. Pruning would not do: it keeps some rows, and remembers how far it has gone.
CREATE FUNCTION recurring.reset_test_data() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    owned regclass;
BEGIN
    PERFORM recurring._act_for(who);
    IF NOT EXISTS (SELECT FROM recurring._owners o WHERE o.owner = who AND o.test_clock) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'reset_test_data() removes every job and run, and the test clock is off',
            HINT = 'In a test database, first call recurring.configure(''test_clock'', ''on'').';
    END IF;
    FOR owned IN SELECT recurring._owned_tables() LOOP
        EXECUTE format('DELETE FROM %s WHERE owner = $1', owned) USING who;
    END LOOP;
    PERFORM set_config('recurring.now', '', false);
END $$;
COMMENT ON FUNCTION recurring.reset_test_data IS
    'Removes all jobs, runs, history and settings of the current role, and unsets the clock. The test clock must be on.';
-- This folder holds the upkeep that ticks do in the background, a batch at a time. This file repairs cursors that have
-- gone stale, because the server's time zone data changed or its clock was ahead.

-- Whether a job's cursor has passed instants that are still more than five minutes away. If the clock is set back by
-- less than that, the job simply waits.
CREATE FUNCTION recurring._is_ahead(since timestamptz, start_at timestamptz, at timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN since > at + interval '5 minutes' AND (start_at IS NULL OR since >= start_at);

-- Whether runs of the next few days have been made and pruned. Nothing would keep those from running again, so the job
-- waits for the clock to pass them. A longer wait would do more harm than the repeats.
CREATE FUNCTION recurring._has_pruned_ahead(job recurring._jobs, at timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (recurring._pruned_until(job.owner, job.name) <@ tstzrange(at, at + recurring._longest_step(), '(]'))
           IS TRUE;
END $$;

-- Whether a job's cursor is not where its schedule and the clock put it.
CREATE FUNCTION recurring._is_stale(job recurring._jobs, rule recurring._rule, start_at timestamptz, at timestamptz)
RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT job.passive AND (
        (rule.timing).kind IS NOT NULL AND job.next_run_at IS DISTINCT FROM
            recurring._expected_next(job, rule, recurring._holidays(job.owner, rule.calendar))
        -- The repair needs the zone, so it must still be known.
        OR recurring._is_ahead(job.since, start_at, at) AND recurring._utc_offset(at, rule.zone) IS NOT NULL)
        AND NOT recurring._has_pruned_ahead(job, at);
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    RETURN false;  -- the tick reports it when the job falls due
END $$;

-- Takes back the runs and skips that a clock that was ahead gave a locked job for future occurrences. Runs that have
-- started stay. Their occurrences are returned, so that they do not run again.
CREATE FUNCTION recurring._rewind_job(target recurring._jobs, rule recurring._rule, at timestamptz)
RETURNS timestamptz[]
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._withdraw(target.owner, target.name, at + interval '1 microsecond', 'infinity', NULL, at);
    DELETE FROM recurring._skips s
    WHERE s.job = target.name AND s.owner = target.owner AND s.last_occurrence > at AND s.first_occurrence > at;
    UPDATE recurring._skips s
    SET last_occurrence = coalesce(
        recurring._latest(rule.timing, s.first_occurrence, at, rule.anchor,
                          recurring._holidays(target.owner, rule.calendar)), at)
    WHERE s.job = target.name AND s.owner = target.owner AND s.last_occurrence > at;

    UPDATE recurring._leases c SET expires_at = least(c.expires_at, at + interval '2 minutes')
    WHERE c.ctid = ANY (ARRAY(
        SELECT l.ctid FROM recurring._leases l
        WHERE l.owner = target.owner AND l.token = ANY (ARRAY(
            SELECT r.token FROM recurring._runs_at(target.owner, target.name, '{running}') r WHERE r.started_at > at))
        FOR UPDATE SKIP LOCKED));
    PERFORM recurring._rewind_job_runs(target, at);

    RETURN (SELECT array_agg(DISTINCT r.scheduled_for ORDER BY r.scheduled_for)
            FROM (SELECT r.scheduled_for, r.origin FROM recurring._runs r
                  WHERE r.job = target.name AND r.owner = target.owner
                  UNION ALL
                  SELECT h.scheduled_for, h.origin FROM recurring._history h
                  WHERE h.job = target.name AND h.owner = target.owner
                  UNION ALL
                  SELECT unnest(target.ran_ahead), 'schedule') r
            WHERE r.origin = 'schedule' AND r.scheduled_for > at);
END $$;

-- Puts a locked job's stale cursor where it belongs, and records that.
CREATE FUNCTION recurring._repair_cursor(
    job recurring._jobs, rule recurring._rule, start_at timestamptz, at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    mended recurring._jobs := job;
    present recurring._rule := rule;
BEGIN
    IF recurring._is_ahead(job.since, start_at, at) THEN
        IF start_at IS NULL AND rule.anchor > at THEN
            present.anchor := date_trunc('second', at);
            IF (rule.timing).kind = 'rrule' THEN
                present.timing := recurring._anchored(
                    recurring._parse((recurring._definition(job)).schedule, rule.zone, job.name), present.anchor);
            END IF;
            UPDATE recurring._definitions d SET rule = present
            WHERE d.definition_id = job.definition_id AND d.owner = job.owner;
        END IF;
        mended.ran_ahead := recurring._rewind_job(job, present, at);
        mended.since := CASE
            -- A one-off job that was to run "now" is due again, unless it has run.
            WHEN recurring._is_one_off(rule) AND mended.ran_ahead IS NULL THEN present.anchor - interval '1 microsecond'
            ELSE greatest(at, start_at - interval '1 microsecond') END;
        mended.since_offset := recurring._utc_offset(mended.since, rule.zone);
        mended.last_at := least(job.last_at, at, mended.since);
    END IF;
    mended.next_run_at := recurring._expected_next(mended, present, recurring._holidays(job.owner, rule.calendar));

    UPDATE recurring._jobs j
    SET next_run_at = mended.next_run_at, due_at = mended.next_run_at + rule.shift, since = mended.since,
        since_offset = mended.since_offset, last_at = mended.last_at, ran_ahead = mended.ran_ahead
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    INSERT INTO recurring._wakeups (owner, job) VALUES (job.owner, job.name);
    PERFORM recurring._record_change(job, 'mended', at,
        recurring._next_run_json(job.next_run_at), recurring._next_run_json(mended.next_run_at));
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    NULL;  -- An RRULE may never fire from today's anchor, for example. That must stop no tick; later sweeps try again.
END $$;

-- Checks and repairs the next batch of an owner's jobs. Returns the id to go on from, or 0 after the last.
CREATE FUNCTION recurring._repair_cursors(who name, after_id bigint, at timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 500;
    job_ids bigint[] := ARRAY(
        SELECT j.job_id FROM recurring._jobs j
        WHERE j.job_id > after_id AND j.owner = who ORDER BY j.job_id LIMIT batch);
    suspect record;
BEGIN
    FOR suspect IN
        SELECT j AS job, d.rule, d.start_at
        FROM recurring._jobs j,
             LATERAL (SELECT d.rule, d.start_at FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE j.job_id = ANY (job_ids) AND j.owner = who AND recurring._is_stale(j, d.rule, d.start_at, at)
    LOOP
        PERFORM FROM recurring._jobs j
        WHERE j.job_id = (suspect.job).job_id AND j.owner = who AND j = suspect.job FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            PERFORM recurring._repair_cursor(suspect.job, suspect.rule, suspect.start_at, at);
        END IF;
    END LOOP;
    RETURN coalesce(job_ids[batch], 0);
END $$;
-- Keeping a wrong server clock from doing lasting harm. Sweeps come about once a minute, so the time between two of
-- them shows when the clock has jumped.

-- A clock that is set by more than this, either way, is no longer steady.
CREATE FUNCTION recurring._longest_step() RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN interval '72 hours';

-- The longest that the clock must go on after a step before it is believed.
CREATE FUNCTION recurring._probation() RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN interval '96 hours';

-- When an owner's clock was last seen: at the last sweep, or before the first one at its earliest job or attempt.
CREATE FUNCTION recurring._clock_last_seen(who name, swept_at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF isfinite(swept_at) THEN
        RETURN swept_at;
    END IF;
    RETURN least(
        (SELECT d.changed_at FROM recurring._definitions d WHERE d.in_force AND d.owner = who LIMIT 1),
        (SELECT h.finished_at FROM recurring._history h
         WHERE h.owner = who AND h.finished_at > '-infinity' AND h.attempt > 0 ORDER BY h.finished_at LIMIT 1));
END $$;

-- The steps forward that are still on probation at an instant. A step of more than an hour may be a fault or an outage,
-- and only time tells: it is believed once the clock has gone on for as long again, or for _probation. A step back
-- takes it back. One later step serves at most three quarters of that time: two jumps in a row prove nothing, but an
-- agent that is started once a week gets its history pruned in the end.
CREATE FUNCTION recurring._doubted_steps(who name, sweep recurring._sweeps, at timestamptz) RETURNS tstzrange[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    latest CONSTANT tstzrange := tstzrange(least(recurring._clock_last_seen(who, sweep.swept_at), at), at);
BEGIN
    RETURN ARRAY(
        WITH steps AS (
            SELECT step, length, least(length, recurring._probation()) AS probation
            FROM unnest(sweep.doubted_steps || latest) whole,
                 LATERAL (SELECT whole * tstzrange(NULL, at)) s(step),
                 LATERAL (SELECT upper(step) - lower(step)) l(length)
            WHERE length > interval '1 hour')
        SELECT s.step FROM steps s, LATERAL (
            SELECT coalesce(sum(greatest(later.length - s.probation * 0.75, '0')), '0') AS not_served
            FROM steps later WHERE later.step > s.step) n
        WHERE at - upper(s.step) - n.not_served < s.probation
        ORDER BY s.step);
END $$;

-- The time by which history ages: the clock, less its doubted steps.
CREATE FUNCTION recurring._retention_clock(who name, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN at - (
        SELECT make_interval(secs => coalesce(sum(extract(epoch FROM upper(step) - lower(step))), 0))
        FROM unnest(recurring._doubted_steps(who, (SELECT s FROM recurring._sweeps s WHERE s.owner = who), at)) step);
END $$;

-- Notes in a sweep's state how the clock has moved since the last one. A step back normally means that the clock was
-- ahead, and repairs start at once. After a long step back from a time that was believed, it is more likely wrong now,
-- as after a boot with no battery. Repairs would then rewrite good records, so they wait for a day.
CREATE FUNCTION recurring._observe_clock(INOUT sweep recurring._sweeps, at timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step CONSTANT interval := CASE WHEN isfinite(sweep.swept_at) THEN at - sweep.swept_at END;
BEGIN
    sweep.doubted_steps := recurring._doubted_steps(sweep.owner, sweep, at);
    IF step < -recurring._longest_step() AND sweep.steady_since <= sweep.swept_at - recurring._probation() THEN
        sweep.repair_at := at + interval '24 hours';
    ELSIF step < interval '-5 minutes' THEN
        sweep.repair_at := at;
    END IF;
    IF step IS NULL OR step NOT BETWEEN -recurring._longest_step() AND recurring._longest_step() THEN
        sweep.steady_since := at;
    END IF;
    sweep.swept_at := at;
END $$;

-- Brings finished runs and agents that are dated in the future back to the present. Otherwise they would count as a
-- job's last run, or as alive, until that date. Returns whether there may be more.
CREATE FUNCTION recurring._clamp_history(who name, batch integer, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    future CONSTANT timestamptz := at + interval '5 minutes';
    clamped integer;
BEGIN
    UPDATE recurring._agents c
    SET seen_at = at, started_at = least(c.started_at, at),
        alive_until = least(c.alive_until, at + interval '2 minutes')
    WHERE c.ctid = ANY (ARRAY(
        SELECT a.ctid FROM recurring._agents a WHERE a.owner = who AND a.seen_at > future FOR UPDATE SKIP LOCKED));
    UPDATE recurring._history c
    SET finished_at = at, started_at = c.started_at - (c.finished_at - at), enqueued_at = least(c.enqueued_at, at)
    WHERE c.owner = who AND c.run_id = ANY (ARRAY(
        SELECT h.run_id FROM recurring._history h
        WHERE h.owner = who AND h.finished_at > '-infinity' AND h.finished_at > future
        LIMIT batch FOR NO KEY UPDATE SKIP LOCKED));
    GET DIAGNOSTICS clamped = ROW_COUNT;
    RETURN clamped = batch;
END $$;

-- The same for all other times. This reads whole tables, so it is done only after the clock has gone back. Returns
-- whether some were locked, and are left for the next sweep.
CREATE FUNCTION recurring._clamp_records(who name, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    future CONSTANT timestamptz := at + interval '5 minutes';
    dated text[];
    passed_over boolean;
    some_left boolean := false;
BEGIN
    PERFORM recurring._rewind_standalone_runs(who, future, at);
    -- Left there by a call of prune, this would have new one-off jobs skipped.
    UPDATE recurring._sweeps s SET pruned_one_off = at WHERE s.owner = who AND s.pruned_one_off > at;
    -- And this would have backfills refused. The nearer ones are needed: see _has_pruned_ahead.
    UPDATE recurring._prune_marks m SET pruned_until = at
    WHERE m.owner = who AND m.pruned_until > at + recurring._longest_step();
    UPDATE recurring._leases c SET expires_at = at + interval '2 minutes'
    WHERE c.ctid = ANY (ARRAY(
        SELECT l.ctid FROM recurring._leases l
        WHERE l.owner = who AND l.expires_at > future
          AND (SELECT r.started_at > future FROM recurring._runs r WHERE r.run_id = l.run_id AND r.owner = who)
        FOR UPDATE SKIP LOCKED));
    DELETE FROM recurring._wakeups c
    WHERE c.ctid = ANY (ARRAY(
        SELECT e.ctid FROM recurring._wakeups e
        WHERE e.owner = who AND e.wake_at > future AND e.run_id IS NOT NULL
          AND (SELECT true FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who) IS NULL
        FOR UPDATE SKIP LOCKED));

    FOREACH dated SLICE 1 IN ARRAY '{{_ticks, ticked_at}, {_skips, recorded_at}, {_changes, changed_at},
        {_definitions, changed_at}, {_attempts, started_at}, {_attempts, finished_at}, {_arrivals, arrived_at},
        {_keys, aged_from}}'::text[]
    LOOP
        EXECUTE format(
            'WITH found AS (SELECT ctid AS place FROM recurring.%1$I WHERE owner = $1 AND %2$I > $2),
                  clamped AS (
                      UPDATE recurring.%1$I SET %2$I = $3 WHERE ctid = ANY (ARRAY(
                          SELECT ctid FROM recurring.%1$I WHERE ctid = ANY (ARRAY(TABLE found)) FOR UPDATE SKIP LOCKED))
                      RETURNING 1)
             SELECT (SELECT count(*) FROM found) > (SELECT count(*) FROM clamped)', dated[1], dated[2])
        INTO passed_over USING who, future, at;
        some_left := some_left OR passed_over;
    END LOOP;
    RETURN some_left;
END $$;
-- Pruning runs and skips. Those of all an owner's jobs go in one pass by age; a job with a shorter keep_history of its
-- own also gets a pass by name. The caller holds the owner's "sweep" lock. "present" is the time by which they age.

-- By the owner's setting, history from before this instant is not kept. NULL: it is kept for ever.
CREATE FUNCTION recurring._kept_since(who name, present timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings recurring._owners;
BEGIN
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who;
    RETURN CASE WHEN settings.keep_forever THEN NULL
                ELSE present - coalesce(settings.keep_history, interval '2160 hours') END;  -- 90 days
END $$;

-- The keep_history that a job had when it was removed. It still holds for the history that the job has left.
CREATE FUNCTION recurring._last_retention(who name, job_name text, removed_id bigint) RETURNS interval
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT d.keep_history
            FROM (SELECT d.definition_id, d.keep_history FROM recurring._definitions d
                  WHERE d.name = job_name AND d.owner = who AND d.job_id = removed_id OFFSET 0) d
            ORDER BY d.definition_id DESC LIMIT 1);
END $$;

CREATE FUNCTION recurring._newest_run(who name, job_name text) RETURNS SETOF bigint
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT h.run_id FROM recurring._history h WHERE h.job = job_name AND h.owner = who
    ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1;
END;

-- Deletes finished runs with their attempts, and notes for backfill how far each job's history is gone. Returns the
-- tick_id of each, which may be NULL.
CREATE FUNCTION recurring._delete_runs(who name, run_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    tick_ids bigint[];
BEGIN
    WITH gone AS (
        DELETE FROM recurring._history g
        WHERE g.ctid = ANY (ARRAY(
            SELECT h.ctid FROM recurring._history h WHERE h.run_id = ANY (run_ids) AND h.owner = who
            FOR UPDATE SKIP LOCKED))
        RETURNING g.run_id, g.job, g.definition_id, g.tick_id,
                  least(g.scheduled_for, g.finished_at) AS ran_for  -- a wrong clock can leave a run of a later date
    ), attempts AS (
        DELETE FROM recurring._attempts a WHERE a.run_id = ANY (ARRAY(SELECT g.run_id FROM gone g)) AND a.owner = who
    ), definitions AS (
        DELETE FROM recurring._definitions d
        WHERE d.definition_id = ANY (ARRAY(SELECT g.definition_id FROM gone g WHERE g.job IS NULL)) AND d.owner = who
    ), marks AS (
        INSERT INTO recurring._prune_marks AS m (owner, job, pruned_until)
        SELECT who, g.job, max(g.ran_for) FROM gone g WHERE g.job IS NOT NULL GROUP BY g.job
        ON CONFLICT (job, owner) DO UPDATE SET pruned_until = greatest(m.pruned_until, excluded.pruned_until)
    )
    SELECT coalesce(array_agg(g.tick_id), '{}') INTO tick_ids FROM gone g;
    RETURN tick_ids;
END $$;

-- Prunes the next finished runs between a position and a cutoff, and returns the new position. It keeps each job's last
-- run, unresolved failures, and what a job's own keep_history covers. Going on from a position avoids reading those
-- again in every batch.
CREATE FUNCTION recurring._prune_runs(
    who name, INOUT passed_at timestamptz, INOUT passed_run_id bigint, cutoff timestamptz, cutoff_run_id bigint,
    batch integer, present timestamptz, OUT removed integer, OUT more boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    seen record;
BEGIN
    SELECT array_agg(h.run_id) FILTER (WHERE h.needed IS NOT TRUE) AS run_ids, count(*) AS looked_at,
           max(h.finished_at) AS last_at, (array_agg(h.run_id ORDER BY h.finished_at DESC, h.run_id DESC))[1] AS last_id
    INTO seen
    FROM (SELECT h.run_id, h.finished_at, CASE WHEN h.job IS NULL THEN h.unresolved ELSE coalesce(
                 (SELECT h.unresolved OR (h.finished_at > present - j.keep_history) IS TRUE
                         OR h.run_id = (SELECT * FROM recurring._newest_run(who, h.job))
                  FROM recurring._jobs j WHERE j.job_id = h.job_id AND j.owner = who),
                 h.finished_at > present - recurring._last_retention(who, h.job, h.job_id)) END AS needed
          FROM recurring._history h
          WHERE h.owner = who AND h.finished_at > '-infinity' AND h.finished_at BETWEEN passed_at AND cutoff
            AND (h.finished_at, h.run_id) > (passed_at, passed_run_id)
            AND (h.finished_at, h.run_id) <= (cutoff, cutoff_run_id)
          ORDER BY h.finished_at, h.run_id LIMIT batch) h;
    passed_at := coalesce(seen.last_at, passed_at);
    passed_run_id := coalesce(seen.last_id, passed_run_id);
    more := seen.looked_at = batch;
    removed := cardinality(recurring._delete_runs(who, seen.run_ids));
END $$;

-- The same for skips. It keeps those that health still reports, and what a job's own keep_history covers.
CREATE FUNCTION recurring._prune_skips(
    who name, INOUT passed_at timestamptz, cutoff timestamptz, batch integer, present timestamptz, OUT more boolean
)
LANGUAGE plpgsql AS $$
BEGIN
    WITH seen AS MATERIALIZED (
        SELECT s.ctid AS place, s.recorded_at, coalesce(
                   (SELECT s.unresolved AND s.reason IN ('missed', 'late')
                           OR (s.recorded_at > present - j.keep_history) IS TRUE
                    FROM recurring._jobs j WHERE j.job_id = s.job_id AND j.owner = who),
                   s.recorded_at > present - recurring._last_retention(who, s.job, s.job_id)) AS needed
        FROM recurring._skips s
        WHERE s.owner = who AND s.recorded_at > '-infinity' AND s.recorded_at > passed_at AND s.recorded_at <= cutoff
        ORDER BY s.recorded_at FETCH FIRST (batch) ROWS WITH TIES
    ), gone AS (
        DELETE FROM recurring._skips g WHERE g.ctid = ANY (ARRAY(
            SELECT s.ctid FROM recurring._skips s
            WHERE s.ctid = ANY (ARRAY(SELECT e.place FROM seen e WHERE e.needed IS NOT TRUE)) FOR UPDATE SKIP LOCKED))
    )
    SELECT coalesce(max(e.recorded_at), passed_at), count(*) >= batch INTO passed_at, more FROM seen e;
END $$;

-- Prunes a batch of one job's runs and skips up to a cutoff, and the ticks that made nothing else. It keeps what
-- _prune_runs and _prune_skips keep for health and as the last run.
CREATE FUNCTION recurring._prune_job(
    who name, job_name text, cutoff timestamptz, cutoff_run_id bigint, batch integer,
    OUT runs integer, OUT skips integer
)
LANGUAGE plpgsql AS $$
DECLARE
    tick_ids CONSTANT bigint[] := recurring._delete_runs(who, ARRAY(
        SELECT h.run_id FROM recurring._history h
        WHERE h.job = job_name AND h.owner = who AND h.finished_at <= cutoff AND NOT h.unresolved
          AND (h.finished_at, h.run_id) <= (cutoff, cutoff_run_id)
          AND h.run_id <> (SELECT * FROM recurring._newest_run(who, job_name))
        ORDER BY h.finished_at, h.run_id LIMIT batch));
    tick_times timestamptz[];
BEGIN
    WITH gone AS (
        DELETE FROM recurring._skips g WHERE g.ctid = ANY (ARRAY(
            SELECT s.ctid FROM recurring._skips s
            WHERE s.job = job_name AND s.owner = who AND s.last_occurrence <= cutoff
              AND (s.recorded_at <= cutoff) IS TRUE AND NOT (s.unresolved AND s.reason IN ('missed', 'late'))
            LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING g.recorded_at, g.tick_id
    ), made AS (
        SELECT tick_ids || ARRAY(SELECT g.tick_id FROM gone g) AS by_ticks
    ), counted AS (
        UPDATE recurring._ticks t
        SET pruned_runs = t.pruned_runs + cardinality(array_positions((TABLE made), t.tick_id))
        WHERE t.tick_id = ANY ((TABLE made)::bigint[]) AND t.owner COLLATE "POSIX" = who
        RETURNING t.ticked_at
    )
    SELECT ARRAY(SELECT g.recorded_at FROM gone g UNION TABLE counted), (SELECT count(*) FROM gone)
    INTO tick_times, skips;
    runs := cardinality(tick_ids);

    -- A tick's skips are recorded with its time.
    DELETE FROM recurring._ticks t
    WHERE t.owner = who AND t.ticked_at = ANY (tick_times) AND t.pruned_runs >= t.enqueued
      AND (SELECT true FROM recurring._skips s
           WHERE s.owner = who AND s.recorded_at > '-infinity' AND s.recorded_at = t.ticked_at LIMIT 1) IS NULL;
END $$;

-- Prunes the next jobs that have a keep_history of their own, about a batch of rows in all. Returns the id to go on
-- after, which is 0 after the last job.
CREATE FUNCTION recurring._prune_by_own_retention(
    who name, INOUT after_id bigint, batch integer, present timestamptz, OUT removed integer, OUT more boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    max_jobs CONSTANT integer := 500;
    due record;
    pruned record;
    budget integer := batch;
    looked_at integer := 0;
BEGIN
    removed := 0;
    more := false;
    FOR due IN
        SELECT j.job_id, j.name, cutoff, coalesce(
                   (SELECT true FROM recurring._history h
                    WHERE h.job = j.name AND h.owner = who AND h.finished_at <= cutoff
                    ORDER BY h.finished_at, h.run_id LIMIT 1),
                   (SELECT true FROM recurring._skips s
                    WHERE s.job = j.name AND s.owner = who AND s.last_occurrence <= cutoff LIMIT 1)) AS has_old_rows
        FROM recurring._jobs j, LATERAL (SELECT present - j.keep_history) c(cutoff)
        WHERE j.keep_history IS NOT NULL AND j.owner = who AND j.job_id > after_id ORDER BY j.job_id LIMIT max_jobs
    LOOP
        IF due.has_old_rows THEN
            pruned := recurring._prune_job(who, due.name, due.cutoff, 9223372036854775807, budget);
            removed := removed + pruned.runs;
            budget := budget - pruned.runs - pruned.skips;
            more := budget <= 0;
            IF more THEN
                RETURN;
            END IF;
        END IF;
        after_id := due.job_id;
        looked_at := looked_at + 1;
    END LOOP;
    after_id := CASE WHEN looked_at = max_jobs THEN after_id ELSE 0 END;
END $$;
-- Pruning what is neither a run nor a skip. Each function removes at most a batch, and returns whether there may be
-- more. The caller holds the owner's "sweep" lock.

-- Removes finished one-off jobs that have no unresolved failure. One without a start_at stays: declared again, it would
-- run again.
CREATE FUNCTION recurring._prune_one_offs(who name, cutoff timestamptz, batch integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    removed integer;
    latest timestamptz;
BEGIN
    WITH gone AS (
        DELETE FROM recurring._jobs g
        WHERE g.owner = who AND g.job_id = ANY (ARRAY(
            SELECT j.job_id FROM recurring._jobs j
            WHERE j.disposable AND j.next_run_at IS NULL AND j.owner = who AND j.since <= cutoff
              AND (SELECT d.changed_at FROM recurring._definitions d
                   WHERE d.definition_id = j.definition_id AND d.owner = who) <= cutoff
              AND (SELECT h.finished_at > cutoff OR h.unresolved FROM recurring._history h
                   WHERE h.job = j.name AND h.owner = who
                   ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1) IS NOT TRUE
              AND (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1) IS NULL
              AND recurring._named_by(who, j.name) IS NULL
            LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING g.job_id, g.name, g.definition_id, g.since
    ), retired AS (
        UPDATE recurring._definitions d SET in_force = false
        WHERE d.definition_id = ANY (ARRAY(SELECT g.definition_id FROM gone g)) AND d.owner = who
    ), recorded AS (
        INSERT INTO recurring._changes (owner, job_id, job, action, changed_at)
        SELECT who, g.job_id, g.name, 'removed', cutoff FROM gone g
    )
    SELECT count(*), max(g.since) INTO removed, latest FROM gone g;
    IF removed > 0 THEN
        UPDATE recurring._sweeps s SET pruned_one_off = greatest(s.pruned_one_off, latest) WHERE s.owner = who;
    END IF;
    RETURN removed = batch;
END $$;

-- Prunes ticks, and all that is left of removed jobs that have no run.
CREATE FUNCTION recurring._prune_records(who name, cutoff timestamptz, batch integer, present timestamptz)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    more boolean;
BEGIN
    WITH ticks AS (
        DELETE FROM recurring._ticks g WHERE g.ctid = ANY (ARRAY(
            SELECT t.ctid FROM recurring._ticks t WHERE t.owner = who AND t.ticked_at <= cutoff
            ORDER BY t.ticked_at LIMIT batch))
        RETURNING 1
    ), gone AS (
        SELECT c.job, c.job_id FROM recurring._changes c
        WHERE c.action = 'removed' AND c.owner = who AND c.changed_at > '-infinity' AND c.changed_at <= cutoff
          AND ((c.remains).job_id IS NULL OR c.changed_at < present - interval '24 hours')
          AND coalesce(
              (SELECT true FROM recurring._jobs j WHERE j.job_id = c.job_id AND j.owner = who),
              (SELECT true FROM recurring._runs r
               WHERE r.job = c.job AND r.owner = who AND r.job_id = c.job_id LIMIT 1),
              (SELECT true FROM recurring._history h
               WHERE h.job = c.job AND h.owner = who AND h.job_id = c.job_id LIMIT 1)) IS NULL
        LIMIT batch FOR UPDATE SKIP LOCKED
    ), definitions AS (
        DELETE FROM recurring._definitions d USING gone g WHERE d.name = g.job AND d.owner = who AND d.job_id = g.job_id
    ), changes AS (
        DELETE FROM recurring._changes c USING gone g WHERE c.job = g.job AND c.owner = who AND c.job_id = g.job_id
    ), marks AS (
        DELETE FROM recurring._prune_marks m
        WHERE m.owner = who AND m.job = ANY (ARRAY(
            SELECT g.job FROM gone g
            WHERE (SELECT true FROM recurring._definitions d
                   WHERE d.name = g.job AND d.owner = who AND d.job_id > g.job_id LIMIT 1) IS NULL))
    )
    SELECT batch IN ((SELECT count(*) FROM ticks), (SELECT count(*) FROM gone)) INTO more;
    RETURN more;
END $$;

-- Whether a join has no more use for an arrival. One that waits has, however old the arrival is. So has one that is
-- stuck behind an unresolved failure, because a retry must let it go on.
CREATE FUNCTION recurring._has_given_up(target recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    standing CONSTANT record := recurring._join_state(target, instant);
BEGIN
    RETURN standing.state IN ('stuck', 'repeat') AND NOT EXISTS (
        SELECT FROM unnest(standing.missing) leader, LATERAL (
            SELECT FROM recurring._history h
            WHERE h.unresolved AND h.owner = target.owner AND h.job COLLATE "POSIX" = leader
              AND h.scheduled_for = instant LIMIT 1) failure);
END $$;

-- Prunes the arrivals of joins that are gone or have given up, but for what a join's own keep_history covers.
CREATE FUNCTION recurring._prune_arrivals(who name, cutoff timestamptz, batch integer, present timestamptz)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    removed integer;
BEGIN
    DELETE FROM recurring._arrivals g WHERE g.ctid = ANY (ARRAY(
        SELECT a.ctid
        FROM (SELECT a.ctid, a.job_id, a.scheduled_for, a.arrived_at FROM recurring._arrivals a
              WHERE a.owner = who AND a.arrived_at > '-infinity' AND a.arrived_at <= cutoff LIMIT batch) a
        -- The second subquery tells a join that is locked from one that is gone.
        WHERE coalesce(
            (SELECT (a.arrived_at > present - j.keep_history) IS NOT TRUE
                    AND recurring._has_given_up(j, a.scheduled_for)
             FROM recurring._jobs j WHERE j.job_id = a.job_id AND j.owner = who FOR NO KEY UPDATE SKIP LOCKED),
            (SELECT false FROM recurring._jobs j WHERE j.job_id = a.job_id AND j.owner = who), true)));
    GET DIAGNOSTICS removed = ROW_COUNT;
    RETURN removed = batch;
END $$;
-- Prunes what callers' requests have left: the keys of enqueue, and the records of manual runs, retries,
-- dismissals and purges. Call it only with a cutoff that comes from an age. Returns whether there may be more.
CREATE FUNCTION recurring._prune_requests(who name, cutoff timestamptz, batch integer, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    more boolean;
BEGIN
    WITH old AS (
        -- A key stays for as long as its run is on record, and then ages from that run's end.
        SELECT k.ctid AS place, coalesce(
            (SELECT at FROM recurring._runs r WHERE r.run_id = k.run_id AND r.owner = who),
            (SELECT CASE WHEN h.finished_at > cutoff THEN h.finished_at ELSE at END FROM recurring._history h
             WHERE h.run_id = k.run_id AND h.owner = who)) + interval '1 microsecond' AS aged_from
        FROM recurring._keys k WHERE k.owner = who AND k.aged_from > '-infinity' AND k.aged_from <= cutoff
        LIMIT batch FOR UPDATE SKIP LOCKED
    ), kept AS (
        UPDATE recurring._keys k SET aged_from = o.aged_from FROM old o
        WHERE k.ctid = o.place AND o.aged_from IS NOT NULL
    ), freed AS (
        DELETE FROM recurring._keys k WHERE k.ctid = ANY (ARRAY(SELECT o.place FROM old o WHERE o.aged_from IS NULL))
    ), records AS (
        DELETE FROM recurring._changes g WHERE g.ctid = ANY (ARRAY(
            SELECT c.ctid FROM recurring._changes c
            WHERE c.owner = who AND c.action IN ('run_now', 'retried', 'dismissed', 'purged')
              AND c.changed_at <= cutoff
            LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING 1
    )
    -- Under a very short keep_history the keys that were kept are old again at once, and must not count as a backlog.
    SELECT batch IN (
        (SELECT count(*) FROM old HAVING count(old.aged_from) < batch OR cutoff < at - interval '1 minute'),
        (SELECT count(*) FROM records)) IS TRUE
    INTO more;
    RETURN more;
END $$;
-- Erasing what is left of a removed job. The caller holds the owner's "sweep" lock.

-- The runs, finished or not, whose args match a JSON path and that report on other jobs: through on_failure, with the
-- failed run as their args, or through on_problem, with lists of problems.
CREATE FUNCTION recurring._reports_matching(who name, condition jsonpath, variables jsonb) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT r.run_id
        FROM (SELECT h.run_id, h.args FROM recurring._history h WHERE h.no_followups AND h.owner COLLATE "POSIX" = who
              UNION ALL
              SELECT r.run_id, r.args FROM recurring._runs r WHERE r.no_followups AND r.owner = who) r
        WHERE jsonb_path_match(r.args, condition, variables));
END $$;

-- The problems in a list of _reports that are not about a job.
CREATE FUNCTION recurring._without_job(problems jsonb, job_name text) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN problems - ARRAY(SELECT p.key FROM jsonb_each(problems) p WHERE p.value ->> 'job' = job_name);

-- Erases runs. An unfinished one has to stay until it has stopped, so it is cancelled and left to _finish_purges.
CREATE FUNCTION recurring._erase_runs(who name, run_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unfinished CONSTANT recurring._runs[] := ARRAY(
        SELECT r FROM recurring._runs r WHERE r.run_id = ANY (run_ids) AND r.owner = who);
BEGIN
    DELETE FROM recurring._history h WHERE h.run_id = ANY (run_ids) AND h.owner = who;
    DELETE FROM recurring._attempts a WHERE a.run_id = ANY (run_ids) AND a.owner = who;
    IF cardinality(unfinished) > 0 THEN
        PERFORM recurring._request_cancel(r, NULL) FROM unnest(unfinished) r;
        INSERT INTO recurring._sweeps AS s (owner, runs_to_purge)
        VALUES (who, ARRAY(SELECT r.run_id FROM unnest(unfinished) r))
        ON CONFLICT (owner) DO UPDATE SET runs_to_purge = s.runs_to_purge || excluded.runs_to_purge;
    END IF;
END $$;

-- Erases everything under a name that no job has, with the runs that report on it. Returns whether there was anything.
CREATE FUNCTION recurring._purge(who name, job_name text, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    reports CONSTANT bigint[] := recurring._reports_matching(
        who, '$.job == $name || $.appeared.job == $name || $.cleared.job == $name',
        jsonb_build_object('name', job_name));
    in_use CONSTANT bigint[] := ARRAY(
        SELECT r.definition_id FROM recurring._runs r WHERE r.job = job_name AND r.owner = who);
BEGIN
    IF job_name IS NULL OR cardinality(reports) = 0
       AND NOT EXISTS (SELECT FROM recurring._definitions d WHERE d.name = job_name AND d.owner = who) THEN
        RETURN false;
    END IF;
    -- If the last report of problems is erased before it has succeeded, its news of other jobs must be told again.
    UPDATE recurring._reports r SET reported = r.earlier
    WHERE r.owner = who AND r.run_id = ANY (reports) AND NOT EXISTS (
        SELECT FROM recurring._history h WHERE h.run_id = r.run_id AND h.owner = who AND h.state = 'succeeded');
    UPDATE recurring._reports r
    SET reported = recurring._without_job(r.reported, job_name), earlier = recurring._without_job(r.earlier, job_name)
    WHERE r.owner = who;

    PERFORM recurring._erase_runs(who, reports || ARRAY(
        SELECT h.run_id FROM recurring._history h WHERE h.job = job_name AND h.owner = who
        UNION ALL
        SELECT r.run_id FROM recurring._runs r WHERE r.job = job_name AND r.owner = who));
    DELETE FROM recurring._skips s WHERE s.job = job_name AND s.owner = who;
    DELETE FROM recurring._changes c WHERE c.job = job_name AND c.owner = who;
    DELETE FROM recurring._prune_marks m WHERE m.job = job_name AND m.owner = who;
    -- Without a name, the definition of a running attempt is no longer part of "changes".
    UPDATE recurring._definitions d SET name = NULL WHERE d.definition_id = ANY (in_use) AND d.owner = who;
    DELETE FROM recurring._definitions d WHERE d.name = job_name AND d.owner = who;
    INSERT INTO recurring._changes (owner, job, action, changed_at) VALUES (who, job_name, 'purged', at);
    RETURN true;
END $$;

-- Erases the purged runs that have ended since. Each tick calls this for as long as there are any.
CREATE FUNCTION recurring._finish_purges(who name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    pending bigint[];
    ended bigint[];
    definition_ids bigint[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(recurring._lock_key('sweep', who)) THEN
        RETURN;
    END IF;
    pending := (SELECT s.runs_to_purge FROM recurring._sweeps s WHERE s.owner = who);
    SELECT array_agg(h.run_id), array_agg(h.definition_id) INTO ended, definition_ids
    FROM (SELECT h.run_id, h.definition_id FROM recurring._history h
          WHERE h.run_id = ANY (pending) AND h.owner = who FOR UPDATE SKIP LOCKED) h;
    IF ended IS NULL THEN
        RETURN;
    END IF;
    UPDATE recurring._sweeps s
    SET runs_to_purge = nullif(ARRAY(SELECT unnest(pending) EXCEPT SELECT unnest(ended)), '{}')
    WHERE s.owner = who;
    -- A run that failed before the purge had committed has been reported since.
    PERFORM recurring._erase_runs(
        who, ended || recurring._reports_matching(who, '$.run_id == $ids[*]', jsonb_build_object('ids', ended)));
    DELETE FROM recurring._definitions d
    WHERE d.owner = who AND d.name IS NULL AND d.definition_id = ANY (ARRAY(
        SELECT unnest(definition_ids)
        EXCEPT SELECT r.definition_id FROM recurring._runs r WHERE r.run_id = ANY (pending) AND r.owner = who));
END $$;
-- What is wrong, told from the stored state alone, so that it also works while no agent runs.
--
-- Each check is a function _find_* that looks at one owner, and at one job if only_job is given. It reads an index of
-- suspects or a bounded sample, so its cost grows with the number of problems and not with the number of jobs. It
-- counts all that it finds, but puts only the first max_count into words. A caller that must not take long, such as a
-- tick, also gives max_read, and the costly checks then stop at that many suspects.
--
-- To add a problem, write its check, call it in 70_owner.sql, and name it below, in web/metrics.py and in
-- docs/monitoring.md.

CREATE TYPE recurring._finding AS (
    problem   text,
    severity  text,
    job       text,
    detail    text,
    hint      text,
    run_id    bigint,  -- the run to look at
    run_count bigint,  -- how many runs it concerns
    subject   text,    -- tells apart findings that have no job, such as by their handler or queue
    total     bigint   -- how many findings of this problem and severity there are, listed or not
);

-- Every problem, the worst first. Those that stop all of an owner's work come before those that they cause.
CREATE FUNCTION recurring._problem_names() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN '{no_access, orphaned, no_agent, paused_all, tick_error, unserved, paused_by_failure, failed, replaced,
         stuck_join, missed, overdue, blocked, paused_queue, late_agent, clock, large_history}'::text[];

-- A finding about an owner as a whole.
CREATE FUNCTION recurring._owner_finding(problem text, severity text, detail text, hint text)
RETURNS recurring._finding
LANGUAGE sql IMMUTABLE
RETURN ROW(problem, severity, NULL, detail, hint, NULL, NULL, NULL, 1)::recurring._finding;

-- How long ago an instant was, rounded down to one unit: "5 minutes", "3 hours".
CREATE FUNCTION recurring._ago(instant timestamptz, at timestamptz) RETURNS text
LANGUAGE sql STABLE
RETURN recurring._duration_text(date_trunc(CASE WHEN at - instant < interval '2 hours' THEN 'minute'
                                                WHEN at - instant < interval '2 days' THEN 'hour'
                                                ELSE 'day' END, at - instant));

-- A count with a comma between thousands, whatever the locale.
CREATE FUNCTION recurring._count_text(number bigint) RETURNS text
LANGUAGE sql STABLE
RETURN to_char(number, 'FM999,999,999,999,999');

-- How a hint calls a function on a job, so that it can be pasted as it is: "recurring.resume('nightly')".
CREATE FUNCTION recurring._call_text(function_name text, who name, first_argument text, more text DEFAULT NULL)
RETURNS text
LANGUAGE sql STABLE
RETURN format('recurring.%s(%s)', function_name, concat_ws(
    ', ', quote_literal(first_argument), more, 'owner => ' || quote_literal(nullif(who, current_user))));
-- Work that no agent takes, and agents that have gone quiet.

-- An agent that has been gone for no longer than this may be restarting. Its absence is then only a warning.
CREATE FUNCTION recurring._restart_time() RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN interval '1 minute';

-- The severity with which some kind of work lacks an agent. NULL if it has one.
CREATE FUNCTION recurring._lack_of_agent(who name, queue text, lane text, handler text, at timestamptz) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN recurring._served(who, queue, lane, handler, at) THEN NULL
                WHEN recurring._served(who, queue, lane, handler, at - recurring._restart_time()) THEN 'warning'
                ELSE 'error' END;
END $$;

-- Jobs and ready runs that lack an agent with one of some severities. Jobs are looked at by route, which stands for one
-- queue and one handler, so a million jobs that are served alike cost one index probe.
CREATE FUNCTION recurring._unserved(who name, at timestamptz, only_job text, severities text[])
RETURNS TABLE (job text, queue text, handler text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE route(key, queue, lane, handler) AS (
        SELECT '' COLLATE "C", '' COLLATE "C", '' COLLATE "C", '' COLLATE "C"
        UNION ALL
        SELECT d.* FROM route r, LATERAL (
            SELECT d.route, d.queue, d.lane, d.handler FROM recurring._definitions d
            WHERE d.in_force AND d.owner = who AND d.route > r.key ORDER BY d.route LIMIT 1) d
    )
    SELECT d.name, r.queue, r.handler
    FROM route r, LATERAL (
        SELECT d.name FROM recurring._definitions d
        WHERE d.in_force AND d.owner = who AND d.route = r.key AND (only_job IS NULL OR d.name = only_job)
          AND (SELECT NOT j.paused AND j.run_count < j.max_runs AND (j.passive OR j.next_run_at IS NOT NULL)
               FROM recurring._jobs j WHERE j.job_id = d.job_id AND j.owner = who)
        OFFSET 0) d
    WHERE r.lane <> '' AND recurring._lack_of_agent(who, r.queue, r.lane, r.handler, at) = ANY (severities)
    UNION ALL
    SELECT r.job, l.queue, nullif(l.handler, '')
    FROM recurring._ready_lines(who, ARRAY(SELECT * FROM recurring._ready_queues(who)), false) l, LATERAL (
        SELECT r.job FROM recurring._runs r
        WHERE r.owner = who AND r.queue = l.queue AND r.lane = l.lane AND r.handler = l.handler
        ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT 10000) r
    WHERE recurring._lack_of_agent(who, l.queue, l.lane, l.handler, at) = ANY (severities)
      AND (only_job IS NULL OR r.job = only_job);
END;

CREATE FUNCTION recurring._find_unserved(who name, at timestamptz, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT recurring._has_agent(who, at) THEN
        RETURN;  -- no_agent says it once for all
    END IF;
    RETURN QUERY
    SELECT 'unserved', severity, u.job,
           format('No live agent takes %s in the queue %s.',
                  coalesce('the handler ' || nullif(recurring._shown(u.handler), 'NULL'), 'this SQL'),
                  recurring._shown(u.queue)),
           recurring._agent_hint(who, u.queue, u.handler), NULL::bigint, NULL::bigint,
           CASE WHEN u.job IS NULL THEN ROW(u.queue, u.handler)::text END, u.total
    FROM unnest('{error,warning}'::text[]) severity, LATERAL (
        SELECT u.*, count(*) OVER () AS total
        FROM (SELECT DISTINCT *
              FROM (SELECT * FROM recurring._unserved(who, at, only_job, ARRAY[severity]) LIMIT max_read) u) u
        ORDER BY u.job NULLS FIRST, u.queue, u.handler LIMIT max_count) u;
END $$;

CREATE FUNCTION recurring._has_agent(who name, at timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM recurring._agents a WHERE a.owner = who AND a.alive_until > at);

-- An owner needs an agent for an active job, for a run that waits, and to recover a run whose lease has ended.
CREATE FUNCTION recurring._find_no_agent(who name, at timestamptz) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF recurring._has_agent(who, at) THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM recurring._unserved(who, at, NULL, '{error,warning}'))
          OR EXISTS (SELECT FROM recurring._wakeups w
                     WHERE w.owner = who
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = w.run_id AND r.owner = who))
          OR EXISTS (SELECT FROM recurring._leases l
                     WHERE l.owner = who AND l.expires_at > '-infinity' AND l.expires_at < at
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = l.run_id AND r.owner = who))
    THEN
        RETURN NEXT recurring._owner_finding('no_agent',
            CASE WHEN recurring._has_agent(who, at - recurring._restart_time()) THEN 'warning' ELSE 'error' END,
            format('%I has work to do and no live agent.', who), recurring._agent_hint(who));
    END IF;
END $$;

-- Agents that stopped checking in without signing off. One that was killed never comes back under its name, so it is
-- reported for ten minutes. A crash loop keeps the warning up.
CREATE FUNCTION recurring._find_late_agents(who name, at timestamptz) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT f.*
    FROM (SELECT a.agent, a.seen_at, count(*) OVER () AS late FROM recurring._agents a
          WHERE a.owner = who AND a.seen_at > at - interval '10 minutes' AND recurring._agent_state(a, at) = 'late'
          ORDER BY a.seen_at DESC, a.agent LIMIT 1) a,
         recurring._owner_finding('late_agent', 'warning',
             format('The agent %s has not checked in since %s.', recurring._shown(a.agent),
                    recurring._instant_text(date_trunc('second', a.seen_at)))
             || CASE WHEN a.late > 1 THEN format(' In all, %s agents went quiet in the last ten minutes.', a.late)
                     ELSE '' END,
             'Read its log: it was killed, hangs, or cannot reach the database. Its runs are recovered when their '
             'leases end.') f;
END $$;
-- Work that should have started by now. The checks allow two minutes, which is twice an agent's longest poll.

CREATE FUNCTION recurring._find_overdue_jobs(who name, at timestamptz, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'overdue', 'error', j.name,
           format('It fell due %s ago, and no tick has enqueued it.', recurring._ago(j.due_at, at)),
           'Check that an agent is running, and that no open transaction has changed this job.',
           NULL::bigint, NULL::bigint, NULL, j.total
    FROM (SELECT j.name, j.due_at, count(*) OVER () AS total
          FROM (SELECT j.name, j.due_at, j.definition_id FROM recurring._jobs j
                WHERE j.owner = who AND j.due_at < at - interval '2 minutes' AND NOT j.paused AND NOT j.blocked
                  AND j.run_count < j.max_runs AND (only_job IS NULL OR j.name = only_job)
                ORDER BY j.due_at LIMIT max_read) j
          -- A job that waits for an earlier run of its own is blocked, also before a tick has marked it so.
          WHERE CASE WHEN (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                     THEN (SELECT d.overlap IN ('allow', 'replace')
                                  OR recurring._blocked_since(who, j.name, d.missed) IS NULL
                           FROM recurring._definitions d WHERE d.definition_id = j.definition_id AND d.owner = who)
                     ELSE true END
          ORDER BY j.due_at LIMIT max_count) j;
END $$;

-- Ready runs may wait longer, since a burst takes its time. Those with no job are reported once for each queue.
CREATE FUNCTION recurring._find_overdue_runs(who name, at timestamptz, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'overdue', 'warning', r.job,
           format('Run %s has been ready for %s, and %s.', r.run_id, recurring._ago(r.ready_at, at),
                  CASE WHEN r.max_running IS NULL THEN 'no agent has had room for it'
                       ELSE format('the queue %s runs only %s at a time', recurring._shown(r.queue), r.max_running)
                  END),
           CASE WHEN r.max_running IS NULL
                THEN 'Raise --concurrency, start another agent, or give long jobs a queue of their own.'
                ELSE 'Raise the limit with recurring.set_queue, or move some jobs to another queue.' END,
           r.run_id, NULL::bigint, CASE WHEN r.job IS NULL THEN r.queue END, r.total
    FROM (SELECT r.*, q.max_running, count(*) OVER () AS total
          FROM (SELECT DISTINCT ON (r.job, r.queue) r.job, r.run_id, r.ready_at, r.queue, r.lane, r.handler
                FROM recurring._runs r
                WHERE r.owner = who AND r.lane IS NOT NULL AND r.is_backfill = false
                  AND r.ready_at < at - interval '10 minutes' AND (only_job IS NULL OR r.job = only_job)
                ORDER BY r.job, r.queue, r.ready_at) r
          LEFT JOIN recurring._queues q ON q.name = r.queue AND q.owner = who
          WHERE q.paused IS NOT TRUE AND recurring._served(who, r.queue, r.lane, r.handler, at)
          ORDER BY r.ready_at, r.run_id LIMIT max_count) r;
END $$;

CREATE FUNCTION recurring._find_blocked(who name, at timestamptz, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    long_ago CONSTANT timestamptz := at - interval '2 minutes';
BEGIN
    RETURN QUERY
    WITH started AS (
        -- Two parts, so that a long backfill is passed over in the index.
        SELECT r.job, r.run_id, r.stage, r.enqueued_at, r.started_at FROM recurring._runs r
        WHERE r.owner = who AND r.job IS NOT NULL AND r.stage IN ('running', 'retrying')
        UNION ALL
        SELECT r.job, r.run_id, r.stage, r.enqueued_at, r.started_at FROM recurring._runs r
        WHERE r.owner = who AND r.job IS NOT NULL AND r.stage = 'ready' AND r.is_backfill = false AND r.attempt > 0
    ), blocking AS (
        SELECT DISTINCT ON (r.job) r.*
        FROM started r,
             LATERAL (SELECT j.* FROM recurring._jobs j WHERE j.name = r.job AND j.owner = who OFFSET 0) j
        WHERE (only_job IS NULL OR r.job = only_job) AND NOT j.paused
          AND (r.stage <> 'running' OR r.started_at < long_ago)
          AND (SELECT d.overlap <> 'allow' FROM recurring._definitions d
               WHERE d.definition_id = j.definition_id AND d.owner = who)
          -- A later occurrence is due, was skipped, or waits as a run.
          AND (j.due_at < long_ago AND j.run_count < j.max_runs
               OR (SELECT true FROM recurring._skips s
                   WHERE s.job = r.job AND s.owner = who AND s.last_occurrence >= r.enqueued_at
                     AND s.reason = 'overlap' AND s.first_occurrence < long_ago LIMIT 1)
               OR (SELECT true FROM recurring._runs w
                   WHERE w.job = r.job AND w.owner = who AND w.stage = 'waiting' AND NOT w.is_backfill
                     AND w.due_at < long_ago AND w.enqueued_at > r.started_at LIMIT 1))
        ORDER BY r.job, r.started_at
    )
    SELECT 'blocked', 'warning', r.job,
           format('Run %s %s, and later occurrences cannot start.', r.run_id,
                  CASE WHEN r.stage = 'running' THEN 'has been running for ' || recurring._ago(r.started_at, at)
                       ELSE 'is waiting to be tried again' END),
           format('Wait, or SELECT recurring.cancel(%s). A timeout stops such runs by itself.', r.run_id),
           r.run_id, NULL::bigint, NULL, r.total
    FROM (SELECT r.*, count(*) OVER () AS total FROM blocking r ORDER BY r.job LIMIT max_count) r;
END $$;

CREATE FUNCTION recurring._find_paused_queues(who name, max_count bigint) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'paused_queue', 'warning', NULL, format('The queue %s is paused.', recurring._shown(q.name)),
           format('SELECT %s.', recurring._call_text('set_queue', who, q.name, 'paused => false')),
           NULL::bigint, NULL::bigint, q.name, count(*) OVER ()
    FROM recurring._queues q WHERE q.owner = who AND q.paused ORDER BY q.name LIMIT max_count;
END $$;
-- Jobs that missed an occurrence and have not run since. A new skip is marked "unresolved", which makes its job a
-- suspect. The sweep takes the mark off once the job has run, so that starting a run does no work for this.

-- Whether a skip is its job's last missed one, and no run of the job has started since. Where a job's runs take turns,
-- an occurrence that fell due during one of them had to give way to it, and does not count.
CREATE FUNCTION recurring._still_missed(skip recurring._skips) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM recurring._jobs j, LATERAL (
            SELECT d.changed_at, CASE WHEN d.overlap = 'allow' THEN skip.last_occurrence ELSE '-infinity' END AS since
            FROM recurring._definitions d WHERE d.definition_id = j.definition_id AND d.owner = j.owner OFFSET 0) d
        WHERE j.job_id = skip.job_id AND j.owner = skip.owner
          -- A one-off job that was declared after its time has missed nothing.
          AND NOT (j.disposable AND d.changed_at > skip.last_occurrence)
          AND coalesce(
              (SELECT true FROM recurring._history h
               WHERE h.job = j.name AND h.owner = j.owner AND h.finished_at >= skip.last_occurrence
                 AND h.started_at >= d.since LIMIT 1),
              (SELECT true FROM recurring._skips s
               WHERE s.job = j.name AND s.owner = j.owner AND s.last_occurrence > skip.last_occurrence
                 AND s.reason IN ('missed', 'late') LIMIT 1),
              (SELECT true FROM recurring._runs_at(j.owner, j.name, '{running,retrying}') r
               WHERE r.started_at >= d.since LIMIT 1)) IS NULL);
END $$;

-- Takes the mark off a batch of skips. Returns whether it is worth calling again at once.
CREATE FUNCTION recurring._resolve_skips(who name, batch integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    resolved integer;
BEGIN
    UPDATE recurring._skips r SET unresolved = false
    WHERE r.ctid = ANY (ARRAY(
        SELECT s.skip_row
        FROM (SELECT s.ctid AS skip_row, s AS skip FROM recurring._skips s
              WHERE s.unresolved AND s.reason IN ('missed', 'late') AND s.owner = who
              LIMIT batch FOR UPDATE SKIP LOCKED) s
        WHERE NOT recurring._still_missed(s.skip)));
    GET DIAGNOSTICS resolved = ROW_COUNT;
    RETURN resolved > batch / 2;
END $$;

-- The first occurrence that a job has missed since it last started a run.
CREATE FUNCTION recurring._missing_since(skip recurring._skips) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    last_start CONSTANT timestamptz := (
        SELECT h.started_at FROM recurring._history h
        WHERE h.job = skip.job AND h.owner = skip.owner AND h.started_at IS NOT NULL
        ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1);
BEGIN
    RETURN (SELECT s.first_occurrence FROM recurring._skips s
            WHERE s.job = skip.job AND s.owner = skip.owner AND s.last_occurrence > coalesce(last_start, '-infinity')
              AND s.job_id = skip.job_id AND s.reason IN ('missed', 'late')
            ORDER BY s.last_occurrence LIMIT 1);
END $$;

CREATE FUNCTION recurring._find_missed(who name, at timestamptz, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH missed AS MATERIALIZED (
        SELECT DISTINCT ON (s.job) s.job, s.last_occurrence, recurring._missing_since(s) AS since,
               (SELECT r.run_id FROM recurring._runs_at(who, s.job, '{ready,waiting}', '{false}') r LIMIT 1) AS run_id
        FROM (SELECT * FROM recurring._skips s
              WHERE s.unresolved AND s.reason IN ('missed', 'late') AND s.owner = who
                AND (only_job IS NULL OR s.job = only_job)
              LIMIT max_read) s
        WHERE (SELECT NOT j.paused FROM recurring._jobs j WHERE j.job_id = s.job_id AND j.owner = who)
          AND recurring._still_missed(s)
    )
    SELECT 'missed', 'error', m.job,
           CASE WHEN m.since < m.last_occurrence
                THEN format('It missed its occurrences from %s to %s, and has not run since.',
                            recurring._instant_text(m.since), recurring._instant_text(m.last_occurrence))
                ELSE format('It missed its occurrence at %s, and has not run since.',
                            recurring._instant_text(m.last_occurrence)) END,
           CASE WHEN m.run_id IS NULL
                THEN format('No agent started it in time. To run it now, SELECT %s.',
                            recurring._call_text('run_now', who, m.job))
                ELSE format('Run %s is waiting. Raise --concurrency, start another agent, or give the job a lower '
                            'priority number or a queue of its own.', m.run_id) END,
           m.run_id, NULL::bigint, NULL, m.total
    -- A frequent job that falls behind for a moment has a newer run waiting, and gets two minutes to start it.
    FROM (SELECT m.*, count(*) OVER () AS total FROM missed m
          WHERE m.run_id IS NULL OR m.since < at - interval '2 minutes' ORDER BY m.job LIMIT max_count) m;
END $$;
-- Runs that have failed, and jobs that cannot go on until someone acts.

-- The first line of a finished run's error.
CREATE FUNCTION recurring._error_line(who name, failed_run bigint) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT recurring._head(split_part(h.error, E'\n', 1), 200) FROM recurring._history h
        WHERE h.run_id = failed_run AND h.owner = who);

-- The open failures: one row for each job, and for runs with no job one for each handler and one for all SQL.
CREATE FUNCTION recurring._open_failures(who name, only_job text, max_read bigint)
RETURNS TABLE (job text, handler text, last_run bigint, run_count bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH failure AS (
        SELECT h.job, h.job_id, array_agg(h.run_id) AS run_ids,
               CASE WHEN h.job IS NULL THEN (SELECT d.handler FROM recurring._definitions d
                                             WHERE d.definition_id = h.definition_id AND d.owner = who) END AS handler
        FROM recurring._history h WHERE h.unresolved AND h.owner = who AND (only_job IS NULL OR h.job = only_job)
        GROUP BY h.job, h.job_id, 4 LIMIT max_read
    )
    SELECT f.job, f.handler, open.last_run, open.run_count
    FROM failure f LEFT JOIN LATERAL (
        SELECT j.job_id, CASE WHEN d.missed <> 'all' THEN recurring._last_decided_run(who, f.job) END AS run_id
        FROM recurring._jobs j,
             LATERAL (SELECT d.missed FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE j.job_id = f.job_id AND j.owner = who OFFSET 0) l ON true,
         -- Unless every occurrence matters, a later result supersedes a failure, which is then about to be resolved.
         LATERAL (SELECT max(id) AS last_run, count(*) AS run_count FROM unnest(f.run_ids) id
                  WHERE l.run_id IS NULL OR id = l.run_id OR recurring._done_in_part(who, id)) open
    WHERE (f.job IS NULL OR l.job_id IS NOT NULL) AND open.run_count > 0;
END;

CREATE FUNCTION recurring._find_failed(who name, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'failed', 'error', f.job,
           concat(CASE WHEN f.run_count = 1 THEN format('Run %s', f.last_run)
                       ELSE format('%s runs have failed. The last, run %s', recurring._count_text(f.run_count),
                                   f.last_run) END,
                  CASE WHEN f.job IS NOT NULL THEN ', for ' || recurring._instant_text(h.scheduled_for)
                       WHEN f.handler IS NOT NULL THEN ', enqueued for the handler ' || recurring._shown(f.handler)
                       ELSE ', enqueued as SQL' END,
                  ', failed: ', recurring._error_line(who, f.last_run)),
           CASE WHEN f.run_count = 1
                THEN format('Mend the cause, then SELECT recurring.retry(%1$s); or dismiss it with '
                            'recurring.cancel(%1$s).', f.last_run)
                ELSE format('Mend the cause, then SELECT recurring.retry(run_id) FROM recurring.runs WHERE unresolved '
                            'AND owner = %L AND %s; or dismiss them with recurring.cancel(run_id).', who,
                            coalesce('job = ' || quote_literal(f.job),
                                     'job IS NULL AND handler = ' || quote_literal(f.handler),
                                     'job IS NULL AND handler IS NULL'))
           END,
           f.last_run, f.run_count, f.handler, f.total
    FROM (SELECT f.*, count(*) OVER () AS total FROM recurring._open_failures(who, only_job, max_read) f
          ORDER BY f.job NULLS FIRST, f.handler LIMIT max_count) f,
         LATERAL (SELECT h.scheduled_for FROM recurring._history h
                  WHERE h.run_id = f.last_run AND h.owner = who OFFSET 0) h;
END $$;

-- Under overlap => 'replace', a job that outlasts its period never fails and never succeeds. It always has an
-- unfinished run, which makes it a suspect. Runs that were asked for by hand are meant to replace each other.
CREATE FUNCTION recurring._find_replaced(who name, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    in_a_row CONSTANT integer := 3;
BEGIN
    RETURN QUERY
    SELECT 'replaced', 'error', r.job,
           format('Each of its last %s runs was cancelled before it finished, so its work is not done.', in_a_row),
           'Make it quicker, schedule it less often, or give it overlap => ''skip'' or ''wait''.',
           h.last_run, NULL::bigint, NULL, count(*) OVER ()
    FROM (SELECT DISTINCT r.job, r.job_id
          FROM (SELECT r.job, r.job_id, r.definition_id FROM recurring._runs r
                WHERE r.owner = who AND r.job IS NOT NULL AND r.is_backfill = false
                  AND (only_job IS NULL OR r.job = only_job)
                LIMIT max_read) r
          WHERE (SELECT d.overlap = 'replace' FROM recurring._definitions d
                 WHERE d.definition_id = r.definition_id AND d.owner = who)) r,
         LATERAL (
             SELECT max(h.run_id) AS last_run
             FROM (SELECT * FROM (SELECT h.run_id, h.job_id, h.state, h.origin, h.attempt FROM recurring._history h
                                  WHERE h.job = r.job AND h.owner = who
                                  ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 100) h
                   WHERE h.attempt > 0 LIMIT in_a_row) h
             HAVING count(*) FILTER (WHERE h.state = 'cancelled' AND h.origin <> 'manual' AND h.job_id = r.job_id)
                    = in_a_row) h
    ORDER BY r.job LIMIT max_count;
END $$;

-- This outlasts the failure itself: the job stays paused after its run was retried or dismissed.
CREATE FUNCTION recurring._find_paused_by_failure(who name, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'paused_by_failure', 'error', j.name,
           format('It was paused when run %s failed, and stays so until it is resumed.', j.paused_by_run),
           format('Mend the cause, then SELECT %s. That retries the run first, unless it was dismissed.',
                  recurring._call_text('resume', who, j.name)),
           j.paused_by_run, NULL::bigint, NULL, j.total
    FROM (SELECT j.name, j.paused_by_run, count(*) OVER () AS total FROM recurring._jobs j
          WHERE j.paused_by_run IS NOT NULL AND j.owner = who AND (only_job IS NULL OR j.name = only_job)
          ORDER BY j.name LIMIT max_count) j;
END $$;

CREATE FUNCTION recurring._find_stuck_joins(who name, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'stuck_join', 'error', s.job,
           format('Its run for %s waits for %s, which has no run to come for that time.',
                  recurring._instant_text(s.scheduled_for), recurring._shown(s.missing[1]))
           || CASE WHEN s.stuck > 1 THEN format(' In all, %s of its runs wait so.', recurring._count_text(s.stuck))
                   ELSE '' END,
           format('Retry that job''s run, or SELECT %s. The view recurring.joins lists all that wait.',
                  recurring._call_text('backfill', who, s.missing[1],
                                       format('%1$L, %1$L', recurring._instant_text(s.scheduled_for)))),
           NULL::bigint, s.stuck, NULL, s.total
    FROM (SELECT s.*, count(*) OVER () AS total
          FROM (SELECT DISTINCT ON (s.job) s.job, s.scheduled_for, s.missing,
                       count(*) OVER (PARTITION BY s.job) AS stuck
                FROM recurring._stuck_joins(who) s WHERE only_job IS NULL OR s.job = only_job
                ORDER BY s.job, s.scheduled_for DESC) s
          ORDER BY s.job LIMIT max_count) s;
END $$;

CREATE FUNCTION recurring._find_tick_errors(who name, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'tick_error', 'error', j.name, 'Its schedule cannot be evaluated: ' || j.tick_error,
           'Change its schedule or time_zone, or mend the server''s time zone data. Ticks try again every minute.',
           NULL::bigint, NULL::bigint, NULL, count(*) OVER ()
    FROM recurring._jobs j
    WHERE j.tick_error IS NOT NULL AND j.owner = who AND (only_job IS NULL OR j.name = only_job)
    ORDER BY j.name LIMIT max_count;
END $$;
-- Jobs whose stored next run is not the one that their schedule names. Evaluating a schedule is costly, so this looks
-- at a sample: the nearest next runs, which are about to matter, and the farthest, which a clock that was ahead leaves.
CREATE FUNCTION recurring._find_stale(who name, at timestamptz, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH active AS NOT MATERIALIZED (
        SELECT s.job_id, s.name, s.due_at FROM recurring._jobs s
        WHERE s.owner = who AND s.due_at IS NOT NULL AND NOT s.paused AND NOT s.blocked AND s.run_count < s.max_runs
    ), sample AS (
        (SELECT * FROM active a ORDER BY a.due_at LIMIT 250)
        UNION ALL
        (SELECT * FROM active a ORDER BY a.due_at DESC LIMIT 250)
    )
    SELECT 'clock', 'warning', j.name,
           format('Its next run, %s, is not the one that its schedule names.', recurring._instant_text(j.next_run_at)),
           'Check the server''s clock and time zone data. Ticks mend this by themselves, and record it in changes.',
           NULL::bigint, NULL::bigint, NULL, count(*) OVER ()
    FROM recurring._jobs j,
         LATERAL (SELECT d.rule, d.start_at FROM recurring._definitions d
                  WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
    WHERE j.owner = who
      AND j.job_id = ANY (ARRAY(SELECT s.job_id FROM sample s WHERE only_job IS NULL OR s.name = only_job))
      AND recurring._is_stale(j, d.rule, d.start_at, at)
    ORDER BY j.name LIMIT max_count;
END $$;
-- An owner whose kept runs take more than some bytes, with the job that has the largest share.
--
-- The size of the files only says whether to look: they do not shrink when runs are pruned, and owners share them. The
-- estimate comes from a sample of 128 to 256 pages. The share of pages is a power of two and the seed is fixed, so
-- that one call agrees with the next.
CREATE FUNCTION recurring._find_large_history(who name, max_bytes bigint) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- What a run takes apart from its texts: its row, its index entries and the record of its tick.
    bytes_per_run CONSTANT integer := 600;
    file_bytes CONSTANT bigint := pg_total_relation_size('recurring._history')
        + pg_total_relation_size('recurring._attempts') + pg_total_relation_size('recurring._ticks');
    one_page_in float8;
    largest record;
BEGIN
    IF file_bytes <= max_bytes THEN
        RETURN;
    END IF;
    one_page_in := 2 ^ floor(log(2, greatest(pg_relation_size('recurring._history') / 8192 / 128, 1)));

    SELECT s.job, sum(s.bytes) * one_page_in AS bytes, sum(sum(s.bytes)) OVER () * one_page_in AS all_bytes INTO largest
    FROM (SELECT h.job,
                 bytes_per_run + coalesce(pg_column_size(h.output), 0) + coalesce(pg_column_size(h.error), 0)
                 + coalesce(pg_column_size(h.args), 0) + coalesce(pg_column_size(h.result), 0)
                 + CASE WHEN h.attempt = 1 AND h.state = 'succeeded' THEN 0 ELSE (
                       SELECT coalesce(sum(pg_column_size(a.output)), 0) + coalesce(sum(pg_column_size(a.error)), 0)
                       FROM recurring._attempts a WHERE a.run_id = h.run_id AND a.owner = who) END AS bytes
          FROM recurring._history h TABLESAMPLE SYSTEM (100 / one_page_in) REPEATABLE (0)
          WHERE h.owner = who) s
    GROUP BY s.job ORDER BY 2 DESC, s.job LIMIT 1;

    IF largest.all_bytes > max_bytes THEN
        RETURN NEXT ROW(
            'large_history', 'warning', largest.job,
            format('The history of %I takes about %s, and %s%% of it comes from %s.', who,
                   pg_size_pretty(least(largest.all_bytes::bigint, file_bytes)),
                   round(100 * largest.bytes / largest.all_bytes),
                   coalesce('the job ' || nullif(recurring._shown(largest.job), 'NULL'), 'enqueued runs')),
            CASE WHEN largest.job IS NULL
                 THEN format('Keep runs for less long: SELECT %s.',
                             recurring._call_text('configure', who, 'keep_history', '''7 days'''))
                 ELSE format('Keep its runs for less long: UPDATE recurring.jobs SET keep_history = ''7 days'' '
                             'WHERE name = %L AND owner = %L.', largest.job, who) END,
            NULL, NULL, NULL, 1)::recurring._finding;
    END IF;
END $$;
-- All the checks for one owner.

-- The jobs of an owner whose role was dropped or renamed, and one more row if enqueued runs are stranded with them.
CREATE FUNCTION recurring._find_orphaned(who name, only_job text, max_count bigint) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    detail CONSTANT text := recurring._orphan_detail(who);
    hint CONSTANT text := recurring._orphan_hint(who);
BEGIN
    RETURN QUERY
    SELECT 'orphaned', 'error', o.job,
           concat(CASE WHEN o.job IS NULL THEN 'An enqueued run cannot go on. ' END, detail),
           hint, o.run_id, NULL::bigint, NULL, count(*) OVER ()
    FROM (SELECT d.name AS job, NULL::bigint AS run_id FROM recurring._definitions d WHERE d.in_force AND d.owner = who
          UNION ALL
          (SELECT NULL, r.run_id FROM recurring._runs r WHERE r.owner = who AND r.job IS NULL LIMIT 1)) o
    WHERE only_job IS NULL OR o.job = only_job
    ORDER BY o.job NULLS FIRST LIMIT max_count;
END $$;

-- Runs the checks for the wanted problems. With only_job, it also gives those of the owner that hold every job up.
CREATE FUNCTION recurring._findings(
    who name, at timestamptz, wanted text[], only_job text, max_count bigint, max_read bigint
) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings recurring._owners;
    working boolean;
BEGIN
    IF recurring._orphaned(who) THEN
        RETURN QUERY SELECT * FROM recurring._find_orphaned(who, only_job, max_count) WHERE 'orphaned' = ANY (wanted);
        RETURN;
    END IF;
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who;
    working := settings.paused IS NOT TRUE;

    RETURN QUERY
    SELECT * FROM recurring._find_no_agent(who, at) WHERE 'no_agent' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._owner_finding('paused_all', 'warning', format('Everything of %I is paused.', who),
                                           format('SELECT recurring.resume_all(%L).', who))
    WHERE 'paused_all' = ANY (wanted) AND NOT working
    UNION ALL
    SELECT * FROM recurring._find_tick_errors(who, only_job, max_count) WHERE 'tick_error' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_unserved(who, at, only_job, max_count, max_read) WHERE 'unserved' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_paused_by_failure(who, only_job, max_count) WHERE 'paused_by_failure' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_failed(who, only_job, max_count, max_read) WHERE 'failed' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_replaced(who, only_job, max_count, max_read) WHERE 'replaced' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_stuck_joins(who, only_job, max_count) WHERE 'stuck_join' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._find_missed(who, at, only_job, max_count, max_read)
    WHERE 'missed' = ANY (wanted) AND working
    UNION ALL
    SELECT * FROM recurring._find_overdue_jobs(who, at, only_job, max_count, max_read)
    WHERE 'overdue' = ANY (wanted) AND working
    UNION ALL
    SELECT * FROM recurring._find_overdue_runs(who, at, only_job, max_count) WHERE 'overdue' = ANY (wanted) AND working
    UNION ALL
    SELECT * FROM recurring._find_blocked(who, at, only_job, max_count) WHERE 'blocked' = ANY (wanted) AND working
    UNION ALL
    SELECT * FROM recurring._find_paused_queues(who, max_count) WHERE 'paused_queue' = ANY (wanted) AND only_job IS NULL
    UNION ALL
    SELECT * FROM recurring._find_late_agents(who, at) WHERE 'late_agent' = ANY (wanted) AND only_job IS NULL
    UNION ALL
    SELECT * FROM recurring._find_stale(who, at, only_job, max_count) WHERE 'clock' = ANY (wanted)
    UNION ALL
    SELECT * FROM recurring._owner_finding('clock', 'warning', format('The test clock is on for %I.', who),
        format('Outside tests, SELECT recurring.configure(''test_clock'', ''off'', %L).', who))
    WHERE 'clock' = ANY (wanted) AND settings.test_clock AND only_job IS NULL
    UNION ALL
    SELECT * FROM recurring._find_large_history(who, 1024 * 1024 * 1024) f
    WHERE 'large_history' = ANY (wanted) AND (only_job IS NULL OR f.job = only_job);
END $$;

-- An owner's findings, the worst first. Where a check found more than it listed, one more row stands for the rest.
-- In what this returns, "total" is the number of findings that the row stands for.
CREATE FUNCTION recurring._owner_health(
    who name, at timestamptz, wanted text[], only_job text, max_count bigint, max_read bigint DEFAULT NULL
) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH found AS (SELECT * FROM recurring._findings(who, at, wanted, only_job, max_count, max_read) WITH ORDINALITY)
    SELECT f.problem, f.severity, f.job, f.detail, f.hint, f.run_id, f.run_count, f.subject, f.total
    FROM (SELECT f.problem, f.severity, f.job, f.detail, f.hint, f.run_id, f.run_count, f.subject, 1::bigint AS total,
                 f.ordinality
          FROM found f
          UNION ALL
          SELECT f.problem, f.severity, NULL,
                 format('And %s more like these.', recurring._count_text(max(f.total) - max_count)),
                 format('SELECT * FROM recurring.problems(%L, max_jobs => NULL) lists them all.', f.problem),
                 NULL, NULL, 'the rest', max(f.total) - max_count, NULL
          FROM found f WHERE f.total > max_count GROUP BY f.problem, f.severity) f
    ORDER BY f.severity, array_position(recurring._problem_names(), f.problem), f.ordinality;
END $$;
-- configure('on_problem', job): telling a job which problems have appeared and cleared since it was last told.

-- Whether a finding is a warning that comes and goes in ordinary work, and so is no news. An agent that does not come
-- back becomes an error. A job may outlast its period every time, so a run is news only when it takes twice as long as
-- the last success did, or when the job falls ever further behind, as it does with missed => 'all'.
CREATE FUNCTION recurring._is_routine(who name, finding recurring._finding, at timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF finding.problem <> 'blocked' THEN
        RETURN finding.problem IN ('no_agent', 'unserved') AND finding.severity = 'warning';
    END IF;
    RETURN EXISTS (
        SELECT FROM recurring._runs r
        WHERE r.run_id = finding.run_id AND r.owner = who AND r.stage = 'running'
          AND (recurring._present_definition(r)).missed <> 'all'
          AND at - r.started_at < (
              SELECT 2 * (h.finished_at - h.started_at) FROM recurring._history h
              WHERE h.run_id = recurring._last_decided_run(who, r.job) AND h.owner = who AND h.state = 'succeeded'));
END $$;

-- An owner's problems as a JSON object. A problem keeps its key while it lasts, whatever becomes of its detail, so a
-- job that fails every second is one problem. The reporter's own are left out, or each report could cause the next.
CREATE FUNCTION recurring._open_problems(who name, reporter text, at timestamptz) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_object_agg(
                   jsonb_build_array(f.problem, f.severity, f.job, f.subject)::text,
                   jsonb_build_object('problem', f.problem, 'severity', f.severity, 'job', f.job, 'detail', f.detail,
                                      'hint', f.hint, 'run_id', f.run_id, 'run_count', f.run_count,
                                      'problem_count', f.total)), '{}')
        FROM recurring._owner_health(who, at, recurring._problem_names(), NULL, max_count => 1000, max_read => 10000) f
        WHERE f.job IS DISTINCT FROM reporter AND NOT recurring._is_routine(who, f, at));
END $$;

-- The problems that are in one such object and not in another: the worst hundred, and how many there are.
CREATE FUNCTION recurring._problems_not_in(these jsonb, others jsonb, OUT listed jsonb, OUT total bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce(jsonb_agg(p.value ORDER BY p.place) FILTER (WHERE p.place <= 100), '[]'),
           coalesce(sum((p.value ->> 'problem_count')::bigint), 0)::bigint
    FROM (SELECT p.value, row_number() OVER (
                     ORDER BY p.value ->> 'severity', array_position(recurring._problem_names(), p.value ->> 'problem'),
                              p.key) AS place
          FROM jsonb_each(these) p WHERE NOT others ? p.key) p;
END;

-- Gives the owner's on_problem job a run if there is news. The caller holds the lock of the owner's sweep, so however
-- many agents tick, health is read at most once a minute.
CREATE FUNCTION recurring._report_problems(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    reporter recurring._jobs;
    report recurring._reports;
    failed_at timestamptz;
    open jsonb;
    known jsonb;
    appeared record;
    cleared record;
BEGIN
    SELECT * INTO reporter FROM recurring._jobs j
    WHERE j.owner = who AND j.name = (SELECT o.on_problem FROM recurring._owners o WHERE o.owner = who);
    IF NOT FOUND THEN
        DELETE FROM recurring._reports r WHERE r.owner = who;
        RETURN;
    END IF;
    INSERT INTO recurring._reports (owner, checked_at) VALUES (who, '-infinity') ON CONFLICT DO NOTHING;
    UPDATE recurring._reports r SET checked_at = at
    WHERE r.owner = who AND (r.checked_at <= at - interval '1 minute' OR r.checked_at > at + interval '1 minute')
    RETURNING * INTO report;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- A report whose run failed has told nobody. It is made again with the next news, or after a quarter of an hour.
    SELECT h.finished_at INTO failed_at FROM recurring._history h
    WHERE h.run_id = report.run_id AND h.owner = who AND h.state = 'failed' AND h.retried_as IS NULL;
    known := CASE WHEN FOUND THEN report.earlier ELSE report.reported END;
    open := recurring._open_problems(who, reporter.name, at);
    appeared := recurring._problems_not_in(open, known);
    cleared := recurring._problems_not_in(known, open);
    IF appeared.total + cleared.total = 0
       OR failed_at > at - interval '15 minutes'
          AND ARRAY(SELECT jsonb_object_keys(open)) = ARRAY(SELECT jsonb_object_keys(report.reported)) THEN
        RETURN;
    END IF;

    report.run_id := recurring._add_run(
        reporter, 'on_problem', at, at, without_followups => true,
        run_args => jsonb_build_object('appeared', appeared.listed, 'cleared', cleared.listed,
                                       'appeared_count', appeared.total, 'cleared_count', cleared.total,
                                       'open_count', (recurring._problems_not_in(open, '{}')).total));
    UPDATE recurring._reports r SET run_id = report.run_id, reported = open, earlier = known WHERE r.owner = who;
END $$;
-- This folder turns due occurrences into runs. A tick first plans a step for each due job, and then applies them all.
-- Planning writes nothing, so pending() can show the same plan.

-- What one due job should do.
CREATE TYPE recurring._step AS (
    job_id        bigint,
    definition_id bigint,
    job           text,
    job_row       tid,          -- the address of its row in _jobs
    advance       recurring._advance,
    overlap_first timestamptz,  -- the closed range of occurrences that overlap => 'skip' drops
    overlap_last  timestamptz,
    late          boolean,      -- advance skips its range because of start_within, and not because of "missed"
    shift         interval,     -- its share of its jitter
    has_runs      boolean,      -- it has unfinished runs
    blocked       boolean,      -- its occurrences must wait for one of them
    stale         timestamptz,  -- the stored cursor, if that is no longer an occurrence of the schedule
    error         text          -- why the schedule cannot be evaluated
);

-- The instant up to which overlap => 'skip' drops occurrences, or NULL if it drops none. It drops those that fall due
-- while a run is unfinished, even if that run ends before the next tick. An occurrence that was already due when the
-- run was enqueued counts as missed instead, and a backfill's runs drop nothing.
CREATE FUNCTION recurring._overlapped_until(who name, job_name text, due timestamptz, blocked_since timestamptz)
RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF blocked_since IS NOT NULL THEN
        RETURN CASE WHEN blocked_since <= due THEN timestamptz 'infinity' END;
    END IF;
    RETURN (SELECT h.finished_at - interval '1 microsecond'
            FROM (SELECT h.finished_at, h.enqueued_at, h.attempt, h.is_backfill FROM recurring._history h
                  WHERE h.job = job_name AND h.owner = who ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1) h
            WHERE h.attempt > 0 AND NOT h.is_backfill AND h.enqueued_at <= due);
END $$;

-- Plans one job's step. The purpose says who is asking:
--   'tick'    a tick, or pending()
--   'flush'   a change of timing: what is due is enqueued now, without waiting for jitter or for an earlier run
--   'resume'  the end of a pause: all that is due is skipped
--   'drop'    a removal: the same, and also what only waits for its jitter
CREATE FUNCTION recurring._plan_job(
    job recurring._jobs, rule recurring._rule, overlap text, start_within interval, has_runs boolean, purpose text,
    at timestamptz, max_count integer
) RETURNS recurring._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step recurring._step;
    advance recurring._advance;
    late recurring._advance;
    holidays date[] := recurring._holidays(job.owner, rule.calendar);
    first timestamptz := job.next_run_at;
    horizon timestamptz := CASE WHEN purpose IN ('flush', 'drop') THEN at ELSE at - rule.shift END;
    policy text := CASE WHEN purpose IN ('resume', 'drop') THEN 'none' ELSE rule.missed END;
    blocked_since timestamptz;
    overlapped timestamptz;
    ran timestamptz;
BEGIN
    IF job.paused AND purpose = 'tick' THEN  -- pending() is looking past the end of a pause
        first := recurring._cursor_after_pause(job, rule);
    ELSIF NOT recurring._is_occurrence(rule, first, holidays) THEN
        step.stale := first;
        first := recurring._expected_next(job, rule, holidays);
    END IF;
    advance.following := first;

    IF has_runs AND overlap IN ('wait', 'skip') AND policy <> 'none' THEN
        blocked_since := recurring._blocked_since(job.owner, job.name, rule.missed);
    END IF;
    IF overlap = 'skip' AND policy <> 'none' THEN
        overlapped := recurring._overlapped_until(job.owner, job.name, first + rule.shift, blocked_since) - rule.shift;
    END IF;
    -- A step ends before an occurrence that has already run. The next step passes over just that one.
    IF job.ran_ahead IS NOT NULL THEN
        ran := (SELECT min(a) FROM unnest(job.ran_ahead) a WHERE a >= first);
        IF ran = first AND first <= horizon THEN
            advance := recurring._advance_over(rule, 'all', first, first, at, 1, holidays);
            advance.runs := '{}'::timestamptz[];
        END IF;
        horizon := least(horizon, ran - interval '1 microsecond');
    END IF;
    IF first <= horizon AND first <= overlapped THEN
        advance := recurring._advance_over(rule, 'none', first, least(horizon, overlapped), at, 0, holidays);
        step.overlap_first := advance.skip_first;
        step.overlap_last := advance.skip_last;
        advance.skip_first := NULL;
        first := advance.following;
    END IF;
    IF first <= horizon AND first < at - start_within AND policy <> 'none' THEN
        late := recurring._advance_over(
            rule, 'none', first, least(horizon, at - start_within - interval '1 microsecond'), at, 0, holidays);
        advance := late;
        first := late.following;
    END IF;
    IF first <= horizon AND (blocked_since IS NULL OR purpose = 'flush') THEN
        advance := recurring._advance_over(
            rule, policy, first, horizon, at, least(max_count, job.max_runs - job.run_count)::integer, holidays);
    END IF;
    -- A step has one skipped range. If "missed" skips some of those that are not late, it would have skipped all.
    IF late.skip_first IS NOT NULL THEN
        advance.skip_first := late.skip_first;
        advance.skip_last := coalesce(advance.skip_last, late.skip_last);
        step.late := advance.skip_last = late.skip_last;
    END IF;

    step.advance := advance;
    step.blocked := blocked_since IS NOT NULL;
    RETURN step;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    -- The server may no longer know the job's zone, for example. That must not stop the other jobs.
    step := NULL;
    step.error := format('%s (SQLSTATE %s)', SQLERRM, SQLSTATE);
    RETURN step;
END $$;

-- Plans the steps of the jobs at some row addresses. Jobs with the same rule and cursor, and nothing special about them,
-- share one step, so that their schedule is evaluated only once.
CREATE FUNCTION recurring._plan(who name, job_rows tid[], purpose text, at timestamptz, max_count integer)
RETURNS SETOF recurring._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    due record;
    job recurring._jobs;
    step recurring._step;
    shared_rule recurring._rule;
    shared_cursor timestamptz;
BEGIN
    FOR due IN
        SELECT j.ctid AS job_row, j.job_id, j.definition_id, j.name, j.next_run_at, d.rule, d.overlap, d.start_within,
               (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                   IS NOT NULL AS has_runs,
               d.overlap = 'skip' OR d.start_within IS NOT NULL OR j.paused OR j.ran_ahead IS NOT NULL
                   OR j.max_runs - j.run_count < max_count AS needs_own_plan
        FROM recurring._jobs j,
             LATERAL (SELECT d.rule, d.rule_hash, d.overlap, d.start_within FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE j.ctid = ANY (job_rows)
        ORDER BY d.rule_hash, j.next_run_at, j.job_id
    LOOP
        IF (NOT due.has_runs AND NOT due.needs_own_plan AND due.next_run_at = shared_cursor AND due.rule *= shared_rule)
           IS NOT TRUE THEN
            -- The whole row is fetched only here. Sorting ten thousand of them would spill to disk.
            SELECT * INTO job FROM recurring._jobs j WHERE j.ctid = due.job_row;
            step := recurring._plan_job(
                job, due.rule, due.overlap, due.start_within, due.has_runs, purpose, at, max_count);
            step.has_runs := due.has_runs;
            step.shift := (due.rule).shift;
            shared_rule := due.rule;
            shared_cursor := CASE WHEN NOT due.has_runs AND NOT due.needs_own_plan AND step.stale IS NULL
                                  THEN due.next_run_at END;
        END IF;
        step.job_id := due.job_id;
        step.definition_id := due.definition_id;
        step.job := due.name;
        step.job_row := due.job_row;
        RETURN NEXT step;
    END LOOP;
END $$;
-- Most due jobs are "plain": they have only just fallen due and have no runs, so the cursor is their one pending
-- occurrence. Only the others are planned.
CREATE FUNCTION recurring.pending(as_of timestamptz DEFAULT recurring._now())
RETURNS TABLE (job_id bigint, job text, scheduled_for timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._check_instant('as_of', as_of);
    RETURN QUERY
    WITH due AS MATERIALIZED (
        SELECT who, j.* FROM unnest(recurring._visible_owners()) who, LATERAL (
            SELECT j.ctid AS job_row, j.job_id, j.name, j.next_run_at,
                   as_of < j.due_at + make_interval(secs => j.plain_for)
                   AND j.tick_error IS NULL AND j.ran_ahead IS NULL
                   AND (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                       IS NULL AS plain
            FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at <= as_of AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
            UNION ALL
            -- Blocked jobs that have a wake-up, which the next tick will process first.
            SELECT j.ctid, j.job_id, j.name, j.next_run_at, false FROM recurring._wakeups e,
                 LATERAL (SELECT j.ctid, j.* FROM recurring._jobs j WHERE j.name = e.job AND j.owner = who OFFSET 0) j
            WHERE e.owner = who AND e.wake_at <= as_of
              AND j.blocked AND j.due_at <= as_of AND NOT j.paused AND j.run_count < j.max_runs
            UNION ALL
            SELECT j.ctid, j.job_id, j.name, j.next_run_at, false FROM recurring._jobs j
            WHERE j.owner = who AND j.paused_until <= as_of AND j.run_count < j.max_runs
            OFFSET 0) j
        WHERE (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) IS NOT TRUE
    )
    SELECT d.job_id, d.name COLLATE "default", d.next_run_at FROM due d WHERE d.plain
    UNION ALL
    SELECT s.job_id, s.job, instant
    FROM (SELECT d.who, array_agg(d.job_row) AS job_rows FROM due d WHERE NOT d.plain GROUP BY d.who) jobs,
         recurring._plan(jobs.who, jobs.job_rows, 'tick', as_of, 100000) s, unnest((s.advance).runs) instant
    ORDER BY 3, 1;
END $$;
COMMENT ON FUNCTION recurring.pending IS
    'The occurrences that ticks would enqueue at an instant, at most 100,000 for each job. Changes nothing.';
-- Applies the steps of locked jobs: one statement moves their cursors, inserts their runs and records their skips.
-- Returns the number of runs enqueued. by_tick is NULL when the caller is not a tick.
CREATE FUNCTION recurring._apply_plan(
    who name, steps recurring._step[], skip_reason text, by_tick bigint, by_agent text, at timestamptz
) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    -- Above READ COMMITTED, the snapshot may show a run that has ended and whose wake-up has been processed. A job
    -- marked as blocked by that run would never be unblocked.
    may_block CONSTANT boolean := current_setting('transaction_isolation') = 'read committed';
    places jsonb;
    enqueued integer;
BEGIN
    -- A newer occurrence replaces a run that has not started, and takes its place in the queue. If it went to the back
    -- instead, the same jobs would lose their turn again and again while the agents are overloaded.
    SELECT jsonb_object_agg(s.job_id, recurring._withdraw(who, s.job, '-infinity', 'infinity', skip_reason, at))
    INTO places
    FROM unnest(steps) s
    WHERE s.has_runs AND (cardinality((s.advance).runs) > 0 OR (s.advance).skip_first IS NOT NULL)
      AND (SELECT d.missed FROM recurring._definitions d WHERE d.definition_id = s.definition_id AND d.owner = who)
          <> 'all';

    WITH step AS (
        SELECT s.job_id, s.definition_id, s.job, s.overlap_first, s.overlap_last, s.shift, s.has_runs, s.blocked,
               s.late, s.stale, s.error, (s.advance).*,
               -- Joining by row address leaves the planner no bad choice. _withdraw may have moved the row.
               CASE WHEN s.has_runs
                    THEN (SELECT j.ctid FROM recurring._jobs j WHERE j.job_id = s.job_id AND j.owner = who)
                    ELSE s.job_row END AS job_row
        FROM unnest(steps) s
    ), unusual AS (
        SELECT * FROM step s
        WHERE s.has_runs OR by_tick IS NULL OR coalesce(s.overlap_first, s.skip_first, s.stale) IS NOT NULL
    ), moved AS (
        UPDATE recurring._jobs j
        SET next_run_at = CASE WHEN s.error IS NULL THEN s.following ELSE j.next_run_at END,
            due_at = CASE WHEN s.error IS NULL THEN s.following + s.shift ELSE at + interval '1 minute' END,
            since = coalesce(s.last_at, j.since), since_offset = coalesce(s.last_offset, j.since_offset),
            last_at = coalesce(s.last_at, j.last_at), run_count = j.run_count + coalesce(cardinality(s.runs), 0),
            blocked = (may_block AND s.blocked AND s.following + s.shift <= at) IS TRUE,
            ran_ahead = CASE WHEN s.last_at >= j.ran_ahead[cardinality(j.ran_ahead)] THEN NULL ELSE j.ran_ahead END,
            tick_error = s.error
        FROM step s
        WHERE j.ctid = s.job_row
    ), added AS (
        -- A run with no other before it is ready at once. The rest wait until _process_wakeups promotes them.
        INSERT INTO recurring._runs AS r (
            owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, tick_id,
            stage, ready_at, queue, lane, priority, handler, rerun_lost, exclusive, expires_at, merged)
        SELECT who, s.job_id, s.job, s.definition_id, 'schedule', instant,
               least(instant + s.shift, (places ->> s.job_id::text)::timestamptz), at,
               coalesce(by_agent, current_user), by_tick, CASE WHEN o.ready THEN 'ready' ELSE 'waiting' END, at,
               o.queue, CASE WHEN o.ready THEN o.lane END, o.priority, o.handler, o.rerun_lost,
               o.ready AND o.exclusive, CASE WHEN o.ready THEN o.expires_at END, o.merged
        FROM (SELECT s.job_id, s.job, s.definition_id, s.shift, s.has_runs, s.runs[1] AS first,
                     unnest(s.runs) AS instant
              FROM step s) s,
             LATERAL (SELECT w.*, by_tick IS NOT NULL AND (NOT w.exclusive OR NOT s.has_runs AND instant = s.first)
                             AS ready
                      FROM recurring._when_ready(who, s.definition_id, 'schedule', 0, instant) w) o
        RETURNING r.run_id, r.job, r.due_at, r.expires_at
    ), timers AS (
        INSERT INTO recurring._wakeups (owner, job, run_id, wake_at, ordinal)
        SELECT who, a.job, a.run_id, coalesce(a.expires_at + interval '1 microsecond', a.due_at), a.run_id
        FROM added a WHERE a.expires_at IS NOT NULL OR a.due_at > at
    ), wakeups AS (
        INSERT INTO recurring._wakeups (owner, job)
        SELECT who, s.job FROM unusual s WHERE s.has_runs AND s.blocked IS NOT TRUE OR by_tick IS NULL
    ), skipped AS (
        INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
        SELECT who, s.job_id, s.job, s.overlap_first, s.overlap_last, 'overlap', at
        FROM unusual s WHERE s.overlap_first IS NOT NULL
        UNION ALL
        SELECT who, s.job_id, s.job, s.skip_first, s.skip_last, CASE WHEN s.late THEN 'late' ELSE skip_reason END, at
        FROM unusual s WHERE s.skip_first IS NOT NULL
    ), repaired AS (
        INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, new_value)
        SELECT who, s.job_id, s.job, 'mended', at, recurring._next_run_json(s.stale),
               recurring._next_run_json(coalesce(s.overlap_first, s.skip_first, s.runs[1], s.following))
        FROM unusual s WHERE s.stale IS NOT NULL
    )
    SELECT count(*) INTO enqueued FROM added;
    RETURN enqueued;
END $$;
-- Brings one locked job's cursor up to the present, outside a tick. See _plan_job for the purposes.
CREATE FUNCTION recurring._catch_up(job recurring._jobs, purpose text, skip_reason text, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    max_count CONSTANT integer := 10000;
    step recurring._step;
    cursor_at timestamptz := CASE WHEN job.run_count < job.max_runs THEN job.next_run_at END;
BEGIN
    -- One round is enough, unless the job has occurrences in ran_ahead: a step ends at each of those.
    WHILE cursor_at <= at LOOP
        SELECT * INTO step FROM recurring._plan(
            job.owner, ARRAY(SELECT j.ctid FROM recurring._jobs j WHERE j.job_id = job.job_id AND j.owner = job.owner),
            purpose, at, max_count + 1);
        IF step.error IS NOT NULL THEN
            -- A schedule that cannot be evaluated must still be possible to change or remove.
            INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
            VALUES (job.owner, job.job_id, job.name, cursor_at, at, skip_reason, at);
            RETURN;
        ELSIF cardinality((step.advance).runs) > max_count THEN
            PERFORM recurring._refuse('name', job.name,
                'more than 10,000 missed occurrences would have to be enqueued before its timing changes',
                'Let the agents catch up first, or skip them: pause the job, then resume it with catch_up => false.',
                '55000');
        END IF;
        PERFORM recurring._apply_plan(job.owner, ARRAY[step], skip_reason, NULL, NULL, at);
        EXIT WHEN job.ran_ahead IS NULL OR (step.advance).last_at IS NULL;
        cursor_at := (SELECT j.next_run_at FROM recurring._jobs j
                      WHERE j.job_id = job.job_id AND j.owner = job.owner AND j.run_count < j.max_runs);
    END LOOP;
END $$;
-- What happens when a lease ends: a tick stops whatever still works for the attempt, and then records it as lost.
-- _end_attempt decides whether the run is tried again.

-- The other backends that still work for these attempts.
CREATE FUNCTION recurring._backends(attempts recurring._runs[], spare_idle boolean)
RETURNS TABLE (run_id bigint, pid integer)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY
    SELECT r.run_id, a.pid FROM unnest(attempts) r, pg_stat_activity a
    WHERE a.application_name = recurring._attempt_name(r.run_id, r.attempt) AND a.datname = current_database()
      AND pg_has_role(a.usesysid, to_regrole(quote_ident(r.owner)), 'MEMBER') AND a.pid <> pg_backend_pid()
      AND (spare_idle AND a.state = 'idle') IS NOT TRUE
    UNION
    SELECT r.run_id, l.pid FROM unnest(attempts) r, pg_locks l
    WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND l.pid <> pg_backend_pid()
      AND l.classid::bigint << 32 | l.objid::bigint = recurring._attempt_key(r.token);
END $$;

-- Ends those backends, and returns the runs of any that are still there a second later.
CREATE FUNCTION recurring._end_backends(attempts recurring._runs[], spare_idle boolean DEFAULT false) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    role CONSTANT text := current_setting('role');
    backend integer;
    alive bigint[];
    deadline timestamptz := clock_timestamp() + interval '1 second';
BEGIN
    FOR backend IN SELECT b.pid FROM recurring._backends(attempts, spare_idle) b LOOP
        BEGIN
            -- A backend belongs to the role that logged in, whichever role it then works as.
            IF (SELECT a.usename = session_user FROM pg_stat_get_activity(backend) b, pg_user a
                WHERE a.usesysid = b.usesysid) THEN
                SET LOCAL ROLE NONE;
            END IF;
            PERFORM pg_terminate_backend(backend), set_config('role', role, true);
        EXCEPTION WHEN insufficient_privilege THEN
            RAISE WARNING 'backend % works for a lost attempt, and % may not end it', backend, current_user;
        END;
    END LOOP;
    LOOP
        alive := ARRAY(SELECT b.run_id FROM recurring._backends(attempts, spare_idle) b);
        EXIT WHEN cardinality(alive) = 0 OR clock_timestamp() > deadline;
        PERFORM pg_sleep(0.005);
    END LOOP;
    RETURN alive;
END $$;

-- Stops the work of expired attempts, then records them as lost. Returns how many there were.
CREATE FUNCTION recurring._recover(who name, at timestamptz) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    tokens uuid[];
    attempts recurring._runs[];
    abandoned recurring._runs[];
    alive bigint[];
    run recurring._runs;
    busy uuid[] := '{}'::uuid[];
    lost integer := 0;
BEGIN
    -- At most 500, because each takes an advisory lock and the server has room for only some thousands.
    SELECT array_agg(l.token), array_agg(l.run) FILTER (WHERE (l.run).run_id IS NOT NULL),
           array_agg(l.run) FILTER (WHERE (l.run).run_id IS NOT NULL AND NOT l.inline)
    INTO tokens, attempts, abandoned
    FROM (SELECT l.token, l.inline,
                 (SELECT r FROM recurring._runs r
                  WHERE r.running_id = l.run_id AND r.owner = who AND r.token = l.token) run
          FROM recurring._leases l
          WHERE l.owner = who AND l.expires_at <= at AND l.expires_at > '-infinity'
          ORDER BY l.expires_at LIMIT 500 FOR UPDATE SKIP LOCKED) l;

    alive := CASE WHEN abandoned IS NULL THEN '{}'::bigint[] ELSE recurring._end_backends(abandoned) END;
    FOREACH run IN ARRAY coalesce(attempts, '{}') LOOP
        PERFORM FROM recurring._runs r
        WHERE r.running_id = run.run_id AND r.owner = who AND r.token = run.token AND r.run_id <> ALL (alive)
        FOR UPDATE SKIP LOCKED;
        -- Holding the attempt's advisory lock keeps a late execute from starting. The run is locked first: a release
        -- that held the run would take this backend for the attempt's, and end it.
        IF (CASE WHEN FOUND THEN pg_try_advisory_xact_lock(recurring._attempt_key(run.token)) END) THEN
            PERFORM recurring._end_attempt(run, 'lost', format('the lease of agent %s ran out', run.agent), NULL, at);
            lost := lost + 1;
        ELSE
            busy := busy || run.token;
        END IF;
    END LOOP;

    UPDATE recurring._leases l SET expires_at = at + interval '5 seconds' WHERE l.token = ANY (busy) AND l.owner = who;
    DELETE FROM recurring._leases l WHERE l.token = ANY (tokens) AND l.owner = who AND l.token <> ALL (busy);
    RETURN lost;
END $$;
-- Pausing and resuming one job. pause and resume do so when asked, and a tick when paused_until has come.

-- Pauses a locked job, or gives its pause another end. NULL means until it is resumed.
CREATE FUNCTION recurring._pause_job(job recurring._jobs, until timestamptz, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF job.paused AND job.paused_until IS NOT DISTINCT FROM until THEN
        RETURN;
    END IF;
    UPDATE recurring._jobs j SET paused = true, paused_until = until, blocked = false
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    PERFORM recurring._demote_runs(job.owner, job.name);
    PERFORM recurring._record_change(job, 'paused', at, recurring._pause_json(job.paused, job.paused_until),
                                     recurring._pause_json(true, until));
    PERFORM recurring._wake_agents();
END $$;

-- Resumes a locked, paused job as of an instant. catch_up is the argument of resume. Returns the closed range of the
-- occurrences that were dropped, or NULL.
CREATE FUNCTION recurring._resume_job(job recurring._jobs, catch_up boolean, as_of timestamptz, at timestamptz)
RETURNS tstzrange
LANGUAGE plpgsql AS $$
DECLARE
    d CONSTANT recurring._definitions := recurring._definition(job);
    dropped timestamptz[];
BEGIN
    UPDATE recurring._jobs j SET paused = false, paused_until = NULL, paused_by_run = NULL, blocked = false
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    IF job.paused_by_run IS NOT NULL AND catch_up IS NOT FALSE THEN
        PERFORM recurring._retry_pausing_run(job, at);
    END IF;
    IF NOT catch_up THEN
        -- An explicit false also drops the runs that were already waiting.
        dropped := ARRAY(
            SELECT r.scheduled_for FROM recurring._runs_at(job.owner, job.name, '{waiting}') r
            WHERE r.origin IN ('schedule', 'after'));
        PERFORM recurring._withdraw(job.owner, job.name, '-infinity', 'infinity', 'paused', at);
        PERFORM recurring._finish(job.owner, r.run_id, NULL, 'cancelled', NULL, 'the job was paused', at)
        FROM recurring._runs_at(job.owner, job.name, '{waiting}') r WHERE r.origin IN ('after', 'on_failure');
    END IF;
    IF NOT coalesce(catch_up, recurring._catches_up(d.rule)) THEN
        PERFORM recurring._catch_up(job, 'resume', 'paused', as_of);
    ELSIF d.start_within IS NOT NULL THEN
        -- The next tick would skip these too, but the caller would not hear of it.
        PERFORM recurring._catch_up(job, 'drop', 'late', at - d.start_within - interval '1 microsecond');
    END IF;
    dropped := dropped || (
        SELECT ARRAY[job.next_run_at, j.last_at] FROM recurring._jobs j
        WHERE j.job_id = job.job_id AND j.owner = job.owner AND j.last_at >= job.next_run_at);

    INSERT INTO recurring._wakeups (owner, job) VALUES (job.owner, job.name);
    PERFORM recurring._wake_agents();
    PERFORM recurring._record_change(job, 'resumed', at, recurring._pause_json(true, job.paused_until),
                                     recurring._pause_json(false, NULL));
    RETURN (SELECT tstzrange(min(instant), max(instant), '[]') FROM unnest(dropped) instant HAVING count(*) > 0);
END $$;

-- Resumes a batch of the jobs whose paused_until has come. The pause ends just before that instant even if this tick is
-- late, so an occurrence at or after it is not skipped as paused.
CREATE FUNCTION recurring._end_timed_pauses(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    FOR job IN
        SELECT * FROM recurring._jobs j WHERE j.owner = who AND j.paused_until <= at
        ORDER BY j.paused_until LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM recurring._resume_job(job, NULL, job.paused_until - interval '1 microsecond', at);
    END LOOP;
END $$;

-- After the clock has gone back: pauses again the jobs whose paused_until only a wrong clock had reached. Returns
-- whether that is done. A job that is locked, or has a ready run that is, must be left for the next sweep.
CREATE FUNCTION recurring._reinstate_pauses(who name, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    resumed record;
    job recurring._jobs;
    done boolean := true;
BEGIN
    FOR resumed IN
        SELECT c.job_id, c.until
        FROM (SELECT DISTINCT ON (c.job_id) c.job_id, c.action, c.changed_at,
                     (c.old_value ->> 'paused_until')::timestamptz AS until
              FROM recurring._changes c
              WHERE c.owner = who AND c.action IN ('paused', 'resumed', 'removed')
              ORDER BY c.job_id, c.change_id DESC) c
        WHERE c.action = 'resumed' AND c.until > at AND c.until <= c.changed_at
    LOOP
        SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = resumed.job_id AND j.owner = who
        FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND AND recurring._lock_ready_runs(who, job.name) THEN
            PERFORM recurring._pause_job(job, resumed.until, at);
        ELSE
            done := false;
        END IF;
    END LOOP;
    RETURN done;
END $$;
-- When each kind of a tick's work next falls due. An idle tick costs only this one query. Leases and wake-ups are
-- looked for up to "until". A scan with "since" is partial, and leaves leases out: see 40_shared/70_partial_scans.sql.
CREATE FUNCTION recurring._agenda(
    who name, since timestamptz, until timestamptz,
    OUT lease_at timestamptz, OUT wakeup_at timestamptz, OUT job_at timestamptz, OUT paused boolean,
    OUT resume_at timestamptz, OUT swept_at timestamptz, OUT sweep_at timestamptz, OUT purging boolean
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first_at CONSTANT timestamptz := coalesce(since, '-infinity');
BEGIN
    SELECT (SELECT l.expires_at FROM recurring._leases l
            WHERE l.owner = who AND l.expires_at > '-infinity' AND l.expires_at <= until AND since IS NULL
            ORDER BY l.expires_at LIMIT 1),
           (SELECT * FROM recurring._first_wakeup(who, since, until)),
           (SELECT j.due_at FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at >= first_at AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
            ORDER BY j.due_at LIMIT 1),
           (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) IS TRUE,
           (SELECT j.paused_until FROM recurring._jobs j WHERE j.owner = who AND j.paused_until IS NOT NULL
            ORDER BY j.paused_until LIMIT 1),
           s.swept_at, coalesce(s.next_sweep_at, '-infinity'), s.runs_to_purge IS NOT NULL
    INTO lease_at, wakeup_at, job_at, paused, resume_at, swept_at, sweep_at, purging
    FROM (SELECT) one LEFT JOIN recurring._sweeps s ON s.owner = who;
END $$;

CREATE FUNCTION recurring.next_wake(longest interval DEFAULT '1 minute') RETURNS interval
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._now();
    latest CONSTANT timestamptz := at + recurring._duration('longest', longest, true);
    partial CONSTANT recurring._scan_start := recurring._stored_scan('tick');
    agenda CONSTANT record :=
        recurring._agenda(current_user, CASE WHEN at < partial.until THEN partial.since END, latest);
BEGIN
    RETURN greatest(at, least(latest, agenda.lease_at, agenda.wakeup_at, agenda.resume_at, agenda.sweep_at,
                              CASE WHEN NOT agenda.paused THEN agenda.job_at END, recurring._full_scan_due(at))) - at;
END $$;
COMMENT ON FUNCTION recurring.next_wake IS
    'How long until tick next has something to do for the current role. '
    'Runs that are ready to be claimed do not count.';
-- A sweep is one batch of each kind of upkeep. Ticks make one a minute, or more while there is a backlog. Like the rest
-- of a tick it waits for no lock: what another transaction has locked is left for a later sweep.

-- Prunes a batch of each kind, and moves the positions in a sweep's state on. If there may be more, the next sweep is
-- due at once.
CREATE FUNCTION recurring._sweep_history(INOUT sweep recurring._sweeps, batch integer, at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    who CONSTANT name := sweep.owner;
    present CONSTANT timestamptz := recurring._retention_clock(who, at);
    cutoff CONSTANT timestamptz := recurring._kept_since(who, present);
    jobs record;
    runs record;
    skips record;
    more boolean;
BEGIN
    jobs := recurring._prune_by_own_retention(who, sweep.pruned_job_id, batch, present);
    sweep.pruned_job_id := jobs.after_id;
    sweep.next_sweep_at := CASE WHEN jobs.more THEN at END;
    IF cutoff IS NULL THEN
        RETURN;
    END IF;

    more := recurring._prune_one_offs(who, cutoff, batch) OR jobs.more;
    runs := recurring._prune_runs(
        who, sweep.passed_at, sweep.passed_run_id, cutoff, 9223372036854775807, batch, present);
    skips := recurring._prune_skips(who, sweep.skips_passed_at, cutoff, batch, present);
    more := recurring._prune_records(who, cutoff, batch, present) OR more;
    more := recurring._prune_arrivals(who, cutoff, batch, present) OR more;
    more := recurring._prune_requests(who, cutoff, batch, present) OR more OR runs.more OR skips.more;
    sweep.passed_at := runs.passed_at;
    sweep.passed_run_id := runs.passed_run_id;
    sweep.skips_passed_at := skips.passed_at;
    -- Once a day pruning starts from the beginning again, since what it kept may no longer be needed.
    IF NOT runs.more AND NOT skips.more
       AND at NOT BETWEEN sweep.pass_started_at AND sweep.pass_started_at + interval '24 hours' THEN
        more := more OR isfinite(sweep.passed_at) OR isfinite(sweep.skips_passed_at);
        sweep.pass_started_at := at;
        sweep.passed_at := '-infinity'::timestamptz;
        sweep.skips_passed_at := '-infinity'::timestamptz;
    END IF;
    sweep.next_sweep_at := CASE WHEN more THEN at END;
END $$;

CREATE FUNCTION recurring._sweep(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 1000;
    sweep recurring._sweeps;
    more boolean;
BEGIN
    IF NOT pg_try_advisory_xact_lock(recurring._lock_key('sweep', who)) THEN
        RETURN;
    END IF;
    INSERT INTO recurring._sweeps (owner) VALUES (who) ON CONFLICT DO NOTHING;
    SELECT * INTO sweep FROM recurring._sweeps s WHERE s.owner = who;
    sweep := recurring._sweep_history(recurring._observe_clock(sweep, at), batch, at);
    more := sweep.next_sweep_at IS NOT NULL;

    IF (sweep.repair_at > at) IS NOT TRUE THEN
        more := recurring._clamp_history(who, batch, at) OR more;
        sweep.reviewed_job_id := recurring._repair_cursors(who, sweep.reviewed_job_id, at);
    END IF;
    IF sweep.repair_at <= at THEN
        sweep.repair_at := CASE WHEN NOT recurring._reinstate_pauses(who, at) THEN at
                                WHEN recurring._clamp_records(who, at) THEN at END;
    END IF;

    DELETE FROM recurring._agents g WHERE g.ctid = ANY (ARRAY(
        SELECT a.ctid FROM recurring._agents a WHERE a.owner = who AND a.alive_until < at - interval '24 hours'
        FOR UPDATE SKIP LOCKED));
    DELETE FROM recurring._cancel_requests g WHERE g.ctid = ANY (ARRAY(
        SELECT c.ctid FROM recurring._cancel_requests c
        WHERE c.owner = who AND (SELECT true FROM recurring._runs r WHERE r.run_id = c.run_id AND r.owner = who) IS NULL
        FOR UPDATE SKIP LOCKED));

    PERFORM recurring._advance_overlooked_joins(who, at);
    more := recurring._resolve_skips(who, batch) OR more;
    PERFORM recurring._report_problems(who, at);

    UPDATE recurring._sweeps s
    SET swept_at = at, reviewed_job_id = sweep.reviewed_job_id, pruned_job_id = sweep.pruned_job_id,
        pass_started_at = sweep.pass_started_at, passed_at = sweep.passed_at, passed_run_id = sweep.passed_run_id,
        skips_passed_at = sweep.skips_passed_at, doubted_steps = sweep.doubted_steps,
        steady_since = sweep.steady_since, repair_at = sweep.repair_at,
        next_sweep_at = at + CASE WHEN more THEN interval '0'
                                  WHEN sweep.reviewed_job_id > 0 OR sweep.pruned_job_id > 0 THEN interval '5 seconds'
                                  ELSE interval '1 minute' END
    WHERE s.owner = who;
END $$;
CREATE FUNCTION recurring.tick(agent text DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch CONSTANT integer := 10000;
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    since CONSTANT timestamptz := (recurring._partial_scan('tick', who, at)).since;
    first_at CONSTANT timestamptz := coalesce(since, '-infinity');
    read_before bigint := recurring._entries_read();
    agenda record := recurring._agenda(who, since, at);
    job_rows tid[];
    steps recurring._step[];
    this_tick bigint;
    lost integer := 0;
    enqueued integer := 0;
BEGIN
    -- A scan marks the dead entries that no snapshot needs, so only a second long one shows an old snapshot.
    IF since IS NULL AND recurring._scan_was_long(read_before) THEN
        read_before := recurring._entries_read();
        agenda := recurring._agenda(who, NULL, at);
        PERFORM recurring._allow_partial_scans('tick', who, at) WHERE recurring._scan_was_long(read_before);
    END IF;

    IF agenda.lease_at <= at THEN
        lost := recurring._recover(who, at);
    END IF;
    IF agenda.resume_at <= at THEN
        PERFORM recurring._end_timed_pauses(who, at);
    END IF;
    IF least(agenda.wakeup_at, agenda.resume_at) <= at OR lost > 0 THEN
        PERFORM recurring._process_wakeups(who, at, since);
    END IF;

    IF NOT agenda.paused AND least(agenda.job_at, agenda.wakeup_at, agenda.lease_at, agenda.resume_at) <= at THEN
        -- The jobs are locked in one statement and planned in the next. Only a snapshot that is taken after the lock
        -- shows everything that the lock's last holder did.
        job_rows := ARRAY(
            SELECT j.ctid FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at BETWEEN first_at AND at
              AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
            ORDER BY j.due_at LIMIT batch FOR NO KEY UPDATE SKIP LOCKED);
    END IF;
    IF cardinality(job_rows) > 0 THEN
        steps := ARRAY(
            SELECT s FROM recurring._plan(who, job_rows, 'tick', at, batch / cardinality(job_rows)) s
            ORDER BY s.job_id);
        this_tick := nextval('recurring._tick_ids');
        enqueued := recurring._apply_plan(who, steps, 'missed', this_tick, agent, at);
    END IF;
    IF enqueued > 0 OR lost > 0 OR this_tick IS NOT NULL
       AND EXISTS (SELECT FROM unnest(steps) s WHERE (s.advance).last_at IS NOT NULL) THEN
        INSERT INTO recurring._ticks (tick_id, owner, ticked_at, agent, enqueued)
        VALUES (coalesce(this_tick, nextval('recurring._tick_ids')), who, at, tick.agent, enqueued);
        PERFORM recurring._wake_agents();
    END IF;

    IF agenda.purging THEN
        PERFORM recurring._finish_purges(who);
    END IF;
    -- A sweep would delay the runs that were just enqueued, so it is left to a later tick unless it is a minute late.
    IF agenda.swept_at > at + interval '1 minute'
       OR agenda.sweep_at <= at - interval '1 minute' OR agenda.sweep_at <= at AND enqueued = 0 THEN
        PERFORM recurring._sweep(who, at);
    END IF;
    RETURN enqueued;
END $$;
COMMENT ON FUNCTION recurring.tick IS
    'For the current role: recovers expired leases, enqueues what is pending and prunes a little. The work is bounded. '
    'Returns the number of runs enqueued.';
-- This folder creates, changes, pauses and removes jobs. It starts with the list of a job's options.

-- Each option is an argument of schedule, and a column of _definitions and of the view "jobs", under the same name.
-- apply, export, "changes" and UPDATE on "jobs" all follow from this list. The kind says how a value is written in
-- JSON, see _read_option. tests/sql/options.sql keeps the list equal to schedule's signature.
CREATE FUNCTION recurring._options() RETURNS TABLE (name text, kind text, default_value jsonb)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    VALUES ('schedule',         'schedule', NULL::jsonb),
           ('sql',              'text',     NULL),
           ('handler',          'text',     NULL),
           ('args',             'json',     NULL),
           ('time_zone',        'text',     NULL),
           ('start_at',         'instant',  NULL),
           ('end_at',           'instant',  NULL),
           ('max_runs',         'integer',  NULL),
           ('missed',           'text',     '"latest"'),
           ('grace',            'duration', '"5 minutes"'),
           ('overlap',          'text',     '"wait"'),
           ('queue',            'text',     '"default"'),
           ('priority',         'integer',  '100'),
           ('max_attempts',     'integer',  '1'),
           ('retry_delay',      'duration', NULL),
           ('timeout',          'duration', NULL),
           ('rerun_lost',       'boolean',  NULL),
           ('transactional',    'boolean',  NULL),
           ('jitter',           'duration', NULL),
           ('except_calendar',  'text',     NULL),
           ('after',            'text',     NULL),
           ('on_failure',       'text',     NULL),
           ('comment',          'text',     NULL),
           ('start_within',     'duration', NULL),
           ('after_all',        'names',    NULL),
           ('pause_on_failure', 'boolean',  'false'),
           ('keep_history',     'duration', NULL);
END;

CREATE FUNCTION recurring._option_names() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT o.name FROM recurring._options() o);

-- The defaults that are not NULL, as {"option": value}.
CREATE FUNCTION recurring._defaults() RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT jsonb_object_agg(o.name, o.default_value) FROM recurring._options() o WHERE o.default_value IS NOT NULL);

-- A definition's options as {"option": value}, without those that are NULL and switches that are left off.
-- No setting of the connection changes how the values are written.
CREATE FUNCTION recurring._arguments(d recurring._definitions) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored CONSTANT jsonb := to_jsonb(d);
BEGIN
    RETURN (SELECT jsonb_object_agg(o.name, CASE o.kind
                WHEN 'duration' THEN to_jsonb(recurring._duration_text((stored ->> o.name)::interval))
                WHEN 'instant' THEN to_jsonb(recurring._instant_text((stored ->> o.name)::timestamptz))
                ELSE stored -> o.name END)
            FROM recurring._options() o
            WHERE stored -> o.name <> 'null' AND (stored -> o.name = 'false' AND o.default_value = 'false') IS NOT TRUE
               OR o.name = 'args' AND d.args IS NOT NULL);
END $$;

-- The entries of one object that another lacks, or has with another value.
CREATE FUNCTION recurring._differing(these jsonb, others jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(e.key, e.value), '{}') FROM jsonb_each(these) e
            WHERE e.value IS DISTINCT FROM others -> e.key);
END $$;

-- Whether a prepared definition means the same as a stored one. The whole rows are compared, apart from the columns
-- that are set aside here, so the edit of a new option cannot go unnoticed.
CREATE FUNCTION recurring._same_definition(prepared recurring._definitions, stored recurring._definitions)
RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    d recurring._definitions := prepared;
BEGIN
    -- Only a stored definition has these.
    d.definition_id := stored.definition_id;
    d.job_id := stored.job_id;
    d.previous_id := stored.previous_id;
    d.in_force := stored.in_force;
    d.changed_at := stored.changed_at;
    d.changed_by := stored.changed_by;
    d.rule_hash := stored.rule_hash;
    d.route := stored.route;
    -- These two count by the values in force, rule.zone and in_transaction, whether those were given or derived.
    -- The rest of the rule repeats other options.
    d.time_zone := stored.time_zone;
    d.transactional := stored.transactional;
    d.rule := stored.rule;
    -- Leaving rerun_lost out changes nothing if "reruns" stays the same. Giving it does, as it outlasts later edits.
    d.rerun_lost := coalesce(d.rerun_lost, stored.rerun_lost);
    RETURN d IS NOT DISTINCT FROM stored AND (prepared.rule).zone = (stored.rule).zone;
END $$;
-- Checking a definition, and deriving from its options what ticks and workers need. The result is called "prepared".
-- Every call of schedule comes through here, so a check is called only if its option is given or looks wrong.

-- Prepares the options that jobs and enqueued runs share: what to run, where, and how often to try.
CREATE FUNCTION recurring._prepare_action(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    read record;
BEGIN
    IF d.sql IS NOT NULL AND d.handler IS NOT NULL THEN
        PERFORM recurring._refuse('handler', d.handler, 'sql is given too', 'Give either sql or handler.');
    ELSIF d.sql IS NULL AND d.handler IS NULL THEN
        PERFORM recurring._refuse('sql', NULL, 'there is nothing to run', 'Give either sql or handler.');
    ELSIF octet_length(d.sql) > 1048576 THEN
        PERFORM recurring._refuse('sql', d.sql, 'it is longer than 1 MiB', 'Put it in a function, and call that.');
    ELSIF d.priority IS NULL THEN
        PERFORM recurring._refuse('priority', NULL, 'it must be a number', 'Leave it out for 100. Lower starts first.');
    END IF;
    IF d.args IS NOT NULL THEN
        PERFORM recurring._check_args(d.args);
    END IF;
    IF d.queue IS DISTINCT FROM 'default' THEN
        PERFORM recurring._check_label('queue', d.queue);
    END IF;
    IF d.max_attempts IS DISTINCT FROM 1 THEN
        PERFORM recurring._check_at_least('max_attempts', d.max_attempts, 1);
    END IF;
    IF d.retry_delay IS NOT NULL THEN
        d.retry_delay := recurring._duration('retry_delay', d.retry_delay, true);
    END IF;
    IF d.timeout IS NOT NULL THEN
        d.timeout := recurring._duration('timeout', d.timeout, false);
    END IF;
    IF d.start_within IS NOT NULL THEN
        d.start_within := recurring._duration('start_within', d.start_within, false);
    END IF;

    IF d.handler IS NOT NULL THEN
        PERFORM recurring._check_label('handler', d.handler);
        d.in_transaction := d.transactional IS TRUE;
        d.lane := 'handler';
    ELSE
        read := recurring._read_sql(d.sql, d.transactional);
        d.shape := read.shape;
        d.in_transaction := read.in_transaction;
        d.lane := CASE WHEN read.needs_agent OR d.timeout IS NOT NULL THEN 'sql' ELSE 'inline' END;
    END IF;
    -- A lost attempt may be done in part. Trying again is safe only if it was rolled back, or is declared repeatable.
    d.reruns := coalesce(d.rerun_lost, d.in_transaction OR d.max_attempts > 1);
END $$;

-- Prepares the options that name other jobs, or a calendar. Whether those exist is checked once the job is stored.
CREATE FUNCTION recurring._prepare_links(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    field CONSTANT text := CASE WHEN d.after_all IS NULL THEN 'after' ELSE 'after_all' END;
    leaders CONSTANT text := coalesce(d.after_all::text, d.after);
BEGIN
    IF d.after IS NOT NULL AND d.after_all IS NOT NULL THEN
        PERFORM recurring._refuse(field, leaders, 'after is given too', 'Name all the jobs in after_all.');
    ELSIF leaders IS NOT NULL AND d.schedule IS NOT NULL THEN
        PERFORM recurring._refuse(field, leaders, 'a schedule is given too',
            format('Give either schedule or %s.', field));
    ELSIF leaders IS NOT NULL AND d.max_runs IS NOT NULL THEN
        PERFORM recurring._refuse('max_runs', d.max_runs::text,
            format('a job with "%s" has no scheduled runs to count', field),
            'Set max_runs on the first job of the chain.');
    ELSIF cardinality(d.after_all) NOT BETWEEN 1 AND 1000 OR array_ndims(d.after_all) > 1 THEN
        PERFORM recurring._refuse(field, leaders, 'it must be a list of 1 to 1,000 names',
            'Give an array such as ''{load,clean}'', or leave it out.');
    END IF;
    PERFORM recurring._check_name(n.field, n.given)
    FROM (VALUES ('after', d.after), ('on_failure', d.on_failure), ('except_calendar', d.except_calendar))
         n(field, given)
    WHERE n.given IS NOT NULL;
    IF d.after_all IS NOT NULL THEN
        PERFORM recurring._check_name(field, leader) FROM unnest(d.after_all) leader;
        d.after_all := ARRAY(SELECT DISTINCT unnest(d.after_all) COLLATE "C" ORDER BY 1);
    END IF;
END $$;

-- Prepares a job's definition. No check depends on the present time, so declaring a job again never fails.
-- The rule's anchor is left to _define, because a job that exists may keep the one that it has.
CREATE FUNCTION recurring._prepare_job(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    timing recurring._timing;
    shift interval := interval '0';
BEGIN
    IF (length(d.name) BETWEEN 1 AND 500) IS NOT TRUE THEN
        PERFORM recurring._check_name('name', d.name);
    ELSIF d.sql IS NULL AND d.handler IS NULL AND d.name ~ '^ *(([0-9*][^ ]* +){2}|@|[0-9]+ seconds?)' THEN
        PERFORM recurring._refuse('name', d.name, 'this is a schedule, and a job needs a name',
            'Put a name first: recurring.schedule(''nightly'', ''0 3 * * *'', ''VACUUM'').');
    ELSIF (d.missed IN ('latest', 'all', 'skip')) IS NOT TRUE THEN
        PERFORM recurring._refuse('missed', d.missed, 'there is no such policy',
            'Use ''latest'', ''all'' or ''skip''.');
    ELSIF (d.overlap IN ('wait', 'skip', 'allow', 'replace')) IS NOT TRUE THEN
        PERFORM recurring._refuse('overlap', d.overlap, 'there is no such policy',
            'Use ''wait'', ''skip'', ''allow'' or ''replace''.');
    ELSIF d.overlap = 'replace' AND d.missed = 'all' THEN
        PERFORM recurring._refuse('overlap', d.overlap, 'it cancels older runs, and missed => ''all'' asks for each',
            'Leave missed out, or use overlap => ''wait''.');
    ELSIF d.jitter >= d.start_within THEN
        PERFORM recurring._refuse('start_within', recurring._duration_text(d.start_within),
            format('jitter may delay each run by %s, so that none could start', recurring._duration_text(d.jitter)),
            'Make start_within longer than jitter.');
    ELSIF d.pause_on_failure IS NULL THEN
        PERFORM recurring._refuse('pause_on_failure', NULL, 'it must be true or false', 'Leave it out for false.');
    ELSIF d.end_at < d.start_at THEN
        PERFORM recurring._refuse('end_at', d.end_at::text, format('it is before start_at, %s', d.start_at),
            'Give a later end_at, or leave it out.');
    ELSIF octet_length(d.comment) > 65536 THEN
        PERFORM recurring._refuse('comment', d.comment, 'it is longer than 64 KiB', 'Shorten it.');
    END IF;
    IF coalesce(d.after, d.after_all::text, d.on_failure, d.except_calendar) IS NOT NULL THEN
        d := recurring._prepare_links(d);
    END IF;
    d := recurring._prepare_action(d);
    IF d.start_at IS NOT NULL THEN
        PERFORM recurring._check_instant('start_at', d.start_at);
    END IF;
    IF d.end_at IS NOT NULL THEN
        PERFORM recurring._check_instant('end_at', d.end_at);
    END IF;
    IF d.max_runs IS NOT NULL THEN
        PERFORM recurring._check_at_least('max_runs', d.max_runs, 1);
    END IF;
    IF d.keep_history IS NOT NULL THEN
        d.keep_history := recurring._duration('keep_history', d.keep_history, true);
    END IF;
    -- With no grace at all, no run of a missed => 'skip' job could ever start in time.
    d.grace := recurring._duration('grace', d.grace, d.missed <> 'skip');

    IF NOT recurring._names_no_instant(d.schedule) THEN
        timing := recurring._parse(d.schedule, d.time_zone, d.name);
    END IF;
    IF d.jitter IS NOT NULL THEN
        d.jitter := recurring._duration('jitter', d.jitter, true);
        shift := make_interval(secs => date_part('epoch', d.jitter) * recurring._pick(d.name, 'jitter', 1000000) / 1e6);
    END IF;
    d.rule := ROW(timing, coalesce(timing.zone, recurring._zone(d.time_zone)), NULL, d.end_at, d.except_calendar,
                  d.missed, d.grace, shift)::recurring._rule;
END $$;
-- Creating and changing a job. schedule, apply and UPDATE recurring.jobs all come here.
-- Lock order: calendar, job, run.

-- Fills in what a prepared definition needs to be stored as the next version of a job.
CREATE FUNCTION recurring._as_version(INOUT d recurring._definitions, job recurring._jobs, at timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    d.job_id := job.job_id;
    d.previous_id := job.definition_id;
    d.definition_id := nextval('recurring._change_ids');
    d.in_force := true;
    d.changed_at := at;
    d.changed_by := current_user;
    d.route := concat(d.lane, length(d.queue), ':', d.queue, d.handler);
    d.rule_hash := hashtext(concat(d.schedule, (d.rule).zone, d.missed, d.except_calendar, (d.rule).anchor));
END $$;

CREATE FUNCTION recurring._runs_once(d recurring._definitions) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (d).schedule IS NULL AND (d).after IS NULL AND (d).after_all IS NULL;

-- Points a job's row at a version, and copies into the row what its indexes and the tick need from the definition.
CREATE FUNCTION recurring._point_at_version(INOUT job recurring._jobs, d recurring._definitions)
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    job.definition_id := d.definition_id;
    job.max_runs := coalesce(d.max_runs, 9223372036854775807);
    job.plain_for := CASE WHEN d.overlap = 'skip' OR d.missed = 'skip' AND d.grace < interval '1 minute' THEN 0
                          WHEN d.start_within - (d.rule).shift < interval '1 minute' THEN 0
                          ELSE recurring._least_gap((d.rule).timing) END;
    job.after := d.after;
    job.after_all := d.after_all;
    job.keep_history := d.keep_history;
    job.on_failure := d.on_failure;
    job.calendar := d.except_calendar;
    job.disposable := d.start_at IS NOT NULL AND recurring._runs_once(d);
    job.passive := ((d.rule).timing).kind IS NULL AND (d.rule).anchor IS NULL;
END $$;

-- Where an interval or an RRULE without DTSTART counts from, or when a one-off job runs.
CREATE FUNCTION recurring._new_anchor(d recurring._definitions, at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN recurring._needs_anchor((d.rule).timing) THEN coalesce(d.start_at, date_trunc('second', at))
            WHEN recurring._runs_once(d) THEN coalesce(d.start_at, at) END;

-- Sets a job's cursor to its first occurrence from now on. With new_start, a start_at that is at most "grace" in the
-- past still counts, and a one-off job's always does. An occurrence that was enqueued or skipped never comes again.
CREATE FUNCTION recurring._set_cursor(
    INOUT job recurring._jobs, rule recurring._rule, start_at timestamptz, new_start boolean, holidays date[],
    at timestamptz
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    job.since := greatest(job.last_at, coalesce(start_at, rule.anchor) - interval '1 microsecond', CASE
        WHEN recurring._is_one_off(rule) THEN NULL
        WHEN new_start AND coalesce(start_at >= at - rule.grace, rule.anchor IS NOT NULL) THEN NULL
        ELSE at END);
    job.since_offset := recurring._utc_offset(job.since, rule.zone);
    job.next_run_at := CASE WHEN job.ran_ahead IS NULL THEN recurring._first_after(rule, job.since, holidays)
                            ELSE recurring._expected_next(job, rule, holidays) END;
    job.due_at := job.next_run_at + rule.shift;
END $$;

-- Writes a locked job's row. Its ready runs go back to waiting, so that the new definition decides when they start.
CREATE FUNCTION recurring._save_job(job recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._jobs j
    SET definition_id = job.definition_id, next_run_at = job.next_run_at, due_at = job.due_at, since = job.since,
        since_offset = job.since_offset, max_runs = job.max_runs, blocked = false, disposable = job.disposable,
        passive = job.passive, plain_for = job.plain_for, ran_ahead = job.ran_ahead,
        after = job.after, after_all = job.after_all, on_failure = job.on_failure, calendar = job.calendar,
        keep_history = job.keep_history, tick_error = NULL
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    PERFORM recurring._demote_runs(job.owner, job.name);
    IF EXISTS (SELECT FROM recurring._runs r WHERE r.job = job.name AND r.owner = job.owner) THEN
        PERFORM recurring._wake_agents();
    END IF;
    PERFORM recurring._wake_agents(job.due_at, at);
END $$;

-- Before a locked job's timing changes: enqueues or skips what is due under the old one, and returns the job's new row.
CREATE FUNCTION recurring._close_timing(INOUT job recurring._jobs, rule recurring._rule, at timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    IF job.paused AND rule.missed <> 'all' THEN
        PERFORM recurring._catch_up(job, 'drop', 'paused', at);
    ELSE
        PERFORM recurring._catch_up(job, 'flush', 'changed', at);
    END IF;
    job := recurring._lock_job(job.owner, job.name);
END $$;

-- Skips a new one-off job whose start_at lies before the kept history: it may have run already, and been pruned.
CREATE FUNCTION recurring._skip_if_forgotten(job recurring._jobs, grace interval, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF job.next_run_at < at - grace
       AND job.next_run_at < recurring._kept_since(job.owner, recurring._retention_clock(job.owner, at))
       OR job.next_run_at <= (SELECT s.pruned_one_off FROM recurring._sweeps s WHERE s.owner = job.owner) THEN
        PERFORM recurring._catch_up(job, 'drop', 'missed', at);
        RAISE NOTICE 'the job % will not run: its start_at lies before the kept history', recurring._shown(job.name)
            USING HINT = 'It may have run and been pruned. To run it all the same, use recurring.run_now.';
    END IF;
END $$;

-- Tells the caller that no agent would run a job. The setting keeps that to one notice for each transaction.
CREATE FUNCTION recurring._notice_if_unserved(d recurring._definitions, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT recurring._served(d.owner, d.queue, d.lane, d.handler, at) THEN
        PERFORM set_config('recurring.noticed', 'on', true);
        RAISE NOTICE 'no live agent would take the job %', recurring._shown(d.name)
            USING HINT = recurring._agent_hint(d.owner, d.queue, d.handler);
    END IF;
END $$;

-- Stores a new job and returns its id, or NULL if another transaction has just created one of that name.
CREATE FUNCTION recurring._create_job(d recurring._definitions, paused boolean, source text, at timestamptz)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    IF ((d.rule).timing).kind IS DISTINCT FROM 'cron' THEN
        d.rule.anchor := recurring._new_anchor(d, at);
        d.rule.timing := recurring._anchored((d.rule).timing, (d.rule).anchor);
    END IF;
    job.job_id := nextval('recurring._job_ids');
    job.owner := d.owner;
    job.name := d.name;
    job.source := source;
    job.paused := paused IS TRUE;
    job.blocked := false;
    job.run_count := 0;
    d := recurring._as_version(d, job, at);
    job := recurring._set_cursor(recurring._point_at_version(job, d), d.rule, d.start_at, true,
                                 recurring._lock_calendar(d.owner, d.except_calendar), at);

    -- VALUES (job.*) would set up an expression for each column, which adds a twelfth to the cost of schedule.
    INSERT INTO recurring._jobs SELECT * FROM unnest(ARRAY[job]) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    INSERT INTO recurring._definitions SELECT * FROM unnest(ARRAY[d]);
    IF job.passive THEN
        PERFORM recurring._relink(job, NULL, recurring._leaders(job));
    END IF;
    IF job.paused THEN
        PERFORM recurring._record_change(job, 'paused', at);
    END IF;
    IF job.disposable AND job.next_run_at <= at THEN
        PERFORM recurring._skip_if_forgotten(job, d.grace, at);
    END IF;
    IF job.due_at <= at + interval '1 minute' THEN
        PERFORM recurring._wake_agents();
    END IF;
    RETURN job.job_id;
END $$;

-- Replaces a locked job's definition. A new start moves the anchor, and any new timing moves the cursor.
CREATE FUNCTION recurring._change_job(
    locked recurring._jobs, old recurring._definitions, prepared recurring._definitions, holidays date[], at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := prepared;
    job recurring._jobs := locked;
    new_start boolean := d.start_at IS DISTINCT FROM old.start_at
        OR recurring._runs_once(d) <> recurring._runs_once(old)
        OR d.schedule IS DISTINCT FROM old.schedule
           AND (((d.rule).timing).kind IS NOT NULL AND (d.rule).timing *= (old.rule).timing) IS NOT TRUE;
    new_timing boolean := new_start
        OR ((d.rule).zone, d.end_at, d.max_runs, d.except_calendar)
           IS DISTINCT FROM ((old.rule).zone, old.end_at, old.max_runs, old.except_calendar);
    -- An edited RRULE goes on counting from where it began: adding an EXDATE must not shift a fortnightly rule.
    same_series boolean := ((old.rule).timing).kind = 'rrule' AND (old.rule).anchor IS NOT NULL
        AND ((d.rule).timing).kind = 'rrule' AND recurring._needs_anchor((d.rule).timing)
        AND d.start_at IS NOT DISTINCT FROM old.start_at;
BEGIN
    d.rule.anchor := CASE WHEN same_series OR NOT new_start THEN (old.rule).anchor
                          ELSE recurring._new_anchor(d, at) END;
    d.rule.timing := recurring._anchored((d.rule).timing, (d.rule).anchor);
    IF new_timing THEN
        IF new_start OR NOT recurring._is_one_off(old.rule) THEN
            job := recurring._close_timing(job, old.rule, at);
        END IF;
        -- Only a start_at that is itself new may lie behind us. A changed interval does not run at once.
        job := recurring._set_cursor(
            job, d.rule, d.start_at, d.start_at IS NOT NULL AND d.start_at IS DISTINCT FROM old.start_at, holidays, at);
    END IF;
    job.due_at := job.next_run_at + (d.rule).shift;
    d := recurring._as_version(d, job, at);
    job := recurring._point_at_version(job, d);

    UPDATE recurring._definitions o SET in_force = false
    WHERE o.definition_id = old.definition_id AND o.owner = d.owner;
    INSERT INTO recurring._definitions VALUES (d.*);
    IF (job.after, job.after_all) IS DISTINCT FROM (locked.after, locked.after_all) THEN
        PERFORM recurring._relink(job, recurring._leaders(locked), recurring._leaders(job));
        PERFORM recurring._recount_arrivals(job, recurring._leaders(job));
        PERFORM recurring._advance_joins(job, at);
    END IF;
    PERFORM recurring._save_job(job, at);
    IF new_start AND job.disposable AND job.next_run_at <= at THEN
        PERFORM recurring._skip_if_forgotten(job, d.grace, at);
    END IF;
END $$;

-- Whether declaring a job with "paused" pauses or resumes it. A pause that has an end, or that a failure caused, is
-- left for resume to end.
CREATE FUNCTION recurring._declaration_switches(job recurring._jobs, paused boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN ((job).paused <> paused AND (job).paused_until IS NULL AND (job).paused_by_run IS NULL) IS TRUE;

-- Makes a job equal to a prepared definition. If it already is, this locks and writes nothing.
-- The action is 'created', 'updated' or 'unchanged'. The caller checks the job's links.
CREATE FUNCTION recurring._define(
    d recurring._definitions, paused boolean, source text, at timestamptz, OUT job_id bigint, OUT action text
)
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
    old recurring._definitions;
    holidays date[];
BEGIN
    LOOP
        job := (SELECT j FROM recurring._jobs j WHERE j.name = d.name AND j.owner = d.owner);
        IF job.job_id IS NULL THEN
            job_id := recurring._create_job(d, paused, source, at);
            action := 'created';
            EXIT WHEN job_id IS NOT NULL;
            CONTINUE;
        END IF;

        IF source <> job.source OR source IS NOT NULL AND job.source IS NULL THEN
            PERFORM recurring._refuse('name', d.name,
                coalesce('the job belongs to the source ' || nullif(recurring._shown(job.source), 'NULL'),
                         'the job exists and belongs to no source'),
                format('Use another name, or hand it over: UPDATE recurring.jobs SET source = %L WHERE job_id = %s.',
                       source, job.job_id));
        END IF;
        job_id := job.job_id;
        action := 'unchanged';
        IF recurring._same_definition(d, recurring._definition(job))
           AND NOT recurring._declaration_switches(job, paused) THEN
            RETURN;
        END IF;

        holidays := recurring._lock_calendar(d.owner, d.except_calendar);
        SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = job.job_id AND j.owner = d.owner FOR NO KEY UPDATE;
        CONTINUE WHEN NOT FOUND;
        old := recurring._definition(job);
        IF NOT recurring._same_definition(d, old) THEN
            PERFORM recurring._change_job(job, old, d, holidays, at);
            action := 'updated';
        END IF;
        IF recurring._declaration_switches(job, paused) THEN
            PERFORM recurring._set_paused(recurring._lock_job(d.owner, d.name), paused, at);
            action := 'updated';
        END IF;
        EXIT;
    END LOOP;
    IF action <> 'unchanged' AND current_setting('recurring.noticed', true) IS DISTINCT FROM 'on' THEN
        PERFORM recurring._notice_if_unserved(d, at);
    END IF;
END $$;
CREATE FUNCTION recurring.schedule(
    name text,
    schedule text DEFAULT NULL,
    sql text DEFAULT NULL,
    handler text DEFAULT NULL,
    args jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL,
    start_at timestamptz DEFAULT NULL,
    end_at timestamptz DEFAULT NULL,
    max_runs integer DEFAULT NULL,
    missed text DEFAULT 'latest',
    grace interval DEFAULT '5 minutes',
    overlap text DEFAULT 'wait',
    queue text DEFAULT 'default',
    priority integer DEFAULT 100,
    max_attempts integer DEFAULT 1,
    retry_delay interval DEFAULT NULL,
    timeout interval DEFAULT NULL,
    rerun_lost boolean DEFAULT NULL,
    transactional boolean DEFAULT NULL,
    jitter interval DEFAULT NULL,
    except_calendar text DEFAULT NULL,
    after text DEFAULT NULL,
    on_failure text DEFAULT NULL,
    paused boolean DEFAULT NULL,
    comment text DEFAULT NULL,
    owner name DEFAULT current_user,
    start_within interval DEFAULT NULL,
    after_all text[] DEFAULT NULL,
    pause_on_failure boolean DEFAULT false,
    keep_history interval DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    d recurring._definitions;
    defined record;
BEGIN
    d.owner := owner;
    d.name := name;
    d.schedule := schedule;
    d.sql := sql;
    d.handler := handler;
    d.args := args;
    d.time_zone := time_zone;
    d.start_at := start_at;
    d.end_at := end_at;
    d.max_runs := max_runs;
    d.missed := missed;
    d.grace := grace;
    d.overlap := overlap;
    d.queue := queue;
    d.priority := priority;
    d.max_attempts := max_attempts;
    d.retry_delay := retry_delay;
    d.timeout := timeout;
    d.rerun_lost := rerun_lost;
    d.transactional := transactional;
    d.jitter := jitter;
    d.except_calendar := except_calendar;
    d.after := after;
    d.on_failure := on_failure;
    d.comment := comment;
    d.start_within := start_within;
    d.after_all := after_all;
    d.pause_on_failure := pause_on_failure;
    d.keep_history := keep_history;
    defined := recurring._define(recurring._prepare_job(d), paused, NULL, at);
    IF defined.action <> 'unchanged' AND (after IS NOT NULL OR after_all IS NOT NULL OR on_failure IS NOT NULL) THEN
        PERFORM recurring._check_links(owner, name);
    END IF;
    RETURN defined.job_id;
END $$;
COMMENT ON FUNCTION recurring.schedule IS
    'Creates a job, or replaces the whole definition of the owner''s job of that name, and returns its id. '
    'Calling it again with the same arguments changes and locks nothing.';
-- Removes a job, and returns whether there was one. The caller checks that no other job names it. With may_return, the
-- record of the removal holds what _restore_job needs to undo it.
CREATE FUNCTION recurring._remove_job(who name, removed_id bigint, may_return boolean, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
    cancelled bigint[];
    failures bigint[];
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = removed_id AND j.owner = who FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    -- Cancelling comes first. _catch_up would delete the waiting runs, and they could then not be restored.
    cancelled := recurring._cancel_waiting(who, job.name, job.job_id, at);
    PERFORM recurring._catch_up(job, 'drop', 'removed', at);
    failures := recurring._resolve_failures(who, job.name, NULL);
    IF job.passive THEN
        PERFORM recurring._relink(job, recurring._leaders(job), NULL);
        -- A join that may return keeps its arrivals, or pruning removes them.
        PERFORM recurring._recount_arrivals(job, CASE WHEN may_return THEN job.after_all END);
    END IF;
    DELETE FROM recurring._jobs j WHERE j.job_id = job.job_id AND j.owner = who;
    UPDATE recurring._definitions d SET in_force = false WHERE d.definition_id = job.definition_id AND d.owner = who;
    INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, remains, closed_runs)
    VALUES (who, job.job_id, job.name, 'removed', at, recurring._arguments(recurring._definition(job)),
            CASE WHEN may_return THEN job END, CASE WHEN may_return THEN cancelled || failures END);
    RETURN true;
END $$;

CREATE FUNCTION recurring._unschedule(who name, job_name text, removed_id bigint, purge boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(who);
    removed boolean;
BEGIN
    IF purge THEN
        PERFORM pg_advisory_xact_lock(recurring._lock_key('sweep', who));
    END IF;
    removed := recurring._remove_job(who, removed_id, false, at);
    IF removed THEN
        PERFORM recurring._check_not_named(who, job_name);
    END IF;
    -- Another transaction may have just scheduled a new job of that name.
    IF purge AND NOT EXISTS (SELECT FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who) THEN
        RETURN recurring._purge(who, job_name, at);
    END IF;
    RETURN removed;
END $$;

CREATE FUNCTION recurring.unschedule(name text, owner name DEFAULT current_user, purge boolean DEFAULT false)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN recurring._unschedule(owner, name,
        (SELECT j.job_id FROM recurring._jobs j WHERE j.name = unschedule.name AND j.owner = unschedule.owner), purge);
END $$;
COMMENT ON FUNCTION recurring.unschedule(text, name, boolean) IS
    'Removes a job and cancels its waiting runs. A running attempt is its last, and history stays. With purge, that '
    'attempt is cancelled and all history under the name is erased. Returns false if there was nothing to remove.';

CREATE FUNCTION recurring.unschedule(job_id bigint, purge boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job record;
BEGIN
    SELECT j.owner, j.name INTO job FROM recurring._jobs j WHERE j.job_id = unschedule.job_id
    ORDER BY j.owner <> current_user LIMIT 1;
    RETURN recurring._unschedule(coalesce(job.owner, current_user), job.name, job_id, purge);
END $$;
COMMENT ON FUNCTION recurring.unschedule(bigint, boolean) IS 'Removes the job with this id. See unschedule(name).';
-- In a rolling deploy, old and new processes may apply their files in turn, and so remove a job and add it again.
-- This undoes apply's removal of a job from the same source within the last day, and returns whether it did. The job's
-- cursor, its counts and its waiting runs come back, and a follower gets the runs that it missed meanwhile.
CREATE FUNCTION recurring._restore_job(who name, job_name text, from_source text, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    removal recurring._changes;
    job recurring._jobs;
BEGIN
    SELECT * INTO removal FROM recurring._changes c
    WHERE c.job = job_name AND c.owner = who AND c.action = 'removed' ORDER BY c.change_id DESC LIMIT 1 FOR UPDATE;
    job := removal.remains;
    IF (job.source = from_source AND removal.changed_at >= at - interval '24 hours') IS NOT TRUE THEN
        RETURN false;
    END IF;
    job.blocked := false;
    INSERT INTO recurring._jobs VALUES (job.*) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    UPDATE recurring._definitions d SET in_force = true WHERE d.definition_id = job.definition_id AND d.owner = who;
    DELETE FROM recurring._skips s
    WHERE s.job = job_name AND s.owner = who AND s.last_occurrence >= job.next_run_at AND s.job_id = job.job_id
      AND s.reason = 'removed';
    PERFORM recurring._revive_runs(who, removal.closed_runs, at);
    UPDATE recurring._history h SET unresolved = true
    WHERE h.run_id = ANY (removal.closed_runs) AND h.owner = who AND h.state = 'failed';
    PERFORM recurring._relink(job, NULL, recurring._leaders(job));
    PERFORM recurring._follow(removal.remains, h.job, h.scheduled_for, h.is_backfill, at)
    FROM recurring._history h
    WHERE h.job = ANY (recurring._leaders(removal.remains)) AND h.owner = who AND h.finished_at >= removal.changed_at
      AND h.state = 'succeeded' AND NOT h.no_followups
      AND recurring._run_for(who, job_name, h.scheduled_for, removal.changed_at) IS NULL;
    INSERT INTO recurring._wakeups (owner, job) VALUES (who, job_name);
    PERFORM recurring._record_change(job, 'restored', at);
    PERFORM recurring._wake_agents();
    RETURN true;
END $$;
-- Pausing one job, or all of an owner's. What that does to a job is in 60_tick/40_pauses.sql.

-- Resumes a locked job if it is paused, and tells the caller what that skipped.
CREATE FUNCTION recurring._resume_and_tell(job recurring._jobs, catch_up boolean, at timestamptz) RETURNS tstzrange
LANGUAGE plpgsql AS $$
DECLARE
    skipped CONSTANT tstzrange := CASE WHEN job.paused THEN recurring._resume_job(
        job, catch_up, least(at, job.paused_until - interval '1 microsecond'), at) END;
    first CONSTANT text := recurring._instant_text(lower(skipped));
    last CONSTANT text := recurring._instant_text(upper(skipped));
BEGIN
    IF skipped IS NOT NULL THEN
        RAISE NOTICE 'the job % skipped % while it was paused', recurring._shown(job.name),
            CASE WHEN first = last THEN 'its occurrence of ' || first
                 ELSE format('its occurrences from %s to %s', first, last) END
            USING HINT = format('To run what it skipped: SELECT recurring.backfill(%L, %L, %L%s);',
                                job.name, first, last, ', owner => ' || quote_literal(nullif(job.owner, current_user)));
    END IF;
    RETURN skipped;
END $$;

-- What the option "paused" does to a locked job.
CREATE FUNCTION recurring._set_paused(job recurring._jobs, pausing boolean, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF pausing THEN
        PERFORM recurring._pause_job(job, job.paused_until, at);
    ELSE
        PERFORM recurring._resume_and_tell(job, NULL, at);
    END IF;
END $$;

CREATE FUNCTION recurring.pause(name text, owner name DEFAULT current_user, until timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._check_instant('until', coalesce(until, at));
    IF until <= at THEN
        PERFORM recurring._refuse('until', until::text, 'it is not in the future',
            'Give a later time, or leave it out to pause until resume.');
    END IF;
    PERFORM recurring._pause_job(recurring._lock_job(owner, name), until, at);
END $$;
COMMENT ON FUNCTION recurring.pause IS
    'Stops a job''s runs from starting, retries included, until resume is called or "until" has come. '
    'A running attempt goes on, and run_now still works.';

CREATE FUNCTION recurring.resume(name text, catch_up boolean DEFAULT NULL, owner name DEFAULT current_user)
RETURNS tstzrange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    RETURN recurring._resume_and_tell(recurring._lock_job(owner, name), catch_up, at);
END $$;
COMMENT ON FUNCTION recurring.resume IS
    'Ends a pause. With catch_up, "missed" applies to what fell due meanwhile; without, that is recorded as skipped. '
    'By default only one-off jobs and those with missed => ''all'' catch up. Returns the skipped range, or NULL.';

CREATE FUNCTION recurring._set_all_paused(who name, pausing boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(who);
BEGIN
    IF (recurring._lock_settings(who)).paused <> pausing THEN
        UPDATE recurring._owners o SET paused = pausing WHERE o.owner = who;
        INSERT INTO recurring._changes (owner, action, changed_at)
        VALUES (who, CASE WHEN pausing THEN 'paused_all' ELSE 'resumed_all' END, at);
        PERFORM recurring._wake_agents();
    END IF;
END $$;

CREATE FUNCTION recurring.pause_all(owner name DEFAULT current_user) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
RETURN recurring._set_all_paused(owner, true);
COMMENT ON FUNCTION recurring.pause_all IS
    'One switch for an owner: nothing is enqueued by ticks or claimed. Running attempts go on.';

CREATE FUNCTION recurring.resume_all(owner name DEFAULT current_user) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
RETURN recurring._set_all_paused(owner, false);
COMMENT ON FUNCTION recurring.resume_all IS 'Ends pause_all. Each job''s "missed" applies to what fell due meanwhile.';
-- An owner's settings.

CREATE FUNCTION recurring._lock_settings(who name) RETURNS recurring._owners
LANGUAGE plpgsql AS $$
DECLARE
    settings recurring._owners;
BEGIN
    INSERT INTO recurring._owners (owner) VALUES (who) ON CONFLICT DO NOTHING;
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who FOR UPDATE;
    RETURN settings;
END $$;

-- The settings in the words that configure takes, for the record of changes.
CREATE FUNCTION recurring._settings_json(settings recurring._owners) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object(
    'on_problem', settings.on_problem,
    'test_clock', CASE WHEN settings.test_clock THEN 'on' ELSE 'off' END,
    'keep_history', CASE WHEN settings.keep_forever THEN 'forever'
                         ELSE coalesce(recurring._duration_text(settings.keep_history), '90 days') END);

-- This does not call _enter, which would refuse to switch the test clock on in a session that has set recurring.now.
CREATE FUNCTION recurring.configure(setting text, value text, owner name DEFAULT current_user) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    word CONSTANT text := lower(btrim(value));
    old recurring._owners;
    new recurring._owners;
BEGIN
    PERFORM recurring._act_for(configure.owner);
    old := recurring._lock_settings(configure.owner);
    new := old;
    IF setting = 'test_clock' THEN
        IF (word IN ('on', 'off')) IS NOT TRUE THEN
            PERFORM recurring._refuse('test_clock', value, 'it must be on or off', 'Give ''on'' or ''off''.');
        END IF;
        new.test_clock := word = 'on';
    ELSIF setting = 'keep_history' THEN
        new.keep_forever := word IS NOT DISTINCT FROM 'forever';
        new.keep_history := CASE WHEN NOT new.keep_forever
            THEN recurring._duration('keep_history', recurring.duration(value, 'keep_history'), true) END;
    ELSIF setting = 'on_problem' THEN
        new.on_problem := CASE WHEN value <> ''
            THEN (recurring._lock_against_removal(configure.owner, value, 'on_problem')).name END;
    ELSE
        PERFORM recurring._refuse('setting', setting, 'there is no such setting',
            'Use ''keep_history'', ''on_problem'' or ''test_clock''.');
    END IF;
    IF new IS NOT DISTINCT FROM old THEN
        RETURN;
    END IF;

    UPDATE recurring._owners o
    SET test_clock = new.test_clock, keep_forever = new.keep_forever, keep_history = new.keep_history,
        on_problem = new.on_problem
    WHERE o.owner = new.owner;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (new.owner, 'configured', clock_timestamp(),
            jsonb_build_object(setting, recurring._settings_json(old) -> setting),
            jsonb_build_object(setting, recurring._settings_json(new) -> setting));
END $$;
COMMENT ON FUNCTION recurring.configure IS
    'Changes one of an owner''s settings. keep_history: an interval or ''forever'', 90 days by default. '
    'on_problem: the job that gets a run when problems appear in health or clear, or NULL for none. '
    'test_clock: ''on'' lets functions that write follow SET recurring.now.';
-- Calendars: named sets of dates on which jobs do not run.

-- Sets a locked job's cursor after its calendar has changed. For a business day of the month (LW, FW, 15W), a change
-- moves that month's occurrence to another day, and must neither add nor remove one. So an occurrence that has moved
-- into the past is due, and one that has already run does not run again on its new day.
CREATE FUNCTION recurring._follow_calendar(locked recurring._jobs, old date[], holidays date[], at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := recurring._definition(locked);
    job recurring._jobs := recurring._set_cursor(locked, d.rule, d.start_at, false, holidays, at);
    moved timestamptz[];
BEGIN
    IF ((d.rule).timing).kind = 'cron' AND d.schedule ~* '[^[:alpha:]][LF]?W[^[:alpha:]]' THEN
        IF NOT recurring._is_occurrence(d.rule, locked.next_run_at, holidays) THEN
            job := recurring._set_cursor(locked, d.rule, d.start_at, false, holidays, locked.since);
        END IF;
        IF NOT recurring._is_occurrence(d.rule, job.last_at, holidays)
           AND NOT recurring._is_occurrence(d.rule, job.next_run_at, old)
           AND date_trunc('month', recurring._local(job.last_at, (d.rule).zone))
               = date_trunc('month', recurring._local(job.next_run_at, (d.rule).zone)) THEN
            moved := recurring._starting_with(d.rule, job.next_run_at, recurring._instant(
                (recurring._local(job.next_run_at, (d.rule).zone)::date + 1)::timestamp, (d.rule).zone)
                - interval '1 microsecond', 100000, holidays);
            job.ran_ahead := ARRAY(SELECT DISTINCT a FROM unnest(job.ran_ahead || moved) a ORDER BY a);
            job := recurring._set_cursor(job, d.rule, d.start_at, false, holidays, at);
            INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
            VALUES (job.owner, job.job_id, job.name, moved[1], moved[cardinality(moved)], 'changed', at);
        END IF;
    END IF;
    PERFORM recurring._save_job(job, at);
END $$;

CREATE FUNCTION recurring.set_calendar(name text, dates date[], owner name DEFAULT current_user) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := owner;
    calendar_name CONSTANT text := name;
    at CONSTANT timestamptz := recurring._enter(who);
    holidays date[];
    old date[];
    users recurring._jobs[];
BEGIN
    PERFORM recurring._check_name('name', name);
    IF dates IS NULL OR cardinality(dates) > 100000
       OR EXISTS (SELECT FROM unnest(dates) day WHERE day IS NULL OR NOT isfinite(day)) THEN
        PERFORM recurring._refuse('dates', dates::text, 'it must be a list of at most 100,000 real dates',
            'Give an array such as ''{2027-01-01,2027-12-25}'', or ''{}'' for none.');
    END IF;
    holidays := ARRAY(SELECT DISTINCT day FROM unnest(dates) day ORDER BY day);
    IF holidays = recurring._holidays(who, calendar_name) THEN
        RETURN;
    END IF;

    INSERT INTO recurring._calendars (owner, name, dates) VALUES (who, calendar_name, '{}') ON CONFLICT DO NOTHING;
    SELECT c.dates INTO old FROM recurring._calendars c WHERE c.name = calendar_name AND c.owner = who FOR UPDATE;
    -- This changes the timing of each job: what is already due follows the old dates, and the cursor the new ones.
    users := ARRAY(SELECT j FROM recurring._jobs j WHERE j.calendar = calendar_name AND j.owner IS NOT DISTINCT FROM who
                   ORDER BY j.job_id FOR NO KEY UPDATE);
    users := ARRAY(
        SELECT CASE WHEN recurring._is_one_off(o.rule) THEN j ELSE recurring._close_timing(j, o.rule, at) END
        FROM unnest(users) j, recurring._definition(j) o);
    UPDATE recurring._calendars c SET dates = holidays WHERE c.name = calendar_name AND c.owner = who;
    PERFORM recurring._follow_calendar(j, old, holidays, at) FROM unnest(users) j;

    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (who, 'calendar_set', at,
            jsonb_build_object('calendar', calendar_name, 'dates',
                               ARRAY(SELECT unnest(old) EXCEPT SELECT unnest(holidays) ORDER BY 1)),
            jsonb_build_object('calendar', calendar_name, 'dates',
                               ARRAY(SELECT unnest(holidays) EXCEPT SELECT unnest(old) ORDER BY 1)));
END $$;
COMMENT ON FUNCTION recurring.set_calendar IS
    'Creates or replaces a named set of dates, for except_calendar. The jobs that use it follow at once.';

CREATE FUNCTION recurring.drop_calendar(name text, owner name DEFAULT current_user) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := owner;
    calendar_name CONSTANT text := name;
    at CONSTANT timestamptz := recurring._enter(who);
    old date[];
    used_by text;
BEGIN
    DELETE FROM recurring._calendars c WHERE c.name = calendar_name AND c.owner = who RETURNING c.dates INTO old;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    SELECT j.name INTO used_by FROM recurring._jobs j
    WHERE j.calendar = calendar_name AND j.owner IS NOT DISTINCT FROM who LIMIT 1;
    IF FOUND THEN
        PERFORM recurring._refuse('name', calendar_name,
            format('the job %s uses this calendar', recurring._shown(used_by)),
            'Change the except_calendar of its jobs first.', '2BP01');
    END IF;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value)
    VALUES (who, 'calendar_dropped', at, jsonb_build_object('calendar', calendar_name, 'dates', old));
    RETURN true;
END $$;
COMMENT ON FUNCTION recurring.drop_calendar IS
    'Removes a calendar that no job uses. Returns false if there was none.';
-- Pruning on request. Ticks do the same by keep_history, in small batches: see 55_upkeep.

-- The newest finished run beyond the first keep_rows, of some jobs or of all. NULL if there are no more than those.
CREATE FUNCTION recurring._first_run_beyond(
    who name, job_names text[], keep_rows integer, OUT finished_at timestamptz, OUT run_id bigint
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF job_names IS NULL THEN
        SELECT h.finished_at, h.run_id INTO finished_at, run_id FROM recurring._history h
        WHERE h.owner = who AND h.finished_at > '-infinity'
        ORDER BY h.finished_at DESC, h.run_id DESC OFFSET keep_rows LIMIT 1;
    ELSE
        SELECT h.finished_at, h.run_id INTO finished_at, run_id
        FROM (SELECT DISTINCT unnest(job_names)) n(name), LATERAL (
            SELECT h.finished_at, h.run_id FROM recurring._history h WHERE h.job = n.name AND h.owner = who
            ORDER BY h.finished_at DESC, h.run_id DESC LIMIT keep_rows + 1::bigint) h
        ORDER BY h.finished_at DESC, h.run_id DESC OFFSET keep_rows LIMIT 1;
    END IF;
END $$;

-- Prunes all of an owner's history up to a cutoff, but for the keys. Returns the number of runs.
CREATE FUNCTION recurring._prune_all(
    who name, cutoff timestamptz, cutoff_run_id bigint, batch integer, present timestamptz
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    runs record;
    skips record;
    total bigint;
BEGIN
    WHILE recurring._prune_one_offs(who, cutoff, batch) LOOP END LOOP;
    runs := recurring._prune_runs(who, '-infinity', 0, cutoff, cutoff_run_id, batch, present);
    total := runs.removed;
    WHILE runs.more LOOP
        runs := recurring._prune_runs(who, runs.passed_at, runs.passed_run_id, cutoff, cutoff_run_id, batch, present);
        total := total + runs.removed;
    END LOOP;
    skips := recurring._prune_skips(who, '-infinity', cutoff, batch, present);
    WHILE skips.more LOOP
        skips := recurring._prune_skips(who, skips.passed_at, cutoff, batch, present);
    END LOOP;
    WHILE recurring._prune_records(who, cutoff, batch, present) LOOP END LOOP;
    RETURN total;
END $$;

-- The same for one job's runs and skips.
CREATE FUNCTION recurring._prune_all_of(
    who name, job_name text, cutoff timestamptz, cutoff_run_id bigint, batch integer
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    pruned record;
    total bigint := 0;
BEGIN
    LOOP
        pruned := recurring._prune_job(who, job_name, cutoff, cutoff_run_id, batch);
        total := total + pruned.runs;
        EXIT WHEN pruned.runs < batch AND pruned.skips < batch;
    END LOOP;
    RETURN total;
END $$;

CREATE FUNCTION recurring.prune(
    older_than interval DEFAULT NULL, keep_rows integer DEFAULT NULL, owner name DEFAULT current_user,
    jobs text[] DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch CONSTANT integer := 10000;
    who CONSTANT name := prune.owner;
    at CONSTANT timestamptz := recurring._enter(who);
    -- A jump of the clock makes every job due, so one that prunes must be as careful as a tick.
    present CONSTANT timestamptz := CASE WHEN starts_with(current_setting('application_name'), 'pg_recurring run ')
                                         THEN recurring._retention_clock(who, at) ELSE at END;
    by_settings CONSTANT boolean := older_than IS NULL AND keep_rows IS NULL;
    age_cutoff CONSTANT timestamptz := CASE
        WHEN by_settings THEN recurring._kept_since(who, present)
        WHEN older_than IS NOT NULL THEN present - recurring._duration('older_than', older_than, true) END;
    cutoff timestamptz := age_cutoff;
    cutoff_run_id bigint := 9223372036854775807;
    bound record;
    total bigint := 0;
BEGIN
    IF keep_rows IS NOT NULL THEN
        PERFORM recurring._check_at_least('keep_rows', keep_rows, 0);
        bound := recurring._first_run_beyond(who, jobs, keep_rows);
        IF (bound.finished_at > age_cutoff) IS NOT TRUE THEN
            cutoff := bound.finished_at;
            cutoff_run_id := bound.run_id;
        END IF;
    END IF;
    PERFORM pg_advisory_xact_lock(recurring._lock_key('sweep', who));
    INSERT INTO recurring._sweeps (owner) VALUES (who) ON CONFLICT DO NOTHING;
    PERFORM recurring._finish_purges(who);

    IF jobs IS NULL THEN
        total := CASE WHEN cutoff IS NULL THEN 0
                      ELSE recurring._prune_all(who, cutoff, cutoff_run_id, batch, present) END;
        WHILE recurring._prune_arrivals(who, age_cutoff, batch, present) LOOP END LOOP;
        WHILE recurring._prune_requests(who, age_cutoff, batch, present) LOOP END LOOP;
    END IF;
    RETURN total + (
        SELECT coalesce(sum(recurring._prune_all_of(
            who, n.name, coalesce(CASE WHEN by_settings THEN present - j.keep_history END, cutoff), cutoff_run_id,
            batch)), 0)
        FROM (SELECT unnest(jobs)
              UNION
              SELECT j.name FROM recurring._jobs j
              WHERE jobs IS NULL AND by_settings AND j.keep_history IS NOT NULL AND j.owner = who) n(name)
        LEFT JOIN recurring._jobs j ON j.name = n.name AND j.owner = who);
END $$;
COMMENT ON FUNCTION recurring.prune IS
    'Removes history older than an interval (default: keep_history), or all but the newest keep_rows runs; given both, '
    'only what both allow. With "jobs" it looks only at those. Each job keeps its last run and its unresolved '
    'failures, and keys go by age alone. Returns the number of runs removed.';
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
        'Write it like ''90 seconds'', ''2 hours'' or ''PT15M''.');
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
-- Schedules as code: a "source" is a named set of jobs, such as those of one file, that is applied as a whole.
-- apply and check_jobs work through the same list of tasks. The first stops at an error, and the second collects them.

-- Creates, restores or changes one job, and says what it did: 'created', 'updated' or 'unchanged'.
CREATE FUNCTION recurring._apply_job(who name, source text, job_name text, arguments jsonb, at timestamptz) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := recurring._from_json(who, job_name, arguments);
    paused boolean := (recurring._read_option('paused', 'boolean', arguments -> 'paused') #>> '{}')::boolean;
    restored boolean := NOT EXISTS (SELECT FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who)
                        AND recurring._restore_job(who, job_name, source, at);
    action text := (recurring._define(d, paused, source, at)).action;
BEGIN
    IF restored THEN
        PERFORM recurring._lock_calendar(who, d.except_calendar);
        RETURN 'created';
    END IF;
    RETURN action;
END $$;

-- Carries out one task on one job. 'define' and 'remove' change it, and return the action. The others check that:
--   'links'    the jobs that it names exist
--   'cycle'    it does not follow itself, however indirectly
--   'unnamed'  no other job names this removed one
CREATE FUNCTION recurring._apply_one(
    who name, source text, job_name text, arguments jsonb, task text, at timestamptz
) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    CASE task
    WHEN 'define' THEN
        RETURN recurring._apply_job(who, source, job_name, arguments, at);
    WHEN 'remove' THEN
        PERFORM recurring._remove_job(who, j.job_id, true, at) FROM recurring._jobs j
        WHERE j.name = job_name AND j.owner = who;
        RETURN 'removed';
    WHEN 'links', 'cycle' THEN
        PERFORM recurring._check_links(who, job_name, walk => task = 'cycle');
    WHEN 'unnamed' THEN
        PERFORM recurring._check_not_named(who, job_name);
    END CASE;
    RETURN NULL;
END $$;

-- The tasks of a phase, 'change' or 'check'. All changes come first, so that jobs may name each other in any order.
CREATE FUNCTION recurring._apply_tasks(who name, from_source text, jobs jsonb, phase text, at timestamptz)
RETURNS TABLE (job_name text, arguments jsonb, task text)
LANGUAGE plpgsql AS $$
BEGIN
    IF phase = 'check' THEN
        RETURN QUERY
        SELECT e.key, e.value, 'links' FROM jsonb_each(jobs) e WHERE e.value ?| '{after,after_all,on_failure}';
        IF FOUND THEN
            RETURN QUERY
            SELECT u, jobs -> u, 'cycle' FROM recurring._followers_in_cycles(who) u WHERE jobs ? u ORDER BY u;
        END IF;
        RETURN QUERY SELECT r, NULL::jsonb, 'unnamed' FROM recurring._removed_but_named(who, at) r;
        RETURN;
    END IF;

    PERFORM recurring._check_name('source', from_source) WHERE from_source IS NOT NULL;
    IF jsonb_typeof(jobs) IS DISTINCT FROM 'object' THEN
        PERFORM recurring._refuse('jobs', jobs::text, 'it must be an object',
            'Write {"name": {"schedule": "0 3 * * *", "sql": "VACUUM"}}, or {} for no jobs.');
    END IF;
    -- Agents that start together apply the same file one after another.
    PERFORM pg_advisory_xact_lock(recurring._lock_key(concat('apply ', from_source), who));
    RETURN QUERY SELECT e.key, e.value, 'define' FROM jsonb_each(jobs) e ORDER BY e.key COLLATE "C";
    RETURN QUERY
    SELECT j.name COLLATE "default", NULL::jsonb, 'remove' FROM recurring._jobs j
    WHERE j.source = from_source AND j.owner IS NOT DISTINCT FROM who AND NOT jobs ? j.name ORDER BY j.name;
END $$;

CREATE FUNCTION recurring.apply(source text, jobs jsonb, dry_run boolean DEFAULT false)
RETURNS TABLE (name text, action text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    todo record;
    changed boolean := false;
    field text;
    hint text;
BEGIN
    FOR todo IN SELECT * FROM recurring._apply_tasks(who, source, jobs, 'change', at) LOOP
        name := todo.job_name;
        action := recurring._apply_one(who, source, name, todo.arguments, todo.task, at);
        changed := changed OR action <> 'unchanged';
        RETURN NEXT;
    END LOOP;
    -- The checks lock jobs, so an apply that changed nothing leaves them out.
    FOR todo IN SELECT * FROM recurring._apply_tasks(who, source, jobs, 'check', at) WHERE changed LOOP
        name := todo.job_name;
        PERFORM recurring._apply_one(who, source, name, todo.arguments, todo.task, at);
    END LOOP;
    PERFORM recurring._overrule_agents(who, source, jobs, at);
    IF dry_run THEN
        RAISE SQLSTATE 'RE000';
    END IF;
EXCEPTION
    WHEN SQLSTATE 'RE000' THEN
        RETURN;  -- the changes are undone, and the rows stay
    WHEN invalid_parameter_value OR undefined_object OR dependent_objects_still_exist
         OR object_not_in_prerequisite_state THEN
        IF name IS NULL THEN
            RAISE;
        END IF;
        GET STACKED DIAGNOSTICS field = COLUMN_NAME, hint = PG_EXCEPTION_HINT;
        RAISE EXCEPTION 'job %: %', recurring._shown(name), SQLERRM
            USING ERRCODE = SQLSTATE, HINT = hint, COLUMN = field, TABLE = name;
END $$;
COMMENT ON FUNCTION recurring.apply IS
    'Makes the caller''s jobs of a source equal to {"name": {arguments of schedule}}, all or nothing. '
    'Says of each job whether it was created, updated, unchanged or removed. With a NULL source it works as schedule '
    'does, and removes nothing.';

CREATE FUNCTION recurring.check_jobs(source text, jobs jsonb)
RETURNS TABLE (name text, field text, message text, hint text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    phase text;
    todo record;
BEGIN
    FOREACH phase IN ARRAY '{change,check}'::text[] LOOP
        FOR todo IN SELECT * FROM recurring._apply_tasks(who, source, jobs, phase, at) LOOP
            BEGIN
                PERFORM recurring._apply_one(who, source, todo.job_name, todo.arguments, todo.task, at);
            EXCEPTION WHEN invalid_parameter_value OR undefined_object OR dependent_objects_still_exist
                           OR object_not_in_prerequisite_state THEN
                GET STACKED DIAGNOSTICS field = COLUMN_NAME, message = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
                name := todo.job_name;
                -- A job that is missing only because of an error of its own is no fault of those that name it.
                IF SQLSTATE <> '42704' OR todo.task <> 'links' OR EXISTS (
                    SELECT FROM jsonb_array_elements_text('[]' || (todo.arguments -> field)) named
                    WHERE NOT jobs ? named
                      AND NOT EXISTS (SELECT FROM recurring._jobs j WHERE j.name = named AND j.owner = who))
                THEN
                    RETURN NEXT;
                END IF;
            END;
        END LOOP;
    END LOOP;
    RAISE SQLSTATE 'RE000';
EXCEPTION WHEN SQLSTATE 'RE000' THEN
    RETURN;
END $$;
COMMENT ON FUNCTION recurring.check_jobs IS
    'The first error of each job that apply would refuse, with the argument at fault. Changes nothing.';

CREATE FUNCTION recurring.export(source text DEFAULT NULL) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN (
    SELECT coalesce(jsonb_object_agg(j.name,
        recurring._differing(recurring._arguments(recurring._definition(j)), recurring._defaults())
        || CASE WHEN recurring._declaration_switches(j, false) THEN jsonb '{"paused": true}' ELSE '{}' END), '{}')
    FROM recurring._jobs j
    WHERE j.owner = current_user AND (export.source IS NULL OR j.source = export.source));
COMMENT ON FUNCTION recurring.export IS
    'The caller''s jobs of one source, or all of them, in the form that apply takes, without the defaults.';
-- Which version of a source is in force. During a deploy, agents with different files for one source run side by side.
--
-- The rule: of the versions that live agents have, the newest is in force. "Newest" means first seen last, so a version
-- that comes back in a rollback is still the older one, and takes over once the newer one's agents are gone.
--
-- An explicit apply makes its jobs the newest version. The agents that are running at that moment count for it, until
-- they stop or offer their files again, or an agent that really has this version arrives.
--
-- Everything here runs under the source's advisory lock, which apply takes too.

CREATE FUNCTION recurring._json_hash(document jsonb) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended(coalesce(document, 'null')::text COLLATE "C", 0);

-- {"name": true or false} for those of a set of jobs or queues that give "paused".
CREATE FUNCTION recurring._declared_pauses(declared jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT jsonb_object_agg(d.key, d.value -> 'paused') FROM jsonb_each(nullif(declared, 'null')) d
        WHERE jsonb_typeof(d.value -> 'paused') = 'boolean');

-- Only a new version ends an operator's pause. A restart, a reload or a takeover brings a version that was seen before,
-- and that ends only the pauses that the outgoing version declared.
CREATE FUNCTION recurring._pauses_to_keep(incoming jsonb, outgoing jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT p.key FROM jsonb_each(nullif(incoming, 'null')) p
             WHERE p.value = 'false' AND outgoing -> p.key IS DISTINCT FROM 'true');

-- The version that should be in force, or NULL if no live agent has any. "caller" counts as alive.
CREATE FUNCTION recurring._leading_version(who name, of_source text, caller text, at timestamptz) RETURNS integer
LANGUAGE sql STABLE
RETURN (
    SELECT v.version FROM recurring._offers o, recurring._versions v
    WHERE o.source = of_source AND o.owner = who AND v.source = of_source AND v.owner = who
      AND CASE WHEN o.overruled THEN v.in_force ELSE v.version = o.version END
      AND (o.agent = caller OR (SELECT recurring._agent_state(a, at) = 'alive' FROM recurring._agents a
                                WHERE a.owner = who AND a.agent = o.agent))
    ORDER BY v.precedence DESC LIMIT 1);

-- The number of the version with this content, which is added if it is new. A NULL "rest" matches any.
CREATE FUNCTION recurring._find_version(who name, of_source text, jobs jsonb, rest jsonb, at timestamptz)
RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    hash_of_jobs CONSTANT bigint := recurring._json_hash(jobs);
    hash_of_rest CONSTANT bigint := CASE WHEN rest IS NOT NULL THEN recurring._json_hash(rest) END;
    declared CONSTANT jsonb := jsonb_build_object(
        'jobs', recurring._declared_pauses(jobs), 'queues', recurring._declared_pauses(rest -> 'queues'));
    number integer;
BEGIN
    UPDATE recurring._versions v
    SET rest_hash = coalesce(v.rest_hash, hash_of_rest), pauses = CASE WHEN rest IS NULL THEN v.pauses ELSE declared END
    WHERE v.source = of_source AND v.owner = who AND v.version = (
        SELECT m.version FROM recurring._versions m
        WHERE m.source = of_source AND m.owner = who AND m.jobs_hash = hash_of_jobs
          AND (m.rest_hash = hash_of_rest) IS NOT FALSE
        ORDER BY m.precedence DESC LIMIT 1)
    RETURNING v.version INTO number;
    IF NOT FOUND THEN
        INSERT INTO recurring._versions (
            owner, source, version, precedence, in_force, jobs_hash, rest_hash, pauses, first_seen_at)
        SELECT who, of_source, coalesce(max(v.version), 0) + 1, coalesce(max(v.precedence), 0) + 1, false,
               hash_of_jobs, hash_of_rest, declared, at
        FROM recurring._versions v WHERE v.source = of_source AND v.owner = who
        RETURNING version INTO number;
    END IF;
    RETURN number;
END $$;

-- Marks a version as in force, and forgets what no agent can ask for any more.
CREATE FUNCTION recurring._put_in_force(who name, of_source text, number integer, explicit boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    versions_kept CONSTANT integer := 50;
    top CONSTANT integer := (
        SELECT max(v.precedence) FROM recurring._versions v WHERE v.source = of_source AND v.owner = who);
BEGIN
    UPDATE recurring._versions v
    SET in_force = v.version = number,
        precedence = CASE WHEN explicit AND v.version = number AND v.precedence < top THEN top + 1 ELSE v.precedence END
    WHERE v.source = of_source AND v.owner = who AND (v.in_force OR v.version = number);
    UPDATE recurring._offers o SET overruled = explicit
    WHERE o.source = of_source AND o.owner = who AND o.overruled <> explicit;
    DELETE FROM recurring._versions v
    WHERE v.source = of_source AND v.owner = who AND v.precedence <= top - versions_kept AND NOT v.in_force
      AND v.version <> ALL (ARRAY(
          SELECT o.version FROM recurring._offers o WHERE o.source = of_source AND o.owner = who));
END $$;

-- apply calls this. It does nothing for the apply with which an agent follows offer, or for a source without agents.
CREATE FUNCTION recurring._overrule_agents(who name, of_source text, jobs jsonb, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('recurring.offered', true) IS DISTINCT FROM 'on'
       AND EXISTS (SELECT FROM recurring._versions v WHERE v.source = of_source AND v.owner = who) THEN
        PERFORM recurring._put_in_force(who, of_source, recurring._find_version(who, of_source, jobs, NULL, at), true);
    END IF;
END $$;

-- Notes which version of a source an agent has, in place of what it had before.
CREATE FUNCTION recurring._add_offer(who name, of_source text, by_agent text, content jsonb, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    number CONSTANT integer := recurring._find_version(
        who, of_source, content -> 'jobs', content - 'jobs', at);
BEGIN
    -- A late agent keeps its offer, since it may come back.
    DELETE FROM recurring._offers o
    WHERE o.source = of_source AND o.owner = who
      AND (o.agent = by_agent
           OR (SELECT a.stopped FROM recurring._agents a WHERE a.owner = who AND a.agent = o.agent) IS NOT FALSE);
    INSERT INTO recurring._offers (owner, source, agent, version, overruled)
    VALUES (who, of_source, by_agent, number, false);
END $$;

CREATE FUNCTION recurring.offer(agent text, sources jsonb DEFAULT NULL)
RETURNS TABLE (source text, keep_paused text[], keep_paused_queues text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    at timestamptz := recurring._enter(who);
    offered recurring._versions;
    last_seen integer;
    outgoing jsonb;
BEGIN
    PERFORM recurring._check_name('agent', agent);
    IF jsonb_typeof(sources) <> 'object'
       OR sources @? 'strict $.* ? (@.type() != "object" || @.queues.type() != "object"
                                    || @.jobs.type() != "object" && @.jobs != null)' THEN
        PERFORM recurring._refuse('sources', sources::text, 'it must be an object of objects',
            'Write {"source": {"jobs": {...}, "queues": {...}}}, with the jobs as apply takes them.');
    END IF;
    PERFORM set_config('recurring.offered', 'on', true);

    FOR source IN
        SELECT s COLLATE "C" FROM jsonb_object_keys(sources) s
        UNION SELECT o.source FROM recurring._offers o WHERE o.owner = who AND o.agent = offer.agent
        ORDER BY 1
    LOOP
        PERFORM pg_advisory_xact_lock(recurring._lock_key(concat('apply ', source), who));
        at := recurring._now();
        SELECT max(v.version) INTO last_seen FROM recurring._versions v WHERE v.source = offer.source AND v.owner = who;
        IF sources ? source THEN
            PERFORM recurring._add_offer(who, source, agent, sources -> source, at);
        ELSIF sources IS NOT NULL THEN
            DELETE FROM recurring._offers o WHERE o.source = offer.source AND o.owner = who AND o.agent = offer.agent;
        END IF;

        SELECT v.* INTO offered FROM recurring._offers o, recurring._versions v
        WHERE o.source = offer.source AND o.owner = who AND o.agent = offer.agent
          AND v.source = offer.source AND v.owner = who AND v.version = o.version;
        CONTINUE WHEN (offered.version = recurring._leading_version(who, source, agent, at)) IS NOT TRUE
                   OR sources IS NULL AND offered.in_force;

        keep_paused := '{}';
        keep_paused_queues := '{}';
        IF offered.version <= last_seen THEN
            SELECT v.pauses INTO outgoing FROM recurring._versions v
            WHERE v.source = offer.source AND v.owner = who AND v.in_force;
            keep_paused := recurring._pauses_to_keep(offered.pauses -> 'jobs', outgoing -> 'jobs');
            keep_paused_queues := recurring._pauses_to_keep(offered.pauses -> 'queues', outgoing -> 'queues');
        END IF;
        PERFORM recurring._put_in_force(who, source, offered.version, false);
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION recurring.offer IS
    'Tells which version of each source an agent has, as {"source": {"jobs": {...}, ...}}, and returns the sources '
    'that it must apply in this transaction: those of which no live agent has a newer version. With NULL it returns '
    'those that the agent must take over. The agent leaves out "paused" for the jobs and queues named.';
-- Starting, cancelling and retrying runs by hand.

CREATE FUNCTION recurring.run_now(name text, args jsonb DEFAULT NULL, owner name DEFAULT current_user) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    job recurring._jobs;
    added bigint;
BEGIN
    PERFORM recurring._check_args(args);
    job := recurring._lock_against_removal(owner, name, 'name');
    added := recurring._add_run(job, 'manual', at, at, args);
    PERFORM recurring._record_change(job, 'run_now', at, NULL, jsonb_build_object('run_id', added));
    RETURN added;
END $$;
COMMENT ON FUNCTION recurring.run_now IS
    'Enqueues one extra run of a job, also of a paused one, and returns its id. args replaces the job''s for this run.';

-- Whose run this is, as far as the caller can see.
CREATE FUNCTION recurring._owner_of_run(wanted bigint) RETURNS name
LANGUAGE plpgsql STABLE AS $$
DECLARE
    who name;
BEGIN
    SELECT r.owner INTO who
    FROM (SELECT r.owner FROM recurring._runs r WHERE r.run_id = wanted
          UNION ALL
          SELECT h.owner FROM recurring._history h WHERE h.run_id = wanted) r
    ORDER BY r.owner <> current_user LIMIT 1;
    RETURN who;
END $$;

CREATE FUNCTION recurring._record_about_run(ended recurring._history, what text, facts jsonb, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, new_value)
    VALUES (ended.owner, ended.job_id, ended.job, what, at, jsonb_build_object('run_id', ended.run_id) || facts);
END $$;

-- Cancels an unfinished run. Returns whether there was one.
CREATE FUNCTION recurring._cancel(who name, wanted bigint, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs := recurring._lock_waiting_run(who, wanted);
BEGIN
    IF run.run_id IS NOT NULL THEN
        PERFORM recurring._finish(who, wanted, NULL, 'cancelled', NULL, NULL, at), recurring._wake_agents();
    ELSE
        SELECT * INTO run FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
        PERFORM recurring._request_cancel(run, NULL);
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION recurring.cancel(run_id bigint, dismiss boolean DEFAULT true) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := run_id;
    who CONSTANT name := coalesce(recurring._owner_of_run(wanted), current_user);
    at CONSTANT timestamptz := recurring._enter(who);
    ended recurring._history;
BEGIN
    IF recurring._cancel(who, wanted, at) THEN
        RETURN true;
    END IF;
    UPDATE recurring._history h SET unresolved = false, dismissed = true
    WHERE dismiss AND h.run_id = wanted AND h.owner = who AND h.unresolved IS NOT FALSE RETURNING * INTO ended;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM recurring._record_about_run(ended, 'dismissed', '{}', at);
    RETURN true;
END $$;
COMMENT ON FUNCTION recurring.cancel IS
    'Cancels a waiting run, asks its agent to stop a running one, or dismisses a failed one from health unless '
    'dismiss is false. Returns false if there was nothing to do.';

CREATE FUNCTION recurring.retry(run_id bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := run_id;
    who CONSTANT name := recurring._owner_of_run(wanted);
    at CONSTANT timestamptz := recurring._enter(coalesce(who, current_user));
    ended recurring._history;
    added bigint;
BEGIN
    IF who IS NULL THEN
        PERFORM recurring._refuse('run_id', wanted::text, 'there is no such run', 'recurring.runs lists them.',
            '42704');
    END IF;
    SELECT * INTO ended FROM recurring._history h WHERE h.run_id = wanted AND h.owner = who FOR NO KEY UPDATE;
    IF NOT FOUND OR ended.state = 'succeeded' THEN
        PERFORM recurring._refuse('run_id', wanted::text,
            CASE WHEN FOUND THEN 'the run succeeded' ELSE 'the run has not finished' END,
            'Only a failed or cancelled run can be retried. To hurry a retrying run, cancel it first.', '55000');
    ELSIF ended.retried_as IS NOT NULL THEN
        RETURN ended.retried_as;
    END IF;
    added := recurring._add_retry(ended, at);
    PERFORM recurring._record_about_run(ended, 'retried', jsonb_build_object('retried_as', added), at);
    RETURN added;
END $$;
COMMENT ON FUNCTION recurring.retry IS
    'Enqueues a new run for a failed or cancelled one, with the same scheduled_for, and returns its id. '
    'A second call returns the same run.';
-- Runs that have no job.

CREATE FUNCTION recurring.enqueue(
    sql text DEFAULT NULL,
    handler text DEFAULT NULL,
    args jsonb DEFAULT NULL,
    run_at timestamptz DEFAULT NULL,
    key text DEFAULT NULL,
    queue text DEFAULT 'default',
    priority integer DEFAULT 100,
    max_attempts integer DEFAULT 1,
    retry_delay interval DEFAULT NULL,
    timeout interval DEFAULT NULL,
    rerun_lost boolean DEFAULT NULL,
    transactional boolean DEFAULT NULL,
    owner name DEFAULT current_user,
    on_conflict text DEFAULT 'keep',
    start_within interval DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    run_for CONSTANT timestamptz := coalesce(run_at, at);
    new_id CONSTANT bigint := nextval('recurring._run_ids');
    d recurring._definitions;
    holder bigint;
BEGIN
    PERFORM recurring._check_instant('run_at', run_for);
    PERFORM recurring._check_name('key', key) WHERE key IS NOT NULL;
    IF (on_conflict IN ('keep', 'replace')) IS NOT TRUE THEN
        PERFORM recurring._refuse('on_conflict', on_conflict, 'there is no such choice',
            'Use ''keep'' or ''replace''.');
    ELSIF on_conflict = 'replace' AND key IS NULL THEN
        PERFORM recurring._refuse('on_conflict', on_conflict, 'there is no key', 'Give the key of the run to replace.');
    END IF;
    d.owner := owner;
    d.key := key;
    d.sql := sql;
    d.handler := handler;
    d.args := args;
    d.queue := queue;
    d.priority := priority;
    d.max_attempts := max_attempts;
    d.retry_delay := retry_delay;
    d.timeout := timeout;
    d.rerun_lost := rerun_lost;
    d.transactional := transactional;
    d.start_within := start_within;
    d := recurring._prepare_action(d);

    holder := CASE WHEN key IS NOT NULL THEN recurring._take_key(owner, key, new_id, greatest(run_for, at)) END;
    IF holder IS NULL THEN
        RETURN recurring._add_standalone_run(d, new_id, run_for, NULL, at);
    ELSIF on_conflict = 'keep' OR recurring._replace_standalone_run(d, holder, run_for, at) THEN
        RETURN holder;
    END IF;
    -- It may have been cancelled while this call waited for its lock.
    holder := recurring._take_key(owner, key, new_id, greatest(run_for, at));
    IF holder IS NULL THEN
        RETURN recurring._add_standalone_run(d, new_id, run_for, NULL, at);
    END IF;
    RAISE NOTICE 'run % has the key %, and was not replaced: it has already started', holder, recurring._shown(key)
        USING HINT = 'To run the work again, use another key.';
    RETURN holder;
END $$;
COMMENT ON FUNCTION recurring.enqueue IS
    'Enqueues a run that has no job, in the caller''s transaction, and returns its id. '
    'If a run has this key, it returns that one; on_conflict => ''replace'' first gives it the new time and action, '
    'unless it is running or has finished.';

CREATE FUNCTION recurring.find_run(key text, owner name DEFAULT current_user) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT k.run_id FROM recurring._keys k WHERE k.key = find_run.key AND k.owner = find_run.owner);
END $$;
COMMENT ON FUNCTION recurring.find_run IS 'The id of the run that has this key, or NULL if the key is free.';

CREATE FUNCTION recurring.cancel_key(key text, owner name DEFAULT current_user) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN recurring._cancel(owner, recurring.find_run(key, owner), recurring._enter(owner));
END $$;
COMMENT ON FUNCTION recurring.cancel_key IS
    'Cancels the run that has this key, and frees the key. Returns false if there is none, or it has finished.';
-- A job's occurrences in a closed range, up to a number. A follower's are the successes of the job before it.
CREATE FUNCTION recurring._past_occurrences(
    target recurring._jobs, since timestamptz, until timestamptz, max_count integer
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    d recurring._definitions := recurring._definition(target);
    holidays date[] := recurring._holidays(target.owner, target.calendar);
BEGIN
    IF recurring._leaders(target) IS NOT NULL THEN
        RETURN recurring._follower_occurrences(target, since, until, max_count);
    ELSIF (d.rule).anchor IS NULL AND ((d.rule).timing).kind IS NULL THEN
        PERFORM recurring._refuse('name', target.name, 'a manual job has no occurrences', 'Use recurring.run_now.');
    END IF;
    RETURN recurring._starting_with(
        d.rule, recurring._first_after(d.rule, greatest(since, d.start_at) - interval '1 microsecond', holidays),
        least(until, target.next_run_at - interval '1 microsecond'), max_count, holidays);
END $$;

-- Refuses a range in which the job may have had runs that were pruned.
CREATE FUNCTION recurring._check_history_reaches(job recurring._jobs, since timestamptz) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    pruned_until timestamptz;
BEGIN
    SELECT m.pruned_until INTO pruned_until FROM recurring._prune_marks m
    WHERE m.job = job.name AND m.owner = job.owner AND m.pruned_until >= since;
    IF FOUND THEN
        PERFORM recurring._refuse('since', since::text,
            format('history up to %s has been pruned, so what already ran is unknown', pruned_until),
            'Start later, or give rerun => true to run every occurrence in the range.');
    END IF;
END $$;

CREATE FUNCTION recurring.backfill(
    name text, since timestamptz, until timestamptz, rerun boolean DEFAULT false, owner name DEFAULT current_user
) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_count CONSTANT integer := 1000000;
    who CONSTANT pg_catalog.name := owner;
    at CONSTANT timestamptz := recurring._enter(who);
    target recurring._jobs;
    instants timestamptz[];
BEGIN
    PERFORM recurring._check_instant('since', since);
    IF until IS NULL OR until < since THEN
        PERFORM recurring._refuse('until', until::text, format('it must not be before since, %s', since),
            'Give the earlier time first.');
    END IF;
    target := recurring._lock_job(who, name);
    instants := recurring._past_occurrences(target, since, least(until, at), max_count + 1);
    IF cardinality(instants) > max_count THEN
        PERFORM recurring._refuse('until', until::text, 'the range holds more than 1,000,000 occurrences',
            'Backfill it in parts.');
    END IF;

    IF rerun IS NOT TRUE THEN
        PERFORM recurring._check_history_reaches(target, since);
        instants := ARRAY(
            SELECT unnest(instants)
            EXCEPT SELECT r.scheduled_for FROM recurring._runs r WHERE r.job = target.name AND r.owner = who
            EXCEPT SELECT h.scheduled_for FROM recurring._history h
                   WHERE h.job = target.name AND h.owner = who AND h.state = 'succeeded' AND h.scheduled_for >= since);
    END IF;
    PERFORM recurring._add_backfill_runs(target, instants, at);
    UPDATE recurring._history h SET unresolved = false
    WHERE h.unresolved AND h.owner = who AND h.job COLLATE "POSIX" = target.name
      AND h.scheduled_for BETWEEN since AND until AND h.origin <> 'manual' AND cardinality(instants) > 0;
    -- A backfill with an older snapshot then fails, where it would have added the same runs.
    UPDATE recurring._jobs j SET blocked = false WHERE j.job_id = target.job_id AND j.owner = who;
    RETURN cardinality(instants);
END $$;
COMMENT ON FUNCTION recurring.backfill IS
    'Enqueues a job''s past occurrences in a closed range, oldest first and behind scheduled runs, and returns how '
    'many. Without rerun it leaves out those that have an unfinished or a successful run.';
CREATE FUNCTION recurring.set_queue(
    name text, max_running integer DEFAULT -2147483648, paused boolean DEFAULT NULL,
    owner name DEFAULT current_user
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    as_it_is CONSTANT integer := -2147483648;  -- the default, since NULL means no limit
    who CONSTANT pg_catalog.name := owner;
    queue_name CONSTANT text := name;
    at CONSTANT timestamptz := recurring._enter(who);
    old recurring._queues;
    new recurring._queues;
BEGIN
    PERFORM recurring._check_label('name', name);
    IF max_running < 1 AND max_running <> as_it_is THEN
        PERFORM recurring._refuse('max_running', max_running::text, 'it must be 1 or more',
            'Give NULL for no limit. To start nothing, give paused => true.');
    END IF;
    -- As with schedule, a call that changes nothing locks nothing.
    SELECT * INTO old FROM recurring._queues q WHERE q.owner = who AND q.name = queue_name;
    IF (max_running = as_it_is OR max_running IS NOT DISTINCT FROM old.max_running)
       AND (paused <> (old.paused IS TRUE)) IS NOT TRUE THEN
        RETURN;
    END IF;

    INSERT INTO recurring._queues (owner, name) VALUES (who, queue_name) ON CONFLICT DO NOTHING;
    SELECT * INTO old FROM recurring._queues q WHERE q.owner = who AND q.name = queue_name FOR NO KEY UPDATE;
    UPDATE recurring._queues q
    SET max_running = CASE set_queue.max_running WHEN as_it_is THEN q.max_running ELSE set_queue.max_running END,
        paused = coalesce(set_queue.paused, q.paused)
    WHERE q.owner = who AND q.name = queue_name RETURNING * INTO new;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (who, 'queue_set', at,
            jsonb_build_object('queue', queue_name, 'max_running', old.max_running, 'paused', old.paused),
            jsonb_build_object('queue', queue_name, 'max_running', new.max_running, 'paused', new.paused));
    PERFORM recurring._unmerge_queue(who, queue_name), recurring._wake_agents();
END $$;
COMMENT ON FUNCTION recurring.set_queue IS
    'Sets how many of an owner''s runs in a queue may be running at once, over all workers; NULL means any number. '
    'paused stops new attempts in it. What is left out stays as it is.';
-- Moving every row that one owner has to another, for reassign().

-- Names and keys are unique for each owner. The key of a finished run is no obstacle, since the other one stands in.
CREATE FUNCTION recurring._check_no_clash(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    clash record;
BEGIN
    SELECT * INTO clash FROM (
        SELECT 'job', j.name FROM recurring._jobs j WHERE j.owner IN (old_owner, new_owner)
        UNION ALL
        SELECT 'run of', r.job FROM recurring._runs r WHERE r.exclusive AND r.owner IN (old_owner, new_owner)
        UNION ALL
        SELECT 'calendar', c.name FROM recurring._calendars c WHERE c.owner IN (old_owner, new_owner)
        UNION ALL
        SELECT 'queue', q.name FROM recurring._queues q WHERE q.owner IN (old_owner, new_owner)
        UNION ALL
        SELECT 'key', k.key FROM recurring._keys k
        WHERE k.owner = new_owner
           OR k.owner = old_owner AND EXISTS (SELECT FROM recurring._runs r WHERE r.run_id = k.run_id)
    ) AS used (kind, name)
    GROUP BY kind, name HAVING count(*) > 1 ORDER BY kind, name LIMIT 1;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('both %s and %s have a %s %s', recurring._shown(old_owner), recurring._shown(new_owner),
                             clash.kind, recurring._shown(clash.name)),
            HINT = CASE clash.kind WHEN 'key' THEN 'Cancel the old owner''s run first.'
                                   WHEN 'run of' THEN 'Let one of the two end first, or cancel it.'
                                   WHEN 'queue' THEN 'Take the limit and the pause off one of the two first.'
                                   ELSE 'Remove one of the two first.' END;
    END IF;
END $$;

-- The tables with at most one row for each owner: its settings and bookmarks.
CREATE FUNCTION recurring._per_owner_tables() RETURNS SETOF regclass
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT t FROM recurring._owned_tables() AS t
    JOIN pg_index i ON i.indrelid = t AND i.indisprimary AND i.indnatts = 1
    JOIN pg_attribute a ON a.attrelid = t AND a.attnum = i.indkey[0] AND a.attname = 'owner';
END;

-- What was pruned for either owner must not run again, and what was still to be purged must still go.
CREATE FUNCTION recurring._merge_pruning(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._sweeps s SET (pruned_one_off, runs_to_purge) = (
        SELECT max(b.pruned_one_off), array_agg(id) FILTER (WHERE id IS NOT NULL)
        FROM recurring._sweeps b LEFT JOIN unnest(b.runs_to_purge) AS id ON true
        WHERE b.owner IN (old_owner, new_owner))
    WHERE s.owner IN (old_owner, new_owner);
    WITH moved AS (DELETE FROM recurring._prune_marks m WHERE m.owner = old_owner RETURNING m.job, m.pruned_until)
    INSERT INTO recurring._prune_marks AS m (owner, job, pruned_until) SELECT new_owner, moved.* FROM moved
    ON CONFLICT (job, owner) DO UPDATE SET pruned_until = greatest(m.pruned_until, excluded.pruned_until);
END $$;

-- The caller has made sure that no other transaction writes for either owner.
CREATE FUNCTION recurring._move_rows(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- An owner that has jobs keeps its own settings. Any other takes over those that the jobs ran under.
    displaced constant name := CASE WHEN EXISTS (SELECT FROM recurring._definitions d WHERE d.owner = new_owner)
                                    THEN old_owner ELSE new_owner END;
    owned regclass;
BEGIN
    DELETE FROM recurring._queues q WHERE q.owner IN (old_owner, new_owner) AND q.max_running IS NULL AND NOT q.paused;
    PERFORM recurring._check_no_clash(old_owner, new_owner);
    DELETE FROM recurring._keys k
    WHERE k.owner = old_owner AND EXISTS (SELECT FROM recurring._keys n WHERE n.key = k.key AND n.owner = new_owner);
    PERFORM recurring._merge_pruning(old_owner, new_owner);
    FOR owned IN SELECT recurring._per_owner_tables() LOOP
        EXECUTE format('DELETE FROM %1$s WHERE owner = $1 AND ($1 = $2 OR EXISTS (SELECT FROM %1$s WHERE owner = $2))',
                       owned) USING displaced, old_owner;
    END LOOP;
    -- Agents go on serving the role that they run as.
    DELETE FROM recurring._agents a WHERE a.owner = old_owner;
    DELETE FROM recurring._offers o WHERE o.owner = old_owner;
    DELETE FROM recurring._versions v
    WHERE v.owner = old_owner AND v.source IN (SELECT n.source FROM recurring._versions n WHERE n.owner = new_owner);
    UPDATE recurring._changes c SET remains.owner = new_owner WHERE c.owner = old_owner AND (c.remains).job_id > 0;
    PERFORM recurring._reassign_runs(old_owner, new_owner);
    FOR owned IN SELECT recurring._owned_tables() EXCEPT SELECT 'recurring._runs' LOOP
        EXECUTE format('UPDATE %s SET owner = $2 WHERE owner = $1', owned) USING old_owner, new_owner;
    END LOOP;
EXCEPTION WHEN unique_violation THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('%s and %s use the same name for something: %s',
                         recurring._shown(old_owner), recurring._shown(new_owner), SQLERRM),
        HINT = 'Remove one of the two first.';
END $$;
-- reassign(): who may move an owner's rows, and when.

-- Waits for the transactions that write for these owners, and holds new ones back.
CREATE FUNCTION recurring._lock_owners(VARIADIC owners name[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'above READ COMMITTED, moving an owner''s jobs would miss the newest rows',
            HINT = 'Start the transaction with "BEGIN ISOLATION LEVEL READ COMMITTED".';
    END IF;
    PERFORM pg_advisory_xact_lock(recurring._lock_key('owner', who)) FROM unnest(owners) AS who ORDER BY who;
    PERFORM set_config('recurring.acting_for', '', true);  -- What _act_for has found out is about to change.
END $$;

CREATE FUNCTION recurring._check_reassign(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_installer constant boolean := NOT row_security_active('recurring._jobs');
    running bigint;
BEGIN
    IF old_owner IS NULL OR recurring._orphaned(old_owner) AND old_owner <> ALL (SELECT name FROM recurring._roles) THEN
        PERFORM recurring._refuse('old_owner', old_owner, 'there is no such role, and nothing has that owner',
            'Give the name as the column "owner" shows it.', '42704');
    ELSIF to_regrole(quote_ident(new_owner)) IS NULL THEN
        PERFORM recurring._refuse('new_owner', new_owner, 'there is no such role', 'Give a role''s exact name.',
            '42704');
    ELSIF NOT is_installer AND NOT (
        pg_has_role(new_owner, 'USAGE')
        AND (old_owner = ANY (recurring._inherited_owners())
             OR CASE WHEN NOT recurring._orphaned(old_owner) THEN pg_has_role(old_owner, 'USAGE') ELSE false END)
    ) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not give the jobs of %s to %s', recurring._shown(current_user),
                             recurring._shown(old_owner), recurring._shown(new_owner)),
            HINT = 'Call it as the owner of the installation, or as a role that inherits from both.';
    ELSIF new_owner <> old_owner
          AND (recurring._orphaned(new_owner) OR NOT has_table_privilege(new_owner, 'recurring._jobs', 'INSERT')) THEN
        PERFORM recurring._refuse('new_owner', new_owner, 'it has not been let in',
            format('As the installer, SELECT recurring.grant_access(%L).', new_owner), '55000');
    END IF;
    -- The new owner's agents could not stop such an attempt, and might start the next one beside it.
    SELECT r.run_id INTO running
    FROM recurring._runs r JOIN recurring._leases l ON l.token = r.token AND l.owner = r.owner
    WHERE r.owner = old_owner AND l.expires_at > recurring._now() AND recurring._present_name(old_owner) <> new_owner;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('run %s of %s is running', running, recurring._shown(old_owner)),
            HINT = 'Stop that role''s agents, or try again when its runs have ended.';
    END IF;
END $$;

CREATE FUNCTION recurring.reassign(old_owner name, new_owner name) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moved bigint;
BEGIN
    -- First without the locks, so that a caller who may not do this holds up nobody.
    PERFORM recurring._check_reassign(old_owner, new_owner);
    IF old_owner = new_owner AND NOT recurring._orphaned(old_owner) THEN
        RETURN 0;
    END IF;
    PERFORM recurring._lock_owners(old_owner, new_owner);
    PERFORM recurring._check_reassign(old_owner, new_owner);

    moved := (SELECT count(*) FROM recurring._jobs j WHERE j.owner = old_owner);
    IF recurring._present_name(old_owner) = new_owner AND has_table_privilege('recurring._installers', 'UPDATE') THEN
        UPDATE recurring._installers i SET installer = new_owner
        WHERE i.installer = old_owner AND new_owner NOT IN (SELECT installer FROM recurring._installers);
    END IF;
    IF old_owner = new_owner THEN
        DELETE FROM recurring._roles r WHERE r.name = old_owner;
    END IF;
    INSERT INTO recurring._roles (name) SELECT new_owner EXCEPT SELECT r.name FROM recurring._roles r;
    IF old_owner <> new_owner THEN
        PERFORM recurring._move_rows(old_owner, new_owner);
        DELETE FROM recurring._roles r WHERE r.name = old_owner;
    END IF;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (new_owner, 'reassigned', recurring._now(), jsonb_build_object('owner', old_owner),
            jsonb_build_object('owner', new_owner));
    PERFORM recurring._wake_agents();
    RETURN moved;
END $$;
COMMENT ON FUNCTION recurring.reassign IS
    'Gives all of an owner''s jobs, runs, history and calendars to another role. Returns the number of jobs.';

-- Frees a name for the later role that has it. The rows follow a role that was renamed. Those of a dropped role are
-- set aside under a name that no role has, from where reassign() can take them.
CREATE FUNCTION recurring._free_name(who name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    renamed_to constant name := recurring._present_name(who);
    aside name;
BEGIN
    IF row_security_active('recurring._jobs') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('an earlier role named %s has used pg_recurring', recurring._shown(who)),
            HINT = 'Call it as the role that restored the database.';
    ELSIF NOT recurring._orphaned(renamed_to) AND has_table_privilege(renamed_to, 'recurring._jobs', 'INSERT') THEN
        PERFORM recurring.reassign(who, renamed_to);
        RAISE NOTICE 'what the earlier role % had now has its new name, %',
            recurring._shown(who), recurring._shown(renamed_to);
        RETURN;
    END IF;

    aside := format('former %s: %s', nextval('recurring._change_ids'), who);
    PERFORM recurring._lock_owners(who);
    PERFORM recurring._move_rows(who, aside);
    DELETE FROM recurring._roles r WHERE r.name = who;
    INSERT INTO recurring._roles (name) VALUES (aside);
    IF recurring._has_work(aside) THEN
        RAISE WARNING 'what an earlier role named % had is now kept under the owner %',
            recurring._shown(who), recurring._shown(aside)
            USING HINT = format('To give it to the present role, SELECT recurring.reassign(%L, %L).', aside, who);
    END IF;
END $$;
CREATE FUNCTION recurring.claim(
    agent text, max_count integer DEFAULT 1, queues text[] DEFAULT NULL, handlers text[] DEFAULT NULL,
    take_sql boolean DEFAULT true, lease interval DEFAULT '2 minutes', spare integer DEFAULT 0
) RETURNS TABLE (
    run_id bigint, token uuid, job_id bigint, job text, scheduled_for timestamptz, attempt integer, sql text,
    handler text, args jsonb, timeout interval, transactional boolean, owner name, queue text, time_zone text,
    scheduled_local timestamp, statements text[], priority integer, stepwise boolean
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    lease_length CONSTANT interval := recurring._duration('lease', lease, false);
    run_ids bigint[];
BEGIN
    IF (length(agent) BETWEEN 1 AND 500 AND max_count >= 0 AND spare >= 0) IS NOT TRUE THEN
        PERFORM recurring._check_name('agent', agent), recurring._check_at_least('max_count', max_count, 0),
                recurring._check_at_least('spare', spare, 0);
    END IF;
    run_ids := recurring._pick_runs(who, max_count, spare, queues, recurring._lanes(handlers, take_sql), handlers, at);
    IF cardinality(run_ids) = 0 THEN
        RETURN;
    END IF;
    -- The clock is read again: the attempt before one of these may have ended after this call began.
    PERFORM recurring._start(who, run_ids, agent, lease_length, false, recurring._now());
    RETURN QUERY
    SELECT r.run_id, r.token, r.job_id, r.job, r.scheduled_for, r.attempt, d.sql, d.handler, coalesce(r.args, d.args),
           d.timeout, d.in_transaction, who, d.queue, coalesce((d.rule).zone, 'UTC'),
           recurring._run_local(r.scheduled_for, (d.rule).zone),
           CASE WHEN d.sql IS NOT NULL AND NOT d.in_transaction THEN recurring._statements(d.sql) END, d.priority,
           d.sql IS NOT NULL AND (NOT d.in_transaction OR d.shape IS NULL)
    FROM recurring._runs r,
         LATERAL (SELECT * FROM recurring._definitions d WHERE d.definition_id = r.definition_id AND d.owner = who
                  OFFSET 0) d
    WHERE r.run_id = ANY (run_ids) AND r.owner = who
    ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id;
END $$;
COMMENT ON FUNCTION recurring.claim IS
    'Starts attempts on the current role''s ready runs, by priority and then by due time, each under a lease. '
    'NULL for queues or handlers means any. "statements" is set for SQL that must be sent one statement at a time.';
-- What a worker says about an attempt that it holds.

CREATE FUNCTION recurring.heartbeat(
    agent text, tokens uuid[], lease interval DEFAULT '2 minutes', run_ids bigint[] DEFAULT NULL
) RETURNS SETOF uuid
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    renewed_until CONSTANT timestamptz := at + recurring._duration('lease', lease, false);
BEGIN
    -- A cancelled attempt keeps its lease until its agent has stopped it.
    RETURN QUERY
    WITH renewed AS (
        UPDATE recurring._leases l SET expires_at = renewed_until
        WHERE l.token = ANY (tokens) AND l.owner = who
          AND (SELECT r.token = l.token AND r.agent = heartbeat.agent FROM recurring._runs r
               WHERE r.run_id = l.run_id AND r.owner = who)
        RETURNING l.token, l.run_id
    )
    SELECT unnest(tokens)
    EXCEPT
    SELECT r.token FROM renewed r WHERE NOT recurring._cancel_requested(who, r.run_id)
    EXCEPT
    -- A handler that has completed its own run may still be tidying up.
    SELECT h.token FROM recurring._history h WHERE h.run_id = ANY (run_ids) AND h.owner = who AND h.state = 'succeeded';
END $$;
COMMENT ON FUNCTION recurring.heartbeat IS
    'Extends the leases of an agent''s attempts. '
    'Returns the tokens whose work must stop: cancelled, or no longer held. '
    'Given their run_ids too, it leaves out the attempts that have succeeded.';

CREATE FUNCTION recurring.complete(run_id bigint, token uuid, output text DEFAULT NULL, result jsonb DEFAULT NULL)
RETURNS void
LANGUAGE sql
RETURN recurring._complete(run_id, token, output, NULL, result);
COMMENT ON FUNCTION recurring.complete IS
    'Records an attempt''s success in the caller''s transaction, at any isolation level. A stale token raises 55000.';

-- For a run that is locked although its handler has ended. A connection that broke between complete and its commit holds
-- the run until the server notices, which can take hours.
CREATE FUNCTION recurring._end_handlers_transactions(claimed_run bigint, claimed_token uuid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    SELECT * INTO run FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token AND r.handler <> '';
    IF FOUND THEN
        -- Without the token, backends are found by name alone. That spares a tick that is recovering the run.
        run.token := NULL;
        PERFORM recurring._end_backends(ARRAY[run], spare_idle => true);
    END IF;
END $$;

CREATE FUNCTION recurring._lock_attempt(claimed_run bigint, claimed_token uuid) RETURNS recurring._runs
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    SELECT * INTO run FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        PERFORM recurring._end_handlers_transactions(claimed_run, claimed_token);
        SELECT * INTO run FROM recurring._runs r
        WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE;
    END IF;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_token(claimed_run, claimed_token);
    END IF;
    RETURN run;
END $$;

CREATE FUNCTION recurring.fail(
    run_id bigint, token uuid, error text, output text DEFAULT NULL, error_code text DEFAULT NULL,
    retry_after interval DEFAULT NULL, final boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._time_for(current_user);
    run CONSTANT recurring._runs := recurring._lock_attempt(run_id, token);
BEGIN
    -- A handler's statement outlives the process that sent it, and must not go on beside the next attempt.
    IF run.handler <> '' THEN
        IF cardinality(recurring._end_backends(ARRAY[run], spare_idle => true)) > 0 THEN
            RAISE lock_not_available USING MESSAGE = format('a backend still works for run %s', run_id),
                HINT = 'It has been told to end. Call fail again in a moment.';
        END IF;
    END IF;
    PERFORM recurring._end_attempt(run,
        CASE WHEN final THEN 'final' WHEN error_code IN ('40001', '40P01') THEN 'conflict' ELSE 'error' END,
        error, output, at,
        CASE WHEN retry_after IS NOT NULL THEN recurring._duration('retry_after', retry_after, true) END);
END $$;
COMMENT ON FUNCTION recurring.fail IS
    'Records an attempt''s failure; the run is retried or fails. error_code is the SQLSTATE, if there is one: a '
    'transactional job''s serialization failures and deadlocks are retried outside max_attempts. '
    'retry_after replaces the retry delay, and final rules out another attempt. A stale token raises 55000.';

-- Makes it as if a locked run's attempt had never been claimed. Returns false if its SQL has begun after all.
CREATE FUNCTION recurring._unclaim(run recurring._runs, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(recurring._attempt_key(run.token)) THEN
        RETURN false;
    END IF;
    run.attempt := run.attempt - 1;
    SELECT a.started_at, a.agent INTO run.started_at, run.agent FROM recurring._attempts a
    WHERE a.run_id = run.run_id AND a.owner = run.owner AND a.attempt = run.attempt;
    PERFORM recurring._requeue(run, at);
    RETURN true;
END $$;

CREATE FUNCTION recurring.release(run_id bigint, token uuid, started boolean DEFAULT true, output text DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._time_for(current_user);
    run CONSTANT recurring._runs := recurring._lock_attempt(run_id, token);
BEGIN
    IF NOT started THEN
        IF NOT recurring._unclaim(run, at) THEN
            PERFORM recurring._refuse('started', 'false', format('the SQL of run %s has begun', run_id),
                'Let it finish, or hand it back as started.', '55000');
        END IF;
    -- After a broken connection the agent cannot know whether its statement is still at work. If that cannot be ended,
    -- recovery has the run when its lease ends.
    ELSIF cardinality(recurring._end_backends(ARRAY[run])) = 0 THEN
        PERFORM recurring._end_attempt(run, 'lost', format('handed back by agent %s', run.agent), output, at);
    END IF;
END $$;
COMMENT ON FUNCTION recurring.release IS
    'Hands an attempt back. It counts as lost, and rerun_lost decides; with started => false it is as if never '
    'claimed. A stale token raises 55000.';

CREATE FUNCTION recurring.release_others(agent text, tokens uuid[]) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._time_for(current_user);
BEGIN
    RETURN (SELECT count(*) FILTER (WHERE recurring._unclaim(r.run, at))
            FROM (SELECT r AS run FROM recurring._runs r
                  WHERE r.running_id IS NOT NULL AND r.owner IS NOT DISTINCT FROM current_user
                    AND r.agent = release_others.agent AND r.token <> ALL (tokens)
                  FOR UPDATE SKIP LOCKED) r);
END $$;
COMMENT ON FUNCTION recurring.release_others IS
    'Hands back, as if never claimed, all of an agent''s attempts but those of these tokens, and returns how many. '
    'It is for a worker that did not get the answer to a claim.';

CREATE FUNCTION recurring.set_output(run_id bigint, token uuid, output text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._time_for(current_user);
    UPDATE recurring._leases l SET output = recurring._tail(set_output.output)
    WHERE l.token = set_output.token AND l.owner = current_user AND l.run_id = set_output.run_id;
END $$;
COMMENT ON FUNCTION recurring.set_output IS
    'Stores all that a running attempt has printed so far. runs shows it, and it is kept if the attempt is lost.';

CREATE FUNCTION recurring.add_output(run_id bigint, token uuid, output text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._time_for(current_user);
    UPDATE recurring._history h
    SET output = recurring._tail(coalesce(rtrim(add_output.output, E'\n') || E'\n' || h.output, add_output.output,
                                          h.output))
    WHERE h.run_id = add_output.run_id AND h.owner = current_user AND h.token = add_output.token;
END $$;
COMMENT ON FUNCTION recurring.add_output IS
    'Puts text in front of a completed attempt''s output. It is for notices, which only the caller of execute sees.';
-- Many reports on attempts in one call. None of them can fail another, or keep the caller waiting for long.

CREATE FUNCTION recurring._is_running(claimed_run bigint, claimed_token uuid) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM recurring._runs r
               WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token);

-- The history row of an attempt, if that attempt has succeeded.
CREATE FUNCTION recurring._success(ended_run bigint, claimed_token uuid) RETURNS SETOF recurring._history
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM recurring._history h
    WHERE h.run_id = ended_run AND h.owner = current_user AND h.token = claimed_token AND h.state = 'succeeded';
END;

CREATE FUNCTION recurring.record_outcomes(outcomes jsonb)
RETURNS TABLE (token uuid, status text, error_code text, message text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '5ms' AS $$
DECLARE
    stop_at timestamptz;
    o record;
BEGIN
    IF jsonb_path_query_array(outcomes, '$[*] ? (@.call == "complete")') = outcomes THEN
        IF recurring._complete_all(outcomes) THEN
            RETURN;
        END IF;
    END IF;
    FOR o IN
        SELECT * FROM jsonb_to_recordset(outcomes) AS (
            call text, run_id bigint, token uuid, output text, result text, error text, error_code text,
            retry_after interval, final boolean, started boolean)
    LOOP
        IF clock_timestamp() > stop_at THEN
            RETURN QUERY VALUES (o.token, 'postponed', NULL::text, NULL::text);
            CONTINUE;
        END IF;
        stop_at := coalesce(stop_at, clock_timestamp() + interval '50 milliseconds');
        BEGIN
            -- A failover can lose the cancel that the work was stopped for. That is no failure of the job's.
            IF o.call = 'stopped' THEN
                o.call := CASE WHEN recurring._cancel_requested(current_user, o.run_id) THEN 'fail' ELSE 'release' END;
                o.started := true;
            END IF;
            CASE o.call
            WHEN 'complete' THEN
                PERFORM recurring.complete(o.run_id, o.token, o.output, o.result::jsonb);
            WHEN 'fail' THEN
                PERFORM recurring.fail(
                    o.run_id, o.token, o.error, o.output, o.error_code, o.retry_after, o.final IS TRUE);
            WHEN 'release' THEN
                PERFORM recurring.release(o.run_id, o.token, o.started, o.output);
                RETURN QUERY
                SELECT o.token, 'left', NULL::text, NULL::text WHERE recurring._is_running(o.run_id, o.token);
            WHEN 'add_output' THEN
                -- The text is there already if the answer to an earlier call was lost.
                PERFORM recurring.add_output(o.run_id, o.token, o.output) FROM recurring._success(o.run_id, o.token) h
                WHERE NOT starts_with(coalesce(h.output, ''), rtrim(o.output, E'\n'));
            WHEN 'set_output' THEN
                PERFORM recurring.set_output(o.run_id, o.token, o.output);
            ELSE
                PERFORM recurring._refuse('call', o.call, 'there is no such call',
                    'Give complete, fail, release, stopped, add_output or set_output.');
            END CASE;
        EXCEPTION
            -- The next condition stands for its whole class, which includes this one.
            WHEN lock_not_available THEN
                PERFORM recurring._end_handlers_transactions(o.run_id, o.token) WHERE o.call = 'complete';
                RETURN QUERY VALUES (o.token, 'refused', SQLSTATE, SQLERRM);
            WHEN object_not_in_prerequisite_state THEN
                status := CASE WHEN EXISTS (SELECT FROM recurring._success(o.run_id, o.token)) THEN 'succeeded'
                               WHEN NOT recurring._is_running(o.run_id, o.token) THEN 'stale'
                               WHEN o.call = 'release' THEN 'left'
                               ELSE 'refused' END;
                RETURN QUERY VALUES (o.token, status, SQLSTATE, SQLERRM);
            WHEN OTHERS THEN
                RETURN QUERY VALUES (o.token, 'refused', SQLSTATE, SQLERRM);
        END;
    END LOOP;
END $$;
COMMENT ON FUNCTION recurring.record_outcomes IS
    'Makes several calls of complete, fail, release, add_output and set_output, given as [{"call": ..., arguments}]. '
    'Returns a row for each that was not simply carried out: succeeded, stale, left, refused or postponed.';
CREATE FUNCTION recurring._register(
    agent_name text, on_host text, process integer, for_queues text[], for_handlers text[], for_lanes text[],
    alive_for interval
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    PERFORM recurring._check_name('agent', agent_name);
    INSERT INTO recurring._agents AS a (
        agent, owner, host, pid, queues, handlers, lanes, started_at, seen_at, alive_until)
    VALUES (agent_name, current_user, on_host, process, for_queues, for_handlers, for_lanes, at, at,
            at + recurring._duration('alive_for', alive_for, false))
    ON CONFLICT (owner, agent) DO UPDATE
    SET host = excluded.host, pid = excluded.pid, queues = excluded.queues, handlers = excluded.handlers,
        lanes = excluded.lanes, seen_at = at, alive_until = excluded.alive_until, stopped = false,
        started_at = CASE WHEN a.pid IS DISTINCT FROM excluded.pid THEN at ELSE a.started_at END;
END $$;

CREATE FUNCTION recurring.register(
    agent text, host text DEFAULT NULL, pid integer DEFAULT NULL, queues text[] DEFAULT NULL,
    handlers text[] DEFAULT NULL, take_sql boolean DEFAULT true, alive_for interval DEFAULT '2 minutes'
) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
RETURN recurring._register(agent, host, pid, queues, handlers, recurring._lanes(handlers, take_sql), alive_for);
COMMENT ON FUNCTION recurring.register IS
    'Lists a worker in recurring.agents, with what it claims, and counts it as alive for a while. '
    'It is late unless it calls this again in time, or unregisters.';

CREATE FUNCTION recurring.unregister(agent text, back_within interval DEFAULT '0') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    UPDATE recurring._agents a
    SET seen_at = at, alive_until = at + recurring._duration('back_within', back_within, true), stopped = true
    WHERE a.owner = current_user AND a.agent = unregister.agent;
END $$;
COMMENT ON FUNCTION recurring.unregister IS
    'Marks a worker as stopped. For one that a timer starts again, its work counts as served for back_within.';
-- Running a claimed attempt's SQL in one call, alone or in a batch. 45_execution says why some of these functions have
-- no SET clause.

-- Takes the attempt's lock for this transaction, and returns what to run. It keeps no lock on a table: see _run_batch.
CREATE FUNCTION recurring._lock_sql(
    claimed_run bigint, claimed_token uuid,
    OUT sql text, OUT shape text, OUT in_transaction boolean, OUT attempt integer, OUT may_begin boolean
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_try_advisory_xact_lock(recurring._attempt_key(claimed_token)) THEN
        BEGIN
            PERFORM recurring._time_for(current_user);
            SELECT * INTO sql, shape, in_transaction, attempt, may_begin
            FROM recurring._sql_to_run(current_user, claimed_run, claimed_token);
            RAISE SQLSTATE 'RC000';
        EXCEPTION WHEN SQLSTATE 'RC000' THEN
            PERFORM recurring._prepare_backend();
        END;
    END IF;
END $$;

CREATE FUNCTION recurring._refuse_to_execute(claimed_run bigint) RETURNS void
LANGUAGE sql
RETURN recurring._refuse('run_id', claimed_run::text, 'it is not a transactional SQL job',
    'Run its handler or send its statements yourself, then call recurring.complete.');

-- Resets the session before a job's commit, which stays as durable as the job asked.
CREATE FUNCTION recurring._clean_up(keep recurring._session) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    durability CONSTANT pg_catalog.text := pg_catalog.current_setting('synchronous_commit');
BEGIN
    PERFORM recurring._reset_session(keep), pg_catalog.set_config('synchronous_commit', durability, true);
END $$;

CREATE FUNCTION recurring.execute(run_id bigint, token uuid, clean_up boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    login CONSTANT pg_catalog.name := session_user;
    role_setting CONSTANT pg_catalog.text := pg_catalog.current_setting('role');
    application CONSTANT pg_catalog.text := pg_catalog.current_setting('application_name');
    clock CONSTANT pg_catalog.text := coalesce(pg_catalog.current_setting('recurring.now', true), '');
    keep CONSTANT recurring._session := CASE WHEN clean_up THEN recurring._bare_session() END;
    job CONSTANT record := recurring._lock_sql(run_id, token);
    began CONSTANT timestamptz := recurring._now();
    output pg_catalog.text;
BEGIN
    IF job.attempt IS NULL THEN
        PERFORM recurring._refuse_token(run_id, token);
    ELSIF job.sql IS NULL OR NOT job.in_transaction THEN
        PERFORM recurring._refuse_to_execute(run_id);
    ELSIF NOT job.may_begin THEN
        PERFORM recurring._refuse('token', token::pg_catalog.text,
            pg_catalog.format('run %s was cancelled, paused or too late before it began', run_id),
            'Nothing has run. Hand it back: recurring.release(run_id, token, started => false).', '55000');
    END IF;
    BEGIN
        PERFORM pg_catalog.set_config('application_name', recurring._attempt_name(run_id, job.attempt), true);
        output := recurring._run_sql(job.sql, job.shape);
        -- Deferred checks belong to the job: they run with its settings, and before its success is recorded.
        SET CONSTRAINTS ALL IMMEDIATE;
    EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
        -- A rollback undoes neither session locks nor prepared statements.
        IF clean_up THEN
            PERFORM recurring._reset_session(keep);
        END IF;
        RAISE;
    END;
    IF session_user <> login OR pg_catalog.current_setting('role') <> role_setting THEN
        PERFORM pg_catalog.set_config('session_authorization', login, false),
                pg_catalog.set_config('role', role_setting, false);
    END IF;
    IF clean_up THEN
        PERFORM recurring._clean_up(keep);
    ELSE
        PERFORM recurring._forget_current_run(), pg_catalog.set_config('application_name', application, true),
                CASE WHEN pg_catalog.current_setting('recurring.now', true) <> clock
                     THEN pg_catalog.set_config('recurring.now', clock, false) END;
    END IF;
    PERFORM recurring._complete(run_id, token, output, began);
END $$;
COMMENT ON FUNCTION recurring.execute IS
    'Runs a transactional SQL attempt and completes it, in the caller''s transaction. It raises the job''s own error; '
    'call fail then. A run that was cancelled or paused raises 55000; release it. With clean_up it also resets the '
    'session, so that nothing reaches the next job.';

-- Hands an attempt back as never begun, unless its token is stale or another session is at work on it.
CREATE FUNCTION recurring._hand_back(claimed_run bigint, claimed_token uuid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE SKIP LOCKED;
    IF (CASE WHEN FOUND THEN pg_try_advisory_xact_lock(recurring._attempt_key(claimed_token)) END) THEN
        PERFORM recurring.release(claimed_run, claimed_token, started => false);
    END IF;
END $$;

CREATE PROCEDURE recurring.execute_each(
    run_ids bigint[], tokens uuid[], INOUT next_size integer DEFAULT NULL, start_for interval DEFAULT '40 milliseconds'
)
LANGUAGE plpgsql AS $$
DECLARE
    begun integer;
    refused boolean;
    unused_text pg_catalog.text;
    unused_time interval;
    job record;
BEGIN
    IF (start_for BETWEEN '0' AND '1 second') IS NOT TRUE THEN
        PERFORM recurring._refuse('start_for', start_for::pg_catalog.text, 'it is not from 0 to 1 second',
            'Leave it out for 40 milliseconds.');
    END IF;
    IF pg_catalog.current_setting('recurring.now', true) <> '' THEN
        PERFORM recurring._time_for(current_user);  -- This refuses the test clock if it is off.
        COMMIT;
    END IF;
    CALL recurring._run_batch(
        run_ids, tokens, recurring._bare_session(), false, start_for, next_size, begun, refused,
        unused_text, unused_text, unused_time);
    IF NOT refused OR run_ids[begun + 1] IS NULL THEN
        RETURN;
    END IF;
    job := recurring._lock_sql(run_ids[begun + 1], tokens[begun + 1]);
    IF job.may_begin AND (job.sql IS NULL OR NOT job.in_transaction) THEN
        PERFORM recurring._refuse_to_execute(run_ids[begun + 1]);
    END IF;
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM recurring._hand_back(run_ids[begun + 1], tokens[begun + 1]);
    COMMIT;
    PERFORM recurring._refuse('tokens', tokens[begun + 1]::pg_catalog.text,
        pg_catalog.format('run %s was cancelled, paused, recovered or too late before it began', run_ids[begun + 1]),
        'Its attempt is over, and nothing of it has run. Those after it are still yours.', '55000');
END $$;
COMMENT ON PROCEDURE recurring.execute_each IS
    'execute with clean_up for several attempts in turn, with a commit for each. Before each but the first it sends '
    'the token as an INFO message. It stops at an error and after start_for: the rest are still the caller''s. A run '
    'that must not begin is handed back, and raises 55000. next_size is how many to give the next call.';
-- For a worker that sends a job's statements one by one, as psql would.

CREATE FUNCTION recurring.begin_sql(run_id bigint, token uuid) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job CONSTANT record := recurring._lock_sql(run_id, token);
    statements text[];
    control text;
BEGIN
    IF job.may_begin IS NOT TRUE THEN
        RETURN NULL;
    ELSIF job.sql IS NULL THEN
        PERFORM recurring._refuse('run_id', run_id::text, 'it is not a SQL job', 'Run its handler.');
    END IF;
    -- Behind a pooler, a worker must read these to know whether the transaction goes on, so they lose their comments.
    SELECT array_agg(CASE WHEN s.outline ~ '^(commit|end|rollback|abort) [^&]*$'
                          THEN recurring._without_comments(s.statement) ELSE s.statement END),
           min(s.statement) FILTER (WHERE recurring._controls_transaction(s.outline))
    INTO statements, control FROM recurring._split(job.sql) s;
    IF job.in_transaction AND control IS NOT NULL THEN
        PERFORM recurring._refuse_commit(
            '2D000', format('a transactional job cannot run %s', recurring._shown(control)));
    END IF;
    -- Both outlast this transaction. Recovery finds the backend by either.
    PERFORM set_config('application_name', recurring._attempt_name(run_id, job.attempt), false),
            pg_advisory_lock(recurring._attempt_key(token));
    RETURN statements;
END $$;
COMMENT ON FUNCTION recurring.begin_sql IS
    'Makes this session an attempt''s own, and returns its statements, for a worker that sends them one by one. '
    'NULL means that it must not begin: release it. Commit before the first statement.';

CREATE FUNCTION recurring.end_sql(run_id bigint, token uuid, output text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._clean_up(recurring._bare_session(NULL)), recurring._use_our_settings();
    PERFORM recurring._complete(run_id, token, output, NULL);
END $$;
COMMENT ON FUNCTION recurring.end_sql IS
    'After the last statement of a transactional job, and in its transaction: resets the session and completes the '
    'attempt. A stale token raises 55000.';
-- Lets an idle worker do without connections for jobs, and still start them on time.
CREATE FUNCTION recurring.upcoming_sql(
    within interval, queues text[] DEFAULT NULL, OUT due_in interval, OUT runs integer
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    looked_at CONSTANT integer := 100;
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._now();
    until CONSTANT timestamptz := at + recurring._duration('within', within, true);
BEGIN
    WITH coming AS (
        SELECT c.due_at FROM (
            (SELECT j.due_at, j.definition_id FROM recurring._jobs j
             WHERE j.owner = who AND j.due_at BETWEEN at AND until
               AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
             ORDER BY j.due_at LIMIT looked_at)
            UNION ALL
            (SELECT w.wake_at,
                    (SELECT r.definition_id FROM recurring._runs r WHERE r.run_id = w.run_id AND r.owner = who)
             FROM recurring._wakeups w WHERE w.owner = who AND w.wake_at BETWEEN at AND until
             ORDER BY w.wake_at LIMIT looked_at)) c
        WHERE (SELECT d.sql IS NOT NULL AND (queues IS NULL OR d.queue = ANY (queues))
               FROM recurring._definitions d WHERE d.definition_id = c.definition_id AND d.owner = who)
          AND (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) IS NOT TRUE
    )
    SELECT min(c.due_at) - at, count(*) INTO due_in, runs
    FROM coming c WHERE c.due_at < (SELECT min(f.due_at) FROM coming f) + interval '1 second';
END $$;
COMMENT ON FUNCTION recurring.upcoming_sql IS
    'How long until the current role''s next SQL job or run falls due, and about how many do so in that second, so '
    'that a worker can connect in time. It looks at the next hundred only. due_in is NULL if it finds none.';
-- The run that a connection works for.

CREATE FUNCTION recurring._named_run() RETURNS bigint
LANGUAGE sql STABLE
RETURN substring(current_setting('application_name') FROM '^pg_recurring run ([0-9]{1,18})/')::bigint;

-- Looks the current run up, and returns one of its values. They stay in settings until the transaction ends, because a
-- WHERE clause may ask for each row.
CREATE FUNCTION recurring._current_run(setting text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    current_id bigint := recurring._named_run();
    held_keys bigint[];
    run record;
BEGIN
    -- A job that has changed or reset its application_name still holds its attempt's lock.
    IF current_id IS NULL AND current_setting('recurring.worker', true) IS NOT NULL THEN
        held_keys := (SELECT array_agg(l.classid::bigint << 32 | l.objid::bigint) FROM pg_locks l
                      WHERE l.locktype = 'advisory' AND l.objsubid = 1 AND l.pid = pg_backend_pid());
    END IF;
    IF current_id IS NULL AND held_keys IS NULL THEN
        RETURN NULL;
    END IF;
    -- Rolling this block back gives up its locks on our tables, which the job would otherwise keep to its end.
    BEGIN
        IF current_id IS NULL THEN
            SELECT r.run_id INTO current_id FROM recurring._runs r
            WHERE r.running_id IS NOT NULL AND recurring._attempt_key(r.token) = ANY (held_keys);
        END IF;
        SELECT r.scheduled_for, (d.rule).zone, coalesce(r.args, d.args)::text AS args INTO run
        FROM recurring._runs r,
             LATERAL (SELECT d.rule, d.args FROM recurring._definitions d
                      WHERE d.definition_id = r.definition_id AND d.owner = r.owner OFFSET 0) d
        WHERE r.running_id = current_id
        ORDER BY r.owner <> session_user, r.owner <> current_user LIMIT 1;
        RAISE SQLSTATE 'RC000';
    EXCEPTION WHEN SQLSTATE 'RC000' THEN
        IF run.scheduled_for IS NULL THEN
            RETURN NULL;
        END IF;
    END;
    PERFORM set_config('recurring.run_id', current_id::text, true),
            set_config('recurring.run_for', recurring._instant_text(run.scheduled_for), true),
            set_config('recurring.run_args', coalesce(run.args, ''), true),
            set_config('recurring.run_local',
                       to_jsonb(recurring._run_local(run.scheduled_for, run.zone)) #>> '{}', true);
    RETURN nullif(current_setting(setting), '');
END $$;

CREATE FUNCTION recurring._forget_current_run() RETURNS text
LANGUAGE sql
RETURN set_config('recurring.run_for', '', true);

CREATE FUNCTION recurring._run_value(setting text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN current_setting('recurring.run_for', true) <> '' THEN nullif(current_setting(setting, true), '')
            ELSE recurring._current_run(setting) END;

CREATE FUNCTION recurring.run_id() RETURNS bigint
LANGUAGE sql STABLE
RETURN coalesce(recurring._named_run(), recurring._run_value('recurring.run_id')::bigint);
COMMENT ON FUNCTION recurring.run_id IS 'Inside a job: the id of the current run. Elsewhere NULL.';

CREATE FUNCTION recurring.args() RETURNS jsonb
LANGUAGE sql STABLE
RETURN recurring._run_value('recurring.run_args')::jsonb;
COMMENT ON FUNCTION recurring.args IS 'Inside a job: the arguments of the current run. Elsewhere NULL.';

CREATE FUNCTION recurring.scheduled_for() RETURNS timestamptz
LANGUAGE sql STABLE
RETURN recurring._run_value('recurring.run_for')::timestamptz;
COMMENT ON FUNCTION recurring.scheduled_for IS
    'Inside a job: the occurrence that the current run stands for, or the time that was asked for. Elsewhere NULL.';

CREATE FUNCTION recurring.scheduled_local() RETURNS timestamp
LANGUAGE sql STABLE
RETURN recurring._run_value('recurring.run_local')::timestamp;
COMMENT ON FUNCTION recurring.scheduled_local IS
    'Inside a job: scheduled_for as the wall-clock time in the job''s zone. Elsewhere NULL.';
-- Which custom settings, such as app.tenant, work() must carry from one job to the next.
--
-- RESET ALL after a job also removes the caller's, and PostgreSQL has no way to list them. But a setting matters only
-- if something reads it by name, so the names are looked for in the database's code and in the jobs.

-- The string constants in some code that could be names of custom settings.
CREATE FUNCTION recurring._setting_names(code text) RETURNS SETOF text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT lower(found[1])
    FROM regexp_matches(code, '''([[:alpha:]_][[:alnum:]_$]*(?:[.][[:alnum:]_$]+)+)''', 'g') found
    WHERE strpos(code, '.') > 0 AND NOT starts_with(lower(found[1]), 'recurring.');
END;

-- The string constants with a dot in a stored expression, quoted. They are stored as lists of bytes after a header of
-- four, and 46 is the dot. pg_get_expr would be plainer, but it waits for a lock on the table.
CREATE FUNCTION recurring._dotted_constants(expression text) RETURNS SETOF text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT (SELECT '''' || string_agg(chr(byte::integer), '') || '''' FROM string_to_table(found[1], ' ') byte)
    FROM regexp_matches(expression COLLATE "C",
        '[[] (?:-?[0-9]+ ){4}((?:(?:[3-9]|1[01])[0-9] |12[0-2] )+46(?: (?:[3-9]|1[01])[0-9]| 12[0-2])+) []]',
        'g') found;
END;

-- The names in users' functions, policies, defaults, checks and views, and in this role's jobs and runs.
CREATE FUNCTION recurring._settings_in_use() RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first_user_oid CONSTANT oid := 16384;
    looked_at CONSTANT integer := 10000;
    who CONSTANT name := current_user;
BEGIN
    RETURN ARRAY(
        WITH functions AS (
            SELECT p.prosrc, p.prosqlbody FROM pg_proc p
            WHERE p.oid >= first_user_oid AND p.pronamespace <> 'recurring'::regnamespace
        ), expressions (expression) AS (
            SELECT f.prosqlbody::text FROM functions f
            UNION ALL SELECT unnest(ARRAY[p.polqual::text, p.polwithcheck::text]) FROM pg_policy p
            UNION ALL SELECT a.adbin::text FROM pg_attrdef a
            UNION ALL SELECT c.conbin::text FROM pg_constraint c
            UNION ALL SELECT r.ev_action::text FROM pg_rewrite r WHERE r.oid >= first_user_oid
        ), sources (code) AS (
            SELECT f.prosrc FROM functions f
            UNION ALL
            SELECT recurring._dotted_constants(e.expression) FROM expressions e
            UNION ALL
            SELECT (SELECT d.sql FROM recurring._definitions d
                    WHERE d.definition_id = w.definition_id AND d.owner = who)
            FROM ((SELECT j.definition_id FROM recurring._jobs j WHERE j.owner = who LIMIT looked_at)
                  UNION
                  (SELECT r.definition_id FROM recurring._runs r WHERE r.owner = who LIMIT looked_at)) w
        )
        SELECT DISTINCT recurring._setting_names(s.code) FROM sources s);
END $$;

-- Warns of each setting that these runs name, and that this session has had but work() has not carried.
CREATE FUNCTION recurring._warn_of_lost_settings(run_ids bigint[], carried text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lost record;
BEGIN
    FOR lost IN
        SELECT r.run_id, setting
        FROM recurring._runs r,
             LATERAL (SELECT d.sql FROM recurring._definitions d
                      WHERE d.definition_id = r.definition_id AND d.owner = r.owner
                        AND strpos(d.sql, '.') > 0 OFFSET 0) d,
             recurring._setting_names(d.sql) setting
        WHERE r.running_id = ANY (run_ids) AND r.owner = current_user
          AND setting <> ALL (carried) AND current_setting(setting, true) = ''
    LOOP
        RAISE WARNING 'run % does not get the caller''s value of %', lost.run_id, lost.setting USING
            HINT = format('Name it in the call: recurring.work(settings => %L).', ARRAY[lost.setting]);
    END LOOP;
END $$;
-- The occurrence before a run's own, which is where the period that it covers begins.

-- The last occurrence strictly before an instant, or NULL. The calendar only searches forward, so this looks at ever
-- longer periods that end there.
CREATE FUNCTION recurring._last_before(rule recurring._rule, instant timestamptz, holidays date[]) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    period interval := interval '2 seconds';
    since timestamptz := instant;
    previous timestamptz;
BEGIN
    WHILE previous IS NULL AND since > recurring._calendar_start() AND (rule.timing).kind IS NOT NULL LOOP
        since := greatest(instant - period, recurring._calendar_start());
        previous := recurring._latest(rule.timing, since, instant - interval '1 microsecond', rule.anchor, holidays);
        period := least(period * 32, interval '24000000 hours');
        instant := since;
    END LOOP;
    RETURN previous;
END $$;

-- The rule of the newest version of a job that names an instant, since its schedule may have changed after that
-- instant fell due. If none does, as for a manual run, it is the present rule.
CREATE FUNCTION recurring._rule_for(job recurring._jobs, instant timestamptz, holidays date[]) RETURNS recurring._rule
LANGUAGE plpgsql STABLE AS $$
DECLARE
    present CONSTANT recurring._rule := (recurring._definition(job)).rule;
BEGIN
    IF recurring._is_occurrence(present, instant, holidays) THEN
        RETURN present;
    END IF;
    RETURN coalesce(
        (SELECT d.rule
         FROM (SELECT d.definition_id, d.rule FROM recurring._definitions d
               WHERE d.name = job.name AND d.owner = job.owner AND d.job_id = job.job_id OFFSET 0) d
         WHERE recurring._is_occurrence(d.rule, instant, holidays) ORDER BY d.definition_id DESC LIMIT 1),
        present);
END $$;

-- For a follower it is that of the first job of its pipeline, and with several first jobs the earliest.
CREATE FUNCTION recurring._previous_occurrence(who name, job_name text, instant timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH RECURSIVE upstream(name) AS (
            SELECT job_name COLLATE "C"
            UNION
            SELECT unnest((SELECT recurring._leaders(j) FROM recurring._jobs j WHERE j.name = u.name AND j.owner = who))
            FROM upstream u)
        SELECT min(recurring._last_before(recurring._rule_for(j, instant, holidays), instant, holidays))
        FROM recurring._jobs j, recurring._holidays(who, j.calendar) holidays
        WHERE j.name = ANY (ARRAY(TABLE upstream)) AND j.owner = who AND NOT j.passive);
END $$;

-- Looks a run up. A setting keeps the answer until the transaction ends, because a WHERE clause may ask for each row.
CREATE FUNCTION recurring._find_previous(wanted bigint) RETURNS timestamptz
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run record;
    previous timestamptz;
BEGIN
    -- Rolling this block back gives up the locks on our tables, which a long job must not keep.
    BEGIN
        SELECT r.owner, r.job, r.job_id, r.definition_id, r.scheduled_for INTO run
        FROM ((SELECT r.owner, r.job, r.job_id, r.definition_id, r.scheduled_for FROM recurring._runs r
               WHERE r.running_id = wanted ORDER BY r.owner <> current_user)
              UNION ALL
              SELECT r.owner, r.job, r.job_id, r.definition_id, r.scheduled_for FROM recurring._runs r
              WHERE r.run_id = wanted
              UNION ALL
              SELECT h.owner, h.job, h.job_id, h.definition_id, h.scheduled_for FROM recurring._history h
              WHERE h.run_id = wanted) r
        LIMIT 1;
        IF EXISTS (SELECT FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner) THEN
            previous := recurring._previous_occurrence(run.owner, run.job, run.scheduled_for);
        ELSE  -- The job has been removed, or the run has none.
            SELECT recurring._last_before(d.rule, run.scheduled_for, recurring._holidays(d.owner, d.except_calendar))
            INTO previous FROM recurring._definitions d
            WHERE d.definition_id = run.definition_id AND d.owner = run.owner;
        END IF;
        RAISE SQLSTATE 'RC000';
    EXCEPTION WHEN SQLSTATE 'RC000' THEN
        NULL;
    END;
    PERFORM set_config('recurring.run_previous', concat(wanted, ' ', recurring._instant_text(previous)), true);
    RETURN previous;
END $$;

CREATE FUNCTION recurring.previous_scheduled_for(run_id bigint DEFAULT recurring.run_id()) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN split_part(current_setting('recurring.run_previous', true), ' ', 1) = run_id::text
            THEN nullif(split_part(current_setting('recurring.run_previous'), ' ', 2), '')::timestamptz
            ELSE recurring._find_previous(run_id) END;
COMMENT ON FUNCTION recurring.previous_scheduled_for IS
    'The schedule''s occurrence before a run''s scheduled_for; in a pipeline, the first job''s. NULL if there is none. '
    'Inside a job it needs no argument.';
-- The results of earlier runs. A job may ask for these and then work for hours, so each is read in a subtransaction
-- that is rolled back: that gives up the table locks, which would hold up VACUUM FULL and everything behind it.

CREATE FUNCTION recurring.last_result(name text DEFAULT NULL, owner name DEFAULT current_user) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    current_id CONSTANT bigint := recurring.run_id();
    job_name text := name;
    found_result jsonb;
BEGIN
    IF name IS NULL THEN
        SELECT r.job INTO job_name FROM recurring._runs r
        WHERE r.running_id = current_id AND r.owner = last_result.owner;
    END IF;
    SELECT h.result INTO found_result FROM recurring._history h
    WHERE h.job = job_name AND h.owner = last_result.owner AND h.state = 'succeeded' AND NOT h.is_backfill
    ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1;
    RAISE SQLSTATE 'RE000';
EXCEPTION WHEN SQLSTATE 'RE000' THEN
    RETURN found_result;
END $$;
COMMENT ON FUNCTION recurring.last_result IS
    'The result of a job''s last successful run that was no backfill; by default, of the job that is running.';

CREATE FUNCTION recurring.upstream_results(run_id bigint DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := coalesce(run_id, recurring.run_id());
    results jsonb;
BEGIN
    SELECT (SELECT coalesce(jsonb_object_agg(u.job, u.result), '{}')
            FROM recurring._upstream_runs(r.owner, r.job, r.scheduled_for) u)
    INTO results
    FROM (SELECT r.owner, r.job, r.scheduled_for FROM recurring._runs r WHERE r.running_id = wanted
          UNION ALL
          SELECT r.owner, r.job, r.scheduled_for FROM recurring._runs r WHERE r.run_id = wanted
          UNION ALL
          SELECT h.owner, h.job, h.scheduled_for FROM recurring._history h WHERE h.run_id = wanted LIMIT 1) r;
    RAISE SQLSTATE 'RE000';
EXCEPTION WHEN SQLSTATE 'RE000' THEN
    RETURN results;
END $$;
COMMENT ON FUNCTION recurring.upstream_results IS
    'The results of the steps before a run in its pipeline, for the same scheduled_for, as an object by job name. '
    'By default, for the current run.';
-- A worker inside the database.

-- Hands back what is left of the last batch, ticks, and starts attempts for the next. Their lease is short, since that
-- of an attempt whose SQL is running does not run out.
--
-- Ticks and claims remember in two settings where their last scans ended. The reset after each job removes those, so
-- "scans" carries their values from one call to the next.
CREATE FUNCTION recurring._next_batch(
    size integer, carried_settings text[], INOUT run_ids bigint[], INOUT tokens uuid[], INOUT scans text[]
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    worker CONSTANT text := 'work()';
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    PERFORM set_config('recurring.scan_tick', scans[1], false), set_config('recurring.scan_claim', scans[2], false);
    PERFORM recurring._hand_back(run_id, token) FROM unnest(run_ids, tokens) left_over(run_id, token);
    IF NOT EXISTS (SELECT FROM recurring._agents a WHERE a.owner = current_user AND a.agent = worker
                                                     AND a.seen_at BETWEEN at - interval '10 seconds' AND at) THEN
        PERFORM recurring._register(worker, NULL, NULL, NULL, '{}', '{inline}', '2 minutes');
    END IF;
    PERFORM recurring.tick(worker);
    run_ids := recurring._pick_runs(current_user, 1, size - 1, NULL, '{inline}', NULL, recurring._now());
    tokens := recurring._start(current_user, run_ids, worker, interval '10 seconds', true, recurring._now());
    scans := ARRAY[current_setting('recurring.scan_tick'), current_setting('recurring.scan_claim')];
    IF carried_settings IS NOT NULL THEN
        PERFORM recurring._warn_of_lost_settings(run_ids, carried_settings);
    END IF;
END $$;

-- Records the error that ended a batch. A cancel of the whole call is the job's own failure only if the job has used up
-- statement_timeout nearly alone. Otherwise its attempt is lost.
CREATE FUNCTION recurring._record_error(
    claimed_run bigint, claimed_token uuid, error_code text, error text, failed_after interval
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    time_limit CONSTANT interval := nullif(current_setting('statement_timeout'), '0')::interval;
BEGIN
    PERFORM FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    ELSIF error_code <> '57014' OR failed_after > time_limit * 0.75 THEN
        PERFORM recurring.fail(claimed_run, claimed_token, error, NULL, error_code);
    ELSE
        PERFORM recurring.release(claimed_run, claimed_token, output => error);
    END IF;
END $$;

-- Raises an error, before anything is claimed, if the caller has a setting that could not be restored after a job.
CREATE FUNCTION recurring._check_settings() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    setting pg_catalog.text;
BEGIN
    SELECT s.name INTO setting FROM pg_catalog.pg_settings s
    WHERE s.source = 'session' AND s.context = 'superuser' AND NOT pg_catalog.has_parameter_privilege(s.name, 'SET');
    IF FOUND THEN
        RAISE insufficient_privilege USING
            MESSAGE = pg_catalog.format('%s is set in this session, and %I may not set it again after each job',
                                        setting, current_user),
            HINT = 'Reset it before SET ROLE, or set it with ALTER ROLE or in the connection''s options.';
    END IF;
END $$;

-- An attempt is on record before its SQL starts, so a job that crashes its backend is counted as lost.
CREATE PROCEDURE recurring.work(duration interval DEFAULT '0', settings text[] DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + recurring._duration('duration', duration, true);
    carried pg_catalog.text[];
    callers recurring._session;
    scans pg_catalog.text[];
    next_size integer := 1;
    begun integer := 0;
    refused boolean;
    error_code pg_catalog.text;
    error pg_catalog.text;
    failed_after interval;
    run_ids bigint[];
    tokens pg_catalog.uuid[];
BEGIN
    PERFORM recurring._check_settings();
    IF pg_catalog.current_setting('statement_timeout') <> '0' THEN
        RAISE WARNING 'statement_timeout (%) counts for this whole call, and not for each statement of a job',
            pg_catalog.current_setting('statement_timeout')
            USING HINT = 'SET statement_timeout = 0 before the call, or run an agent.';
    END IF;
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT b.run_ids, b.tokens, b.scans INTO run_ids, tokens, scans
        FROM recurring._next_batch(next_size, carried, run_ids[begun + 1:], tokens[begun + 1:], scans) b;
        COMMIT;
        EXIT WHEN tokens IS NULL AND pg_catalog.clock_timestamp() >= stop_at;
        IF carried IS NULL THEN
            carried := recurring._settings_in_use() || settings;
            callers := recurring._present_session(carried);
        END IF;
        IF tokens IS NULL THEN
            -- It cannot hear a NOTIFY, so it polls.
            PERFORM pg_catalog.pg_sleep_for(least(greatest(recurring.next_wake('1 second'), interval '1 millisecond'),
                                                  stop_at - pg_catalog.clock_timestamp()));
            CONTINUE;
        END IF;
        -- The first job starts from the same session as every later one.
        PERFORM recurring._reset_session(callers);
        COMMIT;

        CALL recurring._run_batch(run_ids, tokens, callers, true, interval '40 milliseconds', next_size,
                                  begun, refused, error_code, error, failed_after);
        CONTINUE WHEN error_code IS NULL;
        ROLLBACK;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        PERFORM recurring._record_error(run_ids[begun], tokens[begun], error_code, error, failed_after);
        next_size := least(next_size, begun);  -- The rest of each such batch is handed back.
        IF error_code = '57014' THEN
            PERFORM recurring._hand_back(run_id, token)
            FROM unnest(run_ids[begun + 1:], tokens[begun + 1:]) left_over(run_id, token);
            COMMIT;
            RAISE query_canceled USING MESSAGE = error;
        END IF;
    END LOOP;
END $$;
COMMENT ON PROCEDURE recurring.work IS
    'Needs no agent: ticks and runs the current role''s transactional SQL jobs that have no timeout, with a commit for '
    'each, until none is left and the duration is over. Call it outside a transaction. "settings" names custom '
    'settings for the jobs to get, beyond those that it finds named in the database.';
-- The functions in these views are STABLE, so a column that is not selected costs nothing.

CREATE FUNCTION recurring._description(rule recurring._rule, leaders text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN (rule.timing).kind IS NOT NULL THEN recurring._describe(rule.timing)
        WHEN cardinality(leaders) = 1 THEN 'After ' || leaders[1]
        WHEN leaders IS NOT NULL THEN 'After all of ' || array_to_string(leaders, ', ')
        WHEN rule.anchor IS NULL THEN recurring.describe('@manual')
        ELSE format('Once, at %s, %s',
                    to_char(recurring._run_local(rule.anchor, rule.zone), 'YYYY-MM-DD HH24:MI:SS'), rule.zone)
        END || coalesce(', except on the dates of the calendar ' || rule.calendar, '');
END $$;

-- The run that is under way, else the last one that finished.
CREATE FUNCTION recurring._last_run(who name, job_name text, of_job bigint, OUT ran_at timestamptz, OUT state text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT r.started_at, CASE WHEN r.stage = 'running' THEN 'running' ELSE 'retrying' END INTO ran_at, state
    FROM (SELECT * FROM recurring._runs_at(who, job_name, '{running,retrying,ready}') LIMIT 1) r
    WHERE r.attempt > 0 AND r.job_id = of_job;
    IF NOT FOUND THEN
        SELECT coalesce(h.started_at, h.finished_at), h.state INTO ran_at, state
        FROM (SELECT h.* FROM recurring._history h WHERE h.job = job_name AND h.owner = who
              ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1) h
        WHERE h.job_id = of_job;
    END IF;
END $$;

CREATE FUNCTION recurring._follower_names(who name, leader text) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT j.name FROM recurring._jobs j
        WHERE j.job_id = ANY (ARRAY(SELECT id FROM recurring._followers(who, leader) id)) AND j.owner = who
        ORDER BY j.name);
END $$;

CREATE VIEW recurring.jobs WITH (security_invoker) AS
SELECT j.job_id, j.name, d.schedule, d.sql, d.handler, d.args, (d.rule).zone AS time_zone, d.start_at, d.end_at,
       d.max_runs, d.missed, d.grace, d.overlap, d.queue, d.priority, d.max_attempts, d.retry_delay, d.timeout,
       d.reruns AS rerun_lost, d.in_transaction AS transactional, d.jitter, j.calendar AS except_calendar, j.after,
       j.on_failure, j.paused, d.comment, j.owner, j.source,
       CASE WHEN j.run_count >= j.max_runs OR j.next_run_at IS NULL AND NOT j.passive THEN 'finished'
            WHEN j.paused THEN 'paused'
            ELSE 'active' END AS state,
       recurring._description(d.rule, recurring._leaders(j)) COLLATE "C" AS description,
       CASE WHEN j.run_count < j.max_runs THEN j.next_run_at END AS next_run_at,
       j.run_count,
       (recurring._last_run(j.owner, j.name, j.job_id)).ran_at AS last_run_at,
       (recurring._last_run(j.owner, j.name, j.job_id)).state AS last_state,
       d.start_within, j.after_all, d.pause_on_failure, j.keep_history, j.paused_until, j.paused_by_run,
       recurring._follower_names(j.owner, j.name) AS followers
FROM recurring._jobs j
LEFT JOIN recurring._definitions d ON d.definition_id = j.definition_id AND d.owner = j.owner;
COMMENT ON VIEW recurring.jobs IS
    'The jobs, with the arguments of schedule, their state and their next run. UPDATE changes single settings, and '
    'DELETE unschedules.';

CREATE VIEW recurring.calendars WITH (security_invoker) AS
SELECT c.name, c.owner, c.dates FROM recurring._calendars c;
COMMENT ON VIEW recurring.calendars IS 'Named sets of dates, for except_calendar.';
-- UPDATE and DELETE on recurring.jobs.

-- A row trigger cannot tell "SET rerun_lost" to the value in force from leaving it alone. The difference matters if the
-- same statement changes what that value is derived from, so these triggers note it. They fire in the order of their
-- names, and the second only if the statement sets the column.
CREATE FUNCTION recurring._note_rerun_lost() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.set_config('recurring.sets_rerun_lost', TG_ARGV[0], true);
    RETURN NULL;
END $$;
CREATE TRIGGER note_any_update BEFORE UPDATE ON recurring.jobs
FOR EACH STATEMENT EXECUTE FUNCTION recurring._note_rerun_lost('off');
CREATE TRIGGER note_rerun_lost BEFORE UPDATE OF rerun_lost ON recurring.jobs
FOR EACH STATEMENT EXECUTE FUNCTION recurring._note_rerun_lost('on');

-- Applies only the columns that the statement changed, to the job as it is now: two updates of different settings at
-- once both hold.
CREATE FUNCTION recurring._update_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fixed CONSTANT text[] := '{job_id, name, owner, state, description, next_run_at, run_count, last_run_at, last_state,
                               paused_until, paused_by_run, followers}'::text[];
    at CONSTANT timestamptz := recurring._enter(OLD.owner);
    edits jsonb := recurring._differing(to_jsonb(NEW) - 'args', to_jsonb(OLD));
    refused text := (SELECT min(field) FROM unnest(fixed) field WHERE edits ? field);
    job recurring._jobs;
    d recurring._definitions;
BEGIN
    IF refused = 'paused_until' THEN
        PERFORM recurring._refuse(refused, edits ->> refused, 'this column cannot be changed',
            'Call recurring.pause with "until", or recurring.resume.');
    ELSIF refused IS NOT NULL THEN
        PERFORM recurring._refuse(refused, edits ->> refused, 'this column cannot be changed',
            'Change the arguments of schedule, or source. To rename a job, schedule a new one and unschedule this.');
    ELSIF NEW.paused IS NULL THEN
        PERFORM recurring._refuse('paused', NULL, 'it must be true or false', 'Give true or false.');
    END IF;
    PERFORM recurring._lock_calendar(OLD.owner, NEW.except_calendar);
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = OLD.job_id AND j.owner = OLD.owner FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    -- The definition holds the options as they were given, so what was derived from them is derived again.
    d := jsonb_populate_record(recurring._definition(job), edits);
    IF NEW.args IS DISTINCT FROM OLD.args THEN
        d.args := NEW.args;
    END IF;
    IF current_setting('recurring.sets_rerun_lost', true) = 'on' THEN
        d.rerun_lost := NEW.rerun_lost;
    END IF;
    -- A zone that stood in the old schedule's text stays, unless the new text names one.
    IF edits ? 'schedule' AND d.time_zone IS NULL AND NOT edits ? 'time_zone' AND OLD.time_zone <> 'UTC'
       AND recurring.schedule_zone(d.schedule) IS NULL THEN
        d.time_zone := OLD.time_zone;
    END IF;
    PERFORM recurring._define(recurring._prepare_job(d), NULL, NULL, at);
    IF edits ? 'paused' THEN
        PERFORM recurring._set_paused(recurring._lock_job(d.owner, d.name), NEW.paused, at);
    END IF;
    IF edits ?| '{after,after_all,on_failure}' THEN
        PERFORM recurring._check_links(d.owner, d.name);
    END IF;
    IF edits ? 'source' THEN
        PERFORM recurring._check_name('source', NEW.source) WHERE NEW.source IS NOT NULL;
        UPDATE recurring._jobs j SET source = NEW.source WHERE j.job_id = job.job_id AND j.owner = job.owner;
        PERFORM recurring._record_change(job, 'updated', at,
            jsonb_build_object('source', job.source), jsonb_build_object('source', NEW.source));
    END IF;
    SELECT * INTO NEW FROM recurring.jobs j WHERE j.job_id = job.job_id AND j.owner = job.owner;
    RETURN NEW;
END $$;
CREATE TRIGGER update_job INSTEAD OF UPDATE ON recurring.jobs FOR EACH ROW EXECUTE FUNCTION recurring._update_job();

CREATE FUNCTION recurring._first_removals() RETURNS jsonb
LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('recurring.removed', true), ''), '{}')::jsonb;

-- One statement may remove a whole chain, in any order, so links are checked when it ends. A setting holds the time
-- of each owner's first removal until then.
CREATE FUNCTION recurring._delete_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(OLD.owner);
BEGIN
    IF NOT recurring._remove_job(OLD.owner, OLD.job_id, false, at) THEN
        RETURN NULL;
    END IF;
    PERFORM set_config('recurring.removed', (jsonb_build_object(OLD.owner, at) || recurring._first_removals())::text,
        true);
    RETURN OLD;
END $$;
CREATE TRIGGER delete_job INSTEAD OF DELETE ON recurring.jobs FOR EACH ROW EXECUTE FUNCTION recurring._delete_job();

CREATE FUNCTION recurring._check_deleted_jobs() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._check_not_named(f.key::name, removed)
    FROM jsonb_each_text(recurring._first_removals()) f,
         recurring._removed_but_named(f.key::name, f.value::timestamptz) removed;
    PERFORM set_config('recurring.removed', '', true);
    RETURN NULL;
END $$;
CREATE TRIGGER check_deleted_jobs AFTER DELETE ON recurring.jobs
FOR EACH STATEMENT EXECUTE FUNCTION recurring._check_deleted_jobs();
CREATE FUNCTION recurring._waiting_for(run recurring._runs) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._now();
    job recurring._jobs;
    d record;
    ahead bigint;
BEGIN
    IF run.stage = 'running' THEN
        RETURN 'its agent, which is late: last seen at '
            || recurring._instant_text(recurring._late_since(run.owner, run.agent, at));
    ELSIF (SELECT o.paused FROM recurring._owners o WHERE o.owner = run.owner) THEN
        RETURN 'resume_all: everything is paused';
    END IF;
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner;
    IF job.paused AND run.origin <> 'manual' THEN
        RETURN 'resume: the job is paused';
    ELSIF run.parked THEN
        RETURN 'its turn among the runs that were lost in crashes of the server';
    ELSIF run.stage <> 'ready' AND run.due_at > at THEN
        RETURN CASE WHEN run.attempt > 0 THEN 'its retry delay' ELSE 'its time' END;
    END IF;

    SELECT o.queue, o.lane, o.handler, o.overlap INTO d FROM recurring._definitions o
    WHERE o.definition_id = CASE WHEN job.job_id IS NULL THEN run.definition_id ELSE job.definition_id END
      AND o.owner = run.owner;
    IF run.stage <> 'ready' AND d.overlap <> 'allow' THEN
        ahead := coalesce(
            (SELECT r.run_id FROM recurring._runs_at(run.owner, run.job, '{running,ready}') r LIMIT 1),
            (recurring._first_in_line(job, 'retrying')).run_id, (recurring._first_in_line(job, 'waiting')).run_id);
    END IF;
    RETURN coalesce(
        CASE WHEN ahead <> run.run_id THEN format('an earlier run of the job: %s', ahead) END,
        recurring._queue_holds(run.owner, d.queue),
        CASE WHEN recurring._served(run.owner, d.queue, d.lane, d.handler, at) THEN 'an agent with room'
             ELSE 'an agent: no live one takes its queue or handler' END);
END $$;

CREATE FUNCTION recurring._last_attempt(who name, of_run bigint, number integer) RETURNS recurring._attempts
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ended recurring._attempts;
BEGIN
    SELECT * INTO ended FROM recurring._attempts a WHERE a.run_id = of_run AND a.owner = who AND a.attempt = number;
    RETURN ended;
END $$;

CREATE VIEW recurring.runs WITH (security_invoker) AS
SELECT r.run_id, r.job_id, r.job, r.owner, r.scheduled_for, r.origin, r.state, r.waiting_for, r.attempt,
       r.next_attempt_at, r.tick_id, r.enqueued_by, r.retry_of, d.sql, d.handler, coalesce(r.args, d.args) AS args,
       d.queue, d.priority, d.key, r.agent, r.enqueued_at, r.ready_at, r.started_at, r.finished_at,
       r.finished_at - r.started_at AS duration, r.output, r.error, r.result, r.retried_as, r.dismissed,
       r.unresolved
FROM (
    SELECT r.run_id, r.job_id, r.job, r.owner, r.scheduled_for, r.origin,
           CASE WHEN r.stage = 'running' THEN 'running' WHEN r.attempt = 0 THEN 'queued' ELSE 'retrying' END AS state,
           recurring._waiting_for(r) AS waiting_for, r.attempt,
           CASE WHEN r.stage <> 'running' AND NOT r.parked THEN r.due_at END AS next_attempt_at, r.tick_id,
           r.enqueued_by, r.retry_of,
           r.definition_id, CASE WHEN r.lane IS NULL AND r.token IS NULL THEN r.job_id END AS waiting_job_id,
           r.args, r.agent, r.enqueued_at, CASE WHEN r.stage = 'ready' THEN r.ready_at END AS ready_at, r.started_at,
           NULL::timestamptz AS finished_at,
           CASE WHEN r.stage = 'running' THEN recurring._live_output(r.owner, r.token) COLLATE "default"
                WHEN r.attempt > 0 THEN (recurring._last_attempt(r.owner, r.run_id, r.attempt)).output END AS output,
           CASE WHEN r.attempt > 0 THEN (recurring._last_attempt(r.owner, r.run_id, r.attempt)).error END AS error,
           NULL::jsonb AS result, NULL::bigint AS retried_as, false AS dismissed, false AS unresolved
    FROM recurring._runs r
    UNION ALL
    SELECT h.run_id, h.job_id, h.job, h.owner, h.scheduled_for, h.origin, h.state, NULL::text, h.attempt,
           NULL::timestamptz, h.tick_id, h.enqueued_by, h.retry_of, h.definition_id, NULL::bigint, h.args, h.agent,
           h.enqueued_at, NULL::timestamptz, h.started_at, h.finished_at, h.output, h.error, h.result, h.retried_as,
           h.dismissed, h.unresolved
    FROM recurring._history h
) r
-- A waiting run will use its job's present action. Under row-level security, coalesce would rule out the index.
LEFT JOIN recurring._jobs j ON j.job_id = r.waiting_job_id AND j.owner = r.owner
LEFT JOIN recurring._definitions d
    ON d.definition_id = CASE WHEN j.job_id IS NULL THEN r.definition_id ELSE j.definition_id END AND d.owner = r.owner;
COMMENT ON VIEW recurring.runs IS 'Every run, unfinished or kept as history, with its last attempt.';

CREATE VIEW recurring.attempts WITH (security_invoker) AS
SELECT a.run_id, a.attempt, a.agent, a.started_at, a.finished_at, a.outcome, a.transactional, a.output, a.error, a.owner
FROM recurring._attempts a
UNION ALL
SELECT r.run_id, r.attempt, r.agent, r.started_at, r.finished_at, r.outcome, d.in_transaction, r.output, NULL, r.owner
FROM (
    SELECT r.run_id, r.attempt, r.agent, r.started_at, NULL::timestamptz AS finished_at, NULL AS outcome,
           recurring._live_output(r.owner, r.token) COLLATE "default" AS output, r.owner, r.definition_id
    FROM recurring._runs r WHERE r.stage = 'running'
    UNION ALL
    SELECT h.run_id, h.attempt, h.agent, h.started_at, h.finished_at, h.state, h.output, h.owner, h.definition_id
    FROM recurring._history h WHERE h.state = 'succeeded'
) r
LEFT JOIN recurring._definitions d ON d.definition_id = r.definition_id AND d.owner = r.owner;
COMMENT ON VIEW recurring.attempts IS 'Every try at a run. The outcome of one that is under way is NULL.';
CREATE VIEW recurring.agents WITH (security_invoker) AS
SELECT a.agent, a.owner, a.host, a.pid, a.queues, a.handlers, a.started_at, a.seen_at, state = 'alive' AS alive, state
FROM recurring._agents a, recurring._agent_state(a, recurring._now()) state;
COMMENT ON VIEW recurring.agents IS
    'The workers seen in the last day: alive, late or stopped. NULL for queues or handlers means any.';

CREATE VIEW recurring.versions WITH (security_invoker) AS
SELECT v.source, v.version, v.in_force,
       CASE WHEN v.in_force OR live.agents IS NULL THEN false
            ELSE v.version = recurring._leading_version(v.owner, v.source, NULL, recurring._now()) END AS due,
       coalesce(live.agents, '{}') AS agents, v.first_seen_at, v.owner
FROM recurring._versions v, LATERAL (
    SELECT array_agg(o.agent ORDER BY o.agent) AS agents FROM recurring._offers o, recurring.agents a
    WHERE o.source = v.source AND o.owner = v.owner AND o.version = v.version
      AND a.owner = o.owner AND a.agent = o.agent AND a.alive) live;
COMMENT ON VIEW recurring.versions IS
    'The versions of each source, with the live agents that have each. One that is due is about to be put in force.';
CREATE VIEW recurring.queues WITH (security_invoker) AS
SELECT q.name, max(q.max_running) AS max_running, bool_or(q.paused) AS paused,
       count(*) FILTER (WHERE q.stage = 'running') AS running, count(*) FILTER (WHERE q.stage = 'ready') AS ready,
       q.owner
FROM (SELECT q.owner, q.name, q.max_running, q.paused, NULL AS stage FROM recurring._queues q
      WHERE q.paused OR q.max_running IS NOT NULL
      UNION ALL
      SELECT r.owner, r.queue, NULL, false, 'ready' FROM recurring._runs r WHERE r.lane IS NOT NULL
      UNION ALL
      SELECT r.owner, r.queue, NULL, false, 'running' FROM recurring._runs r WHERE r.running_id IS NOT NULL) q
GROUP BY q.owner, q.name;
COMMENT ON VIEW recurring.queues IS 'The queues that have a limit, are paused, or hold ready or running runs.';
CREATE VIEW recurring.skips WITH (security_invoker) AS
SELECT s.job_id, s.job, s.first_occurrence, s.last_occurrence, s.reason, s.recorded_at, s.owner FROM recurring._skips s;
COMMENT ON VIEW recurring.skips IS
    'Closed ranges of occurrences that did not run, and why: missed, late, overlap, paused, changed or removed.';

CREATE VIEW recurring.ticks WITH (security_invoker) AS
SELECT t.tick_id, t.ticked_at, t.agent, t.enqueued, t.owner FROM recurring._ticks t;
COMMENT ON VIEW recurring.ticks IS 'Each tick that enqueued, skipped or recovered something.';

-- The arguments in which one definition differs from another, with null for those that it lacks.
CREATE FUNCTION recurring._difference(who name, this_id bigint, other_id bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    these jsonb := (SELECT recurring._arguments(d) FROM recurring._definitions d
                    WHERE d.definition_id = this_id AND d.owner = who);
    others jsonb := (SELECT recurring._arguments(d) FROM recurring._definitions d
                     WHERE d.definition_id = other_id AND d.owner = who);
BEGIN
    RETURN recurring._differing(these, others)
        || (SELECT coalesce(jsonb_object_agg(key, NULL::text), '{}') FROM jsonb_object_keys(others) key
            WHERE NOT these ? key);
END $$;

CREATE VIEW recurring.changes WITH (security_invoker) AS
SELECT d.changed_at, d.changed_by, d.name AS job,
       CASE WHEN d.previous_id IS NULL THEN 'created' ELSE 'updated' END AS action,
       CASE WHEN d.previous_id IS NOT NULL THEN recurring._difference(d.owner, d.previous_id, d.definition_id) END
       AS old_value,
       recurring._difference(d.owner, d.definition_id, d.previous_id) AS new_value,
       d.definition_id AS change_id, d.job_id, d.owner
FROM recurring._definitions d WHERE d.name IS NOT NULL
UNION ALL
SELECT c.changed_at, c.changed_by, c.job, c.action, c.old_value, c.new_value, c.change_id, c.job_id, c.owner
FROM recurring._changes c;
COMMENT ON VIEW recurring.changes IS
    'Who changed which job, calendar or setting, and when, with the values that differ. change_id gives the order.';
-- _join_state, as a way in from the view.
CREATE FUNCTION recurring._join_details(
    target recurring._jobs, instant timestamptz, OUT succeeded text[], OUT missing text[], OUT state text
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT ARRAY(SELECT l FROM unnest(target.after_all) l WHERE l <> ALL (s.missing)), s.missing, s.state
    INTO succeeded, missing, state
    FROM recurring._join_state(target, instant) s;
END $$;

CREATE VIEW recurring.joins WITH (security_invoker) AS
SELECT a.job_id, j.name AS job, a.scheduled_for, d.succeeded, d.missing,
       CASE WHEN d.state = 'stuck' THEN 'stuck' ELSE 'waiting' END AS state, a.since, a.owner
FROM recurring._jobs j,
     LATERAL (SELECT a.job_id, a.owner, a.scheduled_for, min(a.arrived_at) AS since FROM recurring._arrivals a
              WHERE a.job_id = j.job_id AND a.owner = j.owner AND a.scheduled_for > '-infinity'
              GROUP BY a.job_id, a.owner, a.scheduled_for) a,
     recurring._join_details(j, a.scheduled_for) d
WHERE j.after_all IS NOT NULL AND d.state <> 'repeat';
COMMENT ON VIEW recurring.joins IS
    'The instants for which a job with after_all has no run yet, though some of the jobs before it have succeeded. '
    'One is "stuck" if a missing job will not run for it without a retry or a backfill.';
CREATE TYPE recurring._coming AS (
    instant       timestamptz,
    job_id        bigint,
    job           text,
    owner         name,
    definition_id bigint,
    runs_left     bigint  -- after this one; 0 also where the job's next occurrence has been looked up
);

-- A merge in rounds. Each keeps the earliest max_count so far, and only jobs whose last instant is among those go on,
-- twice as far as before. A thousand jobs that fire every second then cost some thousand evaluations, not a million.
CREATE FUNCTION recurring.upcoming(
    within interval DEFAULT '1 day', max_count integer DEFAULT 1000, name text DEFAULT NULL,
    owner name DEFAULT current_user
) RETURNS TABLE (job_id bigint, job text, scheduled_for timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    at CONSTANT timestamptz := recurring._now();
    until timestamptz := at + recurring._duration('within', within, true);
    only_id bigint;
    best recurring._coming[];
    stride integer := 1;
BEGIN
    PERFORM recurring._check_owner(owner), recurring._check_at_least('max_count', max_count, 0);
    IF max_count > 1000000 THEN
        PERFORM recurring._refuse('max_count', max_count::text, 'the limit is 1,000,000', 'Ask for fewer.');
    ELSIF name IS NOT NULL THEN
        SELECT j.job_id INTO only_id FROM recurring._jobs j WHERE j.name = upcoming.name AND j.owner = upcoming.owner;
        IF NOT FOUND THEN
            PERFORM recurring._refuse_job('name', name, owner);
        END IF;
    END IF;

    best := ARRAY(
        SELECT ROW(j.instant, j.job_id, j.name, j.owner, j.definition_id, j.runs_left)::recurring._coming
        FROM (SELECT j.job_id, j.name, j.owner, j.definition_id, j.max_runs - j.run_count - 1 AS runs_left,
                     CASE WHEN c.cursor_at >= at THEN c.cursor_at
                          ELSE (recurring._following(j.owner, j.definition_id, at, until, 1))[1] END AS instant
              FROM (SELECT * FROM recurring._jobs j
                    WHERE only_id IS NULL AND upcoming.owner IN (current_user, j.owner)
                    UNION ALL
                    SELECT * FROM recurring._jobs j WHERE j.job_id = only_id AND j.owner = upcoming.owner) j,
                   LATERAL (SELECT CASE WHEN NOT j.paused THEN j.next_run_at
                                        ELSE recurring._cursor_after_pause(j, (recurring._definition(j)).rule) END)
                   c(cursor_at)
              WHERE (NOT j.paused OR j.paused_until <= until) AND c.cursor_at <= until AND j.run_count < j.max_runs
              OFFSET 0) j
        WHERE j.instant IS NOT NULL
        ORDER BY j.instant, j.job_id LIMIT max_count);

    WHILE EXISTS (SELECT FROM unnest(best) b WHERE b.runs_left > 0) LOOP
        until := coalesce((best[max_count]).instant, until);
        best := ARRAY(
            SELECT ROW(c.*)::recurring._coming
            FROM (SELECT b.instant, b.job_id, b.job, b.owner, b.definition_id, 0::bigint FROM unnest(best) b
                  UNION ALL
                  SELECT f.instant, b.job_id, b.job, b.owner, b.definition_id,
                         CASE WHEN f.n = stride THEN b.runs_left - stride ELSE 0 END
                  FROM unnest(best) b,
                       unnest(recurring._following(b.owner, b.definition_id, b.instant, until,
                                                   least(stride, b.runs_left)::integer)) WITH ORDINALITY f(instant, n)
                  WHERE b.runs_left > 0) c
            ORDER BY c.instant, c.job_id LIMIT max_count);
        stride := least(stride * 2, max_count);
    END LOOP;
    RETURN QUERY SELECT b.job_id, b.job, b.instant FROM unnest(best) b;
END $$;
COMMENT ON FUNCTION recurring.upcoming IS
    'The next occurrences of the jobs that the caller can see, of another owner, or of one job, in order. '
    'A paused job counts only from the end of its pause.';

-- Up to max_count of a stored job's occurrences in (after, until]. None if its schedule cannot be evaluated.
CREATE FUNCTION recurring._following(
    who name, present_id bigint, after timestamptz, until timestamptz, max_count integer
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    its_rule recurring._rule := (
        SELECT d.rule FROM recurring._definitions d WHERE d.definition_id = present_id AND d.owner = who);
    holidays date[] := recurring._holidays(who, its_rule.calendar);
BEGIN
    RETURN recurring._starting_with(
        its_rule, recurring._first_after(its_rule, after, holidays), until, max_count, holidays);
EXCEPTION WHEN data_exception THEN
    RETURN '{}'::timestamptz[];
END $$;
-- When a job's work is expected to start. upcoming() lists the instants that a schedule names; this also allows for
-- jitter, retries, pauses and the jobs that come before. It assumes that agents have room and that runs succeed.

CREATE TYPE recurring._expected AS (job text, scheduled_for timestamptz, happens_at timestamptz, state text);

-- A job's occurrences that will become runs, given that none can start before free_at.
CREATE FUNCTION recurring._expected_occurrences(
    job recurring._jobs, rule recurring._rule, policy text, free_at timestamptz, until timestamptz, max_count integer
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    holidays CONSTANT date[] := recurring._holidays(job.owner, rule.calendar);
    wanted CONSTANT integer := least(max_count, job.max_runs - job.run_count);
    backlog recurring._advance;
BEGIN
    IF job.next_run_at IS NULL OR wanted < 1 OR free_at > until THEN
        RETURN '{}'::timestamptz[];
    END IF;
    backlog.following := job.next_run_at;
    IF job.next_run_at + rule.shift < free_at THEN
        backlog := recurring._advance_over(
            rule, policy, job.next_run_at, free_at - rule.shift, free_at, wanted, holidays);
    END IF;
    RETURN (backlog.runs
            || recurring._starting_with(rule, backlog.following, until - rule.shift, wanted, holidays))[:wanted];
EXCEPTION WHEN data_exception THEN
    RETURN '{}'::timestamptz[];  -- health reports a schedule that cannot be evaluated
END $$;

-- When one job's runs will start, given when those of the jobs before it will end.
CREATE FUNCTION recurring._expected_starts(
    target recurring._jobs, ends recurring._expected[], at timestamptz, until timestamptz, max_count integer
) RETURNS SETOF recurring._expected
LANGUAGE plpgsql STABLE AS $$
DECLARE
    d CONSTANT recurring._definitions := recurring._definition(target);
    leaders CONSTANT text[] := recurring._leaders(target);
    resumes_at CONSTANT timestamptz :=
        CASE WHEN target.paused THEN coalesce(target.paused_until, 'infinity') ELSE at END;
    -- A run that waits to be tried again holds the others back.
    retry_at CONSTANT timestamptz := (
        SELECT r.due_at FROM recurring._runs_at(target.owner, target.name, '{retrying}') r
        WHERE d.overlap IN ('wait', 'skip') LIMIT 1);
    free_at CONSTANT timestamptz := greatest(at, resumes_at, retry_at);
    policy CONSTANT text := CASE
        WHEN target.paused AND NOT recurring._catches_up(d.rule) THEN 'none'
        WHEN retry_at IS NOT NULL AND d.overlap = 'skip' THEN 'none'
        ELSE d.missed END;
BEGIN
    IF (SELECT o.paused FROM recurring._owners o WHERE o.owner = target.owner)
       OR (SELECT q.paused FROM recurring._queues q WHERE q.name = d.queue AND q.owner = target.owner) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT target.name, e.scheduled_for, e.starts_at, e.state
    FROM ((SELECT r.scheduled_for, greatest(r.due_at, at, retry_at, CASE WHEN r.origin <> 'manual' THEN resumes_at END),
                  CASE WHEN r.attempt = 0 THEN 'queued' ELSE 'retrying' END, r.origin IN ('manual', 'retry', 'backfill')
           FROM recurring._runs_at(target.owner, target.name, '{retrying,ready,waiting}') r LIMIT max_count)
          UNION ALL
          SELECT instant, greatest(instant + (d.rule).shift, free_at), NULL, false
          FROM unnest(recurring._expected_occurrences(target, d.rule, policy, free_at, until, max_count)) instant
          UNION ALL
          SELECT l.scheduled_for, greatest(max(l.happens_at), free_at), NULL, false
          FROM unnest(ends) l WHERE l.job = ANY (leaders)
          GROUP BY l.scheduled_for
          HAVING recurring._follows_at(target, l.scheduled_for)
             AND NOT EXISTS (SELECT FROM unnest(leaders) leader
                             WHERE leader <> ALL (array_agg(l.job))
                               AND recurring._run_for(target.owner, leader, l.scheduled_for, l.scheduled_for) IS NULL)
         ) e (scheduled_for, starts_at, state, by_hand)
    WHERE e.starts_at <= until AND (e.by_hand OR (e.starts_at > e.scheduled_for + d.start_within) IS NOT TRUE)
    ORDER BY e.starts_at, e.scheduled_for LIMIT max_count;
END $$;

CREATE FUNCTION recurring.forecast(
    name text, within interval DEFAULT '1 day', max_count integer DEFAULT 1000, owner name DEFAULT current_user
) RETURNS TABLE (scheduled_for timestamptz, starts_at timestamptz, state text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_steps CONSTANT integer := 50;
    who CONSTANT pg_catalog.name := owner;
    at CONSTANT timestamptz := recurring._now();
    until CONSTANT timestamptz := at + recurring._duration('within', within, true);
    target recurring._jobs;
    takes interval;
    ends recurring._expected[] := '{}'::recurring._expected[];
BEGIN
    IF (max_count BETWEEN 0 AND 100000) IS NOT TRUE THEN
        PERFORM recurring._refuse('max_count', max_count::text, 'it must be from 0 to 100,000', 'Ask for fewer.');
    END IF;
    -- The jobs before this one, each after all that it follows, and last the job itself.
    FOR target IN
        WITH RECURSIVE earlier(name, steps) AS (
            SELECT forecast.name COLLATE "C", 0
            UNION
            SELECT leader COLLATE "C", e.steps + 1
            FROM earlier e, LATERAL (SELECT unnest(recurring._leaders(j)) AS leader FROM recurring._jobs j
                                     WHERE j.name = e.name AND j.owner = who) l
            WHERE e.steps < max_steps
        )
        SELECT j.*
        FROM (SELECT e.name, max(e.steps) AS steps FROM earlier e GROUP BY e.name) e,
             LATERAL (SELECT * FROM recurring._jobs j WHERE j.name = e.name AND j.owner = who OFFSET 0) j
        ORDER BY e.steps DESC
    LOOP
        IF target.name = forecast.name THEN
            RETURN QUERY
            SELECT s.scheduled_for, s.happens_at, s.state
            FROM recurring._expected_starts(target, ends, at, until, max_count) s;
            RETURN;
        END IF;
        -- A run is taken to last as long as the median of the job's recent successes.
        SELECT coalesce(percentile_disc(0.5) WITHIN GROUP (ORDER BY h.finished_at - h.started_at), '0') INTO takes
        FROM (SELECT h.state, h.started_at, h.finished_at FROM recurring._history h
              WHERE h.job = target.name AND h.owner = who ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 9) h
        WHERE h.state = 'succeeded';
        ends := ends || ARRAY(
            SELECT ROW(target.name, s.scheduled_for, s.happens_at + takes, NULL)::recurring._expected
            FROM (SELECT s.scheduled_for, s.happens_at
                  FROM recurring._expected_starts(target, ends, at, until, max_count) s
                  UNION ALL
                  SELECT r.scheduled_for, r.started_at FROM recurring._runs_at(who, target.name, '{running}') r) s);
    END LOOP;
    PERFORM recurring._refuse_job('name', name, who);
END $$;
COMMENT ON FUNCTION recurring.forecast IS
    'When a job''s runs are expected to start, allowing for jitter, retries, pauses and the jobs before it. '
    'state is that of a run that already exists, and otherwise NULL.';
-- The findings of 57_health, for every owner that the caller sees.

-- An empty answer from a role that sees nobody's rows would pass for "all is well". Sequences have no row security, so
-- any role can tell whether there is anything to miss.
CREATE FUNCTION recurring._find_no_access(visible_owners name[]) RETURNS SETOF recurring._finding
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM recurring._owner_finding('no_access', 'warning',
        format('%I sees no owner''s jobs or runs, so their health is unknown.', current_user),
        format('Connect as their owner, or have the installer run: '
               'SELECT recurring.grant_access(%L, read_only => true).', current_user))
    WHERE NOT recurring._sees_all() AND (SELECT s.is_called FROM recurring._change_ids s)
      AND NOT EXISTS (SELECT FROM recurring._roles r WHERE r.name = ANY (visible_owners));
END;

CREATE FUNCTION recurring._health(only_problem text, only_job text, max_jobs integer, only_owner name)
RETURNS TABLE (problem text, severity text, job text, detail text, hint text, owner name, run_id bigint,
               run_count bigint, problem_count bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._now();
    wanted CONSTANT text[] :=
        CASE WHEN only_problem IS NULL THEN recurring._problem_names() ELSE ARRAY[only_problem] END;
    owners CONSTANT name[] := recurring._visible_owners();
BEGIN
    PERFORM recurring._check_at_least('max_jobs', max_jobs, 1) WHERE max_jobs IS NOT NULL;
    IF NOT wanted <@ recurring._problem_names() THEN
        PERFORM recurring._refuse('problem', only_problem, 'there is no such problem',
            format('Use one of: %s.', array_to_string(recurring._problem_names(), ', ')));
    ELSIF only_owner <> ALL (owners) THEN
        PERFORM recurring._check_owner(only_owner);
    END IF;

    IF 'no_access' = ANY (wanted) THEN
        RETURN QUERY
        SELECT f.problem, f.severity, f.job, f.detail, f.hint, current_user::name, f.run_id, f.run_count, f.total
        FROM recurring._find_no_access(owners) f;
    END IF;
    RETURN QUERY
    SELECT f.problem, f.severity, f.job, f.detail, f.hint, who, f.run_id, f.run_count, f.total
    FROM unnest(owners) who, recurring._owner_health(who, at, wanted, only_job, max_jobs) WITH ORDINALITY f
    WHERE who = coalesce(only_owner, who)
    ORDER BY f.severity, array_position(recurring._problem_names(), f.problem), who, f.ordinality;
END $$;

-- Only a function in SQL may have arguments and columns of the same names.
CREATE FUNCTION recurring.problems(
    problem text DEFAULT NULL, name text DEFAULT NULL, max_jobs integer DEFAULT 1000, owner name DEFAULT NULL
) RETURNS TABLE (problem text, severity text, job text, detail text, hint text, owner name, run_id bigint,
                 run_count bigint, problem_count bigint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT * FROM recurring._health(problem, name, max_jobs, owner);
END;
COMMENT ON FUNCTION recurring.problems IS
    'The rows of health for one problem, job or owner. It lists max_jobs jobs for each problem and owner, or with NULL '
    'all of them.';

CREATE VIEW recurring.health WITH (security_invoker) AS SELECT * FROM recurring.problems();
COMMENT ON VIEW recurring.health IS
    'What is wrong and what to do about it, the worst first, with one row for each problem and job. '
    'Empty when all is well.';
-- The tables swing between empty and full faster than their statistics follow, and a plan made for an empty table is
-- ruinous for a full one. Every query here has an index that fits, so plans are pinned to index scans and nested loops.
--
-- Each way in is pinned: that is each function that sets its search_path. The functions that it calls inherit the
-- settings. Those that run a job's SQL set nothing, or the job would inherit it too.
DO $$
DECLARE
    exempt CONSTANT name[] :=
        -- These read whole tables, or the system catalogs.
        '{upcoming, export, grant_access, revoke_access, reassign}'::name[]
        -- These read no table, and are called for each row.
        || '{next_occurrence, occurrences, describe, schedule_zone, instant, _description}'::name[];
    entry regprocedure;
BEGIN
    FOR entry IN
        SELECT p.oid FROM pg_proc p
        WHERE p.pronamespace = 'recurring'::regnamespace AND 'search_path=pg_catalog, pg_temp' = ANY (p.proconfig)
          AND p.proparallel <> 's' AND p.proname <> ALL (exempt)  -- PARALLEL SAFE marks those that read no table
    LOOP
        EXECUTE format(
            'ALTER ROUTINE %s SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
             SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan', entry);
    END LOOP;
END $$;
-- Letting roles in and out. Every function has its caller's rights, so a role needs the tables themselves; row-level
-- security then keeps it to its own rows. TRUNCATE would get past that, and is never granted.

CREATE FUNCTION recurring._privileges(read_only boolean) RETURNS TABLE (privileges text[], target text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    VALUES ('{USAGE}'::text[], 'SCHEMA recurring'), ('{EXECUTE}', 'ALL ROUTINES IN SCHEMA recurring')
    UNION ALL
    SELECT
        CASE
            WHEN read_only THEN '{SELECT}'
            WHEN relname = 'jobs' THEN '{SELECT, UPDATE, DELETE}'
            WHEN relkind = 'v' OR relname = '_refused_dumps' THEN '{SELECT}'
            WHEN relkind = 'S' THEN '{SELECT, USAGE}'
            ELSE '{SELECT, INSERT, UPDATE, DELETE}'
        END::text[],
        format('recurring.%I', relname)
    FROM pg_class
    WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'p', 'S', 'v')
      AND (read_only OR relname NOT IN ('_installers', '_every_row'));
END;

-- A grantee of an access control list, as GRANT and REVOKE name it.
CREATE FUNCTION recurring._grantee(role oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END;

CREATE FUNCTION recurring._grant(role name, read_only boolean, may_grant boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    allowed record;
BEGIN
    FOR allowed IN SELECT * FROM recurring._privileges(read_only) LOOP
        EXECUTE format('GRANT %s ON %s TO %I %s', array_to_string(allowed.privileges, ', '), allowed.target, role,
            CASE WHEN may_grant THEN 'WITH GRANT OPTION' END);
    END LOOP;
END $$;

-- The roles that were let in, and how. One that can both write and read every row counts as a writer.
CREATE FUNCTION recurring._admitted() RETURNS TABLE (grantee name, as_reader boolean)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT pg_get_userbyid(acl.grantee), bool_and(relname = '_every_row')
    FROM pg_class, aclexplode(relacl) AS acl
    WHERE relnamespace = 'recurring'::regnamespace AND acl.grantee NOT IN (0, relowner)
      AND (acl.privilege_type = 'INSERT' OR relname = '_every_row')
    GROUP BY acl.grantee;
END;

-- GRANT and REVOKE only warn when their caller lacks the right, and two at once fail instead of waiting.
CREATE FUNCTION recurring._begin_access_change(role name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_schema_privilege('recurring', 'USAGE WITH GRANT OPTION') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not change who has access to pg_recurring', recurring._shown(current_user)),
            HINT = 'Call it as the role that installed pg_recurring.';
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        PERFORM recurring._refuse('role', role, 'there is no such role',
            'Give the exact name of a role or a group. PUBLIC cannot be let in.',
            CASE WHEN role IS NULL THEN '22023' ELSE '42704' END);
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('pg_recurring access', 0));
END $$;

CREATE FUNCTION recurring.revoke_access(role name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner constant name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'recurring');
    others name[];
    are_readers boolean[];
    objects text;
BEGIN
    PERFORM recurring._begin_access_change(role);
    IF role = owner THEN
        PERFORM recurring._refuse('role', role, 'it owns the installation', 'To stop its jobs, use pause_all().');
    END IF;
    SELECT array_agg(grantee), array_agg(as_reader) INTO others, are_readers
    FROM recurring._admitted() WHERE grantee <> role;
    FOR objects IN SELECT target FROM recurring._privileges(read_only => true) LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %I CASCADE', objects, role);
    END LOOP;
    -- The rest matters only after a restore by another role, when both that role and the installer make grants.
    IF role IN (SELECT grantee FROM recurring._admitted()) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s was let in by another role', recurring._shown(role)),
            HINT = 'Call it as the role that let it in, or the one that restored the database.';
    END IF;
    IF pg_has_role(owner, 'USAGE') THEN
        DELETE FROM recurring._installers WHERE installer = role;
    END IF;
    PERFORM recurring._grant(other, is_reader)
    FROM (SELECT * FROM unnest(others, are_readers) EXCEPT SELECT * FROM recurring._admitted())
        AS lost_with_it (other, is_reader);
END $$;
COMMENT ON FUNCTION recurring.revoke_access IS
    'Shuts a role out. Its jobs and history stay, and no longer run. For the installer.';

CREATE FUNCTION recurring.grant_access(role name, read_only boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._begin_access_change(role);
    IF read_only IS NULL THEN
        PERFORM recurring._refuse('read_only', NULL, 'it must be true or false', 'Leave it out for false.');
    ELSIF read_only AND pg_has_role(role, (SELECT nspowner FROM pg_namespace WHERE nspname = 'recurring'), 'USAGE') THEN
        PERFORM recurring._refuse('role', role, 'it has the rights of the installation''s owner',
            'Make a role of its own for reading.');
    ELSIF (role, NOT read_only) IN (SELECT * FROM recurring._admitted()) THEN
        PERFORM recurring.revoke_access(role);
    END IF;
    PERFORM recurring._grant(role, read_only);
    IF NOT read_only AND recurring._orphaned(role) THEN
        PERFORM recurring._free_name(role);
    END IF;
END $$;
COMMENT ON FUNCTION recurring.grant_access IS
    'Lets a role, and the roles that inherit from it, keep jobs of their own; or, with read_only, see every owner''s '
    'and change nothing. For the installer.';
-- A dump holds CREATE EXTENSION without an owner, so whoever restores it comes to own every object. The installer's
-- rights were those of an owner, which no dump records, and a grant made by this script would count as initial and be
-- left out too. So its name is dumped as a row, and loading that row gives the access back.
CREATE FUNCTION recurring._readmit_installer() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.version IS DISTINCT FROM '0.2.0' THEN
        PERFORM recurring._refuse_dump(coalesce(NEW.version, '0.1.0'));
    ELSIF EXISTS (SELECT FROM recurring._installers WHERE installer = NEW.installer) THEN
        RETURN NULL;  -- Restored by the same role: the installation has just put its name here.
    END IF;
    PERFORM recurring._grant(rolname, read_only, may_grant => true)
    FROM pg_roles, unnest('{false, true}'::boolean[]) AS read_only WHERE rolname = NEW.installer;
    RETURN NEW;
END $$;

CREATE TRIGGER readmit BEFORE INSERT ON recurring._installers
FOR EACH ROW EXECUTE FUNCTION recurring._readmit_installer();
-- Also when logical replication brings the row.
ALTER TABLE recurring._installers ENABLE ALWAYS TRIGGER readmit;
-- Takes back whatever ALTER DEFAULT PRIVILEGES, or an adopted schema, gave away. Functions stay executable: they have
-- their caller's rights, and a role that may read everything needs them to read the views.
DO $$  -- only when installing
DECLARE
    stray record;
BEGIN
    FOR stray IN
        SELECT DISTINCT target, recurring._grantee(grantee) AS role
        FROM (
            SELECT 'SCHEMA recurring', nspowner, nspacl FROM pg_namespace WHERE nspname = 'recurring'
            UNION ALL
            SELECT oid::regclass::text, relowner, relacl FROM pg_class WHERE relnamespace = 'recurring'::regnamespace
        ) AS objects (target, owner, acl), aclexplode(acl)
        WHERE grantee <> owner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', stray.target, stray.role);
    END LOOP;
END $$;
-- An upgrade makes the functions anew, and may add tables and views. This gives them their grants:
--
--   * A function gets those of the earlier function of that name.
--   * Any other new object gets what a role had on most objects of its kind, as far as grant_access would give it.
--   * What ALTER DEFAULT PRIVILEGES gave away is taken back.
--
-- It is a deferred trigger because a GRANT inside an extension's script makes the object's privileges initial ones,
-- which dumps leave out. sql/upgrade notes the earlier grants, and sets it off.
CREATE FUNCTION recurring._restore_grants() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    noted constant jsonb := nullif(current_setting('recurring.grants_before_upgrade', true), '')::jsonb;
    statement text;
BEGIN
    FOR statement IN
        WITH earlier AS (
            SELECT * FROM jsonb_to_recordset(noted) AS e (oid oid, kind "char", name name, ours boolean, grants jsonb)
        ), added (oid, kind, name, target, owner, acl) AS (
            SELECT oid, relkind, relname, oid::regclass::text, relowner, relacl FROM pg_class
            WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'S', 'v')
              AND oid NOT IN (SELECT oid FROM earlier WHERE kind <> 'f')
            UNION ALL
            SELECT oid, 'f', proname, 'ROUTINE ' || oid::regprocedure::text, proowner,
                   coalesce(proacl, acldefault('f', proowner))
            FROM pg_proc
            WHERE pronamespace = 'recurring'::regnamespace AND oid NOT IN (SELECT oid FROM earlier WHERE kind = 'f')
        ), groups AS (
            -- Each object counts for its kind, with a NULL name, and a function also for its name.
            SELECT e.oid, e.kind, g.name, e.grants, count(*) OVER (PARTITION BY e.kind, g.name) AS size
            FROM earlier e, unnest(ARRAY[NULL, e.name]) AS g (name)
            WHERE e.ours AND (g.name IS NULL OR e.kind = 'f')
        ), usual AS (
            SELECT kind, name, grantee, privilege, count(DISTINCT oid) FILTER (WHERE may_grant) * 2 > size AS may_grant
            FROM groups, jsonb_to_recordset(grants) AS g (grantee oid, privilege text, may_grant boolean)
            GROUP BY kind, name, size, grantee, privilege
            HAVING count(DISTINCT oid) * 2 > size
        )
        SELECT text FROM (
            SELECT 1, format('REVOKE ALL ON %s FROM %s', a.target,
                             string_agg(DISTINCT recurring._grantee(acl.grantee), ', '))
            FROM added a, aclexplode(a.acl) AS acl
            WHERE acl.grantee <> a.owner
            GROUP BY a.target
            UNION ALL
            SELECT 2, format('GRANT %s ON %s TO %s %s', u.privilege, a.target,
                             string_agg(recurring._grantee(u.grantee), ', '),
                             CASE WHEN u.may_grant THEN 'WITH GRANT OPTION' END)
            FROM added a
            LEFT JOIN (SELECT DISTINCT kind, name FROM groups) namesake USING (kind, name)
            JOIN usual u ON u.kind = a.kind AND coalesce(u.name, '') = coalesce(namesake.name, '')
            WHERE a.kind = 'f'
               OR (a.target, u.privilege) IN (SELECT target, unnest(privileges) FROM recurring._privileges(false))
               OR (a.target, u.privilege) IN (SELECT target, unnest(privileges) FROM recurring._privileges(true))
                  AND u.may_grant  -- An installer after a restore, who must be able to let readers in.
            GROUP BY a.target, u.privilege, u.may_grant
        ) AS statements (phase, text)
        WHERE noted IS NOT NULL
        ORDER BY phase
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM set_config('recurring.grants_before_upgrade', '', true);
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER restore_grants AFTER UPDATE OF version ON recurring._installers
INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION recurring._restore_grants();
-- pg_dump leaves out an extension's rows and sequence values unless they are registered. Those of a plain installation
-- are dumped like any others.
DO $$
DECLARE
    dumped oid;
BEGIN
    -- A statement for each, because each call updates the extension's row.
    FOR dumped IN
        SELECT c.oid
        FROM pg_extension e
        JOIN pg_depend d ON (d.refclassid, d.refobjid) = (e.tableoid, e.oid) AND d.deptype = 'e'
        JOIN pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
        WHERE e.extname = 'pg_recurring' AND c.relkind IN ('r', 'S')
        ORDER BY c.relname
    LOOP
        -- Loading a row of _installers lets that role in, so leave out a name that has passed to another role.
        PERFORM pg_extension_config_dump(dumped, CASE dumped WHEN 'recurring._installers'::regclass THEN
            'WHERE has_schema_privilege(to_regrole(quote_ident(installer)), ''recurring'', ''USAGE WITH GRANT OPTION'')'
            ELSE '' END);
    END LOOP;
END $$;
-- Logical replication brings rows but not sequences, so a copy would hand out ids that are taken. There, and only
-- there, these triggers keep each sequence ahead of the ids that arrive.

-- Its arguments are the sequence and the column. It leaps well ahead, so that it is seldom called.
CREATE FUNCTION recurring._keep_sequence_ahead() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    counter constant regclass := TG_ARGV[0];
    id constant bigint := (to_jsonb(NEW) ->> TG_ARGV[1])::bigint;
    -- Several tables are copied at once, each in one long transaction.
    lock_key constant bigint := recurring._lock_key('sequences', '');
BEGIN
    PERFORM pg_advisory_lock(lock_key);
    PERFORM setval(counter, greatest(id + 1000, pg_sequence_last_value(counter)));
    PERFORM pg_advisory_unlock(lock_key);
    RETURN NEW;
END $$;

DO $$
DECLARE
    id record;
BEGIN
    FOR id IN
        SELECT t AS on_table, a.attname AS in_column, format('recurring.%I', counter) AS counter,
               'keep_ahead_of_' || a.attname AS trigger_name
        FROM recurring._owned_tables() AS t
        JOIN pg_attribute a ON a.attrelid = t
        JOIN (VALUES ('job_id', '_job_ids'), ('run_id', '_run_ids'), ('tick_id', '_tick_ids'),
                     ('change_id', '_change_ids'), ('definition_id', '_change_ids')) AS ids (attname, counter)
            USING (attname)
        -- The others only repeat ids that are in these.
        WHERE t = ANY ('{recurring._definitions, recurring._runs, recurring._history, recurring._changes,
                         recurring._ticks}'::regclass[])
    LOOP
        EXECUTE format('CREATE TRIGGER %I BEFORE INSERT ON %s FOR EACH ROW
                        WHEN (NEW.%I > coalesce(pg_sequence_last_value(%4$L), 0))
                        EXECUTE FUNCTION recurring._keep_sequence_ahead(%4$L, %3$L)',
                       id.trigger_name, id.on_table, id.in_column, id.counter);
        EXECUTE format('ALTER TABLE %s ENABLE REPLICA TRIGGER %I', id.on_table, id.trigger_name);
    END LOOP;
END $$;
