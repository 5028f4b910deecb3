"""A job: one command, or one call of the API, that runs on another host while connections come and go.

This is the near end, and `warden` the far one. A job is started once and then only rejoined, so nothing is done twice.
"""

from __future__ import annotations

import _thread
import json
import os
import select
import time
from collections.abc import Callable, Generator, Mapping, Sequence

from dpty import protocol
from dpty.errors import DptyError, HostRefused, HostUnreachable, TimedOut
from dpty.remote import sharing, ssh, stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.remote.repeats import Events, Log

_SILENT_SECONDS = 3.5
_PATIENCE_SECONDS = 30.0  # with an outage, for a job that would soon have ended
_LASTING_SECONDS = 24 * 3600.0
_GRACE_SECONDS = 4.0  # beyond a job's own time limit, for the host to say what came of it
_TURN_SECONDS = 0.1
_DIFFERS = "the log there now differs from what was printed"
_BYE = protocol.encode({"kind": stream.BYE})
_TERMINAL = _thread.allocate_lock()  # two that prompted at once could send one host the other's password


class Route:
    """How to reach a host. `timeout` is how long it may be silent, and `on_outage` hears of that, then None."""

    def __init__(
        self,
        home: str,
        host: str,
        *,
        prompts: bool,
        timeout: float | None = None,
        on_outage: Callable[[str | None], object] | None = None,
        on_notice: Callable[[bytes], object] | None = None,
    ) -> None:
        self.home, self.host, self.prompts, self.timeout = home, host, prompts, timeout
        self.on_outage, self.on_notice = on_outage or (lambda _: None), on_notice
        self.jobs: set[Job] = set()
        self.is_closed = False

    def twin(self) -> Route:
        """One that can be closed alone."""
        return Route(self.home, self.host, prompts=self.prompts, timeout=self.timeout, on_outage=self.on_outage)

    def close(self) -> None:
        """From any thread."""
        self.is_closed = True
        for job in [*self.jobs]:
            job.close()


