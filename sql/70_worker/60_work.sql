-- A worker inside the database.

-- Ticks, and lists the runs that work() should take next. Others may take them first.
CREATE FUNCTION recurring._inline_round(worker text) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    IF NOT EXISTS (SELECT FROM recurring._agents a WHERE a.owner = current_user AND a.agent = worker
                                                     AND a.seen_at BETWEEN at - interval '10 seconds' AND at) THEN
        PERFORM recurring._register(worker, NULL, NULL, NULL, '{}', '{inline}', '2 minutes');
    END IF;
    PERFORM recurring.tick(worker);
    RETURN recurring._pick_runs(current_user, 100, 0, NULL, '{inline}', NULL, recurring._now());
END $$;

CREATE FUNCTION recurring._start_inline(worker text, run_id bigint) RETURNS uuid
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN recurring._start(current_user, ARRAY[run_id], worker, interval '2 minutes', true, recurring._now());
END $$;

-- An attempt is on record before its SQL starts, so a job that crashes its backend is counted as lost. At READ COMMITTED
-- that record shares the commit of the job before it.
CREATE PROCEDURE recurring.work(duration interval DEFAULT '0')
LANGUAGE plpgsql AS $$
DECLARE
    worker CONSTANT text := 'work()';
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + recurring._duration('duration', duration, true);
    callers CONSTANT recurring._session := recurring._present_session();
    isolated CONSTANT boolean := pg_catalog.current_setting('default_transaction_isolation') <> 'read committed';
    run_ids bigint[];
    run_id bigint;
    token uuid;
    round_ends timestamptz;
    detail text;
    hint text;
BEGIN
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        run_ids := recurring._inline_round(worker);
        round_ends := pg_catalog.clock_timestamp() + interval '20 milliseconds';
        IF pg_catalog.cardinality(run_ids) = 0 THEN
            COMMIT;
            EXIT WHEN pg_catalog.clock_timestamp() >= stop_at;
            -- It cannot hear a NOTIFY, so it polls.
            PERFORM pg_catalog.pg_sleep_for(least(greatest(recurring.next_wake('1 second'), interval '1 millisecond'),
                                                  stop_at - pg_catalog.clock_timestamp()));
        END IF;

        FOREACH run_id IN ARRAY run_ids LOOP
            token := recurring._start_inline(worker, run_id);
            CONTINUE WHEN token IS NULL;
            COMMIT;
            BEGIN
                PERFORM recurring._execute(run_id, token, callers);
            EXCEPTION WHEN OTHERS OR assert_failure THEN
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
                PERFORM recurring.fail(run_id, token, pg_catalog.concat_ws(E'\n', SQLERRM || ' (SQLSTATE ' || SQLSTATE || ')',
                    'DETAIL: ' || nullif(detail, ''), 'HINT: ' || nullif(hint, '')), NULL, SQLSTATE);
            END;
            EXIT WHEN pg_catalog.clock_timestamp() > round_ends;
            IF isolated THEN
                COMMIT;
                SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            END IF;
        END LOOP;
    END LOOP;
END $$;
COMMENT ON PROCEDURE recurring.work IS
    'Needs no agent: ticks and runs the current role''s transactional SQL jobs that have no timeout, with a commit for '
    'each, until none is left and the duration is over. Call it outside a transaction.';
