"""The keeper's one event loop. With nothing to do and no timer set, it sleeps for ever.

It uses select(), the one call that accepts terminals on both Linux and macOS; a keeper has few descriptors.
"""

from __future__ import annotations

import os
import signal
import time
from select import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.outlet import Outlet

    Callback = Callable[[], object]


class Loop:
    def __init__(self) -> None:
        self.readers: dict[int, Callback] = {}
        self.writers: dict[int, Callback] = {}
        self.backlogged: set[Outlet] = set()
        self.timers: dict[Timer, float] = {}
        self.on_fault: Callable[[Exception], object] = lambda _error: None
        self.running = True
        self._handlers: dict[int, Callback] = {}
        self._signals = self.wake_pipe(self._on_signals)
        signal.set_wakeup_fd(self._signals[1], warn_on_full_buffer=False)

    def wake_pipe(self, callback: Callback) -> tuple[int, int]:
        ends = os.pipe()
        for fd in ends:
            os.set_blocking(fd, False)
        self.readers[ends[0]] = callback
        return ends

    def on_signal(self, number: int, callback: Callback) -> None:
        self._handlers[number] = callback
        signal.signal(number, lambda *_: None)

    def forget(self, fd: int) -> None:
        self.readers.pop(fd, None)
        self.writers.pop(fd, None)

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

    def _on_signals(self) -> None:
        # In number order, so that a shutdown's SIGTERM comes before the SIGCHLD that it caused.
        for number in sorted(set(os.read(self._signals[0], 4096))):
            if number in self._handlers:
                self._handlers[number]()


class Timer:
    def __init__(self, loop: Loop, callback: Callback) -> None:
        self._timers, self.callback = loop.timers, callback

    @property
    def is_set(self) -> bool:
        return self in self._timers

    def start(self, seconds: float) -> None:
        self._timers[self] = time.monotonic() + seconds

    def within(self, seconds: float) -> None:
        """Fire in this long, or sooner if already set to."""
        due = time.monotonic() + seconds
        if due < self._timers.get(self, due + 1):
            self._timers[self] = due

    def cancel(self) -> None:
        self._timers.pop(self, None)
