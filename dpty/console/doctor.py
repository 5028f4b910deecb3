"""`dpty doctor`: what would lose sessions on this machine, and how to mend it. It changes nothing."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from dpty import messages
from dpty.agents import AGENTS
from dpty.agents.base import Agent
from dpty.api import catalogue, preflight, recovery
from dpty.api.client import Client
from dpty.api.connection import connect
from dpty.api.results import SessionInfo
from dpty.console import host_doctor, install
from dpty.console.host_doctor import ADVICE, OK, Findings
from dpty.console.host_doctor import FAULT as FAULT
from dpty.errors import DptyError, LaunchFailed
from dpty.limits import MIB
from dpty.store import config, crash_log, state, visit
from dpty.system import systemd
from dpty.system.folder import Folder


def examine(client: Client) -> Findings:
    checks: list[Callable[[Client], Findings]] = [
        _config,
        _storage,
        _start_up,
        _logout,
        _keychain,
        _sessions,
        _exposure,
        _bugs,
        _agents,
    ]
    if visit.is_remote:
        yield from host_doctor.arrival()
        visit.adopt_login()
    for check in checks:
        try:
            yield from check(client)
        except (DptyError, OSError) as error:
            yield FAULT, str(error)


def _config(_client: Client) -> Findings:
    config.load()
    yield OK, f"config: {config.path()}" + ("" if os.path.exists(config.path()) else " is absent, so defaults apply")


def _storage(client: Client) -> Findings:
    state.session_ids(client.home)  # raises if it is unsafe
    home = Path(client.home).resolve()
    existing = next(path for path in (home, *home.parents) if path.exists())
    mounts = [mount for mount in psutil.disk_partitions(all=True) if existing.is_relative_to(mount.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    free = shutil.disk_usage(existing).free // MIB
    if not os.access(existing, os.W_OK):
        yield FAULT, f"state: {existing} cannot be written; mend its permissions or mount it read-write"
    elif free < 100:
        yield FAULT, f"state: only {free} MiB are free for {home}; make room, or run dpty forget --ended"
    elif kind in ("tmpfs", "ramfs") or home.is_relative_to("/tmp"):
        yield ADVICE, f"state: {home} may be emptied at a reboot; set DPTY_HOME to a lasting place"
    elif kind.startswith(("nfs", "cifs", "smb")):
        yield ADVICE, f"state: {home} is on {kind}; give each machine a local DPTY_HOME"
    else:
        yield OK, f"state: {home} is private, with {free // 1024} GiB free"


def _start_up(client: Client) -> Findings:
    path, copies = install.path(), install.written()
    is_unit = path.name == install.UNIT
    if not copies:
        yield ADVICE, "reboot: nothing resumes sessions by itself; run dpty install, or dpty resume --all after one"
    elif is_unit and not systemd.unit_directory():
        yield FAULT, f"reboot: no systemd user manager is there to run {copies[0]}; {install.WITHOUT_MANAGER}"
    elif path not in copies or (is_unit and not systemd.is_enabled(install.UNIT)):
        yield FAULT, f"reboot: systemd does not have {copies[0]} enabled; run dpty install again"
    elif path.read_text(errors="replace") != install.text(client.home):
        yield FAULT, f"reboot: {path} is for another version, dpty or state directory; run dpty install again"
    else:
        yield OK, f"reboot: {path} resumes lost sessions"


def _logout(_client: Client) -> Findings:
    mend = "run loginctl enable-linger"
    if not systemd.runtime_directory():
        yield OK, "logout: there is no systemd user manager, so keepers stay with whatever starts them"
    elif systemd.is_lingering():
        yield OK, "logout: lingering is on"
    elif systemd.logout_kills_processes():
        yield FAULT, f"logout: lingering is off and logind ends all your processes at the last one; {mend}"
    else:
        yield ADVICE, f"logout: lingering is off, so sessions started from a desktop or service end with it; {mend}"


def _keychain(_client: Client) -> Findings:
    """On macOS, a program started outside the desktop's session finds the login keychain locked."""
    if shutil.which("launchctl"):
        context = subprocess.run(["launchctl", "managername"], capture_output=True, text=True).stdout.strip()
        if context == "Aqua":
            yield OK, "keychain: sessions started here belong to the desktop login"
        else:
            yield ADVICE, "keychain: agents started here may find it locked; run security unlock-keychain first"


