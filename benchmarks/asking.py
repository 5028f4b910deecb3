"""How soon `dpty ask` returns after a turn has ended, and what it costs while it waits.

Usage: python benchmarks/asking.py [--rounds N] [AGENT...]
A turn's end is the time that the agent gives it in its own record, so the figures include the agent's delay in writing
that. Real agents run against the mock model, as in the tests, if tests/tools/install has been run.
"""

import argparse
import json
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from statistics import median

import psutil
from rig import DPTY, Rig, print_table

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import sandbox, scripted_claude

AGENTS = ["scripted", "claude", "codex", "grok", "gemini", "copilot", "opencode"]


def delays(rig, label, session, rounds):
    found = []
    for number in range(rounds + 1):
        reply = json.loads(rig.run(DPTY, "ask", session, f"say:{number}", "--json", "--timeout", 90))
        found.append((time.time() - datetime.fromisoformat(reply["ended_at"]).timestamp()) * 1e3)
        assert reply["text"].endswith(f":{number}")
    return [label, f"{median(found[1:]):.0f} ms", f"{max(found[1:]):.0f} ms"]  # the first starts the conversation


def waiting_cost(rig, session):
    (rig.root / "hold").touch()
    with subprocess.Popen([DPTY, "ask", session, "slow"], env=rig.env, stdout=subprocess.DEVNULL) as ask:
        time.sleep(1)
        share = psutil.Process(ask.pid).cpu_percent(3)
        (rig.root / "hold").unlink()
    return f"{share:.1f}%"


def scripted(rig, rounds):
    program = rig.root / "claude"
    program.write_text(f"#!{sys.executable}\n{Path(scripted_claude.__file__).read_text()}")
    program.chmod(0o755)
    session = rig.dpty("new", "-d", program)
    yield [*delays(rig, "A scripted claude, short record", session, rounds), waiting_cost(rig, session)]
    (record,) = rig.root.glob(".claude/projects/*/*.jsonl")
    with record.open("a") as file:
        file.write((scripted_claude.line("user", "old") + scripted_claude.ending("x" * 1600)) * 100_000)
    label = f"A scripted claude, {record.stat().st_size / 1e6:.0f} MB record"
    yield [*delays(rig, label, session, rounds), waiting_cost(rig, session)]


def real(rig, agent, rounds):
    box = sandbox.Sandbox(rig.root, rig.root)
    try:
        rig.env |= box.env | {"PATH": f"{box.path}:/usr/bin:/bin"}
        session = rig.run(*box.enter, DPTY, "new", "-d", agent).decode().strip()
        return [*delays(rig, agent, session, rounds), ""]
    finally:
        box.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=AGENTS if sandbox.BIN.exists() else AGENTS[:1])
    parser.add_argument("--rounds", type=int, default=9)
    options, rows = parser.parse_args(), []
    for agent in options.agents:
        with Rig() as rig:
            rows += scripted(rig, options.rounds) if agent == "scripted" else [real(rig, agent, options.rounds)]
    print_table(["From a turn's end to the exit of `ask`", "Median", "Worst", "CPU while it waits"], rows)


if __name__ == "__main__":
    main()
