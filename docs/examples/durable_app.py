"""Runs one turn of a headless claude. Kill it at any point and run it again: it carries on.

Usage: python durable_app.py PROMPT
"""

import json
import sys

import dpty

CLAUDE = "claude -p --input-format stream-json --output-format stream-json --verbose --permission-prompt-tool stdio"

client = dpty.Client()
try:
    session = client.get("durable-app")
    session.resume()  # nothing to do, unless the machine went down too
except dpty.NotFound:
    session = client.create(CLAUDE.split(), name="durable-app", pipe=True)

# A kill between these two steps repeats the prompt. The other order could lose it.
if "prompt" not in session.info().labels:
    session.send(json.dumps({"type": "user", "message": {"role": "user", "content": sys.argv[1]}}))
    session.set(labels={"prompt": "sent"})

for frame in session.frames("app", follow=True):
    message = frame.json()
    print(message["type"], message.get("result", ""), flush=True)
    if message["type"] == "result":
        break
    for request in session.requests():
        client.deny(request, "This app does not allow tools.")
    session.acknowledge("app", frame)  # only once it has been handled

session.stop()
session.forget()
