"""The short cuts that make a search quick give what the long way does, and each line gets its true time."""

import functools
import random
import re
import sys
from types import SimpleNamespace

import pytest

from dpty.api import sieve, stamping
from dpty.api.clock import Clock
from dpty.api.text import Manner, as_shown
from dpty.screen import invisible, simple
from dpty.screen.plain import PlainText
from dpty.screen.sequences import RESET_EVERYTHING
from dpty.store import journal, times
from dpty.system.folder import Folder
from tests.test_readers import random_steps, seeded

EPOCH = 1_800_000_000
ORDINARY = ["word", "a b", " ", "\x1b[1;31m", "\x1b[0m", "\x1b[38:5:9m", "w" * 45, "é", "漢字", "✓", "🎉", "42"]
AWKWARD = [
    "\t",
    "\t",
    "\r",
    "\n",
    "\x1b[K",
    "\b",
    "e\u0301",
    "\u200b",
    "\x1b[>4m",
    "\x7f",
    "\udcc3\x1b[m\udca9",
    "\x85",
]
MODES = ["\x1b[?7l", "\x1b(0", "\x1b)0\x0e", "\x1b[4h", "\x1b[H\x1b[2J\x1b[1;5r", "\x1b[?69h\x1b[2;9s", "\x1b[?1049h"]
MODES += ["\x1b[1$}", "\x1b]0;", "\x1b[?2027l", "\x1b[20h", "\x1b[4G\x1bH"]


def mixed_steps(chance):
    """Long runs of simple lines, among output of every other kind."""
    for step in random_steps(chance, rewrites=True):
        yield step
        mode = chance.choice(MODES) if chance.random() < 0.2 else ""
        words = ORDINARY * chance.choice([1, 50, 50]) + chance.sample(AWKWARD, chance.randint(0, 2))
        ending = chance.choice(["\r\n", "\r\n", "\r\r\n"])
        lines = ("".join(chance.choices(words, k=chance.randint(0, 5))) + ending for _ in range(chance.randint(0, 150)))
        yield (mode + "".join(lines) + ("\x1bc" if mode else "")).encode(errors="surrogateescape")


def write_steps(writer, chance, steps):
    second = EPOCH
    for step in steps:
        if isinstance(step, dict):
            writer.mark(**step)
            continue
        cuts = sorted(chance.choices(range(len(step) + 1), k=chance.choice([0, 1, 10])))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            writer.append(step[start:end], second := second + chance.randint(0, 1))
    writer.close()


def writer_in(tmp_path, size=(40, 10), cap=10**8):
    return journal.Writer(Folder(str(tmp_path)).child(journal.OUTPUT, create=True), cap, size)


def timed_runs(writer):
    status = SimpleNamespace(pipe=False, size=writer.size)
    files = SimpleNamespace(folder=Folder(f"{writer.folder.path}/.."), stored_status=lambda: status)
    pieces = stamping.stamped(files, journal.read(writer.folder), Clock(files), Manner())
    return [run for text, _ in pieces for run in stamping.runs(text)]


@seeded
def test_stamped_text_is_the_text_of_logs(tmp_path, monkeypatch, seed):
    chance, writer = random.Random(seed), writer_in(tmp_path)
    monkeypatch.setattr(stamping, "_PIECE", chance.choice([1, 100, 500]))
    write_steps(writer, chance, mixed_steps(chance))
    expected = b"".join(text for text, _ in as_shown(journal.read(writer.folder), writer.size, Manner()))
    assert b"".join(text for _, text in timed_runs(writer)).split(b"\n") == expected.split(b"\n")


@pytest.mark.parametrize("before", [b"", b"\x1b(B\x1b[m", RESET_EVERYTHING], ids=["nothing", "sgr0", "a restart"])
def test_a_flood_of_simple_lines_is_not_put_through_the_terminal(tmp_path, monkeypatch, before):
    from dpty.api.renderer import Renderer

    fed, feed, writer = [], Renderer.feed, writer_in(tmp_path)
    monkeypatch.setattr(Renderer, "feed", lambda self, data: fed.append(data) or feed(self, data))
    writer.append(before, EPOCH)
    for second in range(100):
        writer.append("ine\r\n\t\x1b[32m✓\x1b[m l".encode() * 1000, EPOCH + second)
    writer.close()
    assert b"".join(text for _, text in timed_runs(writer)).count("✓ line\n".encode()) == 99_999
    assert sum(map(len, fed)) < writer.end / 10


@pytest.mark.parametrize("before", [b"", b"\x1b(B"])
def test_every_ordinary_character_comes_out_as_it_went_in(before):
    characters = re.findall(f"[{simple.ORDINARY}]", "".join(map(chr, range(sys.maxunicode))))
    lines = "".join(f"{each}\r\nabcdef{each}{each} {each}\r\n" for each in characters).encode()
    plain = PlainText(7, 3)
    assert (plain.feed(before + lines) + plain.finish()).split(b"\n") == simple.text_of(lines, 7).split(b"\n")


@functools.cache
def members(ranges):
    return re.findall(f"[{ranges}]", "".join(map(chr, range(0x20000))))


