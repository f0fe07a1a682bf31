"""What the pages say."""

import re
from datetime import timedelta

import pytest

from pg_recurring.web import durations, formats, timeline
from web.scenes import NOW, http_client, words


def marks(page):
    """The timeline: each mark's state, and where it begins and ends in hours from now."""
    found = re.findall(r'<rect class="(?:mark )?(\w+)" x="([\d.]+)%" width="([\d.]+)%" y', page.text)
    return [
        (state, round(float(x) * 0.48 - 24, 1), round((float(x) + float(w)) * 0.48 - 24, 1)) for state, x, w in found
    ]


def test_an_empty_database_says_what_to_do(dsn):
    client = http_client(dsn, open_reading=True)
    assert re.search("Read-only All is well .* No jobs yet", words(client.get("/")))
    assert "Nothing has run yet" in words(client.get("/runs"))
    assert "set_queue" in words(client.get("/queues"))
    assert "pg-recurring agent" in words(client.get("/agents"))


def test_the_overview(scene, reader):
    scene.go(hours=-3)
    scene.schedule("report", "0 12,13 * * *", "SELECT 1")
    scene.go(hours=-2)
    first = scene.finish(hours=-1)
    second = scene.finish(error="disk full", minutes=-59)
    page = reader.get("/")
    said = words(page)
    assert said.index("Something is wrong") < said.index("disk full") < said.index("At 12:00 and 13:00")
    assert "Jobs 1 Running 0 Waiting 0 Succeeded, 24 h 1 Failed, 24 h 1 Live agents 0" in said
    assert "in 21 h 53 min" in said
    strip = re.findall(r'<a class="(\w+)" href="/runs/(\d+)" tabindex', page.text)
    assert strip == [("succeeded", str(first)), ("failed", str(second))]
    assert marks(page) == [
        ("coming", 21.9, 22.2),
        ("coming", 22.9, 23.2),
        ("succeeded", -2.1, -1.2),
        ("failed", -1.1, -0.8),
    ]


def test_a_lane_shows_a_long_run_and_what_it_leaves_out(scene, reader):
    scene.go(hours=-30)
    scene.schedule("eager", "1 second", "SELECT 1")
    scene.start()
    drawn = marks(reader.get("/"))
    assert drawn[0] == ("beyond", round(timeline.MAX_COMING / 3600, 1), 24)
    assert drawn[-1] == ("running", -24, -0.2)


def test_paging_keeps_the_search(scene, reader):
    scene.many_jobs(30)
    first = reader.get("/?q=job")
    assert re.findall(r"job-\d+", words(first)) == [f"job-{n:03}" for n in range(25)]
    assert 'href="/?q=job&amp;page=2">Next' in first.text
    second = reader.get("/?q=job&page=2")
    assert "Jobs 26 to 30 of 30" in words(second)
    assert ("Previous" in second.text, 'rel="next"' in second.text) == (True, False)
    assert "No job matches" in words(reader.get("/?q=other"))


def test_a_jobs_page(scene, reader):
    scene.go(hours=-4)
    scene.schedule("alarm", "@manual", handler="page")
    job_id = scene.schedule("load", "0 * * * *", "SELECT load()", time_zone="+05:30", on_failure="alarm")
    follower = scene.schedule("publish", after="load", handler="publish")
    scene.go(hours=-1)
    scene.finish(output="7 rows", hours=-1, seconds=90)
    scene.conn.execute("UPDATE recurring.jobs SET priority = 5, end_at = '9999-12-30Z' WHERE name = 'load'")
    said = words(reader.get(f"/jobs/{job_id}"))
    for part in (
        "SQL SELECT load()",
        "Next occurrences Wed 10 Mar, 14:30 Wed 2027-03-10 20:00 UTC+05:30 in 23 min",
        "median 1 min 30 s",
        "succeeded Wed 10 Mar, 12:30 1 min 30 s 7 rows",
        "Skipped All skips Wed 10 Mar 2027, 10:30:00 to Wed 10 Mar 2027, 11:30:00 missed",
        "Updated by app",
        "priority 100 → 5",
        "If it fails alarm",
        "publish, after load",
    ):
        assert part in said
    assert "Pipeline load load succeeded" in words(reader.get(f"/jobs/{follower}"))


def test_a_runs_page_outlives_its_job(scene, reader):
    scene.schedule("flaky", "@manual", handler="h", args={"a": 1}, max_attempts=3, retry_delay="0")
    scene.run_now("flaky")
    scene.finish(error="no route", output="dialling", seconds=2)
    run_id = scene.finish(output="connected", seconds=5)
    scene.unschedule("flaky")
    said = words(reader.get(f"/runs/{run_id}"))
    assert re.search("Attempt 2 succeeded .* 3 s .* connected Attempt 1 failed .* 2 s .* no route dialling", said)
    assert "which was unscheduled" in said
    assert '{"a": 1}' in said
    assert "flaky unscheduled" in words(reader.get("/jobs/1"))


