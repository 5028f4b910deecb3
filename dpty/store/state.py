"""The state directory, which is the only registry of sessions.

Three locks keep it true. A keeper holds its session's `lock` file for life, and that alone means
alive. A command that changes a session holds the lock of the session's directory. A command that
claims a name holds the lock of `keepers/`.
"""

from __future__ import annotations

import fcntl
import os
import shlex

from dpty.errors import NotFound, StorageError
from dpty.store import claim
from dpty.store import record as stored
from dpty.store.config import xdg_directory
from dpty.store.record import Record, Status
from dpty.system.folder import Folder
from dpty.timestamps import timestamp
from dpty.values import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

RECORD, STATUS, TOKEN, LOCK = "record.toml", "status.json", "token", "lock"
ENVIRONMENT, TYPED_ENVIRONMENT, PROGRAM = "environment", "agent-environment", "program"
TURN, SEEN = "turn", "seen"


def default_home() -> str:
    chosen = os.environ.get("DPTY_HOME")
    default = os.path.join(xdg_directory("XDG_STATE_HOME", ".local/state"), "dpty")
    return os.path.abspath(os.path.expanduser(chosen)) if chosen else default


def keepers(home: str, *, create: bool = False) -> Folder:
    """Raises FileNotFoundError if there has never been a session."""
    return Folder(home, create=create).child("keepers", create=create)


def session_ids(home: str) -> list[str]:
    try:
        return [name for name in keepers(home).names() if not name.startswith(".")]
    except FileNotFoundError:
        return []


def names(home: str) -> dict[str, str | None]:
    """By id. None for a session too damaged to have one."""
    found: dict[str, str | None] = dict.fromkeys(session_ids(home))
    parent = keepers(home) if found else None
    for session_id in found:
        try:
            found[session_id] = stored.name_in(Folder(session_id, parent=parent).read(RECORD))
        except (OSError, StorageError):
            continue
    return found


def statuses(home: str, is_wanted: Callable[[SessionFiles], bool] | None = None) -> dict[str, Status]:
    """By id, leaving out any that cannot be read: one damaged session must not hide another."""
    found, ids = {}, session_ids(home)
    parent = keepers(home) if ids else None
    for session_id in ids:
        try:
            files = SessionFiles(home, session_id, Folder(session_id, parent=parent))
            if not is_wanted or is_wanted(files):
                found[session_id] = files.status()
        except (OSError, NotFound, StorageError):
            continue
    return found


def _forgotten(session_id: str) -> NotFound:
    return NotFound(f"session {session_id} has been forgotten; see dpty ls")


class SessionFiles:
    def __init__(self, home: str, session_id: str, folder: Folder | None = None) -> None:
        self.home, self.id = home, session_id
        try:
            self.folder = folder or keepers(home).child(session_id)
        except FileNotFoundError:
            raise _forgotten(session_id) from None

    def lock(self) -> Folder:
        """Waits for the session's lock, and returns what holds it."""
        holder = self.folder.lock()
        if not keepers(self.home).stat(self.id):
            holder.close()
            raise _forgotten(self.id)
        return holder

    def record(self) -> Record:
        try:
            return stored.load_record(self.folder.read(RECORD))
        except StorageError as error:
            mend = f"mend {self.folder.path}/{RECORD} or run dpty forget {self.id}"
            raise StorageError(f"session {self.id}: {error}; {mend}") from None

    def name(self) -> str:
        return stored.name_in(self.folder.read(RECORD)) or self.id

    def reference(self) -> str:
        """How to call the session in a message that may be pasted into a shell."""
        return shlex.quote(self.name())

    def save_record(self, record: Record) -> None:
        self.folder.replace(RECORD, stored.dump_record(record), sync=True)

    def status(self) -> Status:
        """As it truly is, whatever a dead keeper last wrote."""
        for _ in range(2):  # its keeper may have ended properly just after the first read
            status = self.stored_status()
            if status.state != "running":
                break
            if self.has_keeper():
                return self.as_seen(status)
        if status.state == "running" and (host := self._other_host(status)):
            return replace(status.without_keeper(), notice=f"it runs on {host}", unseen=None)
        if status.state == "running" and not status.stopping:
            status = self._as_lost(status)
        return self.as_seen(status.without_keeper())

    def as_seen(self, status: Status) -> Status:
        """Without what the user has looked at since the keeper noted it."""
        is_seen = status.unseen and self.folder.read(SEEN) >= (status.unseen_at or "0").encode()
        return replace(status, unseen=None, unseen_at=None) if is_seen else status

    def _as_lost(self, status: Status) -> Status:
        """Nobody noted when. Its last sign of life must serve."""
        turn = self.folder.stat(TURN)
        times = [timestamp(facts.st_mtime) for facts in (self.folder.stat(STATUS), turn) if facts]
        status = replace(status, activity_since=max(times, default=None))
        was_working = status.activity == "working" and not status.holder_pid  # a keeper of 0.2.0 notes no turns
        if (turn or was_working) and status.unseen != "interrupted":
            return replace(status, unseen="interrupted", unseen_at=status.activity_since)
        return status

    def has_unfinished_turn(self) -> bool:
        return self.folder.stat(TURN) is not None

    def note_turn(self, *, is_unfinished: bool) -> None:
        if is_unfinished:
            self.folder.write(TURN, b"")
        else:
            self.folder.remove(TURN)
        self.folder.sync()

    def other_host(self) -> str | None:
        """The machine that runs the session, as far as can be told from here, if that is not this one."""
        status = self.stored_status()
        return self._other_host(status) if status.state == "running" else None

    def _other_host(self, status: Status) -> str | None:
        return claim.other_host(self.folder, self.folder.stat(LOCK), status.holder_pid or status.keeper_pid)

    def stored_status(self) -> Status:
        return stored.load_status(self.folder.read(STATUS))

    def save_status(self, status: Status, *, sync: bool = False) -> None:
        data = stored.dump_status(status)
        try:
            self.folder.replace(STATUS, data, sync=sync)
        except OSError:  # on a full disk, the block that the file already has is the only room left
            old = self.folder.stat(STATUS)
            self.folder.write(STATUS, data.ljust(old.st_size if old else 0), 0, sync=sync)

    def environment(self, name: str = ENVIRONMENT) -> dict[str, str]:
        return stored.load_environment(self.folder.read(name))

    def save_environment(self, env: dict[str, str], name: str = ENVIRONMENT) -> None:
        self.folder.replace(name, stored.dump_environment(env), sync=True)

    def ensure_token(self) -> None:
        if len(self.folder.read(TOKEN)) < 32:  # a power cut can leave it empty
            self.folder.replace(TOKEN, os.urandom(16).hex().encode())

    def has_keeper(self) -> bool:
        try:
            fd = self.folder.open(LOCK)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(fd)
        return False

    def take_keeper_lock(self) -> int:
        """Waits for it. The lock lasts as long as any copy of the descriptor."""
        fd = self.folder.open(LOCK, os.O_RDONLY | os.O_CREAT)
        fcntl.flock(fd, fcntl.LOCK_EX)
        return fd
