"""Any method of `Client` or `Session`, called on another host. `answers` is the other end.

The call is a job's input. Its output is JSON lines: any number of `item` and `callback`, then `result` or `error`.
"""

from __future__ import annotations

import json
import typing
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import dpty
from dpty import checks, errors, limits, protocol
from dpty.api.hosts import codec
from dpty.errors import DptyError, HostRefused, InvalidInput
from dpty.remote import advice, repeats, stream
from dpty.remote.job import Cancelled, Job, Route

_LASTING = ("wait", "ask", "run")
_ONLY_READ = ("get", "list", "info", "status", "requests", "events", "screen", "grep", "wait", "overview", "preview")


def call(route: Route, session: str | None, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    code = method.__code__
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    given = dict(zip(code.co_varnames[1 : code.co_argcount], arguments, strict=False))
    if len(given) < len(arguments) or given.keys() & keywords or keywords.keys() - {*names}:
        raise TypeError(f"{method.__qualname__}() takes {', '.join(names) or 'no arguments'}")
    given |= keywords
    for value in given.values():
        for each in value if isinstance(value, list | tuple) else [value]:
            if getattr(each, "host", route.host) != route.host:
                raise InvalidInput(f"that {type(each).__name__} is not on {route.host}; use a client of its own host")
    kind = codec.declared(method, "return")
    if typing.get_origin(kind) in (Iterator, Generator):
        return _results(route, session, method, given, "item", typing.get_args(kind)[0])
    results = [*_results(route, session, method, given, "result", kind)]
    return results[0]


def _results(
    route: Route, session: str | None, method: Callable[..., Any], given: dict[str, Any], key: str, kind: Any
) -> Generator[Any, None, None]:
    name, cancel = method.__name__, given.pop("cancel", None)
    callbacks = {each: value for each, value in given.items() if callable(value)}
    sent = {each: codec.tagged(value) for each, value in given.items() if each not in callbacks}
    timeout = given.get("timeout") if name in (*_LASTING, "grep") else None
    job = Job(
        route,
        {"words": ["_call"]},
        data=json.dumps({"session": session, "method": name, "given": sent, "callbacks": [*callbacks]}).encode(),
        lasts=name in _LASTING or bool(given.get("follow")),
        only_reads=name in _ONLY_READ,
        starts_over=name == "wait" and not given.get("new"),
        repeats=repeats.Events() if name == "events" else None,
        sessions=[session] if session else (),
        limit=None if timeout is None else checks.check_seconds(timeout),
        is_cancelled=cancel.is_set if cancel else bool,
    )

    def build(kind: Any, value: Any) -> Any:
        try:
            return codec.build(kind, value, route.host, lambda each: dpty.Session(route.home, each, route))
        except ValueError as error:
            raise _senseless(route.host, str(error)) from None

    try:
        with closing(_messages(job, route.host)) as messages:
            for message in messages:
                match message:
                    case {"error": [str(error), str(text)]}:
                        raise _error(route.host, error, text)
                    case {"callback": [str(called), value]} if called in callbacks:
                        taken = typing.get_args(typing.get_args(codec.declared(method, called))[0])[0][0]
                        callbacks[called](build(taken, value))
                    case {"item": value} if key == "item":
                        yield build(kind, value)
                    case {"result": value}:
                        if key == "result":
                            yield build(kind, value)
                        return
    except Cancelled:
        if not (cancel and cancel.is_set()):
            raise


def _messages(job: Job, host: str) -> Generator[Any, None, None]:
    splitter, complaint = protocol.LineSplitter(), b""
    with closing(job.run()) as pieces:
        for kind, data in pieces:
            if kind == stream.ERRORS:
                complaint = (complaint + data)[: limits.TEXT_CHARACTERS]
                continue
            for line, _ in splitter.feed(data, 0):
                if line is None:
                    raise DptyError(f"{host}: its answer is {protocol.TOO_LONG}; ask for less, or use the command line")
                try:
                    message = json.loads(line)
                except (ValueError, RecursionError):
                    raise _senseless(host, "not JSON") from None
                yield message
    said = complaint.decode(errors="replace").strip().removeprefix("dpty: ")
    raise _error(host, "DptyError", said or f"dpty ended there with status {job.status}; try again")


def _error(host: str, name: str, text: str) -> Exception:
    if name == "Unknown":
        from dpty.remote import failures

        return failures.too_old(host)
    kind = {"OSError": OSError, "TypeError": TypeError}.get(name) or errors.by_name(name)
    return kind(advice.from_host(host, checks.visible(text[: limits.TEXT_CHARACTERS])))


def _senseless(host: str, why: str) -> HostRefused:
    return HostRefused(f"{host}: its answer makes no sense ({why}); reinstall dpty there")
