ALTER TABLE recurring._runs
    ADD CONSTRAINT a_known_stage CHECK (stage = ANY ('{ready,running}')
        OR stage = CASE WHEN attempt = 0 THEN 'waiting' ELSE 'retrying' END),
    ADD CONSTRAINT a_known_origin CHECK (
        origin = ANY ('{schedule,manual,backfill,enqueue,retry,after,on_failure,on_problem}'));
ALTER TABLE recurring._history ADD CONSTRAINT a_known_state CHECK (state = ANY ('{succeeded,failed,cancelled}'));
ALTER TABLE recurring._attempts
    ADD CONSTRAINT a_known_outcome CHECK (outcome = ANY ('{failed,timed_out,lost,cancelled}'));
