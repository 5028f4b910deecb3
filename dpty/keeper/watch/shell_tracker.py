"""Keeping a shell session's record true: its directory, and the agent that was typed into it.

A script that turns out to run an agent is followed in the same way.
"""

from __future__ import annotations

import os
import re
import time

from dpty import agents, limits
from dpty.agents import foreground, launchers
from dpty.agents.foreground import Found
from dpty.keeper import agent_job
from dpty.system import commands
from dpty.system.processes import Process
from dpty.values import Any, Frozen, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.ledger import Ledger
    from dpty.store.record import Record

_INTERPRETERS = r"(python|perl|ruby|node|bash|sh)[\d.]*"
_AGENT_FIELDS = ("typed_kind", "typed_command", "typed_cwd", "prompt_sent", "agent_home", "fallback_id")
_SEARCH_SECONDS = 0.25  # between searches of one job, whose agent may start late


class Job(Frozen):
    """What is in a shell's foreground."""

    pid: int
    argv: list[str]
    moved_to: str | None  # the shell's directory, if the record has another
    found: Found | None
    searched_at: float
    is_agent_job: bool  # the program is still the script that brings an agent back, and not yet the shell
    moved_from: str | None = None


class Suspended(Frozen):
    """An agent that left the foreground alive, as with Ctrl-Z, and what was known of it then."""

    found: Found
    record: Record
    env: dict[str, str]


def is_worth_tracking(record: Record, pid: int) -> bool:
    """Not a script with a policy or a resume command: there the user has said what to run again."""
    if record.kind != "process" or record.pipe or record.resume_cmd:
        return record.kind == "shell"
    argv = Process(pid).argv()  # empty while it is in the middle of an exec
    may_hold_agent = not argv or launchers.only_launches(argv) or agents.identify(argv) is not None
    return bool(record.typed_kind) or (record.restart == "never" and may_hold_agent)


