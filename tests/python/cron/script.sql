-- One statement to a line, for both pg_cron and our schema. It starts as a superuser.
SET ROLE app

-- Scheduling. No job falls due but on 29 February.
SELECT cron.schedule('0 3 29 2 *', 'VACUUM')
SELECT cron.schedule(schedule := '0 3 29 2 *', command := 'VACUUM')
SELECT cron.schedule('nightly', '0 4 29 2 *', 'SELECT 1')
SELECT cron.schedule(job_name := 'it''s "é"; --', schedule := '*/5 1-3 29 FEB *', command := $$SELECT 'a;b'; SELECT 2$$)
SELECT cron.schedule('nightly', '0 5 29 2 *', 'SELECT 2')
SELECT cron.schedule('nightly', '0 5 29 2 *', 'SELECT 2')
SELECT cron.schedule('Nightly', '0 5 29 2 *', 'SELECT 3')
SELECT cron.schedule_in_database('here', '0 6 29 2 *', 'SELECT 4', current_database())
SELECT cron.schedule_in_database(job_name := 'off', schedule := '@yearly', command := 'SELECT 5', database := current_database(), active := false)
SELECT cron.schedule('off', '@monthly', 'SELECT 6')
SELECT cron.schedule_in_database('off', '@monthly', 'SELECT 6', NULL, NULL, true)
SELECT jobid, schedule, command, nodeport, database = current_database(), username, active, jobname FROM cron.job ORDER BY jobid
SELECT attrelid::regclass::text, attname, format_type(atttypid, NULL) = 'text' OR attname = 'jobname', atttypid = 'bigint'::regtype FROM pg_attribute WHERE attrelid IN ('cron.job'::regclass, 'cron.job_run_details'::regclass) AND attnum > 0 ORDER BY 1, attnum

-- Bad arguments. Bad schedules are in test_schedules.py: on ARM, pg_cron 1.4 takes them all.
SELECT cron.schedule(NULL, 'SELECT 1')
SELECT cron.schedule('@daily', NULL)
SELECT cron.schedule(NULL, '@daily', 'SELECT 1')
SELECT cron.schedule('x', NULL, 'SELECT 1')
SELECT cron.schedule('x', '@daily', NULL)
SELECT cron.schedule_in_database('x', '@daily', 'SELECT 1', 'nowhere')
SELECT cron.schedule_in_database('x', '@daily', 'SELECT 1', current_database(), 'bob')

-- Altering.
SELECT cron.alter_job(3, schedule := '30 4 29 2 *')
SELECT cron.alter_job(job_id := 3, command := 'SELECT 7', active := false)
SELECT cron.alter_job((SELECT jobid FROM cron.job WHERE jobname = 'off'), '0 0 29 2 *', NULL, current_database(), NULL, true)
SELECT cron.alter_job(3)
SELECT cron.alter_job(NULL, active := true)
SELECT cron.alter_job(99, active := true)
SELECT cron.alter_job(3, database := 'nowhere')
SELECT cron.alter_job(3, username := 'bob')
SELECT jobid, schedule, command, active, jobname FROM cron.job ORDER BY jobid

-- Another role has jobs and names of its own.
SET ROLE bob
SELECT count(*) FROM cron.job
SELECT cron.schedule('nightly', '0 7 29 2 *', 'SELECT 8')
SELECT cron.alter_job(3, active := true)
SELECT cron.unschedule('here')
DELETE FROM cron.job WHERE jobid = 3
SELECT jobid, username, jobname FROM cron.job
SET ROLE app
SELECT count(*) FROM cron.job WHERE jobname = 'nightly'

-- A superuser sees and changes all.
RESET ROLE
SELECT cron.schedule_in_database('for bob', '0 8 29 2 *', 'SELECT 9', current_database(), 'bob')
SELECT cron.schedule_in_database('x', '@daily', 'SELECT 1', current_database(), 'nobody')
SELECT cron.alter_job(2, username := 'bob')
SELECT jobid, username, active, jobname FROM cron.job ORDER BY jobid
SELECT cron.unschedule(2)
SELECT cron.unschedule('for bob')
SET ROLE app

-- Writing to the table.
UPDATE cron.job SET active = false WHERE jobname ILIKE 'nightly'
UPDATE cron.job SET schedule = '1 2 29 2 *', command = command || ' + 1' WHERE jobname = 'here' RETURNING jobid, schedule, command
UPDATE cron.job SET jobname = 'there' WHERE jobname = 'here' RETURNING jobid, jobname
UPDATE cron.job SET jobname = 'named' WHERE jobname IS NULL RETURNING jobid, jobname
UPDATE cron.job SET nodename = '' WHERE NOT active
UPDATE cron.job SET active = true WHERE jobid = 99
INSERT INTO cron.job (schedule, command, nodename, nodeport, active) VALUES ('0 9 29 2 *', 'SELECT 10', '', 5432, false) RETURNING jobid, database = current_database(), username, jobname
DELETE FROM cron.job WHERE jobname = 'Nightly' RETURNING jobid
SELECT jobid, schedule, command, active, jobname FROM cron.job ORDER BY jobid

-- Unscheduling, and the guards that migrations put around it.
SELECT cron.unschedule(1)
SELECT cron.unschedule(1)
SELECT cron.unschedule(job_name := 'nightly')
SELECT cron.unschedule('nightly')
SELECT cron.unschedule(NULL::bigint), cron.unschedule(NULL::text)
SELECT cron.unschedule('there') WHERE EXISTS (SELECT FROM cron.job WHERE jobname = 'there')
SELECT cron.unschedule('there') WHERE EXISTS (SELECT FROM cron.job WHERE jobname = 'there')
SELECT cron.unschedule(jobname) FROM cron.job WHERE jobname = 'off'
DO $$ BEGIN PERFORM cron.unschedule('gone'); EXCEPTION WHEN internal_error THEN NULL; END $$
BEGIN
SELECT cron.unschedule(job_id := jobid) FROM cron.job
SELECT count(*) FROM cron.job
ROLLBACK
SELECT jobid, jobname FROM cron.job ORDER BY jobid
