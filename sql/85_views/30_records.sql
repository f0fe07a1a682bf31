CREATE VIEW recurring.skips WITH (security_invoker) AS
SELECT s.job_id, s.job, s.first_occurrence, s.last_occurrence, s.reason, s.recorded_at, s.owner FROM recurring._skips s;
COMMENT ON VIEW recurring.skips IS
    'Closed ranges of occurrences that did not run, and why: missed, late, overlap, paused, changed or removed.';

CREATE VIEW recurring.ticks WITH (security_invoker) AS
SELECT t.tick_id, t.ticked_at, t.agent, t.enqueued, t.owner FROM recurring._ticks t;
COMMENT ON VIEW recurring.ticks IS 'Each tick that enqueued, skipped or recovered something.';

-- The arguments in which one definition differs from another, with null for those that it lacks.
CREATE FUNCTION recurring._difference(who name, this_id bigint, other_id bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    these jsonb := (SELECT recurring._arguments(d) FROM recurring._definitions d
                    WHERE d.definition_id = this_id AND d.owner = who);
    others jsonb := (SELECT recurring._arguments(d) FROM recurring._definitions d
                     WHERE d.definition_id = other_id AND d.owner = who);
BEGIN
    RETURN recurring._differing(these, others)
        || (SELECT coalesce(jsonb_object_agg(key, NULL::text), '{}') FROM jsonb_object_keys(others) key
            WHERE NOT these ? key);
END $$;

CREATE VIEW recurring.changes WITH (security_invoker) AS
SELECT d.changed_at, d.changed_by, d.name AS job,
       CASE WHEN d.previous_id IS NULL THEN 'created' ELSE 'updated' END AS action,
       CASE WHEN d.previous_id IS NOT NULL THEN recurring._difference(d.owner, d.previous_id, d.definition_id) END
       AS old_value,
       recurring._difference(d.owner, d.definition_id, d.previous_id) AS new_value,
       d.definition_id AS change_id, d.job_id, d.owner, NULL::text AS request_id
FROM recurring._definitions d WHERE d.name IS NOT NULL
UNION ALL
SELECT c.changed_at, c.changed_by, c.job, c.action, c.old_value, c.new_value, c.change_id, c.job_id, c.owner, c.request_id
FROM recurring._changes c;
COMMENT ON VIEW recurring.changes IS
    'Who changed which job, calendar or setting, and when, with the values that differ. change_id gives the order.';
