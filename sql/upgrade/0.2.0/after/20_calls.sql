-- A CALL beside other work is now atomic, so SQL that is still to run, or can be retried, is read again. A definition
-- whose attempt is under way stays as it is: were that attempt lost, it would be taken for rolled back. begin_sql makes
-- its later attempts atomic.
WITH changed AS (
    UPDATE recurring._definitions d
    SET (shape, in_transaction, lane, reruns, route) = (
        SELECT p.shape, p.in_transaction, p.lane, p.reruns,
               CASE WHEN d.route IS NOT NULL THEN concat(p.lane, length(d.queue), ':', d.queue) END
        FROM recurring._prepare_action(d) p)
    WHERE d.transactional IS NULL AND d.sql ~* '[[:<:]]call[[:>:]]'
      AND d.definition_id NOT IN (SELECT r.definition_id FROM recurring._runs r WHERE r.stage = 'running')
      AND (d.in_force OR d.definition_id IN (
          SELECT r.definition_id FROM recurring._runs r
          UNION ALL
          SELECT h.definition_id FROM recurring._history h WHERE h.job IS NULL AND h.state <> 'succeeded'))
    RETURNING d.definition_id, d.owner, d.lane, d.reruns
)
UPDATE recurring._runs r SET lane = c.lane, rerun_lost = c.reruns
FROM changed c WHERE r.definition_id = c.definition_id AND r.owner = c.owner AND r.stage = 'ready';
