"""send, screen, logs, wait, events and notify_cmd."""

import json
import random
import re
import signal
import subprocess
import time

import psutil
import pytest

from tests.support.driver import python, until

RAW = "import os, tty; tty.setraw(0); os.write(1, b'%sup\\r\\n')\nwhile True: print(os.read(0, 999), end='\\r\\n', flush=True)"
REPORTER = r"while read state; do printf '\033]7501;state=%s\033\\' $state; done"


@pytest.mark.parametrize(
    ("modes", "key", "sent"),
    [
        ("", "up", b"\x1b[A"),
        (r"\x1b[?1h", "Up", b"\x1bOA"),
        ("", "ctrl-c", b"\3"),
        ("", "ctrl-\\", b"\x1c"),
        ("", "ctrl-j", b"\n"),
        ("", "ctrl-m", b"\r"),
        ("", "ctrl-space", b"\0"),
        ("", "alt-b", b"\x1bb"),
        ("", "shift-tab", b"\x1b[Z"),
        ("", "backspace", b"\x7f"),
        ("", "f5", b"\x1b[15~"),
        (r"\x1b[>1u", "C-c", b"\x1b[99;5u"),
        (r"\x1b[>1u", "escape", b"\x1b[27u"),
        (r"\x1b[>4;2m", "shift-enter", b"\x1b[27;2;13~"),
    ],
    ids=str,
)
def test_keys_follow_the_programs_modes(dpty, modes, key, sent):
    session = dpty.new(*python(RAW % modes))
    dpty.wait(session, "up")
    dpty("send", session, "-k", key)
    dpty.wait(session, "^b")
    assert dpty("screen", session).split("\n")[1] == repr(sent)


def test_several_lines_are_pasted_and_enter_comes_apart(dpty):
    session = dpty.new(*python(RAW % r"\x1b[?2004h"))
    dpty.wait(session, "up")
    dpty("send", session, "-", input=b"a\r\nb\x1b[201~\n")
    dpty("send", session, "--no-enter", ":wq", "now")
    dpty.wait(session, "now")
    assert "".join(dpty("screen", session).split("\n")[1:]).replace("'b'", "") == repr(
        b"\x1b[200~a\rb[201~\x1b[201~\r:wq now"
    )


def test_ten_megabytes_are_sent_whole_and_more_than_the_limit_is_refused(dpty):
    session = dpty.new("sh", "-c", "stty -echo; echo up; wc -c")
    dpty.wait(session, "up")
    assert "over the limit of 32 MiB" in dpty.error("send", session, "-", input=bytes(33 << 20))
    assert "cuts those at" in dpty.error("send", session, "x" * 5000)
    dpty("send", session, "-", "-k", "ctrl-d", input=b"123456789\n" * 1_000_000)
    dpty.wait(session, "^10000000$")
    dpty.wait(session)
    dpty("stop", session)  # or its keeper, which lingers, would answer in other words
    assert "is not running (exited)" in dpty.error("send", session, "late")


def test_screen_is_the_same_live_ended_and_lost(dpty):
    draw = r"seq 100; printf '\033[?1049h\033[H\033[31mred\033[m 漢'; read line"
    ended, lost = dpty.new("sh", "-c", f"stty -echo; {draw}"), dpty.new("sh", "-c", draw)

    def views(session):
        return [dpty("screen", session, *flags) for flags in ([], ["--scrollback"], ["--ansi"])]

    dpty.wait(ended, "red")
    dpty.wait(lost, "red")
    live = views(ended)
    assert live[:2] == ["red 漢\n", "".join(f"{number}\n" for number in range(1, 101)) + "red 漢\n"]
    assert "\x1b[38;5;1mred" in live[2]
    dpty("stop", ended)
    dpty.kill_keeper(lost)
    assert views(ended) == views(lost) == live


def test_logs_plain_raw_and_last_lines(dpty):
    output = r"\033[1mbold\033[m\n10%%\r100%%\n\033]52;c;aGk=\007\033[6nend\n"
    session = dpty.new("sh", "-c", f"stty -echo; seq 100000; printf '{output}'")
    dpty.wait(session)
    assert dpty("logs", session).endswith("\n100000\nbold\n100%\nend\n")
    assert dpty("logs", session, "-n", "3") == "bold\n100%\nend\n"
    assert dpty("logs", session, "-n", "90003").startswith("10001\n")
    assert dpty("logs", session, "-n", "0") == ""
    assert dpty("logs", session, "--raw", "-n", "2") == "10%\r100%\r\n\x1b]52;c;aGk=\a\x1b[6nend\r\n"


@pytest.mark.parametrize("flags", [[], ["--raw"]], ids=["plain", "raw"])
def test_following_gives_everything_across_restarts_and_ends_with_the_session(dpty, flags):
    program = "stty -echo; echo start; read line; seq 300000; test -e second || { touch second; exit 1; }"
    session = dpty.new("sh", "-c", program, options=["--restart", "on-failure"])
    with open(dpty.root / "out", "wb") as out:
        follower = dpty.start("logs", "-f", *flags, session, stdout=out)
    for count in (1, 2):
        until(lambda count=count: (dpty.root / "out").read_text().count("start") == count)
        dpty("send", session)
    assert follower.wait() == 0
    assert (dpty.root / "out").read_text().split() == ["start", *map(str, range(1, 300001))] * 2


