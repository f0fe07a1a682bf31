-- A role reads and writes the rows of the roles whose privileges it inherits. A reader also reads all other rows.

-- A reader is a role that may SELECT from this view. As a privilege, that is inherited, dumped and kept through a
-- rename, and the members of pg_read_all_data have it.
CREATE VIEW recurring._every_row WITH (security_invoker) AS SELECT true AS readable;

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
    FOR secured IN SELECT recurring._owned_tables() LOOP
        -- The comparisons usually settle it. A plan can outlive a rename, hence both. The subquery runs at most once
        -- for a statement, and CASE keeps the planner from choosing an index for any of this.
        EXECUTE format('CREATE POLICY own_rows ON %s USING (
            CASE WHEN owner = recurring._own_name() AND owner = current_user THEN true
                 ELSE owner = ANY ((SELECT recurring._inherited_owners())::name[]) END)', secured);
    END LOOP;
    FOR secured IN SELECT recurring._owned_tables() UNION ALL VALUES ('recurring._installers'::regclass) LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', secured);
        EXECUTE format('CREATE POLICY every_row ON %s FOR SELECT
            USING (has_table_privilege(''recurring._every_row''::regclass, ''SELECT''))', secured);
    END LOOP;
END $$;

-- A role can claim a name that is free, and give up its own. It cannot take one from an earlier role.
ALTER TABLE recurring._roles ENABLE ROW LEVEL SECURITY;
CREATE POLICY every_row ON recurring._roles FOR SELECT USING (true);
CREATE POLICY free_names ON recurring._roles FOR INSERT
WITH CHECK (pg_has_role(role_id, 'USAGE') AND NOT recurring._orphaned(name));
CREATE POLICY own_rows ON recurring._roles FOR DELETE USING (pg_has_role(role_id, 'USAGE'));
