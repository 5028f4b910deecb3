"""Nobody else gets in, and text stays text."""

import contextlib
import json
import os
import socket
import struct
import time

import psutil
import pytest

from dpty import protocol
from dpty.system import terminal
from tests.support.driver import until

HOSTILE = "$(touch owned) `touch owned` \x1b]52;c;aGk=\x07\x9b6n"


@contextlib.contextmanager
def connection(dpty, session):
    with socket.socket(socket.AF_UNIX) as peer, contextlib.chdir(dpty.folder(session)):
        peer.settimeout(20)
        peer.connect("socket")
        yield peer


def everything_from(peer):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while more := peer.recv(65536):
            data += more
    return data


def greeting(dpty, session):
    return protocol.encode({"version": 1, "token": (dpty.folder(session) / "token").read_text()})


@pytest.mark.parametrize("case", ["wrong token", "no token", "silence", "huge greeting", "huge frame", "not JSON"])
def test_a_stranger_is_turned_away_without_disturbing_the_terminal(dpty, case):
    session = dpty.shell()
    attached = dpty.attach(session)
    detach = protocol.encode({"op": "detach"})
    opening = {
        "wrong token": protocol.encode({"token": "0" * 32}) + detach,
        "no token": detach + detach,
        "silence": b"",
        "huge greeting": struct.pack("!II", 2000, 0),
        "huge frame": greeting(dpty, session) + struct.pack("!II", 2, 2**31),
        "not JSON": greeting(dpty, session) + struct.pack("!II", 2, 0) + b"[]" + detach,
    }[case]
    with connection(dpty, session) as peer:
        peer.sendall(opening)
        assert (b'"error"' in everything_from(peer)) == (case != "silence")
    attached.type("echo fine$?\r")
    attached.expect("fine0")


def test_a_crowd_of_silent_connections_keeps_nobody_out(dpty):
    session = dpty.shell()
    with contextlib.ExitStack() as crowd:
        for _ in range(100):
            crowd.enter_context(connection(dpty, session))
        assert "ready$" in dpty("screen", session)


def test_a_client_that_vanishes_or_asks_for_the_unknown_ends_only_itself(dpty):
    session = dpty.shell()
    for request in ({"op": "follow", "output": True}, {"op": "screen"}, {"op": "send"}, {"op": "attach"}, {"op": []}):
        with connection(dpty, session) as peer:
            peer.sendall(greeting(dpty, session) + protocol.encode(request))
    with connection(dpty, session) as peer:
        peer.sendall(
            greeting(dpty, session) + protocol.encode({"op": "novel"}) + protocol.encode({"op": "status", "novel": 1})
        )
        peer.shutdown(socket.SHUT_WR)
        replies = everything_from(peer)
    assert b"too old for 'novel'" in replies and b'"state":"running"' in replies
    assert dpty.info(session)["problem"] is None


def test_a_terminal_that_closes_as_it_attaches_leaves_no_descriptor(dpty):
    session = dpty.shell()
    keeper = psutil.Process(dpty.info(session)["keeper_pid"])
    before = until(lambda: not keeper.net_connections("unix")[2:] and keeper.num_fds())
    for pause in range(100):
        master, slave = os.openpty()
        request = {"op": "attach", "detach_key": "none", "settings": terminal.settings(slave)}
        with connection(dpty, session) as peer:
            peer.sendall(greeting(dpty, session))
            peer.recv(100)
            socket.send_fds(peer, [protocol.encode(request)], [slave])
            time.sleep(pause / 100_000)
            os.close(master)
            os.close(slave)
    until(lambda: keeper.num_fds() <= before, 5)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_turned_away_even_with_the_token(dpty):
    session = dpty.shell()
    opening = greeting(dpty, session) + protocol.encode({"op": "screen"})
    os.chmod(dpty.folder(session), 0o711)
    os.chmod(dpty.folder(session) / "socket", 0o666)
    with socket.socket(socket.AF_UNIX) as peer, contextlib.chdir(dpty.folder(session)):
        peer.settimeout(20)
        os.seteuid(65534)
        try:
            peer.connect("socket")
        finally:
            os.seteuid(0)
        peer.sendall(opening)
        replies = everything_from(peer)
    assert b"refused this user" in replies and b"ready$" not in replies


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a directory away")
def test_a_state_directory_that_belongs_to_another_user_is_refused(dpty):
    (dpty.root / "state").mkdir(mode=0o700)
    os.chown(dpty.root / "state", 65534, 65534)
    assert "belongs to another user" in dpty.error("new", "-d")
    assert list((dpty.root / "state").iterdir()) == []


def test_a_state_directory_that_others_can_write_is_refused(dpty):
    (dpty.root / "state").mkdir()
    (dpty.root / "state").chmod(0o777)
    assert "chmod 700" in dpty.error("new", "-d") and "chmod 700" in dpty.error("ls")
    assert list((dpty.root / "state").iterdir()) == []


@pytest.mark.parametrize(
    "name",
    [
        "record.toml",
        "status.json",
        "token",
        "environment",
        "lock",
        "screen",
        "events.jsonl",
        "program",
        "crash.log",
        "socket",
        ".status.json.new",
        "journal",
        "readers",
        "",
    ],
)
def test_nothing_is_read_written_or_deleted_through_a_symlink(dpty, name):
    session = dpty.shell("-n", "work")
    dpty("logs", session, "--reader", "r")
    dpty("stop", session)
    link, outside = dpty.folder(session) / name, dpty.root / "outside"
    if link.is_dir():
        link.rename(outside)
        (outside / "00000000000000000000.out").write_text("outside secret")
    else:
        outside.write_text("outside secret")
        link.unlink(missing_ok=True)
    link.symlink_to(outside)

    def contents():
        return {path: path.read_bytes() for path in [outside, *outside.rglob("*")] if path.is_file()}

    before = contents()
    for words in (
        "ls --json",
        "logs ID --reader r",
        "screen ID",
        "events ID",
        "resume ID",
        "send ID ls",
        "set ID -l a=b",
        "stop ID",
        "forget ID",
    ):
        done = dpty.run(*words.replace("ID", session).split(), status=None)
        assert b"outside secret" not in done.stdout + done.stderr
    assert contents() == before
    assert dpty.sessions() == []


def test_hostile_text_stays_text(dpty):
    folder = dpty.project / HOSTILE
    folder.mkdir()
    title = r"printf '\033]2;$(touch owned)\302\233 \342\200\256x\007'; exec cat"
    options = ["-n", "$(touch owned);x", "-C", folder, "-l", f"k={HOSTILE}", "--resume-cmd", "cat {id}"]
    session = dpty.new("sh", "-c", title, HOSTILE, options=options)
    until(lambda: dpty.info(session)["title"])
    asked = {
        "type": "control_request",
        "request_id": "1",
        "request": {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": HOSTILE}},
    }
    piped = dpty.new(
        "sh", "-c", 'printf "%s\\n%s\\n" "$0" "$1"; exec cat', json.dumps(asked), HOSTILE, options=["--pipe"]
    )
    until(dpty.requests)
    for words in (["ls"], ["ls", "--json"], ["requests"], ["events"], ["doctor"], ["logs", piped], ["screen", piped]):
        text = dpty(*words, status=None)
        assert text and not set(text) & set("\x1b\x07\x9b\u202e"), words
    picker = dpty.terminal(size=(200, 30))
    picker.see("$(touch owned);x")
    assert b"]52;c" not in picker.received.replace(b"\\x1b]52;c", b"").replace(b" ]52;c", b"").replace(
        b"\\u001b]52;c", b""
    )
    assert not list(dpty.root.rglob("owned"))
