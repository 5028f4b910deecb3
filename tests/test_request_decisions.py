"""When to type, when to list a dialog, and what a request's summary says. No processes."""

import json
from unittest.mock import MagicMock, Mock

import pytest

from dpty.agents import AGENTS, line_protocols, summaries
from dpty.agents.base import Agent, Dialog
from dpty.errors import Conflict, InvalidInput, NotFound
from dpty.keeper.watch import dialogs, requests
from dpty.keeper.watch.dialogs import HookedWait, Sighting, due_at, follow_wait
from dpty.keeper.watch.keystrokes import Reader, is_interrupt, keystrokes, pause_before
from dpty.keeper.watch.notifier import is_attended
from dpty.keeper.watch.readiness import has_started
from dpty.keeper.watch.sight import View
from tests.test_adapters import CODEX_ASKS

LISTENING = View(text="> ", accepts_paste=True)
DIALOG = Dialog(summary="ls", approve="y", deny="escape")


def agent(**traits):
    return type("Acme", (Agent,), traits)()


def paste(text):
    return b"\x1b[200~" + text + b"\x1b[201~"


@pytest.mark.parametrize(
    ("traits", "view", "activity", "age", "quiet_for", "expected"),
    [
        pytest.param({}, LISTENING, "idle", 1, 0.01, True, id="it says so"),
        pytest.param({"says_idle_early": True}, LISTENING, "idle", 1, 0.5, False, id="it says so early"),
        pytest.param({"says_idle_early": True}, LISTENING, "idle", 2, 1.1, True, id="and then settles"),
        pytest.param({"says_idle_early": True, "input_box": "❯"}, LISTENING, "idle", 9, 5, False, id="with no box yet"),
        pytest.param({}, View(accepts_paste=True), "idle", 5, 5, False, id="a blank screen"),
        pytest.param({}, LISTENING, None, 2, 1.1, True, id="it listens and is quiet"),
        pytest.param({"title_signs": (("x", "idle"),)}, LISTENING, None, 2, 1.1, False, id="its title is to come"),
        pytest.param({}, View(text="loading"), "idle", 4, 3.9, False, id="it does not listen"),
        pytest.param({}, View(text="loading"), None, 5, 4.1, True, id="but is long quiet"),
        pytest.param({}, View(text="loading"), None, 15.1, 0.01, True, id="patience runs out"),
        pytest.param({}, View(text="restarted"), None, 15.1, 0, False, id="but not on the last run's screen"),
        pytest.param({}, View(), None, 15.1, 0, False, id="nor while it has drawn nothing"),
        pytest.param({}, View(), None, 60.1, 0, True, id="unless it never does"),
    ],
)
def test_when_an_agent_is_ready_for_text(traits, view, activity, age, quiet_for, expected):
    assert has_started(agent(**traits), view, activity, age=age, quiet_for=quiet_for) is expected


@pytest.mark.parametrize(
    ("text", "reader", "expected"),
    [
        (b":wq", {"accepts_paste": True}, (b":wq", 0.05)),
        (b"a\nb", {"accepts_paste": True}, (paste(b"a\rb"), 0.05)),
        (b"a\nb", {}, (b"a\nb", 0.05)),
        (b"", {"accepts_paste": True, "kind": "acme"}, (b"", None)),
        (b"hi", {"accepts_paste": True, "kind": "acme"}, (paste(b"hi"), 0.6)),
        (b"hi", {"accepts_paste": True, "agent": agent(enter_delay=0.1)}, (paste(b"hi"), 0.1)),
        (b"a\tb", {"accepts_paste": True}, (paste(b"a\tb"), 0.05)),
        (b"a\tb", {"accepts_paste": True, "is_full_screen": True}, (b"a\tb", 0.05)),
        (b"a\tb", {"is_at_prompt": True}, (b"a\x16\tb", None)),
        (b"a\tb", {"is_at_prompt": True, "is_cooked": True}, (b"a\tb", None)),
        (b"a\tb", {}, (b"a\tb", 0.05)),
    ],
)
def test_how_text_is_typed(text, reader, expected):
    assert keystrokes(text, Reader(**{"kind": "process"} | reader)) == expected


def test_a_line_that_the_kernel_would_cut_is_refused():
    with pytest.raises(InvalidInput, match="cuts those"):
        keystrokes(b"x" * 4096, Reader(kind="process", is_cooked=True))


def test_the_names_of_the_interrupt_key():
    names = ["ctrl-c", "C-c", "Ctrl+C", "c", "alt-c", "ctrl-d", "ctrl-shift-c"]
    assert [*filter(is_interrupt, names)] == names[:3]


@pytest.mark.parametrize(
    ("dialog", "answers_dialogs", "answered_at", "due"),
    [
        pytest.param(DIALOG, True, 0, 10.6, id="once it is steady"),
        pytest.param(None, True, 0, 13, id="one may yet appear"),
        pytest.param(None, False, 0, 10.6, id="none is expected"),
        pytest.param(DIALOG, True, 20, 21.5, id="an answered one lingers"),
    ],
)
def test_when_a_dialog_is_listed(dialog, answers_dialogs, answered_at, due):
    assert due_at(Sighting(dialog=dialog, since=10), answers_dialogs=answers_dialogs, answered_at=answered_at) == due


