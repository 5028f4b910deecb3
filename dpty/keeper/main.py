"""A keeper's start: take the order from the launcher on stdin, run the program, report back."""

from __future__ import annotations

import faulthandler
import gc
import os
import signal

from dpty import protocol
from dpty.errors import DptyError, LaunchFailed
from dpty.keeper.keeper import Keeper
from dpty.keeper.ledger import Ledger
from dpty.keeper.loop import Loop
from dpty.store.config import Config
from dpty.store.record import Record
from dpty.store.state import SessionFiles
from dpty.system import sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.protocol import Header

_CRASH_LOG = "crash.log"


def main() -> None:
    launcher = _take_stdin()
    try:
        launcher.sendall(protocol.encode({"keeper": os.getpid()}))
        order, lock = _read_order(launcher)
    except (OSError, EOFError):
        return  # the launcher found a reason not to go on
    try:
        keeper = _start(order, lock)
        reply: Header = {}
    except (DptyError, OSError) as error:
        kind = type(error) if isinstance(error, DptyError) else LaunchFailed
        reply = {"error": kind.__name__, "message": str(error)}
    try:
        launcher.sendall(protocol.encode(reply))
    except OSError:
        pass
    launcher.close()
    if not reply:
        os.dup2(0, 2)  # the launcher read our stderr in case we could not start
        gc.freeze()
        gc.enable()
        keeper.loop.run()
    os._exit(0)


def _take_stdin() -> sockets.Socket:
    """Let go of everything inherited: a caller may be waiting for one of its pipes to close."""
    os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))
    launcher = sockets.Socket(fileno=os.dup(0))
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)
    os.chdir("/")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return launcher


def _read_order(launcher: sockets.Socket) -> tuple[Header, int]:
    decoder, fds = protocol.Decoder(), []
    while (frame := decoder.next()) is None:
        data, more = sockets.receive(launcher)
        if not data:
            raise EOFError
        fds += more
        decoder.feed(data)
    return frame[0], fds[0]


def _start(order: Header, lock: int) -> Keeper:
    record = Record(**order["record"])
    files = SessionFiles(order["home"], record.id)
    # Output that crashed the screen model once would do so again.
    has_crashed = bool(files.folder.read(_CRASH_LOG))
    if has_crashed:
        files.folder.rename(_CRASH_LOG, "crash.old.log")
    faulthandler.enable(files.folder.open(_CRASH_LOG, os.O_WRONLY | os.O_CREAT))
    loop = Loop()
    ledger = Ledger(loop, files, lock, record, Config(order["config"]))
    if has_crashed:
        ledger.report("crash", "the last keeper crashed, so the old screen was left out; see crash.old.log")
    keeper = Keeper(loop, ledger, order["size"], restore_screen=not has_crashed)
    keeper.start(order["reason"], await_terminal=order["await_terminal"])
    return keeper
