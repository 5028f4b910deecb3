"""`attach` to a pipe session: lines from our stdin to the program, and its lines to our stdout.

A line counts as handled once our reader has taken it out of the pipe, not when we put it in, so
an app that is killed misses nothing that it had not read.
"""

from __future__ import annotations

import os
import select
import stat
import threading
import time
from collections import deque
from collections.abc import Iterable

from dpty.agents import line_protocols
from dpty.api.connection import Connection, connect
from dpty.api.feed import Feed, Framer, as_chunks, stored, stored_farewell
from dpty.console.output import complain, write
from dpty.errors import Conflict, InvalidInput
from dpty.messages import Farewell, Follow, Leave, Send
from dpty.protocol import TOO_LONG, LineSplitter
from dpty.store import readers
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles
from dpty.system import terminal

_FIRST_CHECK, _LAST_CHECK = 0.005, 1.0  # how soon to see whether unread lines have been read


class Delivery:
    def __init__(self, files: SessionFiles, saves: bool) -> None:
        self._files, self._saves = files, saves
        self._is_pipe = stat.S_ISFIFO(os.fstat(1).st_mode)
        self._framer = Framer()
        self.place = readers.load(files.folder, readers.ATTACH)
        self._written = 0
        self.unread: deque[tuple[int, int]] = deque()  # (bytes written up to a line's end, its place)
        self.live_from = 0
        self.still_open: set[int] = set()

    def deliver(self, entries: Iterable[Entry]) -> None:
        for chunk in as_chunks(entries, self.place):
            self.place, lines = chunk.end, []
            for frame in self._framer.feed(chunk):
                if frame.dropped:
                    complain(f"{frame.dropped} bytes were dropped: past journal_max_bytes, or {TOO_LONG}")
                if not self._is_settled_request(frame.line, frame.end):
                    lines.append(frame.line + b"\n")
                    self._written += len(lines[-1])
                self.unread.append((self._written, frame.end))
            self._write(b"".join(lines))

    def repeat(self, line: bytes) -> None:
        self._written += len(line)
        self._write(line)

    def acknowledge(self, *, everything: bool = False, unwritten: int = 0) -> None:
        taken = self._written - unwritten - (terminal.unread(1) if self._is_pipe and not everything else 0)
        place = 0
        while self.unread and self.unread[0][0] <= taken:
            place = self.unread.popleft()[1]
        if place and self._saves:
            readers.save(self._files.folder, readers.ATTACH, place)

    def _write(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            try:
                write(bytes(view[: select.PIPE_BUF]))  # whole or not at all, so the count stays true
            except SystemExit:
                self.acknowledge(unwritten=len(view))
                self.unread.clear()
                raise
            view = view[select.PIPE_BUF :]
        self.acknowledge()

    def _is_settled_request(self, line: bytes, end: int) -> bool:
        """Ids start again with each run, so an answer to an old request could approve a new one."""
        if end > self.live_from or end in self.still_open or not any(mark in line for mark in line_protocols.MARKS):
            return False
        return line_protocols.request_in(line_protocols.parse(line)) is not None


def attach(files: SessionFiles, read_only: bool) -> int:
    delivery = Delivery(files, saves=not read_only)
    connection = connect(files)
    if not connection:
        delivery.live_from = 2**63
        delivery.deliver(stored(files, delivery.place))
        news = stored_farewell(files)
    else:
        with connection:
            feed = Feed(files, connection, delivery.place, Follow(output=True, hold=not read_only, drive=not read_only))
            news = _relay(feed, delivery, read_only)
    delivery.acknowledge(everything=not _reader_is_gone(0))
    if news.end != "detached":
        complain(f"session {files.name()}: {'replaced by a new attach' if news.end == 'replaced' else news.end}")
    return 1 if news.end == "lost" else news.exit_code or 0


def _relay(feed: Feed, delivery: Delivery, read_only: bool) -> Farewell:
    delivery.live_from = feed.first.at
    for end, line in feed.first.requests:
        delivery.still_open.add(end)
        if end <= delivery.place:
            delivery.repeat(os.fsencode(line) + b"\n")
    if not read_only:
        threading.Thread(target=_send_input, args=(feed.connection,), daemon=True).start()
    threading.Thread(target=_leave_with_reader, args=(feed.connection,), daemon=True).start()
    delivery.deliver(feed.catch_up(feed.first.at))
    pause = _FIRST_CHECK
    while not feed.farewell:
        try:
            delivery.deliver(feed.step(pause if delivery.unread else None))
            pause = _FIRST_CHECK
        except TimeoutError:
            delivery.acknowledge()
            pause = min(2 * pause, _LAST_CHECK)
        except (Conflict, InvalidInput) as refusal:
            complain(str(refusal))
    deadline = time.monotonic() + _LAST_CHECK
    while delivery.unread and time.monotonic() < deadline and not _reader_is_gone(_FIRST_CHECK):
        delivery.acknowledge()
    return feed.farewell


_sending = threading.Lock()


def _send(connection: Connection, request: Send | Leave, body: bytes = b"") -> None:
    with _sending:
        try:
            connection.send(request, body)
        except OSError:
            pass  # the main thread has closed it


def _send_input(connection: Connection) -> None:
    splitter = LineSplitter()
    while True:
        select.select((0,), (), ())
        data = os.read(0, 256 * 1024)
        for line, _ in splitter.feed(data or b"\n" * splitter.is_mid_line, 0):
            if line is None:
                complain(f"refused {TOO_LONG}; send large content as a file")
            elif line.strip():
                _send(connection, Send(quiet=True), line)
        if not data:
            _send(connection, Leave())
            return


def _leave_with_reader(connection: Connection) -> None:
    if _reader_is_gone(None):
        _send(connection, Leave())


def _reader_is_gone(timeout: float | None) -> bool:
    poller = select.poll()
    poller.register(1, 0)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(timeout and timeout * 1000))
