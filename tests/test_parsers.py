"""Seeded fuzzing of the parsers that dpty wrote. DPTY_TEST_SEEDS sets how much."""

import json
import os
import random
import re
from itertools import pairwise

import pytest

from dpty import protocol
from dpty.agents import AGENTS, line_protocols
from dpty.agents.base import Context, Storage
from dpty.api.matching import StreamMatcher
from dpty.errors import InvalidInput, StorageError
from dpty.protocol import LineSplitter
from dpty.screen import detach_key
from dpty.store import journal
from dpty.store.record import Record, dump_record, load_record, name_in
from dpty.system.folder import Folder

seeded = pytest.mark.parametrize("seed", range(int(os.environ.get("DPTY_TEST_SEEDS", "25"))))


def splits(data):
    """Whole, cut in two at every point, and byte by byte."""
    yield from ([data[:cut], data[cut:]] for cut in range(len(data) + 1))
    yield [data[at : at + 1] for at in range(len(data))]


def damaged(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.randint(0, 5)] = chance.randbytes(chance.randint(0, 3))
    return bytes(data)


def decode(pieces):
    decoder, frames = protocol.Decoder(), []
    for piece in pieces:
        decoder.feed(piece)
        frames += iter(decoder.next, None)
    return frames


@seeded
def test_frames_survive_any_split_and_damage_is_a_protocol_error(seed):
    chance = random.Random(seed)
    frames = [
        ({"op": "é\udcff" * chance.randint(0, 3), "n": n}, chance.randbytes(chance.randint(0, 30))) for n in range(4)
    ]
    data = b"".join(protocol.encode(*frame) for frame in frames)
    assert all(decode(pieces) == frames for pieces in splits(data))
    for _ in range(200):
        try:
            assert all(isinstance(header, dict) for header, _ in decode([damaged(chance, data)]))
        except protocol.ProtocolError:
            continue


KEYS = [
    b"\x1c",
    b"\x1b[92;5u",
    b"\x1b[92;5:1u",
    b"\x1b[92;69u",
    b"\x1b[92;133:2u",
    b"\x1b[92:124;5u",
    b"\x1b[1078::92;5u",
    b"\x1b[27;5;92~",
]
NOT_KEYS = [
    *(b"a", "é漢".encode(), b"\xff", b"\x1b", b"\x1b[A", b"\x1b[92u", b"\x1b[92;5:3u", b"\x1b[92;7u", b"\x1b[92;6u"),
    *(
        b"\x1b[27;6;92~",
        b"\x1b[93;5u",
        b"\x1b[93::92;5u",
        b"\x1b[<0;92;5M",
        b"\x1b[201~",
        b"\x1b[200~\x1c\x1b[92;5u\x1b[201~",
    ),
]


def feed_keys(pieces, impatient=False):
    matcher, passed = detach_key.DetachKey("\\"), b""
    for piece in pieces:
        data, detached = matcher.feed(piece)
        passed += data
        if detached:
            return passed, True
        passed += matcher.release() if impatient else b""
    return passed + matcher.release(), False


@seeded
def test_the_detach_key_is_found_at_any_split_and_nothing_else_is(seed):
    chance = random.Random(seed)
    typed, key = b"".join(chance.choices(NOT_KEYS, k=8)), KEYS[seed % len(KEYS)]
    for pieces in splits(typed):
        assert feed_keys(pieces) == feed_keys(pieces, impatient=True) == (typed, False)
    for pieces in splits(typed + key + b"after"):
        assert feed_keys(pieces) == (typed, True)
        assert feed_keys(pieces, impatient=True)[1]
    noise = damaged(chance, typed + key)
    assert len({feed_keys(pieces) for pieces in splits(noise)}) == 1


def test_detach_key_names():
    assert [detach_key.parse(name) for name in ("Ctrl-B", "C-a", "^]", "ctrl+space", "NONE")] == [
        "b",
        "a",
        "]",
        " ",
        None,
    ]
    for name in ("b", "ctrl-m", "ctrl-", "alt-x"):
        with pytest.raises(InvalidInput):
            detach_key.parse(name)


