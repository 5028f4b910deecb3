"""Only what was shown is approved, and only by the user. Stand-ins give the variations that real agents cannot."""

import json
import shlex
import sys
from pathlib import Path

import pytest

import dpty as api
from tests.support import asker
from tests.support.driver import until

HOOK = f"{sys.executable} -I -S {Path(api.__file__).parent / 'hook.py'}"
BLOCKED = r"printf '\033]7501;state=blocked:kind=permission\033\\'"


class Asker:
    def __init__(self, dpty, name="asker"):
        self.dpty, self.folder, self._jobs = dpty, dpty.project / name, 0
        self.folder.mkdir()
        if not (dpty.bin / "codex").exists():
            dpty.script("codex", f"#!{sys.executable}\n{Path(asker.__file__).read_text()}")
        self.id = dpty.new("codex", options=["-C", name])

    def put(self, name, text):
        (self.folder / "new").write_text(text)
        (self.folder / "new").rename(self.folder / name)

    def read(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def show(self, command):
        self.put("dialog", command)
        until(lambda: self.read("shown") == command)

    def ask(self, command="touch x"):
        self.show(command)
        return self.request()

    def request(self, other_than=None):
        found = until(lambda: [each["id"] for each in self.dpty.requests() if each["id"] != other_than])
        return found[0]

    def run(self, command):
        self._jobs += 1
        self.put(f"{self._jobs}.job", command)
        return until(lambda: self.read(f"{self._jobs}.done"))


def hooked(dpty, tool="Bash", **arguments):
    """A claude whose hook has asked. What the hook prints goes to the file `answer`."""
    payload = {"hook_event_name": "PermissionRequest", "tool_name": tool, "tool_input": arguments}
    (dpty.project / "payload").write_text(json.dumps(payload))
    dpty.script("claude", f"echo up; {HOOK} < payload > answer; cat")
    session = dpty.new("claude")
    (request,) = until(dpty.requests)
    return session, request


def hook_answer(dpty):
    return json.loads(until((dpty.project / "answer").read_text))["hookSpecificOutput"]["decision"]["behavior"]


def last_event(dpty, session, kind):
    return [event for event in dpty.events(session) if event["event"] == kind][-1]


@pytest.fixture
def notified(dpty):
    log = dpty.root / "notified"
    log.touch()
    dpty.script("notify", f'cat >> "{log}"')
    dpty.configure('notify_cmd = "notify"')
    return lambda: [json.loads(line) for line in log.read_text().splitlines(keepends=True) if line.endswith("\n")]


# What was shown


@pytest.mark.parametrize("way", ["keyboard", "send"])
def test_a_key_ends_a_requests_id_though_the_next_dialog_looks_the_same(dpty, way):
    agent = Asker(dpty)
    terminal = dpty.attach(agent.id)
    first = agent.ask()
    terminal.type("y") if way == "keyboard" else dpty("send", agent.id, "-k", "y")
    until(lambda: agent.read("keys") == "y")
    assert "no longer open" in dpty.error("approve", first)
    assert ("terminal" if way == "keyboard" else "dpty") in last_event(dpty, agent.id, "request-closed")["by"]
    dpty("approve", agent.request(other_than=first))
    until(lambda: agent.read("keys") == "yy")


def test_a_key_ends_a_hooked_requests_id_and_it_is_listed_again(dpty):
    session, first = hooked(dpty, command="ls")
    dpty.attach(session).type("x")
    dpty.wait(session, "x")
    assert "no longer open" in dpty.error("approve", first["id"])
    (second,) = until(dpty.requests)
    assert second["summary"] == first["summary"]
    dpty("approve", second["id"])
    assert hook_answer(dpty) == "allow"


def test_a_dialog_that_has_changed_is_not_answered(dpty):
    agent = Asker(dpty)
    client = api.Client(dpty.env["DPTY_HOME"])  # the command might start too slowly to come before the new listing
    request = agent.ask("touch harmless")
    agent.show("rm precious")
    client.get(agent.id).wait("rm precious", screen=True, timeout=30)
    with pytest.raises(api.Conflict, match=r"dialog has changed|no longer open"):
        client.approve(request)
    agent.request(other_than=request)
    assert ["rm precious" in each["summary"] for each in dpty.requests()] == [True]
    assert agent.read("keys") == ""


def test_a_dialog_is_not_answered_behind_a_key_that_the_agent_has_not_read(dpty):
    agent = Asker(dpty)
    agent.put("deaf", "")
    first = agent.ask()
    dpty("send", agent.id, "-k", "y")
    assert "yet to read" in dpty.error("approve", agent.request(other_than=first))


def test_a_line_break_shows_wherever_a_summary_does(dpty):
    session, request = hooked(dpty, command="echo a\ntouch b")
    assert request["summary"] == "Bash: echo a\ntouch b"
    assert "echo a⏎touch b" in dpty("requests") and "echo a⏎touch b" in dpty("events", session)


def test_a_summary_that_had_to_be_cut_can_be_denied_but_not_approved(dpty):
    _, request = hooked(dpty, command=f"echo {'a' * 3000}; rm precious; echo {'a' * 3000}")
    assert request["needs_attach"] and "left out" in request["summary"]
    assert "needs an attach" in dpty.error("approve", request["id"])
    dpty("deny", request["id"])
    assert hook_answer(dpty) == "deny"


def test_a_request_is_waiting_at_once_and_answers_to_a_prefix(dpty):
    session, request = hooked(dpty, command="ls")
    assert dpty.info(session)["activity"] == "waiting"
    dpty.wait(session, "--activity", "waiting")
    dpty("approve", request["id"][:-3])
    assert hook_answer(dpty) == "allow"


# Who answers


@pytest.mark.parametrize("caller", ["itself", "a sibling"])
def test_an_agents_command_cannot_answer(dpty, caller):
    agent = Asker(dpty)
    runner = agent if caller == "itself" else Asker(dpty, "sibling")
    request = agent.ask()
    commands = [f"approve {request}", f"deny {request}", f"send {agent.id} -k y", f"send {agent.id} -k ctrl-c"]
    for command in commands:
        assert "may not answer" in runner.run(f"dpty {command}"), command
    bare = f"env -i DPTY_HOME={dpty.env['DPTY_HOME']} {dpty.bin}/dpty approve {request}"
    assert "may not answer" in runner.run(bare)
    runner.run(
        f"{sys.executable} -c 'import os, sys\nif not os.fork(): os.setsid(); os.system(sys.argv[1])' "
        f"'until test -e go; do sleep .02; done; dpty approve {request} 2>orphan; echo $? >>orphan' >/dev/null 2>&1"
    )
    runner.put("go", "")
    assert "may not answer" in until(lambda: runner.read("orphan"))
    assert ([each["id"] for each in dpty.requests()], agent.read("keys")) == ([request], "")


def test_an_agent_outside_dpty_cannot_answer(dpty):
    _, request = hooked(dpty, command="ls")
    assert "CODEX_THREAD_ID is set" in dpty.error("approve", request["id"], env={"CODEX_THREAD_ID": "1"})
    terminal = dpty.terminal(program=dpty.script("gemini", f"dpty approve {request['id']}; echo status $?"))
    terminal.expect("started by gemini")
    terminal.expect("status 1")


def test_a_shell_that_is_asking_cannot_press_its_own_keys(dpty):
    session = dpty.new("sh", "-c", f'{BLOCKED}; until test -e go; do sleep .02; done; dpty send "$DPTY_SESSION" -k y')
    until(dpty.requests)
    (dpty.project / "go").touch()
    dpty.wait(session, "session that is asking")


def test_the_config_can_let_agents_answer(dpty):
    dpty.configure("agents_may_approve = true")
    agent = Asker(dpty)
    assert agent.run(f"dpty approve {agent.ask()}") == "0 "
    until(lambda: agent.read("keys") == "y")
    assert last_event(dpty, agent.id, "request-approved")["by"].startswith("pid ")
    assert "[by pid " in dpty("events", agent.id)


def test_the_users_own_shell_session_may_answer(dpty):
    _, request = hooked(dpty, command="ls")
    dpty("send", dpty.shell(), f"dpty approve {request['id']}")
    assert hook_answer(dpty) == "allow"


def test_notify_cmd_may_answer(dpty):
    code = "import dpty, json; dpty.Client().approve(json.loads(input())['request']['id'])"
    dpty.script("notify", shlex.join([sys.executable, "-c", code]))
    dpty.configure('notify_cmd = "notify"')
    agent = Asker(dpty)
    agent.show("touch x")
    until(lambda: agent.read("keys").startswith("y"))


# Who is told


def test_a_request_that_opened_while_attached_is_notified_at_the_detach(dpty, notified):
    agent = Asker(dpty)
    terminal = dpty.attach(agent.id)
    request = agent.ask()
    assert notified() == []
    terminal.detach()
    (notice,) = until(notified)
    assert (notice["event"], notice["request"]["id"]) == ("waiting", request)
    dpty.attach(agent.id).detach()
    agent.show("touch another")
    second = agent.request(other_than=request)
    until(lambda: len(notified()) > 1)
    assert [each["request"]["id"] for each in notified()] == [request, second]


def test_a_dead_link_silences_neither_the_notification_nor_the_clock(dpty, notified):
    (dpty.project / "payload").write_text('{"hook_event_name": "PermissionRequest", "tool_name": "Bash"}')
    dpty.script("claude", f"read go; seq 100000; {HOOK} < payload; cat")
    session = dpty.new("claude")
    dpty.attach(session).type("\r")  # and never reads again
    assert until(notified)[0]["event"] == "waiting"
    until(lambda: dpty.requests()[0]["deadline"])


def test_a_terminal_at_which_no_key_is_pressed_is_unattended(dpty, notified):
    agent = Asker(dpty)
    terminal = dpty.attach(agent.id)
    agent.ask()
    (notice,) = until(lambda: terminal.read(0.2) and notified(), timeout=60)
    assert (notice["event"], notice["request"]["deadline"], dpty.info(agent.id)["attached"]) == ("waiting", None, True)
