-- pg_dump leaves out an extension's rows and sequence values unless they are registered. Those of a plain installation
-- are dumped like any others.
DO $$
DECLARE
    dumped oid;
BEGIN
    -- A statement for each, because each call updates the extension's row.
    FOR dumped IN
        SELECT oid FROM pg_class
        WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'S')
            AND EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_recurring')
        ORDER BY relname
    LOOP
        PERFORM pg_extension_config_dump(dumped, '');
    END LOOP;
END $$;
