"""A program outlives its keeper, and its holder, and nobody who was using it has to notice."""

import contextlib
import json
import os
import random
import re
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

import dpty as api
from tests.support.driver import BASH, is_alive, is_keeper_or_holder, python, until
from tests.test_attach import assert_restores
from tests.test_faults import CRASH, copy_of_the_package, still_works

KILLS = int(os.environ.get("DPTY_TEST_KILLS", "15"))
ASKED = {"type": "control_request", "request_id": "1", "request": {"subtype": "can_use_tool", "tool_name": "Bash"}}


def kinds(dpty, session):
    return [event["event"] for event in dpty.events(session) if event["event"] != "activity"]


def kill_keepers(session):
    """Whichever there is just now, even one that is still starting."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if session in words and (words[0] == "dpty-keeper" or "take-over" in words):
                process.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV, signal.SIGSTOP], ids=["kill", "crash", "hang"])
def test_everyone_carries_on_with_a_new_keeper(dpty, number):
    session = dpty.shell()
    dpty("send", session, "seq 100; A=kept")
    terminal, waiter = dpty.attach(session), dpty.start("wait", session)
    follower = dpty.start("logs", "-f", "--raw", session, bufsize=0)
    assert follower.stdout.read(1)
    terminal.type("echo before$?\r")
    terminal.expect(r"before0\r\n.*ready\$ ")
    before, shown = dpty.info(session), len(terminal.received)
    after = dpty.replace_keeper(session, number)
    terminal.type("echo $A$?")
    terminal.expect(r"\$\?")
    assert terminal.received[shown:] == b"echo $A$?"
    assert [after[key] for key in ("pid", "holder_pid", "restarts")] == [before["pid"], before["holder_pid"], 0]
    terminal.type("; exit 7\r")
    assert (terminal.finish(), waiter.wait(), follower.wait()) == (7, 7, 0)
    assert follower.stdout.read() == dpty.run("logs", "--raw", session).stdout[1:] and b"kept0" in terminal.received
    assert kinds(dpty, session) == ["start", "attach", "takeover", "exit", "detach"]


def test_a_flooded_terminal_gets_no_repaint_and_nothing_twice(dpty):
    terminal = dpty.terminal("new", "-n", "flood", "sh", "-c", "read go; seq 1000000; echo end; exec cat")
    terminal.expect(rb"\x1b7")
    terminal.type("\r")
    for thousands in (100, 300, 500):
        terminal.expect(rf"\n{thousands}\d\d\d\r")
        kill_keepers(dpty.info("flood")["id"])
    terminal.expect("end")
    numbers = [int(line) for line in re.findall(rb"(?<=\n)(\d+)\r", terminal.received)]
    assert len(numbers) - len({*numbers}) <= 3  # a line cut in two may look like one
    assert len(numbers) > 990_000


def test_an_exit_with_no_keeper_there_has_its_real_status(dpty):
    session = dpty.new("sh", "-c", "trap 'echo last words; exit 9' USR1; echo up; while :; do sleep 0.02; done")
    dpty.wait(session, "up")
    info = dpty.info(session)
    os.kill(info["keeper_pid"], signal.SIGSTOP)
    os.kill(info["pid"], signal.SIGUSR1)
    until(lambda: not is_alive(info["pid"]))
    os.kill(info["keeper_pid"], signal.SIGKILL)
    dpty.run("wait", session, status=9)
    assert dpty("logs", session) == "up\nlast words\n"


def test_the_restart_count_stands(dpty):
    session = dpty.new("cat", options=["--restart", "always"])
    for count in range(1, 6):
        os.kill(until(lambda: dpty.info(session)["pid"]), signal.SIGKILL)
        dpty.replace_keeper(session)
        until(lambda count=count: (info := dpty.info(session))["restarts"] == count and info["pid"])
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    dpty.reach(session, status="restart-loop", restarts=5)


def test_a_stop_that_was_under_way_is_finished(dpty):
    session = dpty.new("sh", "-c", "trap 'echo told' TERM; echo up; while :; do sleep 0.05; done")
    dpty.wait(session, "up")
    stopper = dpty.start("stop", session, "--timeout", "2")
    dpty.wait(session, "told")
    kill_keepers(session)
    assert (stopper.wait(), dpty.info(session)["status"], dpty.processes()) == (0, "stopped", [])


@pytest.mark.parametrize("then_keeper", [False, True], ids=["holder", "holder, then keeper"])
def test_the_program_outlives_its_holder_too(dpty, then_keeper):
    session = dpty.shell()
    before, terminal = dpty.info(session), dpty.attach(session)
    os.kill(before["holder_pid"], signal.SIGKILL)
    after = until(lambda: (info := dpty.info(session))["holder_pid"] not in (None, before["holder_pid"]) and info)
    until(lambda: psutil.Process(after["holder_pid"]).name() == "dpty-holder")
    if then_keeper:
        dpty.replace_keeper(session)
    still_works(dpty, session)
    assert dpty.info(session)["pid"] == before["pid"]
    terminal.type("exit 5\r")
    can_tell = [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [6, 15]
    assert terminal.finish() in ((5,) if can_tell else (5, 255))


def test_a_program_that_has_outlived_its_holder_is_restarted_by_the_next(dpty):
    session = dpty.new("sh", "-c", "echo run; exec cat", options=["--restart", "always"])
    before = dpty.info(session)
    os.kill(before["holder_pid"], signal.SIGKILL)
    until(lambda: dpty.info(session)["holder_pid"] not in (None, before["holder_pid"]))
    os.kill(before["pid"], signal.SIGKILL)
    after = until(lambda: (info := dpty.info(session))["pid"] not in (None, before["pid"]) and info)
    assert psutil.Process(after["pid"]).ppid() == after["holder_pid"]


def test_a_piped_request_and_its_deadline_stand(dpty):
    session = dpty.new("sh", "-c", 'echo "$0"; exec cat', json.dumps(ASKED), options=["--pipe"])
    (request,) = until(dpty.requests)
    dpty.replace_keeper(session)
    assert dpty.requests() == [request]
    dpty("approve", request["id"])
    until(lambda: '"allow"' in dpty("logs", session))


@pytest.mark.parametrize("outcome", ["approve", "deadline"])
def test_a_hooked_request_and_its_deadline_stand(dpty, outcome):
    dpty.configure(f"parked_deadline_ms = {4000 if outcome == 'deadline' else 100000}")
    hook = f"{sys.executable} -I -S {Path(api.__file__).parent / 'hook.py'}"
    payload = json.dumps({"hook_event_name": "PermissionRequest", "tool_name": "Bash", "tool_input": {"command": "ls"}})
    dpty.script("claude", f"echo up; echo '{payload}' | {hook}; exec cat")
    session = dpty.new("claude")
    (request,) = until(dpty.requests)
    dpty.replace_keeper(session)
    if outcome == "approve":
        assert dpty.requests() == [request]
        dpty("approve", request["id"])
    until(lambda: ('"allow"' if outcome == "approve" else '"deny"') in dpty("logs", session))
    assert kinds(dpty, session).count("request") == 1


def test_a_pipe_client_loses_no_line_in_either_direction(dpty):
    session, chance = dpty.new("cat", options=["--pipe"]), random.Random(1)
    with open(dpty.root / "out", "wb") as out:
        client = dpty.start("attach", session, stdout=out, bufsize=0)
    lines = [b'{"n": %d}\n' % number for number in range(2000)]
    for start in range(0, len(lines), 400):
        client.stdin.write(b"".join(lines[start : start + 400]))
        until(lambda start=start: (dpty.root / "out").read_bytes().count(b"\n") >= start + 400)
        time.sleep(chance.random() * 0.01)
        kill_keepers(session)
    client.stdin.close()
    assert (client.wait(), (dpty.root / "out").read_bytes()) == (0, b"".join(lines))


@pytest.mark.timeout(120 + 2 * KILLS)
@pytest.mark.parametrize("options", [[], ["--pipe"]], ids=["terminal", "pipe"])
def test_keepers_killed_at_random_moments_lose_no_program_and_no_status(dpty, options):
    """Each run floods until it is told its status. In pipe mode a reader must get every line, in order, once."""
    dpty.configure(f"journal_max_bytes = {2**34 if options else 300_000}")
    flood = """
