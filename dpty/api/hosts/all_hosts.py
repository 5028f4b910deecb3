"""This machine and the config's `hosts`, asked side by side. Nothing here prompts."""

from __future__ import annotations

import builtins
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from dpty import checks
from dpty.api.client import Client
from dpty.api.hosts import bounds
from dpty.api.hosts.fan_out import side_by_side
from dpty.api.results import Request, SessionInfo
from dpty.errors import DptyError, HostUnreachable
from dpty.store import attention, config

if TYPE_CHECKING:
    from dpty.api.clock import When
    from dpty.api.search import Match
    from dpty.store.events import Event

T = TypeVar("T")
PATIENCE_SECONDS = 4.0  # so that a dead host is named within five, with our own start
_ANSWER_SECONDS = 0.5  # more, for the whole of a short answer
_EVENTS_SECONDS = 26.0  # and for all of its events
_REMEMBERED_EVENTS = 200_000
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 1.0, 60.0


class Pauses:
    """Between attempts to reach a host: longer each time, until one has lasted."""

    def __init__(self) -> None:
        self._pause, self._tried_at = 0.0, time.monotonic()

    def next(self) -> float:
        has_lasted = time.monotonic() > self._tried_at + _LAST_PAUSE_SECONDS
        self._pause = min(max(0 if has_lasted else 2 * self._pause, _FIRST_PAUSE_SECONDS), _LAST_PAUSE_SECONDS)
        self._tried_at = time.monotonic() + self._pause
        return self._pause


def in_background(host: str, home: str | None = None) -> Client:
    return Client(home, host=host, prompts=False, timeout=PATIENCE_SECONDS)


def problem(host: str | None, error: object) -> str:
    """It begins with our own name for the host, whatever that has said."""
    return f"{host}: {str(error).removeprefix(f'{host}: ')[:1000]}" if host else str(error)


