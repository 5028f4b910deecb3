"""Lost sessions: how they come about, and how they come back."""

import os
import random
import shutil
import signal
import subprocess
import time
from itertools import pairwise

import psutil
import pytest

from tests.support.driver import BASH, cmdline, is_alive, python, until
from tests.support.xterm import require
from tests.test_real_agents import hear, history, say

KILLS = int(os.environ.get("DPTY_TEST_KILLS", "15"))
AGENT = 'echo "agent $* in $PWD"; read line'


def test_a_power_cut_brings_back_what_was_interrupted_and_nothing_else(dpty):
    (dpty.project / "deep er").mkdir()
    shell, busy = dpty.shell("-n", "shell"), dpty.shell("-n", "busy")
    dpty("send", shell, r"cd 'deep er'; seq 100; printf '\033[?1000h'")
    dpty("send", busy, "sh -c 'cd /; echo once >> ~/ran; echo started$$; sleep 600'")
    one_off = dpty.new("sh", "-c", "echo once >> ~/ran; sleep 600", options=["-n", "one-off"])
    server = dpty.new("sleep", "600", options=["-n", "server", "--restart", "always"])
    stopped, exited = dpty.shell("-n", "stopped"), dpty.new("true", options=["-n", "exited"])
    dpty("stop", stopped)
    dpty.wait(exited)
    dpty.wait(busy, r"started\d")
    dpty.reach(shell, cwd=str(dpty.project / "deep er"))
    dpty.power_cut()
    assert dpty("ls", "-q", "--status", "lost").split() == [shell, busy, one_off, server]

    report = sorted(line.partition(":")[0] for line in dpty("resume", "--all").splitlines())
    assert report == ["resumed busy", "resumed server", "resumed shell", "skipped one-off"]
    assert [info["status"] for info in dpty.sessions()] == [
        "running",
        "running",
        "lost",
        "running",
        "stopped",
        "exited",
    ]
    for session, folder in ((shell, "project/deep er"), (busy, "project")):
        dpty("send", session, "echo in $PWD.")
        dpty.wait(session, f"in /.*{folder}\\.")
    assert "\n1\n2\n3\n" in dpty("screen", shell, "--scrollback")
    terminal = dpty.attach(shell)
    terminal.detach()
    assert b"\x1b[?1000h" not in terminal.received
    assert (dpty.home / "ran").read_text() == "once\n" * 2


def test_real_agents_and_shells_come_back_together(dpty, sandbox):
    agents = {name: dpty.new(name, f"say:{name}") for name in ("claude", "codex", "grok")}
    shell, one_off, stopped = dpty.shell(), dpty.new("sleep", "600"), dpty.new("claude")
    for name, session in agents.items():
        hear(dpty, session, name)
    dpty("stop", stopped)
    dpty.power_cut()
    dpty("resume", "--all")
    for name, session in agents.items():
        say(dpty, session, f"{name}2")
        assert history(sandbox, f"{name}2") == [f"say:{name}", f"heard:{name}", f"say:{name}2"]
    assert [dpty.info(each)["status"] for each in (shell, one_off, stopped)] == ["running", "lost", "stopped"]


@pytest.mark.parametrize("program_first", [True, False], ids=["program first", "keeper first"])
@pytest.mark.parametrize(("policy", "code"), [("never", 0), ("never", 1), ("on-failure", 0), ("on-failure", 1)])
def test_an_orderly_shutdown_leaves_sessions_lost(dpty, program_first, policy, code):
    # Once the shutdown has begun, the program cannot start again either.
    program = f"test -e down && exit 1; trap 'exit {code}' TERM HUP; echo up; while :; do sleep 0.05; done"
    session = dpty.new("sh", "-c", program, options=["--restart", policy])
    dpty.wait(session, "up")
    info = dpty.info(session)
    (dpty.project / "down").touch()
    if program_first:
        os.kill(info["pid"], signal.SIGTERM)
        time.sleep(1)
    os.kill(info["keeper_pid"], signal.SIGTERM)
    until(lambda: not dpty.processes())
    assert {"status": "lost", "exit_code": None}.items() <= dpty.info(session).items()
    assert "up" in dpty("screen", session)


