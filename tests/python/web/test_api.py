"""The JSON API: listing, acting, and refusing what is malformed."""

import json
from decimal import Decimal

import pytest

from pg_recurring.web.listings import JOB_PARAMETERS, RUN_PARAMETERS


def names(client, **query):
    return [job["name"] for job in client.get("/api/jobs", params=query).json()]


def all_pages(client, url):
    while url:
        response = client.get(url)
        yield response.json()
        url = response.links.get("next", {}).get("url")


def test_a_job_has_the_views_columns(scene, reader):
    args = {"price": Decimal("0.12345678901234567890")}
    job_id = scene.schedule("report", "0 7 * * *", handler="h", args=args, time_zone="Europe/Berlin", timeout="90 s")
    job = json.loads(reader.get(f"/api/jobs/{job_id}").text, parse_float=Decimal)
    assert job.keys() == {column.name for column in scene.conn.execute("TABLE recurring.jobs").description}
    assert (job["args"], job["timeout"], job["next_run_at"]) == (args, 90, "2027-03-11T06:00:00+00:00")
    assert reader.get("/api/jobs").json() == [reader.get(f"/api/jobs/{job_id}").json()]


def test_job_filters(scene, reader):
    scene.schedule("Ärger", "@yearly", "SELECT 1", queue="slow")
    scene.schedule("100%_done", "@hourly", "SELECT 1", paused=True)
    scene.apply(
        "shop", {"broken": {"schedule": "@daily", "sql": "SELECT 1"}, "then": {"after": "broken", "sql": "END"}}
    )
    scene.run_now("broken")
    scene.finish(error="no")
    assert names(reader, q=" äRG ") == names(reader, queue="slow") == ["Ärger"]
    assert names(reader, q="%") == names(reader, q="_") == names(reader, state="paused") == ["100%_done"]
    assert names(reader, last_state="failed") == names(reader, source="shop", q="b") == ["broken"]
    assert names(reader, after="broken") == ["then"]
    assert names(reader, sort="next_run_at") == ["broken", "Ärger", "then", "100%_done"]
    assert names(reader, q="' OR true --") == names(reader, owner="nobody") == []


def test_job_pages_cover_everything_once(scene, reader):
    scene.many_jobs(9)
    pages = list(all_pages(reader, "/api/jobs?limit=3&q=job"))
    assert [len(page) for page in pages] == [3, 3, 3]
    assert [job["name"] for page in pages for job in page] == [f"job-{n:03}" for n in range(9)]


def test_new_runs_do_not_shift_a_page(scene, reader):
    run_ids = [scene.enqueue("SELECT 1") for _ in range(5)]
    seen = []
    for page in all_pages(reader, "/api/runs?limit=2"):
        seen += [run["run_id"] for run in page]
        scene.enqueue("SELECT 1")
    assert seen == run_ids[::-1]


def test_runs_and_their_attempts(scene, reader):
    scene.schedule("flaky", "@manual", "SELECT 1", max_attempts=2, retry_delay="0")
    scene.run_now("flaky")
    scene.finish(error="first try", seconds=1)
    done = scene.finish(output="fine", seconds=3.5)
    scene.enqueue("SELECT 2")
    running, waiting = scene.start().run_id, scene.enqueue("SELECT 3", queue="slow")
    run = reader.get(f"/api/runs/{done}").json()
    assert (run["state"], run["duration"]) == ("succeeded", 2.5)
    assert [(a["outcome"], a["error"], a["output"]) for a in run["attempts"]] == [
        ("failed", "first try", None),
        ("succeeded", None, "fine"),
    ]
    for query, expected in {
        "job=flaky": done,
        "origin=manual": done,
        "state=succeeded": done,
        "state=running": running,
        "state=waiting": waiting,
        "queue=slow": waiting,
    }.items():
        assert [run["run_id"] for run in reader.get(f"/api/runs?{query}").json()] == [expected]


def test_agents_and_health(scene, reader):
    scene.schedule("report", "@daily", "SELECT 1")
    assert [found["problem"] for found in reader.get("/api/health").json()] == ["no_agent", "clock"]
    scene.register("worker", queues=["default"])
    assert [(a["agent"], a["queues"], a["alive"]) for a in reader.get("/api/agents").json()] == [
        ("worker", ["default"], True)
    ]


