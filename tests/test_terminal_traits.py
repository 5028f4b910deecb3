"""The program sees the terminal that the user has, attached or not."""

import fcntl
import json
import os
import re
import shutil
import struct
import termios
import time
from pathlib import Path

import pytest

from dpty.screen import traits
from dpty.screen.detach_key import DetachKey, parse
from dpty.screen.model import Screen
from dpty.screen.restore import restore, text
from dpty.screen.survey import Survey
from dpty.system import terminal as devices
from tests.support import window
from tests.support.driver import DETACH, DPTY, python, until
from tests.support.window import Ghostty, Window, XtermJs, assert_shows_all_output
from tests.support.xterm import require

SCRIPTS = {
    "Devanagari": "निर्दिष्ट संसाधन पुस्तकालय",
    "Bengali": "নির্দিষ্ট সম্পদ গ্রন্থাগার",
    "Tamil": "குறிப்பிட்ட வளங்கள் கொண்ட நூலகம்",
    "Telugu": "నిర్దిష్ట వనరుల గ్రంథాలయం",
    "Malayalam": "നിർദ്ദിഷ്ട വിഭവ ഗ്രന്ഥശാല",
    "Sinhala": "නිශ්චිත සම්පත් පුස්තකාලය",
    "Thai": "ห้องสมุดทรัพยากรที่กำหนด",
    "Khmer": "បណ្ណាល័យធនធានជាក់លាក់",
    "Myanmar": "သတ်မှတ်ထားသော စာကြည့်တိုက်",
    "Arabic": "مَكْتَبَةُ المَوَارِد",
    "Hebrew": "סִפְרִיַּת מַשְׁאַבִּים",
    "Korean and Japanese": "지정된 도서관 指定の図書館",
}
EMOJI = "🇳🇴👍🏽👩‍👩‍👧❤️"
LIGHT = Ghostty(b"\x1b]10;#102030\a\x1b]11;#fdf6e3\a\x1b]4;1;#aa0000\a")
DARK = Ghostty(b"\x1b]10;#eeeeee\a\x1b]11;#111111\a")
# Prints its argument, then keeps all that it is sent.
LISTENER = """
import os, sys, tty
tty.setraw(0)
with open("heard", "wb", buffering=0) as heard:
    os.write(1, sys.argv[1].encode() + b"listening")
    while True:
        heard.write(os.read(0, 9999))
"""


def listener(dpty, says=""):
    session = dpty.new(*python(LISTENER), says)
    dpty.wait(session, "listening")
    return session


def assert_heard(dpty, expected):
    heard = dpty.project / "heard"
    until(lambda: heard.exists() and heard.read_bytes() == expected, describe=heard.read_bytes)


def resize(terminal, cols, rows):
    fcntl.ioctl(terminal.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))


# Widths


@pytest.fixture(params=["xterm.js", "xterm.js with graphemes", "libghostty"])
def emulator(request, xterm):
    return Ghostty() if request.param == "libghostty" else XtermJs(xterm, graphemes="graphemes" in request.param)


def show_scripts(dpty, program):
    """Each script has a line near the window's width and, with the others, one that wraps."""
    require(shutil.which(program.split()[0]), program)
    lines = [(f"{words} " * 9)[:length] for words in SCRIPTS.values() for length in (96, 135)]
    (dpty.project / "text").write_text("\n".join(["start", *lines, "end\n"]))
    session = dpty.new(*program.split(), "text", options=["--size", "80x60"])
    dpty.wait(session, "^end")
    return session


@pytest.mark.parametrize("program", ["vim -u NONE -N", "less"])
def test_every_script_is_restored_in_each_kind_of_terminal(dpty, emulator, program):
    session = show_scripts(dpty, program)
    first = window.attach(dpty, session, emulator, size=(80, 60)).terminal
    assert_shows_all_output(dpty, session, first, emulator)
    first.detach()
    # The traits are now known, so the picture is right before any answer.
    assert_shows_all_output(dpty, session, dpty.attach(session, size=(80, 60)), emulator)


def test_moving_between_kinds_of_terminal_keeps_the_picture_and_the_scrollback(dpty, xterm):
    drawing = "".join(f"{n}\r\n" for n in range(50)) + f"{SCRIPTS['Devanagari']}\x1b[20Gover\r\n{EMOJI}\x1b[9Gend"
    session = listener(dpty, drawing)
    for emulator in (Ghostty(), XtermJs(xterm), XtermJs(xterm, graphemes=True), Ghostty()):
        terminal = window.attach(dpty, session, emulator).terminal
        assert_shows_all_output(dpty, session, terminal, emulator)
        terminal.detach()
    assert_heard(dpty, b"")


