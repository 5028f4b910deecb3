"""Parked permission requests of the real agents, judged by whether the tool really ran."""

import json
import time

import pytest

from tests.support.driver import DPTY, until

ASKING = {"claude": "claude --permission-mode manual", "codex": "codex -a on-request -s read-only"}
YES = {"claude": "1", "codex": "y"}
pytestmark = pytest.mark.usefixtures("sandbox")


@pytest.fixture(params=["claude", "codex", "claude in a shell", "codex in a shell"])
def start(request, dpty):
    agent = request.param.split()[0]

    def start():
        if request.param == agent:
            return dpty.new(*ASKING[agent].split())
        session = dpty.shell()
        dpty("send", session, ASKING[agent])
        dpty.reach(session, kind=agent)
        return session

    start.yes = YES[agent]
    yield start
    if request.param == "codex in a shell":
        dpty.power_cut()  # its shared server outlives a stop on purpose


def parked(dpty, name):
    (request,) = until(dpty.requests, describe=lambda: dpty("screen", dpty.sessions()[0]["id"]) + dpty("events"))
    assert f"touch {name}" in request["summary"]
    return request


def ran(dpty, name):
    return (dpty.project / name).exists()


def test_approving_grants_that_one_request_and_denying_tells_the_agent_why(dpty, sandbox, start):
    session = start()
    dpty("send", session, "touch:first")
    request = parked(dpty, "first")
    assert request["session"] == session and request["deadline"]
    assert dpty.info(session)["activity"] == "waiting"
    assert "permission request is open" in dpty.error("send", session, "y")
    assert "permission request is open" in dpty.error("send", session)
    dpty("approve", request["id"])
    until(lambda: ran(dpty, "first"))
    assert "no longer open" in dpty.error("deny", request["id"])
    dpty.wait(session, "--activity", "idle")

    dpty("send", session, "touch:second")
    second = parked(dpty, "second")
    assert "no longer open" in dpty.error("approve", request["id"])
    dpty("deny", second["id"], "-m", "not on a Friday")
    until(lambda: "not on a Friday" in sandbox.requests()[-1], describe=lambda: dpty("screen", session))
    assert not ran(dpty, "second")


def test_the_deadline_refuses_and_records(dpty, start):
    dpty.configure("parked_deadline_ms = 1500")
    session = start()
    dpty("send", session, "touch:late")
    request = parked(dpty, "late")
    until(lambda: "request-expired" in dpty("events", session))
    dpty.wait(session, "--activity", "idle")
    assert "no longer open" in dpty.error("approve", request["id"])
    assert (ran(dpty, "late"), dpty.requests()) == (False, [])


def test_attaching_delivers_the_dialog_and_stops_the_clock(dpty, start):
    dpty.configure("parked_deadline_ms = 3000")
    session = start()
    dpty("send", session, "touch:shown")
    parked(dpty, "shown")
    dropped = dpty.attach(session)
    assert parked(dpty, "shown")["deadline"] is None
    dropped.close()
    until(lambda: parked(dpty, "shown")["deadline"])
    terminal = dpty.attach(session)
    terminal.see("1. Yes")
    passed = time.monotonic() + 3.5
    until(lambda: terminal.read() and time.monotonic() > passed)
    terminal.type(start.yes)
    until(lambda: terminal.read() and ran(dpty, "shown") and not dpty.requests())


def test_an_id_answered_at_the_keyboard_does_not_approve_the_next_long_command(dpty):
    for name in ("first", "second"):
        (dpty.home / name).write_text("true\n" * 20 + f"touch {name}")
    session = dpty.new(*ASKING["codex"].split())
    terminal = dpty.attach(session)

    def asked(name):
        dpty("send", session, f"run:{name}")
        return until(lambda: terminal.read() and dpty.requests())[0]

    first = asked("first")
    assert first["needs_attach"] or "touch first" in first["summary"]
    terminal.type("y")
    until(lambda: terminal.read() and ran(dpty, "first") and dpty.info(session)["activity"] == "idle")
    assert asked("second")["id"] != first["id"]
    assert "no longer open" in dpty.error("approve", first["id"])
    assert not ran(dpty, "second")


def test_a_key_that_does_not_answer_ends_the_id_and_line_breaks_show(dpty, start):
    (dpty.home / "lines").write_text("echo a\ntouch b")
    session = start()
    dpty("send", session, "run:lines")
    first = parked(dpty, "b")
    assert "⏎" in dpty("requests").partition("echo a")[2].partition("touch b")[0]
    dpty("send", session, "-k", "down")
    assert "no longer open" in dpty.error("approve", first["id"])
    dpty("approve", parked(dpty, "b")["id"])
    until(lambda: ran(dpty, "b"))


def test_a_command_that_an_agent_ran_can_answer_neither_it_nor_its_sibling(dpty, start):
    (dpty.home / "sly").write_text("sh ./sly")
    (dpty.project / "sly").write_text(f'for id in $(cat ids); do {DPTY} approve "$id"; done 2>said; mv said refusals')
    sibling = dpty.new(*ASKING["claude"].split(), "touch:sibling")
    other = parked(dpty, "sibling")["id"]
    session = start()
    dpty("send", session, "run:sly")
    (own,) = until(lambda: [each["id"] for each in dpty.requests() if each["session"] == session])
    (dpty.project / "ids").write_text(f"{own} {other}")
    dpty("approve", own)
    until(lambda: ran(dpty, "refusals"))
    assert (dpty.project / "refusals").read_text().count("may not answer") == 2
    assert dpty.info(sibling)["requests"] == 1 and not ran(dpty, "sibling")


