"""Keeping a shell session's record true: its directory, and the agent that was typed into it."""

from __future__ import annotations

import os
import re

from dpty import agents, limits
from dpty.agents import foreground
from dpty.system.processes import Process
from dpty.values import Frozen, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent
    from dpty.keeper.ledger import Ledger
    from dpty.store.record import Record

_INTERPRETERS = r"(python|perl|ruby|node|bash|sh)[\d.]*"
_AGENT_FIELDS = ("typed_kind", "typed_command", "typed_cwd", "agent_session_id", "prompt_sent")


class Job(Frozen):
    """What is in a shell's foreground."""

    pid: int
    argv: list[str]
    moved_to: str | None  # the shell's directory, if the record has another


class ShellTracker:
    """For one run of the shell."""

    def __init__(self, ledger: Ledger, pid: int) -> None:
        self._ledger, self._pid = ledger, pid
        self.agent: Agent | None = None
        self.job_name: str | None = None
        self._job: Job | None = None
        self._is_resuming = bool(ledger.record.typed_kind)
        self._identity: str | None = None  # of the agent that the record describes
        # The record as it was for each agent that left the foreground alive, as with Ctrl-Z, by pid.
        self._suspended: dict[int, tuple[str | None, Record]] = {}

    @property
    def agent_has_left(self) -> bool:
        return not (self.agent or self._is_resuming)

    def survey(self, leader: int) -> Job:
        """Changes nothing, so another thread may call it."""
        directory, known = foreground.shell_directory(leader, self._pid), self._ledger.record.cwd
        has_moved = directory != known and directory != os.path.realpath(known)
        return Job(pid=leader, argv=Process(leader).argv(), moved_to=directory if has_moved else None)

    def follow(self, job: Job) -> bool:
        """Whether another job has come to the foreground."""
        if job.moved_to:
            self._ledger.change(replace(self._ledger.record, cwd=job.moved_to))
        before, self._job = self._job, job
        if before and (job.pid, job.argv) == (before.pid, before.argv):
            return False
        if self.agent and before:
            self._set_aside(before.pid)
        self.job_name = _program_name(job.argv) if job.argv and job.pid != self._pid else None
        # Only the job's leader counts: an agent under, say, a sandbox must not be re-run without it.
        agent, process = agents.identify(job.argv), Process(job.pid)
        env = process.environ() if agent and agent.is_conversation(job.argv, False) else {}
        self.agent = agent if env else None
        if self.agent:
            self._note(self.agent, process, job.argv, env)
        return True

    def forget_agent(self) -> None:
        ledger = self._ledger
        if kind := ledger.record.typed_kind:
            ledger.event("agent", f"{kind} left the foreground")
            ledger.change(ledger.record.without_typed_agent())
            ledger.change_typed_environment({})

    def _set_aside(self, pid: int) -> None:
        self._suspended[pid] = (self._identity, self._ledger.record)
        self._suspended = {pid: kept for pid, kept in self._suspended.items() if Process(pid).identity() == kept[0]}

    def _note(self, agent: Agent, process: Process, argv: list[str], env: dict[str, str]) -> None:
        record, identity = self._ledger.record, process.identity()
        is_known = record.typed_kind == agent.name and (self._is_resuming or identity == self._identity)
        self._is_resuming, self._identity = False, identity
        if is_known:
            return  # the record has the command as the user typed it
        program, arguments = agent.split(argv)
        record = replace(
            record,
            typed_kind=agent.name,
            typed_command=program + arguments,
            typed_cwd=process.cwd() or record.cwd,
            agent_session_id=agent.chosen_conversation(agent.grammar.parse(arguments)) or None,
            prompt_sent=False,
        )
        was, earlier = self._suspended.pop(process.pid, (None, record))
        if was == identity and earlier.typed_kind == agent.name:
            record = replace(record, **{name: getattr(earlier, name) for name in _AGENT_FIELDS})
        self._ledger.change_typed_environment(agents.without_markers(env))
        self._ledger.change(record)
        self._ledger.event("agent", f"{agent.name} is in the foreground")


def _program_name(argv: list[str]) -> str | None:
    """Not its arguments, which were typed and may hold a secret."""
    is_script = re.fullmatch(_INTERPRETERS, os.path.basename(argv[0])) and re.match(r"\.?/", "".join(argv[1:2]))
    program = argv[1] if is_script else argv[0].partition(" ")[0]  # some put their arguments in argv[0]
    return os.path.basename(program)[: limits.NAME_CHARACTERS] or None
