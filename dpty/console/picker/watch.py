"""Keeping the picker's list and preview current. A thread does it, so that a slow keeper never freezes the keys."""

from __future__ import annotations

import contextlib
import select
import threading
import time
from collections.abc import Callable

from dpty.api.client import Client
from dpty.api.feed import segments
from dpty.api.results import SessionInfo
from dpty.api.text import read_screen
from dpty.checks import visible
from dpty.console.output import wants_colour
from dpty.console.picker import order
from dpty.errors import DptyError
from dpty.store import events, state
from dpty.store.state import SessionFiles

_LOOK_SECONDS = 0.3
_LIST_SECONDS = 3.0  # events refresh the list at once, but a killed keeper sends none


def listed(client: Client) -> list[SessionInfo]:
    used_at = {each: status.used_at for each, status in state.statuses(client.home).items()}
    return order.by_need_and_use(client.list(), used_at)


class Watch:
    """For one showing of the picker. It wakes no keeper, and asks none about a screen that has not changed."""

    def __init__(
        self, client: Client, on_list: Callable[[list[SessionInfo]], object], on_screen: Callable[[str, str], object]
    ) -> None:
        self._client, self._on_list, self._on_screen = client, on_list, on_screen
        self._chosen: SessionInfo | None = None
        self._is_over = False
        self._moved = threading.Event()

    def start(self) -> None:
        for job in (self._follow_list, self._follow_screen):
            threading.Thread(target=job, daemon=True).start()

    def show(self, chosen: SessionInfo | None) -> None:
        if chosen != self._chosen:
            self._chosen = chosen
            self._moved.set()

    def stop(self) -> None:
        """The threads end when they next look, so that they take no time from the attach that follows."""
        self._is_over = True

    def _follow_list(self) -> None:
        listener = None
        with contextlib.suppress(DptyError, OSError):  # on a full disk, the timer alone must do
            listener = events.Listener(self._client.home)
        while not self._is_over:
            with contextlib.suppress(DptyError, OSError):
                self._on_list(listed(self._client))
            time.sleep(_LOOK_SECONDS / 10)  # news comes in bursts
            if select.select([listener.fd] if listener else [], [], [], _LIST_SECONDS)[0] and listener:
                listener.wait()
        if listener:
            listener.close()

    def _follow_screen(self) -> None:
        shown: object = None
        while not self._is_over:
            self._moved.clear()
            if chosen := self._chosen:
                try:
                    files = SessionFiles(self._client.home, chosen.id)
                    status, spans = files.status(), segments(files)
                    now = chosen.id, status.pid, status.size, spans[-1:]
                    if now != shown or (status.keeper_pid and not spans):  # with no journal, only asking tells
                        self._on_screen(chosen.id, read_screen(files, ansi=wants_colour(), wake=False))
                        shown = now
                except (DptyError, OSError) as error:
                    self._on_screen(chosen.id, visible(str(error)))
                    shown = None
            self._moved.wait(_LOOK_SECONDS)
