"""What a session costs while idle, and how quickly a keeper comes back, beside tmux.

Usage: python benchmarks/keepers.py [--agents]
With --agents it also hibernates ten real claudes, in the tests' sandbox. Run it on an otherwise idle machine.
"""

import json
import os
import re
import signal
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from rig import DPTY, SIZE, Rig, Terminal, print_table

SESSIONS = 10


def megabytes_each(processes):
    return sum(process.memory_full_info().pss for process in processes) / SESSIONS / 1e6


def configure(rig, text):
    (rig.root / ".config/dpty").mkdir(parents=True, exist_ok=True)
    (rig.root / ".config/dpty/config.toml").write_text(text)


def named(rig, *names):
    return [process for process in rig.processes() if process.name().startswith(names)]


def switches(processes):
    return sum(sum(process.num_ctx_switches()) for process in processes)


def idle(rig):
    command = f"cat {rig.sample('coloured logs', 2_000_000)}; echo @@@; exec cat"
    (rig.root / "tmux.conf").write_text("set -g history-limit 10000\n")
    configure(rig, "keeper_idle_ms = 8000")
    for number in range(SESSIONS):
        rig.run("tmux", "-L", number, "-f", "tmux.conf", "new", "-d", "-x", SIZE[0], "-y", SIZE[1], command)
        rig.dpty("new", "-d", "-n", f"s{number}", "--size", "{}x{}".format(*SIZE), "sh", "-c", command)
    time.sleep(4)
    tmux, awake = megabytes_each(named(rig, "tmux")), megabytes_each(named(rig, "dpty-"))
    yield ["PSS of tmux with 10,000 coloured lines, a server each", f"{tmux:.1f} MB", ""]
    yield ["The same in dpty, awake: keeper and holder", f"{awake:.1f} MB", f"{awake / tmux:.2f}× tmux"]
    while named(rig, "dpty-keeper"):
        time.sleep(0.5)
    time.sleep(1)
    holders = named(rig, "dpty-holder")
    asleep, before = megabytes_each(holders), switches(holders)
    yield ["The same, idle: the holder alone", f"{asleep:.1f} MB", f"{asleep / tmux:.2f}× tmux"]
    time.sleep(20)
    yield ["Wake-ups of ten idle sessions in 20 s", str(switches(holders) - before), ""]

    attaches, clicks = [], []
    for number in range(SESSIONS):
        time.sleep(0.5)
        with Terminal(rig, [DPTY, "attach", f"s{number}"]) as terminal:
            attaches.append(terminal.expect(b"@@@") - terminal.began)
        time.sleep(0.5)
        with Terminal(rig, [sys.executable, "-c", "import click"]) as terminal:
            terminal.process.wait()
            clicks.append(time.perf_counter() - terminal.began)
    ratio = median(attaches) / median(clicks)
    yield [
        "`attach` to an idle session, to its last line",
        f"{median(attaches) * 1e3:.0f} ms",
        f"{ratio:.2f}× `import click`",
    ]
    for number in range(SESSIONS):
        rig.dpty("screen", f"s{number}")
    time.sleep(4)
    woken = megabytes_each(named(rig, "dpty-"))
    yield ["PSS of those sessions, awake again", f"{woken:.1f} MB", f"{woken / tmux:.2f}× tmux"]


def takeover(rig):
    def keeper():
        return json.loads(rig.dpty("ls", "--json"))[0]["keeper_pid"]

    command = f"cat {rig.sample('coloured logs', 2_000_000)}; stty raw -echo; echo @@@; exec cat"
    with Terminal(rig, [DPTY, "new", "-n", "s", "sh", "-c", command]) as terminal:
        terminal.expect(b"@@@")
        echoes, screens = [], []
        for _ in range(20):
            terminal.drain(0.4)
            pid = keeper()
            os.kill(pid, signal.SIGSTOP)  # so that it cannot be the one to echo
            began = time.perf_counter()
            os.kill(pid, signal.SIGKILL)
            terminal.type(b"#")
            echoes.append(terminal.expect(b"#") - began)
            rig.dpty("screen", "s")
            screens.append(time.perf_counter() - began)
        reloads = [rig.timed(DPTY, "reload") for _ in range(5)]
    for label, times in (
        ("`kill -9` of the keeper, to the next echo", echoes),
        ("The same, to the end of a `dpty screen`", screens),
        ("`dpty reload`", reloads),
    ):
        yield [label, f"{median(times) * 1e3:.0f} ms", f"worst {max(times) * 1e3:.0f} ms"]


def loss(rig):
    counter = "import time\nfor n in range(10**9): print(f'{n} ' * 50, flush=True); time.sleep(0.0005)"
    with Terminal(rig, [DPTY, "new", "-n", "s", sys.executable, "-c", counter]) as terminal:
        terminal.drain(0.5)
        for count in range(30):
            os.kill(json.loads(rig.dpty("ls", "--json"))[0]["keeper_pid"], signal.SIGKILL)
            terminal.drain(0.3 + count / 1000)
    rig.dpty("stop", "s")
    whole = {int(number) for number in re.findall(r"(?m)^(\d+) (?:\1 ){49}", rig.dpty("logs", "--raw", "s"))}
    lost = max(whole) + 1 - len(whole)
    yield ["Lines lost to 30 kills, at one line each 0.5 ms", str(lost), f"of {max(whole) + 1:,}"]


def hibernation():
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.support.driver import Driver
    from tests.support.sandbox import Sandbox

    with tempfile.TemporaryDirectory() as root:
        dpty = Driver(Path(root))
        box = Sandbox(dpty.home, dpty.project)
        dpty.prefix, dpty.env = box.enter, dpty.env | box.env | {"PATH": f"{box.path}:{dpty.env['PATH']}"}
        try:
            for _ in range(SESSIONS):
                dpty.wait(dpty.new("claude", "say:one"), "heard:one", "--activity", "idle")
            time.sleep(5)
            sessions, before = dpty("ls", "-q").split(), megabytes_each(dpty.processes()) * SESSIONS
            dpty("hibernate", *sessions)
            after = megabytes_each(dpty.processes()) * SESSIONS
            began = time.perf_counter()
            dpty("send", sessions[0], "say:two")
            dpty.wait(sessions[0], "heard:two")
            woken = time.perf_counter() - began
        finally:
            dpty.close()
            box.close()
    yield ["PSS of ten idle claudes, before and after `hibernate`", f"{before:.0f} MB → {after:.0f} MB", ""]
    yield ["`send` to a hibernating claude, to its reply", f"{woken:.1f} s", ""]


def main():
    rows = []
    for part in (idle, takeover, loss):
        with Rig() as rig:
            rows += part(rig)
    print_table(["Measure", "dpty", "Beside"], [*rows, *(hibernation() if "--agents" in sys.argv else ())])


if __name__ == "__main__":
    main()
