"""Searches, and links that list just what they count."""

import html
import re

import pytest
from psycopg.conninfo import make_conninfo

from pg_recurring.web import listings
from web.scenes import TOKEN, http_client, words


def run_ids(client, path):
    """The runs that a page lists. The API must list the same."""
    listed = [int(found) for found in re.findall(r'<tr id="run-(\d+)"', client.get(path).text)]
    assert listed == [run["run_id"] for run in client.get(f"/api{path}").json()]
    return listed


def links(page, pattern):
    return [html.unescape(found) for found in re.findall(pattern, page.text)]


def test_runs_by_key_handler_and_time(scene, reader):
    mail = scene.enqueue(handler="mail", key="remind-42", run_at="2027-03-11 23:30Z")
    scene.cancel(mail)
    again = scene.enqueue(handler="mail", key="remind-42", run_at="2027-03-12 00:00Z")
    scene.schedule("tokyo", "@manual", handler="report", time_zone="Asia/Tokyo")
    manual = scene.run_now("tokyo")  # at 23:07 there
    for query, expected in {
        "key=remind-42": [again, mail],
        "key=remind": [],
        "handler=report": [manual],
        "since=2027-03-11": [again, mail],
        "since=2027-03-11&until=2027-03-11": [mail],
        "until=2027-03-11T23:30Z": [manual, mail],
        "since=2027-03-12&time_zone=Asia/Tokyo": [again, mail],
        "since=2027-03-10 23:00&job=tokyo": [manual],
        "since=2027-03-10 23:00&q=tokyo": [],
    }.items():
        assert run_ids(reader, f"/runs?{query}") == expected, query
    assert "key remind-42" in words(reader.get("/runs"))


@pytest.mark.parametrize("few", [100, 0])
def test_history_is_searched_as_the_overview_is(scene, reader, monkeypatch, few):
    monkeypatch.setattr(listings, "FEW_NAMES", few)
    scene.go(hours=-3)
    for name in ("poll-Ämter", "other"):
        scene.schedule(name, "@hourly", "SELECT 1")
    scene.go()
    scene.tick()
    scene.unschedule("poll-Ämter")
    for view in ("runs", "skips", "changes"):
        for typed in ("poll ", "Poll", "äm"):
            assert {row["job"] for row in reader.get(f"/api/{view}", params={"q": typed}).json()} == {"poll-Ämter"}
            said = words(reader.get(f"/{view}", params={"q": typed}))
            assert ("poll-Ämter" in said, "other" in said) == (True, False)
        assert f"No {view[:-1]} matches" in words(reader.get(f"/{view}?q=%25"))


def test_changes_and_skips_by_time_and_changes_by_who(scene, reader, admin):
    def found(view, query):
        return [row.get("action") or row["reason"] for row in reader.get(f"/api/{view}?job=report&{query}").json()]

    scene.go(days=-2)
    scene.schedule("report", "@hourly", "SELECT 1")
    scene.go()
    scene.tick()
    admin.execute("SET recurring.now = '2027-03-10 14:07Z'; SELECT recurring.pause('report', 'app')")
    assert found("changes", "until=2027-03-08") == found("changes", "by=app") == ["created"]
    assert found("changes", "since=2027-03-09") == found("changes", "by=Postgres+") == ["paused"]
    assert found("skips", "since=2027-03-09&until=2027-03-09") == ["missed"]
    assert found("skips", "until=2027-03-07") == found("skips", "since=2027-03-11") == []


def test_no_filter_is_ignored(reader):
    for path in ("/runs", "/skips", "/changes", "/queues", "/agents"):
        assert reader.get(f"{path}?kee=1").status_code == reader.get(f"/api{path}?kee=1").status_code == 400
    for query in ("since=soon", "until=2027-02-30", "since=2027-01-01&time_zone=Mars", "finished_within=5"):
        assert reader.get(f"/runs?{query}").status_code == reader.get(f"/api/runs?{query}").status_code == 400


