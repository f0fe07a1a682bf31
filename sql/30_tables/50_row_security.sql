-- A role has the rows of the roles whose privileges it inherits. The comparison comes first because it is cheap and
-- usually settles it. to_regrole gives NULL for a dropped role, where pg_has_role on the name would raise an error for
-- everyone. 'MEMBER' would also let in a NOINHERIT member.

-- The tables whose rows belong to roles.
CREATE FUNCTION recurring._owned_tables() RETURNS SETOF regclass
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT t.oid::regclass FROM pg_class t JOIN pg_attribute a ON a.attrelid = t.oid
    WHERE t.relnamespace = 'recurring'::regnamespace AND t.relkind = 'r' AND starts_with(t.relname, '_')
      AND a.attname = 'owner' AND a.atttypid = 'name'::regtype
    ORDER BY t.relname;
END;

DO $$
DECLARE
    secured regclass;
BEGIN
    FOR secured IN
        SELECT oid FROM pg_class
        WHERE (oid IN (SELECT recurring._owned_tables()) OR oid = 'recurring._installers'::regclass)
          AND NOT relrowsecurity
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', secured);
    END LOOP;
    FOR secured IN SELECT recurring._owned_tables() LOOP
        EXECUTE format(
            'CREATE POLICY own_rows ON %s
             USING (owner = current_user OR pg_has_role(to_regrole(quote_ident(owner)), ''USAGE''))', secured);
    END LOOP;
END $$;