def test_a_program_redraws_when_the_journal_is_too_short_to_measure_again(dpty):
    dpty.configure("journal_max_bytes = 0")
    session = dpty.new("sh", "-c", "trap 'echo redrawn' WINCH; echo निर्दिष्ट; while :; do sleep 0.05; done")
    until(lambda: "निर्दिष्ट" in dpty("screen", session))
    window.attach(dpty, session, Ghostty()).terminal.expect("redrawn")
    assert "निर्दिष्ट" in dpty("screen", session)


def test_emoji_are_one_wide_cell_until_a_terminal_says_otherwise_however_they_are_split():
    data = f"{EMOJI}\x1b[9Gend".encode()
    for cut in range(len(data)):
        screen = Screen(40, 2, 0)
        screen.feed(data[:cut])
        screen.feed(data[cut:])
        assert text(screen) == f"{EMOJI}end\n"


@pytest.mark.parametrize(("sample_width", "width"), [(4, 7), (3, 5), (2, 6), (1, 3)])
def test_a_word_is_as_wide_as_the_terminals_sample_implies_however_it_is_split(sample_width, width):
    survey = Survey(80)
    survey.sift(b"\x1b[1;%dR" % (sample_width + 1) + b"\x1b[1;3R" * 4)
    word = "निर्दिष्ट"
    data = f"\x1b]2;{word}\a{word}".encode()
    for cut in range(len(data)):
        before, after = (Screen(40, 2, 0, survey.found()) for _ in range(2))
        before.feed(data[:cut])
        after.feed(b"".join(restore(before)))
        for screen in (before, after):
            screen.feed(data[cut:])
            assert (text(screen), screen.title) == (f"{word}\n", word)
        assert before.terminal.cursor == (width, 0)


def test_a_program_switches_clustering_only_in_a_terminal_that_can(xterm):
    def width(emulator, before):
        survey = Survey(80)
        survey.sift(emulator.answers((80, 24), survey.questions()))
        screen = Screen(80, 24, 0, survey.found())
        screen.feed(before + "स्त्री".encode())
        return screen.terminal.cursor[0]

    on, reset = b"\x1b[?2027h", b"\x1b[?2027h\x1bc"
    assert [width(Ghostty(clusters=False), before) for before in (b"", on, reset)] == [4, 2, 4]
    assert width(XtermJs(xterm), on) == 4


# The survey


def test_answers_are_sifted_from_keys_at_any_split():
    answers = LIGHT.answers((80, 24), Survey(80).questions())
    typed = b"a\x1b[A" + answers.replace(b"\x1b]11", b"b\x1b]11") + b"\x1b[1;2R\x1b]11;rgb:0/0/0\a\x1b"
    for cut in range(len(typed)):
        survey = Survey(80)
        keys = survey.sift(typed[:cut]) + survey.sift(typed[cut:])
        assert keys == b"a\x1b[Ab\x1b[1;2R\x1b]11;rgb:0/0/0\a\x1b"
        found = survey.found()
        assert (found.joins, found.is_light, found.mode(1007)) == (traits.EVERY_KIND, True, traits.SET)


def test_slow_answers_hold_up_neither_the_picture_nor_keys_and_never_reach_the_program(dpty):
    slow = Window(dpty.attach(listener(dpty)), LIGHT)
    assert b"listening" in slow.terminal.received
    slow.terminal.type("a\x1b")
    assert_heard(dpty, b"a\x1b")
    answers = slow.owed()
    cut = answers.index(b"\x1b]11") + 1
    slow.terminal.type(answers[:cut])
    time.sleep(0.4)  # longer than a key is ever withheld
    slow.terminal.type(answers[cut:] + b"z")
    assert_heard(dpty, b"a\x1bz")


def test_answers_that_come_after_a_quick_detach_never_reach_the_users_shell(dpty):
    session = listener(dpty)
    terminal = dpty.terminal("-c", f'dpty attach {session}; echo left; read line; echo "got <$line>"', program="sh")
    terminal.expect(rb"\x1b7")
    answers = Window(terminal, LIGHT).owed()
    terminal.type(DETACH)
    terminal.expect(rb"\x1b\[23;0t")
    terminal.type(answers)
    terminal.expect("left")
    terminal.type("mine\r")
    terminal.expect("got <mine>")
    assert b"rgb:" not in terminal.received


