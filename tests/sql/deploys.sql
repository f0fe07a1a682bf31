-- Deploys and rollbacks that change a pipeline, move a job, pause it or edit its interval.
\ir steps.psql

CREATE FUNCTION t.apply(sources jsonb) RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(name || ' ' || action, ', ' ORDER BY name), '') FROM recurring.apply_sources(sources)
    WHERE action <> 'unchanged'
$$;
-- A source in which the first job is hourly, and each of the others follows the one before it.
CREATE FUNCTION t.chain(VARIADIC names text[]) RETURNS text LANGUAGE sql AS $$
    SELECT t.apply(jsonb_build_object('s', jsonb_object_agg(name, jsonb_strip_nulls(jsonb_build_object(
        'sql', 'SELECT 1', 'missed', 'all', 'after', names[place - 1], 'schedule', CASE WHEN place = 1 THEN '@hourly' END)))))
    FROM unnest(names) WITH ORDINALITY n(name, place)
$$;
CREATE PROCEDURE t.step() LANGUAGE plpgsql AS $$ BEGIN PERFORM recurring.tick(), t.claim(1); CALL t.complete(); END $$;
CREATE FUNCTION t.paused() RETURNS boolean LANGUAGE sql RETURN (SELECT paused FROM recurring.jobs WHERE name = 'j');
CREATE FUNCTION t.successes(name text) RETURNS bigint LANGUAGE sql
RETURN (SELECT count(*) FROM recurring.runs WHERE job = name AND state = 'succeeded');

SELECT t.chain('extract', 'check', 'invoice'), t.chain('extract', 'invoice'), t.tick('05:00'), t.drain() \gset
SELECT t.chain('extract', 'check', 'invoice'), t.drain() \gset
SELECT is((t.successes('check'), t.successes('invoice'))::text, '(5,5)', 'a step that returns catches up, and doubles no later one');
SELECT is((recurring.backfill('extract', t.at('05:00'), t.at('05:00'), rerun => true), t.drain())::text,
          (1, 'extract 05:00, check 05:00, invoice 05:00')::text, 'a rerun still goes all the way');
SELECT t.chain('extract', 'check', 'audit', 'invoice') \gset
SELECT is((recurring.backfill('audit', t.at('01:00'), t.at('01:00')), t.drain())::text, (1, 'audit 01:00')::text,
          'a backfill of a new step repeats nothing after it');
SELECT recurring.backfill('extract', t.at('02:00'), t.at('02:00'), rerun => true), t.drain('audit %') \gset
SELECT recurring.retry(max(run_id)) FROM recurring.runs \gset
SELECT is(t.drain(), 'audit 02:00, invoice 02:00', 'a rerun goes on after a retry');

CALL t.afresh();
SELECT t.chain('extract', 'check', 'invoice'), t.tick('01:00') \gset
CALL t.step();
SELECT t.chain('extract', 'invoice') \gset
SELECT is(t.drain(), 'invoice 01:00', 'a rollback while the removed step is queued lets the next one run');
SELECT t.chain('extract', 'check', 'invoice') \gset
SELECT is(t.drain(), 'check 01:00', 'and only once');
SELECT t.tick('02:00'), t.drain('check %'), t.chain('extract', 'invoice') \gset
SELECT is(t.drain(), 'invoice 02:00', 'so does one after it has failed');
SELECT t.chain('extract', 'check', 'invoice'), t.tick('03:00') \gset
CALL t.step();
SELECT t.chain('extract', 'verify', 'sign', 'invoice') \gset
SELECT is(t.drain(), 'verify 03:00, sign 03:00, invoice 03:00', 'an occurrence under way passes through the new steps');
SELECT t.tick('04:00'), t.chain('fetch', 'invoice') \gset
SELECT is((t.drain(), t.skips())::text, ('', '04:00..04:00 changed')::text, 'one that cannot go on is recorded as skipped');
SELECT t.tick('04:01') \gset
SELECT is_empty('TABLE recurring._owed_runs', 'and nothing stays owed');

CALL t.afresh();
SELECT recurring.register('a', alive_for => '1 year'), t.chain('a', 'b'), recurring.schedule('c', after => 'a', sql => 'SELECT 1', paused => true),
       recurring.schedule('join', after_all => '{b,c}', sql => 'SELECT 1'), t.tick('01:00'), t.drain() \gset
SELECT t.chain('a', 'b', 'x', 'y'), recurring.schedule('join', after_all => '{b,c,y}', sql => 'SELECT 1'), recurring.tick() \gset
SELECT is(t.health(), '', 'after one tick, a waiting join that has gained a branch is not stuck');
SELECT recurring.resume('c') \gset
SELECT is(t.drain(), 'c 01:00, x 01:00, y 01:00, join 01:00', 'and the occurrence passes through that branch');
SELECT t.tick('01:10'), recurring.run_now('b'), t.drain() \gset
SELECT recurring.schedule('join', after_all => '{b,y}', sql => 'SELECT 1') \gset
SELECT is((t.drain(), t.skips())::text, '("","")', 'an earlier run_now of one branch does not set off a join that loses the others');

