-- The list of job options agrees with the public signatures, and an edit of each option takes effect by every way in.
\ir steps.psql

CREATE VIEW t.signature AS
SELECT a.name, a.type::regtype, pg_get_function_arg_default(p.oid, a.n::integer) AS default_value
FROM pg_proc p, unnest(p.proargnames, p.proargtypes::oid[]) WITH ORDINALITY a(name, type, n)
WHERE p.oid = 'recurring.schedule'::regproc AND a.name NOT IN ('name', 'paused', 'owner');
CREATE FUNCTION t.evaluate(expression text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format('SELECT (%s)::text', expression) INTO result;
    RETURN result;
END $$;

SELECT set_eq('SELECT name FROM recurring._options()', 'SELECT name COLLATE "default" FROM t.signature',
              'the options are those of schedule');
SELECT is(t.evaluate(format('%L::%s', o.default_value #>> '{}', s.type)), t.evaluate(s.default_value), name || ' has one default')
FROM recurring._options() o JOIN t.signature s USING (name);

-- For each option: a new value, and how the job must differ from the usual one to take it.
CREATE TABLE t.edits (option text, value jsonb, before jsonb);
INSERT INTO t.edits (option, value) VALUES
    ('schedule', '"5 * * * *"'), ('sql', '"SELECT 2"'), ('args', '{"a": null}'), ('time_zone', '"Asia/Tokyo"'),
    ('start_at', '"2027-02-01T09:00:00Z"'), ('end_at', '"2028-02-01T09:00:00Z"'), ('max_runs', '7'), ('missed', '"all"'),
    ('grace', '"90 seconds"'), ('overlap', '"skip"'), ('queue', '"heavy"'), ('priority', '-3'), ('max_attempts', '4'),
    ('retry_delay', '"2 days"'), ('timeout', '"1 hour"'), ('rerun_lost', 'false'), ('transactional', 'false'),
    ('jitter', '"10 minutes"'), ('except_calendar', '"bank"'), ('on_failure', '"a"'), ('comment', '"It''s new"'),
    ('start_within', '"3 hours"'), ('pause_on_failure', 'true'), ('keep_history', '"7 days"'), ('succeed_within', '"2 days"');
INSERT INTO t.edits (option, value, before) VALUES
    ('handler', '"new"', '{"sql": null, "handler": "old"}'), ('after', '"b"', '{"schedule": null, "after": "a"}'),
    ('after_all', '["a", "b"]', '{"schedule": null, "after_all": ["a"]}');
SELECT set_eq('SELECT option FROM t.edits', 'SELECT name FROM recurring._options()', 'each option has an edit here');

CREATE FUNCTION t.literal(value jsonb) RETURNS text LANGUAGE sql
RETURN quote_literal(CASE WHEN jsonb_typeof(value) = 'array' THEN translate(value::text, '[]', '{}') ELSE value #>> '{}' END);

CREATE FUNCTION t.edit(edit t.edits, way text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    before jsonb := jsonb_strip_nulls('{"schedule": "0 * * * *", "sql": "SELECT 1"}' || coalesce(edit.before, '{}'));
    change jsonb := jsonb_build_object(edit.option, edit.value);
    assignment text := format('%I = %s', edit.option, t.literal(edit.value));
    title text := format('%s through %s: ', edit.option, way);
BEGIN
    PERFORM recurring.unschedule('j');
    PERFORM recurring.apply(NULL, jsonb_build_object('j', before));
    CASE way
    WHEN 'apply' THEN
        PERFORM recurring.apply(NULL, jsonb_build_object('j', before || change));
    WHEN 'schedule' THEN
        EXECUTE (SELECT format($q$SELECT recurring.schedule('j', %s)$q$, string_agg(format('%I => %s', key, t.literal(value)), ', '))
                 FROM jsonb_each(before || change));
    WHEN 'UPDATE' THEN
        EXECUTE format($q$UPDATE recurring.jobs SET %s WHERE name = 'j'$q$, assignment);
    END CASE;
    RETURN NEXT is(t.evaluate(format($q$SELECT %s FROM recurring.jobs WHERE name = 'j'$q$, assignment)), 'true', title || 'jobs shows it');
    RETURN NEXT is(recurring.export() -> 'j', before || change, title || 'export has it');
    RETURN NEXT is((SELECT new_value FROM recurring.changes ORDER BY change_id DESC LIMIT 1), change, title || 'it is on record');
    RETURN NEXT is((SELECT action FROM recurring.apply(NULL, jsonb_build_object('j', before || change))), 'unchanged',
                   title || 'saying it again changes nothing');
END $$;

SET client_min_messages = error;  -- a and b never fall due together
SELECT recurring.set_calendar('bank', '{}'), recurring.schedule('a', '@manual', 'SELECT 1'),
       recurring.schedule('b', '@manual', 'SELECT 1') \gset
SELECT t.edit(e, way) FROM t.edits e, unnest('{schedule, apply, UPDATE}'::text[]) way;

CREATE FUNCTION t.reruns() RETURNS boolean LANGUAGE sql RETURN (SELECT rerun_lost FROM recurring.jobs WHERE name = 'r');
CREATE FUNCTION t.reruns(arguments text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($q$SELECT recurring.schedule('r', '@manual', %s)$q$, arguments);
    RETURN t.reruns();
END $$;
SELECT is(t.reruns(arguments), expected, 'rerun_lost for ' || arguments) FROM (VALUES
    ($$'SELECT 1'$$, true), ($$'VACUUM'$$, false), ($$'VACUUM', max_attempts => 2$$, true), ($$handler => 'h'$$, false),
    ($$handler => 'h', transactional => true$$, true), ($$'SELECT 1', rerun_lost => false$$, false),
    ($$handler => 'h', rerun_lost => true$$, true), ($$handler => 'h'$$, false)) v(arguments, expected);
UPDATE recurring.jobs SET max_attempts = 3 WHERE name = 'r';
SELECT is(t.reruns(), true, 'an edit derives it again');
UPDATE recurring.jobs SET max_attempts = 1, rerun_lost = true WHERE name = 'r';
SELECT is(t.reruns(), true, 'unless it sets it, even to the value that was in force');
UPDATE recurring.jobs SET rerun_lost = NULL WHERE name = 'r';
SELECT is((t.reruns(), t.reruns($$handler => 'h', rerun_lost => false$$))::text, '(f,f)', 'NULL has it derived');
UPDATE recurring.jobs SET max_attempts = 3 WHERE name = 'r';
SELECT is(t.reruns(), false, 'a value that was given outlasts edits');

CALL t.afresh();
SELECT count(*) FROM recurring.apply('s', '{
    "none": {"schedule": "0 3 * * *", "sql": "SELECT 1", "default_time_zone": "Asia/Tokyo"},
    "own": {"schedule": "0 3 * * *", "sql": "SELECT 1", "default_time_zone": "Asia/Tokyo", "time_zone": "UTC"},
    "text": {"schedule": "0 3 * * * Europe/Oslo", "sql": "SELECT 1", "default_time_zone": "Asia/Tokyo"}}') \gset
SELECT is((SELECT string_agg(time_zone, ' ' ORDER BY name) FROM recurring.jobs), 'Asia/Tokyo UTC Europe/Oslo',
          'a default zone gives way to the job''s own');
SELECT is(recurring.duration('90 min'), interval '90 minutes', 'duration reads as apply does');
SELECT is(t.refusal($$SELECT recurring.duration('90', 'since')$$), '22023 since', 'and names the field');

SELECT * FROM finish();
ROLLBACK;
