"""Making a session run again: resuming, restarting, and changing what it runs. A failure leaves it as it was."""

from __future__ import annotations

import contextlib
import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized

from dpty import agents, limits, messages
from dpty.api import defaults, preflight, stopping
from dpty.api.connection import Gone, ask_to_reload, connect, connect_to_running
from dpty.api.launcher import KeeperDied, Launcher, Nursery, order_for, shared_nursery
from dpty.errors import Conflict, Ended, LaunchFailed, StorageError
from dpty.store import claim, config, events, login, state, visit
from dpty.store.record import Record, Status
from dpty.store.state import SessionFiles
from dpty.system import installation
from dpty.system.commands import locate
from dpty.system.terminal import Size
from dpty.values import replace

_REASONS = {
    "lost": "the session was interrupted; resumed",
    "running": "restarted with new settings",
    "hibernating": "woken from hibernation",
}
Environments = dict[str, dict[str, str]]  # by the name of the file that holds each
# For each installation and kind of keeper, until when its last takeover stands in for a rehearsal.
_proven_until: dict[tuple[tuple[float, ...], bool], float] = {}
_PROOF_SECONDS = 2.0


@contextlib.contextmanager
def nursery_for(sessions: Sized) -> Iterator[Nursery | None]:
    """Several keepers are forked from one process, which loads their code once."""
    nursery = shared_nursery() if len(sessions) > 1 else None
    try:
        yield nursery
    finally:
        if nursery:
            nursery.close()


def resume(
    files: SessionFiles,
    *,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    command: Sequence[str] | None = None,
    only_if_lost: bool = False,
    unattended: bool = False,
    size: Size | None = None,
    nursery: Nursery | None = None,
) -> bool:
    """True if a program was started. With `size`, the keeper expects a terminal of that size to attach.

    `unattended`: nobody named this session, so a shell whose directory is missing waits for it to be mounted.
    """
    with files.lock():
        stopping.refuse_if_elsewhere(files)
        old, status = files.record(), files.status()
        old_env, extra = files.environment(), defaults.check_environment(env or {})
        argv, directory = preflight.check_command(command or ()), preflight.directory(cwd) if cwd else None
        is_different = (
            argv not in ([], old.command)
            or (directory is not None and os.path.realpath(directory) != os.path.realpath(old.cwd))
            or old_env | extra != old_env
        )
        _publish_login(files, extra)
        is_running = status.state == "running" and not status.stopping
        if (only_if_lost and status.state not in ("lost", "hibernating")) or (is_running and not is_different):
            return False
        if unattended:
            preflight.check_privacy(old.cwd)
        _run_again(
            files,
            _REASONS.get(status.state, "resumed"),
            lambda: stopping.end_keeper(files, limits.STOP_SECONDS),
            argv=argv,
            directory=directory or (old.cwd if unattended and not os.path.isdir(old.cwd) else None),
            extra=extra,
            size=size,
            nursery=nursery,
        )
    return True


def restart(
    files: SessionFiles, timeout: float, *, everything: bool, nursery: Nursery | None = None
) -> list[stopping.Leftover]:
    leftovers = []

    def stop() -> None:
        stopping.end_keeper(files, timeout)
        leftovers.extend(stopping.clear_up(files, timeout, everything=everything))

    with files.lock():
        stopping.refuse_if_elsewhere(files)
        _publish_login(files, {})
        _run_again(
            files, "restarted by dpty restart", stop, argv=[], directory=None, extra={}, size=None, nursery=nursery
        )
    return leftovers


def _publish_login(files: SessionFiles, extra: dict[str, str]) -> None:
    """An attached terminal's login will outlast this command's."""
    if not files.status().attached:
        login.publish(files.folder, dict(os.environ) | extra)


def reload(files: SessionFiles) -> bool:
    """False if it has no keeper to replace."""
    visit.adopt_login()
    table, code = config.load().table, (installation.stamp(), files.stored_status().pipe)
    if not (connection := connect(files, upgrade=False)):
        return False
    with connection:
        if "reload" not in connection.features:
            raise Conflict(f"session {files.name()} was started by dpty 0.2.0; it needs one dpty restart first")
        with contextlib.suppress(Gone):
            ask_to_reload(files, connection, table, is_proven=time.monotonic() < _proven_until.get(code, 0))
    if successor := connect(files, upgrade=False):
        with successor, contextlib.suppress(Gone):
            successor.ask(messages.Follow())  # answered once it has loaded the screen
        if successor.installation != installation.stamp():
            raise LaunchFailed(
                f"the installed dpty failed to take over {files.name()}, so the old one serves; see dpty doctor"
            )
        _proven_until[code] = time.monotonic() + _PROOF_SECONDS
    return True


