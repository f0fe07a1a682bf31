-- Pauses that end by themselves, and what resume says.
\ir steps.psql

CREATE FUNCTION t.pause() RETURNS text LANGUAGE sql
RETURN (SELECT concat_ws(' ', state, t.short(paused_until)) FROM recurring.jobs WHERE name = 'j');
CREATE FUNCTION t.upcoming(within interval) RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(t.short(scheduled_for), ', ') FROM recurring.upcoming(within));

CALL t.hourly();
SELECT is(t.refusal($$SELECT recurring.pause('j', until => t.at('00:30'))$$), '22023 until', 'a pause must end in the future');
SELECT is(t.refusal($$SELECT recurring.pause('j', until => 'infinity')$$), '22023 until', 'and at a real time');
SELECT recurring.pause('j', until => t.at('03:00')) \gset
CALL t.hourly();
CALL t.hourly('paused => false, priority => 1');
CALL t.hourly('paused => true');
SELECT is(t.pause(), 'paused 03:00', 'declaring the job again leaves the pause as it is');
SELECT is(recurring.export() -> 'j' -> 'paused', NULL, 'export does not make it last for ever');
SELECT is(t.upcoming('4 hours'), '03:00, 04:00', 'upcoming starts at its end');
SELECT is((SELECT string_agg(t.short(scheduled_for), ', ') FROM recurring.pending(t.at('03:10'))), '03:00', 'pending foresees that');
SELECT t.tick('02:59:30') \gset
SELECT is((t.runs(), recurring.next_wake())::text, ('', interval '30 seconds')::text, 'nothing runs, and agents wake for its end');
CALL t.go('03:00');
SELECT is((t.drain(), t.skips(), t.pause())::text, ('j 03:00', '01:00..02:00 paused', 'active')::text, 'it ends by itself');
SELECT is((SELECT old_value FROM recurring.changes WHERE action = 'resumed'),
          '{"paused": true, "paused_until": "2027-01-04T03:00:00Z"}', 'on record');

SELECT recurring.pause('j', until => t.at('04:30')) \gset
CALL t.go('06:30');
SELECT is((t.drain(), t.skips())::text, ('j 06:00', '01:00..02:00 paused, 04:00..04:00 paused, 05:00..05:00 missed')::text,
          'a late tick treats what came after its end as missed');

SELECT recurring.pause('j', until => t.at('07:30')), recurring.pause('j'), t.tick('09:30') \gset
SELECT is(t.pause(), 'paused', 'a plain pause takes the end away');
SELECT is(recurring.resume('j'), tstzrange(t.at('07:00'), t.at('09:00'), '[]'), 'resume returns what it skipped');
SELECT is((recurring.backfill('j', t.at('07:00'), t.at('09:00')), t.drain())::text, (3, 'j 07:00, j 08:00, j 09:00')::text, 'which a backfill runs');
SELECT is(recurring.resume('j'), NULL, 'and NULL if the job was not paused');
SELECT recurring.pause('j', until => t.at('12:00')) \gset
SELECT is(t.refusal($$UPDATE recurring.jobs SET paused_until = NULL$$), '22023 paused_until', 'the end is not a setting');
UPDATE recurring.jobs SET paused = false;
SELECT is(t.pause(), 'active', 'UPDATE ends such a pause');

UPDATE recurring.jobs SET missed = 'all';
SELECT recurring.pause('j', until => t.at('11:30')) \gset
SELECT is(t.upcoming('3 hours'), '10:00, 11:00, 12:00', 'a job that will catch up shows all its occurrences');
CALL t.go('11:30');
SELECT is(t.drain(), 'j 10:00, j 11:00', 'and runs them, as after resume');
SELECT t.tick('12:00'), recurring.pause('j'), t.tick('13:00') \gset
SELECT is(recurring.resume('j', catch_up => false), tstzrange(t.at('13:00'), t.at('13:00'), '[]'), 'catch_up => false skips what fell in the pause');
SELECT is(t.drain(), 'j 12:00', 'and keeps the run from before it');

