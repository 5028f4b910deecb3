"""What several commands share: arguments and options, their parsing and completion, and acting on many sessions."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dpty import checks, limits
from dpty.api.client import Client
from dpty.errors import DptyError, InvalidInput
from dpty.store import state

if TYPE_CHECKING:
    pass

Function = TypeVar("Function", bound=Callable[..., Any])
_ALIASES = {"a": "attach", "list": "ls", "ps": "ls", "kill": "stop", "rm": "forget"}
_HOOK_ID_KEYS = ("session_id", "sessionId", "conversation_id", "conversationId", "thread-id", "sessionID")


class Command(click.Command):
    """Its epilog is examples, one a line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if words := next((each for each in self.params if each.name in ("text", "cmd", "regex")), None):
                ctx.fail(f"{error.format_message()} If it is part of {words.human_readable_name}, put -- before that.")
            raise

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in (self.epilog or "").splitlines()))


class CommandAfterDashes(Command):
    """Its `cmd` is what follows `--`, and nothing else: a stray word must never be taken for a program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:at])
        except click.NoSuchOption as error:
            ctx.fail(f"{error.format_message()} If it is part of CMD, put -- before that.")
        ctx.params["cmd"] = args[at + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- CMD...]"]


class Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return super().get_command(ctx, _ALIASES.get(cmd_name, cmd_name))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word = args[0]
        if not (self.get_command(ctx, word) or word.startswith("-") or ctx.resilient_parsing):
            from dpty.console import habits

            advice = habits.advice(word, self.list_commands(ctx), _session_names())
            ctx.fail(f"No such command {word[:140]!r}. {advice or ''}")
        return super().resolve_command(ctx, args)


def _completions(words: Callable[[], list[str]]) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        try:
            found = sorted(word for word in words() if word.startswith(typed) and word.isprintable())
        except (DptyError, OSError):
            return []
        # bash puts a completion on the line as it is; zsh and fish quote it themselves.
        is_bash = os.environ.get("_DPTY_COMPLETE", "").startswith("bash")
        return [shlex.quote(word) if is_bash and re.search(r"[^\w./@:=+-]", word) else word for word in found]

    return complete


def _session_names() -> list[str]:
    return [name or each for each, name in state.names(state.default_home()).items()]


def _requests_and_their_sessions() -> list[str]:
    client = Client()
    names = state.names(client.home)
    return [*{word for each in client.requests() for word in (each.id, names.get(each.session) or each.id)}]


_names = _completions(_session_names)


def _pairs(_context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all(re.match("[^=]+=", pair) for pair in given):
        raise click.BadParameter("Write it as K=V.", param=parameter)  # unquoted: it may be a secret
    return {key: value for key, _, value in (pair.partition("=") for pair in given)}


def parse_size(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r" *(\d{1,9}) *[xX×] *(\d{1,9}) *", text or "")
    if text is not None and not match:
        raise click.BadParameter("Write it as COLSxROWS, like 120x40.")
    return checks.check_size(int(match[1]), int(match[2])) if match else None


def session_argument(*, required: bool = True, **settings: Any) -> Callable[[Function], Function]:
    return click.argument("id", shell_complete=_names, required=required, **settings)


def several_options(function: Function) -> Function:
    states = _completions(lambda: list(checks.ACTIVITIES))
    for flags, metavar, complete, text in (
        (["--or", "others"], "ID", _names, "Wait for whichever is first, and name it."),
        (["--and", "also"], "ID", _names, "Wait for that session too, and name each."),
        (["--activity"], "STATE", states, f"One of {', '.join(checks.ACTIVITIES)}."),
    ):
        option = click.option(
            *flags, metavar=metavar, multiple=True, shell_complete=complete, help=f"{text} Repeatable."
        )
        function = option(function)
    return function


def label_option(help: str) -> Callable[[Function], Function]:
    return click.option("-l", "--label", "labels", metavar="K=V", multiple=True, callback=_pairs, help=help)


def setting_options(function: Function) -> Function:
    policies = _completions(lambda: list(checks.POLICIES))
    for option in (
        click.option("--resume-cmd", metavar="TEMPLATE", help="What a relaunch runs; {id} is the tagged id."),
        click.option("--kind", metavar="KIND", help="An agent's name, or a kind of your own."),
        click.option("--restart", metavar="POLICY", shell_complete=policies, help="never, on-failure or always."),
    ):
        function = option(function)
    return function


def stop_options(function: Function) -> Function:
    everything = click.option("--everything", is_flag=True, help="End its daemons, nohup jobs and shared servers too.")
    timeout = click.option(
        "--timeout",
        metavar="S",
        type=float,
        default=limits.STOP_SECONDS,
        show_default=True,
        help="Seconds before force.",
    )
    return timeout(everything(function))


request_argument = click.argument(
    "request", metavar="[REQUEST | ID]", required=False, shell_complete=_completions(_requests_and_their_sessions)
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
since_option = click.option("--since", metavar="WHEN", help="Only from then on: 10m, 2h, 3d or an ISO time.")
directory_option = click.option(
    "-C", "--directory", "cwd", metavar="DIR", type=click.Path(readable=False), help="Run in DIR."
)
environment_option = click.option(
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
