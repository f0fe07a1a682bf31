-- An owner's settings.

CREATE FUNCTION recurring._lock_settings(who name) RETURNS recurring._owners
LANGUAGE plpgsql AS $$
DECLARE
    settings recurring._owners;
BEGIN
    INSERT INTO recurring._owners (owner) VALUES (who) ON CONFLICT DO NOTHING;
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who FOR UPDATE;
    RETURN settings;
END $$;

-- The settings in the words that configure takes, for the record of changes.
CREATE FUNCTION recurring._settings_json(settings recurring._owners) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object(
    'on_problem', settings.on_problem,
    'test_clock', CASE WHEN settings.test_clock THEN 'on' ELSE 'off' END,
    'keep_history', CASE WHEN settings.keep_forever THEN 'forever'
                         ELSE coalesce(recurring._duration_text(settings.keep_history), '90 days') END);

-- This does not call _enter, which would refuse to switch the test clock on in a session that has set recurring.now.
CREATE FUNCTION recurring.configure(setting text, value text, owner name DEFAULT current_user) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    word CONSTANT text := lower(btrim(value));
    old recurring._owners;
    new recurring._owners;
BEGIN
    PERFORM recurring._act_for(configure.owner);
    old := recurring._lock_settings(configure.owner);
    new := old;
    IF setting = 'test_clock' THEN
        IF (word IN ('on', 'off')) IS NOT TRUE THEN
            PERFORM recurring._refuse('test_clock', value, 'it must be on or off', 'Give ''on'' or ''off''.');
        END IF;
        new.test_clock := word = 'on';
    ELSIF setting = 'keep_history' THEN
        new.keep_forever := word IS NOT DISTINCT FROM 'forever';
        new.keep_history := CASE WHEN NOT new.keep_forever
            THEN recurring._duration('keep_history', recurring.duration(value, 'keep_history'), true) END;
    ELSIF setting = 'on_problem' THEN
        new.on_problem := CASE WHEN value <> ''
            THEN (recurring._lock_against_removal(configure.owner, value, 'on_problem')).name END;
    ELSE
        PERFORM recurring._refuse('setting', setting, 'there is no such setting',
            'Use ''keep_history'', ''on_problem'' or ''test_clock''.');
    END IF;
    IF new IS NOT DISTINCT FROM old THEN
        RETURN;
    END IF;

    UPDATE recurring._owners o
    SET test_clock = new.test_clock, keep_forever = new.keep_forever, keep_history = new.keep_history,
        on_problem = new.on_problem
    WHERE o.owner = new.owner;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (new.owner, 'configured', clock_timestamp(),
            jsonb_build_object(setting, recurring._settings_json(old) -> setting),
            jsonb_build_object(setting, recurring._settings_json(new) -> setting));
END $$;
COMMENT ON FUNCTION recurring.configure IS
    'Changes one of an owner''s settings. keep_history: an interval or ''forever'', 90 days by default. '
    'on_problem: the job that gets a run when problems appear in health or clear, or NULL for none. '
    'test_clock: ''on'' lets functions that write follow SET recurring.now.';
