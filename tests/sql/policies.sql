-- missed, overlap, max_runs, end_at, jitter and pauses: what a tick makes of occurrences.
\ir steps.psql

CALL t.hourly();
SELECT is(t.tick('00:59:59'), 0, 'nothing before its time');
CALL t.go('04:10');
SELECT is(t.pending(), '04:00', 'pending applies "latest"');
SELECT is((t.tick('04:10'), t.tick('04:10'), t.pending())::text, (1, 0, '')::text, 'one tick consumes it');
SELECT is(t.skips(), '01:00..03:00 missed', 'the others are on record');
SELECT results_eq('SELECT agent, enqueued FROM recurring.ticks', $$VALUES ('tester', 1)$$, 'as is the tick that did something');
SELECT is((t.tick('05:00'), t.runs())::text, (1, '05:00 queued')::text, 'a newer occurrence replaces a queued run');
SELECT is(t.skips(), '01:00..03:00 missed, 04:00..04:00 missed', 'which is skipped');
SELECT is((SELECT run_count FROM recurring.jobs), 1::bigint, 'and not counted');
SELECT recurring.enqueue('SELECT 1', run_at => t.at('04:30')) \gset
SELECT is(t.claim(), 'j 05:00, 04:30', 'the replacement keeps the place in line');

CALL t.afresh();
CALL t.hourly($$missed => 'all'$$);
CALL t.go('03:00');
SELECT is(t.pending(), '01:00, 02:00, 03:00', 'pending applies "all"');
SELECT is((t.tick('03:00'), t.claim(), t.claim())::text, (3, 'j 01:00', '')::text, 'one at a time, oldest first');
CALL t.complete();
SELECT is(t.claim(), 'j 02:00', 'the next needs no tick');
SELECT is((t.tick('05:00'), t.pending())::text, (0, '')::text, 'later occurrences are held back');
CALL t.complete();
SELECT is(t.drain(), 'j 03:00, j 04:00, j 05:00', 'and none is lost');

CALL t.afresh();
CALL t.hourly($$missed => 'skip'$$);
SELECT is(t.tick('02:05:01'), 0, '"skip" drops what is past its grace');
SELECT is(t.tick('04:05'), 1, 'and runs what is within it');
CALL t.go('04:05:01');
SELECT is((t.claim(), t.runs())::text, ('', '')::text, 'a queued run that cannot start in time is dropped too');
SELECT is(t.skips(), '01:00..02:00 missed, 03:00..03:00 missed, 04:00..04:00 missed', 'all on record');

CALL t.afresh();
CALL t.hourly();
SELECT t.tick('01:00'), t.claim() \gset
SELECT is((t.tick('03:10'), t.pending())::text, (0, '')::text, '"wait" holds occurrences back');
SELECT ok(recurring.next_wake() > '0', 'and a held job keeps no agent awake');
CALL t.complete();
SELECT is(t.pending(), '03:00', 'pending sees the end of the run at once');
SELECT is((t.drain(), t.skips())::text, ('j 03:00', '02:00..02:00 missed')::text, 'then "missed" applies');

CALL t.afresh();
CALL t.hourly($$overlap => 'skip'$$);
SELECT t.tick('01:00'), t.claim() \gset
SELECT is((t.tick('02:10'), t.skips(), t.next())::text, (0, '02:00..02:00 overlap', '03:00')::text, '"skip" drops them');
CALL t.go('03:30');
CALL t.complete();
CALL t.go('04:00');
SELECT is((t.pending(), t.drain(), t.skips())::text, ('04:00', 'j 04:00', '02:00..02:00 overlap, 03:00..03:00 overlap')::text,
          'also when no tick came before the run ended');

CALL t.afresh();
CALL t.hourly($$overlap => 'allow', missed => 'all'$$);
SELECT is((t.tick('02:00'), t.claim(), t.tick('03:00'), t.claim())::text, (2, 'j 01:00, j 02:00', 1, 'j 03:00')::text,
          '"allow" runs side by side');
UPDATE recurring.jobs SET overlap = 'wait';
SELECT recurring.run_now('j') \gset
SELECT is(t.claim(), '', 'a change to "wait" waits for those');

CALL t.afresh();
CALL t.hourly($$missed => 'all', max_runs => 2$$);
SELECT recurring.run_now('j') \gset
CALL t.go('09:10');
SELECT is((t.drain(), t.next())::text, ('j 00:30, j 01:00, j 02:00', 'finished')::text, 'max_runs counts scheduled runs');
UPDATE recurring.jobs SET max_runs = 3;
SELECT is(t.next(), '10:00', 'a higher limit goes on from now');
CALL t.afresh();
CALL t.hourly($$end_at => '2027-01-04 03:00Z'$$);
CALL t.go('09:00');
SELECT is((t.drain(), t.next(), t.skips())::text, ('j 03:00', 'finished', '01:00..02:00 missed')::text, 'end_at is inclusive');

