"""The script that keepers and holders run, under `python -I -S`: `site` would cost them time and memory.

Its arguments are the session's id, `terminal` or `pipe`, and its role.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import sys


def let_go() -> None:
    """Of everything inherited: a caller may be waiting for one of its pipes to close."""
    os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))
    os.chdir("/")
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())


def fork_holder() -> tuple[_socket.socket, int]:
    """While this process is still small. It saves starting Python again, and the two share some memory.

    The keeper gets its line to the holder, and the holder's pid. The holder gets 0, and has its line on stdin.
    """
    ours, theirs = _socket.socketpair()
    if not (pid := os.fork()):
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for number, fd in enumerate((theirs.fileno(), null, null)):
            os.dup2(fd, number)
        os.close(null)
        ours.close()
    theirs.close()
    return ours, pid


if __name__ == "__main__":
    session_id, mode, role = sys.argv[1:]
    if role == "launch":
        if os.fork():  # so that whoever started us has no child to reap
            os._exit(0)
        os.setsid()
    sys.path += os.environ["DPTY_IMPORT_PATH"].split(os.pathsep)
    if sys.platform == "darwin":
        from dpty.system.darwin import outlive_login

        outlive_login()

    let_go()
    first_holder = fork_holder() if role == "launch" else None
    if role == "hold" or (first_holder and not first_holder[1]):
        from dpty.keeper import holder

        holder.main(session_id)

    gc.disable()
    from dpty.keeper import main

    if mode == "pipe":  # which has no screen, and so does without libghostty
        from dpty.keeper.pipe_mode import PipeMode

        main.run(PipeMode, session_id, role, first_holder)
    else:
        from dpty.keeper.terminal_mode import TerminalMode

        main.run(TerminalMode, session_id, role, first_holder)