def test_tmux_is_measured_too(dpty):
    require(shutil.which("tmux"), "tmux")
    session = listener(dpty)
    outer = dpty.terminal("-S", "tmux", "-f", os.devnull, "new", DPTY, "attach", session, program="tmux")
    until(lambda: outer.read() and (dpty.folder(session) / "terminal.json").exists())
    outer.expect("listening")
    outer.type("z")
    assert_heard(dpty, b"z")
    outer.detach()


# Replies and reports


def test_colours_last_seen_are_told_after_a_detach_a_restart_and_a_reboot(dpty):
    session = listener(dpty, "\x1b]11;?\a\x1b]4;1;?\a\x1b[?996n")
    window.attach(dpty, session, LIGHT).terminal.detach()
    dpty.attach(session).close()  # one that says nothing changes nothing
    dpty.attach(session, "--read-only").type(DARK.answers((80, 24), Survey(80).questions()))
    light = b"\x1b]11;rgb:fdfd/f6f6/e3e3\a\x1b]4;1;rgb:aaaa/0000/0000\a\x1b[?997;2n"
    dpty("restart", session)
    assert_heard(dpty, light)
    dpty.power_cut()
    (dpty.project / "heard").unlink()
    dpty("resume", session)
    assert_heard(dpty, light)


def test_a_colour_that_the_program_set_is_the_one_that_it_is_told():
    screen = Screen(80, 24, 0, traits.Traits(colours=(("11", "rgb:ffff/ffff/ffff"),)))
    told = screen.feed(b"\x1b]11;#123456\a\x1b]11;?\a\x1b]111\a\x1b]11;?\a")
    assert re.findall(rb"rgb:[\w/]+", told) == [b"rgb:1212/3434/5656", b"rgb:ffff/ffff/ffff"]


def test_a_damaged_record_of_the_terminal_counts_as_none(dpty):
    session = listener(dpty, "\x1b[?996n")
    dpty("stop", session)
    (dpty.folder(session) / "terminal.json").write_text(json.dumps({"colours": [["11", "white"]]}))
    (dpty.project / "heard").unlink()
    dpty("resume", session)
    assert_heard(dpty, b"\x1b[?997;1n")


def test_a_program_that_asked_hears_of_a_change_of_colours(dpty):
    session = listener(dpty, "\x1b[?2031h")
    window.attach(dpty, session, LIGHT)
    window.attach(dpty, session, DARK)
    assert_heard(dpty, b"\x1b[?997;2n\x1b[?997;1n")


def test_size_reports_come_from_the_keeper_unless_the_terminal_sends_them(dpty, xterm):
    session = listener(dpty, "\x1b[?2048h")
    first = window.attach(dpty, session, XtermJs(xterm), size=(100, 30)).terminal
    resize(first, 90, 20)
    reports = b"\x1b[48;24;80;384;640t\x1b[48;30;100;480;800t\x1b[48;20;90;320;720t"
    assert_heard(dpty, reports)
    second = window.attach(dpty, session, Ghostty(), size=(90, 20)).terminal
    resize(second, 70, 20)
    until(lambda: b"[70, 20]" in (dpty.folder(session) / "status.json").read_bytes())
    dpty("send", session, "-k", "z")
    assert_heard(dpty, reports + b"z")


def test_modes_that_only_a_terminal_can_provide_are_claimed_once_one_has_them(dpty):
    session = listener(dpty, "\x1b[?69$p\x1b[?1016$p\x1b[?1007$p")
    assert_heard(dpty, b"\x1b[?69;0$y\x1b[?1016;0$y\x1b[?1007;1$y")
    window.attach(dpty, session, Ghostty(b"\x1b[?1007l")).terminal.detach()
    dpty("restart", session)
    assert_heard(dpty, b"\x1b[?69;2$y\x1b[?1016;2$y\x1b[?1007;2$y")


def test_focus_follows_the_attached_terminal(dpty):
    session = listener(dpty, "\x1b[?1004h")
    dpty.attach(session, "--read-only")
    assert_heard(dpty, b"\x1b[O")
    terminal = dpty.attach(session)
    assert_heard(dpty, b"\x1b[O\x1b[I")
    terminal.close()
    assert_heard(dpty, b"\x1b[O\x1b[I\x1b[O")


def test_codex_notifies_once_its_terminal_has_gone(dpty, sandbox):
    session = dpty.new("codex", "-c", "tui.notifications=true", "-c", 'tui.notification_method="osc9"')
    dpty.wait(session, "--activity", "idle")
    terminal = window.attach(dpty, session, Ghostty()).terminal
    terminal.type(b"\x1b[I")
    terminal.detach()
    dpty("send", session, "hello")
    until(lambda: any(event["event"] == "notification" for event in dpty.events(session)))


