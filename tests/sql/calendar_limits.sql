-- Odd arguments, rare dates, and the largest input. A walk in place of a jump would not finish.
BEGIN;
SELECT no_plan();
SET LOCAL recurring.now = '2027-01-01 00:00:30Z';

SELECT is(recurring.next_occurrence('* * * * *'), '2027-01-01 00:01Z', '"after" defaults to the clock');
SELECT is(recurring.next_occurrence('* * * * *', NULL), '2027-01-01 00:01Z', 'and so does NULL');
SELECT is((SELECT count(*) FROM recurring.occurrences('1 day')), 10::bigint, 'ten occurrences by default');
SELECT is_empty($$ SELECT recurring.occurrences('@daily', max_count => 0) $$, 'or none');
SELECT is_empty($$ SELECT recurring.occurrences(NULL) UNION ALL SELECT recurring.occurrences(' @Manual') $$,
    'NULL and @manual name no instant');
SELECT throws_ok(format('SELECT recurring.occurrences(''@daily'', max_count => %L)', max_count), '22023')
FROM unnest(ARRAY[-1, 1000001, NULL]) AS max_count;
SELECT results_eq($$ SELECT count(*), max(at) FROM recurring.occurrences('* * * * * *', max_count => 1000000) AS at $$,
    $$ VALUES (1000000::bigint, timestamptz '2027-01-01 00:00:30Z' + interval '1000000 seconds') $$, 'a million rows');

SELECT is(recurring.next_occurrence(schedule, after::timestamptz, 'UTC', start_at::timestamptz), next::timestamptz, why)
FROM (VALUES
    ('@daily', '2027-01-01Z', '2027-03-01Z', '2027-03-01Z', 'start_at itself may run'),
    ('@daily', '2027-01-01Z', '-infinity', '2027-01-02Z', 'an earlier start_at changes nothing'),
    ('1 hour', '2027-01-01Z', '2027-03-01 00:10Z', '2027-03-01 00:10Z', 'an interval starts at start_at'),
    ('1 hour', '2027-01-01 00:00:00.25Z', NULL, '2027-01-01 01:00:00.25Z', 'or else one step after "after"'),
    ('1 second', '9000-01-01Z', '1000-01-01 00:00:00.000001Z', '9000-01-01 00:00:00.000001Z', 'nothing drifts'),
    ('1 month', '9000-02-01Z', '1000-01-31Z', '9000-02-28Z', 'nor do months'),
    ('1 month 2 days', '2027-02-10Z', '2027-01-01Z', '2027-03-05Z', 'months and days step together'),
    ('* * * * * *', '9000-01-01 00:00:00.999999Z', NULL, '9000-01-01 00:00:01Z', 'the last microsecond of a second'),
    ('* * * * * *', '1969-12-31 23:59:58.5Z', NULL, '1969-12-31 23:59:59Z', 'before 1970'),
    ('0 0 * * 1%2', '2018-12-10Z', NULL, '2018-12-17Z', 'week cycles before week 0'),
    ('@yearly', '-infinity', NULL, '1000-01-01Z', 'the calendar''s start'),
    ('* * * * * *', '9999-12-31 23:59:58Z', NULL, '9999-12-31 23:59:59Z', 'its end'),
    ('@yearly', '9999-01-01Z', NULL, NULL, 'nothing after that'),
    ('1000 years', '9500-01-01Z', NULL, NULL, 'nor for an interval'),
    ('1 day', '294276-12-31Z', NULL, NULL, 'the last timestamp'),
    ('1 day', 'infinity', NULL, NULL, 'infinity'),
    ('1 day', '2027-01-01Z', 'infinity', NULL, 'a start that never comes'),
    ('0 0 29 2 *', '2096-03-01Z', NULL, '2104-02-29Z', '29 February across 2100'),
    ('0 0 * 2 1#5', '2072-03-01Z', NULL, '2112-02-29Z', 'the fifth Monday of February'),
    ('0 0 1 * 1%999&', '2027-01-01Z', NULL, '2095-08-01Z', 'a long week cycle'),
    ('*/99999999999999 007 * * *', '2027-01-01Z', NULL, '2027-01-01 07:00Z', 'a huge step and leading zeros'),
    (E'\t0\t3  * * *\r\n', '2027-01-01Z', NULL, '2027-01-01 03:00Z', 'white space'),
    (rpad('7', 65528, ',7') || ' * * * *', '2027-01-01Z', NULL, '2027-01-01 00:07Z', '64 KiB'),
    ('{"repeat": {"from": "23:00", "till": "24:00", "every": "PT1H"}}', '2027-01-01 23:00Z', NULL,
        '2027-01-02 23:00Z', 'till 24:00 stops short of midnight')
) AS cases (schedule, after, start_at, next, why);
SELECT throws_ok($$ SELECT recurring.next_occurrence('1 day', start_at => '-infinity') $$, '22023', NULL,
    'an interval needs an anchor');

SELECT is(
    recurring._latest(
        recurring._parse(schedule, 'Europe/Berlin', NULL), since, '2037-01-01 00:00:00.5Z', '2027-01-01Z', NULL),
    '2037-01-01Z', format('the latest of %s since %s', schedule, since))
FROM unnest('{* * * * * *,1 second}'::text[]) AS schedule, unnest('{2027-01-01Z,-infinity}'::timestamptz[]) AS since;
SELECT is(recurring._next(recurring._parse('1 month', NULL, NULL), '2026-11-15Z', '2027-01-31Z', NULL), '2026-11-30Z',
    'an interval reaches back before its anchor, for a backfill');

CREATE TEMP VIEW closed AS SELECT array_agg(date '2027-01-01' + n) AS dates FROM generate_series(0, 36523) AS n;
SELECT is(recurring._next(recurring._parse(schedule, NULL, NULL), '2027-01-01Z', '2027-01-01Z', dates),
    next::timestamptz, schedule || ' passes a century of holidays')
FROM closed, (VALUES ('* * * * * *', '2127-01-01Z'), ('1 second', '2127-01-01Z'), ('0 0 LW * *', '2127-01-31Z'))
    AS cases (schedule, next);
SELECT is(recurring._next(recurring._parse(schedule, NULL, NULL), '2027-05-01Z', NULL, '{2027-05-03,2027-05-31}'),
    next::timestamptz, schedule || ' moves over a holiday')
FROM (VALUES ('0 9 LW * *', '2027-05-28 09:00Z'), ('0 9 FW * *', '2027-05-04 09:00Z')) AS cases (schedule, next);

SELECT results_eq($$ SELECT recurring.describe('0 0 * APRIL FRI' COLLATE "tr-x-icu", 'ASIA/TOKYO') COLLATE "default" $$,
    ARRAY['At 00:00, on Friday, in April, Asia/Tokyo'], 'a Turkish collation changes no word')
FROM pg_collation WHERE collname = 'tr-x-icu';

SELECT * FROM finish();
ROLLBACK;
