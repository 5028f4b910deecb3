"""Telling a half-typed prompt from an empty input box, by the keys and by the screen."""

from types import SimpleNamespace

import pytest

from dpty.agents import AGENTS, hints
from dpty.keeper.watch.draft import Draft

RULE = "─" * 40
BOXES = {
    "claude": f"❯ old\n{RULE}\n❯\xa0{{}}\n{RULE}\n  auto mode on",
    "codex": "› old\n\n• reply\n\n› {}\n\n  model · folder\n  ? for shortcuts",
    "grok": f"     ❯ old\n  ╭{RULE}╮\n  │ ❯ {{}}  │\n  ╰{RULE}╯\n  Enter:send",
    "gemini": " > old\n✦ reply\n\n > {}\n\n workspace",
    "copilot": f"╻{'▄' * 40}\n┃ {{}}\n╹{'▀' * 40}\n Interactive",
    "opencode": f"  ┃  old\n\n  ┃{' ' * 50}sidebar\n  ┃  {{}}\n  ┃\n  ┃  Build · model\n  ╹{'▀' * 40}\n   commands",
}


@pytest.mark.parametrize("name", BOXES)
@pytest.mark.parametrize(
    ("shown", "text"),
    [("", ""), ("half typed", "half typed"), ("\x1b[2mTry this\x1b[0m", ""), ("\x1b[7mT\x1b[0m\x1b[2mry\x1b[0m", "")],
)
def test_an_input_box_is_read_without_its_hints(name, shown, text):
    assert AGENTS[name].input_text(hints.blanked(BOXES[name].format(shown))) == text
    assert AGENTS[name].input_text("a menu") is None


@pytest.mark.parametrize(
    ("story", "is_possible", "is_there"),
    [
        ([b"hi", b"\r", "working"], False, False),
        ([b"hi", b"\x1b[13u", b"\x1b[105;1:3u", "working"], False, False),
        ([b"/help\r"], True, False),
        ([b"hi\r", b"next", "working"], True, True),
        ([b"hi\\", b"\r", "working"], True, True),
        ([b"hi", b"\x1b\r", "working"], True, True),
        ([b"hi", b"\x1b[13;2u", "working"], True, True),
        ([b"\x1b[200~one\rtwo\r\x1b[201~", "working"], True, True),
        (["waiting", b"y", "working", "idle"], False, False),
        ([b"hi", "waiting", b"\r", "working", "idle"], True, True),
        ([b"\x1b[I", b"\x1b[13;1R", b"\x1bP>|xterm\x1b\\", b"\x1b[<64;3;3M"], False, False),
    ],
)
def test_the_keys_tell_when_the_box_cannot_be_seen(story, is_possible, is_there):
    draft = Draft(SimpleNamespace(timers={}), {}, None)
    for step in story:
        draft.on_keys(step) if isinstance(step, bytes) else draft.on_activity(step)
    assert (draft.is_possible, draft.is_there(None, float("inf"))) == (is_possible, is_there)


def test_an_empty_box_is_not_believed_until_the_last_key_has_had_time_to_show():
    draft = Draft(SimpleNamespace(timers={}), {}, None)
    draft.on_keys(b"d")
    assert [draft.is_there("", draft.pressed_at + later) for later in (0, 5, 11)] == [None, None, False]
    assert draft.is_there("d", draft.pressed_at)
    draft.on_keys(b"\x7f")
    assert [draft.is_there(box, draft.pressed_at + later) for box, later in (("d", 0), ("", 2))] == [None, False]
