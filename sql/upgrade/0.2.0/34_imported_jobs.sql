-- Jobs that were imported from pg_cron belong in cron.job.
ALTER TABLE recurring._definitions ADD in_cron boolean;
UPDATE recurring._definitions d SET in_cron = true
FROM recurring._jobs j
WHERE j.source = 'pg_cron' AND d.job_id = j.job_id AND d.owner = j.owner;
