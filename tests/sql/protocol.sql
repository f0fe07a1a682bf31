-- claim, heartbeat, complete, fail, release and execute.
\ir steps.psql

SELECT recurring.enqueue(handler => 'a', run_at => t.at('00:01')), recurring.enqueue('SELECT 1', run_at => t.at('00:02')),
       recurring.enqueue(handler => 'b', run_at => t.at('00:03'), queue => 'q', priority => 1),
       recurring.enqueue('VACUUM; VACUUM', run_at => t.at('00:04'), queue => 'q'),
       recurring.enqueue('SELECT 1', run_at => t.at('00:40'), priority => -5) \gset
SAVEPOINT waiting;
SELECT t.claim() AS everything \gset
ROLLBACK TO waiting;
SELECT is(:'everything'::text, '00:03, 00:01, 00:02, 00:04', 'by priority, then by time, and nothing early');
SELECT is((SELECT count(*) FROM recurring.claim('x', 9, '{none}')), 0::bigint, 'only the queues asked for');
SELECT is((SELECT array_agg(handler::text) FROM recurring.claim('x', 9, handlers => '{a}', take_sql => false)), '{a}', 'and handlers');
SELECT results_eq($$SELECT transactional, statements FROM recurring.claim('x', 9, '{q}', '{}')$$,
                  $$VALUES (false, '{VACUUM,VACUUM}'::text[])$$, 'statements come split');
CALL t.go('00:40');
SELECT is(t.claim(1), '00:40', 'a run for later starts then, with no tick');
SELECT is(t.refusal($$SELECT recurring.claim(NULL)$$), '22023 agent', 'an agent needs a name');

CALL t.afresh();
CALL t.hourly($$max_attempts => 3, timeout => '1 minute'$$);
SELECT t.tick('01:00'), t.claim(), t.last_run() AS id, t.token(t.last_run()) AS stale \gset
CALL t.fail();
SELECT results_eq('SELECT state, t.short(next_attempt_at), error, waiting_for FROM recurring.runs',
                  $$VALUES ('retrying', '01:00:06', 'boom', 'its retry delay')$$, 'the first retry comes after 6 seconds');
SELECT is(t.claim(), '', 'and not before');
UPDATE recurring.jobs SET sql = 'SELECT 2';
CALL t.go('01:00:06');
SELECT is((SELECT sql FROM recurring.claim('tester', lease => '1 day')), 'SELECT 2', 'a fix reaches a retrying run');
SELECT is(t.refusal(format('SELECT recurring.%s(%s, %L%s)', f, :id, :'stale', rest)), '55000 token', f || ' refuses a stale token')
FROM (VALUES ('complete', ''), ('fail', ', NULL'), ('release', ''), ('execute', '')) v(f, rest);
CALL t.go('02:00');
CALL t.fail();
SELECT is((t.tick('02:00:20'), t.claim())::text, (0, '')::text, 'the next occurrence waits for a retrying run');
CALL t.go('02:00:21');
SELECT is(t.drain('j 01:00'), 'j 01:00, j 02:00', 'and the schedule goes on after the last attempt');
SELECT is((SELECT string_agg(outcome, ' ' ORDER BY run_id, attempt) FROM recurring.attempts),
          'failed timed_out failed succeeded', 'each attempt is on record');

CALL t.afresh();
SELECT recurring.enqueue('SELECT 1') AS id, t.claim(lease => '2 minutes'), t.token(t.last_run()) AS token \gset
CALL t.go('00:31');
SELECT is_empty(format($$SELECT recurring.heartbeat('tester', '{%s}')$$, :'token'), 'a heartbeat renews');
SELECT is((t.tick('00:32:59'), t.runs())::text, (0, '00:30 running')::text, 'the lease');
SELECT is((t.tick('00:33'), t.runs())::text, (0, '00:30 retrying')::text, 'a tick recovers an expired one');
SELECT is((SELECT recurring.heartbeat('tester', ARRAY[:'token'::uuid])), :'token', 'and its work is told to stop');
SELECT count(*) FROM generate_series(1, 4) n, LATERAL (SELECT t.claim(lease => '1 minute'), t.tick('0' || n || ':00')) x \gset
SELECT is((SELECT (state, attempt)::text FROM recurring.runs), '(failed,5)', 'five lost attempts fail the run');
SELECT recurring.enqueue('SELECT 1', rerun_lost => false) AS id, t.claim() \gset
SELECT recurring.release(:id, t.token(:id), started => false) \gset
SELECT is((SELECT (state, attempt, started_at)::text FROM recurring.runs WHERE run_id = :id), '(queued,0,)', 'an unstarted attempt leaves no trace');
SELECT t.claim(), recurring.release(:id, t.token(:id)) \gset
SELECT is((SELECT state FROM recurring.runs WHERE run_id = :id), 'failed', 'a started one goes by rerun_lost');

