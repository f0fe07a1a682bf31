-- The runs that another run's end sets off: "after" and "on_failure".

-- Whether start_at, end_at and except_calendar let an "after" job run for an instant.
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

CREATE FUNCTION recurring._start_followers(who name, leader text, run_for timestamptz, is_backfill boolean, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._add_run(j, 'after', run_for, at, backfilled => is_backfill)
    FROM recurring._jobs j
    WHERE j.after = leader AND j.owner IS NOT DISTINCT FROM who AND recurring._follows_at(j, run_for);
END $$;

-- The settings fix how the failed run's times are written in JSON.
CREATE FUNCTION recurring._report_failure(failed recurring._runs, reporter text, at timestamptz) RETURNS void
LANGUAGE plpgsql SET TimeZone = 'UTC' SET IntervalStyle = 'iso_8601' AS $$
BEGIN
    PERFORM recurring._add_run(
        j, 'on_failure', failed.scheduled_for, at, without_followups => true,
        run_args => (SELECT to_jsonb(r) FROM recurring.runs r WHERE r.run_id = failed.run_id AND r.owner = j.owner))
    FROM recurring._jobs j
    WHERE j.name = reporter AND j.owner = failed.owner;
END $$;