@seeded
def test_the_journal_is_always_an_exact_tail_within_its_cap(tmp_path, seed):
    chance, everything, sizes = random.Random(seed), b"", []
    cap, folder = chance.choice([1, 100, 5000, 200_000]), Folder(str(tmp_path))
    writer = journal.Writer(folder, cap, (80, 24))
    for _ in range(60):
        action = chance.choice(["write", "write", "write", "resize", "reopen"])
        if action == "write":
            everything += (data := chance.randbytes(chance.choice([1, 50, 3000, 30_000])))
            writer.append(data)
        elif action == "resize":
            sizes.append((len(everything), (chance.randint(2, 200), 24)))
            writer.mark(size=sizes[-1][1])
        else:
            writer.close()
            writer = journal.Writer(folder, cap, writer.size)
        start = chance.randint(0, len(everything))
        kept = [entry for entry in journal.read(folder, start) if entry.data]
        assert all(before.at + len(before.data) == after.at for before, after in pairwise(kept))
        assert b"".join(entry.data for entry in kept) == everything[kept[0].at if kept else len(everything) :]
        held = sum(end - first for first, end in journal.segments(folder))
        assert min(len(everything), cap // 2) <= held + 100 and held <= cap
        assert writer.end == len(everything)
    writer.close()
    assert [mark.size for mark in journal.marks(folder)][-1] == (sizes[-1][1] if sizes else (80, 24))


@seeded
def test_a_damaged_journal_still_reads_and_takes_more(tmp_path, seed):
    chance, folder = random.Random(seed), Folder(str(tmp_path))
    writer = journal.Writer(folder, 50_000, (80, 24))
    for _ in range(10):
        writer.append(chance.randbytes(4000))
        writer.mark(size=(100, 30), restart="why")
    writer.close()
    for path in chance.sample(sorted(tmp_path.iterdir()), 5):
        path.write_bytes(damaged(chance, path.read_bytes())[: chance.randint(0, 5000)])
    writer = journal.Writer(folder, 50_000, (80, 24))
    writer.append(b"fresh")
    writer.close()
    entries = [entry for entry in journal.read(folder) if entry.data]
    assert entries[-1].data.endswith(b"fresh")
    assert all(before.at + len(before.data) <= after.at for before, after in pairwise(entries))


@seeded
def test_records_keep_any_bytes_and_damage_is_a_storage_error(seed):
    chance = random.Random(seed)

    def text():
        return os.fsdecode(chance.choice([chance.randbytes(9), b"\"\\\n'\x1b", "漢".encode(), b"plain"]))

    record = Record(
        id="0a1b2c3d",
        name='a "b" \\',
        kind="process",
        command=[text(), text()],
        cwd=text(),
        restart="never",
        created_at="t",
        labels={"hex": "00", "k": text()},
        resume_cmd=text(),
    )
    data = dump_record(record)
    assert (load_record(data), name_in(data)) == (record, record.name)
    for _ in range(100):
        try:
            assert isinstance(load_record(damaged(chance, data)).command[0], str)
        except StorageError:
            continue


@seeded
@pytest.mark.parametrize("name", AGENTS)
def test_any_command_line_relaunches_with_its_values_and_without_its_prompt(tmp_path, name, seed):
    chance, agent = random.Random(seed), AGENTS[name]
    grammar = agent.grammar
    special = f"{grammar.prompt} {grammar.names} {grammar.selects} {grammar.first_launch} {grammar.other_modes}".split()
    pools = {
        count: [flag for flag in flags.split() if flag not in special]
        for count, flags in ((0, grammar.switches), (1, grammar.one_value))
    }
    parts = [
        chance.choice([[flag, f"value {at}"], [f"{flag}=value {at}"]])
        if count and flag.startswith("--")
        else [flag, *[f"value {at}"] * count]
        for at, count in enumerate(chance.choices([0, 1], k=5))
        for flag in [chance.choice(pools[count])]
        if flag != "--no-daemon"
    ]
    flags = [word for part in parts for word in part]
    prompt = ["the prompt"] if grammar.positional_is_prompt else [grammar.prompt.split()[0], "the prompt"]
    parts.insert(chance.randint(0, len(parts)), prompt)
    command = [name, *(word for part in parts for word in part)]
    context = Context(cwd=str(tmp_path), env={"HOME": str(tmp_path)}, launched=True, prompt_sent=True)
    argv = agent.plan(command, context, agent.survey(command, context)).argv
    assert argv[-len(flags) :] == flags and "the prompt" not in argv
    context.prompt_sent = False
    assert agent.plan(command, context, agent.survey(command, context)).argv.count("the prompt") == 1

    words = f"{grammar.switches} {grammar.one_value} {grammar.optional_value} {grammar.many_values} -- - -= --new -xy a=b resume".split()
    noise = chance.choices([*words, "", "two words"], k=12)
    assert "".join(word for argument in grammar.parse(noise).arguments for word in argument.words).replace(
        "-", ""
    ) == "".join(noise).replace("-", "")
    assert agent.plan([name, *noise], context, Storage()).argv[0] == name


@seeded
def test_lines_are_the_same_for_any_split(seed):
    data = bytes(random.Random(seed).choices(b"ab\n", k=40))
    expected = [(match[1], match.end()) for match in re.finditer(rb"(.*)\n", data)]
    for pieces in splits(data):
        splitter, found, at = LineSplitter(), [], 0
        for piece in pieces:
            found += splitter.feed(piece, at)
            at += len(piece)
        assert found == expected


@seeded
def test_a_refusal_never_picks_an_option_that_allows(seed):
    chance = random.Random(seed)
    kinds = ["allow_once", "allow_always", "reject_once", "reject_always", "ALLOW_ONCE", None]
    for _ in range(50):
        offered = chance.choices(kinds, k=chance.randrange(5))
        options = [{"kind": kind, "optionId": at} for at, kind in enumerate(offered)]
        request = line_protocols.request_in(
            {"id": 0, "method": "session/request_permission", "params": {"options": options}}
        )

        def picked(answer, offered=offered):
            result = json.loads(answer).get("result")
            return offered[result["outcome"]["optionId"]] if result else "error"

        assert picked(request.refusal("no")) == ("reject_once" if "reject_once" in offered else "error")
        assert picked(request.error("late")) == "error"
        assert (picked(request.approval()) if request.allow else None) == (
            "allow_once" if "allow_once" in offered else None
        )


def test_odd_json_lines_are_never_taken_for_approvals():
    chance, refused = random.Random(0), set()
    words = ["control_request", "can_use_tool", "session/request_permission", "x/requestApproval", "allow", 0, None]
    keys = [
        "type",
        "id",
        "request_id",
        "method",
        "params",
        "request",
        "subtype",
        "options",
        "kind",
        "toolCall",
        "response",
        "result",
        "input",
    ]
    wellformed = [
        {"type": "control_request", "request_id": "1", "request": {"subtype": "can_use_tool"}},
        {"id": 0, "method": "item/commandExecution/requestApproval"},
        {"id": 0, "method": "session/request_permission"},
    ]

    def value(depth):
        if depth and chance.random() < 0.5:
            return {key: value(depth - 1) for key in chance.sample(keys, 8)}
        return chance.choice([*words, [chance.choice(words)]])

    for _ in range(3000):
        message = chance.choice(wellformed) | {key: value(2) for key in chance.sample(keys, chance.randrange(9))}
        for read in (line_protocols.answered_in, line_protocols.withdrawn_in):
            assert isinstance(read(message), str | None)
        if request := line_protocols.request_in(message):
            for answer in map(json.loads, (request.refusal("no"), request.error("late"))):
                assert line_protocols.answered_in(answer) == request.key
                body = answer.get("response", answer)
                refused.add("error" if "error" in body else json.dumps(body.get("result") or body["response"]))
    assert refused == {"error", '{"decision": "decline"}', '{"behavior": "deny", "message": "no"}'}


def test_waiting_matches_text_at_any_split():
    data = "x\r\n\x1b]0;needle\x07né\x1b[1;31med\x1b(Ble 1\x1bPq\x1b\\0\r\n".encode()
    for pieces in splits(data):
        for pattern, expected in (("^néedle 10$", True), ("le 1$", False), ("needle", False), ("^$", False)):
            matcher = StreamMatcher(re.compile(pattern, re.MULTILINE))
            assert any([*map(matcher.feed, pieces)]) == expected, (pieces, pattern)
