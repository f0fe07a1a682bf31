-- Who is calling, for whom they may act, and what time it is for them.

-- An advisory lock key for one purpose and one owner in this database.
CREATE FUNCTION recurring._lock_key(purpose text, who name) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended('pg_recurring ' || purpose || ' ' || who::text, 0);

-- Whether the caller reads every owner's rows: the installer, a superuser or a reader.
CREATE FUNCTION recurring._sees_all() RETURNS boolean
LANGUAGE sql STABLE
RETURN NOT row_security_active('recurring._jobs'::regclass)
    OR has_table_privilege('recurring._every_row'::regclass, 'SELECT');

-- The owners whose rows the caller sees. Naming them lets a query use the indexes that start with the owner.
CREATE FUNCTION recurring._visible_owners() RETURNS name[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF recurring._sees_all() THEN
        RETURN ARRAY(SELECT r.name FROM recurring._roles r UNION SELECT current_user);
    END IF;
    RETURN ARRAY(SELECT unnest(recurring._inherited_owners())
                 UNION SELECT current_user WHERE NOT recurring._orphaned(current_user));
END $$;

-- Refuses an owner that the caller may not write for or, by default, not even read. What a role left behind when it
-- lost its name is for whoever can still see it.
CREATE FUNCTION recurring._check_owner(who name, to_write boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF to_regrole(quote_ident(who)) IS NULL THEN
        IF NOT recurring._has_work(who) THEN
            PERFORM recurring._refuse('owner', who, 'there is no such role', 'Leave it out for the current role.',
                '42704');
        END IF;
    ELSIF NOT pg_has_role(who, 'USAGE') AND (to_write OR NOT recurring._sees_all()) THEN
        PERFORM recurring._refuse('owner', who, format('%I does not inherit its privileges', current_user),
            'Act as that role, or as one that inherits from it. In UPDATE or DELETE, add "AND owner = current_user".',
            '42501');
    END IF;
END $$;

-- Records which role has a name, at the first write for it.
CREATE FUNCTION recurring._record_role(who name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    former name;
BEGIN
    IF recurring._orphaned(who) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('an earlier role named %s has used pg_recurring', recurring._shown(who)),
            HINT = format('As the installer, SELECT recurring.grant_access(%L) to free the name.', who);
    END IF;
    -- Starting afresh under the new name would define its jobs a second time, and forget its keys.
    SELECT r.name INTO former FROM recurring._roles r
    WHERE r.role_id = to_regrole(quote_ident(who)) AND r.name <> who AND recurring._has_work(r.name);
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('role %s was renamed to %s, and its jobs are still under the old name',
                             recurring._shown(former), recurring._shown(who)),
            HINT = recurring._orphan_hint(former);
    END IF;
    IF NOT current_setting('transaction_read_only')::boolean THEN
        INSERT INTO recurring._roles (name) VALUES (who);
    END IF;
END $$;

-- Checks that the caller may write for an owner, and returns the owner. Until the transaction ends, reassign() waits.
CREATE FUNCTION recurring._act_for(who name) RETURNS name
LANGUAGE plpgsql AS $$
DECLARE
    present_id oid;
BEGIN
    IF who IS DISTINCT FROM current_user THEN
        PERFORM recurring._check_owner(who, to_write => true);
    END IF;
    -- The rest is needed once in a transaction. The setting lasts exactly as long as the lock. A role that forges it
    -- gains nothing, because row-level security does not read it.
    IF current_setting('recurring.acting_for', true) = who THEN
        RETURN who;
    END IF;
    present_id := to_regrole(quote_ident(who));
    -- Trying first saves a statement, since PL/pgSQL evaluates a condition without the executor.
    IF NOT pg_try_advisory_xact_lock_shared(recurring._lock_key('owner', who)) THEN
        PERFORM pg_advisory_xact_lock_shared(recurring._lock_key('owner', who));
    END IF;
    IF present_id IS NOT NULL
       AND NOT EXISTS (SELECT FROM recurring._roles r WHERE r.name = who AND r.role_id = present_id) THEN
        PERFORM recurring._record_role(who);
    END IF;
    RETURN set_config('recurring.acting_for', who, true)::name;
END $$;

-- The time for an owner. A function that is given an attempt's token needs only this: the claim has checked the rest.
CREATE FUNCTION recurring._time_for(who name) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('recurring.now', true) <> '' THEN
        IF NOT EXISTS (SELECT FROM recurring._owners o WHERE o.owner = who AND o.test_clock) THEN
            PERFORM recurring._refuse('recurring.now', current_setting('recurring.now'), 'the test clock is off',
                'RESET recurring.now, or in a test database call recurring.configure(''test_clock'', ''on'').',
                '55000');
        END IF;
        PERFORM recurring._check_instant('recurring.now', recurring._now());
    END IF;
    RETURN recurring._now();
END $$;

-- Every other function that writes starts here.
CREATE FUNCTION recurring._enter(who name) RETURNS timestamptz
LANGUAGE sql
RETURN recurring._time_for(recurring._act_for(who));

-- Whether a live agent takes such work.
CREATE FUNCTION recurring._served(who name, in_queue text, in_lane text, by_handler text, at timestamptz)
RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM recurring._agents a
        WHERE a.owner = who AND a.alive_until > at AND in_lane = ANY (a.lanes)
          AND (a.queues IS NULL OR in_queue = ANY (a.queues))
          AND (in_lane <> 'handler' OR a.handlers IS NULL OR by_handler = ANY (a.handlers)));
END $$;

-- How to start an agent for an owner's work. Nobody can log in as some roles, so a member has to act as them.
CREATE FUNCTION recurring._agent_hint(who name, queue text DEFAULT NULL, handler text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hint text := format('Start "pg-recurring agent" as the role %I', who);
BEGIN
    IF EXISTS (SELECT FROM pg_roles r WHERE r.rolname = who AND NOT r.rolcanlogin) THEN
        hint := format('Start "pg-recurring agent --role %s" as a member of that role',
            CASE WHEN who ~ '^\w+$' THEN who::text ELSE format('''%s''', replace(who, '''', '''"''"''')) END);
    END IF;
    RETURN concat(hint, ', serving the queue ' || nullif(recurring._shown(queue), 'NULL'),
                  ', with the handler ' || nullif(recurring._shown(handler), 'NULL') || ' in its file', '.');
END $$;
