"""Calls into the C library that Python does not wrap.

They go through cffi's core, which libghostty needs anyway; ctypes would add to every keeper's memory.
"""

from __future__ import annotations

import sys

import _cffi_backend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

cffi: Any = _cffi_backend  # its published stubs do not match it
_VOID, _INT, _SIZE = cffi.new_void_type(), cffi.new_primitive_type("int"), cffi.new_primitive_type("size_t")
_POINTER = cffi.new_pointer_type(_VOID)
_HANDLER = cffi.new_function_type((_INT,), _VOID)
_NULL = cffi.cast(_POINTER, 0)
# Room for a `struct sigaction`, which is only ever handed back as it came.
_ACTION = cffi.new_array_type(cffi.new_pointer_type(_SIZE), 64)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return cffi.load_library(None).load_function(cffi.new_function_type(arguments, result), name)


_signal = _function("signal", _POINTER, _INT, _HANDLER)
_sigaction = _function("sigaction", _INT, _INT, _POINTER, _POINTER)


def give_back_memory() -> None:
    """glibc does not by itself return what is freed in the middle of its heap."""
    if sys.platform == "linux":  # pyghostty's Linux wheels need glibc, so it is there
        _function("malloc_trim", _INT, _SIZE)(0)


class Interception:
    """Runs `handler` in the thread that a signal hits, at once. Python's own handlers run later, in the main one."""

    def __init__(self, numbers: tuple[int, ...], handler: Callable[[int], None]) -> None:
        self._callback = cffi.callback(_HANDLER, handler)
        self._previous = {number: cffi.newp(_ACTION) for number in numbers}
        for number, action in self._previous.items():
            _sigaction(number, _NULL, action)
            _signal(number, self._callback)

    def undo(self) -> None:
        for number, action in self._previous.items():
            _sigaction(number, action, _NULL)