def hibernate(files: SessionFiles, *, force: bool) -> None:
    with files.lock():  # so that whoever wakes it waits until it has gone
        while files.status().state != "hibernating":
            with connect_to_running(files) as connection, contextlib.suppress(Gone, Ended):
                connection.ask(messages.Hibernate(force=force))
            time.sleep(0.01)
        stopping.end_keeper(files, None)


def _run_again(
    files: SessionFiles,
    reason: str,
    stop: Callable[[], None],
    *,
    argv: list[str],
    directory: str | None,
    extra: dict[str, str],
    size: Size | None,
    nursery: Nursery | None = None,
) -> None:
    """Call with the session's lock held."""
    visit.adopt_login()
    old, settings = files.record(), config.load()
    env = files.environment() | extra
    preflight.check_relaunch(_changed(old, argv, directory, env, settings), env, settings)  # or we stop it for nothing
    with Launcher(files.id, pipe=old.pipe, shared=nursery) as launcher:
        was_lost = files.status().state == "lost"
        stop()
        ended = files.status()
        lock = files.take_keeper_lock()
        try:
            old = files.record()  # the keeper's last word
            record = _changed(old, argv, directory, env, settings)
            has_moved = record.cwd != old.cwd and not directory
            notice = f"{old.cwd} has gone, so the shell is in {record.cwd}" if has_moved else None
            order = order_for(files, record, settings, size)
            order = replace(order, reason="; ".join(filter(None, (reason, notice))), was_lost=was_lost)
            if record.command != old.command or (argv and old.typed_kind):
                _note_replacement(files, old)
            claim.stake(files.folder, lock)
            environments = _environments(files, record, extra, at_terminal=bool(size) or os.isatty(0))
            if ended.state == "stopped":
                files.note_turn(is_unfinished=False)
            first = replace(ended.for_next_keeper(pipe=old.pipe), notice=notice)
            _relaunch(files, old, environments, first, lambda: launcher.run(order, lock))
            login.pin(files.folder, extra)
        finally:
            os.close(lock)


def _changed(
    old: Record, argv: list[str], directory: str | None, env: dict[str, str], settings: config.Config
) -> Record:
    record = replace(old, cwd=directory, typed_cwd=old.typed_cwd and directory) if directory else old
    if old.kind == "shell" and not directory and argv in ([], old.command):
        record = replace(record, cwd=preflight.nearest_directory(old.cwd))
    if argv:
        record = record.without_typed_agent()
    if argv and argv != old.command:
        kind = defaults.kind(argv, locate(argv, record.cwd, env), record.pipe)
        if kind != old.kind and (kind != "process" or old.kind in ("shell", *agents.AGENTS)):
            record = replace(record, cwd=old.cwd).set_conversation_aside()
            record = replace(record, kind=kind, resume_cmd=None, cwd=directory or old.cwd)
        record = replace(record, command=argv, launched=False, prompt_sent=False)
        if old.restart == defaults.policy(old, settings):
            record = replace(record, restart=defaults.policy(record, settings))
    return record


def _note_replacement(files: SessionFiles, old: Record) -> None:
    kind, command = old.typed_kind or old.kind, old.typed_command or old.command
    conversation = f", on conversation {old.agent_session_id}" if old.agent_session_id else ""
    events.append(
        files,
        "replaced",
        f"a new command replaces {shlex.join(command)} ({kind}){conversation}",
        command=command,
        kind=kind,
        agent_session_id=old.agent_session_id,
        resume_cmd=old.resume_cmd,
        cwd=old.typed_cwd or old.cwd,
    )


def _environments(files: SessionFiles, record: Record, extra: dict[str, str], *, at_terminal: bool) -> Environments:
    """Those that must change. A shell joins the login that brings it back."""
    changed = {}
    for name in (state.ENVIRONMENT, state.TYPED_ENVIRONMENT):
        env = saved = files.environment(name)
        if record.kind == "shell":
            env = login.adopt(files.folder, saved, defaults.environment({}), at_terminal=at_terminal)
        if (saved or name == state.ENVIRONMENT) and env | extra != saved:
            changed[name] = env | extra
    return changed


def _relaunch(
    files: SessionFiles, old: Record, environments: Environments, first: Status, launch: Callable[[], None]
) -> None:
    """If the program cannot be started, the session is left as it was, with a notice."""
    status, before = files.stored_status(), {name: files.environment(name) for name in environments}
    for name, env in environments.items():
        files.save_environment(env, name)
    files.ensure_token()
    files.save_status(first)
    try:
        launch()
    except KeeperDied:
        raise
    except (LaunchFailed, StorageError) as error:
        files.save_status(replace(status, notice=str(error)))
        files.save_record(old)
        for name, env in before.items():
            files.save_environment(env, name)
        raise
