"""Calls into the C library that Python does not wrap.

They go through cffi's core, which libghostty needs anyway; ctypes would add to every keeper's memory.
"""

from __future__ import annotations

import sys

import _cffi_backend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

cffi: Any = _cffi_backend  # its published stubs do not match it
_INT, _SIZE = cffi.new_primitive_type("int"), cffi.new_primitive_type("size_t")
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _KEPT_BYTES = -1, -3, 4 * 1024 * 1024


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return cffi.load_library(None).load_function(cffi.new_function_type(arguments, result), name)


def keep_freed_memory() -> None:
    """Until `give_back_memory`. Or glibc returns each batch of a flood to the system, and faults the next one in."""
    if sys.platform == "linux":
        set_option = _function("mallopt", _INT, _INT, _INT)
        set_option(_TRIM_THRESHOLD, _KEPT_BYTES)
        set_option(_MMAP_THRESHOLD, _KEPT_BYTES)


def give_back_memory() -> None:
    """glibc does not by itself return what is freed in the middle of its heap."""
    if sys.platform == "linux":  # pyghostty's Linux wheels need glibc, so it is there
        _function("malloc_trim", _INT, _SIZE)(0)
