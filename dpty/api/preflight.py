"""Checks on what a session is about to run, made before anything is changed or stopped for it."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Sequence

from dpty import checks, limits
from dpty.errors import InvalidInput, LaunchFailed
from dpty.store.config import Config
from dpty.store.record import Record
from dpty.system.commands import check_directory, locate


def check_command(command: Sequence[str]) -> list[str]:
    if isinstance(command, str) or any("\0" in word for word in command):
        raise InvalidInput("a command must be a list of words with no NUL in them")
    if sum(map(len, command)) > 2 * limits.MIB:
        raise InvalidInput("the command is over 2 MiB; pass long text in a file")
    return [checks.check_storable("the command", word) for word in command]


def directory(path: str | None) -> str:
    try:
        here = os.environ.get("PWD", "")  # as the user sees it, symlinks and all
        if not path and os.path.isabs(here) and os.path.realpath(here) == os.getcwd():
            return here
        return check_directory(os.path.abspath(os.path.expanduser(path or ".")))
    except FileNotFoundError:
        raise LaunchFailed("the current directory no longer exists; choose another with -C") from None


def nearest_directory(path: str) -> str:
    """`path`, or the first of its parents that can be entered."""
    while not (os.path.isdir(path) and os.access(path, os.X_OK)) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def check_relaunch(record: Record, env: dict[str, str], settings: Config) -> None:
    """Raises LaunchFailed if the next launch is sure to fail."""
    argv = record.command
    template = record.resume_cmd or settings.get(record.kind, "resume_cmd")
    is_templated = template and record.launched and (record.agent_session_id or "{id}" not in template)
    if is_templated and not (record.typed_kind and record.kind == "shell"):  # a shell can return without its agent
        argv = checks.split_command("the resume command", template)
    executable = locate(argv, record.cwd, env)
    if os.access(executable, os.R_OK):
        with open(executable, "rb") as file:
            script = re.match(rb"#![ \t]*(/\S+)[ \t]*((?:\w[\w.-]*(?=\s))?)", file.read(256))
        if script:
            interpreter, argument = map(os.fsdecode, script.groups())
            locate([argument if argument and interpreter.endswith("/env") else interpreter], record.cwd, env)


def check_privacy(cwd: str) -> None:
    """macOS keeps ~/Documents and the like from a launchd job, and from every program that it starts."""
    try:
        os.scandir(cwd).close()
    except OSError as error:
        if error.errno == errno.EPERM:
            raise LaunchFailed(f"the system denies access to {cwd} from here; resume it from a terminal") from None
