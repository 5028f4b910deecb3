"""The keeper's one event loop, its timers, and writing through it without blocking.

With nothing to do and no timer set, it sleeps for ever. It uses select(), the one call that accepts terminals on both
Linux and macOS; a keeper has few descriptors.
"""

from __future__ import annotations

import os
import signal
import time
from collections import deque
from select import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Callback = Callable[[], object]


STALL_SECONDS = 0.9
_PIECE = 64 * 1024


class Loop:
    def __init__(self, on_fault: Callable[[Exception], object]) -> None:
        self.on_fault = on_fault
        self.readers: dict[int, Callback] = {}
        self.writers: dict[int, Callback] = {}
        self.backlogged: set[Outlet] = set()
        self.timers: dict[Timer, float] = {}
        self.running = True
        self._handlers: dict[int, Callback] = {}
        self._from_threads: deque[Callback] = deque()
        self._woken, self._wake = os.pipe()  # carries signals' numbers, and a zero from a thread
        os.set_blocking(self._woken, False)
        os.set_blocking(self._wake, False)
        self.readers[self._woken] = self._on_woken
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)

    def from_thread(self, callback: Callable[..., object], *arguments: object) -> None:
        """The only method that another thread may call."""
        self._from_threads.append(lambda: callback(*arguments))
        try:
            os.write(self._wake, b"\0")
        except BlockingIOError:
            pass  # it has enough to wake it

    def contain(self, callback: Callback) -> None:
        try:
            callback()
        except Exception as error:
            self.on_fault(error)

    def on_signal(self, number: int, callback: Callback) -> None:
        self._handlers[number] = callback
        signal.signal(number, lambda *_: None)

    def forget(self, fd: int) -> None:
        self.readers.pop(fd, None)
        self.writers.pop(fd, None)

    def has_input(self) -> bool:
        return bool(select(self.readers, (), (), 0)[0])

    def run(self) -> None:
        while self.running:
            try:
                self._run()
            except Exception as error:  # the program must outlive any fault of ours
                self.on_fault(error)
                time.sleep(0.02)  # in case it recurs

    def _run(self) -> None:
        readers, writers, timers, now = self.readers, self.writers, self.timers, time.monotonic
        while self.running:
            timeout = None
            if timers and (timeout := min(timers.values()) - now()) <= 0:
                timer = min(timers, key=timers.__getitem__)
                del timers[timer]
                timer.callback()
                timeout = 0
            readable, writable, _ = select(readers, writers, (), timeout)
            for fd in readable:
                if callback := readers.get(fd):  # an earlier callback may have removed it
                    callback()
            for fd in writable:
                if callback := writers.get(fd):
                    callback()

    def _on_woken(self) -> None:
        # In number order, so that a shutdown's SIGTERM comes before the SIGCHLD that it caused.
        for number in sorted(set(os.read(self._woken, 4096))):
            if number in self._handlers:
                self.contain(self._handlers[number])
        for _ in range(len(self._from_threads)):
            self.contain(self._from_threads.popleft())


class Timer:
    def __init__(self, loop: Loop, callback: Callback) -> None:
        self._timers, self.callback = loop.timers, callback

    @property
    def is_set(self) -> bool:
        return self in self._timers

    def hasten(self, seconds: float) -> None:
        """Fire at once if it is due within this long."""
        if self._timers.get(self, float("inf")) < (now := time.monotonic()) + seconds:
            self._timers[self] = now

    def start(self, seconds: float) -> None:
        self._timers[self] = time.monotonic() + seconds

    def within(self, seconds: float) -> None:
        """Fire in this long, or sooner if already set to."""
        due = time.monotonic() + seconds
        if due < self._timers.get(self, due + 1):
            self._timers[self] = due

    def cancel(self) -> None:
        self._timers.pop(self, None)


class Outlet:
    """Does not own the descriptor. Calls `on_change` after the backlog starts, shrinks, stalls or breaks."""

    def __init__(self, loop: Loop, fd: int, on_change: Callback) -> None:
        self._loop, self.fd, self._on_change = loop, fd, on_change
        self._backlog: deque[memoryview] = deque()
        self._stall = Timer(loop, self._on_stall)
        self.size = 0
        self.stalled = False  # it has taken nothing for `STALL_SECONDS`
        self.broken = False

    def write(self, data: bytes) -> None:
        written = 0
        if not self.size:
            written = self._try(data)
            if written == len(data) or self.broken:
                return
            self._loop.writers[self.fd] = self._flush
            self._loop.backlogged.add(self)
            self._stall.start(STALL_SECONDS)
        if len(data) > written:
            self._backlog.append(memoryview(data)[written:])
            self.size += len(data) - written
            self._on_change()

    @property
    def backlog(self) -> bytes:
        return b"".join(self._backlog)

    def replace_backlog(self, data: bytes) -> None:
        self._backlog, self.size = deque([memoryview(data)]), len(data)

    def discard(self) -> None:
        """Drop the backlog, and go on."""
        self._settle()

    def close(self) -> None:
        self._settle()
        self.broken = True

    def _try(self, data: bytes | memoryview) -> int:
        try:
            return 0 if self.broken else os.write(self.fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            self.close()
            Timer(self._loop, self._on_change).start(0)  # later, since the caller does not expect a callback
            return 0

    def _flush(self) -> bool:
        before = self.size
        while self._backlog and before - self.size < 4 * _PIECE and (written := self._try(self._backlog[0][:_PIECE])):
            self.size -= written
            if rest := self._backlog.popleft()[written:]:
                self._backlog.appendleft(rest)
        if self.size == before:
            return False
        self.stalled = False
        self._stall.start(STALL_SECONDS)
        if not self.size:
            self._settle()
        self._on_change()
        return True

    def _on_stall(self) -> None:
        if not self._flush():  # a slow reader may have made room without enough to wake us
            self.stalled = True
            self._on_change()

    def _settle(self) -> None:
        if not self.broken:
            self._loop.writers.pop(self.fd, None)
        self._loop.backlogged.discard(self)
        self._backlog.clear()
        self._stall.cancel()
        self.size, self.stalled = 0, False
