"""Build hook: turn pyghostty's C declarations into a cffi out-of-line module.

`import pyghostty` parses those declarations on every start (160 ms, 9 MB). Parsing them once here
lets a keeper load libghostty in a millisecond or two.
"""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GenerateGhosttyAbi(BuildHookInterface):
    def initialize(self, version, build_data):
        from pyghostty import ffi

        if not hasattr(ffi, "_assigned_source"):
            ffi.set_source("dpty.screen._ghostty_abi", None)
        ffi.emit_python_code(str(Path(self.root, "dpty/screen/_ghostty_abi.py")))
