"""What `dpty run` and `dpty logs --command` print."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import closing

from dpty.api.session import Session
from dpty.console import output
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles


def run(session: Session, line: str, timeout: float | None, as_json: bool) -> int:
    ran = session.run(line, timeout=timeout, on_output=None if as_json else output.write)
    if as_json:
        output.write(json.dumps(vars(ran)) + "\n")
    _note_gap(ran.dropped)
    return ran.exit_code


def write_output(files: SessionFiles, number: int, *, raw: bool) -> None:
    from dpty.api.command_text import command_text
    from dpty.api.history import output_of

    start, source = output_of(files, number)

    def noting_gaps(place: int) -> Iterator[Entry]:
        for entry in source:
            _note_gap(entry.at - place)
            place = max(place, entry.at + len(entry.data))
            yield entry

    entries, last = noting_gaps(start), b""
    with closing((entry.data for entry in entries) if raw else command_text(files, entries, is_live=False)) as texts:
        for text in texts:
            output.write(text)
            last = text or last
    if last[-1:] not in b"\n" and not raw and os.isatty(1):
        output.write(b"\n")


def _note_gap(size: int) -> None:
    if size > 0:
        output.complain(f"{size} bytes of the command's output were dropped by journal_max_bytes or a disk fault")
