"""The commands that were run in shells, and the output of each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dpty.api.feed import stored
from dpty.errors import NotFound
from dpty.store import history, journal, state
from dpty.values import Value


class Command(Value):
    """One row of `dpty history --json`."""

    session: str
    number: int
    command: str
    cwd: str
    started_at: str
    duration_ms: int | None  # None, like the status, while it runs or if its shell ended first
    exit_code: int | None


def commands(home: str, session_ids: Iterable[str], *, failed: bool) -> list[Command]:
    """Oldest first."""
    found = []
    for session_id in session_ids:
        try:
            entries = history.read(state.SessionFiles(home, session_id).folder)
        except NotFound:
            continue  # forgotten meanwhile
        for entry in entries:
            if entry.exit_code or not failed:
                fields = {name: getattr(entry, name) for name in Command.__annotations__ if name != "session"}
                found.append(Command(session=session_id, **fields))
    return sorted(found, key=lambda command: command.started_at)


def interrupted(files: state.SessionFiles) -> str | None:
    """The command that a lost shell was running."""
    last = history.read(files.folder)[-1:]
    return last[0].command if last and last[0].end is None else None


def output_of(files: state.SessionFiles, number: int) -> tuple[int, Iterator[journal.Entry]]:
    """Where its output began, and what the journal still has of it. A negative number counts back from the last."""
    entries = history.read(files.folder)
    found = entries[number:][:1] if -len(entries) <= number < 0 else [each for each in entries if each.number == number]
    if not found:
        raise NotFound(f"session {files.reference()} has no command {number}; see dpty history {files.reference()}")
    return found[0].start, stored(files, found[0].start, found[0].end)
