-- The runs that another run's end sets off: "after", "after_all" and "on_failure".

-- Whether start_at, end_at and except_calendar let a follower run for an instant.
CREATE FUNCTION recurring._follows_at(follower recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM recurring._definitions d
        WHERE d.definition_id = follower.definition_id AND d.owner = follower.owner
          AND instant BETWEEN coalesce(d.start_at, '-infinity') AND coalesce(d.end_at, 'infinity')
          AND recurring._run_local(instant, (d.rule).zone)::date
              <> ALL (coalesce(recurring._holidays(d.owner, d.except_calendar), '{}')));
END $$;

-- Passes a leader's success on to one follower. A plain follower gets its run, and a join an arrival: see 25_joins.
CREATE FUNCTION recurring._follow(
    follower recurring._jobs, leader text, run_for timestamptz, backfilled boolean, at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT recurring._follows_at(follower, run_for) THEN
        RETURN;
    ELSIF follower.after_all IS NULL THEN
        PERFORM recurring._add_run(follower, 'after', run_for, at, backfilled => backfilled);
        RETURN;
    END IF;
    INSERT INTO recurring._arrivals (owner, job_id, scheduled_for, leader, is_backfill, arrived_at)
    VALUES (follower.owner, follower.job_id, run_for, leader, backfilled, at);
    INSERT INTO recurring._wakeups (owner, job) VALUES (follower.owner, follower.name);
    PERFORM recurring._wake_agents();
END $$;

CREATE FUNCTION recurring._start_followers(
    who name, leader text, run_for timestamptz, is_backfill boolean, at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._follow(j, leader, run_for, is_backfill, at)
    FROM recurring._jobs j
    WHERE j.job_id = ANY (ARRAY(SELECT id FROM recurring._followers(who, leader) id)) AND j.owner = who
      AND NOT recurring._could_run_twice(j, run_for);  -- see 27_owed_runs
END $$;

-- For a backfill: up to max_count instants in a closed range for which all of a follower's leaders have succeeded.
-- Those with a new arrival are left out, because the next tick is about to give them their run.
CREATE FUNCTION recurring._follower_occurrences(
    follower recurring._jobs, since timestamptz, until timestamptz, max_count integer
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    leaders CONSTANT text[] := recurring._leaders(follower);
BEGIN
    RETURN ARRAY(
        SELECT h.scheduled_for FROM recurring._history h
        WHERE h.job = ANY (leaders) AND h.owner = follower.owner AND h.state = 'succeeded' AND NOT h.no_followups
          AND h.scheduled_for BETWEEN since AND until
        GROUP BY h.scheduled_for
        HAVING count(DISTINCT h.job) = cardinality(leaders) AND recurring._follows_at(follower, h.scheduled_for)
        EXCEPT
        SELECT a.scheduled_for FROM recurring._arrivals a
        WHERE a.job_id = follower.job_id AND a.owner = follower.owner AND NOT a.checked
        LIMIT max_count);
END $$;

-- An error without the parts in which the server quotes the SQL that raised it.
CREATE FUNCTION recurring._without_quoted_sql(error text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN regexp_replace(error, E'(\n(CONTEXT|QUERY|LINE [0-9]+): | at or near ").*', '');

-- A failed run as another job is told of it. Its SQL may hold a secret, and a report may go out by mail.
CREATE FUNCTION recurring._reportable(run jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (run - 'sql') || jsonb_build_object('error',
    CASE WHEN run ->> 'sql' IS NULL THEN run ->> 'error' ELSE recurring._without_quoted_sql(run ->> 'error') END);

-- The settings fix how the failed run's times are written in JSON.
CREATE FUNCTION recurring._report_failure(failed recurring._runs, reporter text, at timestamptz) RETURNS void
LANGUAGE plpgsql SET TimeZone = 'UTC' SET IntervalStyle = 'iso_8601' AS $$
BEGIN
    PERFORM recurring._add_run(
        j, 'on_failure', failed.scheduled_for, at, without_followups => true,
        run_args => (SELECT recurring._reportable(to_jsonb(r)) FROM recurring.runs r
                     WHERE r.run_id = failed.run_id AND r.owner = j.owner))
    FROM recurring._jobs j
    WHERE j.name = reporter AND j.owner = failed.owner;
END $$;
