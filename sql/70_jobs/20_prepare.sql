-- Checking a definition, and deriving from its options what ticks and workers need. The result is called "prepared".
-- Every call of schedule comes through here, so a check is called only if its option is given or looks wrong.

-- Prepares the options that jobs and enqueued runs share: what to run, where, and how often to try.
CREATE FUNCTION recurring._prepare_action(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    statements text[];
BEGIN
    IF d.sql IS NOT NULL AND d.handler IS NOT NULL THEN
        PERFORM recurring._refuse('handler', d.handler, 'sql is given too', 'Give either sql or handler.');
    ELSIF d.sql IS NULL AND d.handler IS NULL THEN
        PERFORM recurring._refuse('sql', NULL, 'there is nothing to run', 'Give either sql or handler.');
    ELSIF octet_length(d.sql) > 1048576 THEN
        PERFORM recurring._refuse('sql', d.sql, 'it is longer than 1 MiB', 'Put it in a function, and call that.');
    ELSIF d.priority IS NULL THEN
        PERFORM recurring._refuse('priority', NULL, 'it must be a number', 'Leave it out for 100. Lower starts first.');
    ELSIF d.rerun_lost IS NULL THEN
        PERFORM recurring._refuse('rerun_lost', NULL, 'it must be true or false', 'Leave it out for true.');
    END IF;
    IF d.args IS NOT NULL THEN
        PERFORM recurring._check_args(d.args);
    END IF;
    IF d.queue IS DISTINCT FROM 'default' THEN
        PERFORM recurring._check_label('queue', d.queue);
    END IF;
    IF d.max_attempts IS DISTINCT FROM 1 THEN
        PERFORM recurring._check_at_least('max_attempts', d.max_attempts, 1);
    END IF;
    IF d.retry_delay IS NOT NULL THEN
        d.retry_delay := recurring._duration('retry_delay', d.retry_delay, true);
    END IF;
    IF d.timeout IS NOT NULL THEN
        d.timeout := recurring._duration('timeout', d.timeout, false);
    END IF;

    IF d.handler IS NOT NULL THEN
        PERFORM recurring._check_label('handler', d.handler);
        IF d.transactional THEN
            PERFORM recurring._refuse('transactional', 'true', 'a handler runs outside the database',
                'Leave it out, or give sql.');
        END IF;
        d.in_transaction := false;
        d.lane := 'handler';
        RETURN;
    END IF;
    statements := recurring._statements(d.sql);
    IF cardinality(statements) = 0 THEN
        PERFORM recurring._refuse('sql', d.sql, 'it holds no statement', 'Give the SQL to run.');
    END IF;
    d.shape := CASE WHEN cardinality(statements) = 1 THEN recurring._shape(statements[1]) END;
    d.in_transaction := coalesce(d.transactional, recurring._transactional(d.sql));
    d.lane := CASE WHEN d.in_transaction AND d.timeout IS NULL THEN 'inline' ELSE 'sql' END;
END $$;

-- Prepares a job's definition. No check depends on the present time, so declaring a job again never fails.
-- The rule's anchor is left to _define, because a job that exists may keep the one that it has.
CREATE FUNCTION recurring._prepare_job(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rule recurring._rule;
BEGIN
    IF (length(d.name) BETWEEN 1 AND 500) IS NOT TRUE THEN
        PERFORM recurring._check_name('name', d.name);
    ELSIF d.sql IS NULL AND d.handler IS NULL AND d.name ~ '^ *(([0-9*][^ ]* +){2}|@|[0-9]+ seconds?)' THEN
        PERFORM recurring._refuse('name', d.name, 'this is a schedule, and a job needs a name',
            'Put a name first: recurring.schedule(''nightly'', ''0 3 * * *'', ''VACUUM'').');
    ELSIF (d.missed IN ('latest', 'all', 'skip')) IS NOT TRUE THEN
        PERFORM recurring._refuse('missed', d.missed, 'there is no such policy',
            'Use ''latest'', ''all'' or ''skip''.');
    ELSIF (d.overlap IN ('wait', 'skip', 'allow')) IS NOT TRUE THEN
        PERFORM recurring._refuse('overlap', d.overlap, 'there is no such policy',
            'Use ''wait'', ''skip'' or ''allow''.');
    ELSIF d.end_at < d.start_at THEN
        PERFORM recurring._refuse('end_at', d.end_at::text, format('it is before start_at, %s', d.start_at),
            'Give a later end_at, or leave it out.');
    ELSIF d.after IS NOT NULL AND d.schedule IS NOT NULL THEN
        PERFORM recurring._refuse('after', d.after, 'a schedule is given too', 'Give either schedule or after.');
    ELSIF d.after IS NOT NULL AND d.max_runs IS NOT NULL THEN
        PERFORM recurring._refuse('max_runs', d.max_runs::text, 'a job with "after" has no scheduled runs to count',
            'Set max_runs on the first job of the chain.');
    ELSIF octet_length(d.comment) > 65536 THEN
        PERFORM recurring._refuse('comment', d.comment, 'it is longer than 64 KiB', 'Shorten it.');
    END IF;
    IF coalesce(d.after, d.on_failure, d.except_calendar) IS NOT NULL THEN
        PERFORM recurring._check_name(n.field, n.given)
        FROM (VALUES ('after', d.after), ('on_failure', d.on_failure), ('except_calendar', d.except_calendar))
             n(field, given)
        WHERE n.given IS NOT NULL;
    END IF;
    d := recurring._prepare_action(d);
    IF d.start_at IS NOT NULL THEN
        PERFORM recurring._check_instant('start_at', d.start_at);
    END IF;
    IF d.end_at IS NOT NULL THEN
        PERFORM recurring._check_instant('end_at', d.end_at);
    END IF;
    IF d.max_runs IS NOT NULL THEN
        PERFORM recurring._check_at_least('max_runs', d.max_runs, 1);
    END IF;
    -- With no grace at all, no run of a missed => 'skip' job could ever start in time.
    d.grace := recurring._duration('grace', d.grace, d.missed <> 'skip');

    IF recurring._names_no_instant(d.schedule) THEN
        rule.zone := recurring._zone(d.time_zone);
    ELSE
        rule.timing := recurring._parse(d.schedule, d.time_zone, d.name);
        rule.zone := (rule.timing).zone;
    END IF;
    rule.shift := interval '0';
    IF d.jitter IS NOT NULL THEN
        d.jitter := recurring._duration('jitter', d.jitter, true);
        rule.shift := make_interval(secs => date_part('epoch', d.jitter)
            * recurring._pick(d.name, 'jitter', 1000000) / 1e6);
    END IF;
    rule.end_at := d.end_at;
    rule.calendar := d.except_calendar;
    rule.missed := d.missed;
    rule.grace := d.grace;
    d.rule := rule;
END $$;
