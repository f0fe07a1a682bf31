-- Finding and locking jobs by name, and checking links. A link is a name in another job's "after" or "on_failure".
-- A job with "after" is called a follower, and the job that it names is its leader.

CREATE FUNCTION recurring._refuse_job(field text, job_name text, who name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._refuse(field, job_name, format('%I has no such job', who),
        'recurring.jobs lists the jobs and their owners. For another role''s job, give owner.', '42704');
END $$;

-- Locks a job against ticks and other changes.
CREATE FUNCTION recurring._lock_job(who name, job_name text) RETURNS recurring._jobs
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_job('name', job_name, who);
    END IF;
    RETURN job;
END $$;

-- Locks a job against removal only. Ticks go on.
CREATE FUNCTION recurring._lock_against_removal(who name, job_name text, field text) RETURNS recurring._jobs
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_job(field, job_name, who);
    END IF;
    RETURN job;
END $$;

-- A job that names this one in "after" or "on_failure", if there is any.
CREATE FUNCTION recurring._named_by(who name, job_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT j.name FROM recurring._jobs j WHERE j.after = job_name AND j.owner IS NOT DISTINCT FROM who LIMIT 1),
        (SELECT j.name FROM recurring._jobs j WHERE j.on_failure = job_name AND j.owner IS NOT DISTINCT FROM who
         LIMIT 1));
END $$;

CREATE FUNCTION recurring._check_not_named(who name, removed text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other text := recurring._named_by(who, removed);
BEGIN
    IF other IS NOT NULL THEN
        PERFORM recurring._refuse('name', removed, format('the job %s still names it', recurring._shown(other)),
            'Unschedule that job first, or change its after or on_failure.', '2BP01');
    END IF;
END $$;

-- Jobs that were removed from some time on, and that others still name.
CREATE FUNCTION recurring._removed_but_named(who name, since timestamptz) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT c.job COLLATE "default" FROM recurring._changes c
    WHERE c.action = 'removed' AND c.owner = who AND c.changed_at > '-infinity' AND c.changed_at >= since
      AND recurring._named_by(who, c.job) IS NOT NULL
      AND (SELECT true FROM recurring._jobs j WHERE j.name = c.job AND j.owner = who) IS NULL;
END $$;

-- The followers that are in a cycle or behind one: those that no chain leads to from a job without a leader.
-- One pass finds them all, however long the chains are.
CREATE FUNCTION recurring._followers_in_cycles(who name) RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(recurring._lock_key('links', who));
    RETURN QUERY
    WITH RECURSIVE follower AS MATERIALIZED (
        SELECT j.name, j.after FROM recurring._jobs j WHERE j.after IS NOT NULL AND j.owner IS NOT DISTINCT FROM who
    ), reached(name) AS (
        (SELECT f.after FROM follower f EXCEPT SELECT f.name FROM follower f)
        UNION ALL
        SELECT j.name FROM reached r, LATERAL (
            SELECT j.name FROM recurring._jobs j WHERE j.after = r.name AND j.owner IS NOT DISTINCT FROM who OFFSET 0) j
    )
    SELECT f.name COLLATE "default" FROM follower f EXCEPT SELECT r.name COLLATE "default" FROM reached r;
END $$;

-- Checks that the jobs named by a stored job exist, and keeps them from being removed until this transaction ends.
-- With "walk", it also follows the chain of leaders to look for a cycle.
CREATE FUNCTION recurring._check_links(who name, job_name text, leader text, reporter text, walk boolean DEFAULT true)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    walker text := leader;
    marker text := job_name;
    steps bigint := 0;
BEGIN
    IF reporter IS NOT NULL THEN
        PERFORM recurring._lock_against_removal(who, reporter, 'on_failure');
    END IF;
    IF leader IS NULL THEN
        RETURN;
    END IF;
    PERFORM recurring._lock_against_removal(who, leader, 'after');
    -- A new job that nothing follows closes no cycle. An older one may be gaining a follower in another transaction.
    IF NOT walk OR recurring._named_by(who, job_name) IS NULL AND (
        SELECT (recurring._definition(j)).previous_id IS NULL FROM recurring._jobs j
        WHERE j.name = job_name AND j.owner = who)
    THEN
        RETURN;
    END IF;

    -- Two transactions could each add half of a cycle; the locks make one wait for the other, or fail. The marker
    -- (Brent's algorithm) ends a walk that has run into a cycle of other jobs, which their own checks report.
    PERFORM pg_advisory_xact_lock_shared(recurring._lock_key('links', who));
    WHILE walker IS NOT NULL AND walker <> marker AND walker <> job_name LOOP
        steps := steps + 1;
        marker := CASE WHEN steps & (steps - 1) = 0 THEN walker ELSE marker END;
        walker := (SELECT j.after FROM recurring._jobs j WHERE j.name = walker AND j.owner = who FOR SHARE);
    END LOOP;
    IF walker = job_name THEN
        PERFORM recurring._refuse('after', leader, format('it makes a cycle back to %s', recurring._shown(job_name)),
            'The first job of a chain needs a schedule, or ''@manual''.');
    END IF;
END $$;

-- A calendar's dates. The lock makes set_calendar wait until it can see the job that the caller is storing.
CREATE FUNCTION recurring._lock_calendar(who name, calendar text) RETURNS date[]
LANGUAGE plpgsql STRICT AS $$
DECLARE
    holidays date[];
BEGIN
    SELECT c.dates INTO holidays FROM recurring._calendars c WHERE c.name = calendar AND c.owner = who FOR SHARE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse('except_calendar', calendar, format('%I has no such calendar', who),
            'Create it with recurring.set_calendar. recurring.calendars lists them.', '42704');
    END IF;
    RETURN holidays;
END $$;
