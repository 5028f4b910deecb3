"""`crash.log`: the tracebacks of dpty's own bugs. A keeper's go in its session's folder, a command's in the state
directory. They hold no variables, since those may be the user's secrets."""

from __future__ import annotations

import faulthandler
import os
import time

from dpty import __version__, limits
from dpty.errors import StorageError
from dpty.system.folder import Folder

NAME, _OLDER = "crash.log", "crash.old.log"
_NATIVE = b"Fatal Python error"  # how faulthandler begins


def path(folder: Folder) -> str:
    return os.path.join(folder.path, NAME)


def written(folder: Folder) -> list[str]:
    """The paths of those that hold something."""
    return [os.path.join(folder.path, name) for name in (NAME, _OLDER) if (log := folder.stat(name)) and log.st_size]


def begin(session: Folder) -> bool:
    """Have a crash in native code leave its traceback too. Returns whether the last keeper ended in one."""
    follows_crash = _NATIVE in session.read(NAME)
    if follows_crash:
        session.rename(NAME, _OLDER)
    faulthandler.enable(session.open(NAME, os.O_WRONLY | os.O_CREAT | os.O_APPEND))
    return follows_crash


def append(folder: Folder, error: BaseException) -> None:
    """Never raises: there is nowhere left to report to."""
    import traceback  # 300 kB, which a keeper with no bugs does without

    text = "".join(traceback.format_exception(error)).encode(errors="replace")
    try:
        earlier = folder.read(NAME)
        if text not in earlier:  # a bug may recur with every keystroke
            heading = f"\n{time.strftime('%Y-%m-%d %H:%M:%S')} dpty {__version__}\n".encode()
            folder.write(NAME, heading + text, os.O_APPEND if len(earlier) < limits.MIB else os.O_TRUNC)
    except (OSError, StorageError):
        pass
