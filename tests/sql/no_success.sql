-- succeed_within, and the problem no_success.
\ir steps.psql

CREATE FUNCTION t.quiet(instant text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    CALL t.go(instant);
    RETURN (SELECT coalesce(string_agg(job || ' since ' || t.short(substring(detail FROM 'since (.*)\.$')::timestamptz), ', '), '')
            FROM recurring.problems('no_success'));
END $$;

SELECT is(t.refusal($$CALL t.hourly($a$succeed_within => '0'$a$)$$), '22023 succeed_within', 'it must be longer than nothing');
CALL t.hourly($$succeed_within => '2 hours', paused => true$$);
SELECT is((t.quiet('02:29'), t.health())::text, '("","")', 'a new job has that long');
SELECT is((t.quiet('02:30'), t.health())::text, ('j since 00:30', 'no_success j')::text, 'from its creation, also while it is paused and has no agent');
SELECT results_eq('SELECT severity, detail FROM recurring.problems(name => ''j'')',
                  $$VALUES ('error', 'It must succeed within 2 hours, and has had no success since 2027-01-04T00:30:00Z.')$$, 'it is an error');
UPDATE recurring.jobs SET priority = 1, paused = false;
SELECT is(t.quiet('02:31'), 'j since 00:30', 'an edit or a resume does not start the count again');
SELECT t.tick('03:00'), t.drain('%') \gset
SELECT is((SELECT run_id FROM recurring.problems('no_success')), t.last_run(), 'it names the run that failed');
SELECT t.tick('04:00'), t.claim() \gset
CALL t.complete();
SELECT is(t.quiet('04:00'), '', 'a success clears it, before any tick');
SELECT recurring.pause_all(), t.tick('04:01') \gset
SELECT is((t.quiet('05:59'), t.quiet('06:00'))::text, ('', 'j since 04:00')::text, 'and starts the count again, which pause_all does not stop');
SELECT recurring.resume_all(), t.drain('%'), t.tick('06:30'), recurring.prune('0'), recurring.pause('j'), t.tick('06:31') \gset
SELECT is((t.runs(), t.quiet('06:31'))::text, ('06:00 failed', 'j since 04:00')::text, 'pruning does not forget the success');
UPDATE recurring.jobs SET succeed_within = '3 hours';
SELECT is((t.quiet('06:59'), t.quiet('07:00'))::text, ('', 'j since 04:00')::text, 'another value counts from the same success');
UPDATE recurring.jobs SET succeed_within = NULL;
SELECT is(t.quiet('09:00'), '', 'and none switches it off');
UPDATE recurring.jobs SET succeed_within = '1 hour';
SELECT is(t.quiet('09:00'), 'j since 04:00', 'given to an old job, it looks back');
SELECT recurring.unschedule('j') \gset
CALL t.hourly($$succeed_within => '1 hour'$$);
SELECT is((t.quiet('09:59'), t.quiet('10:00'))::text, ('', 'j since 09:00')::text, 'a new job of the same name counts from its own creation');

CALL t.afresh();
\set file '{"a": {"schedule": "@hourly", "sql": "SELECT 1"}, "b": {"after": "a", "sql": "SELECT 1", "succeed_within": "90 minutes"}}'
SELECT count(*) FROM recurring.apply('s', :'file') \gset
SELECT t.tick('01:00'), t.drain(), t.tick('02:00'), t.drain('a %') \gset
SELECT is(t.quiet('02:30'), 'b since 01:00', 'a step that never gets its run is reported');
SELECT count(*) FROM recurring.apply('s', :'file'::jsonb - 'b') \gset
SELECT is(t.quiet('02:31'), '', 'but not while a deploy has removed it');
SELECT count(*) FROM recurring.apply('s', :'file') \gset
SELECT is(t.quiet('02:32'), 'b since 01:00', 'and again after the rollback');

CALL t.afresh();
CALL t.hourly($$succeed_within => '2 hours'$$);
SELECT t.tick('01:00'), t.drain(), t.tick('2028-01-01 00:00'), t.drain(), t.tick('01:30'), t.tick('01:40') \gset
SELECT is(t.quiet('04:00'), 'j since 01:00', 'a success under a clock that was ahead does not silence it');

SELECT * FROM finish();
ROLLBACK;
