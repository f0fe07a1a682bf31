-- reassign(): who may move an owner's rows, and when.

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
    PERFORM set_config('recurring.acting_for', '', true);  -- What _act_for has found out is about to change.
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
