"""The sessions and their screens as they change, for the picker and for alerts. Nothing here wakes a keeper.

Each stream yields even when it has no news, so that its reader can leave, and one on another host knows that it lives.
"""

import contextlib
import select
import time
from collections.abc import Generator

from dpty.api.feed import segments
from dpty.api.results import Request, SessionInfo, describe
from dpty.api.text import read_screen
from dpty.errors import DptyError, NotFound
from dpty.store import attention, state
from dpty.store.event_readers import Listener
from dpty.store.record import Status
from dpty.values import Value

_GATHER_SECONDS = 0.03  # events come in bursts
_LIST_SECONDS = 2.0  # events refresh the list at once, but a killed keeper sends none
_LOOK_SECONDS = 0.3


class Row(Value):
    info: SessionInfo
    requests: list[Request]
    used_at: str | None
    unseen_at: str | None


class Changes(Value):
    """The first of a stream has every session."""

    time: float  # by the clock that the rows' times are from
    rows: list[Row]
    gone: list[str]


def rows(home: str, *, only_needy: bool = False) -> list[Row]:
    statuses = attention.needy(home) if only_needy else state.statuses(home)
    found = []
    for session_id in statuses if only_needy else state.session_ids(home):
        status = statuses.get(session_id) or Status()
        requests = [Request(session=session_id, **fields) for fields in status.requests]
        with contextlib.suppress(NotFound):
            info = describe(home, session_id)
            found.append(Row(info=info, requests=requests, used_at=status.used_at, unseen_at=status.unseen_at))
    return found


def changes(home: str) -> Generator[Changes, None, None]:
    known: dict[str, Row] = {}
    with contextlib.ExitStack() as stack:
        listener = None
        with contextlib.suppress(DptyError, OSError):  # on a full disk, the timer alone must do
            listener = stack.enter_context(contextlib.closing(Listener(home)))
        while True:
            before, known = known, {row.info.id: row for row in rows(home)}
            changed = [row for key, row in known.items() if before.get(key) != row]
            yield Changes(time=time.time(), rows=changed, gone=[*before.keys() - known.keys()])
            time.sleep(_GATHER_SECONDS)
            if select.select([listener.fd] if listener else [], [], [], _LIST_SECONDS)[0] and listener:
                listener.wait()


def screens(files: state.SessionFiles, ansi: bool) -> Generator[str | None, None, None]:
    """None while it is as it was."""
    shown: object = None
    while True:
        status, spans = files.status(), segments(files)
        now = status.pid, status.size, spans[-1:]
        may_differ = now != shown or (status.keeper_pid and not spans)  # with no journal, only asking tells
        shown = now
        yield read_screen(files, ansi=ansi, wake=False) if may_differ else None
        time.sleep(_LOOK_SECONDS)
