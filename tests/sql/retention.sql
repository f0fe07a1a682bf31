-- Pruning.
\ir steps.psql

CALL t.hourly($$missed => 'all', end_at => '2027-01-04 04:00Z'$$);
SELECT recurring.schedule('once', NULL, 'SELECT 1', start_at => t.at('00:40')), recurring.schedule('now', NULL, 'SELECT 1'),
       recurring.schedule('gone', '45 0 * * *', 'SELECT 1'), recurring.enqueue('SELECT 1', key => 'k') \gset
CALL t.go('04:00');
SELECT t.drain('j 02:00'), recurring.unschedule('gone') \gset
CREATE FUNCTION t.kept() RETURNS text LANGUAGE sql RETURN (
    SELECT string_agg(concat_ws(' ', job, t.short(scheduled_for)), ', ' ORDER BY job, run_id) FROM recurring.runs);
SELECT t.tick('2027-04-03 00:00') \gset
SELECT is((SELECT count(*) FROM recurring.runs), 8::bigint, 'history stays for 90 days');
SAVEPOINT whole;
SELECT recurring.prune(keep_rows => 1) AS removed, t.kept() AS by_rows \gset
ROLLBACK TO whole;
SELECT is((:removed, :'by_rows')::text, (4, 'gone 00:45, j 02:00, j 04:00, now 00:30')::text, 'prune can keep a number of runs');
SELECT recurring.configure('keep_history', 'forever'), t.tick('2027-05-01 00:00') \gset
SELECT is(recurring.prune(), 0::bigint, 'or everything');
SELECT recurring.configure('keep_history', '30 days'), t.tick('2027-05-02 00:00') \gset
SELECT is(t.kept(), 'j 02:00, j 04:00, now 00:30', 'ticks prune all but each job''s last run and open failures');
SELECT is((SELECT string_agg(DISTINCT job, ' ') FROM recurring.changes), 'j now', 'and the changes of jobs that are gone');
SELECT is((SELECT (count(*), (SELECT count(*) FROM recurring.ticks))::text FROM recurring._definitions), '(2,0)', 'nothing is left behind');
SELECT recurring.configure('keep_history', 'forever'), recurring.schedule('now', NULL, 'SELECT 1'),
       recurring.schedule('once', NULL, 'SELECT 1', start_at => t.at('00:40')) \gset
SELECT is(t.drain(), '', 'pruning makes nothing run again');
SELECT is(t.refusal($$SELECT recurring.backfill('j', '2027-01-01', '2027-02-01')$$), '22023 since', 'nor does backfill');
SELECT is(recurring.backfill('j', t.at('04:00'), '2027-02-01'), 0, 'which still takes a later range');
SELECT recurring.configure('keep_history', '30 days'), recurring.cancel(run_id) FROM recurring.runs WHERE state = 'failed' \gset
SELECT t.tick('2027-05-04 00:00'), t.tick('2027-05-04 00:01') \gset
SELECT is(t.kept(), 'j 04:00, now 00:30', 'a failure goes once it is dismissed');

CALL t.afresh();
SELECT count(recurring.cancel(recurring.enqueue('SELECT 1'))) FROM generate_series(1, 1500) \gset
SELECT t.tick('2028-01-01 00:00') \gset
SELECT is(((SELECT count(*) FROM recurring.runs), recurring.next_wake())::text, (500, interval '0')::text, 'a tick prunes one batch, and asks for the next');

CALL t.afresh();
SELECT recurring.configure('keep_history', '0 seconds'), recurring.schedule('j', NULL, 'SELECT 1', start_at => t.at('00:29')) \gset
SELECT is(t.drain(), 'j 00:29', 'a short history drops no one-off job within its grace');

SELECT * FROM finish();
ROLLBACK;
