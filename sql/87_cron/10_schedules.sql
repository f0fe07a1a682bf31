-- This folder gives pg_cron's users the schema "cron". All of its logic is here, where upgrades reach it; that schema
-- holds only views and calls of these functions, and install_cron creates it.

-- Rewrites a schedule so that our language gives the times that pg_cron does. both_days is cron.match_dom_and_dow.
--   schedule  In our language. NULL if it is refused, and '@manual' if pg_cron accepts it and never fires.
--   seconds   The length of an interval.
--   remark    Why it is refused or never fires, or else what pg_cron reads in another way than it seems to say.
--
-- "pg-recurring import" sends this body as a query to a database that may lack pg_recurring. So it must stay one
-- statement that calls nothing of ours, and names its arguments $1 and $2.
CREATE FUNCTION recurring._read_pg_cron(given text, both_days boolean)
RETURNS TABLE (schedule text, seconds integer, remark text)
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    WITH line AS (
        -- As in a crontab, comments and empty lines may come first.
        SELECT regexp_split_to_array(btrim(substring(
                   regexp_replace(left($1::text, 1000) COLLATE "C", E'^([ \t]*(#[^\n]*)?\n)*', '') FROM E'^[^\n]*'),
                   E' \t'), E'[ \t]+') AS words,
               regexp_match(lower(left($1::text, 1000) COLLATE "C"),
                   '^[[:space:]]*[+]?0*([1-9]|[1-5][0-9])[[:space:]]*(seconds?)[[:space:]]*$') AS every
    ), fields AS (
        -- The parser stops at the first character that it does not expect, and skips the rest of the field.
        SELECT f.*, words[n] AS word, CASE WHEN n = 3 AND words[n] = '$' THEN '$' ELSE substring(words[n] FROM '(?i)^'
                   || replace(replace('ITEM(?:,ITEM)*(?!,)',
                          'ITEM', '(?:(?:[*]|WORD-WORD)(?:/[0-9]{1,9}(?![a-z0-9])|(?!/))|WORD(?![-/]))'),
                          'WORD', '(?:[0-9]{1,9}|[a-z]{3})(?![a-z0-9])')) END AS understood
        FROM line, (VALUES (1, 'minute', 0, 59, '{}'::text[]), (2, 'hour', 0, 23, '{}'), (3, 'day', 1, 31, '{}'),
                           (4, 'month', 1, 12, '{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}'),
                           (5, 'weekday', 0, 7, '{sun,mon,tue,wed,thu,fri,sat}')) AS f (n, unit, low, high, names)
    ), items AS (
        SELECT f.*, item, place, first, last, step,
               (first BETWEEN low AND high AND last BETWEEN low AND high AND step > 0) IS TRUE AS is_valid
        FROM fields f, unnest(string_to_array(coalesce(understood, '?'), ',')) WITH ORDINALITY AS i (item, place),
        LATERAL (
            -- The last day of the month counts as day 1 here: either is in every month.
            SELECT bounds[1] AS first, bounds[cardinality(bounds)] AS last,
                   coalesce(nullif(split_part(item, '/', 2), '')::integer, 1) AS step
            FROM (SELECT CASE left(item, 1) WHEN '*' THEN ARRAY[low, high] WHEN '$' THEN '{1}' ELSE ARRAY(
                SELECT CASE WHEN bound ~ '^[0-9]' THEN bound::integer
                            ELSE array_position(names, lower(bound)) + low - 1 END
                FROM unnest(string_to_array(split_part(item, '/', 1), '-')) AS bound) END) AS b (bounds)) AS span
    ), parts AS (
        SELECT array_agg(kept ORDER BY n) AS kept, string_agg(understood, ' ' ORDER BY n) AS understood,
               $2::boolean OR bool_or(n IN (3, 5) AND understood LIKE '*%') AS need_both
        FROM (SELECT n, understood, string_agg(item, ',' ORDER BY place) FILTER (WHERE first <= last) AS kept
              FROM items GROUP BY n, understood) AS f
    ), reading AS (
        SELECT words, every, kept, understood, need_both,
               (SELECT format('pg_cron does not know the %s "%s"', unit, word) FROM items WHERE NOT is_valid
                ORDER BY n LIMIT 1) AS unknown,
               -- Newer versions fill whole bytes of a bit mask, which wraps some ranges and cuts others short.
               (SELECT format('pg_cron''s versions read the backward range %s in different ways', item) FROM items
                WHERE first > last AND n < 5 ORDER BY n, place LIMIT 1) AS ambiguous,
               (SELECT format('pg_cron matches nothing in the backward range %s', item) FROM items
                WHERE first > last ORDER BY place LIMIT 1) AS dropped,
               EXISTS (SELECT FROM items d, items m,
                            generate_series(m.first, least(m.last, 12), greatest(m.step, 1)) AS month_number
                       WHERE d.n = 3 AND m.n = 4
                         AND d.first <= ('{31,29,31,30,31,30,31,31,30,31,30,31}'::integer[])[month_number]) AS has_date
        FROM line, parts
    ), verdict AS (
        SELECT reading.*,
               CASE WHEN octet_length($1::text) >= 1000 THEN 'pg_cron takes no schedule of 1,000 bytes or more'
                    WHEN every IS NOT NULL OR words[1] ~ '^@(yearly|annually|monthly|weekly|daily|midnight|hourly)$'
                        THEN NULL
                    WHEN words[1] IN ('@reboot', '@restart') THEN words[1]
                        || ' is an event, not a time; start this work from a systemd unit or an entry point'
                    WHEN cardinality(words) < 5 OR words[1] LIKE '@%'
                        THEN 'it is neither a cron expression of five fields nor 1 to 59 seconds'
                    ELSE coalesce(unknown, ambiguous) END AS refusal,
               CASE WHEN need_both THEN has_date AND kept[5] IS NOT NULL
                    ELSE has_date OR kept[5] IS NOT NULL END AS fires,
               CASE WHEN words[1] LIKE '@%' THEN words[1] ELSE understood END AS read_as
        FROM reading
    )
    SELECT CASE WHEN refusal IS NOT NULL THEN NULL
                WHEN every IS NOT NULL THEN array_to_string(every, ' ')
                WHEN words[1] LIKE '@%' THEN words[1]
                WHEN NOT fires THEN '@manual'
                -- For us too, both day fields must match if one starts with a star, or with "&".
                ELSE array_to_string(kept[1:4], ' ') || ' ' || CASE
                    WHEN NOT need_both THEN coalesce(regexp_replace(kept[5], '^[*]', '0-6'), '*')
                    WHEN kept[3] LIKE '*%' OR kept[5] LIKE '*%' THEN kept[5]
                    ELSE kept[5] || '&' END END,
           CASE WHEN refusal IS NULL THEN every[1]::integer END,
           CASE WHEN refusal IS NOT NULL OR every IS NOT NULL THEN refusal
                WHEN words[1] NOT LIKE '@%' AND NOT fires
                    THEN 'it never fires: ' || coalesce(dropped, 'there is no such date')
                WHEN read_as <> array_to_string(words, ' ')
                    THEN format('pg_cron reads "%s" as "%s", and so does this', array_to_string(words, ' '), read_as)
                WHEN words[1] NOT LIKE '@%' THEN dropped END
    FROM verdict;
END;

-- The same, with pg_cron's error for what is refused.
CREATE FUNCTION recurring._cron_timing(given text, both_days boolean, OUT schedule text, OUT seconds integer)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    remark text;
BEGIN
    SELECT * INTO schedule, seconds, remark FROM recurring._read_pg_cron(given, both_days);
    IF schedule IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'invalid schedule: ' || recurring._head(given, 1000),
            DETAIL = remark, HINT = 'Use cron format (e.g. 5 4 * * *), or interval format ''[1-59] seconds''';
    ELSIF remark IS NOT NULL THEN
        RAISE NOTICE 'the schedule % is stored as %', recurring._shown(given), recurring._shown(schedule)
            USING DETAIL = remark;
    END IF;
END $$;
