"""Running a line at a session's prompt, and following it by the shell's marks to its end."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from dpty import messages
from dpty.api.command_text import command_text
from dpty.api.connection import Connection, Gone, connect_to_running
from dpty.api.deadline import Deadline
from dpty.api.feed import Feed
from dpty.errors import Conflict, Ended, InvalidInput, TimedOut
from dpty.shells import lines, marks
from dpty.shells.progress import PROMPT, RUNNING, Progress, advance
from dpty.store import attention, state
from dpty.store.journal import Entry
from dpty.timestamps import timestamp
from dpty.values import Value

_QUIET_SECONDS = 0.5  # between looks at whether the shell is still ours
_ANSWER_SECONDS = 5.0  # for the shell to take the line


class Ran(Value):
    """What `dpty run --json` prints."""

    session: str
    command: str
    exit_code: int
    duration_ms: int
    output: str | None  # None if it was given to `on_output`
    dropped: int  # bytes of output that went by unread, and that the journal no longer holds
    takeover: bool  # its keeper was killed meanwhile, so the last of what that had read may be missing


def run(
    files: state.SessionFiles, line: str, timeout: float | None, on_output: Callable[[bytes], object] | None
) -> Ran:
    if "\0" in line or len(line) > lines.LONGEST:
        raise InvalidInput(f"a line holds no NUL and at most {lines.LONGEST} characters; put it in a file")
    deadline, pieces, began = Deadline(timeout), list[bytes](), timestamp(time.time())
    with files.folder.child(lines.FOLDER, create=True) as folder:
        _await_turn(folder.fd, deadline)
        try:
            outcome = _give(files, line, deadline)
            with closing(outcome), closing(command_text(files, outcome.output(), is_live=True)) as texts:
                for text in filter(None, texts):
                    (on_output or pieces.append)(text)
                outcome.conclude()
        finally:
            folder.remove(lines.FILE)  # so that a shell which comes to it late runs nothing
    return Ran(
        session=files.id,
        command=line,
        exit_code=outcome.exit_code or 0,
        duration_ms=round(outcome.seconds * 1000),
        output=None if on_output else b"".join(pieces).decode(errors="replace"),
        dropped=outcome.dropped,
        takeover=outcome.has_changed_keepers and has_had_takeover(files, began),
    )


def has_had_takeover(files: state.SessionFiles, since: str) -> bool:
    """A reload changes keepers too, and loses nothing."""
    from dpty.api import happenings

    events = happenings.stream(files.home, files.id, follow=False)
    return any(event.event == "takeover" and event.time >= since for event in events)


def _await_turn(fd: int, deadline: Deadline) -> None:
    """Turns are taken here and not in the keeper, which may be replaced in the middle of one."""
    try:
        deadline.flock(fd, fcntl.LOCK_EX)
    except TimeoutError:
        raise Conflict("another dpty run still has the shell, so nothing was typed; try again") from None


def _give(files: state.SessionFiles, line: str, deadline: Deadline) -> Outcome:
    while True:
        connection, feed = connect_to_running(files), None
        try:
            if feed := Feed.lasting(files, None, messages.Follow(output=True, hold=True)):
                connection.send(messages.Run(), os.fsencode(line))
                patience = None if (left := deadline.left()) is None else max(left, 1)
                return Outcome(files, connection, feed, connection.receive(messages.Given, patience)[0], deadline)
        except BaseException as error:
            connection.peer.close()
            if feed:
                feed.close()
            if isinstance(error, TimeoutError):
                raise Conflict("the shell did not come to its prompt in time, so nothing was typed") from None
            if not isinstance(error, Gone):
                raise
        connection.peer.close()


class Outcome:
    """Of a line that the shell has been given. Owns the connection and the feed."""

    def __init__(
        self, files: state.SessionFiles, connection: Connection, feed: Feed, given: messages.Given, deadline: Deadline
    ) -> None:
        self._files, self._connection, self._feed, self._deadline = files, connection, feed, deadline
        self._scanner = marks.Scanner(marks.nonce_of(files.folder.read(state.TOKEN)))
        self._progress = Progress(phase=PROMPT, count=given.count)
        self._began, self._place, self._is_taken = time.monotonic(), given.at, given.is_typed
        self._failure: Exception | None = None
        self.exit_code: int | None = None
        self.seconds, self.dropped = 0.0, 0
        self._first = feed.first

    @property
    def has_changed_keepers(self) -> bool:
        return self._feed.first is not self._first

    def close(self) -> None:
        self._feed.close()
        self._connection.peer.close()

    def output(self) -> Iterator[Entry]:
        """Never raises for the command's sake, so that its last unfinished line is given. `conclude` does."""
        try:
            while not self._feed.farewell:
                if self._deadline.left() == 0 and self._is_taken:
                    raise TimeoutError
                for entry in self._step():
                    if entry.restart is not None and entry.at >= self._place:
                        raise Ended("the shell ended and was restarted before the command's end; see dpty events")
                    yield from self._cut(entry)
                    if self.exit_code is not None:
                        return
            self._on_farewell(self._feed.farewell)
        except TimeoutError:
            self._failure = (
                TimedOut(f"the command has not ended after {self._deadline.seconds:g} s, and runs on; see dpty screen")
                if self._is_taken
                else Conflict("the shell did not take the line, so nothing was run; if a search is open, end it")
            )
        except Conflict as error:
            self._failure = error
        finally:
            self.seconds = time.monotonic() - self._began

    def conclude(self) -> None:
        if self._failure:
            raise self._failure
        try:
            self._connection.ask(messages.Flush())  # the caller may go on to read the history
        except Gone:
            pass
        attention.mark_seen(self._files)

    def _step(self) -> Iterator[Entry]:
        if not self._is_taken:
            yield from self._feed.step(self._time_to_answer())
            return
        try:
            yield from self._feed.step(min(self._deadline.left() or _QUIET_SECONDS, _QUIET_SECONDS))
        except TimeoutError:
            self._refuse_if_replaced()

    def _refuse_if_replaced(self) -> None:
        """Any other program that takes the shell's place will end with a status. Another shell never will."""
        from dpty.shells import identity
        from dpty.system.commands import is_interactive
        from dpty.system.processes import Process

        shell = Process(self._files.stored_status().pid or 0)
        if is_interactive(shell.argv()) and identity.is_replaced(shell, self._files.id):
            raise Conflict(lines.REPLACED.format(self._files.reference()))

    def _time_to_answer(self) -> float:
        if (left := self._began + _ANSWER_SECONDS - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def _on_farewell(self, farewell: messages.Farewell) -> None:
        if not (self._is_taken and farewell.end == "exited"):
            raise Ended(f"the session ended ({farewell.end}) before the command did; see dpty events")
        self.exit_code = farewell.exit_code  # as after `exit 3`

    def _is_printing(self) -> bool:
        return self._is_taken and self._progress.phase == RUNNING and self._progress.output_end is None

    def _cut(self, entry: Entry) -> Iterator[Entry]:
        """The part of it that is the command's own."""
        if entry.size:
            yield Entry(at=entry.at, size=entry.size)
        if not (data := entry.data[max(0, self._place - entry.at) :]):
            return
        at = max(self._place, entry.at)
        self.dropped, self._place = self.dropped + at - self._place, at + len(data)
        whole, first = self._scanner.held + data, at - len(self._scanner.held)
        done = first
        for mark in self._scanner.feed(data, at):
            if not (after := advance(self._progress, mark)):
                continue
            if self._is_printing():
                yield Entry(at=done, data=whole[done - first : mark.at - first])
            done, self._progress = mark.end, after
            if mark.kind == "busy" and not self._is_taken:
                raise Conflict(lines.HALF_TYPED)
            if mark.kind == "prompt" and self._is_taken:
                self.exit_code = mark.status
                return
            self._is_taken = self._is_taken or mark.kind == "taken"
        if self._is_printing():
            yield Entry(at=done, data=whole[done - first : len(whole) - len(self._scanner.held)])
