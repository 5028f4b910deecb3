"""A model that skips what a flood wipes out must end up just as one that is shown every byte."""

import itertools
import os
import random
import re
from pathlib import Path

import pytest

from dpty import limits
from dpty.keeper import lag
from dpty.screen import skim, traits
from dpty.screen.careful import CarefulScreen
from dpty.screen.restore import restore, text
from dpty.store import journal
from dpty.system.folder import Folder
from tests.support.driver import python, until

RECORDINGS = os.environ.get("DPTY_TEST_RECORDINGS")
SEEDS = int(os.environ.get("DPTY_TEST_SEEDS", 120))
WORDS = [
    "m",
    "z",
    "mmm",
    "item",
    "x" * 17,
    " ",
    "\t",
    "\b",
    "界",
    "e\u0301",
    "\u0301",
    "❤\ufe0f",
    "👩\u200d💻",
    "━━",
    "का",
]
PENS = ["0", "", "1", "22", "7", "27", "4:3", "24", "31", "39", "44", "49", "0;32", "38;5;0", "48;2;3;251;7", "58:5:9"]
SWITCHES = ["\x1b[?25l", "\x1b[?25h", "\x1b[?2026h", "\x1b[?2026l", "\x1b(B", "\x1b[3J", "\x1bM", "\r", "\n", "\a"]
OTHERS = [
    *(f"\x1b[?{mode}{value}" for mode in (6, 7, 45, 69, 1045, 1049, 47, 2027, 2004) for value in "hl"),
    *("\x1b[4h", "\x1b[4l", "\x1b[20h", "\x1b[2;5r", "\x1b[r", "\x1b[3;12s", "\x1b7", "\x1b8", "\x1b(0", "\x1b)0\x0e"),
    *("\x0f", "\x1b[3g", "\x1b[6n", "\x1b[c", "\x1b]2;him\a", "\x1b]8;;http://m\x1b\\", "\x1b]8;;\x1b\\", "\x1b[>4;2m"),
    *("\x1b]133;A\a$ ", "\x1b]133;B\a", "\x1b]133;C\a", '\x1b[1"q', "\x1b[22J", "\x1b[3", "\x1b]2;", "\udce7", "\x1bc"),
]


def words(chance, most, pens=PENS):
    return "".join(
        f"\x1b[{chance.choice(pens)}m" if chance.random() < 0.3 else chance.choice(WORDS)
        for _ in range(chance.randint(0, most))
    )


def scribble(chance, cols, rows):
    return chance.choice(
        [
            f"\x1b[{chance.randint(0, rows)};{chance.randint(0, cols)}H",
            f"\x1b[{chance.choice(['', 0, 1, 2, rows])}{chance.choice('@ABCDEFGJKLMPSTX`d')}",
            chance.choice(SWITCHES),
            words(chance, 3),
        ]
    )


def frame(chance, cols, rows):
    lines = [f"\x1b[{row};1H{words(chance, 3)}\x1b[0m\x1b[K" for row in range(1, rows)]
    return "".join(lines)


KINDS = {
    "logs": lambda chance, cols, rows: words(chance, 9) + "\r\n",
    "logs that never reset the pen": lambda chance, cols, rows: words(chance, 9, PENS[2:12]) + "\r\n",
    "logs over a status": lambda chance, cols, rows: f"\x1b[2A\x1b[J{words(chance, 5)}\r\n\r\n{words(chance, 2)}\r\n",
    "a status alone": lambda chance, cols, rows: f"\x1b[2F\x1b[K{words(chance, 1)}\r\n\x1b[K{words(chance, 1)}\r\n",
    "a progress bar": lambda chance, cols, rows: f"\r{words(chance, 1)}\x1b[m\x1b[K",
    "frames": frame,
    "cleared frames": lambda chance, cols, rows: "\x1b[m\x1b[H\x1b[2J\x1b[3J" + (words(chance, 9) + "\r\n") * rows,
    "scribbles": scribble,
}


