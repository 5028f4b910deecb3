"""Sessions, requests and events as text for people. Nothing in it can act on the terminal."""

from __future__ import annotations

import os
import time
from datetime import datetime
from typing import TYPE_CHECKING

from dpty.api.results import Request, SessionInfo
from dpty.checks import visible
from dpty.store.events import Event

if TYPE_CHECKING:
    from dpty.api.history import Command

_GAP = 2
_COLOURS = {"running": "32", "working": "36", "waiting": "1;33", "lost": "35", "restart-loop": "31", "idle": "32"}
_NARROWEST = {"NAME": 14, "KIND": 8, "DIRECTORY": 12, "DOING": 12, "SUMMARY": 20}


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # slow to import, and most tables are ASCII

    return max(0, int(wcswidth(text)))


def fit(text: str, columns: int, *, keep_end: bool = False) -> str:
    """Exactly this wide."""
    if width(text) > columns:
        text = text[-2 * columns :] if keep_end else text[: 2 * columns]
        while text and width(text) > columns - 1:
            text = text[1:] if keep_end else text[:-1]
        text = f"…{text}" if keep_end else f"{text}…"
    return text + " " * (columns - width(text))


def session_cells(info: SessionInfo) -> dict[str, str]:
    home = os.path.expanduser("~")
    is_at_home = home != "/" and f"{info.cwd}/".startswith(f"{home}/")
    command = " ".join([os.path.basename(word) for word in info.command[:1]] + info.command[1:])
    trouble = info.problem or (info.notice if info.status != "running" else None)
    captions = (None if info.in_shell else info.foreground, info.title) if info.status == "running" else ()
    return {
        "ID": info.id,
        "NAME": info.name,
        "KIND": info.kind,
        "STATUS": info.status
        + (f" {info.exit_code}" if info.status == "exited" and info.exit_code else "")
        + "*" * info.attached,
        "ACTIVITY": info.activity or "",
        "AGE": _age(info.created_at),
        "DIRECTORY": "~" + info.cwd.removeprefix(home) if is_at_home else info.cwd,
        "DOING": f"! {trouble}" if trouble else " · ".join(filter(None, captions)) or command,
    }


def sessions(infos: list[SessionInfo], columns: int | None, colour: bool) -> str:
    """With no `columns`, nothing is cut."""
    rows = [session_cells(info) for info in infos]
    if not any(row["ACTIVITY"] for row in rows):
        rows = [{heading: cell for heading, cell in row.items() if heading != "ACTIVITY"} for row in rows]
    return _render(rows, columns, colour, ("AGE", "DIRECTORY", "DOING", "ID", "KIND"))


def requests(found: list[Request], names: dict[str, str | None]) -> str:
    """Never cut: nobody should approve half a command."""
    rows = [
        {
            "ID": request.id,
            "SESSION": names.get(request.session) or request.session,
            "DEADLINE": "needs attach" if request.needs_attach else _local(request.deadline)[11:] or "none",
            "SUMMARY": one_line(request.summary),
        }
        for request in found
    ]
    return _render(rows, None, False, ())


def history(commands: list[Command], names: dict[str, str | None]) -> str:
    rows = [
        {
            "SESSION": names.get(each.session) or each.session,
            "N": str(each.number),
            "STARTED": _local(each.started_at),
            "TOOK": "" if each.duration_ms is None else f"{each.duration_ms / 1000:.1f}s",
            "EXIT": "" if each.exit_code is None else str(each.exit_code),
            "COMMAND": one_line(each.command),
        }
        for each in commands
    ]
    return _render(rows, None, False, ())


def event(happened: Event) -> str:
    by = f"  [by {happened.details['by']}]" if happened.details.get("by") else ""
    return (
        visible(f"{_local(happened.time)}  {happened.name}  {happened.event}  {one_line(happened.reason)}{by}") + "\n"
    )


def one_line(text: str) -> str:
    """A backslash and an n would not do: in a command those two characters are harmless, and a line break is not."""
    return text.replace("\n", "⏎")


def _render(rows: list[dict[str, str]], columns: int | None, colour: bool, expendable: tuple[str, ...]) -> str:
    if not rows:
        return ""
    rows = [
        {heading: heading for heading in rows[0]},
        *({key: visible(cell) for key, cell in row.items()} for row in rows),
    ]
    widths = {heading: max(width(row[heading]) for row in rows) for heading in rows[0]}
    if columns:
        widths = _shrink(widths, columns, expendable)
    lines = []
    for row in rows:
        cells = {heading: fit(row[heading], most, keep_end=heading == "DIRECTORY") for heading, most in widths.items()}
        for heading in ("STATUS", "ACTIVITY") if colour else ():
            if code := _COLOURS.get(row.get(heading, "").rstrip("*")):
                cells[heading] = f"\x1b[{code}m{cells[heading]}\x1b[m"
        line = (" " * _GAP).join(cells.values()).rstrip()
        lines.append(f"\x1b[1m{line}\x1b[m\n" if colour and row is rows[0] else line + "\n")
    return "".join(lines)


def _shrink(widths: dict[str, int], columns: int, expendable: tuple[str, ...]) -> dict[str, int]:
    """Drop columns until the rest fit at their narrowest, then share out what is left."""
    fitted = {heading: min(most, _NARROWEST.get(heading, most)) for heading, most in widths.items()}
    for heading in expendable:
        if sum(fitted.values()) + _GAP * (len(fitted) - 1) > columns:
            del fitted[heading]
    spare = columns - sum(fitted.values()) - _GAP * (len(fitted) - 1)
    while spare > 0 and (wanting := [heading for heading in fitted if fitted[heading] < widths[heading]]):
        for heading in wanting[:spare]:
            fitted[heading] += 1
            spare -= 1
    return fitted


def _seconds(timestamp: str) -> float | None:
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except ValueError:
        return None


def _local(timestamp: str | None) -> str:
    seconds = _seconds(timestamp or "")
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else ""


def _age(timestamp: str) -> str:
    seconds = int(time.time() - (_seconds(timestamp) or time.time()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size}{unit}"
    return f"{max(0, seconds)}s"
