-- Whoever owns the schema can replace anything in it, and so act as every role that uses it. Hence only a new schema
-- will do, or an empty one of the installer's own.
DO $$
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

CREATE FUNCTION recurring.version() RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '0.1.0';
COMMENT ON FUNCTION recurring.version IS 'The installed version of pg_recurring.';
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
-- A parsed schedule. It is stored with each job and compared through its text form, so it holds nothing whose output
-- depends on a setting, and a part that does not apply or restricts nothing is NULL, which takes no room.
CREATE TYPE recurring._timing AS (
    kind text,             -- 'cron', 'window' or 'interval'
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
    every_months integer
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

-- The bit of a month's first business day (direction 1) or of its last (-1); 0 if it has none.
CREATE FUNCTION recurring._business_day(first date, length integer, direction integer, holidays date[]) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    place integer := CASE direction WHEN 1 THEN 0 ELSE length - 1 END;
BEGIN
    WHILE place BETWEEN 0 AND length - 1 LOOP
        IF date_part('isodow', first + place) <= 5 AND NOT recurring._is_holiday(first + place, holidays) THEN
            RETURN 1::bigint << place;
        END IF;
        place := place + direction;
    END LOOP;
    RETURN 0;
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
        IF t.days >> 62 <> 0 THEN
            by_day := by_day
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

-- The first wall-clock time from "wall" on that a cron schedule or a window names, on a clock that never changes.
-- A window must have either times or a repeat here, not both.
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
-- Asking a timing. "anchor" matters to intervals only. "holidays" is NULL, or sorted and without repeats.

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
        IF t.kind = 'interval' THEN
            due := recurring._next_step(t, after, coalesce(anchor, after));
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
    RETURN CASE WHEN t.kind = 'cron' AND t.seconds IS DISTINCT FROM 1 THEN 1 ELSE least(t.every_seconds, 60) END;
END $$;
-- The times of each day that a timing allows, in seconds, sorted. NULL if its days are not all alike.
CREATE FUNCTION recurring._times_of_day(t recurring._timing) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF t.kind = 'interval' OR t.closes >= 86400 THEN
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

-- The same as _series, but a day at a time if a day has many occurrences.
CREATE FUNCTION recurring._long_series(
    t recurring._timing, after timestamptz, until timestamptz, max_count integer, anchor timestamptz, holidays date[]
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    times integer[] := recurring._times_of_day(t);
    dense boolean := coalesce(cardinality(times) >= 8, t.every_seconds <= 10800 AND t.times IS NULL, false);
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
        rest := (recurring._rest_of_day(t, times, second))[:max_count];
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
        WHEN 'day' THEN '1 to 31, -31 to -1, L, LW or FW'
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
            WHEN unit = 'day' AND item ~ '^[0-9]+w$' THEN 'Only FW and LW, the first and last business day, are known.'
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
        t.days := recurring._cron_field(schedule, recurring._without_and(day), 'day', 1, 31, name);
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
        ELSIF (cardinality(words) >= 5 AND words[1] !~* '^(@?every$|[["''])' AND words[2] !~* '^[a-z]{4}')
            IS NOT TRUE
        THEN
            PERFORM recurring._refuse_form(schedule COLLATE "C", lower(array_to_string(words, ' ')));
        END IF;
    END IF;
    RETURN recurring._parse_cron(schedule COLLATE "C", words, time_zone, name);
END $$;

-- Refuses a text that has none of the three forms, with a guess at what was meant.
CREATE FUNCTION recurring._refuse_form(schedule text, spelled text) RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    clock text[] := regexp_match(left(spelled, 20), '^([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?$');
    problem text := 'it is not cron, a JSON window or an interval';
    hint text := 'Write cron such as "0 3 * * *", an interval such as "5 minutes", '
        'or a window such as {"dow": [1], "time": ["03:00"]}.';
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
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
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
CREATE FUNCTION recurring._describe_days(days bigint) RETURNS text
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
    days text := recurring._describe_days(t.days);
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
BEGIN
    IF recurring._names_no_instant(schedule) THEN
        RETURN NULL;
    END IF;
    after := coalesce(after, recurring._now());
    RETURN recurring._next(recurring._parse(schedule, time_zone, name),
        greatest(after, start_at - interval '1 microsecond'), coalesce(start_at, after), NULL);
END $$;
COMMENT ON FUNCTION recurring.next_occurrence IS
    'The first instant that a schedule names, strictly after "after" and not before start_at. NULL if there is none.';

CREATE FUNCTION recurring.occurrences(
    schedule text, after timestamptz DEFAULT recurring._now(), max_count integer DEFAULT 10,
    time_zone text DEFAULT NULL, start_at timestamptz DEFAULT NULL, name text DEFAULT NULL
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (max_count BETWEEN 0 AND 1000000) IS NOT TRUE THEN
        PERFORM recurring._refuse('max_count', max_count::text, 'it must be from 0 to 1000000',
            'For more, ask again with the last instant as "after".');
    ELSIF recurring._names_no_instant(schedule) THEN
        RETURN;
    END IF;
    after := coalesce(after, recurring._now());
    RETURN QUERY SELECT * FROM recurring._series(recurring._parse(schedule, time_zone, name),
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

-- Whether the SQL can run inside one transaction.
--
-- REINDEX and CLUSTER of one table are refused there only if it is partitioned, which the text does not tell. A job of
-- nothing but such upkeep is harmless to repeat, so it runs outside. Beside other work they keep the job atomic.
CREATE FUNCTION recurring._transactional(sql text) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF recurring._is_one_query(sql) THEN
        RETURN true;
    END IF;
    RETURN (
        SELECT NOT coalesce(
            bool_or(recurring._needs_own_transaction(statement, words, outline))
            OR bool_or(verb IN ('reindex', 'cluster'))
                AND bool_and(verb IN ('reindex', 'cluster', 'analyze', 'analyse')),
            false)
        FROM recurring._split(sql), split_part(outline, ' ', 1) AS verb);
END $$;
-- What PL/pgSQL can do with one statement:
--   'rows'   it returns rows, and can be opened as a cursor
--   'into'   it is SELECT ... INTO a table, which EXECUTE refuses
--   'plain'  anything else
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
    anchor   timestamptz,        -- of an interval; the instant of a one-off job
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

    -- As given.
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
    rerun_lost      boolean NOT NULL,
    transactional   boolean,
    jitter          interval,
    except_calendar text,
    after           text,
    on_failure      text,
    comment         text,
    key             text COLLATE "C",
    run_id          bigint,  -- the run that the key stands for

    -- Derived.
    rule            recurring._rule,
    rule_hash       integer,  -- only brings equal rules together in a sort
    in_transaction  boolean NOT NULL,
    shape           text,     -- of a single statement, see _shape; NULL for several
    lane            text COLLATE "C" NOT NULL,  -- who can run it: 'handler', 'sql' (an agent) or 'inline' (work() too)
    route           text COLLATE "C"            -- lane, queue and handler as one key
);
CREATE UNIQUE INDEX _definitions_key ON recurring._definitions (definition_id, owner COLLATE "POSIX");
ALTER TABLE recurring._definitions REPLICA IDENTITY USING INDEX _definitions_key;
CREATE INDEX _definitions_by_name ON recurring._definitions (name, owner) WHERE name IS NOT NULL;
CREATE INDEX _definitions_by_route ON recurring._definitions (owner, route) WHERE in_force;
CREATE UNIQUE INDEX _definitions_by_key ON recurring._definitions (key, owner) WHERE key IS NOT NULL;

-- A job's narrow, changing part. The cursor, next_run_at, is what keeps an occurrence from running twice; history
-- plays no part in that. The lock on this row guards the cursor and the order of the job's runs.
CREATE TABLE recurring._jobs (
    job_id        bigint NOT NULL,
    definition_id bigint NOT NULL,
    next_run_at   timestamptz,           -- the first occurrence after "since"
    due_at        timestamptz,           -- when a tick should look: next_run_at plus jitter
    since         timestamptz NOT NULL,
    last_at       timestamptz,           -- the last occurrence that was enqueued or skipped
    run_count     bigint NOT NULL,
    max_runs      bigint NOT NULL,       -- the largest bigint when there is no limit
    since_offset  integer NOT NULL,      -- the zone's offset at "since" when it was stored, see _expected_next
    plain_for     integer NOT NULL,      -- for these seconds after due_at, what is due is just next_run_at
    paused        boolean NOT NULL,
    held          boolean NOT NULL,      -- due, but behind an unfinished run; that run's event lets it go
    disposable    boolean NOT NULL,      -- a one-off job with a start_at, which pruning removes in the end
    passive       boolean NOT NULL,      -- manual, or "after" another: it has no cursor, and never finishes
    owner         name NOT NULL,
    name          text COLLATE "C" NOT NULL,
    source        text COLLATE "C",
    after         text COLLATE "C",
    on_failure    text COLLATE "C",
    calendar      text COLLATE "C",
    ran_ahead     timestamptz[],         -- sorted; run early, under a wrong clock or an older calendar
    tick_error    text
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on);
CREATE UNIQUE INDEX _jobs_key ON recurring._jobs (job_id, owner COLLATE "POSIX");
ALTER TABLE recurring._jobs REPLICA IDENTITY USING INDEX _jobs_key;
CREATE UNIQUE INDEX _jobs_by_name ON recurring._jobs (name, owner) WHERE name IS NOT NULL;
CREATE INDEX _jobs_due ON recurring._jobs (owner, due_at) WHERE NOT paused AND NOT held AND run_count < max_runs;
CREATE INDEX _jobs_by_source ON recurring._jobs (source, owner) WHERE source IS NOT NULL;
CREATE INDEX _jobs_by_after ON recurring._jobs (after, owner) WHERE after IS NOT NULL;
CREATE INDEX _jobs_by_on_failure ON recurring._jobs (on_failure, owner) WHERE on_failure IS NOT NULL;
CREATE INDEX _jobs_by_calendar ON recurring._jobs (calendar, owner) WHERE calendar IS NOT NULL;
CREATE INDEX _jobs_in_error ON recurring._jobs (owner) WHERE tick_error IS NOT NULL;
CREATE INDEX _jobs_disposable ON recurring._jobs (owner, since) WHERE disposable AND next_run_at IS NULL;

CREATE TABLE recurring._calendars (
    owner name NOT NULL,
    name  text COLLATE "C" NOT NULL,
    dates date[] NOT NULL,  -- sorted, without repeats

    PRIMARY KEY (name, owner)
);
CREATE SEQUENCE recurring._run_ids;

-- Unfinished runs. A finished one moves to _history.
CREATE TABLE recurring._runs (
    run_id        bigint NOT NULL DEFAULT nextval('recurring._run_ids'),
    running_id    bigint,                -- run_id again, while it is running
    job_id        bigint,
    definition_id bigint NOT NULL,
    scheduled_for timestamptz NOT NULL,
    due_at        timestamptz NOT NULL,  -- not before this; also its place in line
    enqueued_at   timestamptz NOT NULL,
    tick_id       bigint,
    retry_of      bigint,
    ready_at      timestamptz,
    expires_at    timestamptz,           -- the end of the grace of a missed => 'skip' run
    started_at    timestamptz,
    attempt       integer NOT NULL DEFAULT 0,
    failures      integer NOT NULL DEFAULT 0,
    losses        integer NOT NULL DEFAULT 0,
    conflicts     integer NOT NULL DEFAULT 0,  -- serialization failures and deadlocks
    priority      integer,
    rerun_lost    boolean,
    behind        boolean NOT NULL DEFAULT false,  -- backfilled: it goes after scheduled runs
    quiet         boolean NOT NULL DEFAULT false,  -- made by on_failure: it sets off no other run
    turn          boolean NOT NULL DEFAULT false,  -- the one run of its job that may be ready or running
    token         uuid,
    owner         name NOT NULL,
    job           text COLLATE "C",
    origin        text NOT NULL,
    stage         text COLLATE "C" NOT NULL DEFAULT 'held',  -- held or retrying, then ready, then running
    queue         text COLLATE "C",
    lane          text COLLATE "C",      -- set only while ready: this is what puts a run in the claim index
    handler       text COLLATE "C",
    enqueued_by   text NOT NULL,
    agent         text,
    args          jsonb,                 -- in place of the definition's

    CONSTRAINT only_a_running_run_has_a_token CHECK ((stage = 'running') = (token IS NOT NULL)),
    CONSTRAINT only_a_ready_run_can_be_claimed CHECK ((stage = 'ready') = (lane IS NOT NULL))
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE UNIQUE INDEX _runs_key ON recurring._runs (run_id, owner COLLATE "POSIX");
ALTER TABLE recurring._runs REPLICA IDENTITY USING INDEX _runs_key;
CREATE INDEX _runs_to_claim ON recurring._runs (owner, queue, lane, priority, behind, due_at, run_id)
    WHERE lane IS NOT NULL;
CREATE INDEX _runs_by_job ON recurring._runs (job, owner, stage, behind, due_at, run_id) WHERE job IS NOT NULL;
-- How a job's own transaction finds its run. Reading the key, into which its followers' runs go, would make
-- serializable jobs abort each other.
CREATE INDEX _runs_running ON recurring._runs (running_id) WHERE running_id IS NOT NULL;
-- By name, not by id: a job that is unscheduled and scheduled again still waits for its earlier self.
CREATE UNIQUE INDEX _runs_one_at_a_time ON recurring._runs (job, owner) WHERE turn;

-- Leases and cancel requests stand apart from their runs. Were the run's row updated while its job is at work, a job
-- above READ COMMITTED could never complete.
CREATE TABLE recurring._leases (
    token      uuid NOT NULL,
    run_id     bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    inline     boolean NOT NULL,  -- held by work(), which cannot renew it: it lasts as long as that backend is at work
    owner      name NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE UNIQUE INDEX _leases_key ON recurring._leases (token, owner COLLATE "POSIX");
ALTER TABLE recurring._leases REPLICA IDENTITY USING INDEX _leases_key;
CREATE INDEX _leases_by_expiry ON recurring._leases (owner, expires_at) WHERE expires_at > '-infinity';

CREATE TABLE recurring._cancel_requests (
    run_id bigint NOT NULL,
    owner  name NOT NULL,

    PRIMARY KEY (run_id, owner)
);

-- "Look at this job or run again, from wake_at on." Inserting here conflicts with nobody, so any transaction at any
-- isolation level can leave the rest to _settle. An event too many is harmless.
CREATE TABLE recurring._events (
    wake_at timestamptz NOT NULL DEFAULT '-infinity',
    run_id  bigint,
    token   uuid,  -- a lease that has ended
    owner   name NOT NULL,
    job     text COLLATE "C"
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX _events_by_time ON recurring._events (owner, wake_at);
ALTER TABLE recurring._events REPLICA IDENTITY FULL;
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
    behind        boolean NOT NULL,
    quiet         boolean NOT NULL,
    unresolved    boolean NOT NULL,  -- a job's failure that health reports and pruning keeps
    token         uuid,
    owner         name NOT NULL,
    job           text COLLATE "C",
    origin        text NOT NULL,
    state         text NOT NULL,
    enqueued_by   text NOT NULL,
    agent         text,
    args          jsonb,
    output        text,
    error         text
);
CREATE UNIQUE INDEX _history_key ON recurring._history (run_id, owner COLLATE "POSIX");
ALTER TABLE recurring._history REPLICA IDENTITY USING INDEX _history_key;
CREATE INDEX _history_by_job ON recurring._history (job, owner, finished_at, run_id) WHERE job IS NOT NULL;
CREATE INDEX _history_by_time ON recurring._history (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX _history_to_prune ON recurring._history (owner, finished_at, run_id) WHERE finished_at > '-infinity';
-- Always empty. It lets "runs WHERE finished_at IS NULL" pass over the history.
CREATE INDEX _history_unfinished ON recurring._history (run_id) WHERE finished_at IS NULL;
CREATE INDEX _history_unresolved ON recurring._history (owner, job COLLATE "POSIX") WHERE unresolved;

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
    error         text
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

    CONSTRAINT a_range_runs_forward CHECK (first_occurrence <= last_occurrence)
);
CREATE INDEX _skips_by_job ON recurring._skips (job, owner, last_occurrence) WHERE job IS NOT NULL;
CREATE INDEX _skips_to_prune ON recurring._skips (owner, recorded_at) WHERE recorded_at > '-infinity';
ALTER TABLE recurring._skips REPLICA IDENTITY FULL;

CREATE TABLE recurring._ticks (
    tick_id   bigint NOT NULL,
    ticked_at timestamptz NOT NULL,
    enqueued  integer NOT NULL,
    owner     name NOT NULL,
    agent     text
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
-- Rows appear on first use and the defaults are in code: rows from the install script would collide with a dump's.
CREATE TABLE recurring._owners (
    owner        name PRIMARY KEY,
    paused       boolean NOT NULL DEFAULT false,
    test_clock   boolean NOT NULL DEFAULT false,
    keep_forever boolean NOT NULL DEFAULT false,
    keep_history interval
);

-- How far the background work of ticks has come, and what pruning has removed.
CREATE TABLE recurring._sweeps (
    owner            name PRIMARY KEY,
    swept_at         timestamptz NOT NULL DEFAULT '-infinity',
    next_sweep_at    timestamptz NOT NULL DEFAULT '-infinity',
    reviewed_job_id  bigint NOT NULL DEFAULT 0,
    pass_started_at  timestamptz NOT NULL DEFAULT '-infinity',  -- of pruning's pass through the history
    passed_at        timestamptz NOT NULL DEFAULT '-infinity',
    passed_run_id    bigint NOT NULL DEFAULT 0,
    pruned_finished  timestamptz,  -- the latest finished_at of a job's run that was pruned
    pruned_scheduled timestamptz,  -- the latest scheduled_for of one
    pruned_one_off   timestamptz   -- the latest start_at of a pruned one-off job
);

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
    alive_until timestamptz NOT NULL,

    PRIMARY KEY (owner, agent)
) WITH (fillfactor = 50);
-- A role has the rows of the roles whose privileges it inherits. The comparison comes first because it is cheap and
-- usually settles it. to_regrole gives NULL for a dropped role, where pg_has_role on the name would raise an error for
-- everyone. 'MEMBER' would also let in a NOINHERIT member.
DO $$
DECLARE
    owned regclass;
BEGIN
    FOREACH owned IN ARRAY ARRAY[
        'recurring._definitions', 'recurring._jobs', 'recurring._calendars', 'recurring._runs', 'recurring._leases',
        'recurring._cancel_requests', 'recurring._events', 'recurring._history', 'recurring._attempts',
        'recurring._skips', 'recurring._ticks', 'recurring._changes', 'recurring._owners', 'recurring._sweeps',
        'recurring._agents'
    ]::regclass[] LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', owned);
        EXECUTE format(
            'CREATE POLICY own_rows ON %s
             USING (owner = current_user OR pg_has_role(to_regrole(quote_ident(owner)), ''USAGE''))', owned);
    END LOOP;
END $$;
-- Who is calling, and what time it is for them.

-- What a dropped role had is left to whoever can still see it, which is the installer or a superuser.
CREATE FUNCTION recurring._check_owner(who name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF to_regrole(quote_ident(who)) IS NULL THEN
        IF NOT (EXISTS (SELECT FROM recurring._definitions d WHERE d.owner = who)
                OR EXISTS (SELECT FROM recurring._calendars c WHERE c.owner = who)) THEN
            PERFORM recurring._refuse('owner', who, 'there is no such role', 'Leave it out for the current role.',
                '42704');
        END IF;
    ELSIF NOT pg_has_role(who, 'USAGE') THEN
        PERFORM recurring._refuse('owner', who, format('%I does not inherit its privileges', current_user),
            'Connect as that role. In UPDATE or DELETE, add "AND owner = current_user".', '42501');
    END IF;
END $$;

-- Every function that writes starts here: it checks that the caller may act for the owner, and returns the time.
CREATE FUNCTION recurring._enter(who name) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    IF who IS DISTINCT FROM current_user THEN
        PERFORM recurring._check_owner(who);
    END IF;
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

-- The owners whose rows the caller sees. Naming them lets a query use the indexes that start with the owner.
CREATE FUNCTION recurring._visible_owners() RETURNS name[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF row_security_active('recurring._jobs') THEN
        RETURN ARRAY(SELECT r.rolname FROM pg_roles r
            WHERE NOT starts_with(r.rolname, 'pg_') AND pg_has_role(r.oid, 'USAGE'));
    END IF;
    RETURN ARRAY(
        WITH RECURSIVE with_jobs(owner) AS (
            SELECT ''::name
            UNION ALL
            SELECT (SELECT d.owner FROM recurring._definitions d WHERE d.in_force AND d.owner > w.owner
                    ORDER BY d.owner LIMIT 1)
            FROM with_jobs w WHERE w.owner IS NOT NULL)
        SELECT w.owner FROM with_jobs w WHERE w.owner <> ''
        UNION
        SELECT r.rolname FROM pg_roles r WHERE NOT starts_with(r.rolname, 'pg_'));
END $$;

-- NOTIFY takes a cluster-wide lock at commit, so it is sent only if no poll is sure to come first.
CREATE FUNCTION recurring._wake_agents(due timestamptz, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF due <= at + interval '1 minute' THEN
        NOTIFY pg_recurring;
    END IF;
END $$;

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

-- An advisory lock key for one purpose and one owner in this database.
CREATE FUNCTION recurring._lock_key(purpose text, who name) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended('pg_recurring ' || purpose || ' ' || who::text, 0);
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
-- A job's rule as a series of instants: the calendar, plus one-off jobs, end_at and the "missed" policy.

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

CREATE FUNCTION recurring._names(rule recurring._rule, instant timestamptz, holidays date[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN recurring._first_after(rule, instant - interval '1 microsecond', holidays) IS NOT DISTINCT FROM instant;

-- Up to max_count occurrences, from "first", which is one, to "until".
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

-- What becomes of the occurrences from a cursor up to a horizon.
CREATE TYPE recurring._advance AS (
    runs        timestamptz[],
    skip_first  timestamptz,
    skip_last   timestamptz,
    last_at     timestamptz,
    last_offset integer,
    following   timestamptz
);

-- The policy is one of those of "missed", or 'none' to skip them all. Only 'all' walks, and no further than max_count.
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

-- Where a cursor belongs under the zone rules of today. If they have changed so that the wall-clock time last dealt
-- with now lies later, the search starts there: 07:00 must not run again an hour after it ran.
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
-- Small questions about one job or run, each answered from an index.

-- A job's runs at some stages. Given "stage IN (...)", PostgreSQL 15 and 16 may read the job's whole line instead.
CREATE FUNCTION recurring._runs_at(
    who name, job_name text, stages text[], behinds boolean[] DEFAULT '{false,true}',
    due_by timestamptz DEFAULT 'infinity'
) RETURNS SETOF recurring._runs
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.* FROM unnest(stages) at_stage, unnest(behinds) is_behind, LATERAL (
        SELECT * FROM recurring._runs r
        WHERE r.job = job_name AND r.owner = who AND r.stage = at_stage AND r.behind = is_behind AND r.due_at <= due_by
        OFFSET 0) r;
END;

CREATE FUNCTION recurring._cancel_requested(who name, asked_of bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM recurring._cancel_requests c WHERE c.run_id = asked_of AND c.owner = who);
END $$;

-- The job's last run that came to a result. NULL if that was a backfill, which says nothing about the present.
CREATE FUNCTION recurring._last_result(who name, job_name text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN NOT h.behind THEN h.run_id END FROM recurring._history h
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
-- How runs leave _runs, and what their end sets off.

-- Moves the run that holds a token to the history, or with no token one that is not running. Returns whether there was
-- one. It updates no row and inserts into no index that a job's own transaction reads, so serializable jobs do not
-- abort each other here.
CREATE FUNCTION recurring._finish(
    who name, ended_run bigint, held_token uuid, end_state text, end_output text, end_error text, at timestamptz,
    began timestamptz DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
    followed boolean;
BEGIN
    IF held_token IS NULL THEN
        DELETE FROM recurring._runs r WHERE r.run_id = ended_run AND r.owner = who AND r.token IS NULL
        RETURNING * INTO run;
    ELSE
        DELETE FROM recurring._runs r WHERE r.running_id = ended_run AND r.owner = who AND r.token = held_token
        RETURNING * INTO run;
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO recurring._history (
        run_id, job_id, definition_id, scheduled_for, enqueued_at, started_at, finished_at, tick_id, retry_of, attempt,
        behind, quiet, unresolved, token, owner, job, origin, state, enqueued_by, agent, args, output, error)
    VALUES (run.run_id, run.job_id, run.definition_id, run.scheduled_for, run.enqueued_at,
            coalesce(began, run.started_at), at, run.tick_id, run.retry_of, run.attempt, run.behind, run.quiet,
            end_state = 'failed' AND run.job IS NOT NULL, held_token, who, run.job, run.origin, end_state,
            run.enqueued_by, run.agent, run.args, end_output, end_error);
    INSERT INTO recurring._events (owner, job, token) VALUES (who, run.job, held_token)
    RETURNING (SELECT true FROM recurring._jobs j WHERE j.after = run.job AND j.owner IS NOT DISTINCT FROM who LIMIT 1)
    INTO followed;
    IF followed AND end_state = 'succeeded' AND NOT run.quiet THEN
        PERFORM recurring._start_followers(who, run.job, run.scheduled_for, run.behind, at);
    END IF;
    RETURN true;
END $$;

-- Adds a run to a job's line, without a lock: _settle decides when it may start.
CREATE FUNCTION recurring._add_run(
    target recurring._jobs, run_origin text, run_for timestamptz, at timestamptz, run_args jsonb DEFAULT NULL,
    is_behind boolean DEFAULT false, is_quiet boolean DEFAULT false, retried bigint DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    added bigint;
BEGIN
    INSERT INTO recurring._runs AS r (
        owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, args, behind, quiet,
        retry_of)
    VALUES (target.owner, target.job_id, target.name, target.definition_id, run_origin, run_for, least(run_for, at), at,
            current_user, run_args, is_behind, is_quiet, retried)
    RETURNING r.run_id INTO added;
    INSERT INTO recurring._events (owner, job, run_id) VALUES (target.owner, target.name, added);
    NOTIFY pg_recurring;
    RETURN added;
END $$;

-- Whether start_at, end_at and except_calendar let an "after" job run for an instant.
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

CREATE FUNCTION recurring._start_followers(who name, leader text, run_for timestamptz, behind boolean, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._add_run(j, 'after', run_for, at, is_behind => behind)
    FROM recurring._jobs j
    WHERE j.after = leader AND j.owner IS NOT DISTINCT FROM who AND recurring._follows_at(j, run_for);
END $$;

-- The settings fix how the failed run's times are written in JSON.
CREATE FUNCTION recurring._report_failure(failed recurring._runs, reporter text, at timestamptz) RETURNS void
LANGUAGE plpgsql SET TimeZone = 'UTC' SET IntervalStyle = 'iso_8601' AS $$
BEGIN
    PERFORM recurring._add_run(
        j, 'on_failure', failed.scheduled_for, at, is_quiet => true,
        run_args => (SELECT to_jsonb(r) FROM recurring.runs r WHERE r.run_id = failed.run_id AND r.owner = j.owner))
    FROM recurring._jobs j
    WHERE j.name = reporter AND j.owner = failed.owner;
END $$;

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
                SELECT q.run_id FROM recurring._runs_at(who, job_name, '{held,ready}', '{false}') q
                WHERE q.origin = 'schedule' AND q.scheduled_for BETWEEN since AND until))
            FOR UPDATE SKIP LOCKED))
        RETURNING r.job_id, r.scheduled_for, r.due_at
    ), skipped AS (
        INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
        SELECT who, g.job_id, job_name, g.scheduled_for, g.scheduled_for, skip_reason, at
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
-- Which of a job's runs may start. Runs become ready only under the job's lock: here, and in a tick.

-- Leaves an event for a run that is not due by this transaction's clock. The event that brought us here may be its
-- only one, from a transaction that read the clock later.
CREATE FUNCTION recurring._look_again(run recurring._runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._events (owner, job, run_id, wake_at) VALUES (run.owner, run.job, run.run_id, run.due_at);
END $$;

-- Makes waiting runs claimable, with the given definition's action. One that is locked still has its own event.
CREATE FUNCTION recurring._make_ready(who name, run_ids bigint[], present_id bigint, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH ready AS (
        UPDATE recurring._runs r
        SET stage = 'ready', ready_at = at, definition_id = present_id, queue = d.queue, lane = d.lane,
            priority = d.priority, handler = d.handler, rerun_lost = d.rerun_lost,
            turn = r.job IS NOT NULL AND d.overlap <> 'allow',
            expires_at = CASE WHEN d.missed = 'skip' AND r.origin = 'schedule' AND r.attempt = 0
                              THEN r.scheduled_for + (d.rule).shift + d.grace END
        FROM recurring._definitions d
        WHERE d.definition_id = present_id AND d.owner = who
          AND r.owner = who AND r.run_id = ANY (ARRAY(
              SELECT w.run_id FROM recurring._runs w
              WHERE w.run_id = ANY (run_ids) AND w.owner = who AND w.lane IS NULL AND w.token IS NULL
              FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING r.run_id, r.job, r.expires_at
    )
    INSERT INTO recurring._events (owner, job, run_id, wake_at)
    SELECT who, r.job, r.run_id, r.expires_at + interval '1 microsecond' FROM ready r WHERE r.expires_at IS NOT NULL;
    NOTIFY pg_recurring;
END $$;

-- Takes a job's ready runs out of the claim index, for _line_up to decide anew.
CREATE FUNCTION recurring._hold_runs(who name, job_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r
    SET stage = CASE WHEN r.attempt = 0 THEN 'held' ELSE 'retrying' END, lane = NULL, turn = false, expires_at = NULL
    WHERE r.job = job_name AND r.owner = who AND r.stage = 'ready';
    INSERT INTO recurring._events (owner, job) VALUES (who, job_name);
END $$;

-- When the run that holds a job's occurrences back was enqueued, or NULL if none does. That is a run that has started.
-- One that has not gives way to a newer occurrence, unless every occurrence must run. A backfill gives infinity.
CREATE FUNCTION recurring._blocked_since(who name, job_name text, missed text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT CASE WHEN r.behind THEN 'infinity' ELSE r.enqueued_at END
         FROM recurring._runs_at(who, job_name, '{running,retrying,ready}') r WHERE r.attempt > 0 LIMIT 1),
        (SELECT r.enqueued_at FROM recurring._runs_at(who, job_name, '{ready,held}', '{false}') r
         WHERE missed = 'all' AND r.origin = 'schedule' LIMIT 1));
END $$;

-- The first of a job's runs at one stage. Of a paused job, only manual runs count.
CREATE FUNCTION recurring._first_in_line(target recurring._jobs, at_stage text) RETURNS recurring._runs
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first recurring._runs;
BEGIN
    SELECT * INTO first FROM recurring._runs r
    WHERE r.job = target.name AND r.owner = target.owner AND r.stage = at_stage AND r.job_id = target.job_id
      AND (NOT target.paused OR r.origin = 'manual')
    ORDER BY r.behind, r.due_at, r.run_id LIMIT 1;
    RETURN first;
END $$;

-- Lets the next run of a job with no overlap go: one that is retrying, else the earliest, with backfills last.
CREATE FUNCTION recurring._give_turn(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ahead record;
    first recurring._runs;
BEGIN
    SELECT r.run_id, r.behind AND r.attempt = 0 AS yields INTO ahead
    FROM recurring._runs_at(target.owner, target.name, '{running,ready}') r LIMIT 1;
    IF NOT ahead.yields THEN
        RETURN;
    END IF;

    first := recurring._first_in_line(target, 'retrying');
    IF first.run_id IS NULL THEN
        first := recurring._first_in_line(target, 'held');
    END IF;
    IF first.due_at > at THEN
        PERFORM recurring._look_again(first);
        RETURN;
    END IF;
    -- A backfill also waits for an occurrence that is due, or it would keep the job busy until it ends.
    IF first.run_id IS NULL OR first.behind AND first.attempt = 0
       AND (ahead.yields OR target.due_at <= at AND target.run_count < target.max_runs) THEN
        RETURN;
    END IF;

    IF ahead.yields THEN
        UPDATE recurring._runs r SET stage = 'held', lane = NULL, turn = false
        WHERE r.owner = target.owner AND r.run_id = (
            SELECT a.run_id FROM recurring._runs a WHERE a.run_id = ahead.run_id AND a.owner = target.owner
              AND a.attempt = 0 FOR NO KEY UPDATE SKIP LOCKED);
        IF NOT FOUND THEN
            RETURN;  -- claimed just now
        END IF;
    END IF;
    PERFORM recurring._make_ready(target.owner, ARRAY[first.run_id], target.definition_id, at);
END $$;

-- Brings one locked job up to date with its runs. The cost does not grow with the length of its line.
CREATE FUNCTION recurring._line_up(target recurring._jobs, overlap text, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    due bigint[];
BEGIN
    -- Also if it is not held: a change with an older snapshot then fails, where it would have missed these runs.
    UPDATE recurring._jobs j SET held = false WHERE j.job_id = target.job_id AND j.owner = target.owner;
    IF overlap <> 'allow' THEN
        PERFORM recurring._give_turn(target, at);
        RETURN;
    END IF;
    due := ARRAY(
        SELECT r.run_id FROM recurring._runs_at(target.owner, target.name, '{held,retrying}', due_by => at) r
        WHERE r.job_id = target.job_id AND (NOT target.paused OR r.origin = 'manual'));
    IF cardinality(due) > 0 THEN
        PERFORM recurring._make_ready(target.owner, due, target.definition_id, at);
    END IF;
    PERFORM recurring._look_again(first)
    FROM unnest('{held,retrying}'::text[]) at_stage, recurring._first_in_line(target, at_stage) first
    WHERE first.due_at > at;
END $$;
-- Works off events. Ticks and claims both do so, which is why nobody has to scan for runs or jobs that may go on.

-- What has become of a waiting run since it was left.
CREATE FUNCTION recurring._settle_run(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF recurring._cancel_requested(run.owner, run.run_id) THEN
        PERFORM recurring._finish(run.owner, run.run_id, NULL, 'cancelled', NULL, NULL, at);
    ELSIF run.job IS NULL THEN
        IF run.due_at <= at THEN
            PERFORM recurring._make_ready(run.owner, ARRAY[run.run_id], run.definition_id, at);
        ELSE
            PERFORM recurring._look_again(run);
        END IF;
    ELSIF NOT EXISTS (SELECT FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner) THEN
        PERFORM recurring._cancel_waiting(run.owner, run.job, run.job_id, at);
    ELSIF run.expires_at < at THEN
        PERFORM recurring._withdraw(run.owner, run.job, run.scheduled_for, run.scheduled_for, 'missed', at);
    END IF;
END $$;

-- Closes a job's open failures, all but one run, and returns them.
CREATE FUNCTION recurring._resolve_failures(who name, job_name text, except_run bigint) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    run_ids bigint[] := ARRAY(
        SELECT f.run_id FROM recurring._history f
        WHERE f.unresolved AND f.owner = who AND f.job COLLATE "POSIX" = job_name
          AND f.run_id IS DISTINCT FROM except_run
        FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    UPDATE recurring._history h SET unresolved = false WHERE h.run_id = ANY (run_ids) AND h.owner = who;
    RETURN run_ids;
END $$;

-- It waits for nobody: an event whose job or run is locked stays for the next call. The job's lock is what keeps a
-- tick from holding a job back for a run whose event has just been dealt with. Returns whether there may be more.
CREATE FUNCTION recurring._settle(who name, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 1000;
    more boolean;
    names text[];
    run_ids bigint[];
    touched record;
BEGIN
    WITH taken AS (
        DELETE FROM recurring._events t
        WHERE t.ctid = ANY (ARRAY(
            SELECT e.ctid FROM recurring._events e
            WHERE e.owner = who AND e.wake_at <= at
              AND CASE WHEN e.job IS NOT NULL AND coalesce(
                      (SELECT false FROM recurring._jobs j WHERE j.name = e.job AND j.owner = who
                       FOR NO KEY UPDATE SKIP LOCKED),
                      (SELECT true FROM recurring._jobs j WHERE j.name = e.job AND j.owner = who)) THEN false
                  ELSE e.run_id IS NULL OR coalesce(
                      (SELECT true FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who
                       FOR NO KEY UPDATE SKIP LOCKED),
                      (SELECT false FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who), true)
                  END
            ORDER BY e.wake_at LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING t.job, t.run_id, t.token
    ), freed AS (
        DELETE FROM recurring._leases f
        WHERE f.ctid = ANY (ARRAY(
            SELECT l.ctid FROM recurring._leases l
            WHERE l.token = ANY (ARRAY(SELECT t.token FROM taken t)) AND l.owner = who FOR UPDATE SKIP LOCKED))
    )
    SELECT array_agg(t.job) FILTER (WHERE t.job IS NOT NULL), array_agg(t.run_id) FILTER (WHERE t.run_id IS NOT NULL),
           count(*) = batch
    INTO names, run_ids, more FROM taken t;

    IF run_ids IS NOT NULL THEN
        PERFORM recurring._settle_run(r, at) FROM recurring._runs r
        WHERE r.run_id = ANY (run_ids) AND r.owner = who AND r.token IS NULL;
    END IF;
    IF names IS NULL THEN
        RETURN more;
    END IF;

    -- After an ordinary run there is nothing to do, and this query finds that out for all the jobs at once.
    FOR touched IN
        SELECT t.job, t.failing, d.overlap, d.missed
        FROM (SELECT j AS job, j.held, j.definition_id,
                     (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1) AS busy,
                     (SELECT true FROM recurring._history h
                      WHERE h.unresolved AND h.owner = who AND h.job COLLATE "POSIX" = j.name LIMIT 1) AS failing
              FROM recurring._jobs j WHERE j.name = ANY (names) AND j.owner = who OFFSET 0) t,
             LATERAL (SELECT d.overlap, d.missed FROM recurring._definitions d
                      WHERE d.definition_id = t.definition_id AND d.owner = who OFFSET 0) d
        WHERE t.held OR t.busy OR t.failing
    LOOP
        IF touched.failing AND touched.missed <> 'all' THEN
            PERFORM recurring._resolve_failures(who, (touched.job).name, last_run)
            FROM recurring._last_result(who, (touched.job).name) last_run WHERE last_run IS NOT NULL;
        END IF;
        PERFORM recurring._line_up(touched.job, touched.overlap, at);
    END LOOP;
    RETURN more;
END $$;
-- Attempts that end without success.

CREATE FUNCTION recurring._refuse_token(stale_run bigint, stale_token uuid) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._refuse('token', stale_token::text, format('it does not hold run %s', stale_run),
        'The attempt has ended, or its lease ran out. Stop the work; recurring.attempts shows what was recorded.',
        '55000');
END $$;

CREATE FUNCTION recurring._lock_attempt(held_run bigint, held_token uuid) RETURNS recurring._runs
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    SELECT * INTO run FROM recurring._runs r
    WHERE r.running_id = held_run AND r.owner = current_user AND r.token = held_token FOR UPDATE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_token(held_run, held_token);
    END IF;
    RETURN run;
END $$;

-- Puts a running run back to wait, with the counts and the due time that it carries.
CREATE FUNCTION recurring._put_back(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r
    SET stage = CASE WHEN run.attempt = 0 THEN 'held' ELSE 'retrying' END, running_id = NULL, token = NULL,
        turn = false, expires_at = NULL, due_at = run.due_at, attempt = run.attempt, started_at = run.started_at,
        agent = run.agent, failures = run.failures, losses = run.losses, conflicts = run.conflicts
    WHERE r.run_id = run.run_id AND r.owner = run.owner;
    INSERT INTO recurring._events (owner, job, run_id, token) VALUES (run.owner, run.job, run.run_id, run.token);
    IF run.due_at > at THEN
        PERFORM recurring._look_again(run);
    END IF;
    PERFORM recurring._wake_agents(run.due_at, at);
END $$;

-- Records how a locked run's attempt ended, and either fails the run or has it tried again.
-- The cause is 'error', 'conflict' (a serialization failure or a deadlock) or 'lost'.
CREATE FUNCTION recurring._end_attempt(run recurring._runs, cause text, why text, printed text, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    max_losses CONSTANT integer := 5;
    max_conflicts CONSTANT integer := 5;
    cancelled boolean := recurring._cancel_requested(run.owner, run.run_id);
    used record;
    present record;  -- all NULL if the job is gone
    ending text;
    again boolean;
BEGIN
    SELECT d.timeout, d.in_transaction INTO used FROM recurring._definitions d
    WHERE d.definition_id = run.definition_id AND d.owner = run.owner;
    SELECT d.max_attempts, d.retry_delay, d.rerun_lost, d.on_failure INTO present FROM recurring._definitions d
    WHERE d.owner = run.owner AND d.definition_id = CASE WHEN run.job IS NULL THEN run.definition_id ELSE
        (SELECT j.definition_id FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner) END;

    ending := CASE WHEN cause = 'lost' THEN 'lost'
                   WHEN cancelled THEN 'cancelled'
                   WHEN at >= run.started_at + used.timeout THEN 'timed_out'
                   ELSE 'failed' END;
    INSERT INTO recurring._attempts (
        run_id, owner, attempt, agent, started_at, finished_at, outcome, transactional, output, error)
    VALUES (run.run_id, run.owner, run.attempt, run.agent, run.started_at, at, ending, used.in_transaction,
            recurring._tail(printed), recurring._tail(why));

    IF ending = 'lost' THEN
        run.losses := run.losses + 1;
        again := present.rerun_lost AND run.losses < max_losses;
    ELSIF ending = 'failed' AND cause = 'conflict' AND used.in_transaction AND run.conflicts < max_conflicts THEN
        run.conflicts := run.conflicts + 1;
        again := present.max_attempts IS NOT NULL;
    ELSE
        run.failures := run.failures + 1;
        again := run.failures < present.max_attempts;
        run.due_at := at + coalesce(present.retry_delay, make_interval(secs => 5 + least(run.failures, 200) ^ 4));
    END IF;

    IF again AND NOT cancelled THEN
        PERFORM recurring._put_back(run, at);
        RETURN;
    END IF;
    PERFORM recurring._finish(run.owner, run.run_id, run.token,
        CASE WHEN cancelled THEN 'cancelled' ELSE 'failed' END, recurring._tail(printed), recurring._tail(why), at);
    IF present.on_failure IS NOT NULL AND NOT cancelled AND NOT run.quiet THEN
        PERFORM recurring._report_failure(run, present.on_failure, at);
    END IF;
END $$;
-- What due jobs should do. This writes nothing: pending() shows the plan, and a tick carries it out.

CREATE TYPE recurring._step AS (
    job_id        bigint,
    definition_id bigint,
    job           text,
    job_row       tid,
    advance       recurring._advance,
    overlap_first timestamptz,
    overlap_last  timestamptz,
    shift         interval,
    crowded       boolean,      -- the job has unfinished runs
    blocked       boolean,      -- and one of them holds its occurrences back
    stale         timestamptz,  -- the stored cursor, if the schedule no longer names it
    error         text
);

-- Up to when overlap => 'skip' drops occurrences: while a run is unfinished, also if it ended before any tick came.
-- What was already due when that run was enqueued was missed, and did not overlap. Nor does a backfill drop any.
CREATE FUNCTION recurring._overlapped_until(who name, job_name text, due timestamptz, blocked_since timestamptz)
RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF blocked_since IS NOT NULL THEN
        RETURN CASE WHEN blocked_since <= due THEN timestamptz 'infinity' END;
    END IF;
    RETURN (SELECT h.finished_at - interval '1 microsecond'
            FROM (SELECT h.finished_at, h.enqueued_at, h.attempt, h.behind FROM recurring._history h
                  WHERE h.job = job_name AND h.owner = who ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1) h
            WHERE h.attempt > 0 AND NOT h.behind AND h.enqueued_at <= due);
END $$;

-- One job's step, with every special case. The purpose is 'tick'; 'flush', before a change of timing, which waits
-- neither for jitter nor for an earlier run; 'resume', which skips all that is due; or 'drop', which also skips what
-- still waits for its jitter.
CREATE FUNCTION recurring._plan_job(
    job recurring._jobs, rule recurring._rule, overlap text, crowded boolean, purpose text, at timestamptz,
    max_count integer
) RETURNS recurring._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step recurring._step;
    advance recurring._advance;
    holidays date[] := recurring._holidays(job.owner, rule.calendar);
    first timestamptz := job.next_run_at;
    horizon timestamptz := CASE WHEN purpose IN ('flush', 'drop') THEN at ELSE at - rule.shift END;
    policy text := CASE WHEN purpose IN ('resume', 'drop') THEN 'none' ELSE rule.missed END;
    blocked_since timestamptz;
    overlapped timestamptz;
    ran timestamptz;
BEGIN
    IF NOT recurring._names(rule, first, holidays) THEN
        step.stale := first;
        first := recurring._expected_next(job, rule, holidays);
    END IF;
    advance.following := first;

    IF crowded AND overlap <> 'allow' AND policy <> 'none' THEN
        blocked_since := recurring._blocked_since(job.owner, job.name, rule.missed);
    END IF;
    IF overlap = 'skip' AND policy <> 'none' THEN
        overlapped := recurring._overlapped_until(job.owner, job.name, first + rule.shift, blocked_since) - rule.shift;
    END IF;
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
    IF first <= horizon AND (blocked_since IS NULL OR purpose = 'flush') THEN
        advance := recurring._advance_over(
            rule, policy, first, horizon, at, least(max_count, job.max_runs - job.run_count)::integer, holidays);
    END IF;

    step.advance := advance;
    step.blocked := blocked_since IS NOT NULL;
    RETURN step;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    -- Such as a zone that the server no longer knows. One job's trouble must not stop the others.
    step := NULL;
    step.error := format('%s (SQLSTATE %s)', SQLERRM, SQLSTATE);
    RETURN step;
END $$;

-- The steps of some jobs. Those that differ only by name share one evaluation of their schedule.
CREATE FUNCTION recurring._plan(who name, job_ids bigint[], purpose text, at timestamptz, max_count integer)
RETURNS SETOF recurring._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    due record;
    step recurring._step;
    shared_rule recurring._rule;
    shared_cursor timestamptz;
BEGIN
    FOR due IN
        SELECT j AS job, j.ctid AS job_row, j.job_id, j.definition_id, j.name, j.next_run_at, d.rule, d.overlap,
               (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                   IS NOT NULL AS crowded,
               d.overlap = 'skip' OR j.ran_ahead IS NOT NULL OR j.max_runs - j.run_count < max_count AS particular
        FROM recurring._jobs j,
             LATERAL (SELECT d.rule, d.rule_hash, d.overlap FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE j.job_id = ANY (job_ids) AND j.owner = who
        ORDER BY d.rule_hash, j.next_run_at, j.job_id
    LOOP
        IF (NOT due.crowded AND NOT due.particular AND due.next_run_at = shared_cursor AND due.rule *= shared_rule)
           IS NOT TRUE THEN
            step := recurring._plan_job(due.job, due.rule, due.overlap, due.crowded, purpose, at, max_count);
            step.crowded := due.crowded;
            step.shift := (due.rule).shift;
            shared_rule := due.rule;
            shared_cursor := CASE WHEN NOT due.crowded AND NOT due.particular AND step.stale IS NULL
                                  THEN due.next_run_at END;
        END IF;
        step.job_id := due.job_id;
        step.definition_id := due.definition_id;
        step.job := due.name;
        step.job_row := due.job_row;
        RETURN NEXT step;
    END LOOP;
END $$;

-- A job that has only just fallen due and has no runs needs no plan: its cursor is the answer.
CREATE FUNCTION recurring.pending(as_of timestamptz DEFAULT recurring._now())
RETURNS TABLE (job_id bigint, job text, scheduled_for timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._check_instant('as_of', as_of);
    RETURN QUERY
    WITH due AS MATERIALIZED (
        SELECT who, j.* FROM unnest(recurring._visible_owners()) who, LATERAL (
            SELECT j.job_id, j.name, j.next_run_at,
                   as_of < j.due_at + make_interval(secs => j.plain_for)
                   AND j.tick_error IS NULL AND j.ran_ahead IS NULL
                   AND (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                       IS NULL AS plain
            FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at <= as_of AND NOT j.paused AND NOT j.held AND j.run_count < j.max_runs
            UNION ALL
            -- Held jobs that the next tick lets go.
            SELECT j.job_id, j.name, j.next_run_at, false FROM recurring._events e,
                 LATERAL (SELECT j.* FROM recurring._jobs j WHERE j.name = e.job AND j.owner = who OFFSET 0) j
            WHERE e.owner = who AND e.wake_at <= as_of
              AND j.held AND j.due_at <= as_of AND NOT j.paused AND j.run_count < j.max_runs
            OFFSET 0) j
        WHERE (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) IS NOT TRUE
    )
    SELECT d.job_id, d.name COLLATE "default", d.next_run_at FROM due d WHERE d.plain
    UNION ALL
    SELECT s.job_id, s.job, instant
    FROM (SELECT d.who, array_agg(d.job_id) AS ids FROM due d WHERE NOT d.plain GROUP BY d.who) jobs,
         recurring._plan(jobs.who, jobs.ids, 'tick', as_of, 100000) s, unnest((s.advance).runs) instant
    ORDER BY 3, 1;
END $$;
COMMENT ON FUNCTION recurring.pending IS
    'The occurrences that ticks would enqueue at an instant, at most 100,000 for each job. Changes nothing.';
-- Carries out the steps of locked jobs, in one statement, and returns the number of runs enqueued.
CREATE FUNCTION recurring._enact(
    who name, steps recurring._step[], skip_reason text, by_tick bigint, by_agent text, at timestamptz
) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    -- An older snapshot may show a run whose event is long gone, and nothing would let such a job go again.
    may_hold CONSTANT boolean := current_setting('transaction_isolation') = 'read committed';
    places jsonb;
    enqueued integer;
BEGIN
    -- A newer occurrence replaces a run that has not started, and takes its place in line. Sent to the back, the same
    -- jobs would never run while the agents are overloaded.
    SELECT jsonb_object_agg(s.job_id, recurring._withdraw(who, s.job, '-infinity', 'infinity', skip_reason, at))
    INTO places
    FROM unnest(steps) s
    WHERE s.crowded AND (cardinality((s.advance).runs) > 0 OR (s.advance).skip_first IS NOT NULL)
      AND (SELECT d.missed FROM recurring._definitions d WHERE d.definition_id = s.definition_id AND d.owner = who)
          <> 'all';

    WITH step AS (
        SELECT s.job_id, s.definition_id, s.job, s.overlap_first, s.overlap_last, s.shift, s.crowded, s.blocked,
               s.stale, s.error, (s.advance).*,
               -- By row and not by id, a join that cannot be planned the wrong way round. _withdraw moves the row.
               CASE WHEN s.crowded
                    THEN (SELECT j.ctid FROM recurring._jobs j WHERE j.job_id = s.job_id AND j.owner = who)
                    ELSE s.job_row END AS job_row
        FROM unnest(steps) s
    ), unusual AS (
        SELECT * FROM step s
        WHERE s.crowded OR by_tick IS NULL OR coalesce(s.overlap_first, s.skip_first, s.stale) IS NOT NULL
    ), moved AS (
        UPDATE recurring._jobs j
        SET next_run_at = CASE WHEN s.error IS NULL THEN s.following ELSE j.next_run_at END,
            due_at = CASE WHEN s.error IS NULL THEN s.following + s.shift ELSE at + interval '1 minute' END,
            since = coalesce(s.last_at, j.since), since_offset = coalesce(s.last_offset, j.since_offset),
            last_at = coalesce(s.last_at, j.last_at), run_count = j.run_count + coalesce(cardinality(s.runs), 0),
            held = (may_hold AND s.blocked AND s.following + s.shift <= at) IS TRUE,
            ran_ahead = CASE WHEN s.last_at >= j.ran_ahead[cardinality(j.ran_ahead)] THEN NULL ELSE j.ran_ahead END,
            tick_error = s.error
        FROM step s
        WHERE j.ctid = s.job_row
    ), added AS (
        -- The usual run has nothing before it and is ready at once. The others are left to _settle.
        INSERT INTO recurring._runs AS r (
            owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, tick_id,
            stage, ready_at, queue, lane, priority, handler, rerun_lost, turn, expires_at)
        SELECT who, s.job_id, s.job, s.definition_id, 'schedule', o.instant,
               least(o.instant + s.shift, (places ->> s.job_id::text)::timestamptz), at,
               coalesce(by_agent, current_user), by_tick, CASE WHEN o.ready THEN 'ready' ELSE 'held' END, at, o.queue,
               CASE WHEN o.ready THEN o.lane END, o.priority, o.handler, o.rerun_lost,
               o.ready AND o.overlap <> 'allow',
               CASE WHEN o.ready AND o.missed = 'skip' THEN o.instant + s.shift + o.grace END
        FROM step s,
             LATERAL (SELECT instant, d.queue, d.lane, d.priority, d.handler, d.rerun_lost, d.overlap, d.missed,
                             d.grace,
                             by_tick IS NOT NULL AND (d.overlap = 'allow' OR NOT s.crowded AND instant = s.runs[1])
                             AS ready
                      FROM (SELECT d.*, unnest(s.runs) AS instant FROM recurring._definitions d
                            WHERE d.definition_id = s.definition_id AND d.owner = who) d OFFSET 0) o
        RETURNING r.run_id, r.job, r.due_at, r.expires_at
    ), noted AS (
        INSERT INTO recurring._events (owner, job, run_id, wake_at)
        SELECT who, a.job, a.run_id, coalesce(a.expires_at + interval '1 microsecond', a.due_at)
        FROM added a WHERE a.expires_at IS NOT NULL OR a.due_at > at
        UNION ALL
        SELECT who, s.job, NULL, '-infinity' FROM unusual s WHERE s.crowded AND s.blocked IS NOT TRUE OR by_tick IS NULL
    ), skipped AS (
        INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
        SELECT who, s.job_id, s.job, s.overlap_first, s.overlap_last, 'overlap', at
        FROM unusual s WHERE s.overlap_first IS NOT NULL
        UNION ALL
        SELECT who, s.job_id, s.job, s.skip_first, s.skip_last, skip_reason, at
        FROM unusual s WHERE s.skip_first IS NOT NULL
    ), mended AS (
        INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, new_value)
        SELECT who, s.job_id, s.job, 'mended', at, recurring._next_run_json(s.stale),
               recurring._next_run_json(coalesce(s.overlap_first, s.skip_first, s.runs[1], s.following))
        FROM unusual s WHERE s.stale IS NOT NULL
    )
    SELECT count(*) INTO enqueued FROM added;
    RETURN enqueued;
END $$;

CREATE FUNCTION recurring._next_run_json(next_run_at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('next_run_at', recurring._instant_text(next_run_at));

-- Brings one locked job's cursor up to the present, outside a tick. See _plan_job for the purposes.
CREATE FUNCTION recurring._catch_up(job recurring._jobs, purpose text, skip_reason text, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    max_count CONSTANT integer := 10000;
    step recurring._step;
    cursor_at timestamptz := CASE WHEN job.run_count < job.max_runs THEN job.next_run_at END;
BEGIN
    -- More than one round only where a wrong clock left occurrences that have already run.
    WHILE cursor_at <= at LOOP
        SELECT * INTO step FROM recurring._plan(job.owner, ARRAY[job.job_id], purpose, at, max_count + 1);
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
        PERFORM recurring._enact(job.owner, ARRAY[step], skip_reason, NULL, NULL, at);
        EXIT WHEN job.ran_ahead IS NULL OR (step.advance).last_at IS NULL;
        cursor_at := (SELECT j.next_run_at FROM recurring._jobs j
                      WHERE j.job_id = job.job_id AND j.owner = job.owner AND j.run_count < j.max_runs);
    END LOOP;
END $$;
-- Attempts whose lease has run out.

-- execute holds this advisory lock while an attempt's SQL runs. Job SQL cannot give it up.
CREATE FUNCTION recurring._attempt_key(token uuid) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN uuid_hash_extended(token, 0);

-- The application_name of a connection that works for an attempt. PgBouncer carries it from one server to the next.
CREATE FUNCTION recurring._attempt_name(run_id bigint, attempt integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'pg_recurring run ' || run_id::text || '/' || attempt::text;

-- The other backends that still work for these attempts.
CREATE FUNCTION recurring._backends(attempts recurring._runs[]) RETURNS TABLE (run_id bigint, pid integer)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY
    SELECT r.run_id, a.pid FROM unnest(attempts) r, pg_stat_activity a
    WHERE a.application_name = recurring._attempt_name(r.run_id, r.attempt) AND a.datname = current_database()
      AND a.usename = r.owner AND a.pid <> pg_backend_pid()
    UNION
    SELECT r.run_id, l.pid FROM unnest(attempts) r, pg_locks l
    WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND l.pid <> pg_backend_pid()
      AND l.classid::bigint << 32 | l.objid::bigint = recurring._attempt_key(r.token);
END $$;

-- Ends those backends, and returns the runs of any that are still there a second later.
CREATE FUNCTION recurring._end_backends(attempts recurring._runs[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    backend integer;
    alive bigint[];
    deadline timestamptz := clock_timestamp() + interval '1 second';
BEGIN
    FOR backend IN SELECT b.pid FROM recurring._backends(attempts) b LOOP
        BEGIN
            PERFORM pg_terminate_backend(backend);
        EXCEPTION WHEN insufficient_privilege THEN
            RAISE WARNING 'backend % works for a lost attempt, and % may not end it', backend, current_user;
        END;
    END LOOP;
    LOOP
        alive := ARRAY(SELECT b.run_id FROM recurring._backends(attempts) b);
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
    -- Each takes an advisory lock, and the server has room for some thousands.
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
        -- With the advisory lock taken, a late execute cannot start either. Taken without the run's lock, it would make
        -- release end this backend.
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
-- Cursors that have gone stale, because the server's zone rules changed or its clock was ahead.

-- Whether a job has dealt with time that has not come yet. After a smaller step back it simply waits.
CREATE FUNCTION recurring._is_ahead(since timestamptz, start_at timestamptz, at timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN since > at + interval '5 minutes' AND (start_at IS NULL OR since >= start_at);

-- Whether a recurring job's cursor is not where its schedule and the clock put it.
CREATE FUNCTION recurring._is_stale(job recurring._jobs, rule recurring._rule, start_at timestamptz, at timestamptz)
RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (rule.timing).kind IS NOT NULL AND (
        job.next_run_at IS DISTINCT FROM
            recurring._expected_next(job, rule, recurring._holidays(job.owner, rule.calendar))
        OR recurring._is_ahead(job.since, start_at, at));
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    RETURN false;  -- the tick reports it when the job falls due
END $$;

-- Undoes what a clock that was ahead did to a locked job's future. What has run stays, and will not run again.
-- Returns those occurrences.
CREATE FUNCTION recurring._rewind(target recurring._jobs, rule recurring._rule, at timestamptz) RETURNS timestamptz[]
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

    UPDATE recurring._leases l SET expires_at = least(l.expires_at, at + interval '2 minutes')
    WHERE l.owner = target.owner AND l.token = ANY (ARRAY(
        SELECT r.token FROM recurring._runs r
        WHERE r.job = target.name AND r.owner = target.owner AND r.stage = 'running' AND r.started_at > at));
    UPDATE recurring._runs r SET due_at = least(r.due_at, at)
    WHERE r.job = target.name AND r.owner = target.owner AND r.stage IN ('held', 'retrying')
      AND greatest(r.enqueued_at, r.started_at) > at;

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

CREATE FUNCTION recurring._mend(job recurring._jobs, rule recurring._rule, start_at timestamptz, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    mended recurring._jobs := job;
    present recurring._rule := rule;
BEGIN
    IF recurring._is_ahead(job.since, start_at, at) THEN
        IF start_at IS NULL AND rule.anchor > at THEN
            present.anchor := date_trunc('second', at);
            UPDATE recurring._definitions d SET rule = present
            WHERE d.definition_id = job.definition_id AND d.owner = job.owner;
        END IF;
        mended.ran_ahead := recurring._rewind(job, present, at);
        mended.since := greatest(at, start_at - interval '1 microsecond');
        mended.since_offset := recurring._utc_offset(mended.since, rule.zone);
        mended.last_at := least(job.last_at, at);
    END IF;
    mended.next_run_at := recurring._expected_next(mended, present, recurring._holidays(job.owner, rule.calendar));

    UPDATE recurring._jobs j
    SET next_run_at = mended.next_run_at, due_at = mended.next_run_at + rule.shift, since = mended.since,
        since_offset = mended.since_offset, last_at = mended.last_at, ran_ahead = mended.ran_ahead
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    INSERT INTO recurring._events (owner, job) VALUES (job.owner, job.name);
    PERFORM recurring._record(job, 'mended', at,
        recurring._next_run_json(job.next_run_at), recurring._next_run_json(mended.next_run_at));
END $$;

-- Checks the next batch of an owner's jobs. Returns the id to go on from, or 0 after the last.
CREATE FUNCTION recurring._review(who name, after_id bigint, at timestamptz) RETURNS bigint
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
            PERFORM recurring._mend(suspect.job, suspect.rule, suspect.start_at, at);
        END IF;
    END LOOP;
    RETURN coalesce(job_ids[batch], 0);
END $$;

-- Brings records that a wrong clock dated in the future back to the present. They would pass for the last run, or for
-- a live agent, until then. Returns whether there may be more.
CREATE FUNCTION recurring._clamp_times(who name, went_back boolean, batch integer, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    future CONSTANT timestamptz := at + interval '5 minutes';
    clamped integer;
BEGIN
    UPDATE recurring._agents a SET seen_at = at, alive_until = least(a.alive_until, at + interval '2 minutes')
    WHERE a.owner = who AND a.seen_at > future;
    IF went_back THEN
        WITH loose AS (
            UPDATE recurring._runs r SET due_at = at
            WHERE r.owner = who AND r.job IS NULL AND r.stage = 'retrying' AND r.started_at > future
            RETURNING r.run_id
        )
        INSERT INTO recurring._events (owner, run_id) SELECT who, l.run_id FROM loose l;
        UPDATE recurring._leases l SET expires_at = at + interval '2 minutes'
        WHERE l.owner = who AND l.expires_at > future
          AND (SELECT r.started_at > future FROM recurring._runs r WHERE r.run_id = l.run_id AND r.owner = who);
    END IF;
    UPDATE recurring._history c
    SET finished_at = at, started_at = c.started_at - (c.finished_at - at), enqueued_at = least(c.enqueued_at, at)
    WHERE c.owner = who AND c.run_id = ANY (ARRAY(
        SELECT h.run_id FROM recurring._history h
        WHERE h.owner = who AND h.finished_at > '-infinity' AND h.finished_at > future
        LIMIT batch FOR NO KEY UPDATE SKIP LOCKED));
    GET DIAGNOSTICS clamped = ROW_COUNT;
    RETURN clamped = batch;
END $$;
-- Retention. Each step removes at most "batch" rows and returns whether there may be more.

-- History from before this instant is not kept. NULL: it is kept for ever.
CREATE FUNCTION recurring._kept_since(who name, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings recurring._owners;
BEGIN
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who;
    RETURN CASE WHEN settings.keep_forever THEN NULL
                ELSE at - coalesce(settings.keep_history, interval '2160 hours') END;  -- 90 days
END $$;

-- Finished one-off jobs. One without a start_at stays: declared again, it would run again.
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
              AND (SELECT h.finished_at > cutoff FROM recurring._history h WHERE h.job = j.name AND h.owner = who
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

-- Looks at the next finished runs after a position, up to a bound, and says how far it came. The position spares it
-- from reading the runs that it keeps again and again: each job's last, and its unresolved failures.
CREATE FUNCTION recurring._prune_runs(
    who name, INOUT passed_at timestamptz, INOUT passed_run_id bigint, cutoff timestamptz, cutoff_run_id bigint,
    batch integer, OUT removed integer, OUT more boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    seen record;
    pruned record;
BEGIN
    SELECT array_agg(h.run_id) FILTER (WHERE h.needed IS NOT TRUE) AS run_ids, count(*) AS looked_at,
           max(h.finished_at) AS last_at, (array_agg(h.run_id ORDER BY h.finished_at DESC, h.run_id DESC))[1] AS last_id
    INTO seen
    FROM (SELECT h.run_id, h.finished_at,
                 (SELECT h.unresolved OR h.run_id = (
                      SELECT l.run_id FROM recurring._history l WHERE l.job = h.job AND l.owner = who
                      ORDER BY l.finished_at DESC, l.run_id DESC LIMIT 1)
                  FROM recurring._jobs j WHERE j.job_id = h.job_id AND j.owner = who) AS needed
          FROM recurring._history h
          WHERE h.owner = who AND h.finished_at > '-infinity' AND h.finished_at BETWEEN passed_at AND cutoff
            AND (h.finished_at, h.run_id) > (passed_at, passed_run_id)
            AND (h.finished_at, h.run_id) <= (cutoff, cutoff_run_id)
          ORDER BY h.finished_at, h.run_id LIMIT batch) h;
    passed_at := coalesce(seen.last_at, passed_at);
    passed_run_id := coalesce(seen.last_id, passed_run_id);
    more := seen.looked_at = batch;

    WITH gone AS (
        DELETE FROM recurring._history g
        WHERE g.ctid = ANY (ARRAY(
            SELECT h.ctid FROM recurring._history h WHERE h.run_id = ANY (seen.run_ids) AND h.owner = who
            FOR UPDATE SKIP LOCKED))
        RETURNING g.run_id, g.job, g.definition_id, g.scheduled_for, g.finished_at
    ), attempts AS (
        DELETE FROM recurring._attempts a WHERE a.run_id = ANY (ARRAY(SELECT g.run_id FROM gone g)) AND a.owner = who
    ), actions AS (
        DELETE FROM recurring._definitions d
        WHERE d.definition_id = ANY (ARRAY(SELECT g.definition_id FROM gone g WHERE g.job IS NULL)) AND d.owner = who
    )
    SELECT count(*) AS runs, max(g.finished_at) FILTER (WHERE g.job IS NOT NULL) AS finished,
           max(g.scheduled_for) FILTER (WHERE g.job IS NOT NULL) AS scheduled
    INTO pruned FROM gone g;
    removed := pruned.runs;
    IF pruned.finished IS NOT NULL THEN
        UPDATE recurring._sweeps s
        SET pruned_finished = greatest(s.pruned_finished, pruned.finished),
            pruned_scheduled = greatest(s.pruned_scheduled, pruned.scheduled)
        WHERE s.owner = who;
    END IF;
END $$;

-- Skipped ranges, ticks, and the changes of jobs that are gone and have no run left.
CREATE FUNCTION recurring._prune_records(who name, cutoff timestamptz, batch integer, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    more boolean;
BEGIN
    WITH skips AS (
        DELETE FROM recurring._skips g WHERE g.ctid = ANY (ARRAY(
            SELECT s.ctid FROM recurring._skips s
            WHERE s.owner = who AND s.recorded_at > '-infinity' AND s.recorded_at <= cutoff
            LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), ticks AS (
        DELETE FROM recurring._ticks g WHERE g.ctid = ANY (ARRAY(
            SELECT t.ctid FROM recurring._ticks t WHERE t.owner = who AND t.ticked_at <= cutoff
            ORDER BY t.ticked_at LIMIT batch))
        RETURNING 1
    ), gone AS (
        SELECT c.job, c.job_id FROM recurring._changes c
        WHERE c.action = 'removed' AND c.owner = who AND c.changed_at > '-infinity' AND c.changed_at <= cutoff
          AND ((c.remains).job_id IS NULL OR c.changed_at < at - interval '24 hours')
          AND coalesce(
              (SELECT true FROM recurring._jobs j WHERE j.job_id = c.job_id AND j.owner = who),
              (SELECT true FROM recurring._runs r
                  WHERE r.job = c.job AND r.owner = who AND r.job_id = c.job_id LIMIT 1),
              (SELECT true FROM recurring._history h WHERE h.job = c.job AND h.owner = who AND h.job_id = c.job_id
               LIMIT 1)) IS NULL
        LIMIT batch FOR UPDATE SKIP LOCKED
    ), definitions AS (
        DELETE FROM recurring._definitions d USING gone g WHERE d.name = g.job AND d.owner = who AND d.job_id = g.job_id
    ), changes AS (
        DELETE FROM recurring._changes c USING gone g WHERE c.job = g.job AND c.owner = who AND c.job_id = g.job_id
    )
    SELECT batch IN ((SELECT count(*) FROM skips), (SELECT count(*) FROM ticks), (SELECT count(*) FROM gone)) INTO more;
    RETURN more;
END $$;

CREATE FUNCTION recurring.prune(
    older_than interval DEFAULT NULL, keep_rows integer DEFAULT NULL, owner name DEFAULT current_user
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch CONSTANT integer := 10000;
    who CONSTANT name := prune.owner;
    at CONSTANT timestamptz := recurring._enter(who);
    cutoff timestamptz;
    cutoff_run_id bigint := 9223372036854775807;
    bound record;
    pass record;
    total bigint := 0;
BEGIN
    cutoff := CASE WHEN older_than IS NOT NULL THEN at - recurring._duration('older_than', older_than, true)
                   WHEN keep_rows IS NOT NULL THEN at
                   ELSE recurring._kept_since(who, at) END;
    IF keep_rows IS NOT NULL THEN
        PERFORM recurring._check_at_least('keep_rows', keep_rows, 0);
        SELECT h.finished_at, h.run_id INTO bound FROM recurring._history h
        WHERE h.owner = who AND h.finished_at > '-infinity'
        ORDER BY h.finished_at DESC, h.run_id DESC OFFSET keep_rows LIMIT 1;
        IF (bound.finished_at > cutoff) IS NOT TRUE THEN
            cutoff := bound.finished_at;
            cutoff_run_id := bound.run_id;
        END IF;
    END IF;
    IF cutoff IS NULL THEN
        RETURN 0;
    END IF;

    PERFORM pg_advisory_xact_lock(recurring._lock_key('sweep', who));
    INSERT INTO recurring._sweeps (owner) VALUES (who) ON CONFLICT DO NOTHING;
    WHILE recurring._prune_one_offs(who, cutoff, batch) LOOP END LOOP;
    pass := recurring._prune_runs(who, '-infinity', 0, cutoff, cutoff_run_id, batch);
    LOOP
        total := total + pass.removed;
        EXIT WHEN NOT pass.more;
        pass := recurring._prune_runs(who, pass.passed_at, pass.passed_run_id, cutoff, cutoff_run_id, batch);
    END LOOP;
    WHILE recurring._prune_records(who, cutoff, batch, at) LOOP END LOOP;
    RETURN total;
END $$;
COMMENT ON FUNCTION recurring.prune IS
    'Removes history older than an interval (default: keep_history), or all but the newest keep_rows runs; given both, '
    'only what both allow. Each job keeps its last run and its unresolved failures. '
    'Returns the number of runs removed.';
-- A little background work: once a minute, or sooner while there is more of it.
CREATE FUNCTION recurring._sweep(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 1000;
    sweep recurring._sweeps;
    cutoff timestamptz := recurring._kept_since(who, at);
    pass record;
    more boolean := false;
BEGIN
    IF NOT pg_try_advisory_xact_lock(recurring._lock_key('sweep', who)) THEN
        RETURN;
    END IF;
    INSERT INTO recurring._sweeps (owner) VALUES (who) ON CONFLICT DO NOTHING;
    SELECT * INTO sweep FROM recurring._sweeps s WHERE s.owner = who;

    IF cutoff IS NOT NULL THEN
        more := recurring._prune_one_offs(who, cutoff, batch);
        pass := recurring._prune_runs(who, sweep.passed_at, sweep.passed_run_id, cutoff, 9223372036854775807, batch);
        more := recurring._prune_records(who, cutoff, batch, at) OR more OR pass.more;
        sweep.passed_at := pass.passed_at;
        sweep.passed_run_id := pass.passed_run_id;
        -- Runs that an earlier pass kept may be free to go by now.
        IF NOT pass.more AND at NOT BETWEEN sweep.pass_started_at AND sweep.pass_started_at + interval '24 hours' THEN
            more := more OR sweep.passed_at > '-infinity';
            sweep.pass_started_at := at;
            sweep.passed_at := '-infinity'::timestamptz;
        END IF;
    END IF;
    more := recurring._clamp_times(who, sweep.swept_at > at, batch, at) OR more;
    sweep.reviewed_job_id := recurring._review(who, sweep.reviewed_job_id, at);

    DELETE FROM recurring._agents a WHERE a.owner = who AND a.alive_until < at - interval '24 hours';
    DELETE FROM recurring._cancel_requests c
    WHERE c.owner = who AND (SELECT true FROM recurring._runs r WHERE r.run_id = c.run_id AND r.owner = who) IS NULL;
    UPDATE recurring._sweeps s
    SET swept_at = at, reviewed_job_id = sweep.reviewed_job_id, pass_started_at = sweep.pass_started_at,
        passed_at = sweep.passed_at, passed_run_id = sweep.passed_run_id,
        next_sweep_at = at + CASE WHEN more THEN interval '0'
                                  WHEN sweep.reviewed_job_id > 0 THEN interval '5 seconds'
                                  ELSE interval '1 minute' END
    WHERE s.owner = who;
END $$;

-- When each kind of work for a tick falls due.
CREATE FUNCTION recurring._agenda(
    who name, OUT lease_at timestamptz, OUT event_at timestamptz, OUT job_at timestamptz, OUT paused boolean,
    OUT swept_at timestamptz, OUT sweep_at timestamptz
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT (SELECT l.expires_at FROM recurring._leases l WHERE l.owner = who AND l.expires_at > '-infinity'
            ORDER BY l.expires_at LIMIT 1),
           (SELECT e.wake_at FROM recurring._events e WHERE e.owner = who ORDER BY e.wake_at LIMIT 1),
           (SELECT j.due_at FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at IS NOT NULL AND NOT j.paused AND NOT j.held AND j.run_count < j.max_runs
            ORDER BY j.due_at LIMIT 1),
           (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) IS TRUE,
           s.swept_at, coalesce(s.next_sweep_at, '-infinity')
    INTO lease_at, event_at, job_at, paused, swept_at, sweep_at
    FROM (SELECT) one LEFT JOIN recurring._sweeps s ON s.owner = who;
END $$;

CREATE FUNCTION recurring.tick(agent text DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch CONSTANT integer := 10000;
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    agenda record := recurring._agenda(who);
    job_ids bigint[];
    steps recurring._step[];
    this_tick bigint;
    lost integer := 0;
    enqueued integer := 0;
BEGIN
    IF agenda.lease_at <= at THEN
        lost := recurring._recover(who, at);
    END IF;
    IF agenda.event_at <= at OR lost > 0 THEN
        PERFORM recurring._settle(who, at);
    END IF;

    IF NOT agenda.paused AND least(agenda.job_at, agenda.event_at, agenda.lease_at) <= at THEN
        -- Locked in one statement and planned in the next, whose snapshot shows all that earlier holders did.
        job_ids := ARRAY(
            SELECT j.job_id FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at <= at AND NOT j.paused AND NOT j.held AND j.run_count < j.max_runs
            ORDER BY j.due_at LIMIT batch FOR NO KEY UPDATE SKIP LOCKED);
    END IF;
    IF cardinality(job_ids) > 0 THEN
        steps := ARRAY(
            SELECT s FROM recurring._plan(who, job_ids, 'tick', at, batch / cardinality(job_ids)) s ORDER BY s.job_id);
        this_tick := nextval('recurring._tick_ids');
        enqueued := recurring._enact(who, steps, 'missed', this_tick, agent, at);
    END IF;
    IF enqueued > 0 OR lost > 0 OR this_tick IS NOT NULL
       AND EXISTS (SELECT FROM unnest(steps) s WHERE (s.advance).last_at IS NOT NULL) THEN
        INSERT INTO recurring._ticks (tick_id, owner, ticked_at, agent, enqueued)
        VALUES (coalesce(this_tick, nextval('recurring._tick_ids')), who, at, tick.agent, enqueued);
        NOTIFY pg_recurring;
    END IF;

    -- Runs that were just enqueued wait for this commit, so the sweep leaves it to a later tick unless it is long due.
    IF agenda.swept_at > at + interval '1 minute'
       OR agenda.sweep_at <= at - interval '1 minute' OR agenda.sweep_at <= at AND enqueued = 0 THEN
        PERFORM recurring._sweep(who, at);
    END IF;
    RETURN enqueued;
END $$;
COMMENT ON FUNCTION recurring.tick IS
    'For the current role: recovers expired leases, enqueues what is pending and prunes a little. The work is bounded. '
    'Returns the number of runs enqueued.';

CREATE FUNCTION recurring.next_wake(longest interval DEFAULT '1 minute') RETURNS interval
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    agenda record := recurring._agenda(current_user);
    at CONSTANT timestamptz := recurring._now();
    wake timestamptz := least(at + recurring._duration('longest', longest, true), agenda.lease_at, agenda.event_at,
                              agenda.sweep_at, CASE WHEN NOT agenda.paused THEN agenda.job_at END);
BEGIN
    RETURN greatest(wake, at) - at;
END $$;
COMMENT ON FUNCTION recurring.next_wake IS
    'How long until tick next has something to do for the current role. '
    'Runs that are ready to be claimed do not count.';
-- From a caller's arguments to a checked definition, and back.

-- Checks and completes the part that jobs and enqueued runs share.
CREATE FUNCTION recurring._prepare_action(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    statements text[];
BEGIN
    IF d.sql IS NOT NULL AND d.handler IS NOT NULL THEN
        PERFORM recurring._refuse('handler', d.handler, 'sql is given too', 'Give either sql or handler.');
    ELSIF d.sql IS NULL AND d.handler IS NULL THEN
        PERFORM recurring._refuse('sql', NULL, 'there is nothing to run', 'Give either sql or handler.');
    ELSIF octet_length(d.sql) > 1048576 THEN
        PERFORM recurring._refuse('sql', d.sql, 'it is longer than 1 MiB', 'Put it in a function, and call that.');
    ELSIF d.priority IS NULL THEN
        PERFORM recurring._refuse('priority', NULL, 'it must be a number', 'Leave it out for 100. Lower starts first.');
    ELSIF d.rerun_lost IS NULL THEN
        PERFORM recurring._refuse('rerun_lost', NULL, 'it must be true or false', 'Leave it out for true.');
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

    IF d.handler IS NOT NULL THEN
        PERFORM recurring._check_label('handler', d.handler);
        IF d.transactional THEN
            PERFORM recurring._refuse('transactional', 'true', 'a handler runs outside the database',
                'Leave it out, or give sql.');
        END IF;
        d.in_transaction := false;
        d.lane := 'handler';
        RETURN;
    END IF;
    statements := recurring._statements(d.sql);
    IF cardinality(statements) = 0 THEN
        PERFORM recurring._refuse('sql', d.sql, 'it holds no statement', 'Give the SQL to run.');
    END IF;
    d.shape := CASE WHEN cardinality(statements) = 1 THEN recurring._shape(statements[1]) END;
    d.in_transaction := coalesce(d.transactional, recurring._transactional(d.sql));
    d.lane := CASE WHEN d.in_transaction AND d.timeout IS NULL THEN 'inline' ELSE 'sql' END;
END $$;

-- Checks and completes a job's definition. What passes once passes at any later time, so that declaring a job again
-- never fails. The anchor is left to _define, which knows the earlier one.
CREATE FUNCTION recurring._prepare_job(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rule recurring._rule;
BEGIN
    IF (length(d.name) BETWEEN 1 AND 500) IS NOT TRUE THEN
        PERFORM recurring._check_name('name', d.name);
    ELSIF d.sql IS NULL AND d.handler IS NULL AND d.name ~ '^ *(([0-9*][^ ]* +){2}|@|[0-9]+ seconds?)' THEN
        PERFORM recurring._refuse('name', d.name, 'this is a schedule, and a job needs a name',
            'Put a name first: recurring.schedule(''nightly'', ''0 3 * * *'', ''VACUUM'').');
    ELSIF (d.missed IN ('latest', 'all', 'skip')) IS NOT TRUE THEN
        PERFORM recurring._refuse('missed', d.missed, 'there is no such policy',
            'Use ''latest'', ''all'' or ''skip''.');
    ELSIF (d.overlap IN ('wait', 'skip', 'allow')) IS NOT TRUE THEN
        PERFORM recurring._refuse('overlap', d.overlap, 'there is no such policy',
            'Use ''wait'', ''skip'' or ''allow''.');
    ELSIF d.end_at < d.start_at THEN
        PERFORM recurring._refuse('end_at', d.end_at::text, format('it is before start_at, %s', d.start_at),
            'Give a later end_at, or leave it out.');
    ELSIF d.after IS NOT NULL AND d.schedule IS NOT NULL THEN
        PERFORM recurring._refuse('after', d.after, 'a schedule is given too', 'Give either schedule or after.');
    ELSIF d.after IS NOT NULL AND d.max_runs IS NOT NULL THEN
        PERFORM recurring._refuse('max_runs', d.max_runs::text, 'a job with "after" has no scheduled runs to count',
            'Set max_runs on the first job of the chain.');
    ELSIF octet_length(d.comment) > 65536 THEN
        PERFORM recurring._refuse('comment', d.comment, 'it is longer than 64 KiB', 'Shorten it.');
    END IF;
    IF coalesce(d.after, d.on_failure, d.except_calendar) IS NOT NULL THEN
        PERFORM recurring._check_name(n.field, n.given)
        FROM (VALUES ('after', d.after), ('on_failure', d.on_failure), ('except_calendar', d.except_calendar))
             n(field, given)
        WHERE n.given IS NOT NULL;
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
    -- With no grace at all, no run of a missed => 'skip' job could ever start in time.
    d.grace := recurring._duration('grace', d.grace, d.missed <> 'skip');

    IF recurring._names_no_instant(d.schedule) THEN
        rule.zone := recurring._zone(d.time_zone);
    ELSE
        rule.timing := recurring._parse(d.schedule, d.time_zone, d.name);
        rule.zone := (rule.timing).zone;
    END IF;
    rule.shift := interval '0';
    IF d.jitter IS NOT NULL THEN
        d.jitter := recurring._duration('jitter', d.jitter, true);
        rule.shift := make_interval(secs => date_part('epoch', d.jitter)
            * recurring._pick(d.name, 'jitter', 1000000) / 1e6);
    END IF;
    rule.end_at := d.end_at;
    rule.calendar := d.except_calendar;
    rule.missed := d.missed;
    rule.grace := d.grace;
    d.rule := rule;
END $$;

-- Whether two prepared definitions mean the same.
CREATE FUNCTION recurring._same(a recurring._definitions, b recurring._definitions) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (a.schedule, a.sql, a.handler, a.args, (a.rule).zone, a.start_at, a.end_at, a.max_runs, a.missed, a.grace,
        a.overlap, a.queue, a.priority, a.max_attempts, a.retry_delay, a.timeout, a.rerun_lost, a.in_transaction,
        a.jitter, a.except_calendar, a.after, a.on_failure, a.comment)
       IS NOT DISTINCT FROM
       (b.schedule, b.sql, b.handler, b.args, (b.rule).zone, b.start_at, b.end_at, b.max_runs, b.missed, b.grace,
        b.overlap, b.queue, b.priority, b.max_attempts, b.retry_delay, b.timeout, b.rerun_lost, b.in_transaction,
        b.jitter, b.except_calendar, b.after, b.on_failure, b.comment);

-- The arguments of schedule that are not NULL by default. A test keeps this equal to its signature.
CREATE FUNCTION recurring._defaults() RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN '{"missed": "latest", "grace": "5 minutes", "overlap": "wait", "queue": "default", "priority": 100,
         "max_attempts": 1, "rerun_lost": true}'::jsonb;

-- A definition as the arguments that made it, in a form that no setting of the connection changes.
CREATE FUNCTION recurring._arguments(d recurring._definitions) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN jsonb_strip_nulls(jsonb_build_object(
        'schedule', d.schedule, 'sql', d.sql, 'handler', d.handler, 'time_zone', d.time_zone,
        'start_at', recurring._instant_text(d.start_at), 'end_at', recurring._instant_text(d.end_at),
        'max_runs', d.max_runs, 'missed', d.missed, 'grace', recurring._duration_text(d.grace), 'overlap', d.overlap,
        'queue', d.queue, 'priority', d.priority, 'max_attempts', d.max_attempts,
        'retry_delay', recurring._duration_text(d.retry_delay), 'timeout', recurring._duration_text(d.timeout),
        'rerun_lost', d.rerun_lost, 'transactional', d.transactional, 'jitter', recurring._duration_text(d.jitter),
        'except_calendar', d.except_calendar, 'after', d.after, 'on_failure', d.on_failure, 'comment', d.comment))
        || CASE WHEN d.args IS NULL THEN '{}' ELSE jsonb_build_object('args', d.args) END;
END $$;

-- The entries of one object that another lacks or has otherwise.
CREATE FUNCTION recurring._differing(these jsonb, others jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(e.key, e.value), '{}') FROM jsonb_each(these) e
            WHERE e.value IS DISTINCT FROM others -> e.key);
END $$;

CREATE FUNCTION recurring._definition(job recurring._jobs) RETURNS recurring._definitions
LANGUAGE plpgsql STABLE AS $$
DECLARE
    found_one recurring._definitions;
BEGIN
    SELECT * INTO found_one FROM recurring._definitions d
    WHERE d.definition_id = job.definition_id AND d.owner = job.owner;
    RETURN found_one;
END $$;

CREATE FUNCTION recurring._record(
    job recurring._jobs, what text, at timestamptz, was jsonb DEFAULT NULL, now_is jsonb DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, new_value)
    VALUES (job.owner, job.job_id, job.name, what, at, was, now_is);
END $$;
-- Jobs by name, and the names that one job gives of others.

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
CREATE FUNCTION recurring._keep_job(who name, job_name text, field text) RETURNS recurring._jobs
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

-- A job that names this one in "after" or "on_failure", if there is any.
CREATE FUNCTION recurring._named_by(who name, job_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT j.name FROM recurring._jobs j WHERE j.after = job_name AND j.owner IS NOT DISTINCT FROM who LIMIT 1),
        (SELECT j.name FROM recurring._jobs j WHERE j.on_failure = job_name AND j.owner IS NOT DISTINCT FROM who
         LIMIT 1));
END $$;

CREATE FUNCTION recurring._check_not_named(who name, removed text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other text := recurring._named_by(who, removed);
BEGIN
    IF other IS NOT NULL THEN
        PERFORM recurring._refuse('name', removed, format('the job %s still names it', recurring._shown(other)),
            'Unschedule that job first, or change its after or on_failure.', '2BP01');
    END IF;
END $$;

-- Jobs that were removed from some time on, and that others still name.
CREATE FUNCTION recurring._removed_but_named(who name, since timestamptz) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT c.job COLLATE "default" FROM recurring._changes c
    WHERE c.action = 'removed' AND c.owner = who AND c.changed_at > '-infinity' AND c.changed_at >= since
      AND recurring._named_by(who, c.job) IS NOT NULL
      AND (SELECT true FROM recurring._jobs j WHERE j.name = c.job AND j.owner = who) IS NULL;
END $$;

-- The followers that no chain leads to from a first job, found in one pass however long the chains are.
CREATE FUNCTION recurring._unreachable(who name) RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(recurring._lock_key('links', who));
    RETURN QUERY
    WITH RECURSIVE follower AS MATERIALIZED (
        SELECT j.name, j.after FROM recurring._jobs j WHERE j.after IS NOT NULL AND j.owner IS NOT DISTINCT FROM who
    ), reached(name) AS (
        (SELECT f.after FROM follower f EXCEPT SELECT f.name FROM follower f)
        UNION ALL
        SELECT j.name FROM reached r, LATERAL (
            SELECT j.name FROM recurring._jobs j WHERE j.after = r.name AND j.owner IS NOT DISTINCT FROM who OFFSET 0) j
    )
    SELECT f.name COLLATE "default" FROM follower f EXCEPT SELECT r.name COLLATE "default" FROM reached r;
END $$;

-- Checks a stored job's "after" and "on_failure". The walk looks for a cycle.
CREATE FUNCTION recurring._check_links(who name, job_name text, leader text, reporter text, walk boolean DEFAULT true)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    walker text := leader;
    marker text := job_name;
    steps bigint := 0;
BEGIN
    IF reporter IS NOT NULL THEN
        PERFORM recurring._keep_job(who, reporter, 'on_failure');
    END IF;
    IF leader IS NULL THEN
        RETURN;
    END IF;
    PERFORM recurring._keep_job(who, leader, 'after');
    -- A new job that nothing follows closes no cycle. An older one may be gaining a follower in another transaction.
    IF NOT walk OR recurring._named_by(who, job_name) IS NULL AND (
        SELECT (recurring._definition(j)).previous_id IS NULL FROM recurring._jobs j
        WHERE j.name = job_name AND j.owner = who)
    THEN
        RETURN;
    END IF;

    -- Two transactions could each add half of a cycle; the locks make one wait for the other, or fail. The marker
    -- moves at each power of two, which ends the walk in a cycle further up, for its own members to report.
    PERFORM pg_advisory_xact_lock_shared(recurring._lock_key('links', who));
    WHILE walker IS NOT NULL AND walker <> marker AND walker <> job_name LOOP
        steps := steps + 1;
        marker := CASE WHEN steps & (steps - 1) = 0 THEN walker ELSE marker END;
        walker := (SELECT j.after FROM recurring._jobs j WHERE j.name = walker AND j.owner = who FOR SHARE);
    END LOOP;
    IF walker = job_name THEN
        PERFORM recurring._refuse('after', leader, format('it makes a cycle back to %s', recurring._shown(job_name)),
            'The first job of a chain needs a schedule, or ''@manual''.');
    END IF;
END $$;

-- A calendar's dates, locked so that they do not change before the caller's job is visible.
CREATE FUNCTION recurring._keep_calendar(who name, calendar text) RETURNS date[]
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
-- Creating and changing a job. schedule, apply and UPDATE recurring.jobs all come here.
-- Lock order: calendar, job, run.

-- Makes a definition the next version of a job, ready to be stored.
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

-- Points a job's row at a version, and copies what must be indexed there.
CREATE FUNCTION recurring._adopt(INOUT job recurring._jobs, d recurring._definitions)
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    job.definition_id := d.definition_id;
    job.max_runs := coalesce(d.max_runs, 9223372036854775807);
    job.plain_for := CASE WHEN d.overlap = 'skip' OR d.missed = 'skip' AND d.grace < interval '1 minute' THEN 0
                          ELSE recurring._least_gap((d.rule).timing) END;
    job.after := d.after;
    job.on_failure := d.on_failure;
    job.calendar := d.except_calendar;
    job.disposable := d.schedule IS NULL AND d.after IS NULL AND d.start_at IS NOT NULL;
    job.passive := ((d.rule).timing).kind IS NULL AND (d.rule).anchor IS NULL;
END $$;

-- Where an interval counts from, or when a one-off job runs.
CREATE FUNCTION recurring._new_anchor(d recurring._definitions, at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN ((d.rule).timing).kind = 'interval' THEN coalesce(d.start_at, date_trunc('second', at))
            WHEN d.schedule IS NULL AND d.after IS NULL THEN coalesce(d.start_at, at) END;

-- Sets a job's cursor to its first occurrence from now on. With a new start, that start counts even if it has just
-- passed; a one-off job's always does. Nothing that the job has already dealt with comes again.
CREATE FUNCTION recurring._aim(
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

-- Writes a locked job's row, and has its waiting runs lined up anew.
CREATE FUNCTION recurring._store(job recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._jobs j
    SET definition_id = job.definition_id, next_run_at = job.next_run_at, due_at = job.due_at, since = job.since,
        since_offset = job.since_offset, max_runs = job.max_runs, held = false, disposable = job.disposable,
        passive = job.passive, plain_for = job.plain_for, ran_ahead = job.ran_ahead,
        after = job.after, on_failure = job.on_failure, calendar = job.calendar, tick_error = NULL
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    PERFORM recurring._hold_runs(job.owner, job.name);
    IF EXISTS (SELECT FROM recurring._runs r WHERE r.job = job.name AND r.owner = job.owner) THEN
        NOTIFY pg_recurring;
    END IF;
    PERFORM recurring._wake_agents(job.due_at, at);
END $$;

-- Deals with what is due under a locked job's old timing, and returns the job as it then is.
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

-- A one-off job from before the kept history may have run and been pruned, so it must not run now.
CREATE FUNCTION recurring._skip_if_forgotten(job recurring._jobs, grace interval, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF job.next_run_at < at - grace AND job.next_run_at < recurring._kept_since(job.owner, at)
       OR job.next_run_at <= (SELECT s.pruned_one_off FROM recurring._sweeps s WHERE s.owner = job.owner) THEN
        PERFORM recurring._catch_up(job, 'drop', 'missed', at);
        RAISE NOTICE 'the job % will not run: its start_at lies before the kept history', recurring._shown(job.name)
            USING HINT = 'It may have run and been pruned. To run it all the same, use recurring.run_now.';
    END IF;
END $$;

CREATE FUNCTION recurring._notice_if_unserved(d recurring._definitions, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT recurring._served(d.owner, d.queue, d.lane, d.handler, at) THEN
        PERFORM set_config('recurring.noticed', 'on', true);
        RAISE NOTICE 'no live agent would take the job %', recurring._shown(d.name)
            USING HINT = recurring._agent_hint(d.owner, d.queue, d.handler);
    END IF;
END $$;

CREATE FUNCTION recurring._agent_hint(who name, queue text, handler text) RETURNS text
LANGUAGE sql STABLE
RETURN format('Start "pg-recurring agent" as the role %I, serving the queue %s%s.', who, recurring._shown(queue),
              ', with the handler ' || nullif(recurring._shown(handler), 'NULL') || ' in its file');

-- Returns the new job's id, or NULL if another transaction was first.
CREATE FUNCTION recurring._create(prepared recurring._definitions, paused boolean, source text, at timestamptz)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := prepared;
    job recurring._jobs;
BEGIN
    d.rule.anchor := recurring._new_anchor(d, at);
    job.job_id := nextval('recurring._job_ids');
    job.owner := d.owner;
    job.name := d.name;
    job.source := source;
    job.paused := paused IS TRUE;
    job.held := false;
    job.run_count := 0;
    d := recurring._as_version(d, job, at);
    job := recurring._aim(
        recurring._adopt(job, d), d.rule, d.start_at, true, recurring._keep_calendar(d.owner, d.except_calendar), at);

    INSERT INTO recurring._jobs VALUES (job.*) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    INSERT INTO recurring._definitions VALUES (d.*);
    IF job.paused THEN
        PERFORM recurring._record(job, 'paused', at);
    END IF;
    IF job.disposable AND job.next_run_at <= at THEN
        PERFORM recurring._skip_if_forgotten(job, d.grace, at);
    END IF;
    IF job.due_at <= at + interval '1 minute' THEN
        NOTIFY pg_recurring;
    END IF;
    RETURN job.job_id;
END $$;

-- Replaces a locked job's definition.
CREATE FUNCTION recurring._change(
    locked recurring._jobs, old recurring._definitions, prepared recurring._definitions, holidays date[], at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := prepared;
    job recurring._jobs := locked;
    new_start boolean := d.start_at IS DISTINCT FROM old.start_at OR (d.after IS NULL) <> (old.after IS NULL)
        OR d.schedule IS DISTINCT FROM old.schedule
           AND (((d.rule).timing).kind IS NOT NULL AND (d.rule).timing *= (old.rule).timing) IS NOT TRUE;
    new_timing boolean := new_start
        OR ((d.rule).zone, d.end_at, d.max_runs, d.except_calendar)
           IS DISTINCT FROM ((old.rule).zone, old.end_at, old.max_runs, old.except_calendar);
BEGIN
    d.rule.anchor := CASE WHEN new_start THEN recurring._new_anchor(d, at) ELSE (old.rule).anchor END;
    IF new_timing THEN
        IF new_start OR NOT recurring._is_one_off(old.rule) THEN
            job := recurring._close_timing(job, old.rule, at);
        END IF;
        -- Only a start_at that is itself new may lie behind us. A changed interval does not run at once.
        job := recurring._aim(
            job, d.rule, d.start_at, d.start_at IS NOT NULL AND d.start_at IS DISTINCT FROM old.start_at, holidays, at);
    END IF;
    job.due_at := job.next_run_at + (d.rule).shift;
    d := recurring._as_version(d, job, at);
    job := recurring._adopt(job, d);

    UPDATE recurring._definitions o SET in_force = false
        WHERE o.definition_id = old.definition_id AND o.owner = d.owner;
    INSERT INTO recurring._definitions VALUES (d.*);
    PERFORM recurring._store(job, at);
    IF new_start AND job.disposable AND job.next_run_at <= at THEN
        PERFORM recurring._skip_if_forgotten(job, d.grace, at);
    END IF;
END $$;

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
        SELECT * INTO job FROM recurring._jobs j WHERE j.name = d.name AND j.owner = d.owner;
        IF NOT FOUND THEN
            job_id := recurring._create(d, paused, source, at);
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
        IF recurring._same(d, recurring._definition(job)) AND job.paused = coalesce(paused, job.paused) THEN
            RETURN;
        END IF;

        holidays := recurring._keep_calendar(d.owner, d.except_calendar);
        SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = job.job_id AND j.owner = d.owner FOR NO KEY UPDATE;
        CONTINUE WHEN NOT FOUND;
        old := recurring._definition(job);
        IF NOT recurring._same(d, old) THEN
            PERFORM recurring._change(job, old, d, holidays, at);
            action := 'updated';
        END IF;
        IF job.paused <> paused THEN
            PERFORM recurring._set_paused(recurring._lock_job(d.owner, d.name), paused, NULL, at);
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
    rerun_lost boolean DEFAULT true,
    transactional boolean DEFAULT NULL,
    jitter interval DEFAULT NULL,
    except_calendar text DEFAULT NULL,
    after text DEFAULT NULL,
    on_failure text DEFAULT NULL,
    paused boolean DEFAULT NULL,
    comment text DEFAULT NULL,
    owner name DEFAULT current_user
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
    defined := recurring._define(recurring._prepare_job(d), paused, NULL, at);
    IF defined.action <> 'unchanged' AND (after IS NOT NULL OR on_failure IS NOT NULL) THEN
        PERFORM recurring._check_links(owner, name, after, on_failure);
    END IF;
    RETURN defined.job_id;
END $$;
COMMENT ON FUNCTION recurring.schedule IS
    'Creates a job, or replaces the whole definition of the owner''s job of that name, and returns its id. '
    'Calling it again with the same arguments changes and locks nothing.';
-- Removes a job, and returns whether there was one. The caller checks that no other job names it.
CREATE FUNCTION recurring._remove(who name, removed_id bigint, may_return boolean, at timestamptz) RETURNS boolean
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
    -- In this order: a run that _catch_up withdrew could not be brought back.
    cancelled := recurring._cancel_waiting(who, job.name, job.job_id, at);
    PERFORM recurring._catch_up(job, 'drop', 'removed', at);
    failures := recurring._resolve_failures(who, job.name, NULL);
    DELETE FROM recurring._jobs j WHERE j.job_id = job.job_id AND j.owner = who;
    UPDATE recurring._definitions d SET in_force = false WHERE d.definition_id = job.definition_id AND d.owner = who;
    INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, remains, closed_runs)
    VALUES (who, job.job_id, job.name, 'removed', at, recurring._arguments(recurring._definition(job)),
            CASE WHEN may_return THEN job END, CASE WHEN may_return THEN cancelled || failures END);
    RETURN true;
END $$;

CREATE FUNCTION recurring._unschedule(who name, job_name text, removed_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT recurring._remove(who, removed_id, false, recurring._enter(who)) THEN
        RETURN false;
    END IF;
    PERFORM recurring._check_not_named(who, job_name);
    RETURN true;
END $$;

CREATE FUNCTION recurring.unschedule(name text, owner name DEFAULT current_user) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN recurring._unschedule(owner, name,
        (SELECT j.job_id FROM recurring._jobs j WHERE j.name = unschedule.name AND j.owner = unschedule.owner));
END $$;
COMMENT ON FUNCTION recurring.unschedule(text, name) IS
    'Removes a job and cancels its waiting runs. A running attempt is its last, and history stays. '
    'Returns false if there was no such job.';

CREATE FUNCTION recurring.unschedule(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job record;
BEGIN
    SELECT j.owner, j.name INTO job FROM recurring._jobs j WHERE j.job_id = unschedule.job_id
    ORDER BY j.owner <> current_user LIMIT 1;
    RETURN recurring._unschedule(coalesce(job.owner, current_user), job.name, job_id);
END $$;
COMMENT ON FUNCTION recurring.unschedule(bigint) IS 'Removes the job with this id. See unschedule(name).';

-- Undoes apply's removal of a job from this source, if that was within a day: its cursor, its counts and the runs that
-- were waiting come back, and a follower gets the runs that it missed.
-- In a rolling deploy, old and new agents apply their files in turn.
CREATE FUNCTION recurring._bring_back(who name, job_name text, from_source text, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    removal recurring._changes;
    job recurring._jobs;
BEGIN
    SELECT * INTO removal FROM recurring._changes c
    WHERE c.job = job_name AND c.owner = who AND c.action = 'removed' ORDER BY c.change_id DESC LIMIT 1;
    job := removal.remains;
    IF (job.source = from_source AND removal.changed_at >= at - interval '24 hours') IS NOT TRUE THEN
        RETURN false;
    END IF;
    job.held := false;
    INSERT INTO recurring._jobs VALUES (job.*) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    UPDATE recurring._definitions d SET in_force = true WHERE d.definition_id = job.definition_id AND d.owner = who;
    DELETE FROM recurring._skips s
    WHERE s.job = job_name AND s.owner = who AND s.last_occurrence >= job.next_run_at AND s.job_id = job.job_id
      AND s.reason = 'removed';
    WITH revived AS (
        DELETE FROM recurring._history h
        WHERE h.run_id = ANY (removal.closed_runs) AND h.owner = who AND h.state = 'cancelled' AND h.token IS NULL
        RETURNING h.*
    )
    INSERT INTO recurring._runs (
        run_id, owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, tick_id,
        retry_of, started_at, agent, attempt, behind, quiet, args, stage, failures)
    SELECT h.run_id, who, h.job_id, h.job, h.definition_id, h.origin, h.scheduled_for, least(h.scheduled_for, at),
           h.enqueued_at, h.enqueued_by, h.tick_id, h.retry_of, h.started_at, h.agent, h.attempt, h.behind, h.quiet,
           h.args, CASE WHEN h.attempt = 0 THEN 'held' ELSE 'retrying' END,
           (SELECT count(*) FROM recurring._attempts a
               WHERE a.run_id = h.run_id AND a.owner = who AND a.outcome <> 'lost')
    FROM revived h;
    UPDATE recurring._history h SET unresolved = true
    WHERE h.run_id = ANY (removal.closed_runs) AND h.owner = who AND h.state = 'failed';
    PERFORM recurring._add_run(removal.remains, 'after', h.scheduled_for, at, is_behind => h.behind)
    FROM recurring._history h
    WHERE h.job = (removal.remains).after AND h.owner = who AND h.finished_at >= removal.changed_at
        AND h.state = 'succeeded'
      AND NOT h.quiet AND recurring._follows_at(removal.remains, h.scheduled_for)
      AND recurring._run_for(who, job_name, h.scheduled_for, removal.changed_at) IS NULL;
    INSERT INTO recurring._events (owner, job) VALUES (who, job_name);
    PERFORM recurring._record(job, 'restored', at);
    NOTIFY pg_recurring;
    RETURN true;
END $$;
-- Pauses or resumes a locked job.
CREATE FUNCTION recurring._set_paused(job recurring._jobs, pausing boolean, catch_up boolean, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    rule recurring._rule := (recurring._definition(job)).rule;
BEGIN
    IF job.paused = pausing THEN
        RETURN;
    END IF;
    UPDATE recurring._jobs j SET paused = pausing, held = false WHERE j.job_id = job.job_id AND j.owner = job.owner;
    IF NOT pausing AND NOT coalesce(catch_up, rule.missed = 'all' OR recurring._is_one_off(rule)) THEN
        PERFORM recurring._catch_up(job, 'resume', 'paused', at);
    END IF;
    IF NOT catch_up THEN
        -- Said in so many words, it also goes for the runs that have gathered.
        PERFORM recurring._withdraw(job.owner, job.name, '-infinity', 'infinity', 'paused', at);
        PERFORM recurring._finish(job.owner, r.run_id, NULL, 'cancelled', NULL, 'the job was paused', at)
        FROM recurring._runs_at(job.owner, job.name, '{held}') r WHERE r.origin IN ('after', 'on_failure');
    END IF;
    PERFORM recurring._hold_runs(job.owner, job.name);
    PERFORM recurring._record(job, CASE WHEN pausing THEN 'paused' ELSE 'resumed' END, at,
        jsonb_build_object('paused', job.paused), jsonb_build_object('paused', pausing));
    NOTIFY pg_recurring;
END $$;

CREATE FUNCTION recurring.pause(name text, owner name DEFAULT current_user) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._set_paused(recurring._lock_job(owner, name), true, NULL, at);
END $$;
COMMENT ON FUNCTION recurring.pause IS
    'Stops a job''s runs from starting, retries included. A running attempt goes on, and run_now still works.';

CREATE FUNCTION recurring.resume(name text, catch_up boolean DEFAULT NULL, owner name DEFAULT current_user)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._set_paused(recurring._lock_job(owner, name), false, catch_up, at);
END $$;
COMMENT ON FUNCTION recurring.resume IS
    'Ends a pause. With catch_up, "missed" applies to what fell due meanwhile; without, that is recorded as skipped. '
    'By default only one-off jobs and those with missed => ''all'' catch up.';

-- An owner's settings, locked.
CREATE FUNCTION recurring._lock_settings(who name) RETURNS recurring._owners
LANGUAGE plpgsql AS $$
DECLARE
    settings recurring._owners;
BEGIN
    INSERT INTO recurring._owners (owner) VALUES (who) ON CONFLICT DO NOTHING;
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who FOR UPDATE;
    RETURN settings;
END $$;

CREATE FUNCTION recurring._set_all_paused(who name, pausing boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(who);
BEGIN
    IF (recurring._lock_settings(who)).paused <> pausing THEN
        UPDATE recurring._owners o SET paused = pausing WHERE o.owner = who;
        INSERT INTO recurring._changes (owner, action, changed_at)
        VALUES (who, CASE WHEN pausing THEN 'paused_all' ELSE 'resumed_all' END, at);
        NOTIFY pg_recurring;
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
CREATE FUNCTION recurring._settings_json(settings recurring._owners) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object(
    'test_clock', CASE WHEN settings.test_clock THEN 'on' ELSE 'off' END,
    'keep_history', CASE WHEN settings.keep_forever THEN 'forever'
                         ELSE coalesce(recurring._duration_text(settings.keep_history), '90 days') END);

-- It works on the real clock, or the test clock could not be switched on once it is set.
CREATE FUNCTION recurring.configure(setting text, value text, owner name DEFAULT current_user) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    word CONSTANT text := lower(btrim(value));
    old recurring._owners;
    new recurring._owners;
BEGIN
    PERFORM recurring._check_owner(configure.owner);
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
            THEN recurring._duration('keep_history', recurring._read_duration('keep_history', value), true) END;
    ELSE
        PERFORM recurring._refuse('setting', setting, 'there is no such setting',
            'Use ''keep_history'' or ''test_clock''.');
    END IF;
    IF new IS NOT DISTINCT FROM old THEN
        RETURN;
    END IF;

    UPDATE recurring._owners o
    SET test_clock = new.test_clock, keep_forever = new.keep_forever, keep_history = new.keep_history
    WHERE o.owner = new.owner;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (new.owner, 'configured', clock_timestamp(),
            jsonb_build_object(setting, recurring._settings_json(old) -> setting),
            jsonb_build_object(setting, recurring._settings_json(new) -> setting));
END $$;
COMMENT ON FUNCTION recurring.configure IS
    'Changes one of an owner''s settings. keep_history: an interval or ''forever'', 90 days by default. '
    'test_clock: ''on'' lets functions that write follow SET recurring.now.';
-- Points a locked job's cursor at the new dates. With LW or FW, they move a month's occurrence and do not add or remove
-- one: if it has moved into the past it is due, and if it has run it does not run again on its new day.
CREATE FUNCTION recurring._follow_calendar(locked recurring._jobs, old date[], holidays date[], at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := recurring._definition(locked);
    job recurring._jobs := recurring._aim(locked, d.rule, d.start_at, false, holidays, at);
    moved timestamptz[];
BEGIN
    IF d.schedule ~* '[^[:alpha:]][LF]W[^[:alpha:]]' THEN
        IF NOT recurring._names(d.rule, locked.next_run_at, holidays) THEN
            job := recurring._aim(locked, d.rule, d.start_at, false, holidays, locked.since);
        END IF;
        IF NOT recurring._names(d.rule, job.last_at, holidays) AND NOT recurring._names(d.rule, job.next_run_at, old)
           AND date_trunc('month', recurring._local(job.last_at, (d.rule).zone))
               = date_trunc('month', recurring._local(job.next_run_at, (d.rule).zone)) THEN
            moved := recurring._starting_with(d.rule, job.next_run_at, recurring._instant(
                (recurring._local(job.next_run_at, (d.rule).zone)::date + 1)::timestamp, (d.rule).zone)
                - interval '1 microsecond', 100000, holidays);
            job.ran_ahead := ARRAY(SELECT DISTINCT a FROM unnest(job.ran_ahead || moved) a ORDER BY a);
            job := recurring._aim(job, d.rule, d.start_at, false, holidays, at);
            INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
            VALUES (job.owner, job.job_id, job.name, moved[1], moved[cardinality(moved)], 'changed', at);
        END IF;
    END IF;
    PERFORM recurring._store(job, at);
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
    -- A change of timing for each job: what is due goes by the old dates, and the cursor by the new.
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
-- Schedules as code.

CREATE FUNCTION recurring._apply_job(who name, source text, job_name text, arguments jsonb, at timestamptz) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := recurring._from_json(who, job_name, arguments);
    paused boolean := recurring._json_boolean(arguments, 'paused');
    restored boolean := NOT EXISTS (SELECT FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who)
                        AND recurring._bring_back(who, job_name, source, at);
    action text := (recurring._define(d, paused, source, at)).action;
BEGIN
    IF restored THEN
        PERFORM recurring._keep_calendar(who, d.except_calendar);
        RETURN 'created';
    END IF;
    RETURN action;
END $$;

-- Does one thing to one job: 'define', 'remove', or once all are in place, check its 'links', that it is in no
-- 'cycle', or that it is 'unnamed'.
CREATE FUNCTION recurring._apply_one(
    who name, source text, job_name text, arguments jsonb, task text, at timestamptz
) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    CASE task
    WHEN 'define' THEN
        RETURN recurring._apply_job(who, source, job_name, arguments, at);
    WHEN 'remove' THEN
        PERFORM recurring._remove(who, j.job_id, true, at) FROM recurring._jobs j
            WHERE j.name = job_name AND j.owner = who;
        RETURN 'removed';
    WHEN 'links', 'cycle' THEN
        PERFORM recurring._check_links(who, job_name, j.after, j.on_failure, walk => task = 'cycle')
        FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who;
    WHEN 'unnamed' THEN
        PERFORM recurring._check_not_named(who, job_name);
    END CASE;
    RETURN NULL;
END $$;

-- What to do in each phase: first all changes, so that jobs may name each other in any order; then the checks.
CREATE FUNCTION recurring._apply_tasks(who name, from_source text, jobs jsonb, phase text, at timestamptz)
RETURNS TABLE (job_name text, arguments jsonb, task text)
LANGUAGE plpgsql AS $$
BEGIN
    IF phase = 'check' THEN
        RETURN QUERY SELECT e.key, e.value, 'links' FROM jsonb_each(jobs) e WHERE e.value ?| '{after,on_failure}';
        IF FOUND THEN
            RETURN QUERY SELECT u, jobs -> u, 'cycle' FROM recurring._unreachable(who) u WHERE jobs ? u ORDER BY u;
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
    -- Checking takes locks.
    FOR todo IN SELECT * FROM recurring._apply_tasks(who, source, jobs, 'check', at) WHERE changed LOOP
        name := todo.job_name;
        PERFORM recurring._apply_one(who, source, name, todo.arguments, todo.task, at);
    END LOOP;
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
                IF (SQLSTATE = '42704' AND todo.task = 'links' AND jobs ? (todo.arguments ->> field)) IS NOT TRUE THEN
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
        || CASE WHEN j.paused THEN jsonb '{"paused": true}' ELSE '{}' END), '{}')
    FROM recurring._jobs j
    WHERE j.owner = current_user AND (export.source IS NULL OR j.source = export.source));
COMMENT ON FUNCTION recurring.export IS
    'The caller''s jobs of one source, or all of them, in the form that apply takes, without the defaults.';
-- Runs that no tick makes, and cancelling.

CREATE FUNCTION recurring.run_now(name text, args jsonb DEFAULT NULL, owner name DEFAULT current_user) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._check_args(args);
    RETURN recurring._add_run(recurring._keep_job(owner, name, 'name'), 'manual', at, at, args);
END $$;
COMMENT ON FUNCTION recurring.run_now IS
    'Enqueues one extra run of a job, also of a paused one, and returns its id. args replaces the job''s for this run.';

-- Stores a run that has no job, with its own prepared definition. Returns its id, or that of the run with its key.
CREATE FUNCTION recurring._add_loose_run(
    prepared recurring._definitions, run_origin text, run_for timestamptz, retried bigint, at timestamptz
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := prepared;
    existing bigint;
BEGIN
    d.definition_id := nextval('recurring._change_ids');
    d.run_id := nextval('recurring._run_ids');
    d.in_force := false;
    d.changed_at := at;
    d.changed_by := current_user;
    LOOP
        INSERT INTO recurring._definitions VALUES (d.*) ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT k.run_id INTO existing FROM recurring._definitions k WHERE k.key = d.key AND k.owner = d.owner;
        IF FOUND THEN
            RETURN existing;
        END IF;
        d.definition_id := nextval('recurring._change_ids');
    END LOOP;

    INSERT INTO recurring._runs (
        run_id, owner, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, retry_of)
    VALUES (d.run_id, d.owner, d.definition_id, run_origin, run_for,
            CASE WHEN retried IS NULL THEN run_for ELSE at END, at, current_user, retried);
    IF run_for <= at OR retried IS NOT NULL THEN
        PERFORM recurring._make_ready(d.owner, ARRAY[d.run_id], d.definition_id, at);
    ELSE
        INSERT INTO recurring._events (owner, run_id, wake_at) VALUES (d.owner, d.run_id, run_for);
        PERFORM recurring._wake_agents(run_for, at);
    END IF;
    RETURN d.run_id;
END $$;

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
    rerun_lost boolean DEFAULT true,
    transactional boolean DEFAULT NULL,
    owner name DEFAULT current_user
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    d recurring._definitions;
BEGIN
    PERFORM recurring._check_instant('run_at', coalesce(run_at, at));
    IF key IS NOT NULL THEN
        PERFORM recurring._check_name('key', key);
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
    RETURN recurring._add_loose_run(recurring._prepare_action(d), 'enqueue', coalesce(run_at, at), NULL, at);
END $$;
COMMENT ON FUNCTION recurring.enqueue IS
    'Enqueues a run that has no job, in the caller''s transaction, and returns its id. '
    'If a run with this key is on record, returns that one instead.';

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

CREATE FUNCTION recurring.cancel(run_id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := run_id;
    who CONSTANT name := coalesce(recurring._owner_of_run(wanted), current_user);
    at CONSTANT timestamptz := recurring._enter(who);
    run recurring._runs;
BEGIN
    -- The job's lock keeps ticks from waiting for this transaction. A running job may hold that lock itself.
    PERFORM FROM recurring._jobs j
    WHERE j.owner = who AND j.job_id = (
        SELECT r.job_id FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who AND r.token IS NULL)
    FOR NO KEY UPDATE;
    SELECT * INTO run FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who FOR UPDATE;
    IF NOT FOUND THEN
        UPDATE recurring._history h SET unresolved = false
        WHERE h.run_id = wanted AND h.owner = who AND h.unresolved IS NOT FALSE AND h.state = 'failed';
        RETURN FOUND;
    ELSIF run.token IS NULL THEN
        PERFORM recurring._finish(who, wanted, NULL, 'cancelled', NULL, NULL, at);
    ELSE
        INSERT INTO recurring._cancel_requests (run_id, owner) VALUES (wanted, who) ON CONFLICT DO NOTHING;
    END IF;
    NOTIFY pg_recurring;
    RETURN true;
END $$;
COMMENT ON FUNCTION recurring.cancel IS
    'Cancels a waiting run, asks its agent to stop a running one, or dismisses a job''s failed one from health. '
    'Returns false if there was nothing to do.';

CREATE FUNCTION recurring.retry(run_id bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := run_id;
    who CONSTANT name := recurring._owner_of_run(wanted);
    at CONSTANT timestamptz := recurring._enter(coalesce(who, current_user));
    ended recurring._history;
    d recurring._definitions;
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

    IF ended.job IS NULL THEN
        SELECT * INTO d FROM recurring._definitions o WHERE o.definition_id = ended.definition_id AND o.owner = who;
        d.key := NULL;
        added := recurring._add_loose_run(d, 'retry', ended.scheduled_for, wanted, at);
    ELSE
        -- A backfill may have taken its place already.
        added := coalesce(
            CASE WHEN NOT ended.unresolved AND ended.origin NOT IN ('manual', 'on_failure') AND NOT ended.quiet
                 THEN recurring._run_for(who, ended.job, ended.scheduled_for, ended.finished_at) END,
            recurring._add_run(recurring._keep_job(who, ended.job, 'job'), 'retry', ended.scheduled_for, at, ended.args,
                               is_quiet => ended.quiet, retried => wanted));
    END IF;
    UPDATE recurring._history h SET retried_as = added, unresolved = false WHERE h.run_id = wanted AND h.owner = who;
    RETURN added;
END $$;
COMMENT ON FUNCTION recurring.retry IS
    'Enqueues a new run for a failed or cancelled one, with the same scheduled_for, and returns its id. '
    'A second call returns the same run.';
-- A job's occurrences in a closed range, up to a number. A follower's are the successes of the job before it.
CREATE FUNCTION recurring._past_occurrences(
    target recurring._jobs, since timestamptz, until timestamptz, max_count integer
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    d recurring._definitions := recurring._definition(target);
    holidays date[] := recurring._holidays(target.owner, target.calendar);
BEGIN
    IF target.after IS NOT NULL THEN
        RETURN ARRAY(
            SELECT DISTINCT h.scheduled_for FROM recurring._history h
            WHERE h.job = target.after AND h.owner = target.owner AND h.state = 'succeeded' AND NOT h.quiet
              AND h.scheduled_for BETWEEN since AND until AND recurring._follows_at(target, h.scheduled_for)
            LIMIT max_count);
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
    SELECT s.pruned_scheduled INTO pruned_until FROM recurring._sweeps s
    WHERE s.owner = job.owner AND s.pruned_scheduled >= since
      AND s.pruned_finished >= (SELECT min(d.changed_at) FROM recurring._definitions d
                                WHERE d.name = job.name AND d.owner = job.owner);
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
    INSERT INTO recurring._runs (
        owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, behind)
    SELECT who, target.job_id, target.name, target.definition_id, 'backfill', instant, instant, at, current_user, true
    FROM (SELECT unnest(instants) AS instant ORDER BY 1) o;
    UPDATE recurring._history h SET unresolved = false
    WHERE h.unresolved AND h.owner = who AND h.job COLLATE "POSIX" = target.name
      AND h.scheduled_for BETWEEN since AND until AND h.origin <> 'manual' AND cardinality(instants) > 0;
    -- A backfill with an older snapshot then fails, where it would have added the same runs.
    UPDATE recurring._jobs j SET held = false WHERE j.job_id = target.job_id AND j.owner = who;
    INSERT INTO recurring._events (owner, job) VALUES (who, target.name);
    NOTIFY pg_recurring;
    RETURN cardinality(instants);
END $$;
COMMENT ON FUNCTION recurring.backfill IS
    'Enqueues a job''s past occurrences in a closed range, oldest first and behind scheduled runs, and returns how '
    'many. Without rerun it leaves out those that have an unfinished or a successful run.';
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

-- Locks the best ready runs, and returns their ids in order. Spare ones follow for as long as the next in line may be
-- claimed before there is room: it needs no agent's attention, has no deadline, and is tried again if lost.
CREATE FUNCTION recurring._pick_runs(
    who name, max_count integer, spare integer, queues text[], lanes text[], handlers text[], at timestamptz
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    state record;
    wanted CONSTANT bigint := max_count::bigint + spare;
    run_ids bigint[];
    patient boolean[];
BEGIN
    SELECT (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) AS paused,
           (SELECT true FROM recurring._events e WHERE e.owner = who AND e.wake_at <= at LIMIT 1) AS unsettled
    INTO state;
    IF state.paused THEN
        RETURN '{}'::bigint[];
    ELSIF state.unsettled THEN
        -- Priority counts only among ready runs, so all that have come due go in first, within a bound.
        FOR _round IN 1 .. 20 LOOP
            EXIT WHEN NOT recurring._settle(who, at);
        END LOOP;
    END IF;

    -- The head of each queue's lanes, merged. A backlog in another queue or lane is never read.
    SELECT array_agg(r.run_id), array_agg(r.patient) INTO run_ids, patient
    FROM (SELECT r.run_id, r.patient
          FROM (SELECT * FROM recurring._ready_queues(who) WHERE queues IS NULL
                UNION ALL SELECT DISTINCT unnest(queues)) q(in_queue), unnest(lanes) in_lane, LATERAL (
              SELECT r.run_id, r.priority, r.behind, r.due_at,
                     r.lane = 'inline' AND r.rerun_lost AND r.attempt = 0 AND r.expires_at IS NULL AS patient
              FROM recurring._runs r
              WHERE r.owner = who AND r.queue = in_queue AND r.lane = in_lane
                AND (r.handler IS NULL OR handlers IS NULL OR r.handler = ANY (handlers))
                AND (r.expires_at IS NULL OR r.expires_at >= at)
              ORDER BY r.priority, r.behind, r.due_at, r.run_id LIMIT wanted FOR NO KEY UPDATE SKIP LOCKED) r
          ORDER BY r.priority, r.behind, r.due_at, r.run_id LIMIT wanted) r;
    IF cardinality(run_ids) > max_count THEN
        RETURN run_ids[:coalesce(array_position(patient, false, max_count + 1) - 1, cardinality(run_ids))];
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
        RETURNING r.run_id, r.token, r.priority, r.behind, r.due_at
    ), leased AS (
        INSERT INTO recurring._leases (token, run_id, expires_at, inline, owner)
        SELECT s.token, s.run_id, at + lease, is_inline, who FROM started s
    )
    SELECT array_agg(s.token ORDER BY s.priority, s.behind, s.due_at, s.run_id) INTO tokens FROM started s;
    RETURN tokens;
END $$;

CREATE FUNCTION recurring.claim(
    agent text, max_count integer DEFAULT 1, queues text[] DEFAULT NULL, handlers text[] DEFAULT NULL,
    take_sql boolean DEFAULT true, lease interval DEFAULT '2 minutes', spare integer DEFAULT 0
) RETURNS TABLE (
    run_id bigint, token uuid, job_id bigint, job text, scheduled_for timestamptz, attempt integer, sql text,
    handler text, args jsonb, timeout interval, transactional boolean, owner name, queue text, time_zone text,
    scheduled_local timestamp, statements text[]
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    held_for CONSTANT interval := recurring._duration('lease', lease, false);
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
    PERFORM recurring._start(who, run_ids, agent, held_for, false, recurring._now());
    RETURN QUERY
    SELECT r.run_id, r.token, r.job_id, r.job, r.scheduled_for, r.attempt, d.sql, d.handler, coalesce(r.args, d.args),
           d.timeout, d.in_transaction, who, d.queue, coalesce((d.rule).zone, 'UTC'),
           recurring._run_local(r.scheduled_for, (d.rule).zone),
           CASE WHEN d.sql IS NOT NULL AND NOT d.in_transaction THEN recurring._statements(d.sql) END
    FROM recurring._runs r,
         LATERAL (SELECT * FROM recurring._definitions d WHERE d.definition_id = r.definition_id AND d.owner = who
                  OFFSET 0) d
    WHERE r.run_id = ANY (run_ids) AND r.owner = who
    ORDER BY r.priority, r.behind, r.due_at, r.run_id;
END $$;
COMMENT ON FUNCTION recurring.claim IS
    'Starts attempts on the current role''s ready runs, by priority and then by due time, each under a lease. '
    'NULL for queues or handlers means any. "statements" is set for SQL that must be sent one statement at a time.';
-- What a worker says about an attempt that it holds.

CREATE FUNCTION recurring.heartbeat(agent text, tokens uuid[], lease interval DEFAULT '2 minutes') RETURNS SETOF uuid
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
    SELECT r.token FROM renewed r WHERE NOT recurring._cancel_requested(who, r.run_id);
END $$;
COMMENT ON FUNCTION recurring.heartbeat IS
    'Extends the leases of an agent''s attempts. '
    'Returns the tokens whose work must stop: cancelled, or no longer held.';

-- "began" replaces the time of the claim, which may have come ahead of the work.
CREATE FUNCTION recurring._complete(held_run bigint, held_token uuid, output text, began timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF held_token IS NULL OR NOT recurring._finish(current_user, held_run, held_token, 'succeeded',
        CASE WHEN octet_length(output) > 65536 THEN recurring._tail(output) ELSE output END, NULL,
        recurring._enter(current_user), began)
    THEN
        PERFORM recurring._refuse_token(held_run, held_token);
    END IF;
END $$;

CREATE FUNCTION recurring.complete(run_id bigint, token uuid, output text DEFAULT NULL) RETURNS void
LANGUAGE sql
RETURN recurring._complete(run_id, token, output, NULL);
COMMENT ON FUNCTION recurring.complete IS
    'Records an attempt''s success in the caller''s transaction, at any isolation level. A stale token raises 55000.';

CREATE FUNCTION recurring.fail(
    run_id bigint, token uuid, error text, output text DEFAULT NULL, error_code text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    PERFORM recurring._end_attempt(recurring._lock_attempt(run_id, token),
        CASE WHEN error_code IN ('40001', '40P01') THEN 'conflict' ELSE 'error' END, error, output, at);
END $$;
COMMENT ON FUNCTION recurring.fail IS
    'Records an attempt''s failure; the run is retried or fails. error_code is the SQLSTATE, if there is one: a '
    'transactional job''s serialization failures and deadlocks are retried outside max_attempts. '
    'A stale token raises 55000.';

CREATE FUNCTION recurring.release(run_id bigint, token uuid, started boolean DEFAULT true, output text DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
    run recurring._runs := recurring._lock_attempt(run_id, token);
BEGIN
    IF started IS NOT FALSE OR NOT pg_try_advisory_xact_lock(recurring._attempt_key(token)) THEN
        -- After a broken connection the agent cannot know whether its statement is still at work.
        IF cardinality(recurring._end_backends(ARRAY[run])) > 0 THEN
            RETURN;  -- recovery has the run when its lease ends
        END IF;
        PERFORM recurring._end_attempt(run, 'lost', format('handed back by agent %s', run.agent), output, at);
        RETURN;
    END IF;
    run.attempt := run.attempt - 1;
    SELECT a.started_at, a.agent INTO run.started_at, run.agent FROM recurring._attempts a
    WHERE a.run_id = run.run_id AND a.owner = run.owner AND a.attempt = run.attempt;
    PERFORM recurring._put_back(run, at);
END $$;
COMMENT ON FUNCTION recurring.release IS
    'Hands an attempt back. It counts as lost, and rerun_lost decides; with started => false it is as if never '
    'claimed. A stale token raises 55000.';

CREATE FUNCTION recurring.add_output(run_id bigint, token uuid, output text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._enter(current_user);
    UPDATE recurring._history h
        SET output = recurring._tail(concat_ws(E'\n', rtrim(add_output.output, E'\n'), h.output))
    WHERE h.run_id = add_output.run_id AND h.owner = current_user AND h.token = add_output.token;
END $$;
COMMENT ON FUNCTION recurring.add_output IS
    'Puts text in front of a completed attempt''s output. It is for notices, which only the caller of execute sees.';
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
        lanes = excluded.lanes, seen_at = at, alive_until = excluded.alive_until,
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
    'Call it again in time.';

CREATE FUNCTION recurring.unregister(agent text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    UPDATE recurring._agents a SET seen_at = at, alive_until = at
    WHERE a.owner = current_user AND a.agent = unregister.agent;
END $$;
COMMENT ON FUNCTION recurring.unregister IS 'Marks a worker as stopped.';
-- Undoing what a job leaves in its session.

-- What the caller has there and keeps. Of the last four kinds it keeps all or nothing.
CREATE TYPE recurring._session AS (
    setting_names  text[],
    setting_values text[],
    statements     text[],
    cursors        boolean,
    channels       boolean,
    temporaries    boolean,
    locks          boolean
);

CREATE FUNCTION recurring._bare_session() RETURNS recurring._session
LANGUAGE sql IMMUTABLE
RETURN ROW('{}', '{}', '{}', false, false, false, false)::recurring._session;

CREATE FUNCTION recurring._present_session() RETURNS recurring._session
LANGUAGE sql
BEGIN ATOMIC
    SELECT coalesce(array_agg(s.name), '{}'), coalesce(array_agg(current_setting(s.name)), '{}'),
           ARRAY(SELECT p.name FROM pg_prepared_statements p),
           EXISTS (SELECT FROM pg_cursors c WHERE c.is_holdable),
           EXISTS (SELECT FROM pg_listening_channels()),
           EXISTS (SELECT FROM pg_depend d
                   WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = pg_my_temp_schema()),
           EXISTS (SELECT FROM pg_locks l WHERE l.locktype = 'advisory' AND l.pid = pg_backend_pid())
    FROM pg_settings s WHERE s.source = 'session' AND s.name !~ '^transaction_';
END;

-- The parts of DISCARD ALL, which cannot run in a transaction. DISCARD PLANS would slow every job down, and
-- DEALLOCATE ALL would take the statements of the driver, and of a pooler's other clients, with it.
CREATE FUNCTION recurring._reset_session(keep recurring._session) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    prepared pg_catalog.text;
BEGIN
    RESET ALL;
    DISCARD SEQUENCES;
    IF keep.setting_names <> '{}' THEN
        PERFORM pg_catalog.set_config(s.name, s.value, false)
        FROM unnest(keep.setting_names, keep.setting_values) s(name, value);
    END IF;
    IF NOT keep.cursors THEN
        EXECUTE 'CLOSE ALL';
    END IF;
    IF NOT keep.channels THEN
        UNLISTEN *;
    END IF;
    IF NOT keep.temporaries THEN
        DISCARD TEMP;
    END IF;
    IF NOT keep.locks THEN
        PERFORM pg_catalog.pg_advisory_unlock_all();
    END IF;
    LOOP
        SELECT p.name INTO prepared FROM pg_catalog.pg_prepared_statement() p
        WHERE p.from_sql AND p.name <> ALL (keep.statements);
        EXIT WHEN NOT FOUND;
        EXECUTE pg_catalog.format('DEALLOCATE %I', prepared);
    END LOOP;
END $$;
-- Running a job's SQL. The functions around it have no SET clause, which the job would inherit, so they qualify every
-- name. PL/pgSQL prepares each expression anew in each transaction, so the usual path has as few as it can.

-- Takes the attempt's advisory lock, names the connection after it, and returns what to run.
CREATE FUNCTION recurring._begin_sql(
    held_run bigint, held_token uuid, OUT job_sql text, OUT job_shape text, OUT began timestamptz
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    possible boolean;
BEGIN
    IF pg_try_advisory_xact_lock(recurring._attempt_key(held_token)) THEN
        SELECT d.sql, d.shape, clock_timestamp(), d.in_transaction AND set_config('recurring.run', set_config(
                   'application_name', recurring._attempt_name(r.run_id, r.attempt), true), true) <> ''
        INTO job_sql, job_shape, began, possible
        FROM recurring._runs r,
             LATERAL (SELECT d.sql, d.shape, d.in_transaction FROM recurring._definitions d
                      WHERE d.definition_id = r.definition_id AND d.owner = r.owner OFFSET 0) d
        WHERE r.running_id = held_run AND r.owner = current_user AND r.token = held_token;
    END IF;
    IF possible THEN
        RETURN;
    ELSIF possible IS NULL THEN
        PERFORM recurring._refuse_token(held_run, held_token);
    END IF;
    PERFORM recurring._refuse('run_id', held_run::text, 'it is not a transactional SQL job',
        'Run its handler or send its statements yourself, then call recurring.complete.');
END $$;

CREATE FUNCTION recurring._split_sql(job_sql text, OUT statements text[], OUT shapes text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT array_agg(s.statement ORDER BY s.n), array_agg(recurring._shape(s.statement) ORDER BY s.n)
    FROM unnest(recurring._statements(job_sql)) WITH ORDINALITY s(statement, n);
END;

-- Runs SQL of any shape (NULL: several statements), and returns the row counts.
CREATE FUNCTION recurring._run_statements(job_sql text, job_shape text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    statements pg_catalog.text[] := ARRAY[job_sql];
    shapes pg_catalog.text[] := ARRAY[job_shape];
    result pg_catalog.refcursor;
    row_count bigint;
    printed pg_catalog.text;
BEGIN
    IF job_shape IS NULL THEN
        SELECT s.statements, s.shapes INTO statements, shapes FROM recurring._split_sql(job_sql) s;
    END IF;
    FOR i IN 1 .. pg_catalog.cardinality(statements) LOOP
        IF shapes[i] = 'rows' THEN
            -- EXECUTE would gather all the rows in memory.
            result := NULL;
            OPEN result NO SCROLL FOR EXECUTE statements[i];
            MOVE FORWARD ALL FROM result;
            GET DIAGNOSTICS row_count = ROW_COUNT;
            CLOSE result;
        ELSIF shapes[i] = 'into' THEN
            -- EXECUTE refuses SELECT INTO as the last statement, and gives no count for an earlier one.
            EXECUTE statements[i] || E'\n; SELECT';
            CONTINUE;
        ELSE
            EXECUTE statements[i];
            GET DIAGNOSTICS row_count = ROW_COUNT;
        END IF;
        printed := pg_catalog.concat(printed || E'\n', row_count, CASE row_count WHEN 1 THEN ' row' ELSE ' rows' END);
    END LOOP;
    RETURN printed;
END $$;

-- With "keep", the rest of the session is reset after the job. The role and the test clock come back in any case.
CREATE FUNCTION recurring._execute(held_run bigint, held_token uuid, keep recurring._session) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    caller CONSTANT pg_catalog.text[] := ARRAY[
        session_user, current_user, pg_catalog.current_setting('role'), pg_catalog.current_setting('application_name'),
        nullif(pg_catalog.current_setting('recurring.now', true), '')]::pg_catalog.text[];
    job record := recurring._begin_sql(held_run, held_token);
    row_count bigint;
    printed pg_catalog.text;
BEGIN
    BEGIN
        IF job.job_shape = 'plain' THEN
            EXECUTE job.job_sql;
            GET DIAGNOSTICS row_count = ROW_COUNT;
        ELSE
            printed := recurring._run_statements(job.job_sql, job.job_shape);
        END IF;
        -- Deferred checks belong to the job: they run with its settings, and before its success is recorded.
        SET CONSTRAINTS ALL IMMEDIATE;
    EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
        -- A rollback undoes neither session locks nor prepared statements.
        IF keep.cursors IS NOT NULL THEN
            PERFORM recurring._reset_session(keep);
        END IF;
        IF SQLSTATE IN ('2D000', '25001') OR SQLSTATE = '0A000' AND SQLERRM LIKE '%EXECUTE%' THEN
            RAISE EXCEPTION USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM,
                DETAIL = 'This job runs in one transaction with its success record. Nothing was committed.',
                HINT = 'Take the transaction control out, or give the job transactional => false.';
        END IF;
        RAISE;
    END;

    IF session_user <> caller[1] OR current_user <> caller[2] THEN
        PERFORM pg_catalog.set_config('session_authorization', caller[1], false),
                pg_catalog.set_config('role', caller[3], false);
    END IF;
    PERFORM
        CASE WHEN keep.cursors IS NOT NULL THEN recurring._reset_session(keep)
             ELSE recurring._leave_run(caller[4]) END,
        CASE WHEN nullif(pg_catalog.current_setting('recurring.now', true), '') IS DISTINCT FROM caller[5]
             THEN pg_catalog.set_config('recurring.now', caller[5], false) END,
        recurring._complete(held_run, held_token,
            CASE WHEN row_count = 1 THEN '1 row' ELSE coalesce(row_count || ' rows', printed) END,
            CASE WHEN caller[5] IS NULL THEN job.began END);
END $$;

CREATE FUNCTION recurring._leave_run(application_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.set_config('recurring.run', '', true), pg_catalog.set_config('recurring.run_for', '', true),
            pg_catalog.set_config('application_name', application_name, true);
END $$;

CREATE FUNCTION recurring.execute(run_id bigint, token uuid, clean_up boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._execute(run_id, token, CASE WHEN clean_up THEN recurring._bare_session() END);
END $$;
COMMENT ON FUNCTION recurring.execute IS
    'Runs a transactional SQL attempt and completes it, in the caller''s transaction. It raises the job''s own error; '
    'call fail then. With clean_up it also resets the session, so that nothing reaches the next job.';

CREATE PROCEDURE recurring.execute_each(run_ids bigint[], tokens uuid[])
LANGUAGE plpgsql AS $$
DECLARE
    -- statement_timeout counts for the whole call, and the last job must have nearly all of it.
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + least(
        interval '40 milliseconds', nullif(pg_catalog.current_setting('statement_timeout'), '0')::interval / 100);
    bare CONSTANT recurring._session := recurring._bare_session();
BEGIN
    FOR i IN 1 .. coalesce(pg_catalog.cardinality(run_ids), 0) LOOP
        PERFORM recurring._execute(run_ids[i], tokens[i], bare);
        COMMIT;
        EXIT WHEN tokens[i + 1] IS NULL OR pg_catalog.clock_timestamp() > stop_at;
        RAISE INFO '%', tokens[i + 1];
    END LOOP;
END $$;
COMMENT ON PROCEDURE recurring.execute_each IS
    'execute with clean_up for several attempts in turn, with a commit for each. Before each but the first it sends '
    'the token as an INFO message. It stops at an error, and starts none after 40 ms: '
    'the rest are still the caller''s.';
-- The run that a connection works for: set by execute, or carried in application_name.

CREATE FUNCTION recurring.run_id() RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
RETURN substring(coalesce(nullif(current_setting('recurring.run', true), ''), current_setting('application_name'))
                 FROM '^pg_recurring run ([0-9]{1,18})/')::bigint;
COMMENT ON FUNCTION recurring.run_id IS 'Inside a job: the id of the current run. Elsewhere NULL.';

-- Looks the current run up, and returns one of its values. They stay in settings until the transaction ends, because a
-- WHERE clause may ask for each row.
CREATE FUNCTION recurring._current_run(setting text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    current_id CONSTANT bigint := recurring.run_id();
    run record;
BEGIN
    SELECT r.scheduled_for, (d.rule).zone, coalesce(r.args, d.args) AS args INTO run
    FROM recurring._runs r,
         LATERAL (SELECT d.rule, d.args FROM recurring._definitions d
                  WHERE d.definition_id = r.definition_id AND d.owner = r.owner OFFSET 0) d
    WHERE r.running_id = current_id
    ORDER BY r.owner <> session_user, r.owner <> current_user LIMIT 1;
    IF FOUND THEN
        PERFORM set_config('recurring.run_for', recurring._instant_text(run.scheduled_for), true),
                set_config('recurring.run_args', coalesce(run.args::text, ''), true),
                set_config('recurring.run_local', to_jsonb(recurring._run_local(run.scheduled_for, run.zone)) #>> '{}',
                    true);
    END IF;
    RETURN CASE WHEN FOUND THEN nullif(current_setting(setting, true), '') END;
END $$;

CREATE FUNCTION recurring._run_value(setting text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN current_setting('recurring.run_for', true) <> '' THEN nullif(current_setting(setting, true), '')
            ELSE recurring._current_run(setting) END;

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
-- A worker inside the database.

-- Hands back what is left of the last round, ticks, and starts attempts on the next run and some spare ones.
-- Their lease is short, since one that is being executed does not run out.
CREATE FUNCTION recurring._inline_round(worker text, spare integer, INOUT run_ids bigint[], INOUT tokens uuid[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    PERFORM recurring.release(r.run_id, r.token, started => false)
    FROM (SELECT r.run_id, r.token FROM recurring._runs r
          WHERE r.running_id = ANY (run_ids) AND r.owner = current_user AND r.token = ANY (tokens) FOR UPDATE) r;
    IF NOT EXISTS (SELECT FROM recurring._agents a WHERE a.owner = current_user AND a.agent = worker
                                                     AND a.seen_at BETWEEN at - interval '10 seconds' AND at) THEN
        PERFORM recurring._register(worker, NULL, NULL, NULL, '{}', '{inline}', '2 minutes');
    END IF;
    PERFORM recurring.tick(worker);
    run_ids := recurring._pick_runs(current_user, 1, spare, NULL, '{inline}', NULL, recurring._now());
    tokens := recurring._start(current_user, run_ids, worker, interval '10 seconds', true, recurring._now());
END $$;

-- The attempt may have been recovered before it began.
CREATE FUNCTION recurring._fail_inline(
    held_run bigint, held_token uuid, code text, message text, detail text, hint text
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM recurring._runs r
    WHERE r.running_id = held_run AND r.owner = current_user AND r.token = held_token FOR UPDATE;
    IF FOUND THEN
        PERFORM recurring.fail(held_run, held_token,
            concat_ws(E'\n', message, 'DETAIL: ' || nullif(detail, ''), 'HINT: ' || nullif(hint, '')), NULL, code);
    END IF;
END $$;

-- An attempt is on record before its SQL starts, so a job that crashes its backend is counted as lost. While jobs are
-- quick, each round claims as many as fit into its time.
CREATE PROCEDURE recurring.work(duration interval DEFAULT '0')
LANGUAGE plpgsql AS $$
DECLARE
    round_time CONSTANT interval := interval '40 milliseconds';
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + recurring._duration('duration', duration, true);
    callers CONSTANT recurring._session := recurring._present_session();
    run_ids bigint[];
    tokens pg_catalog.uuid[];
    spare integer := 0;
    round_ends timestamptz;
    detail pg_catalog.text;
    hint pg_catalog.text;
BEGIN
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT r.run_ids, r.tokens INTO run_ids, tokens
            FROM recurring._inline_round('work()', spare, run_ids, tokens) r;
        COMMIT;
        IF tokens IS NULL THEN
            EXIT WHEN pg_catalog.clock_timestamp() >= stop_at;
            -- It cannot hear a NOTIFY, so it polls.
            PERFORM pg_catalog.pg_sleep_for(least(greatest(recurring.next_wake('1 second'), interval '1 millisecond'),
                                                  stop_at - pg_catalog.clock_timestamp()));
        END IF;

        round_ends := pg_catalog.clock_timestamp() + round_time;
        FOR i IN 1 .. pg_catalog.cardinality(run_ids) LOOP
            BEGIN
                PERFORM recurring._execute(run_ids[i], tokens[i], callers);
            EXCEPTION WHEN OTHERS OR assert_failure THEN
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
                PERFORM recurring._fail_inline(run_ids[i], tokens[i], SQLSTATE, SQLERRM, detail, hint);
            END;
            COMMIT;
            EXIT WHEN pg_catalog.clock_timestamp() > round_ends;
        END LOOP;
        spare := CASE WHEN pg_catalog.clock_timestamp() > round_ends THEN spare / 4
                      WHEN pg_catalog.cardinality(run_ids) <= spare THEN pg_catalog.cardinality(run_ids) / 2
                      WHEN pg_catalog.clock_timestamp() > round_ends - round_time / 3 * 2 THEN spare
                      ELSE least(2 * spare + 1, 255) END;
    END LOOP;
END $$;
COMMENT ON PROCEDURE recurring.work IS
    'Needs no agent: ticks and runs the current role''s transactional SQL jobs that have no timeout, with a commit for '
    'each, until none is left and the duration is over. Call it outside a transaction.';
-- The functions in these views are STABLE, so a column that is not selected costs nothing.

CREATE FUNCTION recurring._description(rule recurring._rule, leader text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN (rule.timing).kind IS NOT NULL THEN recurring._describe(rule.timing)
        WHEN leader IS NOT NULL THEN 'After ' || leader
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

CREATE VIEW recurring.jobs WITH (security_invoker) AS
SELECT j.job_id, j.name, d.schedule, d.sql, d.handler, d.args, (d.rule).zone AS time_zone, d.start_at, d.end_at,
       d.max_runs, d.missed, d.grace, d.overlap, d.queue, d.priority, d.max_attempts, d.retry_delay, d.timeout,
       d.rerun_lost, d.in_transaction AS transactional, d.jitter, j.calendar AS except_calendar, j.after, j.on_failure,
       j.paused, d.comment, j.owner, j.source,
       CASE WHEN j.run_count >= j.max_runs OR j.next_run_at IS NULL AND NOT j.passive THEN 'finished'
            WHEN j.paused THEN 'paused'
            ELSE 'active' END AS state,
       recurring._description(d.rule, j.after) AS description,
       CASE WHEN j.run_count < j.max_runs THEN j.next_run_at END AS next_run_at,
       j.run_count,
       (recurring._last_run(j.owner, j.name, j.job_id)).ran_at AS last_run_at,
       (recurring._last_run(j.owner, j.name, j.job_id)).state AS last_state
FROM recurring._jobs j
LEFT JOIN recurring._definitions d ON d.definition_id = j.definition_id AND d.owner = j.owner;
COMMENT ON VIEW recurring.jobs IS
    'The jobs, with the arguments of schedule, their state and their next run. UPDATE changes single settings, and '
    'DELETE unschedules.';

CREATE VIEW recurring.calendars WITH (security_invoker) AS
SELECT c.name, c.owner, c.dates FROM recurring._calendars c;
COMMENT ON VIEW recurring.calendars IS 'Named sets of dates, for except_calendar.';

CREATE FUNCTION recurring._alive(alive_until timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN alive_until > recurring._now();
END $$;

CREATE VIEW recurring.agents WITH (security_invoker) AS
SELECT a.agent, a.owner, a.host, a.pid, a.queues, a.handlers, a.started_at, a.seen_at,
       recurring._alive(a.alive_until) AS alive
FROM recurring._agents a;
COMMENT ON VIEW recurring.agents IS 'The workers seen in the last day. NULL for queues or handlers means any.';
-- UPDATE and DELETE on recurring.jobs.

-- Applies only the columns that the statement changed, to the job as it is now: two updates of different settings at
-- once both hold.
CREATE FUNCTION recurring._update_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fixed CONSTANT text[] :=
        '{job_id, name, owner, state, description, next_run_at, run_count, last_run_at, last_state}'::text[];
    at CONSTANT timestamptz := recurring._enter(OLD.owner);
    edits jsonb := recurring._differing(to_jsonb(NEW) - 'args', to_jsonb(OLD));
    refused text := (SELECT min(field) FROM unnest(fixed) field WHERE edits ? field);
    job recurring._jobs;
    d recurring._definitions;
BEGIN
    IF refused IS NOT NULL THEN
        PERFORM recurring._refuse(refused, edits ->> refused, 'this column cannot be changed',
            'Change the arguments of schedule, or source. To rename a job, schedule a new one and unschedule this.');
    ELSIF NEW.paused IS NULL THEN
        PERFORM recurring._refuse('paused', NULL, 'it must be true or false', 'Give true or false.');
    END IF;
    PERFORM recurring._keep_calendar(OLD.owner, NEW.except_calendar);
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = OLD.job_id AND j.owner = OLD.owner FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    -- The definition holds time_zone and transactional as they were given, so what was derived is derived again.
    d := jsonb_populate_record(recurring._definition(job), edits);
    IF NEW.args IS DISTINCT FROM OLD.args THEN
        d.args := NEW.args;
    END IF;
    -- A zone that stood in the old schedule's text stays, unless the new text names one.
    IF edits ? 'schedule' AND d.time_zone IS NULL AND NOT edits ? 'time_zone' AND OLD.time_zone <> 'UTC'
       AND ((recurring._prepare_job(d)).rule).zone = 'UTC' AND (d.schedule ~* 'UTC[[:space:]]*$') IS NOT TRUE THEN
        d.time_zone := OLD.time_zone;
    END IF;
    d := recurring._prepare_job(d);
    PERFORM recurring._define(d, (edits ->> 'paused')::boolean, NULL, at);
    IF edits ?| '{after,on_failure}' THEN
        PERFORM recurring._check_links(d.owner, d.name, d.after, d.on_failure);
    END IF;
    IF edits ? 'source' THEN
        PERFORM recurring._check_name('source', NEW.source) WHERE NEW.source IS NOT NULL;
        UPDATE recurring._jobs j SET source = NEW.source WHERE j.job_id = job.job_id AND j.owner = job.owner;
        PERFORM recurring._record(job, 'updated', at,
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
    IF NOT recurring._remove(OLD.owner, OLD.job_id, false, at) THEN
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
        RETURN NULL;
    ELSIF (SELECT o.paused FROM recurring._owners o WHERE o.owner = run.owner) THEN
        RETURN 'resume_all: everything is paused';
    END IF;
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner;
    IF job.paused AND run.origin <> 'manual' THEN
        RETURN 'resume: the job is paused';
    ELSIF run.stage <> 'ready' AND run.due_at > at THEN
        RETURN CASE WHEN run.attempt > 0 THEN 'its retry delay' ELSE 'its time' END;
    END IF;

    SELECT o.queue, o.lane, o.handler, o.overlap INTO d FROM recurring._definitions o
    WHERE o.definition_id = CASE WHEN job.job_id IS NULL THEN run.definition_id ELSE job.definition_id END
      AND o.owner = run.owner;
    IF run.stage <> 'ready' AND d.overlap <> 'allow' THEN
        ahead := coalesce(
            (SELECT r.run_id FROM recurring._runs_at(run.owner, run.job, '{running,ready}') r LIMIT 1),
            (recurring._first_in_line(job, 'retrying')).run_id, (recurring._first_in_line(job, 'held')).run_id);
    END IF;
    RETURN CASE WHEN ahead <> run.run_id THEN format('an earlier run of the job: %s', ahead)
                WHEN recurring._served(run.owner, d.queue, d.lane, d.handler, at) THEN 'an agent with room'
                ELSE 'an agent: no live one takes its queue or handler' END;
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
       r.finished_at - r.started_at AS duration, r.output, r.error
FROM (
    SELECT r.run_id, r.job_id, r.job, r.owner, r.scheduled_for, r.origin,
           CASE WHEN r.stage = 'running' THEN 'running' WHEN r.attempt = 0 THEN 'queued' ELSE 'retrying' END AS state,
           recurring._waiting_for(r) AS waiting_for, r.attempt,
           CASE WHEN r.stage <> 'running' THEN r.due_at END AS next_attempt_at, r.tick_id, r.enqueued_by, r.retry_of,
           r.definition_id, CASE WHEN r.lane IS NULL AND r.token IS NULL THEN r.job_id END AS waiting_job_id,
           r.args, r.agent, r.enqueued_at, CASE WHEN r.stage = 'ready' THEN r.ready_at END AS ready_at, r.started_at,
           NULL::timestamptz AS finished_at,
           CASE WHEN r.attempt > 0 THEN (recurring._last_attempt(r.owner, r.run_id, r.attempt)).output END AS output,
           CASE WHEN r.attempt > 0 THEN (recurring._last_attempt(r.owner, r.run_id, r.attempt)).error END AS error
    FROM recurring._runs r
    UNION ALL
    SELECT h.run_id, h.job_id, h.job, h.owner, h.scheduled_for, h.origin, h.state, NULL::text, h.attempt,
           NULL::timestamptz, h.tick_id, h.enqueued_by, h.retry_of, h.definition_id, NULL::bigint, h.args, h.agent,
           h.enqueued_at, NULL::timestamptz, h.started_at, h.finished_at, h.output, h.error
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
           NULL AS output, r.owner, r.definition_id
    FROM recurring._runs r WHERE r.stage = 'running'
    UNION ALL
    SELECT h.run_id, h.attempt, h.agent, h.started_at, h.finished_at, h.state, h.output, h.owner, h.definition_id
    FROM recurring._history h WHERE h.state = 'succeeded'
) r
LEFT JOIN recurring._definitions d ON d.definition_id = r.definition_id AND d.owner = r.owner;
COMMENT ON VIEW recurring.attempts IS 'Every try at a run. The outcome of one that is under way is NULL.';
CREATE VIEW recurring.skips WITH (security_invoker) AS
SELECT s.job_id, s.job, s.first_occurrence, s.last_occurrence, s.reason, s.recorded_at, s.owner FROM recurring._skips s;
COMMENT ON VIEW recurring.skips IS
    'Closed ranges of occurrences that did not run, and why: missed, overlap, paused, changed or removed.';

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
                     CASE WHEN j.next_run_at >= at THEN j.next_run_at
                          ELSE (recurring._following(j.owner, j.definition_id, at, until, 1))[1] END AS instant
              FROM (SELECT * FROM recurring._jobs j
                    WHERE only_id IS NULL AND upcoming.owner IN (current_user, j.owner)
                    UNION ALL
                    SELECT * FROM recurring._jobs j WHERE j.job_id = only_id AND j.owner = upcoming.owner) j
              WHERE j.next_run_at <= until AND NOT j.paused AND j.run_count < j.max_runs OFFSET 0) j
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
    'The next occurrences of the active jobs that the caller can see, of another owner, or of one job, in order.';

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
-- What is wrong, from the stored state alone. Each check reads an index of suspects or a bounded sample, and stops
-- after max_count findings.

CREATE TYPE recurring._finding AS (problem text, severity text, job text, detail text, hint text);

CREATE FUNCTION recurring._ago(instant timestamptz, at timestamptz) RETURNS text
LANGUAGE sql STABLE
RETURN recurring._duration_text(date_trunc(CASE WHEN at - instant < interval '2 hours' THEN 'minute'
                                                WHEN at - instant < interval '2 days' THEN 'hour'
                                                ELSE 'day' END, at - instant));

-- Jobs and ready runs that no live agent would take. Jobs are looked at by route: one probe for each queue and handler.
CREATE FUNCTION recurring._find_unserved(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE route(key, queue, lane, handler) AS (
        SELECT '' COLLATE "C", '' COLLATE "C", '' COLLATE "C", '' COLLATE "C"
        UNION ALL
        SELECT d.* FROM route r, LATERAL (
            SELECT d.route, d.queue, d.lane, d.handler FROM recurring._definitions d
            WHERE d.in_force AND d.owner = who AND d.route > r.key ORDER BY d.route LIMIT 1) d
    ), unserved AS (
        SELECT d.name AS job, r.queue, r.handler
        FROM route r, LATERAL (
            SELECT d.name FROM recurring._definitions d
            WHERE d.in_force AND d.owner = who AND d.route = r.key
              AND (SELECT NOT j.paused AND j.run_count < j.max_runs AND (j.passive OR j.next_run_at IS NOT NULL)
                   FROM recurring._jobs j WHERE j.job_id = d.job_id AND j.owner = who)
            LIMIT max_count) d
        WHERE r.lane <> '' AND NOT recurring._served(who, r.queue, r.lane, r.handler, at)
        UNION ALL
        SELECT r.job, in_queue, r.handler
        FROM recurring._ready_queues(who) in_queue, unnest(recurring._lanes(NULL, true)) in_lane, LATERAL (
            SELECT DISTINCT r.job, r.handler FROM (
                SELECT r.job, r.handler FROM recurring._runs r
                WHERE r.owner = who AND r.queue = in_queue AND r.lane = in_lane
                ORDER BY r.priority, r.behind, r.due_at, r.run_id
                LIMIT CASE WHEN in_lane = 'handler' THEN 100000 ELSE 1000 END) r) r
        WHERE NOT recurring._served(who, in_queue, in_lane, r.handler, at)
    )
    SELECT DISTINCT 'unserved', 'error', u.job COLLATE "default",
           format('No live agent takes %s in the queue %s.',
                  coalesce('the handler ' || nullif(recurring._shown(u.handler), 'NULL'), 'this SQL'),
                  recurring._shown(u.queue)) COLLATE "default",
           recurring._agent_hint(who, u.queue, u.handler) COLLATE "default"
    FROM (SELECT * FROM unserved LIMIT 2 * max_count) u;
END $$;

-- Two minutes is twice the longest poll. Ready runs may wait longer, since a burst takes its time.
CREATE FUNCTION recurring._find_overdue(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'overdue', 'error', j.name COLLATE "default",
           format('It fell due %s ago, and no tick has enqueued it.', recurring._ago(j.due_at, at)),
           'Check that an agent is running, and that no open transaction has changed this job.'
    FROM recurring._jobs j
    WHERE j.owner = who AND j.due_at < at - interval '2 minutes' AND NOT j.paused AND NOT j.held
      AND j.run_count < j.max_runs
      AND (SELECT d.overlap = 'allow' OR recurring._blocked_since(who, j.name, d.missed) IS NULL
           FROM recurring._definitions d WHERE d.definition_id = j.definition_id AND d.owner = who)
    ORDER BY j.due_at LIMIT max_count;

    RETURN QUERY
    SELECT 'overdue', 'warning', r.job COLLATE "default",
           format('Run %s has been ready for %s, and no agent has had room for it.', r.run_id,
                  recurring._ago(r.ready_at, at)),
           'Raise --concurrency, start another agent, or give long jobs a queue of their own.'
    FROM (SELECT DISTINCT ON (r.job) r.job, r.run_id, r.ready_at FROM recurring._runs r
          WHERE r.owner = who AND r.lane IS NOT NULL AND NOT r.behind AND r.ready_at < at - interval '10 minutes'
          ORDER BY r.job, r.ready_at) r
    WHERE (SELECT recurring._served(who, s.queue, s.lane, s.handler, at) FROM recurring._runs s
           WHERE s.run_id = r.run_id AND s.owner = who)
    LIMIT max_count;
END $$;

CREATE FUNCTION recurring._find_blocked(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    long_ago CONSTANT timestamptz := at - interval '2 minutes';
BEGIN
    RETURN QUERY
    SELECT 'blocked', 'warning', r.job COLLATE "default",
           format('Run %s %s, and later occurrences cannot start.', r.run_id,
                  CASE WHEN r.stage = 'running' THEN 'has been running for ' || recurring._ago(r.started_at, at)
                       ELSE 'is waiting to be tried again' END),
           format('Wait, or SELECT recurring.cancel(%s). A timeout stops such runs by itself.', r.run_id)
    FROM recurring._runs r,
         LATERAL (SELECT j.* FROM recurring._jobs j WHERE j.name = r.job AND j.owner = who AND NOT j.paused OFFSET 0) j
    WHERE r.owner = who AND r.job IS NOT NULL AND r.attempt > 0 AND (r.stage <> 'running' OR r.started_at < long_ago)
      AND (SELECT d.overlap <> 'allow' FROM recurring._definitions d
           WHERE d.definition_id = j.definition_id AND d.owner = who)
      AND (j.due_at < long_ago AND j.run_count < j.max_runs
           OR (SELECT true FROM recurring._skips s
               WHERE s.job = r.job AND s.owner = who AND s.last_occurrence >= r.enqueued_at AND s.reason = 'overlap'
                 AND s.first_occurrence < long_ago LIMIT 1)
           OR (SELECT true FROM recurring._runs w
               WHERE w.job = r.job AND w.owner = who AND w.stage = 'held' AND NOT w.behind AND w.due_at < long_ago
                 AND w.enqueued_at > r.started_at LIMIT 1))
    LIMIT max_count;
END $$;

CREATE FUNCTION recurring._find_failed(who name, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'failed', 'error', h.job COLLATE "default",
           format('Run %s, for %s, failed: %s', h.run_id, recurring._instant_text(h.scheduled_for),
                  recurring._head(split_part(h.error, E'\n', 1), 200)),
           format('Mend the cause, then SELECT recurring.retry(%1$s); or dismiss it with recurring.cancel(%1$s).',
               h.run_id)
    FROM recurring._history h
    WHERE h.unresolved AND h.owner = who
      AND (SELECT d.missed = 'all' OR h.run_id = coalesce(recurring._last_result(who, h.job), h.run_id)
           FROM recurring._jobs j,
                LATERAL (SELECT d.missed FROM recurring._definitions d
                         WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
           WHERE j.job_id = h.job_id AND j.owner = who)
    LIMIT max_count;

    RETURN QUERY
    SELECT 'tick_error', 'error', j.name COLLATE "default", 'Its schedule cannot be evaluated: ' || j.tick_error,
           'Change its schedule or time_zone, or mend the server''s time zone data. Ticks try again every minute.'
    FROM recurring._jobs j WHERE j.tick_error IS NOT NULL AND j.owner = who LIMIT max_count;
END $$;

-- The nearest and the farthest next runs: the first are about to matter, and a clock that was ahead leaves the last.
CREATE FUNCTION recurring._find_stale(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'clock', 'warning', j.name COLLATE "default",
           format('Its next run, %s, is not the one that its schedule names.', recurring._instant_text(j.next_run_at)),
           'Check the server''s clock and time zone data. Ticks mend this by themselves, and record it in changes.'
    FROM recurring._jobs j,
         LATERAL (SELECT d.rule, d.start_at FROM recurring._definitions d
                  WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
    WHERE j.owner = who AND j.job_id = ANY (ARRAY(
              (SELECT s.job_id FROM recurring._jobs s
               WHERE s.owner = who AND s.due_at IS NOT NULL AND NOT s.paused AND NOT s.held AND s.run_count < s.max_runs
               ORDER BY s.due_at LIMIT 250)
              UNION ALL
              (SELECT s.job_id FROM recurring._jobs s
               WHERE s.owner = who AND s.due_at IS NOT NULL AND NOT s.paused AND NOT s.held AND s.run_count < s.max_runs
               ORDER BY s.due_at DESC LIMIT 250)))
      AND recurring._is_stale(j, d.rule, d.start_at, at)
    LIMIT max_count;
END $$;

CREATE FUNCTION recurring._findings(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings recurring._owners;
BEGIN
    IF to_regrole(quote_ident(who)) IS NULL THEN
        RETURN QUERY
        SELECT 'orphaned', 'error', d.name COLLATE "default", format('Its owner, %I, is no longer a role.', who),
               format('Create the role again, or DELETE FROM recurring.jobs WHERE owner = %L.', who)
        FROM recurring._definitions d WHERE d.in_force AND d.owner = who LIMIT max_count;
        RETURN;
    END IF;

    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who;
    IF settings.test_clock THEN
        RETURN NEXT ROW('clock', 'warning', NULL, format('The test clock is on for %I.', who),
                        format('Outside tests, SELECT recurring.configure(''test_clock'', ''off'', %L).', who)
                   )::recurring._finding;
    END IF;
    IF settings.paused THEN
        RETURN NEXT ROW('paused_all', 'warning', NULL, format('Everything of %I is paused.', who),
                        format('SELECT recurring.resume_all(%L).', who))::recurring._finding;
    ELSE
        RETURN QUERY SELECT * FROM recurring._find_overdue(who, at, max_count);
        RETURN QUERY SELECT * FROM recurring._find_blocked(who, at, max_count);
    END IF;

    IF EXISTS (SELECT FROM recurring._agents a WHERE a.owner = who AND a.alive_until > at) THEN
        RETURN QUERY SELECT * FROM recurring._find_unserved(who, at, max_count);
    ELSIF EXISTS (SELECT FROM recurring._find_unserved(who, at, 1))
          OR EXISTS (SELECT FROM recurring._events e
                     WHERE e.owner = who
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who))
          OR EXISTS (SELECT FROM recurring._leases l
                     WHERE l.owner = who AND l.expires_at > '-infinity' AND l.expires_at < at
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = l.run_id AND r.owner = who))
    THEN
        RETURN NEXT ROW('no_agent', 'error', NULL, format('%I has work to do and no live agent.', who),
                        format('Start "pg-recurring agent" as the role %I.', who))::recurring._finding;
    END IF;
    RETURN QUERY SELECT * FROM recurring._find_failed(who, max_count);
    RETURN QUERY SELECT * FROM recurring._find_stale(who, at, max_count);
END $$;

CREATE FUNCTION recurring._health()
RETURNS TABLE (problem text, severity text, job text, detail text, hint text, owner name)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shown CONSTANT integer := 20;
    at CONSTANT timestamptz := recurring._now();
BEGIN
    RETURN QUERY
    SELECT f.problem, f.severity, CASE WHEN f.n <= shown THEN f.job END,
           CASE WHEN f.n <= shown THEN f.detail ELSE format('There are more than these %s.', shown) END,
           CASE WHEN f.n <= shown THEN f.hint ELSE 'Deal with those, then look again.' END, f.who
    FROM (SELECT f.*, who, row_number() OVER (PARTITION BY who, f.problem ORDER BY f.severity, f.job, f.detail) AS n
          FROM unnest(recurring._visible_owners()) who, recurring._findings(who, at, shown + 1) f) f
    WHERE f.n <= shown + 1
    ORDER BY f.severity, f.problem, f.who, f.n;
END $$;

CREATE VIEW recurring.health WITH (security_invoker) AS SELECT * FROM recurring._health();
COMMENT ON VIEW recurring.health IS
    'What is wrong and what to do about it, at most 20 jobs for each problem. Empty when all is well.';
-- The tables swing between empty and full faster than their statistics follow, and a plan made for an empty table is
-- ruinous for a full one. Every query here has an index that fits, so each way in pins its plans to index scans and
-- nested loops. The private functions inherit this. execute and work() have none of it, or jobs would inherit it.
DO $$
DECLARE
    entry regprocedure;
BEGIN
    FOREACH entry IN ARRAY '{"recurring.unschedule(text, name)", recurring.unschedule(bigint)}'::regprocedure[]
    || ARRAY(
        SELECT ('recurring.' || name)::regproc::regprocedure FROM unnest('{
            schedule, pause, resume, run_now, backfill, enqueue, cancel, retry, apply, check_jobs, set_calendar,
            drop_calendar, prune, pending, tick, next_wake, claim, heartbeat, _complete, fail, release, add_output,
            _begin_sql, _inline_round, _fail_inline, _current_run, _update_job, _delete_job, _check_deleted_jobs,
            _last_run, _waiting_for, _last_attempt, _difference, _health}'::text[]) name)
    LOOP
        EXECUTE format(
            'ALTER FUNCTION %s SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
             SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan', entry);
    END LOOP;
END $$;
-- Letting roles in and out. Every function has its caller's rights, so a role needs the tables themselves; row-level
-- security then keeps it to its own rows. TRUNCATE would get past that, and is never granted.

CREATE FUNCTION recurring._privileges() RETURNS TABLE (privileges text, target text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    VALUES ('USAGE', 'SCHEMA recurring'), ('EXECUTE', 'ALL ROUTINES IN SCHEMA recurring')
    UNION ALL
    SELECT
        CASE
            WHEN relkind = 'S' THEN 'SELECT, USAGE'
            WHEN relkind = 'v' AND relname = 'jobs' THEN 'SELECT, UPDATE, DELETE'
            WHEN relkind = 'v' THEN 'SELECT'
            ELSE 'SELECT, INSERT, UPDATE, DELETE'
        END,
        format('recurring.%I', relname)
    FROM pg_class
    WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'p', 'S', 'v') AND relname <> '_installers';
END;

CREATE FUNCTION recurring._grant(role name, may_grant boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    allowed record;
BEGIN
    FOR allowed IN SELECT * FROM recurring._privileges() LOOP
        EXECUTE format('GRANT %s ON %s TO %I %s',
            allowed.privileges, allowed.target, role, CASE WHEN may_grant THEN 'WITH GRANT OPTION' END);
    END LOOP;
END $$;

-- The roles that were let in. They can write, unlike one that was only given a view to read.
CREATE FUNCTION recurring._admitted() RETURNS name[]
LANGUAGE sql STABLE
RETURN ARRAY(
    SELECT DISTINCT pg_get_userbyid(acl.grantee)
    FROM pg_class, aclexplode(relacl) AS acl
    WHERE relnamespace = 'recurring'::regnamespace
        AND acl.privilege_type = 'INSERT' AND acl.grantee NOT IN (0, relowner));

-- GRANT and REVOKE only warn when their caller lacks the right, and two at once fail instead of waiting.
CREATE FUNCTION recurring._begin_access_change(role name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_schema_privilege('recurring', 'USAGE WITH GRANT OPTION') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not change who has access to pg_recurring', recurring._shown(current_user)),
            HINT = 'Connect as the role that installed it.';
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        PERFORM recurring._refuse('role', role, 'there is no such role',
            'Give the exact name of a role or a group. PUBLIC cannot be let in.',
            CASE WHEN role IS NULL THEN '22023' ELSE '42704' END);
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('pg_recurring access', 0));
END $$;

CREATE FUNCTION recurring.grant_access(role name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._begin_access_change(role);
    PERFORM recurring._grant(role, may_grant => false);
END $$;
COMMENT ON FUNCTION recurring.grant_access IS
    'Lets a role, and the roles that inherit from it, keep jobs of their own. For the installer.';

CREATE FUNCTION recurring.revoke_access(role name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner constant name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'recurring');
    others name[];
    objects text;
BEGIN
    PERFORM recurring._begin_access_change(role);
    IF role = owner THEN
        PERFORM recurring._refuse('role', role, 'it owns the installation', 'To stop its jobs, use pause_all().');
    END IF;
    others := array_remove(recurring._admitted(), role);
    FOR objects IN SELECT target FROM recurring._privileges() LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %I CASCADE', objects, role);
    END LOOP;
    -- The rest matters only after a restore by another role, when both that role and the installer make grants.
    IF role = ANY (recurring._admitted()) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s was let in by another role', recurring._shown(role)),
            HINT = 'Connect as the role that let it in, or the one that restored the database.';
    END IF;
    IF pg_has_role(owner, 'USAGE') THEN
        DELETE FROM recurring._installers WHERE installer = role;
    END IF;
    PERFORM recurring._grant(other, may_grant => false)
    FROM (SELECT unnest(others) EXCEPT SELECT unnest(recurring._admitted())) AS lost_with_it (other);
END $$;
COMMENT ON FUNCTION recurring.revoke_access IS
    'Shuts a role out. Its jobs and history stay, and no longer run. For the installer.';
-- A dump holds CREATE EXTENSION without an owner, so whoever restores it comes to own every object. The installer's
-- rights were those of an owner, which no dump records, and a grant made by this script would count as initial and be
-- left out too. So its name is dumped as a row, and loading that row gives the access back.
CREATE TABLE recurring._installers (installer name PRIMARY KEY);
ALTER TABLE recurring._installers ENABLE ROW LEVEL SECURITY;
INSERT INTO recurring._installers VALUES (current_user);

CREATE FUNCTION recurring._readmit_installer() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM recurring._installers WHERE installer = NEW.installer) THEN
        RETURN NULL;  -- Restored by the same role: this script has just put its name here.
    END IF;
    PERFORM recurring._grant(rolname, may_grant => true) FROM pg_roles WHERE rolname = NEW.installer;
    RETURN NEW;
END $$;

CREATE TRIGGER readmit BEFORE INSERT ON recurring._installers
FOR EACH ROW EXECUTE FUNCTION recurring._readmit_installer();
-- Takes back whatever ALTER DEFAULT PRIVILEGES, or an adopted schema, gave away. Functions stay executable: they have
-- their caller's rights, and a role that may read everything needs them to read the views.
DO $$
DECLARE
    stray record;
BEGIN
    FOR stray IN
        SELECT DISTINCT target, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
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
-- pg_dump leaves out an extension's rows and sequence values unless they are registered. Those of a plain installation
-- are dumped like any others.
DO $$
DECLARE
    dumped oid;
BEGIN
    -- A statement for each, because each call updates the extension's row.
    FOR dumped IN
        SELECT oid FROM pg_class
        WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'S')
            AND EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_recurring')
        ORDER BY relname
    LOOP
        PERFORM pg_extension_config_dump(dumped, '');
    END LOOP;
END $$;
