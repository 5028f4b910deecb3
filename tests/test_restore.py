"""A terminal given the restore sequence equals one that watched live, as xterm.js sees them."""

import json
import random
import re

import pytest

from dpty.screen import ghostty
from dpty.screen.ghostty import ffi, lib
from dpty.screen.model import Screen
from dpty.screen.restore import leave, restore, text
from tests.support.xterm import assert_same

SIZE = (20, 6)
SCROLL = "\r\n" * 8
CASES = {
    "blank rows under the cursor": "a\r\n\r\n\r\n",
    "cursor above the text": "a\r\nb\r\nc\x1b[1;2H",
    "soft wraps": "x" * 55 + "\r\n" + "y" * 20 + "\r\nz",
    "about to wrap": "\x1b[31m" + "x" * 20,
    "about to wrap after a wide character": "x" * 18 + "漢",
    "wide character at the edge": "x" * 19 + "漢字",
    "emoji and accents": "🇳🇴 🚀 e\u0301 end",
    "every attribute": "\x1b[1;3;4:3;5;7;9;53;91;48;2;1;2;3mall\x1b[m \x1b[2;8;38;5;200mmore",
    "row of colour alone": "\x1b[44m\x1b[K\x1b[m\r\nnext",
    "colour to the end of a row": "x\x1b[48;2;9;8;7m\x1b[K\x1b[m\r\nnext",
    "gap between styled words": "\x1b[43;4ma\x1b[5Cb\x1b[m",
    "coloured text that wraps": "\x1b[42m" + "x" * 25 + "\x1b[m",
    "wrapped row erased": "x" * 45 + "\x1b[2;1H\x1b[20X\x1b[4;1H",
    "link": "see \x1b]8;;https://example.com/a\x1b\\this\x1b]8;;\x1b\\ page",
    "links side by side, one long": f"\x1b]8;;http://h/{'a' * 1500}\x07ab\x1b]8;;http://h/b\x07cd\x1b]8;;\x07",
    "link left open": "\x1b]8;;https://example.com/a\x1b\\this",
    "alternate screen": "shell" + SCROLL + "$ \x1b[?1049h\x1b[2;2Hvim",
    "old alternate screen": "shell\r\n\x1b7\x1b[?47h\x1b[Hless",
    "margins and origin": "\x1b[2;5r\x1b[?6h\x1b[2;3Hx",
    "saved cursor": "\x1b[3;4H\x1b[35m\x1b7\x1b[m\x1b[H",
    "line drawing": "\x1b(0lqk",
    "tab stops": "\x1b[3g\x1b[5G\x1bH\r",
    "input modes": "\x1b[?1;2004;1004;1000;1006h\x1b=\x1b[>4;1m\x1b[>5u\x1b[4h\x1b[?7;25l",
    "last mouse mode wins": "\x1b[?1003h\x1b[?1000h",
    "mouse turned off by another mode": "\x1b[?1000h\x1b[?1002h\x1b[?1002l",
    "keyboard stack on each screen": "\x1b[>1u\x1b[?1049h\x1b[>3u\x1b[>7u",
    "cursor shape": "\x1b[5 q",
    "title": "\x1b]0;héllo\x07",
    "title pushed": "\x1b]2;shell\x07\x1b[22;0t\x1b]2;vim\x07",
    "title popped": "\x1b]2;shell\x07\x1b[22;2t\x1b]2;vim\x07\x1b[23;2t",
    "full reset": "\x1b[?2004h\x1b[>4;2m\x1b[3 qx\x1bcy",
    "soft reset": "\x1b[3;3H\x1b7\x1b[?1h\x1b[?7;25l\x1b[4h\x1b=\x1b[2;5r\x1b[?6h\x1b[3 q\x1b[31m\x1b(0x\x1b[!pq",
    "soft reset when about to wrap": "\x1b[31m" + "x" * 20 + "\x1b[!p",
    "synchronized update left open": "\x1b[?2026hx",
}
# What the program might do next; it shows up state that the screen alone does not.
AFTERWARDS = ["", "Zq\tZ", "\x1b[<u\x1b[23;0t", "\x1b8Zq", "\x1b[?1049lZ"]


