-- Calendars: named sets of dates on which jobs do not run.

-- Sets a locked job's cursor after its calendar has changed. For a business day of the month (LW, FW, 15W), a change
-- moves that month's occurrence to another day, and must neither add nor remove one. So an occurrence that has moved
-- into the past is due, and one that has already run does not run again on its new day.
CREATE FUNCTION recurring._follow_calendar(locked recurring._jobs, old date[], holidays date[], at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := recurring._definition(locked);
    job recurring._jobs := recurring._set_cursor(locked, d.rule, d.start_at, false, holidays, at);
    moved timestamptz[];
BEGIN
    IF ((d.rule).timing).kind = 'cron' AND d.schedule ~* '[^[:alpha:]][LF]?W[^[:alpha:]]' THEN
        IF NOT recurring._is_occurrence(d.rule, locked.next_run_at, holidays) THEN
            job := recurring._set_cursor(locked, d.rule, d.start_at, false, holidays, locked.since);
        END IF;
        IF NOT recurring._is_occurrence(d.rule, job.last_at, holidays)
           AND NOT recurring._is_occurrence(d.rule, job.next_run_at, old)
           AND date_trunc('month', recurring._local(job.last_at, (d.rule).zone))
               = date_trunc('month', recurring._local(job.next_run_at, (d.rule).zone)) THEN
            moved := recurring._starting_with(d.rule, job.next_run_at, recurring._instant(
                (recurring._local(job.next_run_at, (d.rule).zone)::date + 1)::timestamp, (d.rule).zone)
                - interval '1 microsecond', 100000, holidays);
            job.ran_ahead := ARRAY(SELECT DISTINCT a FROM unnest(job.ran_ahead || moved) a ORDER BY a);
            job := recurring._set_cursor(job, d.rule, d.start_at, false, holidays, at);
            INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
            VALUES (job.owner, job.job_id, job.name, moved[1], moved[cardinality(moved)], 'changed', at);
        END IF;
    END IF;
    PERFORM recurring._save_job(job, at);
END $$;

CREATE FUNCTION recurring.set_calendar(name text, dates date[], owner name DEFAULT current_user) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := owner;
    calendar_name CONSTANT text := name;
    at CONSTANT timestamptz := recurring._enter(who);
    holidays date[];
    old date[];
    users recurring._jobs[];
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
    -- This changes the timing of each job: what is already due follows the old dates, and the cursor the new ones.
    users := ARRAY(SELECT j FROM recurring._jobs j WHERE j.calendar = calendar_name AND j.owner IS NOT DISTINCT FROM who
                   ORDER BY j.job_id FOR NO KEY UPDATE);
    users := ARRAY(
        SELECT CASE WHEN recurring._is_one_off(o.rule) THEN j ELSE recurring._close_timing(j, o.rule, at) END
        FROM unnest(users) j, recurring._definition(j) o);
    UPDATE recurring._calendars c SET dates = holidays WHERE c.name = calendar_name AND c.owner = who;
    PERFORM recurring._follow_calendar(j, old, holidays, at) FROM unnest(users) j;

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
        PERFORM recurring._refuse('name', calendar_name,
            format('the job %s uses this calendar', recurring._shown(used_by)),
            'Change the except_calendar of its jobs first.', '2BP01');
    END IF;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value)
    VALUES (who, 'calendar_dropped', at, jsonb_build_object('calendar', calendar_name, 'dates', old));
    RETURN true;
END $$;
COMMENT ON FUNCTION recurring.drop_calendar IS
    'Removes a calendar that no job uses. Returns false if there was none.';
