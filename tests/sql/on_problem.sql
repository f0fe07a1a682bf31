-- configure('on_problem', job): one message when problems appear, and one when they clear.
\ir steps.psql

CREATE PROCEDURE t.watched() LANGUAGE plpgsql AS $$
BEGIN
    CALL t.afresh();
    PERFORM recurring.register('a', alive_for => '10 years'), recurring.schedule('tell', '@manual', 'SELECT 1');
    PERFORM recurring.configure('on_problem', 'tell');
    PERFORM t.drain();  -- it is told of the test clock
END $$;
CREATE FUNCTION t.listed(problems jsonb) RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(concat_ws(' ', p ->> 'problem', p ->> 'job'), ', ') FROM jsonb_array_elements(problems) p);
-- Each message after the first, as "time +appeared -cleared".
CREATE FUNCTION t.told() RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(concat_ws(' ', t.short(scheduled_for), '+' || t.listed(args -> 'appeared'),
                                         '-' || t.listed(args -> 'cleared')), '; ' ORDER BY run_id), '')
    FROM recurring.runs WHERE origin = 'on_problem' AND scheduled_for > t.at('00:30')
$$;
-- Works through some time in steps, failing the runs that match a pattern.
CREATE PROCEDURE t.live(since text, until text, step interval, failing text DEFAULT '') LANGUAGE plpgsql AS $$
DECLARE
    instant timestamptz;
BEGIN
    FOR instant IN SELECT generate_series(t.at(since), t.at(until), step) LOOP
        PERFORM set_config('recurring.now', instant::text, false);
        PERFORM t.drain(failing);
    END LOOP;
END $$;

CALL t.watched();
SELECT recurring.schedule('j', '1 second', 'SELECT 1', missed => 'all') \gset
CALL t.live('00:30:01', '00:33', '1 second', 'j %');
UPDATE recurring.jobs SET missed = 'latest' WHERE name = 'j';
CALL t.live('00:33:01', '00:35:30', '1 second');
SELECT is(t.told(), '00:31 +failed j; 00:34 -failed j', 'a job that fails every second gives two messages');
SELECT results_eq(
    $$SELECT args - 'appeared', args #>> '{appeared,0,detail}' LIKE '%failed: boom', args #> '{appeared,0}' ?& '{severity,hint,run_id}'
      FROM recurring.runs WHERE origin = 'on_problem' AND scheduled_for = t.at('00:31')$$,
    $$VALUES ('{"cleared": [], "appeared_count": 1, "cleared_count": 0, "open_count": 2}'::jsonb, true, true)$$,
    'with both lists, and the rows of health in them');

CALL t.watched();
SELECT recurring.schedule('j', '@manual', 'SELECT 1'), recurring.run_now('j'), t.drain('j %') \gset
CALL t.live('00:31', '00:50', '1 minute', 'tell 00:31');
SELECT is(t.told(), '00:31 +failed j; 00:46 +failed j', 'a message that failed is sent again, and causes none about itself');

CALL t.watched();
SELECT recurring.schedule('j', '@manual', 'SELECT 1'), recurring.run_now('j'), t.drain('j %') \gset
CALL t.live('00:31', '00:33', '1 minute', 'tell %');
SELECT recurring.enqueue('SELECT 1'), t.drain('%') \gset
CALL t.live('00:34', '00:36', '1 minute');
SELECT is(t.told(), '00:31 +failed j; 00:34 +failed j, failed', 'or sooner, with the next news');

CALL t.watched();
SELECT count(recurring.schedule('n' || n, '@yearly', handler => 'h')) FROM generate_series(1, 150) n \gset
SELECT recurring.register('a', handlers => '{}', alive_for => '10 years'), t.tick('00:31') \gset
SELECT results_eq($$SELECT jsonb_array_length(args -> 'appeared'), (args ->> 'appeared_count')::int FROM recurring.runs WHERE state = 'queued'$$,
                  $$VALUES (100, 150)$$, 'a flood is one message of bounded size');
SELECT recurring.configure('on_problem', NULL), recurring.register('a', alive_for => '10 years'), t.tick('00:40') \gset
SELECT is((SELECT count(*) FROM recurring.runs WHERE state = 'queued'), 1::bigint, 'switched off, it says no more');

