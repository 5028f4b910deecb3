"""Writing to stdout and stderr. A closed pipe ends the command quietly."""

from __future__ import annotations

import os
import select
import stat
import sys

from dpty.checks import visible
from dpty.errors import DptyError, TimedOut

CLOSED_PIPE = 141  # as if by SIGPIPE
_TIMED_OUT, _CANNOT_BE_DONE = 124, 125


def write(data: bytes | str, fd: int = 1) -> None:
    view = memoryview(data.encode(errors="surrogateescape") if isinstance(data, str) else data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # another program left the shared description non-blocking
            select.select((), (fd,), ())
        except BrokenPipeError:
            raise SystemExit(CLOSED_PIPE) from None


def takes_files() -> bool:
    """Whether `write_file` works here: Linux can lend a file's pages to a pipe, with no copy."""
    return sys.platform == "linux" and stat.S_ISFIFO(os.fstat(1).st_mode) and os.get_blocking(1)


def write_file(fd: int, size: int) -> None:
    at = 0
    try:
        while at < size and (sent := os.sendfile(1, fd, at, size - at)):
            at += sent
    except BrokenPipeError:
        raise SystemExit(CLOSED_PIPE) from None


def say(text: str) -> None:
    write(visible(text) + "\n")


def complain(text: str) -> None:
    try:
        write(f"dpty: {visible(text)}\n", 2)
    except (OSError, SystemExit):
        pass  # the terminal has gone


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def wants_colour() -> bool:
    return os.isatty(1) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def give_up(error: DptyError) -> int:
    """The status of a command that waits, whose lower ones belong to the program."""
    complain(str(error))
    return _TIMED_OUT if isinstance(error, TimedOut) else _CANNOT_BE_DONE
