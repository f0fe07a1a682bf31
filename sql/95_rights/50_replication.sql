-- Logical replication brings rows but not sequences, so a copy would hand out ids that are taken. There, and only
-- there, these triggers keep each sequence ahead of the ids that arrive.

-- Its arguments are the sequence and the column. It leaps well ahead, so that it is seldom called.
CREATE FUNCTION recurring._keep_sequence_ahead() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    counter constant regclass := TG_ARGV[0];
    id constant bigint := (to_jsonb(NEW) ->> TG_ARGV[1])::bigint;
    -- Several tables are copied at once, each in one long transaction.
    lock_key constant bigint := recurring._lock_key('sequences', '');
BEGIN
    PERFORM pg_advisory_lock(lock_key);
    PERFORM setval(counter, greatest(id + 1000, pg_sequence_last_value(counter)));
    PERFORM pg_advisory_unlock(lock_key);
    RETURN NEW;
END $$;

DO $$
DECLARE
    id record;
BEGIN
    FOR id IN
        SELECT t AS on_table, a.attname AS in_column, format('recurring.%I', counter) AS counter,
               'keep_ahead_of_' || a.attname AS trigger_name
        FROM recurring._owned_tables() AS t
        JOIN pg_attribute a ON a.attrelid = t
        JOIN (VALUES ('job_id', '_job_ids'), ('run_id', '_run_ids'), ('tick_id', '_tick_ids'),
                     ('change_id', '_change_ids'), ('definition_id', '_change_ids')) AS ids (attname, counter)
            USING (attname)
        -- The others only repeat ids that are in these.
        WHERE t = ANY ('{recurring._definitions, recurring._runs, recurring._history, recurring._changes,
                         recurring._ticks}'::regclass[])
    LOOP
        EXECUTE format('CREATE TRIGGER %I BEFORE INSERT ON %s FOR EACH ROW
                        WHEN (NEW.%I > coalesce(pg_sequence_last_value(%4$L), 0))
                        EXECUTE FUNCTION recurring._keep_sequence_ahead(%4$L, %3$L)',
                       id.trigger_name, id.on_table, id.in_column, id.counter);
        EXECUTE format('ALTER TABLE %s ENABLE REPLICA TRIGGER %I', id.on_table, id.trigger_name);
    END LOOP;
END $$;
