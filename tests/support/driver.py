"""Driving the installed `dpty` command, in a private home, through real pseudo-terminals."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pexpect
import psutil
import pyte

DPTY = str(Path(sys.executable).parent / "dpty")
PATIENCE = 60
DETACH = b"\x1c"
BASH = ("bash", "--norc", "--noprofile")

# A script's background jobs ignore SIGINT, and all that we start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def until(condition, timeout=PATIENCE, describe=lambda: ""):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for a condition\n{describe()}"
        time.sleep(0.01)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def cmdline(process):
    """Empty for one that has just ended."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def is_keeper_or_holder(process):
    words = process.cmdline()
    return words[:1] in (["dpty-keeper"], ["dpty-holder"]) or any(word.endswith("keeper/start.py") for word in words)


def descriptors(process):
    """The paths that it has open, directories and deleted files too."""
    paths = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            paths.append(os.readlink(link))
    return paths


def python(source):
    return sys.executable, "-c", source


class Terminal:
    """A pseudo-terminal that keeps all it is sent."""

    def __init__(self, argv, env, cwd, size):
        self.size, self.received, self._searched = size, bytearray(), 0
        self.child = pexpect.spawn(str(argv[0]), [*map(str, argv[1:])], env=env, cwd=cwd, dimensions=size[::-1])
        self.child.delaybeforesend = self.child.ptyproc.delayafterclose = 0
        self.fd, self.pid = self.child.child_fd, self.child.pid

    def type(self, data):
        self.child.send(data)

    def read(self, timeout=0.02, most=1 << 20):
        """False at the end."""
        try:
            self.received += self.child.read_nonblocking(most, timeout)
        except pexpect.TIMEOUT:
            pass
        except pexpect.EOF:
            return False
        return True

    def expect(self, pattern):
        """The next match of a pattern in the raw bytes."""
        pattern = re.compile(pattern.encode() if isinstance(pattern, str) else pattern)
        deadline, start = time.monotonic() + PATIENCE, self._searched
        while not (match := pattern.search(bytes(self.received[start:]))):
            start = max(start, len(self.received) - 4096)
            assert self.read() and time.monotonic() < deadline, f"no {pattern.pattern} in {self.received[-2000:]}"
        self._searched = start + match.end()
        return match

    def lines(self):
        """The screen, as pyte sees it. It cannot parse keyboard protocols or queries, which draw nothing."""
        screen = pyte.Screen(*self.size)
        pyte.ByteStream(screen).feed(re.sub(rb"\x1b\[[<>=][\d;]*[a-z]|\x1b\[\?[\d;]*[mnu]", b"", self.received))
        return [line.rstrip() for line in screen.display]

    def see(self, text):
        until(lambda: self.read() and text in "\n".join(self.lines()), describe=lambda: "\n".join(self.lines()))

    def finish(self):
        """The exit status."""
        deadline = time.monotonic() + PATIENCE
        while self.read():
            assert time.monotonic() < deadline, f"still running after {self.received[-2000:]}"
        self.child.wait()
        return self.child.exitstatus

    def detach(self):
        self.type(DETACH)
        assert self.finish() == 0

    def close(self):
        self.child.close(force=True)


