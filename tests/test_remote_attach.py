"""Attaching to a session on another host, through a real sshd and a link that fails."""

import os
import random
import re
import signal
import termios
import time
from pathlib import Path

import pytest

from dpty.remote.backlog import Backlog, only_drawing, whole_length
from dpty.screen import restore
from dpty.screen.model import Screen
from dpty.screen.notice import Notice
from dpty.screen.pastes import Gate
from tests.support.driver import DETACH, cmdline, is_alive, python, until
from tests.test_readers import seeded

OUTAGES = int(os.environ.get("DPTY_TEST_OUTAGES", "4"))
NOTICE = b"reconnecting"
# Prints numbered lines for as long as `go` exists, and keeps what it is typed.
COUNTER = """
import os, select, sys, tty
tty.setcbreak(0)
print("begun", flush=True)
count = 0
while not os.path.exists("stop"):
    if select.select([0], [], [], float(sys.argv[1]))[0]:
        with open("typed", "ab") as file:
            file.write(os.read(0, 999))
    if os.path.exists("go"):
        count += 1
        print(f"\\x1b[3{count % 7}mline {count}\\x1b[m é", flush=True)
print(f"last {count}", flush=True)
os.execvp("cat", ["cat"])
"""


def attach(dpty, *words, **settings):
    terminal = dpty.terminal("attach", *words, **settings)
    terminal.expect(rb"\x1b7")
    terminal.type(b"\x1b[?62c")  # the end of the survey
    return terminal


def shown(xterm, terminal):
    return [line["text"] for line in xterm(terminal.size, bytes(terminal.received))["main"]]


def reboot(box):
    box.relay.stall()  # or the client would be back before it was all down
    box.dpty.power_cut()
    box.relay.restore()


