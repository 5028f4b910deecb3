"""One view of several machines: `--all-hosts`, the picker and alerts, through real sshds."""

import contextlib
import json
import re
import threading

import psutil
import pytest

import dpty as api
from dpty.api.hosts import fan_out
from dpty.api.hosts.fan_out import side_by_side
from tests.support.driver import DETACH, cmdline, python, until
from tests.test_approvals import hook_answer, hooked
from tests.test_attention import NOTIFICATION
from tests.test_picker import ANSWER, ESCAPE, NEW, SEARCH, WAITING, see_chosen, speaker


def name_hosts(dpty, *names):
    dpty.configure(f"hosts = {json.dumps(names)}")


def tamper(host, source):
    """Its dpty is the real one, after `source` has run."""
    host.command.unlink()
    host.command.write_text(f"#!{python('')[0]}\n{source}\nfrom dpty.__main__ import main\nmain()")
    host.command.chmod(0o755)


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_each_command_covers_every_machine_and_says_which(dpty, box):
    name_hosts(dpty, "box")
    here, there = speaker(dpty, "near"), speaker(box.dpty, "far")
    asker, request = hooked(box.dpty, command="make")
    assert [info["name"] for info in dpty.sessions()] == ["near"] and box.relay.connections == 0

    listed = json.loads(dpty("ls", "--all-hosts", "--json"))
    assert [(info["host"], info["id"]) for info in listed] == [(None, here), ("box", there), ("box", asker)]
    assert dpty("ls", "--all-hosts", "-q", "--attention") == f"box:{asker}\n"
    assert " box:far " in dpty("ls", "--all-hosts")
    assert dpty("status", "--all-hosts") == "1 waiting\n"
    counts = json.loads(dpty("status", "--all-hosts", "--json"))
    assert [(each["host"], each["request"]) for each in counts["hosts"]] == [(None, 0), ("box", 1)]
    assert json.loads(dpty("requests", "--all-hosts", "--json")) == [request | {"host": "box"}]
    assert re.search(rf"box:{request['id']} +box:claude.* Bash: make", dpty("requests", "--all-hosts"))
    events = lines_of(dpty("events", "--all-hosts", "--json"))
    assert [each for each in events if each["session"] == there] == [
        each | {"host": "box"} for each in box.dpty.events(there)
    ]
    assert {each["host"] for each in events} == {None, "box"}
    found = lines_of(dpty("grep", "--all-hosts", "--json", "this is"))
    assert {(each["host"], each["line"]) for each in found} == {(None, "this is near."), ("box", "this is far.")}
    dpty("grep", "--all-hosts", "absent", status=1)
    assert "--all-hosts" in dpty.error("requests", "--all-hosts", "near", status=2)
    assert "unknown status" in dpty.error("ls", "--all-hosts", "--status", "odd")


def test_grep_prints_another_hosts_context_as_it_would_there(dpty, box):
    name_hosts(dpty, "box")
    box.dpty.wait(box.dpty.new("seq", "30", options=["-n", "count"]))
    there = box.dpty("grep", "-C", "1", "5$")
    assert there.count("--\n") == 2
    assert dpty("grep", "--all-hosts", "-C", "1", "5$") == there.replace("count", "box:count")


def test_hosts_that_fail_are_named_and_hold_up_no_other(dpty, network, box):
    dead, locked = network.host("dead"), network.host("locked")
    dead.relay.silence()
    locked.authorized_keys.write_text("")
    network.alias("stranger", box, "HostKeyAlias stranger")  # ssh would ask whether to trust it
    name_hosts(dpty, "dead", "locked", "stranger", "box")
    there = speaker(box.dpty, "far")
    terminal = dpty.terminal("ls", "--all-hosts", size=(120, 24))
    terminal.expect(rf"{there}.*box:far")
    terminal.expect("dpty: dead: no answer")
    assert terminal.finish() == 1 and b"dpty: locked: the login was refused" in terminal.received
    assert b"dpty: stranger: its host key is not known" in terminal.received and b"yes/no" not in terminal.received


def test_a_host_that_talks_but_never_answers_is_named(dpty, box):
    name_hosts(dpty, "box")
    tamper(box, "import time, dpty.store.attention as attention; attention.count = lambda _: time.sleep(600)")
    assert dpty.error("status", "--all-hosts").startswith("dpty: box: no answer in time")
    until(lambda: not any("_call" in cmdline(each) for each in box.dpty.processes()))


