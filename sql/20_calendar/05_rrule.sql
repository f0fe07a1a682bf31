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
