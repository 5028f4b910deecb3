"""Fifty sessions under a random mix of all that can happen to one; then what is left behind.

Usage: python benchmarks/soak.py [SECONDS [SEED]]. Exits 1 on a wrong answer, a hang, a fault or a leak.
"""

import collections
import contextlib
import fcntl
import json
import os
import random
import signal
import struct
import subprocess
import sys
import termios
import threading
import time
import traceback
from pathlib import Path

import psutil
from rig import DPTY, Rig, Terminal

import dpty

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import network, scripted_claude
from tests.support.driver import until

STEADY, SHELLS, AGENTS = 4, 42, 4  # the steady ones are shells that keep their first keeper, so that a leak can grow
MOST_TERMINALS, PATIENCE = 8, 45
WEIGHTS = {
    "attach": 10,
    "share": 5,
    "resize": 15,
    "flood": 15,
    "run": 8,
    "status": 3,
    "wait_on_several": 2,
    "switch": 3,
}
WEIGHTS |= {"ask": 4, "hibernate": 2, "attach_remotely": 1, "kill_program": 2, "kill_keeper": 3, "kill_holder": 1}
WEIGHTS |= {"reload": 1, "stop": 1}
SPARING_THE_STEADY = ("kill_keeper", "kill_holder", "reload", "stop")


class Window(Terminal):
    """Read by a thread of its own, as by a terminal emulator, unless it is stalled."""

    def __init__(self, rig, words, size, *, is_stalled=False):
        super().__init__(rig, [DPTY, *words], size)
        self._is_open = not is_stalled
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):
            while self._is_open:
                self.drain(0.05)

    def __exit__(self, *_):
        self._is_open = False
        self._reader.join()
        super().__exit__()


