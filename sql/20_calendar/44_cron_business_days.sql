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
