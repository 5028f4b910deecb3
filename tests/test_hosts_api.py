"""The Python API on another host, through a real sshd."""

import threading
from contextlib import closing

import pytest

from dpty import Client, DptyError, NotFound, TimedOut
from tests.support.driver import until

COUNTER = "import sys\nfor line in sys.stdin: print('got', line.strip(), flush=True)"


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
