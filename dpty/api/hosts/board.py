"""Other hosts' sessions, kept current for as long as this process lives. The picker and the alerts share one stream
from each host, and read what it last said without waiting."""

from __future__ import annotations

import contextlib
import re
import signal
import threading
import time
from collections.abc import Callable, Iterable

from dpty.api.hosts import all_hosts, bounds
from dpty.api.overview import Changes, Row
from dpty.errors import DptyError, HostRefused
from dpty.values import replace

_MOST_SESSIONS = 10_000
_REST = 3  # times as long as a host's news took to read, so that one that never stops leaves time for the keys


class _Follower:
    """`rows` is replaced and never changed, so other threads may read it."""

    def __init__(self, host: str, on_news: Callable[[], None]) -> None:
        self.host, self._on_news = host, on_news
        self.rows: dict[str, Row] = {}
        self._weights: dict[str, int] = {}
        self.ahead: float | None = None  # of our clock, in seconds; None until it has answered
        self.problem: str | None = None
        self.try_now = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # or an attach could not hold them back
        pauses = all_hosts.Pauses()
        while True:
            try:
                with contextlib.closing(all_hosts.in_background(self.host)) as client:
                    spent = time.thread_time()
                    for number, changes in enumerate(client.overview()):
                        self._take(changes, self.rows if number else {})
                        time.sleep(_REST * (time.thread_time() - spent))
                        spent = time.thread_time()
                raise DptyError(f"it stopped reporting; see dpty -H {self.host} doctor")
            except (DptyError, OSError) as error:
                self.problem, is_final = all_hosts.problem(self.host, error), isinstance(error, HostRefused)
            self.try_now.clear()
            self._on_news()
            self.try_now.wait(None if is_final else pauses.next())  # refused logins in a row get an address banned

    def _take(self, changes: Changes, known: dict[str, Row]) -> None:
        is_news = changes.rows or changes.gone or self.problem or self.ahead is None
        fresh = {row.info.id: bounds.for_a_list(row) for row in changes.rows[: _MOST_SESSIONS + 1]}
        rows = known | fresh
        for key in changes.gone:
            rows.pop(key, None)
        self._weights = {key: bounds.weight(row) if key in fresh else self._weights[key] for key, row in rows.items()}
        if len(rows) > _MOST_SESSIONS or sum(self._weights.values()) > bounds.MOST_KEPT:
            raise HostRefused(f"it has too many sessions to list; forget some with dpty -H {self.host} forget")
        if not (0 < changes.time < 1e11 and all(re.fullmatch(r"\w{1,64}", row.info.id) for row in changes.rows)):
            raise HostRefused("its answer makes no sense; reinstall dpty there")
        self.rows, self.ahead, self.problem = rows, changes.time - time.time(), None
        if is_news:
            self._on_news()


class Board:
    def __init__(self) -> None:
        self._followers: dict[str, _Follower] = {}
        self._listeners: set[Callable[[], object]] = set()
        self._adding = threading.Lock()

    def follow(self, hosts: Iterable[str], on_news: Callable[[], object]) -> None:
        """`on_news` is called from other threads."""
        self._listeners.add(on_news)
        with self._adding:
            new = {host: _Follower(host, self._tell) for host in dict.fromkeys(hosts) if host not in self._followers}
            self._followers = self._followers | new

    def leave(self, on_news: Callable[[], object]) -> None:
        self._listeners.discard(on_news)

    def try_again(self) -> None:
        for follower in self._followers.values():
            follower.try_now.set()

    def rows(self) -> list[Row]:
        """A host that has gone quiet keeps its sessions, but not their states."""
        return [
            _unreachable(row) if follower.problem else row
            for follower in self._followers.values()
            for row in follower.rows.values()
        ]

    def answering(self) -> list[tuple[str, float, list[Row]]]:
        """Each such host, how far its clock is ahead of ours, and its sessions."""
        return [
            (host, each.ahead, [*each.rows.values()])
            for host, each in self._followers.items()
            if each.ahead is not None and not each.problem
        ]

    def absent(self, hosts: Iterable[str]) -> dict[str, str | None]:
        """Those that do not answer, each with its problem, or with None while it is first asked."""
        found = {host: each.problem for host, each in self._followers.items() if each.problem or each.ahead is None}
        return found | {host: None for host in hosts if host not in self._followers}

    def _tell(self) -> None:
        for listener in [*self._listeners]:
            listener()


def _unreachable(row: Row) -> Row:
    info = replace(row.info, status="unreachable", activity=None, attention=None, attached=False, requests=0)
    return replace(row, info=info, requests=[])


BOARD = Board()
