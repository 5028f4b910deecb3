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


def reopen(fd: int) -> int:
    """The same terminal as a description of our own, so that O_NONBLOCK never reaches the user's shell."""
    flags = os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK
    try:
        return os.open(os.ttyname(fd), flags)
    except OSError:  # after `su`, the device belongs to someone else
        return os.open("/dev/tty", flags)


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


def restore(fd: int, saved: list[Any]) -> None:
    """Undo `make_raw`, and drop unread input, unless the terminal is gone or a shell has taken it back."""
    try:
        if is_raw(fd):
            termios.tcflush(fd, termios.TCIFLUSH)
            termios.tcsetattr(fd, termios.TCSANOW, saved)
    except termios.error:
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


def is_cooked(fd: int) -> bool:
    return bool(termios.tcgetattr(fd)[_LOCAL] & termios.ICANON)


def unread(fd: int) -> int:
    """Bytes waiting in a pipe or terminal."""
    return int(struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0])
