"""RRULE schedules: the text around the rule, clock changes, errors, and what dateutil cannot judge."""

from datetime import date, datetime, timezone
from zoneinfo import ZoneInfo

import pytest

from schedules.asking import occurrences, refusal
from support import rows, value

BERLIN = "DTSTART;TZID=Europe/Berlin:"
MONDAY = f"{BERLIN}20270104T090000\nRRULE:"


def utc(db, schedule, count=10, after="-infinity", **options):
    return [f"{at:%Y-%m-%d %H:%M}" for at in occurrences(db, schedule, after, count, **options)]


@pytest.mark.parametrize(
    "text",
    [
        f"{MONDAY}FREQ=DAILY;COUNT=4\nEXDATE;TZID=Europe/Berlin:20270105T090000,20270106T090000",
        f"{BERLIN}20270104T090000\r\nRRULE:FREQ=DAI\r\n LY;COUNT=4\r\n"
        "EXDATE:20270105T080000Z,202\r\n\t70106T080000Z\r\n",
        "dtstart;tzid=europe/berlin:20270104t090000\nrrule:freq=daily;count=4\nexdate;value=date:20270106,20270105",
        f"\n    RRULE:COUNT=4;FREQ=DAILY;\n\n    EXDATE:20270105T090000\n    EXDATE:20270106\n"
        f"    {BERLIN}20270104T090000\n",
        f"{BERLIN}20270104T090000 FREQ=DAILY; INTERVAL=3; UNTIL=20270107",
        'DTSTART;VALUE=DATE-TIME;TZID="Europe/Berlin":20270104T090000\rDTEND:20270104T100000\r'
        "RRULE:FREQ=DAILY;UNTIL=20270107T080000Z\rEXDATE;TZID=Asia/Tokyo:20270105T170000,20270106T170000",
        "DTSTART;TZID=W. Europe Standard Time:20270104T090000 FREQ=DAILY;COUNT=4\r\n"
        'EXDATE;TZID="tokyo\r\n  standard time":20270105T170000,20270106T170000',
        "DTSTART;VALUE=DATE:20270104\nRRULE:FREQ=WEEKLY;BYDAY=MO,TH;BYHOUR=08;COUNT=2",
    ],
)
def test_the_ways_to_write_one_rule(db, text):
    assert utc(db, text) == ["2027-01-04 08:00", "2027-01-07 08:00"]


def test_without_dtstart_the_rule_counts_from_start_at(db):
    rule, zone = "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TH", "Europe/Berlin"
    expected = ["2027-01-07 08:30", "2027-01-18 08:30", "2027-01-21 08:30"]
    assert utc(db, rule, 3, zone=zone, start_at="2027-01-05 08:30Z") == expected
    assert utc(db, f"RRULE:{rule}", 3, "2027-01-05 08:30Z", zone=zone) == expected
    assert len(utc(db, f"{rule};COUNT=3", start_at="2027-01-07 08:30:00.25Z")) == 3
    assert utc(db, f"{rule};UNTIL=20200101", after="2027-01-01Z") == []
    # With DTSTART, start_at only cuts off the beginning.
    assert utc(db, f"{MONDAY}FREQ=DAILY;COUNT=3", start_at="2027-01-05 12:00Z") == ["2027-01-06 08:00"]


