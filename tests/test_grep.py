"""`dpty grep`, and the times that it shares with `dpty logs`."""

import json
import os
import random
import signal
import subprocess
import threading
import time
from datetime import UTC, datetime

import psutil
import pytest

import dpty as api
from dpty.api import search
from dpty.store import journal
from dpty.system.folder import Folder
from tests.support.driver import is_alive, python, until
from tests.support.scripted_claude import ending
from tests.support.scripted_claude import line as recorded
from tests.test_ask import install_agent, record_of
from tests.test_readers import CRASH
from tests.test_released import released  # noqa: F401
from tests.test_search_parts import EPOCH, ORDINARY, mixed_steps, write_steps

CATASTROPHIC, BAIT = r"^(\w+\s*)+$", "a" * 60 + "!\n"
AT = "2027-01-15T08:00:"  # of EPOCH


def ended(dpty, name, *options):
    """The journal of a session that has ended, to write in."""
    session = dpty.new("true", options=["-n", name, "--size", "40x10", *options])
    dpty("stop", session)
    return journal.Writer(Folder(str(dpty.folder(session) / "journal")), 10**8, (40, 10))


def printed(dpty, name, *texts):
    """Each text a second after the one before."""
    writer = ended(dpty, name)
    for second, text in enumerate(texts):
        writer.append(text.replace("\n", "\r\n").encode(), EPOCH + second)
    writer.close()
    dpty.env["TZ"] = "UTC"


def found(dpty, *words):
    return [json.loads(line) for line in dpty("grep", "--json", *words).splitlines()]


def test_it_finds_text_as_it_was_shown_in_every_session_newest_first(dpty):
    printed(dpty, "old", "one nee\x1b[31mdle\x1b[m\n", "x" * 37 + "needle\nneedle 1%\rgone 100%\n")
    live = dpty.new("sh", "-c", r"printf 'a NEEDLE\na needle, unfinished'; exec cat", options=["-n", "live"])
    dpty.wait(live, "unfinished")
    first, *rest = dpty("grep", "needle").splitlines()
    assert first.startswith("live:20") and first.endswith(":a needle, unfinished")
    assert rest == [f"old:{AT}00:one needle", f"old:{AT}01:{'x' * 37}needle"]
    assert found(dpty, "^one", "old") == [
        {
            "session": dpty.info("old")["id"],
            "name": "old",
            "time": f"{AT}00Z",
            "source": "output",
            "line": "one needle",
            "context": False,
            "host": None,
        }
    ]
    assert len(found(dpty, "-i", "needle", "live", live)) == 2
    assert dpty("grep", "-F", "ne.dle", status=1) == ""
    assert [vars(each) for each in api.Client(dpty.env["DPTY_HOME"]).grep("ne.dle")] == found(dpty, "ne.dle")


def test_it_finds_what_an_agent_said_off_screen(dpty):
    install_agent(dpty)
    session = dpty.new("claude")
    dpty("ask", session, "one")
    dpty("stop", session)
    record = record_of(dpty)
    record.write_text(record.read_text() + recorded("user", "two") + ending("first\nnever \x1b[2Jshown\nlast"))
    (match,) = found(dpty, "^never", "--since", "1h")
    assert (match["source"], match["line"]) == ("transcript", "never [2Jshown")
    assert dpty("grep", "^never", "--since", "2999-01-01", status=1) == ""
    record.unlink()
    assert "cannot read claude's record" in dpty.error("grep", "^never")


def test_context_is_as_greps(dpty):
    printed(dpty, "a", "1\n2\nhit\n", "4\n5\n6\nhit\n")
    printed(dpty, "b", "hit\n")
    assert dpty("grep", "-C", "1", "hit").replace(AT, "").split() == [
        *("b:00:hit", "--", "a-00-2", "a:00:hit", "a-01-4", "--", "a-01-6", "a:01:hit")
    ]


