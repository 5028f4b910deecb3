"""Leaving out what a follower says for the second time, when it starts over after a reboot of its host. No I/O."""

from __future__ import annotations

import json
from collections import Counter, deque

_MOST_BYTES = 16 * 1024 * 1024
_MOST_EVENTS = 200_000


class Log:
    """It must begin as it did before, which it may not after a crash, or once the journal has been trimmed."""

    def __init__(self) -> None:
        self._given: bytearray | None = bytearray()  # None once there is too much to keep
        self._at = 0

    @property
    def is_behind(self) -> bool:
        return self._at < len(self._given or b"")

    def start_over(self) -> bool:
        """False if it cannot."""
        self._at = 0
        return self._given is not None

    def new_in(self, data: bytes) -> bytes | None:
        """None if it is not what was given before."""
        if self._given is None:
            return data
        again = self._given[self._at : self._at + len(data)]
        if not data.startswith(again):
            return None
        self._given += (new := data[len(again) :])
        self._at += len(data)
        if self._at > _MOST_BYTES:
            self._given = None
        return new


class Events:
    """One to a line. They come in another order the second time, and without those of forgotten sessions."""

    is_behind = False

    def __init__(self) -> None:
        self._given: deque[int] = deque(maxlen=_MOST_EVENTS)
        self._expected, self._held = Counter[int](), b""

    def start_over(self) -> bool:
        self._expected, self._held = Counter(self._given), b""
        return True

    def new_in(self, data: bytes) -> bytes:
        *lines, self._held = (self._held + data).split(b"\n")
        new = []
        for line in lines:
            if self._expected[mark := _mark(line)]:
                self._expected[mark] -= 1
            else:
                self._given.append(mark)
                new.append(line + b"\n")
        if len(self._held) > _MOST_BYTES:  # it is no event, and must not fill our memory
            new.append(self._held)
            self._held = b""
        return b"".join(new)


def _mark(line: bytes) -> int:
    """Of a line of `dpty events` or of a call. The session's name is left out, since it may have been changed."""
    try:
        fields = json.loads(line)
        event = fields.get("item", fields)
        return hash((event["time"], event["session"], event["event"], event["reason"]))
    except (ValueError, RecursionError, AttributeError, KeyError, TypeError):
        return hash(tuple(line.split(b"  ", 2)[::2]))
