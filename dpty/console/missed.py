"""What a remote terminal has missed, where no keeper can tell: the session has ended, or the host has crashed."""

from __future__ import annotations

import re
from contextlib import closing

from dpty.api.clock import Clock
from dpty.api.feed import segments
from dpty.api.results import describe
from dpty.limits import MIB
from dpty.screen import sequences
from dpty.store import config, journal, state, times, traits
from dpty.system.child import Child, Died
from dpty.system.folder import Folder

_LAG_SECONDS = 2  # how far output that a keeper has read may be from the bridge
_MOST_COUNTED_BYTES = 4 * MIB
_SCROLL = re.compile(rb"\x1b(?:[DE]|\[(\d{0,4})S)")


def most_rows_since(files: state.SessionFiles, when: float, cols: int, rows: int) -> int | None:
    """No more rows than this have scrolled since then. None if that is unknown, or very many.

    It allows a screenful more, for what is printed before the keeper has the terminal, and for the restart's own rows.
    """
    if not (spans := segments(files)):
        return None
    start = max(spans[0][0], spans[-1][1] - _MOST_COUNTED_BYTES)
    clock, pieces, is_whole = Clock(files), list[bytes](), start == 0
    for entry in clock.split(journal.read(files.folder.child(journal.OUTPUT), start)):
        if entry.data and times.UNKNOWN < clock.now < when - _LAG_SECONDS and not pieces:
            is_whole = True
        else:
            pieces += [entry.data] if entry.data else []
    output = b"".join(pieces)
    scrolls = output.count(b"\n") + sum(int(count or 1) for count in _SCROLL.findall(output))
    return scrolls + len(sequences.strip(output).expandtabs()) // cols + rows if is_whole else None


def ending(files: state.SessionFiles, terminal: str, lines: int | None) -> bytes | None:
    """For a blank screen: the rows that have scrolled since the terminal's place, then the session's last screen."""
    kept = config.load().get(describe(files.home, files.id).kind, "scrollback_lines")
    try:
        with closing(Child(Ending, files.folder.path)) as child:
            return bytes(child.call("draw", files.status().size, kept, terminal, lines))
    except (Died, RuntimeError):
        return None


class Ending:
    """It lives in a child process, since loading a screen may crash libghostty."""

    def __init__(self, path: str) -> None:
        self._session = Folder(path)

    def draw(self, size: tuple[int, int], kept: int, terminal: str, lines: int | None) -> bytes:
        from dpty.screen.restore import leave, restore
        from dpty.store import screen as stored

        saved = stored.parse(self._session.read(stored.FILE))
        screen, _ = stored.load(self._session, saved, size, kept, traits.load(self._session))
        return b"".join(restore(screen, lines, terminal)) + leave(screen)
