"""The keeper's conclusions about an agent, each drawn from a snapshot."""

import pytest

from dpty.agents import AGENTS
from dpty.agents.base import Context, Observation, Storage
from dpty.keeper import bulletin, relaunch
from dpty.keeper.watch.activity import Signs, interpret, was_quit
from dpty.keeper.watch.sight import Sight, View
from dpty.keeper.watch.watcher import conversation_now
from dpty.store.record import Record, Status

ID = "11111111-2222-4333-a444-555555555555"
TRUST = "Do you trust this folder?\n1. Yes\n2. No\nEnter to confirm · Esc to cancel"


def sight(agent=None, *signals, text="", said=None, since=None, **more):
    view, seen = View(text=text, signals=signals), Observation(activity=said, since=since)
    return Sight(at=100.0, agent=AGENTS.get(agent), view=view, seen=seen, **more)


@pytest.mark.parametrize(
    ("signs", "look", "activities"),
    [
        (Signs(), sight(), [None]),
        (Signs(), sight(None, ("title", "✦ Working")), [None]),
        (Signs(), sight("gemini", ("title", "✦ Working"), ("title", "◇ Ready")), ["working", "idle", "idle"]),
        (Signs(), sight(None, ("report", "state=blocked:kind=permission")), ["asking", "asking"]),
        (Signs(signalled="idle", has_reported=True), sight("gemini", ("title", "✦ Working")), ["idle"]),
        (Signs(since=1), sight("claude", ("title", "◐ x"), said="idle", since=1), ["idle"]),
        (Signs(since=1), sight("claude", ("title", "◐ x"), said="idle", since=2), ["working", "idle"]),
        (Signs(), sight("claude", text=TRUST, said="idle"), ["waiting"]),
        (Signs(), sight("claude", text=TRUST, said="asking"), ["asking"]),
        (Signs(), sight("claude", text=TRUST + "\n> \n? for shortcuts", said="idle"), ["idle"]),
        (Signs(signalled="idle"), sight(None, ("report", "state=done"), is_new_job=True, is_at_prompt=True), [None]),
    ],
    ids=[
        "no sign",
        "a title means nothing without an agent",
        "a turn between two looks",
        "any program may report",
        "reports outrank titles",
        "its file outranks its title",
        "unless a turn came and went",
        "a dialog is a wait",
        "asking outranks a dialog",
        "a quoted dialog",
        "last words",
    ],
)
def test_what_the_agent_is_doing(signs, look, activities):
    assert interpret(signs, "idle", look)[1] == activities


def test_a_dialog_is_remembered_until_work_shows_that_its_answer_was_not_to_quit():
    shown, _ = interpret(Signs(), None, sight("claude", text=TRUST))
    gone, _ = interpret(shown, "waiting", sight("claude"))
    working, _ = interpret(gone, None, sight("claude", said="working"))
    assert [was_quit(1, 1, 101 - signs.dialog_until) for signs in (shown, gone, working)] == [True, True, False]
    assert not was_quit(137, 1, 1) and not was_quit(1, 60, 1)


@pytest.mark.parametrize(
    ("seen", "has_had_enter", "believed"), [("b", False, "b"), (None, True, "a"), ("", False, "a"), ("", True, "")]
)
def test_a_blank_agent_has_a_new_conversation_only_after_an_enter(seen, has_had_enter, believed):
    assert conversation_now(seen, "a", has_had_enter=has_had_enter) == believed


@pytest.mark.parametrize(
    ("fields", "template", "storage", "argv"),
    [
        ({"launched": False}, None, Storage(unused_id="NEW"), "grok --session-id NEW -m x go"),
        ({"agent_session_id": ID}, None, Storage(has_messages=True), f"grok --resume {ID} -m x"),
        ({"agent_session_id": ID}, None, Storage(), f"grok --session-id {ID} -m x go"),
        ({"agent_session_id": ID}, None, Storage(has_traces=True, unused_id="NEW"), "grok --session-id NEW -m x go"),
        ({"agent_session_id": "a b"}, "mine --open={id}", Storage(), "mine --open=a b"),
        ({"kind": "mine"}, "mine {id}", Storage(), "grok -m x go"),
        ({"kind": "mine"}, "mine --continue", Storage(), "mine --continue"),
        ({"kind": "mine", "launched": False}, "mine --continue", Storage(), "grok -m x go"),
    ],
)
def test_what_a_relaunch_would_run(fields, template, storage, argv):
    usual = {"kind": "grok", "command": ["grok", "-m", "x", "go"], "launched": True}
    record = Record(id="1", name="n", cwd="/nowhere", restart="never", created_at="", labels={}, **usual | fields)
    known = Context(cwd=record.cwd, env={}, conversation=record.agent_session_id, launched=record.launched)
    assert " ".join(relaunch.decide(record, template, known, storage).argv) == argv


def test_only_a_spinning_caption_is_saved_late():
    idle, working = Status(activity="idle"), Status(activity="working")
    assert bulletin.delay(idle, Status(activity="idle", title="x"), 1) == 0
    assert bulletin.delay(working, Status(activity="working", title="x"), 0.5) == 1.5
    assert bulletin.delay(working, Status(activity="idle", title="x"), 0) == 0
