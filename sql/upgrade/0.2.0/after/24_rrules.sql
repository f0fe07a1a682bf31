-- An RRULE with BYWEEKNO is read again: its years are now made of whole weeks, and its start supplies the weekday. A
-- local EXDATE or UNTIL in a repeated hour has changed too. So their cursors are worked out again.
DO $$
DECLARE
    job recurring._jobs;
    d recurring._definitions;
BEGIN
    FOR job IN
        SELECT j.* FROM recurring._jobs j JOIN recurring._definitions o USING (definition_id, owner)
        WHERE ((o.rule).timing).kind = 'rrule' AND o.schedule ~* 'BYWEEKNO|EXDATE|UNTIL'
    LOOP
        BEGIN
            d := recurring._definition(job);
            IF (((d.rule).timing).rrule).weeks IS NOT NULL THEN
                d.rule.timing := recurring._anchored(recurring._parse(d.schedule, d.time_zone, d.name), (d.rule).anchor);
                UPDATE recurring._definitions o SET rule = d.rule
                WHERE o.definition_id = d.definition_id AND o.owner = d.owner;
            END IF;
            job.next_run_at := recurring._expected_next(job, d.rule, recurring._holidays(d.owner, d.except_calendar));
            UPDATE recurring._jobs j SET next_run_at = job.next_run_at, due_at = job.next_run_at + (d.rule).shift
            WHERE j.job_id = job.job_id AND j.owner = job.owner;
        EXCEPTION WHEN invalid_parameter_value THEN
            RAISE WARNING 'the job % keeps its schedule as it was read before: %', recurring._shown(job.name), SQLERRM;
        END;
    END LOOP;
END $$;
