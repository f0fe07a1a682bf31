"""queues and set-queue."""

from __future__ import annotations

from typing import Any

import click

from pg_recurring.base.options import QUEUE_LIMITS, QUEUE_OPTIONS
from pg_recurring.cli import tables, terminal
from pg_recurring.cli.arguments import check_durations, setting_options
from pg_recurring.cli.listing import OWNER_COLUMN, owner_filter
from pg_recurring.cli.options import dsn_option, examples, json_option
from pg_recurring.cli.session import connected
from pg_recurring.cli.tables import Column
from pg_recurring.client.rows import Queue

_NAME = Column("NAME", lambda queue: queue.name, cut_to=24)
_COLUMNS = (
    Column("STATE", lambda queue: "paused" if queue.paused else "active", coloured=True),
    Column("LIMITS", lambda queue: queue.limits),
    Column("RUNNING", lambda queue: queue.running),
    Column("READY", lambda queue: queue.ready),
)


@click.command(epilog=examples("pg-recurring queues"))
@owner_filter
@dsn_option
@json_option
def queues(owner: str | None, dsn: str | None, as_json: bool) -> None:
    """List queues, with their limits and their load.

    A queue is listed while it has a limit, is paused, or holds runs that are running or ready to start.
    """
    with connected(dsn) as client:
        found = client.queues(owner=owner)
    if as_json:
        terminal.print_json_list(found)
    elif found:
        owners = [OWNER_COLUMN] if len({queue.owner for queue in found}) > 1 else []
        terminal.page(tables.table([_NAME, *owners, *_COLUMNS], found))
    else:
        terminal.note("No queue has a limit, a pause or work to do.")


@click.command(
    "set-queue",
    epilog=examples(
        "pg-recurring set-queue heavy --max-running 2",
        "pg-recurring set-queue api --max-rate 100 --per '1 minute'",
        "pg-recurring set-queue mail --paused",
    ),
)
@click.argument("name")
@setting_options(*QUEUE_OPTIONS, of=QUEUE_OPTIONS)
@click.option("--no-limit", is_flag=True, help="Remove its limits.")
@click.option("--owner", metavar="ROLE", help="The role that owns the queue, if it is not you.")
@dsn_option
@json_option
def set_queue(name: str, no_limit: bool, owner: str | None, dsn: str | None, as_json: bool, **settings: Any) -> None:
    """Limit or pause a queue.

    What you do not mention stays as it is. Runs that are running go on.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    if no_limit and given.keys() & QUEUE_LIMITS:
        raise click.UsageError("Give a limit or --no-limit, not both.")
    if not (given or no_limit):
        raise click.UsageError("Give a limit, --no-limit, --paused or --no-paused.")
    with connected(dsn) as client:
        owner = owner or client.role()
        check_durations(client, given)
        client.set_queue(name, **given, owner=owner, no_limit=no_limit)
        idle = Queue(name, max_running=None, paused=False, running=0, ready=0, owner=owner)
        queue = next((queue for queue in client.queues(owner=owner) if queue.name == name), idle)
    if as_json:
        terminal.print_json(queue)
    else:
        limit = f"runs at most {queue.limits}" if queue.limits else "has no limit"
        terminal.say(f'The queue "{name}" {limit}{", and is paused" if queue.paused else ""}.')
