"""Any text as one line that a shell runs as one command, and back. No I/O."""

from __future__ import annotations

import os
import re

SHELLS = ("bash", "zsh", "fish")
KEY = b"\x1b[24;8~"  # Ctrl-Alt-Shift-F12, at which our scripts take the line that `dpty run` has left for them
# Ctrl-^ twice goes before a key. After Escape, Ctrl-X, Ctrl-V or vi's `f` a shell waits for one more character, and
# would take the key's first and type the rest. Our scripts accept the key after both, or after the second alone.
SPARE = b"\x1e\x1e"
# bash's vi searches, and Alt-P, take every key as text until Ctrl-G. Anywhere else our script has this do nothing.
_END_SEARCH = b"\x1b[6973;4~\a"
FOLDER, FILE = "shell", "line"  # where that line is, in the session's folder
MEND_KEY = SPARE + b"\x1b[6973;3~"  # at which bash puts our hook back, if a command has overwritten it
LONGEST = 1024 * 1024
HALF_TYPED = "a line is half typed at the prompt, so nothing was run; finish it or clear it"
REPLACED = "exec has replaced the shell that dpty could follow; use dpty send, or dpty restart {}"
_RECALLED_BY_FISH = 20  # it has saved them all itself, and these only move ahead of other terminals'

# Surely complete, and free of all that an interactive shell reads differently from a script: `!`, `^`, `#` and tabs.
_WORD = r"""(?:[\w@%+=:,./~*?-]|\$[\w?]|'[^'!\\\0-\x1f\x7f]*'|"(?:[^"!\\`$\0-\x1f\x7f]|\$[\w?])*")++"""
_KEYWORDS = (
    "if then elif else fi for foreach while until do done case esac select function coproc repeat time nocorrect"
)
_COMMAND = rf"(?!(?:{'|'.join(_KEYWORDS.split())})\b){_WORD}(?:(?: *(?:>>?|<|>&) *| +){_WORD})*+"
_SIMPLE = rf" *{_COMMAND}(?: *(?:&&|\|\|?|;) *{_COMMAND})*+ *"
_LONGEST_SIMPLE = 1000
# Bytes that are not UTF-8, and characters that fish uses itself. Its line editor drops or changes them.
_UNFIT_FOR_FISH = "[\udc80-\udcff\uf500-\uf6ff\ufdd0-\ufdef]+"
_NAMED = {"\n": "n", "\t": "t", "\\": "\\"}
_UNNAMED = {name: character for character, name in _NAMED.items()}


def keys_for(shell: str, how: str) -> bytes | None:
    """What has the shell take the line, given what its prompt mark says. None if nothing does."""
    if how == "key":  # also bash and fish with the scripts of 0.3.0, which bind less
        return KEY if shell == "fish" else SPARE + KEY
    return SPARE + _END_SEARCH * (shell == "bash") + KEY if how == "keys" else None


def quote(shell: str, text: str) -> str:
    """One word, with no control character and no `!`."""
    if shell == "fish":
        text = re.sub(r"['\\]", r"\\\g<0>", text)
        text = re.sub(_UNFIT_FOR_FISH, _as_bytes, text)
        return "'" + re.sub(r"[\0-\x1f\x7f]", lambda found: f"'{_escape(found)}'", text) + "'"
    return "$'" + re.sub(r"[\0-\x1f\x7f'!\\]", _escape, text) + "'"


def _escape(found: re.Match[str]) -> str:
    return "\\" + _NAMED.get(found[0], f"x{ord(found[0]):02x}")


def _as_bytes(found: re.Match[str]) -> str:
    return "'" + "".join(f"\\X{byte:02x}" for byte in os.fsencode(found[0])) + "'"


def wrapped(shell: str, text: str) -> str:
    """A leading space stays in front, where it may keep the line out of the history."""
    return " " * text.startswith(" ") + f"eval {quote(shell, ' ' * text.startswith('-') + text)}"


def typed(shell: str, text: str) -> str:
    """As a person would have typed it, where that is safe."""
    is_simple = len(text) <= _LONGEST_SIMPLE and re.fullmatch(_SIMPLE, text)
    return text if is_simple and not (shell == "fish" and re.search(_UNFIT_FOR_FISH, text)) else wrapped(shell, text)


def unwrapped(shell: str, line: str) -> str:
    """The text that `wrapped` made this line from, or else the line."""

    def unescape(found: re.Match[str]) -> str:
        code = found[1] or found[2]
        if found[1] and code.startswith("X"):
            return os.fsdecode(bytes.fromhex(code[1:].replace("\\X", "")))
        return chr(int(code[1:], 16)) if len(code) == 3 else _UNNAMED.get(code, code)

    if not (found := re.fullmatch(r" ?eval \$?'(.*)'", line)):
        return line
    in_fish = r"'\\(x[0-7][0-9a-f]|[nt]|X[0-9a-f]{2}(?:\\X[0-9a-f]{2})*)'|\\(.)"
    pattern = in_fish if shell == "fish" else r"\\(x[0-7][0-9a-f])|\\(.)"
    text = re.sub(pattern, unescape, found[1])
    return text if wrapped(shell, text) == line else line


def history_file(shell: str, commands: list[str]) -> bytes:
    """In the form that our script for that shell loads."""
    if shell == "fish":
        return b"".join(os.fsencode(command) + b"\0" for command in commands[-_RECALLED_BY_FISH:])
    if shell == "bash":  # which reads an entry from each line
        return b"".join(os.fsencode(wrapped(shell, each) if "\n" in each else each) + b"\n" for each in commands)
    entries = (re.sub(r"\\\Z", r"\\ ", command).replace("\n", "\\\n") for command in commands)
    data = os.fsencode("".join(f": 0:0;{entry}\n" for entry in entries))
    return re.sub(rb"[\x83-\xa2]", lambda found: bytes([0x83, found[0][0] ^ 32]), data)  # bytes that zsh uses itself
