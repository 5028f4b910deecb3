"""The systemd user manager, where there is one."""

from __future__ import annotations

import os
import re


def runtime_directory() -> str | None:
    """Where this user's manager listens, if it runs."""
    candidates = (os.environ.get("XDG_RUNTIME_DIR"), f"/run/user/{os.geteuid()}")
    return next((path for path in candidates if path and os.access(f"{path}/systemd/private", os.W_OK)), None)


def is_lingering() -> bool:
    import pwd

    try:
        return os.path.exists(f"/var/lib/systemd/linger/{pwd.getpwuid(os.geteuid()).pw_name}")
    except KeyError:
        return False


def logout_kills_processes() -> bool:
    import subprocess

    login = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]
    try:
        asked = subprocess.run(["busctl", "get-property", *login, "KillUserProcesses"], capture_output=True, timeout=2)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b"true" in asked.stdout


def is_safer_in_login(cgroups: str) -> bool:
    """Without lingering, the manager and all its scopes end at the last logout, while logind by default
    lets a login's own processes run on."""
    in_login = re.search(r"/session-[^/]+\.scope$", cgroups, re.MULTILINE)
    return bool(in_login) and not is_lingering() and not logout_kills_processes()


def own_scope(session_id: str) -> list[str]:
    """Words to put before a command so that it outlives this login or service. Empty if they would not help."""
    if not runtime_directory():
        return []
    with open("/proc/self/cgroup") as cgroups:
        if is_safer_in_login(cgroups.read()):
            return []
    unit = f"dpty-{session_id}-{os.urandom(3).hex()}"
    return ["systemd-run", "--user", "--scope", "--quiet", "--collect", f"--unit={unit}", "--description=dpty session"]
