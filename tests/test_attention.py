"""Who needs you: `attention`, `dpty status`, alerts, and turns that were cut off. The agent is a scripted one."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

import dpty as api
from dpty.api.overview import Row
from dpty.console.alerts import News
from dpty.keeper.unfinished import fate
from dpty.screen.notifications import notification
from tests.support.driver import DPTY, python, until
from tests.test_ask import install_agent

NOTIFICATION = rb"\x1b\]9;(.*?)\x1b\\"


@pytest.fixture(autouse=True)
def scripted(dpty):
    install_agent(dpty)


def start(dpty, *options):
    session = dpty.new("claude", options=options)
    dpty.reach(session, activity="idle", attention=None)
    return session


def finish_turn(dpty, session):
    dpty("send", session, "one")
    return dpty.reach(session, activity="idle", attention="done")


def begin_turn(dpty, session):
    (dpty.project / "hold").touch()
    dpty("send", session, "long")
    dpty.reach(session, activity="working", attention=None)
    folder = dpty.folder(session)
    until(lambda: (folder / "turn").exists() and "prompt_sent = true" in (folder / "record.toml").read_text())


def release(dpty):
    (dpty.project / "hold").unlink()


def prompts(dpty, session):
    return [each["text"] for each in json.loads(dpty("transcript", session, "--json")) if each["role"] == "user"]


def blocked(dpty, name):
    script = r"printf '\033]7501;state=blocked\033\\'; exec cat"
    return dpty.reach(dpty.new("sh", "-c", script, options=("-n", name)), attention="request")["id"]


def test_a_finished_turn_is_done_until_someone_attaches(dpty):
    dpty.configure(f'notify_cmd = ["sh", "-c", "cat > {dpty.root}/t; mv {dpty.root}/t {dpty.root}/told"]')
    session = start(dpty)
    assert dpty("status") == ""
    before, info = dpty.info(session)["activity_since"], finish_turn(dpty, session)
    assert info["activity_since"] > before
    expected = {"attention": "done", "activity_since": info["activity_since"], "host": None}
    until((dpty.root / "told").exists)
    assert expected.items() <= json.loads((dpty.root / "told").read_text()).items()
    assert [each["event"] for each in dpty.events(session) if expected.items() <= each.items()] == [
        "activity",
        "attention",
    ]
    assert dpty("status") == "1 done\n"
    terminal = dpty.attach(session)
    dpty.reach(session, attention=None)
    terminal.type("two\r")
    until(lambda: "heard:two" in dpty("transcript", session))
    until(lambda: [each.get("activity") for each in dpty.events(session)].count("working") == 2)
    dpty.reach(session, activity="idle", attention=None)
    terminal.detach()
    dpty.reach(session, attached=False, attention=None)


def test_done_outlasts_keepers_restarts_hibernation_and_reboots(dpty):
    session = start(dpty)
    since = finish_turn(dpty, session)["activity_since"]
    info = dpty.replace_keeper(session)
    assert (info["attention"], info["activity_since"]) == ("done", since)
    dpty("restart", session)
    dpty.reach(session, activity="idle", attention="done")
    dpty.power_cut()
    dpty.reach(session, status="lost", attention="done")
    assert "interrupted" not in dpty("resume", "--all")
    dpty.reach(session, activity="idle", attention="done")
    dpty("hibernate", session)
    assert dpty.reach(session, status="hibernating", attention="done")["activity_since"] > since
    dpty("transcript", session, "--last")
    dpty.reach(session, status="hibernating", attention=None)
    dpty("resume", session)
    dpty.reach(session, activity="idle", attention=None)
    assert [each["attention"] for each in dpty.events(session) if "attention" in each][-1] is None


def test_reading_the_reply_clears_it_and_wakes_no_keeper(dpty):
    dpty.configure("keeper_idle_ms = 100")
    session = start(dpty)
    finish_turn(dpty, session)
    dpty.reach(session, keeper_pid=None, attention="done")
    written = (dpty.folder(session) / "status.json").stat().st_mtime_ns
    assert (dpty("status"), dpty("transcript", session, "--last"), dpty("status")) == ("1 done\n", "heard:one\n", "")
    assert (dpty.folder(session) / "status.json").stat().st_mtime_ns == written
    assert dpty.events(session)[-1]["reason"] == "seen"
    assert dpty("ask", session, "two") == "heard:two\n"
    dpty.reach(session, keeper_pid=None, activity="idle", attention=None)
    finish_turn(dpty, session)


def test_status_and_filters_count_each_kind(dpty):
    asking, fine, failed = blocked(dpty, "asking"), dpty.new("true"), dpty.new("false")
    dpty.reach(fine, status="exited", attention=None)
    dpty.reach(failed, status="exited", attention="failed")
    (dpty.folder("deadbeef")).write_text("not a session")
    assert dpty("status") == "1 waiting, 1 failed\n"
    counts = {"request": 1, "done": 0, "interrupted": 0, "failed": 1}
    assert json.loads(dpty("status", "--json")) == api.Client(dpty.env["DPTY_HOME"]).status() == counts
    dpty.folder("deadbeef").unlink()
    assert dpty("ls", "-q", "--attention").split() == [asking, failed]
    assert dpty("ls", "-q", "--activity", "waiting").split() == [asking]
    assert "unknown activity" in dpty.error("ls", "--activity", "busy")
    dpty.attach(asking).detach()
    assert dpty.terminal("attach", failed).finish() == 1
    assert dpty("status") == "1 waiting\n"


def test_status_loads_no_click(dpty):
    argv = [sys.executable, "-X", "importtime", DPTY, "status"]
    imported = subprocess.run(argv, env=dpty.env, capture_output=True, text=True, check=True).stderr
    assert "dpty.store.state" in imported
    assert not re.search(r"\| +(click|typing)$", imported, re.MULTILINE)


def test_a_shutdown_is_no_failure(dpty):
    session = dpty.new("sleep", "999")
    info = dpty.info(session)
    os.kill(info["pid"], signal.SIGTERM)
    until(lambda: api.Client(dpty.env["DPTY_HOME"]).get(session).info().attention == "failed")
    os.kill(info["keeper_pid"], signal.SIGTERM)
    dpty.reach(session, status="lost", attention=None)


@pytest.mark.parametrize("how", ["power cut", "shutdown", "crash"])
def test_a_turn_that_is_cut_off_is_interrupted(dpty, how):
    session = start(dpty, "-n", "work")
    begin_turn(dpty, session)
    info = dpty.info(session)
    if how == "power cut":
        dpty.power_cut()
        (dpty.folder(session) / "status.json").write_bytes(b"")  # it is not synced
    else:
        os.kill(*((info["pid"], signal.SIGKILL) if how == "crash" else (info["keeper_pid"], signal.SIGTERM)))
    if how != "crash":
        assert dpty.reach(session, status="lost", attention="interrupted")["activity_since"]
        assert dpty("resume", "--all") == "resumed work: interrupted mid-turn\n"
    release(dpty)
    dpty.reach(session, activity="idle", attention="interrupted")
    assert dpty("status") == "1 interrupted\n"
    assert "cut off" in dpty.error("wait", session, "--activity", "idle", status=125)
    assert prompts(dpty, session) == ["long"]
    finish_turn(dpty, session)


def test_continue_prompt_goes_once_to_those_that_were_cut_off(dpty):
    dpty.configure('continue_prompt = "go on"')
    finished, stopped, restarted, cut = (start(dpty) for _ in range(4))
    finish_turn(dpty, finished)
    for session in (stopped, restarted, cut):
        begin_turn(dpty, session)
    dpty("stop", stopped)
    dpty("restart", restarted)
    dpty.power_cut()
    release(dpty)
    dpty("resume", stopped)
    assert dpty("resume", "--all").count("interrupted") == 1
    dpty.replace_keeper(cut)
    dpty.wait(cut, "--activity", "idle")
    assert dpty.info(cut)["attention"] != "interrupted" and prompts(dpty, cut) == ["long", "go on"]
    dpty.replace_keeper(cut)
    dpty.power_cut()
    dpty("resume", "--all")
    expected = {finished: ["one"], stopped: ["long"], restarted: ["long"], cut: ["long", "go on"]}
    for session, before in expected.items():
        dpty("ask", session, "last")
        assert prompts(dpty, session) == [*before, "last"]


def test_continue_prompt_waits_for_a_dialog_to_be_answered(dpty):
    dpty.configure('continue_prompt = "go on"')
    agent = (dpty.bin / "claude").read_text()
    dialog = """    if Path("dialog").exists():
        os.write(1, b"Trust this folder?\\r\\nEnter to confirm \\xc2\\xb7 Esc to cancel")
        Path("answer").write_bytes(os.read(0, 999))
        os.write(1, b"\\033[H\\033[2J")
