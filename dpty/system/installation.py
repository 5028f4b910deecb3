"""This installation of dpty: how new it is, and how to start a keeper from it."""

from __future__ import annotations

import os
import re
import sys

import dpty

_PACKAGE = os.path.dirname(os.path.abspath(dpty.__file__))
_PASSED_ON = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PATH")
_OPTIONS = ("-I", "-S", "-Xutf8", "-Xno_debug_ranges")  # a traceback can do without its columns
# One heap, and no freed blocks held back for each thread: 0.2 MB less in a keeper.
_SPARING_MALLOC = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"


def stamp() -> tuple[float, ...]:
    """Greater for a later version, or for the same one installed later."""
    try:
        installed_at = os.stat(dpty.__file__).st_mtime
    except OSError:
        installed_at = 0
    return *map(int, re.findall(r"\d+", dpty.__version__)[:3]), installed_at


def keeper_command(session_id: str, role: str, *, pipe: bool) -> tuple[list[str], dict[str, str]]:
    """Its arguments and its environment."""
    script = os.path.join(_PACKAGE, "keeper", "start.py")
    import_path = [os.path.dirname(_PACKAGE), *(path for path in sys.path[1:] if os.path.isabs(path))]
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    env |= {"DPTY_IMPORT_PATH": os.pathsep.join(import_path), "GLIBC_TUNABLES": _SPARING_MALLOC}
    return [sys.executable, *_OPTIONS, script, session_id, "pipe" if pipe else "terminal", role], env