import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: os._exit(int(open('status').read())))
open('runs', 'a').write(f'{os.getpid()}\\n')
for n in range(10**9): os.write(1, b'%d:%d\\n' % (os.getpid(), n)); n % 200 or time.sleep(0.002)"""
    runs, seeds = dpty.project / "runs", iter(range(KILLS))
    for first in seeds:
        runs.write_text("")
        session, codes = dpty.new(*python(flood), options=[*options, "--restart", "on-failure"]), []
        for seed in (first, *(seed for _, seed in zip(range(19), seeds, strict=False))):
            chance = random.Random(seed)
            pid = int(until(lambda codes=codes: runs.read_text().split()[len(codes) :])[0])
            if len(codes) < 3 and chance.random() < 0.2:
                codes.append(chance.randrange(1, 100))
                (dpty.project / "status").write_text(str(codes[-1]))
                os.kill(pid, signal.SIGUSR1)
            helper = dpty.start("tag-agent", session, f"tag{seed}") if chance.random() < 0.3 else None
            time.sleep(chance.choice([0.01, 0.1, 0.3]) * chance.random())
            kill_keepers(session)
            if helper:
                assert (helper.communicate()[1], dpty.info(session)["agent_session_id"]) == (b"", f"tag{seed}")
        *ended, pid = map(int, until(lambda codes=codes: (all := runs.read_text().split())[len(codes) :] and all))
        assert len(ended) == len(codes) and is_alive(pid) and not any(map(is_alive, ended))
        (dpty.project / "status").write_text("0")
        os.kill(pid, signal.SIGUSR1)
        dpty.wait(session)
        exits = [event["exit_code"] for event in dpty.events(session) if event["event"] == "exit"]
        assert {*exits} <= {*codes, 0} and exits[-1] == 0
        assert {"restarts": len(codes), "problem": None}.items() <= dpty.info(session).items()
        if options:
            counts = {}
            for run, number in (line.split(b":") for line in dpty.run("logs", "--raw", session).stdout.split()):
                assert int(number) == counts.get(run, 0), (first, run)
                counts[run] = int(number) + 1
        dpty("forget", session)


@pytest.mark.timeout(120 + 2 * KILLS)
@pytest.mark.parametrize("name", ["bash", "claude", "codex"])
def test_a_shell_or_an_agent_mid_turn_notices_no_kill(dpty, request, name):
    if name == "bash":
        session = dpty.shell()
        dpty("send", session, "until test -e ~/release; do seq 1000; sleep 0.01; done; exit 42")
    else:
        sandbox = request.getfixturevalue("sandbox")
        session = dpty.new(name, "hold:slow")
        until(sandbox.requests)
    pid, terminal = dpty.info(session)["pid"], dpty.attach(session)
    for seed in range(KILLS):
        chance = random.Random(seed)
        helper = (
            dpty.start(*chance.choice([["screen"], ["set", "-l", f"n={seed}"]]), session) if seed % 3 == 0 else None
        )
        moment = time.monotonic() + chance.choice([0.02, 0.2, 0.4]) * chance.random()
        until(lambda moment=moment: terminal.read(0.005) and time.monotonic() > moment)
        kill_keepers(session)
        if helper:
            until(lambda helper=helper: terminal.read() and helper.poll() is not None)
            assert helper.communicate()[1] == b"", seed
    (dpty.home / "release").touch()
    if name == "bash":
        assert terminal.finish() == 42
        return
    terminal.expect("heard:slow")
    assert {"pid": pid, "restarts": 0, "problem": None}.items() <= dpty.info(session).items()
    assert len(sandbox.requests()) == 1


def test_output_that_crashes_the_model_costs_one_takeover_however_often_it_comes(dpty, xterm):
    (dpty.project / "crash").write_text(CRASH)
    session = dpty.shell()
    (dpty.folder(session) / "terminal.json").write_text('{"joins": ["scripts"]}')  # as a clustering terminal leaves it
    dpty("restart", session)
    before = dpty.info(session)
    dpty("send", session, "seq 100; for _ in $(seq 30); do cat crash; echo; sleep 0.02; done; echo over$?")
    dpty.wait(session, "^over0")
    dpty("send", session, r"printf '\033[6n'; read -sdR place; echo place${place#*[}")
    dpty.wait(session, r"^place\d+;1$")
    counted = "".join(f"{number}\n" for number in range(1, 78))
    assert counted in dpty("screen", session, "--scrollback") and counted in dpty("logs", session)
    assert (kinds(dpty, session).count("takeover"), dpty.info(session)["pid"]) == (1, before["pid"])
    assert "crash.old.log" in dpty("doctor")
    dpty.power_cut()
    (dpty.folder(session) / "screen").unlink()  # as if it had died before any checkpoint
    assert counted in dpty("screen", session, "--scrollback")
    dpty("resume", session)
    still_works(dpty, session, "again")
    assert counted in dpty("screen", session, "--scrollback")


def test_keepers_that_keep_crashing_neither_spin_nor_stall_the_program(dpty):
    copy, env = copy_of_the_package(dpty)
    program = "until test -e go; do sleep 0.02; done; seq 500000; touch flooded; read line; exit 4"
    session = dpty.new("sh", "-c", f"stty -echo; echo up; {program}", env=env)
    dpty.wait(session, "up")
    start = copy / "keeper/roles.py"
    start.write_text(f"open({str(dpty.root / 'starts')!r}, 'a').write('.'); import os; os.abort()")
    os.kill(dpty.info(session)["keeper_pid"], signal.SIGKILL)
    until(lambda: (dpty.root / "starts").exists() and len((dpty.root / "starts").read_text()) > 4)
    (dpty.project / "go").touch()
    until((dpty.project / "flooded").exists)
    assert len((dpty.root / "starts").read_text()) < 15
    dpty("send", session)  # which supplies a keeper from an installation that works
    dpty.run("wait", session, status=4)
    assert dpty("logs", session).split() == ["up", *map(str, range(1, 500001))]


def test_the_screen_is_exact_after_a_takeover(dpty, xterm):
    (dpty.project / "f").write_text("漢字 text\n" * 100)
    session = dpty.shell()
    dpty("send", session, "ls --color=always -l /; vim -u NONE -N f")
    dpty.wait(session, "漢字")
    dpty.replace_keeper(session)
    assert_restores(dpty, xterm, session, (80, 24))


def test_nothing_of_ours_looks_like_python(dpty):
    outer, inner = dpty.shell("-n", "python-project"), dpty.new("cat")
    dpty("send", outer, f"dpty logs -f {inner}")
    dpty.terminal("new", "sh", "-c", "echo up; exec cat", "python").expect("up")
    dpty.start("wait", inner)
    dpty.replace_keeper(inner)
    dpty.reach(outer, foreground="dpty")

    def ours():
        return [each for each in dpty.processes() if os.path.basename(each.exe()).startswith("python")]

    def looks_like_python(process):
        return "python" in " ".join([process.name(), *process.cmdline()]).lower()

    until(lambda: not any(map(looks_like_python, ours())))
    titles = [" ".join(each.cmdline()).strip() for each in ours() if is_keeper_or_holder(each)]
    assert sorted(titles) == sorted(
        f"dpty-{role} {id}" for role in ("holder", "keeper") for id in dpty("ls", "-q").split()
    )
    assert [each.name() for each in ours()].count("dpty") >= 3


@pytest.mark.parametrize("told", [("holder_pid",), ("keeper_pid", "holder_pid"), ("pid", "holder_pid", "keeper_pid")])
def test_a_shutdown_gives_lost_whoever_hears_of_it_first(dpty, told):
    session = dpty.new(*BASH)
    info = dpty.info(session)
    for who in told:
        os.kill(info[who], signal.SIGHUP)
    until(lambda: not dpty.processes())
    assert dpty.info(session)["status"] == "lost"


@pytest.mark.parametrize("is_attached", [False, True], ids=["detached", "attached"])
def test_a_flood_never_trims_what_no_checkpoint_holds(dpty, is_attached):
    """So a keeper that is killed in the middle of one loses no title or mode that was set early on."""
    dpty.configure("journal_max_bytes = 4200000")
    (dpty.project / "flood").write_text("".join(f"\x1b[3{n % 8}mline {n}\x1b[m\n" for n in range(100_000)))
    flood = "read go; cat flood flood flood; printf '\\033]2;mine\\007'; cat flood flood flood; touch far; "
    session = dpty.new("sh", "-c", flood + "until test -e enough; do cat flood; done; echo over; exec cat")
    terminal = dpty.attach(session) if is_attached else None
    dpty("send", session, "")
    until(lambda: (not terminal or terminal.read()) and (dpty.project / "far").exists())
    kill_keepers(session)
    (dpty.project / "enough").touch()
    until(lambda: (not terminal or terminal.read()) and b"over" in dpty.run("logs", "--raw", "-n2", session).stdout)
    dpty.run("screen", session)
    checkpoint = dpty.folder(session) / "screen"
    until(lambda: (not terminal or terminal.read()) and b"over" in checkpoint.read_bytes())
    assert b"\x1b]2;mine" in checkpoint.read_bytes()


@pytest.mark.parametrize("is_killed", [True, False], ids=["kill", "reload"])
def test_run_says_when_a_takeover_may_have_cost_it_output(dpty, is_killed):
    session = dpty.new("bash")
    run = dpty.start("run", session, "--", "echo begun; until test -e ~/go; do sleep 0.02; done")
    assert run.stdout.readline() == b"begun\n"
    dpty.replace_keeper(session) if is_killed else dpty("reload", session)
    dpty("screen", session)
    (dpty.home / "go").touch()
    assert (b"may be missing" in run.communicate()[1], run.returncode) == (is_killed, 0)
