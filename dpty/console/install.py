"""The systemd user unit, or launchd agent, that resumes lost sessions at boot or login."""

from __future__ import annotations

import os
import plistlib
import re
import subprocess
import sys
from pathlib import Path

from dpty.store import config
from dpty.system import systemd

UNIT = "dpty.service"
_LABEL = "dpty.resume"
_COMMAND = (sys.executable, "-P", "-m", "dpty", "resume", "--all")  # -P: a ~/dpty folder must not shadow us


def unit_text(command: tuple[str, ...], env: dict[str, str]) -> str:
    def quoted(word: str) -> str:
        escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\x%02x" % match[0][0], os.fsencode(word))
        return f'"{escaped.decode().replace("%", "%%")}"'

    variables = " ".join(quoted(f"{name}={value}") for name, value in env.items())
    return f"""\
[Unit]
Description=Resume interrupted dpty sessions
Documentation=man:dpty-resume(1)

[Service]
Type=oneshot
RemainAfterExit=yes
Environment={variables}
ExecStart=:{" ".join(map(quoted, command))}
# Keepers move to scopes of their own. One that could not must still outlive this unit.
KillMode=process

[Install]
WantedBy=default.target
"""


def plist_text(command: tuple[str, ...], env: dict[str, str]) -> str:
    job = {"Label": _LABEL, "ProgramArguments": command, "EnvironmentVariables": env}
    return plistlib.dumps(job | {"RunAtLoad": True, "AbandonProcessGroup": True}).decode()


def path() -> Path:
    is_mac = sys.platform == "darwin"
    units = Path(config.xdg_directory("XDG_CONFIG_HOME", ".config"), "systemd/user")
    return Path.home() / f"Library/LaunchAgents/{_LABEL}.plist" if is_mac else units / UNIT


def text(home: str) -> str:
    env = {"DPTY_HOME": home, "XDG_CONFIG_HOME": config.xdg_directory("XDG_CONFIG_HOME", ".config")}
    return (plist_text if path().suffix == ".plist" else unit_text)(_COMMAND, env)


def install(home: str) -> list[str]:
    """Returns what to tell the user."""
    path().parent.mkdir(parents=True, exist_ok=True)
    path().write_text(text(home), encoding="utf-8")
    if path().suffix == ".plist":
        return [f"Wrote {path()}. Lost sessions will be resumed at each login."]
    # What `systemctl enable` would make, which also works with no manager running.
    _wants_link().parent.mkdir(exist_ok=True)
    _wants_link().unlink(missing_ok=True)
    _wants_link().symlink_to(path())
    done = f"Wrote and enabled {path()}."
    if not _succeeds("systemctl", "--user", "daemon-reload"):
        return [done, "No systemd user manager is running; without one, run dpty resume --all from cron's @reboot."]
    if systemd.is_lingering() or _succeeds("loginctl", "--no-ask-password", "enable-linger"):
        return [done, "Lingering is on, so sessions outlive logouts and are resumed at boot."]
    return [done, "Sessions are resumed at login. To outlive logouts too, run: sudo loginctl enable-linger $USER"]


def uninstall() -> str:
    if not path().exists():
        return "Nothing to remove: dpty install has not been run."
    path().unlink()
    if path().suffix != ".plist":
        _wants_link().unlink(missing_ok=True)
        _succeeds("systemctl", "--user", "daemon-reload")
    return f"Removed {path()}. Running sessions are untouched."


def _wants_link() -> Path:
    return path().parent / "default.target.wants" / UNIT


def _succeeds(*command: str) -> bool:
    env = os.environ | {"XDG_RUNTIME_DIR": systemd.runtime_directory() or ""}
    try:
        return subprocess.run(command, env=env, capture_output=True, timeout=30).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
