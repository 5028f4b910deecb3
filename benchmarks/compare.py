"""dpty beside tmux, GNU screen, zellij and dtach, on the same work, interleaved in one run.

Usage: python benchmarks/compare.py [--rounds N] [--peers tmux,dtach] [--baseline DPTY] [--only PATTERN] [PART...]
The parts are echo, interrupt, throughput, versions, commands, attaching and logs; the default is all of them.
PATTERN picks rows of echo and throughput by their labels, as in --only 'Redraws, attached'.
DPTY is the command of another installation, such as the last release, to race as well.
Peers that are not on PATH are left out. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median, quantiles

import psutil
from rig import DPTY, KINDS, SIZE, Rig, Terminal, print_table

import dpty.hook

BURST, SUSTAINED = 32_000_000, 160_000_000  # dpty's screen model may trail a flood by 32 MiB


def start(rig, peer, command, *, attached):
    """The command line that runs `command` under a peer with 10,000 lines of scrollback."""
    name, script = rig.name(), rig.root / rig.name()
    script.write_text(f"#!/bin/sh\n{command}\n")
    script.chmod(0o755)
    cols, rows = SIZE
    (rig.root / "tmux.conf").write_text("set -g history-limit 10000\nset -g status off\n")
    (rig.root / "zellij.kdl").write_text(
        f"scroll_buffer_size 10000\npane_frames false\nshow_startup_tips false\nshow_release_notes false\n"
        f'default_shell "{script}"\n'
        f'session_serialization false\ndefault_layout "{rig.root}/layout.kdl"\n'
    )
    (rig.root / "layout.kdl").write_text("layout {\n pane\n}\n")
    new = ["new", *([] if attached else ["-d", "--size", f"{cols}x{rows}"]), script]
    zellij = ["zellij", "--config", rig.root / "zellij.kdl"]
    return {
        "dpty": [DPTY, *new],
        "baseline": [rig.baseline, *new],
        "tmux": [
            "tmux",
            "-L",
            name,
            "-f",
            "tmux.conf",
            "new",
            *([] if attached else ["-d", "-x", cols, "-y", rows]),
            script,
        ],
        "screen": ["screen", "-c", os.devnull, "-h", 10000, "-S", name, *([] if attached else ["-d", "-m"]), script],
        "zellij": [*zellij, "-s", name] if attached else [*zellij, "attach", "--create-background", name],
        "none": [script],  # no multiplexer at all, for echo and interrupt only
        "dtach": ["dtach", "-c" if attached else "-n", rig.root / name, "-z", "-r", "none", script],
    }[peer]


def opened(rig, peer, command):
    terminal = Terminal(rig, start(rig, peer, command, attached=True))
    terminal.drain(1.5 if peer == "zellij" else 0.5)
    return terminal


def interleaved(rig, options, measure):
    results = {peer: [] for peer in options.peers}
    for turn in range(options.rounds):
        for peer in options.peers[turn % len(options.peers) :] + options.peers[: turn % len(options.peers)]:
            results[peer] += measure(peer)
            rig.clear()
    return results


def row(label, values, digits):
    ratios = [f"{values['dpty'] / values[peer]:.2f}" if peer in values else "" for peer in ("tmux", "dtach")]
    return [label, *(f"{value:.{digits}f}" for value in values.values()), *ratios]


def summary(results, scale=1, statistic=median):
    return {peer: statistic(values) * scale for peer, values in results.items()}


def p99(values):
    return quantiles(values, n=100)[98]


def echo(rig, options):
    """After a pause every process on the way must first wake up, which no multiplexer can avoid."""
    for pace, pause, keys in (("back to back", 0, 5000), ("5 ms apart", 0.005, 600)):
        if not re.search(options.only, f"Echo, keys {pace}"):
            continue

        def measure(peer, pause=pause, keys=keys):
            times = []
            with opened(rig, peer, "stty raw -echo; exec cat") as terminal:
                for count in range(50 if peer == "zellij" else keys):
                    key = b"#%&_"[count % 4 :][:1]  # characters that are in no escape sequence
                    began = time.perf_counter()
                    terminal.type(key)
                    times.append(terminal.expect(key) - began)
                    if peer == "zellij":  # it repaints whole rows, so the last key must be gone
                        terminal.type(b"\r \r")
                    terminal.drain(0.03 if peer == "zellij" else pause)
            return times

        results = interleaved(rig, options, measure)
        yield row(f"Echo, keys {pace}, median (µs)", summary(results, 1e6), 0)
        yield row(f"Echo, keys {pace}, p99 (µs)", summary(results, 1e6, p99), 0)


def interrupt(rig, options):
    sample = rig.sample("plain logs", 4_000_000)

    def measure(peer):
        times = []
        with opened(rig, peer, "PS1='@@@ ' exec bash --norc") as terminal:
            for _ in range(5):
                terminal.type(f"clear; cat $(yes {sample} | head -n 500)\r".encode())
                terminal.drain(0.3)
                began = time.perf_counter()
                terminal.type(b"\3")
                times.append(terminal.expect(b"@@@") - began)
                terminal.drain(0.1)
        return times

    yield row("Ctrl-C to prompt in a flood (ms)", summary(interleaved(rig, options, measure), 1e3), 2)


def cpu_seconds(rig, peer):
    """Of the multiplexer's own processes, once its screen is up to date."""
    if command := {"dpty": DPTY, "baseline": rig.baseline}.get(peer):
        rig.run(command, "screen", next((rig.root / "state/keepers").iterdir()).name)
    ours = [process for process in rig.processes() if process.name() not in ("cat", "sleep")]
    tasks = (task for process in ours for task in Path(f"/proc/{process.pid}/task").iterdir())
    nanoseconds = 0
    for task in tasks:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a thread that has just ended
            nanoseconds += int((task / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


def attached(rig, peer, sample):
    """The seconds that a flood takes, and the CPU seconds."""
    with opened(rig, peer, f"read go; cat {sample}; echo; echo @@@; exec sleep 600") as terminal:
        used, began = cpu_seconds(rig, peer), time.perf_counter()
        terminal.type(b"\r")
        return terminal.expect(b"@@@") - began, cpu_seconds(rig, peer) - used


def detached(rig, peer, sample):
    go, done = rig.root / rig.name(), rig.root / rig.name()
    os.mkfifo(go)
    os.mkfifo(done)
    command = f"read go < {go}; cat {sample}; echo > {done}; exec sleep 600"
    rig.run(*start(rig, peer, command, attached=False), stdout=subprocess.DEVNULL)
    time.sleep(1.5 if peer == "zellij" else 0.2)
    used = cpu_seconds(rig, peer)
    go.write_text("\n")
    began = time.perf_counter()
    done.read_text()
    return time.perf_counter() - began, cpu_seconds(rig, peer) - used


def throughput(rig, options):
    costs = []
    for kind, size in [*((kind, BURST) for kind in KINDS), ("redraws", SUSTAINED)]:
        labels = {flood: f"{kind.capitalize()}, {flood.__name__}, {size // 10**6} MB" for flood in (attached, detached)}
        if not (wanted := [flood for flood, label in labels.items() if re.search(options.only, label)]):
            continue
        sample = rig.sample(kind, size)
        megabytes = sample.stat().st_size / 1e6
        for flood in wanted:
            results = interleaved(rig, options, lambda peer: [flood(rig, peer, sample)])  # noqa: B023
            speeds = {peer: [megabytes / seconds for seconds, _ in runs] for peer, runs in results.items()}
            yield row(f"{labels[flood]} (MB/s)", summary(speeds), 1)
            used = {peer: [cpu for _, cpu in runs] for peer, runs in results.items()}
            costs.append(row(f"{labels[flood]} (CPU seconds per GB)", summary(used, 1000 / megabytes), 1))
        sample.unlink()
    yield from costs


def versions(rig, options):
    """Start-up and memory, which only another dpty can be set beside."""
    if not options.baseline:
        return
    installed = {"dpty": DPTY, "baseline": options.baseline}
    others = [""] * (len(options.peers) - 2)
    for label, words in {
        "`new -d`": "new -d cat",
        "`send`": "send PEER x",
        "`screen`": "screen PEER",
        "`ls`": "ls",
    }.items():
        times = {peer: [] for peer in installed}
        for peer, command in installed.items():
            rig.run(command, "new", "-d", "-n", peer, "cat")
        for _ in range(8 * options.rounds):
            for peer, command in random.sample([*installed.items()], 2):
                times[peer].append(rig.timed(command, *words.replace("PEER", peer).split()))
        rig.clear()
        yield [f"{label} (ms)", *(f"{median(values) * 1e3:.1f}" for values in times.values()), *others, "", ""]
    sample, sizes = rig.sample("coloured logs", 2_000_000), []
    for command in installed.values():
        for _ in range(10):
            rig.run(command, "new", "-d", "--size", "120x40", "sh", "-c", f"cat {sample}; exec cat")
        time.sleep(4)
        ours = [process for process in rig.processes() if process.name() != "cat"]
        sizes.append(f"{sum(process.memory_full_info().pss for process in ours) / 1e7:.1f}")
        rig.clear()
    yield ["PSS of an awake session with 10,000 coloured lines (MB)", *sizes, *others, "", ""]


def filled(rig, kind, size):
    """A session that has printed this much, and then @@@."""
    session = rig.dpty("new", "-d", "--size", "120x40", "sh", "-c", f"cat {rig.sample(kind, size)}; echo @@@; exec cat")
    rig.dpty("wait", session, "@@@")
    return session


def commands(rig, options):
    shell = rig.dpty("new", "-d", "-n", "shell")
    crowd = Rig()
    for _ in range(100):
        crowd.dpty("new", "-d", "cat")
    rig.env["DPTY_SESSION"] = shell
    hook = json.dumps({"hook_event_name": "PermissionRequest", "session_id": "abc"}).encode()

    measures = {
        '`python -c "import click"`': lambda: rig.timed(sys.executable, "-c", "import click"),
        "`tag-agent`": lambda: rig.timed(DPTY, "tag-agent", "shell", rig.name()),
        "`send`": lambda: rig.timed(DPTY, "send", "shell", "true"),
        "`screen`": lambda: rig.timed(DPTY, "screen", "shell"),
        "claude's permission hook": lambda: rig.timed(sys.executable, "-I", "-S", dpty.hook.__file__, input=hook),
        "`ls` with 100 sessions": lambda: crowd.timed(DPTY, "ls"),
        "`new -d`": lambda: rig.timed(DPTY, "new", "-d", "cat"),
    }
    with crowd:
        time.sleep(3)
        yield from beside_the_first(measures, 6 * options.rounds)
    del rig.env["DPTY_SESSION"]


def beside_the_first(measures, repeats, prepare=lambda: None):
    times = {label: [] for label in measures}
    for _ in range(repeats):
        prepare()
        for label, measure in random.sample([*measures.items()], len(measures)):
            times[label].append(measure())
    unit = median(next(iter(times.values())))
    for label, values in times.items():
        yield [label, f"{median(values) * 1e3:.1f} ms", f"{median(values) / unit:.2f}×"]


def attaching(rig, options):
    """To sessions with a full scrollback, from a terminal that has seen none of it."""
    same, newer, resized = (filled(rig, "coloured logs", 8_000_000) for _ in range(3))
    other_sizes = itertools.cycle([(100, 30), (150, 50)])

    def stay_away():
        rig.dpty("send", newer, "news")
        time.sleep(1.2)  # as in a real absence, the scrollback is compressed

    def shown(*argv, size=SIZE):
        time.sleep(0.15)
        with Terminal(rig, argv, size) as terminal:
            return terminal.expect(b"@@@") - terminal.began

    def click():
        time.sleep(0.15)
        with Terminal(rig, [sys.executable, "-c", "import click"]) as terminal:
            terminal.process.wait()
            return time.perf_counter() - terminal.began

    measures = {
        "`import click` on a terminal": click,
        "`attach` to last line, full scrollback": lambda: shown(DPTY, "attach", same),
        "The same after new output": lambda: shown(DPTY, "attach", newer),
        "The same at another size": lambda: shown(DPTY, "attach", resized, size=next(other_sizes)),
    }
    yield from beside_the_first(measures, 3 * options.rounds, stay_away)


def logs(rig, options):
    for kind in ("plain logs", "coloured logs"):
        session = filled(rig, kind, 80_000_000)
        segments = sorted((rig.root / "state/keepers" / session / "journal").glob("*.out"))
        megabytes = sum(path.stat().st_size for path in segments) / 1e6
        lines = {
            "cat": f"cat {' '.join(map(str, segments))}",
            "raw": f"{DPTY} logs --raw {session}",
            "plain": f"{DPTY} logs {session}",
        }
        times = {label: [] for label in lines}
        for _ in range(options.rounds):
            for label, line in lines.items():
                times[label].append(rig.timed("sh", "-c", f"{line} | wc -c"))
        speed = {label: megabytes / median(values) for label, values in times.items()}
        if kind == "plain logs":
            yield [
                "`logs --raw` on a full journal, into a pipe",
                f"{speed['raw']:.0f} MB/s",
                f"{speed['raw'] / speed['cat']:.2f}× `cat`",
            ]
        reader = subprocess.Popen([DPTY, "logs", session], env=rig.env, stdout=subprocess.PIPE)
        peak = 0
        while reader.stdout.read(1 << 20):
            peak = max(peak, psutil.Process(reader.pid).memory_info().rss / 1e6)
        reader.communicate()
        yield [f"`logs` on a full journal of {kind}", f"{speed['plain']:.0f} MB/s", f"{peak:.0f} MB of memory"]


def main():
    races, solos = [echo, interrupt, throughput, versions], [commands, attaching, logs]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[part.__name__ for part in races + solos])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", default="tmux,screen,zellij,dtach")
    parser.add_argument("--baseline")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    options.peers = ["dpty", *(peer for peer in options.peers.split(",") if peer == "none" or shutil.which(peer))]
    options.peers[1:1] = ["baseline"] if options.baseline else []
    for heading, parts in (
        (["Measure", *options.peers, "÷ tmux", "÷ dtach"], races),
        (["Measure", "dpty", "Beside"], solos),
    ):
        rows = []
        for part in parts:
            if part.__name__ in options.parts:
                with Rig(options.baseline) as rig:
                    rows += part(rig, options)
        if rows:
            print_table(heading, rows)


if __name__ == "__main__":
    main()