UPDATE recurring.jobs SET start_within = '2 hours', paused = true;
CALL t.go('17:00');
SELECT is(recurring.resume('j'), tstzrange(t.at('14:00'), t.at('14:00'), '[]'), 'and what is too late for start_within');
SELECT is(t.drain(), 'j 15:00, j 16:00, j 17:00', 'while the rest catches up');

CALL t.afresh();
CALL t.hourly();
SELECT recurring.schedule('f', after => 'j', sql => 'SELECT 1') \gset
SELECT t.tick('01:00'), t.claim() \gset
CALL t.complete();
SELECT t.tick('01:10'), recurring.pause('f'), t.tick('02:00'), t.drain(), t.tick('02:10'), recurring.pause('f', until => t.at('09:00')) \gset
SELECT is(recurring.resume('f', catch_up => false), tstzrange(t.at('02:00'), t.at('02:00'), '[]'), 'a follower drops what gathered since its pause began');
SELECT is(t.drain(), 'f 01:00', 'and nothing older');

CALL t.afresh();
CALL t.hourly($$missed => 'skip'$$);
CALL t.go('2027-01-06 00:30');
SELECT recurring.pause('j'), t.tick('2027-01-06 02:30') \gset
SELECT is((recurring.resume('j'), t.skips())::text,
          (tstzrange('2027-01-06 01:00Z', '2027-01-06 02:00Z', '[]'),
           '01:00..2027-01-06 00:00 missed, 2027-01-06 01:00..2027-01-06 02:00 paused')::text,
          'what no agent started before a pause was missed');
CALL t.afresh();
CALL t.hourly();
CALL t.go('03:30');
SELECT recurring.pause('j'), recurring.resume('j', catch_up => true) \gset
SELECT is((t.drain(), t.skips())::text, ('j 03:00', '01:00..02:00 missed')::text, 'but the latest occurrence is still owed');

CALL t.afresh();
CALL t.hourly();
SELECT is(t.refusal($$SELECT recurring.pause_all(until => t.at('00:30'))$$), '22023 until', 'pause_all must end in the future too');
SELECT recurring.register('a', alive_for => '10 years'), recurring.pause_all(until => t.at('02:30')), recurring.enqueue('SELECT 1') \gset
SELECT is((SELECT detail FROM recurring.problems('paused_all')), format('Everything of %I is paused until 2027-01-04T02:30:00Z.', current_user),
          'health gives its end');
SELECT is((SELECT waiting_for FROM recurring.runs), 'resume_all: everything is paused until 2027-01-04T02:30:00Z', 'and so does a run');
SELECT is((SELECT string_agg(t.short(starts_at), ', ') FROM recurring.forecast('j', '3 hours')), '02:30, 03:00', 'forecast allows for it');
SELECT is((SELECT string_agg(t.short(scheduled_for), ', ') FROM recurring.pending(t.at('02:30'))), '02:00', 'as does pending');
CALL t.go('02:29:30');
SELECT is((t.drain(), t.pending(), recurring.next_wake())::text, ('', '', interval '30 seconds')::text, 'nothing starts, and agents wake for its end');
SELECT is((t.tick('02:30'), t.drain(), t.skips(), t.health())::text, (1, '00:30, j 02:00', '01:00..01:00 missed', '')::text, 'it ends by itself');
SELECT is((SELECT old_value ->> 'paused_until' FROM recurring.changes WHERE action = 'resumed_all'), '2027-01-04T02:30:00Z', 'on record');
SELECT recurring.pause_all(until => t.at('03:30')), recurring.pause_all(), t.tick('04:30') \gset
SELECT is((t.drain(), t.health())::text, ('', 'paused_all')::text, 'a plain pause_all takes the end away');
SELECT recurring.pause_all(until => t.at('05:30')) \gset
CALL t.go('05:40');
SELECT is(t.health(), 'overdue j', 'past its end, it excuses no delay');

CALL t.afresh();
SELECT t.tick('00:31'), recurring.pause_all(until => t.at('12:00')), t.tick('2028-01-01 00:00'), t.tick('00:40'), t.tick('01:00') \gset
SELECT is((SELECT t.short(paused_until) FROM recurring._owners WHERE paused), '12:00', 'it comes back if only a wrong clock had ended it');

SELECT * FROM finish();
ROLLBACK;
