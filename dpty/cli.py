"""The command line: parse, call the library, print. A command imports only what it uses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import dpty
from dpty import checks
from dpty.api.client import DEFAULT_SIZE, Client
from dpty.api.session import Session
from dpty.console import options
from dpty.console.declarations import HELP, CommandAfterDashes, Group, argument, option, printing_option
from dpty.console.options import label_option, session_argument, setting_options
from dpty.console.output import complain, has_terminal, say, write
from dpty.errors import Conflict, DptyError, Ended, HostRefused, HostUnreachable, NotFound, TimedOut
from dpty.store import state, visit

if TYPE_CHECKING:
    from dpty.console.all_hosts import Report

_TIMED_OUT, _CANNOT_HOLD = 124, 125
_VERSION = printing_option(["--version"], "Show the version and exit.", lambda _: f"dpty {dpty.__version__}")


@click.group(cls=Group, invoke_without_command=True, params=[options.HOST, _VERSION, HELP], add_help_option=False)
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
    ls(as_json=False, quiet=False)
    return None


def _everywhere(named: object = None) -> Report:
    if named:
        raise click.UsageError("Give an ID or --all-hosts, not both.")
    from dpty.console.all_hosts import Report

    return Report()


command = cli.declare
all_hosts_option = option("--all-hosts", is_flag=True, help="This machine and the config's hosts.")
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


@command("dpty attach work\ndpty attach --share work\nssh -t host dpty attach -c main", "attach")
@option("-c", "--create", is_flag=True, help="Create a shell of that name if there is none, or reopen it.")
@option("--read-only", is_flag=True, help="Watch without replacing, typing or resizing.")
@option("--share", is_flag=True, help="Join without replacing. Whoever typed last sets the size.")
@option("--lines", metavar="N", type=click.IntRange(0), help="Restore at most N rows of scrollback.")
@nest_option
@session_argument(required=False)
def attach_(id: str | None, **settings: Any) -> int:
    """Attach this terminal to a session, or inside one, switch to it.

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
        return _everywhere().sessions(as_json, quiet, **filters)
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
        return _everywhere().status(as_json)
    status.show(Client().status(), as_json)
    return 0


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


@command('dpty tag-agent "$DPTY_SESSION" < hook.json', "tag-agent")
@session_argument()
@argument("agent_id", required=False)
def tag_agent(id: str, agent_id: str | None) -> None:
    """Record the agent's conversation id for the next resume.

    Without AGENT_ID, reads a hook's JSON on stdin. Prints nothing.
    """
    Client().get(id).tag(options.id_from_hook() if agent_id is None else agent_id)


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


@command("dpty reload\ndpty reload work")
@session_argument(nargs=-1, required=False)
def reload(id: tuple[str, ...]) -> int:
    """Replace keepers with the installed code and the current config.

    Programs run on, and terminals stay attached. ID defaults to every running session.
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


@command('dpty ask work "what changed today?"\ngit diff | dpty ask reviewer - --timeout 600')
@session_argument()
@argument("text", nargs=-1, required=True)
@option("--timeout", metavar="S", type=float, help="Give up after this many seconds. The turn goes on.")
@option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def ask(id: str, text: tuple[str, ...], timeout: float | None, as_json: bool) -> int:
    """Send an agent a prompt, and print its whole reply.

    A TEXT of - reads stdin. Waits through permission requests. Exits 124 on time-out, and 125 if the turn is
    interrupted or fails, the session ends, or it is not an agent.
    """
    from dpty.console import replies

    try:
        replies.ask(Client().get(id), " ".join(text), timeout, as_json)
    except (TimedOut, NotFound, Conflict) as error:
        complain(str(error))
        return _TIMED_OUT if isinstance(error, TimedOut) else _CANNOT_HOLD
    return 0


@command("dpty transcript work\ndpty transcript work --last > answer.md")
@session_argument()
@option("--last", is_flag=True, help="Only the reply of the latest turn.")
@option("--json", "as_json", is_flag=True, help="Print a JSON array, or with --last an object.")
def transcript(id: str, last: bool, as_json: bool) -> None:
    """Print an agent's conversation, whether it runs or not."""
    from dpty.console import replies

    (replies.write_last if last else replies.write_transcript)(Client().get(id), as_json)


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

    try:
        return shell_commands.run(Client().get(id), " ".join(text), timeout, as_json)
    except DptyError as error:
        complain(str(error))
        return _TIMED_OUT if isinstance(error, TimedOut) else _CANNOT_HOLD


