"""Keeping a shell session's record true: its directory, and the agent that was typed into it."""

from __future__ import annotations

import os
import re

from dpty import agents, limits
from dpty.agents import foreground
from dpty.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent
    from dpty.keeper.ledger import Ledger

_INTERPRETERS = r"(python|perl|ruby|node|bash|sh)[\d.]*"
_AGENT_FIELDS = ("typed_kind", "typed_command", "typed_cwd", "agent_session_id", "prompt_sent")


class ShellTracker:
    """For one run of the shell."""

    def __init__(self, ledger: Ledger, pid: int) -> None:
        self._ledger, self._pid = ledger, pid
        self.agent: Agent | None = None
        self.job_name: str | None = None
        self._job: tuple[int, list[str]] | None = None
        self._is_resuming = bool(ledger.record.typed_kind)
        self._identity: str | None = None  # of the agent that the record describes
        # What the record said of each agent that left the foreground alive, as with Ctrl-Z, by pid.
        self._suspended: dict[int, tuple[str | None, dict[str, object]]] = {}

    @property
    def agent_has_left(self) -> bool:
        return not (self.agent or self._is_resuming)

    def follow(self, leader: int) -> bool:
        """Whether another job has come to the foreground."""
        record, process = self._ledger.record, Process(leader)
        directory = foreground.shell_directory(leader, self._pid)
        if directory and directory != record.cwd and directory != os.path.realpath(record.cwd):
            record.cwd = directory
            self._ledger.save_record()
        argv = process.argv()
        if (leader, argv) == self._job:
            return False
        if self.agent and self._job:
            self._set_aside(self._job[0])
        self._job = (leader, argv)
        self.job_name = _program_name(argv) if argv and leader != self._pid else None
        # Only the job's leader counts: an agent under, say, a sandbox must not be re-run without it.
        agent = agents.identify(argv)
        env = process.environ() if agent and agent.is_conversation(argv, False) else {}
        self.agent = agent if env else None
        if self.agent:
            self._note(self.agent, process, argv, env)
        return True

    def forget_agent(self) -> None:
        record = self._ledger.record
        if record.typed_kind:
            self._ledger.event("agent", f"{record.typed_kind} left the foreground")
            record.forget_typed_agent()
            self._ledger.save_record()
            self._ledger.save_typed_environment({})

    def _set_aside(self, pid: int) -> None:
        self._suspended[pid] = (self._identity, {name: getattr(self._ledger.record, name) for name in _AGENT_FIELDS})
        self._suspended = {pid: kept for pid, kept in self._suspended.items() if Process(pid).identity() == kept[0]}

    def _note(self, agent: Agent, process: Process, argv: list[str], env: dict[str, str]) -> None:
        record, identity = self._ledger.record, process.identity()
        is_known = record.typed_kind == agent.name and (self._is_resuming or identity == self._identity)
        self._is_resuming, self._identity = False, identity
        if is_known:
            return  # the record has the command as the user typed it
        program, arguments = agent.split(argv)
        record.typed_kind, record.typed_command = agent.name, program + arguments
        record.typed_cwd, record.prompt_sent = process.cwd() or record.cwd, False
        record.agent_session_id = agent.chosen_conversation(agent.grammar.parse(arguments)) or None
        was, fields = self._suspended.pop(process.pid, (None, {}))
        if was == identity and fields.get("typed_kind") == agent.name:
            vars(record).update(fields)
        self._ledger.save_typed_environment(agents.without_markers(env))
        self._ledger.save_record()
        self._ledger.event("agent", f"{agent.name} is in the foreground")


def _program_name(argv: list[str]) -> str | None:
    """Not its arguments, which were typed and may hold a secret."""
    is_script = re.fullmatch(_INTERPRETERS, os.path.basename(argv[0])) and re.match(r"\.?/", "".join(argv[1:2]))
    program = argv[1] if is_script else argv[0].partition(" ")[0]  # some put their arguments in argv[0]
    return os.path.basename(program)[: limits.NAME_CHARACTERS] or None
