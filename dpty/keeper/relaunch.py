"""What to run for a session, first time or again: `decide` says, and `prepare` gathers its facts and saves its word."""

from __future__ import annotations

import os
import sys

from dpty import agents, checks
from dpty.agents import launchers
from dpty.agents.base import Context, Launch, Storage
from dpty.errors import LaunchFailed
from dpty.keeper import agent_job
from dpty.keeper.shell_start import integrate
from dpty.store import login
from dpty.store.program import OWNER
from dpty.system.commands import check_directory, lasting_words, locate
from dpty.values import Frozen, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent
    from dpty.keeper.ledger import Ledger
    from dpty.store.record import Record

_SUPPORT = "support"
_HOOK = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(os.path.dirname(__file__)), "hook.py"))


class Plan(Frozen):
    executable: str
    argv: list[str]
    cwd: str
    env: dict[str, str]
    launch: Launch
    bare: Launch | None = None  # the same without dpty's additions, if there are any
    typed_kind: str | None = None  # the typed agent that it is about
    is_shell_alone: bool = False  # that agent could not be brought back


class Fallback(Frozen):
    """A second try: at this launch, or else at the shell alone."""

    launch: Launch | None = None
    failure: str | None = None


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
        fallback=record.fallback_id,
        root=record.agent_home,
        launched=record.launched,
        prompt_sent=record.prompt_sent,
        pipe=record.pipe,
        support_dir=os.path.join(ledger.files.folder.path, _SUPPORT),
        hook=_HOOK,
    )


def settle(record: Record, launch: Launch, storage: Storage) -> Record:
    """No I/O. The record once this launch is made."""
    is_stored = storage.has_messages and launch.conversation == storage.conversation
    settled = replace(record.with_conversation(launch.conversation, is_empty=not is_stored), launched=True)
    if is_stored:
        prompt_sent = record.prompt_sent or record.launched
        return replace(settled, prompt_sent=prompt_sent, conversation_is_empty=False, fallback_id=None)
    agent = _agent_of(record)
    is_asked_for = agent and not record.launched and agent.start_flag in record.command
    if record.agent_session_id in (None, launch.conversation) or record.conversation_is_empty or is_asked_for:
        return settled
    return replace(settled, fallback_id=record.agent_session_id)  # its disk may be late, or the new id a typo


async def prepare(ledger: Ledger, fallback: Fallback | None = None) -> Plan:
    """Returns once the record says what the launch settles: a crash after it must not forget a conversation's id."""
    while True:
        record = ledger.record
        plan, settled = await ledger.on_disk(lambda: _plan(ledger, fallback or Fallback()))
        if record is ledger.record:  # or it was tagged or set meanwhile
            break
    ledger.change(replace(settled, typed_away=plan.is_shell_alone))
    await ledger.attempt(_SUPPORT, "cannot write the agent's hook", lambda: _write_files(ledger, plan.launch.files))
    return plan


def _agent_of(record: Record) -> Agent | None:
    return agents.AGENTS.get(record.typed_kind or "") or session_agent(record)


def _plan(ledger: Ledger, fallback: Fallback) -> tuple[Plan, Record]:
    record, failure = ledger.record, fallback.failure
    try:
        if not failure:
            return _plan_program(ledger, fallback.launch)
    except LaunchFailed as error:
        if not (record.typed_kind and record.kind == "shell"):
            raise
        failure = str(error).partition("; ")[0]
    notice = f"cannot resume {record.typed_kind}: {failure}; its conversation is kept, and dpty restart tries again"
    cwd = record.cwd
    argv, env = integrate(ledger, record.command, _environment(ledger, ledger.environment, cwd))
    plan = Plan(executable=locate(argv, cwd, env), argv=argv, cwd=cwd, env=env, launch=Launch(argv=argv, notice=notice))
    return replace(plan, typed_kind=record.typed_kind, is_shell_alone=True), record


def _plan_program(ledger: Ledger, launch: Launch | None) -> tuple[Plan, Record]:
    known, agent = context(ledger), _agent_of(ledger.record)
    record = _with_lasting_command(ledger.record, known)
    storage = agent.survey(record.typed_command or record.command, known) if agent else Storage()
    template, bare = record.resume_cmd or ledger.setting("resume_cmd"), None
    if not launch:
        launch, bare = (decide(record, template, replace(known, is_bare=each), storage) for each in (False, True))
    cwd = check_directory(launch.cwd or known.cwd)
    argv, env = launch.argv, _environment(ledger, dict(known.env), cwd)
    executable = locate(argv, known.cwd, env)
    if record.typed_kind and record.kind == "shell":
        shell = integrate(ledger, record.command, _environment(ledger, ledger.environment, cwd))
        argv, env = agent_job.wrap(argv, env, *shell)
        executable = locate(argv, cwd, env)
    else:
        argv, env = integrate(ledger, argv, env)
    plan = Plan(executable=executable, argv=argv, cwd=cwd, env=env, launch=launch, typed_kind=record.typed_kind)
    return replace(plan, bare=bare if bare and bare.argv != launch.argv else None), settle(record, launch, storage)


def _with_lasting_command(record: Record, known: Context) -> Record:
    """A path to the program may go: with the login, or for a typed agent with the version that it was then."""
    agent, env = agents.AGENTS.get(record.typed_kind or ""), dict(known.env)
    if agent and record.typed_command:
        program, arguments = agent.split(record.typed_command)
        if all(os.path.exists(word) for word in program if os.path.isabs(word)):
            return record
        return replace(record, typed_command=[locate([agent.name], known.cwd, env), *arguments])
    end = (launchers.unwrap(record.command).at or 0) + 1
    return replace(record, command=lasting_words(record.command[:end], env) + record.command[end:])


def _environment(ledger: Ledger, saved: dict[str, str], cwd: str) -> dict[str, str]:
    files = ledger.files
    ours = {"DPTY_SESSION": files.id, "DPTY_HOME": files.home, OWNER: files.id, "PWD": cwd}
    ours["DPTY_NAME"] = ledger.record.name
    return saved | ours | login.stable_agent(files.folder, saved, ledger.lasting_folder)


def _write_files(ledger: Ledger, files: dict[str, str] | None) -> None:
    for path, text in (files or {}).items():
        *parents, name = [_SUPPORT, *path.split("/")]
        folder = ledger.files.folder
        for parent in parents:
            folder = folder.child(parent, create=True)
        if folder.read(name) != text.encode():
            folder.replace(name, text.encode())
