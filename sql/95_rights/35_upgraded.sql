-- An upgrade makes the functions anew, and may add tables and views. This gives them their grants:
--
--   * A function gets those of the earlier function of that name.
--   * Any other new object gets what a role had on most objects of its kind, as far as grant_access would give it.
--   * What ALTER DEFAULT PRIVILEGES gave away is taken back.
--
-- It is a deferred trigger because a GRANT inside an extension's script makes the object's privileges initial ones,
-- which dumps leave out. sql/upgrade notes the earlier grants, and sets it off.
CREATE FUNCTION recurring._restore_grants() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    noted constant jsonb := nullif(current_setting('recurring.grants_before_upgrade', true), '')::jsonb;
    statement text;
BEGIN
    FOR statement IN
        WITH earlier AS (
            SELECT * FROM jsonb_to_recordset(noted) AS e (oid oid, kind "char", name name, ours boolean, grants jsonb)
        ), added (oid, kind, name, target, owner, acl) AS (
            SELECT oid, relkind, relname, oid::regclass::text, relowner, relacl FROM pg_class
            WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'S', 'v')
              AND oid NOT IN (SELECT oid FROM earlier WHERE kind <> 'f')
            UNION ALL
            SELECT oid, 'f', proname, 'ROUTINE ' || oid::regprocedure::text, proowner,
                   coalesce(proacl, acldefault('f', proowner))
            FROM pg_proc
            WHERE pronamespace = 'recurring'::regnamespace AND oid NOT IN (SELECT oid FROM earlier WHERE kind = 'f')
        ), groups AS (
            -- Each object counts for its kind, with a NULL name, and a function also for its name.
            SELECT e.oid, e.kind, g.name, e.grants, count(*) OVER (PARTITION BY e.kind, g.name) AS size
            FROM earlier e, unnest(ARRAY[NULL, e.name]) AS g (name)
            WHERE e.ours AND (g.name IS NULL OR e.kind = 'f')
        ), usual AS (
            SELECT kind, name, grantee, privilege, count(DISTINCT oid) FILTER (WHERE may_grant) * 2 > size AS may_grant
            FROM groups, jsonb_to_recordset(grants) AS g (grantee oid, privilege text, may_grant boolean)
            GROUP BY kind, name, size, grantee, privilege
            HAVING count(DISTINCT oid) * 2 > size
        )
        SELECT text FROM (
            SELECT 1, format('REVOKE ALL ON %s FROM %s', a.target,
                             string_agg(DISTINCT recurring._grantee(acl.grantee), ', '))
            FROM added a, aclexplode(a.acl) AS acl
            WHERE acl.grantee <> a.owner
            GROUP BY a.target
            UNION ALL
            SELECT 2, format('GRANT %s ON %s TO %s %s', u.privilege, a.target,
                             string_agg(recurring._grantee(u.grantee), ', '),
                             CASE WHEN u.may_grant THEN 'WITH GRANT OPTION' END)
            FROM added a
            LEFT JOIN (SELECT DISTINCT kind, name FROM groups) namesake USING (kind, name)
            JOIN usual u ON u.kind = a.kind AND coalesce(u.name, '') = coalesce(namesake.name, '')
            WHERE a.kind = 'f'
               OR (a.target, u.privilege) IN (SELECT target, unnest(privileges) FROM recurring._privileges(false))
               OR (a.target, u.privilege) IN (SELECT target, unnest(privileges) FROM recurring._privileges(true))
                  AND u.may_grant  -- An installer after a restore, who must be able to let readers in.
            GROUP BY a.target, u.privilege, u.may_grant
        ) AS statements (phase, text)
        WHERE noted IS NOT NULL
        ORDER BY phase
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM set_config('recurring.grants_before_upgrade', '', true);
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER restore_grants AFTER UPDATE OF version ON recurring._installers
INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION recurring._restore_grants();
