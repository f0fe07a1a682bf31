-- A worker inside the database.

-- Hands back what is left of the last round, ticks, and starts attempts on the next run and some spare ones.
-- Their lease is short, since one that is being executed does not run out.
CREATE FUNCTION recurring._inline_round(worker text, spare integer, INOUT run_ids bigint[], INOUT tokens uuid[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    PERFORM recurring.release(r.run_id, r.token, started => false)
    FROM (SELECT r.run_id, r.token FROM recurring._runs r
          WHERE r.running_id = ANY (run_ids) AND r.owner = current_user AND r.token = ANY (tokens) FOR UPDATE) r;
    IF NOT EXISTS (SELECT FROM recurring._agents a WHERE a.owner = current_user AND a.agent = worker
                                                     AND a.seen_at BETWEEN at - interval '10 seconds' AND at) THEN
        PERFORM recurring._register(worker, NULL, NULL, NULL, '{}', '{inline}', '2 minutes');
    END IF;
    PERFORM recurring.tick(worker);
    run_ids := recurring._pick_runs(current_user, 1, spare, NULL, '{inline}', NULL, recurring._now());
    tokens := recurring._start(current_user, run_ids, worker, interval '10 seconds', true, recurring._now());
END $$;

-- The attempt may have been recovered before it began.
CREATE FUNCTION recurring._fail_inline(
    claimed_run bigint, claimed_token uuid, code text, message text, detail text, hint text
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE;
    IF FOUND THEN
        PERFORM recurring.fail(claimed_run, claimed_token,
            concat_ws(E'\n', message, 'DETAIL: ' || nullif(detail, ''), 'HINT: ' || nullif(hint, '')), NULL, code);
    END IF;
END $$;

-- An attempt is on record before its SQL starts, so a job that crashes its backend is counted as lost. While jobs are
-- quick, each round claims as many as fit into its time.
CREATE PROCEDURE recurring.work(duration interval DEFAULT '0')
LANGUAGE plpgsql AS $$
DECLARE
    round_time CONSTANT interval := interval '40 milliseconds';
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + recurring._duration('duration', duration, true);
    callers CONSTANT recurring._session := recurring._present_session();
    run_ids bigint[];
    tokens pg_catalog.uuid[];
    spare integer := 0;
    round_ends timestamptz;
    detail pg_catalog.text;
    hint pg_catalog.text;
BEGIN
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT r.run_ids, r.tokens INTO run_ids, tokens
            FROM recurring._inline_round('work()', spare, run_ids, tokens) r;
        COMMIT;
        IF tokens IS NULL THEN
            EXIT WHEN pg_catalog.clock_timestamp() >= stop_at;
            -- It cannot hear a NOTIFY, so it polls.
            PERFORM pg_catalog.pg_sleep_for(least(greatest(recurring.next_wake('1 second'), interval '1 millisecond'),
                                                  stop_at - pg_catalog.clock_timestamp()));
        END IF;

        round_ends := pg_catalog.clock_timestamp() + round_time;
        FOR i IN 1 .. pg_catalog.cardinality(run_ids) LOOP
            BEGIN
                PERFORM recurring._execute(run_ids[i], tokens[i], callers);
            EXCEPTION WHEN OTHERS OR assert_failure THEN
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
                PERFORM recurring._fail_inline(run_ids[i], tokens[i], SQLSTATE, SQLERRM, detail, hint);
            END;
            COMMIT;
            EXIT WHEN pg_catalog.clock_timestamp() > round_ends;
        END LOOP;
        spare := CASE WHEN pg_catalog.clock_timestamp() > round_ends THEN spare / 4
                      WHEN pg_catalog.cardinality(run_ids) <= spare THEN pg_catalog.cardinality(run_ids) / 2
                      WHEN pg_catalog.clock_timestamp() > round_ends - round_time / 3 * 2 THEN spare
                      ELSE least(2 * spare + 1, 255) END;
    END LOOP;
END $$;
COMMENT ON PROCEDURE recurring.work IS
    'Needs no agent: ticks and runs the current role''s transactional SQL jobs that have no timeout, with a commit for '
    'each, until none is left and the duration is over. Call it outside a transaction.';
