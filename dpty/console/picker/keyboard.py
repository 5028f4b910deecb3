"""Reading keys so that those typed after the picker's last one are left for the session."""

from __future__ import annotations

import sys

from prompt_toolkit.application import get_app
from prompt_toolkit.input.posix_utils import PosixStdinReader
from prompt_toolkit.input.vt100 import Vt100Input


class _UpToEnter(PosixStdinReader):
    def read(self, count: int = 1024) -> str:
        text = ""
        while len(text) < count and not get_app().is_done and (more := super().read(1)):
            text += more
            if more in "\r\n":
                break
        return text


def keyboard() -> Vt100Input:
    keys = Vt100Input(sys.stdin)
    keys.stdin_reader = _UpToEnter(sys.stdin.fileno(), encoding=sys.stdin.encoding)
    return keys
