INSERT INTO recurring._links (owner, leader, job_id)
SELECT j.owner, j.after, j.job_id FROM recurring._jobs j WHERE j.after IS NOT NULL;

-- How far history was pruned was known for the owner. It holds for each name that was in use by then.
INSERT INTO recurring._prune_marks (owner, job, pruned_until)
SELECT DISTINCT d.owner, d.name, s.pruned_scheduled
FROM recurring._sweeps s JOIN recurring._definitions d ON d.owner = s.owner AND d.changed_at <= s.pruned_finished
WHERE d.name IS NOT NULL;
ALTER TABLE recurring._sweeps DROP pruned_finished, DROP pruned_scheduled;

-- A clock that was ahead could leave this in the future, where it would have new one-off jobs skipped.
UPDATE recurring._sweeps s SET pruned_one_off = coalesce(recurring._kept_since(s.owner, s.swept_at), s.swept_at)
WHERE s.pruned_one_off > s.swept_at;
