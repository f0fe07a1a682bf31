-- after, on_failure and calendars.
\ir steps.psql

SELECT recurring.schedule('alarm', '@manual', 'SELECT 1'), recurring.schedule('echo', after => 'alarm', sql => 'SELECT 1'),
       recurring.schedule('extract', '0 2 * * *', 'SELECT 1', missed => 'all'),
       recurring.schedule('transform', after => 'extract', sql => 'SELECT 1', on_failure => 'alarm'),
       recurring.schedule('report', after => 'transform', sql => 'SELECT 1'),
       recurring.schedule('archive', after => 'transform', sql => 'SELECT 1') \gset
CREATE FUNCTION t.days(step text) RETURNS text LANGUAGE sql RETURN (
    SELECT string_agg(to_char(scheduled_for, 'FMDD'), ' ' ORDER BY run_id) FROM recurring.runs WHERE job = step AND state = 'succeeded');
CALL t.go('2027-01-06 12:00');
SELECT t.drain('transform 2027-01-05%') \gset
SELECT is(t.days(step), expected, step) FROM (VALUES ('extract', '4 5 6'), ('transform', '4 6'), ('report', '4 6'),
    ('archive', '4 6'), ('alarm', '5'), ('echo', NULL)) v(step, expected);
SELECT run_id AS failed FROM recurring.runs WHERE state = 'failed' \gset
SELECT ok(args @> jsonb_build_object('run_id', :failed, 'job', 'transform', 'error', 'boom', 'state', 'failed'),
          'on_failure gets the failed run') FROM recurring.runs WHERE origin = 'on_failure';
SELECT is(recurring.backfill('report', '2027-01-01', '2027-01-09'), 0, 'a step does not run where the one before failed');
SAVEPOINT failed;
SELECT recurring.retry(:failed), t.drain(), t.days('report') AS retried \gset
ROLLBACK TO failed;
SELECT is(:'retried'::text, '4 6 5', 'retry carries on down the chain');
SELECT is((recurring.backfill('transform', '2027-01-01', '2027-01-09'), t.drain() <> '', t.days('report'))::text,
          (1, true, '4 6 5')::text, 'and so does backfill');

SELECT is(t.refusal($$UPDATE recurring.jobs SET schedule = NULL, after = 'report' WHERE name = 'extract'$$), '22023 after', 'a cycle is refused');
SELECT is(t.refusal($$SELECT recurring.schedule('self', after => 'self', sql => 'SELECT 1')$$), '22023 after', 'the shortest too');
SELECT is(t.refusal($$SELECT recurring.schedule('x', after => 'none', sql => 'SELECT 1')$$), '42704 after', 'and an unknown name');
SELECT is(t.refusal($$SELECT recurring.unschedule('extract')$$), '2BP01 name', 'a job that others name stays');
SELECT is(t.refusal($$DELETE FROM recurring.jobs WHERE name IN ('alarm', 'echo')$$), '2BP01 name', 'also under DELETE');
DELETE FROM recurring.jobs;
SELECT is_empty('TABLE recurring.jobs', 'which can remove a whole chain');

CALL t.afresh();
SELECT recurring.set_calendar('bank', '{2027-01-29, 2027-01-05, 2027-01-05}'),
       recurring.schedule('payroll', '0 9 LW * *', 'SELECT 1', except_calendar => 'bank'),
       recurring.schedule('j', '0 23 * * *', 'SELECT 1', except_calendar => 'bank', missed => 'all', time_zone => 'America/New_York') \gset
SELECT is((SELECT dates FROM recurring.calendars), '{2027-01-05,2027-01-29}', 'a calendar is a set');
SELECT is(t.next('payroll'), '2027-01-28 09:00', 'payroll moves back over a holiday');
SELECT is((SELECT string_agg(t.short(scheduled_for), ', ') FROM recurring.upcoming('4 days')),
          '04:00, 2027-01-05 04:00, 2027-01-07 04:00', 'the local date counts');
