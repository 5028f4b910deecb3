"""The picture for the terminal that left last, drawn ahead so that a switch back need not wait for it."""

from __future__ import annotations

from dpty.keeper.loop import Loop, Timer
from dpty.screen.restore import restore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.display import Display
    from dpty.keeper.tasks import Future
    from dpty.screen.model import Screen

_AFTER_LEAVING_SECONDS = 0.05  # so as not to compete with the terminal's next session
_MOST_BYTES = 64 * 1024  # more would cost memory, and take the terminal longer to read than it takes us to draw


class ReadyPicture:
    def __init__(self, loop: Loop, display: Display) -> None:
        self._display, self._timer = display, Timer(loop, self._draw)
        self._place: str | None = None
        self._drawn: tuple[int, Future[bytes]] | None = None  # and the offset that it shows

    def expect(self, place: str) -> None:
        self._place, self._drawn = place, None
        self._timer.start(_AFTER_LEAVING_SECONDS)

    def discard(self) -> None:
        """The screen has changed by something other than output."""
        self._drawn = None

    def take(self, place: str) -> bytes:
        """Empty if there is none that is still true."""
        if place != self._place:
            return b""
        drawn, self._place, self._drawn = self._drawn, None, None
        self._timer.cancel()
        is_true = drawn and drawn[0] == self._display.head and drawn[1].is_done and self._display.is_faithful
        return drawn[1].result() if drawn and is_true else b""

    def _draw(self) -> None:
        def draw(screen: Screen) -> bytes:
            drawn = b""
            for piece in restore(screen, None, place):
                if len(drawn := drawn + piece) > _MOST_BYTES:
                    return b""
            return drawn

        place = self._place
        self._drawn = (self._display.head, self._display.ask(draw, b""))
