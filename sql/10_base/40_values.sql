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