CALL t.go('2027-01-07 12:00');
SELECT is(t.pending(), '04:00, 2027-01-05 04:00, 2027-01-07 04:00', 'pending agrees');
SELECT recurring.set_calendar('bank', '{2027-01-07}') \gset
SELECT is((t.next('payroll'), t.next())::text, ('2027-01-29 09:00', '2027-01-09 04:00')::text, 'jobs follow a change at once');
SELECT is(t.drain(), 'j 04:00, j 2027-01-05 04:00, j 2027-01-07 04:00', 'and forward only');
SELECT is(recurring.backfill('j', '2027-01-04', '2027-01-20'), 1, 'backfill goes by the present dates');
SELECT is(t.refusal($$SELECT recurring.drop_calendar('bank')$$), '2BP01 name', 'a calendar in use stays');
SELECT is(t.refusal($$SELECT recurring.set_calendar('bank', '{NULL}')$$), '22023 dates', 'dates must be real');
UPDATE recurring.jobs SET except_calendar = NULL;
SELECT ok(recurring.drop_calendar('bank') AND NOT recurring.drop_calendar('bank'), 'a free one goes');

CALL t.afresh();
SELECT recurring.set_calendar('bank', '{}'), recurring.schedule('j', '0 9 LW * *', 'SELECT 1', except_calendar => 'bank') \gset
CALL t.go('2027-01-28 12:00');
SELECT recurring.set_calendar('bank', '{2027-01-29}') \gset
SELECT is(t.drain(), 'j 2027-01-28 09:00', 'a payroll that moves into the past is due');
SELECT recurring.set_calendar('bank', '{}') \gset
SELECT is((t.next(), t.tick('2027-01-29 10:00'), t.next(), t.skips())::text,
          ('2027-02-26 09:00', 0, '2027-02-26 09:00', '2027-01-29 09:00..2027-01-29 09:00 changed')::text, 'and one that has run does not run again');
SELECT recurring.schedule('f', after => 'j', sql => 'SELECT 1', paused => true), recurring.run_now('j'), t.drain(),
       recurring.resume('f', catch_up => false) \gset
SELECT is(t.drain(), '', 'resuming a follower with no catch-up cancels what has gathered');

SELECT recurring.schedule('mid', '0 9 17W * *', 'SELECT 1', except_calendar => 'bank') \gset
CALL t.go('2027-02-16 12:00');
SELECT recurring.set_calendar('bank', '{2027-02-17, 2027-02-18}') \gset
SELECT is(t.drain(), 'mid 2027-02-16 09:00', 'the business day nearest to a date moves in the same way');
SELECT recurring.set_calendar('bank', '{}') \gset
SELECT is(t.next('mid'), '2027-03-17 09:00', 'and runs only once');

CALL t.afresh();
SELECT recurring.schedule('alarm', '@manual', handler => 'mail'),
       recurring.schedule('call', '@manual', $$SELECT post('s3cret')$$, on_failure => 'alarm') \gset
CREATE PROCEDURE t.fails(error text) LANGUAGE sql AS $$
    SELECT recurring.run_now('call');
    SELECT recurring.fail(run_id, token, error) FROM recurring.claim('tester', handlers => '{}') $$;
CALL t.fails(E'refused\nDETAIL: 403\nCONTEXT: SQL statement "SELECT\npost(''s3cret'')"');
CALL t.fails('syntax error at or near "''s3cret''"');
SELECT results_eq($$SELECT args ->> 'error', args ? 'sql' OR args::text LIKE '%s3cret%' FROM recurring.runs
                    WHERE job = 'alarm' ORDER BY run_id$$,
                  $$VALUES (E'refused\nDETAIL: 403', false), ('syntax error', false)$$,
                  'on_failure gets neither the SQL nor what an error quotes of it');

SELECT * FROM finish();
ROLLBACK;
