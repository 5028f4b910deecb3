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


def scope_commands(session_id: str) -> list[list[str]]:
    """Prefixes that make a command outlive this login or service, best first. Empty if they would not help."""
    if not runtime_directory():
        return []
    with open("/proc/self/cgroup") as cgroups:
        if is_safer_in_login(cgroups.read()):
            return []
    unit = f"dpty-{session_id}-{os.urandom(3).hex()}"
    scope = ["systemd-run", "--user", "--scope", "--quiet", "--collect", f"--unit={unit}", "--description=dpty session"]
    # By default, one process killed for want of memory ends its whole scope. Older managers refuse the setting.
    return [[*scope, "--property=OOMPolicy=continue"], scope]


def ask(*command: str) -> str | None:
    """What systemctl or loginctl prints, or None if it fails."""
    import subprocess

    env = os.environ | {"XDG_RUNTIME_DIR": runtime_directory() or ""}
    try:
        done = subprocess.run(command, env=env, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else os.fsdecode(done.stdout).strip()


def unit_directory() -> str | None:
    """Where the running manager reads the user's own units. It has its own idea of XDG_CONFIG_HOME."""
    import shlex

    paths = shlex.split(ask("systemctl", "--user", "show", "--property=UnitPath", "--value") or "")
    return next((path.removesuffix(".control") for path in paths if path.endswith("/systemd/user.control")), None)


def is_enabled(unit: str) -> bool:
    """Not `is-enabled`, which may look for itself, under our XDG_CONFIG_HOME rather than the manager's."""
    return ask("systemctl", "--user", "show", "--property=UnitFileState", "--value", unit) == "enabled"
