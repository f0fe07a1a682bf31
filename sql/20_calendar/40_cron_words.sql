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
            -- EventBridge has a ? for the day or for the weekday, and then the year.
            WHEN schedule ~ '^ *([^ ]+ +){2}([?]( +[^ ]+){2}|([^ ]+ +){2}[?]) +[*0-9][-,/0-9]*[)]? *$' THEN
                'This looks like EventBridge''s form. There is no year field: write only the first five fields, and '
                'limit the years with start_at and end_at. Write weekdays by name, as EventBridge''s 1 is Sunday.'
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
