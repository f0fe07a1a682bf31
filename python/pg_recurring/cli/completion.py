"""Shell completion."""

from __future__ import annotations

import click
from click.shell_completion import get_completion_class

from pg_recurring.base.errors import RecurringError
from pg_recurring.cli.options import examples

_NAMES = """
    SELECT name FROM recurring.jobs
    WHERE owner = coalesce(%s, current_user) AND starts_with(name, %s) ORDER BY name LIMIT 200
"""


def job_names(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    """The names that start with what was typed. A prompt must not hang or be written over, so failure is silent."""
    import psycopg

    from pg_recurring.base.connection import connect

    try:
        with connect(ctx.params.get("dsn"), connect_timeout=2) as conn, conn.transaction():
            conn.execute("SET LOCAL statement_timeout = '2s'")
            names = [name for (name,) in conn.execute(_NAMES, (ctx.params.get("owner"), incomplete))]
    except (RecurringError, psycopg.Error):
        return []
    # Click's script for bash puts a name on the command line unquoted.
    return [name for name in names if all(letter.isalnum() or letter in "-_.:/@+" for letter in name)]


@click.command(
    epilog=examples(
        "pg-recurring completion bash > ~/.local/share/bash-completion/completions/pg-recurring",
        "pg-recurring completion fish > ~/.config/fish/completions/pg-recurring.fish",
        'eval "$(pg-recurring completion zsh)"',
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    It completes commands, options and the names of jobs.
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(ctx.find_root().command, {}, "pg-recurring", "_PG_RECURRING_COMPLETE").source())
