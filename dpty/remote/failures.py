"""Why ssh ended before dpty spoke: whether to try again, and what to tell the user."""

from __future__ import annotations

import json
import re
import shlex
from importlib import metadata
from urllib.parse import unquote, urlsplit, urlunsplit

import dpty
from dpty.errors import HostRefused, HostUnreachable
from dpty.remote.stream import STRAY_SHELL

MISSING = "dpty-is-missing"
_SSH_FAILED = 255
_REFUSALS = (
    (
        r"Host key for \S+ has changed|REMOTE HOST IDENTIFICATION HAS CHANGED",
        "its host key has changed; run ssh {host} to read why that matters",
    ),
    (r"Host key verification failed", "its host key is not known; run ssh {host} once to check it"),
    (
        r"Permission denied \(|Permission denied, |Too many authentication failures|Authentication failed",
        "the login was refused ({line}); see whether ssh {host} works, or load your key with ssh-add",
    ),
    (
        r"Bad configuration option|bad configuration options|Bad owner or permissions|Unable to negotiate"
        r"|contains invalid characters|Can't open user config",
        "{line}; mend that until ssh {host} works",
    ),
)


def explain(host: str, status: int, said: str) -> HostRefused | HostUnreachable:
    """`said` is ssh's stderr. What is not known to need a person is taken to pass, as a network's troubles do."""
    lines = [line.strip()[:300].rstrip(".") for line in said.splitlines() if line.strip()]
    last, quoted = lines[-1] if lines else f"ssh ended with status {status}", shlex.quote(host)
    if MISSING in lines:
        return HostRefused(f"{host}: dpty is not installed there; run {installation(host)}")
    if STRAY_SHELL in said:
        return HostRefused(f"{host}: its start-up files start another shell; have them do so only when interactive")
    if status == 2 and re.search(r"No such option\W+--remote", said):
        return too_old(host)
    if 0 <= status < _SSH_FAILED:
        return HostRefused(f"{host}: dpty did not start there ({last}); see whether ssh {quoted} dpty --version works")
    for pattern, advice in _REFUSALS:
        if line := next((line for line in lines if re.search(pattern, line)), None):
            return HostRefused(f"{host}: {advice.format(host=quoted, line=line)}")
    if not lines:  # as with LogLevel QUIET
        return HostUnreachable(f"{host}: {last}; run ssh -v {quoted} to see why")
    return HostUnreachable(f"{host}: {last.removeprefix('ssh: ')}; see whether ssh {quoted} works")


def too_old(host: str) -> HostRefused:
    return HostRefused(f"{host}: its dpty is older than this one, {dpty.__version__}; run {installation(host)}")


def installation(host: str) -> str:
    """A command line that installs dpty there from wherever this one came."""
    try:
        origin = json.loads(metadata.distribution("dpty").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    url, install = urlsplit(origin.get("url", "")), f"ssh {shlex.quote(host)} pipx install --force"
    if url.scheme != "file":
        source = urlunsplit(url) or f"dpty=={dpty.__version__}"
        if vcs := origin.get("vcs_info"):
            source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
        return f"{install} {shlex.quote(source)}"
    path = unquote(url.path)
    if "archive_info" in origin:
        name = shlex.quote(path.rpartition("/")[2])
        return f"ssh {shlex.quote(host)} {shlex.quote(f'cat > {name}')} < {shlex.quote(path)} && {install} ./{name}"
    unpack = "mkdir -p dpty-source && tar -xzC dpty-source && pipx install --force ./dpty-source"
    pack = f"tar -czC {shlex.quote(path)} --exclude .venv --exclude .git ."
    return f"{pack} | ssh {shlex.quote(host)} {shlex.quote(unpack)}"
