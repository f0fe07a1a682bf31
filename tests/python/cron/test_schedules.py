"""pg_cron's reading of a schedule. The expected values follow the parser of its version 1.6."""

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import rows, value


@pytest.fixture(scope="module")
def calendar(cluster):
    with cluster.database("app", "installed") as name, psycopg.connect(cluster.dsn(name), autocommit=True) as conn:
        yield conn


def read(conn, text, both_days=False):
    return rows(conn, "SELECT schedule, remark FROM recurring._read_pg_cron(%s, %s)", text, both_days)[0]


@pytest.mark.parametrize(
    "text",
    [
        *("*/15 * * * *", "5-55/10 0,12 1,15 JAN-jun mon-fri", "47 6 * * 7", "007 * * * *", "0 0 */2 * 1"),
        *("0 12 $ * *", "0 0 30 2 1", "*/60 * * * *", "@hourly", "@midnight", "1 second", "59 seconds"),
    ],
)
def test_what_both_read_alike_keeps_its_spelling(calendar, text):
    assert read(calendar, text) == (text, None)


@pytest.mark.parametrize(
    ("text", "ours", "said"),
    [
        (" 0\t3  * * *\n", "0 3 * * *", None),
        ("# comment\n\n0 3 * * *", "0 3 * * *", None),
        (" +030  sEcOnDs ", "30 seconds", None),
        ("*/10 * * * * *", "*/10 * * * *", 'as "*/10 * * * *"'),
        ("0 3 * * * Asia/Tokyo", "0 3 * * *", 'as "0 3 * * *"'),
        ("@daily at noon", "@daily", 'as "@daily"'),
        ("0~29 *5 * * 1#2", "0 * * * 1", 'as "0 * * * 1"'),
        ("0 0 1-7 * 1&", "0 0 1-7 * 1", 'as "0 0 1-7 * 1"'),
        ("0 0 * * fri-mon,3", "0 0 * * 3", "backward range fri-mon"),
        ("0 0 10 * sat-sun", "0 0 10 * *", "backward range sat-sun"),
        ("0 0 10 * 6-1,*/2", "0 0 10 * 0-6/2", "backward range 6-1"),
        ("0 0 * * mon-sun", "@manual", "never fires: pg_cron matches nothing"),
        ("0 0 31 2,4 *", "@manual", "never fires: there is no such date"),
    ],
)
def test_what_pg_cron_reads_in_its_own_way(calendar, text, ours, said):
    schedule, remark = read(calendar, text)
    assert schedule == ours
    assert said in remark if said else remark is None


def test_match_dom_and_dow(calendar):
    texts = ["0 3 1-7 * 1", "0 3 */2 * 1", "0 3 30 2 1"]
    assert [read(calendar, text, both_days=True)[0] for text in texts] == ["0 3 1-7 * 1&", "0 3 */2 * 1", "@manual"]


REFUSED = [
    *("@DAILY", "@noon", "@every 5s", "@manual", "", "* * * *", "0 3\n* * *", "* * * * *" + " " * 991, "daily"),
    *("5 minutes", "0 seconds", "60 seconds", "5 secondc", "50 seconds c", "FREQ=DAILY", "é * * * *", "~ * * * *"),
    *("60 * * * *", "0 24 * * *", "0 0 0 * *", "0 0 32 * *", "0 0 * 13 *", "0 0 * * 8", "-1 * * * *", "jan * * * *"),
    *("0 0 L * *", "0 0 ? * 1", "0 0 * * 5L", "0 0 * * monday", "0 11 $foo * *", "0 0 1,$ * *", "5/20 * * * *"),
    *("*/0 * * * *", "*/ * * * *", "1, * * * *", ",1 * * * *", "1- * * * *", "5-64/30 * * * *", "*/5000000000 * * * *"),
    *("@reboot", "0 22-4 * * *"),  # pg_cron takes these two
]


def test_what_is_refused_gets_pg_crons_error_and_a_reason(db):
    for text in REFUSED:
        with pytest.raises(psycopg.errors.InvalidParameterValue) as refusal:
            db.execute("SELECT cron.schedule(%s, 'SELECT 1')", [text])
        assert refusal.value.diag.message_primary == f"invalid schedule: {text}"
        assert refusal.value.diag.message_detail


WORDS = st.sampled_from(["0", "1", "2", "7", "24", "30", "31", "feb", "sun", "L", "*", "*", "$", "999999999", ""])
ITEMS = st.builds(
    "".join, st.tuples(WORDS) | st.tuples(WORDS, st.sampled_from("--,,//#~&"), WORDS, st.sampled_from(["", "/2"]))
)


@settings(max_examples=300)
@given(st.lists(st.just("*") | ITEMS, min_size=3, max_size=3), st.booleans())
def test_our_language_takes_whatever_is_read(calendar, dates, both_days):
    schedule, remark = read(calendar, " ".join(["0", "0", *dates]), both_days)
    if schedule in (None, "@manual"):
        assert remark
    else:
        assert value(calendar, "SELECT recurring.next_occurrence(%s, '2027-01-01Z')", schedule)
