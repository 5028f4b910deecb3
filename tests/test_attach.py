"""Attaching through real pseudo-terminals."""

import fcntl
import hashlib
import os
import random
import shutil
import signal
import struct
import termios
import threading
import time
from pathlib import Path

import psutil
import pytest

from tests.support.driver import BASH, DETACH, python, until
from tests.support.window import Window, XtermJs, assert_shows_all_output
from tests.support.xterm import require

MODES = r"\033[?1049h\033[?1;1000;1006;1004;2004h\033[>5u\033[>4;2m\033[5 q\033[?25l\033[31m\033]2;inner\007"
RAW = "import os, sys, tty; tty.setraw(0); os.write(1, b'up\\r\\n')\n"
RECORDINGS = os.environ.get("DPTY_TEST_RECORDINGS")  # a folder of programs' output, as NAME.COLSxROWS.raw


def outer_shell(dpty):
    terminal = dpty.terminal(*BASH[1:], program="bash", env={"PS1": "outer$ "})
    terminal.expect(r"outer\$")
    return terminal


def assert_restores(dpty, xterm, session, size):
    """A terminal that attaches now equals one that saw all of the program's output."""
    terminal = dpty.attach(session, size=size)
    Window(terminal, XtermJs(xterm)).answer()
    assert_shows_all_output(dpty, session, terminal, XtermJs(xterm))
    terminal.close()


def test_detach_and_reattach_with_scrollback(dpty, xterm):
    first = dpty.terminal("new", "-n", "work", *BASH)
    first.expect(r"ready\$")
    first.type("seq 100\r")
    first.expect(r"100\r\n.*ready\$")
    assert dpty.info("work")["attached"]
    first.detach()
    assert b"detached from work" in first.received
    assert not dpty.info("work")["attached"]
    assert_restores(dpty, xterm, "work", (80, 24))


def test_a_long_scrollback_is_painted_right_from_its_checkpoint_and_after_it(dpty, xterm):
    session = dpty.shell()
    dpty("send", session, "seq 5000")
    until((dpty.folder(session) / "screen").exists)
    assert_restores(dpty, xterm, session, (80, 24))
    dpty("send", session, "echo more$?")
    dpty.wait(session, "more0")
    assert_restores(dpty, xterm, session, (80, 24))


def test_the_screen_is_right_straight_after_an_attached_flood(dpty):
    terminal = dpty.terminal(
        "new", "-n", "flood", "sh", "-c", r"printf '\033]2;kept\007'; seq -f %070.0f 400000; echo end; exec cat"
    )
    terminal.expect("end")
    assert dpty("screen", "flood", "--scrollback").split()[-10_001:] == [
        *(f"{n:070}" for n in range(390_001, 400_001)),
        "end",
    ]
    dpty.reach("flood", title="kept")


@pytest.mark.parametrize("cap", [0, 50_000, 200_000])
def test_a_small_journal_costs_an_attached_flood_no_scrollback(dpty, cap):
    dpty.configure(f"journal_max_bytes = {cap}")
    lines = [f"{n:070}" for n in range(60_000)]
    (dpty.project / "flood").write_text("\n".join([*lines, "end\n"]))
    dpty.terminal("new", "-n", "flood", "sh", "-c", "cat flood; exec cat").expect("end")
    assert dpty("screen", "flood", "--scrollback").split()[-10_001:] == [*lines[-10_000:], "end"]
    assert dpty.info("flood")["problem"] is None


def test_what_was_on_the_users_screen_goes_to_its_scrollback(dpty, xterm):
    session, outer = dpty.shell(), outer_shell(dpty)
    outer.type(f"echo earlier; dpty attach {session}\r")
    outer.expect(r"ready\$")
    state = xterm((80, 24), bytes(outer.received))
    assert [line["text"] for line in state["main"]][1:3] == ["earlier", "ready$"]
    assert state["active"] == "normal"


@pytest.mark.parametrize(
    ("command", "sign"),
    [
        ("ls --color=always -l /; echo $((6*7))", "^42"),
        ("vim -u NONE -N +'syn on' f.py", "def 漢"),
        ("less f.py", "def 漢"),
        ("htop -d 100", "F10"),
    ],
    ids=["bash", "vim", "less", "htop"],
)
def test_real_programs_are_restored(dpty, xterm, command, sign):
    require(shutil.which(command.split()[0]), command.split()[0])
    (dpty.project / "f.py").write_text("def 漢字():\n    return 'text'  # comment\n" * 40)
    session = dpty.shell()
    dpty("send", session, "seq 60")
    dpty("send", session, command)
    dpty.wait(session, sign)
    assert_restores(dpty, xterm, session, (80, 24))


