"""logs: a run's output, also while it is being written."""

from __future__ import annotations

import time

import click

from pg_recurring.base.text import visible
from pg_recurring.cli import terminal
from pg_recurring.cli.arguments import RUN_ID
from pg_recurring.cli.options import dsn_option, examples
from pg_recurring.cli.runs import standing
from pg_recurring.cli.session import connected
from pg_recurring.client.rows import Attempt

_POLL_SECONDS = 0.5
# A shorter stretch of text could well turn up again by chance.
_SHORTEST_MATCH = 64


@click.command(epilog=examples("pg-recurring logs 1042", "pg-recurring logs -f 1042"))
@click.argument("run_id", type=RUN_ID)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run has finished.")
@dsn_option
def logs(run_id: int, follow: bool, dsn: str | None) -> None:
    """Print a run's output.

    Each attempt keeps its last 64 KiB. While it runs, its agent sends them with each heartbeat.
    """
    printer = _Printer()
    said = None
    with connected(dsn) as client:
        while True:
            # The run is read first, so that once it has finished, its attempts hold all of their output.
            run = client.run(run_id)
            for attempt in client.attempts(run_id):
                printer.show(attempt)
            last = run.finished or not follow
            if (last or run.state != "running") and said != standing(run):
                said = standing(run)
                printer.remark(f"{said}.")
            if last:
                return
            time.sleep(_POLL_SECONDS)


class _Printer:
    """Prints each piece of output once, to standard output. Remarks go to standard error."""

    def __init__(self) -> None:
        self._seen: dict[int, str] = {}
        self._ended: set[int] = set()
        self._in_a_line = False

    def show(self, attempt: Attempt) -> None:
        number, output = attempt.attempt, attempt.output or ""
        if output:
            fresh = added_to(self._seen.get(number, ""), output)
            if fresh is None:
                self.remark("[Some output was not kept.]")
            self._write(output if fresh is None else fresh)
            self._seen[number] = output
        if attempt.outcome not in (None, "succeeded") and number not in self._ended:
            self._ended.add(number)
            reason = (attempt.error or "").partition("\n")[0]
            self.remark(f"Attempt {number}: {attempt.outcome}" + (f": {reason}" if reason else "."))

    def remark(self, text: str) -> None:
        self._write("\n" if self._in_a_line else "")
        terminal.note(text)

    def _write(self, text: str) -> None:
        if text:
            click.echo(visible(text, multiline=True), nl=False)
            self._in_a_line = not text.endswith("\n")


def added_to(old: str, new: str) -> str | None:
    """What follows `old` in `new`, a later tail of the same output. None if the two no longer overlap."""
    length = len(old)
    while (found := new.find(old[len(old) - length :])) < 0:
        length //= 2
        if length < _SHORTEST_MATCH:
            return None
    return new[found + length :]