@pytest.mark.parametrize(("found", "set_to"), [("h", "h"), ("h", "l"), ("l", "h")])
def test_a_detach_leaves_the_terminals_preferences_as_they_were(dpty, found, set_to):
    emulator = Ghostty(f"\x1b[?1007;1036;2027{found}".encode())
    terminal = window.attach(dpty, listener(dpty, f"\x1b[?1007;1036;2027{set_to}"), emulator).terminal
    terminal.detach()
    left = emulator.after((80, 24), bytes(terminal.received))[0]
    assert [left.mode(mode) for mode in (1007, 1036, 2027)] == [found == "h"] * 3


def test_preferences_are_put_back_even_if_the_keeper_dies(dpty):
    session = listener(dpty, "\x1b[?1007l")
    terminal = window.attach(dpty, session, Ghostty()).terminal
    dpty.kill_keeper(session)
    terminal.expect(rb"\x1b\[23;0t")
    assert Ghostty().after((80, 24), bytes(terminal.received))[0].mode(1007)


# The device and its keys


def test_the_erase_key_is_passed_on_to_a_new_session_and_kept(dpty):
    first = dpty.terminal("-c", "stty erase ^H; dpty new -d -n keys sh -c 'stty -a; exec cat'", program="sh")
    assert first.finish() == 0
    dpty.wait("keys", r"erase = \^H")
    dpty("restart", "keys")
    until(lambda: dpty("logs", "keys").count(" erase = ^H") == 2)


# As `su USER -c` leaves a command: no controlling terminal, and a device that it may not open.
AS_AFTER_SU = """
import os, subprocess, sys
os.chmod(os.ttyname(0), 0)
powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
status = subprocess.run([*powerless, *sys.argv[1:]], start_new_session=True).returncode
print("left", status, os.get_blocking(0))
"""


def test_attach_works_on_a_terminal_that_cannot_be_opened_again(dpty):
    session = dpty.shell()
    program, *arguments = python(AS_AFTER_SU)
    terminal = dpty.terminal(*arguments, DPTY, "attach", session, program=program)
    terminal.expect(r"ready\$")
    flags = Path(f"/proc/{terminal.pid}/fdinfo/0").read_text().split()[3]
    assert int(flags, 8) & os.O_NONBLOCK  # it had only the description that it was given
    Window(terminal, LIGHT).answer()
    resize(terminal, 90, 33)
    until(lambda: b"[90, 33]" in (dpty.folder(session) / "status.json").read_bytes())
    terminal.type("stty size\r")
    terminal.expect("33 90")
    terminal.type(DETACH)
    terminal.expect("left 0 True")


def test_a_terminal_opened_by_its_alias_is_handed_over_as_the_device_itself(dpty):
    session = dpty.shell()
    terminal = dpty.terminal("-c", f"tty; dpty attach {session} </dev/tty >/dev/tty", program="sh")
    device = terminal.expect(r"/dev/\S+")[0].decode()
    terminal.expect(r"ready\$")
    until(lambda: json.loads((dpty.folder(session) / "status.json").read_text())["attached_tty"] == device)


def test_the_alias_is_never_handed_over_on_macos(monkeypatch):
    monkeypatch.setattr(devices.sys, "platform", "darwin")
    monkeypatch.setattr(devices, "is_controlling", lambda fd: True)
    monkeypatch.setattr(devices, "_ALIAS", os.devnull)  # it can be opened whether or not the tests have a terminal
    ours, theirs = os.openpty()
    handed = devices.reopen(theirs, None)
    assert os.ttyname(handed) == os.ttyname(theirs)
    for fd in (ours, theirs, handed):
        os.close(fd)


@pytest.mark.parametrize(("name", "under", "shifted"), [("ctrl-^", 54, 94), ("ctrl-_", 45, 95), ("ctrl-@", 50, 64)])
def test_detach_keys_that_need_shift(name, under, shifted):
    def detaches(keys):
        return DetachKey(parse(name)).feed(f"\x1b[{keys}".encode())[1]

    presses = [f"{under};6u", f"{under}:{shifted};6u", f"57:{shifted};70:1u", f"{shifted};5u", f"27;6;{shifted}~"]
    others = [f"{under};6:3u", f"{under}:38;6u", f"{under};2u", f"{under};8u", "32;6u"]
    assert [keys for keys in presses + others if detaches(keys)] == presses
