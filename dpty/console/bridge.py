"""The far end of a remote attach, which ssh runs. It stands in for the user's terminal with a pseudo-terminal.

That becomes this process's standard streams, so the visit itself is the same as at a terminal on this machine. When
the link is lost, the keeper notes the terminal's place and lets go of it, and what was not delivered is put on disk.
The next connection delivers that, and then the keeper sends the rows that have scrolled since, and the screen.
"""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import termios
import threading
import time
import tty
from typing import Any

from dpty.api import switching
from dpty.api.client import Client
from dpty.api.connection import Connection, connect
from dpty.api.feed import stored_farewell
from dpty.api.results import describe
from dpty.console import attach
from dpty.console.loan import Loan, reset
from dpty.console.output import write
from dpty.errors import Conflict, DptyError
from dpty.messages import Farewell, Leave, Refusal, Switch
from dpty.remote import wire
from dpty.remote.backlog import Backlog, only_drawing
from dpty.remote.parking import Claim, Parked
from dpty.remote.pump import Line, Pump
from dpty.remote.tap import Tap
from dpty.screen import sequences
from dpty.store import config, state
from dpty.system import terminal
from dpty.values import build, replace

_IDLE_SECONDS = 120  # how long a connection is kept for the next visit, or for a link that has only stalled
_SHUTDOWN_SECONDS = 3  # from the end of a keeper to our own, when the host is going down
_USUAL_SIZE = (80, 24, 0, 0)


def serve() -> int:
    gc.enable()
    line = Line(os.dup(0), os.dup(1))
    if os.isatty(line.source):
        tty.setraw(line.source)
    for fd in (line.source, line.sink):
        os.set_blocking(fd, False)
    signal.signal(signal.SIGHUP, lambda *_: None)  # sshd sends it too, when the connection closes
    while True:
        line.send(wire.Ready())
        began = time.monotonic()
        hello = line.await_hello(_IDLE_SECONDS)
        if not (hello and _serve_visit(line, hello, time.monotonic() - began)):
            return 0


def _serve_visit(line: Line, hello: wire.Hello, round_trip: float) -> bool:
    """False once another connection has the visit, or the host is going down."""
    client = Client()
    try:
        claim = Claim(client.home, hello.visit)
    except DptyError as error:
        line.send(_failure(error))
        return True
    found = claim.take()
    if found and found[0].serial > hello.serial:
        claim.park(*found)
        return False
    parked, late = _resume(hello, found)
    master, slave = _open_terminal(hello)
    output_path, fifo = claim.open_output()
    tap = Tap(fifo, master)
    loan, main = _FarLoan(hello, parked, tap, output_path), threading.get_ident()

    def recall(is_for_now: bool) -> None:
        loan.is_for_now = is_for_now
        signal.pthread_kill(main, signal.SIGHUP)

    pump = Pump(
        line,
        tap,
        claim.wanted,
        Backlog(hello.received, late, round_trip),
        parked.typed,
        bytes.fromhex(parked.keys),
        recall,
        lambda: signal.pthread_kill(main, signal.SIGWINCH),
    )
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # for the thread to inherit
    thread = threading.Thread(target=pump.run, daemon=True)
    thread.start()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    signal.signal(signal.SIGTERM, lambda *_: pump.hang_up())
    if not parked.ended:
        parked = _visit(client, hello, parked, loan, pump)
    pump.end(build(wire.Ended, parked.ended) if parked.ended else None)
    thread.join()
    if pump.is_done:
        claim.finish()
    else:
        keys = (_unread(slave) + pump.keys).hex()
        output = bytes(pump.backlog.data)
        left_out = 0 if _may_keep_output(client, parked) else len(output)
        parked = replace(parked, at=pump.backlog.at + left_out, size=(terminal.size(slave) or _USUAL_SIZE)[:2])
        claim.park(replace(parked, typed=pump.typed, keys=keys), output[left_out:])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    pump.close()
    tap.close()
    os.close(master)
    os.close(slave)
    return not (pump.is_superseded or pump.is_hung_up)


def _may_keep_output(client: Client, parked: Parked) -> bool:
    try:
        return bool(config.load().get(client.get(parked.how["to"] or "").info().kind, "journal_max_bytes"))
    except DptyError:
        return False


