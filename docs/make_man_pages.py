"""Writes man/*.1. A test fails if they are out of date.

No fact is written here. A page takes its options and examples from the command's declaration, its text from the
sections of docs/ that TOPICS names, and its settings, variables and files from the tables in configuration.md.
"""

import inspect
import re
from pathlib import Path

import click

import dpty
from dpty.cli import cli

DOCS = Path(__file__).parent
TOPICS = {
    "dpty": "commands#Naming sessions, sessions#The picker, README#Words",
    "new": "sessions#Starting, sessions#Restart policies, agents#What is launched",
    "attach": "terminals#Attaching, terminals#Detaching, terminals#Sharing, terminals#At every login",
    "switch": "terminals#Switching",
    "detach": "terminals#Detaching",
    "ls": "sessions#The list, scripting#ls and requests in JSON",
    "status": "attention#What counts, attention#In a prompt or status bar",
    "set": "sessions#Changing, sessions#Restart policies",
    "stop": "sessions#Stopping",
    "restart": "sessions#Restarting, sessions#Restart policies, sessions#Stopping",
    "resume": "sessions#Resuming, reboots#After a reboot, attention#Interrupted turns",
    "forget": "sessions#Forgetting",
    "reload": "keepers#Upgrading",
    "hibernate": "keepers#Hibernating an agent",
    "send": "scripting#send",
    "run": "shells#run",
    "wait": "scripting#wait",
    "screen": "scripting#screen",
    "logs": "scripting#logs, searching#Times",
    "grep": "searching#grep, searching#Times",
    "history": "shells#history",
    "events": "scripting#events",
    "ask": "asking#ask",
    "transcript": "asking#transcript",
    "requests": "requests#Only what was shown can be approved, requests#The deadline",
    "approve": "requests#Answering, requests#Only what was shown can be approved, requests#Who may answer",
    "deny": "requests#Answering, requests#Who may answer, requests#The deadline",
    "tag-agent": "agents#Other agents",
    "mcp": "mcp#Set up, mcp#Tools, mcp#Bounds, mcp#What an agent cannot do",
    "install": "reboots#At boot",
    "uninstall": "reboots#Removing dpty",
    "doctor": "reboots#When something is wrong",
    "completion": "commands#Completion",
}
SAME_STATUS = {"new": "attach"}
_BLOCK = re.compile(r"^```.*?^```$|^(?:[^\n]+\n?)+", re.MULTILINE | re.DOTALL)
_INLINE = re.compile(r"`(.+?)`|\*\*(.+?)\*\*|\*(.+?)\*", re.DOTALL)
_LINK = re.compile(r"\[([^]]+)\]\(([^)#]*)[^)]*\)")


def section(topic):
    """Its paragraphs, tables, lists and examples, up to the next heading."""
    name, heading = topic.split("#")
    _, text = re.split(rf"^#+ {re.escape(heading)}\n", (DOCS / f"{name}.md").read_text(), flags=re.MULTILINE)
    blocks = [block.strip() for block in _BLOCK.findall(text)]
    return blocks[: next((at for at, block in enumerate(blocks) if block.startswith("#")), None)]


