"""Today's command against what earlier releases left behind: their running keepers, and their stored sessions."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import dpty as api
from dpty import messages
from dpty.api.connection import connect
from dpty.store.state import SessionFiles
from tests.support.driver import BASH, until
from tests.support.xterm import TOOLS, require

RELEASED = TOOLS / "released/0.2.0/bin/dpty"
ASKED = {"type": "control_request", "request_id": "1", "request": {"subtype": "can_use_tool", "tool_name": "Bash"}}


@pytest.fixture
def released(dpty, request):
    """0.2.0, unless a test names another."""
    version = getattr(request, "param", "0.2.0")
    command = TOOLS / f"released/{version}/bin/dpty"
    require(command.exists(), f"release {version}")

    def run(*words):
        return subprocess.check_output([command, *words], env=dpty.env, cwd=dpty.project, text=True).strip()

    assert run("--version") == f"dpty {version}"
    return run


@pytest.mark.parametrize("released", ["0.3.0"], indirect=True)
@pytest.mark.parametrize("is_away", [False, True], ids=["awake", "idle"])
def test_an_old_holder_takes_todays_keeper_and_its_shell_runs_on(dpty, released, is_away):
    dpty.configure(f"keeper_idle_ms = {300 if is_away else 0}")
    session = released("new", "-d", "--", *BASH)
    released("run", session, "kept=yes; seq 100")
    before = dpty.reach(session, keeper_pid=None) if is_away else dpty.info(session)
    terminal = dpty.attach(session)
    terminal.type("echo typed$kept\r")
    terminal.expect("typedyes")
    assert dpty("run", session, "echo ran$kept") == "ranyes\n"
    after = dpty.info(session)
    assert (after["pid"], after["holder_pid"], after["problem"]) == (before["pid"], before["holder_pid"], None)
    assert "/released/" not in Path(f"/proc/{after['keeper_pid']}/maps").read_text()
    assert "\n1\n2\n" in dpty("screen", session, "--scrollback") and "seq 100" in dpty("history", session)


def test_every_command_drives_an_old_keeper(dpty, released):
    session = released("new", "-d", "-n", "old", "--", *BASH)
    before = dpty.info("old")
    assert "/released/" in Path(f"/proc/{before['keeper_pid']}/cmdline").read_text()
    follower = dpty.start("logs", "-f", "old")
    dpty.wait("old", r"ready\$")
    dpty("send", "old", "seq 100; echo one$?")
    dpty.wait("old", "^one0$")
    dpty("set", "old", "-n", "renamed", "-l", "a=b")
    dpty("tag-agent", "renamed", "abc")
    terminal = dpty.attach(session, size=(100, 30))
    terminal.type("stty size\r")
    terminal.expect("30 100")
    dpty("detach", session)
    assert terminal.finish() == 0
    assert "\n1\n2\n" in dpty("screen", session, "--scrollback") and "one0" in dpty("logs", session, "--reader", "r")
    expected = {"pid": before["pid"], "labels": {"a": "b"}, "agent_session_id": "abc", "problem": None}
    assert expected.items() <= dpty.info("renamed").items()
    assert "needs one dpty restart" in dpty("doctor") and "needs one dpty restart" in dpty.error("reload")
    dpty("send", session, "exit 7")
    dpty.run("wait", session, status=7)
    assert follower.wait() == 0 and b"30 100" in follower.stdout.read()
    dpty("forget", session)


def test_an_old_keeper_is_replaced_by_a_restart_and_ended_by_a_stop(dpty, released):
    restarted, stopped = (released("new", "-d", "--", "sh", "-c", "echo run$$; exec cat") for _ in "ab")
    dpty.wait(restarted, "run")
    dpty("restart", restarted)
    dpty("stop", stopped)
    until(lambda: dpty("screen", restarted).count("run") == 2)
    assert "/released/" not in Path(f"/proc/{dpty.info(restarted)['keeper_pid']}/environ").read_text()
    assert dpty.info(stopped)["status"] == "stopped"


def test_an_old_keepers_requests_are_listed_delivered_and_answered(dpty, released):
    session = released("new", "-d", "--pipe", "--", "sh", "-c", 'echo "$0"; exec cat', json.dumps(ASKED))
    (request,) = until(dpty.requests)
    client = dpty.start("attach", session, bufsize=0)
    assert json.loads(client.stdout.readline()) == ASKED
    dpty("approve", request["id"])
    assert b'"allow"' in client.stdout.readline()
    client.stdin.write(b'{"n": 1}\n')
    assert client.stdout.readline() == b'{"n": 1}\n'
    client.stdin.close()
    assert client.wait() == 0


def test_todays_hook_serves_an_agent_that_an_old_keeper_started(dpty, released):
    hook = f"{sys.executable} -I -S {Path(api.__file__).parent / 'hook.py'}"
    payload = json.dumps({"hook_event_name": "PermissionRequest", "tool_name": "Bash", "tool_input": {"command": "ls"}})
    dpty.script("claude", f"echo up; echo '{payload}' | {hook}; exec cat")
    session = released("new", "-d", "claude")
    dpty("deny", until(dpty.requests)[0]["id"], "-m", "not today")
    until(lambda: "not today" in dpty("logs", session))


def test_a_client_says_so_rather_than_have_an_old_keeper_ignore_a_new_field(dpty, released):
    class Stop(messages.Stop):
        novel: bool = False

    session = released("new", "-d", "cat")
    with connect(SessionFiles(dpty.env["DPTY_HOME"], session)) as connection:
        assert {*connection.features} <= {*messages.FEATURES}
        with pytest.raises(api.Conflict, match=r"too old for 'stop\.novel'"):
            connection.send(Stop(timeout=1, novel=True))
    assert dpty.info(session)["status"] == "running"


@pytest.mark.parametrize("released", ["0.2.0", "0.3.0"], indirect=True)
def test_sessions_that_an_old_dpty_stored_open_whole(dpty, released):
    dpty.script("tool", 'echo "tool $* $KEPT"; exec cat')
    shell = released("new", "-d", "-l", "k=v", "--", *BASH)
    tool = released("new", "-d", "-e", "KEPT=kept", "--resume-cmd", "tool --open {id}", "tool")
    ended = released("new", "-d", "sh", "-c", "seq 5000; exit 3")
    released("tag-agent", tool, "abc")
    released("send", shell, "cd /usr; seq 100; echo read$?")
    released("wait", shell, "^read0$")
    released("logs", shell, "--reader", "r")
    released("send", shell, "echo unread$?")
    released("wait", shell, "^unread0$")
    dpty.reach(shell, cwd="/usr")
    os.kill(dpty.info(tool)["keeper_pid"], signal.SIGTERM)  # a shutdown for one, and a power cut for the rest
    dpty.reach(tool, status="lost")
    dpty.power_cut()

    for info in json.loads(released("ls", "--json")):
        assert info.items() <= dpty.info(info["id"]).items()
        for words in (["screen", "--scrollback"], ["logs"], ["events", "--json"]):
            new, old = (run(*words, info["id"]).replace(', "host": null', "").strip() for run in (dpty, released))
            assert new == old
    unread = dpty("logs", shell, "--reader", "r").split()
    assert "unread0" in unread and "read0" not in unread
    dpty.run("wait", ended, status=3)
    dpty("resume", "--all")
    dpty.wait(tool, "tool --open abc kept")
    dpty("send", shell, "echo in$PWD")
    dpty.wait(shell, "in/usr")
    assert "\n1\n2\n3\n" in dpty("screen", shell, "--scrollback")
