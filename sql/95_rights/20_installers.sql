-- A dump holds CREATE EXTENSION without an owner, so whoever restores it comes to own every object. The installer's
-- rights were those of an owner, which no dump records, and a grant made by this script would count as initial and be
-- left out too. So its name is dumped as a row, and loading that row gives the access back.
CREATE TABLE recurring._installers (installer name PRIMARY KEY);
ALTER TABLE recurring._installers ENABLE ROW LEVEL SECURITY;
INSERT INTO recurring._installers VALUES (current_user);

CREATE FUNCTION recurring._readmit_installer() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM recurring._installers WHERE installer = NEW.installer) THEN
        RETURN NULL;  -- Restored by the same role: this script has just put its name here.
    END IF;
    PERFORM recurring._grant(rolname, may_grant => true) FROM pg_roles WHERE rolname = NEW.installer;
    RETURN NEW;
END $$;

CREATE TRIGGER readmit BEFORE INSERT ON recurring._installers
FOR EACH ROW EXECUTE FUNCTION recurring._readmit_installer();
