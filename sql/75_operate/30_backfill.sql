-- A job's occurrences in a closed range, up to a number. A follower's are the successes of the job before it.
CREATE FUNCTION recurring._past_occurrences(
    target recurring._jobs, since timestamptz, until timestamptz, max_count integer
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    d recurring._definitions := recurring._definition(target);
    holidays date[] := recurring._holidays(target.owner, target.calendar);
BEGIN
    IF recurring._leaders(target) IS NOT NULL THEN
        RETURN recurring._follower_occurrences(target, since, until, max_count);
    ELSIF (d.rule).anchor IS NULL AND ((d.rule).timing).kind IS NULL THEN
        PERFORM recurring._refuse('name', target.name, 'a manual job has no occurrences', 'Use recurring.run_now.');
    END IF;
    RETURN recurring._starting_with(
        d.rule, recurring._first_after(d.rule, greatest(since, d.start_at) - interval '1 microsecond', holidays),
        least(until, target.next_run_at - interval '1 microsecond'), max_count, holidays);
END $$;

-- Refuses a range in which the job may have had runs that were pruned.
CREATE FUNCTION recurring._check_history_reaches(job recurring._jobs, since timestamptz) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    pruned_until timestamptz;
BEGIN
    SELECT m.pruned_until INTO pruned_until FROM recurring._prune_marks m
    WHERE m.job = job.name AND m.owner = job.owner AND m.pruned_until >= since;
    IF FOUND THEN
        PERFORM recurring._refuse('since', since::text,
            format('history up to %s has been pruned, so what already ran is unknown', pruned_until),
            'Start later, or give rerun => true to run every occurrence in the range.');
    END IF;
END $$;

CREATE FUNCTION recurring.backfill(
    name text, since timestamptz, until timestamptz, rerun boolean DEFAULT false, owner name DEFAULT current_user
) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_count CONSTANT integer := 1000000;
    who CONSTANT pg_catalog.name := owner;
    at CONSTANT timestamptz := recurring._enter(who);
    target recurring._jobs;
    instants timestamptz[];
BEGIN
    PERFORM recurring._check_instant('since', since);
    IF until IS NULL OR until < since THEN
        PERFORM recurring._refuse('until', until::text, format('it must not be before since, %s', since),
            'Give the earlier time first.');
    END IF;
    target := recurring._lock_job(who, name);
    instants := recurring._past_occurrences(target, since, least(until, at), max_count + 1);
    IF cardinality(instants) > max_count THEN
        PERFORM recurring._refuse('until', until::text, 'the range holds more than 1,000,000 occurrences',
            'Backfill it in parts.');
    END IF;

    IF rerun IS NOT TRUE THEN
        PERFORM recurring._check_history_reaches(target, since);
        instants := ARRAY(
            SELECT unnest(instants)
            EXCEPT SELECT r.scheduled_for FROM recurring._runs r WHERE r.job = target.name AND r.owner = who
            EXCEPT SELECT h.scheduled_for FROM recurring._history h
                   WHERE h.job = target.name AND h.owner = who AND h.state = 'succeeded' AND h.scheduled_for >= since);
    END IF;
    PERFORM recurring._add_backfill_runs(target, instants, at);
    UPDATE recurring._history h SET unresolved = false
    WHERE h.unresolved AND h.owner = who AND h.job COLLATE "POSIX" = target.name
      AND h.scheduled_for BETWEEN since AND until AND h.origin <> 'manual' AND cardinality(instants) > 0;
    -- A backfill with an older snapshot then fails, where it would have added the same runs.
    UPDATE recurring._jobs j SET blocked = false WHERE j.job_id = target.job_id AND j.owner = who;
    RETURN cardinality(instants);
END $$;
COMMENT ON FUNCTION recurring.backfill IS
    'Enqueues a job''s past occurrences in a closed range, oldest first and behind scheduled runs, and returns how '
    'many. Without rerun it leaves out those that have an unfinished or a successful run.';
