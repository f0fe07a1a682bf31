-- A role has the rows of the roles whose privileges it inherits. The comparison comes first because it is cheap and
-- usually settles it. to_regrole gives NULL for a dropped role, where pg_has_role on the name would raise an error for
-- everyone. 'MEMBER' would also let in a NOINHERIT member.
DO $$
DECLARE
    owned regclass;
BEGIN
    FOREACH owned IN ARRAY ARRAY[
        'recurring._definitions', 'recurring._jobs', 'recurring._calendars', 'recurring._runs', 'recurring._leases',
        'recurring._cancel_requests', 'recurring._wakeups', 'recurring._history', 'recurring._attempts',
        'recurring._skips', 'recurring._ticks', 'recurring._changes', 'recurring._owners', 'recurring._sweeps',
        'recurring._agents'
    ]::regclass[] LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', owned);
        EXECUTE format(
            'CREATE POLICY own_rows ON %s
             USING (owner = current_user OR pg_has_role(to_regrole(quote_ident(owner)), ''USAGE''))', owned);
    END LOOP;
END $$;
