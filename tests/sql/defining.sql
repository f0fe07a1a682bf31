-- Creating, changing and removing jobs.
\ir steps.psql

CALL t.hourly();
SELECT is(t.next(), '01:00', 'a new job starts from now');
SELECT job_id AS id, ctid AS place FROM recurring._jobs \gset
CALL t.go('05:30');
SELECT is(recurring.schedule('j', '0 * * * *', 'SELECT 1', time_zone => 'UTC'), :id::bigint, 'declaring again keeps the id');
SELECT is((SELECT (ctid, xmax)::text FROM recurring._jobs), (:'place'::tid, 0)::text, 'and neither writes nor locks');
SELECT is((SELECT count(*) FROM recurring.changes WHERE job = 'j'), 1::bigint, 'and records nothing');
SELECT is(recurring.export(), '{"j": {"schedule": "0 * * * *", "sql": "SELECT 1"}}', 'the defaults are those of schedule');

SELECT is(t.refusal(format('SELECT recurring.schedule(%s)', arguments)), expected, arguments) FROM (VALUES
    ($$'', '@daily', 'SELECT 1'$$, '22023 name'),
    ($$repeat('x', 501), '@daily', 'SELECT 1'$$, '22023 name'),
    ($$'0 3 * * *', 'VACUUM'$$, '22023 name'),
    ($$'x', '61 * * * *', 'SELECT 1'$$, '22023 schedule'),
    ($$'x', '@daily'$$, '22023 sql'),
    ($$'x', '@daily', ' -- nothing'$$, '22023 sql'),
    ($$'x', '@daily', 'SELECT ' || repeat('1', 1048576)$$, '22023 sql'),
    ($$'x', '@daily', 'SELECT 1', 'h'$$, '22023 handler'),
    ($$'x', '@daily', handler => ''$$, '22023 handler'),
    ($$'x', NULL, 'SELECT 1', after => 'j', after_all => '{j}'$$, '22023 after_all'),
    ($$'x', NULL, 'SELECT 1', after_all => '{}'$$, '22023 after_all'),
    ($$'x', NULL, 'SELECT 1', after_all => '{j,NULL}'$$, '22023 after_all'),
    ($$'x', NULL, 'SELECT 1', after_all => '{{j},{j}}'$$, '22023 after_all'),
    ($$'x', NULL, 'SELECT 1', after_all => '{j,none}'$$, '42704 after_all'),
    ($$'x', NULL, 'SELECT 1', after_all => '{j}', max_runs => 2$$, '22023 max_runs')) v(arguments, expected);
SELECT is(t.refusal(format($$SELECT recurring.schedule('x', '@daily', 'SELECT 1', %s => %s)$$, field, given)),
          code || ' ' || field, field || ' => ' || given) FROM (VALUES
    ('args', $$to_jsonb(repeat('x', 1048576))$$, '22023'), ('time_zone', $$'Mars/Base'$$, '22023'),
    ('start_at', $$'infinity'$$, '22023'), ('end_at', $$'2020-01-01', start_at => '2021-01-01'$$, '22023'),
    ('max_runs', '0', '22023'), ('missed', $$'never'$$, '22023'), ('missed', 'NULL', '22023'),
    ('grace', $$'-1s'$$, '22023'), ('grace', $$'0', missed => 'skip'$$, '22023'), ('overlap', $$'x'$$, '22023'),
    ('queue', $$''$$, '22023'), ('priority', 'NULL', '22023'), ('max_attempts', '0', '22023'),
    ('retry_delay', $$'-1s'$$, '22023'), ('timeout', $$'0'$$, '22023'), ('timeout', $$'200 years'$$, '22023'),
    ('timeout', $$'-1 year 360 days 1 second'$$, '22023'), ('comment', $$repeat('x', 70000)$$, '22023'),
    ('on_failure', $$repeat('x', 501)$$, '22023'),
    ('start_within', $$'0'$$, '22023'), ('start_within', $$'1 hour', jitter => '1 hour'$$, '22023'),
    ('pause_on_failure', 'NULL', '22023'), ('keep_history', $$'-1 day'$$, '22023'), ('after_all', $$'{j}'$$, '22023'),
    ('overlap', $$'replace', missed => 'all'$$, '22023'),
    ('jitter', $$'-1s'$$, '22023'), ('after', $$'j'$$, '22023'),
    ('except_calendar', $$'none'$$, '42704'), ('on_failure', $$'none'$$, '42704'), ('owner', $$'none'$$, '42704'),
    ('owner', $$'postgres'$$, '42501')) v(field, given, code);