@pytest.mark.parametrize(
    ("start", "rule", "days"),
    [
        ("20270106", "WEEKLY;BYDAY=MO,WE,FR;BYSETPOS=2", ["2027-01-06", "2027-01-13"]),
        ("20270122", "MONTHLY;BYDAY=FR,-1TH", ["2027-01-22", "2027-01-28", "2027-01-29"]),
        ("20200101", "YEARLY;BYWEEKNO=53;BYDAY=SU", ["2021-01-03", "2027-01-03", "2033-01-02"]),
        ("20210601", "YEARLY;BYWEEKNO=52;BYDAY=SA", ["2022-01-01", "2022-12-31", "2023-12-30"]),
        ("20200601", "YEARLY;BYWEEKNO=-53;BYDAY=MO", ["2025-12-29", "2031-12-29"]),
        ("20270104", "YEARLY;INTERVAL=2;BYWEEKNO=1;BYDAY=MO", ["2027-01-04", "2029-01-01", "2030-12-30"]),
        ("20241230", "YEARLY;INTERVAL=2;BYWEEKNO=1", ["2024-12-30", "2027-01-04", "2029-01-01"]),
        ("20270101", "YEARLY;INTERVAL=2;BYWEEKNO=20", ["2027-05-21", "2029-05-18"]),
        ("20270101", "YEARLY;INTERVAL=6;BYWEEKNO=53", ["2027-01-01", "2032-12-31"]),
        ("20290601", "YEARLY;BYWEEKNO=1;BYDAY=MO,FR;BYSETPOS=1", ["2029-12-31", "2030-12-30", "2031-12-29"]),
        ("20270131", "MONTHLY", ["2027-01-31", "2027-03-31", "2027-05-31"]),
        ("20720301", "YEARLY;BYMONTH=2;BYMONTHDAY=29;BYDAY=MO", ["2112-02-29", "2140-02-29"]),
        ("20270101", "YEARLY;INTERVAL=1000", ["2027-01-01", "3027-01-01"]),
    ],
)
def test_dates(db, start, rule, days):
    assert utc(db, f"DTSTART:{start} FREQ={rule}", len(days)) == [f"{day} 00:00" for day in days]


@pytest.mark.parametrize(
    ("start", "rule", "expected"),
    [
        # Berlin skips 02:00 to 03:00 on 28 March 2027, and repeats it on 31 October.
        ("20270327T023000", "DAILY;COUNT=3", ["03-27 01:30", "03-28 01:00", "03-29 00:30"]),
        ("20270328T020000", "DAILY;BYHOUR=2,3;BYMINUTE=0,30;COUNT=3", ["03-28 01:00", "03-28 01:30", "03-29 00:00"]),
        ("20270328T013000", "HOURLY;COUNT=3", ["03-28 00:30", "03-28 01:30", "03-28 02:30"]),
        ("20270328T003000", "HOURLY;INTERVAL=2;COUNT=3", ["03-27 23:30", "03-28 01:00", "03-28 02:30"]),
        ("20270327T023000", "DAILY;COUNT=3 EXDATE:20270328T023000", ["03-27 01:30", "03-29 00:30"]),
        ("20270327T023000", "DAILY;COUNT=3 EXDATE:20270328T013000Z", ["03-27 01:30", "03-29 00:30"]),
        ("20270328T033000", "DAILY;COUNT=1 EXDATE:20270328T023000Z", ["03-28 01:30"]),
        ("20271031T033000", "DAILY;COUNT=1 EXDATE:20271031T013000Z", ["10-31 02:30"]),
        ("20270328T010000", "HOURLY;COUNT=2 EXDATE:20270328T020000", ["03-28 00:00", "03-28 01:00"]),
        ("20271030T023000", "DAILY;COUNT=3", ["10-30 00:30", "10-31 00:30", "11-01 01:30"]),
        ("20271031T013000", "HOURLY;COUNT=4", ["10-30 23:30", "10-31 00:30", "10-31 01:30", "10-31 02:30"]),
        ("20271031T013000", "HOURLY;UNTIL=20271031T010000Z", ["10-30 23:30", "10-31 00:30"]),
        ("20271031T013000", "HOURLY;COUNT=3 EXDATE:20271031T023000", ["10-30 23:30", "10-31 01:30"]),
        ("20271031T013000", "HOURLY;COUNT=3 EXDATE:20271031T013000Z", ["10-30 23:30", "10-31 00:30"]),
        ("20271030T023000", "DAILY;COUNT=3 EXDATE:20271031T023000", ["10-30 00:30", "11-01 01:30"]),
        ("20271031T013000", "HOURLY;UNTIL=20271031T023000", ["10-30 23:30", "10-31 00:30"]),
        ("20271031T013000", "HOURLY;BYHOUR=2;COUNT=2", ["10-31 00:30", "11-01 01:30"]),
    ],
)
def test_clock_changes(db, start, rule, expected):
    assert utc(db, f"{BERLIN}{start} FREQ={rule}") == [f"2027-{at}" for at in expected]


