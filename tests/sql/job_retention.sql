-- A job's own keep_history, pruning some jobs only, and purging.
\ir steps.psql

CREATE FUNCTION t.kept(of_job text) RETURNS text LANGUAGE sql RETURN (
    SELECT coalesce(string_agg(t.short(scheduled_for), ', ' ORDER BY run_id), '') FROM recurring.runs WHERE job = of_job);
CREATE FUNCTION t.ticks() RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(t.short(ticked_at), ', ' ORDER BY tick_id) FROM recurring.ticks);
CREATE FUNCTION t.hours(first integer, last integer, failing text DEFAULT '') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    FOR hour IN first .. last LOOP
        PERFORM set_config('recurring.now', (t.at('00:00') + make_interval(hours => hour))::text, false), t.drain(failing);
    END LOOP;
END $$;

SELECT recurring.schedule('short', '0 * * * *', 'SELECT 1', missed => 'all'),
       recurring.schedule('twin', '0 * * * *', 'SELECT 1'), recurring.schedule('usual', '0 3,9 * * *', 'SELECT 1'),
       t.hours(1, 4, 'short 02:00'), recurring.pause('twin'), t.hours(5, 5), recurring.resume('twin'), t.hours(6, 9) \gset
UPDATE recurring.jobs SET keep_history = '90 minutes' WHERE name IN ('short', 'twin');
SELECT t.tick('09:10') \gset
SELECT is((t.kept('short'), t.kept('twin'), t.skips())::text, ('02:00, 08:00, 09:00', '08:00, 09:00', '')::text,
          'a job''s runs and skips go sooner, but not an unresolved failure');
SELECT is(t.kept('usual'), '03:00, 09:00', 'other jobs keep theirs');
SELECT is(t.ticks(), '02:00, 03:00, 08:00, 09:00', 'the ticks that made nothing else go too');
SELECT is(t.refusal($$SELECT recurring.backfill('short', t.at('07:00'), t.at('09:00'))$$), '22023 since', 'backfill knows what is gone');
SELECT is(recurring.backfill('usual', t.at('00:00'), t.at('09:00')), 0, 'for each job');
UPDATE recurring.jobs SET keep_history = '0' WHERE name = 'twin';
SELECT is((recurring.prune(), t.kept('twin'))::text, (1, '09:00')::text, 'prune follows it too, and the last run stays');

CALL t.afresh();
SELECT recurring.configure('keep_history', '2 hours'),
       recurring.schedule('long', '0 1-3 * * *', 'SELECT 1', keep_history => '1 day'),
       recurring.schedule('gone', '0 1-3 * * *', 'SELECT 1', keep_history => '1 day'),
       recurring.schedule('usual', '0 1-3 * * *', 'SELECT 1'), recurring.pause('long'), t.hours(1, 1), recurring.resume('long'),
       t.hours(2, 3), recurring.unschedule('gone'), t.hours(4, 9) \gset
SELECT is((t.kept('long'), t.skips(), t.kept('usual'))::text, ('02:00, 03:00', '01:00..01:00 paused', '03:00')::text, 'or they stay longer');
SELECT is(t.kept('gone'), '01:00, 02:00, 03:00', 'also after the job is removed');
SELECT is(recurring.prune('0'), 0::bigint, 'and against a prune of everything');
SELECT recurring.pause_all(), t.hours(10, 33) \gset
SELECT is((t.kept('long'), t.kept('gone'), t.skips())::text, ('03:00', '', '')::text, 'until their time is up');
SELECT is((SELECT string_agg(job, ' ' ORDER BY job) FROM recurring._prune_marks), 'long usual', 'nothing is left of the removed job');

CALL t.afresh();
SELECT recurring.schedule('x', '0 * * * *', 'SELECT 1', keep_history => '1 year'), recurring.schedule('y', '0 * * * *', 'SELECT 1'),
       recurring.schedule('z', '0 * * * *', 'SELECT 1'), recurring.enqueue('SELECT 1', key => 'k') AS keyed, t.hours(1, 3) \gset
SELECT is(recurring.prune(keep_rows => 4, jobs => '{x, y, none, x}'), 2::bigint, 'prune can count some jobs only');
SELECT is((t.kept('x'), t.kept('y'), t.kept('z'))::text, ('02:00, 03:00', '02:00, 03:00', '01:00, 02:00, 03:00')::text, 'and leaves the others alone');
SELECT is(recurring.prune('0', jobs => '{}'), 0::bigint, 'an empty list prunes nothing');
SELECT recurring.prune(keep_rows => 0) \gset
SELECT is((recurring.enqueue('SELECT 1', key => 'k'), t.drain())::text, (:keyed, '')::text, 'keep_rows frees no key');
SELECT recurring.prune('1 hour') \gset
SELECT isnt(recurring.enqueue('SELECT 1', key => 'k'), :keyed::bigint, 'age does');

CALL t.afresh();
-- The tables in which a text can be found.
CREATE FUNCTION t.traces(secret text) RETURNS text LANGUAGE sql RETURN (
    SELECT coalesce(string_agg(relname, ' ' ORDER BY relname), '') FROM pg_class
    WHERE relnamespace = 'recurring'::regnamespace AND relkind = 'r'
      AND strpos(query_to_xml(format('SELECT t::text FROM %s t', oid::regclass), false, false, '')::text, secret) > 0);