def test_the_timeline_marks_where_work_will_start(scene, reader):
    def coming(name):
        return [(state, start) for state, start, _ in marks(reader.get(f"/?q={name}")) if start > -0.2]

    scene.go(hours=-23)
    scene.schedule("first", "0 16 * * *", "SELECT 1")
    scene.schedule("then", after="first", sql="SELECT 1")
    scene.go(hours=-22)
    scene.finish(hours=-19)
    scene.finish(hours=-18)
    scene.go()
    scene.schedule("again", sql="SELECT 1", max_attempts=2, retry_delay="6 hours")
    scene.finish(error="no")
    scene.schedule("spread", "0 15 * * *", "SELECT 1", jitter="20 hours")
    [(starts_at,)] = scene.conn.execute("SELECT starts_at FROM recurring.forecast('spread')")
    assert (coming("first"), coming("then"), coming("again")) == (
        [("coming", 1.9)],
        [("coming", 4.9)],
        [("retrying", 5.9)],
    )
    assert coming("spread")[0][1] == pytest.approx((starts_at - NOW) / timedelta(hours=1) - 0.25, abs=0.3)
    assert starts_at - NOW > timedelta(hours=2)
    scene.pause_all()
    assert coming("") == []


def test_a_page_past_the_end_shows_the_last(scene, reader):
    scene.many_jobs(30)
    page = reader.get("/?q=job&page=7")
    assert "Jobs 26 to 30 of 30" in words(page)
    assert 'href="/?q=job&amp;page=1">Previous' in page.text
    assert reader.get("/api/jobs?page=7").json() == []


def test_all_history_can_be_reached(scene, reader):
    scene.go(hours=-3)
    for priority in range(55):
        job_id = scene.schedule("report", "@hourly", "SELECT 1", priority=priority)
    scene.go()
    scene.finish()
    assert 'href="/changes?job=report&amp;owner=app">All changes' in reader.get(f"/jobs/{job_id}").text
    scene.unschedule("report")

    assert 'href="/changes?job=report&amp;owner=app"' in reader.get(f"/jobs/{job_id}").text
    newest = reader.get("/changes?job=report")
    assert "report · Removed by app" in words(newest)
    assert 'href="/skips?job=report"' in newest.text
    assert 'href="/changes?job=report&amp;page=2">Older' in newest.text
    assert "report · Created by app" in words(reader.get("/changes?job=report&page=2"))
    assert "report · Wed 10 Mar 2027, 12:00:00 to Wed 10 Mar 2027, 13:00:00 missed" in words(reader.get("/skips?q=rep"))
    assert len(reader.get("/api/changes?job=report").json()) == 56
    assert [skip["reason"] for skip in reader.get("/api/skips").json()] == ["missed"]


def test_a_pipeline_with_a_join_that_waits(scene, reader):
    scene.go(hours=-1)
    scene.schedule("load", "1 hour", "SELECT 1")
    left = scene.schedule("left", after="load", sql="SELECT 1")
    scene.schedule("right", after="load", sql="SELECT 1", queue="elsewhere")
    scene.schedule("both", after_all=["left", "right"], sql="SELECT 1")
    scene.schedule("unrelated", "@manual", "SELECT 1")
    scene.finish(hours=-1)
    [run] = scene.claim("worker", queues=["default"])
    scene.complete(run.run_id, run.token)

    page = reader.get(f"/jobs/{left}")
    boxes = re.findall(r'transform="translate\((\d+) [\d.]+\)".*?class="label".*?>(\w+)<', page.text, re.S)
    assert boxes == [("0", "load"), ("198", "left"), ("198", "right"), ("396", "both")]
    assert page.text.count("<path ") == 4
    assert "both for Wed 10 Mar, 13:07 waits for right waiting" in words(page)
    scene.cancel(scene.runs("right")[0].run_id)
    assert "waits for right stuck" in words(reader.get(f"/jobs/{left}"))
    assert 'class="stuck" href="/jobs/4"' in reader.get(f"/jobs/{left}").text
    assert re.search(r'stuck join.*?href="/runs/3">Open run', reader.get("/").text, re.S)

    scene.go()
    for _ in range(3):
        scene.tick()
        for run in scene.claim("worker", 2):
            scene.complete(run.run_id, run.token)
    page = reader.get(f"/jobs/{left}")
    assert (scene.problems("stuck_join"), "stuck" in page.text) == ([], False)
    assert 'class="succeeded" href="/jobs/4"' in page.text
    assert "waits for right left behind" in words(page)
    assert [job["name"] for job in reader.get("/api/jobs?after=left").json()] == ["both"]


