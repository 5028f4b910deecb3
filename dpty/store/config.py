"""The optional config file: reading it, and finding a key's value for a kind of session."""

from __future__ import annotations

import os

from dpty import limits
from dpty.errors import InvalidInput

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DEFAULTS: dict[str, Any] = {
    "parked_deadline_ms": 120_000,
    "journal_max_bytes": 67_108_864,
    "connect_timeout_ms": 10_000,
    "scrollback_lines": 10_000,
    "keeper_idle_ms": 60_000,
    "hibernate_after_ms": 0,
    "detach_key": "ctrl-\\",
    "switch_key": "none",
    "alerts": "notify",
    "notify_cmd": None,
    "continue_prompt": None,
    "agents_may_approve": False,
    "shell_integration": True,
    "restart": None,
    "resume_cmd": None,
    "hosts": (),
}
_CLAUDE_AND_CODEX = {"parked_deadline_ms": 600_000, "journal_max_bytes": 64_000_000, "connect_timeout_ms": 4000}
_BUILT_IN = {"claude": _CLAUDE_AND_CODEX, "codex": _CLAUDE_AND_CODEX}


class Config:
    def __init__(self, table: dict[str, Any]) -> None:
        self.table = table  # checked, and plain enough to hand to a keeper as JSON

    def get(self, kind: str, key: str) -> Any:
        layers = (self.table.get("agents", {}).get(kind, {}), self.table, _BUILT_IN.get(kind, {}), DEFAULTS)
        return next(layer[key] for layer in layers if key in layer)


def path() -> str:
    return os.path.join(xdg_directory("XDG_CONFIG_HOME", ".config"), "dpty", "config.toml")


def xdg_directory(variable: str, default: str) -> str:
    value = os.environ.get(variable, "")
    return value if os.path.isabs(value) else os.path.expanduser(f"~/{default}")


def load() -> Config:
    try:
        with open(path(), encoding="utf-8-sig") as file:
            return Config(_parse(file.read(limits.CONFIG_BYTES + 1)))
    except (FileNotFoundError, NotADirectoryError):
        return Config({})
    except OSError as error:
        raise InvalidInput(f"{path()}: {error.strerror}; make it a readable file, or remove it") from None
    except UnicodeError:
        raise InvalidInput(f"{path()}: this is not UTF-8 text; save it as UTF-8") from None
    except InvalidInput as error:
        raise InvalidInput(f"{path()}: {error}") from None


def _parse(text: str) -> dict[str, Any]:
    from dpty.store import config_text  # no keeper needs it, nor any command if there is no file

    checked = config_text.parse(text, DEFAULTS)
    _refuse_one_key_for_two_jobs(Config(checked))
    return checked


def _refuse_one_key_for_two_jobs(settings: Config) -> None:
    for kind in ("", *settings.table.get("agents", {})):
        if settings.get(kind, "switch_key") != "none":
            from dpty.screen import detach_key

            detach, switch = (detach_key.parse(settings.get(kind, key)) for key in ("detach_key", "switch_key"))
            if switch and switch == detach:
                where = f" for {kind}" if kind else ""
                raise InvalidInput(f"switch_key and detach_key are the same key{where}; choose another for one of them")