def test_each_counts_link_lists_just_those(scene, reader):
    scene.go(days=-2)
    for error in (None, "no"):
        scene.enqueue("SELECT 1")
        scene.finish(error, days=-2)
    scene.register("gone")
    scene.go()
    scene.register("here")
    for error in (None, "no"):
        scene.enqueue("SELECT 1")
        scene.finish(error)
    for run_at in (None, None, None, "2030-01-01Z", "2030-01-01Z"):
        scene.enqueue("SELECT 1", run_at=run_at)
    scene.start()

    counts = re.findall(r'href="(/runs\?[^"]*)"[^>]*>(?:\s*<span.*?<strong>)?(\d+)<', reader.get("/").text)
    counts += re.findall(r'href="(/runs\?[^"]*)">(\d+)<', reader.get("/queues").text)
    assert [int(count) for _, count in counts] == [1, 4, 1, 1, 1, 2]
    for link, count in counts:
        assert len(run_ids(reader, html.unescape(link))) == int(count), link
    [agents] = links(reader.get("/"), r'href="(/agents\?[^"]*)"')
    assert ("here alive" in words(reader.get(agents)), "gone" in words(reader.get(agents))) == (True, False)


def test_a_count_of_no_failures_is_no_alarm(scene, reader):
    scene.go(days=-2)
    scene.schedule("report", sql="SELECT 1")
    scene.finish(error="no", days=-2)
    alarm = 'finished_within=24+hours" class="failed"'
    assert alarm not in reader.get("/").text
    scene.go()
    scene.run_now("report")
    scene.finish(error="no")
    assert alarm in reader.get("/").text


def test_each_problems_link_lists_its_own_failures(scene, reader):
    scene.schedule("report", "@manual", handler="mail", missed="all")
    starts = (lambda: scene.run_now("report"), lambda: scene.enqueue(handler="mail"), lambda: scene.enqueue("SELECT 1"))
    for start in starts * 2:
        start()
        scene.finish(error="no")
    listed = [run_ids(reader, link) for link in links(reader.get("/"), r'href="([^"]*)">List the failures')]
    assert sorted(listed) == [[4, 1], [5, 2], [6, 3]]


def test_problems_name_their_jobs_and_lead_somewhere(scene, reader):
    scene.set_queue("slow", paused=True)
    for number in range(6):
        scene.schedule(f"job-{number}", "@daily", handler="h")
    assert links(reader.get("/"), r'href="([^"]*)">See the') == ["/agents", "/queues"]
    scene.register("worker", handlers=[])
    assert "More: unserved (job-4, job-5); paused queue; clock" in words(reader.get("/"))


def test_rows_say_whose_they_are(scene, reader, admin, dbname):
    owners = [f"tenant_{dbname}_{number}_production" for number in ("0017", "0018")]
    for owner in owners:
        admin.execute(f"CREATE ROLE {owner}")
        scene.grant_access(owner)
        admin.execute(f"""
            SET ROLE {owner};
            SELECT recurring.configure('test_clock', 'on'), recurring.set_queue('default', 5);
            SET recurring.now = '2027-03-10 11:00Z'; SELECT recurring.schedule('report', '@hourly', 'SELECT 1');
            SET recurring.now = '2027-03-10 14:07Z'; SELECT recurring.tick();
            SELECT recurring.fail(run_id, token, 'boom') FROM recurring.claim('a');
            RESET recurring.now; RESET ROLE""")
    for path in ("/runs", "/skips", "/queues"):
        assert sorted(links(reader.get(path), r'title="Owner">(.*?)<')) == owners
    for owner in owners:
        assert f"failed report {owner} · Run" in words(reader.get("/"))
        assert f"report {owner} Every hour" in words(reader.get("/"))


def test_a_role_that_sees_no_owner_is_told_so_everywhere(scene, reader, admin, dbname):
    scene.schedule("report", "@daily", "SELECT 1")
    admin.execute(f"CREATE ROLE blind_{dbname} LOGIN")
    scene.grant_access(f"blind_{dbname}")
    blind = http_client(make_conninfo(scene.dsn, user=f"blind_{dbname}"), TOKEN, signed_in=True)
    for path in ("/runs", "/skips", "/changes", "/queues", "/agents"):
        assert "sees no owner's jobs" in words(blind.get(path))
        assert "sees no owner's jobs" not in words(reader.get(path))
        assert blind.get(f"/api{path}").headers["Recurring-Problem"] == "no_access"
        assert "Recurring-Problem" not in reader.get(f"/api{path}").headers
