"""web: the command that starts the dashboard."""

from __future__ import annotations

import os

import click

from pg_recurring.base.errors import RecurringError
from pg_recurring.cli.options import dsn_option, examples


@click.command(
    epilog=examples(
        "pg-recurring web",
        "PG_RECURRING_WEB_TOKEN=$(cat token) pg-recurring web --host 0.0.0.0 --allow-host jobs.example.com",
    )
)
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), default=8432, metavar="N", help="Default: 8432; 0 for any.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="A host name under which it is reached. Repeatable.")
@click.option("--open", "open_reading", is_flag=True, help="Let anyone who can reach it read, without a token.")
@dsn_option
def web(host: str, port: int, allow_host: tuple[str, ...], open_reading: bool, dsn: str | None) -> None:
    """Serve the dashboard, its JSON API and /metrics.

    It needs a token. The one in PG_RECURRING_WEB_TOKEN lets its holder read and act. With none set, it makes one that
    only reads, and prints a link that signs in. On this machine, /metrics needs no token.
    """
    try:
        from pg_recurring.web.access import TOKEN_VARIABLE, Access
        from pg_recurring.web.server import serve
    except ModuleNotFoundError as error:
        raise RecurringError(
            f"the dashboard needs the extra [web], and {error.name} is missing",
            "In a clone of pg_recurring: pip install '.[web]'",
        ) from error
    serve(dsn, Access(os.environ.get(TOKEN_VARIABLE, ""), host, allow_host, open_reading=open_reading), host, port)
