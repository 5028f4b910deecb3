"""How commands are declared. Only the one that is asked for is built, so that more commands cost no start-up time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from dpty.console.output import write
from dpty.store import state

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]
_ALIASES = {"a": "attach", "list": "ls", "ps": "ls", "kill": "stop", "rm": "forget"}


def option(*flags: str, **settings: Any) -> Decorator:
    return partial(_note, partial(click.Option, flags, **settings))


def argument(name: str, **settings: Any) -> Decorator:
    return partial(_note, partial(click.Argument, [name], **settings))


def _note(build: Callable[[], click.Parameter], function: Function) -> Function:
    vars(function).setdefault("parameters", []).insert(0, build)
    return function


def session_names() -> list[str]:
    return [name or each for each, name in state.names(state.default_home()).items()]


def printing_option(flags: list[str], help: str, text: Callable[[click.Context], str]) -> click.Option:
    """click's own --help and --version look for translations, which takes longer than all of dpty's declarations."""

    def show(context: click.Context, _parameter: click.Parameter, is_given: bool) -> None:
        if is_given and not context.resilient_parsing:
            write(text(context) + "\n")
            context.exit()

    return click.Option(flags, is_flag=True, is_eager=True, expose_value=False, callback=show, help=help)


HELP = printing_option(["-h", "--help"], "Show this message and exit.", click.Context.get_help)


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
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._builders: dict[str, Callable[[], click.Command]] = {}

    def declare(
        self, examples: str, name: str | None = None, cls: type[Command] = Command, hidden: bool = False, **context: Any
    ) -> Decorator:
        def note(function: Function) -> Function:
            word = name or function.__name__

            def build() -> click.Command:
                parameters = [each() for each in vars(function).get("parameters", ())]
                settings: dict[str, Any] = {"epilog": examples, "hidden": hidden, "add_help_option": False}
                return cls(word, context, function, [*parameters, HELP], function.__doc__, **settings)

            self._builders[word] = build
            return function

        return note

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._builders)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        build = self._builders.get(_ALIASES.get(cmd_name, cmd_name))
        return build() if build else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word = args[0]
        if not (word in self._builders or word in _ALIASES or word.startswith("-") or ctx.resilient_parsing):
            from dpty.console import habits

            ctx.fail(f"No such command {word[:140]!r}. {habits.advice(word, self._builders, session_names()) or ''}")
        return super().resolve_command(ctx, args)
