ALTER TABLE recurring._prune_marks ADD succeeded_for timestamptz, ADD succeeded_at timestamptz;

ALTER TABLE recurring._history ADD failed_handler text COLLATE "C";
UPDATE recurring._history h SET failed_handler = coalesce(d.handler, '')
FROM recurring._definitions d
WHERE h.unresolved AND h.job IS NULL AND d.definition_id = h.definition_id AND d.owner = h.owner;
DROP INDEX recurring._history_unresolved;
