-- Running the current sources over what the steps have left.

-- Renames a stub that no new function took the place of, so that the sources can go on and every obstacle is found.
-- Returns its signature.
CREATE FUNCTION recurring._upgrade_set_aside(stub oid) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    signature constant text := stub::regprocedure;
BEGIN
    EXECUTE format('ALTER ROUTINE %s RENAME TO %I', signature, '_replaced_' || stub);
    RETURN signature;
END $$;

-- Returns the signatures of the stubs that it set aside.
CREATE FUNCTION recurring._upgrade_replace_function(statement text, called name, is_last_overload boolean)
RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    stubs constant oid[] := ARRAY(SELECT stub FROM recurring._upgrade_stubs() WHERE name = called);
    replaced text[];
BEGIN
    IF stubs = '{}' THEN
        EXECUTE statement;
        RETURN '{}';
    END IF;
    BEGIN
        EXECUTE regexp_replace(statement, '^CREATE', 'CREATE OR REPLACE');
        RETURN ARRAY(SELECT recurring._upgrade_set_aside(stub) FROM recurring._upgrade_stubs()
                     WHERE name = called AND is_last_overload);
    EXCEPTION WHEN invalid_function_definition THEN  -- The same arguments, and another result.
        replaced := ARRAY(SELECT recurring._upgrade_set_aside(stub) FROM unnest(stubs) AS stub);
        EXECUTE statement;
        RETURN replaced;
    END;
END $$;

-- A statement of the sources starts at the start of a line. One whose first line ends in "-- only when installing"
-- is passed over.
CREATE FUNCTION recurring._upgrade_rebuild(sources text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    present constant name[] := ARRAY(
        SELECT relname FROM pg_class WHERE relnamespace = 'recurring'::regnamespace
        UNION SELECT typname FROM pg_type WHERE typnamespace = 'recurring'::regnamespace);
    source record;
    replaced text[] := '{}';
BEGIN
    FOR source IN
        SELECT statement, kind, name, n = max(n) OVER (PARTITION BY kind, name) AS is_last_overload
        FROM regexp_split_to_table(sources, '\n(?=(?:CREATE|ALTER|COMMENT|DO|INSERT) )')
            WITH ORDINALITY AS s (statement, n),
        split_part(statement, E'\n', 1) AS first_line,
        LATERAL (SELECT substring(first_line FROM '^CREATE (\w+)'), (recurring._upgrade_names(first_line))[1])
            AS head (kind, name)
        WHERE first_line NOT LIKE '%-- only when installing'
        ORDER BY n
    LOOP
        IF source.kind IN ('FUNCTION', 'PROCEDURE') THEN
            replaced := replaced
                || recurring._upgrade_replace_function(source.statement, source.name, source.is_last_overload);
        ELSIF source.kind = 'VIEW' THEN
            EXECUTE regexp_replace(source.statement, '^CREATE', 'CREATE OR REPLACE');
        ELSIF source.kind IS NULL OR source.name <> ALL (present) THEN
            EXECUTE source.statement;
        END IF;
    END LOOP;

    replaced := replaced || ARRAY(SELECT stub::regprocedure::text FROM recurring._upgrade_stubs()
                                  WHERE name <> '_replaced_' || stub);
    PERFORM recurring._upgrade_refuse(
        string_agg(DISTINCT recurring._upgrade_describe(d.classid, d.objid, d.objsubid), ', '),
        format('This version changes or removes what is used there: %s.', array_to_string(replaced, ', ')))
    FROM recurring._upgrade_stubs() s
    JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_proc'::regclass, s.stub)
    WHERE NOT (d.classid = d.refclassid AND d.objid IN (SELECT stub FROM recurring._upgrade_stubs()));
END $$;

-- An object as its user knows it: a view, and not the rule that defines the view.
CREATE FUNCTION recurring._upgrade_describe(catalog oid, object oid, part integer) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(
    (SELECT pg_describe_object('pg_class'::regclass, r.ev_class, 0) FROM pg_rewrite r
     WHERE (r.tableoid, r.oid) = (catalog, object) AND r.rulename = '_RETURN'),
    pg_describe_object(catalog, object, part));
