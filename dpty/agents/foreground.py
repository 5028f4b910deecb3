"""Finding the top-level agent among a session's processes."""

from __future__ import annotations

from dpty import agents
from dpty.system import commands
from dpty.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent


def chain(agent: Agent, top: Process) -> list[Process]:
    """The agent's process, after any launchers. A launcher hands on its arguments; a nested agent has its own."""
    found, arguments = [top], agent.split(top.argv())[1]
    for process in found:
        for child in process.children():
            argv = child.argv()
            is_wrapped = agents.identify(process.argv()) is not agent
            if is_wrapped or (agents.identify(argv) is agent and agent.split(argv)[1] == arguments):
                found.append(child)
                arguments = agent.split(argv)[1] if is_wrapped and agents.identify(argv) is agent else arguments
    return found


def is_top_level(caller: Process, top: Process, agent: Agent | None, *, may_be_wrapped: bool = False) -> bool:
    """Whether `caller` is under `top`, and not under an agent that is nested in it.

    With `may_be_wrapped` and no `agent`, the outermost agent under `top` is taken for the session's own.
    """
    above = caller.ancestry()[1:]
    pids = [process.pid for process in above]
    if top.pid not in pids:
        return False
    between = [process for process in above[: pids.index(top.pid)] if agents.identify(process.argv())]
    if may_be_wrapped and between and not (agent or agents.identify(top.argv())):
        agent = agents.identify((top := between[-1]).argv())
    own = {process.pid for process in chain(agent, top)} if agent else set()
    return all(process.pid in own and agents.identify(process.argv()) is agent for process in between)


def is_stray(caller: Process, session_id: str) -> bool:
    """Whether `caller` is under an agent that inherited the session's id, as a server shared by terminals does."""
    return any(
        agents.identify(process.argv()) and process.environ().get("DPTY_SESSION") == session_id
        for process in caller.ancestry()[1:]
    )


def shell_directory(leader: int, shell: int) -> str | None:
    """Of the innermost shell, not of a command such as `make -C` that it is running."""
    for process in Process(leader).ancestry() if leader != shell else ():
        if process.pid == shell:
            break
        if commands.is_interactive(process.argv()):
            return process.cwd()
    return Process(shell).cwd()
