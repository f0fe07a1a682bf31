-- "earlier" held the problems before the last report. Its news is what differs from those, unless its run succeeded.
UPDATE recurring._reports r SET earlier = (
    SELECT coalesce(jsonb_object_agg(p.key, p.value || jsonb_build_object('report', r.run_id)), '{}')
    FROM jsonb_each(r.earlier || r.reported) p
    WHERE (r.earlier ? p.key) <> (r.reported ? p.key)
      AND (EXISTS (SELECT FROM recurring._runs u WHERE u.run_id = r.run_id)
           OR EXISTS (SELECT FROM recurring._history h WHERE h.run_id = r.run_id AND h.state = 'failed')));
ALTER TABLE recurring._reports RENAME earlier TO unconfirmed;
-- PostgreSQL 18 names a NOT NULL constraint after its column, and keeps that name when the column is renamed.
ALTER TABLE recurring._reports ALTER unconfirmed DROP NOT NULL;
ALTER TABLE recurring._reports ALTER unconfirmed SET NOT NULL;
ALTER TABLE recurring._reports DROP run_id;
