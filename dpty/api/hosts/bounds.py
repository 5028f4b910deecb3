"""How much of what a host sends is kept or drawn. A host may send anything, of any size. No I/O."""

from __future__ import annotations

from typing import Any

from dpty import limits
from dpty.api.overview import Row
from dpty.values import Value, replace

MOST_KEPT = 128 * limits.MIB  # of one host's sessions, or its events, by `weight`
_OVERHEAD = 64  # of any value
_MOST_ITEMS, _MOST_DEPTH = 64, 4


def weight(value: Any) -> int:
    """Roughly its bytes in memory."""
    total, parts = 0, [value]
    while parts:
        part = parts.pop()
        total += _OVERHEAD
        if isinstance(part, str):
            total += len(part)
        elif isinstance(part, Value):
            parts += vars(part).values()
        elif isinstance(part, dict):
            parts += [*part, *part.values()]
        elif isinstance(part, list | tuple):
            parts += part
    return total


def for_a_list(row: Row) -> Row:
    """With no more than can be shown. A request that had to be cut can be approved only by attaching."""
    requests = [
        replace(_cut(each), needs_attach=each.needs_attach or len(each.summary) > limits.TEXT_CHARACTERS)
        for each in row.requests[:_MOST_ITEMS]
    ]
    return replace(row, **vars(_cut(row)) | {"requests": requests})


def _cut(value: Any, depth: int = _MOST_DEPTH) -> Any:
    if isinstance(value, str):
        return value[: limits.TEXT_CHARACTERS]
    if isinstance(value, Value):
        return type(value)(**{name: _cut(part, depth - 1) for name, part in vars(value).items()})
    if isinstance(value, dict):
        return {_cut(key): _cut(part, depth - 1) for key, part in [*value.items()][: _MOST_ITEMS * (depth > 0)]}
    if isinstance(value, list):
        return [_cut(part, depth - 1) for part in value[: _MOST_ITEMS * (depth > 0)]]
    return value
