"""Finding sessions in a state directory: by what the user calls one, by their state, or the one used last."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence

from dpty import checks
from dpty.api.results import SessionInfo, describe
from dpty.errors import NotFound, StorageError
from dpty.store import config, state
from dpty.store.record import Status


def find(home: str, reference: str, *, name_prefix: bool) -> str:
    """The session's id."""
    if len(reference) == 8 and reference.isalnum() and os.path.isdir(f"{home}/keepers/{reference}"):
        return reference
    names = state.names(home)
    found = [each for each, name in names.items() if reference in (each, name)]
    if reference and not found:
        by_name = {each for each, name in names.items() if name_prefix and name and name.startswith(reference)}
        found = [each for each in names if each.startswith(reference) or each in by_name]
    if len(found) == 1:
        return found[0]
    if found:
        shown = sorted(each if each.startswith(reference) else names[each] or each for each in found)
        raise NotFound(f"{reference!r} is ambiguous: it matches {', '.join(shown[:5])}; type more of it")
    likely = checks.suggestion(reference, [name for name in names.values() if name])
    raise NotFound(f"no session {reference[:140]!r}; " + (f"did you mean {likely!r}?" if likely else "see dpty ls"))


def ids_by_name(home: str, references: Sequence[object]) -> dict[str, str]:
    """For finding many sessions with one reading of the names, which `find` reads afresh each time."""
    names = state.names(home) if len(references) > 1 else {}
    counts = Counter([*names, *names.values()])
    return {name: each for each, name in names.items() if name and counts[name] == 1}


def select(home: str, may_be_wanted: Callable[[Status], object] | None = None) -> list[SessionInfo]:
    """Oldest first. `may_be_wanted` only saves time, since a record takes far longer to read than a status."""
    found = []
    for session_id in state.session_ids(home):
        try:
            if not may_be_wanted or may_be_wanted(_status(home, session_id)):
                found.append(describe(home, session_id))
        except NotFound:
            continue
    return sorted(found, key=lambda info: info.created_at)


def _status(home: str, session_id: str) -> Status:
    try:
        return state.SessionFiles(home, session_id).status()
    except (StorageError, OSError):
        return Status(state="lost")  # as `describe` has it


def latest(home: str) -> str:
    here = os.environ.get("DPTY_SESSION")
    infos = select(home, lambda status: status.state in ("running", "hibernating", "lost"))
    infos = [info for info in infos if info.command and info.id != here]
    usable = [info for info in infos if info.status in ("running", "hibernating")]
    if lost := [info for info in infos if info.status == "lost"]:
        from dpty.api import recovery

        settings = config.load()
        usable += [info for info in lost if not recovery.reason_to_skip(state.SessionFiles(home, info.id), settings)]
    if not usable:
        raise NotFound("there is no session to attach to; name one, or start one with dpty new")

    def rank(info: SessionInfo) -> tuple[bool, bool, str]:
        used_at = state.SessionFiles(home, info.id).stored_status().used_at
        return not info.pipe, not info.attached, used_at or info.created_at

    return max(usable, key=rank).id
