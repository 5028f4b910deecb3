"""Seeing through the programs that only start another: `env`, interpreters, package runners and version managers."""

from __future__ import annotations

import os
import re
import shlex

from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "fish")
_INTERPRETERS = ("node", "nodejs", "bun", "python")
_PACKAGE_FLAGS = "-p --package --registry --cache --prefix"
# The verbs that make each run a command, if it needs one, and its flags that take a value.
_RUNNERS = {
    **dict.fromkeys(("npx", "npx-cli", "pnpx", "bunx"), ("", _PACKAGE_FLAGS)),
    **dict.fromkeys(("npm", "npm-cli", "pnpm", "yarn", "bun"), ("exec x dlx", _PACKAGE_FLAGS)),
    "nvm-exec": ("", ""),
    "nice": ("", "-n"),
    "caffeinate": ("", "-t -w"),
    "fnm": ("exec", "--using"),
    "volta": ("run", "--node --npm --pnpm --yarn --env"),
    "asdf": ("exec", ""),
    "mise": ("exec x", ""),
    "direnv": ("exec", ""),
}
_INTERPRETER_FLAGS = "-r --require --import --loader --env-file -o"
_ENV_FLAGS = ("iv0u:C:S:a:P:", ["ignore-environment", "debug", "unset=", "chdir=", "split-string=", "argv0="])
# What installers and people put around a program's name.
_DECORATION = (
    r"(?<=.)@.*$|\.(exe|[mc]?js)$|^\.|^real[-_.]"
    r"|[-_.](real|orig|original|bin|native|(un)?wrapped|(v?\d+\.\d+|x86_64|aarch64|linux-|darwin-|macos-)[\w.-]*)$"
)


class Unwrapped(Value):
    words: list[str]  # the same command, in a form that takes more arguments at its end
    at: int | None  # the word that names the program; None if it runs code instead
    changes: list[tuple[str, str]]  # what `env` does on the way: its option, or "=", and the value

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        changed = dict(env)
        for option, value in self.changes:
            if option in ("-i", "--ignore-environment"):
                changed.clear()
            elif option in ("-u", "--unset"):
                changed.pop(value, None)
            elif option == "=":
                changed[value.partition("=")[0]] = value.partition("=")[2]
        return changed

    def directory(self, cwd: str) -> str:
        return os.path.join(cwd, *(value for option, value in self.changes if option in ("-C", "--chdir")))


def program_name(word: str) -> str:
    """`claude` from `/bin/claude.exe` or `.claude-wrapped`, `codex` from `@openai/codex@^1` or `codex-x86_64-musl`."""
    return re.sub(_DECORATION, "", os.path.basename(word))


def unwrap(command: list[str]) -> Unwrapped:
    line, at = Unwrapped(words=[*command], at=None, changes=[]), 0
    while at < len(line.words):
        after = _after_env(line, at) if program_name(line.words[at]) == "env" else _after_launcher(line.words, at)
        if after is None:
            break
        if after == at:
            line.at = at
            break
        at = after
    return line


def only_launches(argv: list[str]) -> bool:
    """Whether a process is a shell or a runner, which confines nothing: what it started can be run without it."""
    names = [program_name(word.partition(" ")[0]).lstrip("-") for word in argv[:2]]  # npm's title is one word
    if names and names[0] in _INTERPRETERS and names[-1] in _RUNNERS:
        return True
    return bool(names) and names[0] in (*_SHELLS, *_RUNNERS, "env")


def _after_launcher(words: list[str], at: int) -> int | None:
    """Where the command that this word launches begins: `at` itself if it is no launcher."""
    name = re.sub(r"(?<=python)[\d.]+$", "", program_name(words[at]))
    verbs, takes_value = _RUNNERS.get(name, ("", _INTERPRETER_FLAGS))
    has_verb = any(word in verbs.split() for word in words[at + 1 : at + 2])
    if not (has_verb or name in _SHELLS or name in _INTERPRETERS or (name in _RUNNERS and not verbs)):
        return at
    if name == "mise":  # its tools come first
        return words.index("--", at) + 1 if "--" in words[at:] else None
    after = at + 1 + has_verb + (name == "direnv")
    while after < len(words) and words[after].startswith("-"):
        flag, after = words[after], after + 1
        if flag == "--":
            return after
        if flag in ("-e", "-m", "--call") or re.fullmatch(r"-[a-z]*c", flag):
            return None
        after += flag in takes_value.split()
    if name in ("npm", "npm-cli") and after < len(words):  # or it would take the flags after the package for its own
        words[after:] = ["--", words[after], *words[after + 1 + (words[after + 1 : after + 2] == ["--"]) :]]
        return after + 1
    return after


def _after_env(line: Unwrapped, at: int) -> int | None:
    import getopt  # few commands pay for it

    words, after = line.words, at + 1
    while after < len(words) and words[after].startswith("-"):
        word = words[after]
        if word == "--" or re.match(r"--(default|ignore|block)-signal", word):
            after += 1
            continue
        for length in (1, 2):  # its value may be the next word
            try:
                options = getopt.getopt(["-i"] if word == "-" else words[after : after + length], *_ENV_FLAGS)[0]
                break
            except getopt.GetoptError:
                options = []
        if not options:
            return None
        if options[-1][0] not in ("-S", "--split-string"):
            line.changes += options
            after += length
            continue
        text = options.pop()[1]
        if re.search(r"[$\\#]", text):  # only env itself knows what these come to
            return None
        try:
            words[after : after + length] = [*(flag for flag, _ in options), *shlex.split(text)]
        except ValueError:
            return None
    while after < len(words) and "=" in words[after]:
        line.changes.append(("=", words[after]))
        after += 1
    return after
