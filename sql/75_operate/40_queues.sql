CREATE FUNCTION recurring.set_queue(
    name text, max_running integer DEFAULT -2147483648, paused boolean DEFAULT NULL,
    owner name DEFAULT current_user
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    as_it_is CONSTANT integer := -2147483648;  -- the default, since NULL means no limit
    who CONSTANT pg_catalog.name := owner;
    queue_name CONSTANT text := name;
    at CONSTANT timestamptz := recurring._enter(who);
    old recurring._queues;
    new recurring._queues;
BEGIN
    PERFORM recurring._check_label('name', name);
    IF max_running < 1 AND max_running <> as_it_is THEN
        PERFORM recurring._refuse('max_running', max_running::text, 'it must be 1 or more',
            'Give NULL for no limit. To start nothing, give paused => true.');
    END IF;
    -- As with schedule, a call that changes nothing locks nothing.
    SELECT * INTO old FROM recurring._queues q WHERE q.owner = who AND q.name = queue_name;
    IF (max_running = as_it_is OR max_running IS NOT DISTINCT FROM old.max_running)
       AND (paused <> (old.paused IS TRUE)) IS NOT TRUE THEN
        RETURN;
    END IF;

    INSERT INTO recurring._queues (owner, name) VALUES (who, queue_name) ON CONFLICT DO NOTHING;
    SELECT * INTO old FROM recurring._queues q WHERE q.owner = who AND q.name = queue_name FOR NO KEY UPDATE;
    UPDATE recurring._queues q
    SET max_running = CASE set_queue.max_running WHEN as_it_is THEN q.max_running ELSE set_queue.max_running END,
        paused = coalesce(set_queue.paused, q.paused)
    WHERE q.owner = who AND q.name = queue_name RETURNING * INTO new;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (who, 'queue_set', at,
            jsonb_build_object('queue', queue_name, 'max_running', old.max_running, 'paused', old.paused),
            jsonb_build_object('queue', queue_name, 'max_running', new.max_running, 'paused', new.paused));
    PERFORM recurring._unmerge_queue(who, queue_name), recurring._wake_agents();
END $$;
COMMENT ON FUNCTION recurring.set_queue IS
    'Sets how many of an owner''s runs in a queue may be running at once, over all workers; NULL means any number. '
    'paused stops new attempts in it. What is left out stays as it is.';