class Soak:
    """Each action takes a running shell, and raises if dpty does anything wrong."""

    def __init__(self, rig, chance, box):
        self.rig, self.chance, self.box, self.client = rig, chance, box, dpty.Client()
        self.sample, self.windows, self.done = rig.sample("coloured logs", 2_000_000), [], collections.Counter()
        self.steady = self._create(STEADY, ["bash"], idle_ms=86_400_000)
        self.others = self._create(SHELLS, ["bash"], idle_ms=2000)
        self.agents = self._create(AGENTS, ["claude"], idle_ms=2000)
        self.far = box and box.dpty.new("sh")

    def _create(self, count, command, idle_ms):
        (self.rig.root / ".config/dpty/config.toml").write_text(f"keeper_idle_ms = {idle_ms}")
        return [self.client.create(command, restart="always") for _ in range(count)]

    def step(self):
        (action,) = self.chance.choices([*WEIGHTS], WEIGHTS.values())
        session = self.chance.choice(self.others + self.steady * (0 if action in SPARING_THE_STEADY else 3))
        session.resume()
        self.done.update([action, *["wake"] * (not session.info().keeper_pid)])
        signal.alarm(2 * PATIENCE)
        try:
            getattr(self, action)(session)
        except Exception as error:
            error.add_note(f"in {action} of {session.info()}\n{session.screen()[-1000:]}")
            raise
        finally:
            signal.alarm(0)

    def word(self):
        return f"w{self.chance.getrandbits(40):x}"

    def size(self):
        return self.chance.randint(20, 200), self.chance.randint(5, 60)

    def settle(self, *sessions):
        """Wait until each has done all that it was sent."""
        word = self.word()
        for session in sessions:
            session.send(f"echo {word}$((6*7))")
        others = [f"--and={each.id}" for each in sessions[1:]]
        self.rig.dpty("wait", sessions[0].id, f"{word}42", *others, "--timeout", PATIENCE)

    def census(self):
        """The most descriptors, threads and MB of private memory that a steady keeper holds at rest."""
        while self.windows:
            self.windows.pop().__exit__()
        for session in self.steady:
            session.resume()
            self.flood(session)
            self.run(session)
        time.sleep(4)
        keepers = [psutil.Process(session.info().keeper_pid) for session in self.steady]
        facts = [(each.num_fds(), each.num_threads(), round(each.memory_full_info().uss / 1e6, 1)) for each in keepers]
        return tuple(map(max, zip(*facts, strict=True)))

    # Terminals

    def attach(self, session, *options):
        is_stalled = self.chance.random() < 0.2
        self.windows.append(Window(self.rig, ["attach", *options, session.id], self.size(), is_stalled=is_stalled))
        if len(self.windows) > MOST_TERMINALS:
            self.windows.pop(self.chance.randrange(MOST_TERMINALS)).__exit__()

    def share(self, session):
        self.attach(session, "--share")
        self.attach(session, self.chance.choice(["--share", "--read-only"]))

    def resize(self, _session):
        for window in self.windows[-3:]:
            fcntl.ioctl(window.fd, termios.TIOCSWINSZ, struct.pack("4H", *self.size()[::-1], 0, 0))

    def switch(self, session):
        """A line typed at the terminal afterwards must reach the other session."""
        word, target = self.word(), self.client.create(["cat"])
        self.settle(session)
        with self.visit(session.id, session.screen) as window:
            window.type(f"{DPTY} switch {target.id}\r".encode())
            until(lambda: target.info().attached, PATIENCE)
            window.type(f"{word}\r".encode())
            target.wait(f"{word}\n{word}", screen=True, timeout=PATIENCE)
        target.forget(force=True)

    def attach_remotely(self, _session):
        """It must come back by itself after a cut. Keys are dropped until then."""
        if self.box:
            word, screen = self.word(), lambda: self.box.dpty("screen", self.far)
            with self.visit(f"box:{self.far}", screen) as window:
                self.box.relay.cut()
                until(lambda: window.type(f"echo {word}$((6*7))\r".encode()) or f"{word}42" in screen(), PATIENCE)

    @contextlib.contextmanager
    def visit(self, reference, screen):
        """A terminal whose keys are known to arrive. Attaches that are starting go first, or they would replace it."""
        for window in self.windows:
            until(lambda window=window: time.perf_counter() > window.began + 2)
        with Window(self.rig, ["attach", reference], (120, 40)) as window:
            window.type(f"echo {(word := self.word())}$((6*7))\r".encode())
            until(lambda: f"{word}42" in screen(), PATIENCE)
            yield window

    # Scripts

    def flood(self, session):
        session.send(f"cat {self.sample}")

    def run(self, session):
        self.settle(session)
        line = f"echo {(word := self.word())}$((6*7)); (exit 3)"
        ran = json.loads(self.rig.dpty("run", session.id, "--json", "--timeout", PATIENCE, line, check=False))
        assert (ran["output"], ran["exit_code"]) == (f"{word}42\n", 3), ran
        last = json.loads(self.rig.dpty("history", session.id, "--json"))[-1]
        assert (last["command"], last["exit_code"]) == (line, 3), last
        assert self.rig.dpty("grep", f"^{word}42$", session.id).endswith(f"{word}42")

    def status(self, _session):
        assert not json.loads(self.rig.dpty("status", "--json"))["request"]
        assert not [each for each in json.loads(self.rig.dpty("ls", "--json")) if each["status"] == "lost"]

    def wait_on_several(self, session):
        running = [each for each in self.others if each is not session and each.info().status == "running"]
        self.settle(session, *self.chance.sample(running, 3))

    def ask(self, _session, agent=None):
        agent, word = agent or self.chance.choice(self.agents), self.word()
        if self.chance.random() < 0.2:
            self.kill(agent.info().keeper_pid)
        assert self.rig.dpty("ask", agent.id, word, "--timeout", PATIENCE) == f"heard:{word}"

    def hibernate(self, session):
        self.ask(session, agent := self.chance.choice(self.agents))
        agent.wait(activity="idle", timeout=PATIENCE)
        agent.hibernate()
        assert (agent.info().status, agent.info().pid) == ("hibernating", None)

    # Mishaps

    def kill(self, pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            if pid:
                psutil.Process(pid).kill()

    def kill_program(self, session):
        self.settle(session)
        self.kill(pid := session.info().pid)
        until(lambda: (info := session.info()).pid not in (pid, None) or info.status == "restart-loop", PATIENCE)

    def survive(self, session, mishap):
        """In the middle of a flood, the shell must not notice."""
        self.settle(session)
        self.flood(session)
        mishap(before := session.info())
        self.settle(session)
        assert session.info().pid == before.pid

    def kill_keeper(self, session):
        self.survive(session, lambda info: self.kill(info.keeper_pid))

    def kill_holder(self, session):
        self.survive(session, lambda info: self.kill(info.holder_pid))

    def reload(self, session):
        self.survive(session, lambda _: session.reload())

    def stop(self, session):
        session.stop()


def hang(*_):
    raise TimeoutError("an action hung")


def prepare(rig, cleanup):
    """Returns the other host, if there is an sshd to play it."""
    for folder in ("bin", "net", ".config/dpty"):
        (rig.root / folder).mkdir(parents=True)
    (rig.root / ".bashrc").write_text("PS1='ready$ '")
    (rig.root / "bin/claude").write_text(f"#!{sys.executable}\n{Path(scripted_claude.__file__).read_text()}")
    (rig.root / "bin/claude").chmod(0o755)
    rig.env["PATH"] = f"{rig.root}/bin:/usr/bin:/bin"
    os.environ.clear()
    os.environ.update(rig.env)
    os.chdir(rig.root)
    if not (network.SSH and network.SSHD):
        return None
    return cleanup.enter_context(contextlib.closing(network.Network(rig.root / "net", rig.root / "bin"))).host("box")


def main(duration=600.0, seed=1):
    signal.signal(signal.SIGALRM, hang)
    with Rig() as rig:
        with contextlib.ExitStack() as cleanup:
            soak, faults = Soak(rig, random.Random(seed), prepare(rig, cleanup)), []
            cleanup.callback(lambda: [window.__exit__() for window in soak.windows])
            before, deadline = soak.census(), time.monotonic() + duration
            while time.monotonic() < deadline and len(faults) < 10:
                try:
                    soak.step()
                except (AssertionError, ValueError, OSError, dpty.DptyError, subprocess.SubprocessError) as error:
                    faults.append(error)
                    traceback.print_exc()
            after = soak.census()
            faults += [event.reason for event in soak.client.events() if event.event == "problem"]
            faults += [path.read_text() for path in rig.root.rglob("crash.log") if path.stat().st_size]
            soak.client.stop_all()
        with contextlib.suppress(AssertionError):
            until(lambda: not rig.processes())
        left = [" ".join(process.cmdline()) for process in rig.processes()]
    print(f"actions: {dict(soak.done)}\n(descriptors, threads, MB) before: {before}, after: {after}")
    print(f"processes left: {left}\nfaults: {faults}")
    return bool(left or faults or after[0] > before[0] or after[1] > before[1] or after[2] > 2 * before[2])


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
