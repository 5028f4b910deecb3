"""A terminal that a client has handed to the keeper, which reads and writes it directly: its arrival and its leaving.

In between, `mirror.py` decides what it is sent, and `keyboard.py` reads it.
"""

from __future__ import annotations

import os

from dpty.keeper.keyboard import PARTING_SECONDS, Keyboard, own_keys
from dpty.keeper.loop import Loop, Timer
from dpty.keeper.mirror import DRIVER_BYTES, START_AFRESH, START_AGAIN, Mirror
from dpty.keeper.relay import Relay
from dpty.keeper.tasks import Future, spawn
from dpty.screen import restore, sequences
from dpty.screen.traits import Traits
from dpty.system import terminal
from dpty.values import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.display import Display
    from dpty.keeper.floor import Floor
    from dpty.keeper.loop import Callback
    from dpty.keeper.server import Peer
    from dpty.messages import Attach, Farewell
    from dpty.screen.model import Screen
    from dpty.screen.survey import Survey
    from dpty.store.journal import Entry


class Viewer(Mirror):
    """Owns the terminal's descriptor."""

    def __init__(
        self,
        loop: Loop,
        relay: Relay,
        display: Display,
        floor: Floor,
        peer: Peer,
        request: Attach,
        on_survey: Callable[[Viewer, Survey], None],
        on_change: Callback,
    ) -> None:
        own_keys(request)  # so that a bad one is refused before the descriptor is ours
        super().__init__(loop, relay, display, peer, request, on_change)
        self._on_survey, self.released = on_survey, Future(loop)
        self.traits: Traits | None = None  # once it has answered, or has had its time to
        self._keyboard = Keyboard(loop, relay, floor, self, self.fd, request, self._learn, self._show_notice)
        self._parting_timer, self._is_put_back = Timer(loop, self._drop_backlog), False

    @property
    def is_being_surveyed(self) -> bool:
        return self._keyboard.survey is not None

    def listen(self, wanted: bool) -> None:
        if self.fd >= 0:
            self._keyboard.listen(wanted)

    def offer(self, entry: Entry) -> None:
        if not self._keyboard.leave_if_taken_back():
            super().offer(entry)

    def _on_outlet_change(self) -> None:
        if self._farewell:
            self._go_on_leaving(self._farewell)
        else:
            super()._on_outlet_change()

    # Arriving

    def paint(self, ready: bytes) -> None:
        """The questions go ahead of the picture, so that the answers are the terminal's own, and nothing waits.

        `ready` is the picture, if that has been drawn ahead.
        """
        request, (cols, rows) = self.request, self.size[:2]
        questions = b"" if self.traits else self._keyboard.begin_survey(cols, request.asked_at)
        if request.lines is not None or not request.terminal:
            self._forget_place()
            ready = b""
        page = (START_AGAIN if request.rejoins else sequences.PUSH_TITLE + sequences.fresh_page(rows)) + questions
        if old := request.resized_from:
            self.insert(self._display.ask(lambda screen: self._undo_resize(screen, old) + page, page))
            self._catch_up(request.lines)
        elif ready and self._fits(self._display.size):
            self._outlet.write(page + ready)
            self.is_current = not self._outlet.size
        else:
            self._outlet.write(page)
            self._catch_up(request.lines)

    def _undo_resize(self, screen: Screen, old: tuple[int, int]) -> bytes:
        """Scroll back whatever the terminal has pulled out of its scrollback, however much that was."""
        if (staying := screen.places.allow_for_resize(self.name, old, self.size[:2])) is None:
            return b""
        up = b"\x1b[%dA" % staying if staying > 0 else b""
        return sequences.RESET_EVERYTHING + up + sequences.fresh_page(self.size[1])

    def carry_on(self, unseen: bytes | None, *, was_current: bool) -> None:
        """For a terminal that the last keeper had. With None, nobody knows just how far it had got."""
        if unseen is not None:
            self._is_level = self.is_current = True
            self._outlet.write(unseen)
            return
        if not was_current:
            self._forget_place()
        self._outlet.write(START_AGAIN if was_current else START_AFRESH + sequences.fresh_page(self.size[1]))
        self._catch_up(None if was_current else self.request.lines)

    def _learn(self, survey: Survey) -> None:
        self.traits = survey.found()
        self._on_survey(self, survey)
        if self._farewell:
            self._on_outlet_change()

    # Leaving

    def dismiss(self, farewell: Farewell) -> None:
        """Put the terminal back as it was found, then tell the client why."""
        self._stop_thinning()
        goes_straight_on = farewell.paused or (farewell.switch and farewell.switch["to"])
        asked_at = self._keyboard.pass_survey_on() if goes_straight_on else None
        self._farewell = replace(farewell, asked_at=asked_at)
        self._frame_timer.cancel()
        self._notice_timer.cancel()
        self._keyboard.part()
        if farewell.paused:
            self._pause()
            return
        if self.request.read_only:
            self._parting_timer.start(PARTING_SECONDS)
        if self._is_stale or not self._display.is_faithful:
            self._is_stale = True
            self._outlet.write(START_AFRESH + sequences.POP_TITLE)
            self._on_outlet_change()
            return
        picture, size = self._picture, self.size[:2]

        def leave(screen: Screen) -> bytes:
            if picture:
                return picture.update(screen, size) + picture.leave()
            return self._note_place(screen, restore.leave)

        self.insert(self._display.ask(leave, START_AFRESH))
        self._behind[-1].append(sequences.POP_TITLE)

    def _pause(self) -> None:
        """Nothing is undone. Its place is noted, unless it has one from when it began to fall behind."""
        self._is_put_back = True
        is_live = not (self._is_stale or self._picture)
        if is_live and self._anchor is not None and self._outlet.size >= self._display.head - self._anchor:
            self._fall_behind()
        elif is_live:
            self.insert(self._display.ask(self._note_place_and_cursor, b""))
        spawn(self._loop, self._display.save())  # its place must outlast the session, and the machine
        self._on_outlet_change()

    def _note_place_and_cursor(self, screen: Screen) -> bytes:
        screen.places.mark_with_cursor(self.name)
        return b""

    def _drop_backlog(self) -> None:
        """A slow watcher must hold up neither its own user nor the end of the session."""
        if self._outlet.size > DRIVER_BYTES:
            self._is_stale = True
            self._outlet.replace_backlog(START_AFRESH + sequences.POP_TITLE)
            self._forget_place()

    def _go_on_leaving(self, farewell: Farewell) -> None:
        if self._behind or self._keyboard.survey or self.fd < 0:
            return
        if self.traits and not self._is_put_back:
            self._is_put_back = True
            self._outlet.write(self.traits.put_back())
        if self.fd >= 0 and (not self._outlet.size or (self._outlet.stalled and not farewell.paused)):
            self._close(farewell)

    def _close(self, farewell: Farewell) -> None:
        is_clean = not (self._outlet.size or self._outlet.broken)
        if not is_clean:
            self._forget_place()
        self._outlet.close()
        self._parting_timer.cancel()
        if not (farewell.switch or farewell.paused) or self.peer.gone.is_done:  # otherwise no key may be lost
            terminal.restore(self.fd, self.request.settings)
        for fd in {self.fd, self._outlet.fd}:
            os.close(fd)
        self.fd = -1
        self.peer.send(replace(farewell, restored=is_clean, traits=vars(self.traits) if self.traits else None))
        self.peer.finish()
        self.released.set(None)