SELECT is((SELECT count(*) FROM recurring.jobs), 1::bigint, 'a refused job is not stored');

CALL t.afresh();
SELECT recurring.schedule('j', '0 7 * * *', 'VACUUM', time_zone => 'Europe/Berlin', grace => '1 day') \gset
SELECT results_eq('SELECT time_zone, transactional, state, t.short(next_run_at), grace::text FROM recurring.jobs',
                  $$VALUES ('Europe/Berlin', false, 'active', '06:00', '24:00:00')$$, 'jobs shows what was derived');
UPDATE recurring.jobs SET sql = 'SELECT 1', priority = 5;
SELECT results_eq('SELECT transactional, priority, time_zone FROM recurring.jobs', $$VALUES (true, 5, 'Europe/Berlin')$$,
                  'UPDATE changes single settings, and derives again');
SELECT results_eq($$SELECT old_value, new_value, changed_by::text COLLATE "default" FROM recurring.changes WHERE action = 'updated'$$,
                  $$VALUES (jsonb '{"sql": "VACUUM", "priority": 100}', jsonb '{"sql": "SELECT 1", "priority": 5}', 'app')$$,
                  'and records the difference');
UPDATE recurring.jobs SET args = 'null';
SELECT is((SELECT args FROM recurring.jobs), 'null', 'JSON null is an argument');
SELECT is(t.refusal($$UPDATE recurring.jobs SET next_run_at = now()$$), '22023 next_run_at', 'the cursor is not a setting');
SELECT is(t.refusal($$UPDATE recurring.jobs SET schedule = 'x'$$), '22023 schedule', 'UPDATE has the same checks');
UPDATE recurring.jobs SET paused = true;
SELECT is((SELECT state FROM recurring.jobs), 'paused', 'UPDATE pauses');
DELETE FROM recurring.jobs;
SELECT is((SELECT string_agg(action, ' ' ORDER BY change_id) FROM recurring.changes WHERE job = 'j'),
          'created updated updated paused removed', 'every change is on record');

CALL t.afresh();
CALL t.hourly($$start_at => '2027-01-04 00:26Z'$$);
SELECT recurring.schedule('near', '26 * * * *', 'SELECT 1', start_at => '2027-01-04 00:26Z'),
       recurring.schedule('far', '20 * * * *', 'SELECT 1', start_at => '2027-01-04 00:20Z'),
       recurring.schedule('later', '0 * * * *', 'SELECT 1', start_at => '2027-01-04 09:00Z'),
       recurring.schedule('every', '10 minutes', 'SELECT 1'), recurring.schedule('now', sql => 'SELECT 1'),
       recurring.schedule('late', sql => 'SELECT 1', start_at => '2026-12-01Z'),
       recurring.schedule('ancient', sql => 'SELECT 1', start_at => '2020-01-01Z'),
       recurring.schedule('manual', ' @Manual', 'SELECT 1') \gset
SELECT is(t.next(job), expected, job) FROM (VALUES ('near', '00:26'), ('far', '01:20'), ('later', '09:00'),
    ('every', '00:30'), ('now', '00:30'), ('late', '2026-12-01 00:00'), ('ancient', 'finished'), ('manual', 'active')
) v(job, expected);
SELECT is(t.drain(), 'late 2026-12-01 00:00, near 00:26, every 00:30, now 00:30', 'what is due runs');
CALL t.go('00:35');
SELECT recurring.schedule('now', sql => 'SELECT 2', time_zone => 'Asia/Tokyo'),
       recurring.schedule('every', '600 SECONDS', 'SELECT 2', end_at => '2028-01-01'),
       recurring.schedule('late', sql => 'SELECT 1', start_at => '2027-01-04 03:00Z'),
       recurring.schedule('later', '0 * * * *', 'SELECT 1', start_at => '2027-01-04 02:00Z') \gset
