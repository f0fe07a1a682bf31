"""The rules of the SQL's layout, checked on what is installed."""

import re

import pytest
from psycopg import errors

from support import rows
from tools.cluster import PROJECT

FOLDER_OF = {
    name: path.parent.name
    for path in PROJECT.glob("sql/[0-9]*/*.sql")
    for name in re.findall(r"^CREATE (?:FUNCTION|PROCEDURE) recurring\.(\w+)", path.read_text(), re.M)
}
BODIES = """
    SELECT proname, coalesce(pg_get_function_sqlbody(oid), prosrc) FROM pg_proc
    WHERE pronamespace = 'recurring'::regnamespace"""


def test_only_one_folder_writes_runs(db):
    writes = re.compile(r"\b(INSERT\s+INTO|UPDATE|DELETE\s+FROM|MERGE\s+INTO|TRUNCATE)\s+recurring\._runs\b", re.I)
    writers = {name for name, body in rows(db, BODIES) if writes.search(body)}
    assert {"_make_ready", "_start", "_finish"} < writers
    assert {name for name in writers if FOLDER_OF[name] != "50_runs"} == {"_apply_plan"}


def test_a_folder_calls_only_those_with_lower_numbers(db):
    calls = {
        (caller, called)
        for caller, body in rows(db, BODIES)
        # What stands in a string is a hint for people.
        for called in re.findall(r"\brecurring\.(\w+)\(", re.sub(r"--.*|'[^']*'", "", body))
        if called in FOLDER_OF
    }
    assert ("tick", "_apply_plan") in calls
    assert {call for call in calls if FOLDER_OF[call[1]] > FOLDER_OF[call[0]]} == set()


@pytest.mark.parametrize(
    "change",
    [
        "_runs SET stage = 'sleeping'",
        "_runs SET stage = 'retrying'",
        "_runs SET stage = 'ready'",
        "_runs SET stage = 'running'",
        "_runs SET origin = 'nowhere'",
        "_history SET state = 'running'",
        "_attempts SET outcome = 'succeeded'",
    ],
)
def test_constraints_hold_the_states(db, change):
    db.execute("""
        SELECT recurring.enqueue('SELECT 1'), recurring.enqueue('SELECT 2', run_at => '2999-01-01');
        SELECT recurring.fail(run_id, token, 'no') FROM recurring.claim('test')""")
    with pytest.raises(errors.CheckViolation):
        db.execute(f"UPDATE recurring.{change}")
