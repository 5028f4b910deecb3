"""Writing to a descriptor without ever blocking."""

from __future__ import annotations

import os
from collections import deque

from dpty.keeper.loop import Timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.loop import Callback, Loop

STALL_SECONDS = 0.9
_PIECE = 64 * 1024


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

    def replace_backlog(self, data: bytes) -> None:
        self._backlog, self.size = deque([memoryview(data)]), len(data)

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
            Timer(self._loop, self._on_change).start(0)  # not now: the writer may be in mid-thought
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
