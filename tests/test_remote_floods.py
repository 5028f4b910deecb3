"""A program that redraws faster than the link can carry: fewer frames, and in the end the very same terminal."""

import os
import random
import re

import pytest

from tests.support.driver import until
from tests.support.xterm import assert_same
from tests.test_remote_attach import attach

SEEDS = int(os.environ.get("DPTY_TEST_FLOODS", "1"))
SIZE = (80, 24)
# What a program may do between two frames, none of which may be lost.
ASIDES = [
    "\a",
    "\x1b]52;c;aGk=\a",
    "\x1b]2;a title\a",
    "\x1b[?2004h",
    "\x1b[5n",
    "\x1b[3;20r\x1b[20;1H\n\n\x1b[3;1H\x1bM\x1b[r",
    "\x1b[24;1H\x1b[m" + "".join(f"\r\nscrolled {count}" for count in range(40)),
    "\x1b[24;1H\x1b[m\r\none more",
    "\x1b[4h\x1b[2;1Hpushed\x1b[4l",
    "\x1b(0\x1b[5;5Hlqqk\x1b(B",
]


def frame(chance):
    rows = chance.sample(range(1, SIZE[1] + 1), 12)
    return "".join(
        f"\x1b[{row};1H\x1b[38;5;{chance.randrange(256)}mé漢{chance.randbytes(chance.randrange(5, 30)).hex()}\x1b[K"
        for row in rows
    )


def flooded(dpty, box, output):
    """A terminal to which the session has printed that, over a link that is far too slow for it."""
    (box.dpty.project / "output").write_bytes(output)
    session = box.dpty.new(
        "sh", "-c", "stty raw -echo; printf '\\033[?25l'; echo begun; head -c1 >/dev/null; cat output -"
    )
    box.dpty.wait(session, "begun")
    terminal = attach(dpty, f"box:{session}")
    box.relay.rate = 400_000
    terminal.type(".")
    return terminal


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("screen", ["", "\x1b[?1049h"], ids=["main", "alternate"])
def test_frames_are_left_out_and_nothing_else_is(dpty, box, xterm, screen, seed):
    chance = random.Random(seed)
    floods = (aside + "".join(frame(chance) for _ in range(250)) for aside in chance.sample(ASIDES, len(ASIDES)))
    end = "\x1b[2;9r\x1b[7;3H\x1b[1;35mthe end"
    output = (screen + "".join(frame(chance) for _ in range(2000)) + "".join(floods) + end).encode()
    terminal = flooded(dpty, box, output)
    terminal.expect("the end")
    terminal.type("!")
    terminal.expect("!")
    got, live = xterm(SIZE, bytes(terminal.received)), xterm(SIZE, b"\x1b[?25lbegun\n" + output + b"!")
    for state in (got, live):
        while not state["main"][0]["text"]:
            del state["main"][0]
    assert_same(got, live)
    assert got["effects"] == live["effects"] and got["replies"].count("\x1b[0n") == 1
    assert len(terminal.received) < 0.8 * len(output)


def test_lines_that_scroll_among_redraws_all_arrive_though_the_host_keeps_few(dpty, box, xterm):
    box.dpty.configure("scrollback_lines = 20")
    chance = random.Random(0)
    lines = "".join(f"\x1b[24;1H\x1b[Kline {count}\r\n\x1b[24;1H{chance.randbytes(20).hex()}" for count in range(3000))
    terminal = flooded(dpty, box, ("".join(frame(chance) for _ in range(300)) + lines + "the end").encode())
    terminal.expect("the end")
    shown = "\n".join(line["text"] for line in xterm(SIZE, bytes(terminal.received))["main"])
    assert [*map(int, re.findall(r"line (\d+)", shown))] == [*range(3000)]


def test_little_of_a_flood_of_redraws_is_ahead_of_ctrl_c_and_leaving_works_too(dpty, box):
    chance = random.Random(0)
    (box.dpty.project / "output").write_text("".join(frame(chance) for _ in range(300)))
    box.dpty.script("flood", "yes output | xargs cat")  # a shell's own loop may miss a Ctrl-C
    terminal = attach(dpty, f"box:{box.dpty.shell()}")
    box.relay.delay, box.relay.rate = 0.015, 125_000
    for key, answer in (("\3", r"ready\$"), ("\x1c", "detached from")):
        terminal.type("flood\r")
        for _ in range(9):
            terminal.expect(r"\x1b\[\?2026l")
        before = len(terminal.received)
        terminal.type(key)
        terminal.expect(answer)
        assert len(terminal.received) - before < 250_000
    until(lambda: not box.dpty.sessions()[0]["attached"])
