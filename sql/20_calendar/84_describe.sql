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
    ELSIF t.kind = 'rrule' THEN
        times := recurring._describe_rrule(t.rrule, t.zone);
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
