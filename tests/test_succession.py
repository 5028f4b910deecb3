"""Keepers that leave in good order: when idle, and for a reload."""

import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest

import dpty as api
from dpty.api.connection import rouse
from tests.support.driver import BASH, cmdline, python, until
from tests.test_attach import assert_restores
from tests.test_faults import copy_of_the_package, still_works
from tests.test_takeover import kinds

REPORTER = r"while read state; do printf '\033]7501;state=%s\033\\' $state; done"


@pytest.fixture
def restless(dpty):
    """Keepers leave as soon as they can."""
    dpty.configure("keeper_idle_ms = 100")
    return dpty


def away(dpty, session):
    info = dpty.reach(session, keeper_pid=None, status="running")
    until(
        lambda: not any(cmdline(each)[:1] == ["dpty-keeper"] and session in cmdline(each) for each in dpty.processes())
    )
    return info


def installed_later(dpty):
    copy, env = copy_of_the_package(dpty)
    front = copy / "__init__.py"
    front.write_text(re.sub(r'__version__ = ".*"', '__version__ = "99.0.0"', front.read_text()))
    return copy, env


def runs_from(dpty, session, copy):
    return str(copy.parent) in psutil.Process(dpty.info(session)["keeper_pid"]).environ()["DPTY_IMPORT_PATH"]


def test_rousing_starts_the_keeper_of_that_session_alone(dpty):
    dpty.configure("keeper_idle_ms = 2000")  # long enough to be seen awake
    wanted, other = dpty.new("cat"), dpty.new("cat")
    name = away(dpty, wanted)["name"]
    away(dpty, other)
    for reference in ("nobody", name):
        rouse(dpty.env["DPTY_HOME"], reference)
    until(lambda: dpty.info(wanted)["keeper_pid"])
    assert dpty.info(other)["keeper_pid"] is None


def test_a_knock_has_an_awake_keeper_expand_its_scrollback_for_a_while(dpty):
    session = dpty.new("sh", "-c", "seq -f '%070g' 10000; exec cat", options=["--size", "200x24"])
    dpty.wait(session, "010000")
    keeper, shown = psutil.Process(dpty.info(session)["keeper_pid"]), dpty("screen", session, "--scrollback")
    empty = psutil.Process(dpty.info(dpty.new("cat"))["keeper_pid"])
    expanded = empty.memory_info().rss + 10_000_000  # its cells take 16 MB
    until(lambda: keeper.memory_info().rss < expanded)
    until(lambda: rouse(dpty.env["DPTY_HOME"], session) or keeper.memory_info().rss > expanded)
    until(lambda: keeper.memory_info().rss < expanded)
    assert dpty("screen", session, "--scrollback") == shown


def test_an_idle_keeper_leaves_and_nothing_else_changes(restless):
    dpty, session = restless, restless.shell("-l", "k=v")
    dpty("send", session, r"cd /usr; printf '\033]2;mine\007'; sleep 600")
    before = dpty.reach(session, foreground="sleep", title="mine", activity="working")
    assert away(dpty, session) == before | {"keeper_pid": None}
    holder = psutil.Process(before["holder_pid"])
    switches = until(lambda: holder.status() == "sleeping" and holder.num_ctx_switches())
    for words in (["ls"], ["requests"], ["events"], ["logs", session], ["doctor"], ["resume", "--all"]):
        dpty(*words)
    picker = dpty.terminal()
    picker.see("ready$ cd /usr")
    assert holder.num_ctx_switches() == switches
    dpty("send", session, "-k", "ctrl-c")
    still_works(dpty, session)
    assert (kinds(dpty, session), dpty.info(session)["pid"]) == (["start"], before["pid"])


def test_output_brings_a_keeper_back_to_answer_and_to_notify(dpty):
    dpty.script("notify", f'cat >> "{dpty.root}/notified"')
    dpty.configure('keeper_idle_ms = 100\nnotify_cmd = "notify"')
    os.mkfifo(dpty.project / "go")
    ask = r"printf '\033]7501;state=working\033\\'; cat go; printf '\033[6n'; read -sdR; printf '\033]7501;state=done\033\\'"
    session = dpty.new("bash", "-c", f"{ask}; exec cat")
    dpty.reach(session, activity="working")
    away(dpty, session)
    (dpty.project / "go").write_text("")
    until(lambda: (dpty.root / "notified").exists() and "finished" in (dpty.root / "notified").read_text())


