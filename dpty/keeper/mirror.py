"""Keeping one terminal showing the session's screen.

It is in one of three states. A live one is sent the program's output as it comes. A clipped one, whose size is not the
program's, is sent pictures. A stale one has fallen too far behind, and is sent nothing until it has read what it has.
There is one way to become live, whether from those, from another session or from another keeper: the rows that have
scrolled since the terminal's place, then the screen.
"""

from __future__ import annotations

import os
import stat
import time
from collections import deque

from dpty.keeper import spool
from dpty.keeper.loop import Loop, Outlet, Timer
from dpty.keeper.relay import Client, Relay
from dpty.keeper.tasks import Future
from dpty.keeper.thinner import Thinner
from dpty.limits import MIB
from dpty.screen import detach_key, restore, sequences
from dpty.screen.picture import Picture
from dpty.screen.queries import QueryFilter
from dpty.system import terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.display import Display
    from dpty.keeper.loop import Callback
    from dpty.keeper.server import Peer
    from dpty.messages import Attach, Farewell
    from dpty.screen.model import Screen
    from dpty.store.journal import Entry

START_AFRESH = sequences.RESET_EVERYTHING + b"\r\n"  # keeps what is on its screen
START_AGAIN = sequences.RESET_EVERYTHING + sequences.ERASE_PAGE  # for when that is about to be sent again
DRIVER_BYTES = 16 * 1024  # how far the driver may lag before it slows the program
_ANCHOR_BYTES = 128 * 1024  # a terminal this far behind has its place noted, in case it falls further
_STALLED_BYTES = 4 * MIB  # kept for a terminal that does not hold the program; past this, it is stale
_FRAME_SECONDS, _NOTICE_SECONDS = 0.01, 2.0


