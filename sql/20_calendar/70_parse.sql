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
    ELSIF spelled = 'weekly' THEN
        hint := 'Write "0 0 * * mon" for Monday, as in a systemd timer, or @weekly for Sunday, as in cron.';
    ELSIF spelled IN ('yearly', 'annually', 'monthly', 'daily', 'midnight', 'noon', 'hourly', 'manual') THEN
        hint := format('Did you mean @%s?', spelled);
    ELSIF recurring._not_ascii_hint(spelled) IS NOT NULL THEN
        hint := recurring._not_ascii_hint(spelled);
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
