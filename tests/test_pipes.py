"""Pipe mode never skips, joins or falsely acknowledges a line, and says so when one is lost."""

import json
import socket
import subprocess

import pytest

from tests.support.driver import python, until

ASK = {"id": 0, "method": "session/request_permission", "params": {"options": [{"kind": "allow_once", "optionId": 1}]}}
YES = json.dumps({"id": 0, "result": {"outcome": {"outcome": "selected", "optionId": 1}}})
GATE = "until test -e go; do sleep .02; done"


def piped(dpty, program, *arguments, restart="never"):
    return dpty.new("sh", "-c", program, *map(json.dumps, arguments), options=["--pipe", "--restart", restart])


def printed(dpty, session, text):
    until(lambda: text in dpty("logs", session, "--raw"))


@pytest.fixture(params=["pipe", "socket"])
def app(request, dpty):
    """Starts `attach`, and gives the end that an app reads. Node gives a child sockets."""
    opened = []

    def app(session, **options):
        if request.param == "pipe":
            client = dpty.start("attach", session, bufsize=0, **options)
            return client, client.stdout
        ours, theirs = socket.socketpair()
        with ours, theirs:
            opened.append(ours.makefile("rb", buffering=0))
            return dpty.start("attach", session, bufsize=0, stdout=theirs, **options), opened[-1]

    yield app
    for each in opened:
        each.close()


def test_lines_that_the_app_never_read_are_delivered_again(dpty, app):
    session = piped(dpty, "echo one; echo two; exec cat")
    printed(dpty, session, "two")
    client, lines = app(session, stdin=subprocess.DEVNULL)
    assert client.wait() == 0
    lines.close()
    assert dpty("attach", session) == "one\ntwo\n"


def test_the_last_lines_of_a_program_that_ended_are_too(dpty, app):
    session = piped(dpty, "read x; echo result")
    client, lines = app(session)
    client.stdin.write(b"go\n")
    assert client.wait() == 0
    lines.close()
    assert dpty("attach", session) == "result\n"


def test_an_app_that_dies_is_given_only_what_it_had_not_read(dpty, app):
    session = piped(dpty, "exec cat")
    client, lines = app(session)
    client.stdin.write(b"one\n")
    assert lines.readline() == b"one\n"
    until((dpty.folder(session) / "readers/@attach").exists)
    client.stdin.write(b"two\n")
    printed(dpty, session, "two")
    lines.close()
    client.wait()
    assert dpty("attach", session) == "two\n"


def test_a_keepers_death_does_not_join_two_runs_lines(dpty):
    session = piped(
        dpty, "test -e ran && { echo second; exec cat; }; touch ran; printf fir; exec cat", restart="always"
    )
    printed(dpty, session, "fir")
    dpty.power_cut()
    dpty("resume", session)
    printed(dpty, session, "second")
    assert dpty("attach", session) == "fir\nsecond\n"


def test_an_id_is_free_once_the_program_uses_it_again(dpty):
    program = f'test -e ran && {{ {GATE}; echo "$1"; exec cat; }}; touch ran; echo "$0"; read x; exit 1'
    session = piped(dpty, program, ASK, {"id": 0, "method": "fs/read_text_file"}, restart="on-failure")
    dpty("approve", until(dpty.requests)[0]["id"])
    dpty.reach(session, restarts=1)
    assert "no longer open" in dpty.error("send", session, YES)
    (dpty.project / "go").touch()
    printed(dpty, session, "read_text_file")
    dpty("send", session, '{"id": 0, "result": {"content": "the text"}}')
    printed(dpty, session, "the text")


def test_an_answer_that_was_held_does_not_reach_the_next_runs_request(dpty):
    program = f'echo "$0"; test -e ran && exec cat; touch ran; exec <&-; {GATE}; exit 1'
    session = piped(dpty, program, ASK, restart="on-failure")
    until(dpty.requests)
    client = dpty.start("attach", session, bufsize=0)
    client.stdout.readline()
    client.stdin.write(YES.encode() + b"\n")
    dpty("events", session)  # time for the answer to be held; if it is not yet, it is refused as late
    (dpty.project / "go").touch()
    assert b"no longer open" in client.stderr.readline()
    dpty.reach(session, restarts=1, requests=1)
    assert "selected" not in dpty("logs", session)


def test_lines_sent_between_runs_are_held_for_the_next(dpty):
    program = "echo >> runs; test $(wc -l < runs) -gt 4 && exec cat; exit 1"
    session = piped(dpty, program, restart="on-failure")
    client = dpty.start("attach", session, bufsize=0)
    until(lambda: sum(event["event"] == "exit" for event in dpty.events(session)) == 4)
    client.stdin.write(b"one\ntwo\n")
    dpty("send", session, "three")
    assert sorted(client.stdout.readline() for _ in range(3)) == [b"one\n", b"three\n", b"two\n"]
    client.stdin.close()
    assert client.wait() == 0


