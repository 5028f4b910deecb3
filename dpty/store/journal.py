"""A session's output on disk, within a cap.

A journal is a folder of segments. `OFFSET.out` holds the program's bytes and nothing else, so any
prefix of it is valid, and `OFFSET.marks` notes resizes and restarts as JSON lines. Offsets count
every byte since the session began, and never go back. `OFFSET.times` is described in `times`.

Marks cannot grow without limit: past a few at one offset each is merged into the last, and a segment's marks count
against the cap once they are more than a few. So do its times, but for the first.
"""

from __future__ import annotations

import json
import os
import time

from dpty.errors import StorageError
from dpty.limits import MIB
from dpty.store import times
from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from dpty.system.folder import Folder

VERSION = 1
OUTPUT, STDERR = "journal", "stderr"
_SEGMENTS = 8
_SMALLEST_ROOMY_CAP = 4 * MIB  # under this, one batch of a flood is a large part of the journal
_READ_SIZE = 256 * 1024
_UNMERGED_MARKS, _FREE_MARK_BYTES = 8, 1024


class Entry(Value):
    """Bytes that start at an offset, or a mark at one."""

    at: int
    data: bytes = b""
    size: tuple[int, int] | None = None
    restart: str | None = None  # a new run begins; the line that says why
    count: int = 1  # how many marks were merged into this one


def file_name(start: int, suffix: str = "out") -> str:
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
                count = int(mark.get("count", 1))
                found.append(Entry(at=int(mark["at"]), size=size, restart=mark.get("restart"), count=count))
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
            fd = folder.open(file_name(first))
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
        spans = segments(folder)  # a mark may be newer than the first listing, and the bytes before it are no gap
    sizes = [mark.size for mark in noted if mark.size and mark.at < start]
    yield Entry(at=start, size=sizes[-1] if sizes else None)
    ahead = [mark for mark in reversed(noted) if start <= mark.at <= end]
    for fd, first, at, stop in stretches(folder, spans, start, end):
        while at < stop:
            while ahead and ahead[-1].at <= at:
                yield from _unmerged(ahead.pop(), start)
            data = os.pread(fd, min(_READ_SIZE, stop - at, ahead[-1].at - at if ahead else stop), at - first)
            if not data:
                break
            yield Entry(at=at, data=data)
            at += len(data)
    for mark in reversed(ahead):
        yield from _unmerged(mark, start)
    yield Entry(at=end)


def _unmerged(mark: Entry, start: int) -> Iterator[Entry]:
    """A checkpoint skips the marks that it has seen at its offset by counting, so blanks stand for merged ones."""
    blank = Entry(at=mark.at)
    for _ in range(mark.count - 1 if mark.at == start else 0):
        yield blank
    yield mark