def rows(table):
    """The first is the heading."""
    lines = [line for line in table.splitlines() if not line.startswith("|--")]
    return [[cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def table_in(topic):
    return rows(next(block for block in section(topic) if block.startswith("|")))[1:]


def escape(text):
    text = re.sub(r"^[.']", r"\\&\g<0>", text.replace("\\", r"\e").replace("-", r"\-"), flags=re.MULTILINE)
    return re.sub(
        r"[^\0-~]",
        lambda match: rf"\[u{ord(match[0]):04X}]",
        text.replace("'", r"\(aq").replace("^", r"\(ha").replace("~", r"\(ti"),
    )


def prose(markdown):
    def styled(match):
        return rf"\fI{match[3]}\fR" if match[3] else rf"\fB{match[1] or match[2]}\fR"

    markdown = markdown.replace("Ctrl-\\\\", "Ctrl-\\")
    return _INLINE.sub(styled, escape(re.sub(r"\n +", "\n", _LINK.sub(r"\1", markdown))))


def literal(text):
    return f".PP\n.RS 4\n.nf\n{escape(text.strip())}\n.fi\n.RE\n"


def terms(definitions):
    return "".join(f".TP\n{prose(term)}\n{prose(meaning)}\n" for term, meaning in definitions)


def roff(block):
    """A table becomes a list of terms, which fits any width."""
    if block.startswith("```"):
        return literal("\n".join(re.sub(r"(.*\S)  +(# .*)", r"\2\n\1", line) for line in block.splitlines()[1:-1]))
    if block.startswith("- "):
        return "".join(f".IP \\(bu 2\n{prose(item.strip())}\n" for item in re.split(r"(?m)^- ", block)[1:])
    if not block.startswith("|"):
        return f".PP\n{prose(block)}\n"
    heading, *body = rows(block)
    text = ""
    for term, *cells in body:
        labelled = [
            f"{label}: {cell}" if heading[2:] else cell for label, cell in zip(heading[1:], cells, strict=True) if cell
        ]
        text += f".TP\n{prose(term) or '...'}\n" + ".br\n".join(f"{prose(each)}\n" for each in labelled)
    return f".PP\n\\fI{escape(heading[0].replace('`', ''))}\\fR\n{text}"


def is_status(block):
    return block.startswith("| Exit status |")


def statuses(word):
    topics = ["commands#Exit status", *TOPICS[SAME_STATUS.get(word, word)].split(", ")]
    found = {
        code: means
        for topic in topics
        for block in section(topic)
        if is_status(block)
        for code, means in rows(block)[1:]
    }
    if word in SAME_STATUS:
        found["0"] = table_in("commands#Exit status")[0][1]
    if word == "run":  # any low status is its command's
        del found["0"], found["1"]
    return sorted(found.items(), key=lambda item: item[0].zfill(3))


def used_by(word, topic):
    return [
        (name, meaning)
        for name, users, meaning in table_in(topic)
        if word == "dpty" or f"`{word}`" in users or users == "every command"
    ]


def settings(word, text):
    for key, for_two, default, meaning in table_in("configuration#Settings"):
        if word == "dpty" or (key if key != "`restart`" else "`--restart`") in text:
            special = f", or {for_two} for claude and codex" * (for_two != default)
            yield key, meaning + f" The default is {default}{special}." * bool(default)


def subcommands():
    commands = {word: cli.get_command(None, word) for word in cli.list_commands(None)}
    return {word: command for word, command in commands.items() if not command.hidden}


def see_also(word, text):
    named = re.findall(r"`(?:dpty )?([a-z-]+)[ `]", text)
    relatives = next((job.words for job in cli.jobs if word in job.words), subcommands())
    pages = ["dpty"] * (word != "dpty") + [
        f"dpty-{each}" for each in subcommands() if each != word and (each in named or each in relatives)
    ]
    sources = [f"{topic.partition('#')[0]}.md" for topic in TOPICS[word].split(", ")]
    sources += [target for _, target in _LINK.findall(text) if re.fullmatch(r"[\w-]+\.md", target)]
    manual = ", ".join(f"docs/{name}" for name in dict.fromkeys(sources))
    return ",\n".join(rf"\fB{escape(each)}\fR(1)" for each in pages) + "\n" + roff(f"In dpty's source: {manual}")


def page(word, command):
    name, usage = ("dpty", "dpty") if command is cli else (f"dpty-{word}", f"dpty {word}")
    context = click.Context(command, info_name=usage)
    options = [each.get_help_record(context) for each in command.params if isinstance(each, click.Option)]
    topics = {topic.partition("#")[2]: section(topic) for topic in TOPICS[word].split(", ")}
    text = "\n".join(block for blocks in topics.values() for block in blocks)
    summary = inspect.cleandoc(command.help).partition("\n\n")[0]  # the manual says the rest at more length
    (_, first), *others = (
        (heading.upper(), "".join(roff(block) for block in blocks if not is_status(block)))
        for heading, blocks in topics.items()
    )
    listed = [(f"`dpty-{each}`(1)", sub.get_short_help_str(200)) for each, sub in subcommands().items()]
    parts = {
        "NAME": f"{escape(name)} \\- {escape(command.get_short_help_str(200))}\n",
        "SYNOPSIS": prose(f"`{usage}` {' '.join(command.collect_usage_pieces(context))}") + "\n",
        "DESCRIPTION": roff(summary) + first,
        "OPTIONS": terms((f"`{flags}`", meaning) for flags, meaning in options),
        "COMMANDS": terms(listed) if command is cli else "",
        **dict(others),
        "EXAMPLES": literal(command.epilog),
        "EXIT STATUS": terms(statuses(word)),
        "SETTINGS": terms(settings(word, text)),
        "ENVIRONMENT": terms(used_by(word, "configuration#Environment")),
        "FILES": terms(used_by(word, "configuration#Files")),
        "SEE ALSO": see_also(word, text),
    }
    title = f'.TH {escape(name.upper())} 1 "" "dpty {dpty.__version__}" "dpty manual"\n.ad l\n.nh\n'
    whole = title + "".join(f".SH {heading}\n{body}" for heading, body in parts.items() if body)
    return f"{name}.1", re.sub(r"(?m)^(\.SH .*\n)\.PP\n", r"\1", whole)


def pages():
    return dict(page(word, command) for word, command in ({"dpty": cli} | subcommands()).items())


if __name__ == "__main__":
    for file_name, text in pages().items():
        (DOCS.parent / "man" / file_name).write_text(text, encoding="utf-8")
