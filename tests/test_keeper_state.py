"""The keeper's own state stays true, and its own bugs leave a traceback."""

import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

import dpty as api
from dpty import protocol
from tests.support.driver import until
from tests.support.xterm import require
from tests.test_faults import copy_of_the_package, still_works
from tests.test_guards import connection, greeting

HALF_AN_EMOJI = "fix \ud83d"


def with_a_bug(dpty, module, line, bug):
    copy, env = copy_of_the_package(dpty)
    source = (copy / module).read_text()
    assert line in source
    (copy / module).write_text(source.replace(line, f"{line}\n{bug}"))
    return env


def traced(dpty, session, *options):
    require(shutil.which("strace"), "strace")
    trace = dpty.root / "trace"
    tracer = dpty.terminal("-fy", *options, "-o", trace, "-p", dpty.info(session)["keeper_pid"], program="strace")
    tracer.expect("attached")
    return tracer, trace


def test_text_that_cannot_be_stored_is_refused_and_changes_nothing(dpty):
    session = dpty.new("cat", options=["--restart", "always"])
    client = api.Client(dpty.env["DPTY_HOME"])
    for settings in ({"labels": {"task": HALF_AN_EMOJI}}, {"resume_cmd": HALF_AN_EMOJI}):
        with pytest.raises(api.InvalidInput, match="half of a character"):
            client.get(session).set(**settings)
    for arguments in ({"command": ["echo", HALF_AN_EMOJI]}, {"env": {"A": HALF_AN_EMOJI}}):
        with pytest.raises(api.InvalidInput, match="half of a character"):
            client.create(**arguments)
    with connection(dpty, session) as peer:  # past the client's own checks
        peer.sendall(greeting(dpty, session))
        peer.recv(4096)
        for fields in ({"labels": {"task": HALF_AN_EMOJI}}, {"restart": 5}):
            peer.sendall(protocol.encode({"op": "set", "fields": fields}))
            assert b"InvalidInput" in peer.recv(4096)
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    assert dpty.reach(session, restarts=1, labels={}, problem=None)["pid"]


def test_a_bug_during_a_restart_ends_in_a_verdict_and_a_traceback(dpty):
    line = "    async def _do_launch(self) -> None:"
    env = with_a_bug(dpty, "keeper/supervisor.py", line, "        assert not self.course.restarts, 'a planted bug'")
    session = dpty.new("cat", options=["--restart", "always"], env=env)
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    assert "a planted bug" in dpty.reach(session, status="restart-loop")["notice"]
    log = dpty.folder(session) / "crash.log"
    assert log.read_text().count("in _do_launch") == 1 and str(log) in dpty("doctor")
    dpty("resume", session)
    assert dpty.info(session)["problem"] is None


def test_a_bug_in_serving_a_request_is_told_apart_from_a_bad_request(dpty):
    line = "    async def _screen(self, peer: Peer, request: messages.Screen) -> None:"
    session = dpty.new("sh", env=with_a_bug(dpty, "keeper/commands.py", line, "        {}['a planted bug']"))
    log = dpty.folder(session) / "crash.log"
    with connection(dpty, session) as peer:
        peer.sendall(greeting(dpty, session))
        assert b'"send.keys"' in peer.recv(4096)
        for request in ({"op": "send", "keys": [1]}, {"op": "stop"}, {"op": "answer", "id": "x", "allow": "yes"}):
            peer.sendall(protocol.encode(request))
            assert b"has a bad or missing" in peer.recv(4096)
    assert (log.read_text(), dpty.info(session)["problem"]) == ("", None)
    assert "a bug of its own" in dpty.error("screen", session)
    until(lambda: "in _screen" in log.read_text())
    assert str(log) in dpty("doctor", status=1)
    dpty("send", session, "touch alive")
    until((dpty.project / "alive").exists)


def test_a_bug_in_a_command_is_one_line_and_a_traceback(dpty):
    line = "    if context.invoked_subcommand:"
    said = dpty.error("requests", env=with_a_bug(dpty, "cli.py", line, "        {}['a planted bug']"))
    log = Path(dpty.env["DPTY_HOME"], "crash.log")
    assert str(log) in said and "in cli" in log.read_text() and str(log) in dpty("doctor")


def test_keys_echo_while_the_disk_does_not_answer(dpty):
    session = dpty.shell()
    terminal = dpty.attach(session)
    tracer, trace = traced(dpty, session, "-e", "fsync", "-e", "inject=fsync:delay_enter=600s")
    terminal.type("cd /usr\r")
    until(lambda: "record.toml" in trace.read_text())
    terminal.type("echo during$?\r")
    terminal.expect("during0")
    still_works(dpty, session)
    assert dpty.info(session)["cwd"] != "/usr"
    tracer.close()
    dpty.reach(session, cwd="/usr")


@pytest.mark.parametrize("ending", ["stop", "exit"])
def test_the_last_status_is_synced(dpty, ending):
    session = dpty.new("cat")
    terminal = dpty.attach(session)
    tracer, trace = traced(dpty, session, "-e", "fsync,write")
    dpty("stop", session) if ending == "stop" else terminal.type(b"\4")
    tracer.finish()
    assert " fsync(" in [line for line in trace.read_text().splitlines() if "status.json.new>" in line][-1]


def test_a_wrong_token_is_unreachable_and_leaks_nothing(dpty):
    session = api.Client(dpty.env["DPTY_HOME"]).get(dpty.new("cat"))
    token = dpty.folder(session.id) / "token"
    right, descriptors = token.read_text(), psutil.Process().num_fds()
    token.write_text("0" * 32)
    with pytest.raises(api.DptyError, match="refused this user or token") as caught:
        session.detach()
    token.write_text(right)
    assert (caught.type, len(psutil.Process().net_connections("unix"))) == (api.Unreachable, 0)
    del caught
    assert psutil.Process().num_fds() <= descriptors


@pytest.mark.parametrize(("options", "is_loaded"), [([], True), (["--pipe"], False)], ids=["terminal", "pipe"])
def test_only_a_terminal_session_loads_libghostty(dpty, options, is_loaded):
    keeper = dpty.info(dpty.new("cat", options=options))["keeper_pid"]
    assert ("libghostty" in Path(f"/proc/{keeper}/maps").read_text()) == is_loaded


def test_the_erase_key_is_that_of_the_terminal_that_created_the_session(dpty):
    dpty.terminal("-c", "stty erase ^H; dpty new -d -n old-style sh -c 'stty -a; exec cat'", program="sh").finish()
    dpty.wait("old-style", r"erase = \^H")
    dpty.power_cut()
    dpty("resume", "old-style")
    until(lambda: dpty("logs", "old-style").count("; erase = ^H") == 2)
