"""The API's arguments and results as JSON. No I/O.

A result comes from a host, and is untrusted: it is only ever built as the type that our own method declares.
"""

from __future__ import annotations

import binascii
import os
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace, UnionType
from typing import Any

import dpty
from dpty.values import Value


def declared(method: Callable[..., Any], name: str) -> Any:
    """The type of one parameter, or of "return". Only the result classes that it names are imported."""
    text = method.__annotations__[name]
    public = {word: getattr(dpty, word) for word in re.findall(r"\w+", text) if word in vars(dpty)["__all__"]}
    return typing.get_type_hints(SimpleNamespace(__annotations__={name: text}), method.__globals__, public)[name]


def plain(value: Any) -> Any:
    """For `json.dumps` to call on a result."""
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    return vars(value) if isinstance(value, Value) else value.id


def build(kind: Any, value: Any, host: str, session: Callable[[str], object]) -> Any:
    """Raises ValueError unless `value` is what `plain` makes of a `kind`."""

    def part(kind: Any, value: Any) -> Any:
        return build(kind, value, host, session)

    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind in (Any, object) or type(value) is kind or (kind is float and type(value) is int):
        return value
    if origin in (UnionType, typing.Union):
        for each in parts:
            try:
                return part(each, value)
            except ValueError:
                continue
    elif origin is dict and isinstance(value, dict):
        return {key: part(parts[1], item) for key, item in value.items()}
    elif origin in (list, tuple) and isinstance(value, list):
        kinds = parts[:1] * len(value) if origin is list or parts[-1] is ... else parts
        return origin(part(each, item) for each, item in zip(kinds, value, strict=True))
    elif kind is bytes and isinstance(value, str):
        return binascii.a2b_base64(value)
    elif kind is dpty.Session and isinstance(value, str) and re.fullmatch("[0-9a-f]{8}", value):
        return session(value)
    elif isinstance(kind, type) and issubclass(kind, Value) and isinstance(value, dict):
        given = value | {"host": host}
        hints = _HINTS.get(kind) or _HINTS.setdefault(kind, typing.get_type_hints(kind, localns={"Any": Any}))
        wanted = [name for name in hints if name in given or not hasattr(kind, name)]
        return kind(**{name: part(hints[name], given.get(name)) for name in wanted})
    raise ValueError(f"not {getattr(kind, '__name__', kind)}")


_HINTS: dict[type, dict[str, Any]] = {}


def tagged(value: Any) -> Any:
    """An argument. Each that JSON has no form for is an object of one key, which says what it is."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray):
        return {"bytes": plain(bytes(value))}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, dpty.Session):
        return {"session": value.id}
    if isinstance(value, Value):
        return {"value": [type(value).__name__, tagged(vars(value) | {"host": None})]}
    if isinstance(value, Mapping):
        return {"mapping": {key: tagged(item) for key, item in value.items()}}
    if isinstance(value, Iterable):
        return [tagged(item) for item in value]
    if hasattr(value, "timestamp"):
        return value.timestamp()
    raise TypeError(f"a {type(value).__name__} cannot be sent to another host")


def untagged(value: Any, session: Callable[[str], object]) -> Any:
    match value:
        case {"bytes": text}:
            return binascii.a2b_base64(text)
        case {"session": session_id}:
            return session(session_id)
        case {"value": [name, fields]}:
            return getattr(dpty, name)(**untagged(fields, session))
        case {"mapping": items}:
            return {key: untagged(item, session) for key, item in items.items()}
        case list():
            return [untagged(item, session) for item in value]
    return value
