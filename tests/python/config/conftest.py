import textwrap

import pytest

from pg_recurring.config.loading import read_configs


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as a file; gives the Configs and the problems."""

    def read(content, environ=None):
        path = tmp_path / "recurring.yml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return read_configs([path], environ or {})

    return read


@pytest.fixture
def load(read):
    """The Config of a file that must have no mistake."""

    def load(content, environ=None):
        (config,), problems = read(content, environ)
        assert problems == []
        return config

    return load


@pytest.fixture
def mistakes(read):
    """(line, message and hint) of each mistake, by line."""

    def mistakes(content, environ=None):
        _, problems = read(content, environ)
        return sorted(((p.line or p.origin, f"{p.message} | {p.hint}") for p in problems), key=lambda pair: pair[0])

    return mistakes