class AllHosts:
    """As `Client`, with `host` set in each result from another host.

    One that cannot be asked is told to `on_problem` as soon as that is known, from another thread. With no
    `on_problem`, HostUnreachable is raised once the others are done. `timeout` is how long a host may be silent.
    """

    def __init__(
        self,
        hosts: Sequence[str] | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        timeout: float = PATIENCE_SECONDS,
        on_problem: Callable[[str], object] | None = None,
    ) -> None:
        self.hosts = [*dict.fromkeys(config.load().get("", "hosts") if hosts is None else hosts)]
        self._here, self._timeout, self._on_problem = Client(home), checks.check_seconds(timeout), on_problem

    def list(
        self,
        *,
        status: str | None = None,
        labels: Mapping[str, str] | None = None,
        activity: str | None = None,
        attention: bool = False,
    ) -> builtins.list[SessionInfo]:
        """This machine's, then each host's in the config's order."""
        found = self.lists(status=status, labels=labels, activity=activity, attention=attention)
        return [info for infos in self._in_order(found).values() for info in infos]

    def lists(self, **filters: Any) -> Generator[tuple[str | None, builtins.list[SessionInfo]], None, None]:
        """Each machine's host and `list`, as it answers."""
        here = self._here.list(**filters)  # first, so that a bad filter is refused once
        return self.each_at_once(lambda client: client.list(**filters) if client.host else here)

    def status(self) -> dict[str, int]:
        return total(self.status_by_host().values())

    def status_by_host(self) -> dict[str | None, dict[str, int]]:
        found = self._in_order(self.each_at_once(lambda client: client.status()))
        return {host: total([counts]) for host, counts in found.items()}

    def requests(self) -> builtins.list[Request]:
        """Answer one with `Client(host=request.host).approve(request)`."""
        found = self._in_order(self.each_at_once(lambda client: client.requests()))
        return [request for requests in found.values() for request in requests]

    def events(self, *, follow: bool = False) -> Generator[Event, None, None]:
        """Oldest first. While following, each machine's are in order, and a host that is away is tried again."""
        if follow:
            with closing(self._ask(self._follow, self._on_problem, is_lasting=True)) as found:
                yield from found
        else:
            found_by_host = self._in_order(self._each_within(_EVENTS_SECONDS, _events_so_far))
            yield from sorted(chain(*found_by_host.values()), key=lambda event: event.time)

    def grep(
        self,
        pattern: str,
        *,
        ignore_case: bool = False,
        fixed: bool = False,
        context: int = 0,
        breaks: bool = False,
        since: When | None = None,
        cancel: threading.Event | None = None,
        on_problem: Callable[[str], object] | None = None,
    ) -> Generator[Match, None, None]:
        """One machine after another, in the order that they find something."""
        from dpty.api import clock

        tell = on_problem or self._on_problem
        query: dict[str, Any] = {"ignore_case": ignore_case, "fixed": fixed, "context": context, "breaks": breaks}
        query["since"] = None if since is None else clock.parse(since)  # in this machine's time zone
        here = self._here.grep(pattern, **query, cancel=cancel, on_problem=tell)  # a bad pattern is refused once

        def search(client: Client) -> Iterable[Match]:
            if not client.host:
                return here
            note = tell and (lambda text: tell(problem(client.host, text)))
            return client.grep(pattern, **query, on_problem=note)

        return self._ask(search, tell, in_blocks=True, cancel=cancel)

    def each(self, ask: Callable[[Client], T]) -> Generator[tuple[str | None, T], None, None]:
        """Call this with a `Client` for each machine, side by side. Yields its host and its result, as they come."""
        return self._ask(lambda client: [(client.host, ask(client))], self._on_problem)

    def each_at_once(self, ask: Callable[[Client], T]) -> Generator[tuple[str | None, T], None, None]:
        """As `each`, for what takes no time. A host that talks but never finishes, as with a stuck disk, has failed."""
        return self._each_within(_ANSWER_SECONDS, ask)

    def _each_within(self, seconds: float, ask: Callable[[Client], T]) -> Generator[tuple[str | None, T], None, None]:
        def ask_in_time(client: Client) -> T:
            timer = threading.Timer(min(self._timeout + seconds, threading.TIMEOUT_MAX), client.close)
            timer.daemon = True
            timer.start()
            try:
                return ask(client)
            except DptyError:
                if client.route and client.route.is_closed:
                    raise HostUnreachable(f"no answer in time; see dpty -H {client.host} doctor") from None
                raise
            finally:
                timer.cancel()

        return self.each(ask_in_time)

    def _follow(self, client: Client) -> Iterable[Event]:
        """The call outlasts an outage by itself. After a reboot it starts over, so those given are counted."""
        if not client.host:
            yield from client.events(follow=True)
        given: deque[int] = deque(maxlen=_REMEMBERED_EVENTS)
        pauses, is_named = Pauses(), False
        while True:
            repeats = Counter(given)
            try:
                for event in client.events(follow=True):
                    is_named = False
                    if repeats[mark := hash((event.session, event.time, event.event, event.reason))]:
                        repeats[mark] -= 1
                    else:
                        given.append(mark)
                        yield event
                return
            except HostUnreachable as error:
                if self._on_problem and not is_named:
                    self._on_problem(problem(client.host, error))
                is_named = True
            time.sleep(pauses.next())

    def _in_order(self, found: Iterable[tuple[str | None, T]]) -> dict[str | None, T]:
        by_host = dict(found)
        return {host: by_host[host] for host in (None, *self.hosts) if host in by_host}

    def _ask(
        self,
        ask: Callable[[Client], Iterable[T]],
        on_problem: Callable[[str], object] | None,
        *,
        is_lasting: bool = False,
        **manner: Any,
    ) -> Generator[T, None, None]:
        problems: builtins.list[str] = []
        clients: builtins.list[Client] = []

        def job(host: str | None) -> Iterable[T]:
            if not host:
                return ask(self._here)
            client = Client(self._here.home, host=host, prompts=False, timeout=self._timeout, on_outage=on_outage)
            clients.append(client)
            return ask(client)

        def on_outage(why: str | None) -> None:
            if why and on_problem and is_lasting:
                on_problem(why)

        def fail(host: str | None, error: Exception) -> None:
            (on_problem or problems.append)(problem(host, error))

        try:
            with closing(side_by_side([None, *self.hosts], job, fail, **manner)) as found:
                yield from found
        finally:
            for client in clients:
                client.close()
        if problems:
            raise HostUnreachable(problems[0] + (f" (and {len(problems) - 1} more)" if problems[1:] else ""))


def _events_so_far(client: Client) -> list[Event]:
    """They are all held, to be sorted."""
    events, weight = [], 0
    for event in client.events():
        events.append(event)
        if client.host and (weight := weight + bounds.weight(event)) > bounds.MOST_KEPT:
            raise DptyError(f"it has too many events to sort with the others'; use dpty -H {client.host} events")
    return events


def total(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Only of the kinds that we know, since they are printed."""
    every = [*counts]
    return {kind: sum(max(0, each.get(kind, 0)) for each in every) for kind in attention.KINDS}