CALL t.afresh();
SELECT t.chain('a', 'b', 'c'), t.tick('01:00') \gset
CALL t.step();
CALL t.step();
SELECT t.chain('a', 'c', 'b') \gset
SELECT is(t.drain(), 'c 01:00', 'steps that change places each run once');

CALL t.afresh();
SELECT t.chain('z', 'a') \gset
CALL t.go('01:30');
SELECT t.chain('new', 'a', 'z') \gset
SELECT is((t.drain(), t.skips())::text, ('z 01:00', '01:00..01:00 changed')::text,
          'an occurrence is under way once it is due, also before a tick has enqueued it');

CALL t.afresh();
SELECT t.chain('a'), t.tick('01:00'), t.claim(), recurring.cancel(t.last_run()) \gset
SELECT recurring.release(t.last_run(), t.token(t.last_run()), started => false), t.chain('b'), t.tick('01:10'), t.chain('a') \gset
SELECT is(t.runs(), '01:00 cancelled', 'a run that someone has cancelled does not come back with its job');

\set j '{"j": {"schedule": "@hourly", "sql": "SELECT 1", "missed": "all"}}'
CREATE FUNCTION t.move(first text, second text, together boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    job CONSTANT jsonb := '{"j": {"schedule": "@hourly", "sql": "SELECT 1", "missed": "all"}}';
BEGIN
    CALL t.afresh();
    PERFORM t.apply(jsonb_build_object(first, job)), recurring.pause('j'), t.tick('02:00');
    PERFORM t.apply(jsonb_build_object(first, '{}'::jsonb)) WHERE NOT together;
    PERFORM t.apply(jsonb_build_object(first, '{}'::jsonb, second, job));
    RETURN (SELECT (source, paused, t.skips(), (SELECT count(DISTINCT job_id) FROM recurring.changes))::text FROM recurring.jobs);
END $$;
SELECT is(t.move(first, second, together), (second, true, '', 1)::text, format('a job moves from %s to %s as it is', first, second))
FROM (VALUES ('a', 'b', true), ('b', 'a', true), ('a', 'b', false)) v(first, second, together);
SELECT is(t.apply(jsonb_build_object('a', :'j'::jsonb)), 'j updated', 'a rollback takes it back, also without the other source');
SELECT is((recurring.resume('j'), t.drain())::text, (NULL, 'j 01:00, j 02:00')::text, 'and it has kept what it is owed');
SELECT is(t.refusal(format('SELECT t.apply(%L)', jsonb_build_object('c', :'j'::jsonb))), '22023 name', 'a stranger cannot take it');
SELECT is(t.refusal(format('SELECT t.apply(%L)', jsonb_build_object('a', :'j'::jsonb, 'b', :'j'::jsonb))), '22023 name',
          'nor can two sources have it at once');

CALL t.afresh();
SELECT t.chain('a'), t.chain('a', 'b', 'c', 'd'), recurring.configure('on_problem', 'c') \gset
SELECT is(t.refusal($$SELECT t.chain('a', 'b')$$), '2BP01 name', 'new jobs may not drop the one that on_problem names');
SELECT is(t.chain('a'), 'b kept, c kept, d removed', 'a rollback keeps it, with all that it needs');
SELECT recurring.configure('on_problem', NULL) \gset
SELECT is(t.chain('a'), 'b removed, c removed', 'until nothing names it');

CALL t.afresh();
\set v1 '{"s": {"j": {"schedule": "@hourly", "sql": "SELECT 1"}}}'
\set v2 '{"s": {"j": {"schedule": "@hourly", "sql": "SELECT 1", "paused": true}}}'
SELECT is((t.apply(:'v2'), t.apply(:'v1'), t.paused())::text, ('j created', 'j updated', false)::text, 'a declared pause goes with its version');
SELECT recurring.pause('j'), t.apply(:'v2'), t.apply(:'v1') \gset
SELECT ok(t.paused(), 'an operator''s pause from before it survives');
SELECT recurring.resume('j'), t.apply(:'v2'), recurring.pause('j'), t.apply(:'v1') \gset
SELECT ok(t.paused(), 'and so does one from during it');
SELECT recurring.resume('j'), t.apply(:'v2') \gset
UPDATE recurring.jobs SET priority = 1;
SELECT ok(t.paused(), 'an edit by hand ends no declared pause');

CREATE FUNCTION t.take_turns(schedules text[]) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    CALL t.afresh();
    FOR turn IN 0..143 LOOP
        CALL t.go((t.at('00:33') + turn * interval '10 minutes')::timestamp::text);
        PERFORM t.drain(), recurring.schedule('j', schedules[turn % 2 + 1], 'SELECT 1');
    END LOOP;
    RETURN t.successes('j');
END $$;
SELECT cmp_ok(t.take_turns(schedules), '>=', 23::bigint, format('%s in turn for a day run at least hourly', schedules))
FROM (VALUES ('{1 hour, 30 minutes}'::text[]), ('{30 minutes, 1 hour}')) v(schedules);
CALL t.afresh();
SELECT recurring.schedule('j', '1 hour', 'SELECT 1'), t.tick('01:30'), t.tick('01:50'), recurring.schedule('j', '2 hours', 'SELECT 1') \gset
SELECT is(t.next(), '03:30', 'an edited interval counts from the last occurrence');

SELECT * FROM finish();
ROLLBACK;