CALL t.watched();
SELECT t.tick('2028-01-01 00:00'), t.tick('00:40'), recurring.enqueue('SELECT 1'), t.drain('00:40'), t.tick('00:42') \gset
SELECT is(t.told(), '00:42 +failed', 'a clock that was ahead does not silence it');

CALL t.watched();
SELECT recurring.schedule('j', '@manual', 'SELECT 1'), recurring.run_now('j'), t.drain('j %') \gset
CALL t.live('00:31', '00:31', '1 minute');
SELECT recurring.configure('on_problem', NULL), t.tick('00:33'), recurring.configure('on_problem', 'tell'), t.tick('00:35'),
       t.drain() \gset
SELECT is(t.told(), '00:31 +failed j; 00:35 +failed j, clock', 'switched on again, it starts afresh');

CALL t.watched();
UPDATE recurring.jobs SET overlap = 'allow' WHERE name = 'tell';
SELECT recurring.schedule(name, '@manual', 'SELECT 1') FROM unnest('{j,k}'::text[]) name \g /dev/null
SELECT recurring.run_now('j'), t.drain('j %'), t.tick('00:31'), t.claim(), t.last_run() AS slow \gset
SELECT recurring.run_now('k') \gset
SELECT recurring.fail(run_id, token, 'boom') FROM recurring.claim('tester') \g /dev/null
SELECT t.tick('00:32'), t.claim() \gset
SELECT recurring.complete(t.last_run(), t.token(t.last_run())), t.tick('00:33'), recurring.fail(:slow, t.token(:slow), 'boom') \gset
CALL t.live('00:34', '01:10', '1 minute');
SELECT is(t.told(), '00:31 +failed j; 00:32 +failed k; 00:48 +failed j', 'a message that fails after a later one has succeeded is sent again');

CALL t.watched();
SELECT recurring.schedule('j', '@manual', 'SELECT 1'), recurring.run_now('j') AS failure, t.drain('j %') \gset
CALL t.live('00:31', '00:31', '1 minute');
SELECT recurring.cancel(:failure) \gset
CALL t.live('00:32', '01:10', '1 minute', 'tell 00:32');
SELECT is(t.told(), '00:31 +failed j; 00:32 -failed j; 00:47 -failed j', 'so is one that says that a problem has cleared');

CALL t.watched();
SELECT recurring.schedule('j', '@manual', 'SELECT 1'), recurring.run_now('j'), t.drain('j %') \gset
CALL t.live('00:31', '00:33', '1 minute', 'tell %');
SELECT recurring.retry(t.last_run()) \gset
CALL t.live('00:34', '01:10', '1 minute');
SELECT is(t.told(), '00:31 +failed j', 'but not one that was retried with success');

CALL t.watched();
SELECT recurring.schedule(name, '@hourly', sql, pause_on_failure => true)
FROM (VALUES ('fine', 'SELECT 1'), ('raises', $a$DO $b$ BEGIN PERFORM 1 / 0, 'hunter2'; END $b$$a$),
             ('misspelt', $$SELECT 1 'hunter2'$$)) j(name, sql) \g /dev/null
SELECT recurring.schedule('join', after_all => '{fine,raises}', sql => $$SELECT 'hunter2'$$),
       recurring.enqueue($$SELECT missing('hunter2')$$), t.tick('01:00') \gset
CREATE PROCEDURE t.execute_all() LANGUAGE plpgsql AS $$
DECLARE
    attempt record;
    context text;
BEGIN
    FOR attempt IN SELECT * FROM recurring.claim('tester', 9) LOOP
        BEGIN
            EXECUTE attempt.sql;
            PERFORM recurring.complete(attempt.run_id, attempt.token);
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
            PERFORM recurring.fail(attempt.run_id, attempt.token, SQLERRM || E'\nCONTEXT: ' || context);
        END;
    END LOOP;
END $$;
CALL t.execute_all();
CALL t.live('01:01', '01:03', '1 minute');
SELECT is((SELECT count(*) FROM recurring.runs WHERE error LIKE '%hunter2%'), 2::bigint, 'errors quote the SQL');
SELECT matches(t.told(), 'failed.*stuck_join join', 'and are reported');
SELECT is_empty($$SELECT args FROM recurring.runs WHERE job = 'tell' AND args::text LIKE '%hunter2%'$$, 'without it');

SELECT * FROM finish();
ROLLBACK;
