-- Notes what recurring._restore_grants needs to know about the old version's grants.
CREATE FUNCTION recurring._upgrade_note_grants(released name[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    noted text := nullif(current_setting('recurring.grants_before_upgrade', true), '');
BEGIN
    IF noted IS NOT NULL THEN
        -- An earlier upgrade in this transaction has not given its grants yet, so its note counts. Its trigger must
        -- fire before it can be dropped, and does nothing without a note.
        PERFORM set_config('recurring.grants_before_upgrade', '', true);
        SET CONSTRAINTS recurring.restore_grants IMMEDIATE;
    ELSE
        SELECT jsonb_agg(jsonb_build_object(
            'oid', oid, 'kind', kind, 'name', name, 'ours', name = ANY (released), 'grants', ARRAY(
                SELECT jsonb_build_object('grantee', grantee, 'privilege', privilege_type, 'may_grant', is_grantable)
                FROM aclexplode(acl) WHERE grantee <> owner)))
        INTO noted
        FROM (
            SELECT oid, relkind, relname, relowner, relacl FROM pg_class
            WHERE relnamespace = 'recurring'::regnamespace AND relkind IN ('r', 'S', 'v')
            UNION ALL
            SELECT oid, 'f', proname, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
            WHERE pronamespace = 'recurring'::regnamespace
        ) AS objects (oid, kind, name, owner, acl);
    END IF;
    PERFORM set_config('recurring.grants_before_upgrade', noted, true);
END $$;
