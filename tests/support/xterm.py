"""xterm.js as the judge of what a terminal shows."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"


def require(available, what):
    """Skip where a tool is absent, except in CI, which installs them all."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed; see CONTRIBUTING.md")


class Xterm:
    def __init__(self):
        require((TOOLS / "node_modules/@xterm/headless").exists(), "xterm.js")
        self._node = subprocess.Popen(["node", TOOLS / "xterm.js"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, size, *steps, graphemes=False):
        encoded = [base64.b64encode(step).decode() if isinstance(step, bytes) else step for step in steps]
        job = {"cols": size[0], "rows": size[1], "steps": encoded, "graphemes": graphemes}
        self._node.stdin.write(json.dumps(job).encode() + b"\n")
        self._node.stdin.flush()
        return json.loads(self._node.stdout.readline())

    def close(self):
        self._node.communicate()


def assert_same(restored, live):
    for screen in ("main", "alternate"):
        for part in ("text", "styled"):
            assert [line[part] for line in restored[screen]] == [line[part] for line in live[screen]]
    for part in ("active", "cursor", "pen", "modes", "title"):
        assert restored[part] == live[part], part
