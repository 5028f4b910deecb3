"""One command's output as text: as it was written if that is plain enough, and otherwise as a terminal showed it."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from itertools import chain

from dpty.shells.output import PlainOutput
from dpty.store.journal import Entry
from dpty.store.state import SessionFiles


def command_text(files: SessionFiles, source: Iterator[Entry], *, is_live: bool) -> Generator[bytes, None, None]:
    plain, size, end = PlainOutput(), None, 0
    for entry in source:
        size, end = entry.size or size, entry.at + len(entry.data)
        if (text := plain.feed(entry.data)) is None:
            break
        yield text
    else:
        if (text := plain.feed(b"", is_last=True)) is not None:
            yield text
            return
    from dpty.api.text import Manner, as_shown  # which most commands need not wait for

    rest = chain([Entry(at=end - len(plain.held), data=plain.held)], source)
    for text, _ in as_shown(rest, size or files.stored_status().size, Manner(is_watched=is_live)):
        yield text
