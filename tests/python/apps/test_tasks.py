"""Ordinary typed functions as tasks."""

import asyncio
import enum
import pickle
import subprocess
import sys
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import psycopg
import pytest
from pydantic import BaseModel, Field, SecretStr

from pg_recurring import App, Client, InvalidValue, RecurringError, current_run
from pg_recurring.testing import InlineAgent
from support import rows, value

ORDER = UUID(int=42)
AMOUNT = Decimal("12345678901.1234567891")
MIDNIGHT = datetime(2020, 1, 1, tzinfo=timezone.utc)
REPEATED_HOUR = datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
app = App("shop", time_zone="Europe/Berlin", priority=7)
calls = []


class Reason(enum.Enum):
    BROKEN = 1


@dataclass
class Receipt:
    order: UUID
    amount: Decimal
    at: datetime = MIDNIGHT


class Address(BaseModel):
    post_code: str = Field(alias="postCode")


@app.task(max_attempts=3, queue="money")
def refund(order: UUID, amount: Decimal, reason: "Reason | None" = None) -> Receipt:
    calls.append((order, amount, reason))
    return Receipt(order, amount)


@app.task
def anything(
    first=None,
    /,
    *days: date,
    span: timedelta = timedelta(0),
    receipts: tuple[Receipt, ...] = (),
    to: Address | None = None,
    secret: SecretStr | None = None,
    share: float = 0,
    **ids: set[UUID],
):
    calls.append((first, days, span, receipts, to, ids))


@app.job("0 7 * * *", name="digest-eu", args={"tenant": 1})
@app.job("0 8 * * *", name="digest-us", args={"tenant": 2}, max_attempts=5)
@app.task(max_attempts=2)
async def digest(tenant: int) -> str:
    await asyncio.sleep(0)
    await refund.enqueue_async(ORDER, Decimal(tenant))
    return f"{current_run().job} for {tenant}"


@pytest.fixture
def agent(db):
    calls.clear()
    with InlineAgent(db, app, start=MIDNIGHT) as agent:
        yield agent


def test_a_task_is_still_a_function():
    assert refund(ORDER, amount=AMOUNT) == Receipt(ORDER, AMOUNT)
    assert refund.__name__ == "refund"
    assert pickle.loads(pickle.dumps(refund)) is refund
    with pytest.raises(RecurringError, match="outside a run"):
        current_run()
    with pytest.raises(RecurringError, match="needs a connection"):
        refund.enqueue(ORDER, AMOUNT)


def test_arguments_are_plain_json_and_come_back_equal(agent, db):
    refund.using(db, key="r-42", max_attempts=4).enqueue(ORDER, amount=AMOUNT, reason=Reason.BROKEN)
    [run] = agent.run_due()
    assert calls == [(ORDER, AMOUNT, Reason.BROKEN)]
    assert run.args == {"order": str(ORDER), "amount": str(AMOUNT), "reason": 1}
    assert run.result == {"order": str(ORDER), "amount": str(AMOUNT), "at": "2020-01-01T00:00:00Z"}
    assert (run.key, run.queue, run.priority) == ("r-42", "money", 7)


def test_sql_can_enqueue_a_task_with_exact_numbers(agent, db):
    db.execute(
        "SELECT recurring.enqueue(handler => 'refund', args => %s)", [f'{{"order": "{ORDER}", "amount": {AMOUNT}}}']
    )
    agent.run_due()
    assert calls == [(ORDER, AMOUNT, None)]


@pytest.mark.parametrize("number", [1e16, -1.2345e30, 1.7976931348623157e308, 5e-324])
def test_a_float_stays_a_float(agent, db, number):
    anything.using(db).enqueue({"a": number})
    agent.run_due()
    assert repr(calls[0][0]) == repr({"a": number})


def test_a_long_number_stays_a_number_with_no_annotation(agent, db):
    Client(db).enqueue(handler="anything", args={"first": {"a": AMOUNT}})
    agent.run_due()
    assert calls[0][0] == {"a": AMOUNT}


def test_a_check_reads_arguments_as_the_run_will():
    """The admin and `App.config` have every fraction as a Decimal."""
    with pytest.raises(InvalidValue, match='"to" does not fit'):
        anything.arguments.load({"to": {"postCode": Decimal("1.5")}})


