"""Staying awake for an echo, because waking a core from sleep is most of an echo's time.

That holds only while a core is free. On a busy machine, yielding gives up our turn, whereas a sleeper that is woken
goes first, and a vigil would make an echo two or three times slower.
"""

from __future__ import annotations

import os
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_ECHO_SECONDS, _AFTER_ECHO_SECONDS = 0.0002, 0.00004
_REVIEW_SECONDS, _LEAST_IDLE_CORES = 0.25, 0.25


class Vigil:
    def __init__(self, has_work: Callable[[], bool]) -> None:
        self._has_work = has_work
        self._is_worthwhile, self._reviewed_at, self._idle_seconds = True, 0.0, 0.0

    def keep(self, has_echoed: Callable[[], bool]) -> None:
        """Until just after the echo has left, or the next key has come."""
        deadline = monotonic() + _ECHO_SECONDS
        while self._is_worthwhile and monotonic() < deadline:
            if has_echoed():
                deadline = monotonic() + _AFTER_ECHO_SECONDS
                os.sched_yield()
                while monotonic() < deadline and not self._has_work():
                    os.sched_yield()
                break
            os.sched_yield()
        if (passed := deadline - self._reviewed_at) > _REVIEW_SECONDS:
            idle_seconds = _idle_seconds()
            self._is_worthwhile = idle_seconds - self._idle_seconds > _LEAST_IDLE_CORES * passed
            self._reviewed_at, self._idle_seconds = deadline, idle_seconds


def _idle_seconds() -> float:
    """Of all cores together, since boot. Where the system does not say, one core is taken to be free."""
    try:
        with open("/proc/uptime", "rb", buffering=0) as uptime:
            return float(uptime.read(64).split()[1])
    except OSError:
        return monotonic()