@pytest.mark.parametrize("seed", range(3))
def test_it_gives_the_lines_that_logs_and_grep_would(dpty, seed):
    chance = random.Random(seed)
    for name, options in (("terminal", ()), ("pipe", ("--pipe",))):
        steps = [*mixed_steps(chance)]
        for at in chance.sample(range(len(steps)), 3):
            steps.insert(at, "".join("".join(chance.choices(ORDINARY, k=6)) + "\r\n" for _ in range(4000)).encode())
        write_steps(ended(dpty, name, *options), chance, steps)
        logs = dpty.run("logs", name).stdout
        assert [line.partition(b" ")[2] for line in dpty.run("logs", "-t", name).stdout.split(b"\n")] == logs.split(
            b"\n"
        )
        for words in ([""], ["-i", "WORD42"], ["^a b|✓$"], ["-F", "é漢字"]):
            grep = ["grep", "-a", *([] if "-F" in words else ["-E"]), *words]
            expected = subprocess.run(grep, input=logs, env=dpty.env, capture_output=True, check=True).stdout
            lines = dpty.run("grep", *words, name).stdout.split(b"\n")
            assert [line.split(b":", 4)[-1] for line in lines] == expected.split(b"\n"), words


def test_a_rare_match_in_slow_output_has_the_time_that_logs_gives_it(dpty):
    seconds = [f"\r\x1b[Kspinning {'.' * 20}" * 100 for _ in range(400)]
    seconds[5], seconds[200], seconds[390] = (
        "\r\x1b[Khit one\n",
        "\r\x1b[Khit two\n" + "x\n" * 20,
        "\r\x1b[Khit three\n",
    )
    printed(dpty, "a", *seconds)
    expected = ["2027-01-15T08:00:05 hit one", "2027-01-15T08:03:20 hit two", "2027-01-15T08:06:30 hit three"]
    assert [line for line in dpty("logs", "-t", "a").splitlines() if "hit" in line] == expected
    for line in expected:
        assert [f"{each['time'][:-1]} {each['line']}" for each in found(dpty, line[20:])] == [line]


def test_output_that_crashes_libghostty_is_stepped_over_and_nothing_is_repeated(dpty):
    printed(dpty, "other", "hit\n")
    printed(dpty, "bad", *["hit before\n" * 20_000] * 2, f"{CRASH}\nhit between\n", f"{CRASH}\nhit after\n")
    expected = [line for line in dpty("logs", "bad").splitlines() if "hit" in line]
    assert [each["line"] for each in found(dpty, "hit")] == [*expected, "hit"]
    assert expected[-2:] == ["hit between", "hit after"]


def test_results_keep_their_order_when_few_may_wait(dpty, monkeypatch):
    monkeypatch.setattr(search, "_AHEAD_BYTES", 1)
    for name in "abc":
        printed(dpty, name, "".join(f"{number} {'x' * 100}\n" for number in range(6000)))
    matches = api.Client(dpty.env["DPTY_HOME"]).grep(r"^\d")
    assert [(each.name, int(each.line[:-100])) for each in matches] == [
        (name, at) for name in "cba" for at in range(6000)
    ]


def test_it_wakes_no_keeper(dpty):
    dpty.configure("keeper_idle_ms = 100")
    dpty.wait(session := dpty.new("sh", "-c", "echo hit; exec cat"), "hit")
    dpty.reach(session, keeper_pid=None, status="running")
    written = (dpty.folder(session) / "status.json").stat().st_mtime_ns
    assert dpty("grep", "hit").endswith(":hit\n")
    assert (dpty.folder(session) / "status.json").stat().st_mtime_ns == written


def test_it_does_not_wait_for_a_keeper(dpty):
    dpty.wait(session := dpty.new("sh", "-c", "echo hit; exec cat"), "hit")
    os.kill(keeper := dpty.info(session)["keeper_pid"], signal.SIGSTOP)
    try:
        assert dpty("grep", "hit").endswith(":hit\n")
    finally:
        os.kill(keeper, signal.SIGCONT)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_first_results_come_early_and_a_catastrophic_pattern_can_be_interrupted(dpty, number):
    printed(dpty, "slow", BAIT)
    printed(dpty, "quick", "hit\n")
    grep = dpty.start("grep", CATASTROPHIC)
    assert grep.stdout.readline().endswith(b":hit\n")
    children = psutil.Process(grep.pid).children()
    grep.send_signal(number)
    assert grep.wait() == (130 if number == signal.SIGINT else -number)
    until(lambda: not any(is_alive(child.pid) for child in children))


def test_a_search_can_be_dropped_cancelled_or_timed_out(dpty):
    printed(dpty, "slow", BAIT)
    printed(dpty, "quick", "hit\n")
    client, me, cancel = api.Client(dpty.env["DPTY_HOME"]), psutil.Process(), threading.Event()
    before = me.num_fds(), me.children()
    assert next(client.grep(CATASTROPHIC)).line == "hit"
    assert (me.num_fds(), me.children()) == before
    with pytest.raises(api.TimedOut):
        list(client.grep(CATASTROPHIC, timeout=0.2))
    threading.Timer(0.2, cancel.set).start()
    assert list(client.grep(CATASTROPHIC, ["slow"], cancel=cancel)) == []
    assert me.children() == before[1]


