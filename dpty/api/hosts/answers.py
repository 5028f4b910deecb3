"""The far end of `calls`: a job's worker that makes one call of the API."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dpty.api.client import Client
from dpty.api.hosts import codec
from dpty.api.session import Session
from dpty.errors import DptyError


def answer(request: bytes, write: Callable[[bytes], object]) -> int:
    def tell(**message: Any) -> None:
        write(json.dumps(message, default=codec.plain).encode() + b"\n")

    def call_back(name: str, value: Any) -> None:
        tell(callback=[name, value])

    call, client = json.loads(request), Client()
    method = getattr(Session(client.home, call["session"]) if call["session"] else client, call["method"], None)
    given = {name: codec.untagged(value, partial(Session, client.home)) for name, value in call["given"].items()}
    given |= {name: partial(call_back, name) for name in call["callbacks"]}
    if not method or given.keys() - method.__annotations__.keys():
        tell(error=["Unknown", call["method"]])
        return 1
    try:
        result = method(**given)
        if isinstance(result, Iterator):
            for item in result:
                tell(item=item)
            result = None
        tell(result=result)
    except (DptyError, OSError, TypeError) as error:
        tell(error=["OSError" if isinstance(error, OSError) else type(error).__name__, str(error)])
    return 0
