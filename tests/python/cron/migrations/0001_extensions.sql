-- The only line that was changed. It was: create extension if not exists pg_cron with schema pg_catalog;
select recurring.install_cron();

grant usage on schema cron to app;
grant all privileges on all tables in schema cron to app;
