"""The output that a remote terminal has yet to acknowledge, and how much of it may be on its way. No I/O.

ssh and TCP would queue megabytes, all of which the answer to Ctrl-C would have to follow. So the window grows only
while acknowledgements come about as fast as they ever have, and shrinks when they show that a queue is building.
"""

from __future__ import annotations

import re
import zlib
from collections import deque

from dpty.limits import MIB
from dpty.remote import wire
from dpty.screen.queries import QueryFilter
from dpty.screen.stand_ins import whole_characters

_LEAST_WINDOW, _FIRST_WINDOW, _MOST_WINDOW = 4096, 16 * 1024, 2 * MIB
# More than this would only wait in ssh, which copies all that it holds whenever its buffer grows.
_AMPLE_WINDOW, _FASTEST_RATE = 256 * 1024, 64 * MIB
_FAST_RATE = 4 * MIB  # a second; on a faster link, compressing costs more than it saves
_QUEUE_SECONDS, _FRAME_SECONDS = 0.05, 0.004
_WORTH_PACKING_BYTES = 512
_LONGEST_HELD_BYTES = 2048
HOLD_SECONDS = 0.02  # for the rest of a sequence or character
_UNFINISHED_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|[]P_^X][^\a\x1b]*\x1b?|[ -/]*)\Z")
_STRING_OR_BELL = re.compile(rb"\x1b[]P_^X][^\a\x1b]*(?:\a|\x1b\\|\Z)|\a")
_DRAWS = re.compile(rb"\x1b\](?:[0-2478]|1[012]|1[01]\d|133)(?!\d)")  # titles, colours, links and prompts
_REST_OF_STRING = re.compile(rb"\A[^\a\x1b]*(?:\a|\x1b\\)?")


class Backlog:
    def __init__(self, at: int, data: bytes, round_trip: float) -> None:
        self.at, self.data = at, bytearray(data)  # from the first byte that has not been acknowledged
        self._sent = 0  # of those
        self._flight: deque[tuple[int, int, float]] = deque()  # each frame's end, size on the wire, and time
        self._flying, self.window, self._best = 0, _FIRST_WINDOW, round_trip
        self._is_pressed = False  # output has had to wait for the window
        self.held_since: float | None = None

    @property
    def unsent(self) -> int:
        return len(self.data) - self._sent

    @property
    def room(self) -> int:
        """How much more is worth reading now."""
        self._is_pressed |= self._flying >= self.window
        return 0 if self._flying >= self.window else max(0, self._most - self.unsent)

    @property
    def _most(self) -> int:
        """In one frame: little enough that its own time on the wire is not taken for a queue."""
        share = max(1 / 8, _FRAME_SECONDS / max(self._best, _FRAME_SECONDS))
        return min(int(self.window * share) + wire.TIMED_BYTES, wire.MOST_OUTPUT_BYTES)

    def take(self, now: float) -> tuple[bytes, bool] | None:
        """The next frame's body, and whether it is compressed."""
        if not self.unsent or self._flying >= self.window:
            return None
        body = bytes(self.data[self._sent : self._sent + self._most])
        if whole := whole_length(body):
            body = body[:whole]
        elif now < (since := self.held_since or now) + HOLD_SECONDS:
            self.held_since = since
            return None
        self._sent, self.held_since = self._sent + len(body), None
        if is_packed := len(body) >= _WORTH_PACKING_BYTES and self.window < self._best * _FAST_RATE:
            body = zlib.compress(body, 1)
        self._flight.append((self.at + self._sent, len(body), now))
        self._flying += len(body)
        return body, is_packed

    def acknowledge(self, received: int, now: float, *, is_prompt: bool) -> None:
        count = max(0, min(received - self.at, self._sent))
        del self.data[:count]
        self.at, self._sent = self.at + count, self._sent - count
        landed, took = 0, 0.0
        while self._flight and self._flight[0][0] <= self.at:
            _, size, sent_at = self._flight.popleft()
            landed, took = landed + size, now - sent_at
        self._flying -= landed
        if landed and is_prompt:
            self._best = min(self._best, took)
            if took > self._best + _QUEUE_SECONDS:
                self.window = max(_LEAST_WINDOW, self.window - landed // 2)
            elif self._is_pressed:
                most = min(_MOST_WINDOW, _AMPLE_WINDOW + int(self._best * _FASTEST_RATE))
                self.window = min(most, self.window + landed // 2)
        self._is_pressed &= bool(self._flight)


def whole_length(data: bytes) -> int:
    """Without a last sequence or character that is unfinished."""
    start = max(0, len(data) - _LONGEST_HELD_BYTES)
    last = data.rfind(b"\x1b", start, len(data) - 1)  # not the very last byte, which may begin a string's terminator
    unfinished = _UNFINISHED_SEQUENCE.search(data, last if last >= 0 else len(data) - 1)
    return unfinished.start() if unfinished else len(data) - len(whole_characters(data[-3:])[1])


def only_drawing(late: bytes, *, is_in_string: bool) -> bytes:
    """Output that an outage has delayed, without the queries, clipboard writes, bells and the like, which are stale."""
    late = _REST_OF_STRING.sub(b"", late) if is_in_string else late
    return _STRING_OR_BELL.sub(lambda found: found[0] if _DRAWS.match(found[0]) else b"", QueryFilter().feed(late))
