"""Where the picker's sessions are: this machine, and any other hosts. Nothing here waits for a host."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from dpty.api import overview
from dpty.api.client import Client
from dpty.api.results import SessionInfo
from dpty.api.session import Session
from dpty.errors import DptyError
from dpty.store import config

if TYPE_CHECKING:
    from dpty.api.hosts.all_hosts import AllHosts
    from dpty.api.hosts.board import Board


class Machines:
    """For one showing of the picker."""

    def __init__(self, client: Client, also: str | None) -> None:
        """`also` is a host to show though the config may not name it."""
        self._client, self.problem = client, ""
        self._local = {row.info.id: row for row in overview.rows(client.home)}
        self._on_news: Callable[[], object] | None = None
        self._board: Board | None = None
        self.hosts = [also] if also else []
        try:
            self.hosts = [*dict.fromkeys([*config.load().get("", "hosts"), *self.hosts])]
        except DptyError as error:  # this machine's sessions can still be stopped and looked at
            self.problem = str(error)
        if self.hosts:
            from dpty.api.hosts.board import BOARD

            self._board = BOARD

    def follow(self, on_news: Callable[[], object]) -> None:
        self._on_news = on_news
        threading.Thread(target=self._follow_here, daemon=True).start()
        if self._board:
            self._board.try_again()
            self._board.follow(self.hosts, on_news)

    def leave(self) -> None:
        if self._board and self._on_news:
            self._board.leave(self._on_news)
        self._on_news = None

    def rows(self) -> list[overview.Row]:
        return [*self._local.values(), *(self._board.rows() if self._board else ())]

    def absent(self) -> dict[str, str | None]:
        return self._board.absent(self.hosts) if self._board else {}

    def client(self, host: str | None) -> Client:
        """It never prompts."""
        if not host:
            return self._client
        from dpty.api.hosts import all_hosts

        return all_hosts.in_background(host, self._client.home)

    def session(self, info: SessionInfo) -> Session:
        return Session(self._client.home, info.id, self.client(info.host).route)

    def searcher(self) -> Client | AllHosts:
        """Of the hosts, only those that are not known to be down."""
        if not self._board:
            return self._client
        from dpty.api.hosts.all_hosts import AllHosts

        absent = self.absent()
        return AllHosts([host for host in self.hosts if not absent.get(host)], home=self._client.home)

    def _follow_here(self) -> None:
        with contextlib.suppress(DptyError, OSError), contextlib.closing(self._client.overview()) as stream:
            for number, changes in enumerate(stream):
                if not (on_news := self._on_news):
                    return
                kept = {key: row for key, row in self._local.items() if number and key not in changes.gone}
                self._local = kept | {row.info.id: row for row in changes.rows}
                on_news()
