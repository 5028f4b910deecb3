"""Version 1 of every stored and wire format, frozen. Later releases must still read all of this."""

import os
import subprocess

import pytest

from dpty import protocol
from dpty.system import procfs, psutil_facts

VERSION_1 = {
    "record.toml": b"""version = 1
id = "0a1b2c3d"
name = "old"
kind = "mine"
command = ["echo", { hex = "ff" }]
cwd = "/"
restart = "never"
created_at = "2027-01-02T03:04:05.678Z"
resume_cmd = "sh -c 'echo $A $0' {id}"
agent_session_id = "abc"
launched = true

[labels]
team = "web"
""",
    "status.json": b'{"version": 1, "state": "running", "pid": 1, "keeper_pid": 1, "size": [30, 5]}\n',
    "environment": b"PATH=/usr/bin:/bin\0A=stored\0",
    "token": b"0" * 32,
    "screen": b'{"version": 1, "at": 105, "marks": 0, "size": [30, 5]}\ntrimmed\r\none\r\n',
    "journal/00000000000000000100.out": b"one\r\ntwo\r\n",
    "journal/00000000000000000100.marks": b'\n{"version": 1, "at": 100, "size": [30, 5]}\n{"at": 105, "size": [30, 5], "restart": "why"}',
    "readers/app": b"00000000000000000105\n",
    "events.jsonl": b'{"time": "2027-01-02T03:04:05.678Z", "session": "0a1b2c3d", "event": "start", "reason": "dpty new", "pid": 1}\n',
}


def test_a_version_1_session_opens_whole(dpty):
    mask = os.umask(0o077)
    for name, data in VERSION_1.items():
        path = dpty.folder("0a1b2c3d") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    os.umask(mask)
    expected = {"status": "lost", "command": ["echo", "\udcff"], "labels": {"team": "web"}, "problem": None}
    assert expected.items() <= dpty.info("old").items()
    assert dpty("screen", "old") == "trimmed\none\n[dpty: why]\ntwo\n"
    assert (dpty("logs", "old"), dpty.events("old")[0]["pid"]) == ("one\ntwo\n", 1)
    dpty("resume", "--all")
    dpty.wait("old")
    assert dpty("logs", "old", "--reader", "app") == "two\nstored abc\n"


def test_the_wire_format():
    assert protocol.encode({"op": "send"}, b"hi") == b'\0\0\0\x0d\0\0\0\x02{"op":"send"}hi'


@pytest.mark.parametrize("source", [procfs, psutil_facts], ids=["procfs", "psutil, as on macOS"])
def test_both_sources_of_process_facts_agree_with_the_truth(tmp_path, source):
    argv = ["sh", "-c", "echo; read line", "a) (b \udcff"]
    with (
        (tmp_path / "held").open("w") as held,
        subprocess.Popen(
            argv, cwd=tmp_path, env={"A": "b=c"}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=held
        ) as child,
    ):
        child.stdout.readline()
        pid = child.pid
        assert (source.argv(pid), source.cwd(pid), source.environ(pid)) == (argv, str(tmp_path), {"A": "b=c"})
        assert (source.parent(pid), source.open_files(pid)) == (os.getpid(), [held.name])
        assert pid in source.children(os.getpid()) and pid in source.pids()
        assert abs(source.started_at(pid) - os.path.getmtime(held.name)) < 2
        assert source.identity(pid) not in (None, source.identity(os.getpid()))
    assert (source.identity(pid), source.argv(pid), source.cwd(pid), source.children(pid)) == (None, [], None, [])
