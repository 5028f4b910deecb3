"""Commands that print sessions, events and requests, as tables or as JSON."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from dpty.api.client import Client
from dpty.api.results import Request, SessionInfo
from dpty.checks import visible
from dpty.console import table
from dpty.console.output import say, wants_colour, write
from dpty.store import state

if TYPE_CHECKING:
    from dpty.store.events import Event


def sessions(as_json: bool, quiet: bool, **filters: Any) -> None:
    show_sessions(infos := Client().list(**filters), as_json, quiet, is_filtered=any(filters.values()))
    if os.isatty(1) and not (as_json or quiet) and any(info.status == "lost" for info in infos):
        there = f"-H {infos[0].host} " if infos[0].host else ""
        say(f"To bring back the lost ones: dpty {there}resume --all")


def show_sessions(infos: list[SessionInfo], as_json: bool, quiet: bool, *, is_filtered: bool) -> None:
    if as_json:
        write(json.dumps([vars(info) for info in infos]) + "\n")
    elif quiet:
        write("".join(f"{visible(table.on_host(info.host, info.id))}\n" for info in infos))
    elif infos:
        write(table.sessions(infos, os.get_terminal_size(1).columns if os.isatty(1) else None, wants_colour()))
    elif os.isatty(1):
        say("No sessions match." if is_filtered else "No sessions. Start one with dpty new.")


def events(reference: str | None, follow: bool, as_json: bool) -> None:
    client = Client()
    for event in client.events(None if reference is None else client.get(reference), follow=follow):
        show_event(event, as_json)


def show_event(event: Event, as_json: bool) -> None:
    fields = {key: value for key, value in vars(event).items() if key != "details"}
    write(json.dumps(fields | event.details | fields) + "\n" if as_json else table.event(event))


def requests(reference: str | None, as_json: bool) -> None:
    client = Client()
    found = client.requests() if reference is None else client.get(reference).requests()
    if as_json:
        write(json.dumps([vars(each) for each in found]) + "\n")
    else:
        write(table.requests(found, state.names(client.home)))
        if not found and os.isatty(1):
            from dpty.api import answering

            waiting = client.list(attention=True) if reference is None else [client.get(reference).info()]
            say("No requests.")
            for info in waiting:
                if info.activity == "waiting":
                    say(answering.at_other_dialog(info.name))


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
