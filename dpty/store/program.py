"""The program that a session last ran, what still belongs to it, and what has left it on purpose.

The measure is a terminal window that closes. That ends the program, its foreground job and the jobs that a shell still
owns. It does not end a daemon, a `nohup` job or a disowned one.
"""

from __future__ import annotations

import os
import signal

from dpty import agents
from dpty.store.state import PROGRAM, SessionFiles
from dpty.system.commands import is_interactive
from dpty.system.processes import Process, everyone

# Not DPTY_SESSION, which a script outside the session may well set.
OWNER = "DPTY_OWNER"
# These pass a hang-up on to their jobs, and only they know which have been disowned.
_SHELLS_THAT_END_JOBS = ("bash", "zsh", "fish")


class Program:
    """A program's pid, with proof that the pid is still its own."""

    def __init__(self, files: SessionFiles, pid: int, identity: str | None, *, is_child: bool = False) -> None:
        self.session_id, self.pid, self._identity, self._is_child = files.id, pid, identity, is_child

    @staticmethod
    def note(files: SessionFiles, pid: int) -> None:
        """The program waits for this between fork and exec, so that none ever runs unrecorded."""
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
        """What a stop ends, and what must not run beside a relaunch. A shell is left to end its background jobs."""
        return self._belongings(with_jobs=False)

    def remains_and_jobs(self) -> list[Process]:
        """For a shutdown, when background jobs too are cleaning up, and their shell must not hang up on them."""
        return self._belongings(with_jobs=True)

    def _belongings(self, *, with_jobs: bool) -> list[Process]:
        members = self.same_terminal()
        in_front = (self.pid, Process(self.pid).foreground() if self.is_alive() else self.pid)
        # A program that ignores hang-ups has passed that on, so it says nothing of what its children want.
        is_immunity_chosen = not (self.is_alive() and Process(self.pid).ignores(signal.SIGHUP))

        def has_left(process: Process) -> bool:
            is_on_show = process.group() in in_front and process.writes_to_terminal()
            is_nohup = is_immunity_chosen and process.ignores(signal.SIGHUP) and not is_on_show
            return process.pid != self.pid and (is_nohup or is_dptys_own(process) or _is_shared_server(process))

        seeds = [each for each in members if each.group() in in_front or agents.identify(each.argv())]
        above = {each.pid for each in Process(in_front[1]).ancestry()}  # a shell that was started from the shell
        candidates = [(each, False) for each in seeds + [each for each in members if each.pid in above]]
        found: dict[int, Process] = {}
        for process, is_under_agent in candidates:
            if process.pid in found or has_left(process):
                continue
            found[process.pid], argv = process, process.argv()
            if with_jobs or not _ends_its_jobs(argv):
                # An agent gives each of its commands a session of its own, which elsewhere is the mark of a daemon.
                takes_all = is_under_agent or bool(agents.identify(argv))
                candidates += [
                    (each, takes_all) for each in process.children() if takes_all or each.session() == self.pid
                ]
        return [*found.values()]

    def same_terminal(self) -> list[Process]:
        is_ours = self._is_child or self.is_alive()
        members = (process for process in everyone() if process.session() == self.pid)
        # One that is half way through exiting has no arguments or environment, but may still hold locks.
        return [process for process in members if is_ours or self._is_marked(process) or not process.argv()]

    def _is_marked(self, process: Process) -> bool:
        return process.environ().get(OWNER) == self.session_id


def is_dptys_own(process: Process) -> bool:
    """Whether it keeps a session, whose id is then among its arguments."""
    argv = process.argv()
    is_retitled = "".join(argv[:1]).startswith(("dpty-keeper", "dpty-holder"))
    return is_retitled or any(word.endswith("/dpty/keeper/start.py") for word in argv[:8])


def _is_shared_server(process: Process) -> bool:
    argv = process.argv()
    return any(agent.is_shared_server(argv) for agent in agents.AGENTS.values())


def _ends_its_jobs(argv: list[str]) -> bool:
    return is_interactive(argv) and os.path.basename(argv[0]).lstrip("-") in _SHELLS_THAT_END_JOBS
