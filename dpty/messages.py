"""Everything that a client and a keeper say to each other, as the header of a frame. No I/O.

Keepers outlive upgrades, so the protocol only grows: a field is added with a default, and unknown fields are ignored.
To keep a new flag from being ignored in silence, a keeper's greeting lists each request and field that it knows, and a
client refuses to send it anything else.
"""

from dpty import errors
from dpty.errors import DptyError, InvalidInput
from dpty.values import Any, Frozen, Generic, TypeVar, build

VERSION = 1
Reply = TypeVar("Reply")


# The greeting


class Hello(Frozen):
    version: int = VERSION
    token: str = ""


class Welcome(Frozen):
    version: int = VERSION
    installation: tuple[float, ...] = ()  # greater for a newer one
    # The default is what a keeper of 0.2.0, which sends no list, understands.
    features: tuple[str, ...] = (
        *("status", "resize", "leave", "detach", "release", "stop", "stop.timeout"),
        *("attach", "attach.read_only", "attach.detach_key", "attach.settings", "attach.tty"),
        *("follow", "follow.output", "follow.hold", "follow.screen", "follow.drive"),
        *("send", "send.text", "send.enter", "send.keys", "send.quiet"),
        *("screen", "screen.scrollback", "screen.ansi", "screen.unwrap"),
        *("set", "set.fields", "tag", "tag.id", "hook", "hook.payload"),
        *("answer", "answer.id", "answer.allow", "answer.why"),
    )


# What a keeper sends


class Done(Frozen):
    pass


class Refusal(Frozen):
    """May come in place of any reply."""

    error: str  # the name of a class in `errors`
    message: str

    @staticmethod
    def of(error: DptyError) -> "Refusal":
        public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return Refusal(error=public.__name__, message=str(error))

    def exception(self) -> DptyError:
        return errors.by_name(self.error)(self.message)


class Report(Frozen):
    status: dict[str, Any]  # the fields of `record.Status`


class Detached(Frozen):
    was_attached: bool


class HookAnswer(Frozen):
    answer: str = ""  # what the hook must print


class Text(Frozen):
    more: bool = False  # this frame's body is a piece of it, and another frame follows


class Following(Frozen):
    at: int  # the journal's offset from which output will be sent
    screen: str | None = None
    requests: tuple[tuple[int, str], ...] = ()  # in pipe mode, each open request's line and the offset after it
    input_at: int | None = None  # the offset at the last `send` or Enter, or else at the program's start
    full_screen: bool = False
    since_input: str | None = None  # with no journal, the output from `input_at` if it is short, in Latin-1


class Given(Frozen):
    """The shell is being given a line. Its marks in the output from this offset on tell what comes of it."""

    at: int
    count: int  # of the prompt
    is_typed: bool = False  # so no mark will say that it was taken


class Output(Frozen):
    """To a follower: the body is output that starts at this offset, or there is a mark at it."""

    at: int
    size: tuple[int, int] | None = None
    restart: str | None = None


class Doing(Frozen):
    """To a follower: the agent's activity has changed."""

    at: int
    activity: str | None


class Farewell(Frozen):
    """The last word to a terminal or a follower."""

    end: str  # detached, replaced, switched, or the status of the session
    exit_code: int | None = None
    at: int = 0
    restored: bool = False  # the terminal has been put back as it was
    by: str | None = None  # what replaced it, in words
    switch: dict[str, Any] | None = None  # the fields of the `Switch` that says where it goes next
    shared: bool = False  # others are still attached
    traits: dict[str, Any] | None = None  # what the terminal answered, for its next `Attach`
    asked_at: float | None = None  # or when it was asked, on the monotonic clock, if it has yet to answer
    paused: bool = False  # it still shows the session, as `Leave.for_now` asked


# What a client sends


class Request(Frozen, Generic[Reply]):
    """Its `op` on the wire is the class's name in lower case."""

    @property
    def op(self) -> str:
        return type(self).__name__.lower()

    @property
    def needs(self) -> list[str]:
        """The features that a keeper must have to do this."""
        unusual = (name for name, value in vars(self).items() if value != getattr(type(self), name, ...))
        return [self.op, *(f"{self.op}.{name}" for name in unusual)]


class Status(Request[Report]):
    pass


class Attach(Request[Farewell]):
    """Comes with a descriptor of the terminal."""

    detach_key: str
    settings: list[Any]  # to put back afterwards
    read_only: bool = False
    tty: str | None = None
    returning: bool = False  # the last keeper had this terminal, and it still shows the session
    share: bool = False
    lines: int | None = None  # the most scrollback to restore, whatever the terminal has seen
    switch_key: str = "none"
    terminal: str | None = None  # the same each time that this terminal comes, and never another's
    origin: str | None = None  # where its user is, such as the far end of an SSH connection
    traits: dict[str, Any] | None = None  # these two are from its last `Farewell`
    asked_at: float | None = None
    rejoins: bool = False  # nobody asked for this attach: it replaces nobody, and draws over what is on the screen
    output: str | None = None  # a FIFO that leads to a remote terminal, to write to instead
    resized_from: tuple[int, int] | None = None  # the size of a terminal that rejoins, when its link was lost


