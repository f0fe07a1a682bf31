-- A retry now takes over the key of the run that it repeats.
WITH RECURSIVE retry (owner, key, run_id) AS (
    SELECT owner, d.key, h.retried_as
    FROM recurring._history h JOIN recurring._definitions d USING (definition_id, owner)
    WHERE d.key IS NOT NULL AND h.retried_as IS NOT NULL
    UNION
    SELECT owner, retry.key, h.retried_as FROM retry JOIN recurring._history h USING (run_id, owner)
    WHERE h.retried_as IS NOT NULL
)
UPDATE recurring._definitions d SET key = retry.key
FROM retry
JOIN (SELECT run_id, owner, definition_id FROM recurring._runs
      UNION ALL
      SELECT run_id, owner, definition_id FROM recurring._history) r USING (run_id, owner)
WHERE d.definition_id = r.definition_id AND d.owner = r.owner;

-- Keys move to a table of their own. Each stands for its newest run, and is free if that was cancelled.
INSERT INTO recurring._keys (key, owner, run_id, aged_from)
SELECT key, owner, run_id, aged_from
FROM (
    SELECT DISTINCT ON (d.key, owner) d.key, owner, r.run_id, r.aged_from, r.cancelled
    FROM recurring._definitions d
    JOIN (SELECT definition_id, owner, run_id, greatest(scheduled_for, enqueued_at), false FROM recurring._runs
          UNION ALL
          SELECT definition_id, owner, run_id, finished_at, state = 'cancelled'
          FROM recurring._history WHERE job IS NULL
         ) r (definition_id, owner, run_id, aged_from, cancelled) USING (definition_id, owner)
    WHERE d.key IS NOT NULL
    ORDER BY d.key, owner, r.run_id DESC
) newest
WHERE NOT cancelled;
