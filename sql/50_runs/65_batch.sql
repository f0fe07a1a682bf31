-- Running quick SQL jobs one after another, each in a transaction of its own. The agent and work() both do so here.

-- What an attempt is to run, and whether it may begin: since its claim it may have been cancelled or paused, or have
-- passed its deadline. There is no row if the token is stale. The planner inlines this.
CREATE FUNCTION recurring._sql_to_run(who name, claimed_run bigint, claimed_token uuid)
RETURNS TABLE (sql text, shape text, in_transaction boolean, attempt integer, may_begin boolean)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT d.sql, d.shape, d.in_transaction, r.attempt,
           NOT (EXISTS (SELECT FROM recurring._cancel_requests c WHERE c.run_id = claimed_run AND c.owner = who)
                OR EXISTS (SELECT FROM recurring._owners o WHERE o.owner = who AND o.paused)
                OR (SELECT q.paused FROM recurring._queues q WHERE q.name = r.queue AND q.owner = who) IS TRUE
                OR (SELECT j.paused FROM recurring._jobs j WHERE j.job_id = r.job_id AND j.owner = who) IS TRUE
                   AND r.origin <> 'manual'
                OR r.expires_at IS NOT NULL AND r.expires_at < recurring._now())
    FROM recurring._runs r,
         LATERAL (SELECT d.sql, d.shape, d.in_transaction FROM recurring._definitions d
                  WHERE d.definition_id = r.definition_id AND d.owner = who OFFSET 0) d
    WHERE r.running_id = claimed_run AND r.owner = who AND r.token = claimed_token;
END;

-- Runs attempts in turn until one fails, one may not begin, or "start_for" has passed. "begun" counts them, and
-- "refused" says that the next may not begin. A job's error is raised, unless the batch is that of work().
--
-- The loop is flat on purpose. PL/pgSQL sets up each function and each expression anew in every transaction, and a
-- call of a function of ours costs about as much as a small job.
CREATE PROCEDURE recurring._run_batch(
    run_ids bigint[], tokens uuid[], keep recurring._session, for_work boolean, start_for interval,
    INOUT next_size integer,
    OUT begun integer, OUT refused boolean, OUT error_code text, OUT error text, OUT failed_after interval
)
LANGUAGE plpgsql AS $$
-- @plpgsql_check_options: extra_warnings = false
DECLARE
    who CONSTANT pg_catalog.name := current_user;
    login CONSTANT pg_catalog.name := session_user;
    role_setting CONSTANT pg_catalog.text := pg_catalog.current_setting('role');
    keeps_nothing CONSTANT boolean :=
        keep = recurring._bare_session(NULL) AND NOT EXISTS (SELECT FROM pg_catalog.pg_prepared_statement());
    -- statement_timeout counts for the whole call, and the last job must have nearly all of it.
    time_allowed CONSTANT interval := least(
        start_for, nullif(pg_catalog.current_setting('statement_timeout'), '0')::interval / 100);
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + time_allowed;
    job_sql pg_catalog.text;
    job_shape pg_catalog.text;
    job_attempt integer;
    got_lock boolean;
    began timestamptz;
    row_count bigint;
    job_output pg_catalog.text;
    durability pg_catalog.text;
    run record;
    done pg_catalog.text := recurring._prepare_backend();  -- An assignment is much cheaper than PERFORM.
    detail pg_catalog.text;
    hint pg_catalog.text;
