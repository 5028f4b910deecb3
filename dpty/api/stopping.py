"""Stopping and forgetting sessions. Functions that only commands call take the session's lock; the rest expect it."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import time
from collections.abc import Sequence

from dpty import checks, limits
from dpty.api.connection import Gone, connect
from dpty.api.results import SessionInfo
from dpty.errors import Conflict, DptyError, NotFound, Unreachable
from dpty.messages import Done, Release, Stop
from dpty.store import claim, events, state
from dpty.store.record import Status
from dpty.store.removal import delete
from dpty.store.state import SessionFiles
from dpty.system.processes import Process
from dpty.timestamps import timestamp
from dpty.values import Value, replace

# Functions import `store.program` themselves: it loads every agent, and `dpty new` starts its keeper before that.

_CLOSING_SECONDS = 15.0  # more than a working keeper needs, after its program's time is up
_AT_ONCE = 32
_ENDED = ("exited", "stopped", "restart-loop")
_HANG_UP_SECONDS = 0.3  # for a job that its shell has just hung up on


class Leftover(Value):
    """A process that left the session on purpose, and runs on. Its own children are not listed."""

    pid: int
    name: str


class Stopped(Value):
    """What `Client.stop_all` did with one session."""

    session: SessionInfo
    leftovers: list[Leftover]
    problem: str | None = None  # why it could not be stopped


def stop_each(home: str, infos: Sequence[SessionInfo], timeout: float, *, everything: bool) -> list[Stopped]:
    """Side by side, so that one slow or failing session does not hold up the rest."""
    from concurrent.futures import ThreadPoolExecutor

    def attempt(info: SessionInfo) -> Stopped:
        try:
            return Stopped(session=info, leftovers=stop(SessionFiles(home, info.id), timeout, everything=everything))
        except NotFound:  # it has been forgotten meanwhile
            return Stopped(session=info, leftovers=[])
        except (DptyError, OSError) as error:
            return Stopped(session=info, leftovers=[], problem=str(error))

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return [*pool.map(attempt, infos)]


def stop(files: SessionFiles, timeout: float, *, everything: bool) -> list[Leftover]:
    refuse_if_elsewhere(files)
    before = files.status()
    silence = _ask_to_end(files, timeout)  # without the lock, so that a second stop can shorten the time
    with files.lock():
        now = files.status()
        if _anchor(before) and _anchor(now) not in (None, _anchor(before)):
            return []  # someone saw it stopped, and has resumed it
        if silence:
            _end_frozen_keeper(files, timeout, silence)
        end_keeper(files, timeout)
        status = files.stored_status()
        if now.state == "lost" or status.state in ("running", "hibernating"):
            stopped = replace(status, state="stopped", stopping=False, activity_since=timestamp(time.time()))
            files.save_status(stopped, sync=True)
            events.append(files, "stopped", "dpty stop")
        return clear_up(files, timeout, everything=everything)


def _anchor(status: Status) -> int | None:
    """The process that lasts as long as a session runs. One started by 0.2.0 has no holder."""
    return status.holder_pid or status.keeper_pid


def clear_up(files: SessionFiles, timeout: float, *, everything: bool) -> list[Leftover]:
    """Once the keeper has gone: end what outlived it, and return what is left running."""
    from dpty.store.offspring import offspring
    from dpty.store.program import Program
    from dpty.system.termination import Termination

    program = Program.last_of(files)
    Termination((lambda: offspring(program)) if everything else program.remains, timeout).finish()
    deadline = time.monotonic() + _HANG_UP_SECONDS
    while True:
        left = {each.pid: each for each in offspring(program) if each.pid != os.getpid() and each.identity()}
        if time.monotonic() > deadline or not any(each.session() == program.pid for each in left.values()):
            return [Leftover(pid=pid, name=_name(each)) for pid, each in left.items() if each.parent() not in left]
        time.sleep(0.02)


def _name(process: Process) -> str:
    """Not its arguments, which may hold a secret."""
    title = "".join(process.argv()[:1])
    return os.path.basename(title.partition(" ")[0] if not os.path.exists(title) else title)[: limits.NAME_CHARACTERS]


def stop_and_forget(home: str, session_id: str) -> list[Leftover]:
    """One that has ended is not stopped, since it may be too damaged for that."""
    try:
        forget(home, session_id)
        return []
    except Conflict:
        leftovers = stop(SessionFiles(home, session_id), limits.STOP_SECONDS, everything=False)
    with contextlib.suppress(NotFound):
        forget(home, session_id)
    return leftovers


def forget_ended(home: str, infos: Sequence[SessionInfo]) -> list[SessionInfo]:
    forgotten = []
    for info in infos:
        with contextlib.suppress(NotFound):  # someone else was quicker, or it was made with `rm`
            if info.status in _ENDED and forget(home, info.id, only=_ENDED):
                forgotten.append(info)
    return forgotten


def forget(home: str, session_id: str, *, only: Sequence[str] = checks.STATUSES) -> bool:
    """False if its status is not among `only`."""
    from dpty.store.program import Program

    keepers = state.keepers(home)
    facts = keepers.stat(session_id)
    if facts and not stat.S_ISDIR(facts.st_mode):  # whatever it is, no keeper can be using it
        keepers.remove(session_id)
        return True
    files = SessionFiles(home, session_id)
    with files.lock():
        for name in (state.LOCK, state.STATUS, state.PROGRAM):
            if (facts := files.folder.stat(name)) and not stat.S_ISREG(facts.st_mode):
                files.folder.remove(name)
        refuse_if_elsewhere(files)
        status = files.status().state
        if status not in only:
            return False
        if status == "running" or Program.last_of(files).is_alive():
            raise Conflict(f"session {files.name()} is still running; end it first with dpty stop {files.reference()}")
        end_keeper(files, None)
        delete(files)
    return True


def refuse_if_elsewhere(files: SessionFiles) -> None:
    if host := files.other_host():
        raise Conflict(
            f"session {files.name()} runs on {host}; use dpty there, or if that machine has gone, "
            f"delete {files.folder.path}/{claim.NAME}"
        )


def end_keeper(files: SessionFiles, stop_after: float | None) -> None:
    """Returns when it has exited. Without `stop_after`, its program must have ended already."""
    if silence := _ask_to_end(files, stop_after):
        _end_frozen_keeper(files, stop_after or 0, silence)
    os.close(files.take_keeper_lock())


def _ask_to_end(files: SessionFiles, stop_after: float | None) -> Unreachable | None:
    """The reason, if the keeper cannot be made to listen."""
    first = None
    try:
        while connection := connect(files, upgrade=False):  # a keeper that dies half way is followed by another
            with connection, contextlib.suppress(Gone):
                anchor = _anchor(files.stored_status())
                if first and anchor not in (None, first):
                    break  # it has ended, and this is the run of someone's resume
                first = first or anchor
                connection.send(Release() if stop_after is None else Stop(timeout=stop_after))
                while True:
                    try:
                        connection.receive(Done, (stop_after or 0) + _CLOSING_SECONDS)  # it only ever hangs up
                    except TimeoutError:
                        status = files.stored_status()  # one that has ended may still be serving a slow reader
                        if status.state == "running" or Process(status.keeper_pid or 0).is_stopped():
                            return Unreachable(f"the keeper of {files.name()} has stopped answering; see dpty doctor")
    except Unreachable as error:
        return error
    return None


def _end_frozen_keeper(files: SessionFiles, timeout: float, silence: Unreachable) -> None:
    """The program goes first, since the keeper's end hangs up on it."""
    from dpty.store.program import Program, is_dptys_own
    from dpty.system.termination import Termination

    if not files.has_keeper():
        return
    status = files.stored_status()
    named = (Process(pid) for pid in (status.holder_pid, status.keeper_pid) if pid)
    ours = [each.pid for each in named if is_dptys_own(each) and files.id in " ".join(each.argv()).split()]
    if not ours:
        raise silence

    def signal_ours(number: int) -> None:
        for pid in ours:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    signal_ours(signal.SIGSTOP)  # if they woke, they would restart the program
    try:
        Termination(Program.last_of(files).remains, timeout).finish()
    finally:
        signal_ours(signal.SIGKILL)
    os.close(files.take_keeper_lock())
