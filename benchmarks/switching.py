"""Switching sessions beside tmux, and what a second terminal adds to echo.

    python benchmarks/switching.py [switch] [echo] [--rounds N]

tmux is left out if it is not on PATH. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import os
import select
import shutil
import subprocess
import time
from statistics import median

from rig import DPTY, SIZE, Rig, Terminal, print_table

MARKS = {"one": b"@@@", "two": b"%%%"}
SECOND_TERMINALS = {"none": None, "of the same size": SIZE, "of another size": (60, 20)}


def program(rig, name):
    return ["sh", "-c", f"cat {rig.sample('coloured logs', 300_000)}; echo; echo {MARKS[name].decode()}; exec cat"]


def flips(terminal, rounds, prepare, go):
    """From the key or command to the last row of the other session. The terminal has seen both before."""
    times = []
    for turn in range(2 + rounds):
        name = ("two", "one")[turn % 2]
        prepare()
        terminal.drain(0.3)
        began = time.perf_counter()
        started = go(name)
        times.append(terminal.expect(MARKS[name]) - began)
        terminal.drain(0.1)
        if started:
            started.wait()
    return median(times[2:]) * 1000


def dpty_switch(rig, rounds):
    for name in reversed(MARKS):
        rig.dpty("new", "-d", "-n", name, "--size", "{}x{}".format(*SIZE), *program(rig, name))
        rig.dpty("wait", name, MARKS[name].decode())
    with Terminal(rig, [DPTY]) as terminal:
        terminal.expect(b"two")
        terminal.type(b"one\r")
        terminal.drain(1)
        return flips(terminal, rounds, lambda: terminal.type(b"\x1c"), lambda _: terminal.type(b"\r"))


def tmux_switch(rig, rounds):
    (rig.root / "tmux.conf").write_text("set -g history-limit 10000\nset -g status off\n")
    tmux = ["tmux", "-L", rig.name(), "-f", "tmux.conf"]
    for name in MARKS:
        rig.run(*tmux, "new", "-d", "-s", name, "-x", SIZE[0], "-y", SIZE[1], *program(rig, name))

    def command(name):
        return subprocess.Popen([*tmux, "switch-client", "-t", name], env=rig.env, cwd=rig.root)

    with Terminal(rig, [*tmux, "attach", "-t", "one"]) as terminal:
        terminal.drain(1)
        return flips(terminal, rounds, lambda: None, command)


def echoes(rig, size, pause):
    name, times = rig.name(), []
    with contextlib.ExitStack() as stack:
        terminal = stack.enter_context(Terminal(rig, [DPTY, "new", "-n", name, "sh", "-c", "stty raw -echo; exec cat"]))
        terminal.drain(0.6)
        if size:
            second = stack.enter_context(Terminal(rig, [DPTY, "attach", "--share", name], size))
            second.drain(0.6)
        for count in range(300):
            key = b"#%&_"[count % 4 :][:1]
            began = time.perf_counter()
            terminal.type(key)
            times.append(terminal.expect(key) - began)
            terminal.drain(pause)
            if size and select.select([second.fd], [], [], 0)[0]:
                os.read(second.fd, 1 << 16)
    rig.clear()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["switch", "echo"])
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    with Rig() as rig:
        if "switch" in options.parts:
            ours = dpty_switch(rig, 5 * options.rounds)
            rig.clear()
            theirs = tmux_switch(rig, 5 * options.rounds) if shutil.which("tmux") else float("nan")
            rig.clear()
            row = ["Enter in the picker, or switch-client (ms)", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]
            print_table(["", "dpty", "tmux", "÷ tmux"], [row])
        if "echo" in options.parts:
            rows = []
            for pace, pause in (("back to back", 0), ("5 ms apart", 0.005)):
                times = {kind: [] for kind in SECOND_TERMINALS}
                for _ in range(options.rounds):
                    for kind, size in SECOND_TERMINALS.items():
                        times[kind] += echoes(rig, size, pause)
                medians = [median(each) * 1e6 for each in times.values()]
                cells = [f"{each:.0f} ({each / medians[0]:.2f})" for each in medians]
                rows.append([f"Echo, keys {pace}, median (µs)", *cells])
            print_table(["Second terminal:", *SECOND_TERMINALS], rows)


if __name__ == "__main__":
    main()
