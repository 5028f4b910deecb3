"""Named keys and pasted text, as the bytes that a terminal in the program's modes would send."""

from __future__ import annotations

import re

from dpty.screen.ghostty import check, ffi, lib
from dpty.screen.sequences import PASTE_END, PASTE_START

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dpty.screen.model import Screen

_MODIFIERS = {"shift": 1, "ctrl": 2, "c": 2, "alt": 4, "meta": 4, "m": 4, "super": 8}
_NAMED = {
    **{name: f"ARROW_{name.upper()}" for name in ("up", "down", "left", "right")},
    **{name: name.upper() for name in ("enter", "tab", "escape", "backspace", "delete", "insert", "home", "end")},
    **{f"f{number}": f"F{number}" for number in range(1, 13)},
    "esc": "ESCAPE",
    "return": "ENTER",
    "pageup": "PAGE_UP",
    "pagedown": "PAGE_DOWN",
}
HELP = (
    "a character, enter, tab, space, escape, backspace, delete, insert, up, down, left, right, home, end, "
    "pageup, pagedown or f1 to f12, after any of ctrl-, alt- and shift-"
)
_BRACKETED_PASTE = 2004


def is_key(name: str) -> bool:
    return _parse(name) is not None


def encode_key(screen: Screen, name: str) -> bytes:
    """`name` must pass `is_key`."""
    parsed = _parse(name)
    assert parsed
    key, modifiers, character = parsed
    return character.encode() if character and not modifiers else _encode(screen, key, modifiers, character)


def _parse(name: str) -> tuple[str, int, str] | None:
    """libghostty's name for the key, the modifiers, and the character that it types."""
    match = re.fullmatch(rf"((?:(?:{'|'.join(_MODIFIERS)})[-+])*)(.+)", name, re.IGNORECASE | re.DOTALL)
    held, base = (match[1].lower(), match[2]) if match else ("", "")
    modifiers = sum({_MODIFIERS[word] for word in re.findall("[a-z]+", held)})
    word = base.lower().replace("-", "") if len(base) > 1 else ""
    if word == "space" or (len(base) == 1 and base.isprintable()):
        character = " " if word else base.lower() if modifiers & _MODIFIERS["ctrl"] else base
        return "UNIDENTIFIED", modifiers, character.upper() if modifiers == _MODIFIERS["shift"] else character
    return (_NAMED[word], modifiers, "") if word in _NAMED else None


def _encode(screen: Screen, key: str, modifiers: int, character: str) -> bytes:
    terminal = screen.terminal
    extended = terminal.number("KITTY_KEYBOARD_FLAGS") or screen.settings.modify_other_keys == 2
    if modifiers == _MODIFIERS["ctrl"] and character and character in "im[" and not extended:
        return bytes([ord(character) & 0x1F])  # Ghostty alone gives these three an escape sequence
    encoder, event = ffi.new("GhosttyKeyEncoder*"), ffi.new("GhosttyKeyEvent*")
    check(lib.ghostty_key_encoder_new(ffi.NULL, encoder))
    check(lib.ghostty_key_event_new(ffi.NULL, event))
    try:
        lib.ghostty_key_encoder_setopt_from_terminal(encoder[0], terminal.handle)
        as_alt = ffi.new("GhosttyOptionAsAlt*", lib.GHOSTTY_OPTION_AS_ALT_TRUE)
        lib.ghostty_key_encoder_setopt(encoder[0], lib.GHOSTTY_KEY_ENCODER_OPT_MACOS_OPTION_AS_ALT, as_alt)
        lib.ghostty_key_event_set_action(event[0], lib.GHOSTTY_KEY_ACTION_PRESS)
        lib.ghostty_key_event_set_key(event[0], getattr(lib, f"GHOSTTY_KEY_{key}"))
        lib.ghostty_key_event_set_mods(event[0], modifiers)
        utf8 = character.encode()
        if character:
            lib.ghostty_key_event_set_utf8(event[0], utf8, len(utf8))
            lib.ghostty_key_event_set_unshifted_codepoint(event[0], ord(character.lower()[0]))
        out, length = ffi.new("char[128]"), ffi.new("size_t*")
        check(lib.ghostty_key_encoder_encode(encoder[0], event[0], out, len(out), length))
        return bytes(ffi.buffer(out, length[0]))
    finally:
        lib.ghostty_key_event_free(event[0])
        lib.ghostty_key_encoder_free(encoder[0])


def accepts_paste(screen: Screen) -> bool:
    return bool(screen.terminal.mode(_BRACKETED_PASTE))


def encode_paste(text: bytes) -> bytes:
    """Escapes are dropped, as terminals drop them, so that the text cannot end its own paste."""
    return PASTE_START + text.replace(b"\x1b", b"").replace(b"\r\n", b"\r").replace(b"\n", b"\r") + PASTE_END
