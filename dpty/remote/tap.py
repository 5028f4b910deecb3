"""Where a bridge gets a session's output: a FIFO that the keeper writes, and the pseudo-terminal.

A terminal passes 4 kB at a time, with two wake-ups for each, so a keeper that can writes to the FIFO instead. The
terminal has what the bridge itself writes after a keeper has gone, and all that an older keeper writes.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import time

from dpty.remote import wire

_LEAST_BYTES, _MOST_BYTES = 16 * 1024, 512 * 1024  # waiting in the FIFO, ahead of the answer to Ctrl-C
_GATHER_SECONDS = 0.001


class Tap:
    """Owns the FIFO's descriptor, and not the terminal's."""

    def __init__(self, fifo: int, master: int) -> None:
        self._fifo, self.master, self._size = fifo, master, 0
        self.rests_until = 0.0  # in a flood, one large read costs far less than many small ones
        self.is_dry = False  # at the last read
        self.hold(0)

    @property
    def fds(self) -> list[int]:
        return [self._fifo, self.master]

    def hold(self, most: int) -> None:
        """Have no more than about this much wait in the FIFO."""
        size = 1 << min(max(most, _LEAST_BYTES), _MOST_BYTES).bit_length() - 1
        if size != self._size and resize_pipe(self._fifo, size):
            self._size = size

    def read(self, most: int, *, with_terminal: bool) -> bytes:
        """`with_terminal` only if that was seen to be readable, since all of the FIFO must come before it."""
        data = _read(self._fifo, most)
        if wire.TIMED_BYTES <= len(data) < min(most, self._size // 2):
            self.rests_until = time.monotonic() + _GATHER_SECONDS
        while with_terminal and len(data) < most:
            data += (piece := _read(self.master, most - len(data)))
            with_terminal = len(piece) >= wire.TIMED_BYTES
        self.is_dry = len(data) < min(most, _LEAST_BYTES // 2)
        return data

    def await_terminal(self) -> None:
        """Before a keeper is given the FIFO, until another thread has read all that was written to the terminal."""
        while select.select([self.master], [], [], 0)[0]:
            time.sleep(_GATHER_SECONDS)

    def close(self) -> None:
        os.close(self._fifo)


def resize_pipe(fd: int, size: int) -> bool:
    """Only Linux can, and not if the pipe is fuller than that or the user has many."""
    with contextlib.suppress(OSError):
        return hasattr(fcntl, "F_SETPIPE_SZ") and bool(fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, size))
    return False


def _read(fd: int, most: int) -> bytes:
    try:
        return os.read(fd, most)
    except BlockingIOError:
        return b""
