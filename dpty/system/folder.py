"""A private directory, held by descriptor so that nothing in it is ever reached through a symlink."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import sys

from dpty.errors import StorageError

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY


class Folder:
    """Owns its descriptor, and with it any lock taken by `lock`."""

    path: str
    fd = -1

    def __init__(self, path: str, *, create: bool = False, parent: Folder | None = None) -> None:
        """Without a `parent`, `path` itself may be a symlink."""
        self.path = os.path.join(parent.path, path) if parent else path
        if create and parent:
            try:
                os.mkdir(path, 0o700, dir_fd=parent.fd)
            except FileExistsError:
                pass
        elif create:
            os.makedirs(path, 0o700, exist_ok=True)
        try:
            self.fd = (
                os.open(path, _DIRECTORY | os.O_NOFOLLOW, dir_fd=parent.fd) if parent else os.open(path, _DIRECTORY)
            )
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR):
                raise StorageError(f"{self.path} is a symlink or a file, not a directory; move it away") from None
            raise
        facts = os.fstat(self.fd)
        if facts.st_uid != os.geteuid():
            raise StorageError(f"{self.path} belongs to another user; set DPTY_HOME to a directory of your own")
        if facts.st_mode & 0o022:
            raise StorageError(f"others can write to {self.path}; run chmod 700 on it")

    @staticmethod
    def held(fd: int, path: str) -> Folder:
        """One that is already open and checked."""
        folder = object.__new__(Folder)
        folder.fd, folder.path = fd, path
        return folder

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Folder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.fd >= 0:
            fd, self.fd = self.fd, -1
            os.close(fd)

    def child(self, name: str, *, create: bool = False) -> Folder:
        return Folder(name, create=create, parent=self)

    def lock(self) -> Folder:
        """Waits for the directory's lock, and returns what holds it."""
        holder = self.child(".")
        fcntl.flock(holder.fd, fcntl.LOCK_EX)
        return holder

    def names(self) -> list[str]:
        return os.listdir(self.fd)

    def stat(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(name, dir_fd=self.fd, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        try:
            # Non-blocking, so that a FIFO put in a file's place cannot hang us.
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self.fd)
        except OSError as error:
            error.filename = os.path.join(self.path, name)
            if error.errno == errno.ELOOP:
                raise StorageError(f"{error.filename} is a symlink, which dpty will not follow; remove it") from None
            raise

    def read(self, name: str) -> bytes:
        """Empty if there is no such file."""
        try:
            with open(self.open(name), "rb", buffering=0) as file:
                return file.readall() or b""
        except FileNotFoundError:
            return b""

    def write(self, name: str, data: bytes, flags: int = os.O_TRUNC, *, sync: bool = False) -> None:
        with open(self.open(name, os.O_WRONLY | os.O_CREAT | flags), "wb") as file:
            file.write(data)
            if sync:
                file.flush()
                _make_durable(file.fileno())

    def replace(self, name: str, data: bytes, *, sync: bool = False) -> None:
        """Readers see the old content or the new, never a part. One writer at a time."""
        draft = f".{name}.new"
        self.remove(draft)
        try:
            self.write(draft, data, os.O_EXCL, sync=sync)
        except OSError:
            self.remove(draft)
            raise
        self.rename(draft, name)
        if sync:
            self.sync()

    def sync(self) -> None:
        """Make the names in it last through a power cut."""
        _make_durable(self.fd)

    def rename(self, old: str, new: str) -> None:
        os.rename(old, new, src_dir_fd=self.fd, dst_dir_fd=self.fd)

    def remove(self, name: str) -> None:
        """A file, a symlink itself, or a whole directory. Gone already is fine."""
        facts = self.stat(name)
        try:
            if facts and stat.S_ISDIR(facts.st_mode):
                import shutil

                shutil.rmtree(name, dir_fd=self.fd)
            elif facts:
                os.unlink(name, dir_fd=self.fd)
        except FileNotFoundError:
            pass


def _make_durable(fd: int) -> None:
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
        except OSError:
            pass  # network file systems do not have it
    os.fsync(fd)
