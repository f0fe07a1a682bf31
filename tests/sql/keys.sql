-- The keys of enqueue.
\ir steps.psql

SELECT recurring.enqueue('SELECT 1', run_at => t.at('09:00'), key => 'k') AS id \gset
SELECT is(recurring.find_run('k'), :id::bigint, 'a run is found by its key');
SELECT is(recurring.enqueue('SELECT 2', key => 'k'), :id::bigint, 'by default the first run keeps it');
SELECT is(t.runs(), '09:00 queued', 'and stays as it is');
SELECT ok(recurring.cancel_key('k'), 'it can be cancelled by its key');
SELECT is((recurring.find_run('k'), recurring.cancel_key('k'))::text, '(,f)', 'which is then free');
SELECT isnt(recurring.enqueue('SELECT 1', run_at => t.at('10:00'), key => 'k'), :id::bigint, 'for a new run');
CALL t.go('10:00');
SELECT is(t.drain(), '10:00', 'that runs');
SELECT ok(NOT recurring.cancel_key('k') AND recurring.find_run('k') IS NOT NULL, 'a finished run keeps its key');

CALL t.afresh();
SELECT recurring.enqueue('SELECT 1', key => 'k') AS id \gset
SELECT t.claim(), recurring.cancel(:id) \gset
SELECT isnt(recurring.enqueue('SELECT 1', key => 'k'), :id::bigint, 'cancelling a running run frees its key at once');

CALL t.afresh();
SELECT recurring.enqueue('SELECT 1', key => 'k') AS id \gset
SELECT is(recurring.enqueue('SELECT 2', run_at => t.at('05:00'), key => 'k', queue => 'q', on_conflict => 'replace'),
          :id::bigint, 'replace keeps the run''s id');
SELECT is((SELECT (t.short(scheduled_for), sql, queue, key)::text FROM recurring.runs), '(05:00,"SELECT 2",q,k)',
          'and gives it the new time and action');
SELECT is(t.claim(), '', 'so it no longer starts now');
SELECT recurring.enqueue('SELECT 3', run_at => t.at('02:00'), key => 'k', on_conflict => 'replace') \gset
SELECT is((SELECT array_agg(t.short(wake_at)) FROM recurring._wakeups), '{02:00}', 'it has one timer');
CALL t.go('02:00');
SELECT is(t.claim(), '02:00', 'and starts then');
SELECT is(t.refusal($$SELECT recurring.enqueue('SELECT 1', key => 'k', on_conflict => 'move')$$), '22023 on_conflict');
SELECT is(t.refusal($$SELECT recurring.enqueue('SELECT 1', on_conflict => 'replace')$$), '22023 on_conflict');

CALL t.complete();
SELECT is(recurring.prune(keep_rows => 0), 1::bigint, 'trimming the history by count');
SELECT is(recurring.enqueue('SELECT 5', key => 'k'), :id::bigint, 'frees no key');
CALL t.go('2027-01-06 00:00');
SELECT recurring.enqueue('SELECT 1', run_at => t.at('2030-01-01 00:00'), key => 'later'), recurring.prune('1 day') \gset
SELECT is(recurring.find_run('k'), NULL, 'age does');
SELECT recurring.prune('0') \gset
SELECT isnt(recurring.find_run('later'), NULL, 'but never that of a run that waits');

CALL t.afresh();
SELECT count(recurring.cancel(recurring.enqueue('SELECT 1', run_at => t.at('2030-01-01 00:00'), key => n::text)))
FROM generate_series(1, 50) n \gset
SELECT recurring.prune('0') \gset
SELECT is((SELECT count(*) FROM recurring._wakeups) + (SELECT count(*) FROM recurring._keys)
          + (SELECT count(*) FROM recurring._definitions), 0::bigint, 'cancelled and pruned runs leave nothing');

CALL t.afresh();
SELECT recurring.enqueue('SELECT 1', key => 'k') AS id \gset
SELECT t.claim(), recurring.cancel(:id) \gset
CALL t.complete();
SELECT is(recurring.enqueue('SELECT 1', key => 'k'), :id::bigint, 'a run that succeeds in spite of a cancel keeps its key');

CALL t.afresh();
SELECT recurring.enqueue('SELECT 1', key => 'k', max_attempts => 2) AS id \gset
SELECT t.drain('%'), recurring.enqueue('SELECT 2', key => 'k', max_attempts => 2, retry_delay => '0', on_conflict => 'replace') \gset
SELECT is(t.drain('%'), '00:30, 00:30', 'replaced work has all its attempts');
SELECT recurring.retry(:id) AS again \gset
SELECT is(recurring.find_run('k'), :again::bigint, 'a retry takes the key over');

CREATE FUNCTION t.replace(n integer, run_at text DEFAULT NULL) RETURNS bigint LANGUAGE sql
RETURN recurring.enqueue(handler => 'remind', args => to_jsonb(ARRAY[n]), key => 'k', max_attempts => 3,
                         run_at => CASE WHEN run_at IS NOT NULL THEN t.at(run_at) END, retry_delay => '0',
                         on_conflict => 'replace');
