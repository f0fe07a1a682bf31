-- The occurrence of a job's last success. Unlike previous_scheduled_for it comes from the history, so a period that
-- begins there also covers the occurrences that were skipped or failed.

-- Looks a run up. A setting keeps the answer until the transaction ends, because a WHERE clause may ask for each row.
CREATE FUNCTION recurring._find_last_success(wanted bigint) RETURNS timestamptz
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run record;
    succeeded_for timestamptz;
BEGIN
    -- Rolling this block back gives up the locks on our tables, which a long job must not keep.
    BEGIN
        run := recurring._find_run(wanted);
        succeeded_for :=
            (recurring._last_success(run.owner, run.job, run.scheduled_for - interval '1 microsecond')).scheduled_for;
        RAISE SQLSTATE 'RC000';
    EXCEPTION WHEN SQLSTATE 'RC000' THEN
        NULL;
    END;
    PERFORM set_config('recurring.run_succeeded', concat(wanted, ' ', recurring._instant_text(succeeded_for)), true);
    RETURN succeeded_for;
END $$;

CREATE FUNCTION recurring.last_succeeded_for(run_id bigint DEFAULT recurring.run_id()) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN split_part(current_setting('recurring.run_succeeded', true), ' ', 1) = run_id::text
            THEN nullif(split_part(current_setting('recurring.run_succeeded'), ' ', 2), '')::timestamptz
            ELSE recurring._find_last_success(run_id) END;
COMMENT ON FUNCTION recurring.last_succeeded_for IS
    'The latest scheduled_for before a run''s own for which its job has succeeded. NULL if there is none. '
    'Inside a job it needs no argument.';
