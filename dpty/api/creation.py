"""Creating a session, so that nobody ever sees half of one, or two with one name."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from dpty.api.launcher import KeeperDied, for_new_session, order_for
from dpty.errors import Conflict, InvalidInput, LaunchFailed, NotFound, StorageError
from dpty.store import claim, config, login, state
from dpty.store.record import Record, Status
from dpty.store.removal import delete
from dpty.store.state import SessionFiles
from dpty.system import terminal
from dpty.system.commands import locate
from dpty.system.folder import Folder
from dpty.system.terminal import Size
from dpty.timestamps import timestamp
from dpty.values import replace


def create(
    home: str,
    command: Sequence[str],
    fields: dict[str, Any],
    *,
    cwd: str | None,
    env: Mapping[str, str],
    size: Size,
    pipe: bool,
    rm: bool,
    await_terminal: bool,
) -> SessionFiles:
    with for_new_session(pipe=pipe) as launcher:
        from dpty.api import defaults, preflight, runaway

        settings, environment = config.load(), defaults.environment(env)
        if pipe and not command:
            raise InvalidInput("a pipe session needs a command; give one after --")
        argv, directory = preflight.check_command(command) or defaults.command(), preflight.directory(cwd)
        kind = defaults.kind(argv, locate(argv, directory, environment), pipe)
        created_at = timestamp(time.time())
        record = Record(
            id=launcher.session_id,
            name="",
            kind=kind,
            command=argv,
            cwd=directory,
            restart="",
            created_at=created_at,
            labels={},
            pipe=pipe,
            rm=rm,
            umask=defaults.umask(),
            erase=terminal.erase_key(0),
        )
        record = record.with_settings(fields)
        record = replace(record, restart=record.restart or defaults.policy(record, settings))
        environment = runaway.check(record, environment)
        try:
            record, guard, lock = _register(home, record, environment, env, size)
        except Conflict:
            if not _free_name(home, record.name):
                raise
            record, guard, lock = _register(home, record, environment, env, size)
        files = SessionFiles(home, record.id)
        with guard:
            try:
                launcher.run(replace(order_for(files, record, settings, size), await_terminal=await_terminal), lock)
            except KeeperDied:
                raise
            except (LaunchFailed, StorageError):
                delete(files)
                raise
            finally:
                os.close(lock)
    return files


def _free_name(home: str, name: str) -> bool:
    """A session made with `rm` lingers for a moment after its exit, and a script may want its name again at once."""
    from dpty.api import stopping

    try:
        for files in [SessionFiles(home, each) for each, its_name in state.names(home).items() if its_name == name]:
            is_spent = files.record().rm and files.status().exit_code == 0
            return is_spent and stopping.forget(home, files.id, only=["exited"])
    except NotFound:
        pass
    return True


def _register(
    home: str, record: Record, environment: dict[str, str], chosen: Mapping[str, str], size: Size
) -> tuple[Record, Folder, int]:
    """Name the session and make its folder. Returns its record, the session's lock and the keeper's lock."""
    from dpty.api import defaults

    keepers = state.keepers(home, create=True)
    with keepers.lock():
        for name in keepers.names():
            if name.startswith("."):  # left by a command that was killed
                keepers.remove(name)
        names = state.names(home)
        record = replace(record, name=record.name or defaults.name(record, {*names.values()}))
        refuse_taken_name(names, record.name, record.id)
        draft = f".{record.id}"  # until it is whole, so that nobody ever sees half a session
        try:
            files = SessionFiles(home, record.id, keepers.child(draft, create=True))
            files.ensure_token()
            files.save_environment(environment)
            files.save_record(record)
            files.save_status(Status(size=size[:2], pipe=record.pipe))
            login.publish(files.folder, environment)
            login.pin(files.folder, chosen)
            locks = files.folder.lock(), files.take_keeper_lock()
            claim.stake(files.folder, locks[1])
        except BaseException:
            keepers.remove(draft)
            raise
        keepers.rename(draft, record.id)
        keepers.sync()
    return record, *locks


def refuse_taken_name(names: Mapping[str, str | None], name: str, session_id: str) -> None:
    """Call with the lock of `keepers/` held since `names` were read."""
    for other, its_name in names.items():
        if other != session_id and name in (its_name, other):
            raise Conflict(
                f"the name {name!r} is taken by session {other}; choose another, or attach to or forget that one"
            )
