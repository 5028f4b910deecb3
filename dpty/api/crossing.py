"""What makes every public method of `Client` and `Session` work on another host, with no code of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any, TypeVar

T = TypeVar("T")
_NEAR = ("close", "switch")


def crosses(kind: type[T]) -> type[T]:
    """A method's parameters and result must be annotated, and any class among them named in `dpty`."""
    for name, method in [*vars(kind).items()]:
        if isinstance(method, FunctionType) and not name.startswith("_") and name not in _NEAR:
            setattr(kind, name, _here_or_there(method))
    return kind


def _here_or_there(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if self.route is None:
            return method(self, *arguments, **keywords)
        from dpty.api.hosts import calls

        return calls.call(self.route, getattr(self, "id", None), method, *arguments, **keywords)

    return call
