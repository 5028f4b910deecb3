"""What a resume may change and what it must not: commands, a shell's login and directory, another machine's sessions."""

import os
import shutil
import subprocess

import pytest

from dpty.screen.sequences import strip
from tests.support.driver import BASH, until

OLD_LOGIN = {"TERM": "xterm-kitty", "DISPLAY": ":1", "XAUTHORITY": "/old", "DBUS_SESSION_BUS_ADDRESS": "unix:old"}
SHOW_LOGIN = 'echo "<$TERM|$DISPLAY|$XAUTHORITY|$DBUS_SESSION_BUS_ADDRESS|$MINE>"'


def test_resume_takes_several_sessions_and_never_one_for_a_command(dpty):
    web, watch = (dpty.new("sleep", "600", options=["-n", name]) for name in ("web", "watch"))
    dpty("stop", web, watch)
    dpty("resume", "web", "watch")
    assert [(info["status"], info["command"]) for info in dpty.sessions()] == [("running", ["sleep", "600"])] * 2


def test_what_a_new_command_replaces_is_kept(dpty):
    dpty.script("agy", 'echo "agent $*"; exec cat')
    session = dpty.new("agy", "--model", "big")
    dpty("tag-agent", session, "abc")
    dpty("resume", session, "--", "sleep", "600")
    (event,) = [event for event in dpty.events(session) if event["event"] == "replaced"]
    assert (event["command"], event["kind"], event["agent_session_id"]) == (["agy", "--model", "big"], "agy", "abc")
    info = dpty.info(session)
    assert (info["kind"], info["agent_session_id"]) == ("process", None) and "abc" in str(info["earlier_conversations"])


def test_a_shell_joins_the_login_that_attaches(dpty):
    session = dpty.new(*BASH, env=OLD_LOGIN | {"MINE": "kept"})
    pinned = dpty.new(*BASH, options=["-e", "DISPLAY=:99"], env=OLD_LOGIN)
    dpty.power_cut()
    for each, shown in ((session, "<vt220|:2||unix:new|kept>"), (pinned, "<vt220|:99||unix:new|>")):
        terminal = dpty.attach(each, env={"TERM": "vt220", "DISPLAY": ":2", "DBUS_SESSION_BUS_ADDRESS": "unix:new"})
        terminal.type(f"{SHOW_LOGIN}\r")
        terminal.see(shown)


def test_a_resume_with_no_terminal_takes_nothing_away(dpty):
    session = dpty.new(*BASH, env=OLD_LOGIN)
    dpty.power_cut()
    dpty("resume", "--all", env={"TERM": "", "DBUS_SESSION_BUS_ADDRESS": "unix:new"})
    dpty("send", session, SHOW_LOGIN)
    dpty.wait(session, r"<xterm-kitty\|:1\|/old\|unix:new\|>")


@pytest.mark.parametrize("ending", ["lost", "stopped", "lost with an agent"])
def test_a_shell_whose_directory_has_gone_opens_in_the_nearest_parent(dpty, ending):
    (dpty.project / "a/b").mkdir(parents=True)
    session = dpty.shell("-n", "main", "-C", "a/b")
    if "agent" in ending:
        dpty.script("agy", "echo >> ~/runs; read line")
        dpty("send", session, "agy")
        dpty.reach(session, kind="agy")
        dpty("tag-agent", session, "abc")
    dpty("stop", session) if ending == "stopped" else dpty.power_cut()
    shutil.rmtree(dpty.project / "a")
    terminal = dpty.attach("main", "-c")
    terminal.type('echo "in $PWD."\r')
    terminal.expect(f"in {dpty.project}\\.")
    assert b"a/b has gone" in strip(bytes(terminal.received)) and "a/b" in dpty.info(session)["notice"]
    if "agent" in ending:
        assert (dpty.home / "runs").read_text() == "\n" and "'abc'" in str(dpty.info(session))


def test_an_agent_never_starts_in_another_directory(dpty):
    (dpty.project / "gone").mkdir()
    dpty.script("agy", "exec cat")
    session = dpty.new("agy", options=["-C", "gone"])
    dpty.power_cut()
    (dpty.project / "gone").rmdir()
    assert "does not exist" in dpty.error("resume", session)
    assert dpty.info(session)["status"] == "lost"


