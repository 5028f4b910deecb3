"""The attaching side. It hands the terminal to the keeper, then only waits and reports signals."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Sequence
from itertools import chain
from typing import Any

from dpty.api.client import DEFAULT_SIZE, Client
from dpty.api.connection import Connection, Gone, connect
from dpty.api.feed import await_restart, stored_farewell
from dpty.api.results import describe
from dpty.api.session import Session
from dpty.api.text import read_screen
from dpty.console.output import complain, has_terminal, write
from dpty.errors import Conflict, InvalidInput, NotFound, Unreachable
from dpty.messages import Attach, Farewell, Leave, Resize
from dpty.screen import sequences
from dpty.store import config, login, state, traits
from dpty.system import terminal
from dpty.system.title import set_title
from dpty.values import replace

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_LEAVE_SECONDS = 5
_SIZE_SECONDS = 0.2


def require_terminal() -> None:
    if not has_terminal():
        raise InvalidInput("attach needs a terminal; use ssh -t, or dpty screen, logs and send from a script")


def create_here(
    client: Client, command: Sequence[str] = (), *, size: tuple[int, int] | None = None, **settings: Any
) -> Session:
    """A session that waits for this terminal to attach. `size` serves if the terminal does not know its own."""
    return client.create(command, size=terminal.size(0) or size or DEFAULT_SIZE, await_terminal=True, **settings)


def choose(client: Client, reference: str | None, create: bool) -> tuple[Session, bool]:
    """The session to attach to, and whether its program has just been started."""
    try:
        # With -c the word is a name: it must not pick some other session whose id starts with it.
        if not create or reference is None or reference in {*chain(*state.names(client.home).items())}:
            session = client.latest() if reference is None else client.get(reference)
            return session, create and _reopen_shell(state.SessionFiles(session.home, session.id))
    except NotFound:
        if not create:
            raise
    require_terminal()
    try:
        return create_here(client, name=reference), True
    except Conflict:  # another attach created it first
        return client.get(reference or ""), False


def _reopen_shell(files: state.SessionFiles) -> bool:
    """Otherwise one `exit` would leave `ssh HOST dpty attach -c main` with nothing to attach to, for good."""
    if files.status().state in ("running", "lost", "hibernating") or files.record().kind != "shell":
        return False
    from dpty.api import lifecycle

    require_terminal()
    return lifecycle.resume(files, size=terminal.size(0))


def attach(session: Session, *, read_only: bool = False, is_new: bool = False) -> int:
    """Returns the exit status for the command."""
    files = state.SessionFiles(session.home, session.id)
    status, settings = files.status(), config.load()
    if not status.pipe:
        require_terminal()
        _refuse_loop(files)
    if status.state in ("lost", "hibernating") and not read_only:
        from dpty.api import lifecycle

        lifecycle.resume(files, only_if_lost=True, size=None if status.pipe else terminal.size(0))
        is_new = True
    set_title("dpty", "attach", files.id)  # the words of `dpty new` might well be what a `pkill -f` is after
    if status.pipe:
        from dpty.console import pipe_attach

        return pipe_attach.attach(files, read_only)
    if not read_only:
        login.publish(files.folder, dict(os.environ))
    # The record is read only if the config has something to say about kinds.
    kind = describe(files.home, files.id).kind if "agents" in settings.table else ""
    while (is_new or status.state == "running") and (connection := connect(files)):
        with connection:
            farewell, caught = _lend_terminal(files, connection, read_only, settings.get(kind, "detach_key"))
        if farewell.end == "stopped" and not caught and _runs_again(files):
            continue
        if caught not in (signal.SIGTSTP, signal.SIGCONT) or farewell.end != "detached":
            return _conclude(files, farewell, caught)
        if caught == signal.SIGTSTP:
            os.kill(os.getpid(), signal.SIGTSTP)
    write(read_screen(files, ansi=True))
    status = files.status()
    return _conclude(files, Farewell(end=status.state, exit_code=status.exit_code), None)


def _runs_again(files: state.SessionFiles) -> bool:
    try:
        await_restart(files, None)
        return files.status().state == "running"
    except NotFound:
        return False


def _refuse_loop(files: state.SessionFiles) -> None:
    """A session shown inside itself, even by way of others, would echo its own output for ever."""
    inside = os.environ.get("DPTY_SESSION")
    if not inside:
        return
    statuses = state.statuses(files.home)
    owners = {status.tty: each for each, status in statuses.items() if status.tty}
    tty = _device()
    while inside != files.id and tty in owners:
        inside = owners.pop(tty)
        tty = statuses[inside].attached_tty
    if inside == files.id:
        raise Conflict(
            f"this terminal is already inside session {files.name()}; detach first, or unset DPTY_SESSION if it is not"
        )


def _device() -> str | None:
    """The path of the terminal at standard input, even if that was opened as /dev/tty."""
    if (path := terminal.name(0)) or not terminal.is_controlling(0):
        return path
    import psutil

    return psutil.Process().terminal()


def _await_farewell(connection: Connection, fd: int) -> Farewell:
    """`su -c` leaves us with no controlling terminal, and so with no SIGWINCH: the size must then be watched."""
    pause, size = None if terminal.is_controlling(fd) else _SIZE_SECONDS, None
    while True:
        try:
            return connection.receive(Farewell, pause)[0]
        except TimeoutError:
            if size != (size := terminal.size(fd)):
                connection.send(Resize())


def _lend_terminal(
    files: state.SessionFiles, connection: Connection, read_only: bool, detach_key: str
) -> tuple[Farewell, int | None]:
    """The keeper's farewell, and the signal that made us ask for the terminal back, if one did."""
    caught: list[int] = []

    def on_signal(number: int, _frame: object) -> None:
        if number == signal.SIGWINCH:
            connection.send(Resize())
        elif number == signal.SIGALRM:
            raise Unreachable("the keeper did not give the terminal back; see dpty doctor")
        elif not caught and (number != signal.SIGCONT or terminal.settings(fd) != raw):
            caught.append(number)
            signal.alarm(_LEAVE_SECONDS)
            connection.send(Leave())

    device = _device()
    fd = terminal.reopen(0, device)
    saved = terminal.settings(fd)
    handled = (*_ENDING_SIGNALS, signal.SIGWINCH, signal.SIGALRM, signal.SIGTSTP, signal.SIGCONT)
    terminal.make_raw(fd)  # in the background, this waits for the foreground
    raw = terminal.settings(fd)
    signal.pthread_sigmask(signal.SIG_BLOCK, handled)
    handlers = {number: signal.signal(number, on_signal) for number in handled}
    farewell = Farewell(end="lost")
    try:
        request = Attach(read_only=read_only, detach_key=detach_key, settings=saved, tty=device or "/dev/tty")
        while True:
            connection.send(request, fd=fd)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, handled)
            with connection, contextlib.suppress(Gone):
                try:
                    farewell = _await_farewell(connection, fd)
                    break
                finally:
                    signal.pthread_sigmask(signal.SIG_BLOCK, handled)  # their handler writes to the connection
            # The terminal stays as it is for the next keeper, and keys wait in it meanwhile.
            if caught or not (successor := connect(files, upgrade=False)):
                farewell = Farewell(end="detached") if caught else stored_farewell(files)
                break
            connection, request = successor, replace(request, returning="attach.returning" in successor.features)
    except (Conflict, InvalidInput):
        farewell = Farewell(end="refused", restored=True)  # it was never taken
        raise
    finally:
        signal.alarm(0)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if not farewell.restored:
            try:
                os.set_blocking(fd, False)
                preferences = b"" if read_only else traits.load(files.folder).put_back()
                os.write(fd, sequences.RESET_EVERYTHING + preferences + sequences.POP_TITLE + b"\r\n")
            except OSError:
                pass
        terminal.restore(fd, saved)
        os.close(fd)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handled)
    return farewell, caught[0] if caught else None


def _conclude(files: state.SessionFiles, farewell: Farewell, caught: int | None) -> int:
    name, end, code = files.reference(), farewell.end, farewell.exit_code
    if end in ("detached", "replaced"):
        how = "detached from" if end == "detached" else "replaced by a new attach to"
        complain(f"{how} {name}; dpty attach {name} returns to it")
        return 128 + caught if caught else 0
    if end == "lost":
        complain(f"{name} was interrupted; dpty attach {name} or dpty resume {name} starts it again")
        return 1
    if end == "hibernating":
        complain(f"{name} is hibernating; dpty attach {name} wakes it")
        return 0
    fate = {"exited": f"exited with status {code}", "stopped": "was stopped"}
    complain(f"{name} {fate.get(end, f'kept ending ({end})')}; dpty resume {name} starts it again")
    return code or 0
