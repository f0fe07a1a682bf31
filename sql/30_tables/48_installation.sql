-- Tables about the installation itself. sql/95_rights explains how they are used.

-- The role that installed pg_recurring, and those that installed the databases that this one was restored from.
CREATE TABLE recurring._installers (
    installer name PRIMARY KEY,
    version   text  -- of the installation that the row was written in; NULL in a dump of 0.1.0
);
INSERT INTO recurring._installers SELECT current_user, '@VERSION@' WHERE NOT EXISTS (TABLE recurring._installers);

-- Its value is the version that the rows are of, as a place in _releases. Another version's dump changes that, by its
-- own setval or when it is refused: a sequence keeps its value when the statement fails.
CREATE SEQUENCE recurring._refused_dumps MINVALUE 0 START 2;