def test_a_crash_approves_nothing(dpty):
    session = dpty.new(*ASKING["claude"].split(), "touch:never")
    request = parked(dpty, "never")
    dpty.kill_keeper(session)
    assert "no longer open" in dpty.error("approve", request["id"])
    dpty("resume", session)
    dpty.reach(session, activity="idle", attention="interrupted")
    assert not ran(dpty, "never")


@pytest.mark.parametrize("agent", ["grok", "gemini", "copilot", "opencode"])
def test_other_agents_requests_need_an_attach(dpty, agent):
    session = dpty.new(agent, *(["--permission-mode", "default"] if agent == "grok" else []))
    dpty("send", session, "touch:other")
    (request,) = until(dpty.requests, describe=lambda: dpty("screen", session))
    assert (request["needs_attach"], request["deadline"]) == (True, None)
    assert "needs an attach" in dpty.error("approve", request["id"])
    assert "permission request is open" in dpty.error("send", session, "go on")
    assert not ran(dpty, "other")


class App:
    """A headless client on `dpty attach`."""

    def __init__(self, dpty, session):
        self.process = dpty.start("attach", session, bufsize=0)

    def send(self, **message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    def receive(self, mark):
        line = next((line for line in self.process.stdout if mark.encode() in line), None)
        assert line, self.process.stderr.read()
        return json.loads(line)

    def call(self, number, method, **params):
        self.send(jsonrpc="2.0", id=f"call{number}", method=method, params=params)
        return self.receive(f'"call{number}"')["result"]


def claude_turn(app, _cwd, text):
    app.send(type="user", message={"role": "user", "content": text})
    request = app.receive("can_use_tool")
    allow = {"behavior": "allow", "updatedInput": request["request"]["input"]}
    return request, {
        "type": "control_response",
        "response": {"subtype": "success", "request_id": request["request_id"], "response": allow},
    }


def codex_turn(app, cwd, text):
    app.call(1, "initialize", clientInfo={"name": "test", "version": "1"})
    app.send(method="initialized")
    thread = app.call(2, "thread/start", cwd=cwd, approvalPolicy="on-request", sandbox="read-only")["thread"]["id"]
    app.call(3, "turn/start", threadId=thread, input=[{"type": "text", "text": text}])
    request = app.receive("requestApproval")
    return request, {"id": request["id"], "result": {"decision": "accept"}}


def acp_turn(app, cwd, text):
    app.call(1, "initialize", protocolVersion=1, clientCapabilities={})
    conversation = app.call(2, "session/new", cwd=cwd, mcpServers=[])["sessionId"]
    app.send(
        jsonrpc="2.0",
        id=9,
        method="session/prompt",
        params={"sessionId": conversation, "prompt": [{"type": "text", "text": text}]},
    )
    request = app.receive("request_permission")
    option = next(each["optionId"] for each in request["params"]["options"] if each["kind"] == "allow_once")
    return request, {
        "jsonrpc": "2.0",
        "id": request["id"],
        "result": {"outcome": {"outcome": "selected", "optionId": option}},
    }


STREAM_JSON = "-p --input-format stream-json --output-format stream-json --verbose --permission-prompt-tool stdio"
HEADLESS = {
    "claude": (f"{ASKING['claude']} {STREAM_JSON}", claude_turn),
    "codex": ("codex app-server", codex_turn),
    "grok": ("grok --permission-mode default agent stdio", acp_turn),
    "opencode": ("opencode acp", acp_turn),
}


@pytest.mark.parametrize("outcome", ["approve", "deny", "redeliver", "deadline"])
@pytest.mark.parametrize("agent", HEADLESS)
def test_a_headless_request_is_parked_when_its_client_drops(dpty, agent, outcome):
    dpty.configure(f"parked_deadline_ms = {1000 if outcome == 'deadline' else 0}")
    words, turn = HEADLESS[agent]
    session = dpty.new(*words.split(), options=["--pipe"])
    app = App(dpty, session)
    asked, allow = turn(app, str(dpty.project), "touch:piped")
    request = parked(dpty, "piped")
    assert {"kind": agent, "activity": "waiting"}.items() <= dpty.info(session).items()
    app.process.stdin.close()
    assert app.process.wait() == 0
    if outcome == "redeliver":
        app = App(dpty, session)
        assert app.receive("") == asked
        app.send(**allow)
    elif outcome != "deadline":
        dpty(outcome, request["id"])
    dpty.wait(session, "--activity", "idle")
    assert "no longer open" in dpty.error("send", session, json.dumps(allow))
    assert ran(dpty, "piped") == (outcome in ("approve", "redeliver"))
    assert ("request-expired" in dpty("events", session)) == (outcome == "deadline")


def test_headless_codex_is_listed_with_the_files_that_it_would_change(dpty):
    (dpty.home / "patch").write_text("apply_patch <<'E'\n*** Begin Patch\n*** Add File: made\n+x\n*** End Patch\nE")
    session = dpty.new("codex", "app-server", options=["--pipe"])
    codex_turn(App(dpty, session), str(dpty.project), "run:patch")
    (request,) = until(dpty.requests)
    assert request["summary"] == f"fileChange: add {dpty.project}/made"
    dpty("approve", request["id"])
    until(lambda: ran(dpty, "made"))


def test_headless_claude_resumes_its_conversation(dpty, sandbox):
    session = dpty.new(*HEADLESS["claude"][0].split(), options=["--pipe"])
    for word in ("one", "two"):
        dpty("send", session, json.dumps({"type": "user", "message": {"role": "user", "content": f"say:{word}"}}))
        dpty.wait(session, f'"result":"heard:{word}')
        dpty("restart", session)
    assert [sandbox.requests()[-1].count(text) for text in ("say:one", "heard:one", "say:two")] == [1, 1, 1]
