"""The program's latest output, in memory that the holder keeps, so that what a killed keeper had read is not lost.

It is a header and a ring in an anonymous file. The file's position is the only count of what has been written: the
kernel moves it in the same step as the bytes, and it outlives us in the holder's copy of the descriptor. An offset of
the journal is at that offset, modulo the ring's size.
"""

from __future__ import annotations

import os
import sys

from dpty.limits import MIB

_HEADER_BYTES, _RING_BYTES = 4096, 2 * MIB  # more than is ever on its way to the journal
_RECORDED, _BEHIND, _SENDING = 0, 8, 16
UNKNOWN = -1


class Spool:
    """A write that fails empties it for good, so that nobody is ever given a ring with a hole in it."""

    def __init__(self, fd: int | None) -> None:
        self.fd = _anonymous_file() if fd is None else fd
        self._room = 0
        self._works = True

    # For the next keeper

    @property
    def recorded(self) -> int | None:
        """How far the output has been journaled, shown to the model and answered."""
        return self._read(_RECORDED)

    @property
    def behind(self) -> int:
        """How much of the output the attached terminal has yet to be sent."""
        return UNKNOWN if (count := self._read(_BEHIND)) is None else count

    @property
    def sending(self) -> tuple[int, int]:
        """The pipe client that last sent a numbered line, and twice that number, less one until it was all written."""
        return divmod(self._read(_SENDING) or 0, 1 << 40)

    def since(self, start: int, end: int | None = None) -> bytes:
        first = start % _RING_BYTES
        size = (os.lseek(self.fd, 0, os.SEEK_CUR) - _HEADER_BYTES - first) % _RING_BYTES if end is None else end - start
        data = os.pread(self.fd, max(0, min(size, _RING_BYTES - first)), _HEADER_BYTES + first)
        return data + os.pread(self.fd, max(0, size - len(data)), _HEADER_BYTES)

    # For this one

    def start_at(self, offset: int) -> None:
        self._room = _RING_BYTES - offset % _RING_BYTES
        os.lseek(self.fd, _HEADER_BYTES + offset % _RING_BYTES, os.SEEK_SET)

    def note_recorded(self, offset: int) -> None:
        self._note(_RECORDED, offset)

    def note_behind(self, count: int) -> None:
        self._note(_BEHIND, count)

    def note_sending(self, sender: int, progress: int) -> None:
        self._note(_SENDING, (sender << 40) + progress)

    def write(self, data: bytes) -> None:
        try:
            while self._works and len(data) >= self._room:
                data = data[os.write(self.fd, data[: self._room]) :]
                self.start_at(0)
            if self._works:
                self._room -= os.write(self.fd, data)
        except OSError:
            self._give_up()

    def draw(self, pipe: int, most: int) -> bytes:
        """Read a pipe by way of the ring. On Linux that is one step, so no kill can fall between the two."""
        if sys.platform == "linux" and self._works:
            try:
                count = os.splice(pipe, self.fd, min(most, self._room), flags=os.SPLICE_F_NONBLOCK)
                data = os.pread(self.fd, count, _HEADER_BYTES + _RING_BYTES - self._room)
                self._room -= count
                if not self._room:
                    self.start_at(0)
                return data
            except BlockingIOError:
                raise
            except OSError:
                self._give_up()
        self.write(data := os.read(pipe, most))
        return data

    def shrink(self) -> None:
        """Give the ring's memory back. All of it must have been recorded."""
        if self._works and self.behind <= 0 and os.fstat(self.fd).st_size > _HEADER_BYTES:
            os.ftruncate(self.fd, _HEADER_BYTES)

    def _read(self, field: int) -> int | None:
        data = os.pread(self.fd, 8, field)
        return int.from_bytes(data, signed=True) if len(data) == 8 else None

    def _note(self, field: int, value: int) -> None:
        try:
            if self._works:
                os.pwrite(self.fd, value.to_bytes(8, signed=True), field)
        except OSError:
            self._give_up()

    def _give_up(self) -> None:
        self._works = False
        os.ftruncate(self.fd, 0)


def _anonymous_file() -> int:
    if sys.platform == "linux":
        return os.memfd_create("dpty-output")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
