"""A terminal as bytes, and back. The format is libghostty's own, so another version of it may refuse one."""

from __future__ import annotations

from dpty.screen.ghostty import ScreenError, Terminal


def encode(terminal: Terminal) -> bytes:
    """Empty inside a sequence too long to have been kept, or if narrowing has left half of a wide character."""
    try:
        return terminal.snapshot()
    except ScreenError:
        return b""


def decode(snapshot: bytes) -> Terminal:
    """Raises ScreenError."""
    return Terminal.from_snapshot(snapshot)
