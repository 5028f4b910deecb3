"""The `dpty` command: runs the declarations in `cli`, and turns every failure into one line and a status."""

import gc
import os
import sys


def main() -> None:
    gc.disable()  # importing makes no garbage, and looking for some costs a millisecond or two
    sys.unraisablehook = _interrupt_again
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115 (or the next file opened would pass for it)
    status = 130
    try:
        status = _run()
    except KeyboardInterrupt:
        pass
    finally:
        try:
            sys.stderr.flush()
        except (OSError, AttributeError):
            pass
    os._exit(status)  # everything is flushed, and tearing the interpreter down takes 4 ms


def _interrupt_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finaliser, and a command that follows output would then run on."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
        return
    import signal

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01)  # once this has returned


def _arrive(encoded: str) -> list[str]:
    from dpty.remote import ssh
    from dpty.store import visit
    from dpty.system.title import set_title

    words = ssh.decode(encoded)
    visit.begin()
    os.write(1, ssh.GREETING)
    if words != ["_job"]:
        return words
    from dpty.remote import warden

    set_title("dpty", *words)
    return warden.serve()


def _run() -> int:
    if sys.argv[1:2] == ["--remote"] and len(sys.argv) == 3:  # dpty on another machine has run this through ssh
        sys.argv[1:] = _arrive(sys.argv[2])
    from dpty.console import shortcuts
    from dpty.console.output import complain
    from dpty.errors import DptyError
    from dpty.system.title import set_title

    words = sys.argv[1:]
    set_title("dpty", *words)
    try:
        if words == ["_bridge"]:
            from dpty.console import bridge

            return bridge.serve()
        if words == ["_call"]:
            from dpty.api.hosts import answers
            from dpty.console.output import write

            gc.enable()
            return answers.answer(sys.stdin.buffer.read(), write)
        status = shortcuts.take(words)
        return _parse_and_run() if status is None else status
    except SystemExit as ending:  # shell completion
        return int(ending.code or 0)
    except DptyError as error:
        complain(str(error))
        return 1
    except OSError as error:
        complain(f"{error.filename or 'error'}: {error.strerror or error}; see dpty doctor")
        return 1
    except Exception as error:
        complain(f"dpty hit a bug of its own ({error!r:.200}); {_note_bug(error)}")
        return 1


def _parse_and_run() -> int:
    import click

    from dpty.cli import cli
    from dpty.console.output import complain

    gc.freeze()
    gc.enable()
    try:
        return int(cli.main(prog_name="dpty", standalone_mode=False) or 0)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "dpty"
        complain(f"{' '.join(error.format_message().split())} See {command} --help.")
        return 2
    except click.Abort:
        return 130


def _note_bug(error: Exception) -> str:
    from dpty.errors import StorageError
    from dpty.store import crash_log, state
    from dpty.system.folder import Folder

    try:
        home = Folder(state.default_home(), create=True)
    except (OSError, StorageError) as obstacle:
        return f"its traceback cannot be saved: {obstacle}"
    crash_log.append(home, error)
    return f"its traceback is in {crash_log.path(home)}"


if __name__ == "__main__":
    main()
