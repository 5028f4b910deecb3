"""Restart policies, custom resume commands, and tagging."""

import json
import os
import random
import signal

import pytest

from dpty.keeper import life
from tests.support.driver import until


@pytest.mark.parametrize("seed", range(100))
def test_never_more_than_five_restarts_in_any_minute_and_never_fewer(seed):
    chance, window, now, admitted = random.Random(seed), life.RestartWindow(), 0.0, []
    for _ in range(200):
        now += chance.choice([0, 0.01, 1, 5, 12, 30, 59.9, 60])
        recent = [then for then in admitted if now - then < 60]
        pause = window.admit(now)
        assert (pause is None) == (len(recent) >= 5)
        if pause is not None:
            assert (pause == 0) == (not recent)
            now += pause
            admitted.append(now)


@pytest.mark.parametrize(
    ("chosen", "code", "status", "launches"),
    [
        ("never", 1, "exited", 1),
        ("on-failure", 0, "exited", 1),
        ("on-failure", 3, "restart-loop", 6),
        ("always", 0, "restart-loop", 6),
    ],
)
def test_policies(dpty, chosen, code, status, launches):
    session = dpty.new("sh", "-c", f"echo run; exit {code}", options=["--restart", chosen])
    dpty.run("wait", session, "--timeout", "10", status=code)
    assert dpty("logs", "--raw", session) == "run\r\n" * launches
    assert {"status": status, "restarts": launches - 1, "exit_code": code}.items() <= dpty.info(session).items()


def test_resume_clears_the_restart_count(dpty):
    session = dpty.new("sh", "-c", "test -e mended && sleep 600", options=["--restart", "on-failure"])
    dpty.reach(session, status="restart-loop")
    (dpty.project / "mended").touch()
    dpty("resume", session)
    assert {"status": "running", "restarts": 0, "exit_code": None}.items() <= dpty.info(session).items()


def test_a_terminal_stays_attached_across_a_restart_with_modes_cleared(dpty, xterm):
    program = r"test -e ran || printf '\033[?1049h\033[?1003h\033[>1u'; touch ran; echo run$$.; exec cat"
    terminal = dpty.terminal("new", "--restart", "on-failure", "sh", "-c", program)
    os.kill(int(terminal.expect(r"run(\d+)\.")[1]), signal.SIGKILL)
    terminal.expect(r"run\d+\.")
    terminal.type("still here\r")
    terminal.expect("here\r\nstill here")
    state = xterm((80, 24), bytes(terminal.received))
    assert state["main"][0]["text"] == "[dpty: the program was killed by SIGKILL (status 137); restarted]"
    assert (state["active"], state["modes"]) == ("normal", xterm((80, 24), b"")["modes"])


def test_a_command_that_vanishes_ends_in_a_restart_loop_that_says_why(dpty):
    dpty.script("fleeting", 'rm "$0"; exit 1')
    session = dpty.new("fleeting", options=["--restart", "always"])
    assert "command not found" in dpty.reach(session, status="restart-loop")["notice"]


def test_a_restart_first_ends_what_is_left_of_the_old_run(dpty):
    session = dpty.new("sh", "-c", "(trap '' HUP; echo up; exec sleep 600) & wait", options=["--restart", "always"])
    dpty.wait(session, "up")
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    dpty.wait(session, "up(.|\n)*up", "--screen")
    until(lambda: dpty.names().count("sleep") == 1)


def test_an_id_is_one_argument_and_never_reaches_a_shell(dpty):
    dpty.script("tool", 'printf "<%s>" "$@"; echo; exec sleep 600')
    session = dpty.new("tool", "first", options=["--kind", "mine", "--resume-cmd", "tool --open {id} 'two words'"])
    dpty.wait(session, "<first>")
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    dpty.wait(session, "<first>(.|\n)*<first>", "--screen")  # with no id yet, the original command runs
    assert dpty("tag-agent", session, input=json.dumps({"sessionId": "a b; $(touch owned) '"}).encode()) == ""
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    dpty.wait(session, "two words")
    assert "<--open><a b; $(touch owned) '><two words>" in dpty("screen", session)
    assert not (dpty.project / "owned").exists()


def test_a_prompt_is_not_repeated_to_an_agent_whose_id_was_never_found(dpty):
    dpty.script("agy", 'echo "got <$*>"; sleep 2.2; echo later; exec cat')
    session = dpty.new("agy", "-i", "go")
    dpty.wait(session, "later")
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    dpty.wait(session, "no saved conversation is known(.|\n)*got <>", "--screen")


def test_hook_json_tags_shells_and_ended_sessions_too(dpty):
    session = dpty.shell()
    for agent_id in ("live", "ended"):
        dpty("tag-agent", session, input=json.dumps({"session_id": agent_id}).encode())
        assert dpty.info(session)["agent_session_id"] == agent_id
        dpty("stop", session)


def test_a_kind_can_be_defined_in_the_config(dpty):
    dpty.configure('[agents.mine]\nresume_cmd = "echo again {id}"\nrestart = "Never"')
    session = dpty.new("sh", "-c", 'dpty tag-agent "$DPTY_SESSION" seven', options=["--kind", "mine"])
    dpty.wait(session)
    dpty("resume", session)
    dpty.wait(session, "again seven")
    assert dpty.info(session)["restart"] == "never"


@pytest.mark.parametrize("nested", ["claude -p", "grok"])
def test_only_the_top_level_agent_can_tag(dpty, nested):
    hook = 'echo "{\\"session_id\\": \\"$1\\"}" | dpty tag-agent "$DPTY_SESSION"'
    body = f'hook() {{ {hook}; }}\nif [ "$INNER" ]; then hook inner; exit; fi\nhook outer; INNER=1 {nested}; echo tagged; exec cat'
    dpty.script("claude", body)
    dpty.script("grok", body)
    session = dpty.new("claude")
    dpty.wait(session, "tagged")
    assert dpty.info(session)["agent_session_id"] == "outer"
    elsewhere = dpty.new("grok", "-p", options=["-e", "INNER=1"])
    dpty.wait(elsewhere)
    dpty.wait(dpty.new("sh", "-c", f"DPTY_SESSION={session} INNER=1 claude"))
    assert dpty.info(session)["agent_session_id"] == "outer"


@pytest.mark.parametrize(
    ("name", "ending", "restarts"),
    [("claude", "ctrl-c", 0), ("claude", "enter", 1), ("claude", "SIGINT", 1), ("server", "ctrl-c", 1)],
)
def test_only_an_agent_interrupted_from_the_keyboard_counts_as_quit(dpty, name, ending, restarts):
    dpty.script(name, "echo up; read line; exit 1")
    session = dpty.new(name, options=["--restart", "on-failure"])
    dpty.wait(session, "up")
    if ending == "SIGINT":
        os.kill(dpty.info(session)["pid"], signal.SIGINT)
    else:
        dpty("send", session, "-k", ending)
    dpty.reach(session, restarts=restarts, status="running" if restarts else "exited")
