"""The JSON Schema that editors use agrees with the SQL that decides."""

import json
from importlib.resources import files

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator

SCHEMA = json.loads((files("pg_recurring") / "schemas" / "window.schema.json").read_text())
VALIDATOR = Draft7Validator(SCHEMA)


def mostly(good, bad):
    return st.sampled_from(good * (1 + 6 * len(bad) // len(good)) + bad)


def numbers(high):
    return mostly([None, [], [1], [high, 1, 1], [2.0]], [[0], [high + 1], [1.5], [None], [True], [[1]], 1, "x", {}])


times = mostly(["00:00", "7:05", "23:59:59"], ["24:00", "24:01", "7", "7:5", "07:60", "007:00", "", 7, None, []])
steps = mostly(
    ["PT15M", "PT01H30M", "PT90S", "P1D", "P1DT1H", "15 minutes", "1 hour 30 minutes", "1h30m", "1 day"],
    ["PT0M", "0 seconds", "P", "PT", "P1DT", "P1M", "1 month", "PT0.5S", "15", "00:15", "-5 minutes", "", 15, None],
)
repeats = st.fixed_dictionaries({"every": steps}, optional={"from": times, "till": times})
documents = st.fixed_dictionaries(
    {},
    optional={
        "mon": numbers(12),
        "day": numbers(31),
        "dow": numbers(7),
        "time": st.lists(times, max_size=2) | st.sampled_from([None, ["12:00"], "12:00"]),
        "repeat": st.one_of(repeats, repeats, st.sampled_from([None, {}, [], {"from": "08:00"}, {"each": "PT1M"}])),
    },
)


def accepted(db, document):
    try:
        db.execute("SELECT recurring.describe(%s)", [json.dumps(document)])
    except psycopg.errors.InvalidParameterValue:
        return False
    return True


def test_schema_is_well_formed():
    Draft7Validator.check_schema(SCHEMA)


@settings(max_examples=500)
@given(documents)
def test_schema_and_sql_agree(db, document):
    assert VALIDATOR.is_valid(document) == accepted(db, document)


@pytest.mark.parametrize(
    ("document", "by_schema", "by_sql"),
    [
        ({"time": ["12:00"], "zone": "UTC"}, False, False),
        # Only the SQL knows the calendar.
        ({"time": ["12:00"], "mon": [2], "day": [30]}, True, False),
        # The schema asks for the plain spelling.
        ({"TIME": ["12:00"], "dow": ["5"]}, False, True),
    ],
)
def test_unknown_keys_and_the_known_differences(db, document, by_schema, by_sql):
    assert (VALIDATOR.is_valid(document), accepted(db, document)) == (by_schema, by_sql)