def test_a_follower_that_stops_reading_neither_slows_the_program_nor_skips(dpty):
    session = dpty.new("sh", "-c", "stty -echo; echo 0; read line; seq 1500000")
    follower = dpty.start("logs", "-f", "--raw", session)
    assert follower.stdout.readline() == b"0\r\n"
    dpty("send", session)
    dpty.wait(session)
    assert follower.stdout.read().split() == [b"%d" % number for number in range(1, 1500001)]


def test_a_reader_gets_only_what_is_new_and_hears_of_what_was_dropped(dpty):
    dpty.configure("journal_max_bytes = 50000")
    session = dpty.new("sh", "-c", "stty -echo; printf 'one\\ntw'; read line; echo o; read line; seq 100000")
    dpty.wait(session, "tw")
    assert [dpty("logs", session, "--reader", name) for name in ("a", "a", "b")] == ["one\n", "", "one\n"]
    dpty("send", session)
    dpty.wait(session, "^o$")
    assert dpty("logs", session, "--reader", "a") == "two\n"
    dpty("send", session)
    dpty.wait(session)
    done = dpty.run("logs", session, "--raw", "--reader", "a")
    dropped = int(re.search(rb"(\d+) bytes", done.stderr)[1])
    assert dropped + len(done.stdout) == sum(len(f"{number}\r\n") for number in range(1, 100001))
    assert 35000 < sum(path.stat().st_size for path in (dpty.folder(session) / "journal").iterdir()) <= 50000
    dpty("stop", session)
    assert (dpty.folder(session) / "screen").stat().st_size < 50000 / 4
    assert dpty("screen", session).endswith("99999\n100000\n")


@pytest.mark.parametrize("flags", [[], ["--raw"]], ids=["plain", "raw"])
def test_a_reader_killed_fifty_times_never_skips_a_line(dpty, flags):
    stream = "import os, time\nn = 0\nwhile not os.path.exists('enough'): print(f'<{n}>'); n += 1; n % 20 or time.sleep(0.002)\nprint(f'<{n}> last')"
    session, chance = dpty.new(*python(stream)), random.Random(7)
    with open(dpty.root / "out", "ab") as out:
        for _ in range(50):
            size, reader = out.tell(), dpty.start("logs", "-f", "--reader", "r", *flags, session, stdout=out)
            until(lambda size=size: out.seek(0, 2) > size)
            time.sleep(chance.random() * 0.02)
            reader.send_signal(signal.SIGKILL)
            reader.wait()
            out.seek(0, 2)
        (dpty.project / "enough").touch()
        assert dpty.start("logs", "-f", "--reader", "r", *flags, session, stdout=out).wait() == 0
    text, highest = (dpty.root / "out").read_text(), -1
    for number in map(int, re.findall(r"<(\d+)>", text)):
        assert number <= highest + 1
        highest = max(highest, number)
    assert text.rstrip().endswith(f"<{highest}> last")


def test_a_cap_of_zero_keeps_nothing_and_typed_input_is_never_kept(dpty):
    secretive = dpty.new("sh", "-c", "stty -echo; echo up; read line; echo got")
    dpty.configure("journal_max_bytes = 0")
    uncapped = dpty.new("sh", "-c", "echo up; read line; echo $line; echo got")
    for session in (secretive, uncapped):
        dpty.wait(session, "up")
        dpty("send", session, "hunter2")
        dpty.wait(session, "got")
        dpty("stop", session)
        assert not [
            path for path in dpty.folder(session).rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
        ]


@pytest.mark.parametrize(
    ("output", "pattern"),
    [
        (r"printf 'nee'; sleep 0.2; printf '\033[3'; sleep 0.2; printf '1mdle'", "needle"),
        ("seq 500000; echo needle; seq 500000", "^needle$"),
        (r"printf 'a\033[5Gb'", "a   b"),
        (r"printf '%0100d' 0; echo needle", "0{100}needle"),
        (r"printf 'needle\rxxxxxx\n'", "needle"),
    ],
    ids=["split", "flood", "cursor moves", "wrapped", "overwritten"],
)
def test_wait_finds_text(dpty, output, pattern):
    dpty.configure("journal_max_bytes = 0")
    session = dpty.new("sh", "-c", f"read line; {output}; sleep 600")
    keeper = dpty.info(session)["keeper_pid"]
    waiter = dpty.start("wait", session, pattern, "--timeout", "30")
    until(psutil.Process(waiter.pid).children)  # it starts its search once it follows
    dpty("send", session)
    assert (waiter.wait(), dpty.info(session)["keeper_pid"]) == (0, keeper)