def test_keep_trying_waits_for_a_directory_and_reports_what_stays_lost(dpty):
    for name in ("late", "never"):
        (dpty.project / name).mkdir()
        dpty.shell("-n", name, "-C", name)
    dpty.power_cut()
    for name in ("late", "never"):
        (dpty.project / name).rmdir()
    trying = dpty.start("resume", "--all", "--keep-trying", "600")
    assert {trying.stderr.readline().split()[2] for _ in range(2)} == {b"late:", b"never:"}
    (dpty.project / "late").mkdir()
    dpty.reach("late", status="running", cwd=str(dpty.project / "late"))
    assert "failed never" in dpty.error("resume", "--all", "--keep-trying", "0.1")


@pytest.mark.parametrize(
    ("line", "count"), [("dpty new", 1), ("dpty new -d -n s$$", 1), ("dpty new -d -- bash -ic 'sleep 600'", 5)]
)
def test_a_start_up_file_cannot_make_sessions_without_end(dpty, line, count):
    (dpty.home / ".bashrc").write_text(f"{line} || touch ~/refused\n")
    dpty.env["SHELL"] = "/bin/bash"
    dpty.new()
    until(lambda: (dpty.home / "refused").exists() or len(dpty.sessions()) > count)
    (dpty.home / ".bashrc").unlink()
    assert len(dpty.sessions()) == count
    last = dpty.sessions()[-1]["id"]
    dpty.wait(last, r"\$DPTY_SESSION")
    if count == 1:
        dpty("send", last, "dpty new -d; echo typed$?")
        dpty.wait(last, "typed0")


def on_machine(dpty, host, machine_id):
    """Makes each command run under that name and identity."""
    if subprocess.run(["unshare", "--uts", "--mount", "test", "-e", "/etc/machine-id"], capture_output=True).returncode:
        pytest.skip("needs namespaces, which only root can make here, and /etc/machine-id")
    (path := dpty.root / f"{host}.id").write_text(machine_id)
    setup = f'hostname {host}; mount --bind {path} /etc/machine-id; exec "$@"'
    dpty.prefix = ["unshare", "--uts", "--mount", "sh", "-ec", setup, "sh"]


def without_locks(dpty):
    """The same files, as a mount that does not share locks or sockets shows them."""
    copy = dpty.root / "mount"
    shutil.copytree(dpty.env["DPTY_HOME"], copy, ignore=shutil.ignore_patterns("socket"))
    return {"DPTY_HOME": str(copy)}


@pytest.mark.parametrize("machine_id", ["b" * 32, "a" * 32], ids=["another machine", "a twin container"])
def test_a_second_machine_leaves_the_sessions_of_the_first(dpty, machine_id):
    on_machine(dpty, "first", "a" * 32)
    session = dpty.shell("-n", "work")
    before, mount = dpty.processes(), without_locks(dpty)
    on_machine(dpty, "second", machine_id)
    assert dpty("resume", "--all", env=mount) == "skipped work: it runs on first\n"
    for words in (["resume"], ["restart"], ["stop"], ["forget"], ["set", "-n", "other"]):
        assert "runs on first" in dpty.error(*words, session, env=mount)
    terminal = dpty.terminal("attach", "-c", "work", env=mount)
    assert terminal.finish() == 1 and b"runs on first" in terminal.received
    assert dpty.processes() == before


@pytest.mark.parametrize(
    ("old_id", "new_id", "is_new_mount"),
    [("a" * 32, "a" * 32, True), ("", "", True), ("a" * 32, "b" * 32, False)],
    ids=["an id in its image", "no id", "a new id at each start"],
)
def test_a_container_with_a_new_host_name_recovers(dpty, old_id, new_id, is_new_mount):
    on_machine(dpty, "first", old_id)
    dpty.shell("-n", "work")
    dpty.power_cut()
    if is_new_mount:
        dpty.env |= without_locks(dpty)
    on_machine(dpty, "second", new_id)
    assert dpty("resume", "--all") == "resumed work\n"


def test_a_session_of_a_machine_that_has_gone_can_be_taken_over(dpty):
    on_machine(dpty, "first", "a" * 32)
    session = dpty.shell()
    dpty.power_cut()
    dpty.env |= without_locks(dpty)
    on_machine(dpty, "second", "b" * 32)
    os.unlink(dpty.error("resume", session).rpartition("delete ")[2])
    dpty("resume", session)
    assert dpty.info(session)["status"] == "running"
