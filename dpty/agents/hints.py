"""Telling what was typed into an agent's input box from the hints that the agent puts there. No I/O."""

from __future__ import annotations

import re

HALF_TYPED = (
    "text is waiting in the agent's input box, so nothing was typed; "
    "attach to finish it, or clear it with dpty send {} -k ctrl-u"
)
_STYLE = r"\x1b\[[\d;:]*m"
# Faint or italic text, after the cursor that some agents draw on its first letter.
_HINT = rf"(?:\x1b\[7m[^\x1b]\x1b\[0m)?(?:\x1b\[1m)?\x1b\[[23]m(?:{_STYLE})*[^\x1b]*"


def blanked(styled: str) -> str:
    """A screen as `dpty screen --ansi` gives it, as plain text with spaces for its hints. Frames stay."""

    def blank(hint: re.Match[str]) -> str:
        return re.sub(r"[^\n─-▟❯›]", " ", re.sub(_STYLE, "", hint[0]))

    plain = re.sub(rf"{_STYLE}|\x1b\]8;[^\x1b]*\x1b\\", "", re.sub(_HINT, blank, styled))
    return "\n".join(row.rstrip() for row in plain.split("\n"))
