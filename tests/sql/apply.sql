-- apply, check_jobs and export.
\ir steps.psql

CREATE FUNCTION t.apply(jobs jsonb, dry_run boolean DEFAULT false) RETURNS text LANGUAGE sql
AS $$ SELECT string_agg(name || ' ' || action, ', ' ORDER BY name) FROM recurring.apply('s', jobs, dry_run) $$;
\set chain '{"a": {"after": "b", "sql": "SELECT 1"}, "b": {"after": "c", "handler": "h", "args": null, "timeout": "90 minutes"}, "c": {"schedule": {"time": ["09:00"]}, "sql": "SELECT 1", "time_zone": "Europe/Berlin", "start_at": "2027-02-01 09:00", "paused": true}}'

SELECT is(t.apply(:'chain', dry_run => true), 'a created, b created, c created', 'a dry run says what it would do');
SELECT is_empty('TABLE recurring.jobs', 'and does nothing');
SELECT is(t.apply(:'chain'), 'a created, b created, c created', 'a pipeline applies in any order');
SELECT is(t.next('c'), '2027-02-01 08:00', 'a time with no offset is in the job''s zone');
SET IntervalStyle = sql_standard;
SET DateStyle = 'German';
SELECT is(t.apply(recurring.export('s')), 'a unchanged, b unchanged, c unchanged', 'an export applies without a change');
SELECT is(recurring.export() -> 'b', :'chain'::jsonb -> 'b', 'and reads as it was written');
RESET IntervalStyle;
RESET DateStyle;
SELECT is(t.refusal(format('SELECT t.apply(%L)', jobs)), expected, jobs::text) FROM (VALUES
    (:'chain'::jsonb - 'c', '42704 after'), ('[]', '22023 jobs'), ('{"x": 1}', '22023 jobs'),
    ('{"x": {"sql": "SELECT 1", "retries": 1}}', '22023 retries'), ('{"x": {"sql": ["a"]}}', '22023 sql'),
    ('{"x": {"sql": "SELECT 1", "priority": "high"}}', '22023 priority'),
    ('{"x": {"sql": "SELECT 1", "timeout": 90}}', '22023 timeout'),
    ('{"x": {"sql": "SELECT 1", "timeout": "1h30"}}', '22023 timeout'),
    ('{"x": {"sql": "SELECT 1", "paused": "maybe"}}', '22023 paused'),
    ('{"x": {"sql": "SELECT 1", "start_at": "01/02/2027"}}', '22023 start_at'),
    ('{"x": {"sql": "SELECT 1", "after": "y"}, "y": {"sql": "SELECT 1", "after": "z"}, "z": {"sql": "SELECT 1", "after": "y"}}', '22023 after')
) v(jobs, expected);
SELECT results_eq($$SELECT name, field FROM recurring.check_jobs('s', '{"x": {}, "y": {"sql": "SELECT 1", "after": "x"}, "z": {"sql": "SELECT 1", "after": "w"}}')$$,
                  $$VALUES ('x', 'sql'), ('z', 'after')$$, 'check_jobs reports each job at fault');
SELECT is((SELECT count(*) FROM recurring.jobs), 3::bigint, 'all or nothing');

CALL t.hourly();
SELECT is(t.refusal($$SELECT t.apply('{"j": {"sql": "SELECT 1"}}')$$), '22023 name', 'a job of no source is not taken over');
UPDATE recurring.jobs SET source = 's' WHERE name = 'j';
\set hourly '{"j": {"schedule": "0 * * * *", "sql": "SELECT 1", "missed": "all"}}'
SELECT is(t.apply(:'hourly'), 'a removed, b removed, c removed, j updated', 'unless it is handed over');
SELECT t.tick('02:00') \gset
CALL t.go('03:30');
SELECT is(t.apply('{}'), 'j removed', 'an old agent removes a job');
CALL t.go('05:00');
SELECT is(t.apply(:'hourly'), 'j created', 'a new one brings it back');
SELECT is((t.drain(), t.skips())::text, ('j 01:00, j 02:00, j 03:00, j 04:00, j 05:00', '')::text, 'and nothing is lost');
SELECT t.apply('{}') \gset
CALL t.go('2027-01-05 05:30');
SELECT t.apply(:'hourly') \gset
SELECT is(t.next(), '2027-01-05 06:00', 'after a day it starts anew');

CALL t.afresh();
\set pair '{"a": {"schedule": "0 * * * *", "sql": "SELECT 1"}, "f": {"after": "a", "sql": "SELECT 1"}}'
SELECT t.apply(:'pair'), t.tick('01:00'), t.drain(), t.apply(:'pair'::jsonb - 'f'), t.tick('02:00'), t.drain(), t.apply(:'pair') \gset
SELECT is(t.drain(), 'f 02:00', 'a follower that comes back gets the run that it missed');
SELECT recurring.schedule('outside', after => 'f', sql => 'SELECT 1') \gset
SELECT is(t.refusal($$SELECT t.apply('{}')$$), '2BP01 name', 'apply removes no job that another names');

SELECT * FROM finish();
ROLLBACK;
