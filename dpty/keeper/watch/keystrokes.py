"""What to type for a text or a key, and with what pauses, given what will read it. No I/O."""

from __future__ import annotations

import re

from dpty.errors import InvalidInput
from dpty.screen import keys
from dpty.system import terminal
from dpty.values import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent

KEY_SECONDS = 0.03
_UNKNOWN_AGENT_DELAY, _PROGRAM_DELAY = 0.6, 0.05
_QUOTED_TAB = b"\x16\t"  # Ctrl-V makes a line editor take the next key as text
_COMPLETES = rb"@|^[$#:/]"  # in a word that may name a file, skill, issue, emoji or command


class Reader(Frozen):
    """Whatever will read what is typed."""

    kind: str  # of the session
    agent: Agent | None = None
    is_cooked: bool = False  # the kernel gathers its input into lines
    accepts_paste: bool = False
    is_full_screen: bool = False
    is_at_prompt: bool = False  # it is the session's own shell

    @property
    def is_agent(self) -> bool:
        return self.agent is not None or self.kind not in ("shell", "process")


def keystrokes(text: bytes, reader: Reader) -> tuple[bytes, float | None]:
    """What to write, and how long after it has been read to press Enter. None is in the same burst."""
    if reader.is_cooked and max(map(len, text.splitlines()), default=0) > terminal.LONGEST_COOKED_LINE:
        most = terminal.LONGEST_COOKED_LINE
        raise InvalidInput(f"the program reads by the line, and a terminal cuts those at {most} bytes; split it")
    # A single line is typed, not pasted, so that `:wq` is still a command to vim. But a typed tab completes.
    has_tab = b"\t" in text and not (reader.is_full_screen or reader.is_cooked)
    if reader.accepts_paste and text and (reader.is_agent or has_tab or b"\n" in text or b"\r" in text):
        data = keys.encode_paste(text)
    else:
        data = text.replace(b"\t", _QUOTED_TAB) if has_tab and reader.is_at_prompt else text
    if not text or reader.is_cooked or reader.is_at_prompt:
        return data, None
    # Any other program might take an Enter in the same burst for part of a paste.
    return (
        data,
        reader.agent.enter_delay if reader.agent else _UNKNOWN_AGENT_DELAY if reader.is_agent else _PROGRAM_DELAY,
    )


def is_slash_command(prompt: bytes) -> bool:
    return bool(re.fullmatch(rb"/[\w:-]*", prompt))


def closed(prompt: bytes) -> bytes:
    """With a space after it, where an agent's Enter would otherwise accept a completion or make a new line.

    A slash command by itself is left for the agent's menu to run.
    """
    if not prompt or prompt[-1:].isspace() or is_slash_command(prompt):
        return prompt
    is_open = prompt.endswith(b"\\") or re.search(_COMPLETES, prompt.rsplit(None, 1)[-1])
    return prompt + b" " if is_open else prompt


def pause_before(key: str, agent: Agent | None) -> float:
    """Or Escape and a letter would read as Alt, and an agent would take a quick Enter for part of a paste."""
    return agent.enter_delay if agent and key.lower() == "enter" else KEY_SECONDS


def is_interrupt(name: str) -> bool:
    return bool(re.fullmatch(r"(ctrl|c)[-+]c", name, re.IGNORECASE))
