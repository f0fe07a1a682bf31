-- The version of a source that should be in force, or NULL if no live agent has any.
-- "caller" counts as alive. 70_jobs/80_versions.sql gives the rule.
CREATE FUNCTION recurring._leading_version(who name, of_source text, caller text, at timestamptz) RETURNS integer
LANGUAGE sql STABLE
RETURN (
    SELECT v.version FROM recurring._offers o, recurring._versions v
    WHERE o.source = of_source AND o.owner = who AND v.source = of_source AND v.owner = who
      AND CASE WHEN o.overruled THEN v.in_force ELSE v.version = o.version END
      AND (o.agent = caller OR (SELECT recurring._agent_state(a, at) = 'alive' FROM recurring._agents a
                                WHERE a.owner = who AND a.agent = o.agent))
    ORDER BY v.precedence DESC LIMIT 1);
