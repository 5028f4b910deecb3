"""What the picker shows: its state, and that state as rows of text. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text

from dpty.api.overview import Row
from dpty.api.results import SessionInfo
from dpty.checks import visible
from dpty.console import cells, table
from dpty.console.picker import order
from dpty.console.picker.review import Review
from dpty.console.picker.search import Search

_FANCY_UNDERLINE = re.compile(r"\x1b\[(4:\d|58;[\d;]+)m")  # prompt_toolkit would print these as text
_STYLE = re.compile(r"(\x1b\[(?:[0-9]{0,3};){0,30}[0-9]{0,3}m)")
_MEASURED_ROWS = 200  # around those in view, for the widths of the columns
_HOST_ROWS = 3
_FOOTER_ROWS = 3


class View:
    def __init__(self, rows: list[Row], last: str | None, message: str, way_out: str, colour: bool) -> None:
        self.message, self._way_out, self._colour = message, way_out, colour
        self.rows, self.infos = rows, order.by_need_and_use(rows)
        self.absent: Mapping[str, str | None] = {}  # hosts, each with its problem, or None while it is first asked
        self.typed = ""
        self.search: Search | None = None
        self.review: Review | None = None
        self.screen = ("", "")  # a session's key and its screen
        self._first_choice = self._chosen_id = order.first_choice(self.infos, last)
        self._list_rows = 1
        self._shortlist = self.infos, "", self.infos  # of those, for that text

    def update(self, rows: list[Row], absent: Mapping[str, str | None]) -> None:
        self.rows, self.infos, self.absent = rows, order.by_need_and_use(rows), absent

    @property
    def awaited(self) -> list[str]:
        return [host for host, problem in self.absent.items() if problem is None]

    @property
    def shown(self) -> list[SessionInfo]:
        if self.search is None:
            if self._shortlist[0] is not self.infos or self._shortlist[1] != self.typed:
                self._shortlist = self.infos, self.typed, order.shortlist(self.infos, self.typed)
            return self._shortlist[2]
        by_id = {order.key(info): info for info in self.infos}
        return [by_id[each] for each in [*self.search.found] if each in by_id]

    def chosen(self) -> SessionInfo | None:
        """Once a row has been chosen, news does not move the choice to another session."""
        shown = self.shown
        found = next((info for info in shown if order.key(info) == self._chosen_id), shown[0] if shown else None)
        self._chosen_id = order.key(found) if found else None
        return found

    def narrow(self, typed: str, search: Search | None) -> None:
        self.typed, self.search, self.message = typed, search, ""
        self._chosen_id = None if typed.strip() or search else self._first_choice

    def move(self, lines: int = 0, pages: int = 0) -> None:
        if self.review:
            self.review.scroll(lines, pages)
        elif chosen := self.chosen():
            shown = self.shown
            to = shown.index(chosen) + lines + pages * self._list_rows
            self._chosen_id = order.key(shown[max(0, min(to, len(shown) - 1))])

    def draw(self, columns: int, rows: int) -> StyleAndTextTuples:
        """Exactly `rows` rows."""
        if self.review:
            return self._draw_review(self.review, columns, rows)
        shown, chosen = self.shown, self.chosen()
        footer, hosts = self._footer(self._hints(chosen), columns), self._host_lines(columns)
        room = rows - len(footer) - len(hosts) - 2  # the heading and the rule
        self._list_rows = height = max(1, min(len(shown), (room + 1) // 2))
        if chosen is None:
            body: StyleAndTextTuples = [("dim", f"\n  {self._why_empty()}\n\n"), *hosts]
            return _with_footer(body, footer, rows)
        at = shown.index(chosen)
        first = max(0, min(at - height // 2, len(shown) - height))
        top = first - first % _MEASURED_ROWS
        measured = shown[top : top + _MEASURED_ROWS + height]
        heading, *lines = table.sessions(measured, columns - 2, self._colour).split("\n")
        body = [*_styled(f"  {heading}\n")]
        for row in range(first, first + height):
            line = lines[row - top]
            plain = re.sub(r"\x1b\[[\d;]*m", "", line)
            body += [("reverse", f"{cells.fit(f'> {plain}', columns)}\n")] if row == at else _styled(f"  {line}\n")
        body += hosts
        counts = (("↑", first), ("↓", len(shown) - first - height))
        notes = [f"{arrow} {count} more" for arrow, count in counts if count]
        notes += [self.search.caption(order.key(chosen))] if self.search else []
        body.append(("dim", "".join(f"── {note} " for note in notes).ljust(columns, "─") + "\n"))
        if room > height:
            body += self._preview(order.key(chosen), columns, room - height)
        return _with_footer(body, footer, rows)

    def _host_lines(self, columns: int) -> StyleAndTextTuples:
        failed = {host: problem for host, problem in self.absent.items() if problem}
        lines = [*failed.values()]
        if len(lines) > _HOST_ROWS:
            lines = [f"{len(failed)} hosts do not answer: {', '.join(failed)}"]
        lines += [f"asking {', '.join(self.awaited)}…"] if self.awaited else []
        return [("dim", cells.fit(visible(f"  {line}"), columns) + "\n") for line in lines]

    def _why_empty(self) -> str:
        if self.search:
            state = "Searching…" if self.search.is_running else "Nothing found."
            return state if self.typed else "Type to search every session's output."
        if self.awaited and self.typed.strip():
            return "No sessions match yet."
        what = f"a shell named {visible(self.typed.strip())}" if self.typed.strip() else "a shell"
        return f"No sessions{' match' * bool(self.infos)}. Enter starts {what}."

    def _preview(self, session_id: str, columns: int, rows: int) -> StyleAndTextTuples:
        if self.search:
            return self.search.lines(session_id, columns, rows)
        owner, screen = self.screen
        lines = _FANCY_UNDERLINE.sub("", screen).splitlines() if owner == session_id else []
        if len(lines) > rows:  # a full-screen program leaves most of its rows blank
            lines = [line for line in lines if line.strip()]
        return _screen("".join(f"{_text_and_styles(line, columns)}\n" for line in lines[-rows:]))

    def _hints(self, chosen: SessionInfo | None) -> list[str]:
        hints = ["Enter attach"] + ["^A answer"] * bool(chosen and chosen.requests)
        if self.search:
            return [*hints, "Esc back"]
        hints += ["^T new", "^F search"]
        if chosen and chosen.status == "running":
            hints += ["^K stop"] + ["^Z hibernate"] * (chosen.activity == "idle" and bool(chosen.agent_session_id))
        elif chosen:
            hints += ["^R resume", "^X forget"]
        return [*hints, f"Esc {self._way_out}"]

    def _footer(self, hints: list[str], columns: int) -> list[str]:
        message = visible(self.message or (self.search.problem if self.search else ""))
        lines = cells.flow(message.split(" "), columns - 2) if message else cells.flow(hints, columns - 2, "  ")
        return [cells.fit(f" {line}", columns) for line in lines[:_FOOTER_ROWS]]

    def _draw_review(self, review: Review, columns: int, rows: int) -> StyleAndTextTuples:
        page = review.page(columns, max(0, rows - 2 - _FOOTER_ROWS))
        if review.unread:
            hints = [f"↓ {review.unread} more lines to read", "Space next page"]
        else:
            hints = ["only an attach can approve this" if review.request.needs_attach else "y approve", "n deny"]
        heading = cells.fit(visible(f"{review.name} asks:"), columns, tail=0.5)
        body: StyleAndTextTuples = [("bold", f"{heading}\n\n"), *(("", f"{line}\n") for line in page)]
        return _with_footer(body, self._footer([*hints, "Enter attach", "Esc back"], columns), rows)


def _text_and_styles(line: str, columns: int) -> str:
    """A screen from another host may hold anything, and prompt_toolkit sends on what stands between \\1 and \\2."""
    pieces, room = [], 4 * columns  # some characters take no cell
    for at, piece in enumerate(_STYLE.split(line)):
        pieces.append(piece if at % 2 else visible(piece[:room].expandtabs())[:room])
        room -= 0 if at % 2 else len(pieces[-1])
    return "".join(pieces)


@lru_cache(256)
def _styled(text: str) -> StyleAndTextTuples:
    return to_formatted_text(ANSI(text))


@lru_cache(1)
def _screen(text: str) -> StyleAndTextTuples:
    return to_formatted_text(ANSI(text))


def _with_footer(body: StyleAndTextTuples, footer: list[str], rows: int) -> StyleAndTextTuples:
    used = sum(fragment[1].count("\n") for fragment in body)
    return [*body, ("", "\n" * (rows - used - len(footer))), ("reverse", "\n".join(footer))]
