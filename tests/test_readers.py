"""Readers and followers: nothing skipped, nothing repeated."""

import json
import os
import random
import signal
import subprocess
import threading

import psutil
import pytest

from dpty.api.text import Manner, Place, as_shown
from dpty.store import journal
from dpty.store.journal import Entry
from dpty.system.folder import Folder
from tests.support.driver import python, until

seeded = pytest.mark.parametrize("seed", range(int(os.environ.get("DPTY_TEST_SEEDS", "25"))))
CRASH = "\x1b[1;2r\x1b[24;80Hक्ष\x1b[r\x1b[24;1H"


def shown(entries, size=(80, 24), **manner):
    return b"".join(text for text, _ in as_shown(entries, size, Manner(**manner))).decode()


def random_steps(chance, rewrites):
    """Output, sizes and restarts, as programs of many kinds make them."""
    cols, rows = 40, 10

    def line():
        words = [
            "same",
            f"<{chance.random():.6f}>",
            "漢字",
            "é\u200b",
            "👩‍💻",
            "\x1b[31mred\x1b[m",
            " " * 50,
            "w" * 90,
            "\t",
        ]
        return "".join(chance.choices(words, k=chance.randint(0, 3)))

    def lines(most):
        return "".join(line() + "\n" for _ in range(chance.randint(1, most)))

    def beside_a_prompt():
        body = "".join(f"\x1b[{rows - 2};1H\n{line()}\x1b[{rows};3H" for _ in range(chance.randint(1, 20)))
        return f"\x1b[H\x1b[2J\x1b[1;{rows - 2}r\x1b[{rows - 1};1H---\x1b[{rows};1H> {body}\x1b[r\x1b[{rows};1H\n"

    def under_a_header():
        body = "".join(f"{line()}.\n" for _ in range(chance.randint(1, 25)))
        clock = f"\x1b7\x1b[1;1Hhead {chance.random():.3f}\x1b8"
        return f"\x1b[H\x1b[2Jhead\x1b[2;{rows}r\x1b[2;1H{body}{clock}{body}\x1b7\x1b[r\x1b8"

    kinds = [
        lambda: lines(3),
        lambda: lines(30),
        lambda: "1%\r50%\r100%\n",
        lambda: "x" * chance.randint(1, 8000) + "\n",
        lambda: "a\nb\nc\n\x1b[2A\x1b[2B",
        lambda: "\x1b[H\x1b[2J\x1b[3J",
        lambda: f"\x1b[?1049h\x1b[H{lines(4)}\x1b[H{lines(4)}\x1b[?1049l",
        lambda: "\x1b]0;" + "t" * chance.choice([5, 100_000]) + "\a",
        beside_a_prompt,
        under_a_header,
    ]
    if rewrites:
        kinds += [lambda: f"\x1b[{chance.randint(1, 5)}A{lines(6)}"] * 3
    for _ in range(25):
        if (dice := chance.random()) < 0.1:
            cols, rows = chance.randint(20, 60), chance.randint(6, 14)
            yield {"size": (cols, rows)}
        elif dice < 0.15:
            yield b"cut short"
            yield {"restart": "why"}
        else:
            yield chance.choice(kinds)().replace("\n", "\r\n").encode()


class InProcess:
    """In place of the renderer's child, which would be started thousands of times."""

    def __init__(self, kind, *arguments):
        self._served = kind(*arguments)

    def call(self, method, *arguments):
        return getattr(self._served, method)(*arguments)

    def begin(self, *call):
        self._result = self.call(*call)

    def result(self):
        return self._result

    def close(self):
        pass


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("dpty.api.renderer.Child", InProcess)
    return Folder(str(tmp_path))


def poll_while_written(folder, chance, rewrites):
    """What a reader got, and what one reading of the whole gives."""
    writer, got, place = journal.Writer(folder, 10**8, (40, 10)), [], Place()

    def poll(is_running):
        nonlocal place
        manner = Manner(is_open_ended=is_running, place=place)
        for text, place in as_shown(journal.read(folder, place.offset), writer.size, manner):  # noqa: B007, B020
            got.append(text.decode())

    for step in random_steps(chance, rewrites):
        if isinstance(step, dict):
            poll("restart" not in step or chance.random() < 0.5)  # else it had ended, and is resumed
            writer.mark(**step)
            poll(True)
            continue
        cuts = sorted(chance.choices(range(len(step) + 1), k=chance.randint(0, 3)))
        for start, end in zip([0, *cuts], cuts, strict=False):
            writer.append(step[start:end])
            poll(True)
        writer.append(step[max(cuts, default=0) :])
    poll(False)
    poll(False)
    writer.close()
    return "".join(got), shown(journal.read(folder), writer.size)


@seeded
def test_successive_reads_joined_equal_one_logs(folder, seed):
    joined, whole = poll_while_written(folder, random.Random(seed), rewrites=False)
    assert joined.split("\n") == whole.split("\n")


