"""Telling a program that reads its input slowly from one that has stopped."""

from __future__ import annotations

import time

STUCK_SECONDS = 10  # after which a `send` gives up


class Progress:
    def __init__(self) -> None:
        self._state: object = None
        self._changed_at = time.monotonic()

    def stuck_for(self, state: object) -> float:
        """Seconds since `state` was last different."""
        if state != self._state:
            self._state, self._changed_at = state, time.monotonic()
        return time.monotonic() - self._changed_at
