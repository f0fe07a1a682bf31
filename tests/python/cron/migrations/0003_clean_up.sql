do $migration$
begin
  perform cron.unschedule('expire-sessions');
exception when others then
  null;
end
$migration$;

select cron.schedule('expire-sessions', '1 second', $$ delete from sessions where expires_at < now() $$);

select cron.unschedule(jobid) from cron.job where jobname = 'clean-job-history';
select cron.schedule(
  job_name := 'clean-job-history',
  schedule := '0 0 * * *',
  command := $$delete from cron.job_run_details where end_time < now() - interval '2 seconds'$$
);