class Driver:
    def __init__(self, root):
        self.root, self.home, self.project, self.bin = root, root / "home", root / "project", root / "bin"
        for folder in (self.home, self.project, self.bin):
            folder.mkdir()
        (self.bin / "dpty").symlink_to(DPTY)
        self.prefix = []
        self.env = {
            "HOME": str(self.home),
            "DPTY_HOME": str(root / "state"),
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "SHELL": "/bin/sh",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "PS1": "ready$ ",
        }
        self._terminals, self._children = [], []

    def run(self, *args, status=0, input=b"", env=None):
        done = subprocess.run(
            [*self.prefix, DPTY, *map(os.fspath, args)],
            env=self.env | (env or {}),
            cwd=self.project,
            input=input,
            capture_output=True,
            timeout=3 * PATIENCE,
        )
        assert status in (None, done.returncode), (done.returncode, done.stderr.decode(errors="replace"))
        assert b"Traceback" not in done.stderr
        return done

    def __call__(self, *args, **options):
        return os.fsdecode(self.run(*args, **options).stdout)

    def error(self, *args, status=1, **options):
        """The one line that a failing command prints."""
        (line,) = self.run(*args, status=status, **options).stderr.decode().splitlines()
        return line

    def start(self, *args, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        child = subprocess.Popen([*self.prefix, DPTY, *args], env=self.env, cwd=self.project, **streams)
        self._children.append(child)
        return child

    def terminal(self, *args, size=(80, 24), program=DPTY, env=None):
        self._terminals.append(Terminal([*self.prefix, program, *args], self.env | (env or {}), self.project, size))
        return self._terminals[-1]

    def new(self, *command, options=(), **settings):
        return self("new", "-d", *options, "--", *command, **settings).strip()

    def shell(self, *options):
        session = self.new(*BASH, options=options)
        self.wait(session, r"ready\$")
        return session

    def attach(self, session, *options, **settings):
        """Returns once the screen has been painted."""
        terminal = self.terminal("attach", *options, session, **settings)
        terminal.expect(rb"\x1b7")
        return terminal

    def wait(self, session, *condition):
        done = self.run("wait", session, *condition, "--timeout", str(PATIENCE), status=None)
        assert done.returncode == 0, done.stderr.decode() + self("screen", session) + self("events", session)

    def sessions(self):
        return json.loads(self("ls", "--json"))

    def info(self, session):
        return next(info for info in self.sessions() if session in (info["id"], info["name"]))

    def reach(self, session, **fields):
        def matching():
            info = self.info(session)
            return info if fields.items() <= info.items() else None

        return until(
            matching, describe=lambda: f"{self.info(session)}\n{self('events', session)}{self('screen', session)}"
        )

    def events(self, session):
        return [json.loads(line) for line in self("events", session, "--json").splitlines()]

    def requests(self):
        return json.loads(self("requests", "--json"))

    def folder(self, session):
        return Path(self.env["DPTY_HOME"], "keepers", session)

    def configure(self, text):
        path = self.home / ".config/dpty/config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)

    def script(self, name, text):
        path = self.bin / name
        path.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def processes(self):
        """Every keeper and program of this test, found by its private home."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                places = descriptors(process) if is_keeper_or_holder(process) else [process.environ().get("HOME", "")]
                if any(place.startswith(f"{self.root}/") for place in places) and is_alive(process.pid):
                    found.append(process)
                    if process.name() == "dpty-holder":  # a keeper that is starting has nothing open yet
                        found += [child for child in process.children() if is_alive(child.pid)]
        return [*dict.fromkeys(found)]

    def names(self):
        return [os.path.basename(word) for process in self.processes() for word in cmdline(process)[:1]]

    def kill_keeper(self, session):
        """With its holder, or it would be replaced."""
        info = self.info(session)
        both = [psutil.Process(pid) for pid in (info["holder_pid"], info["keeper_pid"]) if pid]
        _signal_all(both, signal.SIGSTOP)
        _signal_all(both, signal.SIGKILL)
        self.reach(session, status="lost")

    def kill_keepers_and_holders(self):
        """At one moment, or the survivor would replace the other."""
        _signal_all(self._freeze(is_keeper_or_holder), signal.SIGKILL)

    def _freeze(self, is_wanted=bool):
        frozen = set()
        while running := {process for process in self.processes() if _holds(is_wanted, process)} - frozen:
            _signal_all(running, signal.SIGSTOP)
            frozen |= running
        return frozen

    def replace_keeper(self, session, number=signal.SIGKILL):
        """Kill the keeper alone. Returns the session as the next one describes it."""
        old = self.info(session)["keeper_pid"]
        os.kill(old, number)
        return until(lambda: (info := self.info(session))["keeper_pid"] not in (None, old) and info)

    def power_cut(self):
        """Again and again, since a keeper or holder that is in the middle of its exec cannot be told for ours."""
        until(lambda: not self._kill_everything() and all(info["status"] != "running" for info in self.sessions()))

    def _kill_everything(self):
        """Freezes them first, so that nothing sees anything else die. Returns those that there were."""
        self._freeze(is_keeper_or_holder)  # or a shell might see its job stop, and its keeper record that
        ours, frozen = set(psutil.Process().children()), self._freeze()
        _signal_all(frozen, signal.SIGKILL)
        if self.prefix:  # copilot takes a zombie for a live process, and a real power cut leaves none
            until(lambda: not any(psutil.pid_exists(process.pid) for process in frozen - ours))
        return frozen

    def close(self):
        for terminal in self._terminals:
            terminal.close()
        for child in self._children:
            child.kill()
            child.wait()
            for stream in filter(None, (child.stdin, child.stdout, child.stderr)):
                with contextlib.suppress(BrokenPipeError):
                    stream.close()
        try:
            if ids := self("ls", "-q", status=None).split():
                self.run("stop", "--everything", "--timeout", "2", *ids, status=None)
            until(lambda: not self.processes(), 5, lambda: f"left behind: {[*map(cmdline, self.processes())]}")
        finally:
            _signal_all(self.processes(), signal.SIGKILL)


def _holds(condition, process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return condition(process)


def _signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