def _resume(hello: wire.Hello, found: tuple[Parked, bytes] | None) -> tuple[Parked, bytes]:
    """The visit so far, and what the terminal must be sent before the keeper has it."""
    typed = hello.typed if hello.received else 0  # with no record of them, keys may have arrived already
    parked, output = found or (Parked(serial=0, how=hello.how, terminal=hello.terminal, at=0, typed=typed), b"")
    parked, skipped = replace(parked, serial=hello.serial), hello.received - parked.at
    is_known = 0 <= skipped <= len(output) and not (hello.is_spoiled or parked.is_adrift)
    if is_known and (found or not hello.is_unasked):
        return parked, only_drawing(output[skipped:], is_in_string=hello.is_in_string)
    # Nobody knows what it shows, so that goes into its scrollback. Under a new name, it has no place.
    name = os.urandom(8).hex() if hello.serial else hello.terminal
    afresh = sequences.RESET_EVERYTHING + b"\r\n" if hello.received and not hello.is_spoiled else b""
    page = sequences.PUSH_TITLE if hello.is_spoiled or not hello.received else b""
    page += sequences.fresh_page((hello.size or _USUAL_SIZE)[1])
    return replace(
        parked, terminal=name, is_shown=True, is_adrift=False, how=parked.how | {"lines": hello.how.get("lines")}
    ), afresh + page


def _resized_from(old: tuple[int, int] | None, new: tuple[int, int], env: dict[str, str]) -> tuple[int, int] | None:
    """Ghostty rewraps as the keeper's model does, as if it had always been this narrow. Others may cut lines."""
    if not old or old == new:
        return None
    return (min(old[0], new[0]), old[1]) if env.get("TERM_PROGRAM") == "ghostty" else old


def _open_terminal(hello: wire.Hello) -> tuple[int, int]:
    master, slave = os.openpty()
    os.set_blocking(master, False)
    terminal.set_size(master, hello.size or _USUAL_SIZE)
    terminal.make_raw(slave)
    terminal.set_erasing(slave, hello.erase_key)
    settings = termios.tcgetattr(slave)
    settings[tty.OFLAG] |= termios.OPOST  # for the screen of a session that has ended
    termios.tcsetattr(slave, termios.TCSANOW, settings)
    for fd in (0, 1, 2):
        os.dup2(slave, fd)
    os.environ.update({name: value for name, value in (hello.env or {}).items() if name in wire.TERMINAL_VARIABLES})
    return master, slave


def _visit(client: Client, hello: wire.Hello, parked: Parked, loan: _FarLoan, pump: Pump) -> Parked:
    how = build(Switch, parked.how)
    try:
        files, how = _choose(client, how)
        info = describe(files.home, files.id)
        pump.tell(wire.Found(session=files.id, name=files.reference(), kind=info.kind, terminal=parked.terminal))
        if hello.is_unasked and files.status().state == "lost" and not switching.can_return_to(files):
            outcome = attach.conclude(files, how, Farewell(end="lost"), None)
        elif parked.is_shown and _show_ending(files, loan, parked.terminal):
            outcome = attach.conclude(files, how, stored_farewell(files), None)
        else:
            outcome = attach.visit(loan, files, how)
            if outcome.signal == signal.SIGTERM:
                pump.hang_up()
            if outcome.farewell.end == "lost" and _is_going_down(pump):
                return replace(parked, how=vars(replace(how, is_new=False)), is_adrift=True)
    except Exception as error:  # there is nowhere else to show it
        loan.end()
        return replace(parked, ended=vars(_failure(error)))
    farewell = outcome.farewell
    if loan.is_for_now and outcome.signal and farewell.end == "detached":
        how = replace(how, is_new=False, lines=None, share=how.share or farewell.shared)
        return replace(parked, how=vars(how), is_shown=True, farewell=vars(farewell))
    loan.end()
    status = 0 if outcome.signal == signal.SIGHUP else outcome.status
    return replace(parked, ended=vars(wire.Ended(farewell=vars(farewell), status=status, message=outcome.message)))


def _show_ending(files: state.SessionFiles, loan: _FarLoan, terminal_name: str) -> bool:
    """To a terminal that was away when the session ended. False if it has not, or that cannot be drawn."""
    if files.status().state in ("running", "lost", "hibernating"):
        return False
    from dpty.console import missed

    if drawn := missed.ending(files, terminal_name, loan.unseen_rows(files)):
        write(sequences.RESET_EVERYTHING + sequences.ERASE_PAGE + drawn)
    return bool(drawn)


