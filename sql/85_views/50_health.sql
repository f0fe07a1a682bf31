-- The findings of 57_health, for every owner that the caller sees.

-- An empty answer from a role that sees nobody's rows would pass for "all is well". Sequences have no row security, so
-- any role can tell whether there is anything to miss.
CREATE FUNCTION recurring._find_no_access(visible_owners name[]) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF recurring._sees_all() THEN
        RETURN;  -- before the sequence is read, since SELECT on all tables does not cover it
    END IF;
    RETURN QUERY
    SELECT * FROM recurring._owner_finding('no_access', 'warning',
        format('%I sees no owner''s jobs or runs, so their health is unknown.', current_user),
        format('Connect as their owner, or have the installer run: '
               'SELECT recurring.grant_access(%L, read_only => true);', current_user))
    WHERE (SELECT s.is_called FROM recurring._change_ids s)
      AND NOT EXISTS (SELECT FROM recurring._roles r WHERE r.name = ANY (visible_owners));
END $$;

CREATE FUNCTION recurring._health(only_problem text, only_job text, max_jobs integer, only_owner name)
RETURNS TABLE (problem text, severity text, job text, detail text, hint text, owner name, run_id bigint,
               run_count bigint, problem_count bigint, queue text, agent text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._now();
    wanted CONSTANT text[] :=
        CASE WHEN only_problem IS NULL THEN recurring._problem_names() ELSE ARRAY[only_problem] END;
    owners CONSTANT name[] := recurring._visible_owners();
BEGIN
    PERFORM recurring._check_at_least('max_jobs', max_jobs, 1) WHERE max_jobs IS NOT NULL;
    IF NOT wanted <@ recurring._problem_names() THEN
        PERFORM recurring._refuse('problem', only_problem, 'there is no such problem',
            format('Use one of: %s.', array_to_string(recurring._problem_names(), ', ')));
    ELSIF only_owner <> ALL (owners) THEN
        PERFORM recurring._check_owner(only_owner);
    END IF;

    IF 'no_access' = ANY (wanted) THEN
        RETURN QUERY
        SELECT f.problem, f.severity, f.job, f.detail, f.hint, current_user::name, f.run_id, f.run_count, f.total,
               f.queue, f.agent
        FROM recurring._find_no_access(owners) f;
    END IF;
    RETURN QUERY
    SELECT f.problem, f.severity, f.job, f.detail, f.hint, who, f.run_id, f.run_count, f.total, f.queue, f.agent
    FROM unnest(owners) who, recurring._owner_health(who, at, wanted, only_job, max_jobs) WITH ORDINALITY f
    WHERE who = coalesce(only_owner, who)
    ORDER BY f.severity, array_position(recurring._problem_names(), f.problem), who, f.ordinality;
END $$;

-- Only a function in SQL may have arguments and columns of the same names.
CREATE FUNCTION recurring.problems(
    problem text DEFAULT NULL, name text DEFAULT NULL, max_jobs integer DEFAULT 1000, owner name DEFAULT NULL
) RETURNS TABLE (problem text, severity text, job text, detail text, hint text, owner name, run_id bigint,
                 run_count bigint, problem_count bigint, queue text, agent text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT * FROM recurring._health(problem, name, max_jobs, owner);
END;
COMMENT ON FUNCTION recurring.problems IS
    'The rows of health for one problem, job or owner. It lists max_jobs jobs for each problem and owner, or with NULL '
    'all of them.';

CREATE VIEW recurring.health WITH (security_invoker) AS SELECT * FROM recurring.problems();
COMMENT ON VIEW recurring.health IS
    'What is wrong and what to do about it, the worst first, with one row for each problem and job. '
    'Empty when all is well.';
