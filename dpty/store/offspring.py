"""All that any run of a session started, even what has left its terminal and its family."""

from __future__ import annotations

import _thread
import time

from dpty.store.program import OWNER, Program, is_dptys_own
from dpty.system.processes import Process, everyone


class _Census:
    """Reads every process's environment. Threads that stop sessions side by side share any reading that began after
    they asked, or stopping them all would take the square of their number."""

    def __init__(self) -> None:
        self._turn, self._began = _thread.allocate_lock(), 0
        self._owners: list[tuple[Process, str]] = []

    def marked(self, session_id: str) -> list[Process]:
        asked = time.monotonic_ns()
        with self._turn:
            if self._began <= asked:
                began = time.monotonic_ns()
                self._owners = [(each, owner) for each in everyone() if (owner := each.environ().get(OWNER))]
                self._began = began
            return [process for process, owner in self._owners if owner == session_id]


_census = _Census()


def offspring(program: Program) -> list[Process]:
    roots = program.same_terminal() + _census.marked(program.session_id)
    found = {process.pid: process for root in roots for process in root.tree()}
    spared = {each.pid for process in found.values() if is_dptys_own(process) for each in process.tree()}
    return [process for pid, process in found.items() if pid not in spared]
