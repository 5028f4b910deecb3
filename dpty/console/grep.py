"""`dpty grep`: what a search finds, as lines of text or JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from dpty.api import catalogue, clock, search, sieve
from dpty.api.client import Client
from dpty.api.results import SessionInfo
from dpty.checks import visible
from dpty.console import output
from dpty.console.table import on_host


def write(client: Client, regex: str, references: Sequence[str], *, as_json: bool, **settings: Any) -> int:
    ids = catalogue.ids_by_name(client.home, references)
    infos = [client.get(ids.get(each, each)).info() for each in references] or client.list()
    query, has_found = search.Query(regex=regex, **settings), False
    with closing(search.search(client.home, infos, query, on_problem=output.complain)) as found:
        for info, source, picked in found:
            text = _as_json(info, source, picked) if as_json else _as_text(info, picked)
            is_first_break = not (has_found or as_json) and picked[0][1] == sieve.BREAK
            output.write(text.partition(b"\n")[2] if is_first_break else text)
            has_found = True
    return int(not has_found)


def _as_text(info: SessionInfo, picked: list[sieve.Picked]) -> bytes:
    name, parts, shown_second, shown = visible(on_host(info.host, info.name)).encode(), [], -1, b""
    for second, kind, text in picked:
        if second != shown_second:
            shown_second, shown = second, clock.as_local(second).encode()
        lead = (b"%b:%b:" if kind == sieve.MATCH else b"%b-%b-") % (name, shown)
        parts += [b"--"] if kind == sieve.BREAK else [lead + text[:-1].replace(b"\n", b"\n" + lead)]
    return b"\n".join([*parts, b""])


def _as_json(info: SessionInfo, source: str, picked: list[sieve.Picked]) -> bytes:
    """The same keys as `Match` has. Making one for each line would take five times as long."""
    parts = []
    for second, kind, text in picked:
        fields = {"session": info.id, "name": info.name, "time": clock.in_utc(second), "source": source}
        lead = json.dumps(fields | {"host": info.host, "context": kind == sieve.CONTEXT})[:-1] + ', "line": '
        lines = map(json.encoder.encode_basestring_ascii, text.decode(errors="replace").split("\n")[:-1])
        parts += [f"{lead}{line}}}\n" for line in lines]
    return "".join(parts).encode()
