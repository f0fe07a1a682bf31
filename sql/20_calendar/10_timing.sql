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
