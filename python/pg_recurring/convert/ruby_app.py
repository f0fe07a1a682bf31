"""What the source of the Ruby app around a schedule file says about its job classes. It is read, and never run."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path

_CLASS = re.compile(r"^[ \t]*class[ \t]+(?:::)?([\w:]+)[ \t]*<[ \t]*(?:::)?([\w:]+)", re.MULTILINE)
_SETTERS = {
    "queue": re.compile(
        r"^[ \t]*(?:self\.queue *=|@queue *=|queue_as\b|sidekiq_options\b.*\bqueue(?::| *=>))(.*)", re.MULTILINE
    ),
    "priority": re.compile(r"^[ \t]*(?:self\.priority *=|queue_with_priority\b)(.*)", re.MULTILINE),
}
_LITERAL = re.compile(r"""[ (]*(?:(-?[0-9]{1,9})|:(\w+)|'([^'\\]*)'|"([^"\\#]*)")[ )]*(?:#.*|,.*)?""")
_IS_ACTIVE_JOB = {"Que::Job": False, "ActiveJob::Base": True, "ApplicationJob": True}
_DEEPEST_INHERITANCE = 20


@dataclass(frozen=True)
class JobClass:
    active_job: bool | None
    """None if it leads neither to ActiveJob nor to Que::Job."""
    settings: dict[str, str | None]
    """The queue and the priority that it sets or inherits. None stands for one that Ruby computes."""


@dataclass(frozen=True)
class _Definition:
    path: Path
    parent: str
    body: str


class RubyApp:
    """The app whose config folder holds the file. With no such app, nothing is known."""

    def __init__(self, schedule: Path) -> None:
        folders = list(schedule.absolute().parents)[:3] if schedule.is_file() else []
        self.root = next((path for path in folders if (path / "app").is_dir() or (path / "Gemfile").is_file()), None)

    def que_version(self) -> int | None:
        lock = self.root / "Gemfile.lock" if self.root else None
        found = re.search(r"^    que \(([0-9]{1,3})\.", _text(lock), re.MULTILINE) if lock and lock.is_file() else None
        return int(found[1]) if found else None

    def job_class(self, name: str) -> JobClass | None:
        """None if the source has no such class, or has several that could be meant."""
        settings: dict[str, str | None] = {}
        if (definition := self._find(name, None)) is None:
            return None
        for _ in range(_DEEPEST_INHERITANCE):
            for key, setter in _SETTERS.items():
                if key not in settings and (values := setter.findall(definition.body)):
                    literal = _LITERAL.fullmatch(values[0].rstrip()) if len(values) == 1 else None
                    settings[key] = literal and literal[literal.lastindex or 0]
            parent = None if definition.parent == "Que::Job" else self._find(definition.parent, definition)
            if parent is None:
                break
            definition = parent
        return JobClass(_IS_ACTIVE_JOB.get(definition.parent), settings)

    def _find(self, name: str, child: _Definition | None) -> _Definition | None:
        """Rails keeps Billing::SyncJob in billing/sync_job.rb, and Ruby looks for a parent beside its child first."""
        found = [item for item in self._definitions.get(name.rpartition("::")[2], []) if item is not child]
        path = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).replace("::", "/").lower()
        named = [item for item in found if item.path.as_posix().endswith(f"/{path}.rb")]
        if named:
            return min(
                named, key=lambda item: (not child or item.path.parent != child.path.parent, len(item.path.parts))
            )
        return found[0] if len(found) == 1 and "::" not in name else None

    @functools.cached_property
    def _definitions(self) -> dict[str, list[_Definition]]:
        """By the last part of their names."""
        definitions: dict[str, list[_Definition]] = {}
        paths = [path for folder in ("app", "lib") for path in (self.root / folder).rglob("*.rb")] if self.root else []
        for path in sorted(filter(Path.is_file, paths)):
            text = _text(path)
            for match in _CLASS.finditer(text):
                indent = match[0][: match[0].index("class")]
                # The body ends at the first `end` that is indented as far as `class`.
                body = re.split(rf"\A.*;\s*end\b|\n{indent}end\b", text[match.end() :], maxsplit=1)[0]
                definitions.setdefault(match[1].rpartition("::")[2], []).append(_Definition(path, match[2], body))
        return definitions


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
