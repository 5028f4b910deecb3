"""Asking our own ssh master for a session, as OpenSSH's PROTOCOL.mux describes.

A second ssh would do only this, after loading its libraries and reading its config. The master applies that config:
it forwards the agent and X11, and sends variables, only if it was told to.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from dpty.system import sockets

_HELLO, _VERSION, _NEW_SESSION, _EXITED = 1, 4, 0x10000002, 0x80000004
_NO_ESCAPE_CHARACTER = 0xFFFFFFFF
_SSH_FAILED = 255
_MOST_VARIABLE_BYTES = 4096  # a master takes no message over 256 KiB


class Session:
    """Like a process, it has the three streams that it is given. If the master has gone, it ends at once."""

    def __init__(self, master: sockets.Socket, command: str, streams: Sequence[int]) -> None:
        self._master, self._heard = master, b""
        variables = [each for each in map(b"=".join, os.environb.items()) if len(each) < _MOST_VARIABLE_BYTES]
        wants = _numbers(False, True, True, False)  # a terminal, X11, the agent, a subsystem
        request = _numbers(_NEW_SESSION, 0) + _strings(b"") + wants + _numbers(_NO_ESCAPE_CHARACTER)
        request += _strings(b"", command.encode(), *variables)
        try:
            sockets.send(master, _strings(_numbers(_HELLO, _VERSION), request))
            for fd in streams:
                sockets.send(master, b"\0", fd)
        except OSError:
            pass

    def status(self) -> int | None:
        """None while it runs."""
        while sockets.is_readable(self._master, 0):
            if not (data := sockets.receive(self._master)[0]):
                return int.from_bytes(self._heard[-4:]) if self._heard[-12:-8] == _numbers(_EXITED) else _SSH_FAILED
            self._heard = (self._heard + data)[-12:]
        return None

    def end(self, *, gently: bool) -> None:
        """The master sends on what it has read by now."""
        self._master.close()


def _numbers(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(4) for number in numbers)


def _strings(*strings: bytes) -> bytes:
    return b"".join(_numbers(len(string)) + string for string in strings)
