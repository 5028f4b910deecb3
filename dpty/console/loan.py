"""Lending this terminal to a keeper, which reads and writes it directly. We only wait, and report signals."""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import time
from typing import Any

from dpty.api.connection import Connection, Gone, connect
from dpty.api.feed import stored_farewell
from dpty.console.alerts import watching
from dpty.errors import Conflict, InvalidInput, Unreachable
from dpty.messages import Alert, Attach, Farewell, Leave, Resize, Switch
from dpty.screen import sequences
from dpty.store import config, login, state, traits
from dpty.system import terminal
from dpty.system.processes import Process
from dpty.system.title import set_title
from dpty.values import replace

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_HANDLED = (*_ENDING_SIGNALS, signal.SIGWINCH, signal.SIGALRM, signal.SIGTSTP, signal.SIGCONT)
_NEVER_TAKEN = Farewell(end="refused", restored=True)
_LEAVE_SECONDS = 5
_SIZE_SECONDS = 0.2
_TRAITS_SECONDS = 60  # after this a terminal is asked again, in case its colours have changed


def device() -> str | None:
    """The path of the terminal at standard input, even if that was opened as /dev/tty."""
    if (path := terminal.name(0)) or not terminal.is_controlling(0):
        return path
    import psutil

    return psutil.Process().terminal()


