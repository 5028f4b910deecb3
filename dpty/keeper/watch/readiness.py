"""Whether an agent that has just been launched is ready for a prompt, and has taken one. No I/O."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.agents.base import Agent
    from dpty.keeper.watch.sight import View

BLANK_SECONDS = 60.0  # on a busy machine an agent can take this long to draw anything
_START_SECONDS, _QUIET_SECONDS, _UNSURE_SECONDS = 15.0, 1.0, 4.0
_SHOWN_LETTERS = 12


def has_started(agent: Agent, view: View, activity: str | None, *, age: float, quiet_for: float) -> bool:
    """Whether to type yet. An agent that is still starting drops what is typed, or turns its Enter into a newline.

    `age` counts from its last sign of starting: its launch, a dialog, or a change of `stage`. `quiet_for` counts from
    its last output, and is 0 before its first.
    """
    _, accepts_paste, has_box = stage(agent, view)
    if agent.input_box and not (has_box or (accepts_paste and view.text)):
        return False  # however long it takes, since we know what it will look like
    if not (view.text and quiet_for):  # it has yet to draw: what is on the screen is older, and a dialog may follow
        return age > BLANK_SECONDS
    is_listening = accepts_paste and (activity or not agent.title_signs)
    if agent.says_idle_early and agent.input_box:
        is_listening = is_listening and has_box
    is_quiet = quiet_for > _QUIET_SECONDS if is_listening else quiet_for > _UNSURE_SECONDS and not agent.says_idle_early
    return age > _START_SECONDS or bool(is_quiet or (is_listening and says_so(agent, view, activity)))


def stage(agent: Agent, view: View) -> tuple[bool, bool, bool]:
    """How far it has got: whether it has drawn anything, takes a paste, and shows its input box."""
    return bool(view.text), view.accepts_paste, agent.input_text(view.text) is not None


def says_so(agent: Agent, view: View, activity: str | None) -> bool:
    return bool(view.accepts_paste and activity and not (activity == "idle" and agent.says_idle_early))


def has_shown(agent: Agent, text: str, before: str, after: str) -> bool:
    """Whether the screen has taken up the text. A long one may show only one end, or a tag in its place."""
    if (in_box := agent.input_text(before)) is not None:
        return agent.input_text(after) != in_box
    letters, old, new = (re.sub(r"\W", "", each).lower() for each in (text, before, after))
    signs = (letters[:_SHOWN_LETTERS], letters[-_SHOWN_LETTERS:], "paste", "image")
    return any(new.count(sign) > old.count(sign) for sign in signs) if letters else after != before