"""
    dpty.script("claude", agent.replace("    tty.setraw(0)\n", f"    tty.setraw(0)\n{dialog}"))
    session = start(dpty)
    begin_turn(dpty, session)
    dpty.power_cut()
    release(dpty)
    (dpty.project / "dialog").touch()
    dpty("resume", "--all")
    dpty.reach(session, activity="waiting", attention="request")
    dpty.replace_keeper(session)
    dpty.power_cut()  # it is still owed after that
    dpty("resume", "--all")
    dpty.reach(session, activity="waiting")
    dpty("send", session, "-k", "y")
    dpty.reach(session, attention="done")
    assert ((dpty.project / "answer").read_bytes(), prompts(dpty, session)) == (b"y", ["long", "go on"])


def test_continue_prompt_is_not_typed_twice_by_the_next_keeper(dpty):
    dpty.configure('continue_prompt = "go on"')
    session = start(dpty)
    begin_turn(dpty, session)
    deaf = """    __import__("select").select([0], [], []), Path("typed").touch()
    while Path("hold").exists():
        time.sleep(0.01)
"""
    agent = (dpty.bin / "claude").read_text()
    dpty.script("claude", agent.replace("    while data :=", f"{deaf}    while data :="))
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    until((dpty.project / "typed").exists)
    dpty.replace_keeper(session)
    release(dpty)
    dpty.reach(session, attention="done")
    assert prompts(dpty, session) == ["long", "go on"]


def test_a_terminal_without_keys_has_not_seen_it_and_long_commands_are_done(dpty):
    unwatched, quick, long, one_off = start(dpty), dpty.shell(), dpty.shell(), dpty.new("sleep", "11")
    terminal = dpty.attach(unwatched)
    terminal.type("one\r")
    dpty("send", quick, "sleep 2")
    dpty("send", long, "sleep 11")
    dpty.reach(long, activity="idle", attention="done")
    dpty.reach(one_off, status="exited", attention="done")
    assert dpty.info(quick)["attention"] is None
    dpty.reach(unwatched, attached=True, attention="done")
    terminal.close()
    dpty.reach(unwatched, attached=False, attention="done")


def test_a_turn_that_keeps_killing_its_agent_is_given_up(dpty):
    dpty.configure('continue_prompt = "quit"')
    session = start(dpty, "--restart", "always")
    begin_turn(dpty, session)
    agent = (dpty.bin / "claude").read_text()
    dpty.script("claude", agent.replace("sys.exit()", "time.sleep(0.5), os.kill(os.getpid(), 9)"))
    os.kill(dpty.info(session)["pid"], signal.SIGKILL)
    release(dpty)
    dpty.reach(session, restarts=4, activity="idle", attention="interrupted")
    dpty("ask", session, "last")
    assert prompts(dpty, session) == ["long", "quit", "quit", "quit", "last"]


@pytest.mark.parametrize(
    ("code", "is_agent", "follows_key", "expected"),
    [
        (137, True, True, "interrupted"),
        (0, True, False, "interrupted"),
        (None, True, False, "interrupted"),
        (130, True, True, None),
        (0, True, True, None),
        (0, False, False, "done"),
    ],
)
def test_the_fate_of_a_turn_whose_program_has_gone(code, is_agent, follows_key, expected):
    assert fate(code, is_agent=is_agent, follows_key=follows_key) == expected


def test_an_attached_terminal_hears_once_of_each_other_session(dpty):
    blocked(dpty, "earlier")
    here, there = dpty.new("cat"), start(dpty, "-n", "there;<b>")
    terminal = dpty.attach(here)
    finish_turn(dpty, there)
    assert terminal.expect(rb"\a" + NOTIFICATION)[1].decode() == "dpty: there\uff1b\uff1cb> is done"
    dpty.replace_keeper(there)
    dpty.replace_keeper(here)
    dpty("restart", there)
    blocked(dpty, "later")
    assert terminal.expect(NOTIFICATION)[1] == b"dpty: later is waiting for you"
    terminal.detach()
    assert len(re.findall(NOTIFICATION, terminal.received)) == 2
    assert "dpty:" not in dpty("logs", here, "--raw")


def test_an_alert_waits_for_the_end_of_the_programs_sequence(dpty):
    dpty.configure('alerts = "bell"')
    source = r"""import os, tty
