-- after_all, on a diamond: a, then b and c, then d.
\ir steps.psql

CREATE FUNCTION t.joins() RETURNS text LANGUAGE sql RETURN (
    SELECT coalesce(string_agg(concat_ws(' ', job, t.short(scheduled_for), state, succeeded, missing), ', ' ORDER BY scheduled_for), '')
    FROM recurring.joins);
CREATE FUNCTION t.stuck() RETURNS text LANGUAGE sql RETURN (
    SELECT coalesce(string_agg(concat_ws(' ', job, t.short(scheduled_for), missing), ', '), '')
    FROM (SELECT j.name AS job, s.scheduled_for, s.stuck AS missing FROM recurring._jobs j, recurring._stuck_instants(j, recurring._now(), NULL) s) s);
CREATE FUNCTION t.step() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    got text;
BEGIN
    PERFORM recurring.tick();
    got := t.claim(1);
    CALL t.complete();
    PERFORM recurring.tick();
    RETURN got;
END $$;
CREATE FUNCTION t.failed() RETURNS bigint LANGUAGE sql RETURN (SELECT max(run_id) FROM recurring.runs WHERE state = 'failed');

SELECT recurring.schedule('a', '0 * * * *', 'SELECT 1'), recurring.schedule('b', after => 'a', sql => 'SELECT 1', priority => 1),
       recurring.schedule('c', after => 'a', sql => 'SELECT 1'), recurring.schedule('d', after_all => '{c,b,c}', sql => 'SELECT 1') \gset
SELECT results_eq($$SELECT after_all::text COLLATE "default", description COLLATE "default", state FROM recurring.jobs WHERE name = 'd'$$,
                  $$VALUES ('{b,c}', 'After all of b, c', 'active')$$, 'after_all is a set');
SELECT is((SELECT followers FROM recurring.jobs WHERE name = 'a'), '{b,c}', 'a job shows its followers');
SELECT is(t.drain(), '', 'a join is no one-off job');

CALL t.go('01:00');
SELECT is((t.step(), t.step())::text, ('a 01:00', 'b 01:00')::text, 'one branch has succeeded');
SELECT is((t.joins(), t.stuck())::text, ('d 01:00 waiting {b} {c}', '')::text, 'the join can be seen to wait');
SELECT is((t.drain(), t.joins())::text, ('c 01:00, d 01:00', '')::text, 'and runs once when the other has');
SELECT is_empty('TABLE recurring._arrivals', 'nothing is left of the wait');

CALL t.go('02:00');
SELECT is(t.drain('c %'), 'a 02:00, b 02:00, c 02:00', 'it does not run after a failure');
SELECT is((t.joins(), t.stuck())::text, ('d 02:00 stuck {b} {c}', 'd 02:00 {c}')::text, 'and is reported');
SELECT is(recurring.backfill('d', t.at('00:00'), t.at('02:00')), 0, 'a backfill of the join needs both too');
SELECT recurring.retry(t.failed()) \gset
SELECT is(t.joins(), 'd 02:00 waiting {b} {c}', 'after a retry it waits again');
SELECT is(t.drain(), 'c 02:00, d 02:00', 'and goes on');

CALL t.go('03:00');
SELECT t.drain('b %') \gset
CALL t.go('04:00');
SELECT is(t.drain(), 'a 04:00, b 04:00, c 04:00, d 04:00', 'a stuck instant holds up no later one');
SELECT is((t.joins(), t.stuck())::text, ('d 03:00 stuck {c} {b}', '')::text, 'and is reported only until then');
SELECT is((recurring.backfill('b', t.at('00:00'), t.at('04:00')), t.drain())::text, (1, 'b 03:00, d 03:00')::text,
          'a backfill of the missing job lets it go on');

SELECT is((recurring.backfill('b', t.at('04:00'), t.at('04:00'), rerun => true), t.drain(), t.joins())::text,
          (1, 'b 04:00', '')::text, 'running one branch again gives no second run');
SELECT is((recurring.backfill('a', t.at('04:00'), t.at('04:00'), rerun => true), t.drain())::text,
          (1, 'a 04:00, b 04:00, c 04:00, d 04:00')::text, 'running all of them again does');
SELECT is((recurring.backfill('d', t.at('04:00'), t.at('04:00'), rerun => true), t.drain())::text, (1, 'd 04:00')::text,
          'and so does a backfill of the join');

CALL t.go('05:00');
SELECT t.step(), t.step(), t.claim() \gset
CALL t.complete();
SELECT is((recurring.backfill('d', t.at('05:00'), t.at('05:00')), t.drain())::text, (0, 'd 05:00')::text,
          'a backfill just before the tick doubles nothing');

CALL t.go('06:00');
SELECT t.step(), t.step(), recurring.schedule('e', after_all => '{b,c}', sql => 'SELECT 1') \gset
SELECT is(t.drain(), 'c 06:00, d 06:00, e 06:00', 'a success from before the join was created counts');

