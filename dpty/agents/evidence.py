"""Ways to tell which conversation an agent is in, shared by the adapters."""

from __future__ import annotations

import json
import os
import re
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from dpty.agents.base import Agent, Context
    from dpty.system.processes import Process

_FILE_CLOCK_SLACK = 0.02
_EARLIEST, _LATEST = -1.0, 10.0  # seconds from Enter to the agent's own timestamp, which may be rounded down


def read_json(path: str, *, first_line: bool = False) -> Any:
    """None for a file that is missing or half written."""
    try:
        with open(path, "rb") as file:
            return json.loads(file.readline() if first_line else file.read())
    except (OSError, ValueError):
        return None


def tail(path: str, size: int = 256 * 1024) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError:
        return b""


def modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def recent_records(path: str) -> Iterator[dict[str, Any]]:
    """The whole objects near the end of a file of JSON lines."""
    for line in tail(path).split(b"\n"):
        try:
            yield dict(json.loads(line))
        except (ValueError, TypeError):
            continue


def matching_records(path: str, pattern: bytes) -> Iterator[dict[str, Any]]:
    """Each object in a file of JSON lines whose line has this pattern. Raises OSError."""
    search = re.compile(pattern).search
    with open(path, "rb") as file:
        for line in filter(search, file):
            try:
                yield dict(json.loads(line))
            except (ValueError, TypeError):
                continue


def files_in_use(agent: Agent, pattern: str, process: Process, conversations: list[str], context: Context) -> list[str]:
    """Of the current conversation, and of any that this process has left, whose timers may still run."""
    started = process.started_at() or 0
    return [
        path
        for each in conversations
        for path in agent.find(context, pattern, each)
        if each == context.conversation or modified(path) >= started
    ]


def held_open(processes: list[Process], pattern: str) -> list[tuple[str, str]]:
    """(id, path) of each open file that matches, newest first. The pattern's one group is the id."""
    matches = (re.search(pattern, path) for process in processes for path in process.open_files())
    return sorted(((match[1], match.string) for match in matches if match), key=lambda pair: -modified(pair[1]))


def follows_enter(when: float, context: Context) -> bool:
    return _EARLIEST <= when - context.submitted_at <= _LATEST


def is_soon_after_enter(context: Context) -> bool:
    """Only a key moves an agent to another conversation, so the dearer searches can wait for one."""
    return follows_enter(time.time(), context)


def is_since_enter(when: float, context: Context) -> bool:
    return when > context.submitted_at - _FILE_CLOCK_SLACK


def typed_here(messages: Iterable[tuple[str, float, str]], context: Context) -> str | None:
    """The conversation that got a message when Enter was pressed here, and whose text is on this screen.

    For agents whose files do not say which process wrote them. Each message is (id, time, text).
    A tie, such as the same text sent to two agents at once, goes to the nearest time or to no one.
    """
    shown = _letters(context.screen)
    delays: dict[str, float] = {}
    for conversation, when, text in messages:
        said = _letters(text)
        if follows_enter(when, context) and said and (said[:60] in shown or said[-60:] in shown):
            delays[conversation] = abs(when - context.submitted_at)
    ranked = sorted(delays, key=delays.__getitem__)
    if context.conversation in ranked and len(ranked) > 1:
        return context.conversation
    return ranked[0] if len(ranked) == 1 or (ranked and delays[ranked[1]] - delays[ranked[0]] > 1) else None


def returned_to(last_messages: dict[str, str], echo: str, context: Context) -> str | None:
    """Going back to a conversation that the agent still has open changes no file, only the screen.

    `last_messages` is the user's last in each of those, and `echo` is the pattern of one on the screen.
    """
    shown = [_letters(text) for text in re.findall(echo, context.screen, re.MULTILINE)]
    if not (shown and shown[-1] and context.conversation in last_messages):
        return None
    alike = [id for id, text in last_messages.items() if _letters(text).startswith(shown[-1])]
    return alike[0] if len(alike) == 1 else None


def _letters(text: str) -> str:
    """Agents wrap, indent and frame what they echo."""
    return re.sub(r"\W+", "", text)
