-- Descriptions beyond those that docs/schedules.md shows.
BEGIN;
SELECT no_plan();

SELECT is(recurring.describe(schedule), description, left(schedule, 60))
FROM (VALUES
    ('* * * * *', 'Every minute'),
    ('* * * * * +01:00', 'Every minute, UTC+01:00'),
    ('0 */2 * * *', 'Every 2 hours, UTC'),
    ('15 */5 * * *', 'Every 5 hours from 00:15 to 20:15, UTC'),
    ('*/7 * * * *', 'At every 7th minute from 0 to 56 of every hour'),
    ('*/10 */2 * * *', 'Every 10 minutes during every 2nd hour from 0 to 22, UTC'),
    ('* 22-2 * * *', 'Every minute during hours 0 to 2, 22 and 23, UTC'),
    ('5,10 1,3,9 * * *', 'At minutes 5 and 10 of hours 1, 3 and 9, UTC'),
    ('5 * * * * *', 'At second 5 of every minute'),
    ('* 5 * * * *', 'At every second of minute 5 of every hour'),
    ('30 0 12 * * *', 'At 12:00:30, every day, UTC'),
    ('*/10 30 2 * * *', 'Every 10 seconds from 02:30 to 02:30:50, UTC'),
    ('@yearly', 'At 00:00, on day 1 of January, UTC'),
    ('0 0 FW,15,-3,-1 * *',
        'At 00:00, on the first business day, day 15 and the 3rd last and last day of the month, UTC'),
    ('0 0 * nov thu#4', 'At 00:00, on the fourth Thursday of November, UTC'),
    ('0 0 * * 3,1#2,5#-2',
        'At 00:00, on Wednesday, and on the second Monday and the second last Friday of the month, UTC'),
    ('0 0 * nov-mar *', 'At 00:00, every day in November to March, UTC'),
    ('0 0 1-31 * mon', 'At 00:00, every day, UTC'),
    ('0 0 1-31& * mon', 'At 00:00, on Monday, UTC'),
    ('0 0 1 * 0-7&', 'At 00:00, on day 1 of the month, UTC'),
    ('7~7 * * * *', 'At minute 7 of every hour (an example: ~ depends on the job''s name)'),
    ('{"time": ["7:00"], "repeat": {"from": "8:00", "till": "9:00", "every": "PT25M"}}',
        'At 07:00, and every 25 minutes from 08:00 to 08:50, every day, UTC'),
    ('{"repeat": {"from": "8:00", "till": "8:00", "every": "PT1M"}}', 'At 08:00, every day, UTC'),
    ('every day', 'Every day, UTC'),
    ('P1Y', 'Every year, UTC'),
    ('1 year 6 months', 'Every 18 months, UTC'),
    ('1.5 hours', 'Every 90 minutes'),
    ('1 hour, 30 minutes and 5 seconds', 'Every 1 hour 30 minutes 5 seconds'),
    ('@manual', 'Only when asked')
) AS cases (schedule, description);

SELECT alike(recurring.describe(jsonb_build_object('time', jsonb_agg('3:' || minute))::text),
    'At 03:10, 03:11, %, 03:33 and 26 later times, every day, UTC', 'a long list is cut short')
FROM generate_series(10, 59) AS minute;

SELECT * FROM finish();
ROLLBACK;
