CREATE FUNCTION recurring.set_calendar(name text, dates date[], owner name DEFAULT current_user) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := owner;
    calendar_name CONSTANT text := name;
    at CONSTANT timestamptz := recurring._enter(who);
    holidays date[];
    old date[];
    users recurring._jobs[];
    job recurring._jobs;
    d recurring._definitions;
BEGIN
    PERFORM recurring._check_name('name', name);
    IF dates IS NULL OR cardinality(dates) > 100000
       OR EXISTS (SELECT FROM unnest(dates) day WHERE day IS NULL OR NOT isfinite(day)) THEN
        PERFORM recurring._refuse('dates', dates::text, 'it must be a list of at most 100,000 real dates',
            'Give an array such as ''{2027-01-01,2027-12-25}'', or ''{}'' for none.');
    END IF;
    holidays := ARRAY(SELECT DISTINCT day FROM unnest(dates) day ORDER BY day);
    IF holidays = recurring._holidays(who, calendar_name) THEN
        RETURN;
    END IF;

    INSERT INTO recurring._calendars (owner, name, dates) VALUES (who, calendar_name, '{}') ON CONFLICT DO NOTHING;
    SELECT c.dates INTO old FROM recurring._calendars c WHERE c.name = calendar_name AND c.owner = who FOR UPDATE;
    -- A change of timing for each job: what is due goes by the old dates, and the cursor by the new.
    users := ARRAY(SELECT j FROM recurring._jobs j WHERE j.calendar = calendar_name AND j.owner IS NOT DISTINCT FROM who
                   ORDER BY j.job_id FOR NO KEY UPDATE);
    users := ARRAY(SELECT recurring._close_timing(j, (recurring._definition(j)).rule, at) FROM unnest(users) j);
    UPDATE recurring._calendars c SET dates = holidays WHERE c.name = calendar_name AND c.owner = who;
    FOREACH job IN ARRAY users LOOP
        d := recurring._definition(job);
        PERFORM recurring._store(recurring._aim(job, d.rule, d.start_at, false, holidays, at), at);
    END LOOP;

    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (who, 'calendar_set', at,
            jsonb_build_object('calendar', calendar_name, 'dates',
                               ARRAY(SELECT unnest(old) EXCEPT SELECT unnest(holidays) ORDER BY 1)),
            jsonb_build_object('calendar', calendar_name, 'dates',
                               ARRAY(SELECT unnest(holidays) EXCEPT SELECT unnest(old) ORDER BY 1)));
END $$;
COMMENT ON FUNCTION recurring.set_calendar IS
    'Creates or replaces a named set of dates, for except_calendar. The jobs that use it follow at once.';

CREATE FUNCTION recurring.drop_calendar(name text, owner name DEFAULT current_user) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := owner;
    calendar_name CONSTANT text := name;
    at CONSTANT timestamptz := recurring._enter(who);
    old date[];
    used_by text;
BEGIN
    DELETE FROM recurring._calendars c WHERE c.name = calendar_name AND c.owner = who RETURNING c.dates INTO old;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    SELECT j.name INTO used_by FROM recurring._jobs j
    WHERE j.calendar = calendar_name AND j.owner IS NOT DISTINCT FROM who LIMIT 1;
    IF FOUND THEN
        PERFORM recurring._refuse('name', calendar_name, format('the job %s uses this calendar', recurring._shown(used_by)),
            'Change the except_calendar of its jobs first.', '2BP01');
    END IF;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value)
    VALUES (who, 'calendar_dropped', at, jsonb_build_object('calendar', calendar_name, 'dates', old));
    RETURN true;
END $$;
COMMENT ON FUNCTION recurring.drop_calendar IS
    'Removes a calendar that no job uses. Returns false if there was none.';
