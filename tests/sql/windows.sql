-- start_within: no attempt starts later than that after scheduled_for.
\ir steps.psql

CREATE PROCEDURE t.nightly(arguments text DEFAULT '') LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT recurring.schedule(%s)', concat_ws(', ',
        $a$'j', '0 1 * * *', 'SELECT 1', start_within => '3 hours'$a$, nullif(arguments, '')));
END $$;

CALL t.nightly();
SELECT t.tick('01:00');
CALL t.go('04:00');
SAVEPOINT at_the_end;
SELECT t.claim() AS got \gset
ROLLBACK TO at_the_end;
SELECT is(:'got'::text, 'j 01:00', 'a run may start at the end of its window');
CALL t.go('04:00:01');
SELECT is(t.claim(), '', 'and no later');
SELECT is((t.runs(), t.skips())::text, ('', '01:00..01:00 late')::text, 'its occurrence is skipped, with the reason');
SELECT recurring.backfill('j', t.at('01:00'), t.at('01:00')), recurring.run_now('j') \gset
CALL t.go('14:00');
SELECT is(t.drain(), 'j 04:00:01, j 01:00', 'runs that someone asks for are exempt');

CALL t.afresh();
CALL t.nightly($$max_attempts => 5, retry_delay => '2 hours'$$);
SELECT t.tick('01:00'), t.claim();
CALL t.fail();
SELECT t.tick('03:00'), t.claim();
CALL t.fail();
SELECT is(t.runs(), '01:00 failed', 'a retry that would come too late fails the run at once');
SELECT is((SELECT error FROM recurring.runs),
          E'boom\nNot tried again: start_within allows no attempt later than 3 hours after its scheduled time.');

CALL t.afresh();
SELECT recurring.schedule('alarm', '@manual', 'SELECT 1');
CALL t.nightly($$max_attempts => 5, retry_delay => '1 hour', on_failure => 'alarm'$$);
SELECT t.tick('01:00'), t.claim();
CALL t.fail();
CALL t.go('14:00');
SELECT is(t.drain(), 'alarm 01:00', 'an outage does not put a retry into the day, and on_failure hears of it');
SELECT matches((SELECT error FROM recurring.runs WHERE job = 'j'), '^start_within .*\nThe last attempt: boom$');

CALL t.afresh();
CALL t.nightly();
SELECT t.tick('01:00'), t.claim(1, '2 minutes');
CALL t.go('14:00');
SELECT is((t.drain(), t.runs())::text, ('', '01:00 failed')::text, 'nor the rerun of a lost attempt');

CALL t.afresh();
CALL t.nightly();
SELECT recurring.schedule('next', sql => 'SELECT 1', after => 'j', start_within => '3 hours'),
       recurring.schedule('last', sql => 'SELECT 1', after => 'next', start_within => '3 hours');
SELECT t.tick('01:00'), t.claim();
CALL t.complete();
CALL t.go('14:00');
SELECT is((t.drain(), t.runs())::text, ('', '01:00 succeeded, 01:00 failed')::text, 'nor a following step');
SELECT recurring.retry(t.last_run());
SELECT is(t.drain(), 'next 01:00, last 01:00', 'a retry by hand goes on down the pipeline');

CALL t.afresh();
SELECT recurring.enqueue('SELECT 1', start_within => '1 minute');
CALL t.go('00:32');
SELECT is((t.drain(), t.runs())::text, ('', '00:30 failed')::text, 'an enqueued run can have a window too');

CALL t.afresh();
CALL t.nightly();
SELECT recurring.schedule('next', sql => 'SELECT 1', after => 'j', start_within => '3 hours', pause_on_failure => true);
SELECT t.tick('01:00'), t.claim();
CALL t.complete();
CALL t.go('14:00');
SELECT t.drain();
SELECT is((SELECT paused FROM recurring.jobs WHERE name = 'next'), false, 'a run that was never tried pauses nothing');

SELECT * FROM finish();
ROLLBACK;
