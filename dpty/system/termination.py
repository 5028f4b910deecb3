"""Ending processes: politely, then by force."""

from __future__ import annotations

import os
import signal
import time

from dpty.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_HANG_UP_AFTER = 1.0
_GIVE_UP_AFTER = 5.0  # a process stuck in the kernel outlasts even SIGKILL


class Termination:
    """SIGTERM, then SIGHUP, which is what interactive shells heed, then SIGKILL at the timeout."""

    def __init__(
        self, find: Callable[[], list[Process]], timeout: float, *, is_shell: bool = False, spare: int = 0
    ) -> None:
        self._find, self._spared = find, {spare, os.getpid()}
        self._began: float | None = None
        self._hang_up_at = 0 if is_shell else min(_HANG_UP_AFTER, timeout / 2)
        self.timeout = timeout
        self._targets: dict[int, tuple[str, set[int]]] = {}  # pid -> identity, signals sent

    def step(self) -> float | None:
        """Seconds until the next step, or None once they are all gone."""
        self._began = self._began or time.monotonic()
        elapsed = time.monotonic() - self._began
        self._targets = {pid: each for pid, each in self._targets.items() if Process(pid).identity() == each[0]}
        if not self._targets or elapsed >= self.timeout:  # what they start to clean up is left to finish
            for process in self._find():
                if process.pid not in self._spared and (identity := process.identity()):
                    self._targets.setdefault(process.pid, (identity, set()))
        due = [signal.SIGHUP] if elapsed >= self._hang_up_at else []
        due = [signal.SIGKILL] if elapsed >= self.timeout else [*due, signal.SIGTERM, signal.SIGCONT]
        for pid, (_, sent) in [*self._targets.items()]:
            try:
                for number in (number for number in due if number not in sent):
                    os.kill(pid, number)
                    sent.add(number)
            except OSError:  # gone, or another user's, as after sudo
                self._spared.add(pid)
                del self._targets[pid]
        if not self._targets or elapsed > self.timeout + _GIVE_UP_AFTER:
            return None
        return min(0.05, 0.002 + elapsed / 4)

    def finish(self) -> None:
        while (pause := self.step()) is not None:
            time.sleep(pause)
