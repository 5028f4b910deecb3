"""Where each named reader has got to in a session's journal.

`readers/NAME` is an offset. A reader of plain text also has `readers/.NAME`: an offset on a line, then what its
renderer held there, since the lines on a screen cannot be told from the bytes that follow.
"""

from __future__ import annotations

import os
import re

from dpty.errors import InvalidInput

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.folder import Folder

_READERS = "readers"
ATTACH = "@attach"  # the place of `attach` in pipe mode


def load(session: Folder, reader: str) -> int:
    _check(reader)
    return _read(session.child(_READERS), reader) if session.stat(_READERS) else 0


def _check(reader: str) -> None:
    if reader != ATTACH and not re.fullmatch(r"\w[\w.@+-]{0,59}", reader):
        raise InvalidInput(f"{reader[:70]!r} cannot name a reader; use up to 60 letters, digits and . _ - + @")


def save(session: Folder, reader: str, offset: int) -> None:
    """Never moves a place back. Not synced: a place lost to a power cut only repeats some output."""
    _check(reader)
    if not offset:
        return
    fd = session.child(_READERS, create=True).open(reader, os.O_RDWR | os.O_CREAT)
    try:
        if offset > _offset_in(os.read(fd, 4096).strip()):
            # One small write in place is atomic, and far cheaper than a rename for every frame.
            os.pwrite(fd, b"%020d\n" % offset, 0)
    finally:
        os.close(fd)


def load_with_screen(session: Folder, reader: str) -> tuple[int, bytes]:
    """The screen is empty if the place was last moved without one."""
    offset = load(session, reader)
    line, _, screen = (session.child(_READERS).read(f".{reader}") if offset else b"").partition(b"\n")
    return (int(line), screen) if _offset_in(line) >= max(offset, 1) else (offset, b"")


def save_with_screen(session: Folder, reader: str, offset: int, screen: bytes) -> None:
    with session.child(_READERS, create=True).lock() as readers:
        if offset >= load(session, reader):
            readers.replace(f".{reader}", b"%020d\n" % offset + screen)
            save(session, reader, offset)


def remove_screens(session: Folder) -> None:
    """For a session that is to keep no text."""
    if session.stat(_READERS):
        readers = session.child(_READERS)
        for name in readers.names():
            if name.startswith("."):
                readers.remove(name)


def furthest(session: Folder) -> int:
    if not session.stat(_READERS):
        return 0
    readers = session.child(_READERS)
    return max((_read(readers, name) for name in readers.names() if not name.startswith(".")), default=0)


def _read(readers: Folder, name: str) -> int:
    return _offset_in(readers.read(name).strip())


def _offset_in(digits: bytes) -> int:
    return int(digits) if digits.isdigit() and len(digits) <= 20 else 0
