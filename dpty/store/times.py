"""When a journal's bytes were written, to the second.

Beside each segment, `OFFSET.times` has a record for each second in which it grew: the offset of that second's first
byte, and the Unix time, as two little-endian 64-bit numbers. A record is written before its bytes, and holds until the
next one or the end of the segment. Bytes that no record covers have no time.
"""

from __future__ import annotations

import errno
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.folder import Folder

SUFFIX = "times"
UNKNOWN = 0
RECORD = struct.Struct("<QQ")
_LATEST = 2**37  # beyond any date that can be printed


def load(folder: Folder, name: str) -> list[tuple[int, int]]:
    """(offset, time), by rising offset."""
    data = folder.read(name)
    found: list[tuple[int, int]] = []
    for offset, second in RECORD.iter_unpack(data[: len(data) - len(data) % RECORD.size]):
        if UNKNOWN < second < _LATEST:  # a power cut can leave zeros
            while found and found[-1][0] >= offset:  # or lose the bytes that an earlier record was for
                found.pop()
            found.append((offset, second))
    return found


def append(folder: Folder, name: str, offset: int, second: int) -> int:
    """Returns the file's new size. A torn record is written over."""
    fd = folder.open(name, os.O_WRONLY | os.O_CREAT)
    try:
        size = os.fstat(fd).st_size // RECORD.size * RECORD.size
        if os.pwrite(fd, RECORD.pack(offset, second), size) < RECORD.size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return size + RECORD.size
    finally:
        os.close(fd)
