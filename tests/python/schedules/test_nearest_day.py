"""Cron's 15W, the business day nearest to a day of the month."""

import pytest

from schedules.asking import instants, occurrences, refusal


@pytest.mark.parametrize(
    ("fields", "days"),
    [
        ("15W 4,5,8", ["04-15", "05-14", "08-16"]),  # a Thursday, a Saturday, a Sunday
        ("1w 5,8", ["05-03", "08-02"]),  # a Saturday does not move into the month before
        ("31W 1-3", ["01-29", "03-31"]),  # nor a Sunday into the next, and February has no such day
        ("1W,8,15W,LW 5", ["05-03", "05-08", "05-14", "05-31"]),
    ],
)
def test_weekends(db, fields, days):
    found = occurrences(db, f"0 9 {fields} *", "2027-01-01Z", len(days))
    assert [f"{at:%Y-%m-%d}" for at in found] == [f"2027-{day}" for day in days]


@pytest.mark.parametrize(("holidays", "day"), [([15], 14), ([14, 15], 16), ([13, 14, 15, 16], 12)])
def test_it_moves_off_holidays(db, holidays, day):
    db.execute("SELECT recurring.set_calendar('closed', %s::date[])", [[f"2123-04-{day}" for day in holidays]])
    db.execute("""
        SELECT recurring.schedule('pay', '0 9 15W * *', 'SELECT 1',
                                  start_at => '2123-04-01Z', except_calendar => 'closed')
    """)
    assert instants(db, "SELECT next_run_at FROM recurring.jobs")[0].day == day


@pytest.mark.parametrize(
    ("fields", "said"), [("32W *", "out of range"), ("0W *", "out of range"), ("1-5W *", "1-5w"), ("30W 2", "never")]
)
def test_refusals(db, fields, said):
    assert said in refusal(db, f"0 9 {fields} *").message_primary
