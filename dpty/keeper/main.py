"""A keeper's start: from a launcher, with an order, or from a holder, with a session to take over."""

from __future__ import annotations

import gc
import os
import signal

from dpty import messages, protocol
from dpty.errors import DptyError, LaunchFailed
from dpty.keeper import tether
from dpty.keeper.keeper import Keeper
from dpty.keeper.mode import Mode
from dpty.keeper.tasks import spawn
from dpty.store import crash_log
from dpty.system import sockets
from dpty.system.folder import Folder
from dpty.values import Frozen, build

_REHEARSAL_SECONDS = 20


def rehearse(mode: type[Mode]) -> None:
    signal.alarm(_REHEARSAL_SECONDS)
    mode.rehearse()


def launch(mode: type[Mode], launcher: sockets.Socket, line: sockets.Socket, holder: int) -> None:
    def tell(message: Frozen) -> None:
        try:
            launcher.sendall(protocol.encode(messages.header_of(message)))
        except OSError:
            pass  # the launcher has gone, which reading will show

    def report(error: DptyError | None) -> None:
        tell(messages.Refusal.of(error) if error else messages.Done())
        launcher.close()
        os.dup2(0, 2)  # the launcher read our stderr in case we could not start

    found = tether.from_new_holder(line, holder)
    tell(messages.Booted(keeper=os.getpid()))
    try:
        order, found.held["lock"] = _read_order(launcher)
        keeper = Keeper(mode, found, order)
    except EOFError:
        return  # the launcher found a reason not to go on
    except (DptyError, OSError) as error:
        report(error if isinstance(error, DptyError) else LaunchFailed(str(error)))
        return
    keeper.supervisor.started.then(lambda: report(keeper.supervisor.started.result()))
    keeper.start()
    _serve(keeper)


def take_over(mode: type[Mode], holder: sockets.Socket) -> None:
    """A failure here ends the process, and the holder tries again after a pause."""
    found = tether.inherit(holder)

    def give_up(error: Exception) -> None:
        crash_log.append(Folder.held(found.held["folder"], ""), error)
        os._exit(1)

    async def carry_on() -> None:
        try:
            await keeper.take_over()
        except Exception as error:
            give_up(error)

    try:
        keeper = Keeper(mode, found, None)
    except Exception as error:
        give_up(error)
    spawn(keeper.loop, carry_on())
    _serve(keeper)


def _serve(keeper: Keeper) -> None:
    gc.freeze()
    gc.enable()
    keeper.loop.run()


def _read_order(launcher: sockets.Socket) -> tuple[messages.Order, int]:
    decoder, fds = protocol.Decoder(), []
    while (frame := decoder.next()) is None:
        data, more = sockets.receive(launcher)
        if not data:
            raise EOFError
        fds += more
        decoder.feed(data)
    return build(messages.Order, frame[0]), fds[0]
