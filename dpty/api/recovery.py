"""Bringing back every lost session, and trying again while the machine is still starting up."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from dpty.api import defaults, history, lifecycle
from dpty.api.launcher import Nursery
from dpty.api.results import SessionInfo, describe
from dpty.errors import DptyError, NotFound
from dpty.store import config
from dpty.store.state import SessionFiles

_AT_ONCE = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 20.0
Outcome = tuple[SessionInfo, str, str | None]  # resumed, skipped or failed, and why


def resume_all(home: str, lost: list[SessionInfo], keep_trying: float) -> Iterator[Outcome]:
    """A session that was resumed is watched too: one that needs the network is lost again only some seconds later."""
    deadline, pause, settings = time.monotonic() + keep_trying, _FIRST_PAUSE, config.load()
    latest: dict[str, str] = {}
    while True:
        for outcome in _bring_back_each(home, lost, settings):
            info, latest[info.id], _ = outcome
            yield outcome
        watched = [each for each, outcome in latest.items() if outcome != "skipped"]
        if not (watched and keep_trying):
            return
        time.sleep(max(0, min(pause, deadline - time.monotonic())))
        pause, lost = min(2 * pause, _LONGEST_PAUSE), [*_still_lost(home, watched)]
        if time.monotonic() >= deadline:
            yield from ((info, "failed", info.notice) for info in lost if latest[info.id] == "resumed")
            return


def reason_to_skip(files: SessionFiles, settings: config.Config) -> str | None:
    """Why a lost session is not brought back unless it is named."""
    if host := files.other_host():
        return f"it runs on {host}"
    if not defaults.is_safe_to_run_again(files.record(), settings):
        return "a one-off command; dpty resume runs it again"
    return None


def _bring_back_each(home: str, lost: list[SessionInfo], settings: config.Config) -> Iterator[Outcome]:
    with lifecycle.nursery_for(lost) as nursery, ThreadPoolExecutor(_AT_ONCE) as pool:
        for done in as_completed([pool.submit(_bring_back, home, info, settings, nursery) for info in lost]):
            yield done.result()


def _bring_back(home: str, info: SessionInfo, settings: config.Config, nursery: Nursery | None) -> Outcome:
    try:
        files = SessionFiles(home, info.id)
        if reason := reason_to_skip(files, settings):
            return info, "skipped", reason
        was_cut_off = files.has_unfinished_turn() or info.attention == "interrupted"
        command = None if info.in_shell else history.interrupted(files)
        lifecycle.resume(files, only_if_lost=True, unattended=True, nursery=nursery)
        now = describe(home, info.id)
        was_running = command and f"it was running `{command}`, which Up recalls"
        remarks = ("interrupted mid-turn" if was_cut_off else None, now.notice, was_running)
        return now, "resumed", "; ".join(filter(None, remarks)) or None
    except (DptyError, OSError) as error:
        return info, "failed", str(error)


def _still_lost(home: str, session_ids: list[str]) -> Iterator[SessionInfo]:
    for session_id in session_ids:
        try:
            if (info := describe(home, session_id)).status == "lost":
                yield info
        except NotFound:
            continue
