"""recurring.schedule_zone tells a zone that was written from the default."""

from support import value

CASES = {
    "0 7 * * * Europe/Berlin": "Europe/Berlin",
    "@daily utc\n": "UTC",
    "0 7 * * * +0530": "+05:30",
    "0 7 * * * mon": None,
    "2 days": None,
    '{"time": ["07:00"]}': None,
    "@manual": None,
    None: None,
}


def test_only_a_written_zone_is_given(db):
    assert {schedule: value(db, "SELECT recurring.schedule_zone(%s)", schedule) for schedule in CASES} == CASES
