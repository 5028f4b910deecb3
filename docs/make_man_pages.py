"""Writes man/*.1 from the command line's own declarations. A test fails if they are out of date."""

import inspect
import re
from pathlib import Path

import click

import dpty
from dpty.cli import cli
from dpty.store import config

EXAMPLES = 'dpty new -n work -- claude "fix the bug"\ndpty attach work\ndpty resume --all'
FILES = {
    "$DPTY_HOME/keepers/ID/": "A session's record, status, token, journal and socket. The state directory is "
    "$DPTY_HOME, else $XDG_STATE_HOME/dpty, else ~/.local/state/dpty.",
    "~/.config/dpty/config.toml": f"Optional settings: {', '.join(config.DEFAULTS)}. An [agents.KIND] table overrides "
    "them, and is the only place for resume_cmd.",
}
ENVIRONMENT = {
    "DPTY_HOME": "The state directory. It is also set for each session's program.",
    "DPTY_SESSION": "Set for each session's program to the session's id.",
    "DPTY_NAME": "Set for each session's program to the name that the session had when the program started.",
    "XDG_STATE_HOME, XDG_CONFIG_HOME": "Move the default state directory and the config file.",
    "SHELL": "What dpty new runs when it is given no command.",
    "NO_COLOR": "Turns colour off.",
}
STATUSES = {"0": "Success.", "1": "An error, explained in one line on stderr.", "2": "Wrong usage."}
PROGRAMS = {"N": "The program's own status when it ends for good; 128+N for signal N."}
MORE_STATUSES = {
    "new": PROGRAMS,
    "attach": PROGRAMS,
    "ask": {"124": "Timed out. The turn goes on.", "125": "The turn was cut off, or there is no such agent."},
    "run": {"124": "Timed out. The command runs on.", "125": "Nothing was typed.", "N": "The command's own status."},
    "grep": {"1": "Nothing matched, or an error."},
    "wait": {"124": "Timed out.", "125": "No such session, or it ended before the condition held."} | PROGRAMS,
}


def roff(text):
    return re.sub(r"^([.'])", r"\\&\1", text.replace("\\", r"\e").replace("-", r"\-"), flags=re.MULTILINE)


def terms(heading, definitions):
    items = (f".TP\n\\fB{roff(term)}\\fR\n{roff(meaning)}\n" for term, meaning in definitions.items())
    return f".SH {heading}\n{''.join(items)}" if definitions else ""


def subcommands():
    context = click.Context(cli)
    commands = {name: cli.get_command(context, name) for name in cli.list_commands(context)}
    return {name: command for name, command in commands.items() if not command.hidden}


def page(name, command):
    words = name.replace("-", " ", 1)
    context = click.Context(command, info_name=words)
    options = dict(
        filter(
            None,
            (each.get_help_record(context) for each in command.get_params(context) if isinstance(each, click.Option)),
        )
    )
    commands = {word: each.get_short_help_str(200) for word, each in subcommands().items() if command is cli}
    related = [f"dpty-{word}" for word in commands] or ["dpty"]
    return "".join(
        [
            f'.TH {roff(name.upper())} 1 "" "dpty {dpty.__version__}" "dpty manual"\n.ad l\n.nh\n',
            f".SH NAME\n{roff(name)} \\- {roff(command.get_short_help_str(200))}\n",
            f".SH SYNOPSIS\n\\fB{roff(words)}\\fR {roff(' '.join(command.collect_usage_pieces(context)))}\n",
            ".SH DESCRIPTION\n" + roff(inspect.cleandoc(command.help)).replace("\n\n", "\n.PP\n") + "\n",
            terms("OPTIONS", options),
            terms("COMMANDS", commands),
            f".SH EXAMPLES\n.nf\n{roff(command.epilog or EXAMPLES)}\n.fi\n",
            terms("FILES", FILES),
            terms("ENVIRONMENT", ENVIRONMENT),
            terms("EXIT STATUS", STATUSES | MORE_STATUSES.get(command.name, {})),
            ".SH SEE ALSO\n" + ",\n".join(f"\\fB{roff(each)}\\fR(1)" for each in related) + "\n",
        ]
    )


def pages():
    commands = {"dpty": cli} | {f"dpty-{name}": command for name, command in subcommands().items()}
    return {f"{name}.1": page(name, command) for name, command in commands.items()}


if __name__ == "__main__":
    for file_name, text in pages().items():
        (Path(__file__).parents[1] / "man" / file_name).write_text(text, encoding="utf-8")
