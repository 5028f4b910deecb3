"""The commands, a module for each job: parse, call the library, print. A command imports only what it uses."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dpty.console.declarations import option

if TYPE_CHECKING:
    from dpty.console.all_hosts import Report

all_hosts_option = option("--all-hosts", is_flag=True, help="This machine and the config's hosts.")


def everywhere(named: object = None) -> Report:
    if named:
        raise click.UsageError("Give an ID or --all-hosts, not both.")
    from dpty.console.all_hosts import Report

    return Report()
