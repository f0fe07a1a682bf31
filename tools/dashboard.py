"""A real `pg-recurring web` on loopback, and a headless Chromium to look at it with."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright


@dataclass(frozen=True)
class Dashboard:
    url: str
    log: Path
    process: subprocess.Popen[bytes]

    @property
    def sign_in_link(self) -> str:
        """The link that it prints when it was started with no token."""
        return _wait_for_line(self.process, self.log, r"open (http://\S+)\n")


def _wait_for_line(process: subprocess.Popen[bytes], log: Path, pattern: str) -> str:
    while not (found := re.search(pattern, log.read_text())):
        if process.poll() is not None:
            raise RuntimeError(f"the dashboard did not start:\n{log.read_text()}")
        time.sleep(0.02)
    return found[1]


@contextmanager
def dashboard(dsn: str, *arguments: str, token: str = "") -> Iterator[Dashboard]:
    command = [sys.executable, "-m", "pg_recurring", "web", "--port=0", f"--dsn={dsn}", *arguments]
    with tempfile.NamedTemporaryFile() as output:
        log = Path(output.name)
        process = subprocess.Popen(command, env={**os.environ, "PG_RECURRING_WEB_TOKEN": token}, stderr=output)
        try:
            yield Dashboard(_wait_for_line(process, log, r" at (http://\S+)/\n"), log, process)
        finally:
            process.terminate()
            process.wait()


@contextmanager
def chromium() -> Iterator[Browser]:
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        raise RuntimeError("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
