-- pause_on_failure, and overlap => 'replace'.
\ir steps.psql

CALL t.hourly($$missed => 'all', pause_on_failure => true, max_attempts => 2, retry_delay => '0'$$);
CALL t.go('03:00');
SELECT is(t.drain('j 02:00'), 'j 01:00, j 02:00, j 02:00', 'a run that fails for good stops the later ones');
SELECT run_id AS id FROM recurring.runs WHERE state = 'failed' \gset
SELECT is((SELECT state FROM recurring.jobs), 'paused', 'by pausing its job');
SELECT is((SELECT new_value FROM recurring.changes WHERE action = 'paused'),
          jsonb_build_object('paused', true, 'failed_run', :id), 'on record');
CALL t.go('04:00');
SELECT recurring.resume('j');
SELECT is(t.drain(), 'j 02:00, j 03:00, j 04:00', 'resume goes on in order, from the run that failed');

CALL t.go('06:00');
SELECT is(t.drain('j 05:00'), 'j 05:00, j 05:00');
SELECT recurring.cancel(max(run_id)), recurring.resume('j') FROM recurring.runs WHERE state = 'failed';
SELECT is(t.drain(), 'j 06:00', 'unless that was dismissed');

CALL t.afresh();
CALL t.hourly($$missed => 'all', overlap => 'allow', pause_on_failure => true$$);
CALL t.go('03:00');
SELECT is(t.drain('j 01:00'), 'j 01:00', 'runs that were ready are held back too');

CALL t.afresh();
CALL t.hourly($$overlap => 'replace', max_attempts => 3, retry_delay => '3 hours'$$);
SELECT t.tick('01:00'), t.claim(), t.last_run() AS id \gset
SELECT t.tick('02:00');
SELECT is(t.claim(), '', 'the new run waits until the one that it replaces has stopped');
SELECT is((SELECT recurring.heartbeat('tester', ARRAY[t.token(:id)])), t.token(:id), 'whose agent is told to stop it');
CALL t.fail();
SELECT is((SELECT (state, error)::text FROM recurring.runs WHERE run_id = :id),
          ('cancelled', 'replaced by run ' || t.last_run())::text, 'it is cancelled, with the reason');
SELECT is(t.claim(), 'j 02:00', 'then the new one starts');
CALL t.fail();
SELECT t.tick('03:00');
SELECT is(t.claim(), 'j 03:00', 'a run that waits for its retry is replaced at once');
CALL t.complete();
SELECT recurring.run_now('j', '1'), recurring.run_now('j', '2'), recurring.run_now('j', '3');
SELECT is((SELECT jsonb_agg(args) FROM recurring.claim('tester', 10)), '[3]', 'of several, only the newest runs');

CALL t.afresh();
CALL t.hourly($$overlap => 'replace'$$);
SELECT t.tick('01:00'), t.drain('%'), t.last_run() AS id \gset
SELECT t.tick('02:00'), t.claim(), recurring.retry(:id), t.claim() \gset
CALL t.complete();
SELECT is((t.drain(), t.runs())::text, ('j 01:00', '01:00 failed, 02:00 succeeded, 01:00 succeeded')::text,
          'the retry of an older run replaces nothing');

CALL t.afresh();
CALL t.hourly($$missed => 'all', pause_on_failure => true$$);
SELECT t.tick('01:00'), t.claim(), recurring.pause('j', until => t.at('01:30'));
CALL t.fail();
CALL t.go('03:00');
SELECT is(t.drain(), '', 'a failure during a timed pause keeps the job paused');
SELECT recurring.backfill('j', t.at('01:00'), t.at('01:00')), recurring.resume('j');
SELECT is(t.drain(), 'j 01:00, j 02:00, j 03:00', 'and a backfill that mends it goes first');

CALL t.afresh();
CALL t.hourly('pause_on_failure => true');
SELECT t.tick('01:00'), t.drain('%'), t.tick('01:10'), recurring.run_now('j'), t.drain(), recurring.resume('j');
SELECT is(t.drain(), 'j 01:00', 'a trial run by hand does not stand for the one that failed');
SELECT t.tick('02:00'), t.drain('%'), t.tick('04:10'), recurring.resume('j', catch_up => false);
SELECT is(t.drain(), 'j 02:00', 'the failed run is retried also when the pause is skipped');

SELECT * FROM finish();
ROLLBACK;
