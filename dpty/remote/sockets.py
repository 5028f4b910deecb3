"""Where the sockets of shared connections, and of commands that outlast a connection, are kept."""

from __future__ import annotations

import _socket
import os
import sys
import time
import zlib

from dpty.errors import StorageError
from dpty.system.folder import Folder
from dpty.system.sockets import LONGEST_PATH, Socket

FAMILY = _socket.AF_UNIX
_ROOM = 36  # for a name, and the suffix that ssh adds while it binds
_KEPT_SECONDS = 24 * 3600


def folder(home: str) -> Folder | None:
    """A private one, or None if there can be none."""
    try:
        if sys.platform == "linux" or _is_plain(f"{home}/ssh"):
            return Folder(home, create=True).child("ssh", create=True)
        path = f"/tmp/dpty-ssh-{os.getuid()}-{digest(home)}"
        return None if os.path.islink(path) else Folder(path, create=True)
    except (OSError, StorageError):
        return None


def address(folder: Folder, name: str) -> str:
    """Good for this process and its children, while it has the folder open."""
    return f"{folder.path}/{name}" if _is_plain(folder.path) else f"/proc/{os.getpid()}/fd/{folder.fd}/{name}"


def _is_plain(path: str) -> bool:
    """Short enough for a socket's address, and with nothing that ssh would expand."""
    return len(os.fsencode(path)) + _ROOM <= LONGEST_PATH and not {*"%$"} & {*path}


def digest(text: str) -> str:
    data = os.fsencode(text)
    return f"{zlib.crc32(data):08x}{zlib.crc32(data[::-1]):08x}"


def connect(folder: Folder, name: str) -> Socket | None:
    """None if nothing listens there."""
    peer = Socket(FAMILY)
    peer.setblocking(False)
    if peer.connect_ex(address(folder, name)):
        peer.close()
        return None
    peer.setblocking(True)
    return peer


def sweep(folder: Folder) -> None:
    """Remove what connections and commands have left behind."""
    for name in folder.names():
        if (facts := folder.stat(name)) and facts.st_mtime < time.time() - _KEPT_SECONDS:
            if peer := connect(folder, name.partition(".")[0]):
                peer.close()
            else:
                folder.remove(name)
