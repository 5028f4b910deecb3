"""What dpty needs to know about a coding agent. An adapter subclasses `Agent` and is mostly data."""

from __future__ import annotations

from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from dpty.system.processes import Process


class Context(Value):
    """Where an agent runs, and what dpty remembers of it."""

    cwd: str
    env: dict[str, str]
    conversation: str | None = None  # the id last seen, tagged or assigned
    prompt_sent: bool = False  # some conversation of this session has held a message
    pipe: bool = False
    support_dir: str = ""  # where `Launch.files` are written
    hook: tuple[str, ...] = ()  # a command that passes JSON on its stdin to `Agent.read_hook`


class Launch(Value):
    argv: list[str]
    conversation: str | None = None  # None while only the running agent can tell
    resumed: bool = False  # it opens a conversation that exists
    notice: str | None = None  # one line that the user must see
    env: dict[str, str] | None = None  # added to the environment, and never stored
    files: dict[str, str] | None = None  # path below `support_dir` -> text


class Observation(Value):
    """None means unknown."""

    conversation: str | None = None
    activity: str | None = None  # working, waiting or idle


class HookEvent(Value):
    conversation: str | None = None
    request: str | None = None  # what is asked; the hook then waits for `Agent.hook_answer`


class Dialog(Value):
    """A permission dialog on the screen. Keys are `dpty send -k` names, pressed in order."""

    summary: str
    approve: tuple[str, ...]  # grants this one request, whichever choice is highlighted
    deny: tuple[str, ...]


class Agent:
    name: str
    markers: tuple[str, ...] = ()  # variables by which it tells its children that they are nested
    enter_delay = 0.6  # seconds between pasted text and an Enter that submits it

    def is_conversation(self, command: list[str], pipe: bool) -> bool:
        """False for subcommands and one-shot modes, which are plain processes."""
        raise NotImplementedError

    def plan(self, command: list[str], context: Context) -> Launch:
        """The first launch, or a relaunch, of the user's original `command`."""
        raise NotImplementedError

    def has_messages(self, conversation: str, context: Context) -> bool:
        """Whether the agent has stored a message of this conversation."""
        raise NotImplementedError

    def observe(self, processes: list[Process], context: Context) -> Observation:
        """Look at the top-level agent: its launcher, if any, then the real process."""
        return Observation()

    def title_activity(self, title: str) -> str | None:
        return None

    def read_hook(self, payload: dict[str, Any]) -> HookEvent:
        return HookEvent()

    def hook_answer(self, allow: bool, why: str) -> str:
        """What a waiting hook prints to answer its request."""
        raise NotImplementedError

    def dialog(self, screen: str) -> Dialog | None:
        """The permission dialog on this screen, if it is one that we know how to answer."""
        return None

    def is_shared_server(self, argv: list[str]) -> bool:
        """Whether this process serves other terminals too, and so must outlive a stop."""
        return False
