-- forecast names the times at which work then really starts.
\ir steps.psql

CREATE FUNCTION t.forecast(job text DEFAULT 'j', within interval DEFAULT '3 hours') RETURNS text LANGUAGE sql
RETURN (SELECT coalesce(string_agg(concat_ws(' ', t.short(starts_at), state), ', '), '') FROM recurring.forecast(job, within));

CALL t.hourly();
SELECT is(t.forecast(), '01:00, 02:00, 03:00', 'a plain job starts at its occurrences');
SELECT recurring.pause_all() \gset
SELECT is(t.forecast(), '', 'and not at all while everything is paused');
SELECT recurring.resume_all(), recurring.set_queue('default', paused => true) \gset
SELECT is(t.forecast(), '', 'or its queue');
SELECT recurring.set_queue('default', paused => false), recurring.pause('j', until => t.at('02:30')) \gset
SELECT is(t.forecast(), '03:00', 'a pause that ends leaves out what falls into it');
UPDATE recurring.jobs SET missed = 'all', max_runs = 2;
SELECT is(t.forecast(), '02:30, 02:30', 'unless the job catches up; and max_runs holds');

CALL t.afresh();
SELECT recurring.schedule('j', '0 1 * * *', 'SELECT 1', jitter => '6 hours') \gset
CALL t.go('01:00:01');
SELECT starts_at FROM recurring.forecast('j', '7 hours') \gset
SELECT ok(:'starts_at' > t.at('01:01'), 'jitter moves the start, also once the occurrence has passed');
SELECT set_config('recurring.now', (:'starts_at'::timestamptz - interval '1 microsecond')::text, false) \gset
SELECT is(t.drain(), '', 'nothing starts before it');
SELECT set_config('recurring.now', :'starts_at', false) \gset
SELECT is(t.drain(), 'j 01:00', 'and the run starts then');

CALL t.afresh();
CALL t.hourly($$max_attempts => 2, retry_delay => '150 minutes'$$);
SELECT t.tick('01:00'), t.claim() \gset
CALL t.fail();
SELECT is(t.forecast(), '03:30 retrying, 03:30, 04:00', 'a retry holds the next occurrences back');
UPDATE recurring.jobs SET overlap = 'skip';
SELECT is(t.forecast(), '03:30 retrying, 04:00', 'or drops them');
UPDATE recurring.jobs SET overlap = 'allow';
SELECT is(t.forecast(), '02:00, 03:00, 03:30 retrying, 04:00', 'or runs beside them');

CALL t.afresh();
CALL t.hourly();
SELECT recurring.schedule('quick', after => 'j', sql => 'SELECT 1', queue => 'quick'), recurring.schedule('slow', after => 'j', sql => 'SELECT 1'),
       recurring.schedule('join', after_all => '{quick,slow}', sql => 'SELECT 1'), t.tick('01:00'), t.claim() \gset
CALL t.go('01:10');
CALL t.complete();
SELECT count(recurring.complete(run_id, token)) FROM recurring.claim('a', queues => '{quick}') \gset
SELECT t.claim() \gset
CALL t.go('01:30');
SELECT is(t.forecast('join', '1 hour'), '01:30, 02:10', 'a join follows the step that is still running');
CALL t.complete();
SELECT t.drain() \gset
SELECT is(t.forecast('slow', '2 hours'), '02:10, 03:10', 'a follower starts when the job before it should end');
SELECT is(t.forecast('join', '2 hours'), '02:30, 03:30', 'and a join when the last of them should');
SELECT recurring.pause('quick') \gset
SELECT is(t.forecast('join'), '', 'a paused step holds it up');

SELECT is(t.refusal($$SELECT * FROM recurring.forecast('absent')$$), '42704 name', 'an unknown job');
SELECT is(t.refusal($$SELECT * FROM recurring.forecast('j', max_count => -1)$$), '22023 max_count', 'a bad count');

SELECT * FROM finish();
ROLLBACK;
