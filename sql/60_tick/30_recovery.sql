-- What happens when a lease ends: a tick stops whatever still works for the attempt, and then records it as lost.
-- _end_attempt decides whether the run is tried again.

-- The other backends that still work for these attempts.
CREATE FUNCTION recurring._backends(attempts recurring._runs[], keep_idle boolean)
RETURNS TABLE (run_id bigint, pid integer)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY
    SELECT r.run_id, a.pid FROM unnest(attempts) r, pg_stat_activity a
    WHERE a.application_name = recurring._attempt_name(r.run_id, r.attempt) AND a.datname = current_database()
      AND pg_has_role(a.usesysid, to_regrole(quote_ident(r.owner)), 'MEMBER') AND a.pid <> pg_backend_pid()
      AND (keep_idle AND a.state = 'idle') IS NOT TRUE
    UNION
    SELECT r.run_id, l.pid FROM unnest(attempts) r, pg_locks l
    WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND l.pid <> pg_backend_pid()
      AND l.classid::bigint << 32 | l.objid::bigint = recurring._attempt_key(r.token);
END $$;

-- Ends those backends, and returns the runs of any that are still there a second later.
CREATE FUNCTION recurring._end_backends(attempts recurring._runs[], keep_idle boolean DEFAULT false) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    role CONSTANT text := current_setting('role');
    backend integer;
    alive bigint[];
    deadline timestamptz := clock_timestamp() + interval '1 second';
BEGIN
    FOR backend IN SELECT b.pid FROM recurring._backends(attempts, keep_idle) b LOOP
        BEGIN
            -- A backend belongs to the role that logged in, whichever role it then works as.
            IF (SELECT a.usename = session_user FROM pg_stat_get_activity(backend) b, pg_user a
                WHERE a.usesysid = b.usesysid) THEN
                SET LOCAL ROLE NONE;
            END IF;
            PERFORM pg_terminate_backend(backend), set_config('role', role, true);
        EXCEPTION WHEN insufficient_privilege THEN
            RAISE WARNING 'backend % works for a lost attempt, and % may not end it', backend, current_user;
        END;
    END LOOP;
    LOOP
        alive := ARRAY(SELECT b.run_id FROM recurring._backends(attempts, keep_idle) b);
        EXIT WHEN cardinality(alive) = 0 OR clock_timestamp() > deadline;
        PERFORM pg_sleep(0.005);
    END LOOP;
    RETURN alive;
END $$;

-- Stops the work of expired attempts, then records them as lost. Returns how many there were.
CREATE FUNCTION recurring._recover(who name, at timestamptz) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    tokens uuid[];
    attempts recurring._runs[];
    abandoned recurring._runs[];
    alive bigint[];
    run recurring._runs;
    busy uuid[] := '{}'::uuid[];
    lost integer := 0;
BEGIN
    -- At most 500, because each takes an advisory lock and the server has room for only some thousands.
    SELECT array_agg(l.token), array_agg(l.run) FILTER (WHERE (l.run).run_id IS NOT NULL),
           array_agg(l.run) FILTER (WHERE (l.run).run_id IS NOT NULL AND NOT l.inline)
    INTO tokens, attempts, abandoned
    FROM (SELECT l.token, l.inline,
                 (SELECT r FROM recurring._runs r
                  WHERE r.running_id = l.run_id AND r.owner = who AND r.token = l.token) run
          FROM recurring._leases l
          WHERE l.owner = who AND l.expires_at <= at AND l.expires_at > '-infinity'
          ORDER BY l.expires_at LIMIT 500 FOR UPDATE SKIP LOCKED) l;

    alive := CASE WHEN abandoned IS NULL THEN '{}'::bigint[] ELSE recurring._end_backends(abandoned) END;
    FOREACH run IN ARRAY coalesce(attempts, '{}') LOOP
        PERFORM FROM recurring._runs r
        WHERE r.running_id = run.run_id AND r.owner = who AND r.token = run.token AND r.run_id <> ALL (alive)
        FOR UPDATE SKIP LOCKED;
        -- Holding the attempt's advisory lock keeps a late execute from starting. The run is locked first: a release
        -- that held the run would take this backend for the attempt's, and end it.
        IF (CASE WHEN FOUND THEN pg_try_advisory_xact_lock(recurring._attempt_key(run.token)) END) THEN
            PERFORM recurring._end_attempt(run, 'lost', format('the lease of agent %s ran out', run.agent), NULL, at);
            lost := lost + 1;
        ELSE
            busy := busy || run.token;
        END IF;
    END LOOP;

    UPDATE recurring._leases l SET expires_at = at + interval '5 seconds' WHERE l.token = ANY (busy) AND l.owner = who;
    DELETE FROM recurring._leases l WHERE l.token = ANY (tokens) AND l.owner = who AND l.token <> ALL (busy);
    RETURN lost;
END $$;