def restored(data, size=SIZE, scrollback=10_000):
    screen = Screen(*size, scrollback)
    screen.feed(data)
    return b"".join(restore(screen))


@pytest.mark.parametrize("scrolled", [False, True], ids=["on screen", "in scrollback"])
@pytest.mark.parametrize("name", CASES)
def test_restored_terminal_equals_live(xterm, name, scrolled):
    data = (CASES[name] + SCROLL * scrolled).encode()
    # xterm.js alone lets a saved cursor scroll away with the text.
    for more in AFTERWARDS[: 3 if scrolled and name.startswith(("saved cursor", "soft reset")) else None]:
        assert_same(xterm(SIZE, restored(data), more.encode()), xterm(SIZE, data, more.encode()))


@pytest.mark.parametrize("pending", ["", "\x1b[3"], ids=["between sequences", "inside one"])
@pytest.mark.parametrize(
    ("before", "after"),
    [("\x1b[?1049h\x1b[H", ""), ("\x1b[?1049h\x1b[H", "\x1b[?1049l"), ("", "\x1b[?7l")],
    ids=["alternate screen", "hidden alternate screen", "autowrap off"],
)
def test_narrowing_through_a_wide_character_keeps_the_screen(xterm, before, after, pending):
    screen = Screen(*SIZE, 100)
    screen.feed(f"kept{SCROLL}{before}{'漢' * 8}\r\nx{after}{pending}".encode())
    screen.resize(11, 6)
    screen.feed(b"1mR" if pending else b"R")
    state = xterm((11, 6), b"".join(restore(screen)))
    assert state["main"][0]["text"] == "kept"
    shown = text(screen).split()
    assert shown == (["R"] if "1049l" in after else ["漢" * 5, "xR"] if before else ["漢" * 5, "漢" * 3, "xR"])


@pytest.mark.parametrize("then", ["\r\x1b[Kab\r\nend", "\x1b[L\x1b[4Hend"], ids=["erased", "pushed down"])
def test_rows_keep_their_places_once_a_wrapped_wide_character_has_gone(xterm, then):
    data = ("x" * 19 + "漢" + then).encode()
    rows = [[line["text"].rstrip() for line in xterm(SIZE, sent)["main"]] for sent in (restored(data), data)]
    assert rows[0] == rows[1]


def test_rows_scrolled_off_the_alternate_screen_are_not_restored():
    assert b"gone" not in restored(b"\x1b[44m\x1b[?1049hgone\x1b[22Jshown")


def test_a_joined_emoji_is_one_wide_cell():
    assert "🇳🇴👍🏽👩‍👩‍👧".encode() in (sent := restored("🇳🇴👍🏽👩‍👩‍👧".encode()))
    assert b"\x1b[1;7H" in sent


def test_soft_wraps_stay_soft(xterm):
    data = ("x" * 55 + "\r\n\x1b[41m" + "y" * 30 + "\x1b[m\r\n").encode() * 3
    wraps = [[line["wrapped"] for line in xterm(SIZE, sent)["main"]] for sent in (restored(data), data)]
    assert wraps[0] == wraps[1]


def test_attach_at_any_byte_of_the_stream(xterm):
    data = "a漢\x1b[1;31mb\x1b]2;title\x07\x1b[?2004h\x1b[>4;1m\x1b[22;0t\x1b[4 q\x1b[?1049hc".encode()
    live = xterm(SIZE, data)
    for cut in range(len(data)):
        assert_same(xterm(SIZE, restored(data[:cut]), data[cut:]), live)
        screen = Screen(*SIZE, 100)
        screen.feed(data[:cut])
        screen.feed(data[cut:])
        assert b"".join(restore(screen)) == restored(data)