if RECORDINGS:

    def test_recordings_are_restored(dpty, xterm):
        recordings = sorted(Path(RECORDINGS).glob("*.raw"))
        assert recordings
        for recording in recordings:
            size = recording.suffixes[-2][1:]
            play = 'stty raw -echo; cat "$1"; exec sleep 600'
            session = dpty.new("sh", "-c", play, "sh", recording, options=["--size", size])
            until(lambda: dpty.run("logs", "--raw", session).stdout == recording.read_bytes())  # noqa: B023
            assert_restores(dpty, xterm, session, tuple(map(int, size.split("x"))))


def test_quitting_vim_after_a_reattach_shows_the_shell(dpty, xterm):
    require(shutil.which("vim"), "vim")
    session = dpty.shell()
    dpty("send", session, "echo earlier; vim -u NONE -N; echo back$?")
    dpty.wait(session, "^~")
    terminal = dpty.attach(session)
    terminal.type(":q\r")
    terminal.expect("back0")
    assert [line["text"] for line in xterm((80, 24), bytes(terminal.received))["main"]][1:3] == ["earlier", "back0"]


def test_vim_with_wide_text_can_be_attached_from_a_narrower_terminal(dpty, xterm):
    require(shutil.which("vim"), "vim")
    (dpty.project / "wide").write_text("漢字" * 18 + "\n")
    session = dpty.shell()
    dpty("send", session, "seq 100; vim -u NONE -N wide; echo back$?")
    dpty.wait(session, "漢字")
    terminal = dpty.attach(session, size=(61, 24))
    terminal.type(":q\r")
    terminal.expect("back0")
    lines = [line["text"] for line in xterm((61, 24), bytes(terminal.received))["main"]]
    assert (lines[1:101], dpty.info(session)["problem"]) == ([*map(str, range(1, 101))], None)


def test_bytes_pass_through_untouched_both_ways(dpty):
    terminal = dpty.terminal("new", *python(RAW + "while True: os.write(1, os.read(0, 999))"))
    terminal.expect("up\r\n")
    data = bytes(byte for byte in range(256) if byte != DETACH[0]) + b"\x1b_Gf=100;AAAA\x1b\\\x1b[92;5:3u\x1b[92;7u."
    start = len(terminal.received)
    terminal.type(data)
    until(lambda: terminal.read() and terminal.received[start:] == data)


@pytest.mark.parametrize(
    "way", ["key", "kitty", "xterm", "command", "replaced", "exit", "stop", "TERM", "KILL", "keeper"]
)
def test_every_way_out_leaves_the_terminal_as_it_was(dpty, xterm, way):
    session = dpty.new("sh", "-c", f"printf '{MODES}'; echo armed; read line")
    dpty.wait(session, "armed")
    terminal = dpty.terminal("-c", f"read go; dpty attach {session}; echo left=$?; read never", program="sh")
    before = termios.tcgetattr(terminal.fd)
    terminal.type("\r")
    terminal.expect("inner")
    client = psutil.Process(terminal.pid).children()[0]
    {
        "key": lambda: terminal.type(DETACH),
        "kitty": lambda: terminal.type(b"\x1b[92;69u"),
        "xterm": lambda: terminal.type(b"\x1b[27;5;92~"),
        "command": lambda: dpty("detach", env={"DPTY_SESSION": session}),
        "replaced": lambda: dpty.attach(session),
        "exit": lambda: terminal.type("\r"),
        "stop": lambda: dpty("stop", session),
        "TERM": client.terminate,
        "KILL": client.kill,
        "keeper": lambda: dpty.kill_keeper(session),
    }[way]()
    assert int(terminal.expect(r"left=(\d+)\s")[1]) == {"stop": 143, "TERM": 143, "KILL": 137, "keeper": 1}.get(way, 0)
    until(lambda: terminal.read() and termios.tcgetattr(terminal.fd) == before and b"[23;0t" in terminal.received)
    left, fresh = xterm((80, 24), b"\x1b]2;mine\x07", bytes(terminal.received)), xterm((80, 24), b"\x1b]2;mine\x07")
    assert [left[part] for part in ("active", "modes", "pen", "title")] == [
        fresh[part] for part in ("active", "modes", "pen", "title")
    ]
    assert (b"replaced" in terminal.received) == (way == "replaced")