@seeded
def test_a_reader_skips_no_line_that_was_rewritten_after_it_was_read(folder, seed):
    joined, whole = poll_while_written(folder, random.Random(seed), rewrites=True)
    assert {*map(str.strip, whole.split("\n"))} <= {*map(str.strip, joined.split("\n"))}


NUMBERED = [f"line {number}" for number in range(150)]
SCENES = {
    "lines below the cursor": (["a\nb\nc\n\x1b[2A", "\x1b[2Bd\n"], ["a", "b", "c", "d"]),
    "above a fixed prompt": (
        ["\x1b[1;23r\x1b[24;1H> ", *(f"\x1b[23;1H\n{line}\x1b[24;3H" for line in NUMBERED)],
        [*NUMBERED, ">"],
    ),
    "under a fixed header": (["head\x1b[2;24r\x1b[2;1H", *(f"{line}\n" for line in NUMBERED)], ["head", *NUMBERED]),
    "an unfinished line": (["x" * 400] * 20, ["x" * 8000]),
    "progress bars": (["a 0\nb 0\n\x1b[2Aa 1\nb 1\n", "\x1b[2Aa 2\nb 2\n", "\x1b[2Aa 3\nb 3\n"], ["a 3", "b 3"]),
}
ACTOR = """import json, os, sys
os.system('stty -echo')
for act in json.load(open('acts')): print(act, end='', flush=True); input()"""


def perform(dpty, acts):
    (dpty.project / "acts").write_text(json.dumps(acts))
    return dpty.new(*python(ACTOR))