class Loan:
    """One for all the sessions that the terminal visits. After a switch the terminal is still raw, until `end`."""

    def __init__(self) -> None:
        self._device = device()
        # A device's number is soon another window's, but not under the same session leader.
        leader = terminal.is_controlling(0) and Process(os.getsid(0)).identity()
        self._name = f"{self._device} {leader or Process(os.getpid()).identity()}"
        self._fd: int | None = None
        self._saved: list[Any] = []
        self._traits: dict[str, Any] | None = None
        self._traits_at = 0.0
        self._features: dict[str, tuple[str, ...]] = {}  # of each visited session's keeper
        self._asked_at: float | None = None
        self._connection: Connection | None = None  # while the keeper at its other end has the terminal
        self._alerting = _thread.allocate_lock()

    def lend(
        self, files: state.SessionFiles, how: Switch, settings: config.Config, kind: str
    ) -> tuple[Farewell, int | None] | None:
        """The keeper's farewell, and the signal that made us ask for the terminal back. None if it is not running."""
        caught: list[int] = []

        def on_signal(number: int, _frame: object) -> None:
            assert connection
            if number == signal.SIGWINCH:
                connection.send(Resize())
            elif number == signal.SIGALRM:
                raise Unreachable("the keeper did not give the terminal back; see dpty doctor")
            elif not caught and (number != signal.SIGCONT or terminal.settings(fd) != raw):
                caught.append(number)
                signal.alarm(_LEAVE_SECONDS)
                connection.send(self._leave(connection))

        def offer(to: Connection) -> None:
            to.features = to.features or self._features[files.id]
            known = {name: value for name, value in extras.items() if f"attach.{name}" in to.features}
            to.send(replace(request, **known), fd=fd)

        # On a return we know what the keeper understands, so the picture waits for neither that nor our chores.
        connection, is_return = None, "attach.terminal" in self._features.get(files.id, ())
        if not is_return:
            self._move_in(files, how)
            if not (connection := connect(files)):
                return None
        fd = self.begin()
        raw = terminal.settings(fd)
        detach_key, switch_key = self._keys(settings, kind)
        request = Attach(
            detach_key=detach_key,
            settings=self._saved,
            read_only=how.read_only,
            share=how.share and not how.read_only,
            lines=how.lines,
            tty=self._device or "/dev/tty",
        )
        extras: dict[str, Any] = self._extras() | {"switch_key": switch_key}
        signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
        handlers: dict[signal.Signals, Any] = {}
        farewell = Farewell(end="lost")
        try:
            if connection:
                offer(connection)
            elif not (connection := connect(files, upgrade=False, opening=offer)):
                farewell = _NEVER_TAKEN
                return None
            if is_return:
                self._move_in(files, how)
            self._features[files.id] = connection.features
            handlers = {number: signal.signal(number, on_signal) for number in _HANDLED}
            while True:
                with connection, self._watching(files, settings), contextlib.suppress(Gone):
                    farewell = self._await_farewell(connection, fd)
                    break
                # The terminal stays as it is for the next keeper, and keys wait in it meanwhile.
                if caught or not (successor := connect(files, upgrade=False)):
                    farewell = Farewell(end="detached") if caught else stored_farewell(files)
                    break
                connection, extras = successor, extras | {"returning": True}
                offer(connection)
        except (Conflict, InvalidInput):
            farewell = _NEVER_TAKEN
            raise
        finally:
            if connection:
                connection.peer.close()
            signal.alarm(0)
            for number, handler in handlers.items():
                signal.signal(number, handler)
            if not farewell.restored:
                reset(fd, b"" if how.read_only else traits.load(files.folder).put_back())
            if caught or not farewell.switch:
                self.end()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
        if not (farewell.traits and farewell.traits == extras["traits"]):
            self._traits, self._traits_at = farewell.traits, time.monotonic()
        self._asked_at = farewell.asked_at
        return farewell, caught[0] if caught else None

    def end(self, *, keeps_keys: bool = False) -> None:
        """Keys that are typed ahead are for the picker or the next session, but never for the user's shell."""
        if self._fd is not None:
            terminal.restore(self._fd, self._saved, keeps_input=keeps_keys)
            os.close(self._fd)
            self._fd = None

    def begin(self) -> int:
        """The terminal, raw and non-blocking."""
        if self._fd is None:
            self._fd = terminal.reopen(0, self._device)
            self._saved = terminal.settings(self._fd)
            terminal.make_raw(self._fd)  # in the background, this waits for the foreground
        return self._fd

    def _move_in(self, files: state.SessionFiles, how: Switch) -> None:
        set_title("dpty", "attach", files.id)  # the words of `dpty new` might well be what a `pkill -f` is after
        if not how.read_only:
            login.publish(files.folder, dict(os.environ))

    def _keys(self, settings: config.Config, kind: str) -> tuple[str, str]:
        return settings.get(kind, "detach_key"), settings.get(kind, "switch_key")

    def _leave(self, connection: Connection) -> Leave:
        return Leave()

    def _watching(self, files: state.SessionFiles, settings: config.Config) -> contextlib.AbstractContextManager[None]:
        return watching(files.home, files.id, settings, self._alert)

    def _extras(self) -> dict[str, Any]:
        """What an older keeper can do without."""
        is_stale = self._traits and self._traits["colours"] and time.monotonic() > self._traits_at + _TRAITS_SECONDS
        return {
            "terminal": self._name,
            "origin": os.environ.get("SSH_CONNECTION", "").partition(" ")[0] or None,
            "traits": None if is_stale else self._traits,
            "asked_at": self._asked_at,
        }

    def _await_farewell(self, connection: Connection, fd: int) -> Farewell:
        """`su -c` leaves us with no controlling terminal, and so with no SIGWINCH: the size must then be watched."""
        pause, size = None if terminal.is_controlling(fd) else _SIZE_SECONDS, None
        self._connection = connection
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
            while True:
                try:
                    return connection.receive(Farewell, pause)[0]
                except TimeoutError:
                    if size != (size := terminal.size(fd)):
                        connection.send(Resize())
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)  # their handler writes to the connection
            with self._alerting:
                self._connection = None

    def _alert(self, data: bytes) -> None:
        """From another thread."""
        with self._alerting:
            if self._connection and "alert" in self._connection.features:
                self._connection.send(Alert(), data)


def reset(fd: int, preferences: bytes) -> None:
    with contextlib.suppress(OSError):
        os.set_blocking(fd, False)
        os.write(fd, sequences.RESET_EVERYTHING + preferences + sequences.POP_TITLE + b"\r\n")
