"""Commands that set up and check this machine."""

from __future__ import annotations

import click

from dpty.api.client import Client
from dpty.console import options
from dpty.console.declarations import Declarations, argument
from dpty.console.output import say, write
from dpty.store import visit

command = Declarations()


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


@command('eval "$(dpty completion bash)"\ndpty completion fish | source')
@argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a completion script, session names included."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    script = completer(_root(), {}, "dpty", "_DPTY_COMPLETE").source()
    write(script.replace('string split ","', 'string split -m 1 ","') + "\n")  # or fish cuts a name at its comma


@command("dpty help attach", "help", hidden=True)
@argument("name", metavar="[COMMAND]", required=False)
def help_(name: str | None) -> int:
    """Show what --help does."""
    return int(_root().main([name, "--help"] if name else ["--help"], "dpty", standalone_mode=False))


def _root() -> click.Command:
    return click.get_current_context().find_root().command
