-- A queue's max_rate.
\ir steps.psql

CREATE FUNCTION t.starts(instant text, max_count integer DEFAULT 1000, spare integer DEFAULT 0) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    CALL t.go(instant);
    RETURN (SELECT count(*) FROM recurring.claim('tester', max_count, lease => '10 years', spare => spare));
END $$;
CREATE PROCEDURE t.add(runs integer, queue text DEFAULT 'api') LANGUAGE sql
AS $$ SELECT recurring.enqueue('SELECT 1', queue => queue) FROM generate_series(1, runs) $$;

SELECT recurring.set_queue('api', max_rate => 3, per => '10 seconds'), recurring.tick();
CALL t.add(20);
SELECT is((t.starts('00:30:00', 1), t.starts('00:30:04'), t.starts('00:30:09.999'))::text, '(1,2,0)',
          'no more start than the rate allows');
CALL t.complete();
SELECT is(t.starts('00:30:09.999'), 0, 'also when those have ended');
SELECT is((SELECT DISTINCT waiting_for FROM recurring.runs WHERE state = 'queued'),
          'the rate of the queue api: at most 3 per 10 seconds');
SELECT is(recurring.next_wake(), '1 millisecond', 'agents wake for the next start');
CALL t.add(2, 'other');
SELECT is(t.starts('00:30:09.999'), 2, 'other queues do not wait');
SELECT is((t.starts('00:30:10'), t.starts('00:30:13'), t.starts('00:30:14'))::text, '(1,0,2)', 'the period slides');
SELECT recurring.set_queue('api', max_rate => 1);
SELECT is((SELECT limits FROM recurring.queues WHERE name = 'api'), '1 per 10 seconds', 'the period stays as it is');
SELECT is((t.starts('00:30:20'), recurring.next_wake())::text, '(0,00:00:04)', 'a lower rate counts earlier starts');
SELECT recurring.set_queue('api', max_rate => 5, max_running => 4);
SELECT is(t.starts('00:31:00'), 1, 'both limits hold');
CALL t.complete();
SELECT is(t.starts('00:32:00', 1, spare => 100), 1, 'no batch is claimed');
SELECT recurring.set_queue('api', 9, false);
SELECT is(t.starts('00:32:00'), 4, 'a call that knows no rate leaves it');
SELECT is(t.starts('00:20:00', 2), 2, 'starts under a wrong clock hold nothing back');
SELECT recurring.set_queue('api', NULL, max_rate => NULL);
SELECT is(t.starts('00:32:00'), 6, 'NULL removes it');
SELECT is((SELECT old_value - 'paused' FROM recurring.changes ORDER BY change_id DESC LIMIT 1),
          '{"queue": "api", "max_running": 9, "max_rate": 5, "per": "10 seconds"}', 'changes are on record');

CALL t.afresh();
SELECT recurring.set_queue('api', max_rate => 1);
SELECT recurring.enqueue('SELECT 1', queue => 'api', max_attempts => 2, retry_delay => '0');
SELECT t.starts('00:30');
CALL t.fail();
SELECT is((t.starts('00:30'), t.starts('00:30:01'))::text, '(0,1)', 'a retry is a start, and the period is a second');

CALL t.afresh();
SELECT recurring.set_queue('api', max_rate => 250, per => '100 seconds');
CALL t.add(700);
SELECT sum(t.starts((time '00:30' + n * interval '0.3 seconds')::text, 1 + n % 2)) FROM generate_series(1, 700) n;
SELECT is((SELECT max(within) FROM (
              SELECT count(*) OVER (ORDER BY started_at RANGE '99.999999 seconds' PRECEDING) AS within
              FROM recurring.runs WHERE state = 'running') s), 250::bigint, 'no period holds more than the rate');
SELECT cmp_ok((SELECT sum(cardinality(instants)) FROM recurring._queue_starts), '<=', 101::bigint,
              'and the record of starts stays short');

CALL t.afresh();
SELECT recurring.set_queue('api', max_rate => 1, per => '1 day'), recurring.register('tester', alive_for => '1 day');
CALL t.add(2);
SELECT t.starts('00:30'), t.tick('01:00');
SELECT alike((SELECT detail || hint FROM recurring.health WHERE problem = 'overdue'),
             '%runs only 1 per day.%max_rate => 2)%', 'health names the rate that a run waits for');

SELECT is(t.refusal($$SELECT recurring.set_queue('q', max_rate => 0)$$), '22023 max_rate');
SELECT is(t.refusal($$SELECT recurring.set_queue('q', max_rate => 1, per => '0')$$), '22023 per');
SELECT is(t.refusal($$SELECT recurring.set_queue('q', per => '1 minute')$$), '22023 per');

SELECT * FROM finish();
ROLLBACK;
