"""Writing output while a scrolling region leaves a header fixed above it, for `plain`.

A line that scrolls out from under a header is kept nowhere. So the same output is shown to a twin whose region takes in
the header, and whose scrollback therefore has such lines. A twin serves only while the output flows downwards, and
making one is slow. But it can sit out an *aside*, in which the program saves the cursor, draws on the header, and
comes back.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from dpty.screen import invisible, snapshot
from dpty.screen.tally import Tally

# Between these, output only flows down.
_JUMPS = re.compile(rb"(\x1b(?:\[[\d;]*[AFHJLMSTdfrsu]|\[\?(?:69?|1048)[hl]|[78M]))")
_SCROLLS = re.compile(rb"[\n\v\f]|\x1b(?:[DE]|\[\d*[Sb]|\]133)")
_STYLE = re.compile(rb"\x1b(?:\[[\d;:]*[mK]|\(B)")
_LABEL = re.compile(rb"\x1b\[(\d{0,4}+);?+(\d{0,4}+)[Hf]((?:[^\0-\x1f]++|%b)*+)" % _STYLE.pattern)
_ASIDE_OR_JUMP = re.compile(
    rb"(?P<aside>\x1b(?:7|\[s)(?:\x1b\[[\d;]*r)?(?:%b)*+\x1b(?:8|\[u))|%b" % (_LABEL.pattern, _JUMPS.pattern)
)
_EMPTY_ASIDE = b"\x1b7\x1b8"
_ORIGIN, _SIDE_MARGINS = 6, 69
_LONGEST_RUN = 32 * 1024


def write(tally: Tally, data: bytes) -> bytes:
    """Returns the lines that it gives. Nothing in `data` may clear the screen or change the region."""
    out = []
    for run, flow in _runs(data, tally.notes.top, tally.terminal.cols):
        if run != flow and _can_sit_out(tally):
            out.append(_write_flow(tally, run, flow))
        else:
            out += [_write_piece(tally, piece) for piece in _JUMPS.split(run) if piece]
    return b"".join(out)


def _runs(data: bytes, top: int, cols: int) -> Iterator[tuple[bytes, bytes]]:
    """The output in parts, each with what is left of it once its asides are emptied. One with asides has no jumps."""
    start = done = 0
    flow: list[bytes] = []
    for found in _ASIDE_OR_JUMP.finditer(data):
        flow.append(data[done : found.start()])
        done = found.end()
        if done - start < _LONGEST_RUN and found["aside"] and _keeps_out(found["aside"], top, cols):
            flow.append(_EMPTY_ASIDE)
        else:
            yield data[start : found.start()], b"".join(flow)
            yield found[0], found[0]
            start, flow = done, []
    yield data[start:], b"".join([*flow, data[done:]])


def _keeps_out(aside: bytes, top: int, cols: int) -> bool:
    """No text has more cells than bytes, so none of these labels wraps."""
    return all(
        0 < int(row or 1) <= top and max(1, int(column or 1)) + len(_STYLE.sub(b"", text)) <= cols + 1
        for row, column, text in _LABEL.findall(aside)
    )


def _can_sit_out(tally: Tally) -> bool:
    """Whether the header and what flows below it have no bearing on each other."""
    terminal, notes = tally.terminal, tally.notes
    return (
        notes.has_given_header
        and terminal.cursor[1] >= notes.top
        and not (terminal.mode(_ORIGIN) or terminal.mode(_SIDE_MARGINS))
        and not any(terminal.row_has(terminal.history_rows + y, "WRAP") for y in range(notes.top))
    )


def _write_piece(tally: Tally, data: bytes) -> bytes:
    """The header is given once a line below it is finished, or scrolls away."""
    notes, out, start = tally.notes, [], 0
    while not notes.has_given_header and (end := data.find(b"\n", start) + 1):
        out += [_write_flow(tally, part, part) for part in (data[start : end - 1], b"\n")]
        if not notes.has_given_header and tally.terminal.cursor[1] > notes.top:
            out.append(tally.header())
        start = end
    return b"".join([*out, _write_flow(tally, data[start:], data[start:])])


def _write_flow(tally: Tally, data: bytes, for_twin: bytes) -> bytes:
    terminal, notes = tally.terminal, tally.notes
    x, scrolls = terminal.cursor[0], _SCROLLS.search(data) or not terminal.between_sequences
    if not (scrolls or (x + len(data) + 8 * data.count(b"\t") >= terminal.cols and not _JUMPS.fullmatch(data))):
        invisible.write(terminal, data)
        return b""
    text = tally.harvest()
    if not (picture := snapshot.encode(terminal)) and not terminal.between_sequences:  # in a long string
        used = terminal.finish_sequence(data)
        data, for_twin, picture = data[used:], for_twin[used:], snapshot.encode(terminal)
    invisible.write(terminal, data)
    if not picture:
        return text
    twin = snapshot.decode(picture)
    twin.interject(b"\x1b7\x1b[1;%dr\x1b8" % notes.bottom)
    invisible.write(twin, for_twin)
    if not notes.has_given_header and twin.history_rows:
        text += tally.header()
    return text + tally.leave_region(twin) if twin.history_rows else text
