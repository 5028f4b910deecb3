"""Telling an attached terminal of the other sessions that need its user. A thread sleeps until any writes an event."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from dpty.errors import DptyError
from dpty.store import attention, events
from dpty.store.config import Config
from dpty.store.record import Status
from dpty.values import Frozen

_PAINT_SECONDS = 0.2  # left to the attach itself
_GATHER_SECONDS = 0.1  # events come in bursts
_SETTLE_SECONDS = 0.5  # what a script reads or answers at once is no news
_MOST_AT_ONCE = 3
_REMEMBERED = 4096
_WORDS = {"request": "is waiting for you", "done": "is done", "interrupted": "was interrupted", "failed": "failed"}
Cause = tuple[str, str, str | None, str | None]  # the session, its attention, since when, and a later request


class Audience(Frozen):
    session_id: str
    settings: Config
    send: Callable[[bytes], None]


class News:
    """Which causes have yet to be told. No I/O."""

    def __init__(self) -> None:
        self._told: dict[Cause, None] = {}
        self._first_requests: dict[Cause, str] = {}
        self.pending: set[Cause] = set()

    def due(self, statuses: dict[str, Status]) -> list[Cause]:
        """Those that were there at the last call too."""
        untold = [cause for cause in self._causes(statuses) if cause not in self._told]
        due = [cause for cause in untold if cause in self.pending]
        self.pending = {*untold}.difference(due)
        self._remember(due)
        return due

    def pass_over(self, statuses: dict[str, Status]) -> None:
        self._remember([*self._causes(statuses)])

    def _remember(self, causes: list[Cause]) -> None:
        self._told |= dict.fromkeys(causes)
        for oldest in [*self._told][:-_REMEMBERED]:
            del self._told[oldest]
            self._first_requests.pop(oldest, None)

    def _causes(self, statuses: dict[str, Status]) -> Iterator[Cause]:
        for session_id, status in statuses.items():
            if status.attention == "request":
                # The wait and its first request are one cause. A request gets a new id at each key, so its words count.
                since = status.activity_since or "".join(each["id"] for each in status.requests[:1])
                yield (wait := (session_id, "request", since, None))
                for summary in (each["summary"] for each in status.requests):
                    if self._first_requests.setdefault(wait, summary) != summary:
                        yield session_id, "request", since, summary
            elif status.attention:
                yield session_id, status.attention, status.unseen_at, None


class _Lookout:
    def __init__(self, home: str) -> None:
        self._home, self._news = home, News()
        self.audience: Audience | None = None
        threading.Thread(target=self._run, args=(events.timestamp(time.time()),), daemon=True).start()

    def _run(self, began: str) -> None:
        time.sleep(_PAINT_SECONDS)
        with contextlib.suppress(OSError, DptyError), contextlib.closing(events.Listener(self._home)) as listener:
            found = attention.needy(self._home).items()
            self._news.pass_over({key: each for key, each in found if _latest_change(each) < began})
            while True:
                self._look()
                if not self._news.pending:
                    listener.wait()
                time.sleep(_SETTLE_SECONDS if self._news.pending else _GATHER_SECONDS)

    def _look(self) -> None:
        if not self.audience:  # between two sessions or two keepers, or else in the picker, which shows it all
            time.sleep(_SETTLE_SECONDS)
        audience, statuses = self.audience, attention.needy(self._home)
        in_view = {key: each for key, each in statuses.items() if not audience or key == audience.session_id}
        self._news.pass_over(in_view)
        if (due := self._news.due(statuses)) and audience and (alert := self._alert(due, statuses, audience.settings)):
            with contextlib.suppress(OSError, DptyError):
                audience.send(alert)

    def _alert(self, due: list[Cause], statuses: dict[str, Status], settings: Config) -> bytes:
        from dpty.api.results import describe
        from dpty.screen.notifications import BELL, notification

        bell, texts = b"", []
        for session_id, kind, _, summary in due:
            with contextlib.suppress(DptyError):
                info, requests = describe(self._home, session_id), statuses[session_id].requests
                style, asked = settings.get(info.kind, "alerts"), summary or (requests and requests[0]["summary"])
                bell = bell if style == "none" else BELL
                if style == "notify":
                    texts.append(f"{info.name} asks: {asked}" if asked else f"{info.name} {_WORDS[kind]}")
        if len(texts) > _MOST_AT_ONCE:
            texts[_MOST_AT_ONCE - 1 :] = [f"{len(texts) - _MOST_AT_ONCE + 1} more need you"]
        return bell + b"".join(notification(text, os.environ) for text in texts)


def _latest_change(status: Status) -> str:
    return max(status.activity_since or "", status.unseen_at or "")


_lookouts: dict[str, _Lookout] = {}  # each lasts through switches, so that nothing is told twice


@contextlib.contextmanager
def watching(home: str, session_id: str, settings: Config, send: Callable[[bytes], None]) -> Iterator[None]:
    """Neither end waits for anything. `send` is called from another thread."""
    if settings.get("", "alerts") == "none" and "agents" not in settings.table:
        yield
        return
    lookout = _lookouts[home] = _lookouts.get(home) or _Lookout(home)
    lookout.audience = Audience(session_id=session_id, settings=settings, send=send)
    try:
        yield
    finally:
        lookout.audience = None
