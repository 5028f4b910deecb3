"""`dpty wait` with `--and` or `--or`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from dpty.api import several
from dpty.api.client import Client
from dpty.console.output import say


def name_each(client: Client, references: Sequence[str], *, needs_all: bool, **condition: Any) -> int:
    """Returns the first status that is not 0, in the order that they were named."""
    statuses = {client.get(each).id: 0 for each in references}
    with closing(several.as_they_hold(client.home, [*statuses], needs_all=needs_all, **condition)) as holding:
        for held in holding:
            say(held.name)
            statuses[held.session] = held.status
    return next(filter(None, statuses.values()), 0)