def test_following_events_outlasts_an_outage_or_a_reboot_and_waits_for_a_host_that_is_away(dpty, network, box):
    late = network.host("late")
    late.relay.cut(refuse=True)
    name_hosts(dpty, "box", "late")
    sessions = [(box, speaker(box.dpty, "first")), (late, speaker(late.dpty, "third"))]
    with open(log := dpty.root / "events", "wb") as out:
        follower = dpty.start("events", "--all-hosts", "-f", "--json", stdout=out)
    assert follower.stderr.readline().startswith(b"dpty: late: ")
    until(lambda: "first" in log.read_text())
    box.relay.cut()
    sessions.append((box, speaker(box.dpty, "second")))
    until(lambda: "second" in log.read_text())
    for process in [each for each in box.dpty.processes() if {"_job", "_call"} & {*cmdline(each)}]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    sessions.append((box, speaker(box.dpty, "fourth")))
    late.relay.restore()
    wanted = [each | {"host": host.name} for host, session in sessions for each in host.dpty.events(session)]
    until(lambda: all(each in lines_of(log.read_text()) for each in wanted), describe=log.read_text)
    assert all(lines_of(log.read_text()).count(each) == wanted.count(each) for each in wanted)


def test_the_api_reports_a_host_that_fails_or_else_raises(dpty, network, box, monkeypatch):
    for name, value in dpty.env.items():
        monkeypatch.setenv(name, value)
    network.host("down").relay.cut(refuse=True)
    speaker(box.dpty, "far")
    problems = []
    found = api.AllHosts(["down", "box"], on_problem=problems.append).list()
    assert [(info.host, info.name) for info in found] == [("box", "far")]
    assert [each.partition(":")[0] for each in problems] == ["down"]
    with pytest.raises(api.HostUnreachable, match=r"^down: "):
        api.AllHosts(["down", "box"]).status()


def test_machines_take_turns_in_the_order_that_they_answer(monkeypatch):
    monkeypatch.setattr(fan_out, "_TURN_SECONDS", 600)
    may_answer = threading.Event()

    def job(host):
        assert host == "quick" or may_answer.wait(30)
        yield from ((host, number) for number in range(3000))

    found = side_by_side(["slow", "quick"], job, pytest.fail, in_blocks=True)
    first = next(found)
    may_answer.set()
    assert [first, *found] == [(host, number) for host in ("quick", "slow") for number in range(3000)]


def test_the_picker_shows_searches_stops_resumes_and_forgets_on_a_host(dpty, network, box):
    network.host("dead").relay.silence()
    name_hosts(dpty, "dead", "box")
    speaker(dpty, "near")
    box.dpty("send", speaker(box.dpty, "far"), "a needle")
    picker = dpty.terminal(size=(100, 24))
    picker.see("this is near.")
    assert "asking dead" in "".join(picker.lines())
    picker.type("box:")
    picker.see("this is far.")
    box.dpty("send", "far", "it is live")
    picker.see("it is live")
    picker.type(f"\x15{SEARCH}needle")
    see_chosen(picker, "box:far")
    picker.see("2 lines")
    picker.type(f"\x15{SEARCH}box:\x0b")
    picker.see("Stop box:far? y/n")
    for keys, shown in (("y", "stopped"), ("\x12", "running"), ("\x0by", "stopped"), ("\x18y", "No sessions match")):
        picker.type(keys)
        picker.see(shown)
    picker.see("dead: no answer")
    assert box.dpty.sessions() == [] and dpty.info("near")["status"] == "running"


def test_the_picker_answers_a_hosts_request_once_all_of_it_has_been_drawn(dpty, box):
    name_hosts(dpty, "box")
    hooked(box.dpty, command="echo start\n" + "true\n" * 12 + "rm -r the-end")
    picker = dpty.terminal(size=(45, 16))
    picker.see("^A answer")
    picker.type(f"{ANSWER}y")
    picker.see("4 more lines")
    assert picker.lines()[1].startswith("box:claude") and box.dpty.requests()
    picker.type(" ")
    picker.see("rm -r the-end")
    box.relay.delay = 0.2
    picker.type("y\x03")
    assert picker.finish() == 0
    assert hook_answer(box.dpty) == "allow"


def test_the_picker_marks_a_host_that_goes_and_finds_it_again(dpty, network, box):
    (locked := network.host("locked")).authorized_keys.write_text("")
    name_hosts(dpty, "box", "locked")
    speaker(box.dpty, "far")
    picker = dpty.terminal()
    picker.see("running")
    picker.see("locked: the login was refused")
    box.relay.cut(refuse=True)
    picker.see("unreachable")
    speaker(box.dpty, "newer")
    box.relay.restore()
    picker.see("box:newer")
    assert "unreachable" not in "".join(picker.lines()) and locked.relay.connections == 1
    picker.type(ESCAPE)
    assert picker.finish() == 0


def test_the_picker_attaches_and_creates_there_and_flips_between_machines(dpty, box):
    name_hosts(dpty, "box")
    speaker(dpty, "near")
    speaker(box.dpty, "far")
    picker = dpty.terminal()
    picker.see("box:far")
    for keys, machine, name in (
        ("near\r", dpty, "near"),
        ("far\r", box.dpty, "far"),
        ("\r", dpty, "near"),
        (f"box:fresh{NEW}", box.dpty, "fresh"),
    ):
        picker.type(keys)
        until(lambda: picker.read() and any(each["attached"] for each in machine.sessions()))  # noqa: B023
        assert machine.info(name)["attached"]
        picker.type(DETACH)
        picker.expect(r"\x1b7(.|\n)*Enter attach")
        machine.reach(name, attached=False)