@pytest.mark.parametrize("before", [b"", b"\x1b[?2027l"], ids=["joined", "apart"])
@seeded
def test_whatever_is_taken_for_simple_comes_out_of_a_terminal_the_same(seed, before):
    chance, taken = random.Random(seed), 0
    kinds = [members(each) for each in (simple.JOINING, invisible.CHARACTERS, simple.PICTURED, "क-्", "\u200d\ufe0f")]
    kinds += [[*"ab  \t\r漢é👩💻\0", "\x1b[0m", "\x1b(B", "\x1b[31m", "\x1b[3", "\u0301" * 70]] * 4
    for _ in range(200):
        words = [chance.choice(chance.choice(kinds)) for _ in range(chance.randint(1, 12))]
        line, cols = "".join([*words, "\r\n"]).encode(), chance.randint(2, 12)
        if (text := simple.text_of(line, cols)) is not None:
            plain = PlainText(cols, 3)
            assert plain.feed(before + line + b"end") + plain.finish() == text + b"end", (cols, words)
            taken += 1
    assert taken > 20


@pytest.mark.parametrize(
    "line", ["⚠️ 👩‍💻 🇫🇷 👍🏽", "निर्दिष्ट संसाधन", "\u200fשָׁלוֹם\u200e", "สวัสดี", "\x1b[1mok\x1b(B\x1b[m"]
)
def test_emoji_scripts_and_marks_of_direction_need_no_terminal(line):
    assert simple.text_of(f"{line}\r\n".encode(), 80) == re.sub(r"\x1b(\(B|\[1?m)", "", f"{line}\n").encode()


@seeded
def test_each_line_has_the_second_in_which_it_took_its_last_form(tmp_path, seed):
    chance, writer, expected = random.Random(seed), writer_in(tmp_path), []
    for second in range(EPOCH, EPOCH + 400, 4):
        lines = [chance.choice(["same", f"at {second}", "w" * 100]) for _ in range(chance.choice([1, 1, 3, 30]))]
        kind = chance.choice(["plain"] * 6 + ["progress", "late newline", "late ending", "clear", "editor"])
        before = {"progress": "1%", "late ending": lines[0][:2]}.get(kind, "")
        writer.append(before.encode(), second - 1)
        lead = {"progress": "\r\x1b[K", "clear": "\x1b[H\x1b[2J", "editor": "\x1b[?1049h\x1b[?1049l"}.get(kind, "")
        text = (lead + "\r\n".join(lines))[2 * (kind == "late ending") :]
        writer.append(text.encode(), second)
        writer.append(b"\r\n", second + 2 * (kind == "late newline"))
        expected += [(second, line) for line in lines]
    writer.close()
    assert [(second, line) for second, text in timed_runs(writer) for line in text.decode().splitlines()] == expected


@pytest.mark.parametrize("cap", [4096, 50_000])
def test_times_stay_within_the_cap(tmp_path, cap):
    writer = writer_in(tmp_path, cap=cap)
    for second in range(cap // 10):
        writer.append(b"%d\r\n" % second, EPOCH + second)
    writer.close()
    assert sum(path.stat().st_size for path in (tmp_path / "journal").iterdir()) <= cap
    found = timed_runs(writer)[1:]  # the first may have lost its start
    assert len(found) > cap / 60
    assert all(int(text) == second - EPOCH for second, text in found)


def test_times_that_a_power_cut_tore_or_orphaned_say_nothing_false(tmp_path):
    writer = writer_in(tmp_path)
    for second, line in enumerate([b"kept\r\n", b"lost\r\n", b"lost\r\n"]):
        writer.append(line, EPOCH + second)
    writer.close()
    (tmp_path / "journal" / journal.file_name(0)).write_bytes(b"kept\r\n")
    with open(tmp_path / "journal" / journal.file_name(0, times.SUFFIX), "ab") as file:
        file.write(bytes(21))
    writer = writer_in(tmp_path)
    writer.append(b"one\r\ntwo\r\nthree\r\n", EPOCH + 60)
    writer.close()
    assert timed_runs(writer) == [(EPOCH, b"kept\n"), (EPOCH + 60, b"one\ntwo\nthree\n")]


@seeded
def test_the_sieve_picks_the_lines_that_the_pattern_matches(seed):
    chance = random.Random(seed)
    atoms = [
        "ab",
        "k",
        "S",
        "i",
        "é",
        "b?",
        "(ab|k)",
        "(?:ab)*",
        "(?:ks)+",
        "|",
        "^",
        "$",
        r"\s",
        "[^a]",
        "(?i:a)",
        "(?!b)",
    ]
    for _ in range(40):
        letters = chance.choice(["abkKsSi ", "abkKsSiéÉſİı\u212a "])
        lines = ["".join(chance.choices(letters, k=chance.randint(0, 8))) for _ in range(60)]
        regex = "".join(chance.choices(atoms, k=chance.randint(0, 3)))
        pattern = sieve.compile_pattern(regex, ignore_case=chance.random() < 0.5, fixed=False)
        context, text = chance.randint(0, 2), "\n".join([*lines, ""]).encode()
        cuts, picker = sorted(chance.choices(range(len(text)), k=5)), sieve.Sieve(pattern, context, 0)
        picked = [
            each for cut in zip([0, *cuts], [*cuts, None], strict=True) for each in picker.feed(0, text[slice(*cut)])
        ]
        hits = [at for at, line in enumerate(lines) if pattern.search(line)]
        near = [at for at in range(60) if any(abs(at - hit) <= context for hit in hits)]
        assert b"".join(text for _, _, text in picked).decode() == "".join(lines[at] + "\n" for at in near), pattern
        breaks = sum(at - 1 not in near for at in near) if context else 0
        assert [kind for _, kind, _ in picked].count(sieve.BREAK) == breaks
