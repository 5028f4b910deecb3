"""A base for plain value classes.

`dataclasses` and `typing` would add 1.5 MB to every keeper, so modules that a keeper loads use
`Value`, and import `typing` only under `TYPE_CHECKING`.
"""

from types import SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import dataclass_transform

    @dataclass_transform(kw_only_default=True)
    class Value: ...

else:

    class Value(SimpleNamespace):
        """Keyword-only fields, declared as annotations. Defaults must be immutable."""

        def __init__(self, **fields):
            kind = type(self)
            defaults = {name: getattr(kind, name) for name in kind.__annotations__ if hasattr(kind, name)}
            super().__init__(**defaults | fields)
