"""The picker, in a real terminal."""

import re

import pytest

from dpty.api.results import Request
from dpty.console.picker.review import Review
from tests.support.driver import DETACH, until
from tests.test_approvals import Asker, hook_answer, hooked

WAITING = r"printf '\033]7501;state=blocked\033\\'; echo needs you; exec cat"
ANSWER, SEARCH, NEW, DOWN, UP, ESCAPE = "\x01", "\x06", "\x14", "\x0e", "\x10", "\x1b"


def speaker(dpty, name, *options):
    session = dpty.new("sh", "-c", 'echo "this is $DPTY_NAME."; exec cat', options=["-n", name, *options])
    dpty.wait(session, "this is")
    return session


def see_chosen(picker, name):
    until(
        lambda: picker.read() and any(re.match(rf">( \w{{8}} )? {name} ", line) for line in picker.lines()),
        describe=lambda: "\n".join(picker.lines()),
    )


def visit(dpty, picker, keys, name):
    picker.type(keys)
    dpty.reach(name, attached=True)
    picker.type(DETACH)
    picker.expect(r"\x1b7(.|\n)*Enter attach")
    dpty.reach(name, attached=False)


def test_waiting_comes_first_and_typing_filters_and_the_preview_is_live(dpty):
    dpty.wait(dpty.new("sh", "-c", WAITING, options=["-n", "agent"]), "--activity", "waiting")
    dpty.shell("-n", "漢字-shell")
    picker = dpty.terminal()
    picker.see("needs you")
    assert picker.lines()[2].startswith(">") and "agent" in picker.lines()[2]
    picker.type("漢")
    picker.see("ready$")
    assert "agent" not in "".join(picker.lines())
    dpty("send", "漢字-shell", "echo live$?")
    picker.see("live0")
    visit(dpty, picker, "\r", "漢字-shell")
    picker.type(ESCAPE)
    assert picker.finish() == 0


def test_an_exact_name_wins_and_leaving_and_enter_flips_between_two(dpty):
    for name in ("shop", "shop-feature", "other"):
        speaker(dpty, name)
    picker = dpty.terminal()
    picker.see("Enter attach")
    visit(dpty, picker, "shop\r", "shop")
    visit(dpty, picker, "other\r", "other")
    speaker(dpty, "newer")
    for name in ("shop", "other", "shop"):
        visit(dpty, picker, "\r", name)


def test_the_picker_says_why_it_is_back_and_does_not_offer_a_lost_command_first(dpty):
    speaker(dpty, "work")
    dpty.attach(once := speaker(dpty, "deploy")).detach()
    dpty.kill_keeper(once)
    picker = dpty.terminal(size=(120, 24))
    see_chosen(picker, "work")
    picker.type("\r")
    dpty.reach("work", attached=True)
    dpty.attach("work")
    picker.expect(r"\x1b7(.|\n)*dpty>(.|\n)*replaced by a new attach to work on /dev/")


@pytest.mark.usefixtures("sandbox")
def test_an_agent_hibernates_keeps_its_preview_and_wakes_on_enter(dpty):
    session = dpty.new("claude", "say:sleepy")
    dpty.reach(session, attention="done")
    picker = dpty.terminal()
    picker.see("^Z hibernate")
    picker.type("\x1ay")

    def is_asleep():
        if picker.read() and "left running" in "".join(picker.lines()):  # claude runs git for a moment after a turn
            picker.type("\x1ay")
        return "hibernating" in picker.lines()[2]

    until(is_asleep, describe=lambda: "\n".join(picker.lines()))
    picker.close()
    picker = dpty.terminal()
    picker.see("heard:sleepy")
    assert dpty.info(session)["status"] == "hibernating"
    picker.type("\r")
    until(lambda: picker.read() and dpty.info(session)["attached"])


def test_keys_typed_straight_after_enter_reach_the_session(dpty):
    dpty.shell("-n", "work")
    picker = dpty.terminal()
    picker.see("Enter attach")
    picker.type("work\recho ahead$?\r")
    dpty.wait("work", "ahead0")


