"""Bytes that have been written to a pipe, socket or terminal and not yet read."""

from __future__ import annotations

import fcntl
import os
import select
import stat
import struct
import sys
import termios
import time

_CHECK_SECONDS = 0.25
_LOCAL_MODES = 3


def untaken(fd: int) -> int | None:
    """No fewer than the bytes that have been written and not read. None if that can no longer be told.

    A file or a terminal counts as taking everything at once.
    """
    facts = os.fstat(fd)
    is_pipe = stat.S_ISFIFO(facts.st_mode)
    if not (is_pipe or stat.S_ISSOCK(facts.st_mode)):
        return 0
    if sys.platform != "linux":  # macOS gives a pipe's count as its size, and keeps none at a socket's sending end
        return None if is_reader_gone(fd) else facts.st_size if is_pipe else 0
    if is_pipe:
        return _count(fd, termios.FIONREAD)
    count = _count(fd, termios.TIOCOUTQ)
    # A socket that is closed with bytes unread throws them away, and leaves an error, which a read would clear.
    events = _events(fd)
    is_doubtful = events & select.POLLERR or (events & select.POLLHUP and os.path.samestat(facts, os.fstat(0)))
    return None if is_doubtful else count


def is_reader_gone(fd: int) -> bool:
    return bool(_events(fd) & (select.POLLERR | select.POLLHUP))


def await_reader_gone(fd: int) -> None:
    while not is_reader_gone(fd):
        if sys.platform == "linux":
            _events(fd, 0, None)
        else:  # where a poll for no events reports nothing, not even a hang-up
            time.sleep(_CHECK_SECONDS)


def unread_input(tty: int) -> int:
    select.select((tty,), (), (), 0)  # Linux counts what has just been written only once it has been polled
    return _count(tty, termios.FIONREAD)


def is_being_read(tty: str) -> bool:
    """Whether a process waits in `read`. Linux then refuses a second reader, even one that asks for nothing."""
    try:
        fd = os.open(tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            os.read(fd, 0)
        finally:
            os.close(fd)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def interrupt_discards_input(tty: int) -> bool:
    modes = termios.tcgetattr(tty)[_LOCAL_MODES]
    return bool(modes & termios.ISIG and not modes & termios.NOFLSH)


def discard_input(tty: int) -> None:
    termios.tcflush(tty, termios.TCIFLUSH)


def _count(fd: int, request: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(fd, request, bytes(4)))[0])


def _events(fd: int, wanted: int = select.POLLOUT, timeout: int | None = 0) -> int:
    poller = select.poll()
    poller.register(fd, wanted)
    return sum(events for _, events in poller.poll(timeout))
