-- What is no reason for alarm, and what must not be forgotten.
\ir steps.psql

CREATE PROCEDURE t.watched() LANGUAGE plpgsql AS $$
BEGIN
    CALL t.afresh();
    PERFORM recurring.register('a', queues => '{default}', alive_for => '10 years'),
            recurring.schedule('tell', '@manual', 'SELECT 1', queue => 'news'),
            recurring.register('b', queues => '{news}', alive_for => '10 years');
    PERFORM recurring.configure('on_problem', 'tell');
    PERFORM t.drain();  -- it is told of the test clock
END $$;
CREATE FUNCTION t.levels() RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(concat_ws(' ', severity, problem, job), ', '), '') FROM recurring.health
    WHERE problem <> 'clock'
$$;
CREATE FUNCTION t.messages(since text) RETURNS bigint LANGUAGE sql
RETURN (SELECT count(*) FROM recurring.runs WHERE origin = 'on_problem' AND scheduled_for > t.at(since));
-- Works minute by minute, and each run of j takes some time. Returns the errors that health showed before any claim.
CREATE FUNCTION t.work(since text, until text, takes interval) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    instant timestamptz;
    errors text[] := '{}';
BEGIN
    FOR instant IN SELECT generate_series(t.at(since), t.at(until), '1 minute') LOOP
        PERFORM set_config('recurring.now', instant::text, false);
        PERFORM recurring.complete(run_id, t.token(run_id)) FROM recurring.runs
        WHERE state = 'running' AND (job = 'tell' OR started_at <= instant - takes);
        PERFORM recurring.tick();
        errors := errors || ARRAY(SELECT problem FROM recurring.health WHERE severity = 'error');
        PERFORM t.claim();
    END LOOP;
    RETURN array_to_string(errors, ', ');
END $$;

CALL t.watched();
SELECT recurring.schedule('j', '*/5 * * * *', 'SELECT 1') \gset
SELECT is(t.work('00:31', '01:30', '12 minutes'), '', 'a job that outlasts its period is no error');
SELECT is(t.messages('00:50'), 0::bigint, 'and no news, once that is usual for it');
SELECT t.work('01:31', '01:55', '1 day') \gset
SELECT is((t.levels(), t.messages('00:50'))::text, ('warning blocked j', 1)::text, 'but a run that hangs is');

CALL t.watched();
SELECT recurring.schedule('j', '*/10 * * * *', 'SELECT 1', missed => 'skip', grace => '1 minute') \gset
SELECT is(t.work('00:31', '01:01', '13 minutes'), '', 'nor is the occurrence that its own run made too late');

CALL t.watched();
SELECT recurring.schedule('j', '*/5 * * * *', 'SELECT 1', overlap => 'allow'), t.tick('00:35'), t.claim(),
       t.tick('00:40'), t.tick('00:45'), t.tick('00:46') \gset
SELECT is(t.levels(), 'error missed j', 'a long run excuses nothing where runs may overlap');

CALL t.watched();
SELECT recurring.schedule('j', '@daily', 'SELECT 1') \gset
CALL t.go('00:40');
SELECT recurring.unregister('a'), t.tick('00:40:30') \gset
SELECT is((t.levels(), t.messages('00:30'))::text, ('warning unserved j', 0)::text, 'a restart is a warning, and no news');
SELECT t.tick('00:41:30') \gset
SELECT is((t.levels(), t.messages('00:30'))::text, ('error unserved j', 1)::text, 'until it has taken a minute');
SELECT recurring.unregister('b') \gset
SELECT is(t.levels(), 'warning no_agent', 'the same holds for the last agent');
CALL t.go('00:42:30');
SELECT is(t.levels(), 'error no_agent', 'which is an error a minute later');

CALL t.watched();
SELECT count(recurring.schedule('n' || n, '0 1 * * *', 'SELECT 1', queue => 'q' || n % 2)) FROM generate_series(1, 8) n \gset
CALL t.go('02:00');
SELECT results_eq(
    $$SELECT problem, sum(total)::int
      FROM recurring._owner_health(current_user, t.at('02:00'), '{unserved,overdue}', NULL, 2, max_read => 3)
      GROUP BY 1 ORDER BY 1$$,
    $$VALUES ('overdue', 3), ('unserved', 3)$$, 'a look from within a tick stops counting at its limit');

CALL t.watched();
SELECT recurring.schedule('j', '* * * * *', handler => 'h'), t.tick('00:31'), t.claim(lease => '10 seconds'),
       t.last_run() AS lost \gset
SELECT t.tick('00:32'), t.drain(), t.tick('00:33'), t.drain(), t.tick('00:34'), t.drain() \gset
SELECT results_eq($$SELECT run_id, detail ~ 'done in part' FROM recurring.problems('failed')$$,
                  format('VALUES (%s::bigint, true)', :lost), 'later successes do not clear work that was left half done');
SELECT is((recurring.cancel(:lost), t.levels())::text, (true, '')::text, 'dismissing it does');

CALL t.watched();
SELECT recurring.set_queue('default', 1), recurring.schedule('j', '@yearly', 'SELECT 1', overlap => 'allow'),
       recurring.backfill('j', '2024-01-01', '2027-01-02'), t.claim() \gset
CALL t.go('01:30');
SELECT is(t.levels(), '', 'a backfill that is at work is not overdue');
CALL t.complete();
SELECT recurring.enqueue('SELECT 1', priority => 1), t.claim() \gset
SELECT is(t.levels(), '', 'nor one that has just had a turn');
CALL t.go('2027-01-07 01:30');
SELECT is(t.levels(), 'warning overdue j', 'but one that gets none is');

SELECT * FROM finish();
ROLLBACK;
