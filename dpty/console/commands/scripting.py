"""Commands that type into sessions and read them, with no attach."""

from __future__ import annotations

from typing import Any

import click

from dpty.api.client import Client
from dpty.console import options
from dpty.console.commands import all_hosts_option, everywhere
from dpty.console.declarations import Declarations, argument, option
from dpty.console.options import session_argument
from dpty.console.output import give_up, write
from dpty.errors import Ended, HostRefused, HostUnreachable, NotFound, TimedOut
from dpty.store import state

command = Declarations()


@command(
    'dpty send work "run the tests"\ndpty send work - < prompt.txt\ndpty send work -k ctrl-c\ndpty send work -- ls -l'
)
@session_argument()
@argument("text", nargs=-1)
@option("--no-enter", is_flag=True, help="Do not press Enter after TEXT.")
@option("-k", "--key", "keys", metavar="KEY", multiple=True, help="Press a key, such as up. Repeatable.")
def send(id: str, text: tuple[str, ...], no_enter: bool, keys: tuple[str, ...]) -> int:
    """Type TEXT, then Enter, then any keys. A TEXT of - reads stdin."""
    from dpty.console import sending

    return sending.send(id, text, no_enter=no_enter, keys=keys)


@command("dpty run work -- make test\ndpty run work --timeout 60 -- 'cd api && git status --short'", "run")
@session_argument()
@argument("text", metavar="LINE...", nargs=-1, required=True)
@option("--timeout", metavar="S", type=float, help="Stop waiting after this many seconds.")
@option("--json", "as_json", is_flag=True, help="Print the output and status as JSON, at the end.")
def run_(id: str, text: tuple[str, ...], timeout: float | None, as_json: bool) -> int:
    """Run LINE at a shell's prompt, and print its output.

    Exits with its status; 124 on time-out, when it runs on; and 125 if the shell is not at an empty prompt, or is
    not bash, zsh or fish. Several words are joined with spaces, as by ssh.
    """
    from dpty.console import shell_commands

    return shell_commands.run(id, text, timeout=timeout, as_json=as_json)


@command('dpty wait build "BUILD (OK|FAILED)" --timeout 600\ndpty wait work --or api --activity idle')
@session_argument()
@argument("regex", required=False)
@options.several_options
@option("--new", is_flag=True, help="Match only what is printed from now on.")
@option("--screen", is_flag=True, help="Match the screen, now or later.")
@option("--timeout", metavar="S", type=float, help="Give up after this many seconds.")
def wait(id: str, regex: str | None, also: tuple[str, ...], others: tuple[str, ...], **settings: Any) -> int:
    """Wait for text, an activity, or the program's final exit.

    Exits 0 on a match, with the program's status if there is no condition, 124 on time-out, and 125
    if there is no such session, it ended first, or its turn was cut off.
    """
    if also and others:
        raise click.UsageError("Give --and or --or, not both.")
    try:
        if also or others:
            from dpty.console import waiting

            return waiting.name_each(Client(), (id, *also, *others), needs_all=bool(also), regex=regex, **settings)
        return Client().get(id).wait(regex, **settings)
    except (TimedOut, NotFound, Ended, HostRefused, HostUnreachable) as error:
        return give_up(error)


@command("dpty screen work --scrollback")
@session_argument()
@option("--scrollback", is_flag=True, help="Begin with the history.")
@option("--ansi", is_flag=True, help="Keep colours and styles.")
def screen(id: str, scrollback: bool, ansi: bool) -> None:
    """Print the screen as text, for ended sessions too."""
    write(Client().get(id).screen(scrollback=scrollback, ansi=ansi))


@command("dpty logs work -n 50 -f\ndpty logs work --reader archive >> work.log", "logs")
@session_argument()
@option("-f", "--follow", is_flag=True, help="Go on until the program ends for good.")
@option("--raw", is_flag=True, help="Byte for byte, as the program wrote it.")
@option("-n", "--lines", metavar="LINES", type=click.IntRange(0), help="Only the last lines.")
@option("--reader", metavar="NAME", help="Only what this reader has not been given yet.")
@option("--stderr", is_flag=True, help="A pipe session's stderr.")
@options.since_option
@option("-t", "--timestamps", is_flag=True, help="Begin each line with its time.")
@option("--command", "number", metavar="N", type=int, help="One shell command's output; -1 is the last.")
def logs_(id: str, number: int | None, **settings: Any) -> None:
    """Print the journal as the terminal showed it."""
    from dpty.console import logs, shell_commands

    session = Client().get(id)
    files = state.SessionFiles(session.home, session.id)
    if number is None:
        logs.write(files, **settings)
    elif any(value is not None and value is not False for name, value in settings.items() if name != "raw"):
        raise click.UsageError("--command goes with no other option but --raw.")
    else:
        shell_commands.write_output(files, number, raw=settings["raw"])


@command("dpty grep -i 'error|panic' --since 2h\ndpty grep -F -C 3 'items[0]' web api")
@argument("regex")
@session_argument(nargs=-1, required=False)
@option("-i", "--ignore-case", is_flag=True, help="Match either case.")
@option("-F", "--fixed-strings", "fixed", is_flag=True, help="REGEX is plain text.")
@option("-C", "--context", metavar="N", type=click.IntRange(0), default=0, help="Add N lines around each match.")
@options.since_option
@option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@all_hosts_option
def grep(regex: str, id: tuple[str, ...], all_hosts: bool, **settings: Any) -> int:
    """Search sessions' output and agents' conversations.

    Prints name:time:line, newest session first, for ended sessions too. Exits 1 if nothing matches.
    """
    from dpty.console import grep

    return everywhere(id).grep(regex, **settings) if all_hosts else grep.write(Client(), regex, id, **settings)


@command("dpty history work --failed")
@session_argument(required=False)
@option("--failed", is_flag=True, help="Only those whose status was not 0.")
@options.json_option
def history(id: str | None, failed: bool, as_json: bool) -> None:
    """List the commands that were run in shells."""
    from dpty.console import listing

    listing.history(id, failed, as_json)


@command("dpty events -f --json")
@session_argument(required=False)
@option("-f", "--follow", is_flag=True, help="Go on printing events as they happen.")
@option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@all_hosts_option
def events(id: str | None, follow: bool, as_json: bool, all_hosts: bool) -> int:
    """Print what has happened to sessions, and why.

    Covers starts, exits, restarts, attaches, id changes, activity and requests.
    """
    from dpty.console import listing

    if all_hosts:
        return everywhere(id).events(follow, as_json)
    listing.events(id, follow, as_json)
    return 0
