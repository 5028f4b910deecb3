"""Cutting a stream into lines of bounded length. No I/O."""

from __future__ import annotations

from dpty import limits

TOO_LONG = f"a line over the limit of {limits.INPUT_BYTES // limits.MIB} MiB"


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
