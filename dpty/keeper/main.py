"""A keeper's start: take the order from the launcher on stdin, run the program, report back."""

from __future__ import annotations

import gc
import os
import signal

from dpty import messages, protocol
from dpty.errors import DptyError, LaunchFailed
from dpty.keeper.keeper import Keeper
from dpty.keeper.mode import Mode
from dpty.system import sockets
from dpty.values import Frozen, build


def main(mode: type[Mode]) -> None:
    launcher = _take_stdin()

    def tell(message: Frozen) -> None:
        try:
            launcher.sendall(protocol.encode(messages.header_of(message)))
        except OSError:
            pass  # the launcher has gone, which reading will show

    def report(error: DptyError | None) -> None:
        tell(messages.Refusal.of(error) if error else messages.Done())
        launcher.close()
        os.dup2(0, 2)  # the launcher read our stderr in case we could not start

    tell(messages.Booted(keeper=os.getpid()))
    try:
        keeper = Keeper(*_read_order(launcher), mode)
    except EOFError:
        return  # the launcher found a reason not to go on
    except (DptyError, OSError) as error:
        report(error if isinstance(error, DptyError) else LaunchFailed(str(error)))
        return
    keeper.started.then(lambda: report(keeper.started.result()))
    gc.freeze()
    gc.enable()
    keeper.start()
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


def _read_order(launcher: sockets.Socket) -> tuple[messages.Order, int]:
    decoder, fds = protocol.Decoder(), []
    while (frame := decoder.next()) is None:
        data, more = sockets.receive(launcher)
        if not data:
            raise EOFError
        fds += more
        decoder.feed(data)
    return build(messages.Order, frame[0]), fds[0]
