"""The config file's text as a checked table, or an error that says how to mend it. No I/O."""

from __future__ import annotations

import re
import tomllib
from typing import Any

from dpty import checks, limits
from dpty.errors import InvalidInput

_CHOICES = {"restart": ("restart policy", checks.POLICIES), "alerts": ("kind of alert", ("notify", "bell", "none"))}
_KEYS = ("detach_key", "switch_key")
_YEAR_MS = 365 * 86_400_000
_RANGES = {
    "parked_deadline_ms": (0, _YEAR_MS),
    "journal_max_bytes": (0, 2**60),
    "keeper_idle_ms": (0, _YEAR_MS),
    "hibernate_after_ms": (0, _YEAR_MS),
    "connect_timeout_ms": (1, _YEAR_MS),
    "scrollback_lines": (0, limits.SCROLLBACK_LINES),
}


def parse(text: str, defaults: dict[str, Any]) -> dict[str, Any]:
    if len(text) > limits.CONFIG_BYTES:
        raise InvalidInput("the file is over 1 MiB; is it the right one?")
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{error}; {_syntax_mend(text, str(error))}") from None
    checked = _check_table({key: value for key, value in table.items() if key.lower() != "agents"}, "", defaults)
    for heading in (key for key in table if key.lower() == "agents"):
        agents = table[heading]
        if not isinstance(agents, dict) or not all(isinstance(each, dict) for each in agents.values()):
            raise InvalidInput("agents must hold one table for each kind; write [agents.KIND] above its keys")
        checked["agents"] = {
            kind.lower(): _check_table(each, f"agents.{kind}.", defaults) for kind, each in agents.items()
        }
    return checked


def _syntax_mend(text: str, error: str) -> str:
    if "\0" in text:
        return "save the file as UTF-8"
    number = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    if "\xa0" in line:
        return "that line holds a no-break space, as text copied from a page often does; retype it"
    if "\\" in line:
        return "put a value with a backslash in single quotes, like 'ctrl-\\'"
    return f'mend {line.strip()[:60]!r}: TOML wants key = 123 or key = "text", with straight quotes'


def _check_table(table: dict[str, Any], prefix: str, defaults: dict[str, Any]) -> dict[str, Any]:
    checked = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key not in defaults:
            likely = checks.suggestion(key, [*defaults, "agents"])
            mend = f"did you mean {likely}?" if likely else f"the keys are {', '.join(defaults)}"
            if isinstance(value, dict) and not prefix and likely != "agents":
                mend = f"did you mean [agents.{written}]?"
            raise InvalidInput(f"unknown key {prefix}{written}; {mend}")
        if key in checked:
            raise InvalidInput(f"{prefix}{key} is set twice; remove one")
        try:
            checked[key] = _check_value(key, value, prefix, defaults[key])
        except InvalidInput as error:
            raise InvalidInput(f"{prefix}{written}: {error}") from None
    return checked


def _check_value(key: str, value: object, prefix: str, default: object) -> object:
    if key in _RANGES:
        low, high = _RANGES[key]
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or not low <= value <= high:
            example = f"{key} = {default}"
            raise InvalidInput(f"{value!r:.60} is not a whole number from {low} to {high}; write it like {example}")
        return value
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise InvalidInput(f"{value!r:.60} is not true or false; write one of those, without quotes")
        return value
    if key == "hosts":
        return _check_hosts(value, prefix)
    if key == "notify_cmd" and isinstance(value, list) and value and all(isinstance(word, str) for word in value):
        return value
    if not isinstance(value, str):
        raise InvalidInput(f"{value!r:.60} is not text; put it in quotes")
    if key in _CHOICES:
        what, choices = _CHOICES[key]
        return checks.check_choice(what, value, choices)
    if key == "continue_prompt":
        if "\0" in value or "\x1b" in value:
            raise InvalidInput("this is typed at an agent, so it cannot hold a zero or an escape character; remove it")
        return value if value.strip() else None
    if key == "notify_cmd":
        return checks.split_command("the command", value) if value else None
    if key in _KEYS:
        from dpty.screen import detach_key

        detach_key.parse(value)
        return value
    if not prefix:
        raise InvalidInput("this belongs to one kind; move it under [agents.KIND]")
    return checks.check_template(value)


def _check_hosts(value: object, prefix: str) -> list[str]:
    if prefix:
        raise InvalidInput("this is not for one kind; move it above the first [agents.KIND]")
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise InvalidInput(f'{value!r:.60} is not a list of names; write it like hosts = ["box", "me@build"]')
    for host in value:
        if re.search(r"\s", checks.check_text("a host", host)):
            raise InvalidInput(f"{host[:60]!r} holds a space; give one destination, and put options in ~/.ssh/config")
    return [*dict.fromkeys(value)]
