-- Whoever owns the schema can replace anything in it, and so act as every role that uses it. Hence only a new schema
-- will do, or an empty one of the installer's own.
DO $$  -- only when installing
DECLARE
    existing constant oid := to_regnamespace('recurring');
    owner constant name := (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE oid = existing);
BEGIN
    IF current_setting('server_version_num')::integer < 150000 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('pg_recurring needs PostgreSQL 15 or newer, not %s', current_setting('server_version')),
            HINT = 'Upgrade the server.';
    ELSIF NOT current_setting('standard_conforming_strings')::boolean THEN
        RAISE feature_not_supported USING
            MESSAGE = 'the script of pg_recurring would be misread with standard_conforming_strings off',
            HINT = 'Run "SET standard_conforming_strings = on" first.';
    ELSIF existing IS NULL THEN
        CREATE SCHEMA recurring;
    ELSIF owner <> current_user THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('schema "recurring" belongs to another role, %s', to_json(owner)),
            HINT = 'Install as that role, or rename or drop the schema.';
    ELSIF EXISTS (
        SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = existing AND deptype = 'n'
    ) THEN
        RAISE duplicate_schema USING
            MESSAGE = 'schema "recurring" exists and is not empty',
            HINT = 'If pg_recurring is there already, run "pg-recurring upgrade". Otherwise rename the schema.';
    ELSIF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_recurring') THEN
        ALTER EXTENSION pg_recurring ADD SCHEMA recurring;
    END IF;
END $$;
COMMENT ON SCHEMA recurring IS 'Recurring jobs. Names that start with an underscore are private.';
