"""A measured figure, what it is compared with, and whether that meets its target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Figure:
    """Lower is better. Times are in seconds. Of the three targets, at most one is set."""

    label: str
    ours: float
    against: str = ""
    theirs: float | None = None
    faster_by: float | None = None
    within: float | None = None
    at_most: float | None = None
    unit: Literal["seconds", "bytes", "buffers", "rows", "statements", "connections"] = "seconds"

    @property
    def met(self) -> bool | None:
        """None when there is no target, or the peer was left out."""
        if self.at_most is not None:
            return self.ours <= self.at_most
        if self.theirs is None:
            return None
        if self.faster_by is not None:
            return self.ours * self.faster_by <= self.theirs
        return None if self.within is None else self.ours <= self.theirs * self.within

    def cells(self) -> list[str]:
        """In the order of HEADINGS."""
        theirs = "" if self.theirs is None else f"{self.against}: {self._amount(self.theirs)}"
        verdict = {True: "met", False: "missed", None: ""}[self.met]
        return [self.label, self._amount(self.ours), theirs, self._ratio(), self._target(), verdict]

    def _amount(self, amount: float) -> str:
        if self.unit == "seconds":
            return duration(amount)
        if self.unit == "bytes" and amount >= 1e9:
            return f"{amount / 1e9:.1f} GB"
        if self.unit == "bytes" and amount >= 1e6:
            return f"{amount / 1e6:.1f} MB"
        return f"{amount:,.0f} {self.unit}"

    def _ratio(self) -> str:
        if self.theirs is None:
            return ""
        if self.unit == "seconds" and self.ours * 1.25 < self.theirs:
            return f"{rounded(self.theirs / self.ours)}x as fast"
        return f"{rounded(self.ours / self.theirs)}x the cost"

    def _target(self) -> str:
        if self.at_most is not None:
            return f"at most {self._amount(self.at_most)}"
        if self.faster_by is not None:
            return f"at least {self.faster_by:,g}x"
        return "" if self.within is None else f"at most {self.within:g}x"


HEADINGS = ["Measure", "pg_recurring", "Compared with", "Ratio", "Target", "Result"]


def rounded(number: float) -> str:
    return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{rounded(seconds)} s"
    return f"{rounded(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{rounded(seconds * 1e6)} µs"
