"""When to tick and when to claim. Times are on the monotonic clock."""

from __future__ import annotations

import math
import time

# The least time between ticks while runs wait for a free slot. More ticking would only lengthen the queue.
_BUSY_TICK_GAP = 0.25
_LOOK_AGAIN_AFTER = 0.5
_FIRST_BACK_OFF, _LAST_BACK_OFF = 0.002, 0.25
# A claim costs about as much as three small jobs. So just after one, wait a moment for those that it took to end.
_GATHER_FOR = 0.005


class PollTimer:
    def __init__(self, poll: float) -> None:
        self._poll = poll
        self._claimed_at = -math.inf
        self._due_at = 0.0
        self._ticked_at = -math.inf
        self._back_off = 0.0
        self._work_expected = False
        self.backlog = False
        """The last claim may have left ready runs behind, for want of room."""
        self.drained = False
        """The last tick and claim found nothing, nothing more is due, and nothing has happened since."""

    def expect_work(self) -> None:
        """Something happened that may have made a run ready: a NOTIFY, or the end of a run that held others back."""
        self._work_expected = True
        self.drained = False

    def tick_at(self) -> float:
        if self._work_expected:
            return min(self._due_at, self._ticked_at + (_BUSY_TICK_GAP if self.backlog else 0))
        return self._due_at

    def claim_at(self, *, has_room: bool, all_ended: bool) -> float:
        """When the next round trip is due, be it a claim, a tick or both. `has_room` is for runs that are waiting."""
        if has_room:
            return 0 if all_ended else min(self._claimed_at + _GATHER_FOR, self._due_at)
        return self.tick_at()

    def is_soon(self, instant: float) -> bool:
        """Whether that is no further away than a claim that waits for slots to come free."""
        return instant <= time.monotonic() + _GATHER_FOR

    def claimed(self, *, backlog: bool) -> None:
        self.backlog = backlog
        self._claimed_at = time.monotonic()

    def look_again(self) -> None:
        """A claim had to leave out a kind of work, so some may be waiting."""
        self._due_at = min(self._due_at, time.monotonic() + _LOOK_AGAIN_AFTER)
        self.drained = False

    def ticking(self) -> None:
        self._work_expected = self.drained = False
        self._ticked_at = time.monotonic()
        self._due_at = 0

    def failed(self) -> None:
        self._due_at = time.monotonic() + min(1, self._poll)

    def ticked(self, *, found_work: bool, next_wake: float) -> None:
        if next_wake > 0 or found_work:
            self._back_off = 0
        else:
            # Another transaction holds a due row.
            self._back_off = min(max(2 * self._back_off, _FIRST_BACK_OFF), _LAST_BACK_OFF, self._poll)
        self._due_at = time.monotonic() + max(next_wake, self._back_off)
        settled = next_wake > 0 or self._back_off == min(_LAST_BACK_OFF, self._poll)
        self.drained = settled and not (found_work or self.backlog or self._work_expected)