CALL t.afresh();
SELECT recurring.enqueue('SELECT 1') \gset
DO $$ BEGIN WHILE t.claim() <> '' LOOP CALL t.fail('40001'); END LOOP; END $$;
SELECT is((SELECT (state, attempt)::text FROM recurring.runs), '(failed,6)', 'serialization failures get five more tries');
SELECT recurring.enqueue('SELECT 1') AS id, t.claim() \gset
SELECT recurring.complete(:id, t.token(:id), repeat('é', 70000) || 'end'), recurring.add_output(:id, gen_random_uuid(), 'x') \gset
SELECT is((SELECT output FROM recurring.runs WHERE run_id = :id), repeat('é', 32766) || 'end', 'the last 64 KiB are kept');

CALL t.afresh();
CREATE TABLE seen (run_id bigint, args jsonb, scheduled_for timestamptz, local timestamp, path text, seqscan text);
SELECT recurring.schedule('j', '0 * * * *', args => '[1]', time_zone => 'Asia/Tokyo', sql => $$
    INSERT INTO seen VALUES (recurring.run_id(), recurring.args(), recurring.scheduled_for(), recurring.scheduled_local(),
                             current_setting('search_path'), current_setting('enable_seqscan'));
    SELECT generate_series(1, 3); SELECT 1 AS x INTO made$$), t.tick('01:00') \gset
SELECT recurring.execute(run_id, token) FROM recurring.claim('tester') \gset
SELECT results_eq('TABLE seen', $$VALUES (t.last_run(), jsonb '[1]', t.at('01:00'), timestamp '2027-01-04 10:00',
                                          current_setting('search_path'), 'on')$$, 'a job knows its run, and has the caller''s settings');
SELECT results_eq('SELECT state, output FROM recurring.runs', $$VALUES ('succeeded', E'1 row\n3 rows')$$, 'row counts are its output');
SELECT is(recurring.run_id(), NULL, 'afterwards there is no current run');
SELECT is((SELECT (last_state, t.short(last_run_at))::text FROM recurring.jobs), '(succeeded,01:00)', 'jobs shows the last run');
SELECT recurring.enqueue('DELETE FROM seen; COMMIT', transactional => true) \gset
SELECT is(t.refusal($$SELECT recurring.execute(run_id, token) FROM recurring.claim('tester')$$), '0A000', 'a job cannot commit');
SELECT is((SELECT count(*) FROM seen), 1::bigint, 'and nothing of it stays');
SELECT recurring.cancel(t.last_run()), recurring.enqueue('VACUUM') \gset
SELECT is(t.refusal($$SELECT recurring.execute(run_id, token) FROM recurring.claim('tester')$$), '22023 run_id', 'nor is VACUUM for execute');
SELECT recurring.cancel(t.last_run()), recurring.schedule('j', '0 * * * *', $$SELECT recurring.unschedule('j')$$), t.tick('02:00') \gset
SELECT recurring.execute(run_id, token) FROM recurring.claim('tester') \gset
SELECT is((t.next(), (SELECT state FROM recurring.runs WHERE run_id = t.last_run()))::text, '(,succeeded)', 'a job may unschedule itself');

SELECT recurring.register('a', 'host', 7, '{q}', '{h}'), recurring.register('b'), recurring.unregister('b') \gset
SELECT results_eq('SELECT agent, alive FROM recurring.agents ORDER BY 1', $$VALUES ('a', true), ('b', false)$$, 'agents are listed');
SELECT recurring.tick(), recurring.enqueue('SELECT 1', run_at => t.at('02:00:20')) \gset
SELECT is(recurring.next_wake(), '20 seconds', 'next_wake says how long to sleep');

SELECT * FROM finish();
ROLLBACK;