@command("dpty history work --failed")
@session_argument(required=False)
@option("--failed", is_flag=True, help="Only those whose status was not 0.")
@options.json_option
def history(id: str | None, failed: bool, as_json: bool) -> None:
    """List the commands that were run in shells."""
    from dpty.console import listing

    listing.history(id, failed, as_json)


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

    return _everywhere(id).grep(regex, **settings) if all_hosts else grep.write(Client(), regex, id, **settings)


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
        complain(str(error))
        return _TIMED_OUT if isinstance(error, TimedOut) else _CANNOT_HOLD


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
        return _everywhere(id).events(follow, as_json)
    listing.events(id, follow, as_json)
    return 0


@command("dpty requests work")
@session_argument(required=False)
@options.json_option
@all_hosts_option
def requests(id: str | None, as_json: bool, all_hosts: bool) -> int:
    """List open permission requests."""
    from dpty.console import listing

    if all_hosts:
        return _everywhere(id).requests(as_json)
    listing.requests(id, as_json)
    return 0


@command("dpty approve 3f9a1c07-5be201\ndpty approve work")
@options.request_argument
def approve(request: str | None) -> None:
    """Grant one permission request, once.

    Takes its id, a prefix of that, or a session with one open request; with none, the only request that is open.
    Without a whole id, prints what was answered.
    """
    from dpty.console import listing

    listing.answered("approved", Client().approve(request))


@command('dpty deny 3f9a1c07-5be201 -m "use the staging database"\ndpty deny work')
@options.request_argument
@option("-m", "--message", "why", metavar="WHY", help="Tell the agent why.")
def deny(request: str | None, why: str | None) -> None:
    """Refuse a permission request, named as for approve."""
    from dpty.console import listing

    listing.answered("denied", Client().deny(request, why))


@command("claude mcp add --scope user dpty -- dpty mcp")
def mcp() -> None:
    """Serve sessions to an agent, as an MCP server on stdio."""
    try:
        from dpty.console.mcp import server
    except ImportError as error:
        raise DptyError(f"the MCP SDK is missing or too old ({error.name}); run pip install 'dpty[mcp]'") from None
    server.serve()


@command("dpty install", "install")
def install_() -> None:
    """Resume lost sessions at boot or login. Uses systemd or launchd."""
    from dpty.console import install

    visit.adopt_login()
    for line in install.install(Client().home):
        say(line)


@command("dpty uninstall")
def uninstall() -> None:
    """Undo dpty install. Sessions keep running."""
    from dpty.console import install

    say(install.uninstall())


@command("dpty doctor", "doctor")
def doctor_() -> int:
    """Find what would lose sessions, and how to mend it.

    Exits 1 if it finds a fault; advice alone exits 0.
    """
    from dpty.console import doctor, host_doctor

    if host := options.chosen_host():
        return host_doctor.examine(host)
    levels = set()
    for level, text in doctor.examine(Client()):
        say(f"{level:<6} {text}")
        levels.add(level)
    return int(doctor.FAULT in levels)


@command("dpty help attach", "help", hidden=True)
@argument("name", metavar="[COMMAND]", required=False)
def help_(name: str | None) -> int:
    """Show what --help does."""
    return int(cli.main([name, "--help"] if name else ["--help"], "dpty", standalone_mode=False))


@command('eval "$(dpty completion bash)"\ndpty completion fish | source')
@argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a completion script, session names included."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    script = completer(cli, {}, "dpty", "_DPTY_COMPLETE").source()
    write(script.replace('string split ","', 'string split -m 1 ","') + "\n")  # or fish cuts a name at its comma
