-- Prunes what callers' requests have left: the keys of enqueue, and the records of manual runs, retries,
-- dismissals and purges. Call it only with a cutoff that comes from an age. Returns whether there may be more.
CREATE FUNCTION recurring._prune_requests(who name, cutoff timestamptz, batch integer, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    more boolean;
BEGIN
    WITH old AS (
        -- A key stays for as long as its run is on record, and then ages from that run's end.
        SELECT k.ctid AS place, coalesce(
            (SELECT at FROM recurring._runs r WHERE r.run_id = k.run_id AND r.owner = who),
            (SELECT CASE WHEN h.finished_at > cutoff THEN h.finished_at ELSE at END FROM recurring._history h
             WHERE h.run_id = k.run_id AND h.owner = who)) + interval '1 microsecond' AS aged_from
        FROM recurring._keys k WHERE k.owner = who AND k.aged_from > '-infinity' AND k.aged_from <= cutoff
        LIMIT batch FOR UPDATE SKIP LOCKED
    ), kept AS (
        UPDATE recurring._keys k SET aged_from = o.aged_from FROM old o
        WHERE k.ctid = o.place AND o.aged_from IS NOT NULL
    ), freed AS (
        DELETE FROM recurring._keys k WHERE k.ctid = ANY (ARRAY(SELECT o.place FROM old o WHERE o.aged_from IS NULL))
    ), records AS (
        DELETE FROM recurring._changes g WHERE g.ctid = ANY (ARRAY(
            SELECT c.ctid FROM recurring._changes c
            WHERE c.owner = who AND c.action IN ('run_now', 'retried', 'dismissed', 'purged')
              AND c.changed_at <= cutoff
            LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING 1
    )
    -- Under a very short keep_history the keys that were kept are old again at once, and must not count as a backlog.
    SELECT batch IN (
        (SELECT count(*) FROM old HAVING count(old.aged_from) < batch OR cutoff < at - interval '1 minute'),
        (SELECT count(*) FROM records)) IS TRUE
    INTO more;
    RETURN more;
END $$;