class Mirror(Client):
    """`on_change` hears when `is_current` changes."""

    def __init__(
        self, loop: Loop, relay: Relay, display: Display, peer: Peer, request: Attach, on_change: Callback
    ) -> None:
        self._loop, self._relay, self._display, self._on_change = loop, relay, display, on_change
        self.peer, self.fd, self.tty, self.request = peer, peer.take_fd(), request.tty, request
        self.name = request.terminal or f"pid {peer.pid}"  # among the screen's places
        self.is_current = False  # its scrollback lacks little or nothing
        self._outlet = Outlet(loop, _open_fifo(request.output) or self.fd, self._on_outlet_change)
        self._thinner = (
            Thinner(loop, display, self._outlet, lambda data: self._sink(data), self._insert, self._on_outlet_change)
            if request.output
            else None
        )
        self._behind: deque[list[bytes]] = deque()  # for each `insert` under way, the output that must follow it
        self._queries = QueryFilter()
        self._sink: Callable[[bytes], object] = self._outlet.write
        self._most_backlog = _STALLED_BYTES
        self._anchor: int | None = None  # the offset at which its place was noted
        self._is_stale = self._is_level = self._is_erased = False
        self._picture: Picture | None = None  # while it is clipped; used on the display's thread
        self._needs_frame, self._frame_at = False, 0.0
        self._frame_timer, self._notice_timer = Timer(loop, self._draw_frame), Timer(loop, self.refit)
        self._farewell: Farewell | None = None  # once it is leaving

    @property
    def size(self) -> terminal.Size:
        return terminal.size(self.fd) or self._display.size

    @property
    def holds_program(self) -> bool:
        if self._thinner and self._thinner.is_on:
            return self._thinner.holds_program
        return self._outlet.size > DRIVER_BYTES and self is self._relay.driver and not self._outlet.stalled

    @property
    def _owes_output(self) -> bool:
        """Besides its backlog."""
        return bool(self._behind or (self._thinner and self._thinner.is_on))

    @property
    def is_stalled(self) -> bool:
        return self._outlet.stalled

    def offer(self, entry: Entry) -> None:
        if self._picture:
            self._want_frame()
        elif self._outlet.size > _ANCHOR_BYTES and self._anchor is None and not (self._is_stale or self._owes_output):
            self._anchor = self._display.head
            self._display.ask(lambda screen: screen.places.mark(self.name), None)
            self._set_current(False)

    # Sharing

    def make_way(self, size: terminal.Size) -> None:
        """Before the program is given this size."""
        self._stop_thinning()
        if not (self._picture or self._fits(size)):
            if not self._is_stale:
                self.insert(self._display.ask(lambda screen: self._note_place(screen, restore.wipe), START_AGAIN))
            self._picture, self._queries.held = Picture(self.name), b""
            self.route()

    def refit(self) -> None:
        """After any change of size or driver."""
        self.make_way(self._display.size)
        if (picture := self._picture) and self._fits(self._display.size):
            self.insert(self._display.ask(lambda _screen: picture.wipe(), START_AGAIN))
            self._catch_up()
        elif picture:
            self._want_frame()

    def succeed(self, driver: Mirror | None) -> None:
        """It has just become the driver. A query that the change has cut in two goes to it alone."""
        held, self._queries.held, self._is_level = self._queries.held, b"", False
        if held:
            self._sink(held)
        if held and driver and driver.show:
            driver._stop_thinning()
            driver._sink(sequences.CANCEL)
            driver._queries.held = held

    def route(self) -> None:
        """Decide where the program's output goes."""
        is_driver, is_live = self is self._relay.driver, not (self._is_stale or self._picture)
        thinner = self._thinner if is_driver and is_live else None
        if not thinner:
            self._stop_thinning()
        elif thinner.is_on:
            self._anchor = None  # its backlog will no longer count the output since
        # What waits for a level terminal is the program's latest output, so a count tells the next keeper all.
        self._is_level = is_live and not self._owes_output and (self._is_level or not self._outlet.size)
        if is_driver:
            self._display.spool.note_behind(self._outlet.size if self._is_level else spool.UNKNOWN)
        self.is_gathering = bool(thinner and thinner.is_gathering)
        self.answers_queries = is_live and not self.is_gathering
        self._sink = self._behind[-1].append if self._behind else self._outlet.write
        self.show = None if not is_live else self._sink if is_driver or self.request.read_only else self._show_quietly
        if thinner and not self._farewell:
            self.show = thinner.show

    # Drawing

    def insert(self, drawn: Future[bytes] | Future[bytes | None]) -> None:
        """Show what the display is making at this point in the output, with later output held back until it is."""
        self._stop_thinning()
        self._insert(drawn)

    def _stop_thinning(self) -> None:
        if self._thinner:
            self._thinner.stop()

    def _insert(self, drawn: Future[bytes] | Future[bytes | None]) -> None:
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
        self.route()
        drawn.then(write)

    def amend(self, drawn: Future[bytes] | Future[bytes | None]) -> None:
        """Like `insert`, for a change that the display has made to the screen."""
        if self._picture:
            self._want_frame()
            return
        if self._thinner:
            self._thinner.stop(is_too_late=True)
        self._insert(drawn)

    def _show_quietly(self, data: bytes) -> None:
        self._sink(self._queries.feed(data))

    def _write(self, data: bytes) -> None:
        if not self._is_stale:
            self._outlet.write(data)

    def _fits(self, size: terminal.Size) -> bool:
        return self is self._relay.driver or (self.size[:2] == size[:2] and not self._notice_timer.is_set)

    def _catch_up(self, lines: int | None = None) -> None:
        """For a terminal with no modes set, and its cursor at the top of a blank screen."""
        self._picture = None if self._fits(self._display.size) else Picture(self.name)
        self._queries.held, self._anchor = b"", None
        if self._picture:
            self._draw_frame(lines)
        else:
            self.insert(self._display.paint(self._write, self.name, lines))
        self._set_current(False)

    def _want_frame(self) -> None:
        self._needs_frame = True
        if not (self._outlet.size or self._behind or self._is_stale or self._farewell):
            self._frame_timer.within(self._frame_at - time.monotonic())

    def _draw_frame(self, lines: int | None = None) -> None:
        def pace() -> None:  # drawing takes the display's time from the program
            self._frame_at = began + max(_FRAME_SECONDS, 4 * (time.monotonic() - began))

        if picture := self._picture:
            self._needs_frame, began, size = False, time.monotonic(), self.size[:2]
            is_noticed = self._notice_timer.is_set or (self.request.read_only and size[1] > self._display.size[1])
            notice = f" read-only: {detach_key.way_out(self.request.detach_key)} leaves " if is_noticed else ""
            frame = self._display.ask(lambda screen: picture.update(screen, size, notice, lines), b"")
            frame.then(pace)
            self.insert(frame)

    def _show_notice(self) -> None:
        self._notice_timer.start(_NOTICE_SECONDS)
        self.refit()

    def _note_place(self, screen: Screen, then: Callable[[Screen], bytes]) -> bytes:
        screen.places.mark(self.name)
        return then(screen)

    def _forget_place(self) -> None:
        self._display.ask(lambda screen: screen.places.forget(self.name), None)

    def _set_current(self, is_current: bool) -> None:
        if is_current != self.is_current:
            self.is_current = is_current
            self._on_change()

    def _on_outlet_change(self) -> None:
        outlet = self._outlet
        # Only the driver slows the program, so any other that reads slowly falls behind as a stalled one does.
        is_left_behind = outlet.size > _STALLED_BYTES and (
            outlet.stalled or (self is not self._relay.driver and not self._behind and outlet.size > self._most_backlog)
        )
        if outlet.broken:
            self._relay.remove(self, "its terminal closed")
        elif is_left_behind and not (self._is_stale or self._picture):
            self._fall_behind()
        elif not (outlet.size or self._behind):
            self._on_drained()
        if self._thinner:
            self._thinner.review()
        self.route()
        self._relay.update_flow()

    def _fall_behind(self) -> None:
        """It keeps the output up to its place, and the screen model will stand in for the rest."""
        kept = -1 if self._anchor is None else self._outlet.size - (self._display.head - self._anchor)
        self._is_stale, self._is_erased = True, kept >= 0
        self._outlet.replace_backlog(self._outlet.backlog[:kept] + START_AGAIN if kept >= 0 else START_AFRESH)
        self._set_current(False)

    def _on_drained(self) -> None:
        if self._is_stale:
            self._is_stale = False
            self._outlet.write(b"" if self._is_erased else sequences.fresh_page(self.size[1]))
            self._catch_up()
            return
        self._anchor = None
        self._set_current(True)
        if self._needs_frame and self._picture:
            self._want_frame()


def _open_fifo(path: str | None) -> int | None:
    """Its reader reads the terminal too, so that will do if this fails."""
    try:
        return os.open(path, os.O_WRONLY | os.O_NONBLOCK) if path and stat.S_ISFIFO(os.stat(path).st_mode) else None
    except OSError:
        return None
