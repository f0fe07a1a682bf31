CREATE TYPE recurring._coming AS (
    instant       timestamptz,
    job_id        bigint,
    job           text,
    owner         name,
    definition_id bigint,
    runs_left     bigint  -- after this one; 0 also where the job's next occurrence has been looked up
);

-- A merge in rounds. Each keeps the earliest max_count so far, and only jobs whose last instant is among those go on,
-- twice as far as before. A thousand jobs that fire every second then cost some thousand evaluations, not a million.
CREATE FUNCTION recurring.upcoming(
    within interval DEFAULT '1 day', max_count integer DEFAULT 1000, name text DEFAULT NULL,
    owner name DEFAULT current_user
) RETURNS TABLE (job_id bigint, job text, scheduled_for timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    at CONSTANT timestamptz := recurring._now();
    until timestamptz := at + recurring._duration('within', within, true);
    only_id bigint;
    best recurring._coming[];
    stride integer := 1;
BEGIN
    PERFORM recurring._check_owner(owner), recurring._check_at_least('max_count', max_count, 0);
    IF max_count > 1000000 THEN
        PERFORM recurring._refuse('max_count', max_count::text, 'the limit is 1,000,000', 'Ask for fewer.');
    ELSIF name IS NOT NULL THEN
        SELECT j.job_id INTO only_id FROM recurring._jobs j WHERE j.name = upcoming.name AND j.owner = upcoming.owner;
        IF NOT FOUND THEN
            PERFORM recurring._refuse_job('name', name, owner);
        END IF;
    END IF;

    best := ARRAY(
        SELECT ROW(j.instant, j.job_id, j.name, j.owner, j.definition_id, j.runs_left)::recurring._coming
        FROM (SELECT j.job_id, j.name, j.owner, j.definition_id, j.max_runs - j.run_count - 1 AS runs_left,
                     CASE WHEN c.cursor_at >= at THEN c.cursor_at
                          ELSE (recurring._following(j.owner, j.definition_id, at, until, 1))[1] END AS instant
              FROM (SELECT * FROM recurring._jobs j
                    WHERE only_id IS NULL AND upcoming.owner IN (current_user, j.owner)
                    UNION ALL
                    SELECT * FROM recurring._jobs j WHERE j.job_id = only_id AND j.owner = upcoming.owner) j,
                   LATERAL (SELECT CASE WHEN NOT j.paused THEN j.next_run_at
                                        ELSE recurring._cursor_after_pause(j, (recurring._definition(j)).rule) END)
                   c(cursor_at)
              WHERE (NOT j.paused OR j.paused_until <= until) AND c.cursor_at <= until AND j.run_count < j.max_runs
              OFFSET 0) j
        WHERE j.instant IS NOT NULL
        ORDER BY j.instant, j.job_id LIMIT max_count);

    WHILE EXISTS (SELECT FROM unnest(best) b WHERE b.runs_left > 0) LOOP
        until := coalesce((best[max_count]).instant, until);
        best := ARRAY(
            SELECT ROW(c.*)::recurring._coming
            FROM (SELECT b.instant, b.job_id, b.job, b.owner, b.definition_id, 0::bigint FROM unnest(best) b
                  UNION ALL
                  SELECT f.instant, b.job_id, b.job, b.owner, b.definition_id,
                         CASE WHEN f.n = stride THEN b.runs_left - stride ELSE 0 END
                  FROM unnest(best) b,
                       unnest(recurring._following(b.owner, b.definition_id, b.instant, until,
                                                   least(stride, b.runs_left)::integer)) WITH ORDINALITY f(instant, n)
                  WHERE b.runs_left > 0) c
            ORDER BY c.instant, c.job_id LIMIT max_count);
        stride := least(stride * 2, max_count);
    END LOOP;
    RETURN QUERY SELECT b.job_id, b.job, b.instant FROM unnest(best) b;
END $$;
COMMENT ON FUNCTION recurring.upcoming IS
    'The next occurrences of the jobs that the caller can see, of another owner, or of one job, in order. '
    'A paused job counts only from the end of its pause.';

-- Up to max_count of a stored job's occurrences in (after, until]. None if its schedule cannot be evaluated.
CREATE FUNCTION recurring._following(
    who name, present_id bigint, after timestamptz, until timestamptz, max_count integer
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    its_rule recurring._rule := (
        SELECT d.rule FROM recurring._definitions d WHERE d.definition_id = present_id AND d.owner = who);
    holidays date[] := recurring._holidays(who, its_rule.calendar);
BEGIN
    RETURN recurring._starting_with(
        its_rule, recurring._first_after(its_rule, after, holidays), until, max_count, holidays);
EXCEPTION WHEN data_exception THEN
    RETURN '{}'::timestamptz[];
END $$;