SELECT is(t.next(job), expected, why) FROM (VALUES ('now', 'finished', 'another action revives nothing'),
    ('every', '00:40', 'another spelling keeps the anchor'), ('late', '03:00', 'a new start_at revives'),
    ('later', '02:00', 'a start can be brought forward')) v(job, expected, why);

CALL t.afresh();
CALL t.hourly($$missed => 'all'$$);
CALL t.go('03:30');
UPDATE recurring.jobs SET schedule = '15 * * * *';
SELECT is(t.next(), '04:15', 'a new schedule applies forward only');
SELECT is(t.drain(), 'j 01:00, j 02:00, j 03:00', 'after what the old one owed');
UPDATE recurring.jobs SET missed = 'latest';
CALL t.go('06:30');
UPDATE recurring.jobs SET time_zone = 'Asia/Kolkata';
SELECT is((t.drain(), t.skips(), t.next())::text, ('j 06:15', '04:15..05:15 changed', '06:45')::text, 'so does a new zone');
UPDATE recurring.jobs SET schedule = '* * * * * *', missed = 'all';
CALL t.go('12:00');
SELECT is(t.refusal($$UPDATE recurring.jobs SET schedule = '@daily'$$), '55000 name', 'too large a backlog is refused');

CALL t.afresh();
CALL t.hourly($$missed => 'all', max_attempts => 3$$);
SELECT t.tick('02:00'), t.claim() \gset
CALL t.go('04:00');
SELECT ok(recurring.unschedule('j') AND NOT recurring.unschedule('j'), 'unschedule says whether there was a job');
SELECT is(t.skips(), '03:00..04:00 removed', 'what was due is on record');
CALL t.hourly();
SELECT is((t.tick('05:00'), t.claim())::text, (0, '')::text, 'the new job waits for the run of the old one');
CALL t.fail();
SELECT is(t.drain(), 'j 05:00', 'and then goes on');
SELECT is(t.runs(), '01:00 failed, 02:00 cancelled, 05:00 succeeded', 'a running attempt was its last');
SELECT ok(recurring.unschedule(job_id), 'unschedule takes an id') FROM recurring.jobs;

SELECT recurring.configure('test_clock', 'off') \gset
SELECT is(t.refusal('SELECT recurring.tick()'), '55000 recurring.now', 'writing needs the test clock to be on');
SELECT is(t.refusal($$SELECT recurring.configure('keep_history', '90')$$), '22023 keep_history', 'a duration needs a unit');
SELECT is(t.refusal($$SELECT recurring.configure('colour', 'on')$$), '22023 setting', 'an unknown setting is refused');

CALL t.afresh();
SELECT recurring.schedule('j', '0 3 * * * Europe/Berlin', 'SELECT 1'), recurring.schedule('day', '1 day', 'SELECT 1'),
       recurring.schedule('once', NULL, 'SELECT 1', paused => true), t.drain() \gset
CALL t.go('00:35');
UPDATE recurring.jobs SET schedule = '0 4 * * *' WHERE name = 'j';
SELECT is(t.next(), '03:00', 'a new schedule with no zone keeps the old one''s');
UPDATE recurring.jobs SET schedule = '2 days' WHERE name = 'day';
SELECT is(t.next('day'), '2027-01-06 00:30', 'a changed interval counts from the job''s creation, and does not run at once');
UPDATE recurring.jobs SET end_at = '2028-01-01', time_zone = 'Asia/Tokyo' WHERE name = 'once';
SELECT recurring.resume('once') \gset
SELECT is(t.drain(), 'once 00:30', 'a paused one-off job outlasts a change of timing');

SELECT * FROM finish();
ROLLBACK;
