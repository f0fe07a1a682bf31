-- Notes what recurring._restore_grants needs to know about the old version's grants.
CREATE FUNCTION recurring._upgrade_note_grants(released name[]) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    WITH objects (oid, kind, name, owner, acl) AS (
        SELECT oid, relkind, relname, relowner, relacl FROM pg_class
        WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'S', 'v')
        UNION ALL
        SELECT oid, 'f', proname, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
        WHERE pronamespace = 'recurring'::regnamespace
    )
    SELECT set_config('recurring.grants_before_upgrade', jsonb_agg(jsonb_build_object(
        'oid', oid, 'kind', kind, 'name', name, 'ours', name = ANY (released), 'grants', ARRAY(
            SELECT jsonb_build_object('grantee', grantee, 'privilege', privilege_type, 'may_grant', is_grantable)
            FROM aclexplode(acl) WHERE grantee <> owner)))::text, true)
    FROM objects
    -- After several upgrades in one transaction, the grants from before the first one count.
    HAVING coalesce(current_setting('recurring.grants_before_upgrade', true), '') = '';
END;