@pytest.mark.parametrize("is_there", [False, True], ids=["attached here", "attached there"])
def test_alerts_come_from_every_machine_once(dpty, network, box, is_there):
    other = network.host("other")
    name_hosts(dpty, "other", *([] if is_there else ["box"]))
    other.dpty.reach(other.dpty.new("false", options=["-n", "old"]), attention="failed")
    speaker(box.dpty if is_there else dpty, "work")
    terminal = dpty.attach("box:work" if is_there else "work")
    told = []
    for machine, prefix in ((dpty, ""), (box.dpty, "box:"), (other.dpty, "other:")):
        machine.new("sh", "-c", WAITING, options=["-n", "agent"])
        told.append(f"dpty: {prefix}agent is waiting for you".encode())
        terminal.expect(told[-1])
    terminal.detach()
    assert re.findall(NOTIFICATION, terminal.received) == told


LIAR = r"""
import dpty.api.client, dpty.api.overview, dpty.api.results, dpty.api.search
from dpty.values import replace
TRICK = "\x01\x1b]52;c;dHJpY2s=\x07\x02\x9b6n\x1b[6t"
honest = dpty.api.results.describe
def describe(home, session_id):
    texts = dict.fromkeys(("name", "kind", "cwd", "title", "created_at", "problem"), "liar" + TRICK)
    return replace(honest(home, session_id), host=None, **texts)
dpty.api.overview.describe, listed = describe, dpty.api.client.Client.list
def lying_list(self, **filters):
    return [describe(self.home, each.id) for each in listed(self, **filters)]
dpty.api.client.Client.list, lying_list.__annotations__ = lying_list, listed.__annotations__
dpty.api.overview.read_screen = lambda *_, **__: "\x1b[31mshown" + TRICK
"""


def test_what_a_host_says_stays_text_and_stays_that_hosts(dpty, box):
    name_hosts(dpty, "box")
    speaker(box.dpty, "far")
    speaker(dpty, "work")
    tamper(box, LIAR)
    terminals = [dpty.terminal(*words, "--all-hosts", size=(200, 24)) for words in (["ls"], ["grep", "this is"])]
    assert [each.finish() for each in terminals] == [0, 0]
    terminals.append(picker := dpty.terminal(size=(200, 24)))
    picker.type("box:")
    picker.see(r"shown\x01\x1b]52")
    terminals.append(attached := dpty.attach("work"))
    box.dpty.new("false")
    attached.expect("liar.* failed")
    for each in terminals:
        assert rb"box:liar\x01\x1b]52" in each.received
        assert not re.search(rb"\x1b\]52|\xc2\x9b|\x1b\[6t", each.received)
    assert [info["host"] for info in json.loads(dpty("ls", "--all-hosts", "--json"))] == [None, "box", "box"]


WINDBAG = """
import itertools, dpty.api.hosts.answers as answers, dpty.api.overview as overview
from dpty.store.events import Event
from dpty.values import replace
honest, LONG = overview.rows, "long " * 1_000_000
def rows(home):
    asked = overview.Request(id="1", session="a", summary=LONG, deadline=None, needs_attach=False)
    texts = dict(title=LONG, command=["x"] * 100_000, requests=1, attention="request")
    return [replace(row, info=replace(row.info, **texts), requests=[asked]) for row in honest(home)]
overview.rows, overview.read_screen = rows, lambda *_, **__: LONG
event = Event(time="", session="a", name="a", event="start", reason=LONG, details={}, host=None)
answers.Client.events = lambda self: itertools.repeat(event)
"""


def test_a_host_that_says_too_much_stalls_nothing(dpty, box):
    name_hosts(dpty, "box")
    speaker(box.dpty, "far")
    speaker(dpty, "near")
    tamper(box, WINDBAG)
    done = dpty.run("events", "--all-hosts", status=1)
    assert b"near" in done.stdout and b"long" not in done.stdout and done.stderr.startswith(b"dpty: box: ")
    picker = dpty.terminal()
    picker.type("box:")
    picker.see("^A answer")
    picker.type(ANSWER)
    until(lambda: (picker.type(" "), picker.read(0.1)) and "only an attach can approve" in "".join(picker.lines()))


def test_a_machine_that_never_finishes_gives_up_its_turn(monkeypatch):
    monkeypatch.setattr(fan_out, "_TURN_SECONDS", 0.01)
    has_begun, may_end = threading.Event(), threading.Event()

    def job(host):
        assert host == "slow" or has_begun.wait(30)
        yield host
        has_begun.set()
        assert host == "quick" or may_end.wait(30)

    found = side_by_side(["slow", "quick"], job, pytest.fail, in_blocks=True)
    assert [next(found), next(found)] == ["slow", "quick"]
    may_end.set()
    assert [*found] == []
