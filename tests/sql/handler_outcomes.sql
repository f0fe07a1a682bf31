-- Postponing, asking for a retry, and the options that a worker declares for its handlers.
\ir steps.psql

CREATE PROCEDURE t.postpone(delay interval) LANGUAGE sql
AS $$ SELECT recurring.postpone(id, t.token(id), delay, 'not yet') FROM t.running() id $$;
CREATE FUNCTION t.outcomes() RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(outcome, ' ' ORDER BY run_id, attempt) FROM recurring.attempts);
CREATE FUNCTION t.claim_as_declared() RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(concat_ws(' ', transactional, timeout), ', ') FROM recurring.claim('tester', 10,
        handler_options => '{"h": {"transactional": true, "timeout": "1 minute"}}')
$$;

SELECT recurring.schedule('j', '0 * * * *', handler => 'h', pause_on_failure => true),
       recurring.schedule('next', handler => 'h', after => 'j');
SELECT t.tick('01:00'), t.claim();
CALL t.postpone('90 minutes');
SELECT results_eq('SELECT t.short(next_attempt_at), waiting_for, output, error FROM recurring.runs',
                  $$VALUES ('02:30', 'the time that it was postponed to', 'not yet', NULL)$$, 'a postponed run waits');
SELECT is((t.tick('02:00'), t.claim())::text, '(0,"")', 'and later occurrences wait for it');
SELECT is((t.tick('02:30'), t.claim())::text, '(0,"j 01:00")', 'it used no attempt');
CALL t.postpone('0');
SELECT is(t.drain(), 'j 01:00, next 01:00, j 02:00, next 02:00', 'its pipeline goes on');
SELECT alike(t.outcomes(), 'postponed postponed succeeded%');

CALL t.afresh();
SELECT recurring.enqueue(handler => 'h', start_within => '1 hour'), t.claim();
CALL t.postpone('2 hours');
SELECT alike((SELECT state || ': ' || error FROM recurring.runs), 'failed: Not tried again: start_within%');
SELECT recurring.enqueue(handler => 'h') AS id, t.claim() \gset
SELECT is(t.refusal(format('SELECT recurring.postpone(%s, %L, NULL)', :id, t.token(:id))), '22023 retry_after');
SELECT recurring.cancel(:id);
CALL t.postpone('1 minute');
SELECT is((SELECT state FROM recurring.runs WHERE run_id = :id), 'cancelled', 'a cancel wins');

CALL t.afresh();
SELECT recurring.enqueue(handler => 'h', max_attempts => 2) AS id, t.claim() \gset
SELECT recurring.fail(:id, t.token(:id), 'Retry', retry_after => '0');
SELECT is((SELECT error FROM recurring.runs), 'Retry');
SELECT t.claim();
SELECT recurring.fail(:id, t.token(:id), 'Retry', retry => true);
SELECT alike((SELECT error FROM recurring.runs), E'Retry\nNot tried again: max_attempts is 2, and no attempt is left.%');

CALL t.afresh();
SELECT recurring.enqueue(handler => 'h'), recurring.enqueue(handler => 'h', transactional => false, timeout => '1 hour'),
       recurring.enqueue(handler => 'other');
SELECT is(t.claim_as_declared(), 't 00:01:00, f 01:00:00, f', 'a handler''s options hold unless the run has its own');
SELECT t.tick('00:40');
SELECT is(t.runs(), '00:30 retrying, 00:30 failed, 00:30 failed', 'so the first is run again after a loss');
SELECT t.claim_as_declared();
CALL t.fail('40001');
SELECT is(t.claim_as_declared(), 't 00:01:00', 'and after a serialization failure');
CALL t.go('00:41');
CALL t.fail();
SELECT alike(t.outcomes(), 'lost failed timed_out%', 'its timeout is recorded as one');
SELECT recurring.retry(min(run_id)) FROM recurring.runs;
SELECT t.claim_as_declared();
CALL t.complete();
SELECT is((SELECT transactional FROM recurring.attempts WHERE outcome = 'succeeded'), true, 'attempts shows it');

CALL t.afresh();
SELECT recurring.schedule('j', '@manual', handler => 'h');
SELECT recurring.schedule('j', '@manual', handler => 'h', transactional => false), recurring.run_now('j');
SELECT is(t.claim_as_declared(), 'f 00:01:00', 'a job can be changed to say that it is not transactional');

SELECT * FROM finish();
ROLLBACK;
