"""Commands that start and end sessions, several at once, and what they say about each."""

from __future__ import annotations

import shlex
import signal
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from dpty import checks
from dpty.api import catalogue
from dpty.api.client import Client
from dpty.api.session import Session
from dpty.console.output import complain, say
from dpty.errors import DptyError, NotFound
from dpty.store.state import SessionFiles

if TYPE_CHECKING:
    from dpty.api.stopping import Leftover

_AT_ONCE = 32


def stop(references: Sequence[str], timeout: float, everything: bool) -> int:
    return for_each(references, lambda session: _tell_leftovers(session, session.stop(timeout, everything=everything)))


def stop_all(labels: dict[str, str], timeout: float, everything: bool) -> int:
    _outlive_terminal()
    client = Client()
    outcomes = client.stop_all(timeout, labels=labels, everything=everything)
    if labels and not outcomes:
        complain("no running session has those labels; see dpty ls")
    for done in outcomes:
        if done.problem:
            complain(f"{done.session.name}: {done.problem}")
        _tell_leftovers(Session(client.home, done.session.id), done.leftovers)
    return int(any(done.problem for done in outcomes))


def restart(references: Sequence[str], timeout: float, everything: bool) -> int:
    from dpty.api import lifecycle

    def restart_one(session: Session) -> None:
        files, seconds = SessionFiles(session.home, session.id), checks.check_seconds(timeout)
        _tell_leftovers(session, lifecycle.restart(files, seconds, everything=everything, nursery=nursery))
        _tell_notice(session)

    _outlive_terminal()
    with lifecycle.nursery_for(references) as nursery:
        return for_each(references, restart_one)


def resume(references: Sequence[str], command: list[str], cwd: str | None, env: dict[str, str]) -> int:
    from dpty.api import lifecycle

    def resume_one(session: Session) -> None:
        if lifecycle.resume(SessionFiles(session.home, session.id), command=command, cwd=cwd, env=env, nursery=nursery):
            _tell_notice(session)

    hint = "; a new command goes after --" if len(references) > 1 else ""
    _outlive_terminal()
    with lifecycle.nursery_for(references) as nursery:
        return for_each(references, resume_one, if_unknown=hint)


def resume_all(keep_trying: float) -> int:
    _outlive_terminal()
    outcomes = {}
    for done in Client().resume_all(keep_trying=keep_trying):
        outcomes[done.session.id] = done.outcome
        line = f"{done.outcome} {done.session.name}" + (f": {done.reason}" if done.reason else "")
        (complain if done.outcome == "failed" else say)(line)
    return int("failed" in outcomes.values())


def forget(references: Sequence[str], force: bool) -> int:
    def forget_one(session: Session) -> None:
        if leftovers := session.forget(force=force):
            complain(_left_running(leftovers))

    return for_each(references, forget_one)


def for_each(references: Sequence[str], act: Callable[[Session], object], *, if_unknown: str = "") -> int:
    """Side by side, so that one slow or failing session does not hold up the rest."""
    _outlive_terminal()
    client = Client()
    ids = catalogue.ids_by_name(client.home, references)

    def attempt(reference: str) -> bool:
        try:
            act(client.get(ids.get(reference, reference)))
        except NotFound as error:
            complain(f"{error}{if_unknown}")
            return False
        except (DptyError, OSError) as error:
            complain(str(error) if isinstance(error, DptyError) else f"{reference}: {error}; see dpty doctor")
            return False
        return True

    if len(references) < 2:
        return int(not all(map(attempt, references)))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return int(not all([*pool.map(attempt, dict.fromkeys(references))]))


def _outlive_terminal() -> None:
    """The session being stopped may be the one that this command runs in."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def _tell_notice(session: Session) -> None:
    if notice := session.info().notice:
        complain(notice)


def _tell_leftovers(session: Session, leftovers: list[Leftover]) -> None:
    if leftovers:
        complain(f"{_left_running(leftovers)}; dpty stop --everything {shlex.quote(session.info().name)} ends them too")


def _left_running(leftovers: list[Leftover]) -> str:
    return "left running: " + ", ".join(f"{each.name} (pid {each.pid})" for each in leftovers)