def test_a_long_pipeline_is_drawn_in_part(scene, reader):
    chain = {f"step-{n}": {"after": f"step-{n - 1}", "sql": "SELECT 1"} for n in range(1, 50)}
    scene.apply("chain", {"step-0": {"schedule": "@daily", "sql": "SELECT 1"}, **chain})
    assert "The nearest 30 jobs" in words(reader.get(f"/jobs/{scene.job('step-49').job_id}"))


def test_queues_pauses_and_results(scene, reader):
    job_id = scene.schedule("heavy", "@manual", handler="h", queue="big", overlap="allow")
    scene.set_queue("big", max_running=1)
    for _ in range(3):
        scene.run_now("heavy")
    run = scene.start()
    assert "big full no agent 1 1 at a time 2" in words(reader.get("/queues"))
    scene.complete(run.run_id, run.token, result={"rows": 7})
    assert 'Result {"rows": 7}' in words(reader.get(f"/runs/{run.run_id}"))
    scene.pause("heavy", until=NOW + timedelta(days=400))
    said = words(reader.get(f"/jobs/{job_id}"))
    assert "It resumes by itself on Thu 13 Apr 2028, 14:07" in said
    assert "queue big (1 at a time)" in said
    assert "paused ends in 400 d" in words(reader.get("/"))


