"""What dpty needs to know about a coding agent. An adapter subclasses `Agent` and is mostly data."""

from __future__ import annotations

import os
import re

from dpty.agents import launchers
from dpty.agents.grammar import CommandLine, Grammar
from dpty.values import Value, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from dpty.system.processes import Process

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_DIALOG_ROWS = 14


class Context(Value):
    """Where an agent runs, and what dpty knows of it."""

    cwd: str
    env: Mapping[str, str]
    conversation: str | None = None  # the id last seen, tagged or assigned
    fallback: str | None = None  # the one to go back to, if that has no messages
    root: str | None = None  # where the running agent was seen to keep its conversations
    is_bare: bool = False  # add nothing to the command but what a resume needs
    launched: bool = False  # this command has run before
    prompt_sent: bool = False  # and a conversation of it has held a message
    pipe: bool = False
    support_dir: str = ""  # where `Launch.files` are written
    hook: tuple[str, ...] = ()  # a command that hands the JSON on its stdin to `Agent.hook_request`
    screen: str = ""  # the rest is filled in for `Agent.observe`
    title: str = ""
    submitted_at: float = 0  # when Enter was last pressed in this terminal


class Storage(Value):
    """What an agent's files say of the conversation that a launch would open."""

    conversation: str | None = None  # if it is not the context's: that one has moved, or is empty
    has_messages: bool = False
    has_traces: bool = False  # so the agent would refuse the id for a new conversation
    is_held: bool = False  # by a process that is still running
    job: str | None = None  # the agent's name for that process
    began_in: str | None = None  # its first directory
    unused_id: str = ""


class Launch(Value):
    argv: list[str]
    conversation: str | None = None  # None while only the running agent can tell
    prompted: bool = False  # the agent will start work by itself
    notice: str | None = None  # one line that the user must see
    doubt: str | None = None  # the part of it that still holds once a new conversation has a message
    is_new: bool = False  # it opens no saved conversation
    cwd: str | None = None  # if the conversation can be opened only there
    files: dict[str, str] | None = None  # path below `support_dir` -> text


class Observation(Value):
    """None means unknown."""

    conversation: str | None = None  # empty for a new conversation that has no id yet
    activity: str | None = None  # working, idle, waiting, or asking, which is waiting for permission
    since: object = None  # differs between two waits, even if no work was seen between them


class Dialog(Value):
    """A permission dialog on the screen. Keys are `dpty send -k` names."""

    summary: str  # the whole command or paths, a line for each row
    approve: str  # grants this one request, whichever choice is highlighted
    deny: str


