"""Ending processes: politely, then by force.

Each gets one signal, and nothing more until the timeout: SIGHUP for an interactive shell, and SIGTERM for the rest.
The hazard is the parents. When a shell or a session's leader ends, SIGHUP goes to the processes below it, and cuts
short their clean-up. So while one of those is handling its SIGTERM, such a parent is held. It is frozen meanwhile, or
it would go on to its next command.
"""

from __future__ import annotations

import os
import signal
import time

from dpty.system.commands import is_interactive
from dpty.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LAST_WORD_SECONDS = 0.5  # for a shell that was held until the timeout, to save its history
_GIVE_UP_AFTER = 5.0  # a process stuck in the kernel outlasts even SIGKILL


class _Target:
    def __init__(self, process: Process, identity: str, is_leader_a_shell: bool) -> None:
        self.process, self.identity = process, identity
        self._is_leader = process.session() == process.pid
        self._is_shell = is_interactive(process.argv()) or (self._is_leader and is_leader_a_shell)
        self._request = signal.SIGHUP if self._is_shell else signal.SIGTERM
        self._cleans_up = process.catches(signal.SIGTERM)
        self._line = [each.pid for each in process.ancestry()]
        self._sent: set[int] = set()

    @property
    def depth(self) -> int:
        return len(self._line)

    def waits_for(self, other: _Target) -> bool:
        if other is self or not other._cleans_up or self._request in self._sent:
            return False
        if self._is_leader and other.process.session() == self.process.pid:
            return self._is_shell or not self._cleans_up
        return self._is_shell and self.process.pid in other._line

    def hold(self) -> None:
        self._send(signal.SIGSTOP)

    def ask(self) -> None:
        self._send(self._request)
        if signal.SIGSTOP in self._sent or self.process.is_stopped():
            os.kill(self.process.pid, signal.SIGCONT)

    def force(self, overdue: float) -> None:
        if signal.SIGSTOP in self._sent and overdue < _LAST_WORD_SECONDS:
            self.ask()
        else:
            self._send(signal.SIGKILL)

    def _send(self, number: int) -> None:
        if number not in self._sent:
            os.kill(self.process.pid, number)
            self._sent.add(number)


class Termination:
    """`is_shell` says that the session's leader is an interactive shell, whatever its name."""

    def __init__(
        self, find: Callable[[], list[Process]], timeout: float, *, is_shell: bool = False, spare: int = 0
    ) -> None:
        self._find, self._is_shell, self._spared = find, is_shell, {spare, os.getpid()}
        self._began: float | None = None
        self.timeout = timeout
        self._targets: dict[int, _Target] = {}

    def step(self) -> float | None:
        """Seconds until the next step, or None once they are all gone."""
        self._began = self._began or time.monotonic()
        elapsed = time.monotonic() - self._began
        self._targets = {pid: each for pid, each in self._targets.items() if each.process.identity() == each.identity}
        if not self._targets or elapsed >= self.timeout:  # what they start to clean up is left to finish
            for process in self._find():
                is_new = process.pid not in self._spared and process.pid not in self._targets
                if is_new and (identity := process.identity()):
                    self._targets[process.pid] = _Target(process, identity, self._is_shell)
        targets = sorted(self._targets.values(), key=lambda each: each.depth)  # or a parent would see its child end
        for target in targets:
            try:
                if elapsed >= self.timeout:
                    target.force(elapsed - self.timeout)
                elif any(map(target.waits_for, targets)):
                    target.hold()
                else:
                    target.ask()
            except OSError:  # gone, or another user's, as after sudo
                self._spared.add(target.process.pid)
                del self._targets[target.process.pid]
        if not targets or elapsed > self.timeout + _GIVE_UP_AFTER:
            return None
        return min(0.05, 0.002 + elapsed / 4)

    def finish(self) -> None:
        while (pause := self.step()) is not None:
            time.sleep(pause)
