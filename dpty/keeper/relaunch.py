"""What to run for a session, first time or again: `decide` says, and `prepare` gathers its facts and saves its word."""

from __future__ import annotations

import os
import shlex
import sys

from dpty import agents, checks
from dpty.agents.base import Context, Launch, Storage
from dpty.errors import LaunchFailed
from dpty.store import login
from dpty.store.program import OWNER
from dpty.system.commands import locate
from dpty.values import Frozen, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent
    from dpty.keeper.ledger import Ledger
    from dpty.store.record import Record

_SUPPORT = "support"
_HOOK = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(os.path.dirname(__file__)), "hook.py"))
# The agent runs as a job and the shell takes over after it, so nothing is typed into the shell, whose
# start-up files might swallow it. A stopped job could not be handed to that shell, so it is continued.
_AGENT_THEN_SHELL = 'trap : INT; "$@"; while [ $? -gt 128 ] && fg >/dev/null 2>&1; do :; done; exec {}'


class Plan(Frozen):
    executable: str
    argv: list[str]
    cwd: str
    env: dict[str, str]
    launch: Launch


def session_agent(record: Record) -> Agent | None:
    """The adapter for a session whose own program is an agent in a conversation."""
    agent = agents.AGENTS.get(record.kind)
    return agent if agent and agent.is_conversation(record.command, record.pipe) else None


def decide(record: Record, template: str | None, known: Context, storage: Storage) -> Launch:
    """No I/O. `template` is the resume command, if there is one."""
    if template and record.launched and (record.agent_session_id or "{id}" not in template):
        words = checks.split_command("the resume command", template)
        argv = [word.replace("{id}", record.agent_session_id or "") for word in words]
        return Launch(argv=argv, conversation=record.agent_session_id)
    command = record.typed_command or record.command
    if agent := _agent_of(record):
        return agent.plan(command, known, storage)
    return Launch(argv=command, conversation=record.agent_session_id)


def context(ledger: Ledger) -> Context:
    record = ledger.record
    return Context(
        cwd=record.typed_cwd or record.cwd,
        env=ledger.typed_environment if record.typed_kind else ledger.environment,
        conversation=record.agent_session_id,
        launched=record.launched,
        prompt_sent=record.prompt_sent,
        pipe=record.pipe,
        support_dir=os.path.join(ledger.files.folder.path, _SUPPORT),
        hook=_HOOK,
    )


async def prepare(ledger: Ledger) -> Plan:
    """Returns once the record says what the launch settles: a crash after it must not forget a conversation's id."""
    while True:
        record = ledger.record
        plan, storage = await ledger.on_disk(lambda: _plan(ledger))
        if record is ledger.record:  # or it was tagged or set meanwhile
            break
    is_resumed = record.launched and storage.has_messages and plan.launch.conversation == record.agent_session_id
    settled = replace(record, agent_session_id=plan.launch.conversation, launched=True)
    ledger.change(replace(settled, prompt_sent=record.prompt_sent or is_resumed))
    await ledger.attempt(_SUPPORT, "cannot write the agent's hook", lambda: _write_files(ledger, plan.launch.files))
    return plan


def _agent_of(record: Record) -> Agent | None:
    return agents.AGENTS.get(record.typed_kind or "") or session_agent(record)


def _plan(ledger: Ledger) -> tuple[Plan, Storage]:
    record, known, files = ledger.record, context(ledger), ledger.files
    agent = _agent_of(record)
    storage = agent.survey(record.typed_command or record.command, known) if agent else Storage()
    launch = decide(record, record.resume_cmd or ledger.setting("resume_cmd"), known, storage)
    ours = {"DPTY_SESSION": files.id, "DPTY_HOME": files.home, OWNER: files.id, "PWD": known.cwd}
    argv, env = launch.argv, dict(known.env) | ours | login.stable_agent(files.folder, dict(known.env))
    if record.typed_kind:
        try:
            locate(argv, known.cwd, env)
        except LaunchFailed as error:
            raise LaunchFailed(f"cannot resume {record.typed_kind}: {error}") from None
        argv = ["/bin/sh", "-m", "-c", _AGENT_THEN_SHELL.format(shlex.join(record.command)), "dpty", *argv]
    return Plan(executable=locate(argv, known.cwd, env), argv=argv, cwd=known.cwd, env=env, launch=launch), storage


def _write_files(ledger: Ledger, files: dict[str, str] | None) -> None:
    for path, text in (files or {}).items():
        *parents, name = [_SUPPORT, *path.split("/")]
        folder = ledger.files.folder
        for parent in parents:
            folder = folder.child(parent, create=True)
        if folder.read(name) != text.encode():
            folder.replace(name, text.encode())
