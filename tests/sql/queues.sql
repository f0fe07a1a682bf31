-- Queues: their limits, pauses and order.
\ir steps.psql

CREATE FUNCTION t.take(queues text[] DEFAULT NULL, handlers text[] DEFAULT NULL, max_count integer DEFAULT 100)
RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(args #>> '{}', ' '), '') FROM recurring.claim('tester', max_count, queues, handlers)
$$;
CREATE PROCEDURE t.add(label text, queue text, priority integer DEFAULT 100, handler text DEFAULT NULL) LANGUAGE sql AS $$
    SELECT recurring.enqueue(CASE WHEN handler IS NULL THEN 'SELECT 1' END, handler, to_jsonb(label), queue => queue,
                             priority => priority)
$$;

CALL t.add('d', 'default', 4); CALL t.add('b', 'one', 2, 'h'); CALL t.add('c', 'two', 3); CALL t.add('a', 'one', 1);
CALL t.add('e', 'two', 5, 'other');
SELECT is(t.take(NULL, '{h}', 3), 'a b c', 'priority holds across queues and handlers');
SELECT is(t.take('{two,two}'), 'e', 'and a worker can name its queues');

CALL t.afresh();
CALL t.add('h1', 'heavy', 1); CALL t.add('h2', 'heavy', 2, 'h'); CALL t.add('h3', 'heavy', 3);
SELECT recurring.set_queue('heavy', 2);
CALL t.add('h4', 'heavy', 4); CALL t.add('light', 'light');
SELECT is(t.take(), 'h1 h2 light', 'a limit counts SQL and handlers together, and delays no other queue');
SELECT is(t.take('{heavy}'), '', 'it holds for every worker');
SELECT is((SELECT DISTINCT waiting_for FROM recurring.runs WHERE state = 'queued'),
          'room in the queue heavy: at most 2 may run at once', 'waiting_for names the queue');
SELECT results_eq('SELECT name COLLATE "default", max_running, paused, running, ready FROM recurring.queues ORDER BY 1',
                  $$VALUES ('heavy', 2, false, 2::bigint, 2::bigint), ('light', NULL, false, 1, 0)$$, 'queues shows it');
SELECT recurring.complete(min(id), t.token(min(id))) FROM t.running() id;
SELECT is((SELECT count(*) FROM recurring.claim('tester', 1, spare => 100)), 1::bigint, 'a batch keeps to it');
CALL t.complete();
SELECT recurring.set_queue('heavy', paused => true);
SELECT is((SELECT max_running FROM recurring.queues WHERE name = 'heavy'), 2, 'pausing a queue keeps its limit');
SELECT recurring.set_queue('heavy', 5);
SELECT is(t.take(), '', 'a paused queue starts nothing, also after its limit has changed');
SELECT is((SELECT waiting_for FROM recurring.runs WHERE state = 'queued'), 'the queue heavy: it is paused');
SELECT recurring.set_queue('heavy', NULL, paused => false), recurring.set_queue('heavy');
SELECT is(t.take(), 'h4', 'until it is resumed');
SELECT is((SELECT count(*) FROM recurring.changes WHERE action = 'queue_set'), 4::bigint, 'each change is on record');

CALL t.afresh();
SELECT recurring.set_queue('default', 1), recurring.schedule('j' || n, '0 * * * *', 'SELECT 1') FROM generate_series(1, 3) n;
SELECT is((t.tick('01:00'), t.claim())::text, (3, 'j1 01:00')::text, 'the default queue can have a limit too');
SELECT is(t.refusal($$SELECT recurring.set_queue('q', 0)$$), '22023 max_running');
SELECT is(t.refusal($$SELECT recurring.set_queue('q', -1)$$), '22023 max_running');
SELECT is(t.refusal($$SELECT recurring.set_queue('')$$), '22023 name');

CALL t.afresh();
SELECT recurring.schedule('j', '1 second', 'SELECT 1', overlap => 'allow', start_at => t.at('2027-01-01 00:00'));
SELECT is(recurring.backfill('j', t.at('2027-01-02 00:00'), t.at('2027-01-02 00:49:59')), 3000, 'a long backfill');
SELECT t.claim(1) \gset
SELECT is((SELECT ready FROM recurring.queues), 999::bigint, 'becomes ready a part at a time');
SELECT count(recurring.complete(run_id, token)) FROM recurring.claim('tester', 950) \gset
SELECT is(t.claim(1), 'j 2027-01-02 00:15:51', 'oldest first');
SELECT is((SELECT ready FROM recurring.queues), 1048::bigint, 'and is topped up as its runs end');

SELECT * FROM finish();
ROLLBACK;
