-- pg_dump leaves out an extension's rows and sequence values unless they are registered. Those of a plain installation
-- are dumped like any others.
DO $$
DECLARE
    dumped oid;
BEGIN
    -- A statement for each, because each call updates the extension's row.
    FOR dumped IN
        SELECT c.oid
        FROM pg_extension e
        JOIN pg_depend d ON (d.refclassid, d.refobjid) = (e.tableoid, e.oid) AND d.deptype = 'e'
        JOIN pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
        WHERE e.extname = 'pg_recurring' AND c.relkind IN ('r', 'S')
        ORDER BY c.relname
    LOOP
        -- Loading a row of _installers lets that role in, so leave out a name that has passed to another role.
        PERFORM pg_extension_config_dump(dumped, CASE dumped WHEN 'recurring._installers'::regclass THEN
            'WHERE has_schema_privilege(to_regrole(quote_ident(installer)), ''recurring'', ''USAGE WITH GRANT OPTION'')'
            ELSE '' END);
    END LOOP;
END $$;
