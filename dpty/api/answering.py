"""Answering a permission request, named by its id, a prefix of that, or its session."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence

from dpty import messages
from dpty.api.connection import connect_to_running
from dpty.api.results import Request
from dpty.errors import Conflict, Ended, NotFound
from dpty.store import state, visit

_WHOLE_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{6}")


def open_requests(home: str) -> list[Request]:
    statuses = state.statuses(home)
    return [
        Request(session=each, host=visit.host, **fields)
        for each, status in statuses.items()
        for fields in status.requests
    ]


def answer(home: str, reference: Request | str | None, *, allow: bool, why: str | None) -> Request | None:
    """Returns the request, unless the caller named it in full and so knows it already."""
    names, found = state.names(home), None
    if isinstance(reference, Request):
        wanted = reference.id
    elif reference and _WHOLE_ID.fullmatch(reference) and reference not in names.values():
        wanted = reference
    else:
        try:
            found = choose(reference, open_requests(home), names)
        except NotFound:
            _explain_waiting(home, reference, names)
            raise
        wanted = found.id
    session_id = wanted.partition("-")[0]
    if session_id not in names:
        raise NotFound(f"no request {wanted!r}; see dpty requests")
    try:
        with connect_to_running(state.SessionFiles(home, session_id)) as connection:
            # The keeper also knows the ids that have ended, one of which the prefix may have been meant for.
            if isinstance(reference, str) and "reload" in connection.features:  # one of 0.2.0 takes only whole ids
                wanted = (reference not in names.values() and _own_prefix(wanted, reference)) or wanted
            connection.ask(messages.Answer(id=wanted, allow=allow, why=why))
    except Ended:
        raise Conflict(f"request {wanted} is no longer open: its session has ended") from None
    return found


def at_other_dialog(name: str) -> str:
    return f"{name} is waiting at a dialog that dpty cannot answer; use dpty attach {shlex.quote(name)}"


def _explain_waiting(home: str, reference: str | None, names: Mapping[str, str | None]) -> None:
    for each, status in state.statuses(home).items():
        if reference and reference in (each, names.get(each)) and status.activity == "waiting" and not status.requests:
            raise NotFound(at_other_dialog(names.get(each) or each)) from None


def _own_prefix(request_id: str, reference: str) -> str | None:
    """`reference` with the session's id before it, if it is the start of the part that is the request's own."""
    session_id = request_id.partition("-")[0]
    prefix = f"{session_id}-{reference.removeprefix(f'{session_id}-')}"
    return prefix if request_id.startswith(prefix) else None


def choose(reference: str | None, requests: Sequence[Request], names: Mapping[str, str | None]) -> Request:
    """No I/O. A session's exact name or id wins over a prefix. With no `reference`, the only request that is open."""
    if reference is None:
        found, nothing = [*requests], "no request is open"
    elif named := [each for each, name in names.items() if reference in (each, name)]:
        found, nothing = [each for each in requests if each.session in named], f"{reference} has no open request"
    elif not reference:
        found, nothing = [], "no request was named"
    else:
        found = [each for each in requests if _own_prefix(each.id, reference) or each.id.startswith(reference)]
        nothing = f"no request or session {reference[:140]!r}"
    if not found:
        raise NotFound(f"{nothing}; see dpty requests")
    if len(found) > 1:
        some = ", ".join(each.id for each in found[:5])
        what = f"{reference!r} is ambiguous" if reference else "several requests are open"
        raise NotFound(f"{what}: {some}; read them with dpty requests, and give one's id")
    return found[0]