def _is_going_down(pump: Pump) -> bool:
    deadline = time.monotonic() + _SHUTDOWN_SECONDS
    while not pump.is_lost and time.monotonic() < deadline:
        time.sleep(0.02)
    return pump.is_lost


def _choose(client: Client, how: Switch) -> tuple[state.SessionFiles, Switch]:
    reference = switching.before_last(client.home, None) if how.to == switching.BACK else how.to or None
    session, is_new = attach.choose(client, reference, how.create)
    files = state.SessionFiles(client.home, session.id)
    if files.stored_status().pipe:
        raise Conflict(
            f"{files.reference()} runs on pipes, and has no screen; attach to it from a pipe, or use dpty logs"
        )
    return files, replace(how, to=files.id, create=False, is_new=how.is_new or is_new)


def _failure(error: Exception) -> wire.Ended:
    refusal = Refusal.of(error if isinstance(error, DptyError) else DptyError(f"{error!r:.200}; see dpty doctor"))
    return wire.Ended(status=1, message=refusal.message, error=refusal.error)


def _unread(slave: int) -> bytes:
    os.set_blocking(slave, False)
    keys = b""
    with contextlib.suppress(BlockingIOError):
        while piece := os.read(slave, 65536):
            keys += piece
    return keys


class _FarLoan(Loan):
    """Its client finds the detach and switch keys, and tells of other sessions."""

    def __init__(self, hello: wire.Hello, parked: Parked, tap: Tap, output_path: str) -> None:
        super().__init__()
        self._tap, self._output_path = tap, output_path
        self.is_for_now = True  # sshd's SIGHUP may come before the pump knows that the link is lost
        self._has_company = False
        self._size = hello.size or _USUAL_SIZE
        self._level_at = hello.level_at if parked.terminal != hello.terminal else None  # so it has no place
        self._name, self._rejoins = parked.terminal, parked.is_shown
        self._resized_from = _resized_from(parked.size, self._size[:2], hello.env or {})
        self._detach_key = hello.detach_key if parked.how.get("read_only") else "none"
        last = build(Farewell, parked.farewell) if parked.farewell else None
        if last:
            self._traits, self._traits_at, self._asked_at = last.traits, time.monotonic(), last.asked_at

    def lend(
        self, files: state.SessionFiles, how: Switch, settings: config.Config, kind: str
    ) -> tuple[Farewell, int | None] | None:
        self._has_company = self._rejoins and files.status().attached
        if self._has_company and not (how.read_only or how.share) and (connection := connect(files)):
            with connection:
                if "attach.rejoins" not in connection.features:  # so it would replace them
                    return Farewell(end="replaced"), None
        if self._rejoins and (unseen := self.unseen_rows(files)) is not None:
            how = replace(how, lines=min(unseen, unseen if how.lines is None else how.lines))
        self._tap.await_terminal()
        return super().lend(files, how, settings, kind)

    def unseen_rows(self, files: state.SessionFiles) -> int | None:
        """The most that there can be, for a terminal whose place has been lost."""
        if not self._level_at:
            return None
        from dpty.console import missed

        return missed.most_rows_since(files, self._level_at, *self._size[:2])

    def _move_in(self, files: state.SessionFiles, how: Switch) -> None:
        if not self._has_company:  # whose agent the session should go on using
            super()._move_in(files, how)

    def end(self, *, keeps_keys: bool = False) -> None:
        if self._rejoins and not keeps_keys:  # it still shows the session, and no keeper has come to put it back
            self._rejoins = False
            reset(self.begin(), b"")
        super().end(keeps_keys=True)

    def _keys(self, settings: config.Config, kind: str) -> tuple[str, str]:
        return self._detach_key, "none"

    def _leave(self, connection: Connection) -> Leave:
        return Leave(for_now=self.is_for_now and "leave.for_now" in connection.features)

    def _watching(self, files: state.SessionFiles, settings: config.Config) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _extras(self) -> dict[str, Any]:
        rejoins, self._rejoins = self._rejoins, False
        resized_from = self._resized_from if rejoins else None
        return super()._extras() | {"rejoins": rejoins, "resized_from": resized_from, "output": self._output_path}
