"""The last release's Python package, from the repository's history. Its agent must work with today's SQL."""

from __future__ import annotations

from pathlib import Path

from tools.cluster import PROJECT, run

VERSION, COMMIT = "0.2.0", "67348b7"


def unpack(folder: Path) -> Path:
    """Returns the entry for PYTHONPATH. Raises RuntimeError in a copy of the project that lacks the history."""
    archive = folder / "release.tar"
    run("git", "-C", PROJECT, "archive", f"--output={archive}", COMMIT, "python", "sql", "pg_recurring.control")
    run("tar", "-xf", archive, "-C", folder)
    return folder / "python"
