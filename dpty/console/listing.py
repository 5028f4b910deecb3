"""Commands that print sessions, events and requests, as tables or as JSON."""

from __future__ import annotations

import json
import os
from typing import Any

from dpty.api.client import Client
from dpty.api.results import Request
from dpty.console import table
from dpty.console.output import say, wants_colour, write
from dpty.store import state


def sessions(as_json: bool, quiet: bool, **filters: Any) -> None:
    infos = Client().list(**filters)
    if as_json:
        write(json.dumps([vars(info) for info in infos]) + "\n")
    elif quiet:
        write("".join(f"{info.id}\n" for info in infos))
    elif infos:
        write(table.sessions(infos, os.get_terminal_size(1).columns if os.isatty(1) else None, wants_colour()))
    elif os.isatty(1):
        say("No sessions match." if any(filters.values()) else "No sessions. Start one with dpty new.")


def events(reference: str | None, follow: bool, as_json: bool) -> None:
    client = Client()
    for event in client.events(None if reference is None else client.get(reference), follow=follow):
        fields = {key: value for key, value in vars(event).items() if key != "details"} | event.details
        write(json.dumps(fields) + "\n" if as_json else table.event(event))


def requests(reference: str | None, as_json: bool) -> None:
    client = Client()
    found = client.requests() if reference is None else client.get(reference).requests()
    if as_json:
        write(json.dumps([vars(each) for each in found]) + "\n")
    else:
        write(table.requests(found, state.names(client.home)))


def history(reference: str | None, failed: bool, as_json: bool) -> None:
    client = Client()
    found = (client if reference is None else client.get(reference)).history(failed=failed)
    if as_json:
        write(json.dumps([vars(each) for each in found]) + "\n")
    else:
        write(table.history(found, state.names(client.home)))


def answered(verdict: str, request: Request | None) -> None:
    if request:
        name = state.names(Client().home).get(request.session) or request.session
        say(f"{verdict} {request.id} in {name}: {table.one_line(request.summary)}")
