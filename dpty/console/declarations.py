"""How commands are declared. Only the one that is asked for is loaded and built, so more cost no start-up time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import click

from dpty.console.output import write
from dpty.store import state, visit

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]
_ALIASES = {"a": "attach", "list": "ls", "ps": "ls", "kill": "stop", "rm": "forget"}
_NAMING = ("id", "request", "also", "others")  # the parameters that name sessions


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


class _WithExamples(click.Command):
    """Its epilog is examples, one a line."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in (self.epilog or "").splitlines()))


class Command(_WithExamples):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if words := next((each for each in self.params if each.name in ("text", "cmd", "regex")), None):
                ctx.fail(f"{error.format_message()} If it is part of {words.human_readable_name}, put -- before that.")
            raise

    def invoke(self, ctx: click.Context) -> Any:
        """Here, or on the hosts that its arguments name."""
        given = [ctx.params.get(name) or () for name in _NAMING]
        references = [word for each in given for word in ([each] if isinstance(each, str) else each)]
        host, here = ctx.meta.get("host"), partial(super().invoke, ctx)
        if visit.references:
            _rename(ctx.params, visit.references)
        if not (host or any(":" in word for word in references)):
            return here()
        from dpty.console import elsewhere, output
        from dpty.remote import address

        words = [self.name or "", *ctx.meta["words"][1:]]
        if self.name == "switch" or (self.name == "attach" and output.has_terminal()):
            if host:
                ctx.params["id"] = address.join(host, ctx.params["id"] or "")
            return here()
        if host and (self.name == "doctor" or (ctx.params.get("detached") is False and output.has_terminal())):
            return here()
        if host:
            return elsewhere.run_on_each(words, {host: {}}, here)
        places = elsewhere.by_host(references)
        is_indivisible = len(references) > 1 and (self.name == "wait" or ctx.params.get("cmd"))
        if is_indivisible or [*places] == [None]:
            elsewhere.end_jobs_on_signals(words[0])
            return here()
        _rename(ctx.params, dict.fromkeys(references) | places.get(None, {}))
        return elsewhere.run_on_each(words, places, lambda: int(here() or 0))


def _rename(parameters: dict[str, Any], meanings: Mapping[str, str | None]) -> None:
    for name in _NAMING:
        if isinstance(given := parameters.get(name), str):
            parameters[name] = meanings.get(given, given)
        elif given:
            parameters[name] = tuple(each for word in given if (each := meanings.get(word, word)) is not None)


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


class Declarations:
    """The decorator that declares a module's commands."""

    def __init__(self) -> None:
        self.builders: dict[str, Callable[[], click.Command]] = {}

    def __call__(
        self, examples: str, name: str | None = None, cls: type[Command] = Command, hidden: bool = False, **context: Any
    ) -> Decorator:
        def note(function: Function) -> Function:
            word = name or function.__name__

            def build() -> click.Command:
                parameters = [each() for each in vars(function).get("parameters", ())]
                settings: dict[str, Any] = {"epilog": examples, "hidden": hidden, "add_help_option": False}
                return cls(word, context, function, [*parameters, HELP], function.__doc__, **settings)

            self.builders[word] = build
            return function

        return note


class Job:
    """A module of console/commands, with its heading in --help and the commands that it declares."""

    def __init__(self, heading: str, module: str, words: str) -> None:
        self.heading, self.module, self.words = heading, f"dpty.console.commands.{module}", words.split()

    def build(self, word: str) -> click.Command:
        declared: Declarations = import_module(self.module).command
        return declared.builders[word]()


class Group(_WithExamples, click.Group):
    def __init__(self, *arguments: Any, jobs: Sequence[Job], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.jobs = jobs
        self._job_of = {word: job for job in jobs for word in job.words}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._job_of)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        word = _ALIASES.get(cmd_name, cmd_name)
        return self._job_of[word].build(word) if word in self._job_of else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        widest = max(map(len, self._job_of))
        for job in self.jobs:
            shown = {word: each for word in job.words if not (each := job.build(word)).hidden}
            room = formatter.width - widest - 6
            with formatter.section(job.heading):
                formatter.write_dl(
                    [(word.ljust(widest), each.get_short_help_str(room)) for word, each in shown.items()]
                )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word, ctx.meta["words"], ctx.meta["host"] = args[0], args, ctx.params.get("host")
        if not (word in self._job_of or word in _ALIASES or word.startswith("-") or ctx.resilient_parsing):
            from dpty.console import habits

            ctx.fail(f"No such command {word[:140]!r}. {habits.advice(word, self._job_of, session_names()) or ''}")
        return super().resolve_command(ctx, args)
