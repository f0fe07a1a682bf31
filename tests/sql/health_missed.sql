-- Jobs that silently fail to run, and failures in numbers.
\ir steps.psql

CREATE PROCEDURE t.with_agent() LANGUAGE plpgsql AS $$
BEGIN
    CALL t.afresh();
    PERFORM recurring.register('a', alive_for => '10 years');
END $$;
CREATE FUNCTION t.detail(of_job text) RETURNS text LANGUAGE sql
RETURN (SELECT detail FROM recurring.problems(name => of_job));

CALL t.with_agent();
SELECT recurring.schedule('j', '*/5 * * * *', 'SELECT 1'), t.tick('00:35'), t.drain() \gset
SELECT count(t.tick(to_char(time '00:35' + n * interval '5 minutes', 'HH24:MI'))) FROM generate_series(1, 36) n \gset
SELECT is(t.health(), 'missed j', 'three hours behind full slots');
SELECT is(t.detail('j'), 'It missed its occurrences from 2027-01-04T00:40:00Z to 2027-01-04T03:30:00Z, and has not run since.',
          'with the whole range');
SELECT is((SELECT run_id FROM recurring.problems('missed')), t.last_run(), 'and the run that waits');
SELECT is((t.claim(), t.health())::text, ('j 03:35', '')::text, 'it clears as soon as a run starts');
CALL t.complete();
SELECT is((t.tick('03:37'), t.health())::text, (0, '')::text, 'and stays clear');
SELECT is((SELECT count(*) FROM recurring._skips WHERE unresolved), 0::bigint, 'the sweep leaves no suspect behind');

CALL t.with_agent();
SELECT recurring.schedule('j', '0 3 * * *', 'SELECT 1', missed => 'skip'), t.tick('2027-01-06 09:00') \gset
SELECT is(t.health(), 'missed j', 'three nights that were too late');
SELECT is((t.tick('2027-01-06 20:00'), t.health())::text, (0, 'missed j')::text, 'sweeps do not forget it');
SELECT recurring.configure('keep_history', '1 hour'), recurring.prune() \gset
SELECT is(t.health(), 'missed j', 'nor does pruning');
SELECT is((t.tick('2027-01-07 03:00'), t.drain(), t.health())::text, (1, 'j 2027-01-07 03:00', '')::text, 'until it next runs');

CALL t.with_agent();
CALL t.hourly($$start_within => '10 minutes'$$);
SELECT is((t.tick('01:30'), t.drain(), t.health()) ::text ~ 'missed j', true, 'an occurrence that start_within dropped');
SELECT recurring.unschedule('j') \gset
CALL t.hourly();
SELECT is(t.health(), '', 'a new job of the same name has missed nothing');

CALL t.with_agent();
SELECT recurring.schedule('j', '1 second', 'SELECT 1'), t.tick('00:30:05') \gset
SELECT is((t.skips() <> '', t.health())::text, (true, '')::text, 'a few seconds behind is no alarm');
SELECT recurring.pause('j'), t.tick('02:00'), recurring.schedule('old', sql => 'SELECT 1', start_at => '2020-01-01Z') \gset
SELECT is(t.health(), '', 'nor is a paused job, or a one-off job that was declared long after its time');

