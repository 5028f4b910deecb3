"""The command line: which commands there are, and what `dpty` alone does. They are declared in console/commands."""

from __future__ import annotations

import click

import dpty
from dpty.api.client import Client
from dpty.console import options
from dpty.console.declarations import HELP, Group, Job, printing_option
from dpty.console.output import has_terminal

_JOBS = (
    Job("Commands", "entering", "new attach switch detach ls status"),
    Job("To change, end or bring back a session", "managing", "set rename stop restart resume forget reload hibernate"),
    Job("To type and read without attaching", "scripting", "send run wait screen logs grep history events"),
    Job("For agents", "agents", "ask transcript requests approve deny tag-agent mcp"),
    Job("To set up", "machine", "install uninstall doctor completion help"),
)
_EXAMPLES = 'dpty new -n work claude "fix the bug"\ndpty attach work\ndpty attach -c box:main\ndpty resume --all'
_VERSION = printing_option(["--version"], "Show the version and exit.", lambda _: f"dpty {dpty.__version__}")


@click.group(
    cls=Group,
    jobs=_JOBS,
    epilog=_EXAMPLES,
    invoke_without_command=True,
    params=[options.HOST, _VERSION, HELP],
    add_help_option=False,
)
@click.pass_context
def cli(context: click.Context, host: str | None) -> int | None:
    """Durable terminal sessions for shells and coding agents.

    With no command, opens the session picker, or lists sessions if there is no terminal. ID is a
    session's id, a unique prefix of it, or its name, with HOST: before it for another machine. Ctrl-\\ detaches.
    """
    if context.invoked_subcommand:
        return None
    if host:
        from dpty.console import elsewhere

        return elsewhere.run(host, ["ls"])
    if has_terminal():
        from dpty.console import switching

        return switching.pick(Client())
    from dpty.console import listing

    listing.sessions(as_json=False, quiet=False)
    return None
