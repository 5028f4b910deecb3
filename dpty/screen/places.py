"""How much of the scrollback each terminal has been sent, so that one that comes back is sent only the rest.

A place is a pin in the last row that the terminal has in its own scrollback. libghostty moves a pin with its row
through reflow and trimming. Whenever a place is in doubt it is lost, and the terminal is sent everything.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.screen.ghostty import Pin, Terminal

_MOST_PLACES = 16


class Places:
    """Rows are those of the main screen, whichever is showing."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._pins: dict[str, Pin] = {}  # by terminal, oldest first
        self._hidden_end: Pin | None = None  # only the screen that is showing can be pinned
        self._expected: dict[str, int] = {}
        self.has_news = False  # since the last checkpoint

    def mark(self, name: str) -> None:
        """That terminal has all of the scrollback so far."""
        pin = self._hidden_end if self._terminal.on_alternate_screen else self._pin(self._terminal.history_rows)
        self.forget(name)
        if pin:
            self._pins = dict([*self._pins.items(), (name, pin)][-_MOST_PLACES:])
            self.has_news = True

    def forget(self, name: str) -> None:
        self.has_news |= self._pins.pop(name, None) is not None

    def seen(self, name: str | None) -> int:
        """How many rows that terminal has."""
        row = pin.row if name and (pin := self._pins.get(name)) else None
        return row + 1 if row else 0  # clearing the scrollback moves every pin to the first row

    def counts(self) -> dict[str, int]:
        return {name: seen for name in self._pins if (seen := self.seen(name))}

    def expect(self, counts: dict[str, int]) -> None:
        """Before a checkpoint is drawn, with `settle` after it."""
        self._expected = counts

    def settle(self) -> None:
        expected, self._expected = self._expected, {}
        for name, seen in expected.items():
            if seen <= self._terminal.history_rows + self._terminal.rows and (pin := self._pin(seen)):
                self._pins[name] = pin

    def before_alternate_screen(self) -> None:
        if not self._terminal.on_alternate_screen:
            self.settle()
            self._hidden_end = self._pin(self._terminal.history_rows)

    def _pin(self, seen: int) -> Pin | None:
        return self._terminal.pin(seen - 1) if seen > 0 else None
