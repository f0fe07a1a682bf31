-- The keys of runs that have no job. A key is free if it has no row, or its run is cancelled or being cancelled.
--
-- on_conflict => 'replace' changes a waiting run in place. From any other run a new one takes the key. If that other
-- run is running, the new one stands behind it: it waits for the attempt's end, and takes the place of any retry.
-- Lock order: key, run.

CREATE FUNCTION recurring._is_cancelled(who name, of_run bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT h.state = 'cancelled' FROM recurring._history h WHERE h.run_id = of_run AND h.owner = who),
                    recurring._cancel_requested(who, of_run));
END $$;

-- Takes a definition's key for a new run. Returns NULL if it was free, else the row of the run that has it.
CREATE FUNCTION recurring._take_key(d recurring._definitions, new_id bigint, since timestamptz)
RETURNS recurring._keys
LANGUAGE plpgsql AS $$
DECLARE
    holder recurring._keys;
BEGIN
    LOOP
        INSERT INTO recurring._keys (key, owner, run_id, aged_from, handler)
        VALUES (d.key, d.owner, new_id, since, coalesce(d.handler, '')) ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT * INTO holder FROM recurring._keys k WHERE k.key = d.key AND k.owner = d.owner;
        IF FOUND AND NOT recurring._is_cancelled(d.owner, holder.run_id) THEN
            RETURN holder;
        END IF;
        DELETE FROM recurring._keys k WHERE k.key = d.key AND k.owner = d.owner AND k.run_id = holder.run_id;
    END LOOP;
    RETURN NULL;
END $$;

-- Two handlers that share a key by accident would swallow each other's runs.
CREATE FUNCTION recurring._check_same_handler(holder recurring._keys, d recurring._definitions) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF holder.handler <> coalesce(d.handler, '') THEN
        PERFORM recurring._refuse('key', d.key,
            format('run %s has it, for %s', holder.run_id,
                   CASE holder.handler WHEN '' THEN 'SQL' ELSE 'the handler ' || recurring._shown(holder.handler) END),
            'A key belongs to one handler. Use another key, such as one that starts with the handler''s name.');
    END IF;
END $$;

-- Enqueues under on_conflict => 'keep', and returns the id of the run that has the key.
CREATE FUNCTION recurring._keep_by_key(d recurring._definitions, new_id bigint, run_for timestamptz, at timestamptz)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    holder CONSTANT recurring._keys := recurring._take_key(d, new_id, greatest(run_for, at));
BEGIN
    IF holder.run_id IS NULL THEN
        RETURN recurring._add_standalone_run(d, new_id, run_for, NULL, at);
    END IF;
    PERFORM recurring._check_same_handler(holder, d);
    RETURN holder.run_id;
END $$;

-- The same under on_conflict => 'replace'.
CREATE FUNCTION recurring._replace_by_key(d recurring._definitions, new_id bigint, run_for timestamptz, at timestamptz)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    holder recurring._keys;
BEGIN
    LOOP
        SELECT * INTO holder FROM recurring._keys k WHERE k.key = d.key AND k.owner = d.owner FOR UPDATE;
        EXIT WHEN FOUND;
        IF (recurring._take_key(d, new_id, greatest(run_for, at))).run_id IS NULL THEN
            RETURN recurring._add_standalone_run(d, new_id, run_for, NULL, at);
        END IF;
    END LOOP;
    IF NOT recurring._is_cancelled(d.owner, holder.run_id) THEN
        PERFORM recurring._check_same_handler(holder, d);
        IF recurring._replace_standalone_run(d, holder.run_id, run_for, at) THEN
            RETURN holder.run_id;
        END IF;
    END IF;
    UPDATE recurring._keys k SET run_id = new_id, aged_from = greatest(run_for, at), handler = coalesce(d.handler, '')
    WHERE k.key = d.key AND k.owner = d.owner;
    RETURN recurring._add_standalone_run(d, new_id, run_for, NULL, at, behind => holder.run_id);
END $$;

-- Cancels the run that another stands behind, unless it is running or locked.
CREATE FUNCTION recurring._cancel_superseded(successor recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM recurring._runs r
    WHERE r.run_id = successor.behind_run AND r.owner = successor.owner AND r.token IS NULL FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        PERFORM recurring._finish(successor.owner, successor.behind_run, NULL, 'cancelled', NULL,
                                  format('replaced by run %s', successor.run_id), at);
    END IF;
END $$;

-- Wakes the runs that stand behind these attempts, which have ended. Returns whether there were any.
CREATE FUNCTION recurring._wake_successors(who name, tokens uuid[], at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    successor recurring._runs;
BEGIN
    FOR successor IN SELECT * FROM recurring._runs r WHERE r.behind_token = ANY (tokens) AND r.owner = who LOOP
        PERFORM recurring._cancel_superseded(successor, at);
        INSERT INTO recurring._wakeups (owner, run_id) VALUES (who, successor.run_id);
    END LOOP;
    RETURN FOUND;
END $$;

-- Whether a locked run still has to wait for the one that it stands behind.
CREATE FUNCTION recurring._stays_behind(run recurring._runs, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    ahead record;
BEGIN
    PERFORM recurring._cancel_superseded(run, at);
    SELECT r.run_id, r.token INTO ahead FROM recurring._runs r WHERE r.run_id = run.behind_run AND r.owner = run.owner;
    IF ahead.token = run.behind_token THEN
        RETURN true;
    END IF;
    UPDATE recurring._runs r SET behind_run = ahead.run_id, behind_token = ahead.token
    WHERE r.run_id = run.run_id AND r.owner = run.owner;
    -- That run is locked, or has begun another attempt, which could end before others see the new token.
    INSERT INTO recurring._wakeups (owner, run_id, wake_at)
    SELECT run.owner, run.run_id, at + interval '1 second' WHERE ahead.run_id IS NOT NULL;
    RETURN ahead.run_id IS NOT NULL;
END $$;

-- Frees the key of a run that has been cancelled, or gives it back to the run that it stood behind. If the key is
-- locked, another run is taking it.
CREATE FUNCTION recurring._free_key(run recurring._runs) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    place tid;
BEGIN
    SELECT k.ctid INTO place FROM recurring._keys k
    WHERE k.owner = run.owner AND k.run_id = run.run_id AND k.key = (
        SELECT d.key FROM recurring._definitions d WHERE d.definition_id = run.definition_id AND d.owner = run.owner)
    FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    ELSIF (SELECT true FROM recurring._runs r WHERE r.run_id = run.behind_run AND r.owner = run.owner) THEN
        UPDATE recurring._keys k SET run_id = run.behind_run WHERE k.ctid = place;
    ELSE
        DELETE FROM recurring._keys k WHERE k.ctid = place;
    END IF;
END $$;
