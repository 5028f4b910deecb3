"""What several commands share: arguments and options, with their parsing and completion."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import Any

import click

from dpty import checks, limits
from dpty.api.client import Client
from dpty.console.declarations import Decorator, Function, argument, option, session_names
from dpty.errors import DptyError, InvalidInput
from dpty.store import state

_HOOK_ID_KEYS = ("session_id", "sessionId", "conversation_id", "conversationId", "thread-id", "sessionID")


def _completions(words: Callable[[], list[str]]) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        if context.meta.get("host") and words in (session_names, _requests_and_their_sessions):
            return []  # this machine's would mislead, and a key press must not wait for ssh
        try:
            found = sorted(word for word in words() if word.startswith(typed) and word.isprintable())
        except (DptyError, OSError):
            return []
        # bash puts a completion on the line as it is; zsh and fish quote it themselves.
        is_bash = os.environ.get("_DPTY_COMPLETE", "").startswith("bash")
        return [shlex.quote(word) if is_bash and re.search(r"[^\w./@:=+-]", word) else word for word in found]

    return complete


def _requests_and_their_sessions() -> list[str]:
    client = Client()
    names = state.names(client.home)
    return [*{word for each in client.requests() for word in (each.id, names.get(each.session) or each.id)}]


_names = _completions(session_names)


def _directories(context: click.Context, parameter: click.Parameter, typed: str) -> list[Any]:
    return click.Path(file_okay=False).shell_complete(context, parameter, typed)  # making one imports `locale`


def _pairs(_context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all(re.match("[^=]+=", pair) for pair in given):
        raise click.BadParameter("Write it as K=V.", param=parameter)  # unquoted: it may be a secret
    return {key: value for key, _, value in (pair.partition("=") for pair in given)}


def parse_size(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r" *(\d{1,9}) *[xX×] *(\d{1,9}) *", text or "")
    if text is not None and not match:
        raise click.BadParameter("Write it as COLSxROWS, like 120x40.")
    return checks.check_size(int(match[1]), int(match[2])) if match else None


def session_argument(*, required: bool = True, **settings: Any) -> Decorator:
    return argument("id", shell_complete=_names, required=required, **settings)


def several_options(function: Function) -> Function:
    states = _completions(lambda: list(checks.ACTIVITIES))
    for flags, metavar, complete, text in (
        (["--or", "others"], "ID", _names, "Wait for whichever is first, and name it."),
        (["--and", "also"], "ID", _names, "Wait for that session too, and name each."),
        (["--activity"], "STATE", states, f"One of {', '.join(checks.ACTIVITIES)}."),
    ):
        add = option(*flags, metavar=metavar, multiple=True, shell_complete=complete, help=f"{text} Repeatable.")
        function = add(function)
    return function


def label_option(help: str) -> Decorator:
    return option("-l", "--label", "labels", metavar="K=V", multiple=True, callback=_pairs, help=help)


def setting_options(function: Function) -> Function:
    policies = _completions(lambda: list(checks.POLICIES))
    for add in (
        option("--resume-cmd", metavar="TEMPLATE", help="What a relaunch runs; {id} is the tagged id."),
        option("--kind", metavar="KIND", help="An agent's name, or a kind of your own."),
        option("--restart", metavar="POLICY", shell_complete=policies, help="never, on-failure or always."),
    ):
        function = add(function)
    return function


def stop_options(function: Function) -> Function:
    everything = option("--everything", is_flag=True, help="End its daemons, nohup jobs and shared servers too.")
    timeout = option(
        "--timeout",
        metavar="S",
        type=float,
        default=limits.STOP_SECONDS,
        show_default=True,
        help="Seconds before force.",
    )
    return timeout(everything(function))


def _check_host(_context: click.Context, _parameter: click.Parameter, host: str | None) -> str | None:
    if host == "":  # an unset variable must not mean this machine
        raise click.BadParameter("It is empty.")
    return host


def chosen_host() -> str | None:
    host: str | None = click.get_current_context().meta.get("host")
    return host


HOST = click.Option(["-H", "--host"], metavar="HOST", callback=_check_host, help="Run the command there, through ssh.")
request_argument = argument(
    "request", metavar="[REQUEST | ID]", required=False, shell_complete=_completions(_requests_and_their_sessions)
)
json_option = option("--json", "as_json", is_flag=True, help="Print a JSON array.")
since_option = option("--since", metavar="WHEN", help="Only from then on: 10m, 2h, 3d or an ISO time.")
directory_option = option("-C", "--directory", "cwd", metavar="DIR", shell_complete=_directories, help="Run in DIR.")
environment_option = option(
    "-e", "--env", metavar="K=V", multiple=True, callback=_pairs, help="Set an environment variable. Repeatable."
)


def id_from_hook() -> str:
    try:
        payload = None if sys.stdin.isatty() else json.loads(sys.stdin.buffer.read(limits.INPUT_BYTES))
    except (ValueError, RecursionError):
        payload = None
    for table in (payload, payload.get("properties")) if isinstance(payload, dict) else ():
        for key in _HOOK_ID_KEYS:
            if isinstance(table, dict) and isinstance(table.get(key), str):
                return str(table[key])
    raise InvalidInput("stdin is not a hook's JSON with a session_id; pass that, or give AGENT_ID")
