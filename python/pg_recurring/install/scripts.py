"""The extension's SQL: the same files that the Makefile joins."""

from __future__ import annotations

from collections import deque
from pathlib import Path

from pg_recurring.base.errors import RecurringError

_PACKAGED = Path(__file__).parent / "extension"


class Scripts:
    """`root` holds the control file and sql/. By default it is the wheel's copy, or the checkout that this is in."""

    def __init__(self, root: Path | None = None) -> None:
        self._root = root or (_PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3])
        control = (self._root / "pg_recurring.control").read_text("utf-8")
        self.version = control.partition("default_version = '")[2].partition("'")[0]

    def install(self) -> str:
        return self._joined(sorted(self._root.glob("sql/[0-9]*/*.sql"))).replace("@VERSION@", self.version)

    def upgrade(self, installed: str) -> str:
        return self._joined(self.upgrade_chain(installed))

    def upgrade_chain(self, installed: str) -> list[Path]:
        """The fewest scripts that lead from that version to this one, as ALTER EXTENSION chooses them."""
        chains: dict[str, list[Path]] = {installed: []}
        reached = deque([installed])
        while reached:
            version = reached.popleft()
            for path in self._upgrades():
                _, source, target = path.stem.split("--")
                if source == version and target not in chains:
                    chains[target] = [*chains[version], path]
                    reached.append(target)
        if self.version not in chains:
            raise RecurringError(
                f"the database has pg_recurring {installed}, which this program ({self.version}) does not know",
                f"Run pip install --upgrade with the path or git URL of pg_recurring {installed} or newer.",
            )
        return chains[self.version]

    def everything(self) -> str:
        """Every script, so every name that any known version has."""
        return self.install() + self._joined(self._upgrades())

    def _upgrades(self) -> list[Path]:
        return sorted(self._root.glob("sql/upgrade/pg_recurring--*--*.sql"))

    @staticmethod
    def _joined(paths: list[Path]) -> str:
        return "".join(path.read_text("utf-8") for path in paths)
