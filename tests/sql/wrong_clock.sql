-- A clock that is wrong for a moment costs no history and no key, and leaves nothing behind.
\ir steps.psql

CREATE FUNCTION t.days(number numeric) RETURNS void LANGUAGE sql
AS $$ SELECT set_config('recurring.now', (t.at('02:00') + number * interval '24 hours')::text, false) $$;
-- Ticks and works at some days from the start, twice each, so that a sweep comes in between.
CREATE FUNCTION t.visit(VARIADIC numbers numeric[]) RETURNS void LANGUAGE sql
AS $$ SELECT t.days(number + later), t.drain() FROM unnest(numbers) WITH ORDINALITY n(number, i), unnest('{0, 0.002}'::numeric[]) later ORDER BY i, later $$;
CREATE FUNCTION t.old_runs() RETURNS bigint LANGUAGE sql
RETURN (SELECT count(*) FROM recurring.runs WHERE finished_at BETWEEN t.at('00:00') AND t.at('01:59'));
CREATE FUNCTION t.in_future() RETURNS text LANGUAGE sql RETURN (
    SELECT coalesce(string_agg(DISTINCT what, ' '), '') FROM (
        SELECT 'ticks', ticked_at FROM recurring.ticks UNION ALL SELECT 'changes', changed_at FROM recurring.changes
        UNION ALL SELECT 'skips', greatest(recorded_at, last_occurrence) FROM recurring.skips
        UNION ALL SELECT 'runs', greatest(enqueued_at, started_at, finished_at) FROM recurring.runs
        UNION ALL SELECT 'attempts', greatest(started_at, finished_at) FROM recurring.attempts
        UNION ALL SELECT 'keys', aged_from FROM recurring._keys UNION ALL SELECT 'wakeups', wake_at FROM recurring._wakeups
    ) r(what, instant) WHERE instant > recurring._now());
CREATE PROCEDURE t.begin() LANGUAGE plpgsql AS $$
BEGIN
    CALL t.afresh();
    CALL t.hourly($a$keep_history => '1 day'$a$);
    PERFORM recurring.schedule('once', NULL, 'SELECT 1', start_at => t.at('2027-01-14 00:00')),
            recurring.schedule('early', NULL, 'SELECT 1', start_at => t.at('00:40')), recurring.enqueue('SELECT 1', key => 'k');
    CALL t.go('01:00');
    PERFORM t.drain();
END $$;

CREATE FUNCTION t.jumps(title text, VARIADIC numbers numeric[]) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    keyed bigint;
BEGIN
    CALL t.begin();
    keyed := recurring.enqueue('SELECT 1', key => 'k');
    PERFORM t.visit(VARIADIC numbers);
    PERFORM recurring.enqueue('SELECT 2', key => 'ahead'), recurring.enqueue('SELECT 3'), t.drain('2%'),
            recurring.schedule('meanwhile', NULL, 'SELECT 1', start_at => t.at('02:20'));
    RETURN NEXT is(t.drain(), 'meanwhile 02:20', title || ': a one-off job of the true present is not dropped');
    PERFORM t.visit(0.02);
    RETURN NEXT is(t.old_runs(), 3::bigint, title || ' cost no history');
    RETURN NEXT is(recurring.enqueue('SELECT 1', key => 'k'), keyed, title || ' cost no key');
    RETURN NEXT is(t.in_future(), '', title || ' leave nothing in the future');
    PERFORM recurring.schedule('new', NULL, 'SELECT 1', start_at => t.at('02:30'));
    RETURN NEXT is((t.drain(), t.next(), t.next('once'))::text, ('new 02:30', '03:00', 'finished')::text, title || ': jobs go on');
END $$;
SELECT t.jumps('200 days', 200);
SELECT t.jumps('two jumps and back', 200, 0.01, 200);
SELECT t.jumps('two jumps in a row', 200, 400);

CALL t.begin();
SELECT recurring.schedule('trim', '@yearly', $$SELECT recurring.prune('30 days')$$), t.days(365), recurring.tick() \gset
SELECT recurring.execute(run_id, token) FROM recurring.claim('tester', 10) WHERE job = 'trim' \gset
SELECT is((t.old_runs(), (SELECT state FROM recurring.runs WHERE job = 'trim'))::text, '(3,succeeded)', 'a job that prunes is as careful');
CALL t.complete();
SELECT t.visit(366, 368) \gset
SELECT is((SELECT count(*) FROM recurring.runs WHERE job IS NULL), 1::bigint, 'a long outage puts pruning off');
SELECT t.visit(369.1) \gset
SELECT is(t.old_runs(), 0::bigint, 'for four days');

