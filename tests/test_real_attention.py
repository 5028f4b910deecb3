"""Turns of the real agents that finish unseen, or are cut off."""

import json
import os
import re
import signal

import psutil
import pytest

from tests.support.driver import until
from tests.test_real_agents import command, hear, type_into_shell

pytestmark = pytest.mark.usefixtures("sandbox")


def shut_down(dpty, session):
    """The agent hears of it first, and may say that it is idle as it goes."""
    info = dpty.info(session)
    program = psutil.Process(info["pid"])
    (agent,) = program.children() if info["in_shell"] else [program]
    agent.terminate()
    psutil.wait_procs([agent], 0.5)
    os.kill(info["holder_pid"], signal.SIGTERM)
    dpty.reach(session, status="lost", attention="interrupted")


@pytest.mark.parametrize(
    ("agent", "is_typed"),
    [("claude", False), ("claude", True), ("codex", False), ("codex", True), ("copilot", False), ("opencode", True)],
)
def test_a_turn_that_is_cut_off_is_continued_once(dpty, sandbox, agent, is_typed):
    dpty.configure('continue_prompt = "hold:again"')
    session = type_into_shell(dpty, command(agent)) if is_typed else dpty.new(*command(agent))
    dpty("send", session, "hold:one")
    until(sandbox.requests)
    dpty.reach(session, activity="working")
    until(lambda: "conversation_is_empty = false" in (dpty.folder(session) / "record.toml").read_text())
    assert not [each for each in dpty.events(session) if each.get("attention")]  # starting up is no turn
    until(lambda: dpty.info(session)["agent_session_id"])
    if is_typed:
        dpty.power_cut()
    else:
        shut_down(dpty, session)
    assert dpty("status") == "1 interrupted\n"
    assert "interrupted mid-turn" in dpty("resume", "--all")
    dpty.replace_keeper(session)
    dpty.reach(session, activity="working")
    sandbox.release()  # a turn that is over between two looks would go unseen in an agent that signals nothing
    hear(dpty, session, "again")
    dpty.reach(session, activity="idle", attention="done")
    assert dpty("transcript", session, "--last") == "heard:again\n"
    dpty.power_cut()
    assert "interrupted" not in dpty("resume", "--all")
    dpty.reach(session, activity="idle", attention=None)
    assert dpty("ask", session, "say:last") == "heard:last\n"
    assert re.findall(r"(?:say|hold):\w+", sandbox.requests()[-1]) == ["hold:one", "hold:again", "say:last"]
    dpty.reach(session, activity="idle", attention=None)


def test_a_claude_with_a_background_shell_finishes_its_turns(dpty):
    session = dpty.new("claude", "--permission-mode", "manual", "--allowedTools=Bash")
    (dpty.home / "job").write_text(json.dumps(["Bash", {"command": "sleep 500", "run_in_background": True}]))
    dpty("send", session, "call:job")
    until(lambda: any('"status":"shell"' in each.read_text() for each in dpty.home.glob(".claude/sessions/*.json")))
    dpty.reach(session, activity="idle", attention="done")
    assert dpty("ask", session, "say:two") == "heard:two\n"
    dpty("wait", session, "--activity", "idle", "--timeout", "30")
    assert "background" in dpty.error("hibernate", session)