def test_failed_means_what_health_says(scene, reader):
    def failing():
        listed = [job["name"] for job in reader.get("/api/jobs?last_state=failed").json()]
        assert listed == [found.job for found in scene.problems("failed")]
        return listed

    job_id = scene.schedule("report", "@manual", "SELECT 1")
    scene.run_now("report")
    failed = scene.finish(error="\x1b[31mno\x1b[0m")
    for path in ("/", f"/jobs/{job_id}"):
        assert f'failed: no\n<a class="whole" href="/runs/{failed}">' in reader.get(path).text
    scene.run_now("report")
    scene.start()
    assert failing() == ["report"]
    assert [run["run_id"] for run in reader.get("/api/runs?state=unresolved").json()] == [failed]
    scene.cancel(failed)
    assert failing() == []


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[1;32mok\x1b[0m\x1b(B\r\n", "ok\n"),
        ("10%\r55%\r\x1b[K100%\ndone", "100%\ndone"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x07", "link"),
        ("bell\x07\tand a tab", "bell\\x07\tand a tab"),
    ],
)
def test_output_is_shown_as_a_terminal_would_leave_it(printed, shown):
    assert formats.plain(printed) == shown


def test_values_at_the_limits(scene, reader):
    deep = "[" * 3000 + "]" * 3000
    scene.conn.execute(
        "SELECT recurring.schedule('far', NULL, %s, args => %s::jsonb, start_at => '9999-12-30Z')",
        [f"SELECT '{'x' * 1_000_000}'", deep],
    )
    scene.run_now("far")
    assert deep in reader.get("/jobs/1").text
    assert deep in reader.get("/api/runs").text
    assert reader.get("/runs/1").status_code == reader.get("/metrics").status_code == 200
    assert len(words(reader.get("/"))) + len(words(reader.get("/runs"))) < 5000


def test_the_roles_own_settings_change_nothing(scene, reader, db, dbname):
    scene.schedule("report", "@daily", "SELECT 1", timeout="1 hour")
    paths = ("/", "/jobs/1", "/api/jobs", "/metrics")
    reader.headers["X-Tab"] = "the same"
    before = [reader.get(path).text for path in paths]
    for setting in (
        "TimeZone = 'Asia/Tokyo'",
        "DateStyle = German",
        "IntervalStyle = sql_standard",
        "search_path = ''",
    ):
        db.execute(f"ALTER DATABASE {dbname} SET {setting}")
    assert [reader.get(path).text for path in paths] == before


def test_trying_a_schedule(reader):
    def tried(status=200, **query):
        return words(reader.get("/try", params=query), status)

    across_the_gap = "2027-03-27 02:30 CET in 16 d Sun 28 Mar, 01:00 Sun 2027-03-28 03:00 CEST 23 h 30 min later"
    assert across_the_gap in tried(schedule="30 2 * * *", time_zone="Europe/Berlin", after="2027-03-27")
    assert across_the_gap in tried(schedule="30 2 * * * europe/berlin\r\n", after="2027-03-27")
    at_once = "Wed 2027-03-10 14:07 UTC now Sat 10 Apr, 14:07"
    assert at_once in tried(schedule="1 month")
    assert at_once in tried(schedule="1 month", after=" Now")
    assert "Thu 11 Mar, 09:00" in tried(schedule="DTSTART:20270308T090000Z\r\nRRULE:FREQ=WEEKLY;BYDAY=MO,TH")
    assert "names no instant" in tried(schedule="@manual")
    assert "minute field" in tried(400, schedule="61 * * * *")
    assert "Mars/Olympus" in tried(400, schedule="@daily", time_zone="Mars/Olympus")
    assert "Invalid" in tried(400, schedule="@daily", after="some day")
    for after in ("9999-12-30", "0001-01-01", "infinity", "20000-01-01"):
        assert reader.get("/try", params={"schedule": "@hourly", "after": after}).status_code in (200, 400)
    examples = re.findall(r'href="(/try\?[^"]+)"', reader.get("/try").text)
    assert examples
    assert all("later" in words(reader.get(example)) for example in examples)


@pytest.mark.parametrize(
    ("seconds", "said"),
    [(0.0123, "12 ms"), (0.9999, "1 s"), (2.54, "2.5 s"), (59.7, "1 min"), (3605, "1 h"), (90061, "1 d 1 h")],
)
def test_spans(seconds, said):
    assert formats.duration(timedelta(seconds=seconds)) == said


@pytest.mark.parametrize(("seconds", "said"), [(0.2, "now"), (45, "in 45 s"), (-200, "3 min ago"), (4e5, "in 4 d")])
def test_relative_times(seconds, said):
    assert formats.relative(NOW + timedelta(seconds=seconds), NOW) == said


@pytest.mark.parametrize("seconds", [-1, 0, 0.004, 0.8, 61, 86400, 1e7])
def test_the_plot_holds_its_points(seconds):
    plot = durations.plot([{"duration": timedelta(seconds=seconds)}, {"duration": None}, {"duration": timedelta(0)}])
    assert [x for x, _, _ in plot.points] == [25, 75]
    assert all(0 <= y <= 100 for _, y, _ in plot.points)
    assert (plot.lines[0], plot.lines[-1][0]) == ((100, timedelta(0)), 0)


def test_a_run_says_what_it_waits_for(scene, actor):
    run_id = scene.enqueue("SELECT 1", queue="slow", max_attempts=2, retry_delay="1 hour")
    scene.finish(error="no route")
    scene.set_queue("slow", paused=True)
    for path in ("/runs", f"/runs/{run_id}", f"/api/runs/{run_id}"):
        assert "its retry delay; and for the queue slow: it is paused" in words(actor.get(path))

    scene.cancel(running := (scene.enqueue("SELECT 1"), scene.start())[0])
    for path in ("/runs", f"/runs/{running}", f"/api/runs/{running}"):
        assert "a cancel is pending" in words(actor.get(path))


def test_a_queue_that_no_agent_takes_is_marked(scene, reader):
    scene.register("worker", queues=["quick"])
    for queue in ("quick", "slow"):
        scene.enqueue("SELECT 1", queue=queue)
    assert re.findall(r"(\w+) no agent", words(reader.get("/queues"))) == ["slow"]
    assert [queue["agents"] for queue in reader.get("/api/queues").json()] == [1, 0]


def test_a_queues_rate_is_shown(scene, reader):
    job_id = scene.schedule("sync", "@daily", handler="h", queue="api")
    scene.conn.execute("SELECT recurring.set_queue('api', max_running => 2, max_rate => 10, per => '1 minute')")
    for path in ("/queues", f"/jobs/{job_id}"):
        assert "2 at a time and 10 per minute" in words(reader.get(path))


def test_succeed_within_and_the_end_of_pause_all_are_shown(scene, actor):
    scene.go(hours=-27)
    job_id = scene.schedule("backup", "@manual", "SELECT 1", succeed_within="26 hours")
    scene.go()
    scene.pause_all(until=NOW + timedelta(hours=2))
    run_id = scene.run_now("backup")
    for path in ("/", f"/jobs/{job_id}"):
        assert re.search("no success since Tue 9 Mar, 11:07 .* press Run now", words(actor.get(path)))
    for path in ("/", f"/jobs/{job_id}", f"/runs/{run_id}"):
        assert "paused until Wed 10 Mar, 16:07" in words(actor.get(path))
    assert "paused_until Wed 10 Mar, 16:07" in words(actor.get("/changes"))
    assert "succeed_within 1 day 2 hours" in words(actor.get(f"/jobs/{job_id}"))
