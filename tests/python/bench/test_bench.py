"""The benchmark's judgement: what it accepts from a contender, when a target is met, and what it publishes."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from tests.bench import hits
from tests.bench.figures import Figure
from tests.bench.harness import Broken
from tests.bench.results import MARKED, Results
from tools.cluster import PROJECT

PAGE = "before\n<!-- figures -->\nstale\n<!-- /figures -->\nafter\n"
RESULTS = Results(
    "2030-01-08",
    "a machine",
    {"PostgreSQL": "15"},
    {"fsync": "on"},
    is_whole=True,
    figures={"burst": [Figure("A burst", 0.5, "a peer", 6, faster_by=10)]},
    bars={"a <peer>": 6, "pg_recurring agent": 0.5},
)


def record(db, arrivals):
    hits.create(db)
    db.cursor().executemany("INSERT INTO hits VALUES (%s, to_timestamp(%s))", arrivals)


def test_a_burst_lasts_until_its_last_row(db):
    record(db, [(2, 103.5), (1, 100), (3, 101)])
    assert hits.time_to_last(db, jobs=3, due=100) == 3.5


@pytest.mark.parametrize(
    "arrivals",
    [
        pytest.param([], id="none"),
        pytest.param([(1, 101), (3, 101)], id="lost"),
        pytest.param([(1, 101), (2, 101), (2, 101), (3, 101)], id="doubled"),
        pytest.param([(1, 101), (3, 101), (3, 101)], id="one lost and one doubled"),
        pytest.param([(1, 101), (2, 99), (3, 101)], id="early"),
    ],
)
def test_a_wrong_burst_has_no_time(db, arrivals):
    record(db, arrivals)
    with pytest.raises(Broken):
        hits.time_to_last(db, jobs=3, due=100)


@pytest.mark.parametrize(
    ("theirs", "target", "met"),
    [
        (20, {"faster_by": 10}, True),
        (19, {"faster_by": 10}, False),
        (1, {"within": 2}, True),
        (0.9, {"within": 2}, False),
        (None, {"at_most": 2}, True),
        (None, {"at_most": 1.9}, False),
        (None, {"faster_by": 10}, None),
        (1, {}, None),
    ],
)
def test_targets(theirs, target, met):
    assert Figure("A measure", 2, "a peer", theirs, **target).met is met


def test_saved_results_replace_only_the_marked_part(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(PAGE)
    RESULTS.save(tmp_path / "bench.json")
    Results.load(tmp_path / "bench.json").publish(page)

    assert page.read_text() == PAGE.replace("stale\n", RESULTS.markdown())
    assert "| A burst | 500 ms | a peer: 6.00 s | 12.0x as fast |\n" in page.read_text()
    bars = ElementTree.parse(tmp_path / "performance.svg").findall(".//{*}rect")
    ours, theirs = (float(bar.get("width")) for bar in bars)
    assert theirs / ours == pytest.approx(12, rel=0.01)


def test_each_figure_stands_in_one_table():
    figures = {name: [Figure(f"About {name}", 1)] for name in ("tick", "memory", "burst")}
    tables = replace(RESULTS, figures=figures).markdown().split("## ")[1:]
    assert [re.findall(r"About (\w+)", table) for table in tables] == [["burst"], ["memory"], ["tick"]]


@pytest.mark.parametrize("flaw", [{"is_whole": False}, {"broken": {"tick": "no rows"}}, {"bars": {}}])
def test_a_partial_run_is_not_published(tmp_path, flaw):
    page = tmp_path / "performance.md"
    page.write_text(PAGE)
    with pytest.raises(ValueError, match="whole run"):
        replace(RESULTS, **flaw).publish(page)
    assert page.read_text() == PAGE


def test_the_docs_have_a_place_for_the_figures():
    assert len(MARKED.findall((PROJECT / "docs/performance.md").read_text(encoding="utf-8"))) == 1
