-- When each kind of a tick's work next falls due. An idle tick costs only this one query. Leases and wake-ups are
-- looked for up to "until". A scan with "since" is partial, and leaves leases out: see 40_shared/70_partial_scans.sql.
CREATE FUNCTION recurring._agenda(
    who name, since timestamptz, until timestamptz,
    OUT lease_at timestamptz, OUT wakeup_at timestamptz, OUT job_at timestamptz, OUT paused boolean,
    OUT resume_at timestamptz, OUT swept_at timestamptz, OUT sweep_at timestamptz, OUT purging boolean,
    OUT owed_at timestamptz
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first_at CONSTANT timestamptz := coalesce(since, '-infinity');
BEGIN
    SELECT (SELECT l.expires_at FROM recurring._leases l
            WHERE l.owner = who AND l.expires_at > '-infinity' AND l.expires_at <= until AND since IS NULL
            ORDER BY l.expires_at LIMIT 1),
           (SELECT * FROM recurring._first_wakeup(who, since, until)),
           (SELECT j.due_at FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at >= first_at AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
            ORDER BY j.due_at LIMIT 1),
           settings.paused IS TRUE,
           least(settings.paused_until, (
               SELECT j.paused_until FROM recurring._jobs j WHERE j.owner = who AND j.paused_until IS NOT NULL
               ORDER BY j.paused_until LIMIT 1)),
           s.swept_at, coalesce(s.next_sweep_at, '-infinity'), s.runs_to_purge IS NOT NULL,
           (SELECT o.check_at FROM recurring._owed_runs o WHERE o.owner = who AND o.check_at > '-infinity'
            ORDER BY o.check_at LIMIT 1)
    INTO lease_at, wakeup_at, job_at, paused, resume_at, swept_at, sweep_at, purging, owed_at
    FROM (SELECT) one
    LEFT JOIN recurring._sweeps s ON s.owner = who
    LEFT JOIN recurring._owners settings ON settings.owner = who;
END $$;

CREATE FUNCTION recurring.next_wake(longest interval DEFAULT '1 minute') RETURNS interval
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._now();
    latest CONSTANT timestamptz := at + recurring._duration('longest', longest, true);
    partial CONSTANT recurring._scan_start := recurring._stored_scan('tick');
    agenda CONSTANT record :=
        recurring._agenda(current_user, CASE WHEN at < partial.until THEN partial.since END, latest);
BEGIN
    RETURN greatest(at, least(latest, agenda.lease_at, agenda.wakeup_at, agenda.resume_at, agenda.sweep_at, agenda.owed_at,
                              CASE WHEN NOT agenda.paused THEN agenda.job_at END, recurring._full_scan_due(at))) - at;
END $$;
COMMENT ON FUNCTION recurring.next_wake IS
    'How long until tick next has something to do for the current role. '
    'Runs that are ready to be claimed do not count.';
