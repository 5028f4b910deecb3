"""The far side's traffic: between ssh, at this process's own streams, and a pseudo-terminal that a keeper has."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Callable

from dpty.protocol import ProtocolError
from dpty.remote import wire
from dpty.remote.backlog import HOLD_SECONDS, Backlog
from dpty.remote.tap import Tap
from dpty.system import terminal
from dpty.values import Frozen

_SILENT_SECONDS = 5.0  # longer than the client's patience, so that a hiccup costs no repaint
_INSIST_SECONDS = 0.01
_READ_BYTES = 256 * 1024


class Line:
    """Frames over two descriptors. Nothing waits but `receive`."""

    def __init__(self, source: int, sink: int) -> None:
        self.source, self.sink, self.unwritten = source, sink, bytearray()
        self.is_closed = False
        self.sent_at = self.heard_at = time.monotonic()
        self._decoder = wire.Decoder()

    def send(self, message: Frozen, body: bytes = b"") -> None:
        self.unwritten += wire.encode(message, body)
        self.sent_at = time.monotonic()
        self.flush()

    def flush(self) -> None:
        try:
            while self.unwritten:
                del self.unwritten[: os.write(self.sink, self.unwritten)]
        except BlockingIOError:
            pass
        except OSError:
            self.unwritten.clear()  # reading will find out why

    def read(self) -> None:
        try:
            self.feed(os.read(self.source, _READ_BYTES))
        except BlockingIOError:
            pass
        except OSError:
            self.is_closed = True

    def feed(self, data: bytes) -> None:
        self._decoder.feed(data)
        self.heard_at, self.is_closed = time.monotonic(), not data

    def next(self) -> tuple[Frozen, bytes] | None:
        return self._decoder.next()

    def await_hello(self, seconds: float) -> wire.Hello | None:
        deadline = time.monotonic() + seconds
        while not self.is_closed and (left := deadline - time.monotonic()) > 0:
            if frame := self.next():
                if isinstance(frame[0], wire.Hello):
                    return frame[0]
            else:
                select.select([self.source], [self.sink] if self.unwritten else [], [], left)
                self.flush()
                self.read()
        return None


class Pump:
    """`run` has a thread of its own, and the visit has another, from which it calls `tell` and at last `end`.

    `recall` asks the visit to take the terminal back from the keeper, and is told whether that is only for now.
    """

    def __init__(
        self,
        line: Line,
        tap: Tap,
        wanted: int,
        backlog: Backlog,
        typed: int,
        keys: bytes,
        recall: Callable[[bool], None],
        on_resize: Callable[[], None],
    ) -> None:
        self._line, self._wanted, self._recall, self._on_resize = line, wanted, recall, on_resize
        self._tap, self._master = tap, tap.master
        self.backlog, self.typed, self.keys = backlog, typed, bytearray(keys)
        self.is_lost = self.is_superseded = self.is_hung_up = self.is_done = False
        self._is_leaving = self._is_over = self._has_said_so = False
        self._news: list[Frozen] = []
        self._ended: wire.Ended | None = None
        self._told_typed = 0
        self._woken, self._wake = os.pipe()

    def tell(self, message: Frozen) -> None:
        self._news.append(message)
        os.write(self._wake, b".")

    def end(self, ended: wire.Ended | None) -> None:
        """The keeper has written its last."""
        self._ended, self._is_over = ended, True
        os.write(self._wake, b".")

    def hang_up(self) -> None:
        """As if another connection had come for the visit."""
        self.is_hung_up = True
        os.write(self._wake, b".")

    def close(self) -> None:
        os.close(self._woken)
        os.close(self._wake)

    def run(self) -> None:
        self._line.heard_at = time.monotonic()
        while not self.is_done:
            is_over = self._is_over
            if is_over:
                while data := self._tap.read(_READ_BYTES, with_terminal=True):
                    self.backlog.data += data
                if self.is_lost or not self._ended:
                    return
            elif self.is_lost or self._is_leaving:
                self._recall(not self._is_leaving)  # again and again, since it listens only once it has a keeper
            if not self.is_lost:
                self._speak(self._ended if is_over else None)
            self._wait()

    def _speak(self, ended: wire.Ended | None) -> None:
        line, now = self._line, time.monotonic()
        while self._news:
            line.send(self._news.pop(0))
        while taken := self.backlog.take(now):
            self._send_output(*taken)
        if ended and not (self.backlog.unsent or self._has_said_so):
            self._has_said_so = True
            line.send(ended)
        is_pasting = self.typed - len(self.keys) >= self._told_typed + wire.TIMED_BYTES
        if is_pasting or now >= line.sent_at + wire.BEAT_SECONDS:
            self._send_output(b"", False)

    def _send_output(self, body: bytes, is_packed: bool) -> None:
        self._told_typed = self.typed - len(self.keys)
        is_level = self._tap.is_dry and not self.backlog.unsent
        level_at = int(time.time()) if is_level else None
        self._line.send(wire.Output(typed=self._told_typed, is_packed=is_packed, level_at=level_at), body)

    def _wait(self) -> None:
        line, is_parting = self._line, self.is_lost or self._is_leaving
        room = _READ_BYTES if is_parting else self.backlog.room
        now = time.monotonic()
        rest = self._tap.rests_until - now
        readers = [
            self._woken,
            *(self._tap.fds if room and rest <= 0 else []),
            *([] if self.is_lost else [line.source, self._wanted]),
        ]
        writers = (
            []
            if self.is_lost
            else [fd for fd, data in ((line.sink, line.unwritten), (self._master, self.keys)) if data]
        )
        pause = HOLD_SECONDS if self.backlog.held_since else line.sent_at + wire.BEAT_SECONDS - now
        pause = min(pause, rest) if rest > 0 else pause
        readable, writable, _ = select.select(readers, writers, [], _INSIST_SECONDS if is_parting else max(0, pause))
        if not {*readable}.isdisjoint(self._tap.fds):
            self.backlog.data += self._tap.read(room, with_terminal=self._master in readable)
        if self._woken in readable:
            os.read(self._woken, 64)
        if line.source in readable:
            line.read()
        if writable:
            line.flush()
        if not self.is_lost:
            self._listen()
        self.is_superseded |= self.is_hung_up or self._wanted in readable
        self.is_lost |= self.is_superseded or line.is_closed or time.monotonic() > line.heard_at + _SILENT_SECONDS

    def _listen(self) -> None:
        try:
            while not self.is_done and (frame := self._line.next()):
                self._hear(*frame)
        except ProtocolError:
            self._line.is_closed = True
        try:
            del self.keys[: os.write(self._master, self.keys) if self.keys else 0]
        except BlockingIOError:
            pass

    def _hear(self, message: Frozen, body: bytes) -> None:
        match message:
            case wire.Keys(at=at):
                fresh = body[max(0, self.typed - at) :]
                self.keys += fresh
                self.typed += len(fresh)
            case wire.Got():
                self.backlog.acknowledge(message.received, time.monotonic(), is_prompt=message.is_prompt)
                self._tap.hold(self.backlog.window // 2)
            case wire.Size(size=size):
                terminal.set_size(self._master, size)
                self._on_resize()
            case wire.Leave():
                self._is_leaving = True
            case wire.Done():
                self.is_done = self._has_said_so
