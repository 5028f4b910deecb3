"""The agents that dpty knows. To add one, write its file and list it here."""

from __future__ import annotations

import os

from dpty.agents import launchers
from dpty.agents.antigravity import Antigravity
from dpty.agents.base import Agent
from dpty.agents.claude import Claude
from dpty.agents.codex import Codex
from dpty.agents.copilot import Copilot
from dpty.agents.cursor import Cursor
from dpty.agents.gemini import Gemini
from dpty.agents.grok import Grok
from dpty.agents.opencode import Opencode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

AGENTS: dict[str, Agent] = {
    agent.name: agent for agent in (Claude(), Codex(), Grok(), Gemini(), Copilot(), Opencode(), Cursor(), Antigravity())
}
_TERMINAL_MARKERS = "OSC7577_TOKEN PROGRAM_RESUME_TOKEN"


def identify(command: list[str]) -> Agent | None:
    """The agent that this command runs, directly or through a launcher such as `node` or `env`."""
    line = launchers.unwrap(command)
    program = "" if line.at is None else line.words[line.at]
    return next((agent for agent in AGENTS.values() if agent.is_named(program)), None)


def identify_file(path: str, env: Mapping[str, str]) -> Agent | None:
    """The agent that an executable is, though its own name does not say."""
    return identify([os.path.realpath(path)]) or next((each for each in AGENTS.values() if each.owns(path, env)), None)


def without_markers(env: Mapping[str, str]) -> dict[str, str]:
    """An agent that inherits these thinks it is nested, and may not save its conversation."""
    markers = {*" ".join([_TERMINAL_MARKERS, *(agent.markers for agent in AGENTS.values())]).split()}
    if "OPENCODE" not in env:
        markers.remove("AGENT")  # too common a name to take on its own
    return {name: value for name, value in env.items() if name not in markers}
