"""Frames between a client and a keeper, and the lines of pipe mode. No I/O.

A frame is two big-endian 32-bit lengths, a JSON object of the first length, and raw bytes of the
second. `messages` has what the objects may say.
"""

from __future__ import annotations

import json

from dpty import limits
from dpty.errors import Unreachable
from dpty.values import Any

Header = dict[str, Any]
_LENGTHS = 8
TOO_LONG = f"a line over the limit of {limits.INPUT_BYTES // limits.MIB} MiB"


class ProtocolError(Unreachable):
    """The other side sent something that is not a frame."""


def encode(header: Header, body: bytes = b"") -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    return b"".join((len(text).to_bytes(4), len(body).to_bytes(4), text, body))


class Decoder:
    def __init__(self, *, trusted: bool = True) -> None:
        self.trusted = trusted  # until then, only a greeting may be buffered
        self._buffer = bytearray()

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> tuple[Header, bytes] | None:
        buffer = self._buffer
        if len(buffer) < _LENGTHS:
            return None
        header_length, body_length = int.from_bytes(buffer[:4]), int.from_bytes(buffer[4:_LENGTHS])
        most = (limits.HEADER_BYTES, limits.INPUT_BYTES) if self.trusted else (limits.GREETING_BYTES, 0)
        if header_length > most[0] or body_length > most[1]:
            raise ProtocolError(f"a frame of {header_length + body_length} bytes is over the limit")
        body_start = _LENGTHS + header_length
        if len(buffer) < body_start + body_length:
            return None
        try:
            header = json.loads(buffer[_LENGTHS:body_start])
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict):
            raise ProtocolError("a frame's header is not a JSON object")
        body = bytes(memoryview(buffer)[body_start : body_start + body_length])
        del buffer[: body_start + body_length]
        return header, body


class LineSplitter:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0

    @property
    def is_mid_line(self) -> bool:
        return self._size > 0

    def feed(self, data: bytes, at: int) -> list[tuple[bytes | None, int]]:
        """Each finished line, or None for one over the limit, with the offset after its newline."""
        *ended, rest = data.split(b"\n")
        lines: list[tuple[bytes | None, int]] = []
        for piece in ended:
            at += len(piece) + 1
            fits = self._size + len(piece) < limits.INPUT_BYTES
            lines.append(((b"".join([*self._pieces, piece]) if self._size else piece) if fits else None, at))
            if self._size:
                self._pieces, self._size = [], 0
        self._size += len(rest)
        if self._size >= limits.INPUT_BYTES:
            self._pieces = []
        elif rest:
            self._pieces.append(rest)
        return lines
