-- Each owner is taken to be the role that has its name now.
DO $$
DECLARE
    owned regclass;
BEGIN
    FOR owned IN SELECT recurring._owned_tables() LOOP
        EXECUTE format('INSERT INTO recurring._roles (name) SELECT owner FROM %s GROUP BY owner
                        EXCEPT SELECT name FROM recurring._roles', owned);
    END LOOP;
END $$;