def test_a_hooks_request_ends_with_the_agents_wait():
    opened = HookedWait(opened_at=10)
    assert follow_wait(opened, "working", 1, now=12) == opened
    assert follow_wait(opened, "working", 1, now=14) is None
    assert follow_wait(opened, None, None, now=99) == opened
    begun = follow_wait(opened, "asking", 2, now=11)
    assert follow_wait(begun, "asking", 2, now=99) == begun != opened
    assert follow_wait(begun, "asking", 3, now=12) is None
    assert follow_wait(begun, "idle", 2, now=12) is None


def test_a_prefix_never_passes_from_one_request_to_another():
    assert requests.resolve("s-a", ["s-a1", "s-b1"], ["s-c1"]) == "s-a1"
    for open_ids, ended, error in (
        (["s-a1", "s-a2"], [], NotFound),
        (["s-a2"], ["s-a1"], NotFound),
        ([], ["s-a1"], Conflict),
    ):
        with pytest.raises(error):
            requests.resolve("s-a", open_ids, ended)


def test_a_summary_shows_each_argument_that_matters():
    arguments = {"command": "rm\nx", "description": "Tidy", "dangerouslyDisableSandbox": True}
    payload = {"hook_event_name": "PermissionRequest", "tool_name": "Bash", "tool_input": arguments}
    assert AGENTS["claude"].hook_request(payload) == 'Bash {"dangerouslyDisableSandbox": true}: rm\nx'
    assert '"-rf"' in summaries.describe_tool("mcp__run", {"command": "rm", "args": ["-rf"]})


def test_an_acp_request_is_described_from_the_call_that_it_names():
    call = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Shell", "rawInput": {"command": "rm x"}}
    subjects = dict([line_protocols.subject_in({"method": "session/update", "params": {"update": call}})])
    asked = {"id": 0, "method": "session/request_permission", "params": {"toolCall": {"toolCallId": "t"}}}
    assert line_protocols.request_in(asked, subjects).summary == "Shell: rm x"
    asked["params"]["toolCall"] = {"toolCallId": "u", "title": "Edit", "content": [{"type": "diff", "path": "/a"}]}
    assert line_protocols.request_in(asked, subjects).summary == 'Edit: {"paths": ["/a"]}'


@pytest.mark.parametrize(
    "message",
    [
        {"id": 0, "method": "item/commandExecution/requestApproval", "params": {"command": None}},
        {"id": 0, "method": "item/permissions/requestApproval"},
        {"id": 0, "method": "execCommandApproval"},
        {"id": 0, "method": "session/request_permission", "params": {"options": [{"kind": "allow_always"}]}},
        {
            "type": "control_request",
            "request_id": 0,
            "request": {"subtype": "can_use_tool", "tool_name": "AskUserQuestion"},
        },
    ],
    ids=range(5),
)
def test_a_request_that_a_plain_yes_does_not_answer_is_parked_and_has_no_approval(message):
    assert any(mark in json.dumps(message).encode() for mark in line_protocols.MARKS)
    assert line_protocols.request_in(message).allow is None


def test_somebody_is_there_only_at_a_live_terminal_with_a_recent_key():
    there = {"is_attached": True, "is_stalled": False, "silent_for": 19}
    assert is_attended(**there)
    for change in ({"is_attached": False}, {"is_stalled": True}, {"silent_for": 21}):
        assert not is_attended(**there | change)


@pytest.mark.parametrize(("command", "typed_at", "keys"), [("echo a", 1, [b"y"]), ("rm b", 1, []), ("echo a", 2, [])])
def test_the_last_look_before_a_key_refuses_a_dialog_that_has_changed(monkeypatch, command, typed_at, keys):
    """The agent may redraw, or someone may type, between the watcher's look and the key."""

    async def ask(_question, _otherwise):
        return CODEX_ASKS.format(f"  $ {command}"), b"y"

    codex, pressed = AGENTS["codex"], []
    monkeypatch.setattr(dialogs.streams, "unread_input", lambda _fd: 0)
    relay = Mock(typed_at=typed_at, inlet=Mock(size=0, write=pressed.append), run=MagicMock())
    owner = Mock(_shown=Mock(typed_at=1), _relay=relay, _display=Mock(ask=ask))
    press = dialogs.Dialogs._press(owner, codex, codex.dialog(CODEX_ASKS.format("  $ echo a")), requests.ALLOW, None)
    with pytest.raises(StopIteration if keys else Conflict, match=None if keys else "dialog has changed"):
        press.send(None)
    assert pressed == keys


def test_enter_after_another_key_is_too_slow_for_gemini_to_take_for_a_paste():
    assert pause_before("Enter", AGENTS["gemini"]) >= 0.1 > pause_before("down", AGENTS["gemini"])
    assert pause_before("enter", None) == pause_before("down", None)