def test_a_typed_agent_that_dies_first_at_a_shutdown_is_still_resumed(dpty):
    dpty.script("agy", AGENT)
    session = dpty.shell()
    dpty("send", session, "cd /tmp; agy --model big")
    info = dpty.reach(session, kind="agy")
    dpty("tag-agent", session, "abc")
    psutil.Process(info["pid"]).children()[0].terminate()
    time.sleep(1)
    os.kill(info["keeper_pid"], signal.SIGTERM)
    dpty.reach(session, status="lost")
    dpty("resume", "--all")
    dpty.wait(session, "agent --conversation abc --model big in /tmp")
    dpty("send", session, "-k", "ctrl-z", "-k", "enter")
    dpty.reach(session, kind="shell")
    pids = ",".join(str(process.pid) for process in dpty.processes())  # psutil lists terminals only once
    rows = subprocess.check_output(["ps", "-o", "tty=,comm=", "-p", pids], text=True).splitlines()
    assert [row.split()[1] for row in rows if not row.startswith("?")] == ["bash"]


def test_a_typed_agent_that_was_quit_just_before_a_restart_stays_quit(dpty):
    dpty.script("agy", AGENT)
    session = dpty.shell()
    dpty("send", session, "agy; dpty restart $DPTY_SESSION")
    before = dpty.reach(session, kind="agy")
    dpty("send", session, "-k", "enter")
    until(lambda: dpty.info(session)["pid"] not in (None, before["pid"]))
    assert dpty.info(session)["kind"] == "shell"


def test_a_session_keeps_the_umask_that_it_was_created_with(dpty):
    dpty.terminal(
        "-c", "umask 077; dpty new -d -n private --restart always sh -c 'umask; exec cat'", program="sh"
    ).finish()
    dpty.wait("private", "0077")
    dpty.power_cut()
    dpty.terminal("-c", "umask 002; dpty resume --all", program="sh").finish()
    dpty.wait("private", r"resumed\]\n0077", "--screen")


@pytest.mark.parametrize("line", ["agy; echo quit", "agy models", "timeout --foreground 600 agy"])
def test_only_an_agent_in_a_conversation_at_the_time_is_resumed(dpty, line):
    dpty.script("agy", AGENT)
    session = dpty.shell()
    dpty("send", session, line)
    dpty.wait(session, "agent .*in")
    if "quit" in line:
        dpty.reach(session, kind="agy")
        dpty("send", session, "-k", "enter")
    dpty.reach(session, kind="shell")
    dpty.power_cut()
    dpty("resume", "--all")
    dpty("send", session, "echo back$?")
    dpty.wait(session, "back0")
    assert dpty("logs", session).count(" in /") == 1


def test_a_program_that_outlives_its_keeper_is_never_run_twice(dpty):
    session = dpty.new("sh", "-c", "trap '' HUP; echo up; exec sleep 600", options=["--restart", "always"])
    dpty.wait(session, "up")
    survivor = dpty.info(session)["pid"]
    dpty.kill_keeper(session)
    assert is_alive(survivor)
    assert "still running" in dpty.error("forget", session)
    for racer in [dpty.start("resume", *words) for words in [[session], ["--all"]] * 3]:
        assert racer.wait() == 0
    until(lambda: dpty.names().count("sleep") == 1)
    assert not is_alive(survivor)
    assert [event["event"] for event in dpty.events(session)].count("resume") == 1
    dpty.kill_keeper(session)
    dpty("stop", session)
    assert (dpty.processes(), dpty.info(session)["status"]) == ([], "stopped")


def test_resuming_a_shell_spares_the_jobs_left_running_with_nohup(dpty):
    session = dpty.shell()
    dpty("send", session, "nohup sleep 601 &")
    (job,) = until(lambda: [process for process in dpty.processes() if cmdline(process) == ["sleep", "601"]])
    dpty.kill_keeper(session)
    dpty("resume", session)
    assert is_alive(job.pid)
    dpty("stop", "--everything", session)


def test_a_recycled_pid_fools_nothing(dpty):
    session, bystander = dpty.shell(), dpty.info(dpty.shell())
    old = dpty.info(session)
    dpty.kill_keeper(session)
    for name in ("status.json", "program"):
        path = dpty.folder(session) / name
        text = path.read_text().replace(str(old["keeper_pid"]), str(bystander["keeper_pid"]))
        path.write_text(text.replace(str(old["pid"]), str(bystander["pid"])))
    assert dpty.info(session)["status"] == "lost"
    dpty("stop", session)
    dpty("resume", session)
    assert dpty.info(bystander["id"])["pid"] == bystander["pid"]


