"""Telling the shell that we started from a program that `exec` has put in its place, under the same pid."""

from __future__ import annotations

from dpty.shells import lines
from dpty.system.processes import Process


def is_replaced(shell: Process, session_id: str) -> bool:
    """Ours was started with its script's folder in an argument or a variable, and passes neither on."""
    argv, env, folder = shell.argv(), shell.environ(), f"/{session_id}/{lines.FOLDER}"
    return bool(argv and env) and not any(folder in word for word in (*argv, *env.values()))
