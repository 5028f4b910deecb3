"""`dpty status` with 100 sessions, and how soon an alert comes. Usage: python benchmarks/attention.py"""

import os
import sys
import time
from statistics import median

from rig import DPTY, Rig, Terminal, print_table

import dpty

SESSIONS, REPEATS = 100, 41
REPORT = r"printf '\033]7501;state=%s\033\\' {}; exec cat"
STATES = ["blocked"] * 5 + ["working idle"] * 10 + ["working"] * 10


def beside_click(rig, label, *words):
    """In turns, so that both meet the same load."""
    pairs = [(rig.timed(DPTY, *words), rig.timed(sys.executable, "-c", "import click")) for _ in range(REPEATS)]
    ours, floor = map(median, zip(*pairs, strict=True))
    return [label, rig.dpty(*words), f"{ours * 1e3:.1f} ms", f"{floor * 1e3:.1f} ms", f"{ours / floor:.2f}×"]


def alert_delay(rig, client):
    with Terminal(rig, [DPTY, "attach", client.create(["cat"]).id]) as terminal:
        terminal.drain(1)
        delays = []
        for _ in range(5):
            session = client.create(["sh", "-c", "read go; " + REPORT.format("blocked")])
            terminal.drain(0.3)
            began = time.perf_counter()
            session.send()
            delays.append(terminal.expect(b"is waiting for you", 10) - began)
    return [f"From a wait to its alert, among {SESSIONS} sessions", "", f"{median(delays) * 1e3:.0f} ms", "", ""]


if __name__ == "__main__":
    with Rig() as rig:
        os.environ.update(rig.env)
        os.environ.pop("XDG_CONFIG_HOME", None)
        (rig.root / ".config/dpty").mkdir(parents=True)
        (rig.root / ".config/dpty/config.toml").write_text("keeper_idle_ms = 500")
        client, rows = dpty.Client(), [beside_click(rig, "`status`, no sessions", "status")]
        for state in STATES + ["idle"] * (SESSIONS - len(STATES)):
            client.create(["sh", "-c", REPORT.format(state)])
        while any(info.keeper_pid for info in client.list()):
            time.sleep(0.2)
        rows.append(beside_click(rig, f"`status`, {SESSIONS} live sessions", "status"))
        assert not any(info.keeper_pid for info in client.list()), "it woke a keeper"
        rows.append(alert_delay(rig, client))
        for info in client.list()[SESSIONS:]:
            client.get(info.id).stop()
            client.get(info.id).forget()
        rig.kill_all()
        rows.append(beside_click(rig, f"`status`, {SESSIONS} lost sessions", "status"))
    print_table(["Measure", "Prints", "dpty", "`import click`", "Ratio"], rows)
