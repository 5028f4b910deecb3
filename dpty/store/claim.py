"""Which machine runs a session.

A keeper's lock says whether it is alive, but a second machine that mounts the same home may not see that lock. It would
take every session for lost. So whoever starts a keeper notes where, and other machines leave that session alone.
"""

from __future__ import annotations

import json
import os

from dpty.system import machine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.system.folder import Folder

NAME = "machine"


def stake(session: Folder, lock: int) -> None:
    claim = {"host": os.uname().nodename, "id": machine.identity(), "boot": machine.boot()}
    session.replace(NAME, json.dumps(claim | {"lock": _place(os.fstat(lock))}).encode() + b"\n")


def other_host(session: Folder, lock: os.stat_result | None, keeper_pid: int | None) -> str | None:
    """The name of the machine that last started the session, unless that is this one or its lock can be believed."""
    try:
        claim = json.loads(session.read(NAME))
        host, its_id, its_boot, its_lock = (claim[key] for key in ("host", "id", "boot", "lock"))
    except (ValueError, TypeError, KeyError):
        return None
    is_same_kernel = bool(its_boot) and its_boot == machine.boot()
    if is_same_kernel and lock and its_lock == _place(lock):
        return None
    if its_id != machine.identity() and (its_id or host != os.uname().nodename):
        return str(host)
    if is_same_kernel and host != os.uname().nodename:  # two containers of one image, each with a mount of its own
        from dpty.system.processes import Process  # which on macOS is too slow a load for every command

        return (
            str(host) if os.path.basename(session.path) in " ".join(Process(keeper_pid or 0).argv()).split() else None
        )
    return None


def _place(facts: os.stat_result) -> list[int]:
    return [facts.st_dev, facts.st_ino]
