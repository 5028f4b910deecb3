"""Terminal output as the lines of text that a terminal showed, in constant memory.

A line is given out once it scrolls off the screen or out of a scrolling region, or just before the screen is cleared or
swapped. `pause` gives out the finished lines early. The text is the same however the output is split, paused, saved and
loaded, with one exception that nothing could foresee: a line that is given early and then rewritten is given again.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterator

from dpty.screen import header, invisible, simple, snapshot
from dpty.screen.ghostty import ScreenError, Terminal, ffi
from dpty.screen.lines import lines_of
from dpty.screen.model import blank_terminal
from dpty.screen.sequences import CANCEL, RESET_EVERYTHING
from dpty.screen.tally import ERASE_SCROLLBACK, Notes, Tally
from dpty.values import Any, replace

_HOME, _ERASE_ALL = rb"\[[01]?(?:;[01]?)?[Hf]", rb"\[2J(?:\x1b\[3J)?+"
_CLEAR_WITH_MOVE = rb"%b\x1b\[0?J|%b\x1b%b" % (_HOME, _ERASE_ALL, _HOME)  # the text depends on both parts
# Sequences that clear or swap the screen, or set a region. What has scrolled off must be harvested before each.
_TURNING_POINTS = re.compile(
    rb"\x1b(?:%b|\[(?:\??(?:2|3|22)J|\?(?:\d{1,4}+;){0,2}(?:1049|1047|47|3)(?:;\d{1,4}+){0,2}[hl]"
    rb"|\d{0,5}+;?+\d{0,5}+r)|c|#8)" % _CLEAR_WITH_MOVE
)
# Those that leave a blank screen with the cursor at its top.
_NEW_PAGE = re.compile(rb"(\x1b(?:c|%b|%b\x1b%b(?!\x1b%b)))" % (_CLEAR_WITH_MOVE, _HOME, _ERASE_ALL, _HOME))
_UPWARD = re.compile(rb"\x1b\[(\d{0,4})[AF]")
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:#|(?:%b|%b(?:\x1b%b)?)(?:\x1b(?:\[[013;]{0,3})?)?|\[[?\d;:]*)?"
    rb"|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z" % (_HOME, _ERASE_ALL, _HOME)
)
_ASCII = rb"\x1b[()*+]B"  # as a character set, it alters nothing
_LONGEST_HELD = 32
_AUTOWRAP, _SIDE_MARGINS = 7, 69
_CLEAR, _OPEN_STRING, _END_STRING = b"\x1b[H\x1b[J", b"\x1b]99999;", b"\x1b\\"
_PIECE = 32 * 1024  # bounds the scrollback that builds up between harvests
_LONGEST_KEPT = 64 * 1024  # of a sequence
_MOST_MEMORY = 256 * 1024 * 1024


class PlainText:
    def __init__(self, cols: int, rows: int, *, clusters: bool = True) -> None:
        self._use(blank_terminal(cols, rows, clusters=clusters), Notes(given=[], given_alternate=[]))

    def feed(self, data: bytes) -> bytes:
        data = self._notes.held + data
        unfinished = _UNFINISHED.search(data, max(0, len(data) - _LONGEST_HELD))
        end = unfinished.start() if unfinished else len(data)
        self._notes.held = data[end:]
        first, *rest = _NEW_PAGE.split(data[:end]) if b"\x1b" in data else [data[:end]]
        return self._give(self._draw(first) + b"".join(self._draw_pages(rest[::2], rest[1::2])))

    def skip(self) -> bytes:
        """Abandon the sequence or character that has been begun."""
        self._notes.held = b""
        self._terminal.write(CANCEL)
        return b""

    def resize(self, cols: int, rows: int) -> bytes:
        if (cols, rows) == (self._terminal.cols, self._terminal.rows):
            return b""
        text = self._tally.end_region()
        self._terminal.resize(cols, rows, 8, 16)
        return self._give(text + self._tally.harvest())

    def restart(self) -> bytes:
        """A new run of the program begins, on a terminal with every mode cleared."""
        self.skip()
        text = self._wipe(b"\x1b[?47l") if self._terminal.on_alternate_screen else b""
        text += self._tally.end_region() + self._tally.screen()
        self._terminal.write(RESET_EVERYTHING)
        self._wipe(_CLEAR)
        return self._give(text)

    def pause(self, is_watched: bool = False) -> bytes:
        """No more output for now: the finished lines. Only someone who is watching gets those that are likely to
        change, on a full screen or in rows that the program keeps drawing again."""
        notes = self._notes
        if self._terminal.on_alternate_screen:
            return self._give(self._tally.screen()) if is_watched else b""
        is_redrawing = not is_watched and notes.descended <= notes.climbed
        return self._give(self._tally.finished(notes.descended if is_redrawing else 0))

    def finish(self) -> bytes:
        """No more output, unless the session is resumed. An unfinished last line has no newline."""
        terminal, notes = self._terminal, self._notes
        text, (x, y) = self._tally.changed_header() + self._tally.screen(), terminal.cursor
        is_last_row = not terminal.format(terminal.history_rows + y + 1, terminal.history_rows + terminal.rows)
        last = text[text.rfind(b"\n", 0, -1) + 1 : -1]
        if not (x and last and is_last_row) or terminal.on_alternate_screen:
            return self._give(text)
        notes.given.pop()
        text, notes.open_line = self._give(text)[:-1], last
        return text

    def peek(self) -> bytes:
        """The screen, with the spaces at the ends of its lines. It does not count as given."""
        terminal = self._terminal
        head = b"" if terminal.on_alternate_screen else self._notes.head
        return invisible.put_back(head + terminal.format(0, terminal.history_rows + terminal.rows, unwrap=True))

    def ungiven(self) -> bytes:
        """The lines on the screen that have not been given yet. They do not count as given."""
        copy = Tally(self._terminal, replace(self._notes, given=[*self._notes.given]))
        return invisible.put_back(copy.changed_header() + copy.screen())

    def give_above_cursor(self) -> bytes:
        """For lines that are sure not to be rewritten."""
        return self._give(self._tally.early(self._terminal.history_rows + self._terminal.cursor[1]))

    def is_flowing(self, cols: int, rows: int, ending: bytes) -> bool:
        """Whether lines scroll up from a blank last row as they were written. The last ones ended with this text."""
        terminal, notes = self._terminal, self._notes
        last = ending[ending.rfind(b"\n", 0, -1) + 1 :]
        return (
            not notes.held
            and (terminal.cols, terminal.rows, terminal.cursor) == (cols, rows, (0, rows - 1))
            and self._is_in_usual_state()
            and last != b"\n"
            and invisible.put_back(lines_of(terminal, 0, rows - 1, notes.head)).endswith(last)
        )

    def save(self) -> bytes:
        """All that `load` needs to go on from here, unless libghostty cannot copy the screen just now."""
        picture = snapshot.encode(self._terminal)
        if not (picture or self._terminal.between_sequences):  # in a long string, of which only the end matters
            self._terminal.write(CANCEL + _OPEN_STRING)
            picture = snapshot.encode(self._terminal)
        notes = json.dumps(vars(self._notes), default=lambda text: text.decode("latin-1"))
        return zlib.compress(notes.encode() + b"\n" + picture, 1)

    def load(self, saved: bytes) -> bool:
        """False, with nothing changed, if it is damaged or from another version of libghostty."""

        def revived(value: Any) -> Any:
            if isinstance(value, list):
                return [*map(revived, value)]
            return value.encode("latin-1") if isinstance(value, str) else value

        try:
            line, _, picture = zlib.decompress(saved).partition(b"\n")
            notes = Notes(**{name: revived(value) for name, value in json.loads(line).items()})
            self._use(snapshot.decode(picture), notes)
        except (zlib.error, ValueError, ScreenError):
            return False
        return True

    def _use(self, terminal: Terminal, notes: Notes) -> None:
        self._terminal, self._notes, self._tally = terminal, notes, Tally(terminal, notes)
        terminal.set("SCROLLBACK_MAX_LINES", ffi.NULL)
        terminal.set("SCROLLBACK_MAX_BYTES", ffi.new("size_t*", _MOST_MEMORY))
        terminal.set("CONTINUATION_MAX_BYTES", ffi.new("size_t*", _LONGEST_KEPT))
        terminal.set("KITTY_IMAGE_STORAGE_LIMIT", ffi.new("uint64_t*", 0))

    def _give(self, text: bytes) -> bytes:
        """Every piece of text leaves through here."""
        if text and (begun := self._notes.open_line):
            self._notes.open_line = b""
            text = text[len(begun) :] if text.startswith(begun) else b"\n" + text
        return invisible.put_back(text)

    def _is_in_usual_state(self) -> bool:
        """As far as it can be asked, nothing is set that would alter text."""
        terminal = self._terminal
        return (
            not (self._notes.bottom or terminal.on_alternate_screen)
            and terminal.between_sequences
            and bool(terminal.mode(_AUTOWRAP) and not terminal.mode(_SIDE_MARGINS))
            and not re.sub(_ASCII, b"", terminal.format_state(terminal=("scrolling_region",), screen=("charsets",)))
            and re.findall(rb"(\d+)G", terminal.format_state(terminal=("tabstops",)))
            == [b"%d" % column for column in range(9, terminal.cols, 8)]
        )

    def _draw_pages(self, clears: list[bytes], pages: list[bytes]) -> Iterator[bytes]:
        """Each page follows a clear. Once the terminal has shown a simple one as it was written, it need not see the
        simple ones after that, if the same clear wipes them out."""
        cols, is_proven = self._terminal.cols, False
        yield self._draw(b"".join(clears[:1]))
        for clear, page, next_clear in zip(clears, pages, clears[1:], strict=False):
            text = simple.text_of_page(page, cols) if clear == next_clear else None
            if text is None or not is_proven:
                shown = self._draw(page + next_clear)
                is_proven = shown == text and bool(shown.strip()) and self._is_in_usual_state()
                text = shown
            yield text
        yield self._draw(b"".join(pages[-1:]))

    def _draw(self, data: bytes) -> bytes:
        notes, out, done, noted = self._notes, [], 0, 0
        for found in _TURNING_POINTS.finditer(data) if b"\x1b" in data else ():
            region = self._region_after(found[0]) if found[0].endswith(b"r") else None
            if region == (notes.top, notes.bottom):
                continue
            self._note_movement(data[noted : found.start()])
            noted = found.end()
            if region and not (region[0] or notes.top):  # lines reach the scrollback either way, and can wait there
                self._note_region(*region)
                continue
            out.append(self._write(data[done : found.start()]))
            if not self._terminal.between_sequences:
                out.append(self._write(_END_STRING))  # as the turning point's own escape would
            out.append(self._set_region(found[0], *region) if region else self._wipe(found[0]))
            done = found.end()
        self._note_movement(data[noted:])
        return b"".join([*out, self._write(data[done:])])

    def _write(self, data: bytes) -> bytes:
        terminal, out = self._terminal, []
        if not data:
            return b""
        if self._notes.top and not terminal.on_alternate_screen:
            return header.write(self._tally, data)
        start = 0
        while start < len(data):
            end = start + _PIECE
            unfinished = _UNFINISHED.search(data, end - _LONGEST_HELD, end) if end < len(data) else None
            end = unfinished.start() if unfinished else end
            used = 0 if terminal.between_sequences else terminal.finish_sequence(data[start:end])
            out.append(self._tally.harvest())
            invisible.write(terminal, data[start + used : end])
            start = end
        return b"".join([*out, self._tally.harvest()])

    def _note_movement(self, data: bytes) -> None:
        if not data or self._terminal.on_alternate_screen:
            return
        notes, done = self._notes, max(0, len(data) - _PIECE // 4)
        if not notes.bottom and b"\n" in data:
            notes.footer = 0
        for move in _UPWARD.finditer(data, done):
            is_same_climb = not notes.descended and data.find(b"\n", done, move.start()) < 0
            notes.climbed = notes.climbed * is_same_climb + int(move[1] or 1)
            notes.descended, done = 0, move.end()
        notes.descended += data.count(b"\n", done)

    def _region_after(self, sequence: bytes) -> tuple[int, int]:
        """As `Notes` has it."""
        rows = self._terminal.rows
        first, _, last = sequence[2:-1].partition(b";")
        top, bottom = max(1, int(first or 1)) - 1, min(rows, int(last or 0) or rows)
        if top + 1 >= bottom:
            return self._notes.top, self._notes.bottom
        return (0, 0) if (top, bottom) == (0, rows) else (top, bottom)

    def _note_region(self, top: int, bottom: int) -> None:
        notes = self._notes
        notes.top, notes.bottom = top, bottom
        if bottom and not self._terminal.on_alternate_screen:
            notes.footer = bottom

    def _set_region(self, sequence: bytes, top: int, bottom: int) -> bytes:
        text = self._tally.end_region()
        self._note_region(top, bottom)
        self._terminal.write(sequence)
        return text

    def _wipe(self, sequence: bytes) -> bytes:
        terminal, notes = self._terminal, self._notes
        is_swap = sequence.endswith((b"h", b"l"))
        if sequence.endswith(b"3J") or (is_swap and not re.search(rb"[?;](?:1049|1047|47)\D", sequence)):
            return b""  # only the journal's marks change the size
        if home := re.match(rb"\x1b" + _HOME, sequence):
            terminal.write(home[0])  # so that blank rows above the cursor are no lines, as before any other clear
        was_alternate = terminal.on_alternate_screen
        text = (
            self._tally.finished(0)
            if is_swap and not was_alternate
            else self._tally.changed_header() + self._tally.screen()
        )
        if was_alternate and sequence.endswith(b"l"):
            terminal.write(b"\x1b[2J")  # or a resize could cut a wide character there in half
        terminal.write(sequence)
        if not is_swap and not terminal.on_alternate_screen:
            terminal.write(ERASE_SCROLLBACK)  # libghostty may have scrolled the old screen away
            top, bottom = (0, 0) if sequence in (b"\x1bc", b"\x1b#8") else (notes.top, notes.bottom)
            blanks = [b""] * terminal.cursor[1]
            fresh = Notes(given=blanks, given_alternate=[], top=top, bottom=bottom, footer=bottom)
            vars(notes).update(vars(fresh), held=notes.held, open_line=notes.open_line)
        if was_alternate != terminal.on_alternate_screen:
            notes.given_alternate = []
        return text
