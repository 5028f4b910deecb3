"""What the benchmarks share: a scratch home, raw pseudo-terminals, and the output to push through them."""

import contextlib
import fcntl
import os
import random
import re
import select
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import psutil

DPTY = str(Path(sys.executable).parent / "dpty")
SIZE = (120, 40)
WORDS = [
    "request",
    "served",
    "cache",
    "miss",
    "worker",
    "GET",
    "/api/v1/items",
    "200",
    "timeout",
    "retry",
    "user=4711",
    "ok",
]
# A terminal that answered nothing would hold up some peers at start-up.
ANSWERS = {b"\x1b[c": b"\x1b[?62;22c", b"\x1b[>c": b"\x1b[>1;10;0c", b"\x1b[6n": b"\x1b[1;1R"}


def plain(chance):
    return (
        f"2027-01-02 12:{chance.randrange(60):02d}:00 INFO {' '.join(chance.choices(WORDS, k=chance.randint(3, 12)))}\n"
    )


def coloured(chance):
    words = (
        f"\x1b[{chance.choice(['1;34', '32', '33', '38;5;208'])}m{word}\x1b[0m" if chance.random() < 0.4 else word
        for word in plain(chance).split()
    )
    return " ".join(words) + "\n"


def redraw(chance):
    rows = (
        f"\x1b[{row};1H\x1b[38;5;{chance.randrange(256)}m{plain(chance)[:-1]:.100}\x1b[0m\x1b[K"
        for row in range(1, SIZE[1])
    )
    return "".join(rows)


KINDS = {"plain logs": plain, "coloured logs": coloured, "redraws": redraw}


class Rig(contextlib.AbstractContextManager):
    def __init__(self, baseline=None):
        self.baseline = baseline
        self.root = Path(tempfile.mkdtemp(prefix="dpty-bench-", dir="/var/tmp"))  # a real disk, unlike some /tmp
        self.env = {"HOME": str(self.root), "PATH": os.environ["PATH"], "SHELL": "/bin/sh", "LANG": "C.UTF-8"}
        self.env |= {"TERM": "xterm-256color", "DPTY_HOME": str(self.root / "state"), "PS1": "ready$ "}
        self.env |= {
            "TMUX_TMPDIR": str(self.root),
            "SCREENDIR": str(self.root / "screen"),
            "ZELLIJ_SOCKET_DIR": str(self.root / "z"),
        }
        self._count = 0

    def __exit__(self, *_):
        self.clear()
        shutil.rmtree(self.root)

    def name(self):
        self._count += 1
        return f"s{self._count}"

    def sample(self, kind, size):
        """A file of about `size` bytes, different on every run."""
        chance, path, parts, total = random.Random(), self.root / self.name(), [], 0
        while total < min(size, 4_000_000):
            parts.append(KINDS[kind](chance))
            total += len(parts[-1])
        path.write_text("".join(parts) * max(1, round(size / total)))
        return path

    def run(self, *argv, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "check": True} | options
        if "input" in options:
            del options["stdin"]
        return subprocess.run([*map(str, argv)], env=self.env, cwd=self.root, **options).stdout

    def dpty(self, *args, **options):
        return (self.run(DPTY, *args, **options) or b"").decode(errors="replace").strip()

    def timed(self, *argv, **options):
        began = time.perf_counter()
        self.run(*argv, **{"stdout": subprocess.DEVNULL} | options)
        return time.perf_counter() - began

    def processes(self):
        """Those that this rig started, known by their home or, for keepers, their files."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                is_keeper = any(
                    word.endswith(("keeper/start.py", "dpty-keeper", "dpty-holder")) for word in process.cmdline()
                )
                places = (
                    [os.readlink(fd) for fd in Path(f"/proc/{process.pid}/fd").iterdir()]
                    if is_keeper
                    else [process.environ().get("HOME", "")]
                )
                if any(place.startswith(str(self.root)) for place in places):
                    found.append(process)
        return found

    def kill_all(self):
        while found := self.processes():
            for number in (signal.SIGSTOP, signal.SIGKILL):  # or a keeper and its holder would replace each other
                for process in found:
                    with contextlib.suppress(psutil.Error):
                        process.send_signal(number)
            time.sleep(0.05)

    def clear(self):
        self.kill_all()
        shutil.rmtree(self.root / "state", ignore_errors=True)


class Terminal(contextlib.AbstractContextManager):
    """Reads as fast as it can and draws nothing, so that only the multiplexer is timed."""

    def __init__(self, rig, argv, size=SIZE):
        self.fd, theirs = os.openpty()
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        self.began = time.perf_counter()
        self.process = subprocess.Popen(
            [*map(str, argv)],
            env=rig.env,
            cwd=rig.root,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)

    def __exit__(self, *_):
        os.close(self.fd)
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def type(self, data):
        os.write(self.fd, data)

    def expect(self, mark, timeout=120, *, answering=False):
        """The time at which `mark` arrived."""
        tail, deadline = b"", time.monotonic() + timeout
        while mark not in tail:
            if not select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0]:
                raise TimeoutError(f"no {mark} after {tail[-300:]}")
            tail = tail[-64:] + (data := os.read(self.fd, 1 << 16))
            if answering:
                self._answer(data)
        return time.perf_counter()

    def drain(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self.fd], [], [], left)[0]:
                self._answer(os.read(self.fd, 1 << 16))

    def _answer(self, data):
        for question in re.findall(b"|".join(map(re.escape, ANSWERS)), data):  # in order, as a terminal does
            self.type(ANSWERS[question])


def print_table(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
    print()
