"""`ask` and `transcript` with the real agents, against the mock model."""

import json
import os
import random
import re
import signal

import pytest

from dpty.agents import AGENTS
from tests.support.driver import until
from tests.test_real_agents import NEW, every_agent, type_into_shell

pytestmark = pytest.mark.usefixtures("sandbox")

ASKING = {"claude": ["--permission-mode", "manual"]}
APPROVE = {"claude": "1", "codex": "y", "grok": "enter", "gemini": "1", "copilot": "1", "opencode": "enter"}
REFUSE = {"grok": "ctrl-c"}
INTERRUPT = {"grok": ["ctrl-c"], "copilot": ["escape", "escape"], "opencode": ["escape", "escape"]}


def long_reply():
    """It never repeats itself, which gemini would take for a loop."""
    chance, marks = random.Random(1), [" ", " ", "\t", " é ", " 漢🚀 ", ' "<b>" ', " \\n ", "  \n", "\n\n"]
    words = "".join(f"{chance.getrandbits(40):x}{chance.choice(marks)}" for _ in range(5000))
    return f"# Start\n{words}"[:49_997] + "end"


def said(dpty, session):
    return [(each["role"], each["text"]) for each in json.loads(dpty("transcript", session, "--json"))]


def finish(ask):
    out, error = ask.communicate(timeout=90)
    said = re.sub(r"dpty: still waiting, until the agent has started.*\n", "", error.decode())  # on a slow machine
    return ask.returncode, out.decode(), said


def is_with_model(sandbox, word):
    return any(word in request for request in sandbox.requests())


def at_request(dpty, session, word):
    ask = dpty.start("ask", session, f"narrate:{word}")
    assert b"waiting" in ask.stderr.readline()
    until(lambda: "perl -e" in (screen := dpty("screen", session)) or f"touch {word}" in screen)
    dpty.run("wait", session, "--timeout", "1", status=124)  # agents ignore keys just after showing a dialog
    assert ask.poll() is None
    return ask


@every_agent
def test_long_and_concurrent_replies_are_whole_and_outlive_the_agent(dpty, agent):
    (dpty.home / "long").write_text(reply := long_reply())
    session = dpty.new(agent)
    asks = {word: dpty.start("ask", session, f"say:{word}") for word in ("a", "b", "c")}
    assert {word: finish(ask) for word, ask in asks.items()} == {word: (0, f"heard:{word}\n", "") for word in asks}
    prompt = "".join(f"line\t{number} é\n" for number in range(60)) + "recite:long"
    assert len(reply) == 50_000
    assert dpty("ask", session, "-", input=prompt.encode()) == reply + "\n"
    dpty("stop", session)
    assert json.loads(dpty("transcript", session, "--last", "--json"))["text"] == reply
    *first, (_, recorded), last = said(dpty, session)
    assert sorted(text for _, text in first) == ["heard:a", "heard:b", "heard:c", "say:a", "say:b", "say:c"]
    assert (recorded.split(), last) == (prompt.split(), ("assistant", reply))


@every_agent
def test_a_typed_agent_is_followed_through_compaction_a_power_cut_and_a_new_conversation(dpty, agent):
    session = type_into_shell(dpty, [agent])
    (dpty.home / "one").write_text(first := long_reply()[:3000] + "end")  # grok takes no shorter summary
    assert dpty("ask", session, "recite:one") == first + "\n"
    assert "turn" in dpty.error(
        "ask", session, "/compress" if agent == "gemini" else "/compact", "--timeout", "60", status=125
    )
    assert dpty("transcript", session, "--last") == first + "\n"
    assert dpty("ask", session, "say:two") == "heard:two\n"
    dpty.power_cut()
    dpty("resume", "--all")
    assert dpty("ask", session, "say:three") == "heard:three\n"
    texts = [text for _, text in said(dpty, session) if not text.startswith("/")]
    assert texts == ["recite:one", first, "say:two", "heard:two", "say:three", "heard:three"]
    old = dpty.info(session)["agent_session_id"]
    dpty("send", session, NEW.get(agent, "/new"))
    until(lambda: dpty.info(session)["agent_session_id"] != old)
    assert dpty("ask", session, "say:four") == "heard:four\n"
    dpty.power_cut()  # codex's shared server outlives a stop on purpose


