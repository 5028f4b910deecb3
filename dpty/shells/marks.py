"""What our scripts print for dpty to read, and finding it in a shell's output. No I/O.

A mark is `ESC ] 6973 ; NONCE ; COUNT ; KIND ; FIELDS ; TEXT ESC \\`, which terminals ignore. The nonce is the
session's own and is in no environment, so other programs' marks, and a nested session's, do not count. COUNT rises with
each prompt and each new shell, so neither do our own when old output is printed again.

| Kind | Fields | Text |
|---|---|---|
| prompt | the last status; how a line can be given: `keys`, `key`, `typed` or `none` | the directory |
| start | which command of this prompt; the last status; how sure the text is | the line, unless it is private |
| end | | |
| more, taken, busy, exec | | |

`end` comes where the shell prints things of its own before `prompt`. `more` is bash asking for the rest of a
command. `taken` and `busy` answer `lines.KEY`. After `exec`, a new bash is starting, and binds no key of ours yet.
"""

from __future__ import annotations

import os
import re

from dpty.values import Frozen

OSC = 6973
OPENING = b"\x1b]%d;" % OSC
_TERMINATOR = b"\x1b\\"
_LONGEST = 256 * 1024
_PRIME = 2**48 - 59
_FIELDS = {"prompt": 2, "start": 3, "end": 0, "more": 0, "taken": 0, "busy": 0, "exec": 0}


class Mark(Frozen):
    at: int  # the offset of its first byte
    end: int  # and after its last
    count: int
    kind: str
    status: int = 0
    step: int = 0
    how: str = ""
    text: str = ""


def nonce_of(token: bytes) -> str:
    """From the session's secret, of which it gives away too little to matter."""
    return f"{int.from_bytes(token) % _PRIME:x}"


class Scanner:
    """Takes output in any pieces. Where there is no mark, it costs one search for a byte or a string."""

    def __init__(self, nonce: str, held: bytes = b"") -> None:
        self._prefix = b"%s%s;" % (OPENING, nonce.encode())
        self.held = held  # the end of the output so far, if that may be the start of a mark

    def feed(self, data: bytes, at: int) -> list[Mark]:
        """`at` is the offset of `data`."""
        data, at, self.held = self.held + data, at - len(self.held), b""
        found, done, prefix = list[Mark](), 0, self._prefix
        if 0x1B not in data:
            return []
        while (start := data.find(prefix, done)) >= 0:
            done = data.find(b"\x1b", start + 1)
            if done in (-1, len(data) - 1):
                self.held = data[start:] if len(data) - start < _LONGEST else b""
                return found
            if data.startswith(_TERMINATOR, done):
                mark = _parse(data[start + len(prefix) : done], at + start, at + done + len(_TERMINATOR))
                found += [mark] if mark else []
        last = data.rfind(b"\x1b", -len(prefix))
        self.held = data[last:] if last >= 0 and prefix.startswith(data[last:]) else b""
        return found


def _parse(body: bytes, at: int, end: int) -> Mark | None:
    try:
        count, kind, rest = os.fsdecode(body).split(";", 2)
        *fields, escaped = rest.split(";", _FIELDS[kind])
        text = os.fsdecode(re.sub(rb"%([0-9A-F]{2})", lambda code: bytes([int(code[1], 16)]), os.fsencode(escaped)))
        if not fields:
            return Mark(at=at, end=end, count=int(count), kind=kind)
        step, status, how = ["0", *fields][-3:]
        return Mark(at=at, end=end, count=int(count), kind=kind, step=int(step), status=int(status), how=how, text=text)
    except (ValueError, KeyError):  # a background job printed in the middle of it
        return None