@pytest.mark.parametrize("options", [[], ["--pipe"]], ids=["terminal", "pipe"])
def test_the_policy_holds_while_the_keeper_is_away(restless, options):
    session = restless.new("sh", "-c", "exec 2>&-; exec cat", options=["--restart", "on-failure", *options])
    os.kill(away(restless, session)["pid"], signal.SIGKILL)
    restless.reach(session, restarts=1)
    away(restless, session)
    restless("stop", session)
    assert (restless.info(session)["status"], restless.processes()) == ("stopped", [])


def test_a_keeper_stays_for_a_terminal_a_waiter_or_a_request(restless):
    dpty = restless
    attached, awaited, asking, idle = (dpty.new("sh", "-c", REPORTER) for _ in range(4))
    dpty.attach(attached)
    dpty.start("wait", awaited)
    dpty("send", asking, "blocked:kind=permission")
    until(dpty.requests)
    dpty("send", idle, "done")
    away(dpty, idle)
    assert all(dpty.info(each)["keeper_pid"] for each in (attached, awaited, asking))


def test_a_shutdown_and_a_deletion_each_find_a_keeper_that_is_away(restless):
    dpty, session = restless, restless.shell()
    away(dpty, session)
    until(lambda: subprocess.run(["rm", "-rf", dpty.folder(session)], capture_output=True).returncode == 0)
    until(lambda: "put back" in dpty("events", session, status=None))
    still_works(dpty, session)
    os.kill(away(dpty, session)["holder_pid"], signal.SIGTERM)
    until(lambda: not dpty.processes())
    assert dpty.info(session)["status"] == "lost" and "lost" in kinds(dpty, session)


@pytest.mark.parametrize(("cap", "rounds"), [(None, 100), (0, 3), (20_000, 3)])
def test_the_screen_and_scrollback_are_exact_after_many_rounds(dpty, xterm, cap, rounds):
    """Reloads leave and return as idle keepers do, without the wait."""
    dpty.configure("" if cap is None else f"journal_max_bytes = {cap}")
    draw = r"""stty -echo; seq 3000; while read n; do printf '\033[3%sm漢 %s\033[44m \033[m%090d\n' $((n % 8)) $n $n; done"""
    twins = [api.Client(dpty.env["DPTY_HOME"]).get(dpty.new("sh", "-c", draw)) for _ in "ab"]
    for number in range(rounds):
        for session in twins:
            session.wait("^3000$" if not number else f"漢 {number - 1} ", timeout=30, screen=True)
            session.send(str(number))
            session.wait(f"漢 {number} ", timeout=30)
        twins[0].reload()
    assert twins[0].screen(scrollback=True, ansi=True) == twins[1].screen(scrollback=True, ansi=True)
    if cap is None:
        assert_restores(dpty, xterm, twins[0].id, (80, 24))


def test_a_reload_applies_the_config_and_keeps_the_terminal(dpty):
    session = dpty.shell()
    terminal, before = dpty.attach(session), dpty.info(session)
    terminal.type("echo before$?\r")
    terminal.expect(r"before0\r\n.*ready\$ ")
    shown = len(terminal.received)
    dpty.configure("keeper_idle_ms = 100")
    dpty("reload")
    after = dpty.reach(session, attached=True, pid=before["pid"])
    terminal.type("typed")
    terminal.expect("typed")
    assert terminal.received[shown:] == b"typed" and after["keeper_pid"] != before["keeper_pid"]
    terminal.detach()
    away(dpty, session)
    assert kinds(dpty, session) == ["start", "attach", "reload", "detach"]


def test_a_reload_loses_no_input_that_the_program_has_yet_to_read(dpty):
    session = dpty.new(
        "sh", "-c", "stty raw -echo; echo up; until test -e go; do sleep 0.02; done; head -c 300000 | wc -c"
    )
    dpty.wait(session, "up")
    terminal = dpty.attach(session)
    terminal.type(b"x" * 300_000)
    dpty("reload", session)
    (dpty.project / "go").touch()
    terminal.expect("300000")


@pytest.mark.parametrize("is_idle", [False, True], ids=["awake", "idle"])
def test_a_newer_dpty_replaces_the_keeper_by_itself_and_an_older_one_does_not(dpty, is_idle):
    dpty.configure(f"keeper_idle_ms = {100 if is_idle else 0}")
    session, (copy, newer) = dpty.shell(), installed_later(dpty)
    before = away(dpty, session) if is_idle else dpty.info(session)
    dpty("send", session, "echo new$?", env=newer)
    dpty.wait(session, "new0")
    assert runs_from(dpty, session, copy)
    assert (dpty.info(session)["pid"], kinds(dpty, session).count("reload")) == (before["pid"], 1)


