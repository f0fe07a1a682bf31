"""Turning what a user can cause into a message and an exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click
import psycopg

from pg_recurring.base.errors import ConfigError, RecurringError, Refused
from pg_recurring.base.refusals import refusal
from pg_recurring.base.text import visible

INTERRUPTED = 130
CLOSED_PIPE = 141


def complain(message: str, hint: str | None = None, label: str = "error", *, multiline: bool = False) -> None:
    """Print an error or a warning, with its remedy, to standard error."""
    colour = "red" if label == "error" else "yellow"
    lines = [f"{click.style(label, fg=colour)}: {visible(message, multiline=multiline)}"]
    lines += [f"  hint: {visible(hint)}"] if hint else []
    # While a spinner turns, sys.stderr prints above it; Click's own stream would write across it.
    click.echo("\n".join(lines), file=sys.stderr)


def explain(error: RecurringError | psycopg.Error, database: str | None = None) -> None:
    lead = "" if database is None else f"{database}: "
    if isinstance(error, psycopg.Error):
        message = error.diag.message_primary or " ".join(str(error).split())
        error = refusal(error) or RecurringError(message, error.diag.message_hint)
    if isinstance(error, ConfigError):
        for problem in error.problems:
            complain(f"{lead}{problem}", problem.hint)
    elif isinstance(error, Refused) and error.detail:
        complain(f"{lead}{error.message}. {error.detail}", error.hint)
    else:
        complain(lead + error.message, error.hint)


@contextmanager
def reported() -> Iterator[None]:
    exit_code = 1
    try:
        yield
        return
    except (RecurringError, psycopg.Error) as error:
        explain(error)
    except click.UsageError as error:
        # Click repeats what was typed.
        if (message := error.format_message()) != visible(message, multiline=True):
            raise click.UsageError(visible(message), error.ctx) from None
        raise
    except UnicodeEncodeError as error:
        complain(f"cannot write {error.object[error.start : error.end]!a} as {error.encoding}", "Use UTF-8 throughout.")
    except KeyboardInterrupt:
        click.echo(err=True)
        exit_code = INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        exit_code = CLOSED_PIPE
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
        _discard_output()
    raise click.exceptions.Exit(exit_code)


def _discard_output() -> None:
    """Python flushes standard output once more as it exits, and would print that failure too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
