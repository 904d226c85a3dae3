"""Dividing a target's `timeout_s`. The pipeline files a timeout as `hung`, which waiting must never be."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Iterator

from kvcliff.errors import NotNow

_SHORTEST_WAIT_S = 5


class Allowance:
    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._started = time.monotonic()

    @property
    def used(self) -> float:
        return time.monotonic() - self._started

    @property
    def to_prepare(self) -> float:
        """Seconds left for copying, installing, queueing and cooling: half of the whole."""
        return self.timeout_s / 2 - self.used

    @property
    def to_finish(self) -> float:
        """Seconds left for the cell, less some to fetch its log before the pipeline stops us."""
        return self.timeout_s - min(30, self.timeout_s / 10) - self.used

    @contextlib.contextmanager
    def preparing(self, doing: str) -> Iterator[None]:
        """Breaks off the block, even in a blocking call, when the time to prepare is over."""

        def expire(*_: object) -> None:
            raise NotNow(f"{doing} took over half of `timeout_s`. Run again, or raise it for this target.")

        previous = signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, max(self.to_prepare, _SHORTEST_WAIT_S))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)
