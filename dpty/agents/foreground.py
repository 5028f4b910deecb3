"""Finding the top-level agent among a session's processes."""

from __future__ import annotations

from dpty import agents
from dpty.agents import launchers
from dpty.errors import LaunchFailed
from dpty.system import commands
from dpty.system.processes import Process
from dpty.values import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent

_MOST_PROCESSES = 32  # looked at in one job; a build script may have thousands


class Found(Frozen):
    """An agent's process as it was when first seen, which is how to run it again."""

    agent: Agent
    process: Process
    identity: str | None
    command: list[str]
    env: dict[str, str]
    cwd: str | None


def find_agent(leader: Process, *, in_any_mode: bool = False) -> Found | None:
    """The outermost agent in a job. One under, say, a sandbox does not count: it must not be run again without it."""
    candidates, group = [leader], leader.group()
    for process in candidates:
        argv, env, cwd = process.argv(), process.environ(), process.cwd()
        if agent := agents.identify(argv) or _by_file(argv, cwd or "/", env):
            if not (env and (in_any_mode or agent.is_conversation(argv, False))):
                continue
            program, arguments = agent.split(argv)
            command, env = commands.lasting_words(program, env) + arguments, commands.with_lasting_path(env)
            return Found(agent=agent, process=process, identity=process.identity(), command=command, env=env, cwd=cwd)
        if launchers.only_launches(argv):
            children = [child for child in process.children() if child.group() == group]
            candidates += children[: _MOST_PROCESSES - len(candidates)]
    return None


def _by_file(argv: list[str], cwd: str, env: dict[str, str]) -> Agent | None:
    line = launchers.unwrap(argv)
    try:
        return None if line.at is None else agents.identify_file(commands.locate(line.words[line.at :], cwd, env), env)
    except LaunchFailed:
        return None


def chain(agent: Agent, top: Process) -> list[Process]:
    """The agent's process, after any launchers. A launcher hands on its arguments; a nested agent has its own."""
    found = [(top, top.argv(), False)]
    for process, argv, is_past_agent in found:
        is_agent, only_launches = agents.identify(argv) is agent, launchers.only_launches(argv)
        if is_past_agent and not (is_agent or only_launches):
            continue  # the agent itself, under a name of its own
        for child in process.children():
            its_argv = child.argv()
            if not is_agent or _is_handed_on(agent, argv, its_argv):
                found.append((child, its_argv, is_past_agent or is_agent))
    return [process for process, _, _ in found]


def innermost(agent: Agent, processes: list[Process]) -> Process:
    """Of a `chain`: the agent itself, whose environment is the one that counts."""
    arguments = agent.split(processes[0].argv())[1]
    named = [process for process in processes if agents.identify(process.argv()) is agent]
    handed = [process for process in processes if arguments and _holds(process.argv(), arguments)]
    return next((process for process in reversed(processes) if process in named or process in handed), processes[0])


def _is_handed_on(agent: Agent, argv: list[str], child: list[str]) -> bool:
    if not _holds(child, agent.split(argv)[1]):
        return False
    if (named := agents.identify(child)) is None:
        return launchers.only_launches(argv)
    return named is agent and agent.is_conversation(child, False) == agent.is_conversation(argv, False)


def _holds(argv: list[str], arguments: list[str]) -> bool:
    """Whether these are among its words, in order. A wrapper may add its own."""
    words = iter(argv[1:])
    return all(argument in words for argument in arguments)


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