@pytest.mark.parametrize("every", [1, 2, 3])
@pytest.mark.parametrize("week", [1, 52])
def test_week_numbers_are_those_of_iso_8601(db, week, every):
    days = [date.fromisocalendar(year, week, day) for year in range(2025, 2065, every) for day in (1, 7)]
    rule = f"DTSTART:{days[0]:%Y%m%d} FREQ=YEARLY;INTERVAL={every};BYWEEKNO={week};BYDAY=MO,SU;COUNT={len(days)}"
    assert utc(db, rule, 100) == [f"{day} 00:00" for day in days]


def test_windows_names_of_zones(db):
    zone = "SELECT recurring.schedule_zone(format('DTSTART;TZID=%%s:20270104T090000 FREQ=DAILY', %s::text))"
    for name, expected in {
        "Pacific Standard Time": "America/Los_Angeles",
        "Pacific Standard Time (Mexico)": "America/Tijuana",
        "India Standard Time": "Asia/Kolkata",
        "Russia Time Zone 3": "Europe/Samara",
        "UTC+12": "Etc/GMT-12",
        "UTC": "UTC",
    }.items():
        assert value(db, zone, name) == expected
    assert rows(db, "SELECT * FROM recurring._windows_zones() WHERE recurring._known_zone(zone) IS NULL") == []
    assert "Write Europe/Berlin" in refusal(db, "@daily", "W. Europe Standard Time").message_hint


def test_a_large_count_is_exact_across_clock_changes(db):
    start = datetime(2027, 1, 4, 8, tzinfo=timezone.utc).timestamp()
    last = datetime.fromtimestamp(start + 900_000_000 - 1, timezone.utc)
    found = occurrences(
        db, f"{MONDAY}FREQ=SECONDLY;COUNT=900000000", datetime.fromtimestamp(last.timestamp() - 1, timezone.utc)
    )
    assert found == [last]


@pytest.mark.parametrize(
    "rule", ["MINUTELY;INTERVAL=7;BYDAY=MO", "WEEKLY;INTERVAL=2;COUNT=9000", "MONTHLY;BYDAY=FR;BYSETPOS=-1"]
)
def test_an_old_rule_takes_no_more_work(admin, rule):
    """Work is counted in calls of our functions."""
    admin.execute("SET track_functions = 'pl'")
    parsed = "SELECT recurring._parse(%s, NULL, NULL)::text"
    counted = "SELECT coalesce(sum(calls), 0) FROM pg_stat_xact_user_functions"

    def calls(query, year):
        timing = value(admin, parsed, f"{BERLIN}{year}0104T090000 FREQ={rule}")
        with admin.transaction():
            before = value(admin, counted)
            assert value(admin, query, timing)
            return value(admin, counted) - before

    following = "SELECT recurring._next(%s::recurring._timing, '2027-06-07Z', NULL, NULL)"
    assert 0 < calls(following, 1915) <= calls(following, 2027) * 2 <= 60
    assert (
        calls("SELECT recurring._latest(%s::recurring._timing, '1900-01-01Z', '2027-06-07Z', NULL, NULL)", 1915) < 1500
    )


@pytest.mark.parametrize("end", ["COUNT=6000", "UNTIL=20270420T120000", "UNTIL=20270420T120000Z"])
def test_a_long_list_is_the_same_as_single_steps(db, end):
    """Past 5,000 occurrences, a list is made a day at a time."""
    rule = f"{MONDAY}FREQ=MINUTELY;INTERVAL=7;BYDAY=MO,TU,SU;BYHOUR=1,2,3,5,8,9,10,11,12,13,14,15,16,17,20,23;{end}"
    times = occurrences(db, rule, "-infinity", 5400)
    local = times[5300].astimezone(ZoneInfo("Europe/Berlin"))
    rule += f" EXDATE:{times[5200]:%Y%m%dT%H%M%SZ},{local:%Y%m%dT%H%M%S},20270405"
    assert occurrences(db, rule, "-infinity", 9000)[5000:] == occurrences(db, rule, times[4999], 4000) != []