@pytest.mark.parametrize("scene", SCENES)
def test_a_polling_reader_gets_each_line_once(dpty, scene):
    steps, expected = SCENES[scene]
    stride = -(-len(steps) // 5)
    acts = ["".join(steps[at : at + stride]) for at in range(0, len(steps), stride)]
    session, got = perform(dpty, acts), ""
    for act in acts:
        until(lambda act=act: dpty("logs", session, "--raw").replace("\r", "").endswith(act))
        got += dpty("logs", session, "--reader", "r")
        dpty("send", session)
    dpty.wait(session)
    got += dpty("logs", session, "--reader", "r") + dpty("logs", session, "--reader", "r")
    assert got == dpty("logs", session)
    assert [line for line in got.splitlines() if line] == expected


@pytest.mark.parametrize("scene", ["above a fixed prompt", "under a fixed header"])
def test_following_gives_each_line_once(scene):
    steps, expected = SCENES[scene]
    at, entries = 0, []
    for step in steps:
        entries.append(Entry(at=at, data=step.replace("\n", "\r\n").encode()))
        at += len(entries[-1].data)
    assert [line for line in shown(entries, is_watched=True).splitlines() if line] == expected


def test_a_place_whose_screen_is_damaged_goes_on_from_the_journal(dpty):
    session = perform(dpty, ["one\ntw", "o\n"])
    dpty.wait(session, "tw")
    assert dpty("logs", session, "--reader", "r") == "one\n"
    saved = dpty.folder(session) / "readers/.r"
    saved.write_bytes(saved.read_bytes()[:40])
    dpty("send", session)
    dpty.wait(session, "o")
    assert dpty("logs", session, "--reader", "r") == "two\n"


def test_a_reader_outlasts_a_wide_character_cut_by_a_resize(folder):
    writer = journal.Writer(folder, 10**6, (40, 10))
    writer.append(("main\r\n\x1b[?1049h\x1b[H" + "漢" * 20).encode())
    writer.mark(size=(21, 10))
    writer.append(b"\x1b[2;1Hfull")
    texts, places = zip(
        *as_shown(journal.read(folder), writer.size, Manner(is_open_ended=True, place=Place())), strict=True
    )
    writer.append(b"\x1b[?1049lback\r\n")
    writer.close()
    place = places[-1]
    rest = as_shown(
        journal.read(folder, place.offset), writer.size, Manner(place=place), journal.read(folder, 0, place.offset)
    )
    assert b"".join([*texts, *(text for text, _ in rest)]).decode() == shown(journal.read(folder))


def test_with_no_journal_a_place_holds_no_text(dpty):
    dpty.configure("journal_max_bytes = 0")
    session = dpty.new("sh", "-c", "while :; do echo secret; sleep 0.05; done")
    follower = dpty.start("logs", "-f", "--reader", "r", session)
    assert [follower.stdout.readline() for _ in range(3)] == [b"secret\n"] * 3
    dpty("stop", session)
    assert follower.wait() == 0
    assert [(path.name, path.read_text().strip().isdigit()) for path in dpty.folder(session).glob("readers/*")] == [
        ("r", True)
    ]


def test_a_mark_that_is_newer_than_the_listing_is_no_gap(tmp_path, monkeypatch):
    folder, marks = Folder(str(tmp_path)), journal.marks
    writer = journal.Writer(folder, 10**6, (80, 24))
    writer.append(b"one")

    def after_more_output(folder):
        writer.append(b"two")
        writer.mark(size=(90, 24))
        return marks(folder)

    monkeypatch.setattr(journal, "marks", after_more_output)
    entries = list(journal.read(folder))
    writer.close()
    assert (b"".join(entry.data for entry in entries), entries[-1].at) == (b"onetwo", 6)


@pytest.mark.parametrize("between", [b"", b"."], ids=["silent", "nearly silent"])
def test_marks_do_not_grow_without_limit(tmp_path, between):
    folder = Folder(str(tmp_path))
    for _ in range(10):
        writer = journal.Writer(folder, 20_000, (80, 24))
        for number in range(100):
            writer.mark(restart=f"run {number}")
            writer.mark(size=(100 + number, 24))
            if between:
                writer.append(between)
        writer.close()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < (30_000 if between else 1000)
    assert journal.marks(folder)[-1].size == (199, 24)
    if not between:
        assert journal.marks(folder)[-1].restart == "run 99"
        assert len(list(journal.read(folder))) - 2 == writer.marks_at_end == 2001  # as a checkpoint counts them


def test_invisible_characters_are_kept(dpty):
    text = "\u200bzero\u200bwidth 漢\u200f\t\u200eand\ufeff\u2066\u2069 " + "x" * 53 + "\u200b\u200bend\n"
    session = dpty.new("printf", text)
    dpty.wait(session)
    assert dpty("logs", session).replace(" ", "") == text.replace("\t", "").replace(" ", "")


def test_json_lines_keep_their_values_and_cannot_command_a_terminal(dpty):
    line = json.dumps("a\x7fb\x85c\x9bd\u200b", ensure_ascii=False)
    session = dpty.new("echo", line, options=["--pipe"])
    dpty.wait(session)
    assert dpty("logs", session) == line.replace("\x9b", r"\u009b") + "\n"


def test_following_carries_on_through_dpty_restart(dpty):
    session = dpty.new("sh", "-c", "echo run >> runs; wc -l < runs; exec cat")
    follower = dpty.start("logs", "-f", session)
    assert follower.stdout.readline() == b"1\n"
    for run in (b"2\n", b"3\n"):
        dpty("restart", session)
        assert follower.stdout.readline() == run
    dpty("stop", session)
    assert (follower.stdout.read(), follower.wait()) == (b"", 0)


def test_following_goes_on_from_its_place_with_the_next_keeper(dpty):
    session = dpty.new("sh", "-c", "echo run >> runs; wc -l < runs; exec cat")
    follower = dpty.start("logs", "-f", "--raw", session)
    assert follower.stdout.readline() == b"1\r\n"
    follower.send_signal(signal.SIGSTOP)
    dpty.kill_keeper(session)
    dpty("resume", session)
    follower.send_signal(signal.SIGCONT)
    dpty("send", session, "more")
    assert sorted(follower.stdout.readline() for _ in range(3)) == [b"2\r\n", b"more\r\n", b"more\r\n"]


def test_two_renderers_work_side_by_side_in_any_thread():
    def both():
        pair = [as_shown([Entry(at=0, data=word)], (80, 24), Manner(is_watched=True)) for word in (b"a\r\n", b"b\r\n")]
        got.extend(next(pieces)[0] for pieces in pair)
        for pieces in pair:
            pieces.close()

    got, children = [], psutil.Process().children()
    both()
    thread = threading.Thread(target=both)
    thread.start()
    thread.join()
    assert (got, psutil.Process().children()) == ([b"a\n", b"b\n"] * 2, children)


def test_output_that_crashes_libghostty_costs_one_character_each_time(dpty):
    output = "".join(f"{CRASH}\r\n\x1b[1m10%\r100% of {number}\x1b[m\r\n" for number in range(30))
    session = dpty.new("true")
    dpty.wait(session)
    dpty("stop", session)
    (dpty.folder(session) / f"journal/{0:020d}.out").write_text(output)
    text = dpty("logs", session)
    assert text == shown([Entry(at=0, data=output.replace("ष", "").encode())])
    assert [line for line in text.splitlines() if "%" in line] == [f"100% of {number}" for number in range(30)]


def test_logs_into_a_closed_pipe_ends_quietly_and_leaves_no_child(dpty):
    session = dpty.new("seq", "300000")
    dpty.wait(session)
    logs = dpty.start("logs", session, stdin=subprocess.DEVNULL)
    assert logs.stdout.readline() == b"1\n"
    (child,) = psutil.Process(logs.pid).children()
    logs.stdout.close()
    assert (logs.wait(), logs.stderr.read(), child.is_running()) == (141, b"", False)


def test_ctrl_c_ends_a_follower_however_soon_after_its_output(dpty):
    session = dpty.new("sh", "-c", "echo here; exec cat")
    for _ in range(60):
        follower = dpty.start("logs", "-f", session, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        assert follower.stdout.readline() == b"here\n"
        follower.send_signal(signal.SIGINT)
        follower.communicate(timeout=30)
        assert follower.returncode == 130
