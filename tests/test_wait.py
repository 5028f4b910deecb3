"""What `wait` looks at, and when it gives up."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import dpty as api
from tests.support.driver import is_alive, until

CATASTROPHIC, BAIT = r"^(\w+\s*)+$", "a" * 60 + "!"
either_cap = pytest.mark.parametrize("config", ["", "journal_max_bytes = 0"], ids=["journal", "no journal"])


def misses(dpty, session, *condition):
    return "timed out" in dpty.error("wait", session, *condition, "--timeout", "0.1", status=124)


def start_waiting(dpty, session, *condition):
    """Returns once it follows the session, which it does before it starts its search."""
    waiter = dpty.start("wait", session, *condition, "--timeout", "30")
    until(psutil.Process(waiter.pid).children)
    return waiter


@either_cap
def test_what_has_scrolled_away_since_the_last_send_matches(dpty, config):
    dpty.configure(config)
    session = dpty.shell()
    dpty("send", session, "echo READY; seq 40")
    dpty.wait(session, "^40$")
    assert dpty("wait", session, "^READY$", "--timeout", "0") == ""
    assert misses(dpty, session, "^READY$", "--screen")


@either_cap
def test_the_last_commands_output_does_not_match(dpty, config):
    dpty.configure(config)
    session = dpty.shell()
    dpty("send", session, "echo done")
    dpty.wait(session, r"^done\nready\$")
    dpty("send", session, "until test -e go; do sleep 0.05; done; echo done")
    assert misses(dpty, session, "^done$")
    dpty.wait(session, "^done$", "--screen")
    (dpty.project / "go").touch()
    dpty.wait(session, "^done$")


def test_enter_at_a_terminal_counts_as_a_send(dpty):
    session = dpty.new("sh", "-c", "echo before; read line; echo after; exec cat")
    dpty.wait(session, "before")
    dpty.attach(session).type("\r")
    dpty.wait(session, "after")
    assert misses(dpty, session, "before")


def test_new_matches_only_from_now_on_and_screen_now_or_later(dpty):
    session = dpty.new("sh", "-c", "printf ping; read line; printf 'ping pong'; exec cat")
    dpty.wait(session, "ping")
    assert misses(dpty, session, "ping", "--new")
    waiters = [start_waiting(dpty, session, "ping", "--new"), start_waiting(dpty, session, "ping\n.*pong", "--screen")]
    dpty("send", session)
    assert [waiter.wait() for waiter in waiters] == [0, 0]
    assert "drop one" in dpty.error("wait", session, "x", "--new", "--screen", status=None)


def test_a_full_screen_program_is_matched_by_its_screen_until_it_leaves(dpty):
    draw = r"printf 'old\n\033[?1049h\033[Hgone\rtitle 1'; read a; printf '\033[1;7H2'; read a; printf '\033[?1049lbye'"
    session = dpty.new("sh", "-c", f"stty -echo; {draw}; exec cat")
    dpty.wait(session, "title 1")
    assert misses(dpty, session, "gone|old")
    waiter, stale = start_waiting(dpty, session, "title 2"), start_waiting(dpty, session, "old")
    dpty("send", session)
    assert waiter.wait() == 0
    dpty("send", session)
    dpty.wait(session, "bye")
    dpty("stop", session)
    assert stale.wait() == 125


def test_an_ended_session_is_matched_from_its_last_input(dpty):
    session = dpty.new("sh", "-c", "echo before; read line; echo after; seq 100")
    dpty.wait(session, "before")
    dpty("send", session)
    dpty.wait(session)
    dpty("stop", session)
    statuses = [
        dpty.run("wait", session, *how, status=None).returncode for how in (["after"], ["before"], ["1", "--new"])
    ]
    assert statuses == [0, 125, 125]


@either_cap
def test_waiting_carries_on_through_dpty_restart(dpty, config):
    dpty.configure(config)
    session = dpty.new("sh", "-c", "echo >> runs; echo run $(wc -l < runs); read line; exit 7")
    for_exit = dpty.start("wait", session)
    for_text = start_waiting(dpty, session, "^run 2$")
    dpty("restart", session)
    assert for_text.wait() == 0
    dpty("send", session)
    assert for_exit.wait() == 7


def test_the_time_out_holds_for_a_catastrophic_pattern_in_any_thread(dpty):
    session = dpty.new("sh", "-c", f"echo {BAIT}; exec cat")
    dpty.wait(session, "!")
    assert misses(dpty, session, CATASTROPHIC)
    handle, children = api.Client(dpty.env["DPTY_HOME"]).get(session), psutil.Process().children()
    with ThreadPoolExecutor() as pool, pytest.raises(api.TimedOut):
        pool.submit(handle.wait, CATASTROPHIC, timeout=0.1).result()
    assert psutil.Process().children() == children


def test_a_search_that_never_ends_does_not_outlive_a_killed_wait(dpty):
    session = dpty.new("sh", "-c", f"echo {BAIT}; exec cat")
    waiter = start_waiting(dpty, session, CATASTROPHIC)
    search = psutil.Process(waiter.pid).children()[0]
    until(lambda: search.cpu_times().user > 0.1)
    waiter.kill()
    until(lambda: not is_alive(search.pid))


def test_the_middle_of_a_long_string_is_not_text(dpty):
    session = dpty.new(
        "sh", "-c", r"printf '\033P'; head -c 3000000 /dev/zero | tr '\0' x; printf '\033\\over'; exec cat"
    )
    dpty.wait(session, "^over")
    assert misses(dpty, session, "xxx")
