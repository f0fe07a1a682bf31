-- configure('on_problem', job): telling a job which problems have appeared and cleared since it was last told.

-- Whether a finding is a warning that comes and goes in ordinary work, and so is no news. An agent that does not come
-- back becomes an error. A job may outlast its period every time, so a run is news only when it takes twice as long as
-- the last success did, or when the job falls ever further behind, as it does with missed => 'all'.
CREATE FUNCTION recurring._is_routine(who name, finding recurring._finding, at timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF finding.problem <> 'blocked' THEN
        RETURN finding.problem IN ('no_agent', 'unserved') AND finding.severity = 'warning';
    END IF;
    RETURN EXISTS (
        SELECT FROM recurring._runs r
        WHERE r.run_id = finding.run_id AND r.owner = who AND r.stage = 'running'
          AND (recurring._present_definition(r)).missed <> 'all'
          AND at - r.started_at < (
              SELECT 2 * (h.finished_at - h.started_at) FROM recurring._history h
              WHERE h.run_id = recurring._last_decided_run(who, r.job) AND h.owner = who AND h.state = 'succeeded'));
END $$;

-- An owner's problems as a JSON object. A problem keeps its key while it lasts, whatever becomes of its detail, so a
-- job that fails every second is one problem. The reporter's own are left out, or each report could cause the next.
CREATE FUNCTION recurring._open_problems(who name, reporter text, at timestamptz) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_object_agg(
                   jsonb_build_array(f.problem, f.severity, f.job, f.subject)::text,
                   jsonb_build_object('problem', f.problem, 'severity', f.severity, 'job', f.job, 'detail', f.detail,
                                      'hint', f.hint, 'run_id', f.run_id, 'run_count', f.run_count,
                                      'problem_count', f.total, 'queue', f.queue, 'agent', f.agent)), '{}')
        FROM recurring._owner_health(who, at, recurring._problem_names(), NULL, max_count => 1000, max_read => 10000) f
        WHERE f.job IS DISTINCT FROM reporter AND NOT recurring._is_routine(who, f, at));
END $$;

-- The problems that are in one such object and not in another.
CREATE FUNCTION recurring._problems_not_in(these jsonb, others jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT coalesce(jsonb_object_agg(p.key, p.value), '{}') FROM jsonb_each(these) p WHERE NOT others ? p.key);

-- The worst hundred problems of such an object, and how many there are.
CREATE FUNCTION recurring._worst_problems(problems jsonb, OUT listed jsonb, OUT total bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce(jsonb_agg(p.value ORDER BY p.place) FILTER (WHERE p.place <= 100), '[]'),
           coalesce(sum((p.value ->> 'problem_count')::bigint), 0)::bigint
    FROM (SELECT p.value, row_number() OVER (
                     ORDER BY p.value ->> 'severity', array_position(recurring._problem_names(), p.value ->> 'problem'),
                              p.key) AS place
          FROM jsonb_each(problems) p) p;
END;

-- How a report's run, or the last retry of it, has ended. The state is NULL if it has not, and 'gone' if it was erased.
CREATE FUNCTION recurring._end_of_report(who name, first_run bigint, OUT state text, OUT finished_at timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    wanted bigint := first_run;
BEGIN
    WHILE wanted IS NOT NULL LOOP
        SELECT e.state, e.finished_at, e.retried_as INTO state, finished_at, wanted
        FROM (SELECT h.state, h.finished_at, h.retried_as FROM recurring._history h
              WHERE h.run_id = wanted AND h.owner = who
              UNION ALL
              SELECT NULL, NULL, NULL FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who
              UNION ALL
              SELECT 'gone', NULL, NULL LIMIT 1) e;
    END LOOP;
END $$;

-- Sorts unconfirmed news by how its report has ended. What has arrived is left out. What is "lost" has told nobody.
CREATE FUNCTION recurring._review_news(
    who name, news jsonb, OUT unconfirmed jsonb, OUT lost jsonb, OUT lost_at timestamptz
)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce(jsonb_object_agg(p.key, p.value) FILTER (WHERE e.state IS DISTINCT FROM 'succeeded'), '{}'),
           coalesce(jsonb_object_agg(p.key, p.value - 'report') FILTER (WHERE e.state <> 'succeeded'), '{}'),
           max(e.finished_at) FILTER (WHERE e.state <> 'succeeded')
    FROM (SELECT (p.value ->> 'report')::bigint AS run_id, jsonb_object_agg(p.key, p.value) AS problems
          FROM jsonb_each(news) p GROUP BY 1) r,
         recurring._end_of_report(who, r.run_id) e, jsonb_each(r.problems) p;
END;

-- Gives the owner's on_problem job a run if there is news. The caller holds the lock of the owner's sweep, so however
-- many agents tick, health is read at most once a minute.
CREATE FUNCTION recurring._report_problems(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    reporter recurring._jobs;
    report recurring._reports;
    review record;
    open jsonb;
    new_problems jsonb;
    old_problems jsonb;
    added bigint;
    appeared record;
    cleared record;
BEGIN
    SELECT * INTO reporter FROM recurring._jobs j
    WHERE j.owner = who AND j.name = (SELECT o.on_problem FROM recurring._owners o WHERE o.owner = who);
    IF NOT FOUND THEN
        DELETE FROM recurring._reports r WHERE r.owner = who;
        RETURN;
    END IF;
    INSERT INTO recurring._reports (owner, checked_at) VALUES (who, '-infinity') ON CONFLICT DO NOTHING;
    UPDATE recurring._reports r SET checked_at = at
    WHERE r.owner = who AND (r.checked_at <= at - interval '1 minute' OR r.checked_at > at + interval '1 minute')
    RETURNING * INTO report;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    review := recurring._review_news(who, report.unconfirmed);
    open := recurring._open_problems(who, reporter.name, at);
    new_problems := recurring._problems_not_in(open, recurring._problems_not_in(report.reported, review.lost));
    old_problems := recurring._problems_not_in(review.lost || report.reported, open);
    -- Lost news is told again with the next change, or after a quarter of an hour.
    IF new_problems || old_problems = '{}'
       OR review.lost_at > at - interval '15 minutes'
          AND ARRAY(SELECT jsonb_object_keys(open)) = ARRAY(SELECT jsonb_object_keys(report.reported)) THEN
        UPDATE recurring._reports r SET unconfirmed = review.unconfirmed
        WHERE r.owner = who AND r.unconfirmed <> review.unconfirmed;
        RETURN;
    END IF;

    appeared := recurring._worst_problems(new_problems);
    cleared := recurring._worst_problems(old_problems);
    added := recurring._add_run(
        reporter, 'on_problem', at, at, without_followups => true,
        run_args => jsonb_build_object('appeared', appeared.listed, 'cleared', cleared.listed,
                                       'appeared_count', appeared.total, 'cleared_count', cleared.total,
                                       'open_count', (recurring._worst_problems(open)).total));
    UPDATE recurring._reports r
    SET reported = open, unconfirmed = review.unconfirmed || (
        SELECT jsonb_object_agg(p.key, p.value || jsonb_build_object('report', added))
        FROM jsonb_each(new_problems || old_problems) p)
    WHERE r.owner = who;
END $$;
