-- pg_dump leaves out an extension's rows and sequence values unless they are registered. Those of a plain installation
-- are dumped like any others.
DO $$
BEGIN
    PERFORM pg_extension_config_dump(oid, '')
    FROM pg_class
    WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'S')
        AND EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_recurring')
    ORDER BY relname;
END $$;
