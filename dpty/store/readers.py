"""Where each named reader has got to in a session's journal."""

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
    if reader != ATTACH and not re.fullmatch(r"\w[\w.@+-]{0,59}", reader):
        raise InvalidInput(f"{reader[:70]!r} cannot name a reader; use up to 60 letters, digits and . _ - + @")
    return _read(session.child(_READERS), reader) if session.stat(_READERS) else 0


def save(session: Folder, reader: str, offset: int) -> None:
    """Never moves a place back. Not synced: a place lost to a power cut only repeats some output."""
    if offset > load(session, reader):
        # One small write in place is atomic, and far cheaper than a rename for every frame.
        session.child(_READERS, create=True).write(reader, b"%020d\n" % offset, os.O_WRONLY)


def furthest(session: Folder) -> int:
    if not session.stat(_READERS):
        return 0
    readers = session.child(_READERS)
    return max((_read(readers, name) for name in readers.names()), default=0)


def _read(readers: Folder, name: str) -> int:
    digits = readers.read(name).strip()
    return int(digits) if digits.isdigit() and len(digits) <= 20 else 0