def test_the_sender_is_held_behind_large_lines(dpty):
    session = piped(dpty, f"{GATE}; head -n 4 | wc -c")
    (dpty.root / "in").write_bytes((b"x" * (20 << 20) + b"\n") * 3 + b"last\n")
    with open(dpty.root / "in") as lines:
        client = dpty.start("attach", session, stdin=lines, stdout=subprocess.DEVNULL)
    dpty.reach(session, attached=True)
    with pytest.raises(subprocess.TimeoutExpired):
        client.wait(1)
    (dpty.project / "go").touch()
    assert client.wait() == 0
    printed(dpty, session, str((dpty.root / "in").stat().st_size))


@pytest.mark.parametrize("size", [10, 1 << 20])
def test_input_that_the_program_never_read_is_a_failure(dpty, size):
    session = piped(dpty, f"head -c 1 >/dev/null; echo begun; {GATE}")
    client = dpty.start("attach", session, bufsize=0)
    client.stdin.write(b"x" * size + b"\n")
    assert client.stdout.readline() == b"begun\n"
    (dpty.project / "go").touch()
    assert (client.wait(), b"unread" in client.stderr.read()) == (1, True)
    assert "input-lost" in dpty("events", session)


def test_input_for_a_session_that_has_ended_is_a_failure(dpty):
    session = piped(dpty, "true")
    dpty.wait(session)
    dpty("stop", session)
    assert b"was not sent" in dpty.run("attach", session, input=b"late\n", status=1).stderr


def test_output_that_the_journal_dropped_is_a_failure(dpty):
    dpty.configure("journal_max_bytes = 50000")
    session = piped(dpty, "seq 100000")
    dpty.wait(session)
    assert b"dropped" in dpty.run("attach", session, status=1).stderr


@pytest.mark.parametrize(
    ("method", "params", "refusal"),
    [
        ("mcpServer/elicitation/request", {"serverName": "db", "message": "Which table?"}, '"action": "decline"'),
        ("item/tool/requestUserInput", {"questions": [{"id": "a", "question": "Which table?"}]}, '"error"'),
    ],
    ids=["elicitation", "question"],
)
def test_codexs_questions_are_parked_and_delivered_again(dpty, method, params, refusal):
    asked = {"id": 0, "method": method, "params": params}
    session = piped(dpty, 'echo "$0"; exec cat', asked)
    (request,) = until(dpty.requests)
    assert request["needs_attach"] and "Which table?" in request["summary"]
    assert [json.loads(dpty("attach", session)) for _ in range(2)] == [asked, asked]
    assert "needs an attach" in dpty.error("approve", request["id"])
    dpty("deny", request["id"])
    printed(dpty, session, refusal)


def test_a_file_change_is_listed_with_its_paths_or_not_approved(dpty):
    changes = [
        {"path": "/a", "kind": {"type": "update", "move_path": "/b"}},
        {"path": "/c", "kind": {"type": "delete"}},
    ]
    started = {"method": "item/started", "params": {"item": {"type": "fileChange", "id": "i", "changes": changes}}}
    known, unknown = (
        {"id": item, "method": "item/fileChange/requestApproval", "params": {"itemId": item}} for item in "ij"
    )
    piped(dpty, 'printf "%s\\n" "$0" "$@"; exec cat', started, known, unknown)
    first, second = until(lambda: len(found := dpty.requests()) == 2 and found)
    assert (first["summary"], first["needs_attach"]) == ("fileChange: update /a -> /b\ndelete /c", False)
    assert "needs an attach" in dpty.error("approve", second["id"])


@pytest.mark.parametrize("way", ["send", "attach"])
def test_an_agents_command_cannot_answer_with_a_line(dpty, way):
    session = piped(dpty, 'echo "$0"; exec cat', ASK)
    until(dpty.requests)
    words = {"send": ["send", session, "-"], "attach": ["attach", session]}[way]
    refused = dpty.run(*words, input=YES.encode() + b"\n", env={"CLAUDE_PID": "1"}, status=1)
    assert b"may not answer" in refused.stderr and dpty.requests()
    dpty(*words, input=YES.encode() + b"\n")
    (closed,) = until(lambda: [event for event in dpty.events(session) if event["event"] == "request-closed"])
    assert "dpty" in closed["by"]


def test_a_readers_going_is_seen_where_a_poll_for_no_events_reports_nothing():
    code = """
import os, sys, threading
from dpty.system import streams
events, sys.platform = streams._events, "darwin"
streams._events = lambda fd, *given: events(fd, *given) if given[:1] != (0,) else threading.Event().wait()
reader, writer = os.pipe()
threading.Timer(0.1, os.close, [reader]).start()
streams.await_reader_gone(writer)
assert streams.untaken(writer) is None
"""
    subprocess.run(python(code), check=True, timeout=30)
