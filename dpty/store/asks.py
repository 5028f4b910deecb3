"""The lock by which asks take turns. It is held from before a prompt is sent until its reply has been noted as seen."""

from __future__ import annotations

import fcntl
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.folder import Folder

_LOCK = "ask"


def try_lock(session: Folder) -> int | None:
    """The descriptor that holds it. None while an ask is under way."""
    fd = session.open(_LOCK, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


def is_under_way(session: Folder) -> bool:
    if not session.stat(_LOCK):
        return False
    if (fd := try_lock(session)) is not None:
        os.close(fd)
    return fd is None