class Switch(Request[Done]):
    """Has the client of the terminal that typed this go elsewhere."""

    to: str | None = None  # a session's id, or None for the picker
    back: bool = False  # to the terminal's last session instead, if it has one
    is_new: bool = False  # its program has just been started
    returns: bool = False  # come back here when that program ends
    read_only: bool = False
    share: bool = False
    lines: int | None = None
    host: str | None = None  # where `to` is, which may then be any reference, or empty for the latest
    create: bool = False  # as for `attach -c`, on a host


class Alert(Request[None]):
    """From the client of an `Attach`. The body is for its terminal alone, between sequences and characters."""


class Resize(Request[None]):
    pass


class Leave(Request[None]):
    """The client of an `Attach` or `Follow` wants its `Farewell`."""

    for_now: bool = False  # the terminal is out of reach, and is left as it is for an `Attach` that rejoins


class Detach(Request[Detached]):
    pass


class Follow(Request[Following]):
    """After the reply come `Output` and `Doing`, and last a `Farewell`."""

    output: bool = False
    hold: bool = False  # slow the program rather than skip output
    screen: bool = False
    drive: bool = False  # count as attached, in pipe mode


class Send(Request[Done]):
    """The body is the text."""

    text: bool = True
    enter: bool = True
    keys: tuple[str, ...] = ()
    quiet: bool = False  # reply only to refuse
    serial: int = 0  # numbers a pipe client's lines, so that it can send them again to the next keeper
    alone: bool = False  # refuse rather than submit anything that someone else has typed


class Run(Request[Given]):
    """The body is a line for the shell."""


class Flush(Request[Done]):
    """Done once the session's files say all that the keeper knows."""


class Screen(Request[Text]):
    scrollback: bool = False
    ansi: bool = False
    unwrap: bool = False


class Set(Request[Done]):
    fields: dict[str, Any]


class Tag(Request[Done]):
    id: str


class Hook(Request[HookAnswer]):
    payload: dict[str, Any]


class Answer(Request[Done]):
    id: str
    allow: bool
    why: str | None = None


class Stop(Request[None]):
    """The connection closes when the keeper has exited."""

    timeout: float


class Release(Request[None]):
    """Asks a keeper whose program has ended not to linger. The connection closes when it has exited."""


class Reload(Request[None]):
    """The connection closes when the keeper has made way for one started by this command."""

    argv: list[str]
    env: dict[str, str]
    installation: tuple[float, ...]
    config: dict[str, Any] | None = None
    is_automatic: bool = False
    is_proven: bool = False  # that command has just taken over another session, so it needs no rehearsal


class Hibernate(Request[None]):
    """The connection closes when the keeper has exited."""

    force: bool = False


# Between a keeper and whatever starts it


class Booted(Frozen):
    keeper: int  # its pid


class Order(Frozen):
    """Comes with the keeper's lock."""

    home: str
    record: dict[str, Any]
    config: dict[str, Any]
    size: tuple[int, int, int, int] | None = None
    reason: str | None = None  # why an old session is being resumed
    await_terminal: bool = False
    was_lost: bool = False


_REQUESTS = {kind.__name__.lower(): kind for kind in Request.__subclasses__()}
FEATURES = (*_REQUESTS, *(f"{op}.{field}" for op, kind in _REQUESTS.items() for field in kind.__annotations__))
_REPLIES: dict[type, type] = {Status: Report, Attach: Farewell, Detach: Detached, Follow: Following}
_REPLIES |= {Screen: Text, Run: Given, Hook: HookAnswer}


def header_of(message: Frozen) -> dict[str, Any]:
    return {"op": message.op} | vars(message) if isinstance(message, Request) else vars(message)


def request_in(header: dict[str, Any]) -> Request[Any]:
    op = str(header.get("op"))[:60]
    if op not in _REQUESTS:
        raise InvalidInput(f"this session's keeper is too old for {op!r}; use dpty restart")
    try:
        return build(_REQUESTS[op], header)
    except ValueError as error:
        raise InvalidInput(f"the {op} request has a {error}; see docs/design.md") from None


def reply_to(request: Request[Reply], header: dict[str, Any]) -> Reply:
    return build(_REPLIES.get(type(request), Done), header)


def news_in(header: dict[str, Any]) -> Output | Doing | Farewell:
    """What a follower is sent carries no name, and is told apart by its fields."""
    if "end" in header:
        return build(Farewell, header)
    return build(Doing, header) if "activity" in header else build(Output, header)
