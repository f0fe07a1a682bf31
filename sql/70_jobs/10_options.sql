-- This folder creates, changes, pauses and removes jobs. It starts with the list of a job's options.

-- Each option is an argument of schedule, and a column of _definitions and of the view "jobs", under the same name.
-- apply, export, "changes" and UPDATE on "jobs" all follow from this list. The kind says how a value is written in
-- JSON, see _read_option. tests/sql/options.sql keeps the list equal to schedule's signature.
CREATE FUNCTION recurring._options() RETURNS TABLE (name text, kind text, default_value jsonb)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    VALUES ('schedule',         'schedule', NULL::jsonb),
           ('sql',              'text',     NULL),
           ('handler',          'text',     NULL),
           ('args',             'json',     NULL),
           ('time_zone',        'text',     NULL),
           ('start_at',         'instant',  NULL),
           ('end_at',           'instant',  NULL),
           ('max_runs',         'integer',  NULL),
           ('missed',           'text',     '"latest"'),
           ('grace',            'duration', '"5 minutes"'),
           ('overlap',          'text',     '"wait"'),
           ('queue',            'text',     '"default"'),
           ('priority',         'integer',  '100'),
           ('max_attempts',     'integer',  '1'),
           ('retry_delay',      'duration', NULL),
           ('timeout',          'duration', NULL),
           ('rerun_lost',       'boolean',  NULL),
           ('transactional',    'boolean',  NULL),
           ('jitter',           'duration', NULL),
           ('except_calendar',  'text',     NULL),
           ('after',            'text',     NULL),
           ('on_failure',       'text',     NULL),
           ('comment',          'text',     NULL),
           ('start_within',     'duration', NULL),
           ('after_all',        'names',    NULL),
           ('pause_on_failure', 'boolean',  'false'),
           ('keep_history',     'duration', NULL),
           ('succeed_within',   'duration', NULL);
END;

CREATE FUNCTION recurring._option_names() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT o.name FROM recurring._options() o);

-- The defaults that are not NULL, as {"option": value}.
CREATE FUNCTION recurring._defaults() RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT jsonb_object_agg(o.name, o.default_value) FROM recurring._options() o WHERE o.default_value IS NOT NULL);

-- A definition's options as {"option": value}, without those that are NULL and switches that are left off.
-- No setting of the connection changes how the values are written.
CREATE FUNCTION recurring._arguments(d recurring._definitions) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored CONSTANT jsonb := to_jsonb(d);
BEGIN
    RETURN (SELECT jsonb_object_agg(o.name, CASE o.kind
                WHEN 'duration' THEN to_jsonb(recurring._duration_text((stored ->> o.name)::interval))
                WHEN 'instant' THEN to_jsonb(recurring._instant_text((stored ->> o.name)::timestamptz))
                ELSE stored -> o.name END)
            FROM recurring._options() o
            WHERE stored -> o.name <> 'null' AND (stored -> o.name = 'false' AND o.default_value = 'false') IS NOT TRUE
               OR o.name = 'args' AND d.args IS NOT NULL);
END $$;

-- The entries of one object that another lacks, or has with another value.
CREATE FUNCTION recurring._differing(these jsonb, others jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(e.key, e.value), '{}') FROM jsonb_each(these) e
            WHERE e.value IS DISTINCT FROM others -> e.key);
END $$;

-- Whether a prepared definition means the same as a stored one. The whole rows are compared, apart from the columns
-- that are set aside here, so the edit of a new option cannot go unnoticed.
CREATE FUNCTION recurring._same_definition(prepared recurring._definitions, stored recurring._definitions)
RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    d recurring._definitions := prepared;
BEGIN
    -- Only a stored definition has these.
    d.definition_id := stored.definition_id;
    d.job_id := stored.job_id;
    d.previous_id := stored.previous_id;
    d.in_force := stored.in_force;
    d.changed_at := stored.changed_at;
    d.changed_by := stored.changed_by;
    d.rule_hash := stored.rule_hash;
    d.route := stored.route;
    d.in_cron := stored.in_cron;
    -- These two count by the values in force, rule.zone and in_transaction, whether those were given or derived.
    -- The rest of the rule repeats other options.
    d.time_zone := stored.time_zone;
    -- A handler's "false" is not the same as nothing, which leaves the choice to the handler.
    IF d.handler IS NULL OR d.transactional THEN
        d.transactional := stored.transactional;
    END IF;
    d.rule := stored.rule;
    -- Leaving rerun_lost out changes nothing if "reruns" stays the same. Giving it does, as it outlasts later edits.
    d.rerun_lost := coalesce(d.rerun_lost, stored.rerun_lost);
    RETURN d IS NOT DISTINCT FROM stored AND (prepared.rule).zone = (stored.rule).zone;
END $$;
