"""Finding a session's processes, and ending them: politely, then by force."""

from __future__ import annotations

import os
import signal
import time

from dpty import agents
from dpty.state import PROGRAM
from dpty.system.processes import Process, everyone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.state import SessionFiles

# Not DPTY_SESSION, which a script outside the session may well set.
OWNER = "DPTY_OWNER"
_HANG_UP_AFTER = 1.0
_GIVE_UP_AFTER = 5.0  # a process stuck in the kernel outlasts even SIGKILL


class Program:
    """A program's pid, with proof that the pid is still its own."""

    def __init__(self, files: SessionFiles, pid: int, identity: str | None, *, is_child: bool = False) -> None:
        self._session_id, self.pid, self._identity, self._is_child = files.id, pid, identity, is_child

    @staticmethod
    def note(files: SessionFiles, pid: int) -> None:
        """A program does this for itself between fork and exec, so that none ever runs unrecorded."""
        files.folder.write(PROGRAM, f"{pid} {Process(pid).identity()}".encode().ljust(100), 0)

    @staticmethod
    def last_of(files: SessionFiles) -> Program:
        pid, _, identity = files.folder.read(PROGRAM).decode(errors="replace").strip().partition(" ")
        return Program(files, int(pid) if pid.isdecimal() else -1, identity)

    def is_alive(self) -> bool:
        return self._identity is not None and Process(self.pid).identity() == self._identity

    def remains(self) -> list[Process]:
        """What must not run beside a relaunch: the program, its process group, and any agent in its
        terminal. Jobs that a user left running with nohup are spared."""
        return [
            process
            for process in self._same_terminal()
            if process.group() == self.pid or agents.identify(process.argv())
            if not _is_shared(process)
        ]

    def everything(self) -> list[Process]:
        """All that it started, even what has since left its terminal and its family."""
        found = {process.pid: process for process in self._same_terminal()}
        found |= {process.pid: process for process in everyone() if self._is_marked(process)}
        for root in [*found.values()]:
            found |= {process.pid: process for process in root.tree()}
        spared = {each.pid for process in found.values() if _is_shared(process) for each in process.tree()}
        return [process for pid, process in found.items() if pid not in spared]

    def _same_terminal(self) -> list[Process]:
        is_ours = self._is_child or self.is_alive()
        members = (process for process in everyone() if process.session() == self.pid)
        # One that is half way through exiting has no arguments or environment, but may still hold locks.
        return [process for process in members if is_ours or self._is_marked(process) or not process.argv()]

    def _is_marked(self, process: Process) -> bool:
        return process.environ().get(OWNER) == self._session_id


def _is_shared(process: Process) -> bool:
    argv = process.argv()
    is_keeper = any(word.endswith("/dpty/keeper/start.py") for word in argv[:8])
    return is_keeper or any(agent.is_shared_server(argv) for agent in agents.AGENTS.values())


class Termination:
    """SIGTERM, then SIGHUP, which is what interactive shells heed, then SIGKILL at the timeout."""

    def __init__(
        self, find: Callable[[], list[Process]], timeout: float, *, is_shell: bool = False, spare: int = 0
    ) -> None:
        self._find, self._spared = find, {spare, os.getpid()}
        self._began = time.monotonic()
        self._hang_up_at = 0 if is_shell else min(_HANG_UP_AFTER, timeout / 2)
        self.timeout = timeout
        self._targets: dict[int, tuple[str, set[int]]] = {}  # pid -> identity, signals sent

    def step(self) -> float | None:
        """Seconds until the next step, or None once they are all gone."""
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
