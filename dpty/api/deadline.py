"""A time limit, and waiting for a lock within one."""

from __future__ import annotations

import fcntl
import time

_LOCK_CHECK_SECONDS = 0.01


class Deadline:
    """With no `seconds` it never comes."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds, self._at = seconds, time.monotonic() + (seconds or 0)

    def left(self) -> float | None:
        return None if self.seconds is None else max(0, self._at - time.monotonic())

    def check(self) -> None:
        if self.left() == 0:
            raise TimeoutError

    def flock(self, fd: int, kind: int) -> None:
        """Raises TimeoutError."""
        while True:
            try:
                return fcntl.flock(fd, kind | (0 if self.seconds is None else fcntl.LOCK_NB))
            except BlockingIOError:
                self.check()
                time.sleep(_LOCK_CHECK_SECONDS)
