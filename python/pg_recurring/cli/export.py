"""export: the database's jobs as a file that apply takes."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

import click
import psycopg

from pg_recurring.base.errors import NotFound
from pg_recurring.base.options import OPTIONS, jobs_named
from pg_recurring.cli import terminal
from pg_recurring.cli.difference import queue_settings
from pg_recurring.cli.options import dsn_option, examples, role_option
from pg_recurring.cli.session import connected
from pg_recurring.client import Client
from pg_recurring.config import dump
from pg_recurring.config.exported import as_written

Jobs = dict[str, dict[str, Any]]

_SOURCES = "SELECT name, source FROM recurring.jobs WHERE owner = current_user"
_NO_SOURCE = """\
# These jobs belong to no source: apply updates them, but never removes one.
# To hand them to this file, give the source a name and apply it once with --adopt.
"""


@click.command(
    epilog=examples("pg-recurring export > recurring.yml", "pg-recurring export --source billing --json > billing.json")
)
@click.option("--source", metavar="NAME", help="Only this source's jobs, and the calendars and queues that they use.")
@role_option
@dsn_option
@click.option("--json", "as_json", is_flag=True, help="Write JSON, which apply also reads.")
def export(source: str | None, role: str | None, dsn: str | None, as_json: bool) -> None:
    """Print your jobs, calendars and queues as a file.

    Applying it changes nothing. Each source is a YAML document of its own; jobs that were made with SQL come under
    "source: null". Handlers are not in the database, so they are not in the output.
    """
    with connected(dsn, role=role) as client, terminal.progress("Exporting"):
        # One snapshot, so that a job's source and its calendar belong to the definition that is printed.
        client.conn.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        with client.conn.transaction():
            documents = _documents(client, source)
    if as_json:
        terminal.print_json(documents[0] if len(documents) == 1 else documents)
    else:
        texts = ((_NO_SOURCE if one.get("source", "") is None else "") + dump(one) for one in documents)
        click.echo("---\n".join(texts).encode(), nl=False)


def _documents(client: Client, source: str | None) -> list[dict[str, Any]]:
    jobs = client.export(source)
    source_of: dict[str, str | None] = dict(client.conn.execute(_SOURCES).fetchall())
    if source is not None and not jobs:
        known = ", ".join(sorted(filter(None, set(source_of.values())))[:20])
        raise NotFound(f'none of your jobs has the source "{source}"', f"Your sources: {known}" if known else None)
    by_source: dict[str | None, Jobs] = {}
    for name in sorted(jobs):
        by_source.setdefault(source_of[name], {})[name] = as_written(jobs[name])

    used = {job.get("except_calendar") for job in jobs.values()}
    calendars = {
        calendar.name: calendar.dates
        for calendar in client.calendars(owner=client.role())
        if source is None or calendar.name in used
    }
    documents: list[dict[str, Any]] = [
        {"source": name, "jobs": by_source[name]} for name in _in_order_of_need(by_source, source_of)
    ] or [{}]
    if calendars:
        documents[0]["calendars"] = calendars
    served = {job.get("queue", OPTIONS["queue"].default) for job in jobs.values()}
    if queues := {name: said for name, said in queue_settings(client).items() if source is None or name in served}:
        documents[0]["queues"] = queues
    return documents


def _in_order_of_need(by_source: Mapping[str | None, Jobs], source_of: Mapping[str, str | None]) -> list[str | None]:
    """So that the output also applies to an empty database, a source comes after those whose jobs it names."""
    sources = sorted(by_source, key=lambda source: (source is None, source))
    sorter: TopologicalSorter[str | None] = TopologicalSorter(dict.fromkeys(sources, ()))
    for source in sources:
        named = {name for job in by_source[source].values() for name in jobs_named(job)}
        sorter.add(source, *{source_of[name] for name in named} & by_source.keys() - {source})
    with suppress(CycleError):
        sources = list(sorter.static_order())
    return sources
