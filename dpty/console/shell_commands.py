"""What `dpty run` and `dpty logs --command` print."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing

from dpty.api.client import Client
from dpty.console import output
from dpty.console.gaps import end_line, note_gap, noting_gaps
from dpty.errors import DptyError
from dpty.store.state import SessionFiles

_WHAT = "the command's output"


def run(reference: str, words: Sequence[str], *, timeout: float | None = None, as_json: bool = False) -> int:
    try:
        ran = Client().get(reference).run(" ".join(words), timeout=timeout, on_output=None if as_json else output.write)
    except DptyError as error:
        return output.give_up(error)
    if as_json:
        output.write(json.dumps(vars(ran)) + "\n")
    note_gap(ran.dropped, _WHAT)
    if ran.takeover:
        output.complain(f"the session's keeper was killed, so up to 64 KiB of {_WHAT} may be missing")
    return ran.exit_code


def write_output(files: SessionFiles, number: int, *, raw: bool) -> None:
    from dpty.api.command_text import command_text
    from dpty.api.history import output_of

    start, source = output_of(files, number)
    entries, last = noting_gaps(source, start, _WHAT), b""
    with closing((entry.data for entry in entries) if raw else command_text(files, entries, is_live=False)) as texts:
        for text in texts:
            output.write(text)
            last = text or last
    end_line(last, raw)
