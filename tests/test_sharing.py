"""Several terminals on one session."""

import fcntl
import re
import struct
import termios

import pytest

from dpty.screen import queries
from dpty.screen.sequences import PASTE_END, PASTE_START
from tests.support.driver import python, until
from tests.support.screens import assert_shows_screen, settle
from tests.support.window import Window, XtermJs
from tests.test_attach import MODES, RAW
from tests.test_switching import arrive, count_out, numbers

LAPTOP, PHONE = (100, 30), (44, 16)
# Writes down what it is typed, and asks where the cursor is at each question mark.
NOTE_KEYS = f"""{RAW}
while keys := os.read(0, 1 << 16):
    with open("keys", "ab") as file:
        file.write(keys)
    os.write(1, b"\\x1b[6nasked" * keys.count(b"?"))
"""


def join(dpty, xterm, session, *options, **settings):
    terminal = dpty.attach(session, *options, **settings)
    terminal.window = Window(terminal, XtermJs(xterm))
    terminal.window.answer()
    return terminal


def pair(dpty, xterm, session, sizes=(LAPTOP, PHONE)):
    return join(dpty, xterm, session, size=sizes[0]), join(dpty, xterm, session, "--share", size=sizes[1])


def await_size(dpty, session, size):
    until(lambda: f"[{size[0]}, {size[1]}]" in (dpty.folder(session) / "status.json").read_text())


def keys_with(dpty, part):
    path = dpty.project / "keys"
    until(lambda: path.exists() and part in path.read_bytes())
    return path.read_bytes()


def key_noter(dpty):
    session = dpty.new(*python(NOTE_KEYS))
    dpty.wait(session, "up")
    return session


def assert_shows_clipped(dpty, xterm, session, terminal):
    """Consecutive rows of the screen, cut at the terminal's edge, with the cursor on the right one."""
    (cols, rows), seen = terminal.size, {}

    def is_right():
        settle(dpty, session, terminal)
        state = xterm(terminal.size, bytes(terminal.received))
        seen["shown"] = shown = [line["text"] for line in state["main"][-rows:]]
        whole = [line[:cols].rstrip() for line in dpty("screen", session).splitlines()]
        seen["whole"] = whole = whole + [""] * rows
        return any(shown) and any(whole[top : top + rows] == shown for top in range(len(whole)))

    until(is_right, describe=lambda: seen)


def test_whoever_typed_last_sets_the_size_and_it_goes_back_when_they_leave(dpty, xterm):
    session = dpty.shell()
    laptop, phone = pair(dpty, xterm, session)
    for terminal, other in ((laptop, phone), (phone, laptop), (laptop, phone), (phone, laptop)):
        terminal.type("stty size\r")
        for each in (terminal, other):
            each.expect(f"{terminal.size[1]} {terminal.size[0]}")
    phone.detach()
    await_size(dpty, session, LAPTOP)
    assert dpty.info(session)["attached"]
    laptop.type("echo still$((1+1))\r")
    laptop.expect("still2")


def test_a_plain_attach_and_dpty_detach_remove_every_sharer_but_no_watcher(dpty, xterm):
    session = dpty.shell()
    watcher = join(dpty, xterm, session, "--read-only")
    first = pair(dpty, xterm, session)
    second = pair(dpty, xterm, session)
    for terminal in first:
        assert terminal.finish() == 0
        assert b"replaced by a new attach" in terminal.received
    dpty("detach", session)
    assert [terminal.finish() for terminal in second] == [0, 0]
    dpty("send", session, "echo seen$((1+1))")
    watcher.expect("seen2")


@pytest.mark.parametrize("sizes", [(LAPTOP, LAPTOP), (LAPTOP, PHONE)], ids=["alike", "unlike"])
def test_a_query_has_one_answer_even_if_the_turn_passes_before_it_comes(dpty, xterm, sizes):
    session = key_noter(dpty)
    first, second = pair(dpty, xterm, session, sizes)
    first.type("?")
    for terminal in (first, second):
        terminal.expect("asked")
    second.type("b")
    keys_with(dpty, b"b")
    for terminal in (second, first):
        terminal.window.answer()
    keys_with(dpty, b"R")
    first.type("\x1b[I")  # no more a key than the answer is
    settle(dpty, session, first)
    await_size(dpty, session, sizes[1])
    second.type("z")
    assert re.fullmatch(rb"\?b\x1b\[2;1Rz", keys_with(dpty, b"z"))


