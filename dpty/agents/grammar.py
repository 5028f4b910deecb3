"""Taking an agent's command line apart, so that a relaunch can keep its flags and drop its prompt."""

from __future__ import annotations

from dpty.values import Value


class Argument(Value):
    flag: str | None  # None for a positional word
    words: list[str]  # as written
    value: str | None = None


class CommandLine(Value):
    arguments: list[Argument]
    doubt: str | None = None  # what had to be guessed

    def find(self, flags: str) -> Argument | None:
        """The last use of any of these flags."""
        wanted = flags.split()
        return next((argument for argument in reversed(self.arguments) if argument.flag in wanted), None)

    def value(self, flags: str) -> str | None:
        found = self.find(flags)
        return found.value if found else None

    def positionals(self) -> list[str]:
        return [argument.words[0] for argument in self.arguments if argument.flag is None]

    def first_word(self) -> str | None:
        """The word that would name a subcommand."""
        first = next((argument for argument in self.arguments if argument.flag in (None, "--")), None)
        return first.words[0] if first and first.flag is None else None


class Grammar(Value):
    """Each field is a list of flags or words, separated by spaces."""

    switches: str = ""
    one_value: str = ""
    optional_value: str = ""
    many_values: str = ""

    prompt: str = ""  # flags that carry the prompt or belong to it
    names: str = ""  # flags whose value is the id of the conversation to open
    selects: str = ""  # flags that choose a conversation in some other way
    first_launch: str = ""  # other flags that would defeat a resume
    other_modes: str = ""  # flags that make it something other than a local conversation
    subcommands: str = ""  # likewise
    positional_is_prompt: bool = True

    def parse(self, words: list[str]) -> CommandLine:
        arity = {
            flag: field
            for field in ("switches", "one_value", "optional_value", "many_values")
            for flag in getattr(self, field).split()
        }
        arguments: list[Argument] = []
        doubtful: list[int] = []
        rest = words[::-1]
        while rest:
            word = rest.pop()
            if word == "--":
                arguments.append(Argument(flag=word, words=[word]))
                arguments += [Argument(flag=None, words=[later]) for later in reversed(rest)]
                break
            flag, equals, attached = word.partition("=")
            if not _is_flag(word):
                arguments.append(Argument(flag=None, words=[word]))
            elif equals and (flag in arity or word[:2] not in arity):
                arguments.append(Argument(flag=flag, words=[word], value=attached))
            elif word not in arity and word[:2] in arity:  # -mVALUE, or several switches in one word
                if arity[word[:2]] == "switches" and word[2] != "-":
                    rest += ["-" + word[2:], word[:2]]
                else:
                    arguments.append(Argument(flag=word[:2], words=[word], value=word[2:]))
            else:
                values = _take_values(arity.get(word), rest)
                if word not in arity and rest and not _is_flag(rest[-1]):
                    doubtful.append(len(arguments))
                arguments.append(Argument(flag=word, words=[word, *values], value=values[0] if values else None))
        return self._settle(arguments, doubtful)

    def _settle(self, arguments: list[Argument], doubtful: list[int]) -> CommandLine:
        """Decide, for each unknown flag with a word after it, whether that word is its value."""
        doubts, values = [], set()
        followers = {at + 1 for at in doubtful}
        has_prompt = any(each.flag is None and at not in followers for at, each in enumerate(arguments))
        for at in doubtful:
            flag, word = arguments[at], arguments[at + 1].words[0]
            could_be_prompt = self.positional_is_prompt and not has_prompt
            if word in self.subcommands.split():
                continue
            if could_be_prompt and at == doubtful[-1] and len(word.split()) > 1:
                doubts.append(f"took {word[:30]!r} for the prompt, not the value of unknown {flag.flag}")
                continue
            if could_be_prompt:
                doubts.append(f"kept {word[:30]!r} as the value of unknown {flag.flag}, not as the prompt")
            flag.words.append(word)
            flag.value = word
            values.add(at + 1)
        kept = [argument for at, argument in enumerate(arguments) if at not in values]
        doubt = f"{'; '.join(doubts)} (write FLAG=VALUE, or -- before the prompt)" if doubts else None
        return CommandLine(arguments=kept, doubt=doubt)

    def has_prompt(self, line: CommandLine) -> bool:
        return bool(line.find(self.prompt) or (self.positional_is_prompt and line.positionals()))

    def relaunch_words(self, line: CommandLine, *, prompt: bool, first_launch: bool) -> list[str]:
        """The command line without what chooses a conversation, and without the parts not asked for."""
        dropped = f"{self.names} {self.selects} {'' if first_launch else self.first_launch}".split()
        prompt_parts = [*self.prompt.split(), *([None, "--"] if self.positional_is_prompt else [])]
        words: list[str] = []
        is_open = False  # the last flag kept would swallow a positional word
        for argument in line.arguments:
            if argument.flag in dropped or (not prompt and argument.flag in prompt_parts):
                is_open = bool(words) and "--" not in words
                continue
            if argument.flag is None and is_open and self.positional_is_prompt:
                later = line.arguments[line.arguments.index(argument) :]
                flags = CommandLine(arguments=[each for each in later if each.flag not in (None, "--")])
                words += self.relaunch_words(flags, prompt=prompt, first_launch=first_launch)
                return [*words, "--", *CommandLine(arguments=later).positionals()]
            is_open = False
            words += argument.words
        return words


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _take_values(arity: str | None, rest: list[str]) -> list[str]:
    values = [rest.pop()] if rest and arity == "one_value" else []
    while rest and not _is_flag(rest[-1]) and (arity == "many_values" or (arity == "optional_value" and not values)):
        values.append(rest.pop())
    return values
