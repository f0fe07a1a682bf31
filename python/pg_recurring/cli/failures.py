"""Turning what a user can cause into a message and an exit code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import click
import psycopg

from pg_recurring.errors import ConfigError, RecurringError
from pg_recurring.text import visible

INTERRUPTED = 130


def complain(message: str, hint: str | None = None, label: str = "error") -> None:
    """Print an error or a warning, with its remedy, to standard error."""
    click.echo(f"{click.style(label, fg='red' if label == 'error' else 'yellow')}: {visible(message)}", err=True)
    if hint:
        click.echo(f"  hint: {visible(hint)}", err=True)


@contextmanager
def reported(exit_code: int = 1) -> Iterator[None]:
    try:
        yield
        return
    except ConfigError as error:
        for problem in error.problems:
            complain(str(problem), problem.hint)
    except RecurringError as error:
        complain(error.message, error.hint)
    except psycopg.Error as error:
        complain(error.diag.message_primary or " ".join(str(error).split()), error.diag.message_hint)
    except KeyboardInterrupt:
        click.echo(err=True)
        exit_code = INTERRUPTED
    raise click.exceptions.Exit(exit_code)
