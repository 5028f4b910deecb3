"""Reading events, and waiting for the next. It is apart from `events` because no keeper needs it."""

from __future__ import annotations

import json
import os
import select

from dpty.store.events import CURRENT, LISTENERS, OLDER, Event
from dpty.store.state import SessionFiles
from dpty.system.folder import Folder


class Cursor:
    """Reads one session's events, each once."""

    def __init__(self) -> None:
        self._inode, self._offset = -1, 0

    def read(self, files: SessionFiles, host: str | None = None) -> list[Event]:
        logs: dict[int, int] = {}  # descriptors by inode, newest first, so that a rotation just now hides nothing
        try:
            for name in (CURRENT, OLDER):
                try:
                    fd = files.folder.open(name)
                except FileNotFoundError:
                    continue
                if logs.setdefault(inode := os.fstat(fd).st_ino, fd) != fd:
                    os.close(fd)
                if inode == self._inode:
                    break
            lines = [line for inode, fd in reversed(logs.items()) for line in self._new_lines(inode, fd)]
        finally:
            for fd in logs.values():
                os.close(fd)
        name = files.name() if lines else ""
        return [event for line in lines if (event := _parse(line, name, host))]

    def _new_lines(self, inode: int, fd: int) -> list[bytes]:
        if inode != self._inode:
            self._inode, self._offset = inode, 0
        unread = os.pread(fd, max(0, os.fstat(fd).st_size - self._offset), self._offset)
        self._offset += (whole := unread.rfind(b"\n") + 1)
        return unread[:whole].splitlines()


def _parse(line: bytes, name: str, host: str | None) -> Event | None:
    try:
        # A line that a crash tore has the next one joined on.
        details = json.loads(line[line.rfind(b'{"time": ') :])
        common = {key: details.pop(key) for key in ("time", "session", "event", "reason")}
        return Event(**common, name=name, details=details, host=host)
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


class Listener:
    def __init__(self, home: str) -> None:
        self._folder = Folder(home, create=True).child(LISTENERS, create=True)
        self._name = os.urandom(8).hex()
        os.mkfifo(os.path.join(self._folder.path, f".{self._name}"), 0o600)
        self.fd = self._folder.open(f".{self._name}", os.O_RDWR)
        self._folder.rename(f".{self._name}", self._name)

    def wait(self) -> None:
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)
        poller.poll()
        os.read(self.fd, 65536)

    def close(self) -> None:
        self._folder.remove(self._name)
        os.close(self.fd)
