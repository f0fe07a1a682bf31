-- Whether a run's last attempt was lost outside a transaction, so that it may have left its work half done. A later
-- success of its job does not mend that, so such a failure stays open until someone retries or dismisses it.
CREATE FUNCTION recurring._done_in_part(who name, failed_run bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT a.outcome = 'lost' AND NOT a.transactional FROM recurring._attempts a
            WHERE a.run_id = failed_run AND a.owner = who ORDER BY a.attempt DESC LIMIT 1) IS TRUE;
END $$;