tty.setraw(0); os.read(0, 1); os.write(1, b"\033[3"); os.read(0, 1); os.write(1, b"1mred"); os.read(0, 1)"""
    here, witness = dpty.new(*python(source)), dpty.new("cat")
    terminal, other = dpty.attach(here), dpty.attach(witness)
    terminal.type("x")
    terminal.expect(rb"\x1b\[3$")
    other.read()
    at = len(terminal.received)
    dpty.new("false")
    other.expect(rb"\a$")
    terminal.type("x")
    terminal.expect(rb"\a")
    assert re.fullmatch(rb"1m[red]*\a[red]*", terminal.received[at:])


def test_a_wait_and_its_first_request_are_one_cause():
    def due(*summaries, since="1"):
        requests = [api.Request(id=os.urandom(4).hex(), summary=each) for each in summaries]
        rows = [Row(info=api.SessionInfo(id="s", attention="request", activity_since=since), requests=requests)]
        return len(news.due(rows)), len(news.due(rows))

    news = News()
    assert [due(), due("rm a"), due("rm a"), due("rm b"), due("rm b", since="2")] == [
        (0, 1),
        (0, 0),
        (0, 0),
        (0, 1),
        (0, 1),
    ]


@pytest.mark.parametrize(
    ("env", "numbers"),
    [
        ({"TERM": "xterm-kitty"}, [b"99"]),
        ({"TERM": "foot", "TERM_PROGRAM": "vscode"}, [b"777"]),
        ({"TERM": "xterm-256color", "LC_TERMINAL": "iTerm2"}, [b"9"]),
        ({"TERM": "xterm-256color"}, [b"9", b"99"]),
        ({"TERM": "vt100"}, []),
    ],
)
def test_a_notifications_text_stays_text(env, numbers):
    sent = notification("4;1 \a\x1b\\\x9c\n\x1b[2J{}\udc80" + "x" * 999, env)
    whole = r"\x1b\](\d+);(?:;|notify;dpty;)?(?!\d+;)[^\0-\x1f\x7f-\x9f;]{200,210}\x1b\\"
    assert [each.encode() for each in re.findall(whole, sent.decode())] == numbers
    assert re.sub(whole, "", sent.decode()) == ""
