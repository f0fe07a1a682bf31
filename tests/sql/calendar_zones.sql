-- Zone names, and the places where PostgreSQL's own conversions would mislead.
BEGIN;
SELECT no_plan();
SET LOCAL TimeZone = 'America/Caracas';

SELECT is(recurring._zone(typed), stored, format('%L is kept as %s', typed, stored))
FROM (VALUES
    (NULL, 'UTC'), ('utc', 'UTC'), ('Europe/Berlin', 'Europe/Berlin'), ('EUROPE/BERLIN', 'Europe/Berlin'),
    ('Europe/Berlin ', 'Europe/Berlin'), ('america/port-au-prince', 'America/Port-au-Prince'),
    ('Etc/GMT+5', 'Etc/GMT+5'), ('+0530', '+05:30'), ('-8:00', '-08:00'), ('+09', '+09:00')
) AS zones (typed, stored);
SELECT is(current_setting('TimeZone'), 'America/Caracas', 'checking a zone leaves the connection''s alone');

SELECT is(recurring.next_occurrence('@noon', '2027-07-01Z', zone), noon::timestamptz, reason)
FROM (VALUES
    ('+05:30', '2027-07-01 06:30Z', 'an offset is east positive'),
    ('-0800', '2027-07-01 20:00Z', 'also without a colon'),
    (NULL, '2027-07-01 12:00Z', 'the default is UTC')
) AS zones (zone, noon, reason);
-- Some systems leave the old names out of their zone data.
SELECT is(recurring.next_occurrence('@noon CET', '2027-07-01Z'), '2027-07-01 10:00Z', 'CET has summer time')
FROM pg_timezone_names WHERE name = 'CET';
SELECT throws_ok(format('SELECT timezone(%L, now())', zone), '22023', NULL, zone || ' names no zone file')
FROM unnest('{:PST,:UTC+3}'::text[]) AS zone;
SELECT is(recurring.next_occurrence('@noon asia/tokyo', '2027-07-01Z', 'Asia/Tokyo'), '2027-07-01 03:00Z',
    'the same zone may be given twice');

SELECT is(recurring._instant(wall::timestamp, zone), instant::timestamptz, reason)
FROM (VALUES
    ('2027-10-31 02:30', 'Europe/Berlin', '2027-10-31 00:30Z', 'a repeated time is its first pass'),
    ('2027-03-28 02:30:00.5', 'Europe/Berlin', '2027-03-28 01:00Z', 'a skipped time is the end of the gap'),
    ('2011-12-30 12:00', 'Pacific/Apia', '2011-12-30 10:00Z', 'also if the gap is a day'),
    ('1969-12-31 23:59:59.25', '+01:00', '1969-12-31 22:59:59.25Z', 'fractions stay, also before 1970'),
    ('infinity', 'Europe/Berlin', 'infinity', 'infinity stays')
) AS times (wall, zone, instant, reason);
SELECT is(recurring._local('2027-07-01 00:00Z', '-03:30'), '2027-06-30 20:30', 'an instant as local time');

SELECT results_eq($$ SELECT recurring.occurrences('*/20 30 2 * * * Europe/Berlin', '2027-03-28Z', 2) $$,
    '{2027-03-28 01:00Z, 2027-03-29 00:30Z}'::timestamptz[], 'fixed times in one gap give one occurrence');
SELECT is(recurring.next_occurrence('45 2 * * * Europe/Berlin', '2027-10-31 01:10Z'), '2027-11-01 01:45Z',
    'asked from the second pass, a fixed time has been');
SELECT is(recurring.next_occurrence('* 2 8-14 3 sun& America/New_York', '2027-01-01Z'), NULL,
    'a schedule that names only skipped times has no occurrence');
SELECT is(recurring.next_occurrence('1 day', '2027-10-31 00:45Z', 'Europe/Berlin', start_at => '2027-10-31 01:30Z'),
    '2027-10-31 01:30Z', 'an interval starts at its anchor, also in the second pass');

SELECT * FROM finish();
ROLLBACK;
