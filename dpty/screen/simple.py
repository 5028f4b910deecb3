"""Output so simple that its text is known without a terminal: whole lines of ordinary characters, and colours."""

from __future__ import annotations

import re

# Characters that take cells of their own wherever they stand. A test puts each of them to libghostty.
ORDINARY = (
    "\xa1-\xac\xae-\u02ff\u0370-\u0482\u048a-\u052f\u1e00-\u1fff\u2010-\u2027\u2030-\u205e\u2070-\u20cf\u2100-\u2bff"
    "\u0531-\u0556\u0561-\u0587\u05d0-\u05ea\u0620-\u064a\u0660-\u0669\u10d0-\u10fa"
    "\u3001-\u3029\u3041-\u3096\u30a0-\u30ff\u4e00-\u9fff\uac00-\ud7a3\uff01-\uff9d"
    "\U0001f300-\U0001f3fa\U0001f400-\U0001faff"
)
_UNUSUAL = f"[^\t\r\n{ORDINARY}]"  # it takes 2 ms to compile, and most output is ASCII
_PRINTABLE = bytes(range(32, 127))
_COLOUR = re.compile(rb"\x1b\[[0-9;:]*+m")
_OTHER_SEQUENCE = re.compile(rb"\x1b(?!\[[0-9;:]*+m)")
_UNTIDY_END = re.compile(rb"\r(?:(?!\n)|(?<=[ \t]\r))")
_SAMPLE_BYTES, _TAB = 256, 8


def text_of(lines: bytes, cols: int) -> bytes | None:
    """What a terminal in its usual state shows for these, on blank rows. None if only a terminal can tell."""
    bare = lines
    if b"\x1b" in lines:
        if _OTHER_SEQUENCE.search(lines, 0, max(_SAMPLE_BYTES, lines.find(b"\n", _SAMPLE_BYTES))):
            return None  # a quick way out for the output of full-screen programs
        bare = b"".join(_COLOUR.split(lines))
    rest = bare.translate(None, _PRINTABLE)
    is_usual = rest == b"\r\n" * (len(rest) // 2)
    if not (is_usual or _is_ordinary(lines, rest)):
        return None
    if _UNTIDY_END.search(bare) or not (is_usual or bare.count(b"\r\n") == rest.count(b"\n")):
        return _line_by_line(bare, cols)
    return _line_by_line(bare, cols) if b"\t" in rest else bare.replace(b"\r", b"")


def _is_ordinary(lines: bytes, rest: bytes) -> bool:
    if rest.isascii():
        return not rest.translate(None, b"\t\r\n")
    try:
        lines.decode()  # a colour in the middle of a character spoils it
        return not re.search(_UNUSUAL, rest.decode())
    except UnicodeError:
        return False


def _line_by_line(bare: bytes, cols: int) -> bytes | None:
    lines = [line.rstrip(b"\r") for line in bare.split(b"\r\n")]
    if b"\t" in bare:
        last_stop = (cols - 1) // _TAB * _TAB
        leads = [line.rpartition(b"\t")[0] for line in lines if b"\t" in line]
        if not b"".join(leads).isascii() or max(map(len, map(bytes.expandtabs, leads))) >= last_stop:
            return None
    text = b"\n".join([line.rstrip(b" \t") for line in lines])
    return None if b"\r" in text or text.count(b"\n") != len(lines) - 1 else text.expandtabs(_TAB)