@pytest.mark.parametrize("damage", ["keeper/relay.py", "screen/paint.py"])
def test_a_broken_installation_leaves_the_old_keeper_in_place(dpty, damage):
    session, (copy, broken) = dpty.shell(), installed_later(dpty)
    before = dpty.info(session)
    with (copy / damage).open("a") as module:
        module.write("\nPainter = None\n" if "paint" in damage else "\nraise ImportError('half installed')\n")
    assert "so the old one stays" in dpty.error("reload", env=broken)
    dpty("send", session, "echo fine$?", env=broken)
    dpty.wait(session, "fine0")
    assert dpty.info(session) == before


def test_code_that_has_just_taken_over_is_not_rehearsed_again(dpty):
    sessions, (copy, newer) = [dpty.shell() for _ in range(3)], installed_later(dpty)
    with (copy / "keeper/main.py").open("a") as module:
        module.write(
            f"\ndef rehearse(mode):\n    print(file=open({str(dpty.project / 'rehearsals')!r}, 'a'), flush=True)\n"
        )
    script = "import sys, dpty.api.lifecycle as it\nfor id in sys.argv[2:]: it.reload(it.SessionFiles(sys.argv[1], id))"
    subprocess.run(
        [*python(script), dpty.env["DPTY_HOME"], *sessions], env=dpty.env | newer, cwd=dpty.project, check=True
    )
    assert all(runs_from(dpty, session, copy) for session in sessions)
    assert (dpty.project / "rehearsals").read_text() == "\n"


def test_new_code_that_fails_only_on_taking_over_gives_way_to_the_old(dpty):
    session, (copy, broken) = dpty.shell(), installed_later(dpty)
    with (copy / "keeper/keeper.py").open("a") as module:
        module.write("\nKeeper.take_over = None\n")
    assert "failed to take over" in dpty.error("reload", env=broken)
    still_works(dpty, session)
    assert not runs_from(dpty, session, copy)


@pytest.mark.parametrize("is_idle", [False, True], ids=["awake", "idle"])
def test_sessions_outlive_an_upgrade_in_place_and_then_the_packages_deletion(dpty, is_idle):
    dpty.configure(f"keeper_idle_ms = {100 if is_idle else 0}")
    copy, env = copy_of_the_package(dpty)
    os.mkfifo(dpty.project / "go")
    session = dpty.new("sh", "-c", "cat go; seq 100000; touch flooded; exec " + " ".join(BASH), env=env)
    pid = (away(dpty, session) if is_idle else dpty.info(session))["pid"]
    time.sleep(0.01)
    (copy / "__init__.py").touch()
    dpty("screen", session, env=env)
    assert kinds(dpty, session).count("reload") == (not is_idle)  # the keeper that comes back is the new one anyway
    if is_idle:
        away(dpty, session)
    shutil.rmtree(copy)
    (dpty.project / "go").write_text("")
    until((dpty.project / "flooded").exists)
    still_works(dpty, session)
    assert dpty.info(session)["pid"] == pid and dpty("logs", session).split()[:100000] == [*map(str, range(1, 100001))]


def test_many_resizes_are_not_replayed(dpty):
    session = dpty.shell()
    dpty("send", session, "seq 3000")
    for columns in range(40, 65):
        dpty.attach(session, size=(columns, 24)).close()
    dpty.power_cut()
    header = (dpty.folder(session) / "screen").read_bytes().partition(b"\n")[0]
    assert int(re.search(rb'"size": \[(\d+)', header)[1]) >= 54


def test_the_journal_and_the_saved_screen_share_one_cap(dpty):
    dpty.configure("journal_max_bytes = 8000000")
    colourful = r"""import sys
for row in range(3000): sys.stdout.write(''.join(f'\033[38;2;{row % 256};{x};7mx' for x in range(200)) + '\n')"""
    session = dpty.new(*python(colourful), options=["--size", "200x50"])
    dpty.wait(session)
    dpty("stop", session)
    assert (
        6_000_000 < sum(path.stat().st_size for path in dpty.folder(session).rglob("*") if path.is_file()) < 8_050_000
    )
    assert dpty("screen", session, "--scrollback").count("x" * 200) > 500
