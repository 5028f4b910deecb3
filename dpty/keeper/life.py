"""Whether, and when, a program that has ended is started again."""

from __future__ import annotations

MOST_RESTARTS, WINDOW_SECONDS = 5, 60
# By how many restarts the window already holds. The total outlasts a shutdown's signals, so that a
# program being killed by one does not use up its restarts.
_PAUSES = (0, 0.25, 0.5, 1, 2)
_QUITTING_SECONDS, _INTERRUPTED = 5, 130


def wants_restart(policy: str, has_failed: bool) -> bool:
    return policy == "always" or (policy == "on-failure" and has_failed)


def was_quit(exit_code: int, since_key: float, since_dialog: float) -> bool:
    """Whether an agent's non-zero status is the user's doing: a no to folder trust, or one Ctrl-C too many."""
    is_declined = exit_code < 128 and since_dialog < _QUITTING_SECONDS
    return since_key < _QUITTING_SECONDS and (is_declined or exit_code == _INTERRUPTED)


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
