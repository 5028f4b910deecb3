"""Whether an agent holds text that has been typed and not yet submitted.

The keys say that it may, since only the start of a turn shows that the agent took them. They cannot say that it does:
the text may have been erased, or a key may have typed nothing. That is for the agent's input box to tell.
"""

from __future__ import annotations

import re
import time

from dpty.keeper.loop import Timer
from dpty.screen import queries
from dpty.values import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.keeper.loop import Callback, Loop

# What has been pressed since the last turn began: nothing, keys at a dialog, keys that ended with Enter, or others.
_NOTHING, _ANSWERED, _ENTERED, _TYPED = "nothing", "answered", "entered", "typed"
_TYPES_NOTHING = rb"\x1b\[(?:<[\d;]+[Mm]|[\d:]+;\d+:3[;\d]*[u~A-Z])"  # the mouse, and a key's release
_ENTER = rb"(?<![\\\x1b])(?:\r|\x1b\[13(?:;(?:1|65|129|193)(?::1)?)?u)\Z"  # after a backslash or Alt it is a new line
_TEXT = rb"\x1b\[201~\Z|\A[^\x1b]*[^\0-\x1f\x7f]\Z"
_KEY_SECONDS, _TEXT_SECONDS = 1.0, 10.0  # for an agent to show what a key did; text nearly always shows in the end
_KEPT = ("keys", "before_dialog", "activity", "is_shared")


class Draft:
    def __init__(self, loop: Loop, memo: dict[str, Any], on_change: Callback) -> None:
        self._keys: str = memo.get("keys", _NOTHING)
        self._before_dialog: str = memo.get("before_dialog", _NOTHING)
        self._activity: str | None = memo.get("activity")
        self._is_shared: bool = memo.get("is_shared", False)
        self._last_keys = b""
        self.pressed_at = time.monotonic() if self._keys == _TYPED else float("-inf")
        self._changed = Timer(loop, on_change)

    def memo(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in _KEPT}

    @property
    def is_possible(self) -> bool:
        return self._keys in (_ENTERED, _TYPED)

    @property
    def is_ruled_out(self) -> bool:
        """A key that was meant for a dialog may have come just after it."""
        return self._keys == _NOTHING

    @property
    def is_shared(self) -> bool:
        """Anything has been pressed since dpty last typed a prompt into an empty box."""
        return self._is_shared

    def is_there(self, in_box: str | None, now: float) -> bool | None:
        """None while the last key may have yet to show. `in_box` is None if the input box is not to be seen."""
        is_text = self._keys == _TYPED and re.search(_TEXT, self._last_keys)
        if is_text and in_box != "":
            return True
        if now < self.pressed_at + (_TEXT_SECONDS if is_text else _KEY_SECONDS):
            return None
        return self._keys == _TYPED if in_box is None else bool(in_box)

    def clear(self) -> None:
        """For a new run of the program."""
        self._keys, self._before_dialog, self._is_shared = _NOTHING, _NOTHING, False

    def on_keys(self, data: bytes, *, is_alone: bool = False) -> None:
        """On the path of every keystroke. `is_alone`: they are a prompt that dpty types by itself, or its Enter."""
        if 0x1B in data:
            data = re.sub(_TYPES_NOTHING, b"", data)
            data = data if queries.has_key(data) else b""
        if not data:
            return
        is_enter = data[-1] in b"\ru" and re.search(_ENTER, self._last_keys[-1:] + data[-16:])
        keys, self._last_keys, self.pressed_at = _ENTERED if is_enter else _TYPED, data[-16:], time.monotonic()
        if keys != self._keys or self._is_shared == is_alone:
            self._keys, self._is_shared = keys, not is_alone
            self._changed.start(0)  # after the echo, and soon enough that a keeper which is killed does not forget

    def on_activity(self, activity: str | None) -> None:
        before, self._activity = self._activity, activity
        if activity == before:
            return
        if activity == "waiting":
            self._before_dialog = self._keys
        elif before == "waiting":
            is_answer = self._before_dialog == _NOTHING and self._keys != _NOTHING
            self._keys = _ANSWERED if is_answer else self._before_dialog
        elif activity == "working" and self._keys == _ENTERED:
            self._keys = _NOTHING
