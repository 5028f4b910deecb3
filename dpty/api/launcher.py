"""Starting a keeper process, and giving it its order."""

from __future__ import annotations

import _thread
import os

from dpty.api.connection import Connection, Gone
from dpty.errors import LaunchFailed
from dpty.messages import Booted, Done, Order
from dpty.store import visit
from dpty.store.config import Config
from dpty.store.record import Record
from dpty.store.state import SessionFiles
from dpty.system import channel, installation, sockets, systemd
from dpty.system.terminal import Size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_FOR_SYSTEMD = ("DBUS_SESSION_BUS_ADDRESS",)
_ANY_SESSION = "00000000"
_ahead: list[Launcher] = []


class KeeperDied(LaunchFailed):
    """It had its order, so the program may have run."""


def order_for(files: SessionFiles, record: Record, settings: Config, size: Size | None) -> Order:
    return Order(home=files.home, record=vars(record), config=settings.table, size=size, await_terminal=bool(size))


class Nursery:
    """A process that loads a keeper's code, and forks a keeper and a holder for each session that it is asked for."""

    def __init__(self, session_id: str, *, pipe: bool, scope: Sequence[str] = ()) -> None:
        argv, env = installation.keeper_command(session_id, "launch", pipe=pipe)
        argv = [*scope, *argv]
        env |= {"XDG_RUNTIME_DIR": systemd.runtime_directory() or ""}
        env |= {name: os.environ[name] for name in _FOR_SYSTEMD if name in os.environ}
        self._line, theirs = sockets.pair()
        self._errors, errors_end = os.pipe()
        self._turn = _thread.allocate_lock()
        actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_DUP2, errors_end, 2)]
        try:
            self._pid = os.posix_spawnp(argv[0], argv, env, file_actions=actions)
        except OSError:
            self._line.close()
            os.close(self._errors)
            raise
        finally:
            theirs.close()
            os.close(errors_end)

    def ask_for(self, session_id: str) -> Connection:
        """To the session's keeper. If the nursery has failed, it is `Gone` when read."""
        ours, theirs = sockets.pair()
        try:
            with self._turn:
                channel.send(self._line, (session_id,), (theirs.fileno(),))
        except ConnectionError:
            pass
        finally:
            theirs.close()
        return Connection(ours)

    def hang_up(self) -> None:
        """It exits once it has forked all that it was asked for."""
        self._line.close()

    def last_words(self) -> str:
        """Of whichever of its processes has just died."""
        os.set_blocking(self._errors, False)
        with open(self._errors, "rb", closefd=False) as errors:
            lines = (errors.read() or b"").decode(errors="replace").splitlines()
        return lines[-1] if lines else "it was killed"

    def close(self) -> None:
        self.hang_up()
        os.close(self._errors)
        try:
            os.waitpid(self._pid, 0)
        except ChildProcessError:
            pass  # the host program ignores SIGCHLD


def shared_nursery() -> Nursery | None:
    """For starting many sessions on terminals. None where each must start in a systemd scope of its own."""
    visit.adopt_login()
    return None if systemd.scope_commands(_ANY_SESSION) else Nursery(_ANY_SESSION, pipe=False)


class Launcher:
    """Starts the keeper at once, so that Python boots while the caller is still preparing the order."""

    def __init__(self, session_id: str, *, pipe: bool, shared: Nursery | None = None) -> None:
        self.session_id, self._pipe, self._shared = session_id, pipe, None if pipe else shared
        visit.adopt_login()
        self._scopes = [[]] if shared else [*systemd.scope_commands(session_id), []]  # those not yet tried
        self._start(self._shared)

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
                if not self._scopes:
                    raise LaunchFailed(f"the keeper could not start: {self._nursery.last_words()}") from None
                self._close()  # the shared nursery has died, or the user manager would not give it that scope
                self._start(None)
        self._keeper.send(order, fd=lock)
        try:
            self._keeper.receive(Done)
        except Gone:
            raise KeeperDied(
                f"the keeper ended while starting: {self._nursery.last_words()}; try dpty resume {self.session_id}"
            ) from None

    def _start(self, nursery: Nursery | None) -> None:
        while not nursery:
            try:
                nursery = Nursery(self.session_id, pipe=self._pipe, scope=self._scopes.pop(0))
            except FileNotFoundError:  # there is no systemd-run
                if not self._scopes:
                    raise
        self._nursery, self._keeper = nursery, nursery.ask_for(self.session_id)
        if nursery is not self._shared:
            nursery.hang_up()

    def _close(self) -> None:
        self._keeper.peer.close()
        if self._nursery is not self._shared:
            self._nursery.close()


def start_ahead() -> None:
    """For a command that is likely to create a session on a terminal: the keeper can load while click does."""
    _ahead.append(for_new_session(pipe=False))


def for_new_session(*, pipe: bool) -> Launcher:
    return _ahead.pop() if _ahead and not pipe else Launcher(os.urandom(4).hex(), pipe=pipe)