@pytest.mark.parametrize("seed", range(60))
def test_random_drawing(xterm, seed):
    chance = random.Random(seed)
    moves = [
        lambda: "word " * chance.randint(1, 9),
        lambda: "\r\n" * chance.randint(1, 3),
        lambda: "\r\n\r漢字" * chance.randint(1, 3) + "\r\n",
        lambda: f"\x1b[{chance.choice(['', '1', '4', '7', '32', '44', '38;5;99', '48;2;4;5;6', '0', '0'])}m",
        lambda: f"\x1b[{chance.randint(1, 6)}C",
        lambda: "\r\n\x1b[K\r\n",
        lambda: f"\x1b]8;;http://h/{chance.randint(1, 3)}\x07link\x1b]8;;\x07",
    ]
    # Terminals differ on whether a row that scrolls in takes the pen's colour, so scroll with a plain one.
    drawing = "".join(chance.choice(moves)() for _ in range(200)).replace("\r\n\x1b[K\r\n", "\x1b[K\r\n")
    data = re.sub("\r\n", "\x1b[m\r\n", drawing).encode()
    assert_same(xterm((300, 6), restored(data, (300, 6))), xterm((300, 6), data))


def test_scrollback_is_as_long_as_configured(xterm):
    data = b"".join(b"%d\r\n" % number for number in range(30_000))
    lines = [line["text"] for line in xterm((80, 24), restored(data, (80, 24)))["main"]]
    assert lines == [*map(str, range(30_000 - 10_023, 30_000)), ""]


@pytest.mark.parametrize("words", [0, 10, 60], ids=["plain", "colourful", "every word its own colour"])
def test_a_flood_keeps_the_whole_scrollback(words):
    screen, chance = Screen(130, 24, 2000), random.Random(1)
    for first in range(0, 30_000, 5000):
        styled = (
            b"".join(b"\x1b[38;2;%d;%d;1mw " % tuple(chance.randbytes(2)) for _ in range(words)) for _ in range(5000)
        )
        screen.feed(b"".join(b"%d %s\r\n" % pair for pair in enumerate(styled, first + 1_000_000)))
    screen.compress()
    assert [int(line.split()[0]) for line in text(screen, scrollback=True).splitlines()] == [
        *range(1_027_977, 1_030_000)
    ]


def test_restore_replays_no_query_clipboard_write_or_notification(xterm):
    data = b"\x1b[c\x1b[6n\x1b]11;?\x07\x1b]52;c;aGk=\x07\x1b]9;hello\x07\x1b]777;notify;a;b\x07\x07\x1b[?2026hx"
    assert xterm(SIZE, data)["effects"]
    state = xterm(SIZE, restored(data))
    assert (state["replies"], state["effects"], state["synchronized"]) == ("", [], False)


def test_only_colours_and_modes_that_the_program_set_are_replayed():
    assert not re.search(rb"rgb:|\x1b\[\?", restored(b"\x1b[31mx"))
    screen = Screen(*SIZE, 0)
    screen.feed(b"\x1b]11;#000000\x07\x1b]4;3;#010203\x07\x1b[?2027h")
    replayed = b"".join(restore(screen))
    assert re.findall(rb"\]([\d;]+rgb:[\w/]+)", replayed) == [b"11;rgb:00/00/00", b"4;3;rgb:01/02/03"]
    assert b"\x1b[?2027h" in replayed
    assert re.findall(rb"\](1\d\d)", leave(screen)) == [b"111", b"104"]


@pytest.mark.parametrize("name", CASES)
def test_leaving_undoes_every_mode(xterm, name):
    screen = Screen(*SIZE, 100)
    screen.feed(CASES[name].encode())
    left, fresh = xterm(SIZE, CASES[name].encode(), leave(screen), b"q"), xterm(SIZE, b"q")
    for part in ("active", "pen", "modes", "synchronized"):
        assert left[part] == fresh[part]
    assert [line["text"] for line in left["main"] if line["text"]][-1] == "q"


def test_cell_layout_is_the_one_libghostty_declares():
    bits = json.loads(ffi.string(lib.ghostty_type_json()))["types"]["GhosttyCell"]["bits"]
    assert [bits[name]["lsb"] for name in ("content_tag", "content", "style_id", "wide", "hyperlink")] == [
        0,
        ghostty.CONTENT_SHIFT,
        ghostty.STYLE_SHIFT,
        ghostty.WIDE_SHIFT,
        ghostty.LINK_SHIFT,
    ]
