-- previous_scheduled_for, the anchor of a stored RRULE, and occurrences that start_within rules out.
\ir steps.psql

CREATE TABLE t.seen (job text, since timestamptz, until timestamptz);
CREATE FUNCTION t.job(name text, schedule text, after_all text[] DEFAULT NULL) RETURNS bigint LANGUAGE sql
RETURN recurring.schedule(name, schedule, after_all => after_all, missed => 'all', sql => format(
    'INSERT INTO t.seen VALUES (%L, recurring.previous_scheduled_for(), recurring.scheduled_for())', name));
-- Runs all that is due, and says which period each run saw.
CREATE FUNCTION t.periods() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM t.seen;
    LOOP
        PERFORM recurring.tick();
        PERFORM recurring.execute(run_id, token) FROM recurring.claim('tester');
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN (SELECT string_agg(format('%s %s..%s', job, t.short(since), t.short(until)), ', ' ORDER BY until, job) FROM t.seen);
END $$;

SELECT is(recurring.previous_scheduled_for(), NULL, 'outside a job there is none');
SELECT t.job('a', '0 1,2,6 * * *'), t.job('b', NULL, '{a}'), t.job('c', '0 */6 * * *'), t.job('d', NULL, '{b,c}'), t.job('once', NULL) \gset
CALL t.go('02:00');
SELECT is(t.periods(), 'once ..00:30, a 2027-01-03 06:00..01:00, b 2027-01-03 06:00..01:00, a 01:00..02:00, b 01:00..02:00',
          'each run covers its own period, and a follower that of the first job');
CALL t.go('06:00');
UPDATE recurring.jobs SET schedule = '30 7 * * *' WHERE name = 'a';
SELECT is(t.periods(), 'a 02:00..06:00, b 02:00..06:00, c 00:00..06:00, d 00:00..06:00',
          'by the schedule that named it; after two first jobs, the longer period');
SELECT recurring.backfill('c', '2026-12-31 18:00Z', '2026-12-31 18:00Z'), recurring.run_now('a') \gset
SELECT is(t.periods(), 'c 2026-12-31 12:00..2026-12-31 18:00, a 02:00..06:00, b 02:00..06:00', 'also in a backfill');
DELETE FROM recurring.jobs;
SELECT is(t.short(recurring.previous_scheduled_for(min(run_id))), '00:00', 'a finished run can be asked about')
FROM recurring.runs WHERE job = 'c';

CREATE FUNCTION t.previous(schedule text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring.unschedule('p'), recurring.schedule('p', schedule, 'SELECT 1', except_calendar => 'bank');
    PERFORM recurring.run_now('p');
    RETURN t.short(recurring.previous_scheduled_for(t.last_run()));
END $$;
SELECT recurring.set_calendar('bank', '{2027-01-01}') \gset
SELECT is(t.previous(schedule), expected, schedule) FROM (VALUES
    ('* * * * * *', '05:59:59'), ('90 minutes', '04:30'), ('0 9 * * mon-fri', '2026-12-31 09:00'),
    ('0 0 29 2 * Asia/Tokyo', '2024-02-28 15:00'), ('FREQ=DAILY', NULL), ('@manual', NULL),
    (E'DTSTART:20200106T080000Z\nRRULE:FREQ=WEEKLY;INTERVAL=2', '2026-12-28 08:00')) v(schedule, expected);

CALL t.afresh();
SELECT recurring.schedule('j', 'FREQ=WEEKLY;INTERVAL=2;BYDAY=TH', 'SELECT 1'),
       recurring.schedule('twice', 'FREQ=DAILY;COUNT=2', 'SELECT 1', start_at => t.at('09:00'), missed => 'all') \gset
SELECT is(t.next(), '2027-01-07 00:30', 'an RRULE is anchored at creation');
CALL t.go('2027-01-12 00:00');
SELECT is((t.drain(), t.next('twice'))::text, ('twice 09:00, twice 2027-01-05 09:00, j 2027-01-07 00:30', 'finished')::text, 'or at start_at');
SELECT is((SELECT action FROM recurring.apply(NULL, recurring.export() - 'twice')), 'unchanged', 'declaring it again changes nothing');
UPDATE recurring.jobs SET schedule = 'FREQ=WEEKLY;INTERVAL=2;BYDAY=TH,FR' WHERE name = 'j';
SELECT is(t.next(), '2027-01-21 00:30', 'and an edit keeps the fortnight');

CALL t.afresh();
CALL t.hourly($$missed => 'all', start_within => '90 minutes'$$);
CALL t.go('05:30');
SELECT is(t.pending(), '04:00, 05:00', 'pending leaves out what is too late to start');
SELECT is((t.drain(), t.skips())::text, ('j 04:00, j 05:00', '01:00..03:00 late')::text, 'and a tick skips it as one range');

CALL t.afresh();
SELECT is(recurring.last_succeeded_for(), NULL, 'outside a job there is no last success');
SELECT recurring.schedule('j', '0 * * * *', $$INSERT INTO t.seen VALUES ('j', recurring.last_succeeded_for(), recurring.scheduled_for())$$),
       t.tick('01:00') \gset
SELECT is(t.periods(), 'j ..01:00', 'nor is there one before the first');
SELECT t.tick('02:00'), t.drain('%'), t.tick('05:00') \gset
SELECT is(t.periods(), 'j 01:00..05:00', 'a period from the last success covers what failed or was missed');
SELECT t.tick('05:20'), recurring.run_now('j') \gset
SELECT is((t.periods(), t.tick('06:00'), t.periods())::text, ('j 05:00..05:20', 1, 'j 05:20..06:00')::text, 'a run by hand makes no overlap');
SELECT recurring.backfill('j', t.at('03:00'), t.at('03:00')) \gset
SELECT is((t.periods(), t.tick('07:00'), t.periods())::text, ('j 01:00..03:00', 1, 'j 06:00..07:00')::text,
          'a backfill looks back from its own time, and moves the next period nowhere');
SELECT t.tick('08:00'), t.drain('%'), t.tick('08:30'), recurring.prune('0'), t.tick('09:00') \gset
SELECT is((t.runs(), t.periods())::text, ('08:00 failed, 09:00 queued', 'j 07:00..09:00')::text, 'pruning does not forget the last success');
SELECT is(t.short(recurring.last_succeeded_for(t.last_run())), '07:00', 'a finished run can be asked about');
SELECT is(recurring.last_succeeded_for(recurring.enqueue('SELECT 1')), NULL, 'a run with no job has none');

SELECT * FROM finish();
ROLLBACK;
