"""A stand-in for an agent that asks for permission, steered through files in its directory.

It shows the file `dialog` as codex would, for as long as that exists, and appends each key that it reads to `keys`.
It runs each file `N.job` once, as an agent runs a command, and leaves the status and stderr in `N.done`.
"""

import os
import select
import subprocess
import tty
from pathlib import Path

DIALOG = """
  Would you like to run the following command?

  Reason: Test

  $ {}

› 1. Yes, proceed (y)
  2. No, and tell Codex what to do differently (esc)

  Press enter to confirm or esc to cancel"""


def show(command):
    text, state = (DIALOG.format(command), "blocked:kind=permission") if command else ("ready", "idle")
    os.write(1, f"\x1b[H\x1b[2J{text}\x1b]7501;state={state}\x1b\\".replace("\n", "\r\n").encode())
    Path("shown").write_text(command)


def main():
    tty.setraw(0)
    shown = None
    while True:
        if shown != (command := Path("dialog").read_text() if Path("dialog").exists() else ""):
            show(shown := command)
        for job in Path().glob("*.job"):
            done = subprocess.run(["sh", "-c", job.read_text()], capture_output=True, stdin=subprocess.DEVNULL)
            job.write_bytes(b"%d " % done.returncode + done.stderr)
            job.rename(job.with_suffix(".done"))
        if select.select([] if Path("deaf").exists() else [0], [], [], 0.02)[0]:
            with open("keys", "ab") as keys:
                keys.write(os.read(0, 999))


if __name__ == "__main__":
    main()
