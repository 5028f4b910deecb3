"""The shape of the source: which way imports run, and what the processes that must stay small may load."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import dpty
from tests.support.driver import python

PACKAGE = Path(dpty.__file__).parent
BASE = {"protocol", "messages", "errors", "limits", "checks", "values", "timestamps"}
BELOW_STORE = {"shells", "agents", "screen", "system", *BASE}
MAY_IMPORT = {
    "__main__": {"cli", "console", "remote", "api", "store", *BELOW_STORE},
    "cli": {"console", "remote", "api", "store", *BELOW_STORE},
    "hook": {"api", "store", *BELOW_STORE},
    "console": {"remote", "api", "store", *BELOW_STORE},
    "api": {"remote", "store", *BELOW_STORE},
    "remote": {"store", *BELOW_STORE},
    "keeper": {"store", *BELOW_STORE},
    "store": BELOW_STORE,
    "agents": {"system", *BASE},
    "screen": {"system", *BASE},
    "shells": {"system", *BASE},
    "system": BASE,
    **dict.fromkeys(BASE, BASE),
}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


# Not the package's own front page, which names the API for users and imports none of it until asked.
TREES = {module_name(path): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
del TREES["dpty"]


def imports(tree):
    """Wherever they stand: at the top, in a function, or under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in TREES else node.module


GRAPH = {name: {*imports(tree)} & TREES.keys() for name, tree in TREES.items()}


def layer(name):
    return name.split(".")[1]


def test_imports_point_down_the_layers():
    wrong = [
        (name, imported)
        for name, everything in GRAPH.items()
        for imported in everything
        if layer(imported) not in {layer(name), *MAY_IMPORT[layer(name)]}
    ]
    assert wrong == []


def test_there_are_no_circles_even_for_types():
    assert "dpty.keeper.keeper" in GRAPH["dpty.keeper.main"]
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_few_modules_are_outside_a_layer():
    assert len([*PACKAGE.glob("*.py")]) <= 12


def test_only_the_console_prints():
    printers = {
        name
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if (isinstance(node, ast.Name) and node.id == "print")
        or (isinstance(node, ast.Attribute) and ast.unparse(node) in ("sys.stdout", "sys.stderr"))
    }
    assert {layer(name) for name in printers} <= {"console", "__main__", "hook"}


def test_no_part_of_the_keeper_takes_the_whole_of_it():
    assert [name for name, imported in GRAPH.items() if "dpty.keeper.keeper" in imported] == ["dpty.keeper.main"]


@pytest.mark.parametrize(
    "name", ["keeper.life", "protocol", "messages", "agents.grammar", "agents.line_protocols", "screen.detach_key"]
)
def test_decisions_can_do_no_input_or_output(name):
    outside = {imported for imported in imports(TREES[f"dpty.{name}"]) if not imported.startswith("dpty")}
    assert outside <= {"__future__", "collections.abc", "enum", "json", "re", "typing"}


def loaded(source, *flags):
    """Top-level modules, less those that are built into Python or that every start loads."""
    report = "import sys; print(*{name.partition('.')[0] for name in sys.modules} - {*sys.builtin_module_names})"
    argv = python(f"import sys; sys.path += {[*sys.path, str(PACKAGE.parent)]}\n{source}\n{report}")
    return set(subprocess.check_output([argv[0], *flags, *argv[1:]], text=True).split())


JSON = "json _json re copyreg enum functools collections keyword operator reprlib types"
HOOK = f"dpty {JSON} __future__ fcntl select shlex struct _socket _struct"
KEEPER = f"{HOOK} math _queue resource signal termios"


@pytest.mark.parametrize(
    ("modules", "allowed"),
    [
        ("dpty.keeper.holder", "dpty __future__ fcntl select _socket"),
        ("dpty.hook, dpty.api.connection", HOOK),
        ("dpty.keeper.main, dpty.keeper.pipe_mode", KEEPER),
        ("dpty.keeper.main, dpty.keeper.terminal_mode", f"{KEEPER} _cffi_backend importlib warnings"),
    ],
    ids=["holder", "hook", "pipe keeper", "terminal keeper"],
)
def test_keepers_and_hooks_load_only_what_is_listed(modules, allowed):
    assert loaded(f"import {modules}", "-I", "-S") - loaded("import os", "-I", "-S") - {*allowed.split()} == set()


def test_quick_commands_load_little_more_than_click():
    assert loaded("import dpty.cli, dpty.console.attach") - loaded("import click") - {*KEEPER.split()} == set()