CALL t.with_agent();
CALL t.hourly($$overlap => 'replace'$$);
-- An hour passes, the worker stops the run that was replaced, and it starts the new one.
CREATE FUNCTION t.outlast(hour text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM t.tick(hour), t.claim();
    CALL t.fail();
    PERFORM t.claim();
    RETURN t.health();
END $$;
SELECT t.tick('01:00'), t.claim() \gset
SELECT is(ARRAY[t.outlast('02:00'), t.outlast('03:00'), t.outlast('04:00')], '{"", "", replaced j}', 'a job that is replaced every time');
CALL t.complete();
SELECT is((t.tick('05:00'), t.health())::text, (1, '')::text, 'until a run finishes');

CALL t.with_agent();
SELECT recurring.schedule('a', '* * * * *', 'SELECT 1', missed => 'all', end_at => t.at('01:00')),
       recurring.schedule('z', '0 1 * * *', 'SELECT 1'), t.tick('01:00'), t.drain('%') \gset
SELECT results_eq($$SELECT job, run_count, problem_count FROM recurring.problems('failed')$$,
                  $$VALUES ('a', 30::bigint, 1::bigint), ('z', 1, 1)$$, 'thirty failures are one row, and hide no other');
SELECT matches(t.detail('a'), '^30 runs have failed', 'it says how many');
SELECT lives_ok(substring(hint FROM 'SELECT [^;]*'), 'its hint can be pasted') FROM recurring.problems(name => 'a');
SELECT is(t.health(), 'failed z', 'and retries them all');

CALL t.with_agent();
SELECT recurring.enqueue('SELECT 1') AS first, recurring.enqueue(handler => 'mail'), recurring.enqueue(handler => 'mail'),
       t.drain('%') \gset
SELECT results_eq($$SELECT job, run_count FROM recurring.problems('failed')$$, $$VALUES (NULL::text, 2::bigint), (NULL, 1)$$,
                  'enqueued runs fail in one row for each handler');
SELECT lives_ok(substring(hint FROM 'SELECT [^;]*'), 'with a hint') FROM recurring.problems('failed') WHERE run_count = 2;
SELECT is((recurring.cancel(:first), t.health())::text, (true, '')::text, 'until retried or dismissed');

CALL t.afresh();
SELECT count(recurring.schedule('n' || n, '0 1 * * *', 'SELECT 1')) FROM generate_series(1001, 2005) n \gset
CALL t.go('02:00');
SELECT is((SELECT problem FROM recurring.health LIMIT 1), 'no_agent', 'the cause comes before its effects');
SELECT results_eq($$SELECT count(job), count(*), sum(problem_count) FROM recurring.health WHERE problem = 'overdue'$$,
                  $$VALUES (1000::bigint, 1001::bigint, 1005::numeric)$$, 'a flood is cut short, and counted in full');
SELECT is((SELECT count(*) FROM recurring.problems('overdue', max_jobs => NULL)), 1005::bigint, 'problems lists them all');
SELECT is_empty($$SELECT name FROM recurring.jobs WHERE name NOT IN (SELECT job FROM recurring.health WHERE job IS NOT NULL)
                  AND NOT EXISTS (SELECT FROM recurring.problems('overdue', name))$$, 'or finds one that health left out');
SELECT is(t.refusal($$SELECT * FROM recurring.problems('fialed')$$), '22023 problem', 'a misspelt problem is not "all is well"');
SELECT is(t.refusal($$SELECT * FROM recurring.problems(owner => 'nobody')$$), '42704 owner', 'nor is a misspelt owner');
SELECT is(t.refusal($$SELECT * FROM recurring.problems(max_jobs => 0)$$), '22023 max_jobs', 'nor a limit of none');

CALL t.with_agent();
SELECT recurring.set_queue('default', max_running => 1), recurring.enqueue('SELECT 1'), recurring.enqueue('SELECT 2'), t.claim() \gset
CALL t.go('01:00');
SELECT matches((SELECT detail FROM recurring.problems('overdue')), 'the queue "default" runs only 1 at a time', 'a full queue is named');
SELECT recurring.set_queue('default', 1, paused => true) \gset
SELECT is(t.health(), 'paused_queue', 'a paused one is the only finding');
SELECT lives_ok(rtrim(hint, '.'), 'its hint') FROM recurring.problems('paused_queue');
SELECT results_eq('SELECT max_running, paused FROM recurring.queues', 'VALUES (1, false)', 'resumes it, and keeps the limit');

CALL t.with_agent();
SELECT recurring.schedule('busy', '1 second', 'SELECT 1', missed => 'all', overlap => 'allow'),
       recurring.schedule('calm', '1 minute', 'SELECT 1', missed => 'all', overlap => 'allow'), t.tick('00:40') \gset
SELECT count(recurring.complete(run_id, token)) FROM recurring.claim('a', 1000) \gset
SELECT results_eq($$SELECT job, detail ~ '9[0-9]% of it comes from the job "busy"' FROM recurring._find_large_history(current_user, 200000)$$,
                  $$VALUES ('busy', true)$$, 'a large history names the job that makes it');
SELECT recurring.prune(keep_rows => 10) \gset
SELECT is_empty($$SELECT FROM recurring._find_large_history(current_user, 200000)$$, 'pruning cures it, though the files keep their size');

SELECT * FROM finish();
ROLLBACK;
