"""The steps that every agent's record is read as, and how they add up to a turn. No I/O."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from enum import Enum, auto

from dpty.values import Frozen


class Kind(Enum):
    PROMPT = auto()  # the user's words, which begin a turn
    STEER = auto()  # the user's words, which join the turn that is under way
    COMMAND = auto()  # a slash command, which may or may not begin a turn
    TEXT = auto()  # the model's words
    LATE_TEXT = auto()  # its words in answer to an earlier prompt
    TOOL = auto()  # a call or its result, so the turn goes on
    LULL = auto()  # the model has stopped, but a hook or a tool call may yet follow
    END = auto()
    CUT = auto()  # the user interrupted, or refused a request
    FAILURE = auto()
    DAMAGE = auto()  # a part of the record that cannot be read


class Step(Frozen):
    kind: Kind
    time: float
    text: str = ""


FROM_USER = (Kind.PROMPT, Kind.STEER, Kind.COMMAND)
_OUTCOMES = {Kind.END: "done", Kind.CUT: "interrupted", Kind.FAILURE: "failed"}
_IMAGE = r"\[Image[^]]*\]"
# Unicode's "default ignorable" characters that Python counts as printable: fillers and variation selectors.
_INVISIBLE = "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"


class Turn:
    """A prompt, and all that the model wrote in answer."""

    def __init__(self, opening: Step) -> None:
        self.opening = self.last = opening
        self.outcome: str | None = None  # done, interrupted or failed, once the record says so
        self.error = ""
        self._texts: list[str] = []

    @property
    def reply(self) -> str:
        return "\n\n".join(self._texts)

    @property
    def has_lulled(self) -> bool:
        return self.last.kind is Kind.LULL

    def add(self, step: Step) -> bool:
        """False for a step that belongs to a later turn."""
        if step.kind in (Kind.PROMPT, Kind.COMMAND):
            if step.kind is Kind.PROMPT:
                self.outcome = self.outcome or ("done" if self.has_lulled else "interrupted")
            return not self.outcome
        if self.outcome and step.kind in (Kind.STEER, Kind.TEXT, Kind.TOOL):
            return False
        if step.kind is Kind.TEXT:
            self._texts.append(step.text)
        elif step.kind is Kind.FAILURE:
            self.error = step.text
        # Some agents mark the end of every turn, and say just before or after that it went wrong.
        if step.kind in _OUTCOMES and self.outcome in (None, "done"):
            self.outcome = _OUTCOMES[step.kind]
        if step.kind not in (Kind.DAMAGE, Kind.LATE_TEXT):
            self.last = step
        return True


def latest(steps: Iterable[Step], turn: Turn | None = None) -> Turn | None:
    """The last turn, going on from `turn`. A slash command that the model did not answer is none."""
    command = None
    for step in steps:
        if turn and turn.add(step):
            continue
        if step.kind is Kind.COMMAND:
            command = step
        elif step.kind in (Kind.PROMPT, Kind.STEER):
            turn, command = Turn(step), None
        elif step.kind in (Kind.TEXT, Kind.TOOL):  # a command's doing, or a background task has woken the agent
            turn, command = Turn(command or Step(kind=Kind.PROMPT, time=step.time)), None
            turn.add(step)
    return turn


def is_command(prompt: str) -> bool:
    """A slash command or a shell escape, and not a prompt that begins with a path."""
    return bool(re.match(r"!|/[\w:-]+(\s|$)", prompt))


def is_record_of(asked: str, recorded: str) -> bool:
    """Agents trim a prompt, respace it, and put a tag in place of an image's path. Some expand a slash command."""
    if is_command(asked) and not is_command(recorded):
        return True
    wanted, pieces = _squeezed(asked), re.split(_IMAGE, recorded)
    if not wanted:  # which would be found in anyone's prompt
        return not _squeezed(recorded)
    return wanted in _squeezed(recorded) or (len(pieces) > 1 and all(_squeezed(each) in wanted for each in pieces))


def _squeezed(text: str) -> str:
    """Only what shows, in one spelling: claude drops invisible characters and composes accents."""
    shown = filter(str.isprintable, "".join(re.sub(_INVISIBLE, "", text).split()))
    return unicodedata.normalize("NFC", "".join(shown))
