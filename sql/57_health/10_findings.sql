-- What is wrong, told from the stored state alone, so that it also works while no agent runs.
--
-- Each check is a function _find_* that looks at one owner, and at one job if only_job is given. It reads an index of
-- suspects or a bounded sample, so its cost grows with the number of problems and not with the number of jobs. It
-- counts all that it finds, but puts only the first max_count into words. A caller that must not take long, such as a
-- tick, also gives max_read, and the costly checks then stop at that many suspects.
--
-- A statement in a hint is complete and ends in a semicolon, so that it can be pasted. test_hints.py tries them all.
--
-- To add a problem, write its check, call it in 70_owner.sql, and name it below, in web/metrics.py and in
-- docs/monitoring.md.

CREATE TYPE recurring._finding AS (
    problem   text,
    severity  text,
    job       text,
    detail    text,
    hint      text,
    run_id    bigint,  -- the run to look at
    run_count bigint,  -- how many runs it concerns
    subject   text,    -- tells apart findings that have no job, such as by their handler or queue
    total     bigint,  -- how many findings of this problem and severity there are, listed or not
    queue     text,    -- the queue or the agent that it is about
    agent     text
);

-- Every problem, the worst first. Those that stop all of an owner's work come before those that they cause.
CREATE FUNCTION recurring._problem_names() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN '{no_access, orphaned, no_agent, paused_all, tick_error, not_applied, unserved, paused_by_failure, failed,
         replaced, stuck_join, missed, overdue, no_success, blocked, paused_queue, late_agent, clock,
         large_history}'::text[];

-- A finding about an owner as a whole.
CREATE FUNCTION recurring._owner_finding(problem text, severity text, detail text, hint text)
RETURNS recurring._finding
LANGUAGE sql IMMUTABLE
RETURN ROW(problem, severity, NULL, detail, hint, NULL, NULL, NULL, 1, NULL, NULL)::recurring._finding;

-- How long ago an instant was, rounded down to one unit: "5 minutes", "3 hours".
CREATE FUNCTION recurring._ago(instant timestamptz, at timestamptz) RETURNS text
LANGUAGE sql STABLE
RETURN recurring._duration_text(date_trunc(CASE WHEN at - instant < interval '2 hours' THEN 'minute'
                                                WHEN at - instant < interval '2 days' THEN 'hour'
                                                ELSE 'day' END, at - instant));

-- A count with a comma between thousands, whatever the locale.
CREATE FUNCTION recurring._count_text(number bigint) RETURNS text
LANGUAGE sql STABLE
RETURN to_char(number, 'FM999,999,999,999,999');

-- How a hint calls a function on a job: "SELECT recurring.resume('nightly');".
CREATE FUNCTION recurring._call_text(function_name text, who name, first_argument text, more text DEFAULT NULL)
RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT recurring.%s(%s);', function_name, concat_ws(
    ', ', quote_literal(first_argument), more, 'owner => ' || quote_literal(nullif(who, current_user))));

-- How a hint changes a job.
CREATE FUNCTION recurring._update_text(who name, job_name text, assignment text) RETURNS text
LANGUAGE sql STABLE
RETURN format('UPDATE recurring.jobs SET %s WHERE name = %L AND owner = %L;', assignment, job_name, who);
