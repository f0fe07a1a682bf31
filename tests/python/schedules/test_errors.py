"""A refusal names what is wrong, and a near miss gets a hint that fits."""

import pytest

from schedules.asking import refusal

SCHEDULES = [
    ("60 * * * *", '"60" in the minute field is out of range; the field takes 0 to 59', "[second] minute hour"),
    ("0 0 1,32 * *", '"32" in the day field is out of range; the field takes 1 to 31', ""),
    ("0 0 * * 8", '"8" in the weekday field is out of range; the field takes 0 to 7', ""),
    ("0 0 * * mon-", '"mon-" in the weekday field is an unfinished range', ""),
    ("0 */0 * * *", '"*/0" in the hour field needs a whole step of 1 or more', ""),
    ("0 0 * */feb *", '"*/feb" in the month field needs a whole step', ""),
    (", * * * *", "has no value", ""),
    ("? * * * *", '"?" in the minute field is not understood', ""),
    ("0 0 * * 1%0", "needs 1 to 999 weeks", "every other Monday"),
    ("0 0 * * " + ",".join(f"1%999+{k}" for k in range(101)), "more than 100 terms", "several jobs"),
    ("0 8, 17 * * *", "a space beside a comma", '"0 8,17 * * *"'),
    ("0 8 ,17 * * * Europe/Berlin", "a space beside a comma", '"0 8,17 * * * Europe/Berlin"'),
    ("0 , 30 8,\t12, 17 * * *", "a space beside a comma", '"0,30 8,12,17 * * *"'),
    ("0 9 * * mon, fri", "a space beside a comma", '"0 9 * * mon,fri"'),
    ("0 0 9 * * 1, 5", "a space beside a comma", '"0 0 9 * * 1,5"'),
    ("0 0 29 2 1%27+3&", "never fires", ""),
    ("0 0 LW * sun&", "never fires", ""),
    ("0 0 12 * * ? 2027", '"2027" stands where a year field would', "start_at and end_at"),
    ("0 0 12 * * ? *", "year field", "Quartz"),
    ("0 12 * * ? *", '"?" in the month field', "no year field"),
    ("0 9 ? * 2-6 2027", '"?" in the hour field', "EventBridge's 1 is Sunday"),
    ("0 18 L * ? *", "in the hour field", "no year field"),
    ("cron(0 12 * * ? *)", "not understood", "only the first five fields"),
    ("weekly", "it is not cron", '"0 0 * * mon" for Monday'),
    ("0 0 1 1 * 2027", '"2027" in the weekday field', "no year field"),
    ("0 3 * * * /usr/bin/backup --all", 'unexpected text "/usr/bin/backup --all"', "crontab line"),
    ("0 3 * * * root run-parts /etc", 'unexpected text "root run-parts /etc"', "crontab line"),
    ("0 3 * * * ~/bin/backup", 'unexpected text "~/bin/backup"', "crontab line"),
    ("0 3 * * * monitor.sh", 'unexpected text "monitor.sh"', "crontab line"),
    ("@daily vacuumdb -a", 'unexpected text "vacuumdb -a"', "crontab line"),
    ("0 3 * * * UTC # nightly", 'unexpected text "# nightly"', ""),
    ("CRON_TZ=Asia/Tokyo 0 3 * * *", "", "zone at the end"),
    ("'0 3 * * *'", "", "quotation marks"),
    ("0\N{NO-BREAK SPACE}3 * * *", "", "no-break space"),
    ("H 3 * * *", '"h" in the minute field', "~"),
    ("* * * *", "cron has 5 or 6 fields, and this has 4", ""),
    ("@reboot", "no one machine starts it", "run_now"),
    ("daily", "", "Did you mean @daily?"),
    ("", "it is empty", ""),
    ("03:00", "a time of day or an interval", '"0 3 * * *" for every day at 03:00, or "3 hours"'),
    ("5", "ambiguous", '"5 minutes" for an interval, or "5 * * * *"'),
    ("1 day 2 hours", "mix of calendar and clock units", '"1 day" for the one, or "26 hours"'),
    ("P1DT2H", "mix of calendar and clock units", ""),
    ("1.5 days", "a whole number", "smaller unit"),
    ("0 seconds", "at least one", ""),
    ("1001 years", "1000 years at most", ""),
    ("1 hour 1 hour", "not an interval", ""),
    ("5 minutes UTC", "not an interval", "time_zone"),
    ("2027-01-01 09:00", "", "start_at"),
    ("0 0 * * * Europe/Berln", 'unknown time zone "Europe/Berln"', "Did you mean Europe/Berlin?"),
    ("0 0 * * * America/New York", "unknown time zone", "Did you mean America/New_York?"),
    ('{"time": ["12:00"], "days": [1]}', 'unknown key "days"; the keys are mon, day, dow, time, repeat', ""),
    ('{"repeat": {"to": "12:00", "every": "PT1H"}}', 'unknown key "to"; the keys are from, till, every', ""),
    ('{"time": ["12:00"], "time": ["13:00"]}', 'the key "time" is given twice', ""),
    ('{"time": ["12:00"], "time" : ["13:00"]}', 'the key "time" is given twice', ""),
    ('{"time": "12:00"}', '"time" must be a list, such as ["12:00"]', ""),
    ('{"time": ["12:00"], "dow": [0]}', '0 in "dow" is not a whole number from 1 (Monday) to 7 (Sunday)', ""),
    ('{"repeat": {"every": "PT0.5S"}}', 'in "every" is not a whole number of seconds', ""),
    ('{"time": ["12:00"], "day": [[' + "1e99999," * 8000 + "1]]}", '[...] in "day"', ""),
    ('{"time": ' + "[" * 65000, "not valid JSON", ""),
    ('[{"time": ["12:00"]}]', "", "one JSON object"),
    ("* * * * *".ljust(65537), "longer than 64 KiB", ""),
]
ZONES = [
    ("Berlin", "Did you mean Europe/Berlin?"),
    ("America/Sao Paolo", "Did you mean America/Sao_Paulo?"),
    ("PST", "abbreviation"),
    ("UTC+3", "Write the offset alone"),
    ("localtime", "each server"),
    ("POSIXRULES", "each server"),
    ("+25:00", "east positive"),
    ("+05:60", "east positive"),
    ("+530", "east positive"),
    ("", "IANA"),
    ("Europe", ""),
    ("Europe/../UTC", ""),
    ("right/UTC", ""),
    ("zone.tab", ""),
    ("Europe/B" + "e" * 100_000, "IANA"),
]


def test_schedules(db):
    for schedule, message, hint in SCHEDULES:
        error = refusal(db, schedule)
        assert error.column_name == "schedule", schedule[:80]
        assert message in error.message_primary
        assert hint in error.message_hint, error.message_primary
        assert len(error.message_primary) < 400


def test_zones(db):
    for zone, hint in ZONES:
        error = refusal(db, "@daily", zone)
        assert error.column_name == "time_zone"
        assert error.message_primary.endswith("unknown time zone")
        assert hint in error.message_hint, zone[:80]


@pytest.mark.parametrize("schedule", ["0 3 * * * Asia/Tokyo", "@daily +09:00"])
def test_two_different_zones(db, schedule):
    assert "the schedule ends in another zone" in refusal(db, schedule, "UTC").message_primary
