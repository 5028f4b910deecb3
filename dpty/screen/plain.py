"""Terminal output as the lines of text that a terminal showed, in constant memory.

A line is given out once it scrolls off the screen or out of a scrolling region, or just before the screen is cleared or
swapped. `pause` gives out the finished lines early. The text is the same however the output is split, paused, saved and
loaded, with one exception that nothing could foresee: a line that is given early and then rewritten is given again.
"""

from __future__ import annotations

import json
import re
import zlib

from dpty.screen import invisible, snapshot
from dpty.screen.ghostty import ScreenError, Terminal, ffi
from dpty.screen.lines import join, lines_of
from dpty.screen.model import blank_terminal
from dpty.screen.sequences import CANCEL, RESET_EVERYTHING
from dpty.values import Any, Value, replace

_WIPES_AND_REGIONS = re.compile(rb"\x1b(?:\[(?:[23]J|H\x1b\[0?J|\?(?:1049|1047|47)[hl]|\d{0,5}+;?+\d{0,5}+r)|c)")
_JUMPS = re.compile(rb"(\x1b(?:\[[\d;]*[AFHJLMTdfsu]|[78M]))")  # between these, output only flows down
_SCROLLS = re.compile(rb"[\n\v\f]|\x1b(?:[DE]|\[\d*[Sb])")
_UPWARD = re.compile(rb"\x1b\[(\d{0,4})[AF]")
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[(?:[?\d;:]*|H(?:\x1b(?:\[0?)?)?))?|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)
_LONGEST_HELD = 32
_AUTOWRAP, _SIDE_MARGINS = 7, 69
_ERASE_SCROLLBACK, _CLEAR, _OPEN_STRING = b"\x1b[3J", b"\x1b[H\x1b[J", b"\x1b]99999;"
_PIECE = 32 * 1024  # bounds the scrollback that builds up between harvests
_LONGEST_KEPT = 64 * 1024  # of a line, or of a sequence
_MOST_MEMORY = 256 * 1024 * 1024


class _Notes(Value):
    """All that must be known beside the terminal. Text is as the terminal has it, with stand-ins."""

    given: list[bytes]  # lines still on the main screen that were given out early
    given_alternate: list[bytes]
    held: bytes = b""  # the start of a sequence or character
    head: bytes = b""  # the start of the top line, which has left the screen
    open_line: bytes = b""  # given by `finish`, with no newline
    top: int = 0  # of the scrolling region; the rows above are a header
    bottom: int = 0  # the row after the region, or 0 with no region
    footer: int = 0  # the same, but it lasts until the whole screen is in use again
    has_given_header: bool = False
    climbed: int = 0  # rows that the cursor last went up, to draw them again
    descended: int = 0  # newlines since