def test_the_users_shell_is_never_left_non_blocking(dpty):
    outer = outer_shell(dpty)
    outer.type(f"dpty attach {dpty.shell()}\r")
    outer.expect(r"ready\$")
    flags = Path(f"/proc/{outer.pid}/fdinfo/0").read_text().split()[3]
    assert not int(flags, 8) & os.O_NONBLOCK


@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGSTOP], ids=["TSTP", "STOP"])
def test_a_suspended_client_gives_the_terminal_back_until_it_continues(dpty, number):
    session, outer = dpty.shell(), outer_shell(dpty)
    outer.type(f"dpty attach {session}\r")
    outer.expect(r"ready\$")
    psutil.Process(outer.pid).children()[0].send_signal(number)
    outer.expect(r"outer\$")
    time.sleep(0.15)  # the keeper checks at most ten times a second
    dpty("send", session, "echo output")
    dpty.reach(session, attached=False)
    outer.type("fg\r")
    outer.expect(r"ready\$")
    outer.type("echo in$DPTY_SESSION\r")
    outer.expect(f"in{session}")


def test_a_dropped_connection_leaves_the_program_running_and_the_keeper_asleep(dpty):
    session = dpty.shell()
    dpty.attach(session).close()
    keeper = psutil.Process(dpty.reach(session, attached=False, status="running")["keeper_pid"])

    def sleeps_for_two_seconds():
        before = [keeper.num_ctx_switches(), keeper.cpu_times()]
        time.sleep(2)
        return [keeper.num_ctx_switches(), keeper.cpu_times()] == before

    until(sleeps_for_two_seconds)


def test_attach_returns_the_programs_status_and_its_last_words(dpty):
    terminal = dpty.terminal("new", "-n", "brief", "sh", "-c", "echo last words; exit 3")
    assert terminal.finish() == 3
    again = dpty.terminal("attach", "brief")
    assert again.finish() == 3
    assert b"last words" in terminal.received and b"last words" in again.received
    assert b"dpty resume brief" in again.received


def test_the_detach_key_can_be_changed_or_turned_off(dpty):
    session = dpty.new(*python(RAW + "while True: print(os.read(0, 9), flush=True)"))
    dpty.wait(session, "up")
    dpty.configure('detach_key = "Ctrl-B"')
    terminal = dpty.attach(session)
    terminal.type(DETACH)
    terminal.expect(r"\\x1c")
    terminal.type(b"\2")
    assert terminal.finish() == 0
    dpty.configure('[agents.process]\ndetach_key = "none"')
    terminal = dpty.attach(session)
    terminal.type(b"\2\x1c")
    terminal.expect(r"\\x02\\x1c")


def test_a_lone_escape_reaches_the_program(dpty):
    terminal = dpty.terminal("new", *python(RAW + "print(os.read(0, 9))"))
    terminal.expect("up")
    terminal.type(b"\x1b")
    terminal.expect(r"b'\\x1b'")


def test_a_session_cannot_be_attached_inside_itself_even_through_another(dpty):
    first, second = dpty.shell(), dpty.shell()
    dpty("send", first, f"dpty attach {first}; env -u DPTY_SESSION dpty attach {first}; echo own$?")
    dpty.wait(first, "already inside(.|\n)*session's own(.|\n)*own1")
    dpty("send", first, f"dpty attach {second}")
    dpty.reach(second, attached=True)
    dpty("send", second, f"dpty attach {first}; echo loop$?")
    dpty.wait(second, "loop1")


def test_attach_creates_on_request_and_defaults_to_the_latest(dpty):
    dpty.terminal("attach", "-c", "main").expect(r"ready\$")
    dpty.terminal("attach", "-c", "main").expect(r"ready\$")
    dpty("detach", "main")
    dpty.terminal("attach").expect(r"ready\$")
    assert [(info["name"], info["attached"]) for info in dpty.sessions()] == [("main", True)]


