-- The findings of 57_health, for every owner that the caller sees.
CREATE FUNCTION recurring._health()
RETURNS TABLE (problem text, severity text, job text, detail text, hint text, owner name)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shown CONSTANT integer := 20;
    at CONSTANT timestamptz := recurring._now();
BEGIN
    RETURN QUERY
    SELECT f.problem, f.severity, CASE WHEN f.n <= shown THEN f.job END,
           CASE WHEN f.n <= shown THEN f.detail ELSE format('There are more than these %s.', shown) END,
           CASE WHEN f.n <= shown THEN f.hint ELSE 'Deal with those, then look again.' END, f.who
    FROM (SELECT f.*, who, row_number() OVER (PARTITION BY who, f.problem ORDER BY f.severity, f.job, f.detail) AS n
          FROM unnest(recurring._visible_owners()) who, recurring._findings(who, at, shown + 1) f) f
    WHERE f.n <= shown + 1
    ORDER BY f.severity, f.problem, f.who, f.n;
END $$;

CREATE VIEW recurring.health WITH (security_invoker) AS SELECT * FROM recurring._health();
COMMENT ON VIEW recurring.health IS
    'What is wrong and what to do about it, at most 20 jobs for each problem. Empty when all is well.';
