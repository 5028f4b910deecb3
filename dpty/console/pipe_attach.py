"""`attach` to a pipe session: lines from our stdin to the program, and its lines to our stdout.

A line counts as handled once our reader has taken it out of the pipe or socket, not when we put it in, so an app that
is killed misses nothing that it had not read. A line lost in either direction makes the exit status non-zero.
"""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from dpty.agents import line_protocols
from dpty.api.connection import Gone, connect
from dpty.api.feed import Feed, Framer, as_chunks, stored, stored_farewell, with_keeper
from dpty.console.output import CLOSED_PIPE, complain
from dpty.errors import Conflict, DptyError, Ended, Unreachable
from dpty.messages import Farewell, Follow, Leave, Report, Send, Status
from dpty.protocol import TOO_LONG, LineSplitter
from dpty.store import readers
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles
from dpty.system import streams

_FIRST_CHECK, _LAST_CHECK = 0.005, 1.0  # how soon to see whether unread lines have been read
_PARTING_SECONDS = 1.0  # for the reader to take the last lines; those that it has not are delivered again
_LAST_INPUT_SECONDS = 5.0
_WRITE_BYTES, _READ_BYTES = 64 * 1024, 256 * 1024


class Delivery:
    """The program's lines, on their way to stdout."""

    def __init__(self, files: SessionFiles, saves: bool) -> None:
        self._files, self._saves = files, saves
        self._framer = Framer()
        self.place = readers.load(files.folder, readers.ATTACH)
        self._queued = self._written = 0
        self.unread: deque[tuple[int, int]] = deque()  # (bytes queued up to a line's end, its place)
        self._live_from = 2**63
        self._owed: dict[int, bytes] = {}  # open requests that have yet to be delivered, by where each ends
        self.has_lost = self._has_begun = False

    def catch_up(self, feed: Feed) -> None:
        """With each open request, even one that was delivered before or that the journal no longer holds."""
        self._live_from = feed.first.at
        self._owed = {end: os.fsencode(line) for end, line in feed.first.requests}
        if not self._has_begun:
            self._repeat(self.place)
        self._has_begun, self._owed = True, {end: line for end, line in self._owed.items() if end > self.place}
        self.deliver(feed.catch_up(feed.first.at))
        self._repeat(feed.first.at)

    def deliver(self, entries: Iterable[Entry]) -> None:
        for chunk in as_chunks(entries, self.place):
            self.place, lines, frames = chunk.end, [], self._framer.feed(chunk)
            if chunk.dropped and not frames:  # no line may ever follow to tell of it
                self.has_lost = True
                complain("some output was dropped, past journal_max_bytes")
            for frame in frames:
                if frame.dropped:
                    self.has_lost = True
                    complain(f"{frame.dropped} bytes were dropped: past journal_max_bytes, or {TOO_LONG}")
                if self._owed.pop(frame.end, None) or not self._is_settled_request(frame.line, frame.end):
                    lines.append(frame.line + b"\n")
                    self._queued += len(lines[-1])
                self.unread.append((self._queued, frame.end))
            self._write(b"".join(lines))

    def acknowledge(self) -> None:
        untaken, place = streams.untaken(1), 0
        while untaken is not None and self.unread and self.unread[0][0] <= self._written - untaken:
            place = self.unread.popleft()[1]
        if place and self._saves:
            readers.save(self._files.folder, readers.ATTACH, place)

    def finish(self) -> None:
        """Waits for as long as the reader is getting on with the last lines."""
        patience, left = 0.0, None
        while self.unread and self._saves:
            is_gone = streams.is_reader_gone(1)
            self.acknowledge()
            if left != (left := streams.untaken(1)):
                patience = time.monotonic() + _PARTING_SECONDS
            if is_gone or time.monotonic() > patience:
                return
            time.sleep(_FIRST_CHECK)

    def _repeat(self, up_to: int) -> None:
        lines = b"".join(self._owed.pop(end) + b"\n" for end in sorted(self._owed) if end <= up_to)
        self._queued += len(lines)
        self._write(lines)

    def _write(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            try:
                written = os.write(1, view[:_WRITE_BYTES])
            except BlockingIOError:  # another program left the shared description non-blocking
                select.select((), (1,), ())
                continue
            except ConnectionError as error:
                if isinstance(error, BrokenPipeError):  # a reset means that a socket's unread bytes were thrown away
                    self.acknowledge()
                raise SystemExit(CLOSED_PIPE) from None
            self._written, view = self._written + written, view[written:]
            if view:
                self.acknowledge()
        self.acknowledge()

    def _is_settled_request(self, line: bytes, end: int) -> bool:
        """Ids start again with each run, so an answer to an old request could approve a new one."""
        if end > self._live_from or not any(mark in line for mark in line_protocols.MARKS):
            return False
        return line_protocols.request_in(line_protocols.parse(line)) is not None


class Sender:
    """Our stdin, on its way to the program. It has a connection of its own, on which the keeper can hold it back."""

    def __init__(self, files: SessionFiles, on_end: Callable[[], None]) -> None:
        self._files, self._connection, self._on_end, self._serial = files, connect(files), on_end, 0
        self._woken, self._wake = os.pipe()
        self.has_lost = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Sends what is already in stdin, and no more."""
        os.write(self._wake, b".")
        self._thread.join(_LAST_INPUT_SECONDS)
        if self._thread.is_alive():
            self._lose("some input had not reached the program; send it again")

    def _run(self) -> None:
        splitter, data = LineSplitter(), b"start"
        while data and 0 in select.select((0, self._woken), (), ())[0]:
            try:
                data = os.read(0, _READ_BYTES)
            except BlockingIOError:
                continue
            except OSError:  # a socket that was reset, or a terminal that has gone
                data = b""
            lines = [line for line, _ in splitter.feed(data or b"\n" * splitter.is_mid_line, 0)]
            if None in lines:
                self._lose(f"refused {TOO_LONG}; send large content as a file")
            if not self._send([line for line in lines if line and line.strip()]):
                return
        if splitter.is_mid_line:
            self._lose("an unfinished line of input was not sent; send it again")
        self._on_end()

    def _send(self, lines: list[bytes]) -> bool:
        """Returns once the keeper has dealt with each line. False if it has gone."""
        if not lines:
            return True
        first, self._serial = self._serial + 1, self._serial + len(lines)
        while connection := self._connection:
            is_numbered = "send.serial" in connection.features  # so that the next keeper can skip those that went
            for serial, line in enumerate(lines, first):
                connection.send(Send(quiet=True, serial=serial * is_numbered), line)
            connection.send(Status())  # requests are served in order, so its reply follows every refusal
            while True:
                try:
                    connection.receive(Report)
                    return True
                except (Ended, Unreachable) as ending:
                    connection.peer.close()
                    self._connection = connect(self._files) if is_numbered and isinstance(ending, Gone) else None
                    break
                except DptyError as refusal:
                    self._lose(str(refusal))
        self._lose("the session has ended, so some input was not sent; start it again with dpty resume")
        return False

    def _lose(self, why: str) -> None:
        self.has_lost = True
        complain(why)


def attach(files: SessionFiles, read_only: bool) -> int:
    delivery = Delivery(files, saves=not read_only)
    is_leaving, sending = False, threading.Lock()

    def leave() -> None:
        nonlocal is_leaving
        is_leaving = True
        with sending, contextlib.suppress(OSError):  # the main thread has closed it
            if feed:
                feed.connection.send(Leave())

    def leave_with_reader() -> None:
        streams.await_reader_gone(1)
        leave()

    request = Follow(output=True, hold=not read_only, drive=not read_only)
    feed = with_keeper(files, lambda each: Feed(files, each, delivery.place, request))
    sender = None if read_only else Sender(files, leave)
    threading.Thread(target=leave_with_reader, daemon=True).start()
    try:
        if not feed:
            delivery.deliver(stored(files, delivery.place))
        news = _relay(feed, delivery) if feed else stored_farewell(files)
        while feed and feed.was_cut_off:
            feed.close()
            if feed := with_keeper(files, lambda each: Feed(files, each, delivery.place, request)):
                if is_leaving:
                    leave()
                news = _relay(feed, delivery)
            else:
                news = stored_farewell(files)
                delivery.deliver(stored(files, delivery.place))
        delivery.finish()
    finally:
        if sender:
            sender.finish()
    if news.end != "detached":
        complain(f"session {files.name()}: {'replaced by a new attach' if news.end == 'replaced' else news.end}")
    return 1 if news.end == "lost" else news.exit_code or int(delivery.has_lost or bool(sender and sender.has_lost))


def _relay(feed: Feed, delivery: Delivery) -> Farewell:
    delivery.catch_up(feed)
    pause = _FIRST_CHECK
    while not feed.farewell:
        try:
            delivery.deliver(feed.step(pause if delivery.unread else None))
            pause = _FIRST_CHECK
        except TimeoutError:
            delivery.acknowledge()
            pause = min(2 * pause, _LAST_CHECK)
        except Conflict as loss:  # of input that the program never read
            delivery.has_lost = True
            complain(str(loss))
    return feed.farewell
