"""Who is at the other end of a connection, and whether they may answer a permission request.

This stops an agent from approving by accident. It is no sandbox: a process of the same user can hide its origin.
"""

from __future__ import annotations

import os

from dpty.store import origin
from dpty.store.program import OWNER
from dpty.store.state import SessionFiles
from dpty.system.processes import Process
from dpty.values import Frozen

_NAMED = 4  # processes, in a description


class Caller(Frozen):
    description: str  # for the event
    objection: str | None = None  # why it may not answer


def examine(pid: int, files: SessionFiles, program: int | None) -> Caller:
    """Reads files, so not for the loop's thread. `program` is the pid of the asking session's."""
    if pid <= 0:
        return Caller(description="a process outside this container")
    line = origin.lineage(pid)
    objections = (_objection(process, argv, files, program) for process, argv in line)
    objection = next(filter(None, objections), None)
    if Process(pid).identity() is None:  # last, since one that ended meanwhile gave empty answers
        objection = "this process has ended"
    names = " < ".join(_name(argv) for _, argv in line[:_NAMED])
    return Caller(description=f"pid {pid} ({names})", objection=objection)


def _objection(process: Process, argv: list[str], files: SessionFiles, program: int | None) -> str | None:
    env = process.environ()
    if files.id in (env.get(OWNER), env.get(origin.CALLER)) or (program and process.session() == program):
        return "this process belongs to the session that is asking"
    agent = origin.agent_in(argv, env, files.home)
    return agent and f"this process was started by {agent}"


def _name(argv: list[str]) -> str:
    """Never the arguments, which may hold secrets."""
    names = [os.path.basename(word) for word in argv[:2]] or ["?"]
    return "dpty" if "dpty" in names else names[0][:40]
