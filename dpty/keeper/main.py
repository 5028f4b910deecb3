"""A keeper's start. On its stdin is the launcher, with an order, or the holder, with a session to take over."""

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
from dpty.system.title import set_title
from dpty.values import Frozen, build

_REHEARSAL_SECONDS = 20


def run(mode: type[Mode], session_id: str, role: str, first_holder: tuple[sockets.Socket, int] | None) -> None:
    set_title("dpty-keeper", session_id)
    if role == "rehearse":
        signal.alarm(_REHEARSAL_SECONDS)
        mode.rehearse()
    elif keeper := _launch(mode, _take_stdin(), *first_holder) if first_holder else _take_over(mode, _take_stdin()):
        gc.freeze()
        gc.enable()
        keeper.loop.run()
    os._exit(0)


def _launch(mode: type[Mode], launcher: sockets.Socket, line: sockets.Socket, holder: int) -> Keeper | None:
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
        return None  # the launcher found a reason not to go on
    except (DptyError, OSError) as error:
        report(error if isinstance(error, DptyError) else LaunchFailed(str(error)))
        return None
    keeper.supervisor.started.then(lambda: report(keeper.supervisor.started.result()))
    keeper.start()
    return keeper


def _take_over(mode: type[Mode], holder: sockets.Socket) -> Keeper:
    """A failure here ends the process, and the holder tries again after a pause."""
    found = tether.inherit(holder)

    def give_up(error: Exception) -> None:
        crash_log.append(Folder.held(found.held["folder"], ""), error)
        os._exit(1)

    async def take_over() -> None:
        try:
            await keeper.take_over()
        except Exception as error:
            give_up(error)

    try:
        keeper = Keeper(mode, found, None)
    except Exception as error:
        give_up(error)
    spawn(keeper.loop, take_over())
    return keeper


def _take_stdin() -> sockets.Socket:
    starter = sockets.Socket(fileno=os.dup(0))
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)
    return starter


def _read_order(launcher: sockets.Socket) -> tuple[messages.Order, int]:
    decoder, fds = protocol.Decoder(), []
    while (frame := decoder.next()) is None:
        data, more = sockets.receive(launcher)
        if not data:
            raise EOFError
        fds += more
        decoder.feed(data)
    return build(messages.Order, frame[0]), fds[0]
