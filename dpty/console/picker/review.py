"""One permission request, laid out to be read before it is answered. No I/O."""

from __future__ import annotations

from dpty.api.results import Request
from dpty.checks import visible
from dpty.console import cells, table


class Review:
    """It keeps the request as it was when opened, so that an answer can never reach the one that follows it."""

    def __init__(self, request: Request, name: str) -> None:
        self.request, self.name = request, name
        self.key = table.on_host(request.host, request.session)
        self._lines: list[str] = []
        self._top = self._rows = 0
        self._read = 0  # how many lines, from the first, have been on the screen

    @property
    def unread(self) -> int:
        """Before the first page is drawn, all of it is."""
        return len(self._lines) - self._read if self._lines else 1

    def scroll(self, lines: int = 0, pages: int = 0) -> None:
        """Never past a line that has not been drawn, however many keys arrive at once."""
        self._top = max(0, min(self._top + lines + pages * self._rows, self._read))

    def page(self, columns: int, rows: int) -> list[str]:
        """The lines to draw, which from now on count as read."""
        *ended, last = self.request.summary.split("\n")
        whole = [*(f"{each}⏎" for each in ended), last]
        lines = [line for each in whole for line in cells.wrap_surely(visible(each), columns)]
        if lines != self._lines:  # the window's width has changed
            self._lines, self._top, self._read = lines, 0, 0
        self._rows, self._top = rows, max(0, min(self._top, len(lines) - rows))
        self._read = max(self._read, min(self._top + rows, len(lines)))
        return lines[self._top : self._top + rows]
