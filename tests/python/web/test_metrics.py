"""/metrics, and the example alert rules."""

import json
import re
import subprocess
from datetime import timedelta

import pytest
import yaml

from pg_recurring.web.metrics import MAX_JOBS, MAX_QUEUES, PROBLEMS
from support import value
from tools.cluster import PROJECT
from web.scenes import NOW, http_client, samples, scrape

RULES = PROJECT / "examples" / "prometheus-alerts.yml"
ODD_NAME = 'say "hi" \\ {now}'


@pytest.fixture
def eventful(scene):
    """One success that started 7 s late, one failure, a backlog of two, and a job that nobody has ticked."""
    scene.go(hours=-1)
    scene.schedule("nightly-backup", "30 13 * * *", "SELECT 1", succeed_within="26 hours")
    scene.schedule(ODD_NAME, "@manual", "SELECT 1")
    scene.schedule("forgotten", "0 14 * * *", "SELECT 1")
    scene.go(minutes=-37, seconds=7)
    scene.finish(minutes=-30)
    scene.run_now(ODD_NAME)
    scene.finish(error="no", minutes=-2)
    scene.enqueue("SELECT 1", queue="slow")
    scene.go()
    scene.enqueue("SELECT 1", queue="slow")
    scene.enqueue("SELECT 1", queue="slow", run_at=NOW + timedelta(days=1))
    scene.register("worker")
    return scene


def test_values(eventful, reader):
    success = (NOW - timedelta(minutes=30)).timestamp()
    expected = {
        ("agents_alive",): 1,
        ("jobs", "active"): 3,
        ("jobs", "paused"): 0,
        ("jobs_overdue",): 1,
        ("jobs_without_series",): 0,
        ("health_problems", "overdue", "error"): 1,
        ("health_problems", "no_agent", "error"): 0,
        ("queue_runs", "slow", "queued"): 3,
        ("queue_depth", "slow"): 2,
        ("queue_depth", "default"): 0,
        ("queue_age_seconds", "slow"): 120,
        ("runs_finished", "succeeded", "1h"): 1,
        ("runs_finished", "succeeded", "5m"): 0,
        ("runs_finished", "failed", "5m"): 1,
        ("lateness_seconds", "50"): 7,
        ("last_success_timestamp_seconds",): success,
        ("job_last_success_timestamp_seconds", "nightly-backup", "app"): success,
        ("job_last_success_timestamp_seconds", ODD_NAME, "app"): None,
        ("job_last_run_failed", ODD_NAME, "app"): 1,
        ("job_last_run_failed", "nightly-backup", "app"): 0,
        ("job_last_duration_seconds", "nightly-backup", "app"): 7 * 60 - 7,
        ("job_last_duration_seconds", ODD_NAME, "app"): 28 * 60,
        ("job_last_duration_seconds", "forgotten", "app"): None,
        ("job_success_overdue", "nightly-backup", "app"): 0,
        ("job_success_overdue", "forgotten", "app"): None,
        ("job_next_run_timestamp_seconds", "forgotten", "app"): (NOW - timedelta(minutes=7)).timestamp(),
    }
    found = scrape(reader)
    assert {key: found.get(key) for key in expected} == expected


def test_waiting_on_purpose_is_not_late(scene, reader):
    scene.go(hours=-3)
    scene.schedule("spread", "0 12 * * *", "SELECT 1", jitter="1 hour")
    scene.schedule("resting", "@manual", "SELECT 1")
    scene.schedule("spread-more", "0 14 * * *", "SELECT 1", jitter="10 hours")
    scene.go(minutes=-50)
    scene.finish(minutes=-49)
    scene.cancel(cancelled := scene.run_now("resting"))
    scene.retry(cancelled)
    scene.pause("resting")
    found = scrape(reader)
    assert found["queue_runs", "default", "queued"] == found["runs_finished", "succeeded", "1h"] == 1
    assert found["queue_depth", "default"] == found["queue_age_seconds", "default"] == found["jobs_overdue",] == 0
    assert ("lateness_seconds", "50") not in found


def test_a_failure_stays_while_the_next_run_is_under_way(eventful, reader):
    eventful.run_now(ODD_NAME)
    assert ODD_NAME in [run.job for run in eventful.claim("worker", 10)]
    assert scrape(reader)["job_last_run_failed", ODD_NAME, "app"] == 1


def test_the_number_of_series_is_bounded(scene, reader):
    scene.many_jobs(MAX_JOBS + 7)
    for n in range(MAX_QUEUES + 20):
        scene.enqueue("SELECT 1", queue=f"queue-{n}")
    found = scrape(reader)
    depths = [depth for key, depth in found.items() if key[0] == "queue_depth"]
    assert (len(depths), sum(depths)) == (MAX_QUEUES + 1, MAX_QUEUES + 20)
    assert sum(key[0] == "job_last_run_failed" for key in found) == MAX_JOBS
    assert found["jobs_without_series",] == 7


