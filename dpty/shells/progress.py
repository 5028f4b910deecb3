"""Where a shell is between its prompts and its commands, as its marks tell. No I/O, and all of it plain data."""

from __future__ import annotations

import os
import re

from dpty.shells import lines
from dpty.shells.marks import Mark
from dpty.values import Frozen, replace

STARTING, PROMPT, RUNNING = "starting", "prompt", "running"
_SEQUENCES = rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\)|[78])|[\r\0]"
_ROW_STARTS = (b"\r", b"\n", b"\x1b[H", b"\x1b[?1049l")  # the last two end `clear` and full-screen programs


class Progress(Frozen):
    shell: str = ""
    phase: str = STARTING
    count: int = 0  # of its last prompt
    step: int = -1  # the last command begun at this prompt; bash runs pasted lines one by one
    input: str = "none"  # how it can be given a line, or `more` in the middle of one
    since: int = 0  # the offset at which this phase began
    output_end: int | None = None  # of the running command, if that is known before its status
    entry: str = ""  # the last that bash showed of its history


def advance(before: Progress, mark: Mark) -> Progress | None:
    """None for a mark that is out of turn, as those in old output are."""
    if mark.kind == "prompt" and mark.count > before.count:
        return replace(before, phase=PROMPT, count=mark.count, step=-1, input=mark.how, since=mark.end, output_end=None)
    if mark.count != before.count:
        return None
    if mark.kind == "start" and mark.step > before.step:
        entry = mark.text if before.shell == "bash" else ""
        return replace(before, phase=RUNNING, step=mark.step, since=mark.end, output_end=None, entry=entry)
    if mark.kind == "end" and before.phase == RUNNING and before.output_end is None:
        return replace(before, output_end=mark.at)
    if mark.kind == "exec" and before.phase == RUNNING:
        return replace(before, input="none")
    if mark.kind == "more" and before.phase == PROMPT:
        return replace(before, input="more")
    return before if mark.kind in ("taken", "busy") and before.phase == PROMPT else None


def command_line(before: Progress, start: Mark, echo: bytes) -> str | None:
    """None if the shell keeps it out of its history. `echo` is the output just before the mark."""
    line = start.text
    if before.shell == "bash":
        line, earlier = (re.sub(r"\A *\d+[ *] ", "", entry) for entry in (start.text, before.entry))
        is_added = start.how == "added" and start.text != before.entry
        is_moved = start.how == "moved" and earlier and line != earlier
        if not (is_added or is_moved or _was_echoed(line, echo)):
            return None
    return lines.unwrapped(before.shell, line) if line.strip() else None


def ends_in_mid_row(output: bytes) -> bool:
    """Whether text has been printed since the cursor last went to the left margin."""
    for start in _ROW_STARTS:
        output = output.rpartition(start)[2]
    return bool(re.sub(_SEQUENCES, b"", output))


def _was_echoed(line: str, echo: bytes) -> bool:
    """bash adds neither a private line nor a repeated one to its history, and only the screen tells which it was."""
    shown, wanted = re.sub(_SEQUENCES, b"", echo).removesuffix(b"\n"), os.fsencode(line)
    return shown.endswith(wanted) and not re.search(rb"(?:\w ?|  )\Z", shown.removesuffix(wanted)[-2:])
