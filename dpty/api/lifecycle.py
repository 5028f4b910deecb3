"""Creating, resuming, stopping and forgetting sessions, each under the lock that makes it safe."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dpty import checks, limits
from dpty.api.connection import Gone, connect
from dpty.api.launcher import KeeperDied, Launcher
from dpty.errors import Conflict, InvalidInput, LaunchFailed, StorageError
from dpty.messages import Order, Release, Stop
from dpty.store import config, events, login, state
from dpty.store.record import Record, Status
from dpty.store.state import SessionFiles
from dpty.system import terminal
from dpty.system.commands import check_directory, locate
from dpty.system.folder import Folder
from dpty.system.terminal import Size
from dpty.values import replace

_RESUME_REASONS = {"lost": "the session was interrupted; resumed", "running": "restarted with new settings"}


def create(
    home: str,
    command: Sequence[str],
    fields: dict[str, Any],
    *,
    cwd: str | None,
    env: Mapping[str, str],
    size: Size,
    pipe: bool,
    await_terminal: bool,
) -> SessionFiles:
    session_id = os.urandom(4).hex()
    with Launcher(session_id, pipe=pipe) as launcher:
        from dpty.api import defaults

        settings, environment = config.load(), defaults.environment(env)
        if pipe and not command:
            raise InvalidInput("a pipe session needs a command; give one after --")
        argv, directory = _check_command(command) or defaults.command(), _directory(cwd)
        kind = defaults.kind(argv, locate(argv, directory, environment), pipe)
        created_at = events.timestamp(time.time())
        record = Record(
            id=session_id,
            name="",
            kind=kind,
            command=argv,
            cwd=directory,
            restart="",
            created_at=created_at,
            labels={},
            pipe=pipe,
            umask=defaults.umask(),
            erase=terminal.erase_key(0),
        )
        record = record.with_settings(fields)
        record = replace(record, restart=record.restart or defaults.policy(record, settings))
        record, guard, lock = _register(home, record, environment, size)
        files = SessionFiles(home, session_id)
        with guard:
            try:
                launcher.run(replace(_order(files, record, settings, size), await_terminal=await_terminal), lock)
            except KeeperDied:
                raise
            except (LaunchFailed, StorageError):
                _delete(files)
                raise
            finally:
                os.close(lock)
    return files


def _register(home: str, record: Record, environment: dict[str, str], size: Size) -> tuple[Record, Folder, int]:
    """Name the session and make its folder. Returns its record, the session's lock and the keeper's lock."""
    from dpty.api import defaults

    keepers = state.keepers(home, create=True)
    with keepers.lock():
        for name in keepers.names():
            if name.startswith("."):  # left by a command that was killed
                keepers.remove(name)
        record = replace(record, name=record.name or defaults.name(record, {*state.names(home).values()}))
        refuse_taken_name(home, record.name, record.id)
        draft = f".{record.id}"  # until it is whole, so that nobody ever sees half a session
        try:
            files = SessionFiles(home, record.id, keepers.child(draft, create=True))
            files.ensure_token()
            files.save_environment(environment)
            files.save_record(record)
            files.save_status(Status(size=size[:2], pipe=record.pipe))
            login.publish(files.folder, environment)
            locks = files.folder.lock(), files.take_keeper_lock()
        except BaseException:
            keepers.remove(draft)
            raise
        keepers.rename(draft, record.id)
        os.fsync(keepers.fd)
    return record, *locks


def refuse_taken_name(home: str, name: str, session_id: str) -> None:
    """Call with the lock of `keepers/` held."""
    for other, its_name in state.names(home).items():
        if other != session_id and name in (its_name, other):
            raise Conflict(
                f"the name {name!r} is taken by session {other}; choose another, or attach to or forget that one"
            )


def resume(
    files: SessionFiles,
    *,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    command: Sequence[str] | None = None,
    only_if_lost: bool = False,
    restart: bool = False,
    size: Size | None = None,
) -> bool:
    """True if a program was started. With `size`, the keeper expects a terminal of that size to attach."""
    from dpty.api import defaults

    with files.lock():
        old, status, settings = files.record(), files.status(), config.load()
        old_env, extra = files.environment(), defaults.check_environment(env or {})
        argv, directory = _check_command(command or ()), _directory(cwd) if cwd else None
        is_different = (
            argv not in ([], old.command)
            or (directory is not None and os.path.realpath(directory) != os.path.realpath(old.cwd))
            or old_env | extra != old_env
        )
        login.publish(files.folder, dict(os.environ) | extra)
        is_running = status.state == "running" and not status.stopping
        if (only_if_lost and status.state != "lost") or (is_running and not (is_different or restart)):
            return False
        # Before the old program is stopped for nothing.
        executable = (
            locate(argv or old.command, directory or old.cwd, old_env | extra) if argv or not old.resume_cmd else ""
        )
        reason = "restarted by dpty restart" if restart else _RESUME_REASONS.get(status.state, "resumed")
        with Launcher(files.id, pipe=old.pipe) as launcher:
            lock = _end_keeper(files, stop_after=limits.STOP_SECONDS)
            try:
                old = files.record()  # the keeper's last word
                record = _changed(old, argv, executable, directory, settings)
                order = replace(_order(files, record, settings, size), reason=reason, was_lost=status.state == "lost")
                _relaunch(files, old, extra, lambda: launcher.run(order, lock))
            finally:
                os.close(lock)
    return True


def _relaunch(files: SessionFiles, old: Record, extra: dict[str, str], launch: Callable[[], None]) -> None:
    """If the program cannot be started, the session is left as it was, with a notice."""
    status = files.stored_status()
    environments = {state.ENVIRONMENT: files.environment()} if extra else {}
    if extra and (typed := files.environment(state.TYPED_ENVIRONMENT)):
        environments[state.TYPED_ENVIRONMENT] = typed
    for name, env in environments.items():
        files.save_environment(env | extra, name)
    files.ensure_token()
    files.save_status(status.for_next_keeper(pipe=old.pipe))
    try:
        launch()
    except KeeperDied:
        raise
    except (LaunchFailed, StorageError) as error:
        files.save_status(replace(status, notice=str(error)))
        files.save_record(old)
        for name, env in environments.items():
            files.save_environment(env, name)
        raise


def stop(files: SessionFiles, timeout: float) -> None:
    from dpty.store.program import Program
    from dpty.system.termination import Termination

    before = files.status()
    _ask_to_end(files, timeout)
    with files.lock():
        now = files.status()
        if before.keeper_pid and now.keeper_pid not in (None, before.keeper_pid):
            return  # someone saw it stopped, and has resumed it
        was_lost = now.state == "lost"
        os.close(_end_keeper(files, stop_after=timeout))
        status = files.stored_status()
        if was_lost or status.state == "running":  # its program may have outlived its keeper
            files.save_status(replace(status, state="stopped", stopping=False), sync=True)
            Termination(Program.last_of(files).everything, timeout).finish()
            events.append(files, "stopped", "dpty stop")


def forget(home: str, session_id: str, *, only: Sequence[str] = checks.STATUSES) -> bool:
    """False if its status is not among `only`."""
    from dpty.store.program import Program

    keepers = state.keepers(home)
    facts = keepers.stat(session_id)
    if facts and not stat.S_ISDIR(facts.st_mode):  # whatever it is, no keeper can be using it
        keepers.remove(session_id)
        return True
    files = SessionFiles(home, session_id)
    with files.lock():
        for name in (state.LOCK, state.STATUS, state.PROGRAM):
            if (facts := files.folder.stat(name)) and not stat.S_ISREG(facts.st_mode):
                files.folder.remove(name)
        status = files.status().state
        if status not in only:
            return False
        if status == "running" or Program.last_of(files).is_alive():
            raise Conflict(f"session {files.name()} is still running; end it first with dpty stop {files.reference()}")
        os.close(_end_keeper(files, stop_after=None))
        _delete(files)
    return True


def _delete(files: SessionFiles) -> None:
    keepers = state.keepers(files.home)
    with keepers.lock():
        keepers.rename(files.id, f".{files.id}")
        keepers.remove(f".{files.id}")
    events.ring(files.home)


def _ask_to_end(files: SessionFiles, stop_after: float | None) -> None:
    """Returns when the keeper has exited. Without `stop_after`, its program must have ended already."""
    if connection := connect(files):
        with connection:
            try:
                connection.ask(Release() if stop_after is None else Stop(timeout=stop_after))
            except Gone:
                pass


def _end_keeper(files: SessionFiles, *, stop_after: float | None) -> int:
    """Returns the keeper's lock."""
    _ask_to_end(files, stop_after)
    return files.take_keeper_lock()


