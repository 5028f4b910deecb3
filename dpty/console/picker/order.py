"""Which sessions the picker lists, in what order, and which it offers first. No I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dpty.api.results import SessionInfo
from dpty.console import table

_URGENCY = ("request", "interrupted", "failed", "done", None)


def is_live(info: SessionInfo) -> bool:
    """It runs, or attaching makes it run."""
    return info.status in ("running", "lost", "hibernating")


def by_need_and_use(infos: Sequence[SessionInfo], used_at: Mapping[str, str | None]) -> list[SessionInfo]:
    """One that a script has just made does not come between the two that the user is flipping between."""

    def rank(info: SessionInfo) -> tuple[int, bool, str, str]:
        urgency = _URGENCY.index(info.attention) if info.attention in _URGENCY else 0
        return -urgency, is_live(info), used_at.get(info.id) or "", info.created_at

    return sorted(infos, key=rank, reverse=True)


def shortlist(infos: Sequence[SessionInfo], typed: str) -> list[SessionInfo]:
    """Those that hold every typed word. The closer the name, the earlier, whoever needs the user."""
    wanted = typed.strip()
    folded = wanted.casefold()

    def matches(info: SessionInfo) -> bool:
        cells = table.session_cells(info) | {"ID": "", "FOR": ""}  # a letter or a digit would match those by chance
        labels = (f"{key}={value}" for key, value in info.labels.items())
        text = " ".join([*cells.values(), *labels]).casefold()
        return all(word in text or info.id.startswith(word) for word in folded.split())

    def distance(info: SessionInfo) -> tuple[bool, ...]:
        name = info.name.casefold()
        return wanted not in (info.name, info.id), name != folded, not name.startswith(folded), folded not in name

    return sorted(filter(matches, infos), key=distance) if wanted else [*infos]


def first_choice(infos: Sequence[SessionInfo], last: str | None) -> str | None:
    """Not the session that was just left, so that leaving and Enter flips between two."""
    usable = [info.id for info in infos if is_live(info) and not (info.pipe or _would_run_again(info))]
    return next((each for each in usable if each != last), usable[0] if usable else None)


def _would_run_again(info: SessionInfo) -> bool:
    """A lost one-off command, which Enter out of habit must not repeat."""
    return (info.status, info.kind, info.restart) == ("lost", "process", "never")
