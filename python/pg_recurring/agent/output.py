"""The end of what a piece of work printed."""

from __future__ import annotations

from collections.abc import Callable

KEPT = 64 * 1024


class Tail:
    """Holds the last 64 KiB, however much goes through it."""

    __slots__ = ("_bytes", "on_add", "unsent")

    def __init__(self) -> None:
        self._bytes = bytearray()
        self.unsent = False
        """Something was added since the loop last sent this to the database."""
        self.on_add: Callable[[bytes], None] | None = None

    def __bool__(self) -> bool:
        return bool(self._bytes)

    def add(self, data: bytes) -> None:
        self._bytes += data
        del self._bytes[:-KEPT]
        self.unsent = True
        if self.on_add:
            self.on_add(data)

    def add_line(self, line: str) -> None:
        start = "\n" if self._bytes and not self._bytes.endswith(b"\n") else ""
        self.add(f"{start}{line}\n".encode(errors="replace"))

    def text(self) -> str | None:
        return storable(self._bytes.decode(errors="replace")) if self._bytes else None


def storable(text: str) -> str:
    """The last 64 KiB of the text, without what PostgreSQL refuses: NUL and unpaired surrogates."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}").encode(errors="replace")[-KEPT:].decode(errors="ignore")
