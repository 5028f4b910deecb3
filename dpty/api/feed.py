"""A session's output from a given place: the journal first, then the keeper's live frames."""

from __future__ import annotations

from dpty.api.connection import Connection, Gone, connect
from dpty.api.results import Chunk, Frame
from dpty.protocol import LineSplitter
from dpty.store import journal, readers
from dpty.store.journal import Entry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from dpty.protocol import Header
    from dpty.store.state import SessionFiles


def stored(files: SessionFiles, start: int, end: int | None = None, name: str = journal.OUTPUT) -> Iterator[Entry]:
    if files.folder.stat(name):
        yield from journal.read(files.folder.child(name), start, end)
    elif end is not None:
        yield Entry(at=end)


class Feed:
    """What a keeper tells a follower, with anything that it skipped filled in from the journal."""

    def __init__(self, files: SessionFiles, connection: Connection, start: int | None, **options: bool) -> None:
        """With no `start`, only what comes from now on."""
        self._files, self.connection = files, connection
        self.first = connection.ask("follow", b"", **options)
        self.place: int = self.first["at"] if start is None else start
        self.news: Header = {}
        self._wants_output = options.get("output", False)

    @property
    def has_ended(self) -> bool:
        return "end" in self.news

    def catch_up(self, end: int | None) -> Iterator[Entry]:
        if self._wants_output and (end is None or end > self.place):
            for entry in stored(self._files, self.place, end):
                self.place = entry.at + len(entry.data)
                yield entry

    def step(self, timeout: float | None = None) -> Iterator[Entry]:
        """The entries up to and including the next frame. Raises TimeoutError."""
        try:
            header, data = self.connection.receive(timeout)
        except Gone:
            status = self._files.status()
            yield from self.catch_up(None)
            self.news = {"end": "lost" if status.state == "running" else status.state, "exit_code": status.exit_code}
            return
        yield from self.catch_up(header["at"])
        if "activity" in header or "end" in header:
            self.news = header
        else:
            self.place = header["at"] + len(data)
            yield Entry(at=header["at"], data=data, size=header.get("size"), restart=header.get("restart"))


def entries(files: SessionFiles, start: int, follow: bool) -> Iterator[Entry]:
    """Following ends when the program ends for good."""
    connection = connect(files) if follow else None
    if not connection:
        yield from stored(files, start)
        return
    with connection:
        try:
            feed = Feed(files, connection, start, output=True)
        except Gone:
            yield from stored(files, start)
            return
        yield Entry(at=start, size=files.stored_status().size)
        yield from feed.catch_up(feed.first["at"])
        while not feed.has_ended:
            yield from feed.step()


def as_chunks(source: Iterable[Entry], place: int) -> Iterator[Chunk]:
    for entry in source:
        if entry.data or entry.at > place:
            end = entry.at + len(entry.data)
            yield Chunk(data=entry.data, end=end, dropped=max(0, entry.at - place))
            place = end


def chunks(files: SessionFiles, reader: str | None, follow: bool) -> Iterator[Chunk]:
    start = 0 if reader is None else readers.load(files.folder, reader)
    return as_chunks(entries(files, start, follow), start)


class Framer:
    """Chunks into frames. A line that is over the limit, or whose start was trimmed, counts as dropped."""

    def __init__(self) -> None:
        self._lines = LineSplitter()
        self._place: int | None = None
        self._is_torn = False

    def feed(self, chunk: Chunk) -> list[Frame]:
        start = chunk.end - len(chunk.data)
        if self._place is None:
            self._place = start - chunk.dropped
        if chunk.dropped:
            self._lines, self._is_torn = LineSplitter(), True
        found = []
        for line, end in self._lines.feed(chunk.data, start):
            if line is not None and not self._is_torn:
                found.append(Frame(line=line, end=end, dropped=end - len(line) - 1 - self._place))
                self._place = end
            self._is_torn = False
        return found


def frames(source: Iterable[Chunk]) -> Iterator[Frame]:
    framer = Framer()
    for chunk in source:
        yield from framer.feed(chunk)
