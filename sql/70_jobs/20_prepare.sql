-- Checking a definition, and deriving from its options what ticks and workers need. The result is called "prepared".
-- Every call of schedule comes through here, so a check is called only if its option is given or looks wrong.

-- Prepares the options that jobs and enqueued runs share: what to run, where, and how often to try.
CREATE FUNCTION recurring._prepare_action(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    read record;
BEGIN
    IF d.sql IS NOT NULL AND d.handler IS NOT NULL THEN
        PERFORM recurring._refuse('handler', d.handler, 'sql is given too', 'Give either sql or handler.');
    ELSIF d.sql IS NULL AND d.handler IS NULL THEN
        PERFORM recurring._refuse('sql', NULL, 'there is nothing to run', 'Give either sql or handler.');
    ELSIF octet_length(d.sql) > 1048576 THEN
        PERFORM recurring._refuse('sql', d.sql, 'it is longer than 1 MiB', 'Put it in a function, and call that.');
    ELSIF d.priority IS NULL THEN
        PERFORM recurring._refuse('priority', NULL, 'it must be a number', 'Leave it out for 100. Lower starts first.');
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
    IF d.start_within IS NOT NULL THEN
        d.start_within := recurring._duration('start_within', d.start_within, false);
    END IF;

    IF d.handler IS NOT NULL THEN
        PERFORM recurring._check_label('handler', d.handler);
        d.in_transaction := d.transactional IS TRUE;
        d.lane := 'handler';
    ELSE
        read := recurring._read_sql(d.sql, d.transactional);
        d.shape := read.shape;
        d.in_transaction := read.in_transaction;
        d.lane := CASE WHEN read.needs_agent OR d.timeout IS NOT NULL THEN 'sql' ELSE 'inline' END;
    END IF;
    -- A lost attempt may be done in part. Trying again is safe only if it was rolled back, or is declared repeatable.
    d.reruns := coalesce(d.rerun_lost, d.in_transaction OR d.max_attempts > 1);
END $$;

-- Prepares the options that name other jobs, or a calendar. Whether those exist is checked once the job is stored.
CREATE FUNCTION recurring._prepare_links(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    field CONSTANT text := CASE WHEN d.after_all IS NULL THEN 'after' ELSE 'after_all' END;
    leaders CONSTANT text := coalesce(d.after_all::text, d.after);
BEGIN
    IF d.after IS NOT NULL AND d.after_all IS NOT NULL THEN
        PERFORM recurring._refuse(field, leaders, 'after is given too', 'Name all the jobs in after_all.');
    ELSIF leaders IS NOT NULL AND d.schedule IS NOT NULL THEN
        PERFORM recurring._refuse(field, leaders, 'a schedule is given too',
            format('Give either schedule or %s.', field));
    ELSIF leaders IS NOT NULL AND d.max_runs IS NOT NULL THEN
        PERFORM recurring._refuse('max_runs', d.max_runs::text,
            format('a job with "%s" has no scheduled runs to count', field),
            'Set max_runs on the first job of the chain.');
    ELSIF cardinality(d.after_all) NOT BETWEEN 1 AND 1000 OR array_ndims(d.after_all) > 1 THEN
        PERFORM recurring._refuse(field, leaders, 'it must be a list of 1 to 1,000 names',
            'Give an array such as ''{load,clean}'', or leave it out.');
    END IF;
    PERFORM recurring._check_name(n.field, n.given)
    FROM (VALUES ('after', d.after), ('on_failure', d.on_failure), ('except_calendar', d.except_calendar))
         n(field, given)
    WHERE n.given IS NOT NULL;
    IF d.after_all IS NOT NULL THEN
        PERFORM recurring._check_name(field, leader) FROM unnest(d.after_all) leader;
        d.after_all := ARRAY(SELECT DISTINCT unnest(d.after_all) COLLATE "C" ORDER BY 1);
    END IF;
END $$;

-- Prepares a job's definition. No check depends on the present time, so declaring a job again never fails.
-- The rule's anchor is left to _define, because a job that exists may keep the one that it has.
CREATE FUNCTION recurring._prepare_job(INOUT d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    timing recurring._timing;
    shift interval := interval '0';
BEGIN
    IF (length(d.name) BETWEEN 1 AND 500) IS NOT TRUE THEN
        PERFORM recurring._check_name('name', d.name);
    ELSIF d.sql IS NULL AND d.handler IS NULL AND d.name ~ '^ *(([0-9*][^ ]* +){2}|@|[0-9]+ seconds?)' THEN
        PERFORM recurring._refuse('name', d.name, 'this is a schedule, and a job needs a name',
            'Put a name first: recurring.schedule(''nightly'', ''0 3 * * *'', ''VACUUM'').');
    ELSIF (d.missed IN ('latest', 'all', 'skip')) IS NOT TRUE THEN
        PERFORM recurring._refuse('missed', d.missed, 'there is no such policy',
            'Use ''latest'', ''all'' or ''skip''.');
    ELSIF (d.overlap IN ('wait', 'skip', 'allow', 'replace')) IS NOT TRUE THEN
        PERFORM recurring._refuse('overlap', d.overlap, 'there is no such policy',
            'Use ''wait'', ''skip'', ''allow'' or ''replace''.');
    ELSIF d.overlap = 'replace' AND d.missed = 'all' THEN
        PERFORM recurring._refuse('overlap', d.overlap, 'it cancels older runs, and missed => ''all'' asks for each',
            'Leave missed out, or use overlap => ''wait''.');
    ELSIF d.jitter >= d.start_within THEN
        PERFORM recurring._refuse('start_within', recurring._duration_text(d.start_within),
            format('jitter may delay each run by %s, so that none could start', recurring._duration_text(d.jitter)),
            'Make start_within longer than jitter.');
    ELSIF d.pause_on_failure IS NULL THEN
        PERFORM recurring._refuse('pause_on_failure', NULL, 'it must be true or false', 'Leave it out for false.');
    ELSIF d.end_at < d.start_at THEN
        PERFORM recurring._refuse('end_at', d.end_at::text, format('it is before start_at, %s', d.start_at),
            'Give a later end_at, or leave it out.');
    ELSIF octet_length(d.comment) > 65536 THEN
        PERFORM recurring._refuse('comment', d.comment, 'it is longer than 64 KiB', 'Shorten it.');
    END IF;
    IF coalesce(d.after, d.after_all::text, d.on_failure, d.except_calendar) IS NOT NULL THEN
        d := recurring._prepare_links(d);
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
    IF d.keep_history IS NOT NULL THEN
        d.keep_history := recurring._duration('keep_history', d.keep_history, true);
    END IF;
    IF d.succeed_within IS NOT NULL THEN
        d.succeed_within := recurring._duration('succeed_within', d.succeed_within, false);
    END IF;
    -- With no grace at all, no run of a missed => 'skip' job could ever start in time.
    d.grace := recurring._duration('grace', d.grace, d.missed <> 'skip');

    IF NOT recurring._names_no_instant(d.schedule) THEN
        timing := recurring._parse(d.schedule, d.time_zone, d.name);
    END IF;
    IF d.jitter IS NOT NULL THEN
        d.jitter := recurring._duration('jitter', d.jitter, true);
        shift := make_interval(secs => date_part('epoch', d.jitter) * recurring._pick(d.name, 'jitter', 1000000) / 1e6);
    END IF;
    d.rule := ROW(timing, coalesce(timing.zone, recurring._zone(d.time_zone)), NULL, d.end_at, d.except_calendar,
                  d.missed, d.grace, shift)::recurring._rule;
END $$;
