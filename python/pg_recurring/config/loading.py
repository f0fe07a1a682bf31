"""Putting files and the environment together."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pg_recurring.config import environment
from pg_recurring.config.document import DocumentReader
from pg_recurring.config.model import Config
from pg_recurring.errors import ConfigError, Problem

CONFIG_VARIABLE = "PG_RECURRING_CONFIG"


def load_configs(paths: Sequence[Path], environ: Mapping[str, str] = os.environ) -> list[Config]:
    """One Config for each file, or for PG_RECURRING_CONFIG's if none is named. Raises ConfigError.

    The environment's jobs replace those of the first file. With no file they make a Config of their own, and with
    neither the list is empty.
    """
    configs, problems = read_configs(paths, environ)
    if problems:
        raise ConfigError(problems)
    return configs


def read_configs(paths: Sequence[Path], environ: Mapping[str, str]) -> tuple[list[Config], list[Problem]]:
    """As much as can be read, and every mistake."""
    problems: list[Problem] = []
    if not paths and environ.get(CONFIG_VARIABLE):
        paths = [Path(environ[CONFIG_VARIABLE])]
    files = [_read_file(path, problems) for path in dict.fromkeys(paths)]
    readers = files or [DocumentReader("environment", Path(), problems)]
    first = readers[0].config
    file_jobs = first.jobs
    environment.take_jobs(first, environ, problems)
    if first.jobs is not file_jobs:
        first.source = first.source or "env"
    for reader in readers:
        _finish_jobs(reader.config, reader.defaults, problems)
    configs = [reader.config for reader in readers if files or reader.config.jobs is not None]
    return configs, problems


def _read_file(path: Path, problems: list[Problem]) -> DocumentReader:
    from pg_recurring.config.yaml_reader import parse_yaml, read_text

    # A pipe, such as /dev/stdin, has no folder of its own.
    folder = path.absolute().parent if os.path.isfile(path) and path.parent != Path("/dev") else Path.cwd()
    reader = DocumentReader(str(path), folder, problems)
    try:
        reader.read(parse_yaml(read_text(path), str(path), repeats=problems))
    except ConfigError as error:
        problems += error.problems
    return reader


def _finish_jobs(config: Config, defaults: Mapping[str, Any], problems: list[Problem]) -> None:
    if config.jobs is None:
        return
    if not config.source:
        hint = "Add a line such as  source: billing  to name this set of jobs."
        problems.append(config.problem(("jobs",), "a file with jobs needs a source", hint))
    for name, job in config.jobs.items():
        for key, value in defaults.items():
            job.setdefault(key, value)