def _sessions(client: Client) -> Findings:
    infos = client.list()
    with ThreadPoolExecutor(16) as pool:
        faults = [*zip(infos, pool.map(lambda info: _fault_in(client, info), infos), strict=True)]
    yield from ((FAULT, f"session {info.name}: {fault}") for info, fault in faults if fault)
    yield from _lost(client, [info for info, fault in faults if info.status == "lost" and not fault])
    if old := [info.name for info in infos if info.status == "running" and info.keeper_pid and not info.holder_pid]:
        yield (
            ADVICE,
            f"sessions: dpty 0.2.0 started {', '.join(old)}; each needs one dpty restart to outlive its keeper",
        )
    yield OK, f"sessions: {sum(info.status == 'running' for info in infos)} of {len(infos)} running"


def _lost(client: Client, infos: list[SessionInfo]) -> Findings:
    settings, resumable = config.load(), 0
    for info in infos:
        if reason := recovery.reason_to_skip(state.SessionFiles(client.home, info.id), settings):
            yield ADVICE, f"session {info.name}: not resumed with the rest: {reason}"
        else:
            resumable += 1
    if resumable:
        yield ADVICE, f"sessions: {resumable} interrupted; run dpty resume --all"


def _exposure(client: Client) -> Findings:
    """An agent may usually write below its directory without asking, and these files say what dpty runs."""
    places = {"the state directory": client.home, "the config file": config.path()}
    for info in catalogue.select(client.home, lambda status: status.state in ("running", "lost")):
        if info.kind in AGENTS:
            record = state.SessionFiles(client.home, info.id).record()
            cwd = Path(record.typed_cwd or record.cwd).resolve()
            if exposed := [what for what, path in places.items() if Path(path).resolve().is_relative_to(cwd)]:
                danger = f"{info.kind} works in {cwd}, which holds {' and '.join(exposed)}"
                mend = "so it could change what dpty runs at boot; start it in a project's own directory"
                yield ADVICE, f"session {info.name}: {danger}, {mend}"


def _fault_in(client: Client, info: SessionInfo) -> str | None:
    """A live keeper is asked, because a fault may be the reason that its status is out of date."""
    if not info.command or info.status not in ("running", "lost"):
        return None if info.command else info.problem
    try:
        files = state.SessionFiles(client.home, info.id)
        if (info.keeper_pid or not info.holder_pid) and (connection := connect(files, upgrade=False)):  # wake nobody
            with connection:
                if problem := connection.ask(messages.Status()).status.get("problem"):
                    return str(problem)
        if not files.other_host():
            preflight.check_relaunch(files.record(), files.environment(), config.load())
    except LaunchFailed as error:
        return f"it could not be resumed: {error}"
    except (DptyError, OSError) as error:
        return str(error)
    return None


def _bugs(client: Client) -> Findings:
    folders = [Folder(client.home)] if os.path.isdir(client.home) else []
    for session_id in state.session_ids(client.home):
        with contextlib.suppress(DptyError, OSError):  # `_sessions` has reported it
            folders.append(state.SessionFiles(client.home, session_id).folder)
    for path in (path for folder in folders for path in crash_log.written(folder)):
        yield ADVICE, f"bugs: dpty hit one of its own; please report the traceback in {path}, then delete that"


def _agents(_client: Client) -> Findings:
    with ThreadPoolExecutor(4) as pool:
        yield from pool.map(_agent, [agent for agent in AGENTS.values() if shutil.which(agent.executables[0])])
    if os.environ.get("CLAUDE_CODE_SKIP_PROMPT_HISTORY"):
        yield FAULT, "claude: CLAUDE_CODE_SKIP_PROMPT_HISTORY stops it saving conversations; unset that"


def _agent(agent: Agent) -> tuple[str, str]:
    try:
        said = subprocess.run([agent.executables[0], "--version"], capture_output=True, input=b"", timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = b""
    found = re.search(r"\d+(\.\d+)+", said.decode(errors="replace"))
    if not found:
        return ADVICE, f"{agent.name}: it did not give its version; check that it runs"
    if not agent.tested_version:
        return ADVICE, f"{agent.name} {found[0]}: dpty follows its docs only; try dpty restart before relying on it"
    if [*map(int, found[0].split("."))] < [*map(int, agent.tested_version.split("."))]:
        return (
            ADVICE,
            f"{agent.name} {found[0]}: older than {agent.tested_version}, which dpty is tested with; upgrade it",
        )
    return OK, f"{agent.name} {found[0]} (tested with {agent.tested_version})"
