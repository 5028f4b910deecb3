"""Sessions, requests and events as text for people. Nothing in it can act on the terminal."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from dpty.api.results import Request, SessionInfo
from dpty.checks import visible
from dpty.console.cells import fit, width
from dpty.timestamps import unix_time

if TYPE_CHECKING:
    from dpty.api.history import Command
    from dpty.store.events import Event

_GAP = 2
_COLOURS = {
    **dict.fromkeys(("running", "idle"), "32"),
    **dict.fromkeys(("waiting", "interrupted"), "1;33"),
    **dict.fromkeys(("failed", "restart-loop"), "31"),
    "working": "36",
    "done": "1;32",
    "lost": "35",
    "hibernating": "34",
}
_TAILS = {"NAME": 0.5, "DIRECTORY": 1.0}  # names often differ only at their ends
_ALL = 10_000
# Who gets the terminal's columns, first to last. A heading is left out unless its first claim is met in full.
_CLAIMS = (
    *(("STATUS", _ALL), ("NAME", 8), ("FOR", _ALL), ("NAME", 16), ("DIRECTORY", 9), ("NAME", 24), ("DIRECTORY", 18)),
    *(("DOING", 12), ("NAME", 32), ("KIND", 8), ("DOING", 24), ("DIRECTORY", 28), ("ID", _ALL), ("NAME", 48)),
    *(("DOING", 48), ("DIRECTORY", 60), ("KIND", 20), ("NAME", _ALL), ("DIRECTORY", _ALL), ("DOING", _ALL)),
)


def on_host(host: str | None, word: str) -> str:
    """As commands take it. The host is our own word for it, so no session can pass for another machine's."""
    if not host:
        return word
    from dpty.remote import address

    return address.join(host, word)


def session_cells(info: SessionInfo) -> dict[str, str]:
    home = os.path.expanduser("~")
    is_at_home = not info.host and home != "/" and f"{info.cwd}/".startswith(f"{home}/")
    command = " ".join([os.path.basename(word) for word in info.command[:1]] + info.command[1:])
    trouble = info.problem or (info.notice if info.status != "running" else None)
    captions = (None if info.in_shell else info.foreground, info.title) if info.status == "running" else ()
    return {
        "ID": info.id,
        "NAME": on_host(info.host, info.name),
        "KIND": info.kind,
        "STATUS": info.status + _code(info) + "*" * info.attached,
        "ACTIVITY": info.activity or "",
        "ATTENTION": info.attention or "",
        "FOR": age(info.activity_since or info.created_at),
        "DIRECTORY": "~" + info.cwd.removeprefix(home) if is_at_home else info.cwd,
        "DOING": f"! {trouble}" if trouble else " · ".join(filter(None, captions)) or command,
    }


def sessions(infos: list[SessionInfo], columns: int | None, colour: bool) -> str:
    """With no `columns`, nothing is cut or folded together."""
    rows = [_folded(info) if columns else session_cells(info) for info in infos]
    unused = [heading for heading in ("ACTIVITY", "ATTENTION") if not any(row.get(heading) for row in rows)]
    return _render([{key: cell for key, cell in row.items() if key not in unused} for row in rows], columns, colour)


def _folded(info: SessionInfo) -> dict[str, str]:
    """One word for status, activity and attention: whichever says most."""
    cells = session_cells(info) | {"ACTIVITY": "", "ATTENTION": ""}
    if info.status in ("exited", "stopped", "restart-loop"):
        word = "failed" if info.attention == "failed" and info.status == "exited" else info.status
    else:
        word = (info.attention != "request" and info.attention) or info.activity or info.status
        if info.status not in ("running", word):
            cells["DOING"] = f"{info.status} · {cells['DOING']}"
    return cells | {"STATUS": word + _code(info) + "*" * info.attached + "!" * bool(info.problem)}


def _code(info: SessionInfo) -> str:
    return f" {info.exit_code}" if info.status == "exited" and info.exit_code else ""


def requests(found: list[Request], names: dict[str, str | None]) -> str:
    """Never cut: nobody should approve half a command. `names` is by `on_host` of the id."""
    rows = [
        {
            "ID": on_host(request.host, request.id),
            "SESSION": on_host(request.host, names.get(on_host(request.host, request.session)) or request.session),
            "DEADLINE": "needs attach" if request.needs_attach else local(request.deadline)[11:] or "none",
            "SUMMARY": one_line(request.summary),
        }
        for request in found
    ]
    return _render(rows, None, False)


def history(commands: list[Command], names: dict[str, str | None]) -> str:
    rows = [
        {
            "SESSION": names.get(each.session) or each.session,
            "N": str(each.number),
            "STARTED": local(each.started_at),
            "TOOK": "" if each.duration_ms is None else f"{each.duration_ms / 1000:.1f}s",
            "EXIT": "" if each.exit_code is None else str(each.exit_code),
            "COMMAND": one_line(each.command),
        }
        for each in commands
    ]
    return _render(rows, None, False)


def event(happened: Event) -> str:
    by = f"  [by {happened.details['by']}]" if happened.details.get("by") else ""
    name = on_host(happened.host, happened.name)
    return visible(f"{local(happened.time)}  {name}  {happened.event}  {one_line(happened.reason)}{by}") + "\n"


def one_line(text: str) -> str:
    """A backslash and an n would not do: in a command those two characters are harmless, and a line break is not."""
    return text.replace("\n", "⏎")


def _render(rows: list[dict[str, str]], columns: int | None, colour: bool) -> str:
    if not rows:
        return ""
    rows = [
        {heading: heading for heading in rows[0]},
        *({key: visible(cell) for key, cell in row.items()} for row in rows),
    ]
    *padded, last = rows[0]
    widths = {heading: max(width(row[heading]) for row in rows) for heading in (rows[0] if columns else padded)}
    if columns:
        widths = _share_out(widths, columns)
    lines = []
    for row in rows:
        cells = {heading: fit(row[heading], most, tail=_TAILS.get(heading, 0)) for heading, most in widths.items()}
        cells |= {} if columns else {last: row[last]}
        if colour and (code := _COLOURS.get(row["STATUS"].partition(" ")[0].rstrip("*!"))):
            cells["STATUS"] = f"\x1b[{code}m{cells['STATUS']}\x1b[m"
        line = (" " * _GAP).join(cells.values()).rstrip()
        lines.append(f"\x1b[1m{line}\x1b[m\n" if colour and row is rows[0] else line + "\n")
    return "".join(lines)


def _share_out(widths: dict[str, int], columns: int) -> dict[str, int]:
    given: dict[str, int] = {}
    left_out, spare = set(), columns + _GAP
    for heading, claim in _CLAIMS:
        wanted = min(claim, widths[heading])
        if heading in given:
            more = max(0, min(wanted - given[heading], spare))
            given[heading], spare = given[heading] + more, spare - more
        elif heading not in left_out and (wanted + _GAP <= spare or heading in ("STATUS", "NAME")):
            given[heading], spare = wanted, spare - wanted - _GAP
        else:
            left_out.add(heading)
    return {heading: given[heading] for heading in widths if heading in given}


def _seconds(timestamp: str) -> float | None:
    try:
        return unix_time(timestamp)
    except (ValueError, OverflowError):
        return None


def local(timestamp: str | None) -> str:
    seconds = _seconds(timestamp or "")
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else ""


def age(timestamp: str | None) -> str:
    if not (then := _seconds(timestamp or "")):
        return ""
    seconds = int(time.time() - then)
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size}{unit}"
    return f"{max(0, seconds)}s"
