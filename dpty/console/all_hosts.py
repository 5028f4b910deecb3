"""`--all-hosts`. A host that cannot be asked is named on stderr, and the exit status is then 1."""

from __future__ import annotations

import json
import os
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar

from dpty.api.client import Client
from dpty.api.hosts.all_hosts import AllHosts, total
from dpty.api.results import Request
from dpty.checks import visible
from dpty.console import listing, table
from dpty.console.output import complain, write
from dpty.console.status import show as show_status

if TYPE_CHECKING:
    from dpty.api.search import Match

T = TypeVar("T")
_GATHER_SECONDS = 1.0


class Report:
    """For one command. Each method returns its exit status."""

    def __init__(self) -> None:
        self._hosts, self._status = AllHosts(on_problem=self._complain), 0

    def _complain(self, problem: str) -> None:
        self._status = 1
        complain(problem)

    def sessions(self, as_json: bool, quiet: bool, **filters: Any) -> int:
        is_filtered, has_shown = any(filters.values()), False
        for infos in self._in_batches(self._hosts.lists(**filters), is_whole=as_json or not (quiet or os.isatty(1))):
            listing.show_sessions(infos, as_json, quiet, is_filtered=is_filtered)
            has_shown = True
        if not has_shown:
            listing.show_sessions([], as_json, quiet, is_filtered=is_filtered)
        return self._status

    def status(self, as_json: bool) -> int:
        by_host = self._hosts.status_by_host()
        if as_json:
            hosts = [{"host": host, **counts} for host, counts in by_host.items()]
            write(json.dumps({**total(by_host.values()), "hosts": hosts}) + "\n")
        else:
            show_status(total(by_host.values()), as_json=False)
        return self._status

    def requests(self, as_json: bool) -> int:
        if as_json:
            write(json.dumps([vars(each) for each in self._hosts.requests()]) + "\n")
            return self._status
        names: dict[str, str | None] = {}

        def ask(client: Client) -> list[Request]:
            if found := client.requests():
                names.update({table.on_host(client.host, info.id): info.name for info in client.list(attention=True)})
            return found

        for found in self._in_batches(self._hosts.each_at_once(ask), is_whole=not os.isatty(1)):
            write(table.requests(found, names))
        return self._status

    def events(self, follow: bool, as_json: bool) -> int:
        with closing(self._hosts.events(follow=follow)) as found:
            for event in found:
                listing.show_event(event, as_json)
        return self._status

    def grep(self, regex: str, *, as_json: bool, **query: Any) -> int:
        """As without --all-hosts, the status says only whether anything matched."""
        has_found = False
        with closing(self._hosts.grep(regex, breaks=not as_json, **query)) as found:
            for match in found:
                if has_found or match.source != "break":
                    write((json.dumps(vars(match)) if as_json else _line(match)) + "\n")
                    has_found = True
        return int(not has_found)

    def _in_batches(self, answers: Iterable[tuple[str | None, list[T]]], *, is_whole: bool) -> Iterator[list[T]]:
        """What has come is not kept waiting for a slow host, unless a script needs it whole. No batch is empty."""
        arrived: dict[str | None, list[T]] = {}
        order = (None, *self._hosts.hosts)
        for answer in answers if is_whole else _with_ticks(answers):
            if answer:
                arrived[answer[0]] = answer[1]
            elif batch := [item for host in order for item in arrived.pop(host, ())]:
                yield batch
        if batch := [item for host in order for item in arrived.pop(host, ())]:
            yield batch


def _with_ticks(items: Iterable[T]) -> Iterator[T | None]:
    """With a None each second."""
    passed: queue.SimpleQueue[list[T] | Exception] = queue.SimpleQueue()

    def pass_on() -> None:
        try:
            for item in items:
                passed.put([item])
            passed.put([])
        except Exception as error:
            passed.put(error)

    threading.Thread(target=pass_on, daemon=True).start()
    tick_at = time.monotonic() + _GATHER_SECONDS
    while True:
        try:
            if isinstance(got := passed.get(timeout=max(0, tick_at - time.monotonic())), Exception):
                raise got
            if not got:
                return
            yield got[0]
        except queue.Empty:
            yield None
            tick_at = time.monotonic() + _GATHER_SECONDS


def _line(match: Match) -> str:
    if match.source == "break":
        return "--"
    mark = "-" if match.context else ":"
    when = table.local(match.time).replace(" ", "T") or "-"
    text = "\t".join(map(visible, match.line.split("\t")))
    return mark.join((visible(table.on_host(match.host, match.name)), when, text))
