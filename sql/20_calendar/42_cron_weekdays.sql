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
