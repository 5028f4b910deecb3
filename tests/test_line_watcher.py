"""What a keeper remembers of a headless agent's tool calls."""

import json

from dpty.keeper.watch.line_watcher import LineWatcher
from dpty.store.journal import Entry


def test_a_tool_call_is_remembered_only_until_it_has_finished():
    watcher, remembered = LineWatcher(None, None, None, None), []
    for more in ({"rawInput": {"content": "a whole file"}}, {"status": "in_progress"}, {"status": "completed"}):
        update = {"sessionUpdate": "tool_call_update", "toolCallId": "a"} | more
        line = json.dumps({"method": "session/update", "params": {"update": update}})
        watcher.on_output(Entry(at=0, data=line.encode() + b"\n"))
        remembered.append("a whole file" in json.dumps(watcher.memo()))
    assert remembered == [True, True, False]