def _changed(old: Record, argv: list[str], executable: str, directory: str | None, settings: config.Config) -> Record:
    from dpty import agents
    from dpty.api import defaults

    record = replace(old, cwd=directory, typed_cwd=old.typed_cwd and directory) if directory else old
    if argv:
        record = record.without_typed_agent()
    if argv and argv != old.command:
        record = replace(record, command=argv, launched=False, prompt_sent=False)
        kind = defaults.kind(argv, executable, record.pipe)
        if kind != old.kind and (kind != "process" or old.kind in ("shell", *agents.AGENTS)):
            record = replace(record, kind=kind, agent_session_id=None, resume_cmd=None)
        if old.restart == defaults.policy(old, settings):
            record = replace(record, restart=defaults.policy(record, settings))
    return record


def _order(files: SessionFiles, record: Record, settings: config.Config, size: Size | None) -> Order:
    return Order(home=files.home, record=vars(record), config=settings.table, size=size, await_terminal=bool(size))


def _check_command(command: Sequence[str]) -> list[str]:
    if isinstance(command, str) or any("\0" in word for word in command):
        raise InvalidInput("a command must be a list of words with no NUL in them")
    if sum(map(len, command)) > 2 * limits.MIB:
        raise InvalidInput("the command is over 2 MiB; pass long text in a file")
    return [checks.check_storable("the command", word) for word in command]


def _directory(path: str | None) -> str:
    try:
        here = os.environ.get("PWD", "")  # as the user sees it, symlinks and all
        if not path and os.path.isabs(here) and os.path.realpath(here) == os.getcwd():
            return here
        return check_directory(os.path.abspath(os.path.expanduser(path or ".")))
    except FileNotFoundError:
        raise LaunchFailed("the current directory no longer exists; choose another with -C") from None
