"""Commands that change, end and bring back sessions."""

from __future__ import annotations

from typing import Any

import click

from dpty.api.client import Client
from dpty.api.session import Session
from dpty.console import options
from dpty.console.declarations import CommandAfterDashes, Declarations, argument, option
from dpty.console.options import label_option, session_argument, setting_options

command = Declarations()


@command("dpty set work --restart always -l team=web", "set")
@session_argument()
@option("-n", "--name", metavar="NAME", help="Rename the session.")
@setting_options
@label_option("Set a label, or remove it with K=. Repeatable.")
def set_(id: str, **settings: Any) -> None:
    """Change a session's settings, whether it runs or not."""
    if not any(value is not None and value != {} for value in settings.values()):
        raise click.UsageError("Nothing to set.")
    Client().get(id).set(**settings)


@command("dpty rename work billing", hidden=True)
@session_argument()
@argument("name")
def rename(id: str, name: str) -> None:
    """Rename a session, as dpty set ID -n NAME does."""
    Client().get(id).set(name=name)


@command("dpty stop work api --timeout 20\ndpty stop -l team=web\ndpty stop --all --everything")
@session_argument(nargs=-1, required=False)
@option("--all", "every", is_flag=True, help="Every running or hibernating session; never a lost one.")
@label_option("Those of them with this label. Repeatable.")
@options.stop_options
def stop(id: tuple[str, ...], every: bool, labels: dict[str, str], timeout: float, everything: bool) -> int:
    """End the program and what still belongs to it.

    No policy restarts it. Daemons and nohup jobs run on, as when a terminal closes, and are named on stderr.
    """
    from dpty.console import bulk

    if bool(id) == bool(every or labels):
        raise click.UsageError("Give IDs, or else --all or -l K=V.")
    return bulk.stop(id, timeout, everything) if id else bulk.stop_all(labels, timeout, everything)


@command("dpty restart work api")
@session_argument(nargs=-1)
@options.stop_options
def restart(id: tuple[str, ...], timeout: float, everything: bool) -> int:
    """Stop, then resume, with the same id, name and history."""
    from dpty.console import bulk

    return bulk.restart(id, timeout, everything)


@command("dpty resume --all\ndpty resume work api\ndpty resume work -- claude --model opus", cls=CommandAfterDashes)
@session_argument(nargs=-1, required=False)
@option("--all", "all_lost", is_flag=True, help="Bring back every lost session.")
@option("--keep-trying", metavar="S", type=float, default=0, help="With --all, retry failures for S seconds.")
@options.directory_option
@options.environment_option
def resume(
    id: tuple[str, ...], all_lost: bool, keep_trying: float, cwd: str | None, env: dict[str, str], cmd: list[str]
) -> int:
    """Make sessions run again, on their saved conversations.

    Does not attach. Given another directory, environment or command, stops the old program first. A new
    command is for one ID, and dpty events keeps what it replaces.
    """
    from dpty.console import bulk

    if all_lost == bool(id) or (all_lost and (cwd or env or cmd)) or (keep_trying and not all_lost):
        raise click.UsageError("Give IDs, or --all with at most --keep-trying.")
    if cmd and len(id) > 1:
        raise click.UsageError("A new command is for one ID.")
    return bulk.resume(id, cmd, cwd, env) if id else bulk.resume_all(keep_trying)


@command("dpty forget work\ndpty forget -f web api\ndpty forget --ended")
@session_argument(nargs=-1, required=False)
@option("--ended", is_flag=True, help="Every exited, stopped and restart-loop session; never a lost one.")
@option("-f", "--force", is_flag=True, help="Stop it first if it is running.")
def forget(id: tuple[str, ...], ended: bool, force: bool) -> int:
    """Delete a session's record, journal and folder."""
    from dpty.console import bulk

    if ended == bool(id):
        raise click.UsageError("Give IDs, or --ended.")
    if ended:
        Client().forget_ended()
    return bulk.forget(id, force)


@command("dpty reload\ndpty reload work")
@session_argument(nargs=-1, required=False)
def reload(id: tuple[str, ...]) -> int:
    """Apply the installed code and the current config to sessions.

    Each gets a new keeper. Programs run on, and terminals stay attached. ID defaults to every running session.
    """
    from dpty.console import bulk

    return bulk.for_each(id or [info.id for info in Client().list(status="running")], Session.reload)


@command("dpty hibernate work api")
@session_argument(nargs=-1)
@option("--force", is_flag=True, help="Even if it is busy, holds a draft or has a background job.")
def hibernate(id: tuple[str, ...], force: bool) -> int:
    """End an idle agent to free its memory, and keep its screen.

    attach, send and resume wake it on its conversation.
    """
    from dpty.console import bulk

    return bulk.for_each(id, lambda session: session.hibernate(force=force))
