-- Moving every row that one owner has to another, for reassign().

-- Names and keys are unique for each owner. The key of a finished run is no obstacle, since the other one stands in.
CREATE FUNCTION recurring._check_no_clash(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    clash record;
BEGIN
    SELECT * INTO clash FROM (
        SELECT 'job', j.name FROM recurring._jobs j WHERE j.owner IN (old_owner, new_owner)
        UNION ALL
        SELECT 'run of', r.job FROM recurring._runs r WHERE r.exclusive AND r.owner IN (old_owner, new_owner)
        UNION ALL
        SELECT 'calendar', c.name FROM recurring._calendars c WHERE c.owner IN (old_owner, new_owner)
        UNION ALL
        SELECT 'queue', q.name FROM recurring._queues q WHERE q.owner IN (old_owner, new_owner)
        UNION ALL
        SELECT 'key', k.key FROM recurring._keys k
        WHERE k.owner = new_owner
           OR k.owner = old_owner AND EXISTS (SELECT FROM recurring._runs r WHERE r.run_id = k.run_id)
    ) AS used (kind, name)
    GROUP BY kind, name HAVING count(*) > 1 ORDER BY kind, name LIMIT 1;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('both %s and %s have a %s %s', recurring._shown(old_owner), recurring._shown(new_owner),
                             clash.kind, recurring._shown(clash.name)),
            HINT = CASE clash.kind WHEN 'key' THEN 'Cancel the old owner''s run first.'
                                   WHEN 'run of' THEN 'Let one of the two end first, or cancel it.'
                                   WHEN 'queue' THEN 'Take the limits and the pause off one of the two first.'
                                   ELSE 'Remove one of the two first.' END;
    END IF;
END $$;

-- The tables with at most one row for each owner: its settings and bookmarks.
CREATE FUNCTION recurring._per_owner_tables() RETURNS SETOF regclass
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT t FROM recurring._owned_tables() AS t
    JOIN pg_index i ON i.indrelid = t AND i.indisprimary AND i.indnatts = 1
    JOIN pg_attribute a ON a.attrelid = t AND a.attnum = i.indkey[0] AND a.attname = 'owner';
END;

-- What was pruned for either owner must not run again, and what was still to be purged must still go.
CREATE FUNCTION recurring._merge_pruning(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._sweeps s SET (pruned_one_off, runs_to_purge) = (
        SELECT max(b.pruned_one_off), array_agg(id) FILTER (WHERE id IS NOT NULL)
        FROM recurring._sweeps b LEFT JOIN unnest(b.runs_to_purge) AS id ON true
        WHERE b.owner IN (old_owner, new_owner))
    WHERE s.owner IN (old_owner, new_owner);
    WITH moved AS (
        DELETE FROM recurring._prune_marks m WHERE m.owner = old_owner
        RETURNING m.job, m.pruned_until, m.succeeded_for, m.succeeded_at)
    INSERT INTO recurring._prune_marks AS m (owner, job, pruned_until, succeeded_for, succeeded_at)
    SELECT new_owner, moved.* FROM moved
    ON CONFLICT (job, owner) DO UPDATE
    SET pruned_until = greatest(m.pruned_until, excluded.pruned_until),
        succeeded_for = greatest(m.succeeded_for, excluded.succeeded_for),
        succeeded_at = greatest(m.succeeded_at, excluded.succeeded_at);
END $$;

-- The caller has made sure that no other transaction writes for either owner.
CREATE FUNCTION recurring._move_rows(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- An owner that has jobs keeps its own settings. Any other takes over those that the jobs ran under.
    displaced constant name := CASE WHEN EXISTS (SELECT FROM recurring._definitions d WHERE d.owner = new_owner)
                                    THEN old_owner ELSE new_owner END;
    owned regclass;
BEGIN
    DELETE FROM recurring._queues q WHERE q.owner IN (old_owner, new_owner) AND NOT recurring._is_restricted(q);
    PERFORM recurring._check_no_clash(old_owner, new_owner);
    DELETE FROM recurring._keys k
    WHERE k.owner = old_owner AND EXISTS (SELECT FROM recurring._keys n WHERE n.key = k.key AND n.owner = new_owner);
    PERFORM recurring._merge_pruning(old_owner, new_owner);
    FOR owned IN SELECT recurring._per_owner_tables() LOOP
        EXECUTE format('DELETE FROM %1$s WHERE owner = $1 AND ($1 = $2 OR EXISTS (SELECT FROM %1$s WHERE owner = $2))',
                       owned) USING displaced, old_owner;
    END LOOP;
    -- Agents go on serving the role that they run as.
    DELETE FROM recurring._agents a WHERE a.owner = old_owner;
    DELETE FROM recurring._offers o WHERE o.owner = old_owner;
    DELETE FROM recurring._apply_errors e WHERE e.owner = old_owner;
    DELETE FROM recurring._versions v
    WHERE v.owner = old_owner AND v.source IN (SELECT n.source FROM recurring._versions n WHERE n.owner = new_owner);
    UPDATE recurring._changes c SET remains.owner = new_owner WHERE c.owner = old_owner AND (c.remains).job_id > 0;
    PERFORM recurring._reassign_runs(old_owner, new_owner);
    FOR owned IN SELECT recurring._owned_tables() EXCEPT SELECT 'recurring._runs' LOOP
        EXECUTE format('UPDATE %s SET owner = $2 WHERE owner = $1', owned) USING old_owner, new_owner;
    END LOOP;
EXCEPTION WHEN unique_violation THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('%s and %s use the same name for something: %s',
                         recurring._shown(old_owner), recurring._shown(new_owner), SQLERRM),
        HINT = 'Remove one of the two first.';
END $$;
