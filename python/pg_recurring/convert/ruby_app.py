"""What the source of the Ruby app around a schedule file says about its job classes. It is read, and never run."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path

_DEFINITION = re.compile(
    r"^(?P<indent>[ \t]*)(?:class|module)[ \t]+(?:::)?(?P<name>[\w:]+)(?:[ \t]*<[ \t]*(?:::)?(?P<parent>[\w:]+))?",
    re.MULTILINE,
)
_MIXINS = re.compile(r"\b(?:include|extend|prepend)[ (]+([\w:, ]+)")
# `base` and `klass` are the usual names for the class in a module's hooks.
_SETTERS = {
    "queue": re.compile(
        r"\b(?:self|base|klass)\.queue(?:_name)? *=(?!=)|@queue *=(?!=)|\bqueue_as\b"
        r"|\bdef (?:self\.)?queue(?:_name)?\b|\bsidekiq_options\b(?:.*,\n)*.*\bqueue['\"]?(?::| *=>)"
    ),
    "priority": re.compile(
        r"\b(?:self|base|klass)\.priority *=(?!=)|@priority *=(?!=)|\bqueue_with_priority\b"
        r"|\bdef (?:self\.)?priority\b"
    ),
}
_LITERALS = {
    "queue": r"""[ (]*(?::(\w+)|'([^'\\]+)'|"([^"\\#]+)")""",
    "priority": r"[ (]*(-?[0-9]{1,9})",
}
_QUEUE_RENAMING = re.compile(r"\b(queue_name_prefix|default_queue_name|Que\.default_queue) *=(?!=)")
_LOCKED_GEM = re.compile(r"^    ([\w-]+) \(([0-9]{1,3})\.", re.MULTILINE)
_IS_ACTIVE_JOB = {"Que::Job": False, "ActiveJob::Base": True}
_DEEPEST_INHERITANCE = 20


@dataclass(frozen=True)
class JobClass:
    active_job: bool | None
    """None if it is not seen to come from ActiveJob or from Que::Job."""
    settings: dict[str, str | None]
    """The queue and the priority that it may set or inherit. None stands for one that the source does not spell out."""


@dataclass(frozen=True, eq=False)
class _Definition:
    path: Path
    parent: str | None
    body: str


class RubyApp:
    """The app whose config folder holds the file. With no such app, nothing is known."""

    def __init__(self, schedule: Path) -> None:
        folders = list(schedule.absolute().parents)[:3] if schedule.is_file() else []
        self.root = next((path for path in folders if (path / "app").is_dir() or (path / "Gemfile").is_file()), None)

    @functools.cached_property
    def major_versions(self) -> dict[str, int]:
        """Of the gems in Gemfile.lock."""
        lock = self.root / "Gemfile.lock" if self.root else None
        return {gem: int(major) for gem, major in _LOCKED_GEM.findall(_text(lock))} if lock and lock.is_file() else {}

    def queue_renamings(self) -> list[tuple[Path, str]]:
        """The settings that change the names of all the app's queues, each with its file."""
        return [(path, found[1]) for path, text in self._files("config") if (found := _QUEUE_RENAMING.search(text))]

    def job_class(self, name: str) -> JobClass:
        settings: dict[str, str | None] = {}
        definition = None
        for _ in range(_DEEPEST_INHERITANCE):
            if (definition := self._find(name, definition)) is None:
                break
            settings = self._settings(definition) | settings
            if definition.parent is None or definition.parent in _IS_ACTIVE_JOB:
                return JobClass(_IS_ACTIVE_JOB.get(definition.parent or ""), settings)
            name = definition.parent
        return JobClass(None, dict.fromkeys(_SETTERS) | settings)

    def _settings(self, definition: _Definition) -> dict[str, str | None]:
        """A value is known only if one plain line of the class sets it, and nothing else in the class or its mixins."""
        text = "\n".join(part.body for part in self._with_mixins(definition))
        first_line = re.search(r"\n[ \t]*(?=\S)", definition.body)
        settings: dict[str, str | None] = {}
        for key, setter in _SETTERS.items():
            if count := len(setter.findall(text)):
                plain_line = rf"(?:{setter.pattern}){_LITERALS[key]}[ )]*(?:[#,].*)?$"
                found = first_line and re.search(first_line[0] + plain_line, definition.body, re.MULTILINE)
                settings[key] = found[found.lastindex or 0] if found and count == 1 else None
        return settings

    def _with_mixins(self, definition: _Definition) -> list[_Definition]:
        """With the app's own modules that it mixes in, however indirectly. A gem's are taken to set nothing."""
        parts = [definition]
        for part in parts:
            for name in re.findall(r"(\w+)(?![\w:])", " ".join(_MIXINS.findall(part.body))):
                parts += [module for module in self._definitions.get(name, []) if module not in parts]
        return parts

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
        for path, text in [*self._files("app"), *self._files("lib")]:
            for match in _DEFINITION.finditer(text):
                # The body ends on the same line, or at the first `end` that is indented as far as its beginning.
                rest = text[match.end() :]
                one_line = re.match(r".*;\s*end\b", rest)
                body = one_line[0] if one_line else re.split(rf"\n{match['indent']}end\b", rest, maxsplit=1)[0]
                definition = _Definition(path, match["parent"], body)
                definitions.setdefault(match["name"].rpartition("::")[2], []).append(definition)
        return definitions

    def _files(self, folder: str) -> list[tuple[Path, str]]:
        """Each Ruby file in the folder, with its text but for the lines that are comments."""
        paths = sorted(filter(Path.is_file, (self.root / folder).rglob("*.rb"))) if self.root else []
        return [(path, re.sub(r"(?m)^[ \t]*#.*", "", _text(path))) for path in paths]


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
