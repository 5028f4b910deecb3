"""What differs from one terminal to the next, and a program can tell. No I/O."""

from dpty.values import Frozen

# The kinds of cluster that some terminals draw as one character and others as its parts.
SCRIPTS = "scripts"  # conjuncts and spacing vowels, as in Hindi
EMOJI = ("flags", "skin-tones", "joiners", "selectors")
EVERY_KIND = (SCRIPTS, *EMOJI)
# In place of SCRIPTS, whose clusters grow to two cells, some terminals join these without making the cell any wider.
NARROW_VOWELS, NARROW_CONJUNCTS = "narrow-vowels", "narrow-conjuncts"

CLUSTERING, SIZE_REPORTS = 2027, 2048
UNKNOWN_MODE, SET, RESET, ALWAYS_SET = 0, 1, 2, 3  # as a terminal reports a mode
# Modes that start on or off as the terminal or its user likes: key repeat, cursor blink, reverse wrap, what Backspace,
# the wheel and Alt send, and what the bell does.
PREFERENCES = (8, 12, 45, 67, 1007, 1034, 1035, 1036, 1039, 1042, 1043, CLUSTERING)
# Modes that many terminals lack, and that a keeper cannot make up for: side margins, and mouse encodings.
RARE_MODES = (69, 1005, 1015, 1016, 1045, CLUSTERING)
COLOUR = rb"rgba?:[0-9a-fA-F]{1,4}(?:/[0-9a-fA-F]{1,4}){2,3}"


class Traits(Frozen):
    """The defaults serve until a terminal has answered."""

    # Agents count a joined emoji as one wide cell, while editors and pagers count a script's letters one by one.
    joins: tuple[str, ...] = EMOJI
    colours: tuple[tuple[str, str], ...] = ()  # by OSC selector, such as ("11", "rgb:ffff/ffff/ffff")
    modes: tuple[tuple[int, int], ...] = ()  # as they were before the session touched them

    def mode(self, number: int) -> int | None:
        """None if no terminal has said."""
        return dict(self.modes).get(number)

    def has(self, number: int) -> bool:
        return self.mode(number) in (SET, RESET, ALWAYS_SET)

    @property
    def can_switch_clustering(self) -> bool:
        return self.mode(CLUSTERING) in (None, SET, RESET)

    @property
    def is_light(self) -> bool:
        parts = dict(self.colours).get("11", "rgb:0/0/0").partition(":")[2].split("/")
        red, green, blue = (int(part, 16) / ((1 << 4 * len(part)) - 1) for part in parts[:3])
        return 0.299 * red + 0.587 * green + 0.114 * blue > 0.5

    def put_back(self) -> bytes:
        """The sequences that return the terminal to its own preferences."""
        known = ((mode, value) for mode, value in self.modes if mode in PREFERENCES and value in (SET, RESET))
        return b"".join(b"\x1b[?%d%c" % (mode, b"hl"[value == RESET]) for mode, value in known)


UNKNOWN = Traits()