def test_pastes_do_not_interleave(dpty, xterm):
    session = key_noter(dpty)
    first, second = pair(dpty, xterm, session, (LAPTOP, LAPTOP))
    first.type(PASTE_START + b"one ")
    keys_with(dpty, b"one ")
    second.type(PASTE_START + b"theirs" + PASTE_END + b"!")
    dpty("screen", session)
    first.type(b"two" + PASTE_END[:3])
    keys_with(dpty, b"two")
    first.type(PASTE_END[3:])
    assert keys_with(dpty, b"!") == PASTE_START + b"one two" + PASTE_END + PASTE_START + b"theirs" + PASTE_END + b"!"


def test_a_paste_that_never_ends_locks_nobody_out(dpty, xterm):
    first, second = pair(dpty, xterm, key_noter(dpty))
    first.type(PASTE_START + b"half")
    keys_with(dpty, b"half")
    second.type("!")
    assert keys_with(dpty, b"!") == PASTE_START + b"half!"


@pytest.mark.parametrize("program", ["vim", "claude"])
def test_terminals_of_two_sizes_share_a_real_program(dpty, xterm, request, program):
    if program == "vim":
        (dpty.project / "notes").write_text("".join(f"line {n} {'wide ' * 16}\n" for n in range(60)))
        session, sign = dpty.new("vim", "-u", "NONE", "-N", "-c", "set mouse=a | startinsert", "notes"), "line 9"
    else:
        request.getfixturevalue("sandbox")
        session, sign = dpty.new("claude", "say:one"), "heard:one"
    dpty.wait(session, sign)
    laptop, phone = pair(dpty, xterm, session)
    for typist, other, word in ((laptop, phone, "alpha"), (phone, laptop, "beta"), (laptop, phone, "gamma")):
        typist.type(word)
        dpty.wait(session, word, "--screen")
        await_size(dpty, session, typist.size)
        assert_shows_clipped(dpty, xterm, session, other)
        assert_shows_screen(dpty, xterm, session, typist)
        assert word in "".join(other.lines())


@pytest.mark.parametrize("how", ["--share", "--read-only"])
def test_a_clipped_terminal_gets_the_scrollback_and_key_modes_and_is_left_as_it_was(dpty, xterm, how):
    session = dpty.shell()
    count_out(dpty, session, 1, 100)
    laptop, phone = join(dpty, xterm, session, size=LAPTOP), join(dpty, xterm, session, how, size=PHONE)
    count_out(dpty, session, 101, 200)
    laptop.type(f"printf '{MODES}'; printf 'x%.0s' $(seq 43); echo 漢字; read x\r")
    until(lambda: phone.read() and b"x" * 43 in phone.received)
    settle(dpty, session, phone)
    state = xterm(PHONE, bytes(phone.received))
    assert [line["text"] for line in state["main"] if line["text"].startswith("xxx")] == ["x" * 43]
    assert numbers(xterm, phone, session)[:150] == [*range(1, 151)]
    modes = state["modes"]
    assert (modes["applicationCursorKeysMode"], modes["mouseEncoding"], modes["keyboard"]) == (True, "SGR", 5)
    phone.detach()
    assert xterm(PHONE, bytes(phone.received))["modes"] == xterm(PHONE, b"")["modes"]


def test_a_watcher_that_types_is_told_how_to_leave_and_then_sees_the_screen_again(dpty, xterm):
    session = dpty.shell()
    watcher = join(dpty, xterm, session, "--read-only")
    watcher.type("q")
    watcher.see("read-only: Ctrl-\\ leaves")
    until(lambda: watcher.read() and "read-only" not in "".join(watcher.lines()))
    assert_shows_screen(dpty, xterm, session, watcher)


def test_sharers_all_stay_through_a_restart(dpty, xterm):
    session = dpty.shell()
    terminals = pair(dpty, xterm, session)
    dpty("restart", session)
    until(lambda: all(each.read() for each in terminals) and str(dpty.events(session)).count("'attach'") == 4)
    terminals[1].type("echo again$((1+1))\r")
    for terminal in terminals:
        terminal.expect("again2")


