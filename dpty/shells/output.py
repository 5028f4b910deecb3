"""A command's output as the text that it wrote, for as long as that takes no terminal to tell. No I/O.

Tabs, spaces at the ends of lines and bytes that are not UTF-8 all stay, which no screen could give back.
"""

from __future__ import annotations

import re

# Colours, modes, erasing what is ahead, queries, and strings such as titles: none moves the cursor or removes text.
_INERT = re.compile(
    rb"\x1b(?:\[(?:[\d;:]*m|0?[KJ]|\?(?!(?:47|1047|1049)h)[\d;]*[hlu]|[<=>][\d;]*[a-z]|\d* q|\d*[cn])"
    rb"|[\]P_][^\a\x1b]*(?:\a|\x1b\\)|[()][0B]|[=>])"
)
_CONTROLS = bytes({*range(32), 127} - {*b"\t\n\r\b\x1b"})
_LONGEST_HELD = 1024 * 1024


class PlainOutput:
    def __init__(self) -> None:
        self.held = b""  # the unfinished line, which may yet be drawn again

    def feed(self, data: bytes, *, is_last: bool = False) -> bytes | None:
        """None if only a terminal could tell. All that has not been given is then in `held`."""
        self.held = data = self.held + data
        cut = len(data) if is_last else data.rfind(b"\n") + 1
        if not cut and len(data) > _LONGEST_HELD:
            cut = escape if (escape := data.rfind(b"\x1b")) > 0 else len(data) - data.endswith(b"\r")
        text = _INERT.sub(b"", data[:cut]) if 0x1B in data else data[:cut]
        text = text.translate(None, _CONTROLS).replace(b"\r\n", b"\n")
        if 0x0D in text:
            text = re.sub(rb"(?m)^\r+|\r+$", b"", text)
        if 0x0D in text or 0x1B in text or 0x08 in text:
            return None
        self.held = data[cut:]
        return text
