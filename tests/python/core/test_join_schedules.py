"""A join whose first jobs never fall due together is accepted, with a warning."""

import pytest


@pytest.fixture
def warnings(db):
    said = []
    db.add_notice_handler(lambda notice: notice.severity == "WARNING" and said.append(notice.message_primary))
    db.execute("SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2027-01-04 00:30Z'")
    return said


def define(db, one, other):
    for name, schedule in ("a", one), ("b", other):
        db.execute("SELECT recurring.schedule(%s, %s, 'SELECT 1')", [name, schedule])
    db.execute("""
        SELECT recurring.schedule('b2', after => 'b', sql => 'SELECT 1');
        SELECT recurring.schedule('join', after_all => '{a,b2}', sql => 'SELECT 1')""")


def test_schedules_that_never_meet(db, warnings):
    for one, other, meet in [
        ("10 * * * *", "0 1 * * *", False),
        ("0 1 * * mon", "0 1 * * tue", False),
        ("0 1 * * * Asia/Tokyo", "0 1 * * *", False),
        ("@manual", "@hourly", False),
        ("@hourly", "@hourly", True),
        ("* * * * * *", "0 0 29 2 *", True),
        ("0 1 * * fri", "0 1 13 * *", True),
        ("0 3 * * * Europe/London", "0 2 * * *", True),  # in summer
        ("7 minutes", "@hourly", True),
    ]:
        with db.transaction(force_rollback=True):
            define(db, one, other)
        said = [warning.split(" before ")[0] for warning in warnings]
        assert said == ([] if meet else ['the job "join" may never run: "a" and "b" have no occurrence in common'])
        warnings.clear()


@pytest.mark.parametrize(
    "edit",
    [
        "SELECT recurring.schedule('b', '5 * * * *', 'SELECT 1')",
        "UPDATE recurring.jobs SET time_zone = '+05:30' WHERE name = 'b'",
    ],
)
def test_an_edit_further_up_warns_too(db, warnings, edit):
    define(db, "@hourly", "@hourly")
    db.execute(edit)
    assert len(warnings) == 1
