"""Which sessions the picker lists, in what order, and which it offers first. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dpty.api.overview import Row
from dpty.api.results import SessionInfo
from dpty.console import table

_URGENCY = ("request", "interrupted", "failed", "done", None)


def key(info: SessionInfo) -> str:
    return table.on_host(info.host, info.id)


def is_live(info: SessionInfo) -> bool:
    """It runs, or attaching makes it run."""
    return info.status in ("running", "lost", "hibernating")


def by_need_and_use(rows: Iterable[Row]) -> list[SessionInfo]:
    """One that a script has just made does not come between the two that the user is flipping between."""

    def rank(row: Row) -> tuple[int, bool, str, str]:
        info = row.info
        urgency = _URGENCY.index(info.attention) if info.attention in _URGENCY else 0
        return -urgency, is_live(info), row.used_at or "", info.created_at

    return [row.info for row in sorted(rows, key=rank, reverse=True)]


def shortlist(infos: Sequence[SessionInfo], typed: str) -> list[SessionInfo]:
    """Those that hold every typed word. The closer the name, the earlier, whoever needs the user."""
    wanted = typed.strip()
    folded = wanted.casefold()

    def matches(info: SessionInfo) -> bool:
        cells = table.session_cells(info) | {"ID": "", "FOR": ""}  # a letter or a digit would match those by chance
        labels = (f"{key}={value}" for key, value in info.labels.items())
        text = " ".join([*cells.values(), *labels]).casefold()
        return all(word in text or info.id.startswith(word) or key(info).startswith(word) for word in folded.split())

    def distance(info: SessionInfo) -> tuple[bool, ...]:
        name, whole = info.name.casefold(), table.on_host(info.host, info.name)
        is_exact = wanted in (whole, key(info))  # so a bare name means this machine's, as it does in commands
        return not is_exact, name != folded, not name.startswith(folded), folded not in whole.casefold()

    return sorted(filter(matches, infos), key=distance) if wanted else [*infos]


def first_choice(infos: Sequence[SessionInfo], last: str | None) -> str | None:
    """Not the session that was just left, so that leaving and Enter flips between two."""
    usable = [key(info) for info in infos if is_live(info) and not (info.pipe or _would_run_again(info))]
    return next((each for each in usable if each != last), usable[0] if usable else None)


def _would_run_again(info: SessionInfo) -> bool:
    """A lost one-off command, which Enter out of habit must not repeat."""
    has_a_way_back = info.kind == "shell" or info.in_shell or info.resume_cmd or info.agent_session_id
    return info.status == "lost" and info.restart == "never" and not has_a_way_back
