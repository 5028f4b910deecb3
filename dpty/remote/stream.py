"""One end of a conversation that outlasts its connections. No I/O.

Frames are numbered, and kept until the other end says that it has them. On a new connection all that are kept are
sent again, and the other end drops those that it has had.
"""

from __future__ import annotations

import json
from collections import deque

from dpty import protocol

BEAT_SECONDS = 1.0  # how often the far end speaks when it has nothing to say
PIECE_BYTES = 64 * 1024
_WINDOW_BYTES = 2 * 1024 * 1024
_HELLO_BYTES = ord("n")  # its length comes first, and must be no quote or bracket to a shell

# The kinds of frame. An empty INPUT is the end of it. HELLO, BYE and RECEIPT belong to one connection.
HELLO, BYE, RECEIPT, LOST = "hello", "bye", "receipt", "lost"
START, INPUT, OUTPUT, ERRORS, EXIT = "start", "input", "output", "errors", "exit"

STRAY_SHELL = "dpty-met-a-shell"


def hello(job: str, *, is_new: bool) -> bytes:
    """It goes ahead of dpty's greeting, so a shell that the host's start-up files have started would run what follows.

    The two values on lines of their own are for that shell: an unknown command, which it names, and its end.
    """
    rest = json.dumps({"kind": HELLO, "job": job, "new": is_new})[1:]
    text = f'{{"a":\n"{STRAY_SHELL}"\n,"b":\n"exit"\n,{rest}'.encode().ljust(_HELLO_BYTES)
    return len(text).to_bytes(4) + bytes(4) + text


class Stream:
    def __init__(self) -> None:
        self.unsent = bytearray()  # for the present connection
        self.received = 0
        self._kept: deque[bytes] = deque()
        self._kept_bytes = self._sent = 0
        self._decoder = protocol.Decoder()

    @property
    def has_room(self) -> bool:
        return self._kept_bytes < _WINDOW_BYTES

    def send(self, kind: str, body: bytes = b"") -> None:
        self._sent += 1
        frame = protocol.encode({"kind": kind, "number": self._sent}, body)
        self._kept.append(frame)
        self._kept_bytes += len(frame)
        self.unsent += frame

    def send_receipt(self) -> None:
        self.unsent += protocol.encode({"kind": RECEIPT, "upto": self.received})

    def start_over(self) -> None:
        """For a new connection."""
        self.unsent, self._decoder = bytearray().join(self._kept), protocol.Decoder()

    def receive(self, data: bytes) -> list[tuple[str, bytes]]:
        """The kind and body of each frame that is new. Raises ProtocolError."""
        self._decoder.feed(data)
        found = []
        while frame := self._decoder.next():
            kind, number, upto = (frame[0].get(key) for key in ("kind", "number", "upto"))
            if not isinstance(kind, str) or not (isinstance(number, int | None) and isinstance(upto, int | None)):
                raise protocol.ProtocolError("a frame of no known kind")
            if upto is not None:
                while self._kept and self._sent - len(self._kept) < upto:
                    self._kept_bytes -= len(self._kept.popleft())
            elif number is None or number == self.received + 1:
                self.received = number or self.received
                found.append((kind, frame[1]))
            elif number > self.received:
                raise protocol.ProtocolError("a frame is missing")
        return found
