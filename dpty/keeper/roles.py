"""What a process that start.py has begun turns into: a holder, a keeper, or a nursery that forks a pair of them.

Starting Python and loading a keeper's code is most of what a launch costs, and a nursery does that once for as many
sessions as its launcher asks for. It is two processes, since a holder must be forked from one that is still small:

    launcher ── id, line to launcher ──> small half ── the same, line to holder ──> loaded half
                                           forks a holder                             forks a keeper

Both exit when the launcher hangs up. A holder loads this module, so it does without `os`, as holder.py does.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import posix
import sys

from dpty.system import channel
from dpty.system.title import set_title

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from dpty.keeper.mode import Mode


def play(session_id: str, mode_name: str, role: str) -> None:
    if role == "launch":
        if posix.fork():  # so that whoever started us has no child to reap
            posix._exit(0)
        posix.setsid()
    if sys.platform == "darwin":
        from dpty.system.darwin import outlive_login

        outlive_login()
    starter = _let_go()
    if role == "launch":
        _be_nursery(mode_name, _socket.socket(fileno=starter))
    elif role == "hold":
        from dpty.keeper import holder

        holder.main(session_id, _socket.socket(fileno=starter))
    else:
        set_title("dpty-keeper", session_id)
        mode = _load(mode_name)
        from dpty.keeper import main

        if role == "rehearse":
            main.rehearse(mode)
        else:
            main.take_over(mode, _socket.socket(fileno=starter))
    posix._exit(0)


def _let_go() -> int:
    """Of everything inherited, since a caller may be waiting for one of its pipes to close. Returns what stdin was."""
    posix.closerange(3, min(posix.sysconf("SC_OPEN_MAX"), 1 << 20))
    posix.chdir("/")
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    starter, null = posix.dup(0), posix.open("/dev/null", posix.O_RDWR)
    posix.dup2(null, 0)
    posix.dup2(null, 1)
    posix.close(null)
    return starter


def _load(mode_name: str) -> "type[Mode]":
    gc.disable()
    # tomli_w imports datetime, and Python 3.11's defines every class in Python before it takes those written in C.
    sys.modules["datetime"] = __import__("_datetime")
    mode: type[Mode]
    if mode_name == "pipe":  # which has no screen, and so does without libghostty
        from dpty.keeper.pipe_mode import PipeMode as mode
    else:
        from dpty.keeper.terminal_mode import TerminalMode as mode
    _shed()
    return mode


def _shed() -> None:
    """What importing has left and no keeper reads, 0.2 MB in all, so that the keeper's own objects take its place."""
    sys.path_importer_cache.clear()  # listings of every folder that was imported from
    for each in gc.get_objects():
        if type(each) is type(_shed):
            each.__annotations__ = None  # type: ignore[assignment]
    gc.freeze()
    gc.collect()  # with all frozen, this only empties Python's lists of spare objects


def _be_nursery(mode_name: str, launcher: _socket.socket) -> None:
    if sys.platform == "linux":  # on macOS a title loads system frameworks, which must not be used again after a fork
        set_title("dpty-keeper", "nursery")
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # so that none of its children is left a zombie
    small, loaded = _socket.socketpair()
    if posix.fork():
        launcher.close()
        small.close()
        _fork_keepers(_load(mode_name), loaded)
    else:
        loaded.close()
        _fork_holders(launcher, small)


def _fork_holders(launcher: _socket.socket, loaded_half: _socket.socket) -> None:
    from dpty.keeper import holder

    posix.dup2(1, 2)
    while request := _next_request(launcher):
        (session_id,), (to_launcher,) = request
        to_holder, to_keeper = _socket.socketpair()
        if not (pid := _fork(launcher)):
            for end in (loaded_half, to_holder, to_launcher):
                end.close()
            return holder.main(session_id, to_keeper)
        channel.send(loaded_half, (session_id, pid), (to_launcher.fileno(), to_holder.fileno()))
        for end in (to_launcher, to_holder, to_keeper):
            end.close()
    return None


def _fork_keepers(mode: "type[Mode]", small_half: _socket.socket) -> None:
    import tomli_w  # noqa: F401  # every launch saves the record

    from dpty.keeper import main

    try:
        mode.rehearse()  # which leaves patterns compiled and libghostty's calls looked up
    except Exception:
        pass  # a keeper reports a fault in its screen model, and runs the program all the same
    while request := _next_request(small_half):
        (session_id, holder), (to_launcher, to_holder) = request
        if not _fork(small_half):
            sys.argv[1] = sys.orig_argv[-3] = session_id  # its successors are started with the same words
            set_title("dpty-keeper", session_id)
            return main.launch(mode, to_launcher, to_holder, holder)
        to_launcher.close()
        to_holder.close()
    return None


def _next_request(line: _socket.socket) -> "tuple[tuple[Any, ...], list[_socket.socket]] | None":
    try:
        words, fds = channel.receive(line)
    except OSError:
        return None
    return words, [_socket.socket(fileno=fd) for fd in fds]


def _fork(requests: _socket.socket) -> int:
    if not (pid := posix.fork()):
        requests.close()
        posix.setsid()
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    return pid