def test_errors_name_the_cause(db):
    for text, said in [
        ("FREQ=FORTNIGHTLY", "a known FREQ"),
        ("RRULE:BYDAY=MO", "a known FREQ"),
        ("FREQ=DAILY;FREQ=WEEKLY", '"FREQ" is given twice'),
        ("FREQ=DAILY;BYDAY=", '"BYDAY" has no value'),
        ("FREQ=DAILY;INTERVAL=0", "INTERVAL is not a whole number"),
        ("FREQ=DAILY;COUNT=99999999999", "COUNT is not a whole number"),
        ("FREQ=YEARLY;INTERVAL=1001", "more than 1000 years"),
        ("FREQ=DAILY;COUNT=2;UNTIL=20300101", "both COUNT and UNTIL"),
        ("FREQ=DAILY;UNTIL=2030-01-01", "not a date"),
        ("FREQ=DAILY;UNTIL=20300230", "not a date"),
        ("FREQ=DAILY;BYHOUR=9-17", '"9-17" in BYHOUR'),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "1 to 31 or -31 to -1"),
        ("FREQ=WEEKLY;BYDAY=MON", '"MON" in BYDAY'),
        ("FREQ=DAILY\\nEXDATE:20270101", "a backslash"),
        ("FREQ=WEEKLY;WKST=1", "WKST"),
        ("FREQ=YEARLY;BYEASTER=0", 'unknown rule part "BYEASTER"'),
        ("FREQ=WEEKLY;BYDAY=2MO", "a numbered weekday"),
        ("FREQ=WEEKLY;BYMONTHDAY=1", "BYMONTHDAY does not go"),
        ("FREQ=MONTHLY;BYYEARDAY=1", "BYYEARDAY does not go"),
        ("FREQ=MONTHLY;BYWEEKNO=1", "BYWEEKNO needs"),
        ("FREQ=MONTHLY;BYSETPOS=1", "BYSETPOS needs"),
        ("FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30", "never fires"),
        ("FREQ=MONTHLY;BYDAY=MO;BYSETPOS=6", "never fires"),
        ("FREQ=MINUTELY;BYSECOND=60", "never fires"),
        ("FREQ=YEARLY;INTERVAL=4;BYMONTH=2;BYMONTHDAY=29", "never fires"),
        (f"{MONDAY}FREQ=DAILY;INTERVAL=7;BYDAY=TU", "never fires"),
        (f"{MONDAY}FREQ=HOURLY;INTERVAL=2;BYHOUR=10", "never fires"),
        (f"{MONDAY}FREQ=SECONDLY;INTERVAL=999999997;BYHOUR=3;BYMINUTE=3;BYSECOND=3", "never fires"),
        (f"{MONDAY}FREQ=DAILY;UNTIL=20261231", "UNTIL is before DTSTART"),
        (f"{MONDAY}FREQ=DAILY;COUNT=999999", "400 years"),
        (f"{MONDAY}FREQ=DAILY\nRRULE:FREQ=WEEKLY", "one RRULE line"),
        (f"{BERLIN}20270104T090000", "one RRULE line"),
        (f"{MONDAY}FREQ=DAILY\nRDATE:20270105T120000", 'the line "RDATE'),
        (f"BEGIN:VEVENT\n{MONDAY}FREQ=DAILY", 'the line "BEGIN:VEVENT"'),
        (f"{BERLIN}20270104T090000Z FREQ=DAILY", "its Z says UTC"),
        ("DTSTART;TZID=Customized Time Zone:20270104T090000 FREQ=DAILY", "unknown time zone"),
    ]:
        error = refusal(db, text)
        assert said in error.message_primary
        assert error.column_name == "schedule"


def test_a_zone_is_given_once(db):
    floating = "DTSTART:20270104T090000 FREQ=DAILY"
    assert utc(db, floating, 1, zone="Asia/Tokyo") == ["2027-01-04 00:00"]
    assert utc(db, f"{MONDAY}FREQ=DAILY", 1, zone="europe/berlin") == ["2027-01-04 08:00"]
    named = {floating: None, f"{MONDAY}FREQ=DAILY": "Europe/Berlin", "DTSTART:20270104T090000Z FREQ=DAILY": "UTC"}
    for text, zone in named.items():
        assert value(db, "SELECT recurring.schedule_zone(%s)", text) == zone
        if zone:
            assert "another zone" in refusal(db, text, "Asia/Tokyo").message_primary
