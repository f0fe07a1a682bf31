-- What to tell people about an orphaned owner: see sql/30_tables/47_roles.sql.

-- The present name of the role that an owner's rows belong to. NULL if it was dropped.
CREATE FUNCTION recurring._present_name(who name) RETURNS name
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT p.rolname FROM recurring._roles r JOIN pg_roles p ON p.oid = r.role_id WHERE r.name = who LIMIT 1);
END $$;

CREATE FUNCTION recurring._orphan_detail(who name) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN recurring._present_name(who) IS NOT NULL
        THEN format('Its owner, %I, was renamed to %I.', who, recurring._present_name(who))
    WHEN to_regrole(quote_ident(who)) IS NULL THEN format('Its owner, %I, is no longer a role.', who)
    ELSE format('Its owner was an earlier role named %I.', who) END;

CREATE FUNCTION recurring._orphan_hint(who name) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN recurring._present_name(who) IS NOT NULL
        THEN format('SELECT recurring.reassign(%L, %L);', who, recurring._present_name(who))
    WHEN to_regrole(quote_ident(who)) IS NULL
        THEN format('As the installer, SELECT recurring.reassign(%1$L, ''new_owner''); or '
                    'DELETE FROM recurring.jobs WHERE owner = %1$L;', who)
    ELSE format('As the installer, give its jobs to the present role: SELECT recurring.reassign(%1$L, %1$L); '
                'or set them aside: SELECT recurring.grant_access(%1$L);', who) END;

-- Whether an owner has anything that a person would miss.
CREATE FUNCTION recurring._has_work(who name) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM recurring._definitions d WHERE d.owner = who)
        OR EXISTS (SELECT FROM recurring._calendars c WHERE c.owner = who)
        OR EXISTS (SELECT FROM recurring._keys k WHERE k.owner = who)
        OR EXISTS (SELECT FROM recurring._queues q WHERE q.owner = who)
        OR EXISTS (SELECT FROM recurring._owners o WHERE o.owner = who);
END $$;
