"""How to start a keeper, left in a session's folder for a holder whose own command has stopped working."""

from __future__ import annotations

import os
import sys

from dpty.store.state import SessionFiles

NAME = "keeper-command"  # the holder has its own copy of this name, since it never changes
TAKE_OVER = "take-over"  # the last argument of a keeper that a holder starts


def as_words(argv: list[str], env: dict[str, str]) -> list[bytes]:
    """The environment, an empty word, and the arguments."""
    return [os.fsencode(word) for word in (*(f"{name}={value}" for name, value in env.items()), "", *argv)]


def own() -> tuple[list[str], dict[str, str]]:
    """For a keeper: the command that starts another like it."""
    return [sys.executable, *sys.orig_argv[1:-1], TAKE_OVER], dict(os.environ)


def make(files: SessionFiles, argv: list[str], env: dict[str, str]) -> None:
    files.folder.replace(NAME, b"\0".join(as_words(argv, env)))
