-- Links between jobs. A job with "after" or "after_all" is called a follower, and the jobs that it names there are its
-- leaders. A follower with "after_all" is a join. A job may also name another in "on_failure".

CREATE FUNCTION recurring._leaders(job recurring._jobs) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN (job).after IS NULL THEN (job).after_all ELSE ARRAY[(job).after] END;

-- The ids of a job's followers. Every success asks this, and it is inlined as one index probe.
CREATE FUNCTION recurring._followers(who name, leader text) RETURNS SETOF bigint
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT l.job_id FROM recurring._links l WHERE l.leader = _followers.leader AND l.owner = who;
END;

-- Brings _links up to date with a locked job's new leaders. NULL stands for none.
CREATE FUNCTION recurring._relink(job recurring._jobs, old_leaders text[], new_leaders text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._links l WHERE l.leader = ANY (old_leaders) AND l.owner = job.owner AND l.job_id = job.job_id;
    INSERT INTO recurring._links (owner, leader, job_id) SELECT job.owner, unnest(new_leaders), job.job_id;
END $$;

-- Something that names a job, and so keeps it from being removed, in the words of an error. NULL if nothing does.
CREATE FUNCTION recurring._named_by(who name, job_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT (SELECT 'the job ' || recurring._shown(j.name) FROM recurring._jobs j
                 WHERE j.job_id = follower_id AND j.owner = who)
         FROM recurring._followers(who, job_name) follower_id LIMIT 1),
        (SELECT 'the job ' || recurring._shown(j.name) FROM recurring._jobs j
         WHERE j.on_failure = job_name AND j.owner IS NOT DISTINCT FROM who LIMIT 1),
        (SELECT 'the setting on_problem' FROM recurring._owners o WHERE o.owner = who AND o.on_problem = job_name));
END $$;

CREATE FUNCTION recurring._check_not_named(who name, removed text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other text := recurring._named_by(who, removed);
BEGIN
    IF other IS NOT NULL THEN
        PERFORM recurring._refuse('name', removed, other || ' still names it',
            'First unschedule each job that names it, or change the after, after_all, on_failure or on_problem.',
            '2BP01');
    END IF;
END $$;

-- Jobs that were removed from some time on, and that are still named.
CREATE FUNCTION recurring._removed_but_named(who name, since timestamptz) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT c.job COLLATE "default" FROM recurring._changes c
    WHERE c.action = 'removed' AND c.owner = who AND c.changed_at > '-infinity' AND c.changed_at >= since
      AND recurring._named_by(who, c.job) IS NOT NULL
      AND (SELECT true FROM recurring._jobs j WHERE j.name = c.job AND j.owner = who) IS NULL;
END $$;

-- The followers that are in a cycle or behind one. They are what a topological sort leaves over (Kahn's algorithm),
-- which reads each link once however long the chains are.
CREATE FUNCTION recurring._followers_in_cycles(who name) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
    job_ids bigint[];     -- of all followers, in order
    names text[];
    unsorted integer[];   -- for each, how many of its leaders have not been sorted yet
    sorted text[];
    done integer := 0;
    n integer;
BEGIN
    PERFORM pg_advisory_xact_lock(recurring._lock_key('links', who));
    WITH link AS MATERIALIZED (
        SELECT l.leader, l.job_id,
               (SELECT j.name FROM recurring._jobs j WHERE j.job_id = l.job_id AND j.owner = who) AS follower
        FROM recurring._links l WHERE l.leader > '' AND l.owner = who)
    SELECT array_agg(f.job_id ORDER BY f.job_id), array_agg(f.follower ORDER BY f.job_id),
           array_agg(f.leaders ORDER BY f.job_id),
           ARRAY(SELECT l.leader FROM link l EXCEPT SELECT l.follower FROM link l)
    INTO job_ids, names, unsorted, sorted
    FROM (SELECT l.job_id, l.follower, count(*) AS leaders FROM link l GROUP BY l.job_id, l.follower) f;

    WHILE done < cardinality(sorted) LOOP
        done := done + 1;
        FOREACH n IN ARRAY ARRAY(SELECT width_bucket(id, job_ids) FROM recurring._followers(who, sorted[done]) id) LOOP
            unsorted[n] := unsorted[n] - 1;
            IF unsorted[n] = 0 THEN
                sorted := sorted || names[n];
            END IF;
        END LOOP;
    END LOOP;
    RETURN QUERY SELECT f.name COLLATE "default" FROM unnest(names, unsorted) f(name, leaders) WHERE f.leaders > 0;
END $$;

-- A job's leaders, locked against change.
CREATE FUNCTION recurring._lock_leaders_of(who name, job_name text) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT recurring._leaders(j) FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who FOR SHARE);
END $$;

-- Checks that the jobs named by a stored job exist, and keeps them from being removed until this transaction ends.
-- With "walk", it also goes up through the leaders to look for a cycle.
CREATE FUNCTION recurring._check_links(who name, job_name text, walk boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job CONSTANT recurring._jobs := (SELECT j FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who);
    field CONSTANT text := CASE WHEN job.after IS NULL THEN 'after_all' ELSE 'after' END;
    leaders CONSTANT text[] := recurring._leaders(job);
BEGIN
    IF job.on_failure IS NOT NULL THEN
        PERFORM recurring._lock_against_removal(who, job.on_failure, 'on_failure');
    END IF;
    IF leaders IS NULL THEN
        RETURN;
    END IF;
    PERFORM recurring._lock_against_removal(who, leader, field) FROM unnest(leaders) leader;
    PERFORM recurring._warn_if_never_due(job) WHERE cardinality(leaders) > 1;
    -- A new job that nothing follows closes no cycle. An older one may be gaining a follower in another transaction.
    IF NOT walk OR NOT EXISTS (SELECT FROM recurring._followers(who, job_name))
                   AND (recurring._definition(job)).previous_id IS NULL THEN
        RETURN;
    END IF;

    -- Two transactions could each add half of a cycle; the locks make one wait for the other, or fail.
    PERFORM pg_advisory_xact_lock_shared(recurring._lock_key('links', who));
    IF job_name IN (
        WITH RECURSIVE upstream(name) AS (
            SELECT unnest(leaders) COLLATE "C"
            UNION
            SELECT unnest(recurring._lock_leaders_of(who, u.name)) FROM upstream u)
        SELECT u.name FROM upstream u)
    THEN
        PERFORM recurring._refuse(field, coalesce(job.after, leaders::text),
            format('it makes a cycle back to %s', recurring._shown(job_name)),
            'The first job of a chain needs a schedule, or ''@manual''.');
    END IF;
END $$;
