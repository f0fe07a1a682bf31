-- Keys move to a table of their own. That of a cancelled run is free.
INSERT INTO recurring._keys (key, owner, run_id, aged_from)
SELECT d.key, d.owner, r.run_id, r.aged_from
FROM recurring._definitions d
JOIN (SELECT definition_id, owner, run_id, greatest(scheduled_for, enqueued_at) FROM recurring._runs
      UNION ALL
      SELECT definition_id, owner, run_id, finished_at FROM recurring._history
      WHERE job IS NULL AND state <> 'cancelled'
     ) r(definition_id, owner, run_id, aged_from) USING (definition_id, owner)
WHERE d.key IS NOT NULL;
