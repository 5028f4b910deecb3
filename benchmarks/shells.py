"""What shell integration costs, and how fast `dpty run` is. Prints Markdown tables."""

import os
import shutil
import statistics
import sys
import time

from rig import DPTY, Rig, Terminal, print_table

import dpty
from dpty.shells import launch

ROUNDS = int(os.environ.get("ROUNDS", 40))
FLOOD_BYTES = 1_000_000 * ROUNDS
START_UP = {
    "bash": (".bashrc", "PS1='ready$ '"),
    "zsh": (".zshrc", "PS1='ready$ '"),
    "fish": (".config/fish/config.fish", "set fish_greeting; function fish_prompt; printf 'ready$ '; end"),
}


def prepare_home(rig):
    for name, text in START_UP.values():
        (rig.root / name).parent.mkdir(parents=True, exist_ok=True)
        (rig.root / name).write_text(text)
    for folder in (".local/share", ".cache"):  # or fish starts reading every man page
        (rig.root / folder / "fish/generated_completions").mkdir(parents=True)


def next_prompt(terminal):
    """Not the old one, which fish draws again as it takes the line."""
    seen = b""
    while b"ready$ " not in seen.partition(b"\n")[2]:
        seen += os.read(terminal.fd, 65536)
    return time.perf_counter()


def shell_times(rig, shell, is_integrated):
    """Seconds to the first prompt, and then from Enter to the next, on a terminal with no keeper in between."""
    argv, folder = [shutil.which(shell)], rig.root / rig.name()
    if is_integrated:
        start = launch.start(argv, rig.env, str(folder), "0", [])
        folder.mkdir()
        for name, data in start.files.items():
            (folder / name).write_bytes(data)
        argv, added = start.argv, start.env
    else:
        added = {}
    with Terminal(rig, ["env", *(f"{name}={value}" for name, value in added.items()), *argv]) as terminal:
        started, prompts = terminal.expect(b"ready$ ") - terminal.began, []
        for _ in range(5):
            terminal.type(b"true")
            terminal.drain(0.02)
            began = time.perf_counter()
            terminal.type(b"\r")
            prompts.append(next_prompt(terminal) - began)
        return started, statistics.median(prompts)


def overheads(rig):
    for shell in filter(shutil.which, START_UP):
        rounds = [[shell_times(rig, shell, each) for each in (False, True)] for _ in range(max(3, ROUNDS // 3))]
        for at, (what, goal) in enumerate((("start", 10), ("command and prompt", 2))):
            without, with_it = (1000 * statistics.median(each[side][at] for each in rounds) for side in (0, 1))
            yield (
                f"{shell}: {what}",
                f"{without:.1f} ms",
                f"{with_it:.1f} ms",
                f"{with_it - without:+.1f} ms",
                f"+{goal} ms",
            )


def runs(rig):
    session_id = rig.dpty("new", "-d", "bash")
    session = dpty.Client(rig.env["DPTY_HOME"]).get(session_id)
    session.run("true")
    pairs = [
        (rig.timed(DPTY, "run", session_id, "true"), rig.timed(sys.executable, "-c", "import click"))
        for _ in range(ROUNDS)
    ]
    ours, floor = (1000 * statistics.median(each) for each in zip(*pairs, strict=True))
    yield "`run true`", f"{ours:.1f} ms", f"`import click`: {floor:.1f} ms", f"{ours / floor:.2f}×", "1.3×"

    times = []
    for _ in range(3 * ROUNDS):
        began = time.perf_counter()
        session.run("true")
        times.append(time.perf_counter() - began)
    yield '`Session.run("true")`', f"{1000 * statistics.median(times):.1f} ms", "", "", "5 ms"

    for kind in ("plain logs", "coloured logs"):
        sample = rig.sample(kind, FLOOD_BYTES)
        rounds = [flood_seconds(rig, sample) for _ in range(3)]
        ours, logs, unread = (
            sample.stat().st_size / 1e6 / statistics.median(each) for each in zip(*rounds, strict=True)
        )
        beside = f"with no reader: {unread:.0f} MB/s; `logs`: {logs:.0f} MB/s"
        yield f"`run cat`, {kind}", f"{ours:.0f} MB/s", beside, f"{ours / unread:.2f}×", "0.8×"


def flood_seconds(rig, sample):
    """Under `run`, then for `logs`, then with no reader. `logs` reads a file, so no pseudo-terminal is as quick."""
    session_id = rig.dpty("new", "-d", "bash")
    rig.dpty("run", session_id, "true")
    ours, logs = rig.timed(DPTY, "run", session_id, f"cat {sample}"), rig.timed(DPTY, "logs", session_id)
    done, began = rig.root / rig.name(), time.perf_counter()
    rig.dpty("send", session_id, f"cat {sample}; touch {done}")
    while not done.exists():
        time.sleep(0.002)
    unread = time.perf_counter() - began
    rig.dpty("forget", "-f", session_id)
    return ours, logs, unread


if __name__ == "__main__":
    with Rig() as rig:
        prepare_home(rig)
        print_table(("Shell", "Without integration", "With", "Added", "Goal"), overheads(rig))
        print_table(("Command", "dpty", "Beside", "Ratio", "Goal"), runs(rig))
