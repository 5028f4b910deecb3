"""Commands that find a session and put a terminal in it."""

from __future__ import annotations

from typing import Any

import click

from dpty import checks
from dpty.api.client import DEFAULT_SIZE, Client
from dpty.console import options
from dpty.console.commands import all_hosts_option, everywhere
from dpty.console.declarations import Declarations, argument, option
from dpty.console.options import label_option, session_argument, setting_options
from dpty.console.output import has_terminal, say

command = Declarations()
nest_option = option("--nest", is_flag=True, help="Inside a session, attach there instead of switching.")


@command('dpty new -n work -C ~/proj -- claude --model sonnet "fix the bug"', allow_interspersed_args=False)
@option("-n", "--name", metavar="NAME", help="Default: from the command and directory.")
@options.directory_option
@options.environment_option
@label_option("Label the session. Repeatable.")
@option("-d", "--detached", is_flag=True, help="Print the id instead of attaching.")
@option("--size", metavar="COLSxROWS", callback=options.parse_size, help="The size until a terminal attaches.")
@setting_options
@option("--pipe", is_flag=True, help="Run on pipes that carry JSON lines, not on a terminal.")
@option("--rm", is_flag=True, help="Forget the session once it has exited with status 0.")
@nest_option
@argument("cmd", nargs=-1)
def new(cmd: tuple[str, ...], detached: bool, nest: bool, size: tuple[int, int] | None, **settings: Any) -> int:
    """Start CMD, or your shell, in a new session and attach to it."""
    if detached or not has_terminal():
        say(Client().create(cmd, size=size or DEFAULT_SIZE, **settings).id)
        return 0
    from dpty.console import attach, switching

    session = attach.create_here(Client(host=options.chosen_host()), cmd, size=size, **settings)
    return switching.enter_new(Client(), session, nest=nest)


@command("dpty attach work\ndpty attach --share work\ndpty attach -c box:main", "attach")
@option("-c", "--create", is_flag=True, help="Create a shell of that name if there is none, or reopen it.")
@option("--read-only", is_flag=True, help="Watch without replacing, typing or resizing.")
@option("--share", is_flag=True, help="Join without replacing. Whoever typed last sets the size.")
@option("--lines", metavar="N", type=click.IntRange(0), help="Restore at most N rows of scrollback.")
@nest_option
@session_argument(required=False)
def attach_(id: str | None, **settings: Any) -> int:
    """Attach this terminal to a session. Inside one, switch to it.

    ID may be the start of a name. It defaults to the one used last, and - is the one before that. A lost
    session is resumed first. Exits 0 on detach, or with the program's status when it ends.
    """
    from dpty.console import switching

    return switching.enter(Client(), id, **settings)


@command("dpty switch api\ndpty switch -")
@session_argument(required=False)
def switch(id: str | None) -> None:
    """Move the terminal that this is typed at to another session.

    ID may be the start of a name, or - for the session before this one. With no ID, opens the picker.
    """
    Client().switch(id)


@command("dpty detach work")
@session_argument(envvar="DPTY_SESSION")
def detach(id: str) -> None:
    """Detach a session's terminal. ID defaults to $DPTY_SESSION."""
    Client().get(id).detach()


@command("dpty ls --status lost\ndpty ls -q -l team=web\ndpty ls --all-hosts --attention")
@options.json_option
@option("-q", "--quiet", is_flag=True, help="Print ids only.")
@option("--status", metavar="STATUS", help=f"One of {', '.join(checks.STATUSES)}.")
@option("--activity", metavar="STATE", help=f"One of {', '.join(checks.ACTIVITIES)}.")
@option("--attention", is_flag=True, help="Only sessions that need you.")
@label_option("Only sessions with this label. Repeatable.")
@all_hosts_option
def ls(as_json: bool, quiet: bool, all_hosts: bool = False, **filters: Any) -> int:
    """List sessions. A * marks one that is attached."""
    from dpty.console import listing

    if all_hosts:
        return everywhere().sessions(as_json, quiet, **filters)
    listing.sessions(as_json, quiet, **filters)
    return 0


@command("dpty status\nPS1='$(dpty status) \\$ '", "status")
@option("--json", "as_json", is_flag=True, help="Print a JSON object of counts.")
@all_hosts_option
def status_(as_json: bool, all_hosts: bool) -> int:
    """Count the sessions that need you, for a prompt or status bar.

    Prints a line such as "2 waiting, 1 done", or nothing when nobody needs you.
    """
    from dpty.console import status

    if all_hosts:
        return everywhere().status(as_json)
    status.show(Client().status(), as_json)
    return 0