SELECT recurring.schedule('alarm', '@manual', 'SELECT 1'), recurring.schedule('other', '0 1 * * *', 'SELECT 1', on_failure => 'alarm'),
       recurring.schedule('user-7', '0 * * * *', handler => 'h', args => '"old secret"', on_failure => 'alarm'),
       t.hours(1, 1, '%r% 01:00'), recurring.configure('on_problem', 'alarm'), t.hours(2, 2, 'user%'), t.tick('02:10'),
       t.drain(), recurring.unschedule('user-7'),
       recurring.schedule('user-7', '0 * * * *', handler => 'h', args => '"new secret"', max_attempts => 2),
       recurring.run_now('user-7', '"a secret"'), t.hours(3, 3), t.tick('04:00'), recurring.run_now('user-7'), t.claim() \gset
SELECT ok(recurring.unschedule('user-7', purge => true), 'purge removes a job');
SELECT results_eq($$SELECT action, old_value, new_value FROM recurring.changes WHERE job = 'user-7'$$,
                  $$VALUES ('purged', NULL::jsonb, NULL::jsonb)$$, 'and records only that');
SELECT is((SELECT count(*) FROM recurring.heartbeat('tester', ARRAY(SELECT t.token(t.running())))), 1::bigint, 'a running attempt is told to stop');
SELECT recurring.fail(id, t.token(id), 'a secret error', 'secret output') FROM t.running() id \gset
SELECT t.tick('04:00') \gset
SELECT is((t.traces('secret'), t.traces('user-7'))::text, ('', '_changes')::text, 'once it has, nothing is left');
SELECT is((SELECT string_agg(concat(job, args ->> 'job'), ' ' ORDER BY job) FROM recurring.runs WHERE origin <> 'on_problem'),
          'alarmother other', 'other jobs keep their runs');
SELECT ok(recurring.unschedule('other') AND recurring.unschedule('other', purge => true) AND NOT recurring.unschedule('other', purge => true),
          'a job that was removed earlier can be purged too');
SELECT is(t.refusal($$SELECT recurring.unschedule('alarm', purge => true)$$), '2BP01 name', 'a job that on_problem names stays');
SELECT is(t.refusal($$SELECT recurring.configure('on_problem', 'none')$$), '42704 on_problem', 'which must name one');
SELECT recurring.configure('on_problem', NULL) \gset
SELECT ok(recurring.unschedule(job_id, purge => true), 'purge takes an id') FROM recurring.jobs;

CREATE PROCEDURE t.alarms() LANGUAGE plpgsql AS $$
BEGIN
    CALL t.afresh();
    PERFORM recurring.schedule('alarm', '@manual', 'SELECT 1'), recurring.schedule('other', '0 1 * * *', 'SELECT 1'),
            recurring.schedule('user-7', NULL, 'SELECT 1', start_at => t.at('01:00'), args => '"secret"', on_failure => 'alarm');
END $$;
CALL t.alarms();
SELECT recurring.configure('on_problem', 'other'), t.hours(1, 1, 'user%'), t.tick('01:10'), t.drain(),
       recurring.configure('on_problem', NULL), recurring.unschedule('user-7', purge => true), t.drain() \gset
SELECT is(t.traces('user-7'), '_changes', 'purge finds what a job was told that on_problem no longer names');
CALL t.alarms();
SELECT t.hours(1, 1, 'user%'), recurring.unschedule('user-7'), t.tick('01:30'), recurring.prune('0') \gset
SELECT is((recurring.unschedule('user-7', purge => true), t.traces('secret'))::text, (true, '')::text, 'and a report that has outlived the job''s own history');
CALL t.alarms();
SELECT recurring.configure('on_problem', 'alarm'), t.hours(1, 1, '%r% 01:00'), t.tick('01:10'),
       recurring.unschedule('user-7', purge => true), t.tick('01:12'), t.drain() \gset
SELECT ok(EXISTS (SELECT FROM recurring.runs WHERE state = 'succeeded' AND args @> '{"appeared": [{"job": "other"}]}'),
          'other jobs'' problems in a report that purge cancels are reported again');

CALL t.alarms();
SELECT t.hours(1, 1, 'user%'), t.tick('01:30'), recurring.prune('0') \gset
SELECT is(t.kept('user-7'), '01:00', 'a one-off job stays while its failure is unresolved');

CALL t.afresh();
CALL t.hourly($a$keep_history => '30 minutes'$a$);
SELECT t.tick('01:00'), t.tick('02:00'), t.hours(3, 5), t.tick('05:10') \gset
SELECT is((t.kept('j'), t.skips(), t.ticks())::text, ('05:00', '', '05:00')::text, 'a tick goes whose run a newer occurrence replaced');

CALL t.afresh();
SELECT recurring.configure('keep_history', '0') \gset
SELECT count(recurring.enqueue('SELECT 1', key => n::text)) FROM generate_series(1, 1000) n \gset
SELECT t.tick('00:40'), t.tick('00:40:01') \gset
SELECT ok(recurring.next_wake() > '30 seconds', 'the keys of waiting runs do not keep ticks busy');

SELECT * FROM finish();
ROLLBACK;
