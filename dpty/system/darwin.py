"""What macOS needs that neither Python nor psutil offers. Written from Apple's headers; it has not been run."""

import ctypes
import os
import struct

_system = ctypes.CDLL(None)
_CTL_KERN, _KERN_PROC, _KERN_PROC_PID = 1, 14, 1
_TASK_BOOTSTRAP_PORT = 4
# In `struct kinfo_proc` of <sys/sysctl.h>, on both 64-bit architectures: its size, and each field's format and offset.
_KINFO_BYTES = 648
_START_TIME, _STATE, _SIGNALS, _FOREGROUND = ("qi", 0), ("b", 36), ("II", 232), ("i", 576)
_PROC_PIDFDVNODEPATHINFO, _FD_INFO_BYTES, _PATH_BYTES = 2, 1200, 1024  # <sys/proc_info.h>; the path comes last
_SZOMB = 5
_MOST_CHILDREN = 4096


def outlive_login() -> None:
    """Move from the login's Mach bootstrap namespace to the user's, which a logout does not take away.

    User look-up and DNS are reached through it. Children inherit the move. If a step fails, the process stays put.
    """
    current, task = (ctypes.c_uint.in_dll(_system, name) for name in ("bootstrap_port", "mach_task_self_"))
    root, users = ctypes.c_uint(), ctypes.c_uint()
    has_failed = (
        _system.bootstrap_get_root(current, ctypes.byref(root))
        or _system.bootstrap_look_up_per_user(root, None, os.getuid(), ctypes.byref(users))
        or _system.task_set_special_port(task, _TASK_BOOTSTRAP_PORT, users)
    )
    if not has_failed:
        _system.mach_port_deallocate(task, current)
        current.value = users.value


def machine_id() -> str:
    uuid, patience = ctypes.create_string_buffer(16), (ctypes.c_long * 2)(1, 0)
    return "" if _system.gethostuuid(uuid, patience) else uuid.raw.hex()


def _field(pid: int, layout: str, offset: int) -> tuple[int, ...]:
    """Zeros for a process that has gone."""
    name = (ctypes.c_int * 4)(_CTL_KERN, _KERN_PROC, _KERN_PROC_PID, pid)
    facts, size = ctypes.create_string_buffer(_KINFO_BYTES), ctypes.c_size_t(_KINFO_BYTES)
    _system.sysctl(name, len(name), facts, ctypes.byref(size), None, ctypes.c_size_t(0))
    return struct.unpack_from(layout, facts.raw, offset)


def identity(pid: int) -> str | None:
    """From the start time as the kernel noted it. psutil's is shifted whenever the clock is set."""
    (seconds, microseconds), (state,) = _field(pid, *_START_TIME), _field(pid, *_STATE)
    return f"{pid}:{seconds + microseconds / 1e6}" if seconds and state != _SZOMB else None


def signal_masks(pid: int) -> tuple[int, int]:
    ignored, caught = _field(pid, *_SIGNALS)
    return ignored, caught


def foreground(pid: int) -> int:
    return _field(pid, *_FOREGROUND)[0]


def children(pid: int) -> list[int]:
    found = (ctypes.c_int * _MOST_CHILDREN)()
    count = _system.proc_listchildpids(pid, found, ctypes.sizeof(found))
    return list(found[: max(0, count)])


def output(pid: int) -> str | None:
    facts = ctypes.create_string_buffer(_FD_INFO_BYTES)
    _system.proc_pidfdinfo(pid, 1, _PROC_PIDFDVNODEPATHINFO, facts, _FD_INFO_BYTES)
    return os.fsdecode(facts.raw[-_PATH_BYTES:].partition(b"\0")[0]) or None
