create table public.settings (name text primary key, value text not null);
create table public.sessions (id int primary key, expires_at timestamptz not null);

select cron.schedule(
  'send-digests',
  '*/10 * * * *',
  $$
  select net.http_post(
    url := (select value from settings where name = 'project_url') || '/functions/v1/send-digests',
    headers := jsonb_build_object(
      'Content-Type', 'application/json',
      'Authorization', 'Bearer ' || (select value from settings where name = 'service_key')),
    body := '{"kind": "daily"}'::jsonb
  ) as request_id;
  $$
);
