"""What an agent may not do through the tools: act on its own session, or answer what is meant for a person."""

from __future__ import annotations

import os
from collections.abc import Sequence

from dpty import agents
from dpty.api.results import SessionInfo
from dpty.errors import Conflict
from dpty.store.program import OWNER
from dpty.system.processes import Process

MARKER = "DPTY_MCP"  # in the sessions that the tools make, so that `dpty approve` typed there is an agent's
_HARMLESS_KEYS = ("escape", "ctrl-c")  # no agent takes these for a yes


def refuse_if_own(info: SessionInfo, conversation: str | None) -> None:
    """`conversation` is the caller's, if it has said."""
    line = Process(os.getpid()).ancestry()
    is_own = bool(conversation) and conversation == info.agent_session_id
    if conversation and any(agents.AGENTS["codex"].is_shared_server(process.argv()) for process in line):
        # That server's parent and environment are those of whichever terminal happened to start it.
        is_own = is_own or (info.kind == "codex" and info.in_shell and not info.agent_session_id)
    else:
        is_own = is_own or os.environ.get(OWNER) == info.id or info.pid in [process.pid for process in line]
    if is_own:
        raise Conflict(f"{info.name} is your own session, which you cannot type into or stop; make another with new")


def refuse_if_answering(info: SessionInfo, keys: Sequence[str] = ()) -> None:
    """The keeper refuses text at a request. It cannot tell what a key would do, and a request may open at any time."""
    if info.requests or info.activity == "waiting":
        raise Conflict(f"{info.name} is waiting for a person, so nothing was typed; tell the user to attach to it")
    is_agent = info.kind != "shell" and (info.kind != "process" or info.activity is not None)
    if is_agent and not {*keys} <= {*_HARMLESS_KEYS}:
        raise Conflict(f"a key could grant a request, so an agent gets only {' and '.join(_HARMLESS_KEYS)}; use ask")
