-- SQL that is still to run, or can be retried, is read again: more of it now runs outside a transaction, or only under
-- an agent.
WITH changed AS (
    UPDATE recurring._definitions d
    SET (shape, in_transaction, lane, route) = (
        SELECT read.shape, read.in_transaction, new_lane,
               CASE WHEN d.route IS NOT NULL THEN concat(new_lane, length(d.queue), ':', d.queue) END
        FROM recurring._read_sql(d.sql, d.transactional) read,
             LATERAL (
                 SELECT CASE WHEN read.needs_agent OR d.timeout IS NOT NULL THEN 'sql' ELSE 'inline' END) l(new_lane))
    WHERE (NOT recurring._is_one_query(d.sql) OR recurring._reads_statement_time(d.sql))
      AND (d.in_force OR d.definition_id IN (
          SELECT r.definition_id FROM recurring._runs r
          UNION ALL
          SELECT h.definition_id FROM recurring._history h WHERE h.job IS NULL AND h.state <> 'succeeded'))
    RETURNING d.definition_id, d.owner, d.lane
)
UPDATE recurring._runs r SET lane = c.lane
FROM changed c WHERE r.definition_id = c.definition_id AND r.owner = c.owner AND r.lane <> c.lane;
