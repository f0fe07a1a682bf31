-- Clearing the old code away, so that the steps can change any column and the sources can run as on a new database.
-- "released" holds the names that the old version has. Any other object is a user's, and is left alone.

-- A stub keeps a view's columns, its grants and the views built on it, and depends on nothing.
CREATE FUNCTION recurring._upgrade_stub_views(released name[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stub text;
BEGIN
    FOR stub IN
        SELECT format('CREATE OR REPLACE VIEW %s AS SELECT %s', v.oid::regclass, string_agg(
            format('NULL::%s %s AS %I', format_type(a.atttypid, a.atttypmod),
                'COLLATE ' || nullif(a.attcollation, 0)::regcollation, a.attname), ', ' ORDER BY a.attnum))
        FROM pg_class v JOIN pg_attribute a ON a.attrelid = v.oid
        WHERE v.relnamespace = 'recurring'::regnamespace AND v.relkind = 'v' AND v.relname = ANY (released)
        GROUP BY v.oid
    LOOP
        EXECUTE stub;
    END LOOP;
END $$;

CREATE FUNCTION recurring._upgrade_drop_triggers_and_policies(released name[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP %s %I ON %s', o.kind, o.name, t.oid::regclass)
        FROM (SELECT 'TRIGGER', g.tgname, g.tgrelid FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
              WHERE p.pronamespace = 'recurring'::regnamespace AND p.proname = ANY (released)
              UNION ALL
              SELECT 'POLICY', polname, polrelid FROM pg_policy WHERE polname = ANY (released)
        ) AS o (kind, name, on_table)
        JOIN pg_class t ON t.oid = o.on_table
        WHERE t.relnamespace = 'recurring'::regnamespace AND t.relname = ANY (released)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- The stubs that the sources have not replaced yet.
CREATE FUNCTION recurring._upgrade_stubs() RETURNS TABLE (stub oid, name name)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT oid, proname FROM pg_proc WHERE pronamespace = 'recurring'::regnamespace AND prosrc = 'BEGIN END';
END;

CREATE FUNCTION recurring._upgrade_drop_functions(released name[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unused oid[] := ARRAY(
        SELECT oid FROM pg_proc WHERE pronamespace = 'recurring'::regnamespace AND proname = ANY (released));
    used pg_proc;
BEGIN
    -- One at a time, because a stub's default arguments may in turn depend on another function.
    LOOP
        SELECT p.* INTO used
        FROM pg_proc p JOIN pg_depend d ON (d.refclassid, d.refobjid) = (p.tableoid, p.oid)
        WHERE p.oid = ANY (unused) AND NOT (d.classid = p.tableoid AND d.objid = ANY (unused));
        EXIT WHEN NOT FOUND;
        unused := array_remove(unused, used.oid);
        EXECUTE format('CREATE OR REPLACE %s recurring.%I(%s) %s LANGUAGE plpgsql AS ''BEGIN END''',
            CASE used.prokind WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END, used.proname,
            pg_get_function_arguments(used.oid), 'RETURNS ' || pg_get_function_result(used.oid));
    END LOOP;
    EXECUTE format('DROP ROUTINE %s', array_to_string(unused::regprocedure[], ', '));
END $$;

-- A type that a table stores, at any depth, stays.
CREATE FUNCTION recurring._upgrade_drop_types(released name[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unused text;
BEGIN
    WITH RECURSIVE stored (type) AS (
        SELECT reltype FROM pg_class
        WHERE relnamespace = 'recurring'::regnamespace AND relkind = 'r' AND relname = ANY (released)
        UNION
        SELECT part
        FROM stored JOIN pg_type t ON t.oid = stored.type LEFT JOIN pg_attribute a ON a.attrelid = t.typrelid,
        unnest(ARRAY[t.typelem, t.typbasetype, a.atttypid]) AS part
        WHERE part <> 0
    )
    SELECT string_agg(t.oid::regtype::text, ', ') INTO unused
    FROM pg_type t LEFT JOIN pg_class c ON c.oid = t.typrelid
    WHERE t.typnamespace = 'recurring'::regnamespace AND t.typname = ANY (released) AND t.oid NOT IN (TABLE stored)
      AND (c.relkind = 'c' OR t.typtype IN ('d', 'e'));
    IF unused IS NOT NULL THEN
        EXECUTE format('DROP TYPE %s', unused);
    END IF;
END $$;
