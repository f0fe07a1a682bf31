-- How PL/pgSQL must run one statement:
--   'rows'   It returns rows, so it is opened as a cursor.
--   'into'   It is SELECT ... INTO a table, which EXECUTE refuses.
--   'plain'  It is anything else.
CREATE FUNCTION recurring._shape(statement text) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    lowered constant text COLLATE "C" := lower(ltrim(statement, E' \t\n\r') COLLATE "C");
    words text;
    main text;
BEGIN
    IF left(lowered, 7) = 'select ' AND strpos(lowered, 'into') = 0 THEN
        RETURN 'rows';
    ELSIF left(lowered, 6) IN ('insert', 'update', 'delete') AND strpos(lowered, 'returning') = 0 THEN
        RETURN 'plain';
    END IF;
    -- A WITH query may be called "update", so the main statement is found by passing over each of them.
    SELECT s.words, regexp_replace(s.outline,
        '^with (?:recursive )?(?:(?:, )?[^ ]+ (?:[(][)] )?as (?:not )?(?:materialized )?[(][)] '
        '(?:search [^ ]+ first by [^ ]+ (?:, [^ ]+ )*set [^ ]+ )?'
        '(?:cycle [^ ]+ (?:, [^ ]+ )*set [^ ]+ (?:to (?:[^ ]+ ){1,4}default (?:[^ ]+ ){1,4})?using [^ ]+ )?)+', '')
    INTO words, main
    FROM recurring._split(statement) s;
    RETURN CASE
        WHEN main ~ '^(insert|update|delete|merge) ' AND strpos(main, ' returning ') > 0 THEN 'rows'
        WHEN main !~ '^(select|values|table|[(][)]) ' THEN 'plain'
        WHEN strpos(main, ' into ') > 0
            OR strpos(replace(replace(words, ' insert into ', ' '), ' merge into ', ' '), ' into ') > 0 THEN 'into'
        WHEN main IS NOT NULL THEN 'rows'
        ELSE 'plain'
    END;
END $$;
