"""The extension's SQL: the same scripts that the Makefile builds."""

from __future__ import annotations

import glob
import re
from pathlib import Path

from pg_recurring.base.errors import RecurringError

_PACKAGED = Path(__file__).parent / "extension"
_INCLUDE = re.compile(r"^@INCLUDE (?P<files>\S+) ?(?P<word>.*)\n", re.MULTILINE)


class Scripts:
    """`root` holds the control file and sql/. By default it is the wheel's copy, or the checkout that this is in."""

    def __init__(self, root: Path | None = None) -> None:
        self._root = root or (_PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3])
        control = (self._root / "pg_recurring.control").read_text("utf-8")
        self.version = control.partition("default_version = '")[2].partition("'")[0]

    def install(self) -> str:
        return self._joined("sql/[0-9]*/*.sql").replace("@VERSION@", self.version)

    def upgrade(self, installed: str) -> str:
        """The scripts that lead from that version to this one, one release after the other."""
        version, scripts = installed, []
        while version != self._last_release():
            released = next(self._root.glob(f"sql/releases/pg_recurring--{glob.escape(version)}--*.sql"), None)
            if released is None:
                raise RecurringError(
                    f"there is no upgrade from pg_recurring {installed} to {self.version}",
                    "Only released versions can be upgraded.",
                )
            scripts.append(released.read_text("utf-8"))
            version = released.stem.rpartition("--")[2]
        return "".join(scripts) + self._upgrade_from_last_release()

    def everything(self) -> str:
        """Every script, so every name that any known version has."""
        return self.install() + self._joined("sql/releases/*.sql")

    def function_body(self, name: str) -> str:
        """The statement between a function's BEGIN ATOMIC and END."""
        source = self.install().partition(f"CREATE FUNCTION recurring.{name}(")[2]
        return source.partition("\nBEGIN ATOMIC\n")[2].partition("\nEND;")[0]

    def _last_release(self) -> str:
        """It is the one that names a folder of steps."""
        return next(path.name for path in self._root.glob("sql/upgrade/*") if path.is_dir())

    def _upgrade_from_last_release(self) -> str:
        """sql/upgrade/90_run.sql says what is included."""
        frame = self._joined("sql/upgrade/*.sql").replace("@RELEASE@", self._last_release())
        return _INCLUDE.sub(self._included, frame).replace("@VERSION@", self.version)

    def _included(self, include: re.Match[str]) -> str:
        lines = self._joined(include["files"]).splitlines(keepends=True)
        return "".join(line for line in lines if include["word"] in line)

    def _joined(self, pattern: str) -> str:
        return "".join(path.read_text("utf-8") for path in sorted(self._root.glob(pattern)))
