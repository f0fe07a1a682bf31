"""The recorded cases, under ordinary and under awkward connection settings."""

import json
from pathlib import Path

import pytest

from schedules.asking import refusal
from support import value

AWKWARD = """
    SET TimeZone = 'Pacific/Chatham'; SET DateStyle = 'SQL, DMY'; SET IntervalStyle = 'sql_standard';
    SET timezone_abbreviations = 'Australia'; SET standard_conforming_strings = off; SET extra_float_digits = -15;
    CREATE SCHEMA trap;
    CREATE FUNCTION trap.lower(text) RETURNS text RETURN 'trapped';
    CREATE FUNCTION trap.cardinality(text[]) RETURNS integer RETURN 0;
    SET search_path = trap, pg_catalog
"""
AS_TEXT = """
    SELECT ARRAY(SELECT to_char(timezone('UTC', at), 'YYYY-MM-DD"T"HH24:MI:SS"Z"')
                 FROM recurring.occurrences(%s, %s, %s, %s, %s) AS at)
"""


def cases(name):
    return [json.loads(line) for line in (Path(__file__).parent / "cases" / f"{name}.jsonl").read_text().splitlines()]


@pytest.fixture(params=["RESET ALL", AWKWARD], ids=["plain", "awkward"])
def conn(db, request):
    db.execute(request.param)
    return db


@pytest.mark.parametrize("name", ["cron", "windows", "intervals"])
def test_expected_instants(conn, name):
    for case in cases(name):
        found = value(conn, AS_TEXT, case["expr"], case["after"], len(case["next"]), case["tz"], case.get("start_at"))
        assert found == case["next"], case


def test_invalid_schedules_are_refused(conn):
    for case in cases("invalid"):
        assert refusal(conn, case["expr"]).column_name == "schedule", case


def test_stored_form_and_description_ignore_settings(db):
    texts = sorted({case["expr"] for name in ("cron", "windows", "intervals") for case in cases(name)})
    query = """
        SELECT ARRAY(SELECT recurring.describe(text) FROM unnest(%s::text[]) AS text)
            || ARRAY(SELECT recurring._parse(text, NULL, NULL)::text FROM unnest(%s::text[]) AS text)
    """
    plain = value(db, query, texts, texts)
    db.execute(AWKWARD + "; RESET search_path")
    assert None not in plain
    assert value(db, query, texts, texts) == plain
