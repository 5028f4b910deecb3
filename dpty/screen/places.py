"""How much of the scrollback each terminal has been sent, so that one that comes back is sent only the rest.

A place is a pin in the last row that the terminal has in its own scrollback. libghostty moves a pin with its row
through reflow and trimming. Whenever a place is in doubt it is lost, and the terminal is sent everything.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.screen.ghostty import Pin, Terminal

_MOST_PLACES, _CURSOR = 16, " cursor"


class Places:
    """Rows are those of the main screen, whichever is showing."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._pins: dict[str, Pin] = {}  # by terminal, oldest first
        self._hidden_end: Pin | None = None  # only the screen that is showing can be pinned
        self._shifts: dict[str, int] = {}  # in rows from the pin
        self._expected: dict[str, int] = {}
        self.has_news = False  # since the last checkpoint

    def mark(self, name: str) -> None:
        """That terminal has all of the scrollback so far."""
        pin = self._hidden_end if self._terminal.on_alternate_screen else self._pin(self._terminal.history_rows)
        self.forget(name)
        self._keep(name, pin)

    def mark_with_cursor(self, name: str) -> None:
        """For a terminal that goes on showing the screen, and may be resized while it is cut off."""
        self.mark(name)
        if not self._terminal.on_alternate_screen:
            self._keep(name + _CURSOR, self._pin(self._terminal.history_rows + self._terminal.cursor[1] + 1))

    def allow_for_resize(self, name: str, old: tuple[int, int], new: tuple[int, int]) -> int | None:
        """It has moved rows between its screen and its scrollback. Terminals differ in how many, so this takes the
        least that its scrollback can hold: the cursor is on the screen, and only more room pulls rows back.

        Where it can, it has the terminal put those back instead, and returns how many rows above the cursor must stay
        on the screen."""
        seen, cursor = self.seen(name), self._pins.get(name + _CURSOR)
        if not (pin := cursor or self._pins.get(name)) or (row := pin.row) is None:
            return None
        above_cursor = row + 1 - new[1]
        least = above_cursor if new[0] > old[0] else max(above_cursor, seen - max(0, new[1] - old[1]))
        least, staying = least if new[0] >= old[0] else min(least, seen), None
        if cursor and new[0] >= old[0] and not self._terminal.on_alternate_screen:
            least = max(least, min(seen, self._terminal.history_rows))
            staying = row - least
        self._pins[name], self._shifts[name] = pin, least - row - 1
        return staying

    def forget(self, name: str) -> None:
        self._shifts.pop(name, None)
        for each in (name, name + _CURSOR):
            self.has_news |= self._pins.pop(each, None) is not None

    def seen(self, name: str | None) -> int:
        """How many rows that terminal has."""
        row = pin.row if name and (pin := self._pins.get(name)) else None
        # Clearing the scrollback moves every pin to the first row.
        return max(0, row + 1 + self._shifts.get(name or "", 0)) if row else 0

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

    def _keep(self, name: str, pin: Pin | None) -> None:
        if pin:
            self._pins = dict([*self._pins.items(), (name, pin)][-_MOST_PLACES:])
            self.has_news = True

    def _pin(self, seen: int) -> Pin | None:
        return self._terminal.pin(seen - 1) if seen > 0 else None
