"""Each button does what it says, once, and is offered only where it can work."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from psycopg.conninfo import make_conninfo

from web.scenes import NOW, TOKEN, http_client, words


def buttons(page):
    """The label of each button that can be pressed -> the address of its form."""
    assert page.status_code == 200, page.text
    found = re.findall(r'<form method="post" action="(.*?)">\s*<button class="[^"]*" >(.*?)<', page.text)
    return {label: html.unescape(url) for url, label in found}


def test_run_now_sent_many_times_at_once_makes_one_run(scene, actor):
    path = f"/jobs/{scene.schedule('report', '@daily', 'SELECT 1')}"
    url = buttons(actor.get(path))["Run now"]
    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(actor.post, [url] * 5))
    [run] = scene.runs()
    assert {answer.headers["location"].partition("?")[0] for answer in answers} == {f"/runs/{run.run_id}"}
    assert "no second one was made" in words(actor.get(actor.post(url).headers["location"]))

    actor.post(buttons(actor.get(path))["Run now"])
    assert len(scene.runs()) == 2
    assert words(actor.get(path)).count("Run now by app") == 2


def test_a_form_that_arrives_again_does_not_undo_what_came_between(scene, actor):
    path = f"/jobs/{scene.schedule('report', '@daily', 'SELECT 1')}"
    actor.post(pause := buttons(actor.get(path))["Pause"])
    actor.post(resume := buttons(actor.get(path))["Resume"])
    actor.post(pause)
    assert not scene.job("report").paused
    actor.post(buttons(actor.get(path))["A day"])
    actor.post(resume)
    assert scene.job("report").paused_until == NOW + timedelta(days=1)

    unschedule = buttons(actor.get(path))["Unschedule"]
    assert [actor.post(unschedule).headers["location"] for _ in range(2)] == [path] * 2


def test_another_tabs_form_is_no_repeat(scene, actor):
    path = f"/jobs/{scene.schedule('report', '@daily', 'SELECT 1')}"
    first, second = (buttons(actor.get(path)) for _ in range(2))
    actor.post(first["Run now"])
    actor.post(second["Run now"])
    for args in ("1", "2", "2"):
        actor.post(second["Run now"], data={"args": args})
    assert [run.args for run in scene.runs()] == [2, 1, None, None]
    restarted = http_client(scene.dsn, TOKEN, signed_in=True)
    assert restarted.post(first["Run now"]).headers["location"] == "/runs/1?done=already"


def test_what_was_typed_wrongly_changes_nothing_and_leads_back(scene, actor):
    path = f"/jobs/{scene.schedule('report', '@daily', 'SELECT 1')}"
    for action, typed, cause in [
        ("run", {"args": '1, "until": 2'}, "cannot be read as JSON"),
        ("run", {"args": '"\\u0000"'}, "Unicode"),
        ("pause", {"until": "2020-01-01T09:00"}, "not in the future"),
        ("pause", {"until": "soon"}, "not a date"),
        ("pause", {"until": " "}, "not a date"),
        ("pause", {"until": "\0"}, "NUL"),
        ("pause", {"until": "2030-01-01T09:00", "time_zone": "Mars/Olympus"}, "Mars/Olympus"),
    ]:
        page = actor.post(f"{path}/{action}", data=typed)
        assert cause in words(page, 400)
        assert f'href="{path}">Back to the job' in page.text
    assert (scene.runs(), scene.job("report").paused) == ([], False)


def test_a_removed_job_is_erased_through_the_api_but_never_a_namesake(scene, actor):
    def erase(job_id):
        return actor.post(f"/api/jobs/{job_id}/unschedule", json={"purge": True})

    old = scene.schedule("report", sql="SELECT 1")
    scene.finish()
    scene.unschedule("report")
    new = scene.schedule("report", "@daily", "SELECT 1")
    assert (erase(old).status_code, len(scene.jobs()), len(scene.runs())) == (409, 1, 1)
    page = actor.get(f"/jobs/{old}")
    assert ("A newer job has this name" in words(page), buttons(page)) == (True, {})
    scene.unschedule("report")
    assert [erase(new).json() for _ in range(2)] == [{"unscheduled": True}, {"unscheduled": False}]
    assert scene.runs() == []
    assert "nothing to do" in words(actor.get(actor.post(f"/jobs/{new}/unschedule").headers["location"]))


def test_a_disabled_button_says_why(scene, actor, reader):
    first, alarm, pager = (scene.schedule(name, "@manual", "SELECT 1") for name in ("first", "alarm", "pager"))
    scene.schedule("then", after="first", sql="SELECT 1", on_failure="alarm")
    scene.configure("on_problem", "pager")
    scene.conn.execute("DELETE FROM recurring._changes")  # the setting counts, and not the record of it
    for job_id, reason in {first: "then depends on it", alarm: "then depends on it", pager: "on_problem names"}.items():
        page = actor.get(f"/jobs/{job_id}")
        assert (reason in words(page), "Unschedule" in buttons(page)) == (True, False)
    scene.configure("on_problem", None)
    assert "Unschedule" in buttons(actor.get(f"/jobs/{pager}"))

    for path in (f"/jobs/{pager}", f"/runs/{scene.run_now('pager')}"):
        assert "to use the buttons" not in words(actor.get(path)).lower()
        assert "Sign in to use the buttons" in words(reader.get(path))
        assert "This dashboard is read-only" in words(http_client(scene.dsn, open_reading=True).get(path))


def test_a_hint_names_the_button_where_there_is_one(scene, actor):
    scene.schedule("report", sql="SELECT 1", pause_on_failure=True)
    scene.finish(error="no")
    for path in ("/", "/jobs/1"):
        said = words(actor.get(path))
        assert ("press Retry" in said, "press Resume" in said, "recurring.re" in said) == (True, True, False)
        assert "SELECT recurring.retry(1)" in words(http_client(scene.dsn, open_reading=True).get(path))


def test_erasing_a_job(scene, actor):
    path = f"/jobs/{scene.schedule('report', sql='SELECT 1')}"
    scene.finish()
    actor.post(buttons(actor.get(path))["Erase its history too"])
    assert scene.jobs() == scene.runs() == []


def test_the_api_takes_the_same_options(scene, actor):
    job = f"/api/jobs/{scene.schedule('report', sql='SELECT 1')}"
    run = f"/api/runs/{scene.finish(error='no')}"
    assert actor.post(f"{run}/cancel", json={"dismiss": False}).json() == {"cancelled": False}
    assert [actor.post(f"{run}/dismiss").json() for _ in range(2)] == [{"dismissed": True}, {"dismissed": False}]
    assert actor.post(f"/api/runs/{scene.run_now('report')}/dismiss").json() == {"dismissed": False}
    assert actor.post(f"{job}/pause", json={"until": "some day"}).status_code == 400
    actor.post(f"{job}/pause", json={"until": "2027-03-11T00:00Z"})
    assert scene.job("report").paused_until.isoformat() == "2027-03-11T00:00:00+00:00"
    actor.post(f"{job}/unschedule", json={"purge": True})
    assert scene.runs() == []


def test_a_failure_shows_what_became_of_it(scene, actor):
    job_id = scene.schedule("report", sql="SELECT 1")
    first = f"/runs/{scene.finish(error='no')}"
    offered = buttons(actor.get(first))
    assert offered.keys() == {"Retry", "Dismiss"}
    second, again = (actor.post(offered["Retry"]).headers["location"] for _ in range(2))
    assert second == again
    scene.finish(error="no again")
    page = actor.get(first)
    assert "It was retried as run #2 failed" in words(page)
    assert (f'href="{second}"' in page.text, buttons(page)) == (True, {})

    actor.post(buttons(actor.get(second))["Dismiss"])
    page = actor.get(second)
    assert ("This failure was dismissed" in words(page), buttons(page).keys()) == (True, {"Retry"})
    assert re.search("Dismissed by app .* Retried by app", words(actor.get(f"/jobs/{job_id}")))
    scene.unschedule("report")
    assert buttons(actor.get(second)) == {}


@pytest.mark.parametrize("viewer", ["installer", "read-only"])
def test_a_role_that_only_sees_another_owners_job(scene, admin, cluster, dbname, viewer):
    owner, watcher = f"owner_{dbname}", f"watcher_{dbname}"
    admin.execute(f"CREATE ROLE {owner}; CREATE ROLE {watcher} LOGIN")
    scene.grant_access(owner)
    scene.grant_access(watcher, read_only=True)
    admin.execute(f"""
        SET ROLE {owner};
        SELECT recurring.schedule('theirs', '@hourly', 'SELECT 1'), recurring.run_now('theirs');
        SELECT recurring.schedule('next', after => 'theirs', sql => 'SELECT 1');
        SELECT recurring.fail(run_id, token, 'boom') FROM recurring.claim('a')""")
    client = http_client(
        make_conninfo(scene.dsn, user="app" if viewer == "installer" else watcher), TOKEN, signed_in=True
    )
    for path in ("/", "/jobs/1", "/jobs/2", "/runs", "/runs/1", "/changes", "/metrics"):
        page = client.get(path)
        assert ("theirs" in words(page), buttons(page)) == (True, {}), path
    assert f"may not change what belongs to {owner}" in words(client.get("/runs/1"))
    assert {client.post(path).status_code for path in ("/jobs/1/pause", "/jobs/1/run", "/runs/1/dismiss")} == {403}
