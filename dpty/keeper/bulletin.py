"""When a change of status is news, and so worth a write."""

from __future__ import annotations

import time

from dpty.keeper.loop import Loop, Timer
from dpty.store.record import Status
from dpty.values import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CAPTION_SECONDS = 2.0  # a spinner in the title would otherwise rewrite the status all day
_SPINNING_SECONDS = 0.25


def delay(before: Status, status: Status, since_last: float) -> float:
    """Only a change of title or foreground program may wait, and only while such changes come thick and fast."""
    if replace(status, title=before.title, foreground=before.foreground) != before:
        return 0
    is_spinning = status.activity in ("working", "waiting") or since_last < _SPINNING_SECONDS
    return max(0, _CAPTION_SECONDS - since_last) if is_spinning else 0


class Bulletin:
    def __init__(
        self, loop: Loop, last: Status, derive: Callable[[], Status], on_news: Callable[[Status, Status], None]
    ) -> None:
        self._derive, self._on_news = derive, on_news
        self._last, self._last_at = last, 0.0
        self._timer = Timer(loop, self.review)

    def review(self) -> None:
        """Call after anything that the status is derived from may have changed."""
        before, status, now = self._last, self._derive(), time.monotonic()
        if status == before:
            return
        if pause := delay(before, status, now - self._last_at):
            self._timer.within(pause)
            return
        self._timer.cancel()
        self._last, self._last_at = status, now
        self._on_news(before, status)
