"""~ picks from exactly its range, evenly, and by the name alone."""

from collections import Counter

from support import rows

# One full turn of a field for each of 600 names.
PICKS = """
    SELECT ARRAY(
        SELECT DISTINCT date_part(%s, timezone('UTC', at))::integer
        FROM recurring.occurrences(%s, '2026-12-31 23:59:59Z', 12, name => 'job ' || n) AS at
        WHERE at < '2028-01-01Z' ORDER BY 1)
    FROM generate_series(1, 600) AS n
"""


def singles(values):
    return {(value,) for value in values}


def test_each_form_picks_from_its_range(db):
    for schedule, unit, expected in [
        ("~ * * * * *", "second", singles(range(60))),
        ("~ * * * *", "minute", singles(range(60))),
        ("0~29 * * * *", "minute", singles(range(30))),
        ("50~ * * * *", "minute", singles(range(50, 60))),
        ("~9 * * * *", "minute", singles(range(10))),
        ("~/20 * * * *", "minute", {(n, n + 20, n + 40) for n in range(20)}),
        ("10~29/10 * * * *", "minute", {(n, n + 10) for n in range(10, 20)}),
        ("0~4/30 * * * *", "minute", singles(range(5))),
        ("0,30~32 * * * *", "minute", {(0, 30), (0, 31), (0, 32)}),
        ("0 ~ * * *", "hour", singles(range(24))),
        ("0 22~1 * * *", "hour", singles([22, 23, 0, 1])),
        ("0 0 ~ * *", "day", singles(range(1, 29))),
        ("0 0 25~ * *", "day", singles(range(25, 29))),
        ("0 0 29~31 * *", "day", singles(range(29, 32))),
        ("0 0 1 ~ *", "month", singles(range(1, 13))),
        ("0 0 * * ~", "dow", singles(range(7))),
        ("0 0 * * mon~fri", "dow", singles(range(1, 6))),
    ]:
        picks = Counter(tuple(values) for (values,) in rows(db, PICKS, unit, schedule))
        assert set(picks) == expected, schedule
        assert max(picks.values()) < 2.5 * 600 / len(expected), schedule


def test_fields_are_picked_independently(db):
    query = "SELECT DISTINCT recurring.describe('0~3 0~3 * * *', name => n::text) FROM generate_series(1, 200) AS n"
    assert len(rows(db, query)) == 16
