-- Pausing one job, or all of an owner's. What that does to a job is in 60_tick/40_pauses.sql.

-- Resumes a locked job if it is paused, and tells the caller what that skipped.
CREATE FUNCTION recurring._resume_and_tell(job recurring._jobs, catch_up boolean, at timestamptz) RETURNS tstzrange
LANGUAGE plpgsql AS $$
DECLARE
    skipped CONSTANT tstzrange := CASE WHEN job.paused THEN recurring._resume_job(
        job, catch_up, least(at, job.paused_until - interval '1 microsecond'), at) END;
    first CONSTANT text := recurring._instant_text(lower(skipped));
    last CONSTANT text := recurring._instant_text(upper(skipped));
BEGIN
    IF skipped IS NOT NULL THEN
        RAISE NOTICE 'the job % skipped % while it was paused', recurring._shown(job.name),
            CASE WHEN first = last THEN 'its occurrence of ' || first
                 ELSE format('its occurrences from %s to %s', first, last) END
            USING HINT = format('To run what it skipped: SELECT recurring.backfill(%L, %L, %L%s);',
                                job.name, first, last, ', owner => ' || quote_literal(nullif(job.owner, current_user)));
    END IF;
    RETURN skipped;
END $$;

-- What the option "paused" does to a locked job.
CREATE FUNCTION recurring._set_paused(job recurring._jobs, pausing boolean, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF pausing THEN
        PERFORM recurring._pause_job(job, job.paused_until, at);
    ELSE
        PERFORM recurring._resume_and_tell(job, NULL, at);
    END IF;
END $$;

CREATE FUNCTION recurring._check_end_of_pause(until timestamptz, at timestamptz) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._check_instant('until', coalesce(until, at));
    IF until <= at THEN
        PERFORM recurring._refuse('until', until::text, 'it is not in the future',
            'Give a later time, or leave it out to pause until resume.');
    END IF;
END $$;

CREATE FUNCTION recurring.pause(name text, owner name DEFAULT current_user, until timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._check_end_of_pause(until, at);
    PERFORM recurring._pause_job(recurring._lock_job(owner, name), until, at);
END $$;
COMMENT ON FUNCTION recurring.pause IS
    'Stops a job''s runs from starting, retries included, until resume is called or "until" has come. '
    'A running attempt goes on, and run_now still works.';

CREATE FUNCTION recurring.resume(name text, catch_up boolean DEFAULT NULL, owner name DEFAULT current_user)
RETURNS tstzrange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    job CONSTANT recurring._jobs := recurring._lock_job(owner, name);
BEGIN
    PERFORM recurring._notice_if_declared(job) WHERE job.pause_declared;
    RETURN recurring._resume_and_tell(job, catch_up, at);
END $$;
COMMENT ON FUNCTION recurring.resume IS
    'Ends a pause. With catch_up, "missed" applies to what fell due meanwhile; without, that is recorded as skipped. '
    'By default only one-off jobs and those with missed => ''all'' catch up. Returns the skipped range, or NULL.';

CREATE FUNCTION recurring.pause_all(owner name DEFAULT current_user, until timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._check_end_of_pause(until, at);
    PERFORM recurring._set_all_paused(recurring._lock_settings(owner), true, until, at);
END $$;
COMMENT ON FUNCTION recurring.pause_all IS
    'One switch for an owner: nothing is enqueued by ticks or claimed, until resume_all is called or "until" has come. '
    'Running attempts go on.';

CREATE FUNCTION recurring.resume_all(owner name DEFAULT current_user) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._set_all_paused(recurring._lock_settings(owner), false, NULL, at);
END $$;
COMMENT ON FUNCTION recurring.resume_all IS 'Ends pause_all. Each job''s "missed" applies to what fell due meanwhile.';