def flood(chance, size):
    """A few kinds in turn, with now and then something that the rest may or may not wipe out."""
    parts = []
    for _ in range(chance.randint(1, 3)):
        parts += chance.choices(OTHERS, k=chance.randint(0, 4))
        kind, oddness = chance.choice([*KINDS.values()]), chance.choice([0, 0, 0.002, 0.02])
        units = [kind(chance, *size) for _ in range(60)]
        for unit in chance.choices(units, k=chance.randint(5_000, 30_000) * len(units) // len("".join(units))):
            parts += [unit, scribble(chance, *size)] if chance.random() < oddness else [unit]
    return "".join(parts).encode(errors="surrogateescape")


class Counting(CarefulScreen):
    shown = 0

    def feed(self, data):
        self.shown += len(data)
        return super().feed(data)


def scanned(batch, chance):
    """In pieces, as the relay reads it."""
    scan, cuts = skim.Scan(), sorted(chance.choices(range(len(batch)), k=8))
    for start, end in itertools.pairwise([0, *cuts, len(batch)]):
        scan.add(batch[start:end])
    return scan


def share_skipped(folder, chance, data, size, lines, *, batch, known=traits.UNKNOWN):
    """Checks the two models against each other, as they are and after being resized."""
    written = journal.Writer(Folder(str(folder), create=True), 64 * limits.MIB, size)
    behind, lazy, exact = lag.Lag(written), *(Counting(*size, lines, known) for _ in range(2))
    unread = chance.choice([0, 0, 3 * batch])
    while piece := data[written.end : written.end + chance.randint(batch // 2, batch)]:
        written.append(piece)
        scan = None if unread or chance.random() < 0.2 else scanned(piece, chance)
        assert behind.show(lazy, piece, unread, may_skim=True, scan=scan) == exact.feed(piece) or unread
    behind.show(lazy, b"", 0, may_skim=False, scan=None)
    written.close()
    assert b"".join(restore(lazy)) == b"".join(restore(exact))
    assert lazy.signals == exact.signals
    for screen in (lazy, exact):
        screen.resize(size[0] + 7, size[1])
    assert text(lazy, ansi=True) == text(exact, ansi=True)
    return 1 - lazy.shown / exact.shown


@pytest.fixture
def in_miniature(monkeypatch):
    """Many short floods try more cases than a few long ones, and with no margin the proofs must be tight."""
    monkeypatch.setattr(lag, "_LARGE_BYTES", 64)
    monkeypatch.setattr(lag, "_FLOOD_BYTES", 0)
    monkeypatch.setattr(lag, "_PATIENCE", 0)
    monkeypatch.setattr(lag, "_TRIAL_BYTES", 4000)
    monkeypatch.setattr(lag, "_MOST_BYTES", 12_000)
    monkeypatch.setattr(skim, "_LEAST_TAIL_BYTES", 64)
    monkeypatch.setattr(limits, "ROWS", 0)


def test_random_floods_are_restored_exactly(tmp_path, in_miniature):
    shares = []
    for seed in [*range(SEEDS), 1915]:  # the last has links, which can hang a copy of the screen
        print("seed", seed)
        chance = random.Random(seed)
        size, lines = (chance.randint(20, 60), chance.randint(3, 9)), chance.choice([0, 5, 50])
        known = traits.Traits(joins=chance.choice([(), ("selectors",), (traits.NARROW_VOWELS,), traits.EVERY_KIND]))
        data = flood(chance, size)
        shares.append(share_skipped(tmp_path / str(seed), chance, data, size, lines, batch=400, known=known))
    assert sum(share > 0.4 for share in shares) > SEEDS // 3


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "scribbles"])
def test_most_of_a_long_flood_is_skipped(tmp_path, kind):
    chance = random.Random(kind)
    data = "".join(KINDS[kind](chance, 80, 24) for _ in range(200)).encode()
    assert share_skipped(tmp_path, chance, data * (4_000_000 // len(data)), (80, 24), 2000, batch=128 * 1024) > 0.6


@pytest.mark.parametrize(
    ("once", "is_skipped"),
    [
        ("\x1b[24;75Hm", True),
        ("\x1b[?25l", True),
        ("\x1b[24;30Hm", False),
        ("\x1b[24;30H\x1b[41m\x1b[K", False),
        ("\x1b[24H\n", False),
        ("\x1b[24H\x1b[P", False),
    ],
    ids=["drawn over", "a switch", "a letter", "a colour", "a scroll", "a shift"],
)
def test_what_later_frames_leave_alone_is_kept(tmp_path, once, is_skipped):
    frames = ("".join(f"\x1b[{row};1H\x1b[0;3{row % 8}mrow\x1b[K" for row in range(1, 24)) + "\x1b[24;70H\x1b[K") * 2500
    data = f"\x1b[24Hfoot{frames}{once}{frames}".encode()
    assert (share_skipped(tmp_path, random.Random(0), data, (80, 24), 100, batch=128 * 1024) > 0) == is_skipped


def test_logs_are_skipped_though_a_clear_follows_them(tmp_path):
    data = b"\x1b[32mline\x1b[m\r\n" * 200_000 + b"\x1b[H\x1b[2J$ "
    assert share_skipped(tmp_path, random.Random(0), data, (80, 24), 2000, batch=128 * 1024) > 0.6


def test_a_flood_with_no_shortcut_is_not_left_for_a_query_to_wait_on(tmp_path):
    written = journal.Writer(Folder(str(tmp_path), create=True), 64 * limits.MIB, (80, 24))
    behind, screen, lags = lag.Lag(written), CarefulScreen(80, 24, 100), []
    for _ in range(60):
        written.append(batch := b"\x1b[24Hscrolls, and jumps\n" * 5000)
        behind.show(screen, batch, 0, may_skim=True, scan=None)
        lags.append(behind.size)
    written.close()
    assert 0 < max(lags) < limits.MIB


def test_a_model_that_is_asked_often_mostly_keeps_up(tmp_path):
    written = journal.Writer(Folder(str(tmp_path), create=True), 64 * limits.MIB, (80, 24))
    behind, screen, lagged = lag.Lag(written), CarefulScreen(80, 24, 100), []
    for count in range(1, 200):
        written.append(batch := b"\x1b[Ha frame\x1b[K" * 8000)
        behind.show(screen, batch, 0, may_skim=True, scan=None)
        lagged.append(bool(behind.size))
        if count % 10 == 0:
            behind.show(screen, b"", 0, may_skim=False, scan=None)
    written.close()
    assert 0 < sum(lagged) < len(lagged) / 4


@pytest.mark.parametrize("query", [b"\x1b[6n", b"\x1b[?25$p", b"\x1b]11;?\a", b"\x1b[" + b"0" * 80 + b"5n"])
def test_a_query_is_found_wherever_it_is_cut(query):
    data = b"\x1b[1mtext" + query + b"more\x1b[m"
    for first, second in itertools.combinations(range(len(data)), 2):
        skimmed, scan = skim.Skim(CarefulScreen(80, 24, 0), None), skim.Scan()
        scan.add(data[first:second])
        scan.add(data[second:])
        assert not (skimmed.take(data[:first]) and skimmed.take(data[first:], scan))


def test_cells_that_were_only_moved_are_not_taken_to_be_drawn_over():
    screen = CarefulScreen(80, 24, 100)
    screen.feed(b"kept")
    for drawing, is_drawn_over in ((b"\x1b[70Gx\r", True), (b"\r\x1b[P", False)):
        draft = skim.Draft(screen)
        draft.sketch(drawing)
        assert bool(draft.stand_in(b"\x1b[0m", b"\x1b[70G\x1b[K")) == is_drawn_over


def test_a_query_in_a_detached_flood_is_answered(dpty):
    program = r"""
import os, tty
tty.setraw(0)
lines = b"".join(b"\x1b[32m%070d\r\n" % number for number in range(100_000))
with open(1, "wb") as out:
    out.write(lines + b"abc\x1b[6n\r\n" + lines + b"end")
with open("answer", "wb") as answer:
    answer.write(os.read(0, 100))
os.read(0, 1)
"""
    session = dpty.new(*python(program), options=["--size", "80x24"])
    until(lambda: (dpty.project / "answer").exists() and (dpty.project / "answer").read_bytes() == b"\x1b[24;4R")
    wanted = [*(f"{number:070}" for number in range(90_000, 100_000)), "end"]
    until(lambda: dpty("screen", session, "--scrollback").split()[-10_001:] == wanted)


def test_the_screen_is_right_after_an_attached_flood_of_redraws(dpty):
    rows = "".join(f"\x1b[{row};1H\x1b[38;5;{row}mrow {row}\x1b[m\x1b[K" for row in range(2, 24))
    (dpty.project / "flood").write_text(f"kept{rows * 8000}\x1b[24Hend")
    dpty.terminal("new", "-n", "flood", "sh", "-c", "cat flood; exec cat").expect("end")
    assert dpty("screen", "flood", "--scrollback").splitlines() == [
        "kept",
        *(f"row {row}" for row in range(2, 24)),
        "end",
    ]
    assert dpty.info("flood")["problem"] is None


if RECORDINGS:

    @pytest.mark.parametrize("path", sorted(Path(RECORDINGS).glob("*.raw")), ids=lambda path: path.name)
    def test_recordings_are_restored_exactly(tmp_path, in_miniature, monkeypatch, path):
        """Agents set much else as they draw, so each is also tried as a flood of one stretch of its drawing."""
        monkeypatch.setattr(lag, "_MOST_BYTES", 400_000)
        monkeypatch.setattr(lag, "_TRIAL_BYTES", 100_000)
        size, data = tuple(map(int, path.suffixes[-2][1:].split("x"))), path.read_bytes()
        share_skipped(tmp_path / "whole", random.Random(0), data, size, 100, batch=4096)
        drawing, shares = re.sub(rb"\x1b\][^\a\x1b]*(?:\a|\x1b\\)|\x1b\[[\d;]*r", b"", data), []
        for seed in range(4):
            chance = random.Random(seed)
            at = drawing.index(b"\x1b", chance.randrange(len(drawing) // 2))
            looped = drawing[:at] + drawing[at : drawing.index(b"\x1b", at + 10_000)] * 120
            shares.append(share_skipped(tmp_path / str(seed), chance, looped, size, 100, batch=4096))
        assert max(shares) > 0.3
