-- Giving everything that one owner has to another.

-- Names and keys are unique for each owner. The key of a finished run is no obstacle, since the other one stands in.
CREATE FUNCTION recurring._check_no_clash(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    clash record;
BEGIN
    SELECT * INTO clash FROM (
        SELECT 'job', j.name FROM recurring._jobs j WHERE j.owner IN (old_owner, new_owner)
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
                                   WHEN 'queue' THEN 'Take the limit and the pause off one of the two first.'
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

-- The caller has made sure that no other transaction writes for either owner.
CREATE FUNCTION recurring._move_rows(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- An owner that has jobs keeps its own settings. Any other takes over those that the jobs ran under.
    displaced constant name := CASE WHEN EXISTS (SELECT FROM recurring._definitions d WHERE d.owner = new_owner)
                                    THEN old_owner ELSE new_owner END;
    owned regclass;
BEGIN
    DELETE FROM recurring._queues q WHERE q.owner IN (old_owner, new_owner) AND q.max_running IS NULL AND NOT q.paused;
    PERFORM recurring._check_no_clash(old_owner, new_owner);
    DELETE FROM recurring._keys k
    WHERE k.owner = old_owner AND EXISTS (SELECT FROM recurring._keys n WHERE n.key = k.key AND n.owner = new_owner);
    -- What was pruned for either owner must not run again.
    UPDATE recurring._sweeps s SET (pruned_finished, pruned_scheduled, pruned_one_off) = (
        SELECT max(b.pruned_finished), max(b.pruned_scheduled), max(b.pruned_one_off)
        FROM recurring._sweeps b WHERE b.owner IN (old_owner, new_owner))
    WHERE s.owner IN (old_owner, new_owner);
    FOR owned IN SELECT recurring._per_owner_tables() LOOP
        EXECUTE format('DELETE FROM %1$s WHERE owner = $1 AND ($1 = $2 OR EXISTS (SELECT FROM %1$s WHERE owner = $2))',
                       owned) USING displaced, old_owner;
    END LOOP;
    -- Agents go on serving the role that they run as.
    DELETE FROM recurring._agents a WHERE a.owner = old_owner;
    DELETE FROM recurring._offers o WHERE o.owner = old_owner;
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

-- Waits for the transactions that write for these owners, and holds new ones back.
CREATE FUNCTION recurring._lock_owners(VARIADIC owners name[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'above READ COMMITTED, moving an owner''s jobs would miss the newest rows',
            HINT = 'Start the transaction with "BEGIN ISOLATION LEVEL READ COMMITTED".';
    END IF;
    PERFORM pg_advisory_xact_lock(recurring._lock_key('owner', who)) FROM unnest(owners) AS who ORDER BY who;
END $$;

CREATE FUNCTION recurring._check_reassign(old_owner name, new_owner name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_installer constant boolean := NOT row_security_active('recurring._jobs');
    running bigint;
BEGIN
    IF old_owner IS NULL OR recurring._orphaned(old_owner) AND old_owner <> ALL (SELECT name FROM recurring._roles) THEN
        PERFORM recurring._refuse('old_owner', old_owner, 'there is no such role, and nothing has that owner',
            'Give the name as the column "owner" shows it.', '42704');
    ELSIF to_regrole(quote_ident(new_owner)) IS NULL THEN
        PERFORM recurring._refuse('new_owner', new_owner, 'there is no such role', 'Give a role''s exact name.',
            '42704');
    ELSIF NOT is_installer AND NOT (
        pg_has_role(new_owner, 'USAGE')
        AND (old_owner = ANY (recurring._inherited_owners())
             OR CASE WHEN NOT recurring._orphaned(old_owner) THEN pg_has_role(old_owner, 'USAGE') ELSE false END)
    ) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not give the jobs of %s to %s', recurring._shown(current_user),
                             recurring._shown(old_owner), recurring._shown(new_owner)),
            HINT = 'Call it as the owner of the installation, or as a role that inherits from both.';
    ELSIF new_owner <> old_owner
          AND (recurring._orphaned(new_owner) OR NOT has_table_privilege(new_owner, 'recurring._jobs', 'INSERT')) THEN
        PERFORM recurring._refuse('new_owner', new_owner, 'it has not been let in',
            format('As the installer, SELECT recurring.grant_access(%L).', new_owner), '55000');
    END IF;
    -- The new owner's agents could not stop such an attempt, and might start the next one beside it.
    SELECT r.run_id INTO running
    FROM recurring._runs r JOIN recurring._leases l ON l.token = r.token AND l.owner = r.owner
    WHERE r.owner = old_owner AND l.expires_at > recurring._now() AND recurring._present_name(old_owner) <> new_owner;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('run %s of %s is running', running, recurring._shown(old_owner)),
            HINT = 'Stop that role''s agents, or try again when its runs have ended.';
    END IF;
END $$;

CREATE FUNCTION recurring.reassign(old_owner name, new_owner name) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moved bigint;
BEGIN
    -- First without the locks, so that a caller who may not do this holds up nobody.
    PERFORM recurring._check_reassign(old_owner, new_owner);
    IF old_owner = new_owner AND NOT recurring._orphaned(old_owner) THEN
        RETURN 0;
    END IF;
    PERFORM recurring._lock_owners(old_owner, new_owner);
    PERFORM recurring._check_reassign(old_owner, new_owner);

    moved := (SELECT count(*) FROM recurring._jobs j WHERE j.owner = old_owner);
    IF recurring._present_name(old_owner) = new_owner AND has_table_privilege('recurring._installers', 'UPDATE') THEN
        UPDATE recurring._installers i SET installer = new_owner
        WHERE i.installer = old_owner AND new_owner NOT IN (SELECT installer FROM recurring._installers);
    END IF;
    IF old_owner = new_owner THEN
        DELETE FROM recurring._roles r WHERE r.name = old_owner;
    END IF;
    INSERT INTO recurring._roles (name) SELECT new_owner EXCEPT SELECT r.name FROM recurring._roles r;
    IF old_owner <> new_owner THEN
        PERFORM recurring._move_rows(old_owner, new_owner);
        DELETE FROM recurring._roles r WHERE r.name = old_owner;
    END IF;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (new_owner, 'reassigned', recurring._now(), jsonb_build_object('owner', old_owner),
            jsonb_build_object('owner', new_owner));
    PERFORM recurring._wake_agents();
    RETURN moved;
END $$;
COMMENT ON FUNCTION recurring.reassign IS
    'Gives all of an owner''s jobs, runs, history and calendars to another role. Returns the number of jobs.';

-- Frees a name for the later role that has it. The rows follow a role that was renamed. Those of a dropped role are
-- set aside under a name that no role has, from where reassign() can take them.
CREATE FUNCTION recurring._free_name(who name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    renamed_to constant name := recurring._present_name(who);
    aside name;
BEGIN
    IF row_security_active('recurring._jobs') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('an earlier role named %s has used pg_recurring', recurring._shown(who)),
            HINT = 'Call it as the role that restored the database.';
    ELSIF NOT recurring._orphaned(renamed_to) AND has_table_privilege(renamed_to, 'recurring._jobs', 'INSERT') THEN
        PERFORM recurring.reassign(who, renamed_to);
        RAISE NOTICE 'what the earlier role % had now has its new name, %',
            recurring._shown(who), recurring._shown(renamed_to);
        RETURN;
    END IF;

    aside := format('former %s: %s', nextval('recurring._change_ids'), who);
    PERFORM recurring._lock_owners(who);
    PERFORM recurring._move_rows(who, aside);
    DELETE FROM recurring._roles r WHERE r.name = who;
    INSERT INTO recurring._roles (name) VALUES (aside);
    IF recurring._has_work(aside) THEN
        RAISE WARNING 'what an earlier role named % had is now kept under the owner %',
            recurring._shown(who), recurring._shown(aside)
            USING HINT = format('To give it to the present role, SELECT recurring.reassign(%L, %L).', aside, who);
    END IF;
END $$;
