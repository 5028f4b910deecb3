"""A command on another host, through a real sshd on loopback and a relay with a round trip of 30 ms.

Usage: python benchmarks/hosts.py
On a warm connection the goal is two round trips plus 2.5 times `python -c "import click"`. Run it on an idle machine.
"""

import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from rig import DPTY, Rig, print_table

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.network import Network

ROUND_TRIP, ROUNDS = 0.03, 15


def measure(rig, box):
    box.dpty.new("cat", options=["-n", "work"])
    box.relay.delay = ROUND_TRIP / 2
    cold = rig.timed(DPTY, "-H", "box", "ls")
    shared = ["ssh", "-oControlMaster=auto", "-oControlPersist=30", "-S", rig.root / "master", "box"]
    rig.timed(*shared, "true")
    commands = {
        "import click": [sys.executable, "-c", "import click"],
        "ssh box true, shared": [*shared, "true"],
        "ssh box dpty ls, shared": [*shared, box.command, "ls"],
        "dpty -H box ls": [DPTY, "-H", "box", "ls"],
        "dpty -H box status": [DPTY, "-H", "box", "status"],
        "dpty send box:work hello": [DPTY, "send", "box:work", "hello"],
        "dpty screen box:work": [DPTY, "screen", "box:work"],
    }
    rounds = [[rig.timed(*argv) for argv in commands.values()] for _ in range(ROUNDS)]
    times = dict(zip(commands, map(median, zip(*rounds, strict=True)), strict=True))
    goal = 2 * ROUND_TRIP + 2.5 * times["import click"]
    rows = [
        [f"`{name}`", f"{seconds * 1000:.0f} ms", f"{goal * 1000:.0f} ms" if name.startswith("dpty") else ""]
        for name, seconds in times.items()
    ]
    time.sleep(4 * ROUND_TRIP)  # for the last command's goodbye
    box.relay.silence()
    box.relay.restore()
    after_death = rig.timed(DPTY, "-H", "box", "ls")
    rows += [["The first command", f"{cold * 1000:.0f} ms", ""]]
    rows += [["The first after the connection has died", f"{after_death * 1000:.0f} ms", ""]]
    print_table(["30 ms away", "Time", "Goal"], rows)
    time.sleep(4 * ROUND_TRIP)


with Rig() as rig:
    for folder in ("bin", "net"):
        (rig.root / folder).mkdir()
    rig.env["PATH"] = f"{rig.root}/bin:{rig.env['PATH']}"
    with closing(Network(rig.root / "net", rig.root / "bin")) as network:
        measure(rig, network.host("box"))
