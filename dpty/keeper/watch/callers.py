"""Who is at the other end of a connection, and whether they may answer a permission request.

This stops an agent from approving by accident. It is no sandbox: a process of the same user can hide its origin.
"""

from __future__ import annotations

import os

from dpty import agents
from dpty.errors import DptyError
from dpty.store.program import OWNER
from dpty.store.state import SessionFiles
from dpty.system.processes import Process
from dpty.values import Frozen

# Set for an agent's commands, and by nobody else: an editor's terminal may have CLAUDECODE, and a user AGENT.
_COMMAND_MARKERS = (
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_PID",
    "CODEX_THREAD_ID",
    "GROK_SESSION_ID",
    "GEMINI_CLI",
    "COPILOT_AGENT_SESSION_ID",
    "OPENCODE_PID",
    "DPTY_MCP",  # in a session that an agent made through `dpty mcp`
)
_NAMED = 4  # processes, in a description


class Caller(Frozen):
    description: str  # for the event
    objection: str | None = None  # why it may not answer


def examine(pid: int, files: SessionFiles, program: int | None) -> Caller:
    """Reads files, so not for the loop's thread. `program` is the pid of the asking session's."""
    if pid <= 0:
        return Caller(description="a process outside this container")
    line = []
    for process in Process(pid).ancestry():
        argv = process.argv()
        if any("/dpty/keeper/" in word for word in argv[:8]):
            break  # a keeper's surroundings say nothing of what it runs, such as `notify_cmd`
        line.append((process, argv))
    objections = (_objection(process, argv, files, program) for process, argv in line)
    objection = next(filter(None, objections), None)
    if Process(pid).identity() is None:  # last, since one that ended meanwhile gave empty answers
        objection = "this process has ended"
    names = " < ".join(_name(argv) for _, argv in line[:_NAMED])
    return Caller(description=f"pid {pid} ({names})", objection=objection)


def _objection(process: Process, argv: list[str], files: SessionFiles, program: int | None) -> str | None:
    """The environment tells of a command that has left its parent, and the parents of one that has cleared that."""
    env = process.environ()
    if env.get(OWNER) == files.id or (program and process.session() == program):
        return "this process belongs to the session that is asking"
    if agent := agents.identify(argv):
        return f"this process was started by {agent.name}"
    if marker := next((name for name in _COMMAND_MARKERS if name in env), None):
        return f"this process was started by an agent ({marker} is set)"
    if env.get(OWNER) and (kind := _kind(env.get("DPTY_HOME") or files.home, env[OWNER])) not in ("shell", "process"):
        return f"this process was started by {kind}"
    return None


def _kind(home: str, session_id: str) -> str:
    try:
        return SessionFiles(home, session_id).record().kind
    except (DptyError, OSError):
        return "process"  # it has been forgotten, and what it left running is the user's


def _name(argv: list[str]) -> str:
    """Never the arguments, which may hold secrets."""
    names = [os.path.basename(word) for word in argv[:2]] or ["?"]
    return "dpty" if "dpty" in names else names[0][:40]
