"""The program outlives every fault in dpty's own work."""

import os
import resource
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import dpty as package
from tests.support.driver import python, until
from tests.support.xterm import require
from tests.test_guards import connection, everything_from, greeting


def still_works(dpty, session, word="alive"):
    dpty("send", session, f"echo {word}$?")
    dpty.wait(session, rf"^{word}\d")


@pytest.fixture
def small_disk(dpty):
    """The state directory on a 2 MB file system, in a mount namespace that every command enters."""
    require(
        shutil.which("unshare") and subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode == 0,
        "unshare",
    )
    state = dpty.root / "state"
    state.mkdir()
    mount = f"mount -t tmpfs -o size=2m,mode=700 none {state} && echo && exec cat"
    with subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", mount], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        dpty.prefix = [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
            f"--wd={dpty.project}",
        ]
        yield (
            lambda line: (
                subprocess.run([*dpty.prefix, "sh", "-c", f"cd {state}; {line}"], capture_output=True).returncode
            )
        )
        dpty.run("stop", *dpty("ls", "-q").split(), status=None)
        dpty.prefix = []


def test_a_full_disk_is_reported_and_survived(dpty, small_disk):
    dpty.env["PWD"] = str(dpty.project)
    session = dpty.shell("-C", dpty.home)
    small_disk("cat /dev/zero > filler")
    dpty("send", session, "seq 100000")
    dpty.wait(session, "^100000")
    until(lambda: "No space left" in (dpty.info(session)["problem"] or ""))
    assert "No space left" in dpty("ls") and "No space left" in dpty("doctor", status=1)
    assert "No space left" in dpty.error("new", "-d", "-C", dpty.home)
    assert "nothing was changed" in dpty.error("set", session, "--name", "other")
    dpty.attach(session).detach()
    small_disk("rm filler")
    still_works(dpty, session)
    assert "alive0" in dpty("logs", session)
    assert dpty("ls", "-q").split() == [session]
    small_disk("cat /dev/zero > filler")
    dpty("stop", session)
    assert dpty.info(session)["status"] == "stopped"


def test_a_disk_that_takes_no_writes_is_reported_and_survived(dpty):
    session = dpty.shell()
    # A disk with files open for writing cannot be made read-only on request, so every write is made to fail.
    resource.prlimit(dpty.info(session)["keeper_pid"], resource.RLIMIT_FSIZE, (0, 0))
    still_works(dpty, session)
    dpty.attach(session).detach()
    assert "cannot write the journal" in dpty("doctor", status=1)


@pytest.mark.parametrize("victim", ["socket", "lock", "journal", ".", "../.."])
def test_deleted_files_are_put_back(dpty, victim):
    session = dpty.shell("-n", "work")
    pid, terminal = dpty.info(session)["pid"], dpty.attach(session)
    path = (dpty.folder(session) / victim).resolve()
    until(lambda: subprocess.run(["rm", "-rf", path], capture_output=True).returncode == 0)
    terminal.type("echo during$?\r")
    terminal.expect("during0")
    until(lambda: "put back" in dpty("events", "work", status=None))
    still_works(dpty, "work")
    assert dpty.info("work")["pid"] == pid and "alive0" in dpty("logs", "work")
    dpty.kill_keeper(session)
    dpty("resume", "work")
    still_works(dpty, "work", "again")


def test_running_out_of_descriptors_passes(dpty):
    session = dpty.shell()
    keeper, terminal = dpty.info(session)["keeper_pid"], dpty.attach(session)
    limit = resource.prlimit(keeper, resource.RLIMIT_NOFILE)
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, (3, limit[1]))
    dpty.configure("connect_timeout_ms = 300")
    assert "not answering" in dpty.error("screen", session)
    terminal.type("echo during$?\r")
    terminal.expect("during0")
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, limit)
    dpty.configure("")
    still_works(dpty, session)


