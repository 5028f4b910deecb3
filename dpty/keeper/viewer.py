"""A terminal that a client has handed to the keeper, which reads and writes it directly."""

from __future__ import annotations

import os
import time
from collections import deque

from dpty.keeper import spool
from dpty.keeper.loop import Loop, Outlet, Timer
from dpty.keeper.relay import Client, Relay
from dpty.keeper.tasks import Future
from dpty.limits import MIB
from dpty.screen import detach_key, restore, sequences
from dpty.screen.survey import Survey
from dpty.screen.traits import UNKNOWN
from dpty.system import terminal
from dpty.values import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.display import Display
    from dpty.keeper.server import Peer
    from dpty.messages import Attach, Farewell
    from dpty.store.journal import Entry

_START_AFRESH = sequences.RESET_EVERYTHING + b"\r\n"
_KEYSTROKE_BYTES = 16
_TAKEN_BACK_SECONDS = 0.1  # between checks, which would otherwise slow every echo
_STALLED_BYTES = 4 * MIB  # kept for a terminal that does not hold the program; past this, it is repainted instead
_DRIVER_BYTES = 16 * 1024  # how far the attached terminal may lag before it slows the program
_ESCAPE_SECONDS, _SEQUENCE_SECONDS = 0.005, 0.25  # how long input that may become the detach key is withheld
_CUT_SECONDS = 0.05  # how long an Escape that may begin the first answer is withheld
_SURVEY_SECONDS = 60.0  # a terminal that has not answered by then never will
_PARTING_SECONDS = 2.0  # how long leaving waits for a terminal's answers, or for a watcher to read its backlog


