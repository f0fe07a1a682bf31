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
    assert [actor.post(unschedule).headers["location"] for _ in range(2)] == ["/?done=unschedule"] * 2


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
    assert {client.post(path).status_code for path in ("/jobs/1/pause", "/jobs/1/run", "/runs/1/dismiss")} == {403}
