-- The keys of runs that have no job. A key is free if it has no row, or its run is cancelled or being cancelled.

-- Takes a key for a new run. Returns NULL if it was free, else the run that has it.
CREATE FUNCTION recurring._take_key(who name, wanted text, new_id bigint, since timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    holder bigint;
BEGIN
    LOOP
        INSERT INTO recurring._keys (key, owner, run_id, aged_from) VALUES (wanted, who, new_id, since)
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT k.run_id INTO holder FROM recurring._keys k WHERE k.key = wanted AND k.owner = who;
        IF FOUND AND NOT coalesce(
            (SELECT h.state = 'cancelled' FROM recurring._history h WHERE h.run_id = holder AND h.owner = who),
            recurring._cancel_requested(who, holder))
        THEN
            RETURN holder;
        END IF;
        DELETE FROM recurring._keys k WHERE k.key = wanted AND k.owner = who AND k.run_id = holder;
    END LOOP;
    RETURN NULL;
END $$;

-- Frees the key of a run that has been cancelled. If the key is locked, another run is taking it.
CREATE FUNCTION recurring._free_key(run recurring._runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._keys f WHERE f.ctid = (
        SELECT k.ctid FROM recurring._keys k
        WHERE k.owner = run.owner AND k.run_id = run.run_id AND k.key = (
            SELECT d.key FROM recurring._definitions d
            WHERE d.definition_id = run.definition_id AND d.owner = run.owner)
        FOR UPDATE SKIP LOCKED);
END $$;
