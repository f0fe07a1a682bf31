-- For test suites. Pruning would not do: it keeps some rows, and remembers how far it has gone.
CREATE FUNCTION recurring.reset_test_data() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    owned regclass;
BEGIN
    PERFORM recurring._act_for(who);
    IF NOT EXISTS (SELECT FROM recurring._owners o WHERE o.owner = who AND o.test_clock) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'reset_test_data() removes every job and run, and the test clock is off',
            HINT = 'In a test database, first call recurring.configure(''test_clock'', ''on'').';
    END IF;
    FOR owned IN SELECT recurring._owned_tables() LOOP
        EXECUTE format('DELETE FROM %s WHERE owner = $1', owned) USING who;
    END LOOP;
    PERFORM set_config('recurring.now', '', false);
END $$;
COMMENT ON FUNCTION recurring.reset_test_data IS
    'Removes all jobs, runs, history and settings of the current role, and unsets the clock. The test clock must be on.';
