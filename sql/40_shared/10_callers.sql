-- Who is calling, and what time it is for them.

-- What a dropped role had is left to whoever can still see it, which is the installer or a superuser.
CREATE FUNCTION recurring._check_owner(who name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF to_regrole(quote_ident(who)) IS NULL THEN
        IF NOT (EXISTS (SELECT FROM recurring._definitions d WHERE d.owner = who)
                OR EXISTS (SELECT FROM recurring._calendars c WHERE c.owner = who)) THEN
            PERFORM recurring._refuse('owner', who, 'there is no such role', 'Leave it out for the current role.',
                '42704');
        END IF;
    ELSIF NOT pg_has_role(who, 'USAGE') THEN
        PERFORM recurring._refuse('owner', who, format('%I does not inherit its privileges', current_user),
            'Connect as that role. In UPDATE or DELETE, add "AND owner = current_user".', '42501');
    END IF;
END $$;

-- Every function that writes starts here: it checks that the caller may act for the owner, and returns the time.
CREATE FUNCTION recurring._enter(who name) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    IF who IS DISTINCT FROM current_user THEN
        PERFORM recurring._check_owner(who);
    END IF;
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

-- The owners whose rows the caller sees. Naming them lets a query use the indexes that start with the owner.
CREATE FUNCTION recurring._visible_owners() RETURNS name[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF row_security_active('recurring._jobs') THEN
        RETURN ARRAY(SELECT r.rolname FROM pg_roles r
            WHERE NOT starts_with(r.rolname, 'pg_') AND pg_has_role(r.oid, 'USAGE'));
    END IF;
    RETURN ARRAY(
        WITH RECURSIVE with_jobs(owner) AS (
            SELECT ''::name
            UNION ALL
            SELECT (SELECT d.owner FROM recurring._definitions d WHERE d.in_force AND d.owner > w.owner
                    ORDER BY d.owner LIMIT 1)
            FROM with_jobs w WHERE w.owner IS NOT NULL)
        SELECT w.owner FROM with_jobs w WHERE w.owner <> ''
        UNION
        SELECT r.rolname FROM pg_roles r WHERE NOT starts_with(r.rolname, 'pg_'));
END $$;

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

-- An advisory lock key for one purpose and one owner in this database.
CREATE FUNCTION recurring._lock_key(purpose text, who name) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended('pg_recurring ' || purpose || ' ' || who::text, 0);

-- How to start an agent for an owner's work. Nobody can log in as some roles, so a member has to act as them.
CREATE FUNCTION recurring._start_agent_hint(who name, queue text DEFAULT NULL, handler text DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE
RETURN concat(
    CASE WHEN EXISTS (SELECT FROM pg_roles r WHERE r.rolname = who AND NOT r.rolcanlogin)
         THEN format('Start "pg-recurring agent --role %I" as a member of that role', who)
         ELSE format('Start "pg-recurring agent" as the role %I', who) END,
    ', serving the queue ' || nullif(recurring._shown(queue), 'NULL'),
    ', with the handler ' || nullif(recurring._shown(handler), 'NULL') || ' in its file',
    '.');
