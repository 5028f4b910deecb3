"""Plain value classes, and building one from data that was read from outside.

`dataclasses` and `typing` would add 2 MB to every keeper and 5 ms to every hook. So the modules that those load use
the stand-ins here, which mypy takes for the real things, and import `typing` only under `TYPE_CHECKING`.
"""

from types import GenericAlias, SimpleNamespace, UnionType

__all__ = ["Any", "Frozen", "Generic", "TypeVar", "Value", "build", "replace"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dataclasses import replace
    from typing import Any, Generic, TypeVar

    from typing_extensions import dataclass_transform

    @dataclass_transform(kw_only_default=True)
    class Value: ...

    @dataclass_transform(kw_only_default=True, frozen_default=True)
    class Frozen: ...

else:
    Any, TypeVar = object, str

    class Generic:
        def __class_getitem__(cls, _parameters):
            return cls

    class Value(SimpleNamespace):
        """Keyword-only fields, declared as annotations. Defaults must be immutable."""

        def __init_subclass__(cls):
            cls._defaults = {name: getattr(cls, name) for name in cls.__annotations__ if hasattr(cls, name)}

        def __init__(self, **fields):
            super().__init__(**self._defaults | fields)

    Frozen = Value  # only mypy holds it still

    def replace(value, **changes):
        return type(value)(**vars(value) | changes)


T = TypeVar("T")


def build(kind: type[T], fields: dict[str, Any], *, keep_unknown: bool = False) -> T:
    """Raises ValueError for a field that is missing or of the wrong type. `kind`'s annotations must not be strings."""
    known = {}
    for name, annotation in kind.__annotations__.items():
        if name in fields or not hasattr(kind, name):
            try:
                known[name] = _as(annotation, fields[name])
            except (KeyError, ValueError):
                raise ValueError(f"bad or missing {name}") from None
    return kind(**(fields | known if keep_unknown else known))


def _as(annotation: Any, value: Any) -> Any:
    """The value, with a tuple wherever the annotation has one, since JSON and TOML have only lists."""
    if annotation is object or type(value) is annotation or (annotation is float and type(value) is int):
        return value
    if isinstance(annotation, UnionType):  # always `X | None`
        return None if value is None else _as(annotation.__args__[0], value)
    if isinstance(annotation, GenericAlias):
        container, parts = annotation.__origin__, annotation.__args__
        if container is dict and isinstance(value, dict):
            return {key: _as(parts[1], item) for key, item in value.items()}
        if container is not dict and isinstance(value, list | tuple):
            parts = parts[:1] * len(value) if container is list or parts[-1] is ... else parts
            items = [_as(part, item) for part, item in zip(parts, value, strict=True)]
            return items if container is list else tuple(items)
    raise ValueError
