CREATE FUNCTION recurring.schedule(
    name text,
    schedule text DEFAULT NULL,
    sql text DEFAULT NULL,
    handler text DEFAULT NULL,
    args jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL,
    start_at timestamptz DEFAULT NULL,
    end_at timestamptz DEFAULT NULL,
    max_runs integer DEFAULT NULL,
    missed text DEFAULT 'latest',
    grace interval DEFAULT '5 minutes',
    overlap text DEFAULT 'wait',
    queue text DEFAULT 'default',
    priority integer DEFAULT 100,
    max_attempts integer DEFAULT 1,
    retry_delay interval DEFAULT NULL,
    timeout interval DEFAULT NULL,
    rerun_lost boolean DEFAULT NULL,
    transactional boolean DEFAULT NULL,
    jitter interval DEFAULT NULL,
    except_calendar text DEFAULT NULL,
    after text DEFAULT NULL,
    on_failure text DEFAULT NULL,
    paused boolean DEFAULT NULL,
    comment text DEFAULT NULL,
    owner name DEFAULT current_user,
    start_within interval DEFAULT NULL,
    after_all text[] DEFAULT NULL,
    pause_on_failure boolean DEFAULT false,
    keep_history interval DEFAULT NULL,
    succeed_within interval DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    d recurring._definitions;
    defined record;
BEGIN
    d.owner := owner;
    d.name := name;
    d.schedule := schedule;
    d.sql := sql;
    d.handler := handler;
    d.args := args;
    d.time_zone := time_zone;
    d.start_at := start_at;
    d.end_at := end_at;
    d.max_runs := max_runs;
    d.missed := missed;
    d.grace := grace;
    d.overlap := overlap;
    d.queue := queue;
    d.priority := priority;
    d.max_attempts := max_attempts;
    d.retry_delay := retry_delay;
    d.timeout := timeout;
    d.rerun_lost := rerun_lost;
    d.transactional := transactional;
    d.jitter := jitter;
    d.except_calendar := except_calendar;
    d.after := after;
    d.on_failure := on_failure;
    d.comment := comment;
    d.start_within := start_within;
    d.after_all := after_all;
    d.pause_on_failure := pause_on_failure;
    d.keep_history := keep_history;
    d.succeed_within := succeed_within;
    defined := recurring._define(recurring._prepare_job(d), paused, NULL, at);
    IF defined.action <> 'unchanged' AND (after IS NOT NULL OR after_all IS NOT NULL OR on_failure IS NOT NULL) THEN
        PERFORM recurring._check_links(owner, name);
    END IF;
    IF defined.action = 'updated' THEN
        PERFORM recurring._warn_of_joins_after(owner, name);
    END IF;
    RETURN defined.job_id;
END $$;
COMMENT ON FUNCTION recurring.schedule IS
    'Creates a job, or replaces the whole definition of the owner''s job of that name, and returns its id. '
    'Calling it again with the same arguments changes and locks nothing.';
