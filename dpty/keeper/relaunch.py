"""What to run for a session, first time or again."""

from __future__ import annotations

import os
import sys

from dpty import agents, checks
from dpty.agents.base import Context, Launch
from dpty.errors import LaunchFailed
from dpty.store import login
from dpty.store.program import OWNER
from dpty.system.commands import locate
from dpty.values import Value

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


class Plan(Value):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    launch: Launch


def session_agent(record: Record) -> Agent | None:
    """The adapter for a session whose own program is an agent in a conversation."""
    agent = agents.AGENTS.get(record.kind)
    return agent if agent and agent.is_conversation(record.command, record.pipe) else None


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


def plan(ledger: Ledger) -> Plan:
    """Notes in the record what the launch settles, and writes the files that it needs."""
    record, known = ledger.record, context(ledger)
    agent = agents.AGENTS.get(record.typed_kind or "") or session_agent(record)
    command = record.typed_command or record.command
    template = record.resume_cmd or ledger.setting("resume_cmd")
    if template and record.launched and (record.agent_session_id or "{id}" not in template):
        words = checks.split_command("the resume command", template)
        argv = [word.replace("{id}", record.agent_session_id or "") for word in words]
        launch = Launch(argv=argv, conversation=record.agent_session_id)
    elif agent:
        launch = agent.plan(command, known)
        if record.launched and launch.conversation and agent.has_messages(launch.conversation, known):
            record.prompt_sent = True
    else:
        launch = Launch(argv=command, conversation=record.agent_session_id)
    record.agent_session_id, record.launched = launch.conversation, True
    ledger.attempt(_SUPPORT, "cannot write the agent's hook", lambda: _write_files(ledger, launch.files or {}))

    argv, env = launch.argv, program_environment(ledger, dict(known.env), known.cwd)
    if record.typed_kind:
        import shlex

        try:
            locate(argv, known.cwd, env)
        except LaunchFailed as error:
            raise LaunchFailed(f"cannot resume {record.typed_kind}: {error}") from None
        argv = ["/bin/sh", "-m", "-c", _AGENT_THEN_SHELL.format(shlex.join(record.command)), "dpty", *argv]
    return Plan(argv=argv, cwd=known.cwd, env=env, launch=launch)


def program_environment(ledger: Ledger, env: dict[str, str], cwd: str) -> dict[str, str]:
    files = ledger.files
    ours = {"DPTY_SESSION": files.id, "DPTY_HOME": files.home, OWNER: files.id, "PWD": cwd}
    return env | ours | login.stable_agent(files.folder, env)


def _write_files(ledger: Ledger, files: dict[str, str]) -> None:
    for path, text in files.items():
        *parents, name = [_SUPPORT, *path.split("/")]
        folder = ledger.files.folder
        for parent in parents:
            folder = folder.child(parent, create=True)
        if folder.read(name) != text.encode():
            folder.replace(name, text.encode())