def test_wait_tells_its_outcomes_apart(dpty):
    session = dpty.new("sh", "-c", "echo shown; read line; exit 9")
    assert "timed out" in dpty.error("wait", session, "never", "--timeout", "0.2", status=124)
    assert "timed out" in dpty.error("wait", session, "--timeout", "0", status=124)
    assert "no session" in dpty.error("wait", "nobody", status=125)
    waiters = [
        dpty.start("wait", session, *condition)
        for condition in ([], ["never"], ["--activity", "idle"], ["shown", "--screen"])
    ]
    dpty("send", session)
    assert [waiter.wait() for waiter in waiters] == [9, 125, 125, 0]
    lost = dpty.new("cat")
    waiter = dpty.start("wait", lost)
    dpty.kill_keeper(lost)
    assert waiter.wait() == 125


def test_events_are_followed_across_sessions_old_and_new(dpty):
    first = dpty.new("cat", options=["--restart", "always"])
    follower = dpty.start("events", "-f", "--json")

    def next_event():
        event = json.loads(follower.stdout.readline())
        assert event["time"] and event["reason"]
        return event["session"], event["event"]

    assert next_event() == (first, "start")
    dpty.attach(first).detach()
    dpty("tag-agent", first, "abc")
    dpty("send", first, "-k", "ctrl-c")
    assert [next_event()[1] for _ in range(5)] == ["attach", "detach", "conversation", "exit", "restart"]
    second = dpty.new("cat")
    assert next_event() == (second, "start")


def test_activity_comes_from_reports_and_is_otherwise_unknown(dpty):
    session = dpty.new("sh", "-c", REPORTER)
    assert dpty.info(session)["activity"] is None
    for state, activity in (("working", "working"), ("blocked", "waiting"), ("done", "idle")):
        dpty("send", session, state)
        dpty.wait(session, "--activity", activity)
        assert dpty.info(session)["activity"] == activity


def test_a_notification_that_nobody_saw_is_recorded(dpty):
    session = dpty.new("sh", "-c", r"printf '\033]777;notify;Build;all green\007'; exec cat")
    until(lambda: "notification  Build: all green" in dpty("events", session))


def test_notify_cmd_gets_json_for_detached_sessions_only(dpty):
    log = dpty.root / "notified"
    dpty.script("notify", f'cat >> "{log}"')
    dpty.configure('notify_cmd = "notify"')
    session = dpty.new("sh", "-c", REPORTER, options=["-n", "$(touch owned)"])

    def notified(count):
        until(lambda: log.exists() and log.read_text().count("\n") == count)
        return json.loads(log.read_text().splitlines()[-1])

    terminal = dpty.attach(session)
    terminal.type("working\rdone\r")
    dpty.reach(session, activity="idle")
    terminal.detach()
    dpty("send", session, "working\ndone")
    assert {"event": "finished", "name": "$(touch owned)"}.items() <= notified(1).items()
    dpty("send", session, "blocked:kind=permission")
    assert notified(2)["request"]["needs_attach"]
    dpty.new("false", options=["--restart", "always"])
    assert notified(3)["event"] == "restart-loop"


ECHO = "import sys\nfor line in sys.stdin: print(line, end='', flush=True); print('noise', file=sys.stderr, flush=True)"


def test_pipe_mode_keeps_stderr_apart_and_starts_after_what_was_handled(dpty):
    session = dpty.new(*python(ECHO), options=["--pipe"])
    client = dpty.start("attach", session, bufsize=0)
    client.stdin.write(b'{"n": 1}\n')
    assert client.stdout.readline() == b'{"n": 1}\n'
    client.stdin.write(b'{"n": 2}\n')
    dpty.wait(session, '"n": 2')
    client.stdout.close()  # the app dies with that line unread
    client.wait()
    dpty("send", session, '{"n": 3}')
    dpty.wait(session, '"n": 3')
    assert dpty("attach", session) == '{"n": 2}\n{"n": 3}\n'
    assert dpty("attach", session) == ""
    assert dpty("logs", session) == '{"n": 1}\n{"n": 2}\n{"n": 3}\n'
    until(lambda: dpty("logs", session, "--stderr") == "noise\n" * 3)


def test_pipe_mode_carries_large_lines_and_refuses_those_over_the_limit(dpty):
    session = dpty.new(*python(ECHO), options=["--pipe"])
    with open(dpty.root / "out", "wb") as out:
        client = dpty.start("attach", session, stdout=out)
    large = json.dumps("x" * 10_000_000).encode() + b"\n"
    client.stdin.write(b"y" * (33 << 20) + b"\n" + large)
    client.stdin.flush()
    assert b"over the limit of 32 MiB" in client.stderr.readline()
    until(lambda: (dpty.root / "out").read_bytes() == large)
    replacement = dpty.start("attach", session, stdout=subprocess.DEVNULL)
    assert (client.wait(), b"replaced" in client.stderr.read(), replacement.poll()) == (1, True, None)


def test_pipe_mode_never_joins_two_runs_lines(dpty):
    session = dpty.new(
        "sh",
        "-c",
        "printf half; test -e ran || { touch ran; exit 1; }; exit 0",
        options=["--pipe", "--restart", "on-failure"],
    )
    dpty.wait(session)
    assert dpty("attach", session) == "half\nhalf\n"
