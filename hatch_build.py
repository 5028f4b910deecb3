"""Build hook: turn pyghostty's C declarations into a cffi out-of-line module.

`import pyghostty` parses those declarations on every start (160 ms, 9 MB). Parsing them once here
lets a keeper load libghostty in a millisecond or two.
"""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# libffi cannot pass a union by value. This struct is laid out, and passed, like libghostty's tagged ones.
TAGGED_UNION = "typedef struct { int tag; uint64_t value; uint64_t unused; } DptyTagged;"


class GenerateGhosttyAbi(BuildHookInterface):
    def initialize(self, version, build_data):
        from cffi import FFI
        from pyghostty._cdef import CDEF

        ffi = FFI()
        ffi.cdef(CDEF + TAGGED_UNION)
        ffi.set_source("dpty.screen._ghostty_abi", None)
        ffi.emit_python_code(str(Path(self.root, "dpty/screen/_ghostty_abi.py")))
