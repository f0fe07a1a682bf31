-- A dump holds CREATE EXTENSION without an owner, so whoever restores it comes to own every object. The installer's
-- rights were those of an owner, which no dump records, and a grant made by this script would count as initial and be
-- left out too. So its name is dumped as a row, and loading that row gives the access back.
CREATE FUNCTION recurring._readmit_installer() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.version IS DISTINCT FROM '@VERSION@' THEN
        PERFORM recurring._refuse_dump(coalesce(NEW.version, '0.1.0'));
    ELSIF EXISTS (SELECT FROM recurring._installers WHERE installer = NEW.installer) THEN
        RETURN NULL;  -- Restored by the same role: the installation has just put its name here.
    END IF;
    PERFORM recurring._grant(rolname, read_only, may_grant => true)
    FROM pg_roles, unnest('{false, true}'::boolean[]) AS read_only WHERE rolname = NEW.installer;
    IF FOUND THEN
        -- The rules in the schema "cron" write to these views as their owner, which is still the installer.
        EXECUTE format('GRANT INSERT, UPDATE, DELETE ON recurring._cron_jobs, recurring._cron_runs TO %I',
            NEW.installer);
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER readmit BEFORE INSERT ON recurring._installers
FOR EACH ROW EXECUTE FUNCTION recurring._readmit_installer();
-- Also when logical replication brings the row.
ALTER TABLE recurring._installers ENABLE ALWAYS TRIGGER readmit;
