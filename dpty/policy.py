"""Whether, and when, a program that has ended is started again."""

from __future__ import annotations

MOST_RESTARTS, WINDOW_SECONDS = 5, 60
# By how many restarts the window already holds. The total outlasts a shutdown's signals, so that a
# program being killed by one does not use up its restarts.
_PAUSES = (0, 0.25, 0.5, 1, 2)


def wants_restart(policy: str, exit_code: int) -> bool:
    return policy == "always" or (policy == "on-failure" and exit_code != 0)


class RestartWindow:
    def __init__(self) -> None:
        self._restarts: list[float] = []

    def admit(self, now: float) -> float | None:
        """Seconds to pause before the restart, or None if it would be one too many."""
        self._restarts = [then for then in self._restarts if now - then < WINDOW_SECONDS]
        if len(self._restarts) >= MOST_RESTARTS:
            return None
        pause = _PAUSES[len(self._restarts)]
        self._restarts.append(now + pause)
        return pause
