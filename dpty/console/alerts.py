"""Telling an attached terminal of the other sessions that need its user, on this machine and on other hosts.

A thread sleeps until any writes an event, or a host has news.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from dpty.errors import DptyError
from dpty.store.config import Config
from dpty.store.event_readers import Listener
from dpty.timestamps import timestamp
from dpty.values import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.api.hosts.board import Board
    from dpty.api.overview import Row

_PAINT_SECONDS = 0.2  # left to the attach itself
_GATHER_SECONDS = 0.1  # events come in bursts
_SETTLE_SECONDS = 0.5  # what a script reads or answers at once is no news
_MOST_AT_ONCE = 3
_REMEMBERED = 4096
_WORDS = {"request": "is waiting for you", "done": "is done", "interrupted": "was interrupted", "failed": "failed"}
Cause = tuple[str, str, str | None, str | None]  # the session, its attention, since when, and a later request


class Audience(Frozen):
    session: str  # ID or HOST:ID
    settings: Config
    send: Callable[[bytes], None]

    def hosts(self) -> list[str]:
        return [*filter(None, [*self.settings.get("", "hosts"), self.session.rpartition(":")[0]])]


class News:
    """Which causes have yet to be told. No I/O."""

    def __init__(self) -> None:
        self._told: dict[Cause, None] = {}
        self._first_requests: dict[Cause, str] = {}
        self.pending: set[Cause] = set()

    def due(self, rows: Iterable[Row]) -> list[Cause]:
        """Those that were there at the last call too."""
        untold = [cause for cause in self._causes(rows) if cause not in self._told]
        due = [cause for cause in untold if cause in self.pending]
        self.pending = {*untold}.difference(due)
        self._remember(due)
        return due

    def pass_over(self, rows: Iterable[Row]) -> None:
        self._remember([*self._causes(rows)])

    def _remember(self, causes: list[Cause]) -> None:
        self._told |= dict.fromkeys(causes)
        for oldest in [*self._told][:-_REMEMBERED]:
            del self._told[oldest]
            self._first_requests.pop(oldest, None)

    def _causes(self, rows: Iterable[Row]) -> Iterator[Cause]:
        for row in rows:
            info = row.info
            if info.attention == "request":
                # The wait and its first request are one cause. A request gets a new id at each key, so its words count.
                since = info.activity_since or "".join(each.id for each in row.requests[:1])
                yield (wait := (info.id, "request", since, None))
                for summary in (each.summary for each in row.requests):
                    if self._first_requests.setdefault(wait, summary) != summary:
                        yield info.id, "request", since, summary
            elif info.attention in _WORDS:
                yield info.id, info.attention, row.unseen_at, None


class _Lookout:
    def __init__(self, home: str) -> None:
        self._home, self._news, self._began = home, News(), time.time()
        self._board: Board | None = None
        self._met: set[str | None] = set()  # the machines whose old causes have been passed over
        self.audience: Audience | None = None
        self._bell: int | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        time.sleep(_PAINT_SECONDS)
        with contextlib.suppress(OSError, DptyError):
            listener = Listener(self._home)  # never closed, since `wake` may come at any time
            self._bell = listener.fd
            while True:
                self._look()
                if not self._news.pending:
                    listener.wait()
                time.sleep(_SETTLE_SECONDS if self._news.pending else _GATHER_SECONDS)

    def wake(self) -> None:
        if self._bell is not None:
            with contextlib.suppress(BlockingIOError):
                os.write(self._bell, b".")

    def _look(self) -> None:
        if not self.audience:  # between two sessions or two keepers, or else in the picker, which shows it all
            time.sleep(_SETTLE_SECONDS)
        audience = self.audience
        rows, in_view = self._needy(audience), audience and audience.session.rpartition(":")[2]
        self._news.pass_over(row for key, row in rows.items() if not audience or key == in_view)
        if (due := self._news.due(rows.values())) and audience and (alert := _alert(due, rows, audience.settings)):
            with contextlib.suppress(OSError, DptyError):
                audience.send(alert)

    def _needy(self, audience: Audience | None) -> dict[str, Row]:
        """By id alone, so that a session is told once though its machine goes by two names."""
        from dpty.api import overview

        if audience and (hosts := audience.hosts()):
            from dpty.api.hosts.board import BOARD

            self._board = BOARD
            BOARD.follow(hosts, self.wake)
        found: dict[str, Row] = {}
        here = (None, 0.0, overview.rows(self._home, only_needy=True))
        for host, ahead, rows in [*(self._board.answering() if self._board else ()), here]:
            if host not in self._met:
                self._met.add(host)
                began = timestamp(self._began + ahead)
                self._news.pass_over(row for row in rows if _latest_change(row) < began)
            found |= {row.info.id: row for row in rows if row.info.attention}
        return found


def _alert(due: list[Cause], rows: dict[str, Row], settings: Config) -> bytes:
    from dpty.console.table import on_host
    from dpty.screen.notifications import BELL, notification

    bell, texts = b"", []
    for session_id, kind, _, summary in due:
        info, requests = rows[session_id].info, rows[session_id].requests
        style, asked = settings.get(info.kind, "alerts"), summary or (requests and requests[0].summary)
        bell, name = bell if style == "none" else BELL, on_host(info.host, info.name)
        if style == "notify":
            texts.append(f"{name} asks: {asked}" if asked else f"{name} {_WORDS[kind]}")
    if len(texts) > _MOST_AT_ONCE:
        texts[_MOST_AT_ONCE - 1 :] = [f"{len(texts) - _MOST_AT_ONCE + 1} more need you"]
    return bell + b"".join(notification(text, os.environ) for text in texts)


def _latest_change(row: Row) -> str:
    return max(row.info.activity_since or "", row.unseen_at or "")


_lookouts: dict[str, _Lookout] = {}  # each lasts through switches, so that nothing is told twice


@contextlib.contextmanager
def watching(home: str, session: str, settings: Config, send: Callable[[bytes], None]) -> Iterator[None]:
    """`session` is ID or HOST:ID. Neither end waits for anything, and `send` is called from another thread."""
    if settings.get("", "alerts") == "none" and "agents" not in settings.table:
        yield
        return
    lookout = _lookouts[home] = _lookouts.get(home) or _Lookout(home)
    lookout.audience = Audience(session=session, settings=settings, send=send)
    if ":" in session:  # its host may be a new one
        lookout.wake()
    try:
        yield
    finally:
        lookout.audience = None
