"""Telling this machine, and this boot of it, from others. Each answer is empty where the system has none."""

import sys


def identity() -> str:
    """Not the host name, which a laptop changes with its network and a container at each start."""
    if sys.platform == "darwin":
        from dpty.system import darwin

        return darwin.machine_id()
    return _read("/etc/machine-id")


def boot() -> str:
    """Containers share their host's."""
    return _read("/proc/sys/kernel/random/boot_id")


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""
