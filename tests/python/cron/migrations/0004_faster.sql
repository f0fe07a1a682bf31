select cron.alter_job(
  job_id := (select jobid from cron.job where jobname = 'send-digests'),
  schedule := '1 seconds'
);
select cron.schedule(jobname, '1 seconds', command) from cron.job where jobname = 'clean-job-history';
