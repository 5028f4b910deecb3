"""Asking the user's shell what environment a login has."""

from __future__ import annotations

import os
import subprocess
import tempfile

_SECONDS = 10
_REPORT = 'exec /usr/bin/env -0 > "$DPTY_REPORT"'
_OF_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "DPTY_REPORT")


def environment() -> dict[str, str]:
    """Version managers are set up only in interactive shells, but a start-up file may never let one of those finish."""
    if os.environ.get("SHELL", "").endswith("csh"):  # it is a login shell only if it has no arguments
        return _ask()
    return _ask("-i", "-c") or _ask("-c") or _ask()  # a profile that ends in `exec zsh` loses all but its input


def _ask(*flags: str) -> dict[str, str]:
    shell, null = os.environ.get("SHELL") or "/bin/sh", subprocess.DEVNULL
    try:
        with tempfile.TemporaryDirectory() as folder:  # start-up files print, and what they start keeps a pipe open
            subprocess.run(
                [f"-{os.path.basename(shell)}", *flags, *[_REPORT] * bool(flags)],
                executable=shell,
                env=os.environ | {"DPTY_REPORT": f"{folder}/env"},
                input=b"" if flags else f"{_REPORT}\n".encode(),
                stdout=null,
                stderr=null,
                start_new_session=True,
                timeout=_SECONDS,
            )
            with open(f"{folder}/env", "rb") as report:
                pairs = [entry.partition("=") for entry in os.fsdecode(report.read()).split("\0")]
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return {name: value for name, _, value in pairs if name and name not in _OF_THE_SHELL}