@every_agent
def test_requests_failures_and_interruptions(dpty, sandbox, agent):
    session = dpty.new(agent, *ASKING.get(agent, []))
    ask = at_request(dpty, session, "refused")
    dpty("send", session, "-k", REFUSE.get(agent, "escape"))
    status, out, error = finish(ask)
    assert (status, out, "interrupted" in error) == (125, "", True), error

    ask = at_request(dpty, session, "granted")
    dpty("send", session, "-k", APPROVE[agent])
    assert finish(ask)[:2] == (0, "about:granted\n\nheard:result\n")

    assert "the mock refuses" in dpty.error("ask", session, "fail:now", status=125)
    assert "not answered" in dpty.error("transcript", session, "--last")

    ask = dpty.start("ask", session, "hold:stopped")
    until(lambda: is_with_model(sandbox, "hold:stopped"))
    dpty.run("wait", session, "--timeout", "1", status=124)
    for key in INTERRUPT.get(agent, ["escape"]):
        dpty("send", session, "-k", key)
    status, out, error = finish(ask)
    assert (status, out, "interrupted" in error) == (125, "", True), error
    if agent in ("claude", "grok", "copilot"):
        assert "waiting in the agent's input box" in dpty.error("ask", session, "say:joined", status=125)
        dpty("send", session, "-k", "ctrl-u")
        until(lambda: "hold:stopped" not in "".join(dpty("screen", session).splitlines()[-6:]))
    answer = json.loads(dpty("ask", session, "say:after", "--json"))
    assert (answer["prompt"], answer["text"]) == ("say:after", "heard:after")


@every_agent
def test_an_ask_waits_for_the_turn_before_it_and_ends_with_a_kill(dpty, sandbox, agent):
    session = dpty.new(agent)
    assert dpty("ask", session, "say:one") == "heard:one\n"
    dpty("send", session, "--no-enter", "draft")
    assert "waiting in the agent's input box" in dpty.error("ask", session, "say:joined", status=125)
    dpty("send", session, "-k", "ctrl-u")
    until(lambda: "draft" not in dpty("screen", session))
    assert "the turn goes on" in dpty.error("ask", session, "hold:slow", "--timeout", "2", status=124)
    until(lambda: is_with_model(sandbox, "hold:slow"))
    dpty.reach(session, activity="working")
    assert "nothing was typed" in dpty.error("ask", session, "say:early", "--timeout", "1", status=124)
    ask = dpty.start("ask", session, "say:next")
    sandbox.release()
    assert finish(ask) == (0, "heard:next\n", "")
    assert ("assistant", "heard:slow") in said(dpty, session)
    dpty.reach(session, activity="idle")

    (dpty.home / "release").unlink()
    ask = dpty.start("ask", session, "hold:killed")
    until(lambda: is_with_model(sandbox, "hold:killed"))
    dpty.reach(session, activity="working")
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    status, out, error = finish(ask)
    assert (status, out, "ended before" in error) == (125, "", True), error
    dpty.reach(session, restarts=1, activity="idle", attention="interrupted")
    assert dpty("ask", session, "say:again") == "heard:again\n"


def test_a_claudes_reply_includes_what_it_says_once_its_background_subagent_has_reported(dpty, sandbox):
    session = dpty.new("claude", "--permission-mode", "manual", "--allowedTools=Agent")
    arguments = {"description": "test", "prompt": "hold:inner", "subagent_type": "general-purpose"}
    (dpty.home / "call").write_text(json.dumps(["Agent", arguments]))
    ask = dpty.start("ask", session, "call:call")
    dpty.wait(session, "--screen", "Waiting for 1 background agent")
    dpty.run("wait", session, "--timeout", "2", status=124)
    sandbox.release()
    assert finish(ask) == (0, "heard:result\n\nheard:result\n", "")


def test_enter_waits_until_geminis_menu_has_caught_up(dpty, sandbox):
    session = type_into_shell(dpty, ["gemini"])
    dpty("ask", session, "say:one")
    dpty("send", session, "--no-enter", "/compress")
    gemini = AGENTS["gemini"]
    until(lambda: gemini.has_menu_for("/compress", dpty("screen", session)), describe=lambda: dpty("screen", session))
    screen = dpty("screen", session)
    assert not gemini.has_menu_for("/compress", re.sub(r"(?m)^( +)compress ", r"\1clear\n\1compress ", screen))
