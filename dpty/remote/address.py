"""`HOST:ID`, and what may be a HOST."""

from __future__ import annotations

import re

from dpty.errors import InvalidInput
from dpty.store import state, visit

# ssh may put a host's or user's name into a ProxyCommand, which a shell runs, so only what names really hold is let by.
_HOST = re.compile(r"(?!-|.*@-)[\w.@%+=,:/\[\]-]{1,255}")
_ADDRESS = re.compile(r"(ssh://[^:]+(?::\d+)?|(?:[^:@/]+@)*\[[^\]]+\]|[^:/]+):(.*)", re.DOTALL)


def check_host(host: str) -> str:
    if not _HOST.fullmatch(host):
        raise InvalidInput(f"{host[:80]!r} cannot be a host; give what ssh takes, such as box or me@box.example")
    return host


def split(reference: str) -> tuple[str, str] | None:
    """No I/O. As for scp, an IPv6 address goes in brackets. The ID may be empty."""
    match = _ADDRESS.fullmatch(reference)
    if not match or not _HOST.fullmatch(match[1]):
        return None
    return match[1] if match[1].startswith("ssh://") else re.sub(r"[\[\]]", "", match[1]), match[2]


def locate(home: str, reference: str) -> tuple[str | None, str]:
    """The host, or None for this machine, and the reference there. A local session with that exact name wins."""
    found = split(reference)
    if not found or (visit.is_remote and found[0] != visit.host) or reference in state.names(home).values():
        return None, reference
    return (None, found[1]) if visit.is_remote else found


def join(host: str | None, reference: str) -> str:
    if host and ":" in host and not host.startswith("ssh://"):
        user, at, address = host.rpartition("@")
        host = f"{user}{at}[{address}]"
    return f"{host}:{reference}" if host else reference
