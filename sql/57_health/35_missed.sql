-- Jobs that missed an occurrence and have not run since. A new skip is marked "unresolved", which makes its job a
-- suspect. The sweep takes the mark off once the job has run, so that starting a run does no work for this.

-- Whether a skip is its job's last missed one, and no run of the job has started since. Where a job's runs take turns,
-- an occurrence that fell due during one of them had to give way to it, and does not count.
CREATE FUNCTION recurring._still_missed(skip recurring._skips) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM recurring._jobs j, LATERAL (
            SELECT d.changed_at, CASE WHEN d.overlap = 'allow' THEN skip.last_occurrence ELSE '-infinity' END AS since
            FROM recurring._definitions d WHERE d.definition_id = j.definition_id AND d.owner = j.owner OFFSET 0) d
        WHERE j.job_id = skip.job_id AND j.owner = skip.owner
          -- A one-off job that was declared after its time has missed nothing.
          AND NOT (j.disposable AND d.changed_at > skip.last_occurrence)
          AND coalesce(
              (SELECT true FROM recurring._history h
               WHERE h.job = j.name AND h.owner = j.owner AND h.finished_at >= skip.last_occurrence
                 AND h.started_at >= d.since LIMIT 1),
              (SELECT true FROM recurring._skips s
               WHERE s.job = j.name AND s.owner = j.owner AND s.last_occurrence > skip.last_occurrence
                 AND s.reason IN ('missed', 'late') LIMIT 1),
              (SELECT true FROM recurring._runs_at(j.owner, j.name, '{running,retrying}') r
               WHERE r.started_at >= d.since LIMIT 1)) IS NULL);
END $$;

-- Takes the mark off a batch of skips. Returns whether it is worth calling again at once.
CREATE FUNCTION recurring._resolve_skips(who name, batch integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    resolved integer;
BEGIN
    UPDATE recurring._skips r SET unresolved = false
    WHERE r.ctid = ANY (ARRAY(
        SELECT s.skip_row
        FROM (SELECT s.ctid AS skip_row, s AS skip FROM recurring._skips s
              WHERE s.unresolved AND s.reason IN ('missed', 'late') AND s.owner = who
              LIMIT batch FOR UPDATE SKIP LOCKED) s
        WHERE NOT recurring._still_missed(s.skip)));
    GET DIAGNOSTICS resolved = ROW_COUNT;
    RETURN resolved > batch / 2;
END $$;

-- The first occurrence that a job has missed since it last started a run.
CREATE FUNCTION recurring._missing_since(skip recurring._skips) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    last_start CONSTANT timestamptz := (
        SELECT h.started_at FROM recurring._history h
        WHERE h.job = skip.job AND h.owner = skip.owner AND h.started_at IS NOT NULL
        ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1);
BEGIN
    RETURN (SELECT s.first_occurrence FROM recurring._skips s
            WHERE s.job = skip.job AND s.owner = skip.owner AND s.last_occurrence > coalesce(last_start, '-infinity')
              AND s.job_id = skip.job_id AND s.reason IN ('missed', 'late')
            ORDER BY s.last_occurrence LIMIT 1);
END $$;

CREATE FUNCTION recurring._find_missed(who name, at timestamptz, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH missed AS MATERIALIZED (
        SELECT DISTINCT ON (s.job) s.job, s.last_occurrence, recurring._missing_since(s) AS since,
               (SELECT r.run_id FROM recurring._runs_at(who, s.job, '{ready,waiting}', '{false}') r LIMIT 1) AS run_id
        FROM (SELECT * FROM recurring._skips s
              WHERE s.unresolved AND s.reason IN ('missed', 'late') AND s.owner = who
                AND (only_job IS NULL OR s.job = only_job)
              LIMIT max_read) s
        WHERE (SELECT NOT j.paused FROM recurring._jobs j WHERE j.job_id = s.job_id AND j.owner = who)
          AND recurring._still_missed(s)
    )
    SELECT 'missed', 'error', m.job,
           CASE WHEN m.since < m.last_occurrence
                THEN format('It missed its occurrences from %s to %s, and has not run since.',
                            recurring._instant_text(m.since), recurring._instant_text(m.last_occurrence))
                ELSE format('It missed its occurrence at %s, and has not run since.',
                            recurring._instant_text(m.last_occurrence)) END,
           CASE WHEN m.run_id IS NULL
                THEN 'No agent started it in time. To run it now, ' || recurring._call_text('run_now', who, m.job)
                ELSE format('Run %s is waiting. Raise --concurrency, start another agent, or give the job a lower '
                            'priority number or a queue of its own.', m.run_id) END,
           m.run_id, NULL::bigint, NULL, m.total, NULL, NULL
    -- A frequent job that falls behind for a moment has a newer run waiting, and gets two minutes to start it.
    FROM (SELECT m.*, count(*) OVER () AS total FROM missed m
          WHERE m.run_id IS NULL OR m.since < at - interval '2 minutes' ORDER BY m.job LIMIT max_count) m;
END $$;