def read_for(terminal, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert terminal.read(0.005)


def assert_every_line_once(box, xterm, terminal):
    (box.dpty.project / "stop").touch()
    last = int(terminal.expect(rb"last (\d+)\D")[1])
    lines = [line for line in shown(xterm, terminal) if line]
    assert lines == ["begun", *(f"line {count} é" for count in range(1, last + 1)), f"last {last}"]
    return last


def test_a_shell_is_created_resized_and_left_and_its_status_comes_back(dpty, box):
    terminal = attach(dpty, "-c", "box:work")
    terminal.expect(r"ready\$")
    terminal.child.setwinsize(30, 100)
    until(lambda: (terminal.type("stty size\r"), terminal.expect(r"\d+ \d+\r")[0])[1] == b"30 100\r")
    terminal.type("echo [$PROFILE $TERM]\r")
    terminal.expect(r"\[read xterm-256color\]")
    terminal.detach()
    assert b"dpty attach box:work returns to it" in terminal.received
    box.dpty.reach("work", attached=False)
    until(lambda: not os.listdir(f"{box.dpty.env['DPTY_HOME']}/visits"))

    terminal = attach(dpty, "box:wo")
    terminal.type("exit 7\r")
    assert terminal.finish() == 7
    missing = dpty.terminal("attach", "box:nothing")
    assert missing.finish() == 1
    assert re.search(rb"dpty: box: .*nothing", missing.received)


def test_a_host_without_dpty_says_what_to_run(dpty, box):
    box.command.unlink()
    (box.dpty.home / ".profile").unlink()
    terminal = dpty.terminal("attach", "box:work")
    assert terminal.finish() == 1
    assert b"dpty is not installed there; run" in terminal.received


def test_a_silent_link_loses_no_line_or_key_and_repeats_no_effect(dpty, box, xterm):
    session = box.dpty.new(*python(COUNTER), "0.02")
    terminal, typed = attach(dpty, f"box:{session}"), box.dpty.project / "typed"
    (box.dpty.project / "go").touch()
    terminal.expect("line 30")
    box.relay.silence()
    terminal.type("flying")
    with open(os.readlink(f"/proc/{box.dpty.info(session)['pid']}/fd/1"), "wb", buffering=0) as program:
        program.write(b"\x1b]52;c;aGk=\a\x1b]9;hello\a\a\x1b[5n")
    terminal.expect(NOTICE)
    terminal.see("dpty: reconnecting to box")
    terminal.type("dropped")
    box.dpty.reach(session, attached=False)
    box.relay.restore()
    terminal.expect(rb"line \d")
    terminal.type("!")
    until(lambda: terminal.read() and typed.exists() and typed.read_bytes().endswith(b"!"))
    assert typed.read_bytes() == b"flying!"
    assert assert_every_line_once(box, xterm, terminal) > 100
    state = xterm(terminal.size, bytes(terminal.received))
    assert (state["effects"], "\x1b[0n" in state["replies"], state["title"]) == ([], False, "")


def test_a_host_that_keeps_no_journal_parks_no_output(dpty, box):
    box.dpty.configure("journal_max_bytes = 0")
    session = box.dpty.new(*python(COUNTER), "0.02")
    terminal = attach(dpty, f"box:{session}")
    (box.dpty.project / "go").touch()
    terminal.expect("line 3")
    box.relay.silence()
    (parked,) = until(lambda: [*Path(box.dpty.env["DPTY_HOME"]).glob("visits/*/parked")])
    assert b"line " not in parked.read_bytes()
    (box.dpty.project / "stop").touch()
    box.relay.restore()
    terminal.expect(r"last \d")


@pytest.mark.timeout(300 + 4 * OUTAGES)
def test_seeded_outages_lose_and_double_nothing(dpty, box, xterm):
    session = box.dpty.new(*python(COUNTER), "0.05" if OUTAGES > 20 else "0.005")
    terminal, typed = attach(dpty, f"box:{session}"), box.dpty.project / "typed"
    (box.dpty.project / "go").touch()
    sure, sent = [], []

    def type_one(*, is_sure):
        sent.append(word := f"<{len(sent)}>")
        sure.extend([word] * is_sure)
        terminal.type(word)

    for seed in range(OUTAGES):
        chance = random.Random(seed)
        box.relay.delay = chance.choice([0, 0, 0.003, 0.015])
        for _ in range(chance.randrange(4)):
            type_one(is_sure=True)
            read_for(terminal, chance.random() / 50)
        box.relay.stall()  # so that keys and output are in flight
        type_one(is_sure=True)
        read_for(terminal, 0.1 + chance.random() / 5)
        kind = chance.choices(["cut", "refused", "cut twice", "silent", "stalled"], [8, 4, 4, 1, 1])[0]
        if kind == "silent":
            box.relay.silence()
        elif kind != "stalled":
            box.relay.cut(refuse=kind == "refused")
        terminal.expect(NOTICE)
        type_one(is_sure=False)
        read_for(terminal, chance.random() / 4)
        box.relay.restore()
        if kind == "cut twice":
            read_for(terminal, chance.random() / 2)
            box.relay.cut()
        until(lambda: (type_one(is_sure=False), read_for(terminal, 0.1)) and sent[-1] in read_text(typed))
        terminal.expect(rb"(?s).*")  # past any notice of this outage
    arrived = re.findall(r"<\d+>", typed.read_text())
    assert "".join(arrived) == typed.read_text()
    assert arrived == [word for word in sent if word in {*arrived, *sure}]
    assert_every_line_once(box, xterm, terminal)


def read_text(path):
    return path.read_text() if path.exists() else ""


def test_the_detach_key_works_with_no_link_and_leaves_the_terminal_sane(dpty, box, xterm):
    session = box.dpty.new("sh", "-c", r"printf '\033[?1049h\033[?1000h\033[>1ufull'; cat")
    box.dpty.wait(session, "full")
    terminal = dpty.terminal("-c", f"dpty attach box:{session}; echo status $?; read line", program="sh")
    terminal.expect("full")
    box.relay.cut(refuse=True)
    terminal.expect(NOTICE)
    terminal.type(b"\x1b[92;5u")
    terminal.expect("status 0")
    state = xterm(terminal.size, bytes(terminal.received))
    assert (state["active"], state["modes"]) == ("normal", xterm(terminal.size, b"\x1b[0 q")["modes"])
    assert termios.tcgetattr(terminal.fd)[3] & termios.ICANON


@pytest.mark.parametrize("shares", [False, True], ids=["replaced", "joined"])
def test_a_client_that_was_away_replaces_nobody(dpty, box, shares):
    session = box.dpty.shell()
    away = attach(dpty, f"box:{session}")
    box.relay.cut(refuse=True)
    box.dpty.reach(session, attached=False)
    other = box.dpty.attach(session, *["--share"] * shares)
    box.relay.restore()
    if shares:
        away.expect(NOTICE + rb"(.|\n)*ready\$")
    else:
        assert away.finish() == 0
        assert b"replaced by a new attach to box:" in away.received
    other.type("echo $((6 * 7))\r")
    other.expect("42")


def test_after_a_reboot_a_shell_is_resumed_with_the_forwarded_agent(dpty, network):
    box = network.host("box", "ForwardAgent yes")
    terminal = attach(dpty, "-c", "box:work", env=network.agent("my-key"))
    terminal.expect(r"ready\$")
    for outage in (box.relay.cut, lambda: reboot(box)):
        outage()
        terminal.expect(NOTICE + rb"(.|\n)*ready\$")
        box.dpty.reach("work", attached=True)
        terminal.type("ssh-add -l; clear\r")
        terminal.expect("my-key .ED25519")


def test_lines_printed_in_an_outage_arrive_though_the_session_has_ended(dpty, box, xterm):
    session = box.dpty.new("sh", "-c", "seq 100; while [ ! -e go ]; do sleep 0.02; done; seq 101 300; exit 3")
    box.dpty.wait(session, "100")
    terminal = attach(dpty, f"box:{session}")
    box.relay.cut(refuse=True)
    box.dpty.reach(session, attached=False)
    (box.dpty.project / "go").touch()
    box.dpty("wait", session, status=3)
    box.relay.restore()
    assert terminal.finish() == 3
    assert [int(line) for line in shown(xterm, terminal) if line.isdigit()] == [*range(1, 301)]


@pytest.mark.parametrize("how", ["crash", "shutdown"])
def test_after_a_reboot_the_missed_lines_arrive_and_not_the_whole_scrollback(dpty, box, xterm, how):
    session = box.dpty.shell()
    box.dpty("send", session, "seq 1000")
    box.dpty.wait(session, "^1000$")
    printed_at, terminal = time.time(), attach(dpty, f"box:{session}")
    until(lambda: terminal.read() and time.time() > printed_at + 3.1)  # the journal's times are in seconds
    terminal.type("echo $((6 * 7))x\r")
    terminal.expect("42x")
    box.relay.cut(refuse=True) if how == "shutdown" else box.relay.silence()
    until(lambda: how == "crash" or [*Path(box.dpty.env["DPTY_HOME"]).glob("visits/*/parked")])
    box.dpty("send", session, "seq 1001 1200")
    box.dpty.wait(session, "^1200$")
    if how == "shutdown":
        os.kill(box.dpty.info(session)["keeper_pid"], signal.SIGTERM)
        box.dpty.reach(session, status="lost")
    box.dpty.power_cut()
    box.relay.restore()
    terminal.expect(NOTICE + rb"(.|\n)*\[dpty: ")
    numbers = [int(line) for line in shown(xterm, terminal) if line.isdigit()]
    assert {*numbers} == {*range(1, 1201)} and len(numbers) <= 1200 + 120 * (how == "crash")


@pytest.mark.parametrize("first", ["keeper", "bridge"])
def test_a_host_that_shuts_down_under_an_attach_is_waited_for(dpty, box, first):
    session = box.dpty.shell()
    terminal, keeper = attach(dpty, f"box:{session}"), box.dpty.info(session)["keeper_pid"]
    (bridge,) = [each.pid for each in box.dpty.processes() if " ".join(cmdline(each)).startswith("dpty attach")]
    box.relay.stall()
    for pid in [keeper, bridge][:: 1 if first == "keeper" else -1]:
        os.kill(pid, signal.SIGTERM)
    until(lambda: not is_alive(bridge))
    box.dpty.reach(session, status="lost")
    box.relay.restore()
    terminal.expect(NOTICE + rb"(.|\n)*\[dpty: ")
    box.dpty.reach(session, status="running", attached=True)


def test_after_a_reboot_a_one_off_command_is_not_run_again(dpty, box):
    session = box.dpty.new("sh", "-c", "echo ran >> runs; cat")
    terminal = attach(dpty, f"box:{session}")
    reboot(box)
    assert terminal.finish() == 1
    assert b"was interrupted" in terminal.received
    assert (box.dpty.project / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("cause", ["the login was refused", "its host key has changed"])
def test_a_refusal_stops_the_retries(dpty, box, cause):
    terminal = attach(dpty, f"box:{box.dpty.shell()}")
    box.change_key() if "key" in cause else box.authorized_keys.write_text("")
    box.relay.cut()
    assert terminal.finish() == 1
    assert cause.encode() in terminal.received


def test_a_refusal_stops_the_retries_of_an_ssh_that_was_told_to_be_quiet(dpty, network):
    box = network.host("box", "LogLevel QUIET")
    terminal = attach(dpty, f"box:{box.dpty.shell()}")
    box.authorized_keys.write_text("")
    box.relay.cut()
    assert terminal.finish() == 1


@pytest.mark.parametrize("is_idle", [False, True], ids=["awake", "idle"])
@pytest.mark.parametrize("size", [(80, 40), (80, 12), (120, 24), (120, 40), (60, 24)], ids=str)
def test_a_resize_in_an_outage_loses_no_row(dpty, box, xterm, size, is_idle):
    box.dpty.configure(f"keeper_idle_ms = {300 * is_idle}")
    os.mkfifo(box.dpty.project / "more")
    lines = "read go; printf 'L%s%090d\\n' $(seq -f '%03g 0' 100); read go < more; seq -f L%g 101 200; exec cat"
    session = box.dpty.new("sh", "-c", lines)
    terminal = attach(dpty, f"box:{session}")
    terminal.type("\r")
    terminal.expect(r"L1000{90}\s")
    before = resize_while_cut_off(box, session, terminal, size, "L200", **{"keeper_pid": None} if is_idle else {})
    terminal.expect("L200")
    rows = xterm((80, 24), before, [*size], bytes(terminal.received[len(before) :]))["main"]
    whole = re.findall(r"L(\d{3})(?:0{90}|(?=L|$))", "".join(row["text"] for row in rows))
    numbers = [*map(int, whole)]
    assert (numbers if size[0] >= 80 else sorted({*numbers})) == [*range(1, 201)]


def resize_while_cut_off(box, session, terminal, size, last, **state):
    """The program prints up to `last` meanwhile. Returns what the terminal had been sent before."""
    box.relay.cut(refuse=True)
    terminal.expect(NOTICE)
    box.dpty.reach(session, attached=False, **state)
    read_for(terminal, 0.2)
    before = bytes(terminal.received)
    terminal.child.setwinsize(*size[::-1])
    (box.dpty.project / "more").write_text("\n")
    box.dpty.wait(session, last)
    box.relay.restore()
    return before


def resized_in_an_outage(dpty, box, first, size, missed, **settings):
    """What a terminal is sent before and after. The program runs `first`, and prints `missed` lines in the outage."""
    os.mkfifo(box.dpty.project / "more")
    script = f"read go; {first}; echo ready; read go < more; seq -f M%03g {missed}; printf end; exec cat"
    terminal = attach(dpty, f"box:{(session := box.dpty.new('sh', '-c', script))}", **settings)
    terminal.type("\r")
    terminal.expect(r"ready\r\n")
    before = resize_while_cut_off(box, session, terminal, size, "end")
    terminal.expect(r"end(.|\n)*\x1b7")
    return before, bytes(terminal.received[len(before) :])


def marks(missed):
    return [*(f"L{each:03}" for each in range(1, 101)), *(f"M{each:03}" for each in range(1, missed + 1))]


@pytest.mark.parametrize("missed", [0, 100])
@pytest.mark.parametrize("size", [(40, 24), (40, 12), (40, 30)], ids=str)
def test_ghostty_gets_no_line_twice_after_narrowing_in_an_outage(dpty, box, size, missed):
    first = "printf 'L%s%060d\\n' $(seq -f '%03g 0' 100)"
    before, after = resized_in_an_outage(dpty, box, first, size, missed, env={"TERM_PROGRAM": "ghostty"})
    ghostty = Screen(80, 24, 1000)
    ghostty.feed(before)
    ghostty.resize(*size)
    ghostty.feed(after)
    text = restore.text(ghostty, scrollback=True).replace("\n", "")
    assert re.findall(r"L\d{3}(?=0{60})|M\d{3}", text) == marks(missed)


@pytest.mark.parametrize("missed", [0, 100])
@pytest.mark.parametrize("cursor", ["at the bottom", "near the top"])
@pytest.mark.parametrize("size", [(80, 40), (120, 24), (120, 40), (120, 12)], ids=str)
def test_a_terminal_that_was_enlarged_in_an_outage_gets_no_line_twice(dpty, box, xterm, size, cursor, missed):
    first = "seq -f L%03g 100"
    if cursor == "near the top":
        first = "seq -f L%03g 97; yes '' | head -n 23; printf '\\033[H'; seq -f L%03g 98 100"
    before, after = resized_in_an_outage(dpty, box, first, size, missed)
    rows = xterm((80, 24), before, [*size], after)["main"]
    assert re.findall(r"[LM]\d{3}", "".join(row["text"] for row in rows)) == marks(missed)


@seeded
def test_a_paste_passes_or_is_dropped_whole(seed):
    chance, gate, passed, expected = random.Random(seed), Gate(), b"", b""
    for word in chance.choices([b"k", b"\x1b[200~one\rtwo\x1b[2\x1b[201~"], k=30):
        expected += word if (is_open := chance.random() < 0.5) else b""
        for at in range(len(word)):
            is_open = is_open if at < len(b"\x1b[200~") else chance.random() < 0.5
            passed += gate.feed(word[at : at + 1], is_open=is_open)
    assert passed == expected


def test_a_paste_with_no_room_is_ended():
    gate = Gate()
    assert gate.feed(b"a\x1b[200~b", is_open=True) == b"a\x1b[200~b"
    assert gate.feed(b"c\r", is_open=False, has_room=False) == b"\x1b[201~"
    assert gate.feed(b"d\r\x1b[201~e", is_open=True) == b"e"


def test_an_outage_tears_no_paste(dpty, box):
    box.dpty.wait(session := box.dpty.new(*python(COUNTER), "1"), "begun")
    terminal = attach(dpty, f"box:{session}")
    typed, paste = box.dpty.project / "typed", b"\x1b[200~" + b"kept " * 80_000 + b"\x1b[201~"
    terminal.type(paste[:100])
    until(lambda: typed.exists())
    box.relay.cut(refuse=True)
    terminal.expect(NOTICE)
    terminal.type(paste[100:] + b"dropped\x1b[200~dropped")
    read_for(terminal, 0.5)
    box.relay.restore()
    terminal.expect("begun")
    terminal.type(b"dropped\r\x1b[201~end")
    until(lambda: terminal.read() and typed.read_bytes().endswith(b"end"))
    assert typed.read_bytes() == paste + b"end"


def test_the_detach_key_gives_up_on_a_host_that_has_yet_to_answer(dpty, box):
    box.relay.silence()
    terminal = dpty.terminal("attach", "box:work")
    until(lambda: box.relay.connections)
    terminal.type(DETACH)
    assert terminal.finish() == 130


def test_a_command_leaves_an_attached_session_its_forwarded_agent(dpty, network):
    box = network.host("box", "ForwardAgent yes")
    dpty.env |= network.agent("key")
    attach(dpty, "-c", "box:work").expect(r"ready\$")
    link = box.dpty.folder(box.dpty.info("work")["id"]) / "ssh-agent"
    before = link.readlink()
    dpty("resume", "box:work")
    assert link.readlink() == before


def test_a_watcher_cannot_type_and_lines_are_limited(dpty, box):
    session = box.dpty.new("sh", "-c", "seq 1000 1099; cat")
    box.dpty.wait(session, "1099")
    terminal = attach(dpty, "--read-only", "--lines", "5", f"box:{session}")
    terminal.type("typed\r")
    terminal.expect("read-only")
    assert b"1072" in terminal.received and b"1071" not in terminal.received
    os.kill(terminal.pid, signal.SIGTERM)
    assert terminal.finish() == 128 + signal.SIGTERM
    assert "typed" not in box.dpty("logs", session)


def test_a_terminal_switches_to_a_host_and_within_it_but_no_further(dpty, box):
    dpty.configure('alerts = "none"')  # which has a connection of its own
    here, first, second = dpty.shell(), box.dpty.shell("-n", "first"), box.dpty.shell("-n", "second")
    terminal = attach(dpty, here)
    terminal.type("dpty attach box:first\r")
    box.dpty.reach(first, attached=True)
    assert not dpty.info(here)["attached"]
    logins = box.relay.connections
    terminal.type("dpty switch second\r")
    box.dpty.reach(second, attached=True)
    terminal.type("dpty new sh -c 'echo inside; read line'\r")
    terminal.expect("inside\r")
    terminal.type("\r")
    terminal.expect("exited with status 0")
    box.dpty.reach(second, attached=True)
    assert box.relay.connections == logins
    terminal.type("dpty attach elsewhere:work\r")
    terminal.expect("cannot send this terminal")


def test_little_of_a_flood_is_ahead_of_ctrl_c_on_a_slow_link(dpty, box):
    terminal = attach(dpty, f"box:{box.dpty.shell()}")
    box.relay.delay, box.relay.rate = 0.015, 125_000
    terminal.type("base64 /dev/urandom\r")
    until(lambda: terminal.read() and len(terminal.received) > 250_000)
    before = len(terminal.received)
    terminal.type("\3")
    terminal.expect(r"\^C(.|\n)*ready\$")
    assert len(terminal.received) - before < 125_000
    terminal.type(DETACH)


@pytest.mark.parametrize(
    "whole", [b"\x1b[1;31m", b"\x1b]8;;x\x1b\\", b"\x1b]2;x\a", b"\x1b(B", "é".encode(), "😀".encode()]
)
def test_a_frame_never_ends_inside_a_sequence_or_character(whole):
    text = b"\x1b[ma" + whole
    assert [whole_length(text[:end]) for end in range(5, len(text) + 1)] == [4] * (len(whole) - 1) + [len(text)]


def test_late_output_keeps_only_what_draws():
    kept = b"a\x1b[31m\x1b]8;;link\x1b\\b\x1b]2;title\a"
    assert only_drawing(b"AAAA\x1b\\\a\x1b[6n\x1b]777;notify;x\a\x1b]11;?\a" + kept, is_in_string=True) == kept


@pytest.mark.parametrize(("rate", "round_trip"), [(125_000, 0.03), (125_000, 0.3), (5_000_000, 0.1)])
def test_the_window_fills_a_link_without_queueing_in_it(rate, round_trip):
    backlog, noise = Backlog(0, b"", round_trip), random.Random(0).randbytes(200_000).replace(b"\x1b", b"")
    now = free_at = longest = sent = 0
    arrivals = []
    while now < 10:
        while room := backlog.room:
            backlog.data += noise[:room]
            sent += len(backlog.take(now)[0])
            free_at = max(free_at, now) + room / rate
            arrivals.append((free_at + round_trip, backlog.at + len(backlog.data) - backlog.unsent))
        longest = max(longest, free_at - now) if now > 5 else 0
        now, received = arrivals.pop(0)
        backlog.acknowledge(received, now, is_prompt=True)
    assert sent > 0.7 * 10 * rate and longest < 0.25


@pytest.mark.parametrize("length", [0, 30, 55, 68, 79, 80, 100])
def test_the_notice_spoils_nothing(xterm, length):
    before, after = b"row\r\n" * 30 + b"\x1b[32m" + b"x" * length, b"y" + b"\r\nmore" * 30
    notice = Notice()
    notice.follow(before)
    between = notice.show(["dpty: reconnecting to a host with a name", "offline"], 80) + notice.hide()
    assert xterm((80, 24), before + between + after) == xterm((80, 24), before + after)


def test_new_attach_and_switch_all_take_a_host(dpty, box):
    for words in (["new", "-n", "work", "sh", "-c", "echo hello; exec sh"], ["attach", "--share"]):
        terminal = dpty.terminal("-H", "box", *words)
        terminal.expect("hello")
        terminal.type(b"\x1b[?62c")
        terminal.detach()
    terminal = attach(dpty, dpty.shell())
    terminal.type("dpty switch box:work\r")
    box.dpty.reach("work", attached=True)
    terminal.type("dpty switch\r")
    terminal.expect("back")
    terminal.type("\x1b")
    box.dpty.reach("work", attached=True)
