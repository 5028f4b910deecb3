"""Starting keepers: one at a time, ahead of the command that needs one, and many from one nursery."""

import os
import signal
import threading
from types import SimpleNamespace

import psutil

from dpty.api import launcher, lifecycle
from dpty.keeper import ledger, tether
from dpty.keeper.loop import Loop
from dpty.store import config
from dpty.store.state import SessionFiles
from dpty.values import replace
from tests.support.driver import cmdline, until
from tests.test_faults import still_works


def test_sessions_resumed_together_are_each_their_own(dpty):
    shells = [dpty.shell() for _ in range(3)]
    piped = dpty.new("cat", options=["--pipe", "--restart", "always"])
    dpty.power_cut()
    assert dpty("resume", "--all").count("resumed") == 4
    until(lambda: not any("nursery" in cmdline(each) for each in dpty.processes()))
    for info in dpty.sessions():
        for role in ("keeper", "holder"):
            pid = info[f"{role}_pid"]
            assert (cmdline(psutil.Process(pid))[:2], os.getsid(pid)) == ([f"dpty-{role}", info["id"]], pid)
    os.kill(dpty.info(shells[0])["holder_pid"], signal.SIGKILL)
    dpty("stop", shells[1])
    assert cmdline(psutil.Process(dpty.replace_keeper(shells[2])["keeper_pid"]))[1] == shells[2]
    for session in (shells[0], shells[2]):
        still_works(dpty, session)
    dpty("send", piped, "through")
    dpty.wait(piped, "through")


def test_a_session_comes_back_though_the_shared_nursery_has_gone(dpty, monkeypatch):
    session = dpty.shell()
    dpty.power_cut()
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", "/bin/false")
        nursery = launcher.Nursery(session, pipe=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(dpty.root))
    assert lifecycle.resume(SessionFiles(dpty.env["DPTY_HOME"], session), nursery=nursery)
    nursery.close()
    still_works(dpty, session)


def test_a_keeper_started_for_a_command_that_is_refused_goes_away(dpty):
    assert "No such option" in dpty.error("new", "--nonsense", status=2)
    until(lambda: not dpty.processes())
    assert dpty.sessions() == []


def test_a_status_that_a_client_was_told_of_is_on_disk_though_a_later_one_waits(dpty, monkeypatch):
    monkeypatch.setattr("faulthandler.enable", print)
    session = dpty.new("cat")
    dpty("stop", session)
    files, loop = SessionFiles(dpty.env["DPTY_HOME"], session), Loop(print)
    signal.set_wakeup_fd(-1)
    order = launcher.order_for(files, files.record(), config.Config({}), None)
    found = tether.Inheritance(line=None, holder=0, held={"lock": -1}, memos={}, taken={})
    nobody = SimpleNamespace(hold=lambda _: None, remember=lambda *_: None)
    books, slow_disk, seen = ledger.Ledger(loop, nobody, found, order, print), threading.Event(), []
    books.on_disk(slow_disk.wait)
    books.save_status(replace(books.found_status, title="told"), sync=False)
    books.saved()
    books.on_disk(lambda: seen.append(files.stored_status().title))
    books.save_status(replace(books.found_status, title="later"), sync=False)
    slow_disk.set()
    assert until(lambda: seen) == ["told"]
    until(lambda: files.stored_status().title == "later")
