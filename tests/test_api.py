"""The Python API, and the examples in the docs."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import dpty as api
from tests.support.driver import python, until

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


@pytest.fixture
def client(dpty, monkeypatch):
    monkeypatch.setattr(os, "environ", dpty.env)
    return api.Client()


def test_a_sessions_whole_life(client, dpty):
    descriptors, children = psutil.Process().num_fds(), psutil.Process().children()
    session = client.create(["sh"], name="work", cwd=dpty.project, env={"A": "1"}, labels={"k": "v"}, size=(100, 30))
    session.send("echo got$A; stty size")
    assert session.wait("got1\n30 100", timeout=30) == 0
    assert "got1" in session.screen()
    session.set(name="renamed", restart="always")
    session.tag("abc")
    (info,) = client.list(status="running", labels={"k": "v"})
    assert (info.id, info.name, info.agent_session_id) == (client.get("renamed").id, "renamed", "abc")
    assert (session.resume(), session.detach(), client.requests()) == (False, False, [])
    session.stop()
    assert session.resume(["sh", "-c", "exit 4"], env={"A": "2"})
    assert session.wait() == 4
    assert [event.event for event in client.events(session)][:3] == ["start", "conversation", "exit"]
    session.forget()
    assert client.list() == []
    assert (psutil.Process().num_fds(), psutil.Process().children()) == (descriptors, children)


def test_errors_are_one_family(client):
    session = client.create(["cat"], name="work")
    failures = {
        api.NotFound: lambda: client.get("nobody"),
        api.InvalidInput: lambda: client.create("ls -l"),
        api.LaunchFailed: lambda: client.create(["no-such-program"]),
        api.Conflict: session.forget,
        api.TimedOut: lambda: session.wait(timeout=0.01),
        api.Ended: lambda: (session.stop(), session.send("late")),
    }
    for kind, fail in failures.items():
        with pytest.raises(api.DptyError) as caught:
            fail()
        assert type(caught.value) is kind


def test_only_acknowledged_frames_are_not_given_again(client):
    session = client.create(["cat"], pipe=True)
    session.send('{"n": 1}\n{"n": 2}')
    frames = session.frames("app", follow=True)
    first, second = next(frames), next(frames)
    frames.close()
    session.acknowledge("app", first)
    session.restart()
    session.send('{"n": 3}')
    session.wait('"n": 3', timeout=30)
    assert [frame.json()["n"] for frame in session.frames("app")] == [2, 3]
    session.acknowledge("app", second)
    session.acknowledge("app", first)
    assert b"".join(chunk.data for chunk in session.output("app")) == b'{"n": 3}\n'


def test_frames_say_how_much_the_cap_dropped_and_are_never_torn(client, dpty):
    dpty.configure("journal_max_bytes = 20000")
    session = client.create(["seq", "100000", "199999"], pipe=True)
    session.wait()
    first, *rest = session.frames("app")
    assert first.dropped == 7 * (first.json() - 100000) > 0
    assert [(frame.json(), frame.dropped) for frame in rest] == [(n, 0) for n in range(first.json() + 1, 200000)]


def test_sessions_outlive_the_program_that_made_them(dpty):
    subprocess.run(python("import dpty; dpty.Client().create(['cat'], name='left')"), env=dpty.env, check=True)
    assert dpty.info("left")["status"] == "running"


def test_the_example_app_carries_on_after_being_killed_mid_turn(dpty, sandbox):
    command = [*dpty.prefix, sys.executable, EXAMPLES / "durable_app.py", "hold:slow"]
    with subprocess.Popen(command, env=dpty.env, cwd=dpty.project, stdout=subprocess.PIPE) as app:
        assert app.stdout.readline().startswith(b"system")
        until(sandbox.requests)
        app.kill()
    sandbox.release()
    rest = subprocess.run(command, env=dpty.env, cwd=dpty.project, capture_output=True, check=True, timeout=60).stdout
    assert b"assistant" in rest and rest.endswith(b"result heard:slow\n")
    assert len(sandbox.requests()) == 1


def test_the_example_script_collects_three_agents_whole_replies(dpty, sandbox):
    (dpty.home / "all").write_text(reply := "".join(f"line {number}\n" for number in range(1000)))
    subprocess.run(
        [*dpty.prefix, EXAMPLES / "three-agents.sh", "recite:all"], env=dpty.env, cwd=dpty.project, check=True
    )
    for agent in ("claude", "codex", "grok"):
        assert (dpty.project / f"{agent}.txt").read_text() == reply
    assert dpty.sessions() == []


def test_forgetting_the_ended_passes_over_one_that_has_just_gone(client, monkeypatch):
    first, second = client.create(["true"]), client.create(["true"])
    first.wait(), second.wait()
    listed = client.list()
    first.forget()
    monkeypatch.setattr(client, "list", lambda: listed)
    assert [info.id for info in client.forget_ended()] == [second.id]
