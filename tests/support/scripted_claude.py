"""Stands in for claude: it takes pasted prompts, reports its state, and writes claude's records.

It answers WORD with `heard:WORD`, except for the prompts that `answer` names. While a file `hold` exists it works on.
It shows an input box, unless there is a file `boxless`.
"""

import json
import os
import re
import sys
import time
import tty
from datetime import UTC, datetime
from pathlib import Path


def line(kind, content=None, **fields):
    message = {"content": content, "stop_reason": fields.pop("stop_reason", "end_turn")}
    record = {"type": kind, "message": message, "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds")}
    return json.dumps(record | fields) + "\n"


def ending(text):
    return line("assistant", [{"type": "text", "text": text}]) + line("system", subtype="turn_duration")


def write(text):
    with RECORD.open("a") as file:
        file.write(text)


def report(state):
    os.write(1, f"\033]7501;state={state}\033\\".encode())


def answer(prompt):
    if prompt == "overtaken":
        write(line("user", "someone else's") + ending("not yours"))
    write(line("user", prompt))
    while Path("hold").exists():
        time.sleep(0.01)
    if prompt == "damaged":
        write('{"type": "assistant", "message": 7}\n')
    if prompt == "hooked":  # a Stop hook sends the model back to work
        write(line("assistant", "first"))
        time.sleep(1.3)
    if prompt == "quit":
        sys.exit()
    text = {"wordless": "", "hostile": "\033]0;title\a \ud83d"}.get(prompt, f"heard:{prompt}")
    write(line("assistant", text) if prompt == "unmarked" else ending(text))


if __name__ == "__main__":
    conversation = next(word for word in sys.argv if re.fullmatch(r"[\da-f-]{36}", word))
    RECORD = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", f"projects/p/{conversation}.jsonl")
    RECORD.parent.mkdir(parents=True, exist_ok=True)
    tty.setraw(0)
    os.write(1, b"\033[?2004hlistening\r\n")
    report("idle")
    typed = ""
    while data := os.read(0, 65536):
        typed += re.sub(r"\033\[20[01]~", "", data.decode())
        if typed == "sticky\r":  # it takes the first Enter for part of the paste
            typed = "sticky\n"
        elif "\x15" in typed:  # Ctrl-U
            typed = typed.rpartition("\x15")[2]
        elif typed.endswith("\r"):
            report("working")
            answer(typed.strip())
            report("idle")
            typed = ""
        if not Path("boxless").exists():
            shown = typed.replace("\n", "") or "\033[2mTry this\033[m"
            os.write(1, f"\0337\033[20H\033[J{'─' * 40}\r\n❯ {shown[:70]}\r\n{'─' * 40}\0338".encode())
