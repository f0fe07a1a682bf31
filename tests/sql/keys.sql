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
SELECT is(recurring.enqueue('SELECT 4', key => 'k', on_conflict => 'replace'), :id::bigint, 'a running run stays');
SELECT is((SELECT sql FROM recurring.runs), 'SELECT 3', 'as it is');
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

SELECT * FROM finish();
ROLLBACK;