class ShellTracker:
    """For one run of the shell."""

    def __init__(self, ledger: Ledger, pid: int) -> None:
        self._ledger, self._pid, record = ledger, pid, ledger.record
        self.is_shell = record.kind == "shell"
        self.found: Found | None = None
        self.job_name: str | None = None
        self._job: Job | None = None
        self._is_resuming = bool(record.typed_kind) and not record.typed_away
        self._is_kept = record.typed_away  # it could not be brought back, and waits for the next launch
        self.is_agent_job = self._is_resuming and self.is_shell
        self._recorded: Found | None = None  # the agent that the record describes
        self._suspended: list[Suspended] = []

    @property
    def agent_has_left(self) -> bool:
        """For good, so that it is not to be brought back."""
        is_there = self.found or self.is_agent_job or self._is_kept or _is_alive(self._recorded)
        return bool(self._ledger.record.typed_kind) and not is_there

    def memo(self) -> dict[str, Any]:
        """What `adopt` needs. No environment, which may hold secrets and can be read again."""
        fields = (*_AGENT_FIELDS, "agent_session_id", "conversation_is_empty")
        return {
            "job": self._job and self._job.pid,
            "job_name": self.job_name,
            "found": _memo_of(self.found),
            "recorded": _memo_of(self._recorded),
            "suspended": [
                [_memo_of(each.found), {name: getattr(each.record, name) for name in fields}]
                for each in self._suspended
            ],
            "is_resuming": self._is_resuming,
            "is_kept": self._is_kept,
            "is_agent_job": self.is_agent_job,
        }

    def adopt(self, memo: dict[str, Any]) -> None:
        self.found, self._recorded = _found_in(memo.get("found")), _found_in(memo.get("recorded"))
        self.job_name, self._is_kept = memo.get("job_name"), memo.get("is_kept", self._is_kept)
        self._is_resuming = memo.get("is_resuming", self._is_resuming)
        self.is_agent_job = memo.get("is_agent_job", self.is_agent_job)
        for kept, fields in memo.get("suspended", ()):
            if found := _found_in(kept):
                record, env = replace(self._ledger.record, **fields), agents.without_markers(found.env)
                self._suspended.append(Suspended(found=found, record=record, env=env))
        if pid := memo.get("job"):
            job = Job(
                pid=pid, argv=Process(pid).argv(), moved_to=None, found=self.found, searched_at=0, is_agent_job=False
            )
            self._job = job

    def survey(self, leader: int, *, is_urgent: bool = False) -> Job:
        """Changes nothing, so another thread may call it."""
        directory, known = foreground.shell_directory(leader, self._pid), self._ledger.record.cwd
        has_moved = self.is_shell and directory != known and directory != os.path.realpath(known)
        program = Process(self._pid).argv() if self.is_agent_job else []
        is_agent_job = self.is_agent_job and (not program or agent_job.is_script(program))
        argv, before, now = Process(leader).argv(), self._job, time.monotonic()
        if before and before.pid == leader and _is_alive(before.found):
            found = before.found  # whatever it has since exec'd or called itself
        elif self.is_shell and leader == self._pid and (is_agent_job or commands.is_interactive(argv)):
            found = None
        elif before and before.argv == argv and now < before.searched_at + _SEARCH_SECONDS and not is_urgent:
            found, now = None, before.searched_at
        else:
            found = foreground.find_agent(
                Process(leader), in_any_mode=self._is_resuming and (is_agent_job or not self.is_shell)
            )
        moved_to = directory if has_moved else None
        job = Job(pid=leader, argv=argv, moved_to=moved_to, found=found, searched_at=now, is_agent_job=is_agent_job)
        return replace(job, moved_from=known)

    def follow(self, job: Job) -> bool:
        """Whether another job has come to the foreground."""
        ledger = self._ledger
        if job.moved_to and job.moved_from == ledger.record.cwd:  # or the shell has since told us how it spells it
            ledger.change(replace(ledger.record, cwd=job.moved_to))
        before, self._job, left, self.found = self._job, job, self.found, job.found
        self.is_agent_job = job.is_agent_job
        is_other_job = not before or (job.pid, job.argv) != (before.pid, before.argv)
        if is_other_job:
            self.job_name = _program_name(job.argv) if job.argv and job.pid != self._pid else None
        if left and left is not job.found and _is_alive(left):
            self._suspended.append(Suspended(found=left, record=ledger.record, env=ledger.typed_environment))
            ledger.change(replace(ledger.record, typed_away=True))
        if job.found and job.found is not left:
            self._note(job.found)
        self._is_resuming = self._is_resuming and self.is_agent_job and not job.found
        return job.found is not left or (is_other_job and self.is_shell and not job.found)

    def forget_agent(self) -> None:
        """Its conversation joins the earlier ones, and an agent that is still suspended takes its place."""
        ledger, record = self._ledger, self._ledger.record
        ledger.event("agent", f"{record.typed_kind} left the foreground")
        self._suspended = [each for each in self._suspended if _is_alive(each.found)]
        if self._suspended:
            self._return_to(self._suspended[-1], is_away=True)
        else:
            ledger.change(record.without_typed_agent())
            ledger.change_typed_environment({})

    def _note(self, found: Found) -> None:
        ledger, record, agent = self._ledger, self._ledger.record, found.agent
        suspended = next((each for each in self._suspended if each.found.identity == found.identity), None)
        self._suspended = [each for each in self._suspended if each is not suspended and _is_alive(each.found)]
        is_recorded = self._is_resuming or (self._recorded and self._recorded.identity == found.identity)
        self._recorded, self._is_kept = found, False
        if is_recorded and record.typed_kind == agent.name:  # the record has the command as the user typed it
            ledger.change(replace(record, typed_away=False))
            return
        if suspended:
            self._return_to(suspended, is_away=False)
        else:
            record = replace(
                record.without_typed_agent().set_conversation_aside(),
                typed_kind=agent.name,
                typed_command=found.command,
                typed_cwd=found.cwd or record.cwd,
                prompt_sent=False,
            )
            chosen = agent.chosen_conversation(agent.grammar.parse(agent.split(found.command)[1])) or None
            ledger.change_typed_environment(agents.without_markers(found.env))
            ledger.change(record.with_conversation(chosen, is_empty=True))
        ledger.event("agent", f"{agent.name} is in the foreground")

    def _return_to(self, suspended: Suspended, *, is_away: bool) -> None:
        was, self._recorded = suspended.record, suspended.found
        record = self._ledger.record.with_conversation(was.agent_session_id, is_empty=was.conversation_is_empty)
        self._ledger.change_typed_environment(suspended.env)
        self._ledger.change(replace(record, typed_away=is_away, **{name: getattr(was, name) for name in _AGENT_FIELDS}))


def _memo_of(found: Found | None) -> list[Any] | None:
    return [found.agent.name, found.process.pid, found.identity] if found else None


def _found_in(memo: list[Any] | None) -> Found | None:
    """It has been noted already, so its command and directory are the record's business."""
    if not memo or memo[0] not in agents.AGENTS:
        return None
    name, pid, identity = memo
    process = Process(pid)
    env = commands.with_lasting_path(process.environ())
    return Found(agent=agents.AGENTS[name], process=process, identity=identity, command=[name], env=env, cwd=None)


def _is_alive(found: Found | None) -> bool:
    return bool(found and found.identity and found.process.identity() == found.identity)


def _program_name(argv: list[str]) -> str | None:
    """Not its arguments, which were typed and may hold a secret."""
    is_script = re.fullmatch(_INTERPRETERS, os.path.basename(argv[0])) and re.match(r"\.?/", "".join(argv[1:2]))
    program = argv[1] if is_script else argv[0].partition(" ")[0]  # some put their arguments in argv[0]
    return os.path.basename(program)[: limits.NAME_CHARACTERS] or None
