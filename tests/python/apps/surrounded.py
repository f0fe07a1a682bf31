"""The App of test_surroundings.py. With SHARED set, its async functions share a worker."""

import asyncio
import functools
import json
import logging
import os
from contextlib import asynccontextmanager
from datetime import datetime, timezone
from decimal import Decimal

import flask

from pg_recurring import App, Postpone, Retry, current_run

app = App("surrounded")
awaiting = App("awaiting")
site = flask.Flask("site")
SHARING = {"concurrency": 10 if os.environ.get("SHARED") else 1}


def keep(kind, record):
    with open(f"{kind}.jsonl", "a") as file:
        file.write(json.dumps(record, default=str) + "\n")


if os.environ.get("OBSERVED"):
    import sentry_sdk
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

    class ToFile(sentry_sdk.Transport, SpanExporter):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                keep("events", event)

        def export(self, spans):
            for span in spans:
                keep("spans", json.loads(span.to_json()))

    sentry_sdk.init("http://key@sentry.invalid/1", transport=ToFile, auto_enabling_integrations=False)
    sentry_sdk.set_tag("site", "shop")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(ToFile()))


@app.around
def in_flask(run):
    with site.app_context():
        flask.g.run_id = run.run_id
        try:
            yield
        finally:
            print("left", current_run().run_id)


@awaiting.around
@asynccontextmanager
async def asynchronously(run):
    await asyncio.sleep(0)
    print("entered")
    yield


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def seen():
    return [flask.g.run_id, current_run().run_id]


@app.job("@manual")
@passing_on
def bare():
    return seen()


@app.task(**SHARING)
async def looks() -> list[int]:
    await asyncio.sleep(0.05)
    return seen()


@awaiting.task(**SHARING)
async def awaited():
    print("called")


@awaiting.task
def unfit():
    print("called")


@app.task(transactional=True, **SHARING)
async def polls(times: int):
    await current_run().async_connection.execute("INSERT INTO effects VALUES (%s)", [current_run().attempt])
    if current_run().attempt <= times:
        raise Postpone("not ready", after=0)
    raise Retry


@app.handler(transactional=True)
def half_done(run):
    run.connection.execute("INSERT INTO effects VALUES (1)")
    raise ValueError


@app.handler(timeout="0.1 seconds", **SHARING)
async def hangs(run):
    await asyncio.sleep(60)


@app.handler(**SHARING)
async def returns(run):
    return {"until": datetime(2030, 1, 1, tzinfo=timezone.utc), "total": Decimal("1.50"), "given": run.args}


@app.task(**SHARING)
async def calls_a_library(set_up: str = ""):
    import httpx2

    if set_up == "handler":
        logging.basicConfig(format="%(message)s")
    elif set_up == "level":
        logging.getLogger("httpx2").setLevel(logging.INFO)
    with httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200))) as client:
        client.get("http://api.invalid/?token=hunter2")
    logging.getLogger("billing").info("billed")


@app.task(**SHARING)
async def signs_in(user: str | None, fails: bool):
    if user:
        sentry_sdk.set_user({"id": user})
        sentry_sdk.set_tag("plan", "gold")
        sentry_sdk.add_breadcrumb(message=f"signed in {user}")
    await asyncio.sleep(0.05)
    with trace.get_tracer("own").start_as_current_span(f"inside {current_run().run_id}"):
        pass
    if fails:
        raise KeyError("region")
