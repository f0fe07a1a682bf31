-- RRULE and cron's 15W. A stored timing reads the new attributes as NULL, so no row is rewritten.
CREATE TYPE recurring._rrule AS (
    frequency text,
    every integer,
    count integer,
    week_start integer,
    months integer[],
    weeks integer[],
    year_days integer[],
    month_days integer[],
    weekdays integer[],
    hours integer[],
    minutes integer[],
    seconds integer[],
    positions integer[],
    start bigint,
    until_time bigint,
    until_instant bigint,
    except_days bigint[],
    except_times bigint[],
    except_instants bigint[],
    cycle bigint,
    times bigint[]
);

ALTER TYPE recurring._timing ADD ATTRIBUTE nearest_days integer, ADD ATTRIBUTE rrule recurring._rrule;
