ALTER TABLE recurring._runs ADD behind_run bigint, ADD behind_token uuid;

ALTER TABLE recurring._keys ADD handler text COLLATE "C";
UPDATE recurring._keys k SET handler = coalesce(d.handler, '')
FROM (SELECT run_id, owner, definition_id FROM recurring._runs WHERE job IS NULL
      UNION ALL
      SELECT run_id, owner, definition_id FROM recurring._history WHERE job IS NULL) r
JOIN recurring._definitions d USING (definition_id, owner)
WHERE r.run_id = k.run_id AND r.owner = k.owner;
