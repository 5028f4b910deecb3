"""The commands that were run in a session's shell, as JSON lines.

There is a line when a shell is launched, when a command starts and when it ends, so a power cut leaves the command that
was running on record. Offsets are the journal's. When the file is full it replaces the older one, as events do.
"""

from __future__ import annotations

import json
import os

from dpty.limits import MIB
from dpty.values import Any, Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.folder import Folder

_CURRENT, _OLDER = "history.jsonl", "history.old.jsonl"
_FILE_BYTES = MIB


class Entry(Value):
    number: int
    command: str
    cwd: str
    started_at: str
    start: int  # the offset of its output
    end: int | None = None  # None while it is the last thing that the latest shell began, and has not ended
    duration_ms: int | None = None
    exit_code: int | None = None


def read(folder: Folder) -> list[Entry]:
    """Oldest first."""
    entries: list[Entry] = []
    for line in (folder.read(_OLDER) + folder.read(_CURRENT)).splitlines():
        try:
            _apply(entries, json.loads(line))
        except (ValueError, LookupError, TypeError):
            continue  # torn by a crash
    return entries


def _apply(entries: list[Entry], line: dict[str, Any]) -> None:
    last = entries[-1] if entries and entries[-1].end is None else None
    if line["is"] == "start" and not (last and last.start == line["start"]):  # a new keeper may say it again
        if last:
            last.end = last.start
        entries.append(Entry(**{name: line[name] for name in ("number", "command", "cwd", "started_at", "start")}))
    elif line["is"] == "end" and last and last.start == line["start"]:
        last.end, last.duration_ms, last.exit_code = line["end"], line["duration_ms"], line["exit_code"]
    elif line["is"] == "launch":
        for entry in reversed(entries):  # a power cut may have taken output whose offsets will now be used again
            if entry.end is not None and entry.end <= line["start"]:
                break
            entry.start, entry.end = min(entry.start, line["start"]), line["start"]


class Writer:
    """For the keeper, on its disk's thread."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._number: int | None = None

    def launch(self, at: int) -> None:
        if self._folder.stat(_CURRENT):
            self._append({"is": "launch", "start": at})

    def start(self, at: int, command: str, cwd: str, started_at: str) -> None:
        if self._number is None:
            self._number = max((entry.number for entry in read(self._folder)), default=0)
        self._number += 1
        if (facts := self._folder.stat(_CURRENT)) and facts.st_size > _FILE_BYTES:
            self._folder.rename(_CURRENT, _OLDER)
        fields = {"number": self._number, "command": command, "cwd": cwd, "started_at": started_at, "start": at}
        self._append({"is": "start"} | fields)

    def end(self, start: int, end: int, duration_ms: int, exit_code: int | None) -> None:
        self._append({"is": "end", "start": start, "end": end, "duration_ms": duration_ms, "exit_code": exit_code})

    def sync(self) -> None:
        self._folder.write(_CURRENT, b"", os.O_APPEND, sync=True)

    def erase(self) -> None:
        for name in (_OLDER, _CURRENT):
            self._folder.remove(name)

    def _append(self, line: dict[str, Any]) -> None:
        # The newline comes first, to cut it off from a line that a crash tore.
        self._folder.write(_CURRENT, b"\n" + json.dumps(line).encode(), os.O_APPEND)
