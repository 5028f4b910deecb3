"""A screen that is saved and loaded, any number of times, is the screen that it was."""

import random

import pytest

from dpty.screen import traits
from dpty.screen.model import Screen
from dpty.screen.restore import restore, text
from dpty.store import journal
from dpty.store import screen as saved
from dpty.system.folder import Folder
from tests.support.xterm import assert_same
from tests.test_restore import AFTERWARDS, CASES, SCROLL, SIZE
from tests.test_terminal_traits import EMOJI, SCRIPTS

RULES = [traits.EMOJI, traits.EVERY_KIND, (traits.NARROW_VOWELS, traits.NARROW_CONJUNCTS), ()]
MORE = {
    "scripts": "\r\n".join(SCRIPTS.values()),
    "joined emoji": EMOJI * 4,
    "clustering asked for": f"\x1b[?1049h\x1b[?2027h{SCRIPTS['Devanagari']}\x1b[16Gx",
    "colours": "\x1b]11;#102030\a\x1b]4;3;#010203\a\x1b]7;file://host/dir\a",
    "reports": "\x1b[?1004;2031;2048h\x1b[?1007l",
    "side margins": "\x1b[?69h\x1b[3;9s\x1b[2;4r\x1b[?6hwrapped inside",
    "title lost to a reset": "\x1b]2;shell\a\x1b[22;0t\x1bc",
    "unfinished sequence": "a\x1b]2;ti",
}


def reloaded(folder, screen):
    written = journal.Writer(folder.child(journal.OUTPUT, create=True), 1000, screen.size)
    saved.save(folder, screen, written, 10_000, 1 << 30)
    checkpoint = saved.parse(folder.read(saved.FILE))
    return saved.load(folder, checkpoint, screen.size, screen.scrollback_lines, screen.traits)[0]


def state(screen):
    terminal = screen.terminal
    widths = [
        terminal.width_at(x, terminal.history_rows + y) for y in range(terminal.rows) for x in range(terminal.cols)
    ]
    return b"".join(restore(screen)), text(screen, scrollback=True), terminal.cursor, widths, screen.widths.joins


def assert_survives(tmp_path, drawing, joins, afterwards=("",)):
    with Folder(str(tmp_path)) as folder:
        for more in afterwards:
            live = Screen(*SIZE, 10_000, traits.Traits(joins=joins))
            live.feed(drawing.encode())
            copy = reloaded(folder, reloaded(folder, reloaded(folder, live)))
            assert copy.feed(more.encode()) == live.feed(more.encode())
            assert state(copy) == state(live)


@pytest.mark.parametrize("name", CASES | MORE)
def test_a_checkpoint_is_exact(tmp_path, name):
    for joins in RULES:
        assert_survives(tmp_path, (CASES | MORE)[name], joins, AFTERWARDS)
        assert_survives(tmp_path, (CASES | MORE)[name] + SCROLL, joins)


@pytest.mark.parametrize("seed", range(40))
def test_any_drawing_looks_the_same_after_a_checkpoint_and_never_drifts(tmp_path, xterm, seed):
    """The first may turn an empty cell into a space, where only a character can make a row wrap."""
    chance = random.Random(seed)
    pieces = [*CASES.values(), *SCRIPTS.values(), EMOJI, SCROLL, "\x1b[?1049l", "\x1b[K", "\x1b[2A", "\x1b[9G"]
    live = Screen(*SIZE, 10_000, traits.Traits(joins=chance.choice(RULES)))
    live.feed("".join(chance.choices(pieces, k=8)).encode())
    with Folder(str(tmp_path)) as folder:
        once = reloaded(folder, live)
        assert state(reloaded(folder, reloaded(folder, once))) == state(once)
    assert (text(once, scrollback=True), once.terminal.cursor) == (text(live, scrollback=True), live.terminal.cursor)
    assert_same(*(xterm(SIZE, b"".join(restore(screen))) for screen in (once, live)))


def test_a_version_1_checkpoint_keeps_the_widths_that_it_was_drawn_with(tmp_path):
    header = '{"version": 1, "at": 0, "marks": 0, "size": [6, 2]}'
    (tmp_path / saved.FILE).write_text(f"{header}\nनिर्दिष्ट\r\nnext")  # seven cells unless it is clustered
    with Folder(str(tmp_path)) as folder:
        screen = saved.load(folder, saved.parse(folder.read(saved.FILE)), (6, 2), 100, traits.UNKNOWN)[0]
        assert text(screen) == "निर्दिष्ट\nnext\n"