def test_the_latest_session_is_the_one_last_attached_not_the_busiest(dpty):
    used, busy = dpty.shell(), dpty.shell()
    dpty.attach(used).detach()
    dpty("send", busy, r"printf '\033]2;news\007'")
    dpty.reach(busy, title="news")
    dpty.kill_keeper(used)
    dpty("resume", "--all")
    dpty.terminal("attach").expect(r"ready\$")
    dpty.reach(used, attached=True)


def test_a_bare_attach_never_runs_a_lost_one_off_command_again(dpty):
    dpty.kill_keeper(session := dpty.new("sh", "-c", "echo deployed; exec cat"))
    terminal = dpty.terminal("attach")
    assert (terminal.finish(), dpty.info(session)["status"]) == (1, "lost")
    assert b"name one" in terminal.received


def test_attach_with_create_reopens_an_ended_shell_but_no_other_command(dpty):
    first = dpty.terminal("attach", "-c", "main")
    first.expect(r"ready\$")
    first.type("cd /usr; echo in$PWD\r")
    dpty.reach("main", cwd="/usr")
    first.type("exit 3\r")
    assert first.finish() == dpty.terminal("attach", "main").finish() == 3
    again = dpty.terminal("attach", "-c", "main")
    again.expect(r"in/usr(.|\n)*ready\$")
    again.type("echo again$PWD\r")
    again.expect("again/usr")
    dpty.wait(dpty.new("echo", "once", options=["-n", "job"]))
    assert dpty.terminal("attach", "-c", "job").finish() == 0
    assert dpty("logs", "job") == "once\n"


def test_the_terminal_stays_attached_through_dpty_restart_even_from_inside(dpty):
    session = dpty.shell()
    terminal = dpty.attach(session)
    terminal.type("A=old; dpty restart $DPTY_SESSION\r")
    terminal.expect(r"restarted by dpty restart(.|\n)*ready\$")
    terminal.type("echo [$A]\r")
    terminal.expect(r"\[\]")
    terminal.detach()


def test_only_the_attached_terminal_sets_the_size_and_types(dpty):
    session = dpty.shell()
    driver = dpty.attach(session, size=(100, 30))
    watcher = dpty.attach(session, "--read-only", size=(60, 10))
    watcher.type("echo intruder\r")
    fcntl.ioctl(driver.fd, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 960, 640))
    until(lambda: b"[120, 40]" in (dpty.folder(session) / "status.json").read_bytes())
    driver.detach()
    dpty(
        "send",
        session,
        "python3 -c \"import fcntl,termios,struct; print(struct.unpack('4H', fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8))))\"",
    )
    watcher.expect(r"\(40, 120, 960, 640\)")
    watcher.detach()
    assert "intruder" not in dpty("logs", session)


def test_a_terminal_with_no_size_keeps_the_sessions(dpty):
    session = dpty.shell("--size", "90x33")
    terminal = dpty.attach(session, size=(0, 0))
    terminal.type("stty size\r")
    terminal.expect("33 90")


def test_text_and_cursor_survive_shrinking_and_growing(dpty, xterm):
    session = dpty.new("sh", "-c", "seq 30; printf '%070d\\nend' 7; sleep 600")
    dpty.wait(session, "end")
    before = dpty("screen", session, "--scrollback")
    narrow = dpty.attach(session, size=(30, 8))
    narrow.expect(r"\x1b\[\d+;\d+H")
    assert xterm((30, 8), bytes(narrow.received))["cursor"] == [3, 7]
    dpty.attach(session)
    assert dpty("screen", session, "--scrollback") == before


ASK = (
    RAW
    + "while os.read(0, 1): os.write(1, b'\\x1b[6n\\x1b[c'); import time; time.sleep(.3); print('got', os.read(0, 99), end='\\r\\n')"
)


def test_queries_get_exactly_one_answer_attached_or_not(dpty, xterm):
    session = dpty.new(*python(ASK))
    dpty.wait(session, "up")
    dpty.start("logs", "-f", session)
    watcher = dpty.attach(session, "--read-only")
    dpty("send", session, "-k", "x")
    watcher.expect(rb"\x1b\[c")
    watcher.type(b"\x1b[9;9R")
    dpty.wait(session, r"got b'\\x1b\[2;1R\\x1b\[\?62;22c'")
    terminal = dpty.attach(session)
    assert b"[6n" not in terminal.received.partition(b"\x1b[c")[2]  # after dpty's own questions
    Window(terminal, XtermJs(xterm)).answer()
    terminal.type("x")
    terminal.expect(rb"\x1b\[c")
    terminal.type(b"\x1b[7;7R")
    terminal.expect(r"got b'\\x1b\[7;7R'")


