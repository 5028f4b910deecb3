"""Terminal devices: size, raw mode, and opening one afresh."""

from __future__ import annotations

import fcntl
import os
import struct
import sys
import termios

from dpty import limits
from dpty.values import Any

Size = tuple[int, int, int, int]  # columns, rows, and width and height in pixels

_ALIAS = "/dev/tty"
_IUTF8 = 0x4000  # on Linux and macOS alike; Python names it only from 3.13
_INPUT, _OUTPUT, _CONTROL, _LOCAL, _CHARACTERS = 0, 1, 2, 3, 6
LONGEST_COOKED_LINE = 4095 if sys.platform == "linux" else 1023


def size(fd: int) -> Size | None:
    """None for a terminal that does not know its size, or has gone."""
    try:
        rows, cols, width, height = struct.unpack("4H", fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8)))
    except OSError:
        return None
    return (max(2, min(cols, limits.COLUMNS)), min(rows, limits.ROWS), width, height) if rows and cols else None


def set_size(fd: int, size: Size) -> None:
    cols, rows, width, height = size
    fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, width, height))


def name(fd: int) -> str | None:
    """The terminal's own device. None where it has no path, as in some containers, or is known only by its alias."""
    try:
        path = os.ttyname(fd)
    except OSError:
        return None
    return None if path == _ALIAS else path


def is_controlling(fd: int) -> bool:
    """Only then does this process get the terminal's signals."""
    try:
        os.tcgetpgrp(fd)
    except OSError:
        return False
    return True


def is_in_foreground(fd: int) -> bool:
    """Of its controlling terminal, which `fd` must be."""
    return is_controlling(fd) and os.tcgetpgrp(fd) == os.getpgrp()


def reopen(fd: int, path: str | None) -> int:
    """The same terminal, non-blocking, for passing to another process; `restore` it before closing it.

    Where it can be, it is a description of our own, so that O_NONBLOCK never reaches the user's shell. After `su` the
    device belongs to someone else. The alias then serves only on Linux: macOS looks it up again for whoever uses it.
    """
    for each in filter(None, (path, _ALIAS if sys.platform == "linux" and is_controlling(fd) else None)):
        try:
            return os.open(each, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        except OSError:
            continue
    shared = os.dup(fd)
    os.set_blocking(shared, False)
    return shared


def settings(fd: int) -> list[Any]:
    """In a form that JSON can carry and `restore` can take."""
    found = termios.tcgetattr(fd)
    found[_CHARACTERS] = [code if isinstance(code, int) else code[0] for code in found[_CHARACTERS]]
    return found


def make_raw(fd: int) -> None:
    raw = termios.tcgetattr(fd)
    raw[_INPUT] &= ~(termios.BRKINT | termios.ICRNL | termios.INLCR | termios.IGNCR | termios.ISTRIP | termios.IXON)
    raw[_OUTPUT] &= ~termios.OPOST
    raw[_CONTROL] = raw[_CONTROL] & ~(termios.CSIZE | termios.PARENB) | termios.CS8
    raw[_LOCAL] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
    raw[_CHARACTERS][termios.VMIN], raw[_CHARACTERS][termios.VTIME] = 1, 0
    termios.tcsetattr(fd, termios.TCSANOW, raw)


def is_raw(fd: int) -> bool:
    """False once a shell has put its own settings back. True of a terminal that has gone."""
    try:
        return not termios.tcgetattr(fd)[_OUTPUT] & termios.OPOST
    except termios.error:
        return True


def restore(fd: int, saved: list[Any], *, keeps_input: bool = False) -> None:
    """Undo `make_raw`, and drop unread input, unless the terminal is gone or a shell has taken it back."""
    try:
        os.set_blocking(fd, True)  # the user's shell may share the description
        if is_raw(fd):
            if not keeps_input:
                termios.tcflush(fd, termios.TCIFLUSH)
            termios.tcsetattr(fd, termios.TCSANOW, saved)
    except (termios.error, OSError):
        pass


def erase_key(fd: int) -> int | None:
    """None if it is no terminal."""
    return int(settings(fd)[_CHARACTERS][termios.VERASE]) or None if os.isatty(fd) else None


def set_erasing(fd: int, key: int | None) -> None:
    """Have this key, or the usual one, erase a whole character rather than its last byte."""
    found = termios.tcgetattr(fd)
    found[_INPUT] |= _IUTF8
    if key:
        found[_CHARACTERS][termios.VERASE] = key & 0xFF
    termios.tcsetattr(fd, termios.TCSANOW, found)


def read(fd: int) -> bytes | None:
    """None if there is nothing yet, and empty once the terminal has gone."""
    try:
        return os.read(fd, 65536)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def is_cooked(fd: int) -> bool:
    return bool(termios.tcgetattr(fd)[_LOCAL] & termios.ICANON)


def is_in_readline(fd: int) -> bool:
    """Unlike `stty raw` and `read -n`, readline also takes Ctrl-V away from the kernel."""
    found = settings(fd)
    is_raw_enough = not (found[_LOCAL] & termios.ICANON or found[_INPUT] & termios.ICRNL)
    return is_raw_enough and found[_CHARACTERS][termios.VLNEXT] == os.fpathconf(fd, "PC_VDISABLE")


def try_to_print(path: str, data: bytes) -> None:
    """As its program would, but never waiting: a terminal that is full or stopped gets nothing."""
    try:
        fd = os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            os.write(fd, data)
        finally:
            os.close(fd)
    except OSError:
        pass
