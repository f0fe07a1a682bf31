"""What users have stored is shown as it is, and a change shows what changed."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pg_recurring.web import differences
from web.scenes import words

INSTANT = "2026-06-30T23:30:00Z"
TEXTS = st.text("ab ,\n", max_size=60)


def edits(page):
    return [(kind, html.unescape(text)) for kind, text in re.findall(r"<(del|ins)>(.*?)</", page.text, re.S)]


@given(TEXTS, TEXTS)
def test_the_pieces_make_up_both_texts(was, became):
    pieces = differences.compare(was, became)
    assert "".join(text for kind, text in pieces if kind != "ins") == was
    assert "".join(text for kind, text in pieces if kind != "del") == became


@pytest.mark.parametrize("padding", [40, 50_000])
def test_an_edit_anywhere_in_a_long_text_is_shown(scene, reader, padding):
    columns = "".join(f"column_{n}, " for n in range(padding))
    for days in (30, 3):
        job_id = scene.schedule("tidy", "@daily", f"SELECT {columns} 1 FROM t WHERE age > {days} AND  true")
    for path in ("/changes", f"/jobs/{job_id}"):
        assert edits(reader.get(path))[:2] == [("del", "30"), ("ins", "3")]
    page = reader.get("/changes")
    assert len(words(page)) < 2000
    whole = reader.get(re.search(r'href="(/changes/\d+)', page.text)[1])
    assert (whole.text.count(columns), edits(whole)) == (2, [("del", "30"), ("ins", "3")])


def test_edits_far_apart_are_each_shown():
    middle = " ".join(f"w{n}" for n in range(100))
    pieces = differences.excerpt(differences.compare(f"a {middle} b {middle} c", f"x {middle} y {middle}  c"))
    assert [text for kind, text in pieces if kind != "same"] == ["a", "x", "b", "y", " ", "  "]


def test_a_time_in_users_text_is_not_rewritten(scene, reader):
    job_id = scene.schedule("report", "@manual", f"SELECT '{INSTANT}'", args=INSTANT, comment=INSTANT)
    scene.run_now("report")
    scene.finish(output=INSTANT)
    scene.run_now("report")
    scene.finish(error=f"no rows for {INSTANT}")
    scene.set_queue(INSTANT, paused=True)
    for path in ("/", f"/jobs/{job_id}", "/runs", "/runs/1", "/runs/2", "/changes", "/changes/2"):
        said = words(reader.get(path))
        assert (INSTANT in said, "30 Jun" in said) == (True, False), path
    assert f'args "{INSTANT}"' in words(reader.get("/changes"))


def test_a_long_result_is_indented(scene, reader):
    scene.enqueue(handler="h", args={"rows": list(range(2000))})
    run = scene.start()
    scene.complete(run.run_id, run.token, result={"rows": [{"id": n} for n in range(2000)]})
    page = html.unescape(reader.get(f"/runs/{run.run_id}").text)
    assert '\n            "id": 1999\n' in page
    assert "\n        1999\n" in page
