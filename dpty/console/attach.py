"""One visit of this terminal to a session: finding it, waking it, and saying how the visit ended."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from itertools import chain
from typing import Any

from dpty.api import switching
from dpty.api.client import DEFAULT_SIZE, Client
from dpty.api.feed import await_restart
from dpty.api.results import describe
from dpty.api.session import Session
from dpty.api.text import read_screen
from dpty.console.loan import Loan, device
from dpty.console.output import complain, has_terminal, write
from dpty.errors import Conflict, DptyError, InvalidInput, NotFound
from dpty.messages import Farewell, Switch
from dpty.screen import detach_key
from dpty.store import attention, config, state
from dpty.system import terminal
from dpty.system.title import set_title
from dpty.values import Frozen, replace


class Outcome(Frozen):
    farewell: Farewell
    signal: int | None  # the one that ended the visit
    status: int  # for the command
    message: str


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
            session = client.latest() if reference is None else client.get(reference, name_prefix=True)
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


def to_pipes(files: state.SessionFiles, *, read_only: bool) -> int:
    from dpty.console import pipe_attach

    if not read_only:
        _wake(files, None)
    set_title("dpty", "attach", files.id)
    return pipe_attach.attach(files, read_only)


def visit(loan: Loan, files: state.SessionFiles, how: Switch) -> Outcome:
    settings = config.load()
    switching.refuse_loop(files, os.environ.get("DPTY_SESSION"), device())
    is_up = how.is_new or files.status().state == "running"
    if not (is_up or how.read_only):
        loan.end(keeps_keys=True)  # the new program takes this terminal's settings
        is_up = _wake(files, terminal.size(0))
    # The record is read only if the config has something to say about kinds.
    kind = describe(files.home, files.id).kind if "agents" in settings.table else ""
    if is_up and how.read_only and not how.host:
        complain(f"watching {files.reference()}; {detach_key.way_out(settings.get(kind, 'detach_key'))} leaves")
    while is_up and (parting := loan.lend(files, how, settings, kind)):
        farewell, caught = parting
        how = replace(how, lines=None, share=how.share or farewell.shared)
        if farewell.end == "stopped" and not caught and _runs_again(files):
            continue
        if caught not in (signal.SIGTSTP, signal.SIGCONT) or farewell.end != "detached":
            return conclude(files, how, farewell, caught)
        if caught == signal.SIGTSTP:
            os.kill(os.getpid(), signal.SIGTSTP)
    loan.end()
    write(read_screen(files, ansi=True))
    status = files.status()
    return conclude(files, how, Farewell(end=status.state, exit_code=status.exit_code), None)


def _wake(files: state.SessionFiles, size: terminal.Size | None) -> bool:
    """False if it has ended for good."""
    if (found := files.status().state) not in ("lost", "hibernating"):
        return found == "running"
    from dpty.api import lifecycle

    lifecycle.resume(files, only_if_lost=True, size=size)
    return True


def _runs_again(files: state.SessionFiles) -> bool:
    try:
        await_restart(files, None)
        return files.status().state == "running"
    except NotFound:
        return False


def conclude(files: state.SessionFiles, how: Switch, farewell: Farewell, caught: int | None) -> Outcome:
    name, end, code = label(how.host, files.reference()), farewell.end, farewell.exit_code
    if end in ("detached", "replaced", "switched"):
        by = f" on {farewell.by}" if farewell.by else ""
        left = f"replaced by a new attach to {name}{by}" if end == "replaced" else f"detached from {name}"
        status, message = 128 + caught if caught else 0, f"{left}; dpty attach {name} returns to it"
    elif end == "lost":
        status, message = 1, f"{name} was interrupted; dpty attach {name} or dpty resume {name} starts it again"
    elif end == "hibernating":
        status, message = 0, f"{name} is hibernating; dpty attach {name} wakes it"
    else:
        fate = {"exited": f"exited with status {code}", "stopped": "was stopped"}.get(end, f"kept ending ({end})")
        is_forgotten = (end, code) == ("exited", 0) and _forgets_itself(files)
        status, message = (
            code or 0,
            f"{name} {fate}" + ("" if is_forgotten else f"; dpty resume {name} starts it again"),
        )
        if not how.read_only:
            attention.mark_seen(files)
    return Outcome(farewell=farewell, signal=caught, status=status, message=message)


def label(host: str | None, reference: str) -> str:
    """As the user would type it."""
    if not host:
        return reference
    from dpty.remote import address

    return address.join(host, reference)


def _forgets_itself(files: state.SessionFiles) -> bool:
    try:
        return files.record().rm
    except DptyError:
        return True