class Viewer(Client):
    """Owns the terminal's descriptor."""

    def __init__(
        self,
        loop: Loop,
        relay: Relay,
        display: Display,
        peer: Peer,
        request: Attach,
        on_keys: Callable[[bytes], None],
        on_survey: Callable[[Viewer, Survey], None],
    ) -> None:
        character = detach_key.parse(request.detach_key)
        self._loop, self._relay, self._display, self._on_keys = loop, relay, display, on_keys
        self.peer, self.fd, self.tty, self.read_only = peer, peer.take_fd(), request.tty, request.read_only
        self.released = Future(loop)
        self._saved = request.settings
        self._key = detach_key.DetachKey(character) if character else None
        self._key_timer = Timer(loop, self._release_key)
        self.traits, self._on_survey = UNKNOWN, on_survey
        self._survey: Survey | None = None  # while answers may yet come
        self._survey_timer, self._held_timer = Timer(loop, self._end_survey), Timer(loop, self._release_held)
        self._parting_timer = Timer(loop, self._drop_backlog)
        self._surveyed_at = 0.0
        self._most_backlog = _STALLED_BYTES
        self._outlet = Outlet(loop, self.fd, self._on_outlet_change)
        self._is_stale = False  # it has missed output
        self._behind: deque[list[bytes]] = deque()  # for each `insert` under way, the output that must follow it
        self._check_at, self._is_level = 0.0, False
        self._farewell: Farewell | None = None
        self._route()

    @property
    def holds_program(self) -> bool:
        return not self.read_only and self._outlet.size > _DRIVER_BYTES and not self._outlet.stalled

    @property
    def is_stalled(self) -> bool:
        return self._outlet.stalled

    def listen(self, wanted: bool) -> None:
        if wanted and self.fd >= 0:
            self._loop.readers[self.fd] = self._on_input
        else:
            self._loop.readers.pop(self.fd, None)

    def note_place(self) -> None:
        self._route()

    def offer(self, entry: Entry) -> None:
        self._leave_if_taken_back()

    def paint(self) -> None:
        """The questions go ahead of the picture, so that the answers are the terminal's own, and nothing waits."""
        self._survey, self._surveyed_at = Survey(self._size[0]), time.monotonic()
        self._survey_timer.start(_SURVEY_SECONDS)
        self._outlet.write(sequences.PUSH_TITLE)
        self._repaint(self._survey.questions())

    def carry_on(self, unseen: bytes | None) -> None:
        """For a terminal that the last keeper had. With None, nobody knows how far it had got."""
        self.traits = UNKNOWN if self.read_only else self._display.traits
        if unseen is None:
            self._outlet.write(_START_AFRESH)
            self._repaint()
        else:
            self._is_level = True
            self._outlet.write(unseen)

    def insert(self, drawn: Future[bytes] | Future[bytes | None]) -> None:
        """Show what the display is making at this point in the output, with later output held back until it is."""

        def write() -> None:
            later = self._behind[0]
            try:
                self._write(drawn.result() or b"")
                self._most_backlog = _STALLED_BYTES + self._outlet.size  # a large picture is not falling behind
                self._write(b"".join(later))
            finally:
                self._behind.popleft()
                self._on_outlet_change()

        self._behind.append([])
        self._route()
        drawn.then(write)

    def dismiss(self, farewell: Farewell) -> None:
        """Put the terminal back as it was found, then tell the client why."""
        self._key_timer.cancel()
        self._farewell = farewell
        if self.read_only:
            self._parting_timer.start(_PARTING_SECONDS)
        # Answers on their way would be typed into the user's shell. With the client gone, it is already reading.
        patience = self._surveyed_at + _PARTING_SECONDS - time.monotonic()
        if self._survey and not self.peer.gone.is_done and terminal.is_raw(self.fd):
            self._survey_timer.start(_PARTING_SECONDS if self._survey.has_answers else patience)
        else:
            self._survey_timer.start(0)
        self.listen(self._survey is not None)
        if self._display.is_faithful and not self._is_stale:
            self.insert(self._display.ask(restore.leave, _START_AFRESH))
            self._behind[-1].append(sequences.POP_TITLE)
        else:
            self._is_stale = True
            self._outlet.write(_START_AFRESH + sequences.POP_TITLE)
            self._on_outlet_change()

    @property
    def _size(self) -> terminal.Size:
        return terminal.size(self.fd) or self._display.size

    def _route(self) -> None:
        # What waits for a level terminal is the program's latest output, so a count tells the next keeper all.
        self._is_level = not (self._is_stale or self._behind) and (self._is_level or not self._outlet.size)
        if self is self._relay.driver:
            self._display.spool.note_behind(self._outlet.size if self._is_level else spool.UNKNOWN)
        self.answers_queries = not self._is_stale
        self.show = None if self._is_stale else self._behind[-1].append if self._behind else self._outlet.write

    def _write(self, data: bytes) -> None:
        if not self._is_stale:
            self._outlet.write(data)

    def _repaint(self, questions: bytes = b"") -> None:
        self._outlet.write(sequences.fresh_page(self._size[1]) + questions)
        self.insert(self._display.paint(self._write))

    def _leave_if_taken_back(self) -> bool:
        """A client stopped by SIGSTOP cannot tell us that the user's shell has the terminal again."""
        now = time.monotonic()
        if now < self._check_at:
            return False
        self._check_at = now + _TAKEN_BACK_SECONDS
        if is_taken := not terminal.is_raw(self.fd):
            self._lose("its terminal was taken back")
        return is_taken

    def _on_input(self) -> None:
        if self._leave_if_taken_back():
            return
        try:
            data = os.read(self.fd, 65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._lose("its terminal closed")
            return
        if self._survey and (0x1B in data or self._survey.held):
            data = self._sift(self._survey, data)
        if data and not self._farewell:
            self._take_keys(data)

    def _take_keys(self, data: bytes) -> None:
        key, detached = self._key, False
        if key:
            data, detached = key.feed(data)
        if self.read_only:
            detached = detached or (key is None and b"\3" in data)  # otherwise there would be no way out
        elif data:
            self._on_keys(data)
        if detached:
            self._relay.remove(self, "detach key")
        elif key and key.held:
            self._key_timer.start(_ESCAPE_SECONDS if len(key.held) == 1 else _SEQUENCE_SECONDS)
        elif not self.read_only and len(data) < _KEYSTROKE_BYTES:
            self._relay.await_echo()

    def _release_key(self) -> None:
        if self._key and (held := self._key.release()) and not self.read_only:
            self._on_keys(held)

    def _lose(self, reason: str) -> None:
        self._relay.remove(self, reason)
        self._end_survey()

    def _sift(self, survey: Survey, data: bytes) -> bytes:
        keys = survey.sift(data)
        if survey.is_over:
            self._end_survey()
        elif survey.held:
            # Between one answer and the last, it is nearly sure to be an answer that the network has cut in two.
            is_escape = len(survey.held) == 1
            self._held_timer.start(
                _PARTING_SECONDS if survey.has_answers else _CUT_SECONDS if is_escape else _SEQUENCE_SECONDS
            )
        return keys

    def _release_held(self) -> None:
        if self._survey and (held := self._survey.release()) and not self._farewell:
            self._take_keys(held)

    def _end_survey(self) -> None:
        self._survey_timer.cancel()
        self._held_timer.cancel()
        self._release_held()
        survey, self._survey = self._survey, None
        if survey:
            self.traits = survey.found()
            self._on_survey(self, survey)
            if self._farewell:
                self.listen(False)
                self._on_outlet_change()

    def _drop_backlog(self) -> None:
        """A slow watcher must hold up neither its own user nor the end of the session."""
        if self._outlet.size > _DRIVER_BYTES:
            self._is_stale = True
            self._outlet.replace_backlog(_START_AFRESH + sequences.POP_TITLE)

    def _on_outlet_change(self) -> None:
        outlet = self._outlet
        if self._farewell:
            if self._behind or self._survey:
                return
            if preferences := self.traits.put_back():
                self.traits = UNKNOWN  # once is enough
                outlet.write(preferences)
            if not outlet.size or outlet.stalled:
                self._close(self._farewell)
            return
        # A watcher never slows the program, so one that reads slowly falls behind as a stalled terminal does.
        is_left_behind = outlet.size > _STALLED_BYTES and (
            outlet.stalled or (self.read_only and not self._behind and outlet.size > self._most_backlog)
        )
        if outlet.broken:
            self._relay.remove(self, "its terminal closed")
        elif is_left_behind and not self._is_stale:
            self._is_stale = True
            outlet.replace_backlog(_START_AFRESH)
        elif self._is_stale and not (outlet.size or self._behind):
            self._is_stale = False
            self._repaint()
        self._route()
        self._relay.update_flow()

    def _close(self, farewell: Farewell) -> None:
        if self.fd < 0:
            return
        is_clean = not (self._outlet.size or self._outlet.broken)
        self._outlet.close()
        self._parting_timer.cancel()
        self._survey_timer.cancel()
        terminal.restore(self.fd, self._saved)
        os.close(self.fd)
        self.fd = -1
        self.peer.send(replace(farewell, restored=is_clean))
        self.peer.finish()
        self.released.set(None)
