"""Every command and the API, on a tiny case and on ten times the usual size. Usage: python benchmarks/scale.py"""

import json
import os
import shutil
import time
import uuid
from statistics import median

import psutil
from compare import filled
from rig import DPTY, Rig, Terminal, print_table

import dpty
from dpty.agents import AGENTS
from dpty.agents.base import Context


def seconds(action, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return median(times)


def ms(action, repeats=5):
    return f"{seconds(action, repeats) * 1e3:.1f} ms"


def keeper_memory(session):
    time.sleep(2)
    return f"{psutil.Process(session.info().keeper_pid).memory_info().rss / 1e6:.0f} MB"


def on_disk(rig, client, count):
    """1 or 1,000 sessions on disk"""
    live, ended = client.create(["cat"], name="live"), client.create(["true"], name="ended")
    ended.wait()
    time.sleep(2)
    keepers = rig.root / "state/keepers"
    for number in range(count - 1):
        record = shutil.copytree(keepers / ended.id, keepers / f"{number:08x}") / "record.toml"
        record.write_text(record.read_text().replace(ended.id, f"{number:08x}").replace('"ended"', f'"e{number}"'))
    for words in (
        "ls",
        "ls --json",
        "send live x",
        "set live -l a=b",
        "events",
        "requests",
        "resume --all",
        "new -d true",
        "restart live",
    ):
        yield f"`{words}`", ms(lambda words=words: rig.dpty(*words.split()))
    yield "API `list`", ms(client.list)
    yield "API `get` by name", ms(lambda: client.get("live"))
    yield "API `send`", ms(lambda: live.send("x"))
    yield "API `screen`", ms(live.screen)
    yield "`forget --ended`", ms(lambda: rig.dpty("forget", "--ended"), 1)


def live_keepers(rig, client, count):
    """5, 50 or 200 live shells"""
    yield "API `create`, each", ms(client.create, count)
    yield "`ls`", ms(lambda: rig.dpty("ls"))
    rig.kill_all()
    time.sleep(0.5)
    yield "`resume --all`", ms(lambda: rig.dpty("resume", "--all"), 1)
    yield "`stop` of all", ms(lambda: rig.dpty("stop", *(info.id for info in client.list())), 1)


def output(rig, client, megabytes):
    """10 MB or 1 GB through one session"""
    sample = rig.sample("coloured logs", 10_000_000)
    session = client.create(["sh", "-c", f"read go; cat{f' {sample}' * (megabytes // 10)}; echo @@@; exec cat"])
    session.send()
    yield "Output while `wait` searches it", f"{megabytes / seconds(lambda: session.wait('@@@')):.0f} MB/s"
    yield "Keeper's RSS afterwards", keeper_memory(session)
    yield "`logs -n 10`", ms(lambda: rig.dpty("logs", "-n", "10", session.id))
    yield "`screen --scrollback`", ms(lambda: rig.dpty("screen", "--scrollback", session.id))
    rig.kill_all()
    yield "`screen` once lost", ms(lambda: rig.dpty("screen", session.id))


def terminal_size(rig, client, size):
    """80x24 or 500x200, with full scrollback"""
    session = filled(rig, "coloured logs", 4_000_000)
    with Terminal(rig, [DPTY, "attach", session], size) as terminal:
        yield "`attach`, with reflow from 120×40", f"{(terminal.expect(b'@@@') - terminal.began) * 1e3:.1f} ms"
    yield "`screen`", ms(lambda: rig.dpty("screen", session))
    yield "Keeper's RSS", keeper_memory(client.get(session))


def paste(rig, client, megabytes):
    """1 MB or 10 MB of input"""
    session = client.create(["sh", "-c", "stty raw -echo; echo up; exec cat"])
    session.wait("up")
    text = rig.sample("plain logs", megabytes * 1_000_000).read_bytes() + b"@@@"
    yield "`send -` until echoed", ms(lambda: (rig.dpty("send", session.id, "-", input=text), session.wait("@@@")), 1)
    yield "Keeper's RSS afterwards", keeper_memory(session)


def transcripts(rig, _client, count):
    """10 or 10,000 codex transcripts"""
    for number in range(count):
        folder = rig.root / f".codex/sessions/2026/{number % 12 + 1:02}/{number % 29:02}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"rollout-2026-01-01T00-00-00-{(conversation := uuid.uuid4())}.jsonl").write_text("{}\n")
    context = Context(cwd="/", env=rig.env, conversation=str(conversation), launched=True)
    yield "Planning a resume", ms(lambda: AGENTS["codex"].survey(["codex"], context))


def pipe_mode(rig, client, count):
    """10,000 or 200,000 lines in pipe mode"""
    lines = rig.root / "lines"
    lines.write_text("".join(json.dumps({"type": "delta", "n": n, "text": "word " * 30}) + "\n" for n in range(count)))
    session = client.create(["cat"], pipe=True)

    def round_trip():
        with lines.open() as source:
            rig.dpty("attach", session.id, stdin=source)

    yield "`attach`, in and out", f"{count / seconds(round_trip):,.0f} lines/s"
    session.wait(f'"n": {count - 1},')
    acknowledging = seconds(lambda: [session.acknowledge("app", frame) for frame in session.frames("app")])
    yield "API `frames`, each acknowledged", f"{count / acknowledging:,.0f} lines/s"


CASES = {
    on_disk: (1, 1000),
    live_keepers: (5, 50, 200),
    output: (10, 1000),
    terminal_size: ((80, 24), (500, 200)),
    paste: (1, 10),
    transcripts: (10, 10_000),
    pipe_mode: (10_000, 200_000),
}

if __name__ == "__main__":
    rows = []
    for case, sizes in CASES.items():
        columns = []
        for size in sizes:
            with Rig() as rig:
                os.environ.update(rig.env)
                columns.append(dict(case(rig, dpty.Client(), size)))
        rows += [
            [case.__doc__ * (not at), label, " → ".join(column[label] for column in columns)]
            for at, label in enumerate(columns[0])
        ]
    print_table(["Sizes", "Measure", "Results"], rows)
