-- Tables, columns and a stage that were renamed.
ALTER TABLE recurring._events RENAME TO _wakeups;
ALTER INDEX recurring._events_by_time RENAME TO _wakeups_by_time;
ALTER TABLE recurring._jobs RENAME held TO blocked;
ALTER TABLE recurring._runs RENAME behind TO is_backfill;
ALTER TABLE recurring._runs RENAME quiet TO no_followups;
ALTER TABLE recurring._runs RENAME turn TO exclusive;
ALTER TABLE recurring._history RENAME behind TO is_backfill;
ALTER TABLE recurring._history RENAME quiet TO no_followups;

ALTER TABLE recurring._runs ALTER stage SET DEFAULT 'waiting';
UPDATE recurring._runs SET stage = 'waiting' WHERE stage = 'held';

-- PostgreSQL 18 names each NOT NULL constraint after its table and column, and keeps that name when they are renamed.
DO $$
DECLARE
    stale record;
BEGIN
    FOR stale IN
        SELECT c.conrelid::regclass AS on_table, c.conname, wanted
        FROM pg_constraint c
        JOIN pg_class t ON t.oid = c.conrelid
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.conrelid, c.conkey[1]),
        concat(t.relname, '_', a.attname, '_not_null') AS wanted
        WHERE c.connamespace = 'recurring'::regnamespace AND c.contype = 'n' AND c.conname <> wanted
          AND t.relname IN ('_wakeups', '_jobs', '_runs', '_history')
    LOOP
        EXECUTE format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', stale.on_table, stale.conname, stale.wanted);
    END LOOP;
END $$;