CALL t.go('07:00');
SELECT recurring.unschedule('e'), t.drain('c %') \gset
UPDATE recurring.jobs SET after_all = '{b}' WHERE name = 'd';
SELECT is(t.drain(), 'd 07:00', 'taking the missing job out of the list lets the join go on');
UPDATE recurring.jobs SET after_all = '{b,c}' WHERE name = 'd';

SELECT is(t.refusal($$UPDATE recurring.jobs SET schedule = NULL, after = 'd' WHERE name = 'a'$$), '22023 after', 'a cycle through a join is refused');
SELECT is(t.refusal($$UPDATE recurring.jobs SET after_all = '{b,d}' WHERE name = 'd'$$), '22023 after_all', 'the shortest too');
SELECT is(t.refusal($$SELECT recurring.unschedule('c')$$), '2BP01 name', 'a job that a join names stays');
SELECT is(t.refusal($$SELECT recurring.apply('s', '{"x": {"sql": "SELECT 1", "after_all": ["a", "y"]}, "y": {"sql": "SELECT 1", "after": "x"}}')$$),
          '22023 after_all', 'apply finds a cycle that a first job leads into');
SELECT results_eq($$SELECT name, field FROM recurring.check_jobs('s', '{"w": {}, "x": {"sql": "SELECT 1", "after_all": ["a", "w"]},
                    "y": {"sql": "SELECT 1", "after_all": ["a", "none"]}, "z": {"sql": "SELECT 1", "after_all": "a"}}')$$,
                  $$VALUES ('w', 'sql'), ('z', 'after_all'), ('y', 'after_all')$$, 'check_jobs blames the right jobs');
DELETE FROM recurring.jobs;
SELECT is_empty('TABLE recurring._links', 'removing the jobs leaves no link');

CALL t.afresh();
\set roots '{"hourly": {"schedule": "0 * * * *", "sql": "SELECT 1"}, "slow": {"schedule": "0 */2 * * *", "sql": "SELECT 1", "missed": "all"}}'
\set join '{"d": {"after_all": ["hourly", "slow"], "sql": "SELECT 1"}}'
SELECT count(*) FROM recurring.apply('s', :'roots'::jsonb || :'join') \gset
CALL t.go('01:00');
SELECT is((t.drain(), t.stuck())::text, ('hourly 01:00', 'd 01:00 {slow}')::text, 'an instant that one schedule never names is reported');
CALL t.go('02:00');
SELECT recurring.pause('slow'), t.drain() \gset
SELECT is(t.joins(), 'd 01:00 stuck {hourly} {slow}, d 02:00 waiting {hourly} {slow}', 'one that it has yet to reach is waited for');
SELECT count(*) FROM recurring.apply('s', :'roots') \gset
SELECT recurring.resume('slow'), t.drain() \gset
SELECT count(*) FROM recurring.apply('s', :'roots'::jsonb || :'join') \gset
SELECT is(t.drain(), 'd 02:00', 'a join that a deploy removed and brought back misses nothing');
SELECT recurring.pause('slow'), t.tick('04:00'), t.drain() \gset
CALL t.go('05:00');
SELECT recurring.prune('1 minute') \gset
SELECT is(t.joins(), 'd 04:00 waiting {hourly} {slow}', 'pruning removes the stuck, and keeps the waiting');

