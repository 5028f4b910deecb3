"""What a host keeps of a remote terminal's visit between two connections, in `visits/ID/`.

No process waits for a client that has gone. The bridge that holds the lock has the visit; another asks for it through
the FIFO, and finds in `parked` all that the first had not delivered.
"""

import contextlib
import fcntl
import json
import os
import time

from dpty.errors import InvalidInput, StorageError, Unreachable
from dpty.system.folder import Folder
from dpty.values import Any, Frozen, build, replace

_PARKED, _WANTED, _OUTPUT = "parked", "wanted", "output"
_PATIENCE_SECONDS = 15
_KEPT_SECONDS = 14 * 24 * 3600


class Parked(Frozen):
    serial: int  # of the last `Hello`
    how: dict[str, Any]  # the fields of a `Switch`
    terminal: str
    at: int  # where the output starts
    typed: int
    keys: str = ""  # in hex: those that have arrived, and that the keeper has not read
    is_shown: bool = False  # the terminal has been given the session's screen
    is_adrift: bool = False  # its keeper went without noting its place
    farewell: dict[str, Any] | None = None  # the keeper's last
    ended: dict[str, Any] | None = None  # the fields of an `Ended` that the client has yet to hear
    size: tuple[int, int] | None = None  # of the terminal
    length: int = 0


class Claim:
    """`wanted` becomes readable when a later connection has come for the visit."""

    def __init__(self, home: str, visit: str) -> None:
        if not (visit.isalnum() and len(visit) <= 64):
            raise InvalidInput("that is no id of a visit; use the same release of dpty on both machines")
        self._visits, self._name = Folder(home, create=True).child("visits", create=True), visit
        self._folder = self._visits.child(visit, create=True)
        with contextlib.suppress(FileExistsError):
            os.mkfifo(os.path.join(self._folder.path, _WANTED), 0o600)
        self.wanted = self._folder.open(_WANTED, os.O_RDWR)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _lock(self._folder):
            if time.monotonic() > deadline:
                raise Unreachable("an earlier connection will not let go of this terminal; attach again")
            os.write(self.wanted, b".")
            time.sleep(0.005)
        with contextlib.suppress(BlockingIOError):
            os.read(self.wanted, 65536)

    def open_output(self) -> tuple[str, int]:
        """A FIFO for the keeper to write. It is new, since a bridge that was killed may have left a writer behind."""
        self._folder.remove(_OUTPUT)
        os.mkfifo(path := os.path.join(self._folder.path, _OUTPUT), 0o600)
        return path, self._folder.open(_OUTPUT, os.O_RDWR | os.O_NONBLOCK)

    def take(self) -> tuple[Parked, bytes] | None:
        """With its output. It is removed, since it will be untrue if this process dies."""
        header, _, output = self._folder.read(_PARKED).partition(b"\n")
        self._folder.remove(_PARKED)
        try:
            parked = build(Parked, json.loads(header))
        except ValueError:
            return None
        return (parked, output) if len(output) == parked.length else None

    def park(self, parked: Parked, output: bytes) -> None:
        with contextlib.suppress(OSError):  # the terminal will be sent everything instead
            header = json.dumps(vars(replace(parked, length=len(output))))
            self._folder.replace(_PARKED, header.encode() + b"\n" + output)
        self._release()

    def finish(self) -> None:
        """Also clears away what clients have left that never came back."""
        self._visits.remove(self._name)
        self._release()
        for name in self._visits.names():
            with contextlib.suppress(OSError, StorageError), self._visits.child(name) as folder:
                if os.fstat(folder.fd).st_mtime < time.time() - _KEPT_SECONDS and _lock(folder):
                    self._visits.remove(name)

    def _release(self) -> None:
        os.close(self.wanted)
        self._folder.close()


def _lock(folder: Folder) -> bool:
    try:
        fcntl.flock(folder.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
