-- A join runs only for instants that all the first jobs of its pipeline have in common. This looks for the next one by
-- leaping from each job's next occurrence to the latest of them, and warns if there is none in sight.
CREATE FUNCTION recurring._warn_if_never_due(target recurring._jobs) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    max_evaluations CONSTANT integer := 1000;
    names text[];
    rules recurring._rule[];  -- one of each kind, in the same order
    instant timestamptz := recurring._now();
    nexts timestamptz[];
BEGIN
    SELECT array_agg(f.name ORDER BY f.name), array_agg(f.rule ORDER BY f.name) INTO names, rules
    FROM (SELECT DISTINCT ON (f.kind) f.name, f.rule
          FROM recurring._upstream(target.owner, target.name) step, LATERAL (
              SELECT j.name, d.rule, CASE WHEN j.passive THEN j.name ELSE d.rule::text END AS kind
              FROM recurring._jobs j, recurring._definition(j) d
              WHERE j.name = step AND j.owner = target.owner AND recurring._leaders(j) IS NULL OFFSET 0) f
          ORDER BY f.kind, f.name) f;
    IF (cardinality(rules) > 1) IS NOT TRUE THEN
        RETURN;
    END IF;
    FOR round IN 0 .. greatest(max_evaluations / cardinality(rules), 2) LOOP
        nexts := ARRAY(
            SELECT DISTINCT recurring._first_after(r, instant - interval '1 microsecond',
                                                   recurring._holidays(target.owner, r.calendar))
            FROM unnest(rules) r ORDER BY 1 DESC);
        instant := nexts[1];  -- NULL if a job has no occurrence left
        EXIT WHEN instant IS NULL;
        IF cardinality(nexts) = 1 THEN
            RETURN;
        END IF;
    END LOOP;
    RAISE WARNING 'the job % may never run: % have no occurrence in common%', recurring._shown(target.name),
        (SELECT string_agg(recurring._shown(n), ' and ') FROM unnest(names[:5]) n),
        coalesce(' before ' || recurring._instant_text(instant), '')
        USING TABLE = target.name,
              HINT = 'after_all waits for runs with the same scheduled_for. Give the first jobs the same schedule, or '
                     'let them follow one job.';
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    NULL;  -- A schedule that cannot be evaluated is a tick_error.
END $$;

-- The same for each join after a job whose schedule has changed.
CREATE FUNCTION recurring._warn_of_joins_after(who name, job_name text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._warn_if_never_due(j.job)
    FROM (WITH RECURSIVE later(name) AS (
              SELECT job_name COLLATE "C"
              UNION
              SELECT (SELECT j.name FROM recurring._jobs j WHERE j.job_id = id AND j.owner = who)
              FROM later l, recurring._followers(who, l.name) id)
          SELECT l.name FROM later l WHERE l.name <> job_name) l,
         LATERAL (SELECT j AS job FROM recurring._jobs j WHERE j.name = l.name AND j.owner = who OFFSET 0) j
    WHERE (j.job).after_all IS NOT NULL;
END $$;