BEGIN
    begun := 0;
    refused := false;
    FOR i IN 1 .. coalesce(pg_catalog.cardinality(run_ids), 0) LOOP
        IF i > 1 AND NOT for_work THEN
            RAISE INFO '%', tokens[i];
        END IF;

        -- Take the attempt's lock, and then look at its run. Rolling this block back gives up the locks on our tables,
        -- which would otherwise hold up VACUUM FULL, and every tick behind it, for as long as the job runs. RC000 is a
        -- code of our own, and variables keep their values.
        got_lock := pg_catalog.pg_try_advisory_xact_lock(recurring._attempt_key(tokens[i]));
        BEGIN
            done := recurring._use_our_settings();
            SELECT s.sql, s.shape, s.attempt, NOT (got_lock AND s.may_begin AND s.in_transaction AND s.sql IS NOT NULL)
            INTO job_sql, job_shape, job_attempt, refused
            FROM recurring._sql_to_run(who, run_ids[i], tokens[i]) s;
            RAISE SQLSTATE 'RC000';
        EXCEPTION WHEN SQLSTATE 'RC000' THEN
            NULL;
        END;
        EXIT WHEN refused IS NOT FALSE;
        begun := i;

        BEGIN
            done := pg_catalog.set_config('application_name', recurring._attempt_name(run_ids[i], job_attempt), true);
            began := recurring._now();
            IF job_shape = 'plain' THEN
                EXECUTE job_sql;
                GET DIAGNOSTICS row_count = ROW_COUNT;
                job_output := CASE WHEN row_count = 1 THEN '1 row' ELSE row_count || ' rows' END;
            ELSE
                job_output := recurring._run_sql(job_sql, job_shape);
            END IF;
            -- Deferred checks belong to the job: they run with its settings, and before its success is recorded.
            SET CONSTRAINTS ALL IMMEDIATE;

            -- Leave nothing in the session, but commit as durably as the job asked.
            durability := pg_catalog.current_setting('synchronous_commit');
            -- The first branch is _reset_session for the usual case.
            IF keeps_nothing AND current_user = who AND session_user = login THEN
                RESET ALL;
                DISCARD SEQUENCES;
                EXECUTE 'CLOSE ALL';
                DISCARD TEMP;
                DEALLOCATE ALL;
                UNLISTEN *;
                done := pg_catalog.pg_advisory_unlock_all();
            ELSE
                PERFORM CASE WHEN session_user <> login
                             THEN pg_catalog.set_config('session_authorization', login, false) END,
                        pg_catalog.set_config('role', role_setting, false);
                PERFORM recurring._reset_session(keep);
            END IF;
            done := pg_catalog.set_config('synchronous_commit', durability, true) || recurring._use_our_settings();

            -- This is _finish for a success with no followers.
            DELETE FROM recurring._runs r
            WHERE r.running_id = run_ids[i] AND r.owner = who AND r.token = tokens[i]
              AND (SELECT true FROM recurring._followers(who, r.job) LIMIT 1) IS NULL
            RETURNING r.job_id, r.job, r.definition_id, r.origin, r.scheduled_for, r.enqueued_at, r.enqueued_by,
                      r.tick_id, r.retry_of, r.is_backfill, r.no_followups, r.agent, r.args
            INTO run;
            IF FOUND THEN
                INSERT INTO recurring._history (
                    run_id, token, owner, attempt, started_at, finished_at, state, output, unresolved,
                    job_id, job, definition_id, origin, scheduled_for, enqueued_at, enqueued_by,
                    tick_id, retry_of, is_backfill, no_followups, agent, args)
                VALUES (
                    run_ids[i], tokens[i], who, job_attempt, began, recurring._now(), 'succeeded', job_output, false,
                    run.job_id, run.job, run.definition_id, run.origin, run.scheduled_for, run.enqueued_at,
                    run.enqueued_by, run.tick_id, run.retry_of, run.is_backfill, run.no_followups, run.agent, run.args);
                INSERT INTO recurring._wakeups (owner, job, token) VALUES (who, run.job, tokens[i]);
            ELSE
                PERFORM recurring._complete(run_ids[i], tokens[i], job_output, began);
            END IF;
        EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
            -- A rollback undoes neither session locks nor prepared statements.
            PERFORM recurring._reset_session(keep);
            IF NOT for_work THEN
                RAISE;
            END IF;
            GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
            error_code := SQLSTATE;
            error := pg_catalog.concat_ws(
                E'\n', SQLERRM, 'DETAIL: ' || nullif(detail, ''), 'HINT: ' || nullif(hint, ''));
            failed_after := recurring._now() - began;
            EXIT;
        END;
        COMMIT;
        EXIT WHEN pg_catalog.clock_timestamp() > stop_at;
    END LOOP;
    refused := refused IS NOT FALSE;
    next_size := recurring._batch_size(
        next_size, begun, pg_catalog.clock_timestamp() - (stop_at - time_allowed), time_allowed);
END $$;

-- How many attempts to put into the next batch: as many as fit into three quarters of its time, at the pace of the last
-- one. The size grows fourfold at most, since a few quick jobs say little about the next hundred.
CREATE FUNCTION recurring._batch_size(last_size integer, begun integer, took interval, time_allowed interval)
RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN greatest(1, least(256, 4.0 * greatest(last_size, 1),
    floor(0.75 * begun * extract(epoch FROM time_allowed) / greatest(extract(epoch FROM took), 0.000001))));
