"""Serving the tools on stdio, with the official SDK.

Each call runs in a process of its own. A thread could not be ended when its call is cancelled, and one slow regular
expression would hold up every other thread.
"""

import inspect
import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

import dpty
from dpty import agents
from dpty.console.mcp import tools
from dpty.system.processes import Process

_INSTRUCTIONS = """Real terminals that outlive you. Use them for servers, long jobs, interactive programs, anything that
needs a person to type a password, and other coding agents. Only a person can answer an agent's permission request."""
_PLACES = ("DPTY_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR")


def serve() -> None:
    _take_agents_places()
    server = MCPServer("dpty", version=dpty.__version__, instructions=_INSTRUCTIONS, log_level="WARNING")
    for name, method in inspect.getmembers(tools.Tools(), inspect.ismethod):
        if not name.startswith("_"):
            server.add_tool(
                _in_a_process(method),
                name=name.rstrip("_"),
                description=inspect.getdoc(method),
                annotations=ToolAnnotations(read_only_hint=name in tools.READ_ONLY),
                structured_output=False,
            )
    server.run()


def _take_agents_places() -> None:
    """Some agents give a server almost none of their environment, and it would not see the user's sessions."""
    parents = Process(os.getpid()).ancestry()[1:4]
    if agent := next((process for process in parents if agents.identify(process.argv())), None):
        os.environ.update({name: value for name, value in agent.environ().items() if name in _PLACES} | {**os.environ})


def _in_a_process(method: Callable[..., tools.Result]) -> Callable[..., Awaitable[str]]:
    async def call(context: Context, **arguments: Any) -> str:
        conversation = dict(context.request_context.meta or {}).get("threadId")  # codex says which of its threads calls
        order = json.dumps([method.__name__, arguments, conversation]).encode()
        done = await anyio.run_process([sys.executable, "-P", "-m", tools.__name__], input=order, check=False)
        if done.returncode == -signal.SIGALRM:
            raise ToolError("it ran far past its time-out and was ended; try a simpler pattern, or see dpty doctor")
        if done.returncode:
            raise ToolError(
                done.stdout.decode() or f"dpty hit a bug of its own: {done.stderr[-500:].decode(errors='replace')}"
            )
        return str(done.stdout, "utf-8")

    # The SDK reads the tool's arguments from these.
    own, theirs = inspect.signature(call), inspect.signature(method)
    call.__signature__ = own.replace(parameters=[own.parameters["context"], *theirs.parameters.values()])  # type: ignore[attr-defined]
    call.__annotations__ = method.__annotations__ | {"context": Context, "return": str}
    call.__name__ = method.__name__
    return call
