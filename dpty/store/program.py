"""The program that a session last ran, and the processes that belong to it."""

from __future__ import annotations

from dpty import agents
from dpty.store.state import PROGRAM, SessionFiles
from dpty.system.processes import Process, everyone

# Not DPTY_SESSION, which a script outside the session may well set.
OWNER = "DPTY_OWNER"


class Program:
    """A program's pid, with proof that the pid is still its own."""

    def __init__(self, files: SessionFiles, pid: int, identity: str | None, *, is_child: bool = False) -> None:
        self._session_id, self.pid, self._identity, self._is_child = files.id, pid, identity, is_child

    @staticmethod
    def note(files: SessionFiles, pid: int) -> None:
        """A program does this for itself between fork and exec, so that none ever runs unrecorded."""
        files.folder.write(PROGRAM, f"{pid} {Process(pid).identity()}".encode().ljust(100), 0)

    @staticmethod
    def of_child(files: SessionFiles, pid: int) -> Program:
        return Program(files, pid, Process(pid).identity(), is_child=True)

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
