"""A session's output on disk, within a cap.

A journal is a folder of segments. `OFFSET.out` holds the program's bytes and nothing else, so any
prefix of it is valid, and `OFFSET.marks` notes resizes and restarts as JSON lines. Offsets count
every byte since the session began, and never go back.
"""

from __future__ import annotations

import json
import os

from dpty.errors import StorageError
from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from dpty.system.folder import Folder

VERSION = 1
OUTPUT, STDERR = "journal", "stderr"
_SEGMENTS = 8
_READ_SIZE = 256 * 1024


class Entry(Value):
    """Bytes that start at an offset, or a mark at one."""

    at: int
    data: bytes = b""
    size: tuple[int, int] | None = None
    restart: str | None = None  # a new run begins; the line that says why


def _name(start: int, suffix: str = "out") -> str:
    return f"{start:020d}.{suffix}"


def segments(folder: Folder) -> list[tuple[int, int]]:
    """(start, end) of each, oldest first."""
    found = ((name[:20], folder.stat(name)) for name in sorted(folder.names()) if name[20:] == ".out")
    return [(int(start), int(start) + facts.st_size) for start, facts in found if facts and start.isdecimal()]


def marks(folder: Folder) -> list[Entry]:
    found = []
    for name in sorted(name for name in folder.names() if name.endswith(".marks")):
        for line in folder.read(name).splitlines():
            try:
                mark = json.loads(line)
                size = (int(mark["size"][0]), int(mark["size"][1])) if mark.get("size") else None
                found.append(Entry(at=int(mark["at"]), size=size, restart=mark.get("restart")))
            except (ValueError, LookupError, TypeError, AttributeError):
                continue  # torn by a crash
            if mark.get("version", VERSION) != VERSION:
                raise StorageError(f"{folder.path} was written by a newer dpty; upgrade to read it")
    return found


def stretches(
    folder: Folder, spans: list[tuple[int, int]], start: int, end: int
) -> Iterator[tuple[int, int, int, int]]:
    """For each segment in the range: its descriptor, open until the next, its offset, and the part wanted."""
    for first, stop in spans:
        if max(first, start) >= min(stop, end):
            continue
        try:
            fd = folder.open(_name(first))
        except FileNotFoundError:
            continue  # trimmed while we read
        try:
            yield fd, first, max(first, start), min(stop, end)
        finally:
            os.close(fd)


def read(folder: Folder, start: int = 0, end: int | None = None) -> Iterator[Entry]:
    """Output and marks in order, after a mark with the size at `start`. Trimmed bytes leave a gap."""
    spans, noted = segments(folder), marks(folder)
    if end is None:
        end = max([start, *(stop for _, stop in spans), *(mark.at for mark in noted)])
    sizes = [mark.size for mark in noted if mark.size and mark.at < start]
    yield Entry(at=start, size=sizes[-1] if sizes else None)
    ahead = [mark for mark in reversed(noted) if start <= mark.at <= end]
    for fd, first, at, stop in stretches(folder, spans, start, end):
        while at < stop:
            while ahead and ahead[-1].at <= at:
                yield ahead.pop()
            data = os.pread(fd, min(_READ_SIZE, stop - at, ahead[-1].at - at if ahead else stop), at - first)
            if not data:
                break
            yield Entry(at=at, data=data)
            at += len(data)
    yield from reversed(ahead)
    yield Entry(at=end)


class Writer:
    """A failed write raises and leaves a gap; the next one starts a new segment."""

    def __init__(self, folder: Folder, max_bytes: int, size: tuple[int, int], floor: int = 0) -> None:
        """`floor` is the furthest offset that anyone has seen, which a power cut may have put past the end."""
        self._budget = max_bytes - min(max_bytes // 64, 4096)  # the rest is for marks
        self._segment_bytes = max(self._budget // _SEGMENTS, min(self._budget // 2, 4096), 1)
        self.size = size
        self._fd = -1
        self._unsynced: set[str] = set()
        self.move_to(folder)
        noted = marks(folder)
        self.end = max([floor, *(stop for _, stop in self._spans), *(mark.at for mark in noted)])
        self.marks_at_end = sum(mark.at == self.end for mark in noted)
        self._trim(0)

    def move_to(self, folder: Folder) -> None:
        self.close()
        self.folder, self._spans = folder, segments(folder)

    def append(self, data: bytes) -> None:
        at, self.end, self.marks_at_end = self.end, self.end + len(data), 0
        view = memoryview(data)[max(0, len(data) - self._budget) :]
        at += len(data) - len(view)
        try:
            while view:
                start = self._segment_for(at)
                piece = view[: start + self._segment_bytes - at]
                self._trim(len(piece))
                written = os.write(self._fd, piece)
                at, view = at + written, view[written:]
                self._spans[-1] = (start, at)
                self._unsynced.add(_name(start))
        except OSError:
            self.close()
            raise

    def mark(self, *, size: tuple[int, int] | None = None, restart: str | None = None) -> None:
        self.size = size or self.size
        if self._budget:
            start = self._spans[-1][0] if self._spans else self._segment_for(self.end)
            self._note(start, {"at": self.end, "size": self.size, "restart": restart})

    def sync(self) -> None:
        """May run in another thread than the writes."""
        while self._unsynced:
            try:
                fd = self.folder.open(self._unsynced.pop())
            except FileNotFoundError:
                continue
            try:
                os.fsync(fd)
            finally:
                os.close(fd)

    def close(self) -> None:
        if self._fd >= 0:
            fd, self._fd = self._fd, -1
            os.close(fd)

    def _segment_for(self, at: int) -> int:
        start, stop = self._spans[-1] if self._spans else (-1, -1)
        if stop != at or stop - start >= self._segment_bytes:
            self.close()
            start = at
        if self._fd < 0:
            self._fd = self.folder.open(_name(start), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        if start == at and self._spans[-1:] != [(at, at)]:
            if self._spans and self._spans[-1][0] == self._spans[-1][1]:
                self._drop(-1)  # a full disk would otherwise leave a trail of empty segments
            self._spans.append((at, at))
            self._unsynced.add(".")
            self._note(at, {"version": VERSION, "at": at, "size": self.size})
        return start

    def _note(self, start: int, mark: dict[str, Any]) -> None:
        # The newline comes first, to cut this line off from one that a crash tore.
        self.folder.write(_name(start, "marks"), b"\n" + json.dumps(mark).encode(), os.O_APPEND)
        self.marks_at_end += mark["at"] == self.end
        self._unsynced.add(_name(start, "marks"))

    def _trim(self, room: int) -> None:
        while len(self._spans) > bool(room) and sum(stop - start for start, stop in self._spans) + room > self._budget:
            self._drop(0)

    def _drop(self, index: int) -> None:
        start, _ = self._spans.pop(index)
        self.folder.remove(_name(start))
        self.folder.remove(_name(start, "marks"))
