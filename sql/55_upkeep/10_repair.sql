-- This folder holds the upkeep that ticks do in the background, a batch at a time. This file repairs cursors that have
-- gone stale, because the server's time zone data changed or its clock was ahead.

-- Whether a job's cursor has passed instants that are still more than five minutes away. If the clock is set back by
-- less than that, the job simply waits.
CREATE FUNCTION recurring._is_ahead(since timestamptz, start_at timestamptz, at timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN since > at + interval '5 minutes' AND (start_at IS NULL OR since >= start_at);

-- Whether runs of the next few days have been made and pruned. Nothing would keep those from running again, so the job
-- waits for the clock to pass them. A longer wait would do more harm than the repeats.
CREATE FUNCTION recurring._has_pruned_ahead(job recurring._jobs, at timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (recurring._pruned_until(job.owner, job.name) <@ tstzrange(at, at + recurring._longest_step(), '(]'))
           IS TRUE;
END $$;

-- Whether a job's cursor is not where its schedule and the clock put it.
CREATE FUNCTION recurring._is_stale(job recurring._jobs, rule recurring._rule, start_at timestamptz, at timestamptz)
RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT job.passive AND (
        (rule.timing).kind IS NOT NULL AND job.next_run_at IS DISTINCT FROM
            recurring._expected_next(job, rule, recurring._holidays(job.owner, rule.calendar))
        -- The repair needs the zone, so it must still be known.
        OR recurring._is_ahead(job.since, start_at, at) AND recurring._utc_offset(at, rule.zone) IS NOT NULL)
        AND NOT recurring._has_pruned_ahead(job, at);
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    RETURN false;  -- the tick reports it when the job falls due
END $$;

-- Takes back the runs and skips that a clock that was ahead gave a locked job for future occurrences. Runs that have
-- started stay. Their occurrences are returned, so that they do not run again.
CREATE FUNCTION recurring._rewind_job(target recurring._jobs, rule recurring._rule, at timestamptz)
RETURNS timestamptz[]
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._withdraw(target.owner, target.name, at + interval '1 microsecond', 'infinity', NULL, at);
    DELETE FROM recurring._skips s
    WHERE s.job = target.name AND s.owner = target.owner AND s.last_occurrence > at AND s.first_occurrence > at;
    UPDATE recurring._skips s
    SET last_occurrence = coalesce(
        recurring._latest(rule.timing, s.first_occurrence, at, rule.anchor,
                          recurring._holidays(target.owner, rule.calendar)), at)
    WHERE s.job = target.name AND s.owner = target.owner AND s.last_occurrence > at;

    UPDATE recurring._leases c SET expires_at = least(c.expires_at, at + interval '2 minutes')
    WHERE c.ctid = ANY (ARRAY(
        SELECT l.ctid FROM recurring._leases l
        WHERE l.owner = target.owner AND l.token = ANY (ARRAY(
            SELECT r.token FROM recurring._runs_at(target.owner, target.name, '{running}') r WHERE r.started_at > at))
        FOR UPDATE SKIP LOCKED));
    PERFORM recurring._rewind_job_runs(target, at);

    RETURN (SELECT array_agg(DISTINCT r.scheduled_for ORDER BY r.scheduled_for)
            FROM (SELECT r.scheduled_for, r.origin FROM recurring._runs r
                  WHERE r.job = target.name AND r.owner = target.owner
                  UNION ALL
                  SELECT h.scheduled_for, h.origin FROM recurring._history h
                  WHERE h.job = target.name AND h.owner = target.owner
                  UNION ALL
                  SELECT unnest(target.ran_ahead), 'schedule') r
            WHERE r.origin = 'schedule' AND r.scheduled_for > at);
END $$;

-- Puts a locked job's stale cursor where it belongs, and records that.
CREATE FUNCTION recurring._repair_cursor(
    job recurring._jobs, rule recurring._rule, start_at timestamptz, at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    mended recurring._jobs := job;
    present recurring._rule := rule;
BEGIN
    IF recurring._is_ahead(job.since, start_at, at) THEN
        IF start_at IS NULL AND rule.anchor > at THEN
            present.anchor := date_trunc('second', at);
            IF (rule.timing).kind = 'rrule' THEN
                present.timing := recurring._anchored(
                    recurring._parse((recurring._definition(job)).schedule, rule.zone, job.name), present.anchor);
            END IF;
            UPDATE recurring._definitions d SET rule = present
            WHERE d.definition_id = job.definition_id AND d.owner = job.owner;
        END IF;
        mended.ran_ahead := recurring._rewind_job(job, present, at);
        mended.since := CASE
            -- A one-off job that was to run "now" is due again, unless it has run.
            WHEN recurring._is_one_off(rule) AND mended.ran_ahead IS NULL THEN present.anchor - interval '1 microsecond'
            ELSE greatest(at, start_at - interval '1 microsecond') END;
        mended.since_offset := recurring._utc_offset(mended.since, rule.zone);
        mended.last_at := least(job.last_at, at, mended.since);
    END IF;
    mended.next_run_at := recurring._expected_next(mended, present, recurring._holidays(job.owner, rule.calendar));

    UPDATE recurring._jobs j
    SET next_run_at = mended.next_run_at, due_at = mended.next_run_at + rule.shift, since = mended.since,
        since_offset = mended.since_offset, last_at = mended.last_at, ran_ahead = mended.ran_ahead
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    INSERT INTO recurring._wakeups (owner, job) VALUES (job.owner, job.name);
    PERFORM recurring._record_change(job, 'mended', at,
        recurring._next_run_json(job.next_run_at), recurring._next_run_json(mended.next_run_at));
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    NULL;  -- An RRULE may never fire from today's anchor, for example. That must stop no tick; later sweeps try again.
END $$;

-- Checks and repairs the next batch of an owner's jobs. Returns the id to go on from, or 0 after the last.
CREATE FUNCTION recurring._repair_cursors(who name, after_id bigint, at timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 500;
    job_ids bigint[] := ARRAY(
        SELECT j.job_id FROM recurring._jobs j
        WHERE j.job_id > after_id AND j.owner = who ORDER BY j.job_id LIMIT batch);
    suspect record;
BEGIN
    FOR suspect IN
        SELECT j AS job, d.rule, d.start_at
        FROM recurring._jobs j,
             LATERAL (SELECT d.rule, d.start_at FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE j.job_id = ANY (job_ids) AND j.owner = who AND recurring._is_stale(j, d.rule, d.start_at, at)
    LOOP
        PERFORM FROM recurring._jobs j
        WHERE j.job_id = (suspect.job).job_id AND j.owner = who AND j = suspect.job FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            PERFORM recurring._repair_cursor(suspect.job, suspect.rule, suspect.start_at, at);
        END IF;
    END LOOP;
    RETURN coalesce(job_ids[batch], 0);
END $$;
