"""What a program has set on its terminal that libghostty does not keep, or does not tell.

libghostty knows a mode's value, but not whether the program set it or in what order (the last
mouse mode wins), and it drops the title stack, cursor-shape defaults and modifyOtherKeys level 1.
"""

from __future__ import annotations

import re

from dpty.screen.traits import CLUSTERING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# Modes 25 and 2026 toggle on every frame of a redraw, and need no tracking.
_SEQUENCE = re.compile(
    rb"\x1b(?:\[(?:\?(?!25[hl]|2026[hl])[\d;]{1,60}[hl]|>4?(?:;\d?)?[mn]|2[23](?:;\d){0,2}t|\d? q|!p)|c|\]8;|\]133;A)"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[?>]?[\d;]{0,60}[ !]?|\](?:8|1|13|133;?)?)?\Z")
_MOST_MODES = 128
_TITLE_STACK_DEPTH = 10  # as in xterm
_SOFT_RESET_MODES = (1, 6, 7, 25, 45, 66, 69)
_FOCUS_REPORTS = 1004
# What the model must do itself, at that point in the output.
PUSH_TITLE, POP_TITLE, SOFT_RESET, CHOOSE_WIDTHS, REPORT_FOCUS, HIDE_MAIN_SCREEN = range(6)


class Settings:
    def __init__(self) -> None:
        self.modes: dict[int, bool] = {}  # private modes, in the order last set
        self.modify_other_keys = 0
        self.cursor_shape = 0
        self.titles: list[bytes] = []
        self.used_links = self.used_prompts = False
        self._unfinished = b""

    def scan(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Note the settings in `data`. Yields (end offset, step) for each step that libghostty would leave out."""
        carried = len(self._unfinished)
        if carried:
            data = self._unfinished + data
        elif b"\x1b" not in data:
            return
        for match in _SEQUENCE.finditer(data):
            sequence = match[0]
            if sequence.endswith(b"h") and (b"1049" in sequence or b"47" in sequence):
                yield match.end() - carried - 1, HIDE_MAIN_SCREEN  # just before it may be
            if not sequence.endswith(b"t"):
                for step in self._note(sequence):
                    yield match.end() - carried, step
            elif not sequence.startswith(b";1", 4):  # 1 is the icon name alone
                yield match.end() - carried, PUSH_TITLE if sequence.startswith(b"22", 2) else POP_TITLE
        unfinished = _UNFINISHED.search(data, max(0, len(data) - 66))
        self._unfinished = unfinished[0] if unfinished else b""

    def push_title(self, title: bytes) -> None:
        self.titles = [*self.titles, title][-_TITLE_STACK_DEPTH:]

    def _note(self, sequence: bytes) -> Iterator[int]:
        final = sequence[-1:]
        if final in b"hl":
            for number in map(int, filter(None, sequence[3:-1].split(b";"))):
                self.modes.pop(number, None)
                if len(self.modes) < _MOST_MODES and number < 0x8000:
                    self.modes[number] = final == b"h"
                if number == CLUSTERING:
                    yield CHOOSE_WIDTHS
                elif number == _FOCUS_REPORTS and final == b"h":
                    yield REPORT_FOCUS
        elif final in b"mn":
            self.modify_other_keys = int(sequence[5:-1] or 0) if final == b"m" else 0
        elif final == b"q":
            self.cursor_shape = int(sequence[2:-2] or 0)
        elif final == b";":
            self.used_links = True
        elif final == b"A":
            self.used_prompts = True
        elif final == b"p":
            for number in _SOFT_RESET_MODES:
                self.modes.pop(number, None)
            self.cursor_shape = 0
            yield SOFT_RESET
        else:
            self.modes.clear()
            self.modify_other_keys = self.cursor_shape = 0
            yield CHOOSE_WIDTHS
