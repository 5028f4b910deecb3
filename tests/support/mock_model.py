"""A model server that speaks just enough of four APIs for the real agents to hold a conversation.

Run as `mock_model.py FOLDER`. It logs each conversation request to FOLDER/requests.jsonl, and acts on
the last message: `say:WORD` is answered with `heard:WORD`; `touch:NAME` asks to run `touch NAME`;
`hold:WORD` is answered like `say`, once FOLDER/release exists. `run:NAME` asks to run the text of
FOLDER/NAME, and `write:NAME` asks claude to write that text to NAME.txt. `recite:NAME` is answered with that
text, `narrate:NAME` is `touch` with a remark first, and `fail:WORD` gets an error. `call:NAME` makes the call in
FOLDER/NAME, which holds the JSON `[tool, arguments]`, and then for codex the tool's namespace. FOLDER/tools
holds the tools that were last offered. While FOLDER/paced exists, text comes a few words at a time, as from a real model.
"""

import json
import re
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8111
SHELL_TOOLS = ("Bash", "bash", "exec_command", "run_terminal_command", "run_terminal_cmd", "run_shell_command")
TOOL_RESULT = r'"tool_result"|"function_call_output"|"role": "tool"|"functionResponse"'


def decide(body):
    """(text, (tool, arguments)). Either may be None; an error is both."""
    history = json.dumps(body.get("messages") or body.get("input") or body.get("contents"))
    tool = next((name for name in SHELL_TOOLS if f'"name": "{name}"' in json.dumps(body.get("tools"))), None)
    if not tool:
        return "A title", None
    (FOLDER / "tools").write_text(json.dumps(body["tools"]))
    with (FOLDER / "requests.jsonl").open("a") as log:
        log.write(history + "\n")
    steps = list(re.finditer(rf"(say|hold|touch|run|write|recite|narrate|fail|call):(\w+)|{TOOL_RESULT}", history))
    verb, word = steps[-1].groups() if steps else ("say", "nothing")
    if verb is None:
        return "heard:result", None
    if verb == "write":
        return None, ("Write", {"file_path": f"{word}.txt", "content": (FOLDER / word).read_text()})
    if verb in ("recite", "fail"):
        return (FOLDER / word).read_text() if verb == "recite" else None, None
    if verb == "call":
        return None, json.loads((FOLDER / word).read_text())
    if verb in ("touch", "run", "narrate"):
        command = f"touch {word}" if verb != "run" else (FOLDER / word).read_text()
        remark = f"about:{word}" if verb == "narrate" else None
        if tool == "exec_command":
            return remark, (tool, {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "Test"})
        # grok takes `touch` alone to be harmless, and does not ask.
        return remark, (tool, {"command": command + "; perl -e 1" * (verb != "run"), "description": "Test"})
    while verb == "hold" and not (FOLDER / "release").exists():
        time.sleep(0.02)
    return f"heard:{word}", None


def pieces(text):
    """A long text is streamed."""
    size = 12 if (FOLDER / "paced").exists() else 8000
    return [text[at : at + size] for at in range(0, len(text or ""), size)]


def tokens(call):
    """If FOLDER/full exists, the next tool call is said to have filled the context."""
    return 990_000 if call and (FOLDER / "full").exists() else 1


def anthropic(text, call, key):
    usage = {"input_tokens": tokens(call), "output_tokens": 1}
    blocks = (
        [({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(text)])]
        if text
        else []
    )
    if call:
        block = {"type": "tool_use", "id": f"toolu_{key}", "name": call[0], "input": {}}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": json.dumps(call[1])}]))
    content = []
    for index, (block, deltas) in enumerate(blocks):
        content += [
            {"type": "content_block_start", "index": index, "content_block": block},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    message = {
        "id": f"msg_{key}",
        "type": "message",
        "role": "assistant",
        "model": "mock",
        "content": [],
        "usage": usage,
    }
    return [
        {"type": "message_start", "message": message},
        *content,
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(text, call, key):
    item = {
        "type": "message",
        "id": f"msg_{key}",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }
    items, deltas = [item] if text else [], pieces(text) if (FOLDER / "paced").exists() else []
    if call:
        items += [
            {"type": "function_call", "call_id": f"call_{key}", "name": call[0], "arguments": json.dumps(call[1])}
        ]
        items[-1] |= {"namespace": call[2]} if call[2:] else {}
    usage = {"input_tokens": tokens(call), "output_tokens": 1, "total_tokens": tokens(call) + 1}
    return [
        {"type": "response.created", "response": {"id": key}},
        *([{"type": "response.output_item.added", "item": item | {"content": []}}] if deltas else []),
        *({"type": "response.output_text.delta", "item_id": item["id"], "delta": delta} for delta in deltas),
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {"id": key, "usage": usage}},
    ]


def chat(text, call, key):
    deltas = [{"role": "assistant", "content": piece} for piece in pieces(text) or [None]]
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        deltas[-1]["tool_calls"] = [{"index": 0, "id": f"call_{key}", "type": "function", "function": function}]
    chunk = {"id": key, "object": "chat.completion.chunk", "created": 1, "model": "mock"}
    usage = {"prompt_tokens": tokens(call), "completion_tokens": 1, "total_tokens": tokens(call) + 1}
    last = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    chunks = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return [*chunks, chunk | {"choices": [last], "usage": usage}, "[DONE]"]


def gemini(text, call, _key):
    parts = ([{"text": text}] if text else []) + (
        [{"functionCall": {"name": call[0], "args": call[1]}}] if call else []
    )
    return [{"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}]


APIS = {"/messages": anthropic, "/responses": responses, "/chat/completions": chat, "enerateContent": gemini}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply("application/json", json.dumps({"object": "list", "data": [], "models": []}))

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        api = next((api for ending, api in APIS.items() if self.path.partition("?")[0].endswith(ending)), None)
        if not api:
            return self.send_error(404)
        if not any(decision := decide(json.loads(body))):
            error = {"type": "invalid_request_error", "code": 400, "message": "the mock refuses"}
            return self.reply("application/json", json.dumps({"type": "error", "error": error}), 400)
        events = api(*decision, uuid.uuid4().hex)
        if decision[1]:
            (FOLDER / "full").unlink(missing_ok=True)
        if ":generateContent" in self.path:
            return self.reply("application/json", json.dumps(events[0]))
        return self.reply("text/event-stream", "".join(map(server_sent, events)))

    def reply(self, kind, text, status=200):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        is_paced = (FOLDER / "paced").exists()
        for event in re.split(r"(?<=\n\n)", text) if is_paced else [text]:
            self.wfile.write(event.encode())
            time.sleep(0.02 * is_paced)

    def log_message(self, *_):
        pass


def server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    server.handle_error = lambda *_: None  # agents are killed mid-request on purpose
    print("ready", flush=True)
    server.serve_forever()
