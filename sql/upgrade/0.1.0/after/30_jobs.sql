INSERT INTO recurring._links (owner, leader, job_id)
SELECT j.owner, j.after, j.job_id FROM recurring._jobs j WHERE j.after IS NOT NULL;
