-- run_now, enqueue, backfill, cancel and retry.
\ir steps.psql

CALL t.hourly($$args => '1'$$);
SELECT t.tick('01:00'), t.claim(), recurring.run_now('j', '2') AS id \gset
SELECT is((t.claim(), t.next())::text, ('', '02:00')::text, 'a manual run waits its turn, and leaves the schedule');
SELECT matches((SELECT waiting_for FROM recurring.runs WHERE run_id = :id), '^an earlier run', 'and says so');
CALL t.complete();
SELECT is((SELECT args FROM recurring.claim('tester')), '2', 'it has its own arguments');
SELECT ok(recurring.cancel(:id), 'a running run can be cancelled');
SELECT is((SELECT recurring.heartbeat('tester', ARRAY[t.token(:id)])), t.token(:id), 'its agent is told');
SELECT is(t.runs(), '01:00 succeeded, 01:00 running', 'it runs until it is stopped');
CALL t.fail();
SELECT is((SELECT outcome FROM recurring.attempts WHERE run_id = :id), 'cancelled', 'and is then cancelled');
SELECT recurring.retry(:id) AS again \gset
SELECT is(recurring.retry(:id), :again::bigint, 'a second retry gives the same run');
SELECT results_eq('SELECT origin, retry_of, args FROM recurring.runs WHERE run_id = ' || :again,
                  format($$VALUES ('retry', %s::bigint, jsonb '2')$$, :id), 'which stands for the first');
SELECT is(t.refusal('SELECT recurring.retry(' || :again || ')'), '55000 run_id', 'an unfinished run cannot be retried');
SELECT t.claim(), recurring.cancel(:again) \gset
CALL t.complete();
SELECT is((SELECT state FROM recurring.runs WHERE run_id = :again), 'succeeded', 'a run that completes first succeeded');
SELECT ok(NOT recurring.cancel(:again) AND NOT recurring.cancel(0), 'and then there is nothing to cancel');
SELECT is(t.refusal('SELECT recurring.retry(0)'), '42704 run_id', 'an unknown run is refused');

CALL t.afresh();
SELECT recurring.enqueue(handler => 'remind', key => 'k', run_at => t.at('09:00')) AS id \gset
SELECT is(recurring.enqueue(handler => 'remind', key => 'k'), :id::bigint, 'a key gives the existing run');
SELECT ok(recurring.cancel(:id), 'a waiting run is cancelled at once');
SELECT is(recurring.find_run('k'), NULL, 'which frees its key');
SELECT recurring.retry(:id) \gset
SELECT is(t.drain(), '09:00', 'a retry starts now, for the same time');

CALL t.afresh();
CALL t.hourly();
SELECT t.tick('01:00'), t.drain(), t.tick('02:00'), t.drain('%') \gset
SELECT is(recurring.backfill('j', '2027-01-03 23:00Z', '2027-01-09Z'), 3, 'backfill leaves out successes and the future');
SELECT is(recurring.backfill('j', '2027-01-03 23:00Z', '2027-01-09Z'), 0, 'and live runs');
SELECT is(t.claim(), 'j 2027-01-03 23:00', 'oldest first, also from before the job');
CALL t.go('03:00');
CALL t.complete();
SELECT is(t.claim(), '', 'it gives way to an occurrence that is due');
SELECT is(t.drain(), 'j 03:00, j 00:00, j 02:00', 'which goes first');
SELECT is(recurring.backfill('j', t.at('01:00'), t.at('02:00'), rerun => true), 2, 'rerun takes all');
SELECT t.tick('03:30') \gset
SELECT is((t.tick('04:00'), t.drain())::text, (1, 'j 04:00, j 01:00, j 02:00')::text, 'a ready backfill steps back too');
SELECT is(t.refusal($$SELECT recurring.backfill('j', '2027-01-02', '2027-01-01')$$), '22023 until', 'a range runs forward');
SELECT recurring.schedule('dense', '* * * * * *', 'SELECT 1') \gset
SELECT is(t.refusal($$SELECT recurring.backfill('dense', '2020-01-01', '2027-01-01')$$), '22023 until', 'and has a limit');

CALL t.afresh();
CALL t.hourly($$max_runs => 3$$);
SELECT recurring.schedule('k', '20 minutes', 'SELECT 1', start_at => t.at('00:50')), recurring.schedule('once', NULL, 'SELECT 1', start_at => t.at('01:05')),
       recurring.schedule('off', '* * * * *', 'SELECT 1', paused => true) \gset
SELECT is((SELECT string_agg(job || ' ' || t.short(scheduled_for), ', ') FROM recurring.upcoming(max_count => 6)),
          'k 00:50, j 01:00, once 01:05, k 01:10, k 01:30, k 01:50', 'upcoming merges the jobs in order');
SELECT is((SELECT count(*) FROM recurring.upcoming(name => 'j')), 3::bigint, 'and stops at max_runs');
SELECT results_eq($$SELECT scheduled_for FROM recurring.upcoming('30 days', 2000, 'k')$$,
                  $$SELECT recurring.occurrences('20 minutes', max_count => 2000, start_at => t.at('00:50'))$$, 'it agrees with occurrences');
SELECT is(t.refusal('SELECT recurring.upcoming(max_count => 1000001)'), '22023 max_count', 'and has a limit');

CALL t.afresh();
CALL t.hourly();
SELECT t.tick('01:00'), t.drain('%'), t.last_run() AS failed, recurring.backfill('j', t.at('00:00'), t.at('00:00')), t.drain() \gset
SELECT matches(t.health(), 'failed j', 'a backfill of another time does not hide a failure');
SELECT recurring.backfill('j', t.at('01:00'), t.at('01:00')), t.drain() \gset
SELECT is((recurring.retry(:failed), t.drain())::text, (t.last_run(), '')::text, 'after a backfill, retry runs nothing again');
SELECT count(recurring.enqueue('SELECT 1', run_at => t.at('01:10'))) FROM generate_series(1, 1100) \gset
SELECT recurring.enqueue('SELECT 1', run_at => t.at('01:20'), priority => 1) \gset
CALL t.go('01:30');
SELECT is(t.claim(1), '01:20', 'priority holds when many runs come due at once');

SELECT * FROM finish();
ROLLBACK;