def test_a_missing_directory_or_command_is_reported_and_the_rest_go_on(dpty):
    (dpty.project / "gone").mkdir()
    tool = dpty.script("tool", "exec sleep 600")
    homeless, fine = dpty.shell("-C", "gone"), dpty.shell()
    toolless = dpty.new("tool", options=["--restart", "always"])
    dpty.power_cut()
    (dpty.project / "gone").rmdir()
    shutil.move(tool, dpty.root)
    errors = dpty.run("resume", "--all", status=1).stderr.decode()
    assert "gone does not exist" in errors and "command not found" in errors
    assert [dpty.info(each)["status"] for each in (homeless, fine, toolless)] == ["lost", "running", "lost"]
    shutil.move(dpty.root / "tool", tool)
    dpty("resume", homeless, "-C", ".")
    dpty("resume", "--all")
    assert {info["status"] for info in dpty.sessions()} == {"running"}


def test_attach_resumes_a_lost_session(dpty):
    session = dpty.shell()
    dpty("send", session, "echo old$?")
    dpty.wait(session, "old0")
    dpty.kill_keeper(session)
    terminal = dpty.attach(session, size=(100, 30))
    terminal.type("stty size\r")
    terminal.expect("30 100")
    assert b"old0" in terminal.received and b"interrupted" in terminal.received


def test_a_killed_keeper_loses_only_its_last_moments(dpty):
    session = dpty.new(*python("import time\nwhile True: print(time.time(), flush=True); time.sleep(0.002)"))
    keeper = dpty.info(session)["keeper_pid"]
    dpty.wait(session, r"(\d+\.\d+\n){20}")
    os.kill(keeper, signal.SIGKILL)
    killed_at = time.time()
    # The promise is 0.1 s, which the benchmark measures; this only has to hold on a crowded machine.
    assert killed_at - float(dpty("logs", "--raw", session).split()[-2]) < 1


def test_the_journal_is_synced_soon_after_output(dpty):
    require(shutil.which("strace"), "strace")
    session = dpty.new("cat")
    trace = dpty.root / "trace"
    tracer = dpty.terminal("-fy", "-e", "fsync", "-o", trace, "-p", dpty.info(session)["keeper_pid"], program="strace")
    tracer.expect("attached")
    dpty("send", session, "hello")
    until(lambda: ".out>" in trace.read_text(), timeout=10)


@pytest.mark.timeout(60 + 6 * KILLS)
def test_a_keeper_killed_at_any_moment_leaves_a_session_that_resumes(dpty):
    """Each run prints its own count from zero, so a hole or a tear in the journal shows."""
    dpty.configure("journal_max_bytes = 300000")
    flood = "import os, random\nfor n in range(random.choice([9, 9999, 10**9])): os.write(1, b'%d:%d;' % (os.getpid(), n))\nexit(1)"
    session = dpty.new(*python(flood), options=["--restart", "always"])
    for seed in range(KILLS):
        chance = random.Random(seed)
        helpers = [dpty.start("resume", session), dpty.start("tag-agent", session, f"tag{seed}")]
        time.sleep(chance.choice([0.15, 0.3, 0.8]) * chance.random())
        dpty.kill_keepers_and_holders()
        for helper in helpers:
            helper.communicate()
        dpty.power_cut()

        info = dpty.info(session)
        assert (info["problem"], info["agent_session_id"]) == (None, f"tag{seed}")
        raw = dpty.run("logs", "--raw", session).stdout
        assert len(raw) <= 300000
        items = [item.split(b":") for item in raw.split(b";")[1:-1]]
        for before, item in pairwise(items):
            is_next = item[0] == before[-2][-len(item[0]) :] and int(item[-1]) == int(before[-1]) + 1
            assert is_next or item[-1] == b"0", (seed, before, item)
        dpty("resume", session)
        assert dpty.info(session)["status"] == "running"
        dpty.power_cut()


def test_fifty_shells_come_back(dpty):
    sessions = [dpty.new(*BASH) for _ in range(50)]
    dpty.power_cut()
    assert len(dpty("resume", "--all").splitlines()) == 50
    assert dpty("ls", "-q", "--status", "running").split() == sessions