def test_a_damaged_session_is_named_and_hides_no_other(dpty):
    printed(dpty, "good", "hit\n")
    printed(dpty, "bad", "hit\n")
    (dpty.folder(dpty.info("bad")["id"]) / "journal").chmod(0o777)
    done = dpty.run("grep", "hit")
    assert done.stdout.startswith(b"good:") and b"session bad: cannot search the output" in done.stderr
    matches = api.Client(dpty.env["DPTY_HOME"]).grep("hit")
    assert next(matches).name == "good"
    with pytest.raises(api.StorageError, match="session bad"):
        next(matches)


def test_bad_input_gets_one_line(dpty):
    printed(dpty, "a", "hit\n")
    assert "not a regular expression" in dpty.error("grep", "(")
    assert "POSIX class" in dpty.error("grep", "[[:digit:]]")
    assert "no session" in dpty.error("grep", "hit", "nobody")
    assert "is not a time" in dpty.error("grep", "hit", "--since", "yesterday")
    assert "is not a time" in dpty.error("logs", "a", "--since", "10")
    assert "drop one" in dpty.error("logs", "a", "-t", "--raw")
    assert "put -- before" in dpty.error("grep", "--force", status=2)


def test_since_and_times_go_with_the_other_options_of_logs(dpty):
    printed(dpty, "a", "zero\n", "one\n1%", "\rtwo\n", "three")
    assert dpty("logs", "a", "-t").replace(AT, "") == "00 zero\n01 one\n02 two\n03 three"
    assert dpty("logs", "a", "--since", f"{AT}02") == "two\nthree"
    assert dpty("logs", "a", "--since", "2027-01-15T09:00:03+01:00") == "three"
    assert dpty("logs", "a", "--since", f"{AT}02", "--raw") == "\rtwo\r\nthree"
    assert dpty("logs", "a", "-t", "-n", "2").replace(AT, "") == "02 two\n03 three"
    assert [dpty("logs", "a", "-t", "--reader", "r") for _ in "12"] == [dpty("logs", "a", "-t"), ""]
    assert [each["line"] for each in found(dpty, "o", "--since", f"{AT}01Z")] == ["one", "two"]
    assert dpty("logs", "a", "-t", env={"TZ": "EST5"}).startswith("2027-01-15T03:00:00 zero")


@pytest.mark.parametrize("options", [[], ["--pipe"]], ids=["terminal", "pipe"])
def test_a_real_programs_lines_have_their_times_and_an_idle_journal_is_not_written(dpty, options):
    source = "import time\nfor _ in 'abc': print(time.time(), flush=True); time.sleep(1.1)\ninput()"
    session = dpty.new(*python(source), options=options)
    follower = dpty.start("logs", "-f", "-t", session)
    followed = [follower.stdout.readline().decode() for _ in "abc"]
    assert followed == dpty("logs", "-t", session).splitlines(keepends=True)
    for shown, true in map(str.split, followed):
        assert abs(datetime.fromisoformat(shown).timestamp() + 0.5 - float(true)) < 1
    assert len(dpty("logs", session, "--since", followed[-1].split()[0]).splitlines()) == 1
    sizes = {path: path.stat().st_size for path in (dpty.folder(session) / "journal").iterdir()}
    until(lambda: dpty("logs", session, "--since", "1s") == "")
    assert sizes == {path: path.stat().st_size for path in sizes}
    assert len(found(dpty, r"\d", "--since", "1h30m")) == 3


def test_a_journal_of_0_2_0_has_no_times_and_says_so(dpty, released):  # noqa: F811
    session = released("new", "-d", "-n", "old", "--", "sh", "-c", "echo hit")
    released("wait", session)
    released("stop", session)
    assert (dpty("grep", "hit"), dpty("logs", "-t", session)) == ("old:-:hit\n", "- hit\n")
    assert "no times" in dpty.error("grep", "hit", "--since", "1h")
    assert "no times" in dpty.error("logs", session, "--since", "1h", status=0)
    later = datetime.fromtimestamp(time.time() + 5, UTC).isoformat()
    assert dpty.run("logs", session, "--since", later).stderr == b""
    dpty("resume", session)
    dpty.wait(session)
    assert [each["time"] is None for each in found(dpty, "hit")] == [True, False]
