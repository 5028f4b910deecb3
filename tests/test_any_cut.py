"""Whatever a program prints, its text is the same wherever the output was cut, and by whichever way it is made."""

import contextlib
import random

import pytest

from dpty.api import stamping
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
