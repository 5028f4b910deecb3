"""What a terminal's client and its bridge on another host say to each other. No I/O.

The bridge says `Ready`, and the client begins or resumes a visit with `Hello`. Keys and output are counted from the
start of the visit, through any number of connections, so that each side sends again just what the other lacks. The
bridge says `Ready` again whenever it has let go of the session. Fields are only added, with defaults.
"""

from dpty import protocol
from dpty.values import Any, Frozen, build

KNOCK = b"\n"  # may come before the first frame: that ssh takes it shows a shared connection to be alive
BEAT_SECONDS = 0.7  # neither side is quiet for longer
MOST_OUTPUT_BYTES = 128 * 1024  # in one frame
TIMED_BYTES = 1024  # this much output is acknowledged at once, which tells the bridge how the link is doing
# What describes the user's terminal to a program that is started for it.
TERMINAL_VARIABLES = ("TERM", "COLORTERM", "COLORFGBG", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "LC_TERMINAL")

# From the client


class Hello(Frozen):
    visit: str  # random, and the same on each connection
    serial: int  # how many have been sent before it
    how: dict[str, Any]  # the fields of a `Switch`
    terminal: str  # its name among the session's places
    size: tuple[int, int, int, int] | None = None
    env: dict[str, str] | None = None
    erase_key: int | None = None
    detach_key: str = "none"  # for a watcher to be told of
    received: int = 0
    typed: int = 0
    is_unasked: bool = False  # so it replaces nobody, and starts nothing that is unsafe to run again
    is_in_string: bool = False  # the output so far stops inside an image or the like
    is_spoiled: bool = False  # something else has been written to the terminal since
    level_at: int | None = None  # the last that an `Output` gave


class Keys(Frozen):
    at: int


class Got(Frozen):
    received: int
    is_prompt: bool = False


class Size(Frozen):
    size: tuple[int, int, int, int]


class Leave(Frozen):
    pass


class Done(Frozen):
    """`Ended` has arrived."""


# From the bridge


class Ready(Frozen):
    pass


class Found(Frozen):
    session: str
    name: str
    kind: str
    terminal: str


class Output(Frozen):
    """The body ends between sequences and characters, unless one is very long or was left unfinished."""

    typed: int
    is_packed: bool = False
    level_at: int | None = None  # the host's time, if no more output was waiting then


class Ended(Frozen):
    """Follows the last of the output."""

    farewell: dict[str, Any] | None = None
    status: int = 0
    message: str = ""
    error: str | None = None  # the name of a class in `errors`


_KINDS: dict[str, type] = {
    kind.__name__: kind for kind in (Hello, Keys, Got, Size, Leave, Done, Ready, Found, Output, Ended)
}


def encode(message: Frozen, body: bytes = b"") -> bytes:
    return protocol.encode({"is": type(message).__name__} | vars(message), body)


class Decoder:
    def __init__(self) -> None:
        self._frames = protocol.Decoder()
        self._has_begun = False

    def feed(self, data: bytes) -> None:
        data = data if self._has_begun else data.lstrip(b"\r" + KNOCK)  # sshd's terminal may have echoed it
        self._has_begun |= bool(data)
        self._frames.feed(data)

    def next(self) -> tuple[Frozen, bytes] | None:
        """Skips kinds that a later release has added. Raises ProtocolError."""
        while frame := self._frames.next():
            if kind := _KINDS.get(str(frame[0].get("is"))):
                try:
                    return build(kind, frame[0]), frame[1]
                except ValueError as error:
                    raise protocol.ProtocolError(f"a frame has a {error}") from None
        return None
