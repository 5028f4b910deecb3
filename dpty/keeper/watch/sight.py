"""One look at a session, as the snapshot from which the decisions about its agent are made."""

from __future__ import annotations

from dpty.agents.base import Agent, Observation
from dpty.values import Frozen


class View(Frozen):
    """What its terminal shows. A pipe session's is blank."""

    text: str = ""  # read only while there is an agent
    accepts_paste: bool = False
    title: str | None = None
    signals: tuple[tuple[str, str], ...] = ()  # each title, report and notification since the last look


class Sight(Frozen):
    at: float  # on the monotonic clock
    agent: Agent | None
    view: View
    seen: Observation  # what the agent's own files say
    is_new_job: bool = False  # another program has come to the foreground since the last look
    is_at_prompt: bool = False  # the session's own program has the terminal, and is no agent
