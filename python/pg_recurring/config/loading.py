"""Putting files and the environment together."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pg_recurring.base.errors import ConfigError, Problem
from pg_recurring.config import defaults, environment
from pg_recurring.config.document import DocumentReader
from pg_recurring.config.model import Config

CONFIG_VARIABLE = "PG_RECURRING_CONFIG"


def load_configs(paths: Sequence[Path], environ: Mapping[str, str] = os.environ) -> list[Config]:
    """A Config for each document of each file, or of PG_RECURRING_CONFIG's if none is named. Raises ConfigError.

    The environment's jobs replace those of the first. With no file they make a Config of their own, and with neither
    the list is empty.
    """
    configs, problems = read_configs(paths, environ)
    if problems:
        raise ConfigError(problems)
    return configs


def read_configs(
    paths: Sequence[Path], environ: Mapping[str, str], apps: Sequence[Config] = ()
) -> tuple[list[Config], list[Problem]]:
    """As much as can be read, followed by the Configs of `apps`, and every mistake."""
    problems: list[Problem] = []
    if not paths and environ.get(CONFIG_VARIABLE):
        paths = [Path(environ[CONFIG_VARIABLE])]
    readers = [reader for path in dict.fromkeys(paths) for reader in _read_file(path, problems)]
    first = readers[0] if readers else DocumentReader("environment", Path(), problems)
    environment.take_jobs(first.config, first.defaults, environ, problems)
    if first.config.jobs_from_environment:
        first.config.source = first.config.source or "env"
        first.names_source = True
        readers = readers or [first]
    for reader in readers:
        _finish_jobs(reader, problems)
    configs = [*(reader.config for reader in readers), *apps]
    return configs, problems + _clashes(configs)


def _read_file(path: Path, problems: list[Problem]) -> list[DocumentReader]:
    from pg_recurring.config.yaml_reader import parse_documents, read_text

    # A pipe, such as /dev/stdin, has no folder of its own.
    folder = path.absolute().parent if os.path.isfile(path) and path.parent != Path("/dev") else Path.cwd()
    try:
        documents = parse_documents(read_text(path), str(path), repeats=problems)
    except ConfigError as error:
        problems += error.problems
        documents = []
    # As JSON has only one document, it lists them.
    if len(documents) == 1 and isinstance(documents[0], list) and all(map(_has_source, documents[0])):
        documents = documents[0]
    readers = [DocumentReader(str(path), folder, problems) for _ in documents or [None]]
    for reader, document in zip(readers, documents, strict=False):
        reader.read(document)
    return readers


def _has_source(document: object) -> bool:
    return isinstance(document, dict) and "source" in document


def _finish_jobs(reader: DocumentReader, problems: list[Problem]) -> None:
    config = reader.config
    if config.jobs is None:
        return
    if not reader.names_source:
        hint = "Add a line such as  source: billing  to name this set of jobs."
        problems.append(config.problem(("jobs",), "a file with jobs needs a source", hint))
    for name, job in config.jobs.items():
        config.jobs[name] = defaults.merged(name, job, reader.defaults)
        for key in reader.defaults.keys() - job.keys():
            config.places.setdefault(("jobs", name, key), config.places["defaults", key])
        # A list under "after" has become after_all.
        if place := config.places.get(("jobs", name, "after")):
            config.places.setdefault(("jobs", name, "after_all"), place)


def _clashes(configs: Sequence[Config]) -> list[Problem]:
    """What two documents both claim. Applied one after the other, each would undo the other's work."""
    problems = []
    first: dict[tuple[str, str], tuple[object, Problem]] = {}
    for config in configs:
        for path, name, meaning, clash in _claims(config):
            here = config.problem(path, clash)
            earlier, there = first.setdefault((path[0], name), (meaning, here))
            if earlier != meaning:
                problems.append(config.problem(path, f"{clash} at {there.place}", "Rename or remove one of the two."))
    return problems


def _claims(config: Config) -> Iterator[tuple[tuple[str, ...], str, object, str]]:
    """For each name that is defined: its path, the name, what it stands for, and the words for a clash."""
    if config.source and config.jobs is not None:
        yield ("source",), config.source, id(config), f'the source "{config.source}" is also used'
    for name, dates in config.calendars.items():
        yield ("calendars", name), name, set(dates), f'calendar "{name}" has other dates'
    for name, settings in config.queues.items():
        yield ("queues", name), name, settings, f'queue "{name}" has other settings'
    for name, handler in config.handlers.items():
        yield ("handlers", name), name, handler, f'handler "{name}" is defined differently'
