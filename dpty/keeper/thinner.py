"""Fewer frames for a remote terminal, while a program redraws faster than the link can carry.

Only output that does nothing but draw is replaced, and by the screen model's picture of what it drew. Anything else,
such as a query, a bell or a change of mode, ends the thinning and is sent as it is, in its place. So is whatever
scrolled further than the model remembers.
"""

from __future__ import annotations

import re
import time

from dpty.keeper.loop import STALL_SECONDS, Loop, Timer
from dpty.limits import MIB
from dpty.screen import restore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from dpty.keeper.display import Display
    from dpty.keeper.loop import Outlet
    from dpty.keeper.tasks import Future
    from dpty.screen.ghostty import Pin
    from dpty.screen.model import Screen

_DOES_MORE = rb"\x1b(?!\[(?:[0-9;:]*+[m@-HK-MPSTXbdfr]|[012]?J|\?(?:25|2026)[hl])|\([B0]|M)"
_JUMP = rb"\x1b\[[0-9;]*+[HAd]"
_UNFINISHED = rb"(?:\x1b(?:\[[0-?]*|\()?|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
_LONGEST_UNFINISHED = 48
_PAUSE_SECONDS, _FRAME_SECONDS = 0.003, 0.05  # a frame is drawn when the program pauses, and else this often
_RETRY_SECONDS, _AFTER_SCROLLING_SECONDS = 0.02, 1.0
# What one frame may stand for. It starts small, since rows that scroll must all be sent ahead of a Ctrl-C's answer.
_FIRST_BYTES, _MOST_BYTES = 32 * 1024, 2 * MIB
_MOST_LINE_FEEDS = 2000


class Thinner:
    """`send` passes output on, and `insert` what the display is making. `stop` must precede any other change to the
    terminal. It is shown each piece of output just before the display is."""

    def __init__(
        self,
        loop: Loop,
        display: Display,
        outlet: Outlet,
        send: Callable[[bytes], object],
        insert: Callable[[Future[bytes]], object],
        on_change: Callable[[], object],
    ) -> None:
        self._display, self._outlet, self._send, self._insert, self._on_change = (
            display,
            outlet,
            send,
            insert,
            on_change,
        )
        self._does_more, self._jump, self._unfinished = map(re.compile, (_DOES_MORE, _JUMP, _UNFINISHED))
        self._timer = Timer(loop, self._on_time)
        self.is_on = False
        self.is_gathering = False  # so the model must keep up with the output, which holds no query
        self._batch: list[bytes] = []
        self._size = self._line_feeds = self._since_jump = self._drawing = 0
        self._most, self._retry_at = _FIRST_BYTES, 0.0
        self._shown_at = self._due_at = 0.0
        self._held = b""  # the terminal is kept between sequences
        self._place: tuple[Pin | None, Screen | None] = (None, None)  # where the scrollback ended at the last frame

    @property
    def holds_program(self) -> bool:
        return self._size >= self._most or self._line_feeds >= _MOST_LINE_FEEDS

    def show(self, data: bytes) -> None:
        if not self.is_on and (not self._outlet.size or time.monotonic() < self._retry_at):
            self._send(data)
            return
        text, self._shown_at = self._held + data, time.monotonic()
        unfinished = self._unfinished.search(text, max(0, len(text) - _LONGEST_UNFINISHED))
        whole, held = (text[: unfinished.start()], unfinished[0]) if unfinished else (text, b"")
        self._since_jump = 0 if self._jump.search(whole) else self._since_jump + len(data)
        if self._since_jump > _FIRST_BYTES * self.is_on or 7 in whole or self._does_more.search(whole):
            self.stop()
            self._retry_at = max(self._retry_at, time.monotonic() + _RETRY_SECONDS)
            self._send(data)
        elif self.is_on:
            self._held = held
            self._gather(whole)
        else:  # this piece may begin in the middle of anything
            self.is_on, self._held, self._most = True, held, _FIRST_BYTES
            self._timer.start(_PAUSE_SECONDS)
            self._send(whole)
            self._on_change()

    def stop(self, *, is_too_late: bool = False) -> None:
        """`is_too_late` for a picture: the display has already been asked to change the screen."""
        if self.is_on:
            self.is_on, self.is_gathering, held, self._held = False, False, self._held, b""
            self._timer.cancel()
            if is_too_late:
                held = b"".join([*self._take_batch(), held])
            self._draw()
            self._send(held)
            self._on_change()

    def review(self) -> None:
        """After the terminal has taken something."""
        if self.is_on and self.holds_program:
            self._timer.start(0)

    def _gather(self, whole: bytes) -> None:
        if not self.is_gathering:
            self.is_gathering = True
            self._display.ask(self._mark, None)
            self._on_change()
        self._batch.append(whole)
        self._size += len(whole)
        self._line_feeds += whole.count(b"\n") if 10 in whole else 0
        if self.holds_program:
            self._timer.start(0)  # by when the display has this piece
            self._on_change()

    def _on_time(self) -> None:
        now, is_stalled = time.monotonic(), self._outlet.stalled  # one that is must not hold the program
        is_ready, quiet = not self._drawing and (is_stalled or not self._outlet.size), now - self._shown_at
        if now < self._retry_at or (is_ready and not self._size and quiet > _FRAME_SECONDS):
            self.stop()
            return
        self._timer.start(STALL_SECONDS if is_stalled else _PAUSE_SECONDS)
        if is_ready and self._size and (self.holds_program or quiet > _PAUSE_SECONDS or now > self._due_at):
            self._most, self._due_at = min(_MOST_BYTES, 4 * self._most), now + _FRAME_SECONDS
            self._draw()
            self._on_change()

    def _take_batch(self) -> list[bytes]:
        batch, self._batch, self._size, self._line_feeds = self._batch, [], 0, 0
        return batch

    def _draw(self) -> None:
        def done() -> None:
            self._drawing -= 1

        if batch := self._take_batch():
            self._drawing += 1
            frame = self._display.ask(lambda screen: self._frame(screen, batch), b"")
            frame.then(done)
            self._insert(frame)

    # On the display's thread

    def _mark(self, screen: Screen) -> None:
        rows = screen.terminal.history_rows
        self._place = (screen.terminal.pin(rows - 1) if rows else None, screen)

    def _frame(self, screen: Screen, batch: list[bytes]) -> bytes:
        terminal, (pin, marked) = screen.terminal, self._place
        seen = (pin.row if pin else -1) if marked is screen and self._display.is_faithful else None
        scrolled = None if seen is None else terminal.history_rows - seen - 1
        self._mark(screen)
        is_remembered = scrolled is not None and (terminal.on_alternate_screen or scrolled < screen.scrollback_lines)
        frame = restore.repaint(screen, scrolled or 0) if is_remembered else None
        if scrolled or not frame:
            self._retry_at = time.monotonic() + _AFTER_SCROLLING_SECONDS
        return frame if frame and len(frame) < sum(map(len, batch)) else b"".join(batch)
