"""Returning freed memory to the system, which glibc does not do by itself for the middle of its heap."""

import sys


def give_back() -> None:
    if sys.platform == "linux":  # pyghostty's Linux wheels need glibc, so it is there
        backend = sys.modules["_cffi_backend"]  # loaded for libghostty; ctypes would cost more than this saves
        size, result = backend.new_primitive_type("size_t"), backend.new_primitive_type("int")
        backend.load_library(None).load_function(backend.new_function_type((size,), result), "malloc_trim")(0)