CREATE PROCEDURE t.pair(leaders_keep interval DEFAULT NULL, join_keeps interval DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL t.afresh();
    PERFORM recurring.schedule(name, '0 * * * *', 'SELECT 1', missed => 'all', keep_history => leaders_keep) FROM unnest('{b,c}'::text[]) name;
    PERFORM recurring.schedule('d', after_all => '{b,c}', sql => 'SELECT 1', keep_history => join_keeps);
END $$;

CALL t.pair(join_keeps => '0');
SELECT t.tick('02:00'), t.drain(), recurring.prune(), recurring.backfill('b', t.at('01:00'), t.at('01:00'), rerun => true) \gset
SELECT is((t.drain(), t.joins())::text, ('b 01:00', '')::text, 'a join whose run has been pruned does not run again');
CALL t.pair();
SELECT t.tick('02:00'), t.drain(), recurring.prune('0', jobs => '{c}'), recurring.backfill('b', t.at('01:00'), t.at('01:00'), rerun => true) \gset
SELECT is((t.drain(), t.joins())::text, ('b 01:00', '')::text, 'and is not stuck for a leader whose run has been');

CALL t.pair();
SELECT t.tick('02:00'), t.drain('c 01:00'), t.tick('02:30'), recurring.prune('0'), recurring.retry(t.failed()) \gset
SELECT is(t.drain(), 'c 01:00, d 01:00', 'a join can go on for as long as the failure that holds it up is unresolved');
CALL t.pair(join_keeps => '1 day');
SELECT t.tick('01:00'), recurring.cancel(t.last_run()), t.drain(), recurring.prune('0') \gset
SELECT is(t.joins(), 'd 01:00 stuck {b} {c}', 'and for as long as its own keep_history');

CALL t.pair();
SELECT t.tick('01:00'), t.drain('c %') \gset
UPDATE recurring.jobs SET after_all = NULL, after = 'b' WHERE name = 'd';
SELECT is((t.drain(), (SELECT count(*) FROM recurring._arrivals))::text, ('d 01:00', 0)::text, 'a join that becomes a plain follower goes on');

CALL t.pair();
SELECT t.tick('01:00'), t.step(), t.claim() \gset
CALL t.complete();
-- A leader whose snapshot is older than the join leaves no arrival, and wakes nothing.
DELETE FROM recurring._arrivals WHERE leader = 'c';
DELETE FROM recurring._wakeups WHERE job = 'd';
SELECT t.tick('01:05') \gset
SELECT is(t.drain(), 'd 01:00', 'a sweep finds a join that its last leader did not know of');

CREATE FUNCTION t.problem() RETURNS text LANGUAGE sql RETURN (
    SELECT regexp_replace(detail, 'run \d+', 'run N') FROM recurring.problems('stuck_join'));

CALL t.pair();
SELECT t.tick('01:00'), t.drain(), t.tick('01:10'), recurring.run_now('b') \gset
SELECT is((t.drain(), t.joins(), t.problem())::text, ('b 01:10', '', NULL)::text, 'a run of one branch by hand makes no join stuck');
SELECT t.tick('02:00'), t.drain('c %'), t.tick('02:10'), recurring.run_now('c'), t.drain() \gset
SELECT is(t.joins(), 'd 02:00 stuck {b} {c}', 'nor does one of a failed branch');
SELECT is(t.problem(), 'Its run for 2027-01-04T02:00:00Z waits for "c", and run N of "c" failed: boom', 'which hides no failure');
SELECT is((SELECT run_id FROM recurring.problems('stuck_join')), t.failed(), 'and the problem names the failed run');

CALL t.afresh();
SELECT recurring.schedule('a', '0 * * * *', 'SELECT 1'), recurring.schedule('b', after => 'a', sql => 'SELECT 1'),
       recurring.schedule('b2', after => 'b', sql => 'SELECT 1'), recurring.schedule('c', after => 'a', sql => 'SELECT 1'),
       recurring.schedule('d', after_all => '{b2,c}', sql => 'SELECT 1'), recurring.run_now('b') \gset
SELECT is((t.drain(), t.joins())::text, ('b 00:30, b2 00:30', '')::text, 'the steps after a run by hand make none stuck');
SELECT t.tick('00:40'), recurring.run_now('a'), t.drain('c %'), recurring.retry(t.failed()) \gset
SELECT is(t.drain(), 'c 00:40, d 00:40', 'a whole pipeline that is run by hand reaches its join, also after a retry');
SELECT t.tick('01:00'), t.drain('b %') \gset
SELECT is(t.problem(), 'Its run for 2027-01-04T01:00:00Z waits for "b2", and run N of "b" failed: boom', 'the cause may lie further up');
SELECT t.tick('01:30'), recurring.prune('0'), recurring.retry(t.failed()) \gset
SELECT is(t.drain(), 'b 01:00, b2 01:00, d 01:00', 'and pruning keeps what its retry needs');

CALL t.pair();
SELECT t.tick('2027-01-10 06:00'), t.drain('c %') \gset
SELECT is((SELECT run_count FROM recurring.problems('stuck_join')), 150::bigint, 'each stuck occurrence is counted');

CALL t.afresh();
SELECT count(recurring.schedule('s' || n, '0 * * * *', 'SELECT 1', priority => n)) FROM generate_series(1, 121) n \gset
SELECT recurring.schedule('d', after_all => array_agg(name), sql => 'SELECT 1') FROM recurring.jobs \gset
SELECT t.tick('01:00'), t.claim(120) \gset
CALL t.complete();
SELECT t.drain('%'), t.tick('02:00'), t.claim(120) \gset
CALL t.complete();
SELECT is(t.stuck(), 'd 01:00 {s121}', 'a newer occurrence that waits hides no stuck one, however wide the join');

CALL t.pair();
UPDATE recurring.jobs SET jitter = '20 minutes', max_attempts = 2, priority = 200 WHERE name = 'c';
SELECT t.tick('01:30'), t.step() \gset
SELECT is(t.joins(), 'd 01:00 waiting {b} {c}', 'a run that jitter has moved is waited for');
SELECT is((t.drain('c %'), t.joins())::text, ('c 01:00', 'd 01:00 waiting {b} {c}')::text, 'and so is one that will be tried again');

SELECT * FROM finish();
ROLLBACK;