class PlainText:
    def __init__(self, cols: int, rows: int, *, clusters: bool = True) -> None:
        self._use(blank_terminal(cols, rows, clusters=clusters))
        self._notes = _Notes(given=[], given_alternate=[])

    def feed(self, data: bytes) -> bytes:
        data = self._notes.held + data
        unfinished = _UNFINISHED.search(data, max(0, len(data) - _LONGEST_HELD))
        end = unfinished.start() if unfinished else len(data)
        self._notes.held = data[end:]
        out, done = [], 0
        for found in _WIPES_AND_REGIONS.finditer(data, 0, end) if b"\x1b" in data else ():
            out.append(self._write(data[done : found.start()]))
            out.append(self._set_region(found[0]) if found[0].endswith(b"r") else self._wipe(found[0]))
            done = found.end()
        return self._give(b"".join([*out, self._write(data[done:end])]))

    def skip(self) -> bytes:
        """Abandon the sequence or character that has been begun."""
        self._notes.held = b""
        self._terminal.write(CANCEL)
        return b""

    def resize(self, cols: int, rows: int) -> bytes:
        if (cols, rows) == (self._terminal.cols, self._terminal.rows):
            return b""
        text = self._end_region()
        self._terminal.resize(cols, rows, 8, 16)
        return self._give(text + self._harvest())

    def restart(self) -> bytes:
        """A new run of the program begins, on a terminal with every mode cleared."""
        self.skip()
        text = self._wipe(b"\x1b[?47l") if self._terminal.on_alternate_screen else b""
        text += self._end_region() + self._screen()
        self._terminal.write(RESET_EVERYTHING)
        self._wipe(_CLEAR)
        return self._give(text)

    def pause(self, is_watched: bool = False) -> bytes:
        """No more output for now: the finished lines. Only someone who is watching gets those that are likely to
        change, on a full screen or in rows that the program keeps drawing again."""
        notes = self._notes
        if self._terminal.on_alternate_screen:
            return self._give(self._screen()) if is_watched else b""
        is_redrawing = not is_watched and notes.descended <= notes.climbed
        return self._give(self._finished(notes.descended if is_redrawing else 0))

    def finish(self) -> bytes:
        """No more output, unless the session is resumed. An unfinished last line has no newline."""
        terminal, notes = self._terminal, self._notes
        text, (x, y) = self._changed_header() + self._screen(), terminal.cursor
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
        notes = self._notes
        self._notes = replace(notes, given=[*notes.given])
        text, self._notes = self._changed_header() + self._screen(), notes
        return invisible.put_back(text)

    def give_above_cursor(self) -> bytes:
        """For lines that are sure not to be rewritten."""
        return self._give(self._early(self._terminal.history_rows + self._terminal.cursor[1]))

    def is_flowing(self, cols: int, rows: int, ending: bytes) -> bool:
        """Whether lines scroll up from a blank last row as they were written. The last ones ended with this text."""
        terminal, notes = self._terminal, self._notes
        if notes.held or notes.bottom or terminal.on_alternate_screen or not terminal.between_sequences:
            return False
        last = ending[ending.rfind(b"\n", 0, -1) + 1 :]
        return (
            (terminal.cols, terminal.rows, terminal.cursor) == (cols, rows, (0, rows - 1))
            and bool(terminal.mode(_AUTOWRAP) and not terminal.mode(_SIDE_MARGINS))
            and not terminal.format_state(terminal=("scrolling_region",), screen=("charsets",))
            and re.findall(rb"(\d+)G", terminal.format_state(terminal=("tabstops",)))
            == [b"%d" % column for column in range(9, cols, 8)]
            and last != b"\n"
            and join(notes.head, self._lines(rows - 1)).endswith(last)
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
            notes = _Notes(**{name: revived(value) for name, value in json.loads(line).items()})
            self._use(snapshot.decode(picture))
        except (zlib.error, ValueError, ScreenError):
            return False
        self._notes = notes
        return True

    def _use(self, terminal: Terminal) -> None:
        self._terminal = terminal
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

    # Output

    def _write(self, data: bytes) -> bytes:
        terminal, notes, out = self._terminal, self._notes, []
        if not data:
            return b""
        if not terminal.on_alternate_screen:
            self._note_movement(data)
            if notes.top:
                return b"".join(map(self._write_under_header, _JUMPS.split(data)))
        start = 0
        while start < len(data):
            end = start + _PIECE
            unfinished = _UNFINISHED.search(data, end - _LONGEST_HELD, end) if end < len(data) else None
            end = unfinished.start() if unfinished else end
            used = 0 if terminal.between_sequences else terminal.finish_sequence(data[start:end])
            out.append(self._harvest())
            invisible.write(terminal, data[start + used : end])
            start = end
        return b"".join([*out, self._harvest()])

    def _note_movement(self, data: bytes) -> None:
        notes, done = self._notes, max(0, len(data) - _PIECE // 4)
        if not notes.bottom and b"\n" in data:
            notes.footer = 0
        for move in _UPWARD.finditer(data, done):
            is_same_climb = not notes.descended and data.find(b"\n", done, move.start()) < 0
            notes.climbed = notes.climbed * is_same_climb + int(move[1] or 1)
            notes.descended, done = 0, move.end()
        notes.descended += data.count(b"\n", done)

    def _write_under_header(self, data: bytes) -> bytes:
        """A line that scrolls out from under a header is kept nowhere. So the same output is shown to a twin whose
        region takes in the header, and whose scrollback therefore has such lines."""
        terminal, notes, text = self._terminal, self._notes, b""
        x, scrolls = terminal.cursor[0], _SCROLLS.search(data)
        if not (scrolls or (x + len(data) + 8 * data.count(b"\t") >= terminal.cols and not _JUMPS.fullmatch(data))):
            invisible.write(terminal, data)
            return b""
        used = terminal.finish_sequence(data) if not terminal.between_sequences else 0
        if not terminal.between_sequences:
            return b""
        data, text = data[used:], self._harvest()
        if not (picture := snapshot.encode(terminal)):
            invisible.write(terminal, data)
            return text
        twin = snapshot.decode(picture)
        twin.write(b"\x1b7\x1b[1;%dr\x1b8" % notes.bottom)
        for each in (twin, terminal):
            invisible.write(each, data)
        if not notes.has_given_header and (twin.history_rows or (b"\n" in data and terminal.cursor[1] > notes.top)):
            notes.has_given_header = True
            text += self._early(terminal.line_start(notes.top))
        if twin.history_rows:
            header = self._lines(notes.top).count(b"\n")
            text += self._leave(lines_of(twin, notes.top, notes.top + twin.history_rows), header)
        return text

    def _set_region(self, sequence: bytes) -> bytes:
        rows, notes = self._terminal.rows, self._notes
        first, _, last = sequence[2:-1].partition(b";")
        top, bottom = max(1, int(first or 1)) - 1, min(rows, int(last or 0) or rows)
        text = b""
        if top + 1 < bottom and (top, bottom) != (notes.top, notes.bottom):
            text = self._end_region()
            if (top, bottom) != (0, rows):
                notes.top, notes.bottom = top, bottom
                notes.footer = notes.footer if self._terminal.on_alternate_screen else bottom
        self._terminal.write(sequence)
        return text

    def _end_region(self) -> bytes:
        text, notes = self._changed_header(), self._notes
        if notes.has_given_header and notes.head:  # the rest of that line is not at the top of the screen
            at, rest = self._lines(notes.top).count(b"\n"), lines_of(self._terminal, notes.top, self._terminal.rows)
            text += b"" if notes.given[at:] else notes.head + b"\n"
            notes.given[at : at + 1], notes.head = rest.split(b"\n")[:1] if notes.given[at:] else [], b""
        notes.top, notes.bottom, notes.has_given_header = 0, 0, False
        return text

    def _changed_header(self) -> bytes:
        """It comes after the lines below it, since those may have been given before it last changed."""
        if not self._notes.has_given_header or self._terminal.on_alternate_screen:
            return b""
        return self._finished(0) + self._early(self._terminal.line_start(self._notes.top))

    def _wipe(self, sequence: bytes) -> bytes:
        terminal, notes = self._terminal, self._notes
        if sequence == _ERASE_SCROLLBACK:
            return b""
        was_alternate, is_swap = terminal.on_alternate_screen, sequence.startswith(b"\x1b[?")
        text = self._finished(0) if is_swap and not was_alternate else self._changed_header() + self._screen()
        if was_alternate and sequence.endswith(b"l"):
            terminal.write(b"\x1b[2J")  # or a resize could cut a wide character there in half
        terminal.write(sequence)
        if not is_swap and not terminal.on_alternate_screen:
            terminal.write(_ERASE_SCROLLBACK)  # libghostty may have scrolled the old screen away
            top, bottom = (0, 0) if sequence == b"\x1bc" else (notes.top, notes.bottom)
            blanks = [b""] * terminal.cursor[1]
            self._notes = _Notes(given=blanks, given_alternate=[], top=top, bottom=bottom, footer=bottom)
            self._notes.held, self._notes.open_line = notes.held, notes.open_line
        if was_alternate != terminal.on_alternate_screen:
            notes.given_alternate = []
        return text

    # Lines

    def _lines(self, end: int) -> bytes:
        return lines_of(self._terminal, 0, end)

    def _harvest(self) -> bytes:
        terminal = self._terminal
        if not terminal.history_rows or not terminal.between_sequences:
            return b""
        text = self._lines(terminal.history_rows)
        terminal.write(_ERASE_SCROLLBACK)
        return self._leave(text, 0)

    def _leave(self, text: bytes, first: int) -> bytes:
        """These rows, which began at line `first` of the screen, have left it."""
        notes, given = self._notes, self._notes.given
        text = join(notes.head, text)
        cut = text.rfind(b"\n") + 1
        *lines, rest = text[:cut].split(b"\n", max(0, len(given) - first))
        fresh, notes.head = self._unlike_given(lines, first) + rest, text[cut:]
        del given[first : first + len(lines)]
        if len(notes.head) > _LONGEST_KEPT and given[first:] == []:
            start = notes.head.rstrip(b" ") or notes.head
            fresh, notes.head = fresh + start, notes.head[len(start) :]
        return fresh

    def _unlike_given(self, lines: list[bytes], first: int) -> bytes:
        given = self._notes.given[first:]
        return b"".join(
            line + b"\n"
            for at, line in enumerate(lines)
            if at >= len(given) or line.strip() not in (b"", given[at].strip())
        )

    def _early(self, end: int, *, skips_header: bool = False) -> bytes:
        notes = self._notes
        top = notes.top if notes.has_given_header else 0
        header = self._lines(min(top, end))
        first = header.count(b"\n") if skips_header else 0
        lines = (header + join(notes.head, lines_of(self._terminal, top, end))).split(b"\n")[first:-1]
        fresh = self._unlike_given(lines, first)
        notes.given[first : first + len(lines)] = lines
        return fresh

    def _finished(self, held_rows: int) -> bytes:
        """The lines above the cursor, except what is fixed above or below a scrolling region."""
        terminal, notes = self._terminal, self._notes
        history, y = terminal.history_rows, terminal.cursor[1]
        if notes.top and not notes.has_given_header:
            return b""
        end = terminal.line_start(history + max(0, min(y - held_rows, notes.footer or y)))
        return self._early(self._line_end(end, 0), skips_header=True)  # blank rows may yet be filled

    def _line_end(self, end: int, least: int) -> int:
        """The row after the last line with text before `end`, but no less than `least`."""
        terminal, last = self._terminal, end
        while last > least and not terminal.format(last - 1, last, trim=True):
            last -= 1
        while last < end and (terminal.row_has(last - 1, "WRAP") if last else self._notes.head):
            last += 1  # its last rows are spaces
        return last

    def _screen(self) -> bytes:
        terminal, notes = self._terminal, self._notes
        end = terminal.history_rows + terminal.rows
        if terminal.on_alternate_screen:
            lines, given = terminal.format(0, end, trim=True).split(b"\n"), {b"", *notes.given_alternate}
            notes.given_alternate = lines
            return b"".join(line + b"\n" for line in lines if line not in given)
        return self._early(self._line_end(end, terminal.history_rows + terminal.cursor[1]))