def test_every_kind_of_parameter(agent, db):
    day, span, to = date(2024, 2, 29), timedelta(days=400, microseconds=1), Address(postCode="1")
    receipts = (Receipt(ORDER, AMOUNT, REPEATED_HOUR),)
    anything.using(db).enqueue({"a": [1]}, day, day, span=span, receipts=receipts, to=to, ids={ORDER}, self={ORDER})
    agent.run_due()
    in_utc = (Receipt(ORDER, AMOUNT, REPEATED_HOUR.astimezone(timezone.utc)),)
    assert calls == [({"a": [1]}, (day, day), span, in_utc, to, {"ids": {ORDER}, "self": {ORDER}})]


@pytest.mark.parametrize(
    ("args", "kwargs", "parameter"),
    [
        ([ORDER], {}, "first"),
        ([(1, 2)], {}, "first"),
        ([{1: 2}], {}, "first"),
        ([object()], {}, "first"),
        ([1, "2024-02-29"], {}, "days"),
        ([], {"span": "soon"}, "span"),
        ([], {"share": float("nan")}, "share"),
        ([], {"secret": SecretStr("hunter2")}, "secret"),
        ([], {"days": {ORDER}}, "days"),
    ],
)
def test_a_value_that_would_change_is_refused(args, kwargs, parameter):
    with pytest.raises(InvalidValue, match=f'argument "{parameter}"') as refused:
        anything.enqueue(*args, **kwargs)
    assert refused.value.field == parameter
    assert "hunter2" not in str(refused.value)


def test_a_wrong_call_is_refused():
    with pytest.raises(TypeError, match="amount"):
        refund.enqueue(ORDER)
    with pytest.raises(TypeError, match=r"enqueue\(\) has no option 'missed'"):
        refund.using(missed="all").enqueue(ORDER, AMOUNT)
    with pytest.raises(TypeError, match=r"schedule\(\) has no option 'key'"):
        refund.using(key="k").schedule("a", "@daily", ORDER, AMOUNT)


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ({"order": "42", "amount": 1}, 'argument "order" does not fit'),
        ({"order": ORDER}, 'argument "amount" is missing'),
        ({"order": ORDER, "amount": 1, "amuont": 1}, 'argument "amuont" is unknown'),
        ([ORDER, 1], "args must be a JSON object"),
    ],
)
def test_arguments_that_do_not_fit_fail_the_run_for_good(agent, db, args, error):
    Client(db).enqueue(handler="refund", args=args, max_attempts=3)
    [run] = agent.run_due()
    assert (run.state, calls) == ("failed", [])
    assert error in run.error


def test_jobs_of_a_task_in_code_and_at_run_time(agent, db, dsn):
    async def schedule():
        async with await psycopg.AsyncConnection.connect(dsn) as conn:
            await digest.using(conn).schedule_async("digest-4", "0 9 * * * Asia/Tokyo", tenant=4)

    digest.using(db, missed="all").schedule("digest-3", "0 6 * * *", 3)
    asyncio.run(schedule())
    assert rows(db, "SELECT name, args, time_zone, max_attempts, priority, missed FROM recurring.jobs ORDER BY 1") == [
        ("digest-3", {"tenant": 3}, "Europe/Berlin", 2, 7, "all"),
        ("digest-4", {"tenant": 4}, "Asia/Tokyo", 2, 7, "latest"),
        ("digest-eu", {"tenant": 1}, "Europe/Berlin", 2, 7, "latest"),
        ("digest-us", {"tenant": 2}, "Europe/Berlin", 5, 7, "latest"),
    ]
    Client(db).unschedule("digest-4")
    results = [run.result for run in agent.run_due(MIDNIGHT + timedelta(hours=6)) if run.job]
    assert sorted(results) == ["digest-3 for 3", "digest-eu for 1"]
    assert value(db, "SELECT count(*) FROM recurring.runs WHERE handler = 'refund' AND state = 'succeeded'") == 2


def test_a_job_whose_args_do_not_fit_its_task_is_refused(monkeypatch):
    other = App("other")
    monkeypatch.setitem(globals(), "refund", other.job("@daily")(other.task(refund.function)))
    with pytest.raises(RecurringError, match=r'job "refund".*"order" is missing'):
        other.config()


def test_pydantic_is_imported_only_when_a_task_is_used():
    program = "import sys, pg_recurring.app, pg_recurring.cli; sys.exit('pydantic' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
