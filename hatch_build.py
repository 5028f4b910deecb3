"""Build hook: turn pyghostty's C declarations into a cffi out-of-line module.

`import pyghostty` parses those declarations on every start (160 ms, 9 MB). Parsing them once here lets a keeper load
libghostty in a millisecond or two. Those that dpty/screen does not name are left out, to save each keeper's memory,
so install again after using a new one.
"""

import re
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# libffi cannot pass a union by value. This struct is laid out, and passed, like libghostty's tagged ones.
TAGGED_UNION = "typedef struct { int tag; uint64_t value; uint64_t unused; } DptyTagged;"
FOR_TESTS = "ghostty_type_json"
NAME = re.compile(r"\bghostty\w+", re.IGNORECASE)
DECLARATION = re.compile(r"(?:[^;{}]|\{(?:[^{}]|\{[^{}]*\})*\})+;")
# A function, a constant, a pointer to a function, a struct, or any other type.
DECLARED = re.compile(r"\bghostty_\w+|\bGHOSTTY_\w+|(?<=\(\*)Ghostty\w+|Ghostty\w+(?=\s*\{|(?:\[\d+\])?;$)")


def needed(declarations, source):
    """Those that `source` names, whole or by a prefix that ends in an underscore, and those that they name in turn."""
    wanted = set(NAME.findall(source))
    prefixes = tuple(name for name in wanted if name.endswith("_"))
    kept = []
    while True:
        named = [
            each
            for each in declarations
            if any(name in wanted or name.startswith(prefixes) for name in DECLARED.findall(each))
        ]
        if named == kept:
            return kept
        kept = named
        wanted.update(NAME.findall("".join(kept)))


class GenerateGhosttyAbi(BuildHookInterface):
    def initialize(self, version, build_data):
        from cffi import FFI
        from pyghostty._cdef import CDEF

        screen = Path(self.root, "dpty/screen")
        source = "".join(path.read_text(encoding="utf-8") for path in screen.glob("[a-z]*.py"))
        ffi = FFI()
        ffi.cdef("".join(needed(DECLARATION.findall(CDEF), f"{source} {FOR_TESTS}")) + TAGGED_UNION)
        ffi.set_source("dpty.screen._ghostty_abi", None)
        ffi.emit_python_code(str(screen / "_ghostty_abi.py"))
