"""Starting a keeper process, and giving it its order."""

from __future__ import annotations

import os

from dpty.api.connection import Connection, Gone
from dpty.errors import LaunchFailed
from dpty.messages import Booted, Done, Order
from dpty.store import visit
from dpty.store.config import Config
from dpty.store.record import Record
from dpty.store.state import SessionFiles
from dpty.system import installation, sockets, systemd
from dpty.system.terminal import Size

_FOR_SYSTEMD = ("DBUS_SESSION_BUS_ADDRESS",)


class KeeperDied(LaunchFailed):
    """It had its order, so the program may have run."""


def order_for(files: SessionFiles, record: Record, settings: Config, size: Size | None) -> Order:
    return Order(home=files.home, record=vars(record), config=settings.table, size=size, await_terminal=bool(size))


class Launcher:
    """Starts the keeper at once, so that Python boots while the caller is still preparing the order."""

    def __init__(self, session_id: str, *, pipe: bool) -> None:
        self._id, self._pipe = session_id, pipe
        visit.adopt_login()
        self._prefixes = [*systemd.scope_commands(session_id), []]  # the first is being tried
        try:
            self._spawn()
        except FileNotFoundError:  # there is no systemd-run
            self._prefixes = [[]]
            self._spawn()

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def run(self, order: Order, lock: int) -> None:
        """Returns once the program has been executed."""
        while True:
            try:
                self._keeper.receive(Booted)
                break
            except Gone:
                if not self._prefixes[0]:
                    raise LaunchFailed(f"the keeper could not start: {self._last_words()}") from None
                self._close()  # the user manager would not give it that scope
                del self._prefixes[0]
                self._spawn()
        self._keeper.send(order, fd=lock)
        try:
            self._keeper.receive(Done)
        except Gone:
            raise KeeperDied(
                f"the keeper ended while starting: {self._last_words()}; try dpty resume {self._id}"
            ) from None

    def _spawn(self) -> None:
        argv, env = installation.keeper_command(self._id, "launch", pipe=self._pipe)
        argv = [*self._prefixes[0], *argv]
        env |= {"XDG_RUNTIME_DIR": systemd.runtime_directory() or ""}
        env |= {name: os.environ[name] for name in _FOR_SYSTEMD if name in os.environ}
        ours, theirs = sockets.pair()
        self._errors, errors_end = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_DUP2, errors_end, 2)]
        try:
            self._pid = os.posix_spawnp(argv[0], argv, env, file_actions=actions)
        except OSError:
            ours.close()
            os.close(self._errors)
            raise
        finally:
            theirs.close()
            os.close(errors_end)
        self._keeper = Connection(ours)

    def _last_words(self) -> str:
        lines = os.read(self._errors, 65536).decode(errors="replace").splitlines()
        return lines[-1] if lines else "it was killed"

    def _close(self) -> None:
        self._keeper.peer.close()
        os.close(self._errors)
        try:
            os.waitpid(self._pid, 0)
        except ChildProcessError:
            pass  # the host program ignores SIGCHLD
