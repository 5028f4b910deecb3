"""Recognising an interactive shell."""

from __future__ import annotations

import os
import re
from itertools import pairwise

_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "fish", "ksh", "mksh", "csh", "tcsh", "nu", "elvish", "xonsh"}
_TAKES_VALUE = ("--rcfile", "--init-file", "-o", "+o", "-O", "+O", "-C", "--init-command")


def is_interactive(command: list[str]) -> bool:
    """A shell with neither a script nor `-c`."""
    if not command or os.path.basename(command[0]).lstrip("-") not in _SHELLS:
        return False
    words = [word for before, word in pairwise(command) if before not in _TAKES_VALUE]
    return all(word.startswith(("-", "+")) and not re.match(r"-[a-zA-Z]*c|--command", word) for word in words)