@pytest.mark.parametrize("case", ["send", "name", "config", "size", "sequence", "frame", "queue"])
def test_limits_hold_under_a_cap_on_memory_and_time(dpty, case):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (280 << 20, 280 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    endless = r"printf '\033P'; head -c 300000000 /dev/zero | tr '\0' x; printf '\033\\over'"
    first = {"sequence": endless, "queue": "stty raw -echo; echo deaf; sleep 600"}
    program = ["sh", "-c", f"{first.get(case, ':')}; exec cat"]
    assert dpty.start("new", "-n", "capped", "--size", "2000x1000", *program, preexec_fn=cap).wait() == 0
    if case == "sequence":
        dpty.wait("capped", "over")
        return
    if case == "frame":
        with connection(dpty, session := dpty.info("capped")["id"]) as peer:
            peer.sendall(greeting(dpty, session) + struct.pack(">II", 2, 2**32 - 1))
            assert b"over the limit" in everything_from(peer)
        assert dpty.info("capped")["status"] == "running"
        return
    if case == "queue":
        dpty.wait("capped", "deaf")
        dpty("send", "capped", "--no-enter", "-", input=bytes(30 << 20))
        assert "yet to read" in dpty.error("send", "capped", "--no-enter", "-", input=bytes(30 << 20))
        assert dpty.info("capped")["status"] == "running"
        return
    if case == "config":
        (dpty.home / ".config/dpty").mkdir(parents=True)
        (dpty.home / ".config/dpty/config.toml").symlink_to("/dev/zero")
    words = {"send": ["send", "capped", "-"], "name": ["new", "-n", "x" * 100_000], "size": ["new", "--size", "2001x9"]}
    with open("/dev/zero") as zeros:
        refused = dpty.start(*words.get(case, ["new"]), stdin=zeros, preexec_fn=cap)
    cause = {"send": "over the limit of 32 MiB", "name": "1 to 128 characters", "size": "out of range"}
    assert refused.wait() == 1
    (line,) = refused.stderr.read().decode().splitlines()
    assert cause.get(case, "the file is over 1 MiB") in line
    assert dpty.info("capped")["status"] == "running"


def test_a_slow_keeper_is_never_taken_for_dead(dpty):
    session = dpty.shell()
    info = dpty.info(session)
    os.kill(info["keeper_pid"], signal.SIGSTOP)
    dpty.configure("connect_timeout_ms = 200")
    assert "not answering" in dpty.error("send", session, "echo late")
    assert "not answering" in dpty("doctor", status=1)
    dpty("resume", session)
    os.kill(info["keeper_pid"], signal.SIGCONT)
    dpty.configure("")
    still_works(dpty, session)
    assert dpty.info(session)["pid"] == info["pid"] and "late" not in dpty("logs", session)


def copy_of_the_package(dpty):
    copy = dpty.root / "installed/dpty"
    shutil.copytree(Path(package.__file__).parent, copy)
    return copy, {"PYTHONPATH": str(copy.parent)}


def test_a_running_keeper_needs_nothing_from_the_package(dpty):
    copy, env = copy_of_the_package(dpty)
    dpty.script("claude", "echo run; exec cat")
    dpty.configure('notify_cmd = "true"')
    session = dpty.new("claude", env=env)
    info = dpty.info(session)
    assert str(copy.parent) in psutil.Process(info["keeper_pid"]).environ()["DPTY_IMPORT_PATH"]
    shutil.rmtree(copy)
    os.kill(info["pid"], signal.SIGKILL)
    dpty.wait(session, "run(.|\n)*run", "--screen")
    dpty.attach(session).detach()
    dpty("set", session, "--resume-cmd", "echo {id}")
    dpty("tag-agent", session, "abc")
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    dpty.wait(session)
    assert dpty.info(session)["problem"] is None


def test_a_failing_screen_model_falls_back_to_a_redraw(dpty):
    copy, env = copy_of_the_package(dpty)
    model = copy / "screen/model.py"
    model.write_text(
        model.read_text().replace("        done = 0\n", "        done = 0\n        assert b'poison' not in data\n")
    )
    with (copy / "screen/restore.py").open("a") as restore:
        restore.write("\nrestore = None\n")
    session = dpty.new("sh", "-c", "trap 'echo redrawn' WINCH; echo poison; while :; do sleep 0.05; done", env=env)
    until(lambda: "screen model failed" in (dpty.info(session)["problem"] or ""))
    terminal = dpty.terminal("attach", session)
    terminal.expect("redrawn")
    terminal.detach()
    assert "poison" in dpty("logs", session)


# It crashes the pinned libghostty: a conjunct that widens in the last cell, under a scrolling region.
CRASH = "\x1b[1;2r\x1b[24;80Hक्ष\x1b[r\x1b[24;1H"
CRASH_EVEN_UNCLUSTERED = "\x1b[?2027h" + CRASH


def test_the_samples_do_crash_libghostty():
    for sample, clusters in ((CRASH, True), (CRASH_EVEN_UNCLUSTERED, False)):
        feed = (
            f"from dpty.screen import model; model.blank_terminal(80, 24, clusters={clusters}).write({sample.encode()})"
        )
        assert subprocess.run(python(feed)).returncode == -signal.SIGSEGV


def test_random_bytes_and_endless_sequences_harm_nothing(dpty):
    noise = "import os, random; os.write(1, random.Random(3).randbytes(3_000_000) + b'\\x18\\x1bc\\x1b]2;' + b'x' * 40_000_000)"
    session = dpty.new(
        "sh",
        "-c",
        '"$@"; stty -echo; touch done; sleep 600',
        "sh",
        sys.executable,
        "-c",
        noise.replace("os.write(1,", "os.sys.stdout.buffer.write("),
    )
    until((dpty.project / "done").exists)
    dpty.attach(session).detach()
    assert psutil.Process(dpty.info(session)["keeper_pid"]).memory_info().rss < 100e6
    assert b"\x1b" not in dpty.run("logs", session).stdout


@pytest.mark.parametrize(
    "damage",
    [b"", b"\0" * 100, b"version = 1\nname = 5\n", b"version = 99\n"],
    ids=["empty", "zeros", "types", "newer"],
)
def test_a_damaged_record_hides_nothing_else_and_is_never_overwritten(dpty, damage):
    broken, fine = dpty.shell(), dpty.shell("-n", "fine")
    dpty.power_cut()
    (dpty.folder(broken) / "record.toml").write_bytes(damage)
    assert "record" in dpty.info(broken)["problem"] and "record" in dpty("doctor", status=1)
    assert "record" in dpty.error("resume", "--all")
    assert "record" in dpty.error("set", broken, "--name", "x")
    still_works(dpty, "fine")
    assert (dpty.folder(broken) / "record.toml").read_bytes() == damage
    dpty("forget", broken)
    assert dpty("ls", "-q").split() == [fine]


@pytest.mark.parametrize(
    "damage", [b"", b"\0" * 50, b'{"at": "', b"[1]", b'{"state": 5, "size": "x", "requests": 1}'], ids=range(5)
)
def test_damage_to_any_other_file_does_not_stop_a_resume(dpty, damage):
    session = dpty.shell()
    still_works(dpty, session, "before")
    dpty("logs", session, "--reader", "r")
    dpty("restart", session)
    dpty.power_cut()
    for path in dpty.folder(session).rglob("*"):
        if path.is_file() and path.name not in ("record.toml", "environment", "crash.log"):
            path.write_bytes(path.read_bytes()[:-9] + damage if path.suffix in (".out", ".jsonl") else damage)
    dpty("resume", "--all")
    still_works(dpty, session)
    assert "before0" in dpty("logs", session) and "resume" in dpty("events", session)


def test_a_reader_misses_nothing_when_a_power_cut_shortens_the_journal(dpty):
    session = dpty.new("sh", "-c", "test -e ran && echo second || seq 1000; touch ran; sleep 600")
    dpty.wait(session, "1000")
    dpty("logs", session, "--reader", "r")
    dpty.power_cut()
    os.truncate(next((dpty.folder(session) / "journal").glob("*.out")), 10)
    dpty("resume", session)
    dpty.wait(session, "second")
    assert dpty("logs", session, "--reader", "r") == "second\n"


@pytest.mark.parametrize("name", ["status.json", "events.jsonl", "record.toml", "lock"])
def test_an_unreadable_file_in_one_session_hides_no_other(dpty, name):
    damaged, outer, inner = dpty.new("true"), dpty.shell(), dpty.shell()
    dpty.wait(damaged)
    dpty("stop", damaged)
    (dpty.folder(damaged) / name).unlink()
    (dpty.folder(damaged) / name).mkdir()
    assert (len(dpty.sessions()), dpty.requests()) == (3, [])
    assert inner in dpty("events", "--json")
    dpty("send", outer, "dpty attach")
    dpty.reach(inner, attached=True)
    dpty("forget", damaged)
