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
    client = http_client(dsn)
    assert re.search("Read-only All is well .* No jobs yet", words(client.get("/")))
    assert "Nothing has run yet" in words(client.get("/runs"))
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
    strip = re.findall(r'<a class="(\w+)" href="/runs/(\d+)"', page.text)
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
    assert "Jobs 26 to 30" in words(second)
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
        "Next occurrences Wed 2027-03-10 20:00 UTC+05:30 in 23 min",
        "median 1 min 30 s",
        "succeeded 10 Mar, 12:30 1 min 30 s 7 rows",
        "Skipped 10 Mar 2027, 10:30:00 to 10 Mar 2027, 11:30:00 missed",
        "Updated by app",
        "priority 100 → 5",
        "If it fails alarm",
        "Followed by publish",
    ):
        assert part in said
    assert "Runs after load succeeded" in words(reader.get(f"/jobs/{follower}"))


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
    assert "/jobs/" not in reader.get("/runs").text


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

    across_the_gap = "Sat 2027-03-27 02:30 CET in 16 d Sun 2027-03-28 03:00 CEST 23 h 30 min later"
    assert across_the_gap in tried(schedule="30 2 * * *", time_zone="Europe/Berlin", after="2027-03-27")
    assert across_the_gap in tried(schedule="30 2 * * * europe/berlin\r\n", after="2027-03-27")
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