class Agent:
    name: str
    grammar: Grammar
    executables: tuple[str, ...]
    installed_as = ""  # a pattern for the end of a path to it whose last part does not name it
    tested_version: str | None = None
    markers = ""  # variables by which it tells its children that they are nested
    home: tuple[str, str]  # the variable that moves its storage, and the default below HOME
    home_flag = ""  # moves it too
    transcripts: tuple[str, ...]  # glob patterns below `home`, with {id}
    message_pattern = b""  # for an agent whose transcript appears before its first message
    id_pattern = UUID
    start_flag: str | None = None  # names a new conversation up front
    resume_words: tuple[str, ...] = ("--resume", "{id}")
    server_words = ""  # any of these arguments makes it speak a JSON-lines protocol
    title_signs: tuple[tuple[str, str], ...] = ()  # (pattern, activity); the first match wins
    screen_signs: tuple[tuple[str, str], ...] = ()  # likewise, for a dialog that Enter would answer
    input_box = ""  # a pattern for it on the screen, whose group is what it holds; the last match counts
    answers_dialogs = False  # it has a `dialog` method, checked against the real CLI
    is_tied_to_directory = False  # it finds a conversation only from where that began
    says_idle_early = False  # so a first prompt must also wait for its screen to settle
    enter_delay = 0.6  # seconds between pasted text and an Enter that submits it

    # Command lines

    def is_named(self, word: str) -> bool:
        is_installed = self.installed_as and re.search(rf"/({self.installed_as})$", word)
        return bool(is_installed) or launchers.program_name(word) in self.executables

    def owns(self, path: str, env: Mapping[str, str]) -> bool:
        """Whether this executable is the agent, under a name too common to go by."""
        return False

    def split(self, command: list[str]) -> tuple[list[str], list[str]]:
        """The words that run the agent, such as `npx NAME`, and the agent's own arguments."""
        line = launchers.unwrap(command)
        words, first = line.words, line.at or 0
        at = next((at for at in range(first, len(words)) if self.is_named(words[at])), first)
        return words[: at + 1], words[at + 1 :]

    def is_conversation(self, command: list[str], pipe: bool) -> bool:
        """False for subcommands and one-shot modes, which are plain processes."""
        line = self.grammar.parse(self.split(command)[1])
        is_subcommand = line.first_word() in self.grammar.subcommands.split()
        return not (is_subcommand or line.find(f"{self.grammar.other_modes} -h --help --version"))

    def is_server(self, command: list[str], pipe: bool) -> bool:
        """Whether it runs headless, speaking a JSON-lines protocol to an app."""
        return pipe and any(word in command for word in self.server_words.split())

    def chosen_conversation(self, line: CommandLine) -> str | None:
        """The id that the command line names; empty if it chooses in another way; None if it does not."""
        if line.find(self.grammar.selects):
            return ""
        if not line.find(self.grammar.names):
            return None
        named = line.value(self.grammar.names) or ""
        return named if re.fullmatch(self.id_pattern, named) else ""

    def plan(self, command: list[str], context: Context, storage: Storage) -> Launch:
        """The first launch, or a relaunch, of the user's original `command`. No I/O."""
        program, arguments = self.split(command)
        line = self.grammar.parse(arguments)
        chosen, conversation = self.chosen_conversation(line), storage.conversation or context.conversation
        context = replace(context, cwd=launchers.unwrap(command).directory(context.cwd))
        if chosen is not None and not (context.launched and (conversation or context.prompt_sent)):
            return self._finish(Launch(argv=arguments, conversation=chosen or None), program, context, storage)
        stored = bool(conversation and storage.has_messages)
        prompt = not context.launched or not (stored or context.prompt_sent)
        doubt, news = line.doubt if context.launched and not prompt else None, None
        if conversation and stored:
            opening = [word.replace("{id}", conversation) for word in self.resume_words]
            news = f"returned to conversation {conversation}" if conversation == context.fallback else None
        else:
            if conversation:
                fate = "no longer exists" if context.prompt_sent else "has no saved messages"
                news = f"conversation {conversation} {fate}, so this is a new one"
            elif context.prompt_sent:
                news = "no saved conversation is known, so this is a new one"
            conversation = self._new_id(context, storage)
            opening = [self.start_flag, conversation] if self.start_flag and conversation else []
        words = self.relaunch_words(line, prompt=prompt, context=context, storage=storage)
        if not opening and not context.launched:
            words = arguments
        launch = Launch(
            argv=opening + words,
            conversation=conversation,
            prompted=prompt and self.grammar.has_prompt(line),
            notice="; ".join(filter(None, [news, doubt])) or None,
            doubt=doubt,
            is_new=not stored,
            cwd=storage.began_in if self.is_tied_to_directory else None,
        )
        return self._finish(launch, program, context, storage)

    def relaunch_words(self, line: CommandLine, *, prompt: bool, context: Context, storage: Storage) -> list[str]:
        return self.grammar.relaunch_words(
            line, prompt=prompt, first_launch=not (context.launched or storage.has_messages)
        )

    def equip(self, launch: Launch, context: Context, storage: Storage) -> None:
        """Add to the arguments whatever dpty adds to every launch."""

    def _finish(self, launch: Launch, program: list[str], context: Context, storage: Storage) -> Launch:
        if not context.is_bare:
            self.equip(launch, context, storage)
        return replace(launch, argv=program + launch.argv)

    def _new_id(self, context: Context, storage: Storage) -> str | None:
        if not self.start_flag or context.is_bare:
            return None
        unused = context.conversation
        if unused and not context.prompt_sent and re.fullmatch(UUID, unused) and not storage.has_traces:
            return unused
        return storage.unused_id

    # Storage

    def survey(self, command: list[str], context: Context) -> Storage:
        """All that `plan` needs to know from outside."""
        roots = dict.fromkeys(filter(None, [context.root, self.locate(command, context)]))
        wanted = [*filter(None, [context.conversation, context.fallback])]
        places = [replace(context, root=root, conversation=each) for each in wanted for root in roots]
        found = next((place for place in places if self.has_messages(place.conversation or "", place)), None)
        place, digits = found or replace(context, root=next(iter(roots))), os.urandom(16).hex()
        storage = Storage(
            conversation=place.conversation,
            has_messages=bool(found),
            has_traces=bool(self.start_flag and place.conversation and self.traces(place.conversation, place)),
            unused_id=f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}",
        )
        self.examine(command, place, storage)
        return storage

    def examine(self, command: list[str], context: Context, storage: Storage) -> None:
        """Fill in what is particular to this agent."""

    def locate(self, command: list[str], context: Context) -> str:
        """Where the agent will look for its conversations, when this command is run in this context. No I/O."""
        line = launchers.unwrap(command)
        moved = self.grammar.parse(self.split(command)[1]).value(self.home_flag) if self.home_flag else None
        root = moved or self.usual_root(line.environment(context.env))
        return os.path.normpath(os.path.join(line.directory(context.cwd), root))

    def usual_root(self, env: Mapping[str, str]) -> str:
        variable, default = self.home
        return env.get(variable) or os.path.join(env.get("HOME") or os.path.expanduser("~"), default)

    def root(self, context: Context) -> str:
        return context.root or self.locate([self.name], context)

    def find(self, context: Context, pattern: str, conversation: str = "") -> list[str]:
        import glob  # only sessions that run an agent pay for it

        root = self.root(context)
        found = glob.glob(pattern.replace("{id}", glob.escape(conversation)), root_dir=root)
        return [os.path.join(root, path) for path in found]

    def traces(self, conversation: str, context: Context) -> list[str]:
        """Whatever on disk would make the agent refuse this id for a new conversation."""
        return [path for pattern in self.transcripts for path in self.find(context, pattern, conversation)]

    def has_messages(self, conversation: str, context: Context) -> bool:
        for path in self.traces(conversation, context):
            if not self.message_pattern:
                return True
            try:
                with open(path, "rb") as transcript:
                    if any(re.search(self.message_pattern, line) for line in transcript):
                        return True
            except OSError:
                return os.path.exists(path)  # if it cannot be read, the agent will say why
        return False

    # The running agent

    def observe(self, processes: list[Process], context: Context) -> Observation:
        """Look at the top-level agent: its launcher, if any, then the real process."""
        return Observation()

    def pending_work(self, processes: list[Process], conversations: list[str], context: Context) -> str | None:
        """What it will do by itself if it is left running, such as "a scheduled task".

        `conversations` are the session's own, newest first. An error from a file that it cannot read counts as doubt.
        """
        return None

    def title_activity(self, title: str) -> str | None:
        return next((activity for sign, activity in self.title_signs if re.search(sign, title)), None)

    def screen_activity(self, screen: str) -> str | None:
        """A sign must end the screen, so that a conversation which only quotes a dialog is not taken for one."""
        bottom = "\n".join([line for line in screen.split("\n") if line.strip(" │┃")][-_DIALOG_ROWS:])
        return next((activity for sign, activity in self.screen_signs if re.search(rf"{sign}\Z", bottom)), None)

    def input_text(self, screen: str) -> str | None:
        """What is waiting to be submitted, or None if its input box is not to be seen. See `hints.blanked`."""
        found = re.findall(self.input_box, f"{screen}\n", re.MULTILINE) if self.input_box else []
        return " ".join(re.sub("[│┃]", " ", found[-1]).split()) if found else None

    def has_menu_for(self, command: str, screen: str) -> bool:
        """Whether its menu has caught up with this slash command, so that Enter would choose no other."""
        return True

    def is_loading_history(self, screen: str) -> bool:
        """Whether it has yet to show the conversation that it is resuming, and a prompt would miss that."""
        return False

    def dialog(self, screen: str) -> Dialog | None:
        """The permission dialog on this screen, if all of it shows and it is known to be safe to answer."""
        return None

    def hook_request(self, payload: dict[str, Any]) -> str | None:
        """What a permission hook asks for. The hook then waits to print `hook_answer`."""
        return None

    def hook_answer(self, allow: bool, why: str) -> str:
        raise NotImplementedError

    def is_shared_server(self, argv: list[str]) -> bool:
        """Whether this process serves other terminals too, and so must outlive a stop."""
        return False


def dialog_text(rows: str, frame: str) -> str:
    """Each row that has text, without the `frame` pattern. A wrapped row cannot be told from a new line."""
    return "\n".join(text for row in rows.split("\n") if (text := re.sub(frame, "", row).rstrip()))