class Writer:
    """A failed write raises and leaves a gap; the next one starts a new segment."""

    def __init__(self, folder: Folder, max_bytes: int, size: tuple[int, int], floor: int = 0) -> None:
        """`floor` is the furthest offset that anyone has seen, which a power cut may have put past the end."""
        self._budget = max_bytes - min(max_bytes // 64, 4096)  # the rest is for marks
        self._segment_bytes = max(self._budget // _SEGMENTS, min(self._budget // 2, 4096), 1)
        self.size, self._reserved, self._is_roomy = size, 0, max_bytes >= _SMALLEST_ROOMY_CAP
        self._fd = -1
        self._unsynced: set[str] = set()
        self.move_to(folder)
        noted = marks(folder)
        self.end = max([floor, *(stop for _, stop in self._spans), *(mark.at for mark in noted)])
        self.marks_at_end = sum(mark.count for mark in noted if mark.at == self.end)
        self._trim(0)

    @property
    def capacity(self) -> int:
        return self._budget - self._reserved

    @property
    def safe_reach(self) -> int:
        """How far back output is sure to outlast the next append. 0 under a cap so small that none is."""
        return self.capacity * 2 // 3 if self._is_roomy else 0

    def share_cap(self, other_bytes: int) -> None:
        """Leave room within the cap for a file of this size."""
        self._reserved = other_bytes
        self._trim(1)

    def move_to(self, folder: Folder) -> None:
        self.close()
        self.folder, self._spans = folder, segments(folder)
        self._mark_bytes, self._time_bytes = self._sizes("marks"), self._sizes(times.SUFFIX)
        self._timed = (-1, times.UNKNOWN)  # the segment and second of the last record

    def append(self, data: bytes, written_at: float | None = None) -> None:
        """`written_at` is when the program wrote it, if that was not just now."""
        second = int(time.time() if written_at is None else written_at)
        at, self.end, self.marks_at_end = self.end, self.end + len(data), 0
        view = memoryview(data)[max(0, len(data) - self._budget) :]
        at += len(data) - len(view)
        try:
            while view:
                start = self._segment_for(at)
                piece = view[: start + self._segment_bytes - at]
                self._note_time(start, at, second)
                self._trim(len(piece))
                written = os.write(self._fd, piece)
                at, view = at + written, view[written:]
                self._spans[-1] = (start, at)
                self._unsynced.add(file_name(start))
        except OSError:
            self.close()
            raise

    def mark(self, *, size: tuple[int, int] | None = None, restart: str | None = None) -> None:
        self.size = size or self.size
        if self._budget:
            start = self._spans[-1][0] if self._spans else self._segment_for(self.end)
            self._note(start, {"at": self.end, "size": self.size, "restart": restart})

    def reread(self, start: int, end: int) -> Iterator[Entry]:
        """Like `read`, but with no marks, and with no need to list the folder."""
        for fd, first, at, stop in stretches(self.folder, self._spans, start, end):
            while at < stop and (data := os.pread(fd, min(_READ_SIZE, stop - at), at - first)):
                yield Entry(at=at, data=data)
                at += len(data)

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
        if stop != at or self._weight(start, stop) >= self._segment_bytes:
            self.close()
            start = at
        if self._fd < 0:
            self._fd = self.folder.open(file_name(start), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        if start == at and self._spans[-1:] != [(at, at)]:
            if self._spans and self._spans[-1][0] == self._spans[-1][1]:
                self._drop(-1)  # a full disk would otherwise leave a trail of empty segments
            self._spans.append((at, at))
            self._unsynced.add(".")
            self._note(at, {"version": VERSION, "at": at, "size": self.size})
        return start

    def _note(self, start: int, mark: dict[str, Any]) -> None:
        name = file_name(start, "marks")
        is_crowded = self.marks_at_end >= _UNMERGED_MARKS and "version" not in mark
        if is_crowded and (merged := _merge(self.folder.read(name), mark)):
            self.folder.replace(name, merged)
            self._mark_bytes[start] = len(merged)
        else:
            line = b"\n" + json.dumps(mark).encode()  # the newline cuts it off from a line that a crash tore
            self.folder.write(name, line, os.O_APPEND)
            self._mark_bytes[start] = self._mark_bytes.get(start, 0) + len(line)
        self.marks_at_end += mark["at"] == self.end
        self._unsynced.add(name)

    def _note_time(self, start: int, at: int, second: int) -> None:
        if self._timed != (start, second) or at == start:
            name = file_name(start, times.SUFFIX)
            self._time_bytes[start] = times.append(self.folder, name, at, second)
            self._timed = start, second
            self._unsynced.add(name)

    def _sizes(self, suffix: str) -> dict[int, int]:
        found = ((start, self.folder.stat(file_name(start, suffix))) for start, _ in self._spans)
        return {start: facts.st_size for start, facts in found if facts}

    def _weight(self, start: int, stop: int) -> int:
        """What a segment takes of the cap."""
        mark_bytes = max(0, self._mark_bytes.get(start, 0) - _FREE_MARK_BYTES)
        return stop - start + mark_bytes + max(0, self._time_bytes.get(start, 0) - times.RECORD.size)

    def _trim(self, room: int) -> None:
        while len(self._spans) > bool(room) and sum(self._weight(*span) for span in self._spans) + room > self.capacity:
            self._drop(0)

    def _drop(self, index: int) -> None:
        start, _ = self._spans.pop(index)
        for suffix in ("out", "marks", times.SUFFIX):
            self.folder.remove(file_name(start, suffix))
        self._mark_bytes.pop(start, None)
        self._time_bytes.pop(start, None)


def _merge(noted: bytes, mark: dict[str, Any]) -> bytes | None:
    """A file of marks with this one merged into its last, if that is whole and at the same offset."""
    earlier, _, line = noted.rpartition(b"\n")
    try:
        last = json.loads(line)
        if last["at"] != mark["at"]:
            return None
        restart = last.get("restart") if mark["restart"] is None else mark["restart"]
        merged = last | mark | {"restart": restart, "count": last.get("count", 1) + 1}
    except (ValueError, LookupError, TypeError):
        return None
    return earlier + b"\n" + json.dumps(merged).encode()
