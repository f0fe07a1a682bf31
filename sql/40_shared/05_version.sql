-- A dump of the extension names no version, so a server loads it into whichever it has. Into another version some
-- tables load and others do not. Such a restore fails with the remedy, and from then on version() does too. Every
-- program calls that first, so none works on what was loaded.

-- Every version up to this one, numbered from 0.
CREATE FUNCTION recurring._releases() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN '[0:2]={0.1.0,0.2.0,@VERSION@}'::text[];

CREATE FUNCTION recurring._restore_steps(version text) RETURNS text
LANGUAGE sql STABLE
RETURN format('In a new database run "CREATE EXTENSION pg_recurring VERSION %L", restore the dump there, and then '
              'run "pg-recurring upgrade".', version);

CREATE FUNCTION recurring._refuse_dump(version text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM setval('recurring._refused_dumps', coalesce(array_position(recurring._releases(), version), 999));
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('a dump of pg_recurring %s cannot be restored into version @VERSION@', version),
        HINT = recurring._restore_steps(version);
END $$;

-- The row of _installers names the dump's version, but comes late. A restore that stops at the first error would
-- never get there, so a version is also known by the command that loads its first table, _agents. Each release has
-- added a column there.
CREATE FUNCTION recurring._refuse_old_dump() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._refuse_dump(release.version)
    FROM (VALUES ('0.1.0', 'alive_until'), ('0.2.0', 'stopped')) AS release (version, last_column)
    WHERE strpos(current_query(), format(' %s) FROM', release.last_column)) > 0;
    RETURN NULL;
END $$;

CREATE TRIGGER refuse_old_dump BEFORE INSERT ON recurring._agents FOR EACH STATEMENT
WHEN (starts_with(current_query(), 'COPY recurring._agents (agent, owner, host, pid, queues, handlers, lanes, '))
EXECUTE FUNCTION recurring._refuse_old_dump();

-- Returns its argument, unless a restore has left the tables half loaded.
CREATE FUNCTION recurring._if_whole(version text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    used name[];
    dumped text := '0.1.0';  -- only its dumps grant nothing on _refused_dumps
BEGIN
    IF NOT (has_table_privilege('recurring._definitions', 'SELECT')
            AND has_sequence_privilege('recurring._change_ids', 'SELECT')) THEN
        RETURN version;
    END IF;
    used := ARRAY(SELECT sequencename FROM pg_sequences WHERE schemaname = 'recurring' AND last_value IS NOT NULL);
    IF has_sequence_privilege('recurring._refused_dumps', 'SELECT') THEN
        dumped := (SELECT (recurring._releases())[last_value::integer] FROM recurring._refused_dumps);
    END IF;
    IF dumped IS DISTINCT FROM version THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the tables of pg_recurring are half loaded, from a dump of another version',
            HINT = CASE WHEN dumped IS NULL THEN 'Install the newer version on the server, and restore the dump again.'
                        ELSE recurring._restore_steps(dumped) END;
    -- A restore sets the sequences after it has loaded every table.
    ELSIF '_change_ids' <> ALL (used) AND (EXISTS (TABLE recurring._definitions) OR EXISTS (TABLE recurring._changes))
       OR '_run_ids' <> ALL (used) AND EXISTS (TABLE recurring._attempts)
       OR '_tick_ids' <> ALL (used) AND EXISTS (TABLE recurring._ticks) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the tables of pg_recurring are half loaded: a restore has not finished',
            HINT = 'If it has failed, and the dump is of an older version: ' || recurring._restore_steps('X.Y.Z');
    END IF;
    RETURN version;
END $$;

-- "pg-recurring install" reads the version from this function's definition, so that it runs none of the owner's code.
CREATE FUNCTION recurring.version() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN recurring._if_whole('@VERSION@');
COMMENT ON FUNCTION recurring.version IS
    'The installed version of pg_recurring. It raises an error if a restore has left the tables half loaded.';
