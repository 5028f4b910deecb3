"""`wait` on several sessions and several states, and on a turn that is cut off."""

import os
import signal

import psutil
import pytest

import dpty as api
from tests.support.driver import is_alive, until

# Reports whatever state it is told, and exits with whatever number.
OBEDIENT = r"""state=idle; while printf '\033]7501;state=%s\033\\' $state; read state; do
    case $state in [0-9]*) exit $state;; esac; done"""


def obedient(dpty, name, state="working", options=()):
    dpty.new("sh", "-c", OBEDIENT, options=["-n", name, *options])
    dpty.wait(name, "--activity", "idle")
    dpty("send", name, state)
    dpty.reach(name, activity=state)


def test_and_names_each_as_it_holds_for_any_of_the_states(dpty):
    for name in "abc":
        obedient(dpty, name)
    waiter = dpty.start("wait", "a", "--and", "b", "--and", "c", "--activity", "idle", "--activity", "waiting")
    for name, state in (("b", "idle"), ("c", "blocked"), ("a", "idle")):
        assert waiter.poll() is None
        dpty("send", name, state)
        assert waiter.stdout.readline().decode() == f"{name}\n"
    assert waiter.wait() == 0
    assert dpty("wait", "c", "--activity", "idle", "--activity", "waiting") == ""


def test_or_outlasts_one_that_ends_and_leaves_no_process(dpty):
    for name in "abc":
        obedient(dpty, name)
    waiter = dpty.start("wait", "a", "--or", "b", "--or", "c", "--activity", "idle")
    children = until(lambda: len(found := psutil.Process(waiter.pid).children()) == 3 and found)
    dpty("stop", "a")
    dpty("send", "c", "idle")
    assert (waiter.stdout.read(), waiter.wait()) == (b"c\n", 0)
    assert not any(is_alive(child.pid) for child in children)


def test_statuses_time_outs_and_what_cannot_hold(dpty):
    obedient(dpty, "busy")
    for name, code in (("good", 0), ("bad", 3)):
        dpty.new("sh", "-c", f"echo {name} end; exit {code}", options=["-n", name])
    assert sorted(dpty("wait", "good", "--and", "bad", "--and", "good", status=3).split()) == ["bad", "good"]
    assert dpty("wait", "busy", "--or", "bad", status=3) == "bad\n"
    assert dpty("wait", "good", "^bad end$", "--or", "bad", "--or", "busy") == "bad\n"
    late = dpty.run("wait", "busy", "--and", "good", "--timeout", "0.1", status=124)
    assert (late.stdout, late.stderr) == (b"good\n", b"dpty: timed out after 0.1 s waiting for busy\n")
    assert "session bad is not running" in dpty.error("wait", "busy", "--and", "bad", "--activity", "idle", status=125)
    assert "none of them" in dpty.error("wait", "good", "--or", "bad", "--activity", "idle", status=125)
    assert "no session" in dpty.error("wait", "busy", "--or", "nobody", status=125)
    assert "not both" in dpty.error("wait", "busy", "--or", "good", "--and", "bad", status=2)
    assert "unknown activity" in dpty.error("wait", "busy", "--or", "good", "--activity", "asleep")

    client = api.Client(dpty.env["DPTY_HOME"])
    assert client.wait(["busy", client.get("bad")], first=True) == [
        api.Held(session=client.get("bad").id, name="bad", status=3)
    ]
    assert {each.name for each in client.wait(["good", "bad"], "end$")} == {"good", "bad"}
    with pytest.raises(api.TimedOut):
        client.wait(["busy"], activity=["idle", "waiting"], timeout=0.1)


@pytest.mark.parametrize("how", ["crash", "restart"])
def test_a_turn_that_was_cut_off_is_not_idle(dpty, how):
    obedient(dpty, "a", options=["--restart", "always"])
    waiter = dpty.start("wait", "a", "--activity", "idle")
    until(lambda: psutil.Process(waiter.pid).net_connections("unix"))
    dpty.wait("a", "--activity", "working")
    dpty.replace_keeper(dpty.info("a")["id"])  # which cuts nothing off
    dpty.wait("a", "--activity", "working")
    if how == "crash":
        os.kill(dpty.info("a")["pid"], signal.SIGKILL)
    else:
        dpty("restart", "a")
    assert waiter.wait() == 125 and b"turn was cut off" in waiter.stderr.read()
    dpty("send", "a", "working")
    waiter = dpty.start("wait", "a", "--activity", "idle")
    dpty("send", "a", "idle")
    assert waiter.wait() == 0


@pytest.fixture
def sleeper(dpty):
    """An agent that has answered, and has a conversation to wake on."""
    echoing = OBEDIENT.replace("case", r"""state=$(echo "$state" | sed 's/.\[20[01]~//g'); echo "heard $state"; case""")
    dpty.script("agy", rf"printf '\033[?2004hlistening\n'; {echoing}")
    dpty("tag-agent", session := dpty.new("agy", options=["-n", "a"]), "abc")
    dpty.wait(session, "--activity", "idle")
    dpty("send", session, "done")
    dpty.wait(session, "heard done")
    return session


def listeners(dpty):
    return len([*dpty.root.glob("state/listeners/[!.]*")])


@pytest.mark.parametrize("is_begun_before", [True, False])
def test_waits_and_followers_go_on_through_hibernation(dpty, sleeper, is_begun_before):
    if not is_begun_before:
        dpty("hibernate", "--force", sleeper)
    follower = dpty.start("logs", "-f", sleeper)
    waiters = [dpty.start("wait", sleeper, *words) for words in (["heard working"], ["--activity", "working"], [])]
    while b"heard done" not in (line := follower.stdout.readline()):
        assert line
    if is_begun_before:
        until(lambda: all(psutil.Process(each.pid).net_connections("unix") for each in waiters))
        dpty("hibernate", "--force", sleeper)
    until(lambda: listeners(dpty) == 4)
    for words in (["--activity", "idle"], ["heard done"], ["heard done", "--screen"]):
        dpty("wait", sleeper, *words, "--timeout", "0")
    dpty.error("wait", sleeper, "--activity", "waiting", "--timeout", "0.1", status=124)
    assert dpty.info(sleeper)["status"] == "hibernating"
    dpty("send", sleeper, "working")
    assert [each.wait() for each in waiters[:2]] == [0, 0]
    dpty("send", sleeper, "0")
    assert (waiters[2].wait(), follower.wait(), listeners(dpty)) == (0, 0, 0)
    rest = follower.stdout.read()
    assert (rest.count(b"heard working"), rest.count(b"heard done")) == (1, 0)


@pytest.mark.parametrize("command", ["stop", "forget"])
def test_they_end_when_a_hibernating_session_does(dpty, sleeper, command):
    dpty("hibernate", "--force", sleeper)
    follower, waiter = dpty.start("logs", "-f", sleeper), dpty.start("wait", sleeper, "never")
    until(lambda: listeners(dpty) == 2)
    dpty(command, sleeper)
    assert (follower.wait(), waiter.wait(), listeners(dpty)) == (0, 125, 0)
