-- Pauses that a source declared are told from an operator's, and a version knows its jobs and whether it has applied.
ALTER TABLE recurring._jobs ADD COLUMN pause_declared boolean;
UPDATE recurring._jobs j SET pause_declared = true
FROM recurring._versions v
WHERE j.paused AND j.paused_until IS NULL AND v.owner = j.owner AND v.source = j.source AND v.in_force
  AND v.pauses -> 'jobs' -> j.name = 'true';

ALTER TABLE recurring._versions ADD COLUMN applied boolean NOT NULL DEFAULT true, ADD COLUMN job_names text[];
ALTER TABLE recurring._versions ALTER COLUMN applied SET DEFAULT false;

ALTER TABLE recurring._queues ADD COLUMN paused_by_source text COLLATE "C";
UPDATE recurring._queues q SET paused_by_source = v.source
FROM recurring._versions v
WHERE q.paused AND v.owner = q.owner AND v.in_force AND v.pauses -> 'queues' -> q.name = 'true';
