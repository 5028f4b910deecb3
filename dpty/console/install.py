"""The systemd user unit, or launchd agent, that resumes lost sessions at boot or login."""

from __future__ import annotations

import os
import plistlib
import re
import sys
from pathlib import Path

from dpty.errors import Conflict
from dpty.store import config
from dpty.system import systemd

UNIT = "dpty.service"
_LABEL = "dpty.resume"
# -P: a ~/dpty folder must not shadow us. The network, or a project's disk, may come up minutes after we do.
_COMMAND = (sys.executable, "-P", "-m", "dpty", "resume", "--all", "--keep-trying", "300")
WITHOUT_MANAGER = "run sudo loginctl enable-linger $USER, or without systemd put dpty resume --all in cron's @reboot"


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
Type=simple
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
    # launchd throttles the processor and disk of any other type, and the sessions would inherit that.
    return plistlib.dumps(job | {"RunAtLoad": True, "AbandonProcessGroup": True, "ProcessType": "Interactive"}).decode()


def path() -> Path:
    """Where the service manager looks. One that is not running yet will not have this shell's XDG_CONFIG_HOME."""
    if sys.platform == "darwin":
        return Path.home() / f"Library/LaunchAgents/{_LABEL}.plist"
    return Path(systemd.unit_directory() or Path.home() / ".config/systemd/user", UNIT)


def written() -> list[Path]:
    """Every copy, including one where the manager does not look."""
    under_xdg = Path(config.xdg_directory("XDG_CONFIG_HOME", ".config"), "systemd/user", UNIT)
    return [each for each in dict.fromkeys([path(), under_xdg]) if each.exists()]


def text(home: str) -> str:
    env = {"DPTY_HOME": home, "XDG_CONFIG_HOME": config.xdg_directory("XDG_CONFIG_HOME", ".config")}
    return (plist_text if sys.platform == "darwin" else unit_text)(_COMMAND, env)


def install(home: str) -> list[str]:
    """Returns what to tell the user. Raises Conflict if nothing is going to run what it wrote."""
    target = path()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text(home), encoding="utf-8")
    if target.suffix == ".plist":
        return [f"Wrote {target}. Lost sessions will be resumed at each login."]
    for stray in written():
        if not stray.samefile(target):
            _remove(stray)
    # What `systemctl enable` would make, which also works with no manager running.
    link = _wants_link(target)
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target)
    # First, because it starts a manager for an account that was reached by su and has none.
    lingers = systemd.is_lingering() or systemd.ask("loginctl", "--no-ask-password", "enable-linger") is not None
    if systemd.ask("systemctl", "--user", "daemon-reload") is None:
        raise Conflict(f"wrote {target}, but no systemd user manager is there to run it; {WITHOUT_MANAGER}")
    if not systemd.is_enabled(UNIT):
        raise Conflict(f"wrote {target}, but systemd does not have it enabled; see systemctl --user status {UNIT}")
    done = f"Wrote and enabled {target}."
    if lingers:
        return [done, "Lingering is on, so sessions outlive logouts and are resumed at boot."]
    return [done, "Sessions are resumed at login. To outlive logouts too, run: sudo loginctl enable-linger $USER"]


def uninstall() -> str:
    if not (copies := written()):
        return "Nothing to remove: dpty install has not been run."
    for each in copies:
        _remove(each)
    systemd.ask("systemctl", "--user", "daemon-reload")
    return f"Removed {' and '.join(map(str, copies))}. Running sessions are untouched."


def _remove(unit: Path) -> None:
    unit.unlink(missing_ok=True)
    _wants_link(unit).unlink(missing_ok=True)


def _wants_link(unit: Path) -> Path:
    return unit.parent / "default.target.wants" / UNIT
