import random

import pytest

from dpty.screen.plain import PlainText

LINES = "".join(f"line {number}\n" for number in range(40))
CASES = {
    "colours": ("\x1b[31mred\x1b[m plain\n", "red plain\n"),
    "progress bar": ("1%\r50%\r100%\ndone\n", "100%\ndone\n"),
    "two progress bars": ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n", "a 2\nb 2\n"),
    "backspace": ("cax\bt\n", "cat\n"),
    "long line": ("x" * 500 + "\n" + "y " * 100 + "z\n", "x" * 500 + "\n" + "y " * 100 + "z\n"),
    "blank lines": ("\n\na\n" + "\n" * 20 + "b\n\n", "\n\na\n" + "\n" * 20 + "b\n\n"),
    "no last newline": ("a\n$ ls", "a\n$ ls"),
    "scrolling": (LINES, LINES),
    "clear": (LINES + "\x1b[H\x1b[2J\x1b[3Jafter\n", LINES + "after\n"),
    "node's clear": ("a\nb\n\x1b[1;1H\x1b[0Jafter\n", "a\nb\nafter\n"),
    "vite's clear": ("a\nb\n" + "\n" * 4 + "\x1b[1;1H\x1b[0Jafter\n", "a\nb\nafter\n"),
    "clear, then home": ("a\nb\nc\n\x1b[2J\x1b[3J\x1b[Hd\n\ne\n", "a\nb\nc\nd\n\ne\n"),
    "full-screen program": ("$ vim\n\x1b[?1049h\x1b[Hold\x1b[Hnew\x1b[?1049l$ ls\n", "$ vim\nnew\n$ ls\n"),
    "queries and clipboard": ("\x1b[6n\x1b]52;c;aGk=\x07\x1b]9;hi\x07\x07a\n", "a\n"),
    "wide text": ("漢字" * 30 + "\n", "漢字" * 30 + "\n"),
}


def convert(pieces, pause=False):
    plain = PlainText(21, 5)
    return b"".join(plain.feed(piece) + (plain.pause() if pause else b"") for piece in pieces) + plain.finish()


@pytest.mark.parametrize("name", CASES)
def test_reads_as_the_terminal_showed_it_for_any_split(name):
    output, expected = CASES[name]
    data = output.replace("\n", "\r\n").encode()
    for cut in range(len(data)):
        assert convert([data[:cut], data[cut:]]).decode() == expected, cut


@pytest.mark.parametrize("seed", range(30))
def test_pausing_neither_repeats_nor_skips(seed):
    chance = random.Random(seed)
    text = "".join(chance.choice(["", "same", "w" * chance.randint(1, 150)]) + "\n" for _ in range(200))
    data = text.replace("\n", "\r\n").encode()
    cuts = sorted(chance.sample(range(len(data)), 150))
    pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert convert(pieces, pause=True).decode() == text
