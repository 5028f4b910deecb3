"""What printing a session's output adds to it: word of what is missing, and a last newline."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from dpty.console import output
from dpty.store.journal import Entry


def noting_gaps(source: Iterable[Entry], place: int | None, what: str) -> Iterator[Entry]:
    """With no `place`, the output may begin anywhere."""
    for entry in source:
        if place is not None:
            note_gap(entry.at - place, what)
        place = max(place or 0, entry.at + len(entry.data)) or place
        yield entry


def note_gap(size: int, what: str) -> None:
    if size > 0:
        output.complain(f"{size} bytes of {what} were dropped by journal_max_bytes or a disk fault")


def end_line(last: bytes, raw: bool) -> None:
    """A shell's log ends at its prompt, and the user's own would be joined to that."""
    if last[-1:] not in b"\n" and not raw and os.isatty(1):
        output.write(b"\n")