CALL t.afresh();
SELECT count(recurring.schedule('j' || n, '0 * * * *', 'SELECT 1', jitter => '10 minutes', missed => 'skip', grace => '6 minutes'))
FROM generate_series(1, 100) n \gset
SELECT ok(t.tick('01:05') BETWEEN 30 AND 70, 'jitter spreads jobs out');
SELECT t.claim(), t.tick('01:10'), t.claim() \gset
SELECT results_eq('SELECT t.short(scheduled_for), state, count(*) FROM recurring.runs GROUP BY 1, 2',
                  $$VALUES ('01:00', 'running', 100::bigint)$$, 'leaves scheduled_for, and grace counts from it');

CALL t.afresh();
SELECT recurring.schedule('j', '* * * * * *', 'SELECT 1'), recurring.schedule('k', '* * * * * *', 'SELECT 1', missed => 'all') \gset
SELECT is(t.tick('2037-01-04 00:30'), 5001, 'ten years cost one run under "latest", and a bounded tick under "all"');
SELECT is(t.skips(), '00:30:01..2037-01-04 00:29:59 missed', 'with one range');
SELECT is(t.tick('2037-01-04 00:30'), 0, 'more come when those are done');

CALL t.afresh();
CALL t.hourly($$max_attempts => 2, retry_delay => '0'$$);
SELECT t.tick('01:00'), t.claim() \gset
CALL t.fail();
SELECT recurring.pause('j') \gset
SELECT is((t.tick('03:00'), t.claim())::text, (0, '')::text, 'a pause stops occurrences and retries');
SELECT is((SELECT waiting_for FROM recurring.runs), 'resume: the job is paused', 'and the run says so');
SELECT recurring.run_now('j') \gset
SELECT is(t.drain(), 'j 03:00', 'but not a manual run');
CALL t.hourly($$max_attempts => 2, retry_delay => '0'$$);
SELECT is((SELECT state FROM recurring.jobs), 'paused', 'declaring the job again leaves it paused');
SELECT recurring.resume('j') \gset
SELECT is((t.drain(), t.skips(), t.next())::text, ('j 01:00', '02:00..03:00 paused', '04:00')::text, 'resume skips the gap');
SELECT t.tick('04:00'), recurring.pause('j'), t.claim() AS got, t.tick('06:00'), recurring.resume('j', catch_up => true) \gset
SELECT is((:'got', t.drain())::text, ('', 'j 06:00')::text, 'a queued run is stopped too; catch_up applies "missed"');
UPDATE recurring.jobs SET missed = 'all', paused = true;
SELECT t.tick('08:00'), recurring.resume('j') \gset
SELECT is(t.drain(), 'j 07:00, j 08:00', '"all" catches up by default');
SELECT recurring.enqueue('SELECT 1'), recurring.pause_all() \gset
SELECT is((t.tick('09:00'), t.pending(), t.claim())::text, (0, '', '')::text, 'pause_all stops everything');
SELECT recurring.resume_all() \gset
SELECT is(t.drain(), '08:00, j 09:00', 'until resume_all');
SELECT is(t.refusal($$SELECT recurring.pause('none')$$), '42704 name', 'an unknown job is refused');

CALL t.afresh();
CALL t.hourly();
SELECT recurring.schedule('broken', '0 * * * *', 'SELECT 1', time_zone => 'Europe/Berlin') \gset
UPDATE recurring._definitions SET rule.zone = 'Gone/Away', rule.timing.zone = 'Gone/Away' WHERE name = 'broken';
SELECT is(t.tick('01:00'), 1, 'a job whose zone is gone harms no other');
SELECT matches(t.health(), 'tick_error broken', 'and health reports it');
SELECT recurring.schedule('follower', after => 'j', sql => 'SELECT 1') \gset
UPDATE recurring._definitions SET rule.zone = 'Gone/Away' WHERE name = 'follower';
SELECT is(t.drain(), 'j 01:00, follower 01:00', 'nor does a follower''s');
SELECT lives_ok($$SELECT t.tick('00:00'), t.tick('01:00')$$, 'nor when the clock goes back');
UPDATE recurring.jobs SET time_zone = 'UTC' WHERE name = 'broken';
SELECT is((t.next('broken'), t.health())::text, ('02:00', 'no_agent')::text, 'it can be mended');

CALL t.afresh();
CALL t.hourly($$missed => 'all'$$);
SELECT t.tick('02:00'), recurring.pause('j'), t.tick('03:00'), recurring.resume('j', catch_up => false) \gset
SELECT is((t.drain(), t.skips())::text, ('j 01:00, j 02:00', '03:00..03:00 paused')::text,
          'catch_up => false keeps queued runs');
UPDATE recurring.jobs SET overlap = 'skip';
SELECT recurring.backfill('j', t.at('03:00'), t.at('03:00')), t.claim(), t.tick('04:10') \gset
CALL t.complete();
SELECT is(t.drain(), 'j 04:00', 'a backfill holds occurrences back, and drops none');

SELECT * FROM finish();
ROLLBACK;
