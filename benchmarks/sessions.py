"""Echo in the sessions that people run, beside tmux.

Usage: python benchmarks/sessions.py [--keys N] [PART...]
The parts are claude, codex, shell, disk, busy, scrollback and grep; the default is all of them. The agents are real
ones, in the tests' sandbox, and the slow disk needs strace. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import itertools
import os
import random
import shlex
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from compare import p99, start
from rig import DPTY, Rig, Terminal, plain, print_table

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.sandbox import Sandbox

PEERS = ("dpty", "tmux")
TURNS = 2  # each peer has this many, in turn
KEYS_IN_A_LINE = 20
LETTERS = (
    chr(code).encode() for code in itertools.cycle(range(0x4E00, 0x9F00))
)  # so that no repaint passes for an echo


def type_keys(terminal, count, end_of_line, *, pause=0.005):
    times = []
    for number in range(1, count + 1):
        key = next(LETTERS)
        began = time.perf_counter()
        terminal.type(key)
        times.append(terminal.expect(key, timeout=10) - began)
        terminal.drain(random.uniform(0.5, 1.5) * pause)  # or keys would fall in step with timers
        if number % KEYS_IN_A_LINE == 0:
            terminal.type(end_of_line)
            terminal.drain(0.02)
    return times


@contextlib.contextmanager
def attached(rig, peer, command, ready, prefix=()):
    """dpty is given the command itself, by which it knows an agent or a shell."""
    argv = [DPTY, "new", "-n", "it", *command] if peer == "dpty" else None
    argv = argv or start(rig, peer, f"exec {shlex.join(command)}", attached=True)
    with Terminal(rig, [*prefix, *argv]) as terminal:
        terminal.expect(ready, answering=True)
        terminal.drain(0.5)
        yield terminal
    rig.clear()


def agent(rig, peer, keys, name, ready):
    """The agent takes many milliseconds to draw a key. To time the multiplexer alone, its terminal is made to echo."""
    with contextlib.closing(Sandbox(rig.root, rig.root)) as box:
        rig.env |= box.env | {"PATH": f"{box.path}:{rig.env['PATH']}"}
        chance = random.Random()
        (rig.root / "story").write_text("".join(f"- **Once** `upon` {plain(chance)}" for _ in range(600)))
        (rig.root / "paced").touch()
        with attached(rig, peer, [name, "recite:story"], ready, box.enter) as terminal:
            terminal.expect(b"upon", answering=True)
            terminal.drain(1)
            drawn = type_keys(terminal, keys // 10, b"\x15", pause=0.02)
            oldest = min((each for each in rig.processes() if name in each.name()), key=lambda each: each.create_time())
            rig.run("stty", "-F", f"/proc/{oldest.pid}/fd/0", "echo", "-echoctl")
            echoed = type_keys(terminal, keys, b"\x15")
            terminal.expect(b"upon", timeout=5)  # it is still streaming
    return {f"{name} streaming": echoed, f"The same, until {name} has drawn the key": drawn}


def claude(rig, peer, keys):
    return agent(rig, peer, keys, "claude", b"Claude")


def codex(rig, peer, keys):
    return agent(rig, peer, keys, "codex", b"Codex")


def shell(rig, peer, keys):
    (rig.root / ".bashrc").write_text("PS1='ready$ '\n")
    with attached(rig, peer, ["bash"], b"ready") as terminal:
        return {"bash with integration": type_keys(terminal, keys, b"\x01: \r")}


def disk(rig, peer, keys):
    """The keeper's workers wait 50 ms for each write and 500 ms for each sync. tmux writes nothing."""
    (rig.root / ".bashrc").write_text("PS1='ready$ '\n")
    with attached(rig, peer, ["bash"], b"ready") as terminal, contextlib.ExitStack() as stack:
        terminal.type(b":\r")
        terminal.drain(1.2)  # until each thread has had a job
        for keeper in (process for process in rig.processes() if process.name() == "dpty-keeper"):
            threads = [f"-p{thread.id}" for thread in keeper.threads() if thread.id != keeper.pid]
            delays = ["-einject=write,renameat:delay_enter=50ms", "-einject=fsync:delay_enter=500ms"]
            tracer = subprocess.Popen(["strace", "-qqo/dev/null", "-ewrite,renameat,fsync", *delays, *threads])
            stack.enter_context(tracer)
            stack.callback(tracer.terminate)
        terminal.drain(0.2)
        return {"The same on a slow disk": type_keys(terminal, keys, b"\x01: \r")}


def busy(rig, peer, keys):
    (rig.root / ".bashrc").write_text("PS1='ready$ '\n")
    with attached(rig, peer, ["bash"], b"ready") as terminal, contextlib.ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.callback(stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"])).kill)
        return {"The same with every core busy": type_keys(terminal, keys, b"\x01: \r")}


def while_read(rig, peer, keys, readers):
    """Another client reads a full scrollback four times a second."""
    command = ["sh", "-c", f"cat {rig.sample('coloured logs', 4_000_000)}; stty raw -echo; echo @@@; exec cat"]
    with attached(rig, peer, command, b"@@@") as terminal:
        socket = max(rig.root.glob("tmux-*/*"), key=lambda path: path.stat().st_ctime, default=None)
        loop = f"while {readers[peer].replace('tmux', f'tmux -S {socket}')} > /dev/null; do sleep 0.25; done"
        with subprocess.Popen(["sh", "-c", loop], env=rig.env) as reader:
            times = type_keys(terminal, keys, b"\r\n")
            assert reader.poll() is None
            reader.kill()
        return times


def scrollback(rig, peer, keys):
    readers = {"dpty": f"{DPTY} screen --scrollback it", "tmux": "tmux capture-pane -p -S -"}
    return {"While the scrollback is read": while_read(rig, peer, keys, readers)}


def grep(rig, peer, keys):
    readers = {"dpty": f"{DPTY} grep 12:07:00 it", "tmux": "tmux capture-pane -p -S - | grep 12:07:00"}
    return {"While it is searched": while_read(rig, peer, keys, readers)}


def main():
    parts = [claude, codex, shell, disk, busy, scrollback, grep]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[part.__name__ for part in parts])
    parser.add_argument("--keys", type=int, default=1500, help="for each peer and part")
    options, times = parser.parse_args(), {}
    for part in (part for part in parts if part.__name__ in options.parts):
        for peer in PEERS * TURNS:
            with Rig() as rig:
                for label, found in part(rig, peer, options.keys // TURNS).items():
                    times.setdefault(label, {each: [] for each in PEERS})[peer] += found
    rows = []
    for label, found in times.items():
        rows.append([label])
        for statistic in (median, p99):
            ours, theirs = (statistic(found[peer]) * 1e6 for peer in PEERS)
            rows[-1] += [f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"]
    print_table(["Echo (µs)", "dpty, median", "tmux", "÷ tmux", "dpty, p99", "tmux", "÷ tmux"], rows)


if __name__ == "__main__":
    main()
