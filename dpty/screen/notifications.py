"""Having a terminal raise its own desktop notification. No I/O.

There are three sequences. A terminal skips any that it does not know, but shows each that it does, so it is sent only
one that it knows. All that SSH passes on unasked is `TERM`, and usually `LC_*`.
"""

from __future__ import annotations

from collections.abc import Mapping

from dpty.checks import visible

BELL = b"\a"
_ITERM, _RXVT, _KITTY = "\x1b]9;dpty: {}\x1b\\", "\x1b]777;notify;dpty;{}\x1b\\", "\x1b]99;;dpty: {}\x1b\\"
_BY_NAME = {
    "kitty": _KITTY,
    "vscode": _KITTY,
    "foot": _RXVT,
    "rxvt": _RXVT,
    "konsole": _RXVT,
    "contour": _RXVT,
    "ghostty": _ITERM,
    "iterm": _ITERM,
    "wezterm": _ITERM,
}
_UNNAMED = _ITERM + _KITTY  # the terminals that take both name themselves in TERM
_WITHOUT_STRINGS = ("dumb", "linux", "vt", "cons", "ansi")  # they might print what they do not know
_CHARACTERS = 200
# A semicolon would end the field, and some desktops read markup.
_LOOK_ALIKES = str.maketrans(";<", "\N{FULLWIDTH SEMICOLON}\N{FULLWIDTH LESS-THAN SIGN}")


def notification(text: str, env: Mapping[str, str]) -> bytes:
    if env.get("TERM", "").startswith(_WITHOUT_STRINGS):
        return b""
    names = (env.get(variable, "").lower() for variable in ("TERM", "TERM_PROGRAM", "LC_TERMINAL"))
    known = (sequence for name in names for word, sequence in _BY_NAME.items() if word in name)
    by_variable = _RXVT if env.keys() & {"KONSOLE_VERSION", "VTE_VERSION", "WT_SESSION"} else _UNNAMED
    text = visible(text[: _CHARACTERS + 1]).translate(_LOOK_ALIKES)
    text = text if len(text) <= _CHARACTERS else text[: _CHARACTERS - 1] + "…"
    return next(known, by_variable).replace("{}", text).encode()
