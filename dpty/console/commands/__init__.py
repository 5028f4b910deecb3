"""The commands, a module for each job: parse, call the library, print. A command imports only what it uses."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dpty.console.declarations import option
from dpty.console.output import complain
from dpty.errors import DptyError, TimedOut

if TYPE_CHECKING:
    from dpty.console.all_hosts import Report

_TIMED_OUT, _CANNOT_HOLD = 124, 125

all_hosts_option = option("--all-hosts", is_flag=True, help="This machine and the config's hosts.")


def everywhere(named: object = None) -> Report:
    if named:
        raise click.UsageError("Give an ID or --all-hosts, not both.")
    from dpty.console.all_hosts import Report

    return Report()


def give_up(error: DptyError) -> int:
    """The status of a command that waits, whose lower ones belong to the program."""
    complain(str(error))
    return _TIMED_OUT if isinstance(error, TimedOut) else _CANNOT_HOLD
