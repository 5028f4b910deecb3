"""Whatever a program prints, its text is the same wherever the output was cut, and by whichever way it is made."""

import contextlib
import random

import pytest

from dpty.api import stamping
from dpty.screen.ghostty import Terminal
from dpty.screen.plain import PlainText
from tests.test_readers import seeded

SIZE = (12, 5)
TEXT = ["a", "word ", "x" * 13, "y" * 30, " ", " " * 14, "漢", "漢字漢字漢字漢", "é", "e\u0301", "\u200b", "👩‍💻"]
TEXT += ["\r\n"] * 8 + ["\r\n" * 4, "\r", "\n", "\t", "\b", "simple line\r\n" * 12, "a line that wraps\r\n" * 9]
SEQUENCES = {
    "erasing": "[K [1K [2K [J [1J [2J [3J [H\x1b[J [3X [2P [2@ [?2J [22J [?K",
    "moving": "[H [2;3H [5;1H [A [2A [B [3C [20C [2D [3G [F [E [3d 7 8 [s [u M D E",
    "scrolling": "[S [2S [T [L [2M [3b",
    "regions": "[r [1;3r [1;4r [2;5r [2;4r [3r",
    "screens": "[?1049h [?1049l [?47h [?47l [?1047h [?1047l [?25;1049h [?1049;25l [?1048h",
    "modes": "[?7l [?7h [4h [4l [?6h [?6l [20h (0 (B [?45h [?1045h c [!p #8 H [3g [44m [m [?2027l [?3h [?40h [1$} [0$}",
    "margins": "[?69h [2;9s [?69l [1;8s",
    "strings": "]0;t\a ]0; \\ P1$r ]8;;u\x1b\\ ]133;A\a ]133;C\a [3 _Gx",
}


def random_output(chance):
    kinds = chance.sample(sorted(SEQUENCES), chance.randint(1, 3))
    sequences = chance.choices([f"\x1b{each}" for kind in kinds for each in SEQUENCES[kind].split(" ")], k=6)
    return [chance.choice(sequences if chance.random() < 0.25 else TEXT) for _ in range(chance.randint(5, 70))]


def redrawn_output(chance):
    """Mostly what has a quicker way when it comes in one piece: asides under a header, and pages between clears."""
    asides = [
        f"{save}{region}\x1b[{place}H{label}{restore}"
        for save, restore in (("\x1b7", "\x1b8"), ("\x1b[s", "\x1b[u"))
        for region in ("", "\x1b[2;5r", "\x1b[3;5r")
        for place in ("", "1;9", "2", "2;12", "5;1")
        for label in ("", "top\x1b[K", "\x1b[7m漢字", "\u200b", "twelve cells", "thirteen wide", "\x1b[2K\x1b[2Hx")
    ]
    clears = ["\x1b[H\x1b[2J", "\x1b[H\x1b[2J\x1b[3J", "\x1b[2J\x1b[3J\x1b[H", "\x1bc", "\x1b[H\x1b[J"]
    clears += ["\x1b[1;1H\x1b[0J", "\x1b[2J\x1b[0f", "\x1b[H", "\x1b[2J"]
    start, often = chance.choice([(["\x1b[2;5r\x1b[5H"], asides), (["\x1b[3;5r\x1b[5H"], asides), ([], clears)])
    often = chance.choices(often, k=3 if start else chance.randint(1, 2))
    simple = ["a\r\n", "word", " ", "\x1b[44m", "漢字漢字漢字漢\r\n", "\r\n", "twelve cells", "simple line\r\n" * 6]
    rare = [each for each in random_output(chance) if each != "\x1b[3b"]  # a repeat is undefined after a sequence
    return start + [chance.choice(each) for each in chance.choices([often, simple, rare], [6, 12, 2], k=80)]


def as_logs(pieces):
    plain = PlainText(*SIZE)
    return b"".join(map(plain.feed, pieces)) + plain.finish()


def as_grep(pieces):
    """Each piece is of another second."""
    with contextlib.closing(
        stamping.Stamper(SIZE, lambda at, data: [(at, data)], is_guarded=False, may_lag=True)
    ) as it:
        for second, piece in enumerate(pieces, 1):
            it.begin(piece, second)
        return b"".join(text for _, text in stamping.runs(it.call("finish")))


def texts(parts):
    data = "".join(parts).encode()
    cuttings = [data], [part.encode() for part in parts], [data[at : at + 1] for at in range(len(data))]
    return [way(pieces) for pieces in cuttings for way in (as_logs, as_grep)]


@seeded
def test_the_text_does_not_depend_on_the_cuts(seed):
    chance = random.Random(seed)
    for _ in range(8):
        assert len({*texts(parts := random_output(chance))}) == 1, parts


@seeded
def test_the_quicker_ways_give_the_same_text(seed):
    chance = random.Random(seed)
    for _ in range(8):
        pieces = [part.encode() for part in redrawn_output(chance)]
        assert as_logs([b"".join(pieces)]) == as_logs(pieces), pieces


@pytest.mark.parametrize(
    "each",
    [b"\x1b7\x1b[2;5r\x1b[Hdone: 3\x1b[K\x1b8a line\r\n", b"\x1b[H\x1b[2J\x1b[3Ja line\r\n"],
    ids=["an aside", "a clear"],
)
def test_the_screen_is_not_read_for_each(each, monkeypatch):
    reads, read = [], Terminal.format
    plain = PlainText(*SIZE)
    text = plain.feed(b"\r\n" + each * 10)
    monkeypatch.setattr(Terminal, "format", lambda *where, **how: reads.append(where) or read(*where, **how))
    text += plain.feed(each * 1000) + plain.finish()
    assert text.count(b"a line\n") == 1010
    assert len(reads) < 100


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([" \u200b", "y" * 30, "\r\n" * 5], " \u200b" + "y" * 30 + "\n" * 5),
        (
            ["1\r\n2\r\n3\r\n4\r\n5\r\n6\r\n", "\x1b[?25;1049h", "\x1b[Hvim", "\x1b[?1049;25l"],
            "1\n2\n3\n4\n5\n6\nvim\n",
        ),
        (["\x1b[3r", "\x1b[S", "y" * 30], "\n\n\n" + "y" * 30),
        (["1\r\n2\r\n3\r\n4\r\n5\r\n6\r\n", "\x1b]0;", "\x1b[2J"], "1\n2\n3\n4\n5\n6\n"),
    ],
    ids=["a mark on a space", "two modes at once", "scrolling from a header", "clearing inside a string"],
)
def test_cases_that_depend_on_where_the_screen_was_last_read(parts, expected):
    assert {*texts(parts)} == {expected.encode()}
