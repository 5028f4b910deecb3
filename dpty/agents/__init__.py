"""The agents that dpty knows. To add one, write its file and list it here."""

from __future__ import annotations

import re

from dpty.agents.antigravity import Antigravity
from dpty.agents.base import Agent, program_name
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
_LAUNCHERS = r"env|node|nodejs|bun|bunx|npx|sh|bash|python[\d.]*"
_TERMINAL_MARKERS = "OSC7577_TOKEN PROGRAM_RESUME_TOKEN"


def identify(command: list[str]) -> Agent | None:
    """The agent that this command runs, directly or through a launcher such as `node` or `env`."""
    for at, word in enumerate(command):
        name = program_name(word)
        if word in ("-c", "-e", "-m") or re.fullmatch(r"-[a-z]+c", word):
            break  # what follows is code
        if not (re.fullmatch(_LAUNCHERS, name) or (at and re.match(r"-|\w+=", word))):
            return next((agent for agent in AGENTS.values() if name in agent.executables), None)
    return None


def without_markers(env: Mapping[str, str]) -> dict[str, str]:
    """An agent that inherits these thinks it is nested, and may not save its conversation."""
    markers = {*" ".join([_TERMINAL_MARKERS, *(agent.markers for agent in AGENTS.values())]).split()}
    if "OPENCODE" not in env:
        markers.remove("AGENT")  # too common a name to take on its own
    return {name: value for name, value in env.items() if name not in markers}