def test_ctrl_n_and_ctrl_p_move_and_hidden_rows_are_counted(dpty):
    for number in range(5):
        dpty.new("cat", options=["-n", f"cat{number}"])
    picker = dpty.terminal(size=(60, 10))
    picker.see("↓ 2 more")
    picker.type(DOWN * 4)
    picker.see("↑ 2 more")
    picker.type(UP)
    see_chosen(picker, "cat1")
    assert len(dpty.sessions()) == 5


def test_the_picker_creates_stops_resumes_and_forgets(dpty):
    picker = dpty.terminal()
    picker.see("No sessions")
    picker.type(f"fresh{NEW}")
    until(dpty.sessions)
    visit(dpty, picker, "", "fresh")
    picker.type("\x0b")
    picker.see("Stop fresh? y/n")
    picker.type("n")
    picker.see("Enter attach")
    assert dpty.info("fresh")["status"] == "running"
    for keys, shown in (
        ("\x0by", "stopped"),
        ("\x12", "running"),
        ("\x18y", "still running"),
        ("\x0by", "stopped"),
        ("\x18y", "No sessions"),
    ):
        picker.type(keys)
        picker.see(shown)
    assert dpty.sessions() == []


def test_enter_on_a_failed_session_takes_it_off_the_top(dpty):
    dpty.reach(dpty.new("false", options=["-n", "broken"]), attention="failed")
    speaker(dpty, "fine")
    picker = dpty.terminal()
    picker.see("failed 1")
    see_chosen(picker, "fine")
    picker.type(UP + "\r")
    picker.see("exited 1")
    assert dpty.info("broken")["attention"] is None


def test_looking_and_searching_wake_no_keeper_and_keep_none_awake(dpty):
    dpty.configure("keeper_idle_ms = 500")
    speaker(dpty, "first")
    dpty("send", speaker(dpty, "second"), "a Needle, some way back" + "\n" * 60)
    picker = dpty.terminal()
    see_chosen(picker, "second")
    until(lambda: picker.read() and not any(info["keeper_pid"] for info in dpty.sessions()))
    before = dpty("events")
    picker.type(DOWN)
    picker.see("this is first.")
    picker.type(f"{SEARCH}needle")
    picker.see("a Needle, some way back")
    assert "first" not in "".join(picker.lines())
    assert "dpty-keeper" not in dpty.names() and dpty("events") == before
    picker.type("x")
    picker.see("Nothing found")
    picker.type("\r\x7f")
    see_chosen(picker, "second")
    visit(dpty, picker, "\r", "second")
    assert len(dpty.sessions()) == 2


@pytest.mark.parametrize(("key", "answer"), [("y", "allow"), ("n", "deny")])
def test_a_request_is_answered_only_after_all_of_it_has_been_drawn(dpty, key, answer):
    _, request = hooked(dpty, command="echo start\n" + "true\n" * 12 + "rm -r the-end")
    picker = dpty.terminal(size=(45, 16))
    picker.see("^A answer")
    picker.type(f"{ANSWER} {key}")
    picker.see("4 more lines")
    picker.type(f"{key} {key}")
    picker.see("y approve")
    assert "rm -r the-end" in picker.lines() and [each["id"] for each in dpty.requests()] == [request["id"]]
    picker.type(key)
    assert hook_answer(dpty) == answer


def test_an_answer_never_reaches_the_request_after_the_one_in_view(dpty):
    agent = Asker(dpty)
    first = agent.ask("touch harmless")
    picker = dpty.terminal()
    picker.see("^A answer")
    picker.type(ANSWER)
    picker.see("y approve")
    agent.show("rm -r everything")
    second = agent.request(other_than=first)
    assert picker.read(0.3) and "everything" not in "".join(picker.lines())
    picker.type("y")
    picker.see("no longer open")
    assert agent.read("keys") == "" and agent.request() == second


def test_a_request_is_read_again_at_a_new_width_and_never_with_no_room():
    review = Review(Request(id="a-b", session="a", summary="漢\x1b" * 20, deadline=None, needs_attach=False), "work")
    assert review.page(30, 0) == [] and review.unread
    assert "".join(review.page(30, 4)) == "漢\\x1b" * 20 and not review.unread
    assert review.page(12, 4) and review.unread == 6
