"""Checks on what users type, and making any text safe to print."""

import os
import re
import shlex

from dpty.errors import InvalidInput
from dpty.limits import COLUMNS, NAME_CHARACTERS, ROWS, TEXT_CHARACTERS

POLICIES = ("never", "on-failure", "always")
STATUSES = ("running", "exited", "stopped", "restart-loop", "lost", "hibernating")
ACTIVITIES = ("working", "waiting", "idle")
_CONTROLS = "[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def visible(text: str) -> str:
    """Text that is safe to print: control characters are spelt out."""
    return text if text.isprintable() else re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text)


def check_text(what: str, text: str, limit: int = TEXT_CHARACTERS) -> str:
    if not 0 < len(text) <= limit:
        raise InvalidInput(f"{what} must be 1 to {limit} characters long")
    if visible(text) != text:
        raise InvalidInput(f"{what} {text[:60]!r} holds a control character or is not text; remove it")
    if text.startswith("-"):
        raise InvalidInput(f"{what} {text[:60]!r} would be read as an option; drop the leading '-'")
    return text


def check_storable(what: str, text: str) -> str:
    """Arguments and paths may be any bytes, but half of a surrogate pair is neither bytes nor text."""
    try:
        os.fsencode(text)
    except UnicodeError:
        raise InvalidInput(f"{what} holds half of a character, as a cut emoji does; remove it") from None
    return text


def check_name(name: str, what: str = "a name") -> str:
    check_text(what, name, NAME_CHARACTERS)
    if name != name.strip() or {"", ".", ".."} & {*name.split("/")}:
        raise InvalidInput(f"{what} cannot be a path or have spaces at its ends, as {name!r} does; choose another")
    return name


def check_choice(what: str, value: str, choices: tuple[str, ...]) -> str:
    tidy = value.strip().lower().replace("_", "-")
    if tidy not in choices:
        raise InvalidInput(f"unknown {what} {value[:60]!r}; use {', '.join(choices[:-1])} or {choices[-1]}")
    return tidy


def check_size(cols: int, rows: int) -> tuple[int, int]:
    if not (2 <= cols <= COLUMNS and 1 <= rows <= ROWS):
        raise InvalidInput(f"size {cols}x{rows} is out of range; use 2x1 to {COLUMNS}x{ROWS}")
    return cols, rows


def check_seconds(seconds: float) -> float:
    if not seconds >= 0:  # also true of NaN
        raise InvalidInput(f"a timeout of {seconds:g} seconds makes no sense; use 0 or more")
    return seconds


def split_command(what: str, line: str) -> list[str]:
    if "\xa0" in line:
        raise InvalidInput(f"{what} holds a no-break space, as text copied from a page often does; retype it")
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InvalidInput(f"{what} {line[:80]!r} cannot be split into words: {error}; mend its quoting") from None
    if not words or "\0" in line:
        raise InvalidInput(f"{what} must name a command")
    return words


def check_template(template: str) -> str:
    words = split_command("the resume command", check_storable("the resume command", template))
    if "{id}" in words[0]:
        raise InvalidInput("the resume command's first word cannot hold {id}; name the program first")
    if misspelt := re.search(r"(?<!\$)\{(?!id\}) *(\w*(?i:id))? *\}|\{id(?![\w}])", template):
        raise InvalidInput(f"the resume command holds {misspelt[0]!r}; the only placeholder is {{id}}")
    return template


def suggestion(word: str, known: list[str]) -> str | None:
    import difflib  # needed on the way to an error only

    return next(iter(difflib.get_close_matches(word[:NAME_CHARACTERS], known, n=1)), None)
