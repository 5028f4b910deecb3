"""What the manual names exists: commands, flags, settings, fields and links. test_manual_examples.py runs its examples."""

import functools
import inspect
import re
import runpy
import shlex
import tomllib

import click
import pytest

import dpty
from dpty.agents import AGENTS
from dpty.cli import cli
from dpty.store import config
from tests.support.manual import FENCE, ROOT

MAN = runpy.run_path(str(ROOT / "docs/make_man_pages.py"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
COMMANDS = {word: cli.get_command(None, word) for word in cli.list_commands(None)}
# These are other programs'.
OTHERS_NAMES = {"env_vars"}
OTHERS_FLAGS = {
    "agents.md": "--session-id --plugin-dir --no-daemon --continue --worktree --flag",
    "coming-from-tmux.md": "-S",
    "shells.md": "--no-pager --rcfile --posix --init-command",
    "CONTRIBUTING.md": "--session-id --resume",
}


@functools.cache
def words_in(*patterns):
    sources = [path for pattern in patterns for path in ROOT.glob(pattern) if "manual" not in path.name]
    return {word for path in sources for word in re.findall(r"--[\w-]+|\w+", path.read_text())}


def flags(command):
    return {flag: each for each in command.params if isinstance(each, click.Option) for flag in each.opts}


def snippets(markdown):
    """Each line of a shell block, and each span of code."""
    blocks = [text for language, text in FENCE.findall(markdown) if language in ("sh", "console")]
    lines = [re.sub(r"^\$ |(^| )# .*", "", line) for text in blocks for line in text.splitlines()]
    spans = re.findall(r"`([^`]+)`", FENCE.sub("", markdown))
    return [each.replace("\n", " ").replace(r"\|", "|").strip() for each in lines + spans]


def wrong_in_command(words):
    """`words` follow `dpty`."""
    command, words = cli, iter(words)
    for word in words:
        if word == "--" or word in ("|", "||", "&&", ">", ">>", "<"):
            return
        if re.match(r"--?[a-zA-Z]", word):
            if word not in flags(command):
                yield f"{command.name} {word}"
            elif not flags(command)[word].is_flag:
                next(words, None)
        elif command is cli:
            if not (command := cli.get_command(None, word)):
                yield from [word] * word.islower()
                return
        elif command.name == "new":  # the rest is the program's
            return


def wrong_names(markdown, page_name=""):
    is_for_users = page_name not in ("CONTRIBUTING.md", "design.md", "performance.md")
    known = words_in("dpty/**/*.py", "dpty/shells/*sh") | OTHERS_NAMES
    known |= set() if is_for_users else words_in("tests/*.py", "tests/support/*.py", "benchmarks/*.py")
    every_flag = {flag for command in (cli, *COMMANDS.values()) for flag in flags(command)}
    every_flag |= {*OTHERS_FLAGS.get(page_name, "").split()} if is_for_users or page_name in OTHERS_FLAGS else known
    for snippet in snippets(markdown):
        words = [word.strip(";,)…") for word in re.findall(r"""(?:'[^']*'|"[^"$]*"|[^\s"(])+""", snippet)]
        if not words:
            continue
        for at in (at for at, word in enumerate(words) if word == "dpty" and words[at + 1 : at + 2] != ["dpty"]):
            yield from wrong_in_command(words[at + 1 :])
        if words[0] in COMMANDS and snippet != "set -eu":
            yield from wrong_in_command(words)
        elif re.match(r"--?[a-zA-Z]", words[0]) and words[0].partition("=")[0] not in every_flag:
            yield words[0]
        if setting := re.fullmatch(r"([a-z_]+) = .+", snippet):
            try:
                config._parse(snippet)
            except dpty.InvalidInput:
                yield setting[0]
        if re.fullmatch(r"\$?(DPTY_\w+|[a-z]+(_[a-z]+)+)", snippet) and snippet.lstrip("$") not in known:
            yield snippet


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(markdown):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", markdown)) if "://" not in link]


def broken_links(page, markdown):
    for link in links(markdown):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_what_a_page_names_exists(page):
    assert list(wrong_names(page.read_text(), page.name)) == []


def test_links_lead_somewhere():
    assert [
        (page.name, link) for page in [*PAGES, ROOT / "CHANGELOG.md"] for link in broken_links(page, page.read_text())
    ] == []


@pytest.mark.parametrize(
    ("markdown", "wrong"),
    [
        ("`dpty lsx`", "lsx"),
        ("`dpty -H box ls --follow`", "ls --follow"),
        ("`stop --ended`", "stop --ended"),
        ("`--shared`", "--shared"),
        ("```sh\nid=$(dpty new --title x claude --model y)\n```", "new --title"),
        ("`journal_bytes`", "journal_bytes"),
        ('`alerts = "loud"`', 'alerts = "loud"'),
        ("`DPTY_ROOT`", "DPTY_ROOT"),
        ("[a](nowhere.md)", "nowhere.md"),
        ("[a](sessions.md#nowhere)", "sessions.md#nowhere"),
    ],
)
def test_a_wrong_name_or_link_is_found(markdown, wrong):
    assert [*wrong_names(markdown), *broken_links(ROOT / "docs/README.md", markdown)] == [wrong]


def test_the_examples_in_help_parse():
    for word, command in COMMANDS.items():
        for line in command.epilog.splitlines():
            words = shlex.split(re.search(rf"dpty {word}\b((?:'[^']*'|\"[^\"]*\"|[^|<>)])*)", line)[1])
            command.make_context(word, words)


def test_both_indexes_have_every_page_and_the_list_has_every_command():
    pages = {page.name for page in ROOT.glob("docs/*.md")}
    assert pages <= {link.removeprefix("docs/") for link in links((ROOT / "README.md").read_text())}
    assert pages - {"README.md"} <= {*links((ROOT / "docs/README.md").read_text())}
    assert MAN["subcommands"]().keys() <= {*snippets((ROOT / "docs/commands.md").read_text())}


def test_the_table_of_settings_has_every_key_and_its_defaults():
    def value(cell):
        return tomllib.loads(f"it = {cell.strip('`')}")["it"] if cell else None

    shown = {
        key.strip("`"): [value(two), value(rest)] for key, two, rest, _ in MAN["table_in"]("configuration#Settings")
    }
    kinds = {kind: "claude" if kind in ("claude", "codex") else "shell" for kind in AGENTS}
    get = config.Config({}).get
    assert shown == {
        key: [[] if get(kind, key) == () else get(kind, key) for kind in ("claude", "shell")] for key in config.DEFAULTS
    }
    assert all(get(kind, key) == get(like, key) for kind, like in kinds.items() for key in config.DEFAULTS)


def test_the_keys_of_json_are_the_real_ones():
    lists = [set(span.split()) for span in snippets("\n".join(MAN["section"]("scripting#ls and requests in JSON")))]
    assert set(dpty.SessionInfo.__annotations__) in lists and set(dpty.Request.__annotations__) in lists


def test_the_methods_and_keywords_of_the_api_are_the_real_ones():
    tables = [
        MAN["rows"](block)
        for block in MAN["section"]("scripting#Python")
        if block.startswith(("| `Client", "| `Session"))
    ]
    assert len(tables) == 2
    for owner, (_, *rows) in zip((dpty.Client, dpty.Session), tables, strict=True):
        for name, arguments in re.findall(r"`(\w+)\((.*?)\)`", " ".join(row[0] for row in rows)):
            assert {*re.findall(r"(\w+)=", arguments)} <= inspect.signature(getattr(owner, name)).parameters.keys(), (
                name
            )
