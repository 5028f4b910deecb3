"""A session's screen model, made to outlive its own failures.

libghostty can be crashed by what a program prints. The usual cause is grapheme clustering, so after a
failure the screen is rebuilt from the journal without that; failing that, from the journal up to the output
that did it; failing that, blank.
"""

from __future__ import annotations

from dpty import saved_screen
from dpty.screen.model import Screen
from dpty.system.crashes import Crashed, CrashGuard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from dpty.system.folder import Folder

    T = TypeVar("T")

_MOST_CRASHES = 5  # each one strands a screen's memory


class GuardedScreen:
    """One thread at a time may use it."""

    def __init__(self, session: Folder, size: tuple[int, int], scrollback_lines: int) -> None:
        self._session, self._lines = session, scrollback_lines
        self.screen = Screen(*size, scrollback_lines)  # only its plain attributes are safe outside `use`
        self.failure: Exception | None = None  # the latest; from then on the screen may differ from the truth
        self.failures = self._crashes = 0
        self._guard = CrashGuard()

    def __enter__(self) -> GuardedScreen:
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.close()

    @property
    def has_given_up(self) -> bool:
        """If so, it must be shown no more output."""
        return self._crashes >= _MOST_CRASHES

    def load(self) -> int:
        """Take the saved screen. Returns the journal's offset that it has reached."""
        reached = self._try_loading(None)
        return self._rebuild(0) if reached is None else reached

    def use(self, action: Callable[[Screen], T], otherwise: T, *, sound_to: int | None = None) -> T:
        """An action that shows new output gives `sound_to`, the journal's offset before that output."""
        try:
            return self._guard.call(lambda: action(self.screen))
        except Exception as error:
            self._note(error)
        self._rebuild(sound_to)
        return otherwise

    def _rebuild(self, sound_to: int | None) -> int:
        reached = self._try_loading(None) if self.failures == 1 else None
        if reached is None and sound_to is not None and not self.has_given_up:
            reached = self._try_loading(sound_to)
        if reached is None:
            self.screen = Screen(*self.screen.size, self._lines, clusters=False)
        return reached or 0

    def _try_loading(self, end: int | None) -> int | None:
        size, clusters = self.screen.size, not self.failures
        try:
            self.screen, reached = self._guard.call(
                lambda: saved_screen.load(self._session, size, self._lines, end=end, clusters=clusters)
            )
        except Exception as error:
            self._note(error)
            return None
        return reached

    def _note(self, error: Exception) -> None:
        self.failure = error
        self.failures += 1
        self._crashes += isinstance(error, Crashed)