def test_the_first_queries_of_a_new_session_reach_the_real_terminal(dpty):
    dpty.terminal("new", "sh", "-c", r"printf '\033]11;?\007'; sleep 600").expect(rb"\x1b\]11;\?\a")


def test_a_ten_megabyte_paste_arrives_whole_while_it_is_echoed(dpty):
    paste = b"\x1b[200~" + random.Random(1).randbytes(5_000_000).hex().encode() + DETACH + b"\x1b[201~"
    program = f"""{RAW}
import hashlib
seen, count = hashlib.md5(), 0
while count < {len(paste)}:
    data = os.read(0, 65536); seen.update(data); count += len(data); sys.stdout.buffer.write(data)
print('sum', seen.hexdigest())"""
    terminal = dpty.terminal("new", *python(program))
    terminal.expect("up\r\n")
    with open(terminal.fd, "wb", closefd=False) as keyboard:
        typist = threading.Thread(target=lambda: (keyboard.write(paste), keyboard.flush()))
        typist.start()
        terminal.expect(f"sum {hashlib.md5(paste).hexdigest()}")
        typist.join()
    assert paste in terminal.received


def test_a_slow_terminal_loses_nothing(dpty):
    terminal = dpty.terminal("new", "sh", "-c", "read go; seq 1500000")
    terminal.expect(rb"\x1b7")
    terminal.type("\r")
    for _ in range(60):  # 20 kB/s, for longer than a stall takes
        terminal.read(most=1000)
        time.sleep(0.05)
    assert terminal.finish() == 0
    assert b"".join(b"%d\r\n" % number for number in range(1, 1500001)) in terminal.received


def read_slowly(terminal, condition):
    """At 20 kB/s, which never counts as stalled."""
    until(lambda: (terminal.read(most=200), condition())[1])


def test_a_slow_watcher_holds_up_nobody_and_catches_up(dpty, xterm):
    session = dpty.new("sh", "-c", "read go; seq 1500000; echo finished; touch done; sleep 600")
    watcher = dpty.attach(session, "--read-only")
    dpty("send", session, "go")
    read_slowly(watcher, (dpty.project / "done").exists)
    watcher.expect("finished")
    state = xterm((80, 24), bytes(watcher.received))
    assert [line["text"] for line in state["main"][-3:]] == ["1500000", "finished", ""]


def test_a_watcher_is_painted_once_however_large_the_picture(dpty):
    line = "".join(f"\x1b[38;2;{n};99;99mx" for n in range(40))
    (dpty.project / "colours").write_text(f"{line}\n" * 9000)  # more than a watcher may fall behind by
    session = dpty.new("sh", "-c", "cat colours; echo finished; exec cat")
    dpty.wait(session, "finished")
    watcher = dpty.attach(session, "--read-only")
    assert watcher.received.count(b";39;99;99mx") == 9000


def test_a_slow_watcher_can_leave_without_reading_its_backlog(dpty):
    session = dpty.new("sh", "-c", "read go; seq 400000; touch done; sleep 600")
    watcher = dpty.attach(session, "--read-only")
    dpty("send", session, "go")
    read_slowly(watcher, (dpty.project / "done").exists)
    watcher.type(DETACH)
    read_slowly(watcher, lambda: b"detached from" in watcher.received)


def test_a_stalled_terminal_lets_the_program_run_and_is_repainted(dpty, xterm):
    session = dpty.new("sh", "-c", r"read go; printf '\033[?2004h'; seq 3000000; echo finished; sleep 600")
    terminal = dpty.attach(session)
    terminal.type("\r")
    dpty.wait(session, "finished")
    terminal.expect(r"finished(.|\n)*\?2004h")
    state = xterm((80, 24), bytes(terminal.received))
    assert [line["text"] for line in state["main"][-3:]] == ["3000000", "finished", ""]
    assert len(terminal.received) < 1_000_000
