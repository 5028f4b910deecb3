"""Whether an agent is behind a process. A keeper asks before it takes an answer, and so does whatever runs ssh.

On another host that process's parents cannot be seen, so dpty is started there with `CALLER` in its environment.
"""

from __future__ import annotations

import os

from dpty import agents
from dpty.errors import DptyError
from dpty.store.program import OWNER, is_dptys_own
from dpty.store.state import SessionFiles
from dpty.system.processes import Process

CALLER, AGENT = "DPTY_CALLER", "agent"  # its other values are the id of the session that the caller belongs to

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


def lineage(pid: int) -> list[tuple[Process, list[str]]]:
    """The process and its parents, each with its arguments."""
    line = []
    for process in Process(pid).ancestry():
        if is_dptys_own(process):
            break  # a keeper's surroundings say nothing of what it runs, such as `notify_cmd`
        line.append((process, process.argv()))
    return line


def agent_in(argv: list[str], env: dict[str, str], home: str) -> str | None:
    """The environment tells of a command that has left its parent, and the parents of one that has cleared that."""
    if agent := agents.identify(argv):
        return agent.name
    if marker := next((name for name in _COMMAND_MARKERS if name in env), None):
        return f"an agent ({marker} is set)"
    if env.get(CALLER) == AGENT:
        return "an agent, through ssh"
    if env.get(OWNER) and (kind := _kind(env.get("DPTY_HOME") or home, env[OWNER])) not in ("shell", "process"):
        return kind
    return None


def for_host(home: str) -> str | None:
    """The value of `CALLER` that describes this process."""
    line = [(argv, process.environ()) for process, argv in lineage(os.getpid())]
    if any(agent_in(argv, env, home) for argv, env in line):
        return AGENT
    return next(filter(None, (env.get(OWNER) for _, env in line)), None)


def _kind(home: str, session_id: str) -> str:
    try:
        return SessionFiles(home, session_id).record().kind
    except (DptyError, OSError):
        return "process"  # it has been forgotten, and what it left running is the user's