CREATE FUNCTION t.values() RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(concat_ws(' ', args ->> 0, state), ', ' ORDER BY run_id) FROM recurring.runs);

CALL t.afresh();
SELECT t.replace(1), t.drain() \gset
SELECT t.replace(2, '09:00') AS id \gset
SELECT is((t.values(), recurring.find_run('k') = :id)::text, '("1 succeeded, 2 queued",t)',
          'beside a finished run, replace adds one');
CALL t.go('09:00');
SELECT is(t.claim(), '09:00', 'which runs at its time');
SELECT t.replace(3) AS next \gset
SELECT is(t.replace(4), :next::bigint, 'beside a running run it adds one, however often it is called');
SELECT is(t.claim(), '', 'which waits');
SELECT is((SELECT waiting_for FROM recurring.runs WHERE run_id = :next), 'an earlier run with its key: ' || :id);
SAVEPOINT behind;
CALL t.complete();
SELECT t.drain(), t.values() AS after_success \gset
ROLLBACK TO behind;
CALL t.fail();
SELECT t.drain(), t.values() AS after_failure \gset
ROLLBACK TO behind;
SELECT t.replace(5, '10:00'), t.claim() \gset
CALL t.complete();
SELECT t.drain() AS too_soon, t.tick('10:00'), t.drain() AS in_time \gset
ROLLBACK TO behind;
SELECT recurring.cancel(:next) \gset
SELECT recurring.find_run('k') AS holder, t.replace(5), t.claim() AS beside \gset
ROLLBACK TO behind;
SELECT recurring.cancel_key('k') \gset
CALL t.fail();
SELECT t.drain() \gset
SELECT t.values() AS after_cancel, recurring.find_run('k') IS NULL AS is_free \gset
ROLLBACK TO behind;
SELECT is(:'after_success'::text, '1 succeeded, 2 succeeded, 4 succeeded', 'and then runs with the last values');
SELECT is(:'after_failure'::text, '1 succeeded, 2 cancelled, 4 succeeded', 'in the place of a retry with the old ones');
SELECT is((:'too_soon'::text, :'in_time'::text)::text, '("",10:00)', 'but not before its own time');
SELECT is((:holder = :id, :'beside'::text)::text, '(t,"")', 'cancelling it gives the key back to the running run');
SELECT is((:'after_cancel'::text, :'is_free'::text)::text, '("1 succeeded, 2 cancelled, 4 cancelled",t)',
          'cancel_key cancels both');

CALL t.afresh();
SELECT t.replace(1) AS id, t.claim() \gset
SELECT recurring.cancel(:id), t.replace(2) \gset
SELECT is(t.claim(), '', 'replace also waits for a run that is being cancelled');
CALL t.fail();
SELECT is(t.drain(), '00:30', 'until that has stopped');

CALL t.afresh();
SELECT t.replace(1) AS id, t.claim(lease => '1 minute'), t.replace(2) \gset
SELECT t.tick('00:40'), t.drain() \gset
SELECT is(t.values(), '1 cancelled, 2 succeeded', 'a lost attempt makes way too');

CALL t.afresh();
SELECT t.replace(1) AS id, t.claim(), t.replace(2) \gset
SELECT recurring.postpone(:id, t.token(:id), '1 hour'), t.drain() \gset
SELECT is(t.values(), '1 cancelled, 2 succeeded', 'and so does a postponed one');

CALL t.afresh();
SELECT recurring.set_queue('default', max_rate => 1, per => '10 minutes'), t.replace(1), t.claim(), t.replace(2),
       recurring.pause_all(until => t.at('00:35')) \gset
CALL t.fail();
SELECT t.drain(), t.replace(3), t.tick('00:36'), t.drain() \gset
SELECT is(t.values(), '1 cancelled, 3 queued', 'the new run keeps to a pause and a rate');
SELECT t.tick('00:41'), t.drain() \gset
SELECT is(t.values(), '1 cancelled, 3 succeeded', 'and then runs once');

CALL t.afresh();
SELECT t.replace(1) AS id \gset
SELECT throws_ok($$SELECT recurring.enqueue(handler => 'bill', key => 'k')$$, '22023',
                 format('invalid key "k": run %s has it, for the handler "remind"', :id), 'a key is one handler''s');
SELECT is(t.refusal($$SELECT recurring.enqueue('SELECT 1', key => 'k', on_conflict => 'replace')$$), '22023 key');
SELECT t.drain(), recurring.prune(keep_rows => 0) \gset
SELECT is(t.refusal($$SELECT recurring.enqueue(handler => 'bill', key => 'k')$$), '22023 key', 'also after trimming');
SELECT recurring.cancel(t.replace(2)) \gset
SELECT is(t.refusal($$SELECT recurring.enqueue(handler => 'bill', key => 'k')$$), 'accepted', 'until it is free');

SELECT * FROM finish();
ROLLBACK;
