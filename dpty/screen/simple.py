"""Output so simple that its text is known without a terminal: whole lines of ordinary characters, and colours."""

from __future__ import annotations

import re

from dpty.screen import invisible

# Characters that take cells of their own wherever they stand. A test puts each of them to libghostty.
ORDINARY = (
    "\xa1-\xac\xae-\u02ff\u0370-\u0482\u048a-\u052f\u1e00-\u1fff\u2010-\u2027\u2030-\u205e\u2070-\u20cf\u2100-\u2bff"
    "\u0531-\u0556\u0561-\u0587\u05d0-\u05ea\u0620-\u064a\u0660-\u0669\u10d0-\u10fa"
    "\u3001-\u3029\u3041-\u3096\u30a0-\u30ff\u4e00-\u9fff\uac00-\ud7a3\uff01-\uff9d"
    "\U0001f300-\U0001f3fa\U0001f400-\U0001faff"
)
# Those that may share the cell before them: accents, scripts that are written in clusters, and parts of emoji. A
# terminal keeps them unless there is no such cell, or it is full.
JOINING = (
    "\u0300-\u036f\u0483-\u0489\u0591-\u05c7\u0600-\u061f\u064b-\u065f\u066a-\u06ff\u0900-\u0eff\u200c\u200d"
    "\U0001f1e6-\U0001f1ff\U0001f3fb-\U0001f3ff"
)
# A terminal keeps U+FE0F only after certain characters. These are the ones that programs often print.
PICTURED = "ℹ⏭⏱⏸▶☑♀♂♻⚙⚠✂✈✉✏✔✖❄❤➡⬆⬇🏗🖥🗂🗑🛠🛡"
_UNUSUAL = f"[^\t\r\n{ORDINARY}]"  # it takes 2 ms to compile, and most output is ASCII
_UNKNOWN = f"[^\t\r\n{ORDINARY}{JOINING}{invisible.CHARACTERS}\ufe0f]"
_STRAY = f"[\t\r\n](?!\\w)[{JOINING}]", f"\ufe0f(?<![{PICTURED}]\ufe0f)"
_HIGH_BITS, _FULL_CELL = bytes(code >> 7 for code in range(256)), b"\1" * 120  # a cell holds 65 characters
_PRINTABLE = bytes(range(32, 127))
_COLOUR = re.compile(rb"\x1b\[[0-9;:]*+m")
_OTHER_SEQUENCE = re.compile(rb"\x1b(?!\[[0-9;:]*+m|\(B)")
_UNTIDY_END = re.compile(rb"\r(?:(?!\n)|(?<=[ \t]\r))")
_MAY_BE_BLANK = re.compile(rb"(?: [ \x80-\xff]*)?\n")  # spaces, and marks that cling to them
_SAMPLE_BYTES, _TAB = 256, 8


def text_of(lines: bytes, cols: int) -> bytes | None:
    """What a terminal in its usual state shows for these, on blank rows. None if only a terminal can tell."""
    bare = lines
    if b"\x1b" in lines:
        if _OTHER_SEQUENCE.search(lines, 0, max(_SAMPLE_BYTES, lines.find(b"\n", _SAMPLE_BYTES))):
            return None  # a quick way out for the output of full-screen programs
        bare = _without_colours(lines)
    rest = bare.translate(None, _PRINTABLE)
    is_usual = rest == b"\r\n" * (len(rest) // 2)
    if not (is_usual or _is_ordinary(lines, bare, rest)):
        return None
    if _UNTIDY_END.search(bare) or not (is_usual or bare.count(b"\r\n") == rest.count(b"\n")):
        return _line_by_line(bare, cols)
    return _line_by_line(bare, cols) if b"\t" in rest else bare.replace(b"\r", b"")


def text_of_page(page: bytes, cols: int) -> bytes | None:
    """The same up to a clear, so the last line may be unfinished. What becomes of a blank one depends on the clear."""
    is_finished = not _COLOUR.sub(b"", page[page.rfind(b"\n") + 1 :])
    if (text := text_of(page + b"\r\n", cols)) is None:
        return None
    text = text[:-1] if is_finished else text
    return None if _MAY_BE_BLANK.fullmatch(text, text.rfind(b"\n", 0, -1) + 1) else text


def _without_colours(lines: bytes) -> bytes:
    """Half of them are resets, which need no pattern. NULs, which show nothing, keep what is around those apart."""
    for reset in (b"\x1b[0m", b"\x1b(B") if b"(" in lines else (b"\x1b[0m",):
        lines = lines.replace(reset, bytes(len(reset)))
    return b"".join(_COLOUR.split(lines)).translate(None, b"\0")


def _is_ordinary(lines: bytes, bare: bytes, rest: bytes) -> bool:
    if rest.isascii():
        return not rest.translate(None, b"\t\r\n")
    try:
        lines.decode()  # a colour in the middle of a character spoils it
    except UnicodeError:
        return False
    if not re.search(_UNUSUAL, others := rest.decode()):
        return True
    if re.search(_UNKNOWN, others) or _FULL_CELL in bare.translate(_HIGH_BITS):
        return False
    text = "\n" + bare.decode()
    return not any(re.search(stray, text) for stray in _STRAY)


def _line_by_line(bare: bytes, cols: int) -> bytes | None:
    lines = [line.rstrip(b"\r") for line in bare.split(b"\r\n")]
    if b"\t" in bare:
        last_stop = (cols - 2) // _TAB * _TAB  # with room after it for a wide character
        leads = [line.rpartition(b"\t")[0] for line in lines if b"\t" in line]
        if not b"".join(leads).isascii() or max(map(len, map(bytes.expandtabs, leads))) >= last_stop:
            return None
    text = b"\n".join([line.rstrip(b" \t") for line in lines])
    return None if b"\r" in text or text.count(b"\n") != len(lines) - 1 else text.expandtabs(_TAB)
