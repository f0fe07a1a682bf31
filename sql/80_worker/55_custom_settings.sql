-- Which custom settings, such as app.tenant, work() must carry from one job to the next.
--
-- RESET ALL after a job also removes the caller's, and PostgreSQL has no way to list them. But a setting matters only
-- if something reads it by name, so the names are looked for in the database's code and in the jobs.

-- The string constants in some code that could be names of custom settings.
CREATE FUNCTION recurring._setting_names(code text) RETURNS SETOF text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT lower(found[1])
    FROM regexp_matches(code, '''([[:alpha:]_][[:alnum:]_$]*(?:[.][[:alnum:]_$]+)+)''', 'g') found
    WHERE strpos(code, '.') > 0 AND NOT starts_with(lower(found[1]), 'recurring.');
END;

-- The string constants with a dot in a stored expression, quoted. They are stored as lists of bytes after a header of
-- four, and 46 is the dot. pg_get_expr would be plainer, but it waits for a lock on the table.
CREATE FUNCTION recurring._dotted_constants(expression text) RETURNS SETOF text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT (SELECT '''' || string_agg(chr(byte::integer), '') || '''' FROM string_to_table(found[1], ' ') byte)
    FROM regexp_matches(expression COLLATE "C",
        '[[] (?:-?[0-9]+ ){4}((?:(?:[3-9]|1[01])[0-9] |12[0-2] )+46(?: (?:[3-9]|1[01])[0-9]| 12[0-2])+) []]',
        'g') found;
END;

-- The names in users' functions, policies, defaults, checks and views, and in this role's jobs and runs.
CREATE FUNCTION recurring._settings_in_use() RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first_user_oid CONSTANT oid := 16384;
    looked_at CONSTANT integer := 10000;
    who CONSTANT name := current_user;
BEGIN
    RETURN ARRAY(
        WITH functions AS (
            SELECT p.prosrc, p.prosqlbody FROM pg_proc p
            WHERE p.oid >= first_user_oid AND p.pronamespace <> 'recurring'::regnamespace
        ), expressions (expression) AS (
            SELECT f.prosqlbody::text FROM functions f
            UNION ALL SELECT unnest(ARRAY[p.polqual::text, p.polwithcheck::text]) FROM pg_policy p
            UNION ALL SELECT a.adbin::text FROM pg_attrdef a
            UNION ALL SELECT c.conbin::text FROM pg_constraint c
            UNION ALL SELECT r.ev_action::text FROM pg_rewrite r WHERE r.oid >= first_user_oid
        ), sources (code) AS (
            SELECT f.prosrc FROM functions f
            UNION ALL
            SELECT recurring._dotted_constants(e.expression) FROM expressions e
            UNION ALL
            SELECT (SELECT d.sql FROM recurring._definitions d
                    WHERE d.definition_id = w.definition_id AND d.owner = who)
            FROM ((SELECT j.definition_id FROM recurring._jobs j WHERE j.owner = who LIMIT looked_at)
                  UNION
                  (SELECT r.definition_id FROM recurring._runs r WHERE r.owner = who LIMIT looked_at)) w
        )
        SELECT DISTINCT recurring._setting_names(s.code) FROM sources s);
END $$;

-- Warns of each setting that these runs name, and that this session has had but work() has not carried.
CREATE FUNCTION recurring._warn_of_lost_settings(run_ids bigint[], carried text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lost record;
BEGIN
    FOR lost IN
        SELECT r.run_id, setting
        FROM recurring._runs r,
             LATERAL (SELECT d.sql FROM recurring._definitions d
                      WHERE d.definition_id = r.definition_id AND d.owner = r.owner
                        AND strpos(d.sql, '.') > 0 OFFSET 0) d,
             recurring._setting_names(d.sql) setting
        WHERE r.running_id = ANY (run_ids) AND r.owner = current_user
          AND setting <> ALL (carried) AND current_setting(setting, true) = ''
    LOOP
        RAISE WARNING 'run % does not get the caller''s value of %', lost.run_id, lost.setting USING
            HINT = format('Name it in the call: recurring.work(settings => %L).', ARRAY[lost.setting]);
    END LOOP;
END $$;
