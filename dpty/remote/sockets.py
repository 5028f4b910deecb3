"""Where the sockets of shared connections, and of commands that outlast a connection, are kept."""

from __future__ import annotations

import _socket
import os
import zlib

from dpty.errors import StorageError
from dpty.system.folder import Folder
from dpty.system.sockets import LONGEST_PATH

FAMILY = _socket.AF_UNIX
_ROOM = 36  # for a name, and the suffix that ssh adds while it binds


def folder(home: str) -> str | None:
    """A private folder with a short path, or None if there can be none. ssh would expand a `%` or `$` in it."""
    try:
        if len(os.fsencode(f"{home}/ssh")) + _ROOM <= LONGEST_PATH and not {*"%$"} & {*home}:
            return Folder(home, create=True).child("ssh", create=True).path
        path = f"/tmp/dpty-ssh-{os.getuid()}-{digest(home)}"
        return None if os.path.islink(path) else Folder(path, create=True).path
    except (OSError, StorageError):
        return None


def digest(text: str) -> str:
    data = os.fsencode(text)
    return f"{zlib.crc32(data):08x}{zlib.crc32(data[::-1]):08x}"


def is_served(path: str) -> bool:
    probe = _socket.socket(FAMILY)
    try:
        probe.setblocking(False)
        return probe.connect_ex(path) == 0
    finally:
        probe.close()
