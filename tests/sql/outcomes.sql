-- How attempts end: lost work, results, live output and a worker's say in retries.
\ir steps.psql

CREATE FUNCTION t.after_a_loss(arguments text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    CALL t.afresh();
    EXECUTE format('SELECT recurring.enqueue(%s)', arguments);
    PERFORM recurring.release(run_id, token) FROM recurring.claim('tester');
    RETURN (SELECT state FROM recurring.runs);
END $$;
SELECT is(t.after_a_loss($$'SELECT 1'$$), 'retrying', 'by default lost transactional SQL is rerun');
SELECT is(t.after_a_loss($$handler => 'h', transactional => true$$), 'retrying', 'and so is a transactional handler');
SELECT is(t.after_a_loss($$handler => 'h', max_attempts => 2$$), 'retrying', 'and work that may be retried');
SELECT is(t.after_a_loss($$handler => 'h', rerun_lost => true$$), 'retrying', 'and other work on request');
SELECT is(t.after_a_loss($$handler => 'h'$$), 'failed', 'but not a handler');
SELECT is(t.after_a_loss($$'CALL take_fees()'$$), 'failed', 'nor SQL that commits');
SELECT is((SELECT (error, unresolved)::text FROM recurring.runs),
          ('lost, so it may have been done in part: handed back by agent tester', true)::text, 'which says so');
SELECT is(recurring.cancel(t.last_run(), dismiss => false), false, 'cancel can be told not to dismiss it');
SELECT ok(recurring.cancel(t.last_run()), 'by default it does');
SELECT is((SELECT (dismissed, unresolved)::text FROM recurring.runs), '(t,f)', 'as runs shows');
SELECT recurring.retry(t.last_run());
SELECT is((SELECT array_agg(action ORDER BY change_id) FROM recurring.changes WHERE new_value ? 'run_id'),
          '{dismissed,retried}', 'and changes');

CALL t.afresh();
SELECT recurring.enqueue('SELECT 1', max_attempts => 2, retry_delay => '0');
SELECT count(*) FROM generate_series(1, 5) n,
    LATERAL (SELECT recurring.release(run_id, token) FROM recurring.claim('tester' || n)) released;
SELECT is(t.runs(), '00:30 retrying', 'from the fifth on, a loss counts as a failed attempt');
SELECT recurring.release(run_id, token) FROM recurring.claim('tester');
SELECT is(t.runs(), '00:30 failed', 'within max_attempts');

CALL t.afresh();
SELECT recurring.enqueue(handler => 'h') FROM generate_series(1, 3);
SELECT t.claim(2);
SELECT count(*) FROM recurring.claim('another');
SELECT is(recurring.release_others('tester', ARRAY(SELECT t.token(min(id)) FROM t.running() id)), 1,
          'an agent hands back what it does not know it has claimed');
SELECT is((SELECT string_agg(state || attempt, ' ' ORDER BY run_id) FROM recurring.runs), 'running1 queued0 running1');

CALL t.afresh();
SELECT recurring.enqueue(handler => 'h', max_attempts => 5) AS id \gset
SELECT recurring.fail(run_id, token, 'busy', retry_after => '30 minutes') FROM recurring.claim('tester');
SELECT is((SELECT t.short(next_attempt_at) FROM recurring.runs), '01:00', 'retry_after sets the delay');
CALL t.go('01:00');
SELECT recurring.set_output(run_id, token, 'half way') FROM recurring.claim('tester');
SELECT is((SELECT (state, output)::text FROM recurring.runs), '(running,"half way")', 'runs shows live output');
SELECT t.tick('02:00');
SELECT is((SELECT output FROM recurring.attempts WHERE outcome = 'lost'), 'half way', 'which survives a lost agent');
SELECT recurring.fail(run_id, token, 'hopeless', final => true) FROM recurring.claim('tester');
SELECT is(t.runs(), '00:30 failed', 'final rules out another attempt');

CALL t.afresh();
CALL t.hourly();
SELECT recurring.schedule('b', sql => 'SELECT 1', after => 'j'), recurring.schedule('c', sql => 'SELECT 1', after => 'b');
SELECT t.tick('01:00');
SELECT run_id AS id, token FROM recurring.claim('tester') \gset
SELECT is(t.refusal(format($$SELECT recurring.complete(%s, %L, result => to_jsonb(repeat('x', 1 << 20)))$$, :id, :'token')),
          '22023 result', 'a result has a limit');
SELECT recurring.complete(:id, :'token', result => '{"rows": 3}');
SELECT recurring.complete(run_id, token, result => '"b"') FROM recurring.claim('tester');
SELECT is_empty(format($$SELECT recurring.heartbeat('tester', ARRAY[%L::uuid], run_ids => ARRAY[%s])$$, :'token', :id),
                'a handler that has completed its own run is not stopped');
SELECT is((SELECT result FROM recurring.runs WHERE run_id = :id), '{"rows": 3}', 'runs has its result');
SELECT is(recurring.upstream_results(t.last_run()), '{"j": {"rows": 3}, "b": "b"}', 'and so have the later steps');
SELECT t.drain(), t.tick('02:00'), t.claim();
SELECT set_config('application_name', format('pg_recurring run %s/1', t.last_run()), true);
SELECT is(recurring.last_result(), '{"rows": 3}', 'and the job''s next run');

CALL t.complete();
SELECT t.drain(), t.tick('03:00');
SELECT recurring.complete(run_id, token, result => '3') FROM recurring.claim('tester');
SELECT t.drain(), recurring.backfill('j', t.at('00:00'), t.at('00:00')), t.drain();
SELECT is(recurring.last_result('j'), '3', 'a backfill does not set the last result back');

-- The test clock sees no crash, so these runs are parked by hand.
CALL t.afresh();
SELECT recurring.schedule(name, '@manual', 'SELECT 1'), recurring.run_now(name) FROM unnest('{a,b,c}'::text[]) name;
SELECT t.claim();
UPDATE recurring._runs SET crashes = 2;
SELECT recurring.release(id, t.token(id)) FROM t.running() id;
UPDATE recurring.jobs SET queue = 'unserved' WHERE name = 'a';
CALL t.go('00:30:03');
SELECT is_empty($$SELECT job FROM recurring.claim('tester', 9, '{default}')$$, 'runs lost in crashes take turns');
CALL t.go('00:30:09');
SELECT is((SELECT count(*) FROM recurring.claim('tester', 9, '{default}', lease => '1 day')), 1::bigint,
          'one that cannot start loses its turn');
CALL t.go('03:00');
SELECT is_empty($$SELECT job FROM recurring.claim('tester', 9, '{default}')$$, 'one that runs keeps it');

SELECT * FROM finish();
ROLLBACK;
