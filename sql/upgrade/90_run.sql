-- This file says what goes into the script, for both the Makefile and the Python package. They put the files that match
-- a pattern in place of each line that starts with an @ and INCLUDE; after a word, only their lines that hold it.
DO $upgrade$
DECLARE
    released constant name[] := recurring._upgrade_names($released$
@INCLUDE sql/releases/pg_recurring--@RELEASE@.sql CREATE
    $released$);
    steps constant text := $steps$
@INCLUDE sql/upgrade/@RELEASE@/*.sql
    $steps$;
    sources constant text := $sources$
@INCLUDE sql/[0-9]*/*.sql
    $sources$;
    steps_after constant text := $steps$
@INCLUDE sql/upgrade/@RELEASE@/after/*.sql
    $steps$;
    detail text;
BEGIN
    PERFORM recurring._upgrade_lock(released,
        patience => coalesce(nullif(current_setting('lock_timeout'), '0'), '1 minute')::interval);
    PERFORM recurring._upgrade_check_names(released, sources);
    PERFORM recurring._upgrade_note_grants(released);

    BEGIN
        PERFORM recurring._upgrade_stub_views(released);
        PERFORM recurring._upgrade_drop_triggers_and_policies(released);
        PERFORM recurring._upgrade_drop_functions(released);
        PERFORM recurring._upgrade_drop_types(released);
        EXECUTE steps;
    EXCEPTION WHEN dependent_objects_still_exist THEN
        GET STACKED DIAGNOSTICS detail := PG_EXCEPTION_DETAIL;
        PERFORM recurring._upgrade_refuse('objects that depend on its private parts', detail);
    END;
    PERFORM recurring._upgrade_rebuild(sources);
    EXECUTE steps_after;

    EXECUTE (SELECT format('DROP FUNCTION %s', string_agg(oid::regprocedure::text, ', ')) FROM pg_proc
             WHERE pronamespace = 'recurring'::regnamespace AND starts_with(proname, '_upgrade_'));

    -- This sets off the trigger that gives the grants. Only an extension has to wait for the commit.
    SET CONSTRAINTS recurring.restore_grants DEFERRED;
    UPDATE recurring._installers SET version = '@VERSION@';
    IF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_recurring') THEN
        SET CONSTRAINTS recurring.restore_grants IMMEDIATE;
    END IF;
END $upgrade$;
