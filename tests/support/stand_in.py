"""The claude of the manual's examples. It keeps claude's records, and asks for permission through dpty's hook.

It asks about a prompt that begins with "fix", and works on for as long as ~/hold exists.
"""

import json
import os
import re
import subprocess
import sys
import time
import tty
from pathlib import Path

from tests.support.scripted_claude import ending, line, report


def permits(options, command):
    hooks = json.loads(Path(options["--plugin-dir"], "hooks/hooks.json").read_text())
    hook = hooks["hooks"]["PermissionRequest"][0]["hooks"][0]["command"]
    asking = {"hook_event_name": "PermissionRequest", "tool_name": "Bash", "tool_input": {"command": command}}
    return b'"allow"' in subprocess.run(hook, shell=True, input=json.dumps(asking).encode(), capture_output=True).stdout


def work():
    while (Path.home() / "hold").exists():
        time.sleep(0.01)


def take_turn(prompt, options, record):
    def write(text):
        with record.open("a") as file:
            file.write(text)

    write(line("user", prompt))
    report("working")
    work()
    reply = f"heard:{prompt}" if not prompt.startswith("fix") or permits(options, "rm -r build") else "refused"
    work()
    write(ending(reply))
    os.write(1, f"{reply}\r\n".encode())
    report("idle")


def main():
    if sys.argv[1:] == ["--version"]:
        return print("99.0.0")
    words, options = sys.argv[1:], {}
    while words and words[0].startswith("--"):
        flag = words.pop(0)
        options[flag] = flag == "--" or words.pop(0)
    record = Path.home() / f".claude/projects/p/{options.get('--resume') or options['--session-id']}.jsonl"
    record.parent.mkdir(parents=True, exist_ok=True)
    tty.setraw(0)
    os.write(1, b"\033[?2004hlistening\r\n")
    if words:
        take_turn(words[0], options, record)
    report("idle")
    typed = ""
    while data := os.read(0, 65536):
        typed += re.sub(r"\033\[20[01]~", "", data.decode())
        if typed.endswith("\r"):
            take_turn(typed.strip(), options, record)
            typed = ""
    return None