CALL t.begin();
SELECT t.visit(200, 400), recurring.prune(), t.tick('02:10'), recurring.schedule('new', NULL, 'SELECT 1', start_at => t.at('02:20')) \gset
SELECT is(t.next('new'), '02:20', 'pruning by hand under a wrong clock drops no later one-off job');

CALL t.begin();
SELECT recurring.configure('keep_history', '10 days'), t.visit(7, 14, 21, 28, 35) \gset
SELECT is(t.old_runs(), 0::bigint, 'an agent that runs once a week still prunes');

CALL t.begin();
UPDATE recurring.jobs SET keep_history = NULL WHERE name = 'j';
SELECT t.visit(2, 4, 5) \gset
SELECT array_agg((run_id, finished_at)::text ORDER BY run_id) AS before FROM recurring.runs \gset
SELECT t.visit(-200) \gset
SELECT is((SELECT array_agg((run_id, finished_at)::text ORDER BY run_id) FROM recurring.runs), :'before',
          'a clock that falls far behind runs nothing, and rewrites nothing');
SELECT t.visit(5.01, 7, 9, 11) \gset
SELECT is(t.old_runs(), 3::bigint, 'and costs no history later');

CALL t.afresh();
CALL t.hourly();
SELECT recurring.pause('j', until => t.at('2027-01-10 00:00')), recurring.tick(),
       recurring.schedule('punctual', NULL, 'SELECT 1', start_at => t.at('05:00'), missed => 'skip'),
       recurring.schedule('queued', NULL, 'SELECT 1', start_at => t.at('06:00')), t.days(200), recurring.tick(),
       recurring.schedule('now', NULL, 'SELECT 1'), recurring.schedule('rule', 'FREQ=WEEKLY', 'SELECT 1', paused => true),
       t.tick('03:00') \gset
SELECT is((SELECT t.short(paused_until) FROM recurring.jobs WHERE name = 'j'), '2027-01-10 00:00', 'a pause that the wrong clock ended holds again');
SELECT is((t.next('punctual'), t.next('queued'), t.next('rule'), t.skips())::text, ('05:00', '06:00', '2027-01-11 03:00', '01:00..03:00 paused')::text,
          'one-off jobs that did not run get their times back, and an RRULE its anchor');
SELECT is(t.drain(), 'now 03:00', 'one that was to run at once does');

CREATE FUNCTION t.short_jump(title text, days numeric) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    keyed bigint;
BEGIN
    CALL t.begin();
    UPDATE recurring.jobs SET keep_history = '2 hours' WHERE name = 'j';
    keyed := recurring.enqueue('SELECT 1', key => 'k');
    PERFORM recurring.configure('keep_history', '2 hours'), t.visit(days, 0.02);
    RETURN NEXT is((t.old_runs(), recurring.enqueue('SELECT 1', key => 'k'), t.in_future(), t.next())::text, (3, keyed, '', '03:00')::text,
                   title || ' cost nothing with a short keep_history');
END $$;
SELECT t.short_jump('6 hours', 0.25);
SELECT t.short_jump('2 days', 2);

CALL t.afresh();
CALL t.hourly($a$keep_history => '0', missed => 'all'$a$);
SELECT t.tick('03:00'), t.drain(), recurring.prune(), t.tick('00:40') \gset
CALL t.go('04:00');
SELECT is(t.drain(), 'j 04:00', 'a clock that falls back repeats no occurrence that has been pruned');

CALL t.begin();
SELECT t.visit(200, 200.1), recurring.prune('0', jobs => '{j}'), t.visit(0.02, 0.1) \gset
SELECT is(t.refusal($$SELECT recurring.backfill('j', t.at('03:00'), t.at('04:00'))$$), 'accepted', 'pruning by hand under a wrong clock bars no later backfill');

CALL t.afresh();
CALL t.hourly();
SELECT t.tick('2027-07-05 00:00'), recurring.schedule('rule', 'FREQ=YEARLY;BYMONTH=2', 'SELECT 1') \gset
SELECT lives_ok($$SELECT t.tick('2027-01-30 00:00')$$, 'a job that cannot be repaired stops no tick');

SELECT * FROM finish();
ROLLBACK;