class Job:
    """`order` is for `warden.Order`. Its input is `data`, or else what `source` gives.

    One that `lasts` waits a day for the host to come back. One that `only_reads` cannot answer a request, which saves
    finding out who is asking. `limit` is the job's own time limit, which must hold in an outage too. One that
    `starts_over` does so if the host has lost it before it has said anything, as in a reboot. So does one with
    `repeats`, at any time. The host then gives any of `sessions` that are lost time to be resumed.
    """

    def __init__(
        self,
        route: Route,
        order: Mapping[str, object],
        *,
        data: bytes = b"",
        source: int | None = None,
        lasts: bool = False,
        only_reads: bool = False,
        starts_over: bool = False,
        repeats: Events | Log | None = None,
        sessions: Sequence[str] = (),
        limit: float | None = None,
        is_cancelled: Callable[[], bool] = bool,
    ) -> None:
        self.status: int | None = None
        self._route, self._source, self._limit, self._is_cancelled = route, source, limit, is_cancelled
        self._only_reads, self._starts_over, self._has_started_over = only_reads, starts_over, False
        self._repeats, self._sessions = repeats, sessions
        self._patience = _LASTING_SECONDS if lasts else route.timeout or _PATIENCE_SECONDS
        self._channel: ssh.Channel | None = None
        self._lock = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]
        self._heard_at = time.monotonic()
        self._deadline = float("inf") if limit is None else self._heard_at + limit + _GRACE_SECONDS
        self._is_live = False
        self._order = {**order, "host": route.host, "patience": self._patience + _SILENT_SECONDS, "lasts": lasts}
        self._data = data
        self._begin()

    def _begin(self) -> None:
        self._id, self._stream, data = os.urandom(8).hex(), stream.Stream(), self._data
        self._stream.send(stream.START, json.dumps(self._order).encode())
        for at in range(0, len(data), stream.PIECE_BYTES):
            self._stream.send(stream.INPUT, data[at : at + stream.PIECE_BYTES])
        if self._source is None:
            self._stream.send(stream.INPUT)

    def run(self) -> Generator[tuple[str, bytes], None, None]:
        """Gives pieces of OUTPUT and ERRORS. Then `status` is set. Closing it, or any exception, ends the job."""
        self._route.jobs.add(self)
        try:
            with self._lock:
                self._connect_first()
            self._deadline = max(self._deadline, time.monotonic() + (self._limit or 0) + _GRACE_SECONDS)
            while self.status is None:
                with self._lock:
                    self._check()
                    pieces = self._turn() if self._channel else self._reconnect()
                yield from pieces
        except protocol.ProtocolError as error:
            raise HostRefused(
                f"{self._route.host}: its answer makes no sense ({error}); reinstall dpty there"
            ) from None
        finally:
            self.close()

    def close(self) -> None:
        with self._lock:
            self._route.jobs.discard(self)
            if channel := self._channel:
                self._stream.unsent += _BYE
                self._write(channel)
                channel.close(gently=True)
                self._channel = None

    def _check(self) -> None:
        if self._route.is_closed or self._is_cancelled():
            raise Cancelled(f"{self._route.host}: the client has been closed; make another")
        if time.monotonic() > self._deadline and (self._has_started_over or not self._is_live):
            raise TimedOut(f"timed out after {self._limit:g} s, with no answer from {self._route.host}")

    def _connect_first(self) -> None:
        route = self._route
        if route.prompts and _TERMINAL.acquire(blocking=False):
            try:
                self._connect(True, route.timeout, is_new=True)
            finally:
                _TERMINAL.release()
        else:
            self._connect_quietly_if_possible(route.timeout, is_new=True)

    def _connect_quietly_if_possible(self, timeout: float | None, *, is_new: bool) -> None:
        try:
            self._connect(False, timeout, is_new=is_new)
        except HostRefused:
            if not self._route.prompts:
                raise
            with _TERMINAL:
                self._connect(True, self._route.timeout, is_new=is_new)

    def _connect(self, prompts: bool, timeout: float | None, *, is_new: bool = False) -> None:
        route, caller = self._route, None
        if not self._only_reads:
            from dpty.store import origin

            caller = origin.for_host(route.home)
        self._stream.start_over()
        unsent = stream.hello(self._id, is_new=is_new) + self._stream.unsent
        self._channel = sharing.connect(
            route.home,
            route.host,
            ["_job"],
            unsent[: sharing.REQUEST_BYTES],
            prompts=prompts,
            timeout=timeout,
            caller=caller,
            on_notice=route.on_notice,
            parting=_BYE if len(unsent) <= sharing.REQUEST_BYTES else b"",  # nothing starts on part of an order
            check=self._check,
        )
        self._stream.unsent, self._heard_at = bytearray(unsent[sharing.REQUEST_BYTES :]), time.monotonic()
        self._is_live = True

    def _turn(self) -> list[tuple[str, bytes]]:
        channel = self._channel
        assert channel
        self._write(channel)
        data = channel.read()
        if data is None and time.monotonic() - self._heard_at < min(_SILENT_SECONDS, self._patience):
            self._wait(channel)
            return []
        if not data:
            channel.close()
            self._channel, self._is_live = None, False
            return []
        had, pieces = self._stream.received, []
        self._heard_at = time.monotonic()
        for kind, body in self._stream.receive(data):
            if kind == stream.LOST:
                self._start_over(channel)
                return []
            if kind == stream.EXIT:
                self.status = body[0] if body else 1
                if not self.status and self._repeats and self._repeats.is_behind:
                    raise self._lost(_DIFFERS)
            elif kind in (stream.OUTPUT, stream.ERRORS):
                self._starts_over = False
                new = self._repeats.new_in(body) if self._repeats and kind == stream.OUTPUT else body
                if new is None:
                    raise self._lost(_DIFFERS)
                pieces += [(kind, new)] if new else []
        if self._stream.received > had and len(self._stream.unsent) < 64 * stream.PIECE_BYTES:
            self._stream.send_receipt()
        return pieces

    def _start_over(self, channel: ssh.Channel) -> None:
        if not (self._repeats.start_over() if self._repeats else self._starts_over):
            raise self._lost("it cannot go on from where it was")
        channel.close()
        self._channel, self._has_started_over = None, True
        self._order["awaited"] = [*self._sessions]
        self._begin()
        time.sleep(_TURN_SECONDS)
        self._connect_quietly_if_possible(self._route.timeout, is_new=True)

    def _lost(self, why: str) -> HostUnreachable:
        host = self._route.host
        return HostUnreachable(
            f"{host} no longer has this command, as after a reboot, and {why}; see dpty -H {host} events"
        )

    def _write(self, channel: ssh.Channel) -> None:
        if unsent := self._stream.unsent:
            try:
                del unsent[: os.write(channel.stdin, unsent)]
            except BlockingIOError:
                pass

    def _wait(self, channel: ssh.Channel) -> None:
        poller = select.poll()
        for fd in channel.fds:
            poller.register(fd, select.POLLIN)
        if self._stream.unsent:
            poller.register(channel.stdin, select.POLLOUT)
        if self._source is not None and self._stream.has_room:
            poller.register(self._source, select.POLLIN)
        if self._source in dict(poller.poll(_TURN_SECONDS * 1000)) and self._source is not None:
            data = os.read(self._source, stream.PIECE_BYTES)
            self._stream.send(stream.INPUT, data)
            self._source = self._source if data else None

    def _reconnect(self) -> list[tuple[str, bytes]]:
        """An attempt that was made while the link was down may hang, so the first ones get little time."""
        route, allowed, pause = self._route, 2.0, 0.1
        route.on_outage(f"{route.host} does not answer; trying again")
        while (left := self._heard_at + self._patience - time.monotonic()) > 0:
            try:
                self._connect_quietly_if_possible(min(allowed, left), is_new=False)
                route.on_outage(None)
                return []
            except HostUnreachable:
                until = time.monotonic() + min(pause, left)
                while time.monotonic() < until:
                    self._check()
                    time.sleep(_TURN_SECONDS)
                allowed, pause = min(allowed * 1.5, 20), min(pause * 1.5, 10)
        raise HostUnreachable(f"{route.host} stopped answering, so what it did is unknown; see whether ssh to it works")


class Cancelled(DptyError):
    """Another thread ended the job."""
