ALTER TABLE recurring._history ADD COLUMN handler_transactional boolean;
ALTER TABLE recurring._attempts DROP CONSTRAINT a_known_outcome,
    ADD CONSTRAINT a_known_outcome CHECK (outcome = ANY ('{failed,timed_out,lost,cancelled,postponed}'));
