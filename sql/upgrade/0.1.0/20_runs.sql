DROP INDEX recurring._runs_to_claim, recurring._runs_one_at_a_time, recurring._wakeups_by_time;
ALTER TABLE recurring._runs
    ADD merged boolean NOT NULL DEFAULT true,
    ADD parked boolean NOT NULL DEFAULT false,
    ADD has_turn boolean NOT NULL DEFAULT false,
    ADD crashes integer NOT NULL DEFAULT 0,
    ADD CONSTRAINT a_known_stage CHECK (stage = ANY ('{ready,running}')
        OR stage = CASE WHEN attempt = 0 THEN 'waiting' ELSE 'retrying' END),
    ADD CONSTRAINT a_known_origin CHECK (
        origin = ANY ('{schedule,manual,backfill,enqueue,retry,after,on_failure,on_problem}'));
UPDATE recurring._runs SET handler = coalesce(handler, ''), merged = queue <> 'default'
WHERE stage IN ('ready', 'running');
ALTER TABLE recurring._leases ADD output text;
ALTER TABLE recurring._cancel_requests ADD reason text, DROP CONSTRAINT _cancel_requests_pkey, REPLICA IDENTITY FULL;
ALTER TABLE recurring._wakeups ADD ordinal bigint NOT NULL DEFAULT date_part('epoch', clock_timestamp()) * 1000;
UPDATE recurring._wakeups SET ordinal = run_id WHERE wake_at > '-infinity' AND run_id IS NOT NULL;
DELETE FROM recurring._wakeups w
WHERE job IS NULL AND token IS NULL AND NOT EXISTS (SELECT FROM recurring._runs r WHERE r.run_id = w.run_id);

-- Health looks into each unresolved skip, and only a job's last miss can still count.
ALTER TABLE recurring._skips ADD unresolved boolean NOT NULL DEFAULT false, ADD tick_id bigint;
ALTER TABLE recurring._skips ALTER unresolved SET DEFAULT true;
UPDATE recurring._skips SET unresolved = true WHERE ctid = ANY (ARRAY(
    SELECT DISTINCT ON (owner, job) ctid FROM recurring._skips WHERE reason = 'missed'
    ORDER BY owner, job, last_occurrence DESC));

ALTER TABLE recurring._history
    ADD result jsonb,
    ADD dismissed boolean NOT NULL DEFAULT false,
    ADD CONSTRAINT a_known_state CHECK (state = ANY ('{succeeded,failed,cancelled}'));
ALTER TABLE recurring._attempts
    ADD CONSTRAINT a_known_outcome CHECK (outcome = ANY ('{failed,timed_out,lost,cancelled}'));
