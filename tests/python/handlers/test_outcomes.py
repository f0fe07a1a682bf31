"""What a Python handler returns, raises and logs."""

import sys
from datetime import timedelta

import pytest

from pg_recurring import Retry
from support import rows


def test_a_json_value_is_kept_and_any_other_leaves_a_line(in_turn):
    names = ("plain", "escape", "object", "nan", "nul", "surrogate", "huge")
    plain, escape, *others = in_turn(*(("returns", {"args": name}) for name in names))
    assert plain.result == {"é": [1, 2.5, None, True], "quote": "it's \\"}
    assert escape.result == "\\u0000"
    assert [(run.state, run.result) for run in others] == [("succeeded", None)] * len(others)
    assert [run.output.startswith("The result was not kept: ") for run in others] == [True] * len(others)


def test_a_result_that_the_database_refuses_does_not_fail_a_transactional_run(in_turn):
    [run] = in_turn(("returns", {"args": "long_in_jsonb", "transactional": True}))
    assert (run.state, run.result) == ("succeeded", None)
    assert "The result was not kept" in run.output


def test_retry_sets_the_delay_and_fail_is_final(in_turn):
    three = {"max_attempts": 3}
    retried, exhausted, failed = in_turn(("retries", three), "retries", ("fails", three))
    assert retried.state == "retrying"
    assert timedelta(hours=2) <= retried.next_attempt_at - retried.started_at < timedelta(hours=2, minutes=1)
    assert exhausted.state == "failed"
    assert exhausted.error.startswith("Retry: after 7200 s\nNot tried again: max_attempts is 1")
    assert (failed.state, failed.attempt, failed.error) == ("failed", 1, "Fail: no such account")


@pytest.mark.parametrize("after", [-1, float("nan"), float("inf")])
def test_retry_refuses_a_delay_that_could_not_be_recorded(after):
    with pytest.raises(ValueError, match="after must be"):
        Retry(after=after)


def test_the_error_starts_with_the_exception_which_also_reaches_the_hook(in_turn):
    plain, _, hooked, retry = in_turn("raises", "hooks", "raises", "retries")
    assert plain.error == hooked.error == "ValueError: first line\nsee https://example.org/errors"
    assert plain.output.splitlines()[1].endswith("in raises")
    assert hooked.output == "hook saw ValueError\n"
    assert "hook saw" not in retry.output


@pytest.mark.skipif(sys.version_info < (3, 11), reason="TaskGroup is new in Python 3.11")
def test_the_error_of_a_task_group_names_its_members(in_turn):
    [run] = in_turn("raises_group")
    assert run.error == "ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)\nKeyError: 'region'"


def test_logging_reaches_the_output_and_can_be_configured(in_turn):
    default, configured = in_turn("logs", "configures_logging")
    assert (default.output, configured.output) == ("INFO shop: sent 3 mails\n", "own sent 3 mails\n")


def test_a_handler_reads_earlier_results_and_its_previous_occurrence(agents, db, python):
    db.execute("""
        SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2020-01-01Z';
        SELECT recurring.schedule('count', '0 2 * * *', handler => 'counts', missed => 'all', max_runs => 2);
        SELECT recurring.schedule('report', after => 'count', handler => 'upstream');
        RESET recurring.now""")
    agents.once(handlers={name: python(name) for name in ("counts", "upstream")})
    results = "SELECT result FROM recurring.runs WHERE job = %s ORDER BY scheduled_for"
    counts = [
        {"count": 1, "previous": "2019-12-31 02:00:00+00:00", "succeeded": "None"},
        {"count": 2, "previous": "2020-01-01 02:00:00+00:00", "succeeded": "2020-01-01 02:00:00+00:00"},
    ]
    assert rows(db, results, "count") == [(each,) for each in counts]
    assert rows(db, results, "report") == [({"count": each},) for each in counts]
