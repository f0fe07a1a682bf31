-- Each problem that health reports, caused and then cured; and cursors that have gone stale.
\ir steps.psql

SELECT is(t.health(), '', 'nothing to do, nothing wrong');
SELECT is((SELECT problem FROM recurring.health), 'clock', 'but for the test clock');
CALL t.hourly();
SELECT is(t.health(), 'no_agent', 'a job with no agent');
SELECT recurring.register('a', queues => '{default}', handlers => '{known}', alive_for => '1 year') \gset
SELECT is(t.health(), '', 'an agent cures it');
SELECT recurring.schedule('h', '@yearly', handler => 'unknown'), recurring.schedule('q', '@yearly', 'SELECT 1', queue => 'q'),
       recurring.enqueue(handler => 'stray') AS stray \gset
SELECT is(t.health(), 'unserved, unserved h, unserved q', 'a handler or queue that no agent has');
SELECT matches((SELECT waiting_for FROM recurring.runs), 'no live one', 'the run says so too');
UPDATE recurring.jobs SET handler = 'known' WHERE name = 'h';
SELECT recurring.pause('q'), recurring.cancel(:stray) \gset
CALL t.go('01:01');
SELECT is(t.health(), '', 'cured, and a minute late is not overdue');
CALL t.go('01:03');
SELECT is(t.health(), 'overdue j', 'three minutes are');
SELECT is((t.tick('01:03'), t.health())::text, (1, '')::text, 'a tick cures it');
CALL t.go('01:30');
SELECT is(t.health(), 'overdue j', 'as is a run that nobody has room for');
SELECT t.claim() \gset
CALL t.go('02:10');
SELECT is(t.health(), 'blocked j', 'a long run blocks, before a tick');
SELECT is((t.tick('02:10'), t.health())::text, (0, 'blocked j')::text, 'and after');
CALL t.fail();
SELECT is((t.tick('02:10'), t.health())::text, (1, 'failed j')::text, 'the last run failed');
SELECT is((t.drain(), t.health())::text, ('j 02:00', '')::text, 'a success cures it');
UPDATE recurring.jobs SET missed = 'all' WHERE name = 'j';
SELECT t.tick('04:00'), t.drain('%'), t.tick('05:00'), t.drain() \gset
SELECT is((t.health(), (SELECT run_count FROM recurring.problems('failed')))::text, ('failed j', 2)::text, 'under "all" every failure counts');
SELECT recurring.retry(run_id) FROM recurring.runs WHERE scheduled_for = t.at('03:00') \gset
SELECT recurring.cancel(run_id) FROM recurring.runs WHERE scheduled_for = t.at('04:00') \gset
SELECT is((t.drain(), t.health())::text, ('j 03:00', '')::text, 'until it is retried or cancelled');
SELECT recurring.pause_all() \gset
CALL t.go('09:00');
SELECT is(t.health(), 'paused_all', 'pause_all is one finding');
SELECT recurring.resume_all(), t.drain() \gset
SELECT count(recurring.schedule('n' || n, '0 * * * *', 'SELECT 1')) FROM generate_series(1, 200) n \gset
SELECT is((t.tick('10:00:30'), t.health())::text, (201, '')::text, 'a burst raises no alarm');
CALL t.go('12:00');
SELECT is((SELECT count(*) FROM recurring.problems('overdue', max_jobs => 20) WHERE severity = 'error'), 21::bigint, 'a flood is cut short');
SELECT is_empty($$SELECT FROM recurring.health WHERE coalesce(hint, '') = '' OR coalesce(detail, '') = ''$$, 'each row says what to do');

-- Changed zone rules are played by moving a stored job to another zone behind its cursor's back.
CALL t.afresh();
SELECT recurring.register('a', alive_for => '1 year'), recurring.schedule('j', '0 7 * * *', 'SELECT 1', time_zone => '+01:00'),
       t.tick('06:00'), t.drain() \gset
UPDATE recurring._definitions SET rule.zone = 'UTC', rule.timing = recurring._parse(schedule, 'UTC', name);
SELECT is(t.health(), 'clock j', 'a next run that the schedule does not name');
SELECT is((t.tick('06:30'), t.next(), t.health())::text, (0, '2027-01-05 07:00', '')::text, 'a tick mends it, and 07:00 does not run twice');
SELECT results_eq($$SELECT old_value ->> 'next_run_at', new_value ->> 'next_run_at' FROM recurring.changes WHERE action = 'mended'$$,
                  $$VALUES ('2027-01-05T06:00:00Z', '2027-01-05T07:00:00Z')$$, 'with a record');
UPDATE recurring._definitions SET rule.zone = '-01:00', rule.timing = recurring._parse(schedule, '-01:00', name);
SELECT is((t.tick('2027-01-05 07:00'), t.tick('2027-01-05 08:00'))::text, '(0,1)', 'a stale cursor that falls due first does not fire');

CALL t.afresh();
CALL t.hourly();
SELECT recurring.register('a', alive_for => '1 year'), t.tick('01:00'), t.drain(), t.tick('05:00'), t.drain(),
       recurring.schedule('born', '3 hours', 'SELECT 1') \gset
CALL t.go('02:30');
SELECT is(t.health(), 'clock born, clock j', 'a clock that was ahead');
SELECT is((t.tick('02:30'), t.next(), t.next('born'), t.skips())::text, (0, '03:00', '05:30', '02:00..02:00 missed')::text, 'is mended');
SELECT is(string_agg(concat(t.tick(hour), ':', t.drain()), ' '), '1:j 03:00 1:j 04:00 0: 2:born 05:30, j 06:00', 'and nothing runs twice')
FROM unnest('{03:00, 04:00, 05:00, 06:00}'::text[]) hour;

CALL t.afresh();
CALL t.hourly($$overlap => 'skip'$$);
SELECT t.tick('01:00'), t.claim(), t.tick('2028-01-01 00:00'), recurring.register('ghost') \gset
CALL t.complete();
SELECT recurring.enqueue('SELECT 1', max_attempts => 2), t.drain('%'), t.tick('01:30') \gset
CALL t.go('02:00');
SELECT is(t.drain('j%'), '2028-01-01 00:00, j 02:00', 'records from the future hold up neither a retry nor a job');
SELECT is(t.health(), 'no_agent, failed j', 'and hide no problem');

SELECT * FROM finish();
ROLLBACK;
