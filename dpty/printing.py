"""Writing to stdout and stderr. A closed pipe ends the command quietly."""

from __future__ import annotations

import os
import select

from dpty.limits import visible

_CLOSED_PIPE = 141  # as if by SIGPIPE


def write(data: bytes | str, fd: int = 1) -> None:
    view = memoryview(os.fsencode(data) if isinstance(data, str) else data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # another program left the shared description non-blocking
            select.select((), (fd,), ())
        except BrokenPipeError:
            raise SystemExit(_CLOSED_PIPE) from None


def say(text: str) -> None:
    write(visible(text) + "\n")


def complain(text: str) -> None:
    try:
        write(f"dpty: {visible(text)}\n", 2)
    except (OSError, SystemExit):
        pass  # the terminal has gone


def wants_colour() -> bool:
    return os.isatty(1) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
