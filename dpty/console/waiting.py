"""`dpty wait` with `--and` or `--or`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from dpty.api import catalogue, several
from dpty.api.client import Client
from dpty.console.output import say
from dpty.console.table import on_host


def name_each(client: Client, references: Sequence[str], *, needs_all: bool, **condition: Any) -> int:
    """Returns the first status that is not 0, in the order that they were named."""
    ids = catalogue.ids_by_name(client.home, references)
    sessions = [client.get(ids.get(each, each)) for each in references]
    statuses = {(each.host, each.id): 0 for each in sessions}
    with closing(several.as_they_hold(sessions, needs_all=needs_all, **condition)) as holding:
        for held in holding:
            say(on_host(held.host, held.name))
            statuses[held.host, held.session] = held.status
    return next(filter(None, statuses.values()), 0)
