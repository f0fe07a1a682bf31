"""What surrounds each attempt, in a worker of its own and in a shared one."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

from agents import enqueue, outcomes, run_row
from pg_recurring import App, Client, ConfigError
from pg_recurring.testing import InlineAgent
from support import rows, value


@pytest.fixture(params=["alone", "shared"])
def work(request, agents, db, tmp_path):
    """Works off what is enqueued, in one worker at a time."""
    shutil.copy(Path(__file__).with_name("surrounded.py"), tmp_path)
    db.execute("CREATE TABLE effects (n integer)")

    def work(*run_ids, **env):
        env |= {"SHARED": "1"} if request.param == "shared" else {}
        agents.once("--app=surrounded:app", "--app=surrounded:awaiting", "--concurrency=1", env=env)
        return [run_row(db, run_id) for run_id in run_ids]

    return work


def test_the_hook_and_the_current_run(db, work):
    *looked, awaited, unfit = work(
        *(enqueue(db, handler=name) for name in ("bare", "looks", "looks", "awaited", "unfit"))
    )
    for run in looked:
        assert (run.result, run.output) == ([run.run_id] * 2, f"left {run.run_id}\n")
    assert awaited.output == "entered\ncalled\n"
    assert "surrounded:asynchronously must be a plain context manager" in unfit.error


def test_a_functions_options_postponing_and_exact_values(db, work):
    amount = Decimal("12345678901.1234567891")
    polled, _, _, hung, returned = work(
        enqueue(db, handler="polls", args={"times": 2}),
        enqueue(db, handler="half_done"),
        enqueue(db, handler="half_done", transactional=False),
        enqueue(db, handler="hangs"),
        Client(db).enqueue(handler="returns", args=[amount, 0.1]),
    )
    assert outcomes(db, polled.run_id) == ["postponed", "postponed", "failed"]
    assert polled.error.startswith("Retry\nNot tried again: max_attempts is 1")
    assert value(db, "SELECT output FROM recurring.attempts WHERE outcome = 'postponed' LIMIT 1").endswith(
        "Postpone: not ready\n"
    )
    assert rows(db, "TABLE effects") == [(1,)]
    assert outcomes(db, hung.run_id) == ["timed_out"]
    assert value(db, "SELECT result::text FROM recurring.runs WHERE run_id = %s", returned.run_id) == (
        f'{{"given": [{amount}, 0.1], "total": 1.50, "until": "2030-01-01T00:00:00+00:00"}}'
    )


def test_a_librarys_info_is_kept_only_if_the_application_asks_for_it(db, work):
    default, with_handler, with_level = work(
        *(enqueue(db, handler="calls_a_library", args={"set_up": set_up}) for set_up in ("", "handler", "level"))
    )
    assert default.output == f"INFO billing: billed\nleft {default.run_id}\n"
    assert with_handler.output == f"billed\nleft {with_handler.run_id}\n"
    assert "hunter2" in with_level.output


def test_each_attempt_has_a_clean_sentry_scope_and_a_span_in_the_enqueuers_trace(db, work, tmp_path):
    with TracerProvider().get_tracer("web").start_as_current_span("request") as request:
        first = Client(db).enqueue(handler="signs_in", args={"user": "A", "fails": False})
    Client(db).schedule("job-b", "@manual", handler="signs_in", args={"user": None, "fails": True})
    second = Client(db).run_now("job-b")
    work(enqueue(db, handler="polls", args={"times": 1}), OBSERVED="1")

    [event] = map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines())
    assert ("user" in event, event["breadcrumbs"]["values"], event["transaction"]) == (False, [], "job-b")
    labels = {"job": "job-b", "handler": "signs_in", "queue": "default", "run_id": str(second), "attempt": "1"}
    assert event["tags"] == {"site": "shop"} | {f"pg_recurring.{name}": label for name, label in labels.items()}

    spans = [json.loads(line) for line in (tmp_path / "spans.jsonl").read_text().splitlines()]
    by_run = {span["attributes"].get("pg_recurring.run_id") or span["name"]: span for span in spans}
    assert int(by_run[first]["context"]["trace_id"], 16) == request.get_span_context().trace_id
    assert int(by_run[first]["parent_id"], 16) == request.get_span_context().span_id
    assert (by_run[second]["parent_id"], by_run[second]["events"][0]["name"]) == (None, "exception")
    for run_id in (first, second):
        assert by_run[f"inside {run_id}"]["parent_id"] == by_run[run_id]["context"]["span_id"]
    assert [span["status"]["status_code"] for span in spans if span["name"] == "run polls"] == ["UNSET", "ERROR"]


def test_the_inline_agent_surrounds_attempts_too(db, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from surrounded import app

    db.execute("CREATE TABLE effects (n integer)")
    with InlineAgent(db, app) as agent:
        enqueue(db, handler="bare"), enqueue(db, handler="polls", args={"times": 1})
        bare, polled = agent.run_due()
        assert bare.result == [bare.run_id] * 2
        assert outcomes(db, polled.run_id) == ["postponed", "failed"]
        assert "max_attempts is 1" in polled.error
        assert rows(db, "TABLE effects") == []


def slow(run):
    pass


@pytest.mark.parametrize("timeout", ["soon", "90", "-1 minute"])
def test_a_timeout_that_cannot_be_read_is_refused_at_the_start(db, timeout):
    app = App("other")
    app.handler(timeout=timeout)(slow)
    with pytest.raises(ConfigError, match=f'handler "slow".*{timeout}'):
        InlineAgent(db, app)


def test_an_agent_that_applies_nothing_refuses_such_a_timeout_too(agents, tmp_path):
    code = 'from pg_recurring import App\napp = App("a")\n@app.task(timeout="soon")\ndef slow(): ...'
    (tmp_path / "unreadable.py").write_text(code)
    agent = agents.spawn("--app=unreadable:app", "--no-apply")
    assert agent.wait() == 1
    assert 'handler "slow"' in agent.log
