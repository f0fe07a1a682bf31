-- A queue's settings after a call of set_queue. "given" holds only the arguments that are to change.
CREATE FUNCTION recurring._edited_queue(queue recurring._queues, given jsonb) RETURNS recurring._queues
LANGUAGE plpgsql STABLE AS $$
DECLARE
    edited recurring._queues := jsonb_populate_record(queue, given);
BEGIN
    IF edited.max_rate IS NULL AND given ? 'per' THEN
        PERFORM recurring._refuse('per', given ->> 'per', 'there is no max_rate',
            'Give max_rate too: how many attempts may start in that time.');
    END IF;
    edited.paused := edited.paused IS TRUE;
    edited.per := CASE WHEN edited.max_rate IS NOT NULL THEN coalesce(edited.per, '1 second') END;
    RETURN edited;
END $$;

CREATE FUNCTION recurring._queue_json(queue recurring._queues) RETURNS jsonb
LANGUAGE sql STABLE
RETURN to_jsonb(queue) - '{owner,name,paused_by_source}'::text[]
    || jsonb_build_object('queue', (queue).name, 'per', recurring._duration_text((queue).per));

-- NULL removes a limit, so a limit that is left out has the lowest integer as its default.
CREATE FUNCTION recurring.set_queue(
    name text, max_running integer DEFAULT -2147483648, paused boolean DEFAULT NULL,
    owner name DEFAULT current_user, max_rate integer DEFAULT -2147483648, per interval DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT pg_catalog.name := owner;
    queue_name CONSTANT text := name;
    at CONSTANT timestamptz := recurring._enter(who);
    given jsonb;
    one record;
    old recurring._queues;
    new recurring._queues;
BEGIN
    PERFORM recurring._check_label('name', name);
    given := jsonb_strip_nulls(jsonb_build_object(
        'paused', paused, 'per', CASE WHEN per IS NOT NULL THEN recurring._duration('per', per, false) END));
    FOR one IN
        SELECT * FROM (VALUES ('max_running', max_running), ('max_rate', max_rate)) l(field, most)
        WHERE l.most IS DISTINCT FROM -2147483648
    LOOP
        IF one.most < 1 THEN
            PERFORM recurring._refuse(one.field, one.most::text, 'it must be 1 or more',
                'Give NULL for no limit. To start nothing, give paused => true.');
        END IF;
        given := given || jsonb_build_object(one.field, one.most);
    END LOOP;
    -- A pause that a source declared becomes the caller's.
    UPDATE recurring._queues q SET paused_by_source = NULL
    WHERE q.owner = who AND q.name = queue_name AND q.paused_by_source IS NOT NULL AND set_queue.paused IS NOT NULL;
    -- As with schedule, a call that changes nothing locks nothing.
    SELECT * INTO old FROM recurring._queues q WHERE q.owner = who AND q.name = queue_name;
    IF recurring._edited_queue(old, given) IS NOT DISTINCT FROM recurring._edited_queue(old, '{}') THEN
        RETURN;
    END IF;

    INSERT INTO recurring._queues (owner, name) VALUES (who, queue_name) ON CONFLICT DO NOTHING;
    SELECT * INTO old FROM recurring._queues q WHERE q.owner = who AND q.name = queue_name FOR NO KEY UPDATE;
    new := recurring._edited_queue(old, given);
    UPDATE recurring._queues q
    SET max_running = new.max_running, paused = new.paused, max_rate = new.max_rate, per = new.per
    WHERE q.owner = who AND q.name = queue_name;
    DELETE FROM recurring._queue_starts s WHERE s.owner = who AND s.queue = queue_name AND new.max_rate IS NULL;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (who, 'queue_set', at, recurring._queue_json(old), recurring._queue_json(new));
    PERFORM recurring._unmerge_queue(who, queue_name), recurring._wake_for_next_start(new, at), recurring._wake_agents();
END $$;
COMMENT ON FUNCTION recurring.set_queue IS
    'Limits an owner''s runs in a queue, over all workers: max_running at once, and max_rate starts in any period of '
    'the length "per". NULL means any number. paused stops new attempts. What is left out stays as it is.';

CREATE FUNCTION recurring.apply_queue_pauses(source text, pauses jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    todo record;
BEGIN
    PERFORM recurring._enter(who), recurring._check_name('source', source);
    IF jsonb_typeof(pauses) IS DISTINCT FROM 'object' OR pauses @? 'strict $.* ? (@.type() != "boolean")' THEN
        PERFORM recurring._refuse('pauses', pauses::text, 'it must be an object of booleans', 'Write {"queue": true}.');
    END IF;
    FOR todo IN
        SELECT coalesce(p.key COLLATE "C", q.name) AS queue, (p.value = 'true') IS TRUE AS pausing
        FROM jsonb_each(pauses) p
        FULL JOIN (SELECT * FROM recurring._queues q WHERE q.owner = who AND q.paused) q ON q.name = p.key
        WHERE CASE WHEN p.key IS NULL THEN q.paused_by_source = source ELSE (p.value = 'true') = (q.name IS NULL) END
        ORDER BY 1
    LOOP
        PERFORM recurring.set_queue(todo.queue, paused => todo.pausing);
        UPDATE recurring._queues q SET paused_by_source = source WHERE q.owner = who AND q.name = todo.queue AND q.paused;
    END LOOP;
END $$;
COMMENT ON FUNCTION recurring.apply_queue_pauses IS
    'Pauses and resumes queues as a source declares, in the form {"queue": true}. A pause that the source has made '
    'ends when it is no longer listed.';
