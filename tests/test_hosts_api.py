"""The Python API on another host, through a real sshd."""

import threading
from contextlib import closing

import pytest

from dpty import Client, DptyError, HostUnreachable, NotFound, Request, Session, TimedOut
from dpty.api.hosts import codec
from tests.support.driver import until


@pytest.fixture
def near(dpty, box, monkeypatch):
    """Makes this process the user at the near machine. Returns a client of box."""
    for name, value in dpty.env.items():
        monkeypatch.setenv(name, value)
    with closing(Client(host="box", prompts=False)) as client:
        yield client


def test_results_arguments_callbacks_and_errors_cross(near, box):
    session = near.create(["bash"], name="work", cwd=box.dpty.project, labels={"team": "$(web)"}, size=(90, 20))
    [info] = near.list(labels={"team": "$(web)"})
    assert (info.id, info.host, info.cwd, session.host) == (session.id, "box", str(box.dpty.project), "box")
    assert Client().list() == []
    pieces = []
    assert session.run("echo é; (exit 3)", timeout=20, on_output=pieces.append).exit_code == 3
    assert b"".join(pieces) == "é\n".encode()
    assert [each.command for each in session.history()] == ["echo é; (exit 3)"]
    assert {match.name for match in near.grep("é", [session])} == {"work"}
    chunks = [*session.output("reader")]
    session.acknowledge("reader", chunks[-1])
    assert "é".encode() in b"".join(chunk.data for chunk in chunks)
    assert [*session.output("reader")] == []
    with pytest.raises(NotFound, match="box: no session 'wrok'; did you mean 'work'"):
        near.get("wrok")
    with pytest.raises(TimedOut):
        session.wait("never", timeout=0)
    with pytest.raises(TypeError):
        session.stop(patience=1)
    assert Client().get("box:work").forget(force=True) == []
    assert box.dpty.sessions() == []


def test_closing_a_client_ends_a_blocked_call_on_both_sides(near, box):
    session, errors = near.get(box.dpty.new("cat")), []

    def wait():
        with pytest.raises(DptyError, match="closed") as caught:
            session.wait("never")
        errors.append(caught.value)

    def jobs():
        return [*(box.dpty.folder(session.id).parents[1] / "ssh").glob("job-*")]

    until(lambda: not jobs())
    (thread := threading.Thread(target=wait)).start()
    until(lambda: jobs() and any(job._is_live for job in [*near.route.jobs]))
    near.close()
    thread.join()
    assert len(errors) == 1
    until(lambda: not jobs())


def test_a_follower_carries_on_and_a_quick_call_gives_up(near, box):
    session, outages = box.dpty.new("cat", options=["--pipe"]), []

    def note(why):
        outages.append(why)
        box.relay.restore()

    with closing(Client(host="box", prompts=False, on_outage=note).get(session).frames(follow=True)) as frames:
        box.dpty("send", session, "1")
        assert next(frames).json() == 1
        box.relay.cut(refuse=True)
        box.dpty("send", session, "2")
        assert next(frames).json() == 2
    assert [bool(why) for why in outages] == [True, False]
    until(lambda: not [*(box.dpty.folder(session).parents[1] / "ssh").glob("job-*")])
    box.relay.silence()
    with pytest.raises(HostUnreachable, match="box: no answer"):
        Client(host="box", prompts=False, timeout=0.5).list()


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (list[Request], [{"id": 1, "session": "a", "summary": "", "deadline": None, "needs_attach": False}]),
        (list[Request], [{}]),
        (dict[str, int], {"done": "1"}),
        (Session, "../../../etc"),
        (bytes, "é"),
        (int, True),
    ],
)
def test_a_result_of_another_type_is_refused(kind, value):
    with pytest.raises(ValueError):
        codec.build(kind, value, "box", str)


def test_every_method_declares_a_result_that_can_be_built():
    methods = [
        each.__wrapped__ for kind in (Client, Session) for each in vars(kind).values() if hasattr(each, "__wrapped__")
    ]
    assert len(methods) > 35
    for method in methods:
        assert "ForwardRef" not in repr(codec.declared(method, "return"))
