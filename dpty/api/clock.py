"""The times of a session's output, and the times that users give."""

from __future__ import annotations

import re
import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime

from dpty.api.feed import segments
from dpty.errors import InvalidInput
from dpty.store import journal, times
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles
from dpty.timestamps import unix_time

When = str | float | datetime
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SPAN = r"(\d{1,12}(?:\.\d{1,9})?) ?([smhdw]) ?"


def parse(when: When) -> int:
    """A Unix time, from one, a span such as `1h30m`, or an ISO time, which is local unless it says otherwise."""
    try:
        if isinstance(when, str) and re.fullmatch(f"(?:{_SPAN})+", when):
            when = time.time() - sum(float(count) * _UNITS[unit] for count, unit in re.findall(_SPAN, when))
        elif isinstance(when, str):
            when = unix_time(when)
        return max(1, int(when.timestamp() if isinstance(when, datetime) else when))
    except (ValueError, OverflowError):
        raise InvalidInput(f"{when!r:.60} is not a time; write it like 10m, 2h, 3d or 2027-01-02T15:30") from None


def in_utc(second: int) -> str | None:
    return None if second == times.UNKNOWN else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def as_local(second: int) -> str:
    """`parse` reads it back."""
    return "-" if second == times.UNKNOWN else time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(second))


class Clock:
    """Tells the time of output as it is read. Any time before `since` counts as unknown."""

    def __init__(
        self, files: SessionFiles, name: str = journal.OUTPUT, since: int | None = None, *, is_live: bool = False
    ) -> None:
        """With `is_live`, what the journal does not hold has only just been printed."""
        self._files, self._name, self.since, self._is_live = files, name, since or times.UNKNOWN, is_live
        self.now = times.UNKNOWN  # of the last entry that `split` gave
        self._span = range(0)
        self._offsets: list[int] = []
        self._seconds = [times.UNKNOWN]  # before the first offset, and from each

    def cut(self, start: int, data: bytes) -> Iterator[tuple[int, bytes]]:
        """The output at this offset, second by second."""
        at, end = start, start + len(data)
        while at < end:
            if at not in self._span:
                self._load(at)
            if at not in self._span:
                yield int(time.time()) if self._is_live else times.UNKNOWN, data[at - start :]
                return
            index = bisect_right(self._offsets, at)
            stop = min(end, self._span.stop, *self._offsets[index : index + 1])
            yield self._seconds[index], data[at - start : stop - start]
            at = stop

    def split(self, source: Iterable[Entry]) -> Iterator[Entry]:
        """The same output, in entries that are each of one second."""
        for entry in source:
            at = entry.at
            for second, data in self.cut(at, entry.data):
                self.now = second
                yield Entry(at=at, data=data)
                at += len(data)
            if not entry.data:
                yield entry

    def seconds_with_output(self) -> int:
        names = (journal.file_name(start, times.SUFFIX) for start, _ in segments(self._files, self._name))
        sizes = (facts.st_size for name in names if (facts := self._files.folder.child(self._name).stat(name)))
        return sum(sizes) // times.RECORD.size

    def has_recent(self) -> bool:
        """Whether any output is known to be from `since` or later."""
        for start, _ in reversed(segments(self._files, self._name)):
            if any(second >= self.since for _, second in self._times_of(start)):
                return True
        return False

    def caveat(self) -> str | None:
        """For when output that has no time may be as recent as `since`."""
        for start, stop in segments(self._files, self._name) if self.since else ():
            facts = self._files.folder.child(self._name).stat(journal.file_name(start))
            if facts and start < stop and facts.st_mtime >= self.since:
                first, second = next(iter(self._times_of(start)), (stop, self.since))
                if first > start and second >= self.since:
                    return f"session {self._files.reference()} has output with no times, which --since leaves out"
        return None

    def _times_of(self, start: int) -> list[tuple[int, int]]:
        return times.load(self._files.folder.child(self._name), journal.file_name(start, times.SUFFIX))

    def _load(self, at: int) -> None:
        spans = (range(*span) for span in segments(self._files, self._name))
        self._span = next((span for span in spans if at in span), range(0))
        self._offsets, self._seconds = [], [times.UNKNOWN]
        for offset, second in self._times_of(self._span.start) if self._span else ():
            if second >= self.since or self._seconds[-1]:
                self._offsets.append(offset)
                self._seconds.append(second if second >= self.since else times.UNKNOWN)