def test_a_watcher_has_no_switch_key(dpty, xterm):
    dpty.configure('switch_key = "ctrl-]"\ndetach_key = "none"')
    watcher = join(dpty, xterm, dpty.shell(), "--read-only")
    watcher.type("\x1d")
    watcher.see("Ctrl-C leaves")
    watcher.type("\x03")
    assert watcher.finish() == 0


def test_a_window_that_is_resized_to_fit_is_no_longer_clipped(dpty, xterm):
    session = dpty.shell()
    laptop, phone = pair(dpty, xterm, session)
    fcntl.ioctl(phone.fd, termios.TIOCSWINSZ, struct.pack("4H", *LAPTOP[::-1], 0, 0))
    phone.expect(rb"\x1b7")
    laptop.type("printf 'ring\\a\\n'\r")
    phone.expect("ring\a")


def test_a_switch_moves_only_the_terminal_that_typed_it_and_its_return_replaces_nobody(dpty, xterm):
    shared, other = dpty.shell("-n", "shared"), dpty.shell("-n", "other")
    first, second = pair(dpty, xterm, shared, (LAPTOP, LAPTOP))
    first.type("until [ -e go ]; do sleep 0.02; done; echo; dpty switch other\r")
    first.expect("other")
    second.type(" ")
    settle(dpty, shared, second)
    (dpty.project / "go").touch()
    arrive(dpty, first, other)
    first.type("dpty switch -\r")
    dpty.reach(other, attached=False)
    first.expect("switch other")
    second.type("echo both$((1+1))\r")
    for terminal in (first, second):
        terminal.expect("both2")


@pytest.mark.parametrize("how", ["kill", "reload"])
def test_every_terminal_comes_back_to_a_new_keeper_with_no_scrollback_twice(dpty, xterm, how):
    session = dpty.shell()
    count_out(dpty, session, 1, 300)
    terminals = [*pair(dpty, xterm, session, ((80, 24), (80, 24))), join(dpty, xterm, session, "--share", size=PHONE)]
    terminals.append(join(dpty, xterm, session, "--read-only"))
    settle(dpty, session, terminals[-1])
    dpty.replace_keeper(session) if how == "kill" else dpty("reload", session)
    for number, terminal in enumerate(terminals[:3]):
        terminal.type(f"echo back$(({number}+10))\r")
        for each in terminals:
            each.expect(f"back1{number}")
    for terminal in terminals:
        found = numbers(xterm, terminal, session)
        assert found[:270] == [*range(1, 271)]
        assert len(found) < 330
    assert [event["event"] for event in dpty.events(session)].count("attach") == 3


ASKED = [b"[c", b"[>c", b"[6n", b"[?996n", b"[?2026$p", b"[>q", b"[?u", b"[14t", b"]11;?\a", b"]4;1;?\x1b\\"]
ASKED += [b"]52;c;?\a", b"P+q544e\x1b\\", b"P$qm\x1b\\", b"_Gi=1,a=q;AAAA\x1b\\"]
DRAWN = b"a\x1b[31m\x1b]2;why?\a\x1b]8;;http://x/?\x1b\\\x1b[>1u\x1b[22;0t\x1b[2 q\x1b7\x1b]52;c;YQ==\a\xc3\xa9"


@pytest.mark.parametrize("query", ASKED)
def test_a_query_is_filtered_out_wherever_it_is_cut(query):
    data = DRAWN + b"\x1b" + query + DRAWN
    for cut in range(len(data)):
        sieve = queries.QueryFilter()
        assert sieve.feed(data[:cut]) + sieve.feed(data[cut:]) == DRAWN * 2


def test_keys_are_told_from_a_terminals_own_talk():
    talk = [b"\x1b[?62;22c", b"\x1b[3;1R", b"\x1b[O", b"\x1b]11;rgb:0/0/0\a", b"\x1bP>|x\x1b\\", b"\x1b[<35;1;1M"]
    keys = [b"a", b"\x1b", b"\x1b[A", b"\x1b[97;5u", b"\x1b[<0;1;1M", b"\x1b[3~", b"\x1b[3;1Rx"]
    assert [each for each in talk + keys if queries.has_key(each)] == keys