def test_actions(scene, actor):
    job = f"/api/jobs/{scene.schedule('report', '@daily', handler='h', args=[1])}"
    plain = actor.post(f"{job}/run").json()["run_id"]
    special = actor.post(f"{job}/run", json={"args": {"region": "eu"}}).json()["run_id"]
    assert (scene.run(plain).args, scene.run(special).args) == ([1], {"region": "eu"})

    assert actor.post(f"/api/runs/{plain}/retry").status_code == 409
    assert [actor.post(f"/api/runs/{plain}/cancel").json() for _ in range(2)] == [
        {"cancelled": True},
        {"cancelled": False},
    ]
    assert scene.run(actor.post(f"/api/runs/{plain}/retry").json()["run_id"]).retry_of == plain

    assert (actor.post(f"{job}/pause").json(), scene.job("report").state) == ({"paused": True}, "paused")
    assert (actor.post(f"{job}/resume").json(), scene.job("report").state) == ({"paused": False}, "active")
    assert (actor.post(f"{job}/unschedule").json(), scene.jobs()) == ({"unscheduled": True}, [])
    assert actor.post(f"{job}/unschedule").json() == {"unscheduled": False}


@pytest.mark.parametrize(("catch_up", "skipped", "pending"), [(True, 0, 1), (False, 1, 0)])
@pytest.mark.parametrize("form", [True, False])
def test_resume_catches_up_if_asked(scene, actor, form, catch_up, skipped, pending):
    scene.go(hours=-3)
    url = f"/jobs/{scene.schedule('report', '@hourly', 'SELECT 1', paused=True)}/resume"
    scene.go()
    if form:
        actor.post(url, params={"catch_up": catch_up})
    else:
        actor.post(f"/api{url}", json={"catch_up": catch_up})
    assert (len(scene.skips()), len(scene.pending())) == (skipped, pending)


def test_a_bad_body_changes_nothing(scene, actor):
    job = f"/api/jobs/{scene.schedule('report', '@daily', 'SELECT 1', paused=True)}"
    for body, status, cause in [
        ("{", 400, "JSON"),
        ("[]", 400, "not a JSON object"),
        ('{"arg": 1}', 400, "Unknown key 'arg'"),
        ('{"args": NaN}', 400, "NaN"),
        ('{"args": "\\u0000"}', 400, "Unicode"),
        ('{"args": 1e99999999999999999999}', 400, "JSON"),
        ('{"\\ud800": 1}', 400, "Unknown key"),
        ("[" * 200_000, 400, "JSON"),
        (b'{"args": "\xff"}', 400, "UTF-8"),
        (json.dumps({"args": "x" * 1_500_000}), 400, "args"),
        (" " * 3_000_000, 413, "longer"),
    ]:
        response = actor.post(f"{job}/run", content=body)
        assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
    assert actor.post(f"{job}/resume", json={"catch_up": "perhaps"}).status_code == 400
    assert actor.post(f"{job}/resume?catch_up=true").status_code == 400
    assert (scene.runs(), scene.job("report").paused) == ([], True)


def test_bad_parameters_are_named(reader):
    for name in JOB_PARAMETERS:
        assert name in reader.get("/api/jobs", params={name: "\0"}).json()["error"]
    for name in RUN_PARAMETERS:
        assert name in reader.get("/api/runs", params={name: "\0"}).json()["error"]
    for query in ("limit=0", "limit=1001", "limit=²", "page=-1", f"page={'9' * 5000}", "sort=sql", "state=%ff"):
        assert reader.get(f"/api/jobs?{query}").status_code == reader.get(f"/?{query}").status_code == 400
    assert reader.get(f"/runs?before={2**63}").status_code == 400
    assert "'stat'" in reader.get("/api/runs?stat=failed").json()["error"]
    assert reader.get("/api/runs?state=failed&state=cancelled").status_code == 400
    for path in ("jobs/1", "jobs/x", f"runs/{2**63}", f"runs/{2**63 - 1}", "runs/%00", "static/%00", "nowhere"):
        assert reader.get(f"/{path}").status_code == reader.get(f"/api/{path}").status_code == 404