def test_the_rules_select_series_that_exist(eventful, reader):
    served = samples(reader)
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    selectors = re.findall(r"(pg_recurring_\w+)(?:\{(.*?)\})?", " ".join(rule["expr"] for rule in group["rules"]))
    assert len(selectors) >= len(group["rules"]) - 1
    for name, matchers in selectors:
        wanted = dict(re.findall(r'(\w+)!?="(.*?)"', matchers)).items()
        assert any(sample.name == name and wanted <= sample.labels.items() for sample in served), name


def test_the_docs_list_every_metric(eventful, reader):
    documented = re.findall(r"^\| `(pg_recurring_\w+)", (PROJECT / "docs" / "monitoring.md").read_text(), re.MULTILINE)
    assert set(documented) == {sample.name for sample in samples(reader)}


def test_promtool_accepts_the_rules_and_the_metrics(eventful, reader):
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", RULES], check=True)
    subprocess.run(["promtool", "check", "metrics"], input=reader.get("/metrics").content, check=True)
    subprocess.run(["promtool", "test", "rules", "alerts_test.yml"], cwd=PROJECT / "tests/python/web", check=True)


def test_every_problem_has_a_series_and_is_documented(db):
    documented = re.findall(r"^\| `(\w+)` \| (?:error|warning)", (PROJECT / "docs" / "monitoring.md").read_text(), re.M)
    assert value(db, "SELECT recurring._problem_names()") == list(PROBLEMS) == list(dict.fromkeys(documented))


def test_failing_jobs_come_first_for_series(scene, reader):
    scene.many_jobs(MAX_JOBS)
    names = {f"newest-{n}" for n in range(30)}
    scene.apply("newest", {name: {"sql": "SELECT 1"} for name in names})
    scene.schedule("watched", "@daily", "SELECT 1", succeed_within="2 days")
    scene.tick()
    for run in scene.claim("worker", 100):
        scene.fail(run.run_id, run.token, "no")
    found = scrape(reader)
    assert {key[1] for key, failed in found.items() if key[0] == "job_last_run_failed" and failed} == names
    assert found["health_problems", "failed", "error"] == 30
    assert (found["job_success_overdue", "watched", "app"], found["jobs_without_series",]) == (0, 31)


def assert_firing(client, alerts, folder):
    """These alerts, and no others, fire after an hour of scrapes like this one."""
    series = [{"series": 'up{job="pg_recurring"}', "values": "1x60"}]
    for name, labels, number, *_ in samples(client):
        # promtool's clock starts in 1970.
        number -= NOW.timestamp() if name.endswith("_timestamp_seconds") else 0
        selector = ", ".join(f"{key}={json.dumps(text)}" for key, text in {**labels, "job": "pg_recurring"}.items())
        series.append({"series": f"{name}{{{selector}}}", "values": f"{number:f}x60"})
    expected = [{"labels": f'{{alertname="Recurring{alert}"}}', "value": 1} for alert in alerts]
    query = {"expr": 'group by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "1h", "exp_samples": expected}
    test = {
        "rule_files": [str(RULES)],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [query]}],
    }
    (folder / "test.yml").write_text(yaml.safe_dump(test))
    done = subprocess.run(["promtool", "test", "rules", folder / "test.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_alerts_fire_on_what_is_served(scene, reader, tmp_path):
    always = ["NeedsALook"]  # the test clock is on
    scene.register("worker", alive_for="1 year")
    scene.enqueue("SELECT 1")
    enqueued = scene.finish(error="no")
    assert_firing(reader, [*always, "OtherRunsFailed"], tmp_path)

    scene.cancel(enqueued)
    scene.go(hours=-27)
    scene.schedule("nightly-backup", "@manual", "SELECT 1", succeed_within="26 hours")
    scene.go()
    scene.run_now("nightly-backup")
    scene.finish(error="no")
    assert_firing(reader, [*always, "JobFailed", "JobHasNotSucceeded"], tmp_path)

    scene.run_now("nightly-backup")
    scene.finish()
    assert_firing(reader, always, tmp_path)

    scene.go(hours=-1)
    scene.schedule("late", "* * * * *", "SELECT 1")
    for _ in range(6):
        scene.enqueue("SELECT 1", queue="failing")
    for run in scene.claim("worker", 6, queues=["failing"]):
        scene.go(minutes=-50)
        scene.fail(run.run_id, run.token, "no")
    scene.go(minutes=-40)
    scene.tick()
    scene.go(minutes=-30)
    [late] = scene.claim("worker")
    scene.complete(late.run_id, late.token)
    scene.enqueue("SELECT 1")
    behind = ["WorkIsNotDone", "OtherRunsFailed", "RunsAreFailing", "JobsAreBehind", "QueueIsSlow", "RunsStartLate"]
    assert_firing(reader, [*always, *behind], tmp_path)


def test_a_role_that_sees_nothing_sets_off_an_alert(scene, admin, cluster, dbname, tmp_path):
    scene.schedule("report", "@daily", "SELECT 1")
    admin.execute(f"CREATE ROLE blind_{dbname} LOGIN")
    scene.grant_access(f"blind_{dbname}")
    assert_firing(http_client(cluster.dsn(dbname, f"blind_{dbname}")), ["SeesNothing"], tmp_path)
